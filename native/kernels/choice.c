/* Looks up our own inner loops by name and dtype, and decides which may replace NumPy's in a
 * kernel. */
#include "kernels.h"

#include <string.h>

static hg_loop find(const hg_named_loop *list, const char *name)
{
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list->loop;
}

static hg_loop exact_loop(const char *name, int32_t dtype)
{
    const hg_vector_kernels *kernels = hg_vector_kernels_for(dtype);
    return kernels ? find(kernels->exact, name) : NULL;
}

hg_loop hg_special_loop(const char *name, int32_t dtype)
{
    const hg_vector_kernels *kernels = hg_vector_kernels_for(dtype);
    return kernels ? find(kernels->special, name) : NULL;
}

/* NumPy's `x % y`. An index that wraps around is mostly in range already, and needs no division. */
static void remainder_of_indices(char **args, const intptr_t *count, const intptr_t *steps,
                                 void *data __attribute__((unused)))
{
    const char *xs = args[0], *ys = args[1];
    char *out = args[2];
    const intptr_t x_step = steps[0], y_step = steps[1], out_step = steps[2];
    for (intptr_t n = *count; n > 0; n--, xs += x_step, ys += y_step, out += out_step) {
        const int64_t x = *(const int64_t *)xs, y = *(const int64_t *)ys;
        int64_t rest = x;
        if (x < 0 || x >= y) {
            rest = y == 0 || y == -1 ? 0 : x % y;
            rest += rest != 0 && (rest < 0) != (y < 0) ? y : 0;
        }
        *(int64_t *)out = rest;
    }
}

static uint64_t wrapping_power(uint64_t base, uint64_t exponent)
{
    uint64_t power = 1;
    for (; exponent > 0; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* NumPy's `x ** y` for exponents that are not negative. One base for all, as in `2 ** y`, gets a
 * table of its powers, which grows as they are needed. */
static void power_of_integers(char **args, const intptr_t *count, const intptr_t *steps,
                              void *data __attribute__((unused)))
{
    enum { TABLE_SIZE = 64 };
    const char *xs = args[0], *ys = args[1];
    char *out = args[2];
    const intptr_t x_step = steps[0], y_step = steps[1], out_step = steps[2];
    const uint64_t limit = x_step == 0 ? TABLE_SIZE : 0;
    uint64_t table[TABLE_SIZE], n_known = 1;
    table[0] = 1;
    for (intptr_t n = *count; n > 0; n--, xs += x_step, ys += y_step, out += out_step) {
        const uint64_t x = *(const uint64_t *)xs, y = *(const uint64_t *)ys;
        for (; y >= n_known && y < limit; n_known++)
            table[n_known] = table[n_known - 1] * x;
        *(uint64_t *)out = y < n_known ? table[y] : wrapping_power(x, y);
    }
}

hg_loop hg_vector_loop(const char *name, int32_t dtype)
{
    if (dtype == HG_INT64 && strcmp(name, "power") == 0)
        return power_of_integers;
    if (dtype == HG_INT64 && strcmp(name, "remainder") == 0)
        return remainder_of_indices;
    if (hg_is_complex(dtype))
        return find(hg_vector_kernels_for(hg_part_dtype(dtype))->on_complex, name);
    const hg_vector_kernels *kernels = hg_vector_kernels_for(dtype);
    if (!kernels)
        return NULL;
    hg_loop loop = find(kernels->exact, name);
    if (!loop)
        loop = find(kernels->rounded, name);
    return loop ? loop : find(kernels->special, name);
}

hg_loop hg_twins_loop(const hg_kernel *first, const hg_kernel *second)
{
    const hg_vector_kernels *kernels = hg_vector_kernels_for(first->output_dtype);
    if (!kernels)
        return NULL;
    for (const hg_twin_loop *twin = kernels->twins; twin->both; twin++)
        if (twin->first == first->vector_loop && twin->second == second->vector_loop)
            return twin->both;
    return NULL;
}

void hg_choose_loops(hg_kernel *kernel, const char *name)
{
    /* The dtype is the last input's, since the first input of `where` is a mask. */
    const int32_t dtype = kernel->input_dtypes[kernel->n_inputs - 1];
    kernel->vector_loop = hg_vector_loop(name, dtype);
    kernel->strided_loop = exact_loop(name, dtype);
    if (!kernel->strided_loop && (uintptr_t)kernel->loop == hg_own_loop(name, dtype))
        kernel->strided_loop = kernel->loop;
}
