/* The building blocks of the batched kernels: products, substitution and factorisations. There is
 * one set for a matrix in each SIMD lane, and one for a single larger matrix. */
#pragma once

#include "pivots.h"

#if IS_BLOCKED
#include "blocked_factors.h"
#else
#include "factors.h"
#endif

/* Like `multiply`, with the adjoint of a (k by n), or of b (m by k). a and b must not overlap. */
INLINE void multiply_adjoint_by(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    multiply(c, how, transposed(conjugate(a, k, n)), b, n, k, m);
    conjugate(a, k, n);
}

INLINE void multiply_by_adjoint(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    multiply(c, how, a, transposed(conjugate(b, m, k)), n, k, m);
    conjugate(b, m, k);
}

INLINE void solve_with_lu(matrix lu, const vec *pivots, matrix x, int n, int m)
{
    apply_pivots(x, pivots, false, n, m);
    substitute(lu, HG_LOWER | HG_UNIT, x, n, m);
    substitute(lu, UPPER, x, n, m);
}

/* Defines a kernel. `room` points to its free scratch memory. Most kernels take square matrices,
 * and ignore `columns`. */
#define KERNEL(name, rows)                                                                         \
    INLINE bool name(const hg_block *block, number *room __attribute__((unused)), int rows,        \
                     int columns __attribute__((unused)))
