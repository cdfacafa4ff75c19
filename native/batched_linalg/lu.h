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

/* Column by column, so that `a @ inverse - I` is small. */
INLINE void invert(matrix inverse, const hg_block *block, number *room, int n)
{
    MATRIX_BY_COLUMNS(lu, n, n);
    REALS(pivots, n);
    load(lu, &block->slots[LU_INPUT], n, n);
    load_pivots(pivots, &block->slots[PIVOTS_INPUT], n);
    set_diagonal_matrix(inverse, 1, n, n);
    for (int j = 0; j < n; j += PANEL) /* the zeros above each panel stay */
        substitute(corner(lu, j, j), HG_LOWER | HG_UNIT, corner(inverse, j, j), n - j,
                   lesser(PANEL, n - j));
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
    MATRIX_BY_COLUMNS(adjoint, n, n);
    MATRIX(g, n, n);
    MATRIX(half, n, n);
    load_adjoint(adjoint, &block->slots[INVERSE], n);
    load(g, &block->slots[TO_INVERSE], n, n);
    multiply(half, SET, adjoint, g, n, n, n);
    scale(half, splat(-1), n, n);
    multiply(g, SET, half, adjoint, n, n, n);
    return store(&block->slots[TO_A], g, n, n);
}
