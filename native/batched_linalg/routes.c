/* Picks the quickest kernel for a stack of matrices that gives the documented signs: ours with one
 * matrix in each SIMD lane, our blocked ones on one at a time, or a library's LAPACK. The choice
 * does not depend on the number of threads, nor, where signs are visible, on the length of the
 * stack. */
#include "../kernels/dense.h"
#include "libraries.h"

enum {
    FILLS_LANES = 4,               /* the fewest members that make good use of the lanes */
    LONG_STACK = 256,              /* this many members keep all our threads busy */
    REPAYS_JACOBI = 16,            /* the fewest members for Jacobi, if any signs will do */
    MOST_FOR_IDLE_LANES = 1 << 14, /* the most products in a solve that leaves lanes idle */
    MOST_ALONE = 128, /* beyond this order, threads are better used within each of a few members */
    MOST_REDUCED = 1200, /* the largest order for blocked_spectra.h */
};

const hg_variant *hg_lanes_for(int32_t dtype, bool may_be_wide)
{
#define ALL_DTYPES(set)                                                                            \
    {&hg_##set##_float32, &hg_##set##_float64, &hg_##set##_complex64, &hg_##set##_complex128}
    static const hg_variant *const by_set[][4] = {
        [HG_PORTABLE] = ALL_DTYPES(portable),
#ifdef __x86_64__
        [HG_AVX2] = ALL_DTYPES(avx2),
        [HG_AVX512] = ALL_DTYPES(avx512),
#elif defined(__aarch64__)
        [HG_NEON] = ALL_DTYPES(neon),
#endif
    };
    const hg_instructions best = hg_instruction_set();
    const hg_instructions set = best == HG_AVX512 && !may_be_wide ? HG_AVX2 : best;
    return dtype >= HG_FLOAT32 ? by_set[set][dtype - HG_FLOAT32] : NULL;
}

static const hg_variant *const blocked[] = ALL_DTYPES(blocked);

typedef struct {
    hg_small_op op;
    int32_t dtype;
    int64_t length, order;
    int64_t work;  /* roughly, the products for one member */
    int64_t width; /* of the first input, which for a system has the right-hand sides */
    bool is_complex, is_large;
} problem;

static problem problem_of(const hg_stack_job *job, hg_small_op op)
{
    const hg_tensor *first = job->tensors[0], *leader = job->tensors[job->leader];
    const hg_block *block = &job->block;
    problem p = {
        .op = op,
        .dtype = first->dtype,
        .length = 1,
        .order = block->rows > block->columns ? block->rows : block->columns,
        .width = first->dims[first->ndim - 1],
        .is_complex = hg_is_complex(first->dtype),
    };
    for (int axis = 0; axis < leader->ndim - job->ranks[job->leader]; axis++)
        p.length *= leader->dims[axis];
    const int64_t shorter = hg_min(block->rows, block->columns);
    const bool is_thin = (op == HG_SMALL_SVD || op == HG_SMALL_PINV) && !(block->options & HG_FULL);
    p.work = p.order * (is_thin ? shorter * shorter : p.order * hg_max(p.width, p.order));
    p.is_large = p.order > (p.is_complex ? HG_ALWAYS_COMPLEX_IN_LANES : HG_ALWAYS_IN_LANES);
    return p;
}

static bool suits_lanes(const problem *p)
{
    if (p->length >= FILLS_LANES)
        return p->order <= (p->is_complex ? HG_MOST_COMPLEX_IN_LANES : HG_MOST_IN_LANES);
    return !p->is_large && p->width * p->order * p->order <= MOST_FOR_IDLE_LANES;
}

static bool suits_our_threads(const problem *p)
{
    return p->length >= LONG_STACK || p->work <= p->length * MOST_ALONE * MOST_ALONE * MOST_ALONE;
}

static bool needs_lapack(const hg_block *block)
{
    return block->options & (HG_LAPACKS_SIGNS | HG_BY_SCIPY);
}

static bool suits_jacobi(const problem *p, const hg_block *block)
{
    const bool is_thin = p->op == HG_SMALL_EIGH || block->rows == block->columns ||
                         !(block->options & HG_FULL);
    if (needs_lapack(block) || !is_thin || p->order > HG_MAX_JACOBI_ORDER)
        return false;
    return block->picks_signs || (block->options & HG_ANY_SIGNS && p->length >= REPAYS_JACOBI);
}

/* Whether blocked_spectra.h takes the problem. LAPACK reads less memory for a huge matrix, first
 * reduces a long, narrow one by QR, and can leave out the vectors. */
static bool suits_reduction(const problem *p, const hg_block *block)
{
    const int64_t shorter = hg_min(block->rows, block->columns);
    const bool is_thin = shorter == p->order || !(block->options & HG_FULL);
    if (p->is_complex || needs_lapack(block) || block->options & HG_VALUES_ONLY || !is_thin)
        return false;
    return shorter >= HG_LEAST_REDUCED && p->order <= hg_min(2 * shorter, MOST_REDUCED) &&
           hg_dense_rivals_blas() && hg_routine_for(HG_BDSDC, p->dtype);
}

static bool choose_numpy(hg_stack_job *job, const problem *p)
{
    const int64_t rows = job->block.rows, columns = job->block.columns;
    const int64_t elements = job->block.options & HG_FULL ? p->order * p->order : rows * columns;
    job->kernel = p->op == HG_SMALL_EIGH ? hg_eigh_by_numpy : hg_svd_by_numpy;
    /* Each call of a loop allocates, which a few tiny members should share. */
    job->lanes = p->order <= 8 ? HG_MAX_LANES / 2 : 1;
    job->effort *= 16;
    job->scratch_bytes = job->lanes * (3 * elements + p->order) * HG_MAX_ITEMSIZE;
    job->blas = HG_NUMPYS_BLAS;
    job->shares_members = false;
    return suits_our_threads(p);
}

static bool choose_scipy(hg_stack_job *job, const problem *p)
{
    job->kernel = p->op == HG_SMALL_EIGH ? hg_eigh_by_scipy : hg_svd_by_scipy;
    job->lanes = p->order <= 8 ? HG_MAX_LANES : 1; /* tiny members share the query for work space */
    job->effort *= 16;
    job->scratch_bytes = 0;
    job->blas = HG_SCIPYS_BLAS;
    job->shares_members = false;
    return suits_our_threads(p);
}

/* The scratch of a blocked kernel, in entries. A solve takes a square and a strip of right-hand
 * sides, and its gradient two of each. Two more rows hold the pivots, and the gaps that align each
 * matrix. */
static int64_t blocked_scratch(const problem *p, const hg_block *block, bool is_gradient, int count)
{
    const int64_t rows = block->rows + HG_MOST_PADDING, columns = block->columns + HG_MOST_PADDING;
    if (p->op != HG_SMALL_GENERAL && p->op != HG_SMALL_TRIANGULAR)
        return count * rows * columns;
    const int64_t strip = hg_min(p->width, hg_max(p->order, HG_LEAST_BLOCKED_STRIP));
    return (1 + is_gradient) * (block->rows + 2L) * (columns + strip + HG_MOST_PADDING);
}

bool hg_choose_route(hg_stack_job *job, hg_small_op op, bool is_gradient, int n_scratch)
{
    hg_block *block = &job->block;
    const problem p = problem_of(job, op);
    if (p.dtype < HG_FLOAT32)
        return false;
    block->picks_signs = !p.is_complex && !(block->options & (HG_LAPACKS_SIGNS | HG_ANY_SIGNS));
    /* The lanes decline a member whose signs depend on rounding, and most long stacks have one. */
    job->fallback = op == HG_SMALL_QR && !is_gradient && !p.is_large ? hg_qr_by_numpy : NULL;
    job->effort *= 1 + (int)(p.order < 64 ? p.order : 64) / 8;
    const bool has_spectrum = op == HG_SMALL_EIGH || op == HG_SMALL_SVD;
    const bool is_spectral = has_spectrum && !is_gradient;
    const bool is_reduced = has_spectrum && suits_reduction(&p, block);
    if (is_spectral && !is_reduced && !suits_jacobi(&p, block))
        return block->options & HG_BY_SCIPY ? choose_scipy(job, &p) : choose_numpy(job, &p);

    const bool is_blocked = is_spectral ? is_reduced : !suits_lanes(&p);
    /* After NumPy's LAPACK, its threads still spin, and so NumPy may as well do what follows. */
    const bool follows_numpy =
        (has_spectrum && !is_reduced) || op == HG_SMALL_PHASES || op == HG_SMALL_PINV;
    const bool prefers_blas = follows_numpy || !hg_dense_rivals_blas();
    if (is_blocked && prefers_blas && !suits_our_threads(&p))
        return false;
    /* A few members would leave most of AVX-512's lanes idle. The bits are the same with AVX2. */
    const bool is_wide = p.length >= HG_MAX_LANES && (p.is_complex || op != HG_SMALL_MATMUL);
    const hg_variant *variant =
        is_blocked ? blocked[p.dtype - HG_FLOAT32] : hg_lanes_for(p.dtype, is_wide);
    job->kernel = is_gradient ? variant->ops[op].gradient : variant->ops[op].forward;
    job->lanes = variant->lanes;
    job->blas = is_spectral && is_reduced ? HG_SCIPYS_BLAS : HG_NO_BLAS;
    job->shares_members = is_blocked && p.order > MOST_ALONE && p.length < 2 * hg_thread_count();
    const int64_t entries = is_blocked ? blocked_scratch(&p, block, is_gradient, n_scratch)
                                       : n_scratch * (block->rows + 1L) * (block->columns + 1L);
    job->scratch_bytes = entries * variant->lanes * hg_itemsize(p.dtype);
    return job->kernel != NULL;
}
