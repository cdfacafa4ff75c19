/* The batched kernels of the LU factors that the user sees, with their gradient, and of the order
 * of rows that their pivots stand for. */
#pragma once

#include "algebra.h"

/* Whether rounding could have made another row the pivot, so that LAPACK's may differ. */
INLINE bool has_rival_pivot(matrix lu, int rows, int columns)
{
    mask has_rival = NOWHERE;
    for (int k = 1; k < lesser(rows, columns); k++) {
        const vec pivot = size_of(AT(lu, k, k)), above = largest_entry(corner(lu, 0, k), k, 1);
        const vec least = pivot - larger(pivot, above) * root(splat(EPSILON));
        for (int i = k + 1; i < rows; i++)
            has_rival |= (above != 0) & (size_of(times(AT(lu, i, k), AT(lu, k, k))) >= least);
    }
    return any(has_rival);
}

/* Stores the row indices after the swaps. Done backwards, they give the inverse permutation.
 * Declines a pivot that names no row. */
OUTLINED bool store_swapped_rows(const hg_members *to, const hg_members *pivots, bool backwards)
{
    const int64_t rows = to->columns, count = pivots->columns;
    for (int lane = 0; lane < LANES; lane++) {
        int32_t *order = (int32_t *)to->at[lane];
        for (int32_t i = 0; i < rows; i++)
            order[i] = i;
        for (int64_t step = 0; step < count; step++) {
            const int64_t k = backwards ? count - 1 - step : step;
            const int32_t other = *(const int32_t *)(pivots->at[lane] + k * pivots->across);
            if (k >= rows || other < 0 || other >= rows)
                return false;
            const int32_t displaced = order[k];
            order[k] = order[other];
            order[other] = displaced;
        }
    }
    return true;
}

KERNEL(row_order, rows)
{
    enum { LU, PIVOTS, ORDER };
    (void)rows;
    return store_swapped_rows(&block->slots[ORDER], &block->slots[PIVOTS], false);
}

KERNEL(packed_lu, rows)
{
    enum { A, LU, PIVOTS, PLACES };
    MATRIX_BY_COLUMNS(a, rows, columns);
    REALS(pivots, lesser(rows, columns));
    load(a, &block->slots[A], rows, columns);
    if (!factor_lu(a, pivots, rows, columns) || has_rival_pivot(a, rows, columns) ||
        !store(&block->slots[LU], a, rows, columns))
        return false;
    store_pivots(&block->slots[PIVOTS], pivots, lesser(rows, columns));
    return store_swapped_rows(&block->slots[PLACES], &block->slots[PIVOTS], true);
}

/* The steps are those of _lu_rule in linalg/_triangular.py. The factors are conjugated once, which
 * turns each adjoint into a transpose. */
KERNEL(packed_lu_gradient, rows)
{
    enum { A, LU, PIVOTS, PLACES, TO_LU, TO_PIVOTS, TO_PLACES, TO_A };
    const int k = lesser(rows, columns);
    MATRIX(lu, rows, columns);
    MATRIX(g, rows, columns);
    MATRIX(to_factor, k, k);
    MATRIX(factor, k, k);
    MATRIX(from_lower, k, k);
    REALS(pivots, rows);
    load(lu, &block->slots[LU], rows, columns);
    conjugate(lu, rows, columns);
    load(g, &block->slots[TO_LU], rows, columns);

    copy(to_factor, g, k, k);
    if (columns > k) {
        const matrix extra = corner(g, 0, k);
        substitute(transposed(lu), UPPER | HG_UNIT, extra, k, columns - k);
        multiply(to_factor, SUBTRACT, extra, transposed(corner(lu, 0, k)), k, columns - k, k);
    }
    EACH_ENTRY(k, k)
        AT(factor, i, j) = i > j ? AT(lu, i, j) : from_real(splat(i == j));
    multiply(from_lower, SET, transposed(factor), to_factor, k, k, k);

    copy(to_factor, g, k, k);
    if (rows > k) {
        const matrix extra = corner(g, k, 0);
        substitute(lu, UPPER, transposed(extra), k, rows - k);
        multiply(to_factor, SUBTRACT, transposed(corner(lu, k, 0)), extra, k, rows - k, k);
    }
    EACH_ENTRY(k, k)
        AT(factor, i, j) = i > j ? NOUGHT : AT(lu, i, j);
    multiply(g, SET, to_factor, transposed(factor), k, k, k);

    EACH_BELOW_DIAGONAL(k)
        AT(g, i, j) = AT(from_lower, i, j);
    substitute(lu, UPPER, transposed(g), k, k);
    substitute(transposed(lu), UPPER | HG_UNIT, g, k, k);
    load_pivots(pivots, &block->slots[PIVOTS], k);
    for (int i = k; i < rows; i++)
        pivots[i] = splat(i);
    apply_pivots(g, pivots, true, rows, columns);
    return store(&block->slots[TO_A], g, rows, columns);
}
