/* Reductions over any set of axes. Sums are pairwise along every axis: NumPy's loop is pairwise
 * only along the axis that it is called on, so long outer axes are halved here. */
#include "kernels.h"

#include <string.h>

enum { TOTAL, INPUT, RESULT };      /* the operands of `total = total + input` */
enum { LONGEST_RUNNING_SUM = 128 }; /* as in NumPy's pairwise sum */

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

/* Adds the input to a zeroed `total`. The depth is at most the logarithm of the size. */
static bool sum_pairwise(const hg_kernel *add, hg_iterator it, const hg_tensor *total)
{
    it.data[TOTAL] = it.data[RESULT] = total->data;
    int axis = axis_to_halve(&it);
    if (axis < 0) {
        hg_iterate(&it, hg_loop_with_any_steps, (void *)add);
        return true;
    }
    int64_t size = it.axes[axis].size, half = size / 2;
    it.axes[axis].size = half;
    if (!sum_pairwise(add, it, total))
        return false;

    hg_tensor rest = *total;
    if (!(rest.data = hg_malloc(hg_bytes(total))))
        return false;
    memset(rest.data, 0, hg_bytes(total));
    it.axes[axis].size = size - half;
    it.data[INPUT] += half * it.axes[axis].strides[INPUT];
    bool done = sum_pairwise(add, it, &rest);
    if (done)
        hg_map(add, (const hg_tensor *[]){total, &rest}, total);
    hg_free(rest.data);
    return done;
}

bool hg_reduce_axes(const hg_kernel *kernel, const hg_tensor *x, uint32_t axes, int32_t identity,
                    const hg_tensor *out)
{
    if (out->size == 0)
        return true;
    hg_local_tensor local;
    hg_tensor *total = hg_local_like(&local, x);
    for (int axis = 0; axis < x->ndim; axis++)
        if (axes >> axis & 1)
            total->dims[axis] = 1;
    total->size = out->size;
    hg_make_contiguous(total, out->data);

    if (identity == HG_NO_IDENTITY) {
        /* max and min may see an element twice, so the first slice serves as their start. */
        hg_tensor first = *total;
        first.data = x->data;
        first.strides = x->strides;
        hg_copy(&first, total);
    } else {
        double item[2];
        hg_store_double((char *)item, out->dtype, identity);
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
        return sum_pairwise(kernel, it, total);
    hg_iterate(&it, hg_loop_with_any_steps, (void *)kernel);
    return true;
}
