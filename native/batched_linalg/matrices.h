/* The scratch matrices of the batched kernels: their allocation, their views, and the operations on
 * them that take linear time. */
#pragma once

#include "../kernels/dense.h"
#include "lanes.h"

typedef struct {
    number *data;
    ptrdiff_t down, across;
} matrix;

#define AT(m, i, j) ((m).data[(i) * (m).down + (j) * (m).across])
#define EACH_ENTRY(rows, columns)                                                                  \
    for (int i = 0; i < (rows); i++)                                                               \
        for (int j = 0; j < (columns); j++)
#define EACH_BELOW_DIAGONAL(n) EACH_ENTRY(n, i)
#define EACH_IN_LOWER_TRIANGLE(n) EACH_ENTRY(n, i + 1)
/* One of each pair of entries that a conjugate transpose exchanges, and the diagonal if complex. */
#define EACH_TO_MIRROR(n) EACH_ENTRY(n, IS_COMPLEX ? i + 1 : i)

INLINE matrix transposed(matrix m) { return (matrix){m.data, m.across, m.down}; }
INLINE matrix transposed_if(bool flips, matrix m) { return flips ? transposed(m) : m; }
INLINE matrix corner(matrix m, int i, int j) { return (matrix){&AT(m, i, j), m.down, m.across}; }
INLINE matrix as_row(number *values) { return (matrix){values, 0, 1}; }

/* With one lane, a matrix can be handed to kernels/dense.h. */
enum { DTYPE = IS_COMPLEX ? BY_PRECISION(HG_COMPLEX64, HG_COMPLEX128)
                          : BY_PRECISION(HG_FLOAT32, HG_FLOAT64) };
enum { LINE = IS_BLOCKED ? 64 / sizeof(number) : 1 }; /* the entries in a cache line */

INLINE hg_dense as_dense(matrix m, int form)
{
    const ptrdiff_t size = sizeof(number);
    return (hg_dense){(char *)m.data, m.down * size, m.across * size, form};
}

/* Allocates a matrix from the scratch at `*room`. The padding keeps a column from crowding into a
 * few cache sets. With one lane, all but the shortest rows also start on a cache line. */
INLINE matrix take_matrix(number **room, int rows, int columns)
{
    const int lines = (columns + LINE - 1) / LINE;
    const matrix m = {*room, columns < LINE ? columns : (lines + (lines % 8 == 0)) * LINE, 1};
    *room += (rows * m.down + LINE - 1) / LINE * LINE;
    return m;
}

/* These allocate from the local variable `room`, the scratch that the function's callers do not
 * use. The signatures in dispatch.c say how much there is. Loads and stores are quickest if a
 * matrix has its operand's memory order. */
#define MATRIX(name, rows, columns) const matrix name = take_matrix(&room, rows, columns)
#define MATRIX_BY_COLUMNS(name, rows, columns)                                                     \
    const matrix name = transposed(take_matrix(&room, columns, rows))
#define REALS(name, count) vec *const name = (vec *)take_matrix(&room, count, 1).data

INLINE void set_diagonal_matrix(matrix m, real value, int rows, int columns)
{
    if (IS_BLOCKED) {
        const bool flips = m.across != 1;
        for (int i = 0; i < (flips ? columns : rows); i++)
            memset(&AT(transposed_if(flips, m), i, 0), 0,
                   (flips ? rows : columns) * sizeof(number));
        for (int i = 0; i < lesser(rows, columns); i++)
            AT(m, i, i) = from_real(splat(value));
        return;
    }
    EACH_ENTRY(rows, columns)
        AT(m, i, j) = from_real(splat(i == j ? value : 0));
}

INLINE void copy(matrix to, matrix from, int rows, int columns)
{
    if (IS_BLOCKED) {
        hg_dense_copy(DTYPE, as_dense(to, 0), as_dense(from, 0), rows, columns);
        return;
    }
    EACH_ENTRY(rows, columns)
        AT(to, i, j) = AT(from, i, j);
}

