/* What eigh and svd share: Jacobi rotations, the order and signs of vectors, and ties.
 * Vectors are the rows of their matrices here. */
#ifndef HG_SMALL_SPECTRA_H
#define HG_SMALL_SPECTRA_H

#include "transfer.h"

enum { MAX_SWEEPS = 60 }; /* convergence is quadratic, and takes about ten at most */

typedef struct {
    int p, q; /* p < q */
    vec cosine, sine, tangent;
} rotation;

/* A sweep has n rounds. The pairs of a round are disjoint, so the processor can overlap the
 * square roots and divisions of their rotations. */
INLINE int partner(int p, int round, int n) { return round >= p ? round - p : round - p + n; }

/* The smaller rotation that makes [[pp, pq], [pq, qq]] diagonal. Lanes that are not `active` get
 * exactly the identity, so that a member does not notice how long its neighbours take. */
INLINE rotation rotation_for(int p, int q, vec pp, vec qq, vec pq, mask active)
{
    vec gap = qq - pp, rise = zeroed_where(~active, negated_where(gap < 0, pq + pq));
    vec run = magnitude(gap) + root(add_product(rise * rise, gap, gap));
    run = choose(active, run, splat(1));
    vec length = root(add_product(rise * rise, run, run));
    return (rotation){p, q, run / length, rise / length, rise / run};
}

INLINE void rotate(const rotation *by, vec *x, vec *y)
{
    vec old_x = *x, old_y = *y;
    *x = subtract_product(by->cosine * old_x, by->sine, old_y);
    *y = add_product(by->cosine * old_y, by->sine, old_x);
}

INLINE void rotate_rows(const rotation *by, matrix m, int columns)
{
    for (int j = 0; j < columns; j++)
        rotate(by, &AT(m, by->p, j), &AT(m, by->q, j));
}

/* Scales m so that its largest entry is near 1. False if it is not finite. */
INLINE bool normalise(matrix m, int rows, int columns, vec *undo)
{
    const scaling by = scaling_for(largest_entry(m, rows, columns));
    mask is_bad = NOWHERE;
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++)
            is_bad |= is_not_finite(AT(m, i, j) *= by.down);
    }
    *undo = by.up;
    return !any(is_bad);
}

/* A stable sort of the values, and of the rows of m with them. */
INLINE void sort_rows(vec *values, bool descending, matrix m, int n, int columns)
{
    for (int end = 1; end < n; end++) {
        for (int i = end; i > 0; i--) {
            mask swaps = descending ? values[i - 1] < values[i] : values[i - 1] > values[i];
            swap_where(swaps, &values[i - 1], &values[i]);
            swap_rows_where(swaps, m, i - 1, i, columns);
        }
    }
}

/* The sign rule: negates each row of m unless, in that row of `judged`, the first of the entries
 * of largest magnitude is positive. Identity rotations can flip a zero, so zeros become +0. */
INLINE void fix_signs(matrix m, int n, int columns, matrix judged, int judged_columns)
{
    for (int i = 0; i < n; i++) {
        vec anchor = AT(judged, i, 0);
        for (int j = 1; j < judged_columns; j++) {
            vec entry = AT(judged, i, j);
            anchor = choose(magnitude(entry) > magnitude(anchor), entry, anchor);
        }
        for (int j = 0; j < columns; j++)
            AT(m, i, j) = negated_where(anchor < 0, AT(m, i, j)) + 0;
    }
}

/* Values this close tie, as in gaps_between of linalg/_degenerate.py. */
INLINE vec tie_width(const hg_block *block, vec *values, int n)
{
    return largest_entry(as_row(values), 1, n) * (real)(is_single(block) ? 1e-5 : 1e-8);
}

/* Whether a cotangent reaches a vector whose value ties or is at most `floor`, which the callback
 * must warn of. The vectors are the columns here. */
INLINE bool meets_tie(matrix cotangent, int length, vec *values, int n, vec width, vec floor)
{
    for (int j = 0; j < n; j++) {
        mask is_tied = values[j] <= floor;
        if (j > 0) /* the values are sorted */
            is_tied |= magnitude(values[j] - values[j - 1]) <= width;
        if (j + 1 < n)
            is_tied |= magnitude(values[j] - values[j + 1]) <= width;
        for (int i = 0; any(is_tied) && i < length; i++) {
            if (any(is_tied & (AT(cotangent, i, j) != 0)))
                return true;
        }
    }
    return false;
}

#define NO_FLOOR splat(-INFINITY)

INLINE vec over_gap(vec x, vec gap, vec width)
{
    return x / choose(magnitude(gap) <= width, splat(INFINITY), gap);
}

#endif
