/* Kernels: computation on strided tensors, which knows nothing of the graph. Most of it calls inner
 * loops with NumPy's signature, which are either borrowed from NumPy or our own from simd/. */
#pragma once

#include "../base/base.h"
#include "../simd/vector.h"

#include <string.h>

enum { HG_MAX_OPERANDS = HG_MAX_KERNEL_INPUTS + 1, HG_MAX_ITEMSIZE = 16 };

static inline int64_t hg_itemsize(int32_t dtype)
{
    static const int8_t sizes[HG_DTYPE_COUNT] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

static inline bool hg_is_inexact(int32_t dtype) { return dtype >= HG_FLOAT16; }
static inline bool hg_is_real(int32_t dtype) { return dtype == HG_FLOAT32 || dtype == HG_FLOAT64; }
static inline bool hg_is_complex(int32_t dtype) { return dtype >= HG_COMPLEX64; }

/* The dtype of a complex number's real part. Any other dtype is its own. */
static inline int32_t hg_part_dtype(int32_t dtype)
{
    return dtype == HG_COMPLEX64 ? HG_FLOAT32 : dtype == HG_COMPLEX128 ? HG_FLOAT64 : dtype;
}

static inline int64_t hg_bytes(const hg_tensor *t) { return t->size * hg_itemsize(t->dtype); }

/* Copies one element. With a constant size, memcpy is one load and one store. */
static inline void hg_copy_item(char *to, const char *from, int itemsize)
{
    if (itemsize == 8)
        memcpy(to, from, 8);
    else if (itemsize == 4)
        memcpy(to, from, 4);
    else if (itemsize == 1)
        *to = *from;
    else
        memcpy(to, from, itemsize);
}

/* A tensor with room for its own dims and strides. */
typedef struct {
    hg_tensor tensor;
    int64_t dims[HG_MAX_RANK];
    int64_t strides[HG_MAX_RANK];
} hg_local_tensor;

/* threads.c: runs task(context, 0 .. n_tasks - 1), in any order, and returns when all are done.
 * Waking a thread takes tens of microseconds, so a task should be worth at least that. */
typedef void (*hg_task)(void *context, int64_t index);
void hg_parallel(int64_t n_tasks, hg_task task, void *context);
/* Like hg_parallel, for tasks of a few microseconds. It uses the threads only while such calls
 * follow each other closely, so that they are still awake. */
void hg_parallel_briefly(int64_t n_tasks, hg_task task, void *context);
double hg_now(void); /* in seconds, on a monotonic clock */

/* layout.c */
hg_tensor *hg_local_like(hg_local_tensor *local, const hg_tensor *model);
void hg_make_contiguous(hg_tensor *t, char *data);
/* Whether the elements of a strided shape lie `step` bytes apart, in C order. */
bool hg_has_step(int64_t step, int ndim, const int64_t *dims, const int64_t *strides);
bool hg_is_contiguous(const hg_tensor *t);
/* The stride that reads `t` as `size` consecutive elements: its itemsize, or 0 if it is one
 * repeated value. Otherwise -1. */
intptr_t hg_flat_step(const hg_tensor *t, int64_t size);
bool hg_same_dims(const hg_tensor *a, const hg_tensor *b);
/* The strides with which `t` is read as `ndim` axes: 0 along the axes that it is broadcast over. */
void hg_broadcast_strides(const hg_tensor *t, int ndim, int64_t *strides);
/* Sets the data and strides of `view`, whose dims are given. */
void hg_apply_map(const hg_tensor *base, const int64_t *map, hg_tensor *view);

/* iterate.c: calls an inner loop over operands that are broadcast to one shape. */
typedef struct {
    int ndim;
    int n_operands;
    char *data[HG_MAX_OPERANDS];
    struct hg_axis {
        int64_t size;
        intptr_t strides[HG_MAX_OPERANDS];
    } axes[HG_MAX_RANK];
} hg_iterator;

void hg_iterator_init(hg_iterator *it, int ndim, const int64_t *dims);
void hg_iterator_add(hg_iterator *it, const hg_tensor *operand);
void hg_iterator_sort(hg_iterator *it, int operand);
void hg_iterator_merge(hg_iterator *it);
void hg_iterate(hg_iterator *it, hg_loop loop, void *data);
/* An innermost axis shorter than this is not worth a call of the loop. */
enum { HG_SHORT_AXIS = 8 };

/* borrowed.c: an inner loop that calls the hg_kernel in `data`, and is safe for any steps. */
void hg_loop_with_any_steps(char **args, const intptr_t *count, const intptr_t *steps, void *data);

/* casts.c and loops.c */
const hg_kernel *hg_cast_kernel(int32_t from, int32_t to);
float hg_half_to_float(uint16_t bits);
uint16_t hg_half_from_double(double value);
void hg_store_double(char *target, int32_t dtype, double value);

/* Casts `count` elements, or copies them if the dtypes are equal. Steps are in bytes. */
static inline void hg_convert(int32_t from_dtype, void *from, intptr_t from_step, int32_t to_dtype,
                              void *to, intptr_t to_step, intptr_t count)
{
    hg_cast_kernel(from_dtype, to_dtype)
        ->loop((char *[]){from, to}, &count, (intptr_t[]){from_step, to_step}, NULL);
}

/* choice.c: our own loop for the op with this name, or NULL. Two more names are "multiply_add", for
 * x*y + z in two roundings, and "chain_add", for chain(x, y) + z. */
hg_loop hg_vector_loop(const char *name, int32_t dtype);
/* count_ties(mask, tied, counter), which loops.c describes. */
extern const hg_kernel hg_count_ties;
/* The loop that does both kernels on one input, as vector.h describes it, or NULL. */
hg_loop hg_twins_loop(const hg_kernel *first, const hg_kernel *second);
/* The loop of a function that NumPy lacks, or NULL. */
hg_loop hg_special_loop(const char *name, int32_t dtype);
/* Sets a kernel's `vector_loop` and `strided_loop`, once its other fields are filled. */
void hg_choose_loops(hg_kernel *kernel, const char *name);

static inline hg_loop hg_fast_loop(const hg_kernel *kernel)
{
    return kernel->vector_loop ? kernel->vector_loop : kernel->loop;
}

/* short_rows.c: does the elementwise work of a merged iterator, or declines and changes nothing. */
bool hg_map_short_rows(const hg_kernel *kernel, hg_loop loop, hg_iterator *it);

/* elementwise.c. From HG_FUSED_FROM elements on, an op uses our own loops that may round unlike
 * NumPy's, as a group does, and so a lazy run may fuse it. */
enum { HG_FUSED_FROM = 4096 };
void hg_map(const hg_kernel *kernel, const hg_tensor *const *inputs, const hg_tensor *out);
void hg_fill(const hg_tensor *t, const void *item);
void hg_write_piece(const hg_kernel *kernel, const hg_tensor *piece, const int64_t *map,
                    const hg_tensor *out);

/* reduce.c and matmul.c: false if scratch memory ran out. */
bool hg_reduce_axes(const hg_kernel *kernel, const hg_tensor *x, uint32_t axes, int32_t identity,
                    const hg_tensor *out);
bool hg_multiply_matrices(const hg_kernel *kernel, const hg_tensor *a, const hg_tensor *b,
                          const hg_tensor *out);
/* Calls NumPy's loop on `count` products like `p`, which start at `args` and lie `steps` apart. */
void hg_multiply_borrowed(const hg_kernel *kernel, const hg_product *p, char **args,
                          intptr_t count, const intptr_t *steps);
/* long_products.c: one product with long sums, whose result is small and contiguous. False if
 * scratch memory ran out. */
bool hg_multiply_long(const hg_kernel *kernel, const hg_product *product);
/* matmul.c: multiplies after copying the right factor, of at most HG_MOST_REPACKED bytes, to make
 * its rows contiguous. */
enum { HG_MOST_REPACKED = 32 << 10 };
void hg_multiply_repacked(int32_t dtype, hg_product product);

/* zeros.c: recomputes the NaN entries of a product, as hg_matmul's `zeros_win` asks. */
void hg_let_zeros_win(int64_t operands, const hg_tensor *a, const hg_tensor *b,
                      const hg_tensor *out);

/* gather_scatter.c: the work of hg_gather and hg_scatter. They fail on an index that is out of
 * range, before anything is written. */
bool hg_gather_blocks(const hg_tensor *const *inputs, size_t n_inputs, const int64_t *params,
                      const hg_tensor *out);
bool hg_scatter_blocks(const hg_kernel *add, const hg_tensor *const *inputs, size_t n_inputs,
                       const int64_t *params, const hg_tensor *out);

/* The axis of a base along which one index of a gather or a scatter moves. */
typedef struct {
    int64_t size, stride;
    int64_t window; /* the reach of the slice that starts at the index, or 0 for a plain index */
} hg_indexed_axis;

/* `entry` is the index's part of a pattern: the axis, or -1 for none, and the window. */
static inline hg_indexed_axis hg_indexed_axis_of(const hg_tensor *base, const int64_t *entry)
{
    const int64_t axis = entry[0], window = entry[1];
    return axis < 0 ? (hg_indexed_axis){1, 0, window}
                    : (hg_indexed_axis){base->dims[axis], base->strides[axis], window};
}

/* `position` is the index, plus the size of the axis if the index is negative. */
static inline bool hg_is_in_bounds(const hg_indexed_axis *axis, int64_t index, int64_t position)
{
    /* A slice from a negative start that stops at 0 would be empty. */
    return position >= 0 && position <= axis->size - (axis->window ? axis->window : 1) &&
           !(axis->window && index == -axis->window);
}

/* The kinds of op. hatchgrad.h defines maps and patterns. */
typedef enum {
    HG_ELEMENTWISE,
    HG_REDUCE, /* params: axes, keepdims, identity */
    HG_MATMUL, /* params: `zeros_win` */
    HG_VIEW,   /* params: a map */
    HG_RESHAPE,
    HG_WRITE,    /* params: one map per piece */
    HG_GATHER,   /* params: a pattern */
    HG_SCATTER,  /* params: a pattern */
    HG_ALIAS,    /* the outputs are the last inputs */
    HG_CALLBACK, /* params: none, or the address of a native kernel and then its params */
    HG_LOOP      /* params: an hg_loop_form */
} hg_kind;

/* The arguments of one op of the graph, or of one step of a plan. */
typedef struct {
    hg_kind kind;
    const hg_kernel *kernel;
    const int64_t *params;
    const hg_tensor *const *inputs;
    size_t n_inputs;
    const hg_tensor *const *outputs;
} hg_work;

/* unwritten.c: tells whether the host wrote to a contiguous output. */
void hg_blank_output(const hg_rule *rule, const hg_tensor *t, uint64_t nonce);
bool hg_is_unwritten(const hg_rule *rule, const hg_tensor *t, uint64_t nonce);
