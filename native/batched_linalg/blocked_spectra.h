/* `eigh` and the thin `svd` of one large real matrix. Reflectors reduce it to a tridiagonal or a
 * bidiagonal, LAPACK's divide and conquer solves that, and the reflectors take the vectors back. */
#pragma once

#include "algebra.h"
#include "libraries.h"

/* Fortran takes everything by address. */
typedef const int *size;
typedef const char *letter;
#define CALL(routine, ...) ((void (*)(__VA_ARGS__))hg_routine_for(routine, DTYPE))

/* A reduction puts off its updates for a panel of steps. Meanwhile the matrix stands for
 * `a - left right^T`, and each step adds two columns to both factors. All three are stored by
 * columns. */
enum { STEPS_IN_PANEL = 32 };

typedef struct {
    matrix a, left, right;
    int rank;
} reduction;

INLINE reduction transposed_reduction(reduction r)
{
    return (reduction){transposed(r.a), r.right, r.left, r.rank};
}

INLINE reduction begin_panel(reduction r, int rows, int columns)
{
    set_diagonal_matrix(r.left, 0, rows, 2 * STEPS_IN_PANEL);
    set_diagonal_matrix(r.right, 0, columns, 2 * STEPS_IN_PANEL);
    r.rank = 0;
    return r;
}

/* Applies the updates to `column`, a copy of column j or that column itself, from row `top` on. */
INLINE void update_column(matrix column, reduction r, int j, int top, int rows)
{
    multiply(corner(column, top, 0), SUBTRACT, corner(r.left, top, 0),
             transposed(corner(r.right, j, 0)), rows - top, r.rank, 1);
}

/* Packs a reflector into a column from row `top` on, and writes its whole vector to v. */
INLINE number reflect_column(matrix column, matrix v, int top, int rows)
{
    const matrix head = corner(column, top, 0);
    const number tau = make_reflector(head, size_to_clear(head, rows - top), rows - top);
    copy(corner(v, top, 0), head, rows - top, 1);
    AT(v, top, 0) = splat(1);
    return tau;
}

/* y = tau (a - left right^T) x, for the rows from `top` on. x is zero before `first`. */
static void multiply_reduced(matrix y, number tau, reduction r, matrix x, int top, int rows,
                             int first, int columns)
{
    number weights[2 * STEPS_IN_PANEL];
    const matrix along = {weights, 1, 1};
    y = corner(y, top, 0), x = corner(x, first, 0);
    multiply(y, SET, corner(r.a, top, first), x, rows - top, columns - first, 1);
    multiply(along, SET, transposed(corner(r.right, first, 0)), x, r.rank, columns - first, 1);
    multiply(y, SUBTRACT, corner(r.left, top, 0), along, rows - top, r.rank, 1);
    multiply_column_by(y, tau, rows - top);
}

/* Loops along a column are quickest from the start of a cache line. */
INLINE int line_start(int row) { return row / LINE * LINE; }

/* Reduces a symmetric matrix, with both triangles filled in. It leaves the tridiagonal in the lower
 * one, and the reflectors below that. */
static void tridiagonalise(matrix a, number *taus, int n, number *room)
{
    MATRIX_BY_COLUMNS(left, n, 2 * STEPS_IN_PANEL);
    MATRIX_BY_COLUMNS(right, n, 2 * STEPS_IN_PANEL);
    for (int start = 0; start < n; start += STEPS_IN_PANEL) {
        const int end = lesser(start + STEPS_IN_PANEL, n);
        reduction r = begin_panel((reduction){transposed(a), left, right, 0}, n, n);
        for (int j = start; j < end; j++, r.rank += 2) {
            update_column(corner(a, 0, j), r, j, j, n);
            if (j == n - 1)
                return;
            const int top = j + 1, length = n - top;
            const matrix v = corner(left, top, r.rank), w = corner(left, top, r.rank + 1);
            taus[j] = reflect_column(corner(a, 0, j), corner(v, -top, 0), top, n);
            multiply_reduced(corner(w, -top, 0), taus[j], r, corner(v, -top, 0), top, n,
                             line_start(top), n);
            number overlap;
            multiply(as_row(&overlap), SET, transposed(w), v, 1, length, 1);
            overlap *= taus[j] / 2;
            multiply(w, SUBTRACT, v, as_row(&overlap), length, 1, 1);
            copy(corner(right, top, r.rank), w, length, 1);
            copy(corner(right, top, r.rank + 1), v, length, 1);
        }
        multiply_triangles(corner(a, end, end), SUBTRACT, corner(left, end, 0),
                           transposed(corner(right, end, 0)), n - end, r.rank, n - end,
                           LOWER_RESULT);
        mirror_lower(corner(a, end, end), n - end);
    }
}

