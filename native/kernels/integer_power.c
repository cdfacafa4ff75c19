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
    int64_t signs = 0;
    for (intptr_t i = 0, n = steps[0] ? *count : 1; i < n; i++) {
        const void *x = args[0] + i * steps[0];
        signs |= item == 8   ? *(const int64_t *)x
                 : item == 4 ? *(const int32_t *)x
                 : item == 2 ? *(const int16_t *)x
                             : *(const int8_t *)x;
    }
    seen->is_any_negative |= signs < 0;
}

bool hg_integer_power(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                      const int64_t *params)
{
    if (outputs[0]->size == 0)
        return true;
    exponents seen = {hg_itemsize(inputs[1]->dtype), false};
    hg_iterator it;
    hg_iterator_init(&it, inputs[1]->ndim, inputs[1]->dims);
    hg_iterator_add(&it, inputs[1]);
    hg_iterate(&it, find_negative, &seen);
    if (!seen.is_any_negative)
        hg_map((const hg_kernel *)params[0], inputs, outputs[0]);
    return !seen.is_any_negative;
}
