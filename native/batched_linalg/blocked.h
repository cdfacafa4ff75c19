/* The functions of products.h for one large matrix, as calls of kernels/dense.h. */
#pragma once

#include "matrices.h"

INLINE void multiply_triangles(matrix c, update how, matrix a, matrix b, int n, int k, int m,
                               int shapes)
{
    hg_dense_multiply(DTYPE, as_dense(c, shapes & LOWER_RESULT ? HG_IS_LOWER : 0), (hg_update)how,
                      as_dense(a, shapes & UPPER_LEFT ? HG_IS_UPPER : 0),
                      as_dense(b, shapes & LOWER_RIGHT ? HG_IS_LOWER : 0), n, k, m);
}

static void multiply(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    multiply_triangles(c, how, a, b, n, k, m, 0);
}

INLINE hg_dense as_triangle(matrix t, int shape)
{
    return as_dense(t, (shape & HG_LOWER ? HG_IS_LOWER : HG_IS_UPPER) |
                           (shape & HG_UNIT ? HG_HAS_UNIT_DIAGONAL : 0));
}

static void substitute(matrix t, int shape, matrix x, int n, int m)
{
    hg_dense_substitute(DTYPE, as_triangle(t, shape), as_dense(x, 0), n, m);
}

static void substitute_lower(matrix t, int shape, matrix x, int n)
{
    hg_dense_substitute(DTYPE, as_triangle(t, shape), as_dense(x, HG_IS_LOWER), n, n);
}

INLINE number reciprocal_of(number x) { return divided(from_real(splat(1)), as_divisor(x)); }

/* Scales a contiguous column in place. That is safe, since a product with one term reads each entry
 * before it writes it. */
INLINE void multiply_column_by(matrix column, number factor, int length)
{
    multiply(as_row(column.data), SET, as_row(&factor), as_row(column.data), 1, 1, length);
}
