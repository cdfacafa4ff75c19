/* The batched kernels of the unitary polar factor of a tall matrix, and of its gradient. The
 * matrix's svd is a constant input. */
#pragma once

#include "svd.h"

KERNEL(polar, rows)
{
    enum { A, U, S, VH, POLAR };
    MATRIX(u, rows, columns);
    MATRIX(vh, columns, columns);
    MATRIX(product, rows, columns);
    load(u, &block->slots[U], rows, columns);
    load(vh, &block->slots[VH], columns, columns);
    multiply(product, SET, u, vh, rows, columns, columns);
    return store(&block->slots[POLAR], product, rows, columns);
}

/* With w = u^H g v, the gradient is (u (w - w^H) / (s_i + s_j) + (g v - u w) / s) v^H. */
KERNEL(polar_gradient, rows)
{
    enum { A, U, S, VH, POLAR, TO_POLAR, TO_A };
    const int k = columns;
    MATRIX(u, rows, k);
    MATRIX(vh, k, k);
    MATRIX(g, rows, k);
    MATRIX(to_u, rows, k);
    MATRIX(inner, k, k);
    REALS(values, k);
    load_reals(values, &block->slots[S], k);
    if (any(values[k - 1] <= values[0] * (rows * EPSILON)))
        return false;
    load(u, &block->slots[U], rows, k);
    load(vh, &block->slots[VH], k, k);
    load(g, &block->slots[TO_POLAR], rows, k);
    multiply_by_adjoint(to_u, SET, g, vh, rows, k, k);
    split_cotangent(u, to_u, inner, values, ZERO, rows, k);
    EACH_IN_LOWER_TRIANGLE(k) {
        const number turning = over(asymmetry(inner, i, j), values[i] + values[j]);
        AT(inner, j, i) = negative(conjugate_of(turning));
        AT(inner, i, j) = turning;
    }
    multiply(to_u, rows > k ? ADD : SET, u, inner, rows, k, k);
    multiply(g, SET, to_u, vh, rows, k, k);
    return store(&block->slots[TO_A], g, rows, k);
}
