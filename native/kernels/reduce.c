/* Reductions over any set of axes. Sums are pairwise along every axis: an inner loop is pairwise
 * only along the axis that it is called on, so long outer axes are halved here. */
#include "kernels.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { TOTAL, INPUT, RESULT };      /* the operands of `total = total + input` */
enum { LONGEST_RUNNING_SUM = 128 }; /* as in NumPy's pairwise sum */
enum { SHORT_ROW = 32, ROWS_AT_ONCE = 128, FEW_BYTES = 256 };
enum { ELEMENTS_PER_TASK = 1 << 18, MOST_PARTIAL_TOTALS = 4096 };

static bool has_axis(uint32_t axes, int axis) { return axes >> axis & 1; }

/* Copies an iterator without its unused axes, which are most of its size. */
static void copy_iterator(hg_iterator *to, const hg_iterator *from)
{
    memcpy(to, from, offsetof(hg_iterator, axes) + from->ndim * sizeof *from->axes);
}

typedef struct {
    const hg_kernel *kernel;
    struct hg_axis row;
} short_rows;

/* Reduces many short rows at once, a column at a time, since a call for each row would cost more
 * than the row's work. */
static void fold_short_rows(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    const short_rows *rows = data;
    for (intptr_t first = 0; first < *count; first += ROWS_AT_ONCE) {
        const intptr_t n = *count - first < ROWS_AT_ONCE ? *count - first : ROWS_AT_ONCE;
        char *totals = args[TOTAL] + first * steps[TOTAL], *x = args[INPUT] + first * steps[INPUT];
        for (int64_t j = 0; j < rows->row.size; j++)
            hg_loop_with_any_steps((char *[]){totals, x + j * rows->row.strides[INPUT], totals}, &n,
                                   steps, (void *)rows->kernel);
    }
}

/* Combines each element with its total. The loops that take whole rows get the other axes. */
static void accumulate(const hg_kernel *kernel, bool is_sum, const hg_iterator *given)
{
    hg_iterator it;
    copy_iterator(&it, given);
    const struct hg_axis row = it.axes[it.ndim - 1];
    const intptr_t item = hg_itemsize(kernel->output_dtype);
    const hg_vector_kernels *own = is_sum ? hg_vector_kernels_for(kernel->output_dtype) : NULL;
    const bool is_reduced = row.strides[TOTAL] == 0;
    const bool has_many_short_rows = row.size >= HG_SHORT_AXIS && row.size < SHORT_ROW &&
                                     it.ndim > 1 && it.axes[it.ndim - 2].size >= SHORT_ROW;
    if (own && row.strides[INPUT] == item && (is_reduced || row.strides[TOTAL] == item)) {
        it.ndim--;
        hg_iterate(&it, is_reduced ? own->add_row_sums : own->add_rows, &(intptr_t){row.size});
    } else if (!is_sum && is_reduced && has_many_short_rows && kernel->strided_loop) {
        it.ndim--;
        hg_iterate(&it, fold_short_rows, &(short_rows){kernel, row});
    } else {
        hg_iterate(&it, hg_loop_with_any_steps, (void *)kernel);
    }
}

/* The reduced axis to halve, or -1 if few enough terms are added one after another. */
static int axis_to_halve(const hg_iterator *it)
{
    int64_t terms = 1;
    int outermost = -1;
    for (int axis = it->ndim - 1; axis >= 0; axis--) {
        const struct hg_axis *current = &it->axes[axis];
        bool summed_pairwise = axis == it->ndim - 1 && current->size >= HG_SHORT_AXIS;
        if (current->strides[TOTAL] == 0 && current->size > 1 && !summed_pairwise) {
            terms *= current->size;
            outermost = axis;
        }
    }
    return terms > LONGEST_RUNNING_SUM ? outermost : -1;
}

/* Adds the input to `count` zeroed totals, and leaves the axes and the input of `it` as they were.
 * The depth is at most the logarithm of the size. */
static bool sum_pairwise(const hg_kernel *add, hg_iterator *it, char *totals, intptr_t count)
{
    it->data[TOTAL] = it->data[RESULT] = totals;
    const int axis = axis_to_halve(it);
    if (axis < 0) {
        accumulate(add, true, it);
        return true;
    }
    const intptr_t item = hg_itemsize(add->output_dtype), bytes = count * item;
    const int64_t size = it->axes[axis].size, half = size / 2;
    it->axes[axis].size = half;
    if (!sum_pairwise(add, it, totals, count))
        return false;

    _Alignas(HG_MAX_ITEMSIZE) char few[FEW_BYTES];
    char *rest = bytes <= FEW_BYTES ? few : hg_malloc(bytes), *input = it->data[INPUT];
    if (!rest)
        return false;
    memset(rest, 0, bytes);
    it->axes[axis].size = size - half;
    it->data[INPUT] += half * it->axes[axis].strides[INPUT];
    const bool done = sum_pairwise(add, it, rest, count);
    if (done)
        hg_fast_loop(add)((char *[]){totals, rest, totals}, &count, (intptr_t[]){item, item, item},
                          add->data);
    it->axes[axis].size = size;
    it->data[INPUT] = input;
    it->data[TOTAL] = it->data[RESULT] = totals;
    if (rest != few)
        hg_free(rest);
    return done;
}

/* The contiguous result, with the reduced axes kept at size 1. */
static hg_tensor *totals_of(hg_local_tensor *local, const hg_tensor *x, uint32_t axes, char *data)
{
    hg_tensor *total = hg_local_like(local, x);
    total->size = 1;
    for (int axis = 0; axis < x->ndim; axis++) {
        total->dims[axis] = has_axis(axes, axis) ? 1 : x->dims[axis];
        total->size *= total->dims[axis];
    }
    hg_make_contiguous(total, data);
    return total;
}

