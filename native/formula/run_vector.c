/* The interpreter of vector instructions, which runs a machine on one chunk of its space. */
#include "accumulator.h"

#include <string.h>

/* ---- Memory ---- */

/* The part of a stream that a chunk covers, or a register seen in the same shape. */
typedef struct {
    char *data;
    intptr_t down, across;
} tile;

static inline tile tile_of(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    tile t = {.data = run->bases[it->base] + it->offset, .down = it->strides[HG_ROWS]};
    t.across = run->step_strides ? run->step_strides[it->base] : it->strides[HG_COLUMNS];
    for (int axis = 0; axis < HG_COLUMNS; axis++)
        t.data += run->position[axis] * it->strides[axis];
    t.data += run->position[HG_COLUMNS] * t.across;
    return t;
}

static inline tile tile_at(const hg_chunk_run *run, int32_t operand, intptr_t step)
{
    return (tile){.data = run->operands[operand], .down = run->pitch * step, .across = step};
}

/* Points the result's operand into the stream if that is allowed and the layouts agree, and
 * otherwise at its register. Returns whether it did the former. */
static inline bool point(const hg_chunk_run *run, const hg_vector_instruction *it, tile memory)
{
    const int32_t operand = it->operands[it->n_args];
    const intptr_t item = it->steps[it->n_args];
    /* A load may read what lies between the rows, but a call must not write there. */
    const intptr_t pitch = it->kind == HG_VECTOR_LOAD ? run->pitch : run->columns;
    const bool points = it->may_point && memory.across == item &&
                        (run->rows == 1 || (memory.down == pitch * item && pitch == run->pitch));
    run->operands[operand] =
        points ? memory.data : run->registers + run->machine->operand_offsets[operand];
    return points;
}

/* With the register's step known, the compiler moves its side a vector at a time. */
#define COPY_ROW(Item)                                                                            \
    static void copy_row_of_##Item(char *restrict to, intptr_t to_step,                           \
                                   const char *restrict from, intptr_t from_step, intptr_t count) \
    {                                                                                             \
        enum { ITEM = sizeof(Item), AT_ONCE = 16 / ITEM };                                        \
        typedef Item vector __attribute__((vector_size(16)));                                     \
        intptr_t k = 0;                                                                           \
        if (to_step == ITEM && from_step == 0) {                                                  \
            Item item;                                                                            \
            memcpy(&item, from, ITEM);                                                            \
            for (; k < count; k++)                                                                \
                memcpy(to + k * ITEM, &item, ITEM);                                               \
        } else if (to_step == ITEM) {                                                             \
            _Pragma("GCC unroll 4") for (; k + AT_ONCE <= count; k += AT_ONCE) {                  \
                vector items = {0};                                                               \
                for (int i = 0; i < AT_ONCE; i++) {                                               \
                    Item item;                                                                    \
                    memcpy(&item, from + (k + i) * from_step, ITEM);                              \
                    items[i] = item;                                                              \
                }                                                                                 \
                memcpy(to + k * ITEM, &items, sizeof items);                                      \
            }                                                                                     \
        }                                                                                         \
        _Pragma("GCC unroll 4") for (; k < count; k++)                                            \
            memcpy(to + k * to_step, from + k * from_step, ITEM);                                 \
    }

COPY_ROW(float)
COPY_ROW(double)

/* Always inlined: a call would pass the tiles through the stack, and wait for all earlier
 * stores. */
static inline __attribute__((always_inline)) void copy_tile(const hg_chunk_run *run, tile from,
                                                            tile to, int32_t dtype)
{
    const intptr_t item = hg_itemsize(dtype), columns = run->columns;
    for (intptr_t row = 0; row < run->rows; row++, from.data += from.down, to.data += to.down) {
        if (from.across == item && to.across == item)
            memcpy(to.data, from.data, columns * item);
        else if (item == 8)
            copy_row_of_double(to.data, to.across, from.data, from.across, columns);
        else if (item == 4)
            copy_row_of_float(to.data, to.across, from.data, from.across, columns);
        else
            hg_convert(dtype, from.data, from.across, dtype, to.data, to.across, columns);
    }
}

static void add_tile(const hg_chunk_run *run, const hg_vector_instruction *it, tile from, tile to)
{
    for (intptr_t row = 0; row < run->rows; row++, from.data += from.down, to.data += to.down)
        it->loop((char *[]){to.data, from.data, to.data}, &run->columns,
                 (intptr_t[]){to.across, from.across, to.across}, NULL);
}