/* Reduces a matrix that is not wide to a bidiagonal. The diagonal and the reflectors from the left
 * stay in a. Those from the right go to the columns of `across`, whose subdiagonal gets the
 * superdiagonal. */
static void bidiagonalise(matrix a, number *taus, matrix across, number *across_taus, int rows,
                          int columns, number *room)
{
    MATRIX_BY_COLUMNS(left, rows, 2 * STEPS_IN_PANEL);
    MATRIX_BY_COLUMNS(right, columns, 2 * STEPS_IN_PANEL);
    for (int start = 0; start < columns; start += STEPS_IN_PANEL) {
        const int end = lesser(start + STEPS_IN_PANEL, columns);
        reduction r = begin_panel((reduction){a, left, right, 0}, rows, columns);
        for (int j = start; j < end; j++) {
            const matrix v = corner(left, 0, r.rank), u = corner(right, 0, r.rank + 1);
            update_column(corner(a, 0, j), r, j, j, rows);
            taus[j] = reflect_column(corner(a, 0, j), v, j, rows);
            if (j == columns - 1)
                return;
            multiply_reduced(corner(right, 0, r.rank), taus[j], transposed_reduction(r), v, j + 1,
                             columns, line_start(j), rows);
            r.rank++;
            copy(corner(across, j + 1, j), transposed(corner(a, j, j + 1)), columns - j - 1, 1);
            update_column(corner(across, 0, j), transposed_reduction(r), j, j + 1, columns);
            across_taus[j] = reflect_column(corner(across, 0, j), u, j + 1, columns);
            const matrix x = corner(left, 0, r.rank);
            multiply_reduced(x, across_taus[j], r, u, line_start(j + 1), rows, j + 1, columns);
            set_diagonal_matrix(corner(x, line_start(j + 1), 0), 0, (j + 1) % LINE, 1);
            r.rank++;
        }
        multiply(corner(a, end, end), SUBTRACT, corner(left, end, 0),
                 transposed(corner(right, end, 0)), rows - end, r.rank, columns - end);
    }
}

/* Reads the diagonal of one matrix and the subdiagonal of another. False if they are not finite or
 * are tiny: LAPACK's iterations may never end on inf or NaN, and near the ends of the range the
 * reduction would have needed scaling. */
static bool read_diagonals(vec *diagonal, matrix first, vec *beside, matrix second, int n)
{
    vec largest = ZERO;
    for (int j = 0; j < n; j++) {
        diagonal[j] = AT(first, j, j);
        beside[j] = j + 1 < n ? AT(second, j + 1, j) : ZERO;
        if (any(is_not_finite(diagonal[j]) | is_not_finite(beside[j])))
            return false;
        largest = larger(largest, larger(magnitude(diagonal[j]), magnitude(beside[j])));
    }
    return all(largest > LIMIT(MIN) / EPSILON / EPSILON);
}

/* Applies the sign rule of HG_NEARLY_LARGEST to contiguous columns. The columns of `partners` flip
 * with them. */
