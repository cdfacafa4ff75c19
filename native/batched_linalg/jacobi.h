/* What the forward kernels of eigh and svd share: Jacobi rotations, and the sorting and signs of
 * the vectors. The vectors are stored as rows here. */
#pragma once

#include "algebra.h"

enum { MAX_SWEEPS = 60 }; /* convergence is quadratic, and takes about ten at most */

typedef struct {
    int p, q; /* p < q */
    vec cosine;
    number sine, tangent;
} rotation;

/* The index that p is paired with in a round. A sweep has n rounds. The pairs of a round are
 * disjoint, so the processor can overlap the square roots and divisions of their rotations. */
INLINE int partner(int p, int round, int n) { return round >= p ? round - p : round - p + n; }

INLINE vec square_of(number x) { return real_part(times(conjugate_of(x), x)); }

/* The smaller rotation that makes [[pp, conj(qp)], [qp, qq]] diagonal. Lanes that are not `active`
 * get exactly the identity, so that a member's result does not depend on how many sweeps the others
 * need. */
INLINE rotation rotation_for(int p, int q, vec pp, vec qq, number qp, mask active)
{
    const vec gap = qq - pp;
    const number rise = either(active, scaled(qp, negated_where(gap < 0, splat(2))), NOUGHT);
    const vec run =
        choose(active, magnitude(gap) + root(add_product(square_of(rise), gap, gap)), splat(1));
    const vec length = root(add_product(square_of(rise), run, run));
    return (rotation){p, q, run / length, over(rise, length), over(rise, run)};
}

/* Rotates a pair of entries, from the vectors p and q or from those columns of the matrix. */
INLINE void rotate(const rotation *by, number *x, number *y)
{
    const number old_x = *x, old_y = *y;
    *x = minus_product(scaled(old_x, by->cosine), by->sine, old_y);
    *y = plus_product(scaled(old_y, by->cosine), conjugate_of(by->sine), old_x);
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
    EACH_ENTRY(rows, columns) {
        AT(m, i, j) = scaled(AT(m, i, j), by.down);
        is_bad |= is_not_finite(size_of(AT(m, i, j)));
    }
    *undo = by.up;
    return !any(is_bad);
}

/* A stable sort of the values, and of the rows of m with them. */
INLINE void sort_rows(vec *values, bool descending, matrix m, int n, int columns)
{
    for (int end = 1; end < n; end++) {
        for (int i = end; i > 0; i--) {
            const vec first = values[i - 1], second = values[i];
            const mask swaps = descending ? first < second : first > second;
            values[i - 1] = choose(swaps, second, first);
            values[i] = choose(swaps, first, second);
            swap_rows_where(swaps, m, i - 1, i, columns);
        }
    }
}

/* Negates each real row of m where that row of `judged` breaks the sign rule of HG_NEARLY_LARGEST.
 * Identity rotations can flip a zero, so zeros become +0. */
INLINE void fix_signs(matrix m, int n, int columns, matrix judged, int judged_columns)
{
    for (int i = 0; i < n; i++) {
        const vec largest = largest_entry(corner(judged, i, 0), 1, judged_columns);
        vec anchor = ZERO;
        for (int j = judged_columns - 1; j >= 0; j--) {
            const vec entry = real_part(AT(judged, i, j));
            anchor = choose(magnitude(entry) >= largest * (real)HG_NEARLY_LARGEST, entry, anchor);
        }
        for (int j = 0; j < columns; j++)
            AT(m, i, j) = plus(scaled(AT(m, i, j), negated_where(anchor < 0, splat(1))), NOUGHT);
    }
}
