/* Powers of signed integers. NumPy's loop raises for a negative exponent, which needs the
 * interpreter, so such exponents are declined. For the others, its unsigned loop gives the same
 * bits. */
#include "kernels.h"

typedef struct {
    int64_t item;
    bool is_any_negative;
} exponents;

static void find_negative(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    exponents *seen = data;
    const int64_t item = seen->item;
    const intptr_t step = steps[0], n = step ? *count : 1;
    int64_t signs = 0;
    if (item == 8 && step == 8) { /* the usual case, which vectorises */
        for (intptr_t i = 0; i < n; i++)
            signs |= ((const int64_t *)args[0])[i];
    } else {
        for (intptr_t i = 0; i < n; i++) {
            const void *x = args[0] + i * step;
            signs |= item == 8   ? *(const int64_t *)x
                     : item == 4 ? *(const int32_t *)x
                     : item == 2 ? *(const int16_t *)x
                                 : *(const int8_t *)x;
        }
    }
    seen->is_any_negative |= signs < 0;
}

bool hg_integer_power(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                      const int64_t *params)
{
    if (outputs[0]->size == 0)
        return true;
    exponents seen = {hg_itemsize(inputs[1]->dtype), false};
    const intptr_t count = inputs[1]->size, step = hg_flat_step(inputs[1], count);
    if (step >= 0) {
        find_negative((char *[]){inputs[1]->data}, &count, &step, &seen);
    } else {
        hg_iterator it;
        hg_iterator_init(&it, inputs[1]->ndim, inputs[1]->dims);
        hg_iterator_add(&it, inputs[1]);
        hg_iterate(&it, find_negative, &seen);
    }
    if (!seen.is_any_negative)
        hg_map((const hg_kernel *)params[0], inputs, outputs[0]);
    return !seen.is_any_negative;
}
