/* The scratch matrices of the batched kernels: their allocation, their views, and the operations on
 * them that take linear time. */
#pragma once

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

/* The padding keeps a column from crowding into a few cache sets. */
INLINE matrix take_matrix(number **room, int rows, int columns)
{
    const matrix m = {*room, columns + (columns % 8 == 0), 1};
    *room += rows * m.down;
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
    EACH_ENTRY(rows, columns)
        AT(m, i, j) = from_real(splat(i == j ? value : 0));
}

INLINE void copy(matrix to, matrix from, int rows, int columns)
{
    EACH_ENTRY(rows, columns)
        AT(to, i, j) = AT(from, i, j);
}

INLINE void scale(matrix m, vec factor, int rows, int columns)
{
    EACH_ENTRY(rows, columns)
        AT(m, i, j) = scaled(AT(m, i, j), factor);
}

INLINE matrix conjugate(matrix m, int rows, int columns)
{
    if (!IS_COMPLEX)
        return m;
    EACH_ENTRY(rows, columns)
        AT(m, i, j) = conjugate_of(AT(m, i, j));
    return m;
}

INLINE void clear_above_diagonal(matrix m, int n)
{
    EACH_BELOW_DIAGONAL(n)
        AT(m, j, i) = NOUGHT;
}

/* Makes it the Hermitian matrix that its lower triangle stands for. */
INLINE void mirror_lower(matrix m, int n)
{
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
    vec largest = ZERO;
    EACH_ENTRY(rows, columns)
        largest = larger(largest, size_of(AT(m, i, j)));
    return largest;
}

INLINE vec squares_in_row(matrix m, int i, int columns)
{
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
typedef enum { SET, ADD, SUBTRACT } update;
/* The shape that `substitute` takes has HG_LOWER or this, and may have HG_UNIT. */
enum { UPPER = 0 };
