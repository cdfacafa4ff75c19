/* Gathers and scatters. Each tuple of indices shifts one block of the base to another position. So
 * both are a loop over the shifts, a chunk at a time, and within it over a table of the block's
 * contiguous runs. */
#include "kernels.h"

#include <inttypes.h>
#include <string.h>

enum { FEW_RUNS = 32, CHUNK = 256, MOST_RUNNING_TERMS = 32, FEW_SUMS = 512 };
enum { ELEMENTS_PER_TASK = 1 << 17 };
#define INLINE static inline __attribute__((always_inline))

/* Goes through `count` elements of a strided shape, in C order from `first` on. Lists their byte
 * offsets, or else the integers that lie at those offsets from `data`. */
INLINE void list_elements(int64_t *restrict list, const char *data, int64_t first, int64_t count,
                          int ndim, const int64_t *dims, const int64_t *strides)
{
    hg_iterator it;
    hg_iterator_init(&it, ndim, dims);
    hg_iterator_add(&it, &(hg_tensor){.dims = (int64_t *)dims, .strides = (int64_t *)strides,
                                      .ndim = ndim});
    hg_iterator_merge(&it);
    const struct hg_axis *axes = it.axes;
    const int last = it.ndim - 1;
    int64_t index[HG_MAX_RANK], offset = 0;
    for (int axis = last; axis >= 0; axis--) {
        index[axis] = first ? first % axes[axis].size : 0; /* mostly 0, which saves the divisions */
        first = first ? first / axes[axis].size : 0;
        offset += index[axis] * axes[axis].strides[0];
    }
    const int64_t step = axes[last].strides[0];
    for (;;) {
        const int64_t in_row = hg_min(count, axes[last].size - index[last]);
        for (int64_t i = 0; i < in_row; i++)
            list[i] = data ? *(const int64_t *)(data + offset + i * step) : offset + i * step;
        if ((count -= in_row) == 0)
            return;
        list += in_row;
        offset -= index[last] * step;
        index[last] = 0;
        for (int axis = last - 1; axis >= 0; axis--) {
            offset += axes[axis].strides[0];
            if (++index[axis] < axes[axis].size)
                break;
            offset -= axes[axis].strides[0] * axes[axis].size;
            index[axis] = 0;
        }
    }
}

static void list_offsets(int64_t *offsets, int64_t first, int64_t count, int ndim,
                         const int64_t *dims, const int64_t *strides)
{
    list_elements(offsets, NULL, first, count, ndim, dims, strides);
}

static int64_t count_of(int ndim, const int64_t *dims)
{
    int64_t count = 1;
    for (int axis = 0; axis < ndim; axis++)
        count *= dims[axis];
    return count;
}

/* One gather or scatter. It moves blocks between the base and `packed`, the array that has one
 * block for each tuple of indices. */
typedef struct {
    const hg_tensor *base, *packed;
    const hg_tensor *const *indices;
    size_t n_indices;
    const int64_t *shifted;      /* each index's axis and window */
    int lead;                    /* the leading axes of `packed`, which are those of the indices */
    int64_t n_shifts;            /* the number of blocks */
    int64_t n_runs, run_bytes;   /* in one block */
    int64_t start;               /* the offset in the base of a block that is not shifted */
    bool is_flat;                /* a block is one run, and `packed` is contiguous */
    bool wraps;                  /* some index counts from the end */
    int64_t *runs, *packed_runs; /* each run's offset within a block, on either side */
    int64_t few[2 * FEW_RUNS];   /* room for both, if they are few */
} transfer;

static hg_indexed_axis axis_of(const transfer *t, size_t which)
{
    return hg_indexed_axis_of(t->base, t->shifted + 2 * which);
}

/* Returns a chunk of an index's values, as broadcast to the `size` elements of `dims`: in place if
 * they are contiguous, or else copied to `buffer`. */
static const int64_t *broadcast_values(const hg_tensor *index, int ndim, const int64_t *dims,
                                       int64_t size, int64_t first, int64_t count, int64_t *buffer)
{
    if (index->size == size && hg_is_contiguous(index))
        return (const int64_t *)index->data + first;
    int64_t strides[HG_MAX_RANK];
    hg_broadcast_strides(index, ndim, strides);
    list_elements(buffer, index->data, first, count, ndim, dims, strides);
    return buffer;
}

/* A chunk of one index's values, with one for each shift. */
static const int64_t *values_of(const transfer *t, size_t which, int64_t first, int64_t count,
                                int64_t *buffer)
{
    return broadcast_values(t->indices[which], t->lead, t->packed->dims, t->n_shifts, first, count,
                            buffer);
}

