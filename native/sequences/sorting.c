/* argmax, argmin and argsort along the last axis. They call NumPy's function for one contiguous
 * line, and so keep its order of ties and NaNs for every dtype. */
#include "sequences.h"

/* The signatures of argmax and argsort in NumPy's PyArray_ArrFuncs. The dtypes that we support do
 * not use `array`. */
typedef int (*find_extreme)(void *line, intptr_t length, intptr_t *position, void *array);
typedef int (*sort_positions)(void *line, intptr_t *positions, intptr_t length, void *array);

static bool for_each_line(const hg_tensor *x, const hg_tensor *out, int64_t function, bool sorts)
{
    if (out->size == 0)
        return true;
    const int64_t length = hg_last_dim(x), n_lines = x->size / length;
    const int64_t item = hg_itemsize(x->dtype);
    intptr_t *positions = (intptr_t *)out->data;
    hg_workspace space;
    char *line = (char *)hg_contiguous_data(&space, x);
    bool done = line != NULL;
    for (int64_t i = 0; done && i < n_lines; i++, line += length * item) {
        for (int64_t j = 0; sorts && j < length; j++)
            positions[j] = j;
        done = (sorts ? ((sort_positions)function)(line, positions, length, NULL)
                      : ((find_extreme)function)(line, length, positions, NULL)) >= 0;
        positions += hg_last_dim(out);
    }
    hg_workspace_close(&space);
    return done;
}

bool hg_find_extremes(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                      const int64_t *params)
{
    return for_each_line(inputs[0], outputs[0], params[0], false);
}

bool hg_sort_positions(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                       const int64_t *params)
{
    return for_each_line(inputs[0], outputs[0], params[0], true);
}
