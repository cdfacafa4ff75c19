/* LU, Cholesky and QR of one large matrix, with LAPACK's pivots, packing and signs. Each splits
 * its columns in halves, so that nearly all the work is in products. As in factors.h, a matrix
 * whose result depends on the details of rounding is declined, and left to LAPACK. */
#pragma once

#include "blocked.h"
#include "pivots.h"
#include "reflectors.h"

enum { NARROW = 8 }; /* up to this many columns are factorised one by one */

INLINE int first_half(int n) { return (n / 2 + NARROW - 1) / NARROW * NARROW; }

/* ---- LU. The matrix is stored by columns. ---- */

/* Each column takes the updates from those before it, and then gets its pivot. */
static void eliminate(matrix a, vec *pivots, int start, int end, int rows)
{
    for (int k = start; k < end; k++) {
        const matrix column = corner(a, k, k);
        for (int i = start + 1; i < k; i++) {
            for (int j = start; j < i; j++)
                AT(a, i, k) = minus_product(AT(a, i, k), AT(a, i, j), AT(a, j, k));
        }
        if (k > start)
            multiply(column, SUBTRACT, corner(a, k, start), corner(a, start, k), rows - k,
                     k - start, 1);
        const int row = k + (int)hg_dense_kernels_for(DTYPE)->find_largest((char *)column.data,
                                                                           rows - k, IS_COMPLEX);
        pivots[k] = splat((real)row);
        for (int j = start; j < end; j++)
            swap_where(~NOWHERE, &AT(a, k, j), &AT(a, row, j));
        if (any(size_of(AT(a, k, k)) != 0))
            multiply_column_by(corner(a, k + 1, k), reciprocal_of(AT(a, k, k)), rows - k - 1);
    }
}

/* Updates the columns from `middle` to `end` with the factorised ones from `start` to `middle`. */
static void update_columns(matrix a, vec *pivots, int start, int middle, int end, int rows)
{
    const matrix upper = corner(a, start, middle);
    const int width = middle - start;
    swap_rows((swaps){corner(a, 0, middle), pivots, start, 1, width}, end - middle);
    substitute(corner(a, start, start), HG_LOWER | HG_UNIT, upper, width, end - middle);
    multiply(corner(a, middle, middle), SUBTRACT, corner(a, middle, start), upper, rows - middle,
             width, end - middle);
}

static void factor_columns(matrix a, vec *pivots, int start, int end, int rows)
{
    if (end - start <= NARROW) {
        eliminate(a, pivots, start, end, rows);
        return;
    }
    const int middle = start + first_half(end - start);
    factor_columns(a, pivots, start, middle, rows);
    update_columns(a, pivots, start, middle, end, rows);
    factor_columns(a, pivots, middle, end, rows);
    swap_rows((swaps){corner(a, 0, start), pivots, middle, 1, end - middle}, middle - start);
}

static bool factor_lu(matrix a, vec *pivots, int rows, int columns)
{
    const int k = lesser(rows, columns);
    factor_columns(a, pivots, 0, k, rows);
    if (columns > k)
        update_columns(a, pivots, 0, k, columns, rows);
    return !has_doubtful_pivot(a, rows, columns);
}

/* ---- Cholesky. The matrix is stored by rows. ---- */

static bool factor_narrow_cholesky(matrix a, int n)
{
    for (int j = 0; j < n; j++) {
        const vec square = real_part(AT(a, j, j)) - squares_in_row(a, j, j), pivot = root(square);
        if (!all(square > 0))
            return false;
        AT(a, j, j) = from_real(pivot);
        for (int i = j + 1; i < n; i++) {
            number rest = AT(a, i, j);
            for (int k = 0; k < j; k++)
                rest = minus_product(rest, AT(a, i, k), conjugate_of(AT(a, j, k)));
            AT(a, i, j) = over(rest, pivot);
        }
    }
    return true;
}

static bool factor_cholesky_halves(matrix a, int n)
{
    if (n <= NARROW)
        return factor_narrow_cholesky(a, n);
    const int half = first_half(n), rest = n - half;
    const matrix below = corner(a, half, 0), last = corner(a, half, half);
    if (!factor_cholesky_halves(a, half))
        return false;
    hg_dense_substitute(DTYPE, as_dense(a, HG_IS_LOWER | HG_IS_CONJUGATED),
                        as_dense(transposed(below), 0), half, rest);
    hg_dense_multiply(DTYPE, as_dense(last, HG_IS_LOWER), HG_SUBTRACT, as_dense(below, 0),
                      as_dense(transposed(below), HG_IS_CONJUGATED), rest, half, rest);
    return factor_cholesky_halves(last, rest);
}

/* Factorises the lower triangle in place. False if a squared pivot is mere rounding beside the
 * original diagonal entry, which is the sum of the squares in that row of the factor. */
static bool factor_cholesky(matrix a, int n)
{
    bool is_definite = factor_cholesky_halves(a, n);
    for (int j = 0; is_definite && j < n; j++) {
        const vec pivot = real_part(AT(a, j, j));
        is_definite = all(pivot * pivot > squares_in_row(a, j, j + 1) * (8 * n * EPSILON));
    }
    return is_definite;
}

/* ---- QR. The matrices are stored by columns. ---- */

enum { REFLECTORS_AT_ONCE = 48 };

