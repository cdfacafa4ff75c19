/* Values that tie, for the gradients of eigh and svd. See linalg/_degenerate.py. */
#ifndef HG_SMALL_TIES_H
#define HG_SMALL_TIES_H

#include "algebra.h"

/* Sorted values this close tie. */
INLINE vec tie_width(const hg_block *block, const vec *values, int n)
{
    const vec largest = larger(magnitude(values[0]), magnitude(values[n - 1]));
    return largest * (real)(is_single(block) ? 1e-5 : 1e-8);
}

/* Whether a cotangent reaches a vector whose value ties or is at most `floor`, which the callback
 * must warn of. The vectors are the columns here. */
INLINE bool meets_tie(matrix cotangent, int length, const vec *values, int n, vec width, vec floor)
{
    for (int j = 0; j < n; j++) {
        mask is_tied = values[j] <= floor;
        if (j > 0)
            is_tied |= magnitude(values[j] - values[j - 1]) <= width;
        if (j + 1 < n)
            is_tied |= magnitude(values[j] - values[j + 1]) <= width;
        for (int i = 0; any(is_tied) && i < length; i++) {
            if (any(is_tied & (size_of(AT(cotangent, i, j)) != 0)))
                return true;
        }
    }
    return false;
}

#define NO_FLOOR splat(-INFINITY)

INLINE number over_gap(number x, vec gap, vec width)
{
    return over(x, choose(magnitude(gap) <= width, splat(INFINITY), gap));
}

/* A recorded rule passes its derivatives through this op, whose callback warns of ties. */
enum { NOTED_INPUT, TIE_FLAGS, NOTED_OUTPUT, TO_NOTED_OUTPUT, TO_NOTED_INPUT };

INLINE bool copy_unless_tied(const hg_block *block, int from, int to, number *room, int rows,
                             int columns)
{
    const hg_members *ties = &block->slots[TIE_FLAGS];
    for (int lane = 0; lane < LANES; lane++) {
        for (int j = 0; j < ties->columns; j++)
            if (*(const bool *)(ties->at[lane] + j * ties->across))
                return false;
    }
    MATRIX(m, rows, columns);
    load(m, &block->slots[from], rows, columns);
    return store(&block->slots[to], m, rows, columns);
}

KERNEL(note_ties, rows)
{
    return copy_unless_tied(block, NOTED_INPUT, NOTED_OUTPUT, room, rows, columns);
}

KERNEL(note_ties_gradient, rows)
{
    return copy_unless_tied(block, TO_NOTED_OUTPUT, TO_NOTED_INPUT, room, rows, columns);
}

#endif