static bool check_each(const transfer *t, size_t which, const int64_t *values, int64_t count)
{
    const hg_indexed_axis axis = axis_of(t, which);
    const int64_t window = axis.window, last = axis.size - (window ? window : 1);
    for (const int64_t *given = values; given < values + count; given++) {
        /* A branch on the sign would be mispredicted. */
        if (!hg_is_in_bounds(&axis, *given, *given + (*given >> 63 & axis.size)))
            return hg_fail(HG_BAD_INDEX, "index: %s%" PRId64 " is out of bounds for axis %" PRId64
                           " of shape %s; use %s from %" PRId64 " to %" PRId64,
                           window ? "a slice from " : "", *given, t->shifted[2 * which],
                           HG_SHAPE(t->base), window ? "a start" : "an index",
                           window ? 0 : -axis.size, last);
    }
    return true;
}

/* Most chunks pass a test that needs no branch: no value, nor its distance to the last place, has a
 * sign bit. */
static bool check_indices(transfer *t)
{
    int64_t buffer[CHUNK];
    for (size_t which = 0; which < t->n_indices && t->n_shifts > 0; which++) {
        const hg_tensor *index = t->indices[which];
        const hg_indexed_axis axis = axis_of(t, which);
        const uint64_t last = axis.size - (axis.window ? axis.window : 1);
        for (int64_t first = 0; first < index->size; first += CHUNK) {
            const int64_t count = hg_min(index->size - first, CHUNK);
            const int64_t *values = broadcast_values(index, index->ndim, index->dims, index->size,
                                                     first, count, buffer);
            uint64_t signs = last;
            for (int64_t i = 0; i < count; i++)
                signs |= (uint64_t)values[i] | (last - (uint64_t)values[i]);
            if (signs >> 63 == 0)
                continue;
            if (!check_each(t, which, values, count))
                return false;
            t->wraps = true;
        }
    }
    return true;
}

static void close_transfer(transfer *t)
{
    if (t->runs != t->few)
        hg_free(t->runs);
}

/* Sets up a transfer and checks its indices. Call close_transfer even if this fails. */
static bool open_transfer(transfer *t, const hg_tensor *base, const hg_tensor *packed,
                          const hg_tensor *const *indices, size_t n_indices, const int64_t *pattern)
{
    const int n_block_axes = (int)pattern[0], lead = packed->ndim - n_block_axes;
    const int64_t *map = pattern + 1;
    int64_t strides[HG_MAX_RANK];
    hg_tensor block = {.dims = packed->dims + lead, .strides = strides, .size = packed->size,
                       .ndim = n_block_axes, .dtype = packed->dtype};
    hg_apply_map(base, map, &block);
    t->base = base;
    t->packed = packed;
    t->indices = indices;
    t->n_indices = n_indices;
    t->shifted = map + 3 * base->ndim;
    t->lead = lead;
    t->start = block.data - base->data;
    t->run_bytes = hg_itemsize(base->dtype);
    /* The last axes join the run, as long as they are contiguous on both sides. */
    for (; block.ndim > 0 && packed->size > 0; block.ndim--) {
        const int last = block.ndim - 1;
        if (block.dims[last] > 1 &&
            (strides[last] != t->run_bytes || packed->strides[lead + last] != t->run_bytes))
            break;
        t->run_bytes *= block.dims[last];
    }
    t->n_shifts = count_of(lead, packed->dims);
    t->n_runs = packed->size ? count_of(block.ndim, block.dims) : 0;
    t->is_flat = t->n_runs == 1 && hg_has_step(t->run_bytes, lead, packed->dims, packed->strides);
    t->runs = t->n_runs <= FEW_RUNS ? t->few : hg_malloc(2 * t->n_runs * sizeof *t->runs);
    t->wraps = false;
    if (!t->runs || !check_indices(t))
        return false;
    t->packed_runs = t->runs + t->n_runs;
    if (t->n_runs > 0 && !t->is_flat) {
        list_offsets(t->runs, 0, t->n_runs, block.ndim, block.dims, strides);
        list_offsets(t->packed_runs, 0, t->n_runs, block.ndim, block.dims, packed->strides + lead);
    }
    return true;
}

/* The block's shifts are values[i] * scale bytes. */
typedef struct {
    const int64_t *values;
    int64_t scale;
} shifts;

