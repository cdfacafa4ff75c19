/* Elementwise work on whole tensors. */
#include "kernels.h"

#include <string.h>

/* Most operands are contiguous or a single value, and then need no iterator. */
static bool map_flat(const hg_kernel *kernel, const hg_tensor *const *inputs, const hg_tensor *out)
{
    char *args[HG_MAX_OPERANDS];
    intptr_t steps[HG_MAX_OPERANDS], count = out->size;
    for (int i = 0; i <= kernel->n_inputs; i++) {
        const hg_tensor *operand = i < kernel->n_inputs ? inputs[i] : out;
        args[i] = operand->data;
        if (operand->size == count && hg_is_contiguous(operand))
            steps[i] = hg_itemsize(operand->dtype);
        else if (operand->size == 1)
            steps[i] = 0;
        else
            return false;
    }
    kernel->loop(args, &count, steps, kernel->data);
    return true;
}

void hg_map(const hg_kernel *kernel, const hg_tensor *const *inputs, const hg_tensor *out)
{
    if (out->size == 0 || map_flat(kernel, inputs, out))
        return;
    hg_iterator it;
    hg_iterator_init(&it, out->ndim, out->dims);
    for (int i = 0; i < kernel->n_inputs; i++)
        hg_iterator_add(&it, inputs[i]);
    hg_iterator_add(&it, out);
    hg_iterate(&it, kernel->loop, kernel->data);
}

void hg_copy(const hg_tensor *from, const hg_tensor *to)
{
    hg_map(hg_cast_kernel(from->dtype, to->dtype), &from, to);
}

void hg_fill(const hg_tensor *t, const void *item)
{
    hg_tensor scalar = {.data = (char *)item, .size = 1, .dtype = t->dtype};
    hg_copy(&scalar, t);
}

void hg_write_piece(const hg_kernel *kernel, const hg_tensor *piece, const int64_t *map,
                    const hg_tensor *out)
{
    hg_local_tensor local;
    hg_tensor *region = hg_local_like(&local, piece);
    hg_apply_map(out, map, region);
    if (kernel)
        hg_map(kernel, (const hg_tensor *[]){region, piece}, region);
    else
        hg_copy(piece, region);
}
