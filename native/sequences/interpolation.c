/* Linear interpolation within pieces that a search has found, with the values of `np.interp`. */
#include "sequences.h"

#include <math.h>

static inline double on_line(double x, double x0, double x1, double f0, double f1)
{
    const double slope = (f1 - f0) / (x1 - x0), from_left = slope * (x - x0) + f0;
    if (__builtin_expect(x < x1 && !isnan(from_left), 1))
        return from_left;
    if (isnan(x))
        return x;
    if (x >= x1 || x == x0)
        return x >= x1 ? f1 : f0;
    /* An end is not finite. */
    const double from_right = slope * (x - x1) + f1;
    return isnan(from_right) && f0 == f1 ? f0 : from_right;
}

bool hg_interpolate(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                    const int64_t *params __attribute__((unused)))
{
    const char *xp = inputs[1]->data, *fp = inputs[2]->data;
    const int64_t xp_step = inputs[1]->strides[0], fp_step = inputs[2]->strides[0];
    const uint64_t n_pieces = (uint64_t)inputs[1]->size - 1;
    hg_workspace spaces[2];
    const double *x = (const double *)hg_contiguous_data(&spaces[0], inputs[0]);
    const int64_t *pieces = (const int64_t *)hg_contiguous_data(&spaces[1], inputs[3]);
    double *out = (double *)outputs[0]->data;
    const int64_t count = outputs[0]->size;
    int64_t i = 0;
    for (; x && pieces && i < count && (uint64_t)pieces[i] < n_pieces; i++) {
        const int64_t at = pieces[i];
        out[i] = on_line(x[i], AT(double, xp, at, xp_step), AT(double, xp, at + 1, xp_step),
                         AT(double, fp, at, fp_step), AT(double, fp, at + 1, fp_step));
    }
    hg_workspace_close(&spaces[0]);
    hg_workspace_close(&spaces[1]);
    return i == count;
}