static shifts shifts_of(const transfer *t, int64_t first, int64_t count, int64_t *buffer)
{
    if (t->n_indices == 1 && !t->wraps)
        return (shifts){values_of(t, 0, first, count, buffer), axis_of(t, 0).stride};
    int64_t spare[CHUNK];
    memset(buffer, 0, count * sizeof *buffer);
    for (size_t which = 0; which < t->n_indices; which++) {
        const hg_indexed_axis axis = axis_of(t, which);
        const int64_t *values = values_of(t, which, first, count, spare);
        if (t->wraps)
            for (int64_t i = 0; i < count; i++)
                buffer[i] += (values[i] + (values[i] >> 63 & axis.size)) * axis.stride;
        else
            for (int64_t i = 0; i < count; i++)
                buffer[i] += values[i] * axis.stride;
    }
    return (shifts){buffer, 1};
}

/* The memory that an action works on. An action is what is done with each run. */
typedef struct {
    char *base, *packed;
    double *shadow; /* see add_in_double */
    const hg_kernel *add;
} buffers;
typedef void (*run_action)(buffers at, int64_t in_base, int64_t in_packed, int64_t bytes);

INLINE void each_flat_run(run_action action, buffers at, shifts s, int64_t start, int64_t first,
                          int64_t count, int64_t bytes)
{
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i++)
        action(at, start + s.values[i] * s.scale, (first + i) * bytes, bytes);
}

/* Visits the shifts from `first` to `end` in order. Runs of up to four items get loops of their
 * own, in which an action is a few plain loads and stores. */
INLINE void each_run(run_action action, int64_t item, const transfer *t, buffers at, int64_t first,
                     int64_t end)
{
    const int64_t bytes = t->run_bytes, start = t->start, n_runs = t->n_runs;
    const int64_t *runs = t->runs, *packed_runs = t->packed_runs;
    int64_t buffer[CHUNK], starts[CHUNK];
    for (; first < end && n_runs > 0; first += CHUNK) {
        const int64_t count = hg_min(end - first, CHUNK);
        const shifts s = shifts_of(t, first, count, buffer);
        if (!t->is_flat) {
            list_offsets(starts, first, count, t->lead, t->packed->dims, t->packed->strides);
            for (int64_t i = 0; i < count; i++) {
                const int64_t shift = start + s.values[i] * s.scale;
                if (bytes == item)
                    for (int64_t j = 0; j < n_runs; j++)
                        action(at, shift + runs[j], starts[i] + packed_runs[j], item);
                else
                    for (int64_t j = 0; j < n_runs; j++)
                        action(at, shift + runs[j], starts[i] + packed_runs[j], bytes);
            }
        } else if (bytes == item)
            each_flat_run(action, at, s, start, first, count, item);
        else if (bytes == 2 * item)
            each_flat_run(action, at, s, start, first, count, 2 * item);
        else if (bytes == 3 * item)
            each_flat_run(action, at, s, start, first, count, 3 * item);
        else if (bytes == 4 * item)
            each_flat_run(action, at, s, start, first, count, 4 * item);
        else
            each_flat_run(action, at, s, start, first, count, bytes);
    }
}

#define ACTION(name)                                                                               \
    static inline void name(buffers at, int64_t in_base,                                           \
                            int64_t in_packed __attribute__((unused)), int64_t bytes)

ACTION(take) { memcpy(at.packed + in_packed, at.base + in_base, bytes); }
ACTION(put) { memcpy(at.base + in_base, at.packed + in_packed, bytes); }

static void gather_range(const transfer *t, int64_t first, int64_t end)
{
    const buffers at = {.base = t->base->data, .packed = t->packed->data};
    if (t->run_bytes % 8 == 0)
        each_run(take, 8, t, at, first, end);
    else
        each_run(take, 4, t, at, first, end);
}

static int64_t shifts_per_task(const transfer *t)
{
    return ELEMENTS_PER_TASK / (t->packed->size / t->n_shifts) + 1;
}

static void gather_part(void *context, int64_t task)
{
    const transfer *t = context;
    const int64_t first = task * shifts_per_task(t), end = first + shifts_per_task(t);
    gather_range(t, first, end < t->n_shifts ? end : t->n_shifts);
}

bool hg_gather_blocks(const hg_tensor *const *inputs, size_t n_inputs, const int64_t *params,
                      const hg_tensor *out)
{
    transfer t;
    const bool done = open_transfer(&t, inputs[0], out, inputs + 1, n_inputs - 1, params);
    if (done && out->size < 2 * ELEMENTS_PER_TASK)
        gather_range(&t, 0, t.n_shifts);
    else if (done)
        hg_parallel((t.n_shifts - 1) / shifts_per_task(&t) + 1, gather_part, &t);
    close_transfer(&t);
    return done;
}