static bool add_indices(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    const char *offsets = run->operands[it->operands[0]], *indices = run->operands[it->operands[1]];
    int64_t *out = (int64_t *)run->operands[it->operands[2]];
    const hg_indexed_axis axis = it->as.axis;
    const intptr_t offset_step = it->steps[0], index_step = it->steps[1], count = run->count;
    /* The usual case needs no branch: a single varying index that does not count from the end. */
    if (offset_step == 0 && index_step != 0 && !axis.window) {
        const uint64_t *given = (const uint64_t *)indices, start = *(const uint64_t *)offsets;
        uint64_t signs = 0;
        for (intptr_t k = 0; k < count; k++) {
            signs |= given[k] | ((uint64_t)axis.size - 1 - given[k]);
            out[k] = (int64_t)(start + given[k] * (uint64_t)axis.stride);
        }
        if (signs >> 63 == 0)
            return true;
    }
    for (intptr_t k = 0; k < count; k++) {
        int64_t total = *(const int64_t *)(offsets + k * offset_step);
        if (!hg_add_index(&axis, *(const int64_t *)(indices + k * index_step), &total))
            return false;
        out[k] = total;
    }
    return true;
}

#define GATHER(item)                                                                              \
    _Pragma("GCC unroll 4") for (intptr_t k = 0; k < count; k++)                                  \
        memcpy(out + k * (item), base + offsets[k], item)

static void gather(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    const char *base = run->bases[it->base] + it->offset;
    const int64_t *offsets = (const int64_t *)run->operands[it->operands[0]];
    char *out = run->operands[it->operands[1]];
    const intptr_t item = it->steps[1], count = run->count;
    if (item == 8)
        GATHER(8);
    else if (item == 4)
        GATHER(4);
    else
        GATHER(item);
}

/* ---- Arithmetic across lanes ---- */

/* Several partial sums vectorise, and are more accurate than one running sum. What is left over
 * goes into four, so that few additions of a short sum wait for each other. */
enum { N_SUMS = 16 };

#define ACROSS_LANES(Real)                                                                         \
    static Real sum_of_whole_groups_of_##Real##s(const Real *values, intptr_t count)               \
    {                                                                                              \
        Real sums[N_SUMS];                                                                         \
        memcpy(sums, values, sizeof sums);                                                         \
        for (intptr_t k = N_SUMS; k < count; k += N_SUMS)                                          \
            for (int i = 0; i < N_SUMS; i++)                                                       \
                sums[i] += values[k + i];                                                          \
        for (int width = N_SUMS / 2; width > 0; width /= 2)                                        \
            for (int i = 0; i < width; i++)                                                        \
                sums[i] += sums[i + width];                                                        \
        return sums[0];                                                                            \
    }                                                                                              \
                                                                                                   \
    static Real sum_of_##Real##s(const Real *values, intptr_t step, intptr_t count)                \
    {                                                                                              \
        if (step == 0)                                                                             \
            return values[0] * (Real)count;                                                        \
        intptr_t k = count & -N_SUMS;                                                              \
        Real a = k ? sum_of_whole_groups_of_##Real##s(values, k) : 0, b = 0, c = 0, d = 0;         \
        for (; k + 4 <= count; k += 4)                                                             \
            a += values[k], b += values[k + 1], c += values[k + 2], d += values[k + 3];            \
        for (; k < count; k++)                                                                     \
            d += values[k];                                                                        \
        return (a + c) + (b + d);                                                                  \
    }                                                                                              \
                                                                                                   \
    static bool are_positive_##Real##s(const Real *values, intptr_t count)                         \
    {                                                                                              \
        Real fails = 0; /* a select on reals vectorises where a narrowing to bool does not */      \
        for (intptr_t k = 0; k < count; k++)                                                       \
            fails = values[k] > 0 ? fails : 1;                                                     \
        return fails == 0;                                                                         \
    }

ACROSS_LANES(float)
ACROSS_LANES(double)

bool hg_are_positive(const char *reals, intptr_t item, intptr_t count)
{
    return item == sizeof(double) ? are_positive_doubles((const double *)reals, count)
                                  : are_positive_floats((const float *)reals, count);
}

void hg_fold(const hg_reduction *how, char *total, bool is_first, char *values, intptr_t step,
             intptr_t count)
{
    enum { LONG_SUM = 128 }; /* from here on, wider vectors repay the call */
    if (!how->loop && count >= LONG_SUM && step == hg_itemsize(how->dtype)) {
        if (is_first)
            hg_store_double(total, how->dtype, 0);
        hg_vector_kernels_for(how->dtype)
            ->add_row_sums((char *[]){total, values}, &(intptr_t){1}, (intptr_t[]){0, 0}, &count);
    } else if (!how->loop && how->dtype == HG_FLOAT64) {
        const double sum = sum_of_doubles((double *)values, step, count);
        *(double *)total = (is_first ? 0 : *(double *)total) + sum;
    } else if (!how->loop) {
        const float sum = sum_of_floats((float *)values, step, count);
        *(float *)total = (is_first ? 0 : *(float *)total) + sum;
    } else {
        if (is_first && how->identity == HG_NO_IDENTITY)
            memcpy(total, values, hg_itemsize(how->dtype));
        else if (is_first)
            hg_store_double(total, how->dtype, how->identity);
        how->loop((char *[]){total, values, total}, &count, (intptr_t[]){0, step, 0}, how->data);
    }
}

