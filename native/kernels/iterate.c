/* Turns an n-dimensional job into few, long, cache-friendly calls of an inner loop. */
#include "kernels.h"

#include <stdlib.h>
#include <string.h>

/* How much of a strided inner axis to cover at once, so that its cache lines are used again. */
enum { SHORT_AXIS_TILE = 256, TRANSPOSE_TILE = 32, TRANSPOSE_STRIDE = 512 };

void hg_iterator_init(hg_iterator *it, int ndim, const int64_t *dims)
{
    it->ndim = ndim;
    it->n_operands = 0;
    for (int axis = 0; axis < ndim; axis++)
        it->axes[axis].size = dims[axis];
}

void hg_iterator_add(hg_iterator *it, const hg_tensor *operand)
{
    int index = it->n_operands++;
    it->data[index] = operand->data;
    for (int axis = 0, own = operand->ndim - it->ndim; axis < it->ndim; axis++, own++) {
        bool broadcast = own < 0 || operand->dims[own] == 1;
        it->axes[axis].strides[index] = broadcast ? 0 : operand->strides[own];
    }
}

/* Orders the axes so that one operand is read in memory order. */
void hg_iterator_sort(hg_iterator *it, int operand)
{
    for (int next = 1; next < it->ndim; next++) {
        struct hg_axis moved = it->axes[next];
        const intptr_t stride = labs(moved.strides[operand]);
        int axis = next;
        for (; axis > 0 && labs(it->axes[axis - 1].strides[operand]) < stride; axis--)
            it->axes[axis] = it->axes[axis - 1];
        it->axes[axis] = moved;
    }
}

static bool continues(const hg_iterator *it, const struct hg_axis *outer,
                      const struct hg_axis *inner)
{
    for (int i = 0; i < it->n_operands; i++)
        if (outer->strides[i] != inner->strides[i] * inner->size)
            return false;
    return true;
}

/* Drops axes of size 1 and joins neighbours that every operand steps through evenly. */
void hg_iterator_merge(hg_iterator *it)
{
    int kept = 0;
    for (int axis = 0; axis < it->ndim; axis++) {
        struct hg_axis current = it->axes[axis];
        if (current.size == 1)
            continue;
        if (kept > 0 && continues(it, &it->axes[kept - 1], &current))
            current.size *= it->axes[--kept].size;
        it->axes[kept++] = current;
    }
    if (kept == 0)
        it->axes[kept++] = (struct hg_axis){.size = 1};
    it->ndim = kept;
}

/* Puts the best inner axis last, and returns how many of its elements one call should cover. */
static int64_t choose_inner_axis(hg_iterator *it)
{
    struct hg_axis *last = &it->axes[it->ndim - 1];
    if (it->ndim == 1)
        return last->size;
    if (last->size < HG_SHORT_AXIS) {
        struct hg_axis *longest = last;
        for (struct hg_axis *axis = it->axes; axis < last; axis++)
            if (axis->size > longest->size)
                longest = axis;
        struct hg_axis moved = *longest;
        memmove(longest, longest + 1, (last - longest) * sizeof moved);
        *last = moved;
        return SHORT_AXIS_TILE;
    }
    for (int i = 0; i < it->n_operands; i++) {
        intptr_t inner = labs(last->strides[i]), outer = labs(last[-1].strides[i]);
        if (inner >= TRANSPOSE_STRIDE && outer != 0 && outer < inner)
            return TRANSPOSE_TILE;
    }
    return last->size;
}

/* Calls the loop over all elements. The shape must not be empty. */
void hg_iterate(hg_iterator *it, hg_loop loop, void *data)
{
    hg_iterator_merge(it);
    int64_t tile = choose_inner_axis(it);
    const struct hg_axis *inner = &it->axes[it->ndim - 1];
    for (int64_t start = 0; start < inner->size; start += tile) {
        intptr_t count = hg_min(inner->size - start, tile);
        int64_t index[HG_MAX_RANK];
        memset(index, 0, it->ndim * sizeof *index);
        /* A loop may advance `args`. One wide copy of the positions would stall on their stores. */
        char *position[HG_MAX_OPERANDS], *args[HG_MAX_OPERANDS] = {0};
        for (int i = 0; i < it->n_operands; i++)
            args[i] = position[i] = it->data[i] + start * inner->strides[i];
        int axis;
        do {
            loop(args, &count, inner->strides, data);
            for (axis = it->ndim - 2; axis >= 0; axis--) {
                const struct hg_axis *outer = &it->axes[axis];
                bool wraps = ++index[axis] == outer->size;
                for (int i = 0; i < it->n_operands; i++)
                    args[i] = position[i] += outer->strides[i] * (wraps ? 1 - outer->size : 1);
                if (!wraps)
                    break;
                index[axis] = 0;
            }
        } while (axis >= 0);
    }
}
