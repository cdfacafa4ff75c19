/* The entry points of the Fourier transforms. They pick a kernel and a plan, and share the lines
 * among the threads. */
#include "fft.h"

#include "../kernels/kernels.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BYTES_PER_TASK = 64 << 10, MOST_TASKS = 64, MOST_BRIEF_TASKS = 8 };

static const hg_fft_variant *variant_for(int32_t dtype)
{
    const bool is_single = dtype == HG_FLOAT32;
#ifdef __x86_64__
    if (hg_instruction_set() == HG_AVX512)
        return is_single ? &hg_fft_avx512_float32 : &hg_fft_avx512_float64;
    if (hg_instruction_set() == HG_AVX2)
        return is_single ? &hg_fft_avx2_float32 : &hg_fft_avx2_float64;
#elif defined(__aarch64__)
    if (hg_instruction_set() == HG_NEON)
        return is_single ? &hg_fft_neon_float32 : &hg_fft_neon_float64;
#endif
    return is_single ? &hg_fft_portable_float32 : &hg_fft_portable_float64;
}

/* A line is split if there are too few lines to fill the lanes, or if one line in each lane would
 * outgrow the cache. Lines that lie side by side share their cache lines, so they stay together for
 * longer. */
static bool should_split(int64_t points, int64_t n_lines, int lanes, bool is_side_by_side)
{
    if (points < 4 * lanes)
        return false;
    return 2 * n_lines <= lanes || points > (is_side_by_side ? 8192 : 512);
}

typedef struct {
    hg_fft_job job;
    const hg_fft_variant *variant;
    int64_t n_lines, lines_per_task;
    _Atomic bool has_failed;
} shared_job;

static void run_task(void *context, int64_t index)
{
    shared_job *shared = context;
    const int64_t first = index * shared->lines_per_task;
    const int64_t end = hg_min(first + shared->lines_per_task, shared->n_lines);
    if (!shared->variant->transform_lines(&shared->job, first, end))
        shared->has_failed = true;
}

bool hg_fourier_transform(const hg_tensor *from, const hg_tensor *to, int axis, bool is_inverse,
                          double scale, double weight)
{
    if (to->size == 0)
        return true;
    const int32_t dtype = hg_part_dtype(from->dtype);
    const hg_fft_variant *variant = variant_for(dtype);
    const bool is_real = from->dtype != to->dtype;
    const int64_t n = (is_inverse ? to : from)->dims[axis], n_lines = to->size / to->dims[axis];
    const bool is_split = should_split(hg_fft_points(n, is_real), n_lines, variant->lanes,
                                       to->strides[axis] != hg_itemsize(to->dtype));
    const hg_fft_plan *plan =
        hg_fft_borrow_plan((hg_fft_key){n, dtype, variant->lanes, is_real, is_split});
    if (!plan)
        return false;

    shared_job shared = {{plan, from, to, axis, is_inverse, scale, weight}, variant, n_lines,
                         n_lines, false};
    const int64_t wanted = hg_min(hg_bytes(to) / BYTES_PER_TASK, MOST_TASKS);
    if (wanted < 2) {
        run_task(&shared, 0);
    } else {
        shared.lines_per_task =
            hg_round_up(hg_ceil_div(n_lines, wanted), is_split ? 1 : variant->lanes);
        (wanted <= MOST_BRIEF_TASKS ? hg_parallel_briefly : hg_parallel)(
            hg_ceil_div(n_lines, shared.lines_per_task), run_task, &shared);
    }
    hg_fft_return_plan(plan);
    return !shared.has_failed;
}

bool hg_fft_kernel(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                   const int64_t *params)
{
    enum { AXIS, IS_INVERSE, SCALE, WEIGHT };
    double scale, weight;
    memcpy(&scale, &params[SCALE], sizeof scale);
    memcpy(&weight, &params[WEIGHT], sizeof weight);
    return hg_fourier_transform(inputs[0], outputs[0], outputs[0]->ndim + (int)params[AXIS],
                                params[IS_INVERSE], scale, weight);
}
