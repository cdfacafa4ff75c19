/* The lower Cholesky factor, from the lower triangle. */
#ifndef HG_SMALL_CHOLESKY_H
#define HG_SMALL_CHOLESKY_H

#include "triangle.h"

INLINE bool cholesky(const hg_block *block, int n, int columns)
{
    enum { A, FACTOR };
    const hg_members *a = &block->slots[A];
    /* LAPACK judges the matrices that are definite only within rounding. */
    const real margin = 8 * n * EPSILON;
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
    load_lower(factor, &block->slots[FACTOR], n);
    load_lower(s, &block->slots[TO_FACTOR], n);
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++) {
            vec sum = ZERO;
            for (int k = i; k < n; k++)
                sum = add_product(sum, AT(factor, k, i), AT(s, k, j));
            AT(s, i, j) = AT(s, j, i) = sum;
        }
    }
    substitute(transposed(factor), UPPER, s, n, n);
    /* The second solve gives a symmetric matrix, so one triangle of it is enough. */
    for (int j = n - 1; j >= 0; j--) {
        for (int i = 0; i <= j; i++) {
            vec sum = AT(s, i, j) * 0.5f;
            for (int k = j + 1; k < n; k++)
                sum = subtract_product(sum, AT(s, i, k), AT(factor, k, j));
            AT(s, i, j) = sum / AT(factor, j, j);
        }
    }
    mirror_lower(transposed(s), n);
    fold_unless_symmetric(s, block, true, factor, n);
    return store(&block->slots[TO_A], s, n, columns);
}

#endif
