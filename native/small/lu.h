/* LU factors with partial pivoting, as LAPACK's getrf packs them, and the inverse from them. */
#ifndef HG_SMALL_LU_H
#define HG_SMALL_LU_H

#include "transfer.h"

INLINE vec load_pivot(const hg_members *from, int k)
{
#define PIVOT(lane) (real) * (const int32_t *)(from->at[lane] + k * from->across)
    return FROM_LANES(PIVOT);
#undef PIVOT
}

/* Swaps row k with the row that `pivot` names, which is not above it. */
INLINE void swap_with_pivot(matrix m, int k, vec pivot, int rows, int columns)
{
    if (!any(pivot != (real)k))
        return;
    for (int i = k + 1; i < rows; i++)
        swap_rows_where(pivot == (real)i, m, k, i, columns);
}

INLINE void apply_pivots(matrix x, const hg_members *pivots, bool backwards, int n, int m)
{
    for (int step = 0; step < n - 1; step++) {
        int k = backwards ? n - 2 - step : step;
        swap_with_pivot(x, k, load_pivot(pivots, k), n, m);
    }
}

/* Whether pivot k is of the size of rounding errors. */
INLINE mask is_tiny_pivot(vec size, matrix lu, int k, int rows)
{
    return size <= largest_entry(corner(lu, 0, k), k, 1) * (8 * rows * EPSILON);
}

/* Whether such a pivot is exactly zero decides what counts as singular, which must agree with SciPy
 * at every length of the stack. A zero is beyond doubt if nothing was subtracted to give it, or if
 * the pivots before it are powers of two, which divide exactly. */
OUTLINED bool has_doubtful_pivot(matrix lu, int rows, int columns)
{
    mask is_doubtful = NOWHERE, is_exact = ~NOWHERE;
    for (int k = 0; k < lesser(rows, columns); k++) {
        const vec pivot = AT(lu, k, k), above = largest_entry(corner(lu, 0, k), k, 1);
        const mask is_certain = (above == 0) | (is_exact & (pivot == 0));
        is_doubtful |= is_tiny_pivot(magnitude(pivot), lu, k, rows) & ~is_certain;
        is_exact &= (vec)((mask)pivot & (mask)splat(INFINITY)) == magnitude(pivot);
    }
    return any(is_doubtful);
}

INLINE bool lu_factor(const hg_block *block, int rows, int columns)
{
    enum { A, TRANSPOSED_LU, PIVOTS };
    MATRIX_BY_COLUMNS(a, rows);
    load(a, &block->slots[A], rows, columns);
    mask is_tiny = NOWHERE;
    for (int k = 0; k < lesser(rows, columns); k++) {
        vec size = magnitude(AT(a, k, k)), pivot = splat(k);
        for (int i = k + 1; i < rows; i++) {
            pivot = choose(magnitude(AT(a, i, k)) > size, splat(i), pivot);
            size = larger(magnitude(AT(a, i, k)), size);
        }
        for (int lane = 0; lane < LANES; lane++)
            ((int32_t *)block->slots[PIVOTS].at[lane])[k] = (int32_t)pivot[lane];
        swap_with_pivot(a, k, pivot, rows, columns);
        is_tiny |= is_tiny_pivot(size, a, k, rows);
        vec divisor = choose(size == 0, splat(1), AT(a, k, k));
        for (int i = k + 1; i < rows; i++) {
            vec factor = AT(a, i, k) /= divisor;
            for (int j = k + 1; j < columns; j++)
                AT(a, i, j) = subtract_product(AT(a, i, j), factor, AT(a, k, j));
        }
    }
    if (any(is_tiny) && has_doubtful_pivot(a, rows, columns))
        return false;
    return store(&block->slots[TRANSPOSED_LU], transposed(a), columns, rows);
}

/* The ops that read the factors have the inputs a, lu and pivots. */
enum { LU_INPUT = 1, PIVOTS_INPUT, AFTER_LU_INPUTS };

/* Column by column, so that `a @ inverse - I` is small. */
INLINE void invert(matrix inverse, const hg_block *block, int n)
{
    MATRIX_BY_COLUMNS(lu, n);
    load(lu, &block->slots[LU_INPUT], n, n);
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) {
            vec sum = splat(i == j);
            for (int k = j; k < i; k++)
                sum = subtract_product(sum, AT(lu, i, k), AT(inverse, k, j));
            AT(inverse, i, j) = sum;
        }
    }
    substitute(lu, UPPER, inverse, n, n);
    apply_pivots(transposed(inverse), &block->slots[PIVOTS_INPUT], true, n, n);
}

INLINE bool inv(const hg_block *block, int n, int columns)
{
    MATRIX(inverse, n);
    invert(inverse, block, n);
    return store(&block->slots[AFTER_LU_INPUTS], inverse, n, columns);
}

INLINE bool inv_gradient(const hg_block *block, int n, int columns)
{
    enum { INVERSE = AFTER_LU_INPUTS, TO_INVERSE, TO_A };
    MATRIX(inverse, n);
    MATRIX(g, n);
    MATRIX(half, n);
    load(inverse, &block->slots[INVERSE], n, n);
    load(g, &block->slots[TO_INVERSE], n, n);
    multiply(half, SET, transposed(inverse), g, n, n, n);
    scale(half, splat(-1), n, n);
    multiply(g, SET, half, transposed(inverse), n, n, n);
    return store(&block->slots[TO_A], g, n, columns);
}

#endif