static void fold_rows(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    tile from = tile_at(run, it->operands[0], it->steps[0]), to = tile_of(run, it);
    if (!it->as.total.how.loop && run->rows > 1 && from.across != 0) {
        for (intptr_t row = 0; row < run->rows; row++)
            hg_store_double(to.data + row * to.down, it->dtype, 0);
        hg_vector_kernels_for(it->dtype)->add_row_sums((char *[]){to.data, from.data}, &run->rows,
                                                       (intptr_t[]){to.down, from.down},
                                                       &(intptr_t){run->columns});
        return;
    }
    for (intptr_t row = 0; row < run->rows; row++, from.data += from.down, to.data += to.down)
        hg_fold(&it->as.total.how, to.data, run->position[HG_COLUMNS] == 0, from.data, from.across,
                run->columns);
}

/* ---- The chunk ---- */

/* Runs the rarer kinds of instruction. hg_run_chunk tests for the common ones without a switch. */
static bool run_other(hg_chunk_run *run, const hg_vector_instruction *it)
{
    char *first = it->operands[0] == HG_NO_OPERAND ? NULL : run->operands[it->operands[0]];
    switch (it->kind) {
    case HG_VECTOR_STORE_ADD:
        add_tile(run, it, tile_at(run, it->operands[0], it->steps[0]), tile_of(run, it));
        return true;
    case HG_VECTOR_REDUCE:
        hg_fold(&it->as.total.how, run->registers + it->as.total.reg, run->is_first, first,
                it->steps[0], run->count);
        return true;
    case HG_VECTOR_REDUCE_ROWS:
        fold_rows(run, it);
        return true;
    case HG_VECTOR_PRECONDITION:
        return hg_are_positive(first, it->steps[0], run->count);
    case HG_VECTOR_INDEX:
        return add_indices(run, it);
    case HG_VECTOR_GATHER:
        gather(run, it);
        return true;
    case HG_VECTOR_PATCH:
        hg_run_patch(run, it);
        return true;
    case HG_VECTOR_RECURRENCE:
        hg_run_recurrence(run, it);
        return true;
    case HG_VECTOR_NARROW_STEPS:
        return hg_run_accumulator_code(it->as.narrow_steps, run);
    default: /* HG_VECTOR_STEPS */
        return hg_run_steps(&it->as.steps, run);
    }
}

/* What is left to prefetch of one array's next chunk. It may lie past the array's end. */
typedef struct {
    uintptr_t next, end;
} lookahead;

static inline lookahead look_ahead(const hg_chunk_run *run, const hg_prefetched *array)
{
    uintptr_t next = (uintptr_t)array->data + (uintptr_t)array->chunk_bytes;
    for (int axis = 0; axis < HG_SPACE_RANK; axis++)
        next += (uintptr_t)(run->position[axis] * array->strides[axis]);
    return (lookahead){next, next + (uintptr_t)array->chunk_bytes};
}

static inline void prefetch_share(lookahead *left, intptr_t share)
{
    uintptr_t next = left->next;
    for (; share > 0 && next < left->end; share -= HG_PREFETCHED_LINE, next += HG_PREFETCHED_LINE)
        __builtin_prefetch((const void *)next);
    left->next = next;
}

bool hg_run_chunk(hg_chunk_run *run)
{
    char *const *operands = run->operands;
    const int n_prefetched = run->n_prefetched;
    lookahead ahead[HG_MOST_PREFETCHED];
    for (int i = 0; i < n_prefetched; i++)
        ahead[i] = look_ahead(run, &run->prefetched[i]);
    const hg_vector_instruction *it = run->machine->instructions;
    for (const hg_vector_instruction *end = it + run->machine->n_instructions; it < end; it++) {
        for (int i = 0; i < n_prefetched; i++)
            prefetch_share(&ahead[i], run->prefetched[i].share);
        if (it->kind == HG_VECTOR_CALL) {
            if (it->may_point)
                point(run, it, tile_of(run, it));
            char *args[] = {operands[it->operands[0]], operands[it->operands[1]],
                            operands[it->operands[2]], operands[it->operands[3]]};
            it->loop(args, &run->count, it->steps, it->data);
        } else if (it->kind == HG_VECTOR_LOAD) {
            const tile memory = tile_of(run, it);
            if (!point(run, it, memory))
                copy_tile(run, memory, tile_at(run, it->operands[0], it->steps[0]), it->dtype);
        } else if (it->kind == HG_VECTOR_STORE) {
            const tile memory = tile_of(run, it);
            if (memory.data != operands[it->operands[0]])
                copy_tile(run, tile_at(run, it->operands[0], it->steps[0]), memory, it->dtype);
        } else if (!run_other(run, it)) {
            return false;
        }
    }
    return true;
}
