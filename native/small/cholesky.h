/* The lower Cholesky factor, from the lower triangle. */
#ifndef HG_SMALL_CHOLESKY_H
#define HG_SMALL_CHOLESKY_H

#include "transfer.h"

INLINE bool cholesky(const hg_block *block, int n, int columns)
{
    enum { A, FACTOR };
    const hg_members *a = &block->slots[A];
    /* In a short stack, LAPACK judges the matrices that are definite only within rounding. */
    const real margin = block->in_long_stack ? 0 : 8 * n * EPSILON;
    MATRIX(factor, n);
    mask is_definite = ~NOWHERE;
    for (int j = 0; j < n; j++) {
        vec diagonal = load_entry(a, j, j), square = diagonal - dot_rows(factor, j, j, j);
        is_definite &= square > diagonal * margin;
        AT(factor, j, j) = root(square);
        for (int i = j + 1; i < n; i++) {
            AT(factor, i, j) = (load_entry(a, i, j) - dot_rows(factor, i, j, j)) / AT(factor, j, j);
            AT(factor, j, i) = ZERO;
        }
    }
    return !any(~is_definite) && store(&block->slots[FACTOR], factor, n, columns);
}

/* With s the symmetric matrix of the lower triangle of l^T g, it is l^-T s l^-1 / 2. */
INLINE bool cholesky_gradient(const hg_block *block, int n, int columns)
{
    enum { A, FACTOR, TO_FACTOR, TO_A };
    MATRIX(factor, n);
    MATRIX(s, n);
    load(factor, &block->slots[FACTOR], n, n);
    load(s, &block->slots[TO_FACTOR], n, n);
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++) {
            vec sum = ZERO;
            for (int k = i; k < n; k++)
                sum = add_product(sum, AT(factor, k, i), AT(s, k, j));
            AT(s, i, j) = AT(s, j, i) = sum;
        }
    }
    substitute(transposed(factor), UPPER, s, n, n);
    substitute(transposed(factor), UPPER, transposed(s), n, n);
    symmetrise(s, 0.25f, n);
    return store(&block->slots[TO_A], s, n, columns);
}

#endif