#define AS_IS(x) (x)
#define ADD_TERMS(Sum, first_sum, Term, value)                                                     \
    Sum *restrict sums = first_sum;                                                                \
    const Term *restrict terms = (const Term *)(at.packed + in_packed);                            \
    for (size_t i = 0; i < bytes / sizeof(Term); i++)                                              \
        sums[i] += value(terms[i]);

ACTION(add_doubles) { ADD_TERMS(double, (double *)(at.base + in_base), double, AS_IS) }
ACTION(add_floats) { ADD_TERMS(float, (float *)(at.base + in_base), float, AS_IS) }
ACTION(shadow_floats) { ADD_TERMS(double, at.shadow + in_base / sizeof(float), float, AS_IS) }
ACTION(shadow_halves) { ADD_TERMS(double, at.shadow + in_base / 2, uint16_t, hg_half_to_float) }

static void add_by_kernel(buffers at, int64_t in_base, int64_t in_packed, int64_t bytes)
{
    const intptr_t item = hg_itemsize(at.add->output_dtype), count = bytes / item;
    char *sums = at.base + in_base;
    at.add->loop((char *[]){sums, at.packed + in_packed, sums}, &count,
                 (intptr_t[]){item, item, item}, at.add->data);
}

/* Casts part of the base to its shadow in double precision, or back. */
static void convert(buffers at, int64_t in_base, int64_t bytes, bool widens)
{
    const int32_t part = at.add->output_dtype == HG_FLOAT16 ? HG_FLOAT16 : HG_FLOAT32;
    const intptr_t item = hg_itemsize(part), count = bytes / item, wide = sizeof(double);
    char *narrow = at.base + in_base, *shadow = (char *)(at.shadow + in_base / item);
    if (widens)
        hg_convert(part, narrow, item, HG_FLOAT64, shadow, wide, count);
    else
        hg_convert(HG_FLOAT64, shadow, wide, part, narrow, item, count);
}

ACTION(widen) { convert(at, in_base, bytes, true); }
ACTION(narrow) { convert(at, in_base, bytes, false); }

/* Like each_run over all shifts, for actions that gain nothing from being inlined. */
static void call_on_runs(run_action action, const transfer *t, buffers at)
{
    each_run(action, 0, t, at, 0, t->n_shifts);
}

/* A running sum in low precision drifts when an index repeats many times, so the sums are kept in a
 * double-precision shadow of the base. Of a large base, only the picked elements are touched. */
static bool add_in_double(const transfer *t, buffers at)
{
    const bool is_half = t->base->dtype == HG_FLOAT16;
    const int64_t bytes = hg_bytes(t->base), n_sums = bytes / (is_half ? 2 : 4);
    const bool is_dense = t->base->size <= 16 * t->n_shifts * t->n_runs;
    double few[FEW_SUMS];
    if (!(at.shadow = n_sums <= FEW_SUMS ? few : hg_malloc(n_sums * sizeof(double))))
        return false;
    if (is_dense)
        widen(at, 0, 0, bytes);
    else
        call_on_runs(widen, t, at);
    if (is_half)
        call_on_runs(shadow_halves, t, at);
    else
        each_run(shadow_floats, 4, t, at, 0, t->n_shifts);
    if (is_dense)
        narrow(at, 0, 0, bytes);
    else
        call_on_runs(narrow, t, at);
    if (at.shadow != few)
        hg_free(at.shadow);
    return true;
}

static bool scatter_runs(const transfer *t, const hg_kernel *add)
{
    const int32_t dtype = t->base->dtype;
    const buffers at = {.base = t->base->data, .packed = t->packed->data, .add = add};
    if (!add && t->run_bytes % 8 == 0)
        each_run(put, 8, t, at, 0, t->n_shifts);
    else if (!add)
        each_run(put, 4, t, at, 0, t->n_shifts);
    else if (dtype == HG_FLOAT64 || dtype == HG_COMPLEX128)
        each_run(add_doubles, 8, t, at, 0, t->n_shifts);
    else if (hg_is_inexact(dtype) && t->n_shifts > MOST_RUNNING_TERMS)
        return add_in_double(t, at);
    else
        call_on_runs(dtype == HG_FLOAT32 ? add_floats : add_by_kernel, t, at);
    return true;
}

bool hg_scatter_blocks(const hg_kernel *add, const hg_tensor *const *inputs, size_t n_inputs,
                       const int64_t *params, const hg_tensor *out)
{
    transfer t;
    bool done = open_transfer(&t, out, inputs[1], inputs + 2, n_inputs - 2, params);
    if (done && out->data != inputs[0]->data)
        hg_copy(inputs[0], out);
    done = done && scatter_runs(&t, add);
    close_transfer(&t);
    return done;
}