static void fix_column_signs(matrix vectors, int length, matrix partners, int partner_length, int k)
{
    for (int j = 0; j < k; j++) {
        const vec enough =
            largest_entry(corner(vectors, 0, j), length, 1) * (real)HG_NEARLY_LARGEST;
        int i = 0;
        while (any(magnitude(AT(vectors, i, j)) < enough))
            i++;
        if (any(AT(vectors, i, j) < 0)) {
            multiply_column_by(corner(vectors, 0, j), splat(-1), length);
            multiply_column_by(corner(partners, 0, j), splat(-1), partner_length);
        }
    }
}

static bool diagonalise_tridiagonal(vec *values, vec *beside, matrix vectors, int n, number *room)
{
    const int n_reals = 1 + 4 * n + n * n, n_ints = 3 + 5 * n, leading = (int)vectors.across;
    int info;
    CALL(HG_STEDC, letter, size, vec *, vec *, vec *, size, vec *, size, int *, size, int *)
    ("I", &n, values, beside, vectors.data, &leading, room, &n_reals, (int *)(room + n_reals),
     &n_ints, &info);
    return info == 0;
}

static bool diagonalise_bidiagonal(vec *values, vec *beside, matrix u, matrix vh, int n,
                                   number *room)
{
    int info;
    CALL(HG_BDSDC, letter, letter, size, vec *, vec *, vec *, size, vec *, size, vec *, int *,
         vec *, int *, int *)
    ("U", "I", &n, values, beside, u.data, &(int){(int)u.across}, vh.data, &(int){(int)vh.across},
     NULL, NULL, room, (int *)(room + 3 * n * n + 4 * n), &info);
    return info == 0;
}

KERNEL(blocked_eigh, n)
{
    enum { A, VALUES, VECTORS };
    MATRIX(given, n, n);
    MATRIX_BY_COLUMNS(vectors, n, n);
    REALS(values, n);
    REALS(beside, n);
    REALS(taus, n);
    const matrix a = transposed(given);
    load(given, &block->slots[A], n, n);
    mirror_lower(block->options & HG_LOWER ? given : a, n);
    tridiagonalise(a, taus, n, room);
    if (!read_diagonals(values, a, beside, a, n) ||
        !diagonalise_tridiagonal(values, beside, vectors, n, room))
        return false;
    apply_reflectors(corner(vectors, 1, 0), false, corner(a, 1, 0), taus, n - 1, n - 1, n, room);
    if (block->picks_signs)
        fix_column_signs(vectors, n, vectors, 0, n);
    store_reals(&block->slots[VALUES], values, n);
    return store(&block->slots[VECTORS], vectors, n, n);
}

/* A wide matrix is transposed. */
KERNEL(blocked_svd, rows)
{
    enum { A, U, S, VH };
    const bool is_tall = rows >= columns;
    const int k = lesser(rows, columns), length = greater(rows, columns);
    MATRIX_BY_COLUMNS(a, length, k);
    MATRIX_BY_COLUMNS(across, k, k);
    MATRIX_BY_COLUMNS(left, length, k);
    MATRIX_BY_COLUMNS(right_transposed, k, k);
    REALS(values, k);
    REALS(beside, k);
    REALS(taus, k);
    REALS(across_taus, k);
    load(transposed_if(!is_tall, a), &block->slots[A], rows, columns);
    bidiagonalise(a, taus, across, across_taus, length, k, room);
    if (!read_diagonals(values, a, beside, across, k) ||
        !diagonalise_bidiagonal(values, beside, left, right_transposed, k, room))
        return false;
    MATRIX_BY_COLUMNS(right, k, k);
    copy(right, transposed(right_transposed), k, k);
    set_diagonal_matrix(corner(left, k, 0), 0, length - k, k);
    apply_reflectors(left, false, a, taus, length, k, k, room);
    apply_reflectors(corner(right, 1, 0), false, corner(across, 1, 0), across_taus, k - 1, k - 1, k,
                     room);
    const matrix u = is_tall ? left : right, v = is_tall ? right : left;
    if (block->picks_signs)
        fix_column_signs(v, columns, u, rows, k);
    store_reals(&block->slots[S], values, k);
    return store(&block->slots[U], u, rows, k) &&
           store(&block->slots[VH], transposed(v), k, columns);
}
