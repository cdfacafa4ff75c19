/* Loads a block's matrices, which have any strides, into scratch with one matrix in each SIMD lane,
 * and stores them back. */
#pragma once

#include "matrices.h"

INLINE vec gather(const uintptr_t *at, int64_t offset)
{
#define ELEMENT(lane) *(const real *)(at[lane] + offset)
    return FROM_LANES(ELEMENT);
#undef ELEMENT
}

INLINE void scatter(const uintptr_t *at, int64_t offset, vec x)
{
    for (int lane = 0; lane < LANES; lane++)
        *(real *)(at[lane] + offset) = x[lane];
}

INLINE number load_entry(const hg_members *from, int i, int j)
{
    const int64_t offset = i * from->down + j * from->across;
    return from_parts(gather(from->at, offset),
                      IS_COMPLEX ? gather(from->at, offset + ITEM) : ZERO);
}

/* Loads a vector that is real whatever the matrices are. An absent one is zero. */
INLINE void load_reals(vec *values, const hg_members *from, int count)
{
    for (int j = 0; j < count; j++)
        values[j] = from->present ? gather(from->at, j * from->across) : ZERO;
}

INLINE void store_reals(const hg_members *to, const vec *values, int count)
{
    for (int j = 0; j < count; j++)
        scatter(to->at, j * to->across, values[j]);
}

/* Where entries are adjacent, a run of 16 bytes moves at once. */
#if !IS_PORTABLE
enum { RUN = 16 / sizeof(real) };

INLINE void gather_run(const uintptr_t *at, int64_t offset, vec *x)
{
    for (int i = 0; i < RUN; i++)
        x[i] = load_sixteens(at + i, RUN, offset);
    transpose_sixteens(x);
}

INLINE void scatter_run(const uintptr_t *at, int64_t offset, vec *x)
{
    transpose_sixteens(x);
    for (int i = 0; i < RUN; i++)
        store_sixteens(at + i, RUN, offset, x[i]);
}
#else
enum { RUN = PARTS };

INLINE void gather_run(const uintptr_t *at, int64_t offset, vec *x)
{
    for (int i = 0; i < RUN; i++)
        x[i] = gather(at, offset + i * ITEM);
}

INLINE void scatter_run(const uintptr_t *at, int64_t offset, vec *x)
{
    for (int i = 0; i < RUN; i++)
        scatter(at, offset + i * ITEM, x[i]);
}
#endif

enum { ENTRIES_IN_A_RUN = RUN / PARTS, ENTRY_BYTES = PARTS * sizeof(real) };

/* The *poison* of x: no bits where x is finite, and elsewhere those of a NaN. A bitwise `or` of
 * many such masks thus shows whether all the values were finite. */
INLINE mask poison_of(vec x) { return (mask)(x - x); }

/* Moves `count` entries in a line. Returns the poison of all that it stored. */
INLINE mask move_line(bool stores, const uintptr_t *at, int64_t offset, int64_t stride,
                      number *line, ptrdiff_t step, int count)
{
#define PART(j) ((vec *)(line + (j) / PARTS * step))[(j) % PARTS]
    mask poison = NOWHERE;
    const bool has_runs = stride == ENTRY_BYTES || ENTRIES_IN_A_RUN == 1;
    const int n_runs = has_runs ? count / ENTRIES_IN_A_RUN : 0;
    for (int done = 0; done < n_runs; done++) {
        vec run[RUN];
        if (!stores)
            gather_run(at, offset, run);
        for (int j = 0; j < RUN; j++) {
            if (stores) {
                run[j] = PART(j);
                poison |= poison_of(run[j]);
            } else {
                PART(j) = run[j];
            }
        }
        if (stores)
            scatter_run(at, offset, run);
        line += ENTRIES_IN_A_RUN * step;
        offset += ENTRIES_IN_A_RUN * stride;
    }
    for (int done = n_runs * ENTRIES_IN_A_RUN; done < count; done++) {
        for (int j = 0; j < PARTS; j++) {
            if (stores) {
                scatter(at, offset + j * ITEM, PART(j));
                poison |= poison_of(PART(j));
            } else {
                PART(j) = gather(at, offset + j * ITEM);
            }
        }
        line += step;
        offset += stride;
    }
    return poison;
#undef PART
}

/* Loads or stores a matrix. It goes along the members' contiguous axis, in one line if the layouts
 * agree. */
INLINE bool move(bool stores, const hg_members *members, matrix m, int rows, int columns,
                 int64_t first)
{
    uintptr_t at[LANES];
    for (int lane = 0; lane < LANES; lane++)
        at[lane] = members->at[lane] + first * members->across;
    if (IS_BLOCKED) {
        const hg_dense operand = {(char *)at[0], members->down, members->across, 0};
        return stores ? hg_dense_copy(DTYPE, operand, as_dense(m, 0), rows, columns)
                      : hg_dense_copy(DTYPE, as_dense(m, 0), operand, rows, columns);
    }
    const bool flips = columns == 1 || (members->down == ENTRY_BYTES && rows > 1);
    const int64_t down = flips ? members->across : members->down;
    const int64_t across = flips ? members->down : members->across;
    const int n_lines = flips ? columns : rows, count = flips ? rows : columns;
    m = transposed_if(flips, m);
    mask poison = NOWHERE;
    if (down == count * across && m.down == count * m.across) {
        poison = move_line(stores, at, 0, across, m.data, m.across, rows * columns);
    } else {
        for (int i = 0; i < n_lines; i++)
            poison |= move_line(stores, at, i * down, across, &AT(m, i, 0), m.across, count);
    }
    return !any((vec)poison != 0);
}

