/* The batched kernels of LU factors, pivoted and packed as by LAPACK's getrf, and of the
 * inverse. */
#pragma once

#include "algebra.h"

KERNEL(lu_factor, rows)
{
    enum { A, TRANSPOSED_LU, PIVOTS };
    MATRIX_BY_COLUMNS(a, rows, columns);
    REALS(pivots, lesser(rows, columns));
    load(a, &block->slots[A], rows, columns);
    if (!factor_lu(a, pivots, rows, columns))
        return false;
    store_pivots(&block->slots[PIVOTS], pivots, lesser(rows, columns));
    return store(&block->slots[TRANSPOSED_LU], transposed(a), columns, rows);
}

/* The ops that read the factors have the inputs a, lu and pivots. */
enum { LU_INPUT = 1, PIVOTS_INPUT, AFTER_LU_INPUTS };

/* Inverts from the LU factors. It solves column by column, so that `a @ inverse - I` is small. */
INLINE void invert(matrix inverse, const hg_block *block, number *room, int n)
{
    MATRIX_BY_COLUMNS(spare, n, n);
    REALS(pivots, n);
    const matrix lu = view(spare, &block->slots[LU_INPUT], n, n);
    load_pivots(pivots, &block->slots[PIVOTS_INPUT], n);
    set_diagonal_matrix(inverse, 1, n, n);
    substitute_lower(lu, HG_LOWER | HG_UNIT, inverse, n);
    substitute(lu, UPPER, inverse, n, n);
    apply_pivots(transposed(inverse), pivots, true, n, n);
}

KERNEL(inv, n)
{
    MATRIX(inverse, n, n);
    invert(inverse, block, room, n);
    return store(&block->slots[AFTER_LU_INPUTS], inverse, n, n);
}

KERNEL(inv_gradient, n)
{
    enum { INVERSE = AFTER_LU_INPUTS, TO_INVERSE, TO_A };
    INPUT_TO_CONJUGATE(inverse, &block->slots[INVERSE], n, n);
    MATRIX(g, n, n);
    MATRIX(half, n, n);
    const matrix adjoint = transposed(conjugate(inverse, n, n));
    multiply(half, SET, adjoint, view(g, &block->slots[TO_INVERSE], n, n), n, n, n);
    scale(half, splat(-1), n, n);
    multiply(g, SET, half, adjoint, n, n, n);
    return store(&block->slots[TO_A], g, n, n);
}
