/* The functions of products.h and factors.h as calls of BLAS and LAPACK, on one matrix at a
 * time. */
#pragma once

#include "libraries.h"
#include "matrices.h"

enum { PANEL = 32 };
enum { DTYPE = IS_COMPLEX ? BY_PRECISION(HG_COMPLEX64, HG_COMPLEX128)
                          : BY_PRECISION(HG_FLOAT32, HG_FLOAT64) };

/* Fortran takes everything by address. */
typedef const int *size;
typedef const char *letter;
#define CALL(routine, ...) ((void (*)(__VA_ARGS__))hg_routine_for(routine, DTYPE))

INLINE bool is_by_columns(matrix m) { return m.down == 1; }
INLINE letter operation_for(matrix m) { return is_by_columns(m) ? "N" : "T"; }
#define LEADING(m, rows) &(int){is_by_columns(m) ? greater((int)(m).across, rows) : (int)(m).down}

static void multiply(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    if (!is_by_columns(c)) {
        multiply(transposed(c), how, transposed(b), transposed(a), m, k, n);
        return;
    }
    const number alpha = from_real(splat(how == SUBTRACT ? -1 : 1));
    const number beta = from_real(splat(how != SET));
    CALL(HG_GEMM, letter, letter, size, size, size, const number *, number *, size, number *, size,
         const number *, number *, size)
    (operation_for(a), operation_for(b), &n, &m, &k, &alpha, a.data, LEADING(a, n), b.data,
     LEADING(b, k), &beta, c.data, LEADING(c, n));
}

static void substitute(matrix t, int shape, matrix x, int n, int m)
{
    const bool flips = !is_by_columns(x);
    const matrix left = transposed_if(flips, t), out = transposed_if(flips, x);
    const bool is_stored_lower = is_by_columns(t) == !!(shape & HG_LOWER);
    const number one = from_real(splat(1));
    CALL(HG_TRSM, letter, letter, letter, letter, size, size, const number *, number *, size,
         number *, size)
    (flips ? "R" : "L", is_stored_lower ? "L" : "U", n > 1 ? operation_for(left) : "N",
     shape & HG_UNIT ? "U" : "N", flips ? &m : &n, flips ? &n : &m, &one, t.data, LEADING(t, n),
     out.data, LEADING(out, flips ? m : n));
    /* BLAS may skip a zero on the right, and so hide one on the diagonal. */
    for (int i = 0; i < n && !(shape & HG_UNIT); i++)
        if (any(size_of(AT(t, i, i)) == 0))
            AT(x, 0, 0) = from_real(splat(NAN));
}

/* `info` could only tell of a zero pivot, which stays on the diagonal for `substitute` to find. */
static bool factor_lu(matrix a, vec *pivots, int rows, int columns)
{
    int info, *const from_one = (int *)pivots;
    CALL(HG_GETRF, size, size, number *, size, int *, int *)
    (&rows, &columns, a.data, LEADING(a, rows), from_one, &info);
    /* The ints become reals in place: backwards, since those may be wider. */
    for (int k = lesser(rows, columns) - 1; k >= 0; k--) {
        int row;
        memcpy(&row, from_one + k, sizeof row);
        const vec pivot = splat((real)(row - 1));
        memcpy(pivots + k, &pivot, sizeof pivot);
    }
    return true;
}

/* By rows, the lower triangle is the upper one of the conjugate matrix. */
static bool factor_cholesky(matrix a, int n)
{
    int info;
    CALL(HG_POTRF, letter, size, number *, size, int *)("U", &n, a.data, LEADING(a, n), &info);
    return info == 0;
}

/* Whether rounding decided a reflector's sign, so that NumPy's own LAPACK must choose it. That is
 * so if its column, its head or its tail has cancelled. The last two leave a whole number in
 * tau. */
static bool has_open_sign(matrix a, matrix taus, int rows, int columns)
{
    const real margin = 8 * rows * EPSILON;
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
    const int n_spare = rows * columns;
    MATRIX(taus, k, 1);
    int info; /* these two cannot fail */
    CALL(HG_GEQRF, size, size, number *, size, number *, number *, size, int *)
    (&rows, &columns, a.data, LEADING(a, rows), taus.data, room, &n_spare, &info);
    copy(transposed(q), transposed(a), k, rows);
    CALL(HG_ORGQR, size, size, size, number *, size, number *, number *, size, int *)
    (&rows, &k, &k, q.data, LEADING(q, rows), taus.data, room, &n_spare, &info);
    return !has_open_sign(a, taus, rows, columns);
}
