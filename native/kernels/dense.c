/* Cuts the products, substitutions and copies of simd/dense.h into tasks for the threads. */
#include "dense.h"

#include <stdatomic.h>

/* Work counts multiply-adds of doubles. WORK_PER_TASK takes a few microseconds, and WORK_TO_WAKE
 * repays waking a thread. */
enum { WORK_PER_TASK = 1 << 18, WORK_TO_WAKE = 1 << 22 };
/* A window of the result, and its rows of the left factor, stay in the second-level cache. */
enum { MOST_WINDOW_ROWS = 256, MOST_WINDOW_STRIPS = 8 };

const hg_dense_kernels *hg_dense_kernels_for(int32_t dtype)
{
    static const hg_dense_kernels *const by_set[][2] = {
        [HG_PORTABLE] = {&hg_dense_portable_float32, &hg_dense_portable_float64},
#ifdef __x86_64__
        [HG_AVX2] = {&hg_dense_avx2_float32, &hg_dense_avx2_float64},
        [HG_AVX512] = {&hg_dense_avx512_float32, &hg_dense_avx512_float64},
#elif defined(__aarch64__)
        [HG_NEON] = {&hg_dense_neon_float32, &hg_dense_neon_float64},
#endif
    };
    return by_set[hg_instruction_set()][hg_part_dtype(dtype) == HG_FLOAT64];
}

bool hg_dense_rivals_blas(void)
{
    return hg_instruction_set() == HG_AVX2 || hg_instruction_set() == HG_AVX512;
}

static int64_t work_of(int32_t dtype, int64_t terms)
{
    return terms * (hg_itemsize(dtype) << hg_is_complex(dtype)) / 8;
}

/* The number of tasks for some work. There may be several for each thread, since a thread that is
 * done with its own takes some from the others. */
static intptr_t count_tasks(int64_t work, int per_thread)
{
    const int n_threads = work < 2 * WORK_PER_TASK ? 1 : hg_thread_count();
    const intptr_t most = hg_min(work / WORK_PER_TASK, n_threads * per_thread);
    return n_threads == 1 ? 1 : most > n_threads ? most - most % n_threads : most;
}

static void run_tasks(intptr_t n_tasks, int64_t work, hg_task task, void *context)
{
    (work < WORK_TO_WAKE && n_tasks > 1 ? hg_parallel_briefly : hg_parallel)(n_tasks, task,
                                                                             context);
}

/* ---- Ranges ---- */

typedef struct {
    hg_range_task task;
    void *context;
    intptr_t count, per_task;
} ranges;

static void run_range(void *context, int64_t index)
{
    const ranges *job = context;
    job->task(job->context, index * job->per_task, hg_min((index + 1) * job->per_task, job->count));
}

void hg_share_range(intptr_t count, intptr_t unit, int64_t work, hg_range_task task, void *context)
{
    const intptr_t n_tasks = count > unit ? count_tasks(work, 4) : 1;
    if (n_tasks == 1) {
        task(context, 0, count);
        return;
    }
    ranges job = {task, context, count, hg_round_up(hg_ceil_div(count, n_tasks), unit)};
    run_tasks(hg_ceil_div(count, job.per_task), work, run_range, &job);
}

/* ---- Products ---- */

typedef struct {
    const hg_dense_kernels *kernels;
    hg_dense_product product;
    intptr_t height, width, n_across; /* of the windows */
} windows;

static void multiply_window(void *context, int64_t index)
{
    const windows *job = context;
    const intptr_t top = index / job->n_across * job->height;
    const intptr_t left = index % job->n_across * job->width;
    job->kernels->multiply(&job->product,
                           (hg_window){top, hg_min(top + job->height, job->product.n), left,
                                       hg_min(left + job->width, job->product.m)});
}

/* The loops run along the rows of the result, or for one column along the rows of the left factor.
 */
