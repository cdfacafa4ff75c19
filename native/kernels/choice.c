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

hg_loop hg_vector_loop(const char *name, int32_t dtype)
{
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
    /* The last input's, as the first of `where` is a mask. */
    const int32_t dtype = kernel->input_dtypes[kernel->n_inputs - 1];
    kernel->vector_loop = hg_vector_loop(name, dtype);
    kernel->strided_loop = exact_loop(name, dtype);
    if (!kernel->strided_loop && (uintptr_t)kernel->loop == hg_own_loop(name, dtype))
        kernel->strided_loop = kernel->loop;
}
