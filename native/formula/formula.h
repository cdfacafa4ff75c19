/* A formula is arithmetic on single numbers, to be done at every point of a space of up to four
 * axes. Equal terms are shared, and constants are folded, as it is built. */
#pragma once

#include "../base/chunks.h"
#include "../kernels/kernels.h"

enum { HG_SPACE_RANK = 4 };
enum { HG_ROWS = HG_SPACE_RANK - 2, HG_COLUMNS = HG_SPACE_RANK - 1 }; /* the last two axes */

/* The index of a term. Building never fails: without memory it gives node 0, and sets `failed`. */
typedef uint32_t hg_node;

typedef enum {
    HG_OP_CONSTANT,
    HG_OP_LOAD,
    HG_OP_CARRY,  /* its argument's value at the point before */
    HG_OP_SHIFT,  /* its first argument, plus the bytes that its second, an index, moves by */
    HG_OP_GATHER, /* a load, shifted by its argument */
    HG_OP_COPY,
    HG_OP_CALL, /* any kernel */
    /* On float32 and float64 only: */
    HG_OP_ADD, HG_OP_SUBTRACT, HG_OP_MULTIPLY, HG_OP_DIVIDE, HG_OP_NEGATIVE,
    HG_OP_CHAIN, HG_OP_CHAIN_BOTH, HG_OP_MULTIPLY_ADD, HG_OP_CHAIN_ADD,
    HG_OP_ABSOLUTE, HG_OP_MAXIMUM, HG_OP_SQRT, HG_OP_LOG, HG_OP_GREATER, HG_OP_EQUAL, HG_OP_WHERE,
    /* Sinks, which have no value: */
    HG_OP_STORE,
    HG_OP_STORE_ADD,
    HG_OP_REDUCE, /* over the whole space, or if its stream varies, over the last axis */
    HG_OP_GUARD,  /* declines the run unless its argument is above zero */
    HG_OP_COUNT
} hg_operation;

typedef struct {
    const hg_kernel *kernel; /* of a call, or of a reduction other than a real sum */
    union {
        struct {
            uint64_t bits[2];
            int64_t is_absent; /* a derivative that is zero, so that its sign means nothing */
        } constant;
        struct {
            int64_t offset;
            int64_t identity; /* of a reduction */
            int64_t adds;     /* whether that is added to what is in memory */
        } cell;
        hg_indexed_axis axis; /* of an HG_OP_SHIFT */
    };
    hg_node args[3];
    uint32_t stream;
    uint8_t operation, dtype, n_args, is_exact_cast;
    /* The fields above are what makes two terms equal, and have no padding between them.
     * Of a load, or 0: what has since been written to its cell, and what the next point finds. */
    hg_node now, next;
} hg_term;

/* Memory, and how its addresses move through the space. A cell is an offset into a stream. */
typedef struct {
    void *owner;
    int64_t strides[HG_SPACE_RANK];
    bool varies;
    bool is_carry;       /* its loads give what the point before left there */
    bool is_overwritten; /* it is stored to, and may be loaded from */
    uint32_t next;       /* of the same owner, or 0 */
} hg_stream;

typedef struct {
    int64_t dims[HG_SPACE_RANK]; /* padded in front with ones */
    bool is_loop;      /* the points are steps, whose number and strides come at run time */
    bool may_reorder;  /* a loop's running sums need not be added in the order of its steps */
    int64_t reach;     /* points this far apart in C order may add to the same memory */
    bool failed;
    hg_term *terms;
    hg_node *sinks;
    hg_node *table;     /* a hash table of the terms, in which 0 is an empty entry */
    hg_stream *streams; /* stream 0 is none */
    size_t n_terms, n_sinks, n_streams;
    size_t term_room, sink_room, stream_room, table_size;
    hg_loop loops[2][HG_OP_COUNT]; /* those that have been looked up, for float32 and float64 */
} hg_formula;

static inline int32_t hg_dtype_of(const hg_formula *f, hg_node x) { return f->terms[x].dtype; }

static inline bool hg_is_sink(const hg_term *term) { return term->operation >= HG_OP_STORE; }

static inline int64_t hg_count_points(const int64_t *dims)
{
    return dims[0] * dims[1] * dims[2] * dims[3];
}

/* A zeroed formula may be begun, and so may a used one. */
bool hg_formula_begin(hg_formula *f);
void hg_formula_free(hg_formula *f);
uint32_t hg_new_stream(hg_formula *f, hg_stream stream);
/* The node of an equal term, or else a new one. */
hg_node hg_intern(hg_formula *f, const hg_term *term);
void hg_add_sink(hg_formula *f, const hg_term *term);
/* The inner loop that computes a term. */
hg_loop hg_loop_of(hg_formula *f, const hg_term *term);

hg_node hg_constant(hg_formula *f, int32_t dtype, const void *item);
hg_node hg_number(hg_formula *f, int32_t dtype, double value);
hg_node hg_absent(hg_formula *f, int32_t dtype); /* a zero that sums may drop */
bool hg_is_number(const hg_formula *f, hg_node x, double value);
hg_node hg_load(hg_formula *f, uint32_t stream, int64_t offset, int32_t dtype);
/* Makes a carry of each load that has a `next`. Nothing can be loaded afterwards. */
void hg_close_carries(hg_formula *f);
void hg_guard(hg_formula *f, hg_node x);

/* Arithmetic on reals. Unused arguments are 0. */
hg_node hg_compute(hg_formula *f, hg_operation operation, hg_node x, hg_node y, hg_node z);
/* What the kernel of the op with this name gives. */
hg_node hg_call(hg_formula *f, const char *name, const hg_kernel *kernel, const hg_node *args);
/* A cast that loses nothing, so that casting back undoes it. */
hg_node hg_cast_exactly(hg_formula *f, hg_node x, int32_t dtype);
hg_node hg_shift(hg_formula *f, hg_node shift, hg_node index, hg_indexed_axis axis);