static bool is_better_transposed(const hg_dense_product *p, intptr_t item)
{
    if (p->m == 1)
        return p->a.across != item && p->a.down == item && p->out.down == item;
    if (p->n == 1 && p->b.across != item && p->b.down == item && p->a.across == item)
        return true;
    return p->out.across != item;
}

void hg_dense_multiply(int32_t dtype, hg_dense out, hg_update how, hg_dense a, hg_dense b,
                       intptr_t n, intptr_t k, intptr_t m)
{
    if (n == 0 || m == 0)
        return;
    const intptr_t item = hg_itemsize(dtype);
    windows job = {.kernels = hg_dense_kernels_for(dtype),
                   .product = {out, a, b, n, k, m, how, hg_is_complex(dtype)}};
    hg_dense_product *p = &job.product;
    if (is_better_transposed(p, item))
        *p = (hg_dense_product){hg_dense_transposed(out), hg_dense_transposed(b),
                                hg_dense_transposed(a), m, k, n, how, p->is_complex};
    const bool has_vector = n == 1 || m == 1;
    const int64_t work = work_of(dtype, n * k * m * (has_vector ? HG_WORK_PER_ENTRY / 2 : 1));
    const bool is_uneven = (out.form | a.form | b.form) & (HG_IS_LOWER | HG_IS_UPPER);
    const intptr_t wanted = count_tasks(work, is_uneven ? 4 : work < WORK_TO_WAKE ? 1 : 2);
    if (wanted == 1 && (has_vector || work < WORK_TO_WAKE)) {
        job.kernels->multiply(p, (hg_window){0, p->n, 0, p->m});
        return;
    }
    const intptr_t strip = job.kernels->strip_bytes / item;
    intptr_t n_down = has_vector ? 1 : hg_ceil_div(p->n, MOST_WINDOW_ROWS);
    intptr_t n_across = has_vector ? 1 : hg_ceil_div(p->m, MOST_WINDOW_STRIPS * strip);
    while (n_down * n_across < wanted) {
        if (p->n / n_down >= p->m / n_across * item / 8)
            n_down *= 2;
        else
            n_across *= 2;
    }
    job.height = hg_round_up(hg_ceil_div(p->n, n_down), job.kernels->tile_rows);
    job.width = hg_round_up(hg_ceil_div(p->m, n_across), strip / 3);
    job.n_across = hg_ceil_div(p->m, job.width);
    run_tasks(hg_ceil_div(p->n, job.height) * job.n_across, work, multiply_window, &job);
}

/* ---- Substitution ---- */

typedef struct {
    int32_t dtype;
    hg_dense t, x;
    intptr_t n, m, width; /* `width` is that of the panels of a triangular x */
} substitution;

/* Substitutes by halves, so that most of the work is in products. */
static void substitute_halves(int32_t dtype, hg_dense t, hg_dense x, intptr_t n, intptr_t m)
{
    /* A single column would leave the lanes of a strip idle. */
    const intptr_t most = m == 1 ? HG_MOST_SUBSTITUTED / 8 : HG_MOST_SUBSTITUTED;
    if (n <= most) {
        hg_dense_kernels_for(dtype)->substitute(t, x, n, m, hg_is_complex(dtype));
        return;
    }
    const intptr_t half = hg_round_up(n / 2, most / 2), starts[] = {0, half};
    const intptr_t sizes[] = {half, n - half};
    const int early = t.form & HG_IS_UPPER ? 1 : 0, late = !early;
    const hg_dense known = hg_dense_at(x, starts[early], 0), rest = hg_dense_at(x, starts[late], 0);
    hg_dense coupling = hg_dense_at(t, starts[late], starts[early]);
    coupling.form &= HG_IS_CONJUGATED;
    substitute_halves(dtype, hg_dense_at(t, starts[early], starts[early]), known, sizes[early], m);
    hg_dense_multiply(dtype, rest, HG_SUBTRACT, coupling, known, sizes[late], sizes[early], m);
    substitute_halves(dtype, hg_dense_at(t, starts[late], starts[late]), rest, sizes[late], m);
}

