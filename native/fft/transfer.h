/* Moves lines between a tensor and a sequence. */
#pragma once

#include "../base/base.h"
#include "sequences.h"

/* The lines of a tensor that are transformed together: one for each lane, of which the last may
 * repeat. A split transform uses only the first. An element is a complex number, two successive
 * reals, or with a `gap` of 0 a single real. */
typedef struct {
    char *starts[LANES];
    int64_t step; /* the bytes from one element to the next */
    int64_t gap;  /* and from its real part to its imaginary part */
} lines;

enum { PAIR = 2 * sizeof(real) };

INLINE bool are_apart(const lines *l, int64_t bytes)
{
    bool is_so = true;
    for (int lane = 1; lane < LANES; lane++)
        is_so &= l->starts[lane] - l->starts[lane - 1] == bytes;
    return is_so;
}

/* Each `move` function loads, or with `stores` scales and stores. This one moves the vectors of `x`
 * to or from interleaved parts at `memory`, where the elements are `step` bytes apart. */
INLINE void move_interleaved(bool stores, char *memory, int64_t step, sequence x, int64_t count,
                             vec scale)
{
    const int at_once = elements_per_vector(x);
    for (int64_t next = 0; next < count; next += at_once) {
        const int64_t j = hg_min(next, count - at_once);
        if (stores)
            store_interleaved(memory + j * step, scaled(get(x, j), scale));
        else
            put(x, j, load_interleaved(memory + j * step));
    }
}

/* Contiguous lines go into the lanes by transposition. */
INLINE void move_transposed(bool stores, const lines *l, sequence x, int64_t count, vec scale)
{
    for (int64_t next = 0; next < count; next += LANES / 2) {
        const int64_t j = hg_min(next, count - LANES / 2);
        real *const vectors = x.re + j * x.step;
        vec tile[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
            tile[i] = stores ? load_vec(vectors + i * LANES) * scale
                             : load_vec(l->starts[i] + j * PAIR);
        transpose(tile);
        UNROLLED for (int i = 0; i < LANES; i++)
            store_vec(stores ? (void *)(l->starts[i] + j * PAIR) : vectors + i * LANES, tile[i]);
    }
}

INLINE void copy_either_way(bool stores, char *in_tensor, char *staged, size_t bytes)
{
    memcpy(stores ? in_tensor : staged, stores ? staged : in_tensor, bytes);
}

/* Any other layout passes through `stage`, one element at a time. */
INLINE void move_staged(bool stores, const lines *l, sequence x, int64_t count, vec scale,
                        char *stage)
{
    const int n_lines = LANES / elements_per_vector(x);
    const int64_t step = l->step, gap = l->gap, pitch = n_lines * PAIR;
    if (stores)
        move_interleaved(true, stage, pitch, x, count, scale);
    for (int lane = 0; lane < n_lines; lane++) {
        char *element = l->starts[lane], *staged = stage + lane * PAIR;
        if (stores && lane > 0 && element == l->starts[lane - 1])
            break;
        for (int64_t j = 0; j < count && gap == ITEM; j++)
            copy_either_way(stores, element + j * step, staged + j * pitch, PAIR);
        for (int64_t j = 0; j < count && gap != ITEM; j++) {
            copy_either_way(stores, element + j * step + gap, staged + j * pitch + ITEM, ITEM);
            copy_either_way(stores, element + j * step, staged + j * pitch, ITEM);
        }
    }
    if (!stores)
        move_interleaved(false, stage, pitch, x, count, scale);
}

INLINE void move(bool stores, const lines *l, sequence x, int64_t count, vec scale, real *stage)
{
    const bool is_split = x.step == 1, is_contiguous = l->gap == ITEM && l->step == PAIR;
    if (is_split ? is_contiguous : l->gap == ITEM && are_apart(l, PAIR)) {
        move_interleaved(stores, l->starts[0], l->step, x, count, scale);
    } else if (is_contiguous && count >= LANES / 2) {
        move_transposed(stores, l, x, count, scale);
    } else if (!is_split && are_apart(l, ITEM)) { /* real lines, side by side */
        char *element = l->starts[0];
        for (int64_t j = 0; j < count; j++) {
            if (stores) {
                store_vec(element + j * l->step + l->gap, get(x, j).im * scale);
                store_vec(element + j * l->step, get(x, j).re * scale);
            } else {
                put(x, j, (number){load_vec(element + j * l->step),
                                   load_vec(element + j * l->step + l->gap)});
            }
        }
    } else {
        move_staged(stores, l, x, count, scale, (char *)stage);
    }
}

/* A single real is loaded into both parts, and stored from the real part. */
OUTLINED void load(const lines *from, const sequence *to, int64_t count, real *stage)
{
    move(false, from, *to, count, ZERO, stage);
}

OUTLINED void store(const sequence *from, const lines *to, int64_t count, real scale, real *stage)
{
    move(true, to, *from, count, splat(scale), stage);
}
