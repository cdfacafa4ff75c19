/* Detects eigenvalues and singular values that may be tied, for the gradients of eigh and svd. The
 * kernels decline where such values matter, and linalg/_ties.py then judges whether they do tie. */
#pragma once

#include "../base/alarms.h"
#include "algebra.h"

INLINE vec largest_value(const vec *sorted, int n)
{
    return larger(magnitude(sorted[0]), magnitude(sorted[n - 1]));
}

/* Sorted values that are further apart than this neither tie, nor both count as zero. */
INLINE vec tie_width(const hg_block *block, const vec *values, int n)
{
    const real close = is_single(block) ? 1e-5 : 1e-8;
    const real zero = greater(block->rows, block->columns) * input_epsilon(block);
    return largest_value(values, n) * (close > zero ? close : zero);
}

/* Whether a cotangent reaches a vector whose value may tie or is at most `floor`, which the
 * callback must look at. The vectors are the columns here. A cotangent of zero over a gap of zero
 * raises the alarm, since that zero may move with the inputs. */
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
        hg_raise_alarm(HG_NOT_FINITE, any(is_tied));
    }
    return false;
}

#define NO_FLOOR splat(-INFINITY)

INLINE number over_gap(number x, vec gap, vec width)
{
    return over(x, choose(magnitude(gap) <= width, splat(INFINITY), gap));
}

/* Gives every value the largest as its scale. Declines if two values are close, or the last is
 * close to zero. */
KERNEL(tie_scales, rows)
{
    enum { A, VALUES, LEFT, RIGHT, SCALES };
    const int k = lesser(rows, columns);
    REALS(values, k);
    load_reals(values, &block->slots[VALUES], k);
    const vec largest = largest_value(values, k), width = tie_width(block, values, k);
    mask is_close = magnitude(values[k - 1]) <= width;
    for (int j = 1; j < k; j++)
        is_close |= magnitude(values[j] - values[j - 1]) <= width;
    for (int j = 0; j < k; j++)
        values[j] = largest;
    store_reals(&block->slots[SCALES], values, k);
    return !any(is_close);
}

/* The slots of note_ties. A recorded rule passes its derivatives through this op, whose callback
 * raises the alarm at ties. */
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