/* All kernels share these two functions, which keeps the code small. They take the fields of the
 * scratch matrix one by one, so that those are passed in registers. */
OUTLINED void load_pieces(const hg_members *from, number *data, int down, int across, int rows,
                          int columns, int64_t first)
{
    if (from->present)
        move(false, from, (matrix){data, down, across}, rows, columns, first);
    else
        set_diagonal_matrix((matrix){data, down, across}, 0, rows, columns);
}

OUTLINED bool store_pieces(const hg_members *to, number *data, int down, int across, int rows,
                           int columns, int64_t first)
{
    return !to->present || move(true, to, (matrix){data, down, across}, rows, columns, first);
}

/* The matrices of the kernels with constant sizes mostly lie in one piece, in the order of their
 * scratch. Those move without a loop. */
#define WHOLE_SQUARE(n)                                                                            \
    OUTLINED void load_square_##n(const uintptr_t *at, number *data)                               \
    {                                                                                              \
        move_line(false, at, 0, ENTRY_BYTES, data, 1, n * n);                                      \
    }                                                                                              \
    OUTLINED bool store_square_##n(const uintptr_t *given, number *data)                           \
    {                                                                                              \
        uintptr_t at[LANES]; /* a copy, which the stores cannot alias */                           \
        memcpy(at, given, sizeof at);                                                              \
        return !any((vec)move_line(true, at, 0, ENTRY_BYTES, data, 1, n * n) != 0);                \
    }
WHOLE_SQUARE(2)
WHOLE_SQUARE(3)
WHOLE_SQUARE(4)

INLINE bool is_whole_square(const hg_members *members, matrix m, int rows, int columns)
{
    return __builtin_constant_p(rows * columns) && rows == columns && rows >= 2 && rows <= 4 &&
           m.down * m.across == rows && members->present &&
           members->down == m.down * ENTRY_BYTES && members->across == m.across * ENTRY_BYTES;
}

/* Loads the columns from `first` on. An absent operand is zero. */
INLINE void load_from(matrix m, const hg_members *from, int rows, int columns, int64_t first)
{
    if (is_whole_square(from, m, rows, columns) && first == 0)
        (rows == 2 ? load_square_2 : rows == 3 ? load_square_3 : load_square_4)(from->at, m.data);
    else
        load_pieces(from, m.data, (int)m.down, (int)m.across, rows, columns, first);
}

/* Stores to the columns from `first` on, and returns whether all is finite. */
INLINE bool store_from(const hg_members *to, matrix m, int rows, int columns, int64_t first)
{
    if (is_whole_square(to, m, rows, columns) && first == 0)
        return (rows == 2 ? store_square_2 : rows == 3 ? store_square_3 : store_square_4)(to->at,
                                                                                          m.data);
    return store_pieces(to, m.data, (int)m.down, (int)m.across, rows, columns, first);
}

INLINE void load(matrix m, const hg_members *from, int rows, int columns)
{
    load_from(m, from, rows, columns, 0);
}

INLINE void load_adjoint(matrix m, const hg_members *from, int n)
{
    load(transposed(m), from, n, n);
    conjugate(m, n, n);
}

/* With one lane, an operand whose rows or columns are contiguous can be used where it lies. */
INLINE bool lies_as_matrix(const hg_members *members)
{
    return IS_BLOCKED && members->present && members->down > 0 && members->across > 0 &&
           members->down % ENTRY_BYTES == 0 && members->across % ENTRY_BYTES == 0 &&
           (members->across == ENTRY_BYTES || members->down == ENTRY_BYTES);
}

INLINE matrix in_place(const hg_members *members)
{
    return (matrix){(number *)members->at[0], members->down / ENTRY_BYTES,
                    members->across / ENTRY_BYTES};
}

/* An operand that the kernel only reads: either itself, or its copy in `m`. */
INLINE matrix view(matrix m, const hg_members *from, int rows, int columns)
{
    if (lies_as_matrix(from))
        return in_place(from);
    load(m, from, rows, columns);
    return m;
}

/* Like `view`, for an operand that the kernel may conjugate in place. */
INLINE matrix view_if_real(matrix m, const hg_members *from, int rows, int columns)
{
    return IS_COMPLEX ? (load(m, from, rows, columns), m) : view(m, from, rows, columns);
}

#define INPUT(name, from, rows, columns)                                                           \
    const matrix name = view(take_matrix(&room, rows, columns), from, rows, columns)
#define INPUT_TO_CONJUGATE(name, from, rows, columns)                                              \
    const matrix name = view_if_real(take_matrix(&room, rows, columns), from, rows, columns)

INLINE bool store(const hg_members *to, matrix m, int rows, int columns)
{
    return store_from(to, m, rows, columns, 0);
}
