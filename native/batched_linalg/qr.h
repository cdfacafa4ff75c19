/* The batched kernels of the reduced QR, with the signs of LAPACK's geqrf, and of its gradient. */
#pragma once

#include "algebra.h"

KERNEL(qr, rows)
{
    enum { A, Q, R };
    const int k = lesser(rows, columns);
    if (block->slots[Q].columns != k)
        return false;
    MATRIX_BY_COLUMNS(a, rows, columns);
    MATRIX_BY_COLUMNS(q, rows, k);
    load(a, &block->slots[A], rows, columns);
    if (!factor_qr(block, room, a, q, rows, columns))
        return false;
    clear_above_diagonal(transposed(a), k);
    return store(&block->slots[Q], q, rows, k) && store(&block->slots[R], a, k, columns);
}

/* The gradient is (gq + q herm(r gr^H - gq^H q)) r^-H, where herm mirrors the lower triangle. The
 * columns of a wide matrix beyond the square are q times those of r. */
KERNEL(qr_gradient, rows)
{
    enum { A, Q, R, TO_Q, TO_R, TO_A };
    const int k = lesser(rows, columns), beyond = columns - k;
    if (block->slots[Q].columns != k)
        return false;
    INPUT(q, &block->slots[Q], rows, k);
    INPUT_TO_CONJUGATE(r, &block->slots[R], k, k);
    MATRIX(to_r, k, columns);
    MATRIX(to_a, rows, columns); /* its first k columns start as the cotangent of q */
    MATRIX(inner, k, k);
    load(to_a, &block->slots[TO_Q], rows, k);
    load(to_r, &block->slots[TO_R], k, columns);
    if (beyond) {
        MATRIX(rest, rows, beyond);
        load_from(rest, &block->slots[A], rows, beyond, k);
        multiply_by_adjoint(to_a, ADD, rest, corner(to_r, 0, k), rows, beyond, k);
        multiply(corner(to_a, 0, k), SET, q, corner(to_r, 0, k), rows, k, beyond);
    }
    clear_above_diagonal(transposed(to_r), k);
    const matrix to_r_adjoint = transposed(conjugate(to_r, k, k));
    const matrix to_q_adjoint = transposed(conjugate(to_a, rows, k));
    multiply_triangles(inner, SET, r, to_r_adjoint, k, k, k,
                       LOWER_RESULT | UPPER_LEFT | LOWER_RIGHT);
    multiply_triangles(inner, SUBTRACT, to_q_adjoint, q, k, rows, k, LOWER_RESULT);
    mirror_lower(inner, k);
    multiply(conjugate(to_a, rows, k), ADD, q, inner, rows, k, k);
    substitute(conjugate(r, k, k), UPPER, transposed(to_a), k, rows);
    return store(&block->slots[TO_A], to_a, rows, columns);
}
