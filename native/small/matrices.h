/* Scratch matrices of vecs: views, products and substitution. */
#ifndef HG_SMALL_MATRICES_H
#define HG_SMALL_MATRICES_H

#include "lanes.h"

typedef struct {
    vec *data;
    ptrdiff_t down, across;
} matrix;

#define AT(m, i, j) ((m).data[(i) * (m).down + (j) * (m).across])

/* The padding keeps neighbouring matrices out of each other's cache sets. */
#define MATRIX(name, columns)                                                                      \
    vec name##_storage[HG_MAX_ORDER * HG_MAX_ORDER + 22];                                          \
    const matrix name = {name##_storage, columns, 1}
/* Transfers are quickest if the scratch has the operand's order. */
#define MATRIX_BY_COLUMNS(name, rows)                                                              \
    MATRIX(name##_transposed, rows);                                                               \
    const matrix name = transposed(name##_transposed)

INLINE matrix transposed(matrix m) { return (matrix){m.data, m.across, m.down}; }
INLINE matrix transposed_if(bool flips, matrix m) { return flips ? transposed(m) : m; }
INLINE matrix corner(matrix m, int i, int j) { return (matrix){&AT(m, i, j), m.down, m.across}; }
INLINE matrix as_row(vec *values) { return (matrix){values, 0, 1}; }

/* Defines `name` to inline `name##_inline` where `size` is a constant, and to share one copy of it
 * otherwise, which keeps the code small and the build short. */
#define SHARED(type, name, size, parameters, arguments)                                            \
    OUTLINED type name##_shared parameters                                                         \
    {                                                                                              \
        return name##_inline arguments;                                                            \
    }                                                                                              \
    INLINE type name parameters                                                                    \
    {                                                                                              \
        return __builtin_constant_p(size) ? name##_inline arguments : name##_shared arguments;     \
    }

INLINE void set_diagonal_matrix(matrix m, real value, int rows, int columns)
{
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++)
            AT(m, i, j) = splat(i == j ? value : 0);
    }
}

INLINE void scale(matrix m, vec factor, int rows, int columns)
{
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++)
            AT(m, i, j) *= factor;
    }
}

INLINE void mirror_lower(matrix m, int n)
{
    for (int i = 1; i < n; i++) {
        for (int j = 0; j < i; j++)
            AT(m, j, i) = AT(m, i, j);
    }
}

/* m = (m + m^T) * factor */
INLINE void symmetrise(matrix m, real factor, int n)
{
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++)
            AT(m, i, j) = AT(m, j, i) = (AT(m, i, j) + AT(m, j, i)) * factor;
    }
}

INLINE void swap_rows_where(mask where, matrix m, int i, int k, int columns)
{
    for (int j = 0; j < columns; j++)
        swap_where(where, &AT(m, i, j), &AT(m, k, j));
}

INLINE vec largest_entry(matrix m, int rows, int columns)
{
    vec largest = ZERO;
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++)
            largest = larger(largest, magnitude(AT(m, i, j)));
    }
    return largest;
}

INLINE vec dot_rows(matrix m, int i, int k, int columns)
{
    vec sum = ZERO;
    for (int j = 0; j < columns; j++)
        sum = add_product(sum, AT(m, i, j), AT(m, k, j));
    return sum;
}

typedef enum { SET, ADD, SUBTRACT } update;

INLINE vec updated(update how, const vec *old, vec x)
{
    return how == SET ? x : how == ADD ? *old + x : *old - x;
}

/* Updates c (n by m) with a (n by k) times b. Tiles of 2 by 2 halve the loads; at an odd edge,
 * a tile's two rows or columns are the same one. */
INLINE matrix multiply_inline(matrix c, update how, matrix a, matrix b, int n, int k, int m)
{
    for (int top = 0; top < n; top += 2) {
        for (int left = 0; left < m; left += 2) {
            const int i[2] = {top, lesser(top + 1, n - 1)}, j[2] = {left, lesser(left + 1, m - 1)};
            vec tile[4] = {ZERO, ZERO, ZERO, ZERO};
            for (int p = 0; p < k; p++) {
                for (int t = 0; t < 4; t++)
                    tile[t] = add_product(tile[t], AT(a, i[t / 2], p), AT(b, p, j[t % 2]));
            }
            for (int t = 0; t < 4; t++)
                tile[t] = updated(how, &AT(c, i[t / 2], j[t % 2]), tile[t]);
            for (int t = 0; t < 4; t++)
                AT(c, i[t / 2], j[t % 2]) = tile[t];
        }
    }
    return c;
}
SHARED(matrix, multiply, n * k * m,
       (matrix c, update how, matrix a, matrix b, int n, int k, int m), (c, how, a, b, n, k, m))

/* Solves t x = x in place, where `shape` has HG_LOWER and HG_UNIT. It divides, as a reciprocal
 * could overflow. An upper triangle is a lower one read backwards. */
INLINE matrix substitute_inline(matrix t, int shape, matrix x, int n, int m)
{
    const matrix lower = shape & HG_LOWER ? t : (matrix){&AT(t, n - 1, n - 1), -t.down, -t.across};
    const matrix y = shape & HG_LOWER ? x : (matrix){&AT(x, n - 1, 0), -x.down, x.across};
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < m; j += 2) {
            const int next = lesser(j + 1, m - 1);
            vec first = AT(y, i, j), second = AT(y, i, next);
            for (int k = 0; k < i; k++) {
                first = subtract_product(first, AT(lower, i, k), AT(y, k, j));
                second = subtract_product(second, AT(lower, i, k), AT(y, k, next));
            }
            AT(y, i, j) = shape & HG_UNIT ? first : first / AT(lower, i, i);
            if (next > j)
                AT(y, i, next) = shape & HG_UNIT ? second : second / AT(lower, i, i);
        }
    }
    return x;
}
SHARED(matrix, substitute, n * m, (matrix t, int shape, matrix x, int n, int m),
       (t, shape, x, n, m))

enum { UPPER = 0 };

#endif
