/* The correlation of a real n-D signal with a kernel, by direct sums. The signal is first copied
 * into an array of zeros, if it has any padding. A kernel then becomes a list of taps, which are
 * summed for many neighbouring outputs at once. A kernel that is larger than the output, as in a
 * gradient, is summed by dot products instead. */
#include "sequences.h"

enum { LONGEST_RUNNING_SUM = 128, PRODUCTS_PER_TASK = 1 << 20, LEAST_OUTPUTS_PER_TASK = 256 };

/* One element of the kernel. */
typedef struct {
    int64_t offset; /* in elements of the padded signal */
    double weight;
} tap;

/* ---- The inner loops ---- */

#define VECTOR_BYTES 16
#define TARGET
#define REAL float
#define NAMED(name) name##_float32
#include "correlation_loops.h"
#define REAL double
#define NAMED(name) name##_float64
#include "correlation_loops.h"

#ifdef __x86_64__
#undef VECTOR_BYTES
#undef TARGET
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2")))
#define REAL float
#define NAMED(name) name##_avx2_float32
#include "correlation_loops.h"
#define REAL double
#define NAMED(name) name##_avx2_float64
#include "correlation_loops.h"
#endif

typedef struct {
    void (*sum_taps)(const void *signal, const tap *taps, int64_t n_taps, void *out,
                     int64_t length);
    double (*dot)(const void *a, const void *b, int64_t length);
} inner_loops;

static inner_loops loops_for(int32_t dtype)
{
#ifdef __x86_64__
    if (hg_instruction_set() != HG_PORTABLE)
        return dtype == HG_FLOAT32 ? (inner_loops){sum_taps_avx2_float32, dot_avx2_float32}
                                   : (inner_loops){sum_taps_avx2_float64, dot_avx2_float64};
#endif
    return dtype == HG_FLOAT32 ? (inner_loops){sum_taps_float32, dot_float32}
                               : (inner_loops){sum_taps_float64, dot_float64};
}

/* ---- One signal and one kernel, both contiguous ---- */

/* The extent of the kernel or of the output in the padded signal, as contiguous runs. */
typedef struct {
    const int64_t *dims;
    int n_outer; /* the axes outside a run */
    int64_t size, run;
} box;

typedef struct {
    int32_t dtype;
    int64_t item;
    inner_loops loops;
    int64_t strides[HG_MAX_RANK]; /* of the padded signal, in elements */
    box in_kernel, in_out;
    const char *signal, *kernel;
    char *out;
    tap *taps; /* NULL for dot products */
    int64_t n_taps, outputs_per_task;
} correlation;

static box box_of(const hg_tensor *t, const hg_tensor *padded, int n_stacked)
{
    box b = {t->dims + n_stacked, t->ndim - n_stacked, hg_size_of_axes(t, n_stacked, t->ndim), 1};
    for (bool is_whole = true; is_whole && b.n_outer > 0;) {
        b.run *= b.dims[--b.n_outer];
        is_whole = b.dims[b.n_outer] == padded->dims[n_stacked + b.n_outer];
    }
    return b;
}

static int64_t offset_of_run(const correlation *c, const box *b, int64_t run)
{
    int64_t offset = 0;
    for (int axis = b->n_outer - 1; axis > 0; run /= b->dims[axis--])
        offset += run % b->dims[axis] * c->strides[axis];
    return b->n_outer > 0 ? offset + run * c->strides[0] : 0;
}

static void list_taps(correlation *c, bool skips_zeros)
{
    const box *b = &c->in_kernel;
    c->n_taps = 0;
    for (int64_t run = 0, i = 0; i < b->size; run++) {
        const int64_t offset = offset_of_run(c, b, run);
        for (int64_t j = 0; j < b->run; j++, i++) {
            const double weight = c->dtype == HG_FLOAT32 ? ((const float *)c->kernel)[i]
                                                         : ((const double *)c->kernel)[i];
            c->taps[c->n_taps] = (tap){offset + j, weight};
            c->n_taps += weight != 0 || !skips_zeros;
        }
    }
}

static void sum_by_dots(const correlation *c, const char *signal, char *out, int64_t length)
{
    const box *b = &c->in_kernel;
    for (int64_t i = 0; i < length; i++) {
        double total = 0;
        for (int64_t run = 0; run * b->run < b->size; run++)
            total += c->loops.dot(signal + (offset_of_run(c, b, run) + i) * c->item,
                                  c->kernel + run * b->run * c->item, b->run);
        if (c->dtype == HG_FLOAT32)
            ((float *)out)[i] = (float)total;
        else
            ((double *)out)[i] = total;
    }
}

static void correlate_range(const correlation *c, int64_t at, int64_t end)
{
    const box *b = &c->in_out;
    for (int64_t run = at ? at / b->run : 0; at < end; run++) {
        const int64_t within = at - run * b->run, length = hg_min(b->run - within, end - at);
        const char *signal = c->signal + (offset_of_run(c, b, run) + within) * c->item;
        if (c->taps)
            c->loops.sum_taps(signal, c->taps, c->n_taps, c->out + at * c->item, length);
        else
            sum_by_dots(c, signal, c->out + at * c->item, length);
        at += length;
    }
}