/* Runs a statement on each `entry`, along the contiguous axis if there is one lane. */
#define EACH_IN_MEMORY_ORDER(m, rows, columns, statement)                                          \
    do {                                                                                           \
        const bool flips = IS_BLOCKED && (m).down == 1;                                            \
        EACH_ENTRY(flips ? columns : rows, flips ? rows : columns) {                               \
            number *const entry = &AT(transposed_if(flips, m), i, j);                              \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

INLINE void scale(matrix m, vec factor, int rows, int columns)
{
    EACH_IN_MEMORY_ORDER(m, rows, columns, *entry = scaled(*entry, factor));
}

INLINE matrix conjugate(matrix m, int rows, int columns)
{
    if (IS_COMPLEX)
        EACH_IN_MEMORY_ORDER(m, rows, columns, *entry = conjugate_of(*entry));
    return m;
}

INLINE void clear_above_diagonal(matrix m, int n)
{
    if (IS_BLOCKED && m.across == 1) {
        for (int i = 0; i < n; i++)
            memset(&AT(m, i, i + 1), 0, (n - 1 - i) * sizeof(number));
        return;
    }
    EACH_BELOW_DIAGONAL(n)
        AT(m, j, i) = NOUGHT;
}

/* Makes m the Hermitian matrix that its lower triangle stands for. */
INLINE void mirror_lower(matrix m, int n)
{
    if (IS_BLOCKED && !IS_COMPLEX) {
        hg_dense_mirror(DTYPE, as_dense(m, 0), n);
        return;
    }
    EACH_TO_MIRROR(n)
        AT(m, j, i) = i == j ? from_real(real_part(AT(m, i, j))) : conjugate_of(AT(m, i, j));
}

/* m = (m + m^H) * factor */
INLINE void symmetrise(matrix m, real factor, int n)
{
    EACH_IN_LOWER_TRIANGLE(n) {
        const number sum = scaled(plus(AT(m, i, j), conjugate_of(AT(m, j, i))), splat(factor));
        AT(m, j, i) = conjugate_of(sum);
        AT(m, i, j) = sum;
    }
}

INLINE void swap_rows_where(mask where, matrix m, int i, int k, int columns)
{
    for (int j = 0; j < columns; j++)
        swap_where(where, &AT(m, i, j), &AT(m, k, j));
}

INLINE vec largest_entry(matrix m, int rows, int columns)
{
    if (IS_BLOCKED && columns == 1 && m.down == 1 && rows > LINE) {
        const char *column = (const char *)m.data;
        return size_of(m.data[hg_dense_kernels_for(DTYPE)->find_largest(column, rows, IS_COMPLEX)]);
    }
    vec largest = ZERO;
    EACH_ENTRY(rows, columns)
        largest = larger(largest, size_of(AT(m, i, j)));
    return largest;
}

INLINE vec squares_in_row(matrix m, int i, int columns)
{
    if (IS_BLOCKED && m.across == 1 && columns > LINE) {
        number square;
        const matrix row = corner(m, i, 0);
        hg_dense_multiply(DTYPE, as_dense(as_row(&square), 0), HG_SET,
                          as_dense(row, HG_IS_CONJUGATED), as_dense(transposed(row), 0), 1, columns,
                          1);
        return real_part(square);
    }
    vec sum = ZERO;
    for (int j = 0; j < columns; j++)
        sum = plus_inner(sum, AT(m, i, j), AT(m, i, j));
    return sum;
}

/* How many columns QR reflects. In the last row, there is only an imaginary part to clear. */
INLINE int count_reflectors(int rows, int columns)
{
    return lesser(IS_COMPLEX ? rows : rows - 1, columns);
}

/* How `multiply` changes its result. */
typedef enum { SET = HG_SET, ADD = HG_ADD, SUBTRACT = HG_SUBTRACT } update;
/* The shape that `substitute` takes has HG_LOWER or this, and may have HG_UNIT. */
enum { UPPER = 0 };
/* For `multiply_triangles`: which matrices of c = a b are triangular. Such a factor must hold its
 * zeros. Of such a result, the entries above the diagonal are unspecified. */
enum { LOWER_RESULT = 1, UPPER_LEFT = 2, LOWER_RIGHT = 4 };