/* Multiplies c by the product of some packed reflectors, or by its adjoint. With the vectors in v,
 * that product is I - v s^-1 v^H, where s is the upper triangle of v^H v with 1 / tau on its
 * diagonal. It takes room for two matrices of `count` columns, and a square. */
static void reflect_block(matrix c, bool is_adjoint, matrix packed, const number *taus, int rows,
                          int count, int columns, number *room)
{
    if (columns == 0)
        return;
    MATRIX_BY_COLUMNS(v, rows, count);
    MATRIX_BY_COLUMNS(s, count, count);
    MATRIX_BY_COLUMNS(along, count, columns);
    copy(v, packed, rows, count);
    clear_above_diagonal(v, count);
    for (int j = 0; j < count; j++) /* where tau is zero, so is the whole vector */
        AT(v, j, j) = from_real(only_where(size_of(taus[j]) != 0, splat(1)));
    const hg_dense adjoint = as_dense(transposed(v), HG_IS_CONJUGATED);
    hg_dense_multiply(DTYPE, as_dense(s, HG_IS_UPPER), HG_SET, adjoint, as_dense(v, 0), count, rows,
                      count);
    for (int j = 0; j < count; j++)
        AT(s, j, j) = any(size_of(taus[j]) != 0) ? reciprocal_of(taus[j]) : from_real(splat(1));
    hg_dense_multiply(DTYPE, as_dense(along, 0), HG_SET, adjoint, as_dense(c, 0), count, rows,
                      columns);
    hg_dense_substitute(DTYPE,
                        is_adjoint ? as_dense(transposed(s), HG_IS_LOWER | HG_IS_CONJUGATED)
                                   : as_dense(s, HG_IS_UPPER),
                        as_dense(along, 0), count, columns);
    multiply(c, SUBTRACT, v, along, rows, count, columns);
}

/* Multiplies c by the product of all reflectors. If c starts as the identity, each block leaves the
 * columns before it alone. */
static void apply_reflectors(matrix c, bool is_identity, matrix packed, const number *taus,
                             int rows, int count, int columns, number *room)
{
    for (int j = (count - 1) / REFLECTORS_AT_ONCE * REFLECTORS_AT_ONCE; count > 0;
         count = j, j -= REFLECTORS_AT_ONCE) {
        const int left = is_identity ? j : 0;
        reflect_block(corner(c, j, left), false, corner(packed, j, j), taus + j, rows - j,
                      count - j, columns - left, room);
    }
}

static void triangulate_narrow(matrix a, number *taus, int rows, int columns)
{
    number along[NARROW];
    for (int j = 0; j < columns; j++) {
        const matrix v = corner(a, j, j), rest = corner(a, j, j + 1);
        const int length = rows - j, width = columns - j - 1;
        taus[j] = make_reflector(v, size_to_clear(v, length), length);
        const number head = AT(v, 0, 0);
        AT(v, 0, 0) = from_real(splat(1));
        hg_dense_multiply(DTYPE, as_dense(as_row(along), 0), HG_SET,
                          as_dense(transposed(v), HG_IS_CONJUGATED), as_dense(rest, 0), 1, length,
                          width);
        for (int i = 0; i < width; i++) {
            along[i] = times(along[i], conjugate_of(taus[j]));
            multiply(corner(rest, 0, i), SUBTRACT, v, as_row(along + i), length, 1, 1);
        }
        AT(v, 0, 0) = head;
    }
}

/* Leaves r in the upper triangle of a, and the reflectors below it. */
static void triangulate(matrix a, number *taus, int rows, int columns, number *room)
{
    while (columns > NARROW || columns > rows) {
        const int half =
            columns > 2 * REFLECTORS_AT_ONCE ? REFLECTORS_AT_ONCE : first_half(columns);
        const int count = lesser(lesser(half, REFLECTORS_AT_ONCE), rows);
        triangulate(a, taus, rows, count, room);
        reflect_block(corner(a, 0, count), true, a, taus, rows, count, columns - count, room);
        if (count == rows)
            return;
        a = corner(a, count, count), taus += count, rows -= count, columns -= count;
    }
    triangulate_narrow(a, taus, rows, columns);
}

/* Whether rounding decided a reflector's sign, so that NumPy's own LAPACK must choose it. That is
 * so if its column, its head or its tail has cancelled. The last two leave a whole number in
 * tau. */
static bool has_open_sign(matrix a, matrix taus, int rows, int columns)
{
    /* With the worst-case margin, a large single-precision matrix would nearly always have a
     * doubtful column. */
    const real margin = 8 * (rows <= 128 ? rows : sqrt(rows)) * EPSILON;
    for (int j = 1; j < count_reflectors(rows, columns); j++) {
        const real tau = real_part(AT(taus, j, 0))[0];
        const vec noise = largest_entry(corner(a, 0, j), j, 1) * margin;
        if (fabs(tau - round(tau)) <= margin || any(size_of(AT(a, j, j)) <= noise))
            return true;
    }
    return false;
}

static bool factor_qr(const hg_block *block, number *room, matrix a, matrix q, int rows,
                      int columns)
{
    (void)block;
    const int k = lesser(rows, columns);
    MATRIX(taus, k, 1);
    triangulate(a, taus.data, rows, columns, room);
    if (has_open_sign(a, taus, rows, columns))
        return false;
    set_diagonal_matrix(q, 1, rows, k);
    apply_reflectors(q, true, a, taus.data, rows, k, k, room);
    return true;
}
