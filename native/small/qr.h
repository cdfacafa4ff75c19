/* The reduced QR factorisation by Householder reflections, with the signs of LAPACK's geqrf. */
#ifndef HG_SMALL_QR_H
#define HG_SMALL_QR_H

#include "transfer.h"

/* Finds I - tau v v^T, with v[0] = 1, that clears a column below its head, and returns tau. The
 * column becomes the new head and the rest of v. If that rest is zero already, so is tau. */
INLINE vec make_reflector(matrix column, vec tail_size, int length)
{
    const vec head = AT(column, 0, 0);
    const scaling by = scaling_for(larger(magnitude(head), tail_size));
    vec squares = ZERO;
    for (int i = 0; i < length; i++) {
        vec x = AT(column, i, 0) *= by.down;
        squares = add_product(squares, x, x);
    }
    const mask is_clear = tail_size == 0;
    const vec new_head = (vec)((mask)root(squares) | sign_bit(-head));
    const vec step = AT(column, 0, 0) - new_head, factor = zeroed_where(is_clear, 1 / step);
    for (int i = 1; i < length; i++)
        AT(column, i, 0) *= factor;
    AT(column, 0, 0) = choose(is_clear, head, new_head * by.up);
    return zeroed_where(is_clear, -step / new_head);
}

INLINE void reflect(matrix m, matrix reflector, vec tau, int length, int columns)
{
    for (int j = 0; j < columns; j++) {
        vec along = AT(m, 0, j);
        for (int i = 1; i < length; i++)
            along = add_product(along, AT(reflector, i, 0), AT(m, i, j));
        along *= tau;
        AT(m, 0, j) -= along;
        for (int i = 1; i < length; i++)
            AT(m, i, j) = subtract_product(AT(m, i, j), along, AT(reflector, i, 0));
    }
}

/* Whether the sign of column j hangs on details of the arithmetic, so that LAPACK has to choose:
 * on whether a head of -0 stays so or, in a short stack, on a head or tail that has cancelled. */
INLINE bool sign_is_open(const hg_block *block, matrix a, int j, vec tail_size, mask was_reflected,
                         int rows)
{
    const vec head = magnitude(AT(a, j, j));
    const mask is_headless = (head == 0) & (tail_size != 0);
    if (any(is_headless)) {
        const vec given = load_entry(&block->slots[0], j, j);
        if (any(is_headless & (given == 0) & sign_bit(given)))
            return true;
    }
    if (block->in_long_stack)
        return false;
    const vec noise = largest_entry(corner(a, 0, j), rows, 1) * (8 * rows * EPSILON);
    return any(was_reflected & (smaller(head, tail_size) <= noise));
}

INLINE bool qr(const hg_block *block, int rows, int columns)
{
    enum { A, Q, R };
    const int k = lesser(rows, columns), n_reflectors = lesser(rows - 1, columns);
    if (block->slots[Q].columns != k)
        return false;
    MATRIX(a, columns);
    MATRIX(q, k);
    vec taus[HG_MAX_ORDER];
    mask was_reflected = NOWHERE;
    load(a, &block->slots[A], rows, columns);
    for (int j = 0; j < n_reflectors; j++) {
        const matrix column = corner(a, j, j);
        const vec tail_size = largest_entry(corner(a, j + 1, j), rows - j - 1, 1);
        if (j > 0 && sign_is_open(block, a, j, tail_size, was_reflected, rows))
            return false;
        was_reflected |= tail_size != 0;
        taus[j] = make_reflector(column, tail_size, rows - j);
        reflect(corner(a, j, j + 1), column, taus[j], rows - j, columns - j - 1);
    }
    set_diagonal_matrix(q, 1, rows, k);
    for (int j = n_reflectors - 1; j >= 0; j--) {
        reflect(corner(q, j, j), corner(a, j, j), taus[j], rows - j, k - j);
        for (int i = j + 1; i < k; i++)
            AT(a, i, j) = ZERO;
    }
    return store(&block->slots[Q], q, rows, k) && store(&block->slots[R], a, k, columns);
}

/* (gq + q sym(r gr^T - gq^T q)) r^-T, where sym mirrors the lower triangle. The columns of a wide
 * matrix beyond the square are q times those of r. */
INLINE bool qr_gradient(const hg_block *block, int rows, int columns)
{
    enum { A, Q, R, TO_Q, TO_R, TO_A };
    const int k = lesser(rows, columns), beyond = columns - k;
    if (block->slots[Q].columns != k)
        return false;
    MATRIX(q, k);
    MATRIX(r, k);
    MATRIX(to_r, columns);
    MATRIX(to_a, columns); /* its first k columns start as the cotangent of q */
    MATRIX(work, k);
    load(q, &block->slots[Q], rows, k);
    load(r, &block->slots[R], k, k);
    load(to_a, &block->slots[TO_Q], rows, k);
    load(to_r, &block->slots[TO_R], k, columns);
    if (beyond) {
        const matrix rest = transposed(work), to_rest = corner(to_r, 0, k);
        load_from(rest, &block->slots[A], rows, beyond, k);
        multiply(to_a, ADD, rest, transposed(to_rest), rows, beyond, k);
        multiply(corner(to_a, 0, k), SET, q, to_rest, rows, k, beyond);
    }
    for (int i = 0; i < k; i++) {
        for (int j = 0; j <= i; j++) {
            vec sum = ZERO;
            for (int p = i; p < k; p++)
                sum = add_product(sum, AT(r, i, p), AT(to_r, j, p));
            for (int p = 0; p < rows; p++)
                sum = subtract_product(sum, AT(to_a, p, i), AT(q, p, j));
            AT(work, i, j) = AT(work, j, i) = sum;
        }
    }
    multiply(to_a, ADD, q, work, rows, k, k);
    substitute(r, UPPER, transposed(to_a), k, rows);
    return store(&block->slots[TO_A], to_a, rows, columns);
}

#endif
