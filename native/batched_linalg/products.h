/* Matrix products and triangular substitution, with one matrix in each SIMD lane. Nearly all the
 * work of a larger factorisation is in `multiply`. */
#pragma once

#include "matrices.h"

/* A tile of results stays in registers. Factorisations go by panels of whole tiles. */
enum { TILE = IS_COMPLEX ? 2 : 3, PANEL = 6 };

INLINE number updated(update how, const number *old, number x)
{
    return how == SET ? x : how == ADD ? plus(*old, x) : minus(*old, x);
}

/* A tile that overhangs the edge of c repeats the last row or column. */
INLINE void multiply_in_tiles(matrix c, update how, matrix a, matrix b, int n, int k, int m,
                              const int height, const int width)
{
#define EACH_IN_TILE                                                                               \
    UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int s = 0; s < width; s++)
#define ROW lesser(top + r, n - 1)
#define COLUMN lesser(left + s, m - 1)
    for (int top = 0; top < n; top += height) {
        for (int left = 0; left < m; left += width) {
            number tile[TILE][TILE];
            EACH_IN_TILE tile[r][s] = NOUGHT;
            for (int p = 0; p < k; p++)
                EACH_IN_TILE tile[r][s] = plus_product(tile[r][s], AT(a, ROW, p), AT(b, p, COLUMN));
            EACH_IN_TILE tile[r][s] = updated(how, &AT(c, ROW, COLUMN), tile[r][s]);
            EACH_IN_TILE AT(c, ROW, COLUMN) = tile[r][s];
        }
    }
#undef COLUMN
#undef ROW
#undef EACH_IN_TILE
}

OUTLINED void multiply_any(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    if (m == 1)
        multiply_in_tiles(c, how, a, b, n, k, 1, TILE, 1);
    else
        multiply_in_tiles(c, how, a, b, n, k, m, TILE, TILE);
}

/* Updates c (n by m) with a (n by k) times b. Constant sizes unroll; all others share one copy of
 * the code, which keeps it small and the build short. */
INLINE void multiply(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    if (k == 0 && how != SET)
        return;
    if (__builtin_constant_p(n * k * m))
        multiply_in_tiles(c, how, a, b, n, k, m, 1, 1);
    else
        multiply_any(c, how, a, b, n, k, m);
}

/* Like `multiply`, and skips most of what `shapes` makes needless, by panels of rows. */
INLINE void multiply_triangles(matrix c, update how, matrix a, matrix b, int n, int k, int m,
                               const int shapes)
{
    for (int i = 0; i < n; i += PANEL) {
        const int end = lesser(i + PANEL, n), first = shapes & UPPER_LEFT ? i : 0;
        multiply(corner(c, i, 0), how, corner(a, i, first), corner(b, first, 0), end - i, k - first,
                 shapes & LOWER_RESULT ? end : m);
    }
}

INLINE void substitute_forwards(matrix lower, bool is_unit, matrix x, int n, int m)
{
    for (int i = 0; i < n; i++) {
        const number divisor = as_divisor(AT(lower, i, i));
        for (int j = 0; j < m; j++) {
            number rest = AT(x, i, j);
            for (int k = 0; k < i; k++)
                rest = minus_product(rest, AT(lower, i, k), AT(x, k, j));
            AT(x, i, j) = is_unit ? rest : divided(rest, divisor);
        }
    }
}

OUTLINED void substitute_any(matrix lower, bool is_unit, matrix x, int n, int m)
{
    for (int top = 0; top < n; top += TILE) {
        const matrix rows = corner(x, top, 0), diagonal = corner(lower, top, top);
        multiply(rows, SUBTRACT, corner(lower, top, 0), x, lesser(TILE, n - top), top, m);
        if (top + TILE <= n)
            substitute_forwards(diagonal, is_unit, rows, TILE, m);
        else
            substitute_forwards(diagonal, is_unit, rows, n - top, m);
    }
}

/* Solves t x = x in place. An upper triangle is a lower one read backwards. */
INLINE void substitute(matrix t, int shape, matrix x, int n, int m)
{
    const matrix lower = shape & HG_LOWER ? t : (matrix){&AT(t, n - 1, n - 1), -t.down, -t.across};
    const matrix y = shape & HG_LOWER ? x : (matrix){&AT(x, n - 1, 0), -x.down, x.across};
    if (__builtin_constant_p(n * m))
        substitute_forwards(lower, shape & HG_UNIT, y, n, m);
    else
        substitute_any(lower, shape & HG_UNIT, y, n, m);
}

/* Solves for the lower triangle of a square x. If t is lower, the rest of x must be zero. */
INLINE void substitute_lower(matrix t, int shape, matrix x, int n)
{
    for (int j = 0; j < n; j += PANEL)
        substitute(corner(t, j, j), shape, corner(x, j, j), n - j, lesser(PANEL, n - j));
}
