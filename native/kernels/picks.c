/* Gathers and scatters. Indices shift one block of the base about, so both are a loop over a table
 * of shifts, and within it over a table of the block's runs of adjacent elements. */
#include "kernels.h"

#include <inttypes.h>
#include <string.h>

enum { FEW = 32, MOST_RUNNING_TERMS = 32 };

/* Byte offsets. A short table needs no allocation. */
typedef struct {
    int64_t count, *at;
    int64_t few[FEW];
} table;

static bool open_table(table *t, int64_t count)
{
    t->count = count;
    t->at = count <= FEW ? t->few : hg_malloc(count * sizeof *t->at);
    return t->at != NULL;
}

static void close_table(table *t)
{
    if (t->at != t->few)
        hg_free(t->at);
}

/* The offset of each element of a strided shape, in C order. */
static void fill_table(table *t, int ndim, const int64_t *dims, const int64_t *strides)
{
    int64_t filled = 1;
    t->at[0] = 0;
    for (int axis = ndim - 1; axis >= 0 && t->count > 0; filled *= dims[axis--])
        for (int64_t index = 1; index < dims[axis]; index++)
            for (int64_t i = 0; i < filled; i++)
                t->at[index * filled + i] = t->at[i] + index * strides[axis];
}

/* The base on one side; on the other, the blocks in a row, with the indices' axes first. */
typedef struct {
    table shifts, runs, row_shifts, row_runs;
    int64_t start, run_bytes;
} traffic;

static void close_traffic(traffic *t)
{
    close_table(&t->shifts);
    close_table(&t->runs);
    close_table(&t->row_shifts);
    close_table(&t->row_runs);
}

/* `positions` is scratch. */
static bool add_shifts(table *shifts, table *positions, const hg_tensor *index, int ndim,
                       const int64_t *dims, const hg_tensor *base, int64_t axis, int64_t window)
{
    int64_t strides[HG_MAX_RANK];
    for (int i = 0, own = index->ndim - ndim; i < ndim; i++, own++)
        strides[i] = own < 0 || index->dims[own] == 1 ? 0 : index->strides[own];
    fill_table(positions, ndim, dims, strides);
    const int64_t size = axis < 0 ? 1 : base->dims[axis], step = axis < 0 ? 0 : base->strides[axis];
    const int64_t last = size - (window ? window : 1);
    for (int64_t i = 0; i < shifts->count; i++) {
        int64_t given = *(const int64_t *)(index->data + positions->at[i]);
        int64_t place = given < 0 ? given + size : given;
        /* A slice from a negative start that stops at 0 would be empty. */
        if (place < 0 || place > last || (window && given == -window))
            return hg_fail(HG_BAD_INDEX, "index: %s%" PRId64 " is out of bounds for axis %" PRId64
                           " of shape %s; use %s from %" PRId64 " to %" PRId64,
                           window ? "a slice from " : "", given, axis, HG_SHAPE(base),
                           window ? "a start" : "an index", window ? 0 : -size, last);
        shifts->at[i] += place * step;
    }
    return true;
}

static int64_t count_of(int ndim, const int64_t *dims)
{
    int64_t count = 1;
    for (int axis = 0; axis < ndim; axis++)
        count *= dims[axis];
    return count;
}

static bool open_traffic(traffic *t, const hg_tensor *base, const hg_tensor *row,
                         const hg_tensor *const *indices, size_t n_indices, const int64_t *pattern)
{
    const int n_block_axes = (int)pattern[0], lead = row->ndim - n_block_axes;
    const int64_t *map = pattern + 1, *shifted = map + 3 * base->ndim;
    int64_t strides[HG_MAX_RANK];
    hg_tensor block = {NULL, row->dims + lead, strides, row->size, n_block_axes, row->dtype};
    hg_apply_map(base, map, &block);
    t->start = block.data - base->data;
    t->run_bytes = hg_itemsize(base->dtype);
    for (int last; (last = block.ndim - 1) >= 0 && row->size > 0; block.ndim--) {
        if (block.dims[last] > 1 &&
            (strides[last] != t->run_bytes || row->strides[lead + last] != t->run_bytes))
            break;
        t->run_bytes *= block.dims[last];
    }
    const int64_t n_shifts = count_of(lead, row->dims), n_runs = count_of(block.ndim, block.dims);
    t->shifts.at = t->runs.at = t->row_shifts.at = t->row_runs.at = NULL;
    if (!open_table(&t->shifts, n_shifts) || !open_table(&t->row_shifts, n_shifts) ||
        !open_table(&t->runs, n_runs) || !open_table(&t->row_runs, n_runs))
        return false;
    memset(t->shifts.at, 0, n_shifts * sizeof(int64_t));
    for (size_t i = 0; i < n_indices; i++)
        if (!add_shifts(&t->shifts, &t->row_shifts, indices[i], lead, row->dims, base,
                        shifted[2 * i], shifted[2 * i + 1]))
            return false;
    fill_table(&t->row_shifts, lead, row->dims, row->strides);
    fill_table(&t->runs, block.ndim, block.dims, strides);
    fill_table(&t->row_runs, block.ndim, block.dims, row->strides + lead);
    return true;
}

