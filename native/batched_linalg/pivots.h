/* Row swaps for the batched LU kernels. A pivot is the index of a row, held as a real in each
 * lane. */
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

INLINE void apply_pivots(matrix x, const vec *pivots, bool backwards, int n, int m)
{
    for (int step = 0; step < n - 1; step++) {
        int k = backwards ? n - 2 - step : step;
        swap_with_pivot(x, k, pivots[k], n, m);
    }
}
