/* What ops that read one triangle share. Their gradients are as in linalg/_triangle.py. */
#ifndef HG_SMALL_TRIANGLE_H
#define HG_SMALL_TRIANGLE_H

#include "transfer.h"

/* At least the lower triangle. For larger orders, moving whole rows is quicker. */
INLINE void load_lower(matrix m, const hg_members *from, int n)
{
    if (n > 4) {
        load(m, from, n, n);
        return;
    }
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++)
            AT(m, i, j) = load_entry(from, i, j);
    }
}

OUTLINED void fold_asymmetric_members(matrix gradient, matrix a, real epsilon, int n)
{
    const real relative = (real)cbrt((double)epsilon * epsilon);
    const vec floor = largest_entry(a, n, n) * (32 * epsilon);
    mask is_symmetric = ~is_not_finite(floor);
    for (int i = 1; i < n; i++) {
        for (int j = 0; j < i; j++) {
            vec scale = root(magnitude(AT(a, i, i))) * root(magnitude(AT(a, j, j)));
            is_symmetric &= magnitude(AT(a, i, j) - AT(a, j, i)) <= scale * relative + floor;
        }
    }
    for (int i = 1; i < n; i++) {
        for (int j = 0; j < i; j++) {
            AT(gradient, i, j) *= choose(is_symmetric, splat(1), splat(2));
            AT(gradient, j, i) = zeroed_where(~is_symmetric, AT(gradient, j, i));
        }
    }
}

/* Moves a symmetric gradient into the triangle that was read, for the members of the op's first
 * input that are not symmetric to rounding. `a` is scratch. */
INLINE void fold_unless_symmetric(matrix gradient, const hg_block *block, bool lower, matrix a,
                                  int n)
{
    const hg_members *input = &block->slots[0];
    const real margin = 32 * input_epsilon(block);
    mask differs = NOWHERE;
    for (int i = 1; i < n; i++) {
        for (int j = 0; j < i; j++) {
            vec entry = load_entry(input, i, j), gap = entry - load_entry(input, j, i);
            differs |= ~(magnitude(gap) <= smaller(magnitude(entry), splat(LIMIT(MAX))) * margin);
        }
    }
    if (any(differs)) {
        load(a, input, n, n);
        fold_asymmetric_members(transposed_if(!lower, gradient), a, input_epsilon(block), n);
    }
}

#endif