#define EACH_RUN(t, statement)                                                                    \
    for (int64_t i = 0; i < (t)->shifts.count; i++) {                                             \
        for (int64_t j = 0; j < (t)->runs.count; j++) {                                           \
            const int64_t in_base = (t)->start + (t)->shifts.at[i] + (t)->runs.at[j];             \
            const int64_t in_row = (t)->row_shifts.at[i] + (t)->row_runs.at[j];                   \
            (void)in_row;                                                                         \
            statement;                                                                            \
        }                                                                                         \
    }

/* With a constant size, the copy of one element is a plain load and store. */
#define COPY_RUNS(t, to, from)                                                                    \
    if ((t)->run_bytes == 8)                                                                      \
        EACH_RUN(t, memcpy(to, from, 8))                                                          \
    else if ((t)->run_bytes == 4)                                                                 \
        EACH_RUN(t, memcpy(to, from, 4))                                                          \
    else                                                                                          \
        EACH_RUN(t, memcpy(to, from, (t)->run_bytes))

bool hg_gather_blocks(const hg_tensor *const *inputs, size_t n_inputs, const int64_t *params,
                      const hg_tensor *out)
{
    traffic t;
    const char *base = inputs[0]->data;
    bool done = open_traffic(&t, inputs[0], out, inputs + 1, n_inputs - 1, params);
    if (done) {
        COPY_RUNS(&t, out->data + in_row, base + in_base)
    }
    close_traffic(&t);
    return done;
}

static inline void add_doubles(double *sums, const double *terms, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

static inline void add_floats(double *sums, const float *terms, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

static inline void add_halves(double *sums, const uint16_t *terms, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += hg_half_to_float(terms[i]);
}

/* A running sum in low precision drifts when an index repeats many times, so these are kept in a
 * double-precision shadow of the base, of which only the picked elements are touched. */
static bool add_in_double(const traffic *t, const hg_tensor *base, const char *row)
{
    const int32_t part = base->dtype == HG_FLOAT16 ? HG_FLOAT16 : HG_FLOAT32;
    const intptr_t item = hg_itemsize(part), count = t->run_bytes / item, wide = sizeof(double);
    const hg_loop widen = hg_cast_kernel(part, HG_FLOAT64)->loop;
    const hg_loop narrow = hg_cast_kernel(HG_FLOAT64, part)->loop;
    double *shadow = hg_malloc(hg_bytes(base) / item * wide);
    if (!shadow)
        return false;
#define SHADOW (shadow + in_base / item)
    EACH_RUN(t, widen((char *[]){base->data + in_base, (char *)SHADOW}, &count,
                      (intptr_t[]){item, wide}, NULL))
    if (part == HG_FLOAT32)
        EACH_RUN(t, add_floats(SHADOW, (const float *)(row + in_row), count))
    else
        EACH_RUN(t, add_halves(SHADOW, (const uint16_t *)(row + in_row), count))
    EACH_RUN(t, narrow((char *[]){(char *)SHADOW, base->data + in_base}, &count,
                       (intptr_t[]){wide, item}, NULL))
#undef SHADOW
    hg_free(shadow);
    return true;
}

static bool add_runs(const traffic *t, const hg_kernel *add, const hg_tensor *base, char *row)
{
    const intptr_t item = hg_itemsize(base->dtype), count = t->run_bytes / item;
    char *sums = base->data;
    if (base->dtype == HG_FLOAT64 || base->dtype == HG_COMPLEX128)
        EACH_RUN(t, add_doubles((double *)(sums + in_base), (const double *)(row + in_row),
                                t->run_bytes / 8))
    else if (hg_is_inexact(base->dtype) && t->shifts.count > MOST_RUNNING_TERMS)
        return add_in_double(t, base, row);
    else
        EACH_RUN(t, add->loop((char *[]){sums + in_base, row + in_row, sums + in_base}, &count,
                              (intptr_t[]){item, item, item}, add->data))
    return true;
}

bool hg_scatter_blocks(const hg_kernel *add, const hg_tensor *const *inputs, size_t n_inputs,
                       const int64_t *params, const hg_tensor *out)
{
    traffic t;
    char *row = inputs[1]->data;
    bool done = open_traffic(&t, out, inputs[1], inputs + 2, n_inputs - 2, params);
    if (done && out->data != inputs[0]->data)
        hg_copy(inputs[0], out);
    if (done && add) {
        done = add_runs(&t, add, out, row);
    } else if (done) {
        COPY_RUNS(&t, out->data + in_base, row + in_row)
    }
    close_traffic(&t);
    return done;
}
