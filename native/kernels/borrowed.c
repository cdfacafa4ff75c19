/* Calls NumPy's inner loops on strided operands. NumPy's own callers nearly always give a loop a
 * contiguous output, so the paths for other outputs are little used, and some are wrong (`negative`
 * and `isfinite` in 2.4). A borrowed loop therefore writes only contiguously, or to one total. */
#include "kernels.h"

enum { STAGE_BYTES = 4096 };

static void call_staged(const hg_kernel *kernel, char **args, intptr_t total, const intptr_t *steps)
{
    _Alignas(64) char stage[STAGE_BYTES];
    const int out = kernel->n_inputs, dtype = kernel->output_dtype;
    const intptr_t item = hg_itemsize(dtype), block = STAGE_BYTES / item;
    for (intptr_t start = 0; start < total; start += block) {
        intptr_t count = hg_min(total - start, block);
        char *staged[HG_MAX_OPERANDS];
        intptr_t staged_steps[HG_MAX_OPERANDS];
        for (int i = 0; i <= out; i++) {
            staged[i] = i < out ? args[i] + start * steps[i] : stage;
            staged_steps[i] = i < out ? steps[i] : item;
        }
        kernel->loop(staged, &count, staged_steps, kernel->data);
        hg_convert(dtype, stage, item, dtype, args[out] + start * steps[out], steps[out], count);
    }
}

void hg_loop_with_any_steps(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    const hg_kernel *kernel = data;
    intptr_t out_step = steps[kernel->n_inputs];
    if (out_step != 0 && kernel->strided_loop)
        kernel->strided_loop(args, count, steps, NULL);
    else if (out_step == 0 || out_step == hg_itemsize(kernel->output_dtype))
        kernel->loop(args, count, steps, kernel->data);
    else
        call_staged(kernel, args, *count, steps);
}
