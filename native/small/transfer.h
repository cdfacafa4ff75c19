/* Moves matrices between a block's members, which have any strides, and scratch. */
#ifndef HG_SMALL_TRANSFER_H
#define HG_SMALL_TRANSFER_H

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

INLINE vec load_entry(const hg_members *from, int i, int j)
{
    return gather(from->at, i * from->down + j * from->across);
}

/* Where entries are adjacent, a run of 16 bytes moves at once. */
#if VECTOR_BITS > 128
enum { RUN = 16 / sizeof(real) };

/* Transposes the square in each 16 bytes of the vecs. */
INLINE void transpose_runs(vec *x)
{
#if REAL_BITS == 32
    const vec low[2] = {AVX(unpacklo)(x[0], x[1]), AVX(unpacklo)(x[2], x[3])};
    const vec high[2] = {AVX(unpackhi)(x[0], x[1]), AVX(unpackhi)(x[2], x[3])};
    x[0] = AVX(shuffle)(low[0], low[1], 0x44);
    x[1] = AVX(shuffle)(low[0], low[1], 0xEE);
    x[2] = AVX(shuffle)(high[0], high[1], 0x44);
    x[3] = AVX(shuffle)(high[0], high[1], 0xEE);
#else
    const vec low = AVX(unpacklo)(x[0], x[1]);
    x[1] = AVX(unpackhi)(x[0], x[1]);
    x[0] = low;
#endif
}

INLINE void gather_run(const uintptr_t *at, int64_t offset, vec *x)
{
    for (int i = 0; i < RUN; i++)
        x[i] = load_sixteens(at + i, RUN, offset);
    transpose_runs(x);
}

INLINE void scatter_run(const uintptr_t *at, int64_t offset, vec *x)
{
    transpose_runs(x);
    for (int i = 0; i < RUN; i++)
        store_sixteens(at + i, RUN, offset, x[i]);
}
#else
enum { RUN = 1 };

INLINE void gather_run(const uintptr_t *at, int64_t offset, vec *x) { *x = gather(at, offset); }
INLINE void scatter_run(const uintptr_t *at, int64_t offset, vec *x) { scatter(at, offset, *x); }
#endif

/* Moves `count` entries in a line. Returns bits that make a NaN if one that it stored is not
 * finite. */
INLINE mask move_line(bool stores, const uintptr_t *at, int64_t offset, int64_t stride, vec *line,
                      ptrdiff_t step, int count)
{
    mask poison = NOWHERE;
    for (; stride == sizeof(real) && count >= RUN; count -= RUN) {
        vec run[RUN];
        if (!stores)
            gather_run(at, offset, run);
        for (int j = 0; j < RUN; j++, line += step) {
            if (stores)
                run[j] = *line, poison |= (mask)(*line - *line);
            else
                *line = run[j];
        }
        if (stores)
            scatter_run(at, offset, run);
        offset += RUN * sizeof(real);
    }
    for (; count > 0; count--, line += step, offset += stride) {
        if (stores)
            scatter(at, offset, *line), poison |= (mask)(*line - *line);
        else
            *line = gather(at, offset);
    }
    return poison;
}

/* Goes along the members' contiguous axis, in one line if the layouts agree. */
INLINE bool move(bool stores, const hg_members *members, matrix m, int rows, int columns,
                 int64_t first)
{
    uintptr_t at[LANES];
    for (int lane = 0; lane < LANES; lane++)
        at[lane] = members->at[lane] + first * members->across;
    const bool flips = columns == 1 || (members->down == sizeof(real) && rows > 1);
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

/* These two are shared by all kernels, which keeps the code small. They take the scratch matrix in
 * pieces, which travel in registers. */
OUTLINED void load_pieces(const hg_members *from, vec *data, int down, int across, int rows,
                          int columns, int64_t first)
{
    if (from->present)
        move(false, from, (matrix){data, down, across}, rows, columns, first);
    else
        set_diagonal_matrix((matrix){data, down, across}, 0, rows, columns);
}

OUTLINED bool store_pieces(const hg_members *to, vec *data, int down, int across, int rows,
                           int columns, int64_t first)
{
    return !to->present || move(true, to, (matrix){data, down, across}, rows, columns, first);
}

/* Loads the columns from `first` on. An absent operand is zero. */
INLINE void load_from(matrix m, const hg_members *from, int rows, int columns, int64_t first)
{
    load_pieces(from, m.data, (int)m.down, (int)m.across, rows, columns, first);
}

/* Stores to the columns from `first` on, and returns whether all is finite. */
INLINE bool store_from(const hg_members *to, matrix m, int rows, int columns, int64_t first)
{
    return store_pieces(to, m.data, (int)m.down, (int)m.across, rows, columns, first);
}

INLINE void load(matrix m, const hg_members *from, int rows, int columns)
{
    load_from(m, from, rows, columns, 0);
}

INLINE bool store(const hg_members *to, matrix m, int rows, int columns)
{
    return store_from(to, m, rows, columns, 0);
}

#endif
