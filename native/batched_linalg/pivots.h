/* Row swaps for the batched LU kernels, and the test for a pivot that may be zero. A swap is the
 * index of a row, held as a real in each lane. */
#pragma once

#include "transfer.h"

INLINE vec load_pivot(const hg_members *from, int k)
{
#define PIVOT(lane) (real) * (const int32_t *)(from->at[lane] + k * from->across)
    return FROM_LANES(PIVOT);
#undef PIVOT
}

INLINE void load_pivots(vec *pivots, const hg_members *from, int n)
{
    for (int k = 0; k < n; k++)
        pivots[k] = load_pivot(from, k);
}

INLINE void store_pivots(const hg_members *to, const vec *pivots, int n)
{
    for (int lane = 0; lane < LANES; lane++) {
        for (int k = 0; k < n; k++)
            ((int32_t *)to->at[lane])[k] = (int32_t)pivots[k][lane];
    }
}

OUTLINED void swap_lane_by_lane(matrix m, int k, vec pivot, int columns)
{
    for (int lane = 0; lane < LANES; lane++) {
        real *own = (real *)&AT(m, k, 0) + lane;
        real *other = (real *)&AT(m, (int)pivot[lane], 0) + lane;
        const ptrdiff_t step = m.across * PARTS * LANES;
        for (int j = 0; j < columns; j++, own += step, other += step) {
            for (int part = 0; part < PARTS * LANES; part += LANES) {
                const real old = own[part];
                own[part] = other[part];
                other[part] = old;
            }
        }
    }
}

/* Swaps row k with the row that `pivot` names, which is not above it. */
INLINE void swap_with_pivot(matrix m, int k, vec pivot, int rows, int columns)
{
    if (!any(pivot != (real)k))
        return;
    if (rows - k > LANES && !__builtin_constant_p(rows)) {
        swap_lane_by_lane(m, k, pivot, columns);
        return;
    }
    for (int i = k + 1; i < rows; i++)
        swap_rows_where(pivot == (real)i, m, k, i, columns);
}

typedef struct {
    matrix x;
    const vec *pivots;
    int first, step, count;
} swaps;

/* Swaps rows in a range of columns, with one lane. It takes a few columns at a time, so that they
 * stay in the cache in either memory order. */
INLINE void swap_in_columns(void *context, intptr_t left, intptr_t right)
{
    const swaps job = *(const swaps *)context;
    const int width = job.x.across == 1 ? 64 : 4;
    for (; left < right; left += width) {
        const matrix x = corner(job.x, 0, (int)left);
        const int columns = lesser(width, (int)(right - left));
        for (int done = 0, k = job.first; done < job.count; done++, k += job.step) {
            const int other = (int)job.pivots[k][0];
            for (int j = 0; other != k && j < columns; j++) {
                const number old = AT(x, k, j);
                AT(x, k, j) = AT(x, other, j);
                AT(x, other, j) = old;
            }
        }
    }
}

INLINE void swap_rows(swaps job, int columns)
{
    int64_t n_swaps = 0;
    for (int done = 0, k = job.first; done < job.count; done++, k += job.step)
        n_swaps += job.pivots[k][0] != k;
    if (n_swaps > 0)
        hg_share_range(columns, LINE, 2 * n_swaps * columns * HG_WORK_PER_ENTRY, swap_in_columns,
                       &job);
}

INLINE void apply_pivots(matrix x, const vec *pivots, bool backwards, int n, int m)
{
    if (IS_BLOCKED) {
        swap_rows((swaps){x, pivots, backwards ? n - 1 : 0, backwards ? -1 : 1, n}, m);
        return;
    }
    for (int step = 0; step < n - 1; step++) {
        int k = backwards ? n - 2 - step : step;
        swap_with_pivot(x, k, pivots[k], n, m);
    }
}

/* Whether pivot k is of the size of rounding errors. */
INLINE mask is_tiny_pivot(vec size, matrix lu, int k, int rows)
{
    return size <= largest_entry(corner(lu, 0, k), k, 1) * (8 * rows * EPSILON);
}

/* Whether a tiny pivot may be zero or not, depending on rounding. That decides what counts as
 * singular, which must agree with SciPy at every length of the stack. A pivot is beyond doubt if
 * nothing was subtracted to give it, or if it is zero and the pivots before it are real powers of
 * two, which divide exactly. */
OUTLINED bool has_doubtful_pivot(matrix lu, int rows, int columns)
{
    mask is_doubtful = NOWHERE, is_exact = IS_COMPLEX ? NOWHERE : ~NOWHERE;
    for (int k = 0; k < lesser(rows, columns); k++) {
        const vec pivot = size_of(AT(lu, k, k)), above = largest_entry(corner(lu, 0, k), k, 1);
        const mask is_certain = (above == 0) | (is_exact & (pivot == 0));
        is_doubtful |= is_tiny_pivot(pivot, lu, k, rows) & ~is_certain;
        is_exact &= (vec)((mask)pivot & (mask)splat(INFINITY)) == pivot; /* its exponent alone */
    }
    return any(is_doubtful);
}