static void substitute_columns(void *context, intptr_t first, intptr_t end)
{
    const substitution *job = context;
    /* A last column by itself would round differently, so the range before it takes it. */
    if (job->m > 1 && end - first == 1)
        return;
    end += job->m - end == 1;
    substitute_halves(job->dtype, job->t, hg_dense_at(job->x, 0, first), job->n, end - first);
}

static void substitute_panel(void *context, int64_t index)
{
    const substitution *job = context;
    const intptr_t j = index * job->width;
    substitute_halves(job->dtype, hg_dense_at(job->t, j, j), hg_dense_at(job->x, j, j), job->n - j,
                      hg_min(job->width, job->m - j));
}

void hg_dense_substitute(int32_t dtype, hg_dense t, hg_dense x, intptr_t n, intptr_t m)
{
    const intptr_t strip = hg_dense_kernels_for(dtype)->strip_bytes / hg_itemsize(dtype);
    const int64_t work = work_of(dtype, n * (n + 64) * m / 2);
    const bool is_lower = x.form & HG_IS_LOWER;
    x.form = 0;
    substitution job = {dtype, t, x, n, m, hg_round_up(hg_ceil_div(m, 16), strip)};
    if (is_lower)
        run_tasks(hg_ceil_div(m, job.width), work / 3, substitute_panel, &job);
    else
        hg_share_range(m, strip, work, substitute_columns, &job);
}

/* ---- Copies ---- */

enum { BAND = 16 }; /* so many rows fill whole vectors and cache lines when transposed */

typedef struct {
    int32_t dtype;
    hg_dense to, from;
    intptr_t m;
    atomic_bool has_non_finite;
} copying;

static void copy_rows(void *context, intptr_t first, intptr_t end)
{
    copying *job = context;
    if (!hg_dense_kernels_for(job->dtype)
             ->copy(hg_dense_at(job->to, first, 0), hg_dense_at(job->from, first, 0), end - first,
                    job->m, hg_is_complex(job->dtype)))
        job->has_non_finite = true;
}

bool hg_dense_copy(int32_t dtype, hg_dense to, hg_dense from, intptr_t n, intptr_t m)
{
    if (to.across > to.down)
        return hg_dense_copy(dtype, hg_dense_transposed(to), hg_dense_transposed(from), m, n);
    copying job = {.dtype = dtype, .to = to, .from = from, .m = m};
    hg_share_range(n, BAND, n * m * hg_itemsize(dtype) * HG_WORK_PER_ENTRY / 8, copy_rows, &job);
    return !job.has_non_finite;
}

static void mirror_rows(void *context, intptr_t first, intptr_t end)
{
    const copying *job = context;
    const int item = (int)hg_itemsize(job->dtype);
    for (intptr_t top = first; top < end; top += BAND) {
        const intptr_t bottom = hg_min(top + BAND, end);
        for (intptr_t i = top; i < bottom; i++) {
            for (intptr_t j = i + 1; j < bottom; j++)
                hg_copy_item(hg_dense_at(job->to, i, j).data, hg_dense_at(job->from, i, j).data,
                             item);
        }
        hg_dense_kernels_for(job->dtype)
            ->copy(hg_dense_at(job->to, top, bottom), hg_dense_at(job->from, top, bottom),
                   bottom - top, job->m - bottom, hg_is_complex(job->dtype));
    }
}

void hg_dense_mirror(int32_t dtype, hg_dense m, intptr_t n)
{
    copying job = {.dtype = dtype, .to = m, .from = hg_dense_transposed(m), .m = n};
    hg_share_range(n, BAND, n * n * hg_itemsize(dtype) * HG_WORK_PER_ENTRY / 16, mirror_rows, &job);
}
