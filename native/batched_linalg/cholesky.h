/* The batched kernels of `cholesky` and its gradient. They read the lower triangle, and give the
 * lower factor. */
#pragma once

#include "triangle.h"

KERNEL(cholesky, n)
{
    enum { A, FACTOR };
    MATRIX(a, n, n);
    load(a, &block->slots[A], n, n);
    if (!factor_cholesky(a, n))
        return false;
    clear_above_diagonal(a, n);
    return store(&block->slots[FACTOR], a, n, n);
}

/* The gradient is l^-H s l^-1 / 2, where s mirrors the lower triangle of l^H g. */
KERNEL(cholesky_gradient, n)
{
    enum { A, FACTOR, TO_FACTOR, TO_A };
    MATRIX_BY_COLUMNS(adjoint, n, n);
    MATRIX(g, n, n);
    MATRIX_BY_COLUMNS(s, n, n);
    load_adjoint(adjoint, &block->slots[FACTOR], n);
    load(g, &block->slots[TO_FACTOR], n, n);
    clear_above_diagonal(g, n);
    multiply_triangles(s, SET, adjoint, g, n, n, n, LOWER_RESULT | UPPER_LEFT | LOWER_RIGHT);
    mirror_lower(s, n);
    substitute(adjoint, UPPER, s, n, n);
    const matrix whole = transposed(conjugate(s, n, n));
    substitute_lower(adjoint, UPPER, whole, n);
    mirror_lower(whole, n);
    scale(whole, splat(0.5f), n, n);
    fold_unless_hermitian(whole, block, true, g, n);
    return store(&block->slots[TO_A], whole, n, n);
}