static bool reduce_in_one_thread(const hg_kernel *kernel, const hg_tensor *x, int32_t identity,
                                 const hg_tensor *total)
{
    if (identity == HG_NO_IDENTITY) {
        /* max and min may see an element twice, so the first slice serves as their start. */
        hg_tensor first = *total;
        first.data = x->data;
        first.strides = x->strides;
        hg_copy(&first, total);
    } else if (identity == 0) {
        memset(total->data, 0, hg_bytes(total));
    } else {
        double item[2];
        hg_store_double((char *)item, total->dtype, identity);
        hg_fill(total, item);
    }
    if (x->size == 0)
        return true;

    hg_iterator it;
    hg_iterator_init(&it, x->ndim, x->dims);
    hg_iterator_add(&it, total);
    hg_iterator_add(&it, x);
    hg_iterator_add(&it, total);
    hg_iterator_sort(&it, INPUT);
    hg_iterator_merge(&it);
    if (identity == 0 && hg_is_inexact(x->dtype))
        return sum_pairwise(kernel, &it, total->data, total->size);
    accumulate(kernel, false, &it);
    return true;
}

/* Tasks take slices of one axis. Slices of a kept axis give slices of the result. Slices of a
 * reduced axis give partial results, which are reduced in turn. */
typedef struct {
    const hg_kernel *kernel;
    const hg_tensor *x, *total;
    uint32_t axes;
    int32_t identity;
    int axis;
    int64_t per_task;
    char *partials; /* NULL for a kept axis */
    atomic_bool failed;
} job;

static hg_tensor *slice_of(hg_local_tensor *local, const hg_tensor *t, const job *j, int64_t task)
{
    hg_tensor *slice = hg_local_like(local, t);
    const int64_t first = task * j->per_task, left = t->dims[j->axis] - first;
    slice->dims[j->axis] = hg_min(left, j->per_task);
    slice->size = t->size / t->dims[j->axis] * slice->dims[j->axis];
    slice->data += first * t->strides[j->axis];
    return slice;
}

static void reduce_slice(void *context, int64_t task)
{
    job *j = context;
    hg_local_tensor locals[3];
    const hg_tensor *x = slice_of(&locals[0], j->x, j, task);
    hg_tensor *total = totals_of(&locals[1], x, j->axes, NULL);
    const hg_tensor *target = j->partials ? NULL : slice_of(&locals[2], j->total, j, task);
    const bool is_staged = target && !hg_is_contiguous(target);
    if (is_staged)
        total->data = hg_scratch_new(hg_bytes(total));
    else
        total->data = target ? target->data : j->partials + task * hg_bytes(total);
    if (!total->data || !reduce_in_one_thread(j->kernel, x, j->identity, total))
        j->failed = true;
    else if (is_staged)
        hg_copy(total, target);
    if (is_staged)
        hg_scratch_free(total->data);
}

/* The axis whose slices lie furthest apart, or -1. Many partial results would cost too much, and
 * products are left in order, in which they may avoid an overflow. */
static int axis_to_share(const job *j)
{
    const hg_tensor *x = j->x;
    const bool may_be_reduced = j->total->size <= MOST_PARTIAL_TOTALS && j->identity != 1;
    int best = -1;
    for (int axis = 0; axis < x->ndim; axis++)
        if (x->dims[axis] > 1 && (may_be_reduced || !has_axis(j->axes, axis)) &&
            (best < 0 || llabs(x->strides[axis]) > llabs(x->strides[best])))
            best = axis;
    return best;
}

bool hg_reduce_axes(const hg_kernel *kernel, const hg_tensor *x, uint32_t axes, int32_t identity,
                    const hg_tensor *out)
{
    if (out->size == 0)
        return true;
    hg_local_tensor local;
    job j = {.kernel = kernel, .x = x, .total = totals_of(&local, x, axes, out->data), .axes = axes,
             .identity = identity};
    int64_t n_tasks = x->size / ELEMENTS_PER_TASK;
    /* NumPy's loop sums float16 in float32, which partial results would undo. */
    if (n_tasks < 2 || x->dtype == HG_FLOAT16 || (j.axis = axis_to_share(&j)) < 0)
        return reduce_in_one_thread(kernel, x, identity, j.total);
    j.per_task = hg_ceil_div(x->dims[j.axis], n_tasks);
    /* Slices thinner than a few cache lines would each read all of the input. */
    while (j.per_task < x->dims[j.axis] && j.per_task * llabs(x->strides[j.axis]) < HG_LARGE_BYTES)
        j.per_task *= 2;
    n_tasks = hg_ceil_div(x->dims[j.axis], j.per_task);
    if (has_axis(axes, j.axis) && !(j.partials = hg_scratch_new(n_tasks * hg_bytes(out))))
        return false;
    hg_parallel(n_tasks, reduce_slice, &j);
    bool done = j.failed ? hg_out_of_memory() : true; /* the error may be another thread's */
    if (done && j.partials) {
        const hg_tensor partials = {.data = j.partials,
                                    .dims = (int64_t[]){n_tasks, out->size},
                                    .strides = (int64_t[]){hg_bytes(out), hg_itemsize(out->dtype)},
                                    .size = n_tasks * out->size,
                                    .ndim = 2,
                                    .dtype = out->dtype};
        done = reduce_in_one_thread(kernel, &partials, identity,
                                    totals_of(&local, &partials, 1, out->data));
    }
    hg_scratch_free(j.partials);
    return done;
}
