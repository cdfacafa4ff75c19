/* LU, Cholesky and QR with one matrix in each SIMD lane, and with LAPACK's pivots, packing and
 * signs. Each declines a matrix whose result depends on the details of rounding, and leaves it to
 * LAPACK. */
#pragma once

#include "pivots.h"
#include "products.h"
#include "reflectors.h"

/* ---- LU ---- */

/* Picks pivot k, and clears its column in the panel that ends at `end`. Returns its size. */
INLINE vec eliminate(matrix a, vec *pivots, int k, int end, int rows, int columns)
{
    vec size = size_of(AT(a, k, k)), pivot = splat(k);
    for (int i = k + 1; i < rows; i++) {
        pivot = choose(size_of(AT(a, i, k)) > size, splat(i), pivot);
        size = larger(size_of(AT(a, i, k)), size);
    }
    pivots[k] = pivot;
    swap_with_pivot(a, k, pivot, rows, columns);
    const number divisor = as_divisor(either(size == 0, from_real(splat(1)), AT(a, k, k)));
    for (int i = k + 1; i < rows; i++)
        AT(a, i, k) = divided(AT(a, i, k), divisor);
    for (int j = k + 1; j < end; j++) {
        const number head = AT(a, k, j);
        for (int i = k + 1; i < rows; i++)
            AT(a, i, j) = minus_product(AT(a, i, j), AT(a, i, k), head);
    }
    return size;
}

/* Crout's order: a panel of columns, and then of rows, takes all earlier updates at once. */
INLINE bool factor_lu(matrix a, vec *pivots, int rows, int columns)
{
    mask is_tiny = NOWHERE;
    for (int start = 0; start < lesser(rows, columns); start += PANEL) {
        const int end = lesser(start + PANEL, lesser(rows, columns)), width = end - start;
        const matrix left = corner(a, start, 0), panel = corner(a, start, start);
        multiply(panel, SUBTRACT, left, corner(a, 0, start), rows - start, start, width);
        for (int k = start; k < end; k++)
            is_tiny |= is_tiny_pivot(eliminate(a, pivots, k, end, rows, columns), a, k, rows);
        if (end < columns) {
            const matrix right = corner(a, start, end);
            multiply(right, SUBTRACT, left, corner(a, 0, end), width, start, columns - end);
            substitute(panel, HG_LOWER | HG_UNIT, right, width, columns - end);
        }
    }
    return !(any(is_tiny) && has_doubtful_pivot(a, rows, columns));
}

/* ---- Cholesky ---- */

/* Factorises the lower triangle in place. The upper one gets the adjoint, which the updates
 * read. */
INLINE bool factor_cholesky(matrix a, int n)
{
    const real margin = 8 * n * EPSILON;
    mask is_definite = ~NOWHERE;
    for (int start = 0; start < n; start += PANEL) {
        const int end = lesser(start + PANEL, n);
        vec given[PANEL];
        for (int j = start; j < end; j++)
            given[j - start] = real_part(AT(a, j, j));
        multiply(corner(a, start, start), SUBTRACT, corner(a, start, 0), corner(a, 0, start),
                 n - start, start, end - start);
        for (int j = start; j < end; j++) {
            const vec square =
                real_part(AT(a, j, j)) - squares_in_row(corner(a, 0, start), j, j - start);
            const vec pivot = root(square);
            is_definite &= square > given[j - start] * margin;
            AT(a, j, j) = from_real(pivot);
            for (int i = j + 1; i < n; i++) {
                number rest = AT(a, i, j);
                for (int k = start; k < j; k++)
                    rest = minus_product(rest, AT(a, i, k), AT(a, k, j));
                AT(a, i, j) = over(rest, pivot);
                AT(a, j, i) = conjugate_of(AT(a, i, j));
            }
        }
    }
    return !any(~is_definite);
}

/* ---- QR, by Householder reflections ---- */

INLINE void reflect_columns(matrix m, matrix reflector, number tau, int length, const int count)
{
    number along[TILE];
    UNROLLED for (int j = 0; j < count; j++)
        along[j] = AT(m, 0, j);
    for (int i = 1; i < length; i++) {
        UNROLLED for (int j = 0; j < count; j++)
            along[j] = plus_product(along[j], conjugate_of(AT(reflector, i, 0)), AT(m, i, j));
    }
    UNROLLED for (int j = 0; j < count; j++) {
        along[j] = times(along[j], tau);
        AT(m, 0, j) = minus(AT(m, 0, j), along[j]);
    }
    for (int i = 1; i < length; i++) {
        const number entry = AT(reflector, i, 0);
        UNROLLED for (int j = 0; j < count; j++)
            AT(m, i, j) = minus_product(AT(m, i, j), along[j], entry);
    }
}

INLINE void reflect(matrix m, matrix reflector, number tau, int length, int columns)
{
    int j = 0;
    for (; j + TILE <= columns; j += TILE)
        reflect_columns(corner(m, 0, j), reflector, tau, length, TILE);
    for (; j < columns; j++)
        reflect_columns(corner(m, 0, j), reflector, tau, length, 1);
}

/* Whether the sign of column j depends on details of the arithmetic: its diagonal entry is -0, or
 * that entry or those below it have cancelled. */
INLINE bool sign_is_open(const hg_block *block, matrix a, int j, vec tail_size, mask was_reflected,
                         int rows)
{
    const vec head = magnitude(real_part(AT(a, j, j)));
    const mask is_headless = (head == 0) & (tail_size != 0);
    if (any(is_headless)) {
        const vec given = real_part(load_entry(&block->slots[0], j, j));
        if (any(is_headless & (given == 0) & sign_bit(given)))
            return true;
    }
    const vec noise = largest_entry(corner(a, 0, j), rows, 1) * (8 * rows * EPSILON);
    return any(was_reflected & (smaller(head, tail_size) <= noise));
}

/* Leaves r in the upper triangle of a. */
INLINE bool factor_qr(const hg_block *block, number *room, matrix a, matrix q, int rows,
                      int columns)
{
    const int k = lesser(rows, columns), n_reflectors = count_reflectors(rows, columns);
    MATRIX(taus, k, 1);
    mask was_reflected = NOWHERE;
    for (int j = 0; j < n_reflectors; j++) {
        const matrix column = corner(a, j, j);
        const vec tail_size = size_to_clear(column, rows - j);
        if (j > 0 && sign_is_open(block, a, j, tail_size, was_reflected, rows))
            return false;
        was_reflected |= tail_size != 0;
        AT(taus, j, 0) = make_reflector(column, tail_size, rows - j);
        reflect(corner(a, j, j + 1), column, conjugate_of(AT(taus, j, 0)), rows - j,
                columns - j - 1);
    }
    set_diagonal_matrix(q, 1, rows, k);
    for (int j = n_reflectors - 1; j >= 0; j--)
        reflect(corner(q, j, j), corner(a, j, j), AT(taus, j, 0), rows - j, k - j);
    return true;
}