static void correlate_part(void *context, int64_t task)
{
    const correlation *c = context;
    const int64_t first = task * c->outputs_per_task;
    correlate_range(c, first, hg_min(first + c->outputs_per_task, c->in_out.size));
}

static void correlate(correlation *c)
{
    const int64_t n_outputs = c->in_out.size, kernel_size = c->in_kernel.size;
    if ((double)n_outputs * (double)kernel_size < 2 * PRODUCTS_PER_TASK) {
        correlate_range(c, 0, n_outputs);
        return;
    }
    c->outputs_per_task =
        hg_round_up(PRODUCTS_PER_TASK / kernel_size + 1, c->taps ? LEAST_OUTPUTS_PER_TASK : 1);
    hg_parallel(hg_ceil_div(n_outputs, c->outputs_per_task), correlate_part, c);
}

/* ---- The whole op ---- */

/* Opens the workspace, and gives `padded` its contents. A negative width drops elements. */
static bool pad(hg_workspace *space, const hg_tensor *signal, const int64_t *widths,
                hg_tensor *padded)
{
    hg_local_tensor locals[2];
    hg_tensor *from = hg_local_like(&locals[0], signal);
    from->size = padded->size = 1;
    bool has_zeros = false;
    for (int axis = 0; axis < signal->ndim; axis++) {
        const int64_t before = widths[2 * axis], after = widths[2 * axis + 1];
        has_zeros |= before > 0 || after > 0;
        padded->size *= padded->dims[axis] += before + after;
        from->dims[axis] = hg_max(from->dims[axis] + hg_min(before, 0) + hg_min(after, 0), 0);
        from->size *= from->dims[axis];
        from->data -= from->size ? hg_min(before, 0) * from->strides[axis] : 0;
    }
    char *data = has_zeros ? hg_workspace_open(space, hg_bytes(padded))
                           : (char *)hg_contiguous_data(space, from);
    hg_make_contiguous(padded, data);
    if (!data || !has_zeros)
        return data != NULL;
    memset(data, 0, hg_bytes(padded));
    if (from->size == 0)
        return true;
    hg_tensor *to = hg_local_like(&locals[1], from);
    to->data = data;
    for (int axis = 0; axis < signal->ndim; axis++) {
        to->strides[axis] = padded->strides[axis];
        to->data += hg_max(widths[2 * axis], 0) * padded->strides[axis];
    }
    if (to->ndim == 1)
        hg_convert(to->dtype, from->data, from->strides[0], to->dtype, to->data, to->strides[0],
                   to->size);
    else
        hg_copy(from, to);
    return true;
}

bool hg_correlate(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                  const int64_t *params)
{
    const hg_tensor *kernels = inputs[1], *out = outputs[0];
    const int n_stacked = (int)params[0];
    const bool skips_zeros = params[1];
    if (!hg_is_real(out->dtype))
        return false;
    if (out->size == 0 || kernels->size == 0) {
        memset(out->data, 0, hg_bytes(out));
        return true;
    }
    hg_workspace spaces[3];
    hg_local_tensor local;
    hg_tensor *padded = hg_local_like(&local, inputs[0]);
    const bool is_padded = pad(&spaces[0], inputs[0], params + 2, padded);
    correlation c;
    c.dtype = out->dtype;
    c.item = hg_itemsize(out->dtype);
    c.loops = loops_for(out->dtype);
    c.in_kernel = box_of(kernels, padded, n_stacked);
    c.in_out = box_of(out, padded, n_stacked);
    c.signal = padded->data;
    c.kernel = hg_contiguous_data(&spaces[1], kernels);
    c.out = out->data;
    for (int axis = n_stacked; axis < out->ndim; axis++)
        c.strides[axis - n_stacked] = hg_size_of_axes(padded, axis + 1, out->ndim);
    const bool by_taps = skips_zeros || c.in_kernel.run <= c.in_out.run;
    tap *taps = hg_workspace_open(&spaces[2], by_taps ? c.in_kernel.size * sizeof(tap) : 0);
    c.taps = by_taps ? taps : NULL;
    const bool is_ready = is_padded && c.kernel && taps;
    for (int64_t n = is_ready ? hg_size_of_axes(out, 0, n_stacked) : 0; n > 0; n--) {
        if (by_taps)
            list_taps(&c, skips_zeros);
        correlate(&c);
        c.signal += hg_size_of_axes(padded, n_stacked, out->ndim) * c.item;
        c.kernel += c.in_kernel.size * c.item;
        c.out += c.in_out.size * c.item;
    }
    for (int i = 0; i < 3; i++)
        hg_workspace_close(&spaces[i]);
    return is_ready;
}
