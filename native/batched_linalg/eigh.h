/* The batched kernels of `eigh`, by two-sided Jacobi rotations, and of its gradient. */
#pragma once

#include "jacobi.h"
#include "ties.h"
#include "triangle.h"

/* `rotate`, where y and perhaps x are the mirror images of the entries that are meant. */
INLINE void rotate_mirrored(const rotation *by, number *x, bool x_too, number *y)
{
    number first = x_too ? conjugate_of(*x) : *x, second = conjugate_of(*y);
    rotate(by, &first, &second);
    *x = x_too ? conjugate_of(first) : first;
    *y = conjugate_of(second);
}

/* One Jacobi sweep on the lower triangle of a, which is normalised. Returns whether it rotated
 * anything. */
INLINE bool sweep_hermitian(matrix a, matrix vectors, int n)
{
    bool rotated = false;
    for (int round = 0; round < n; round++) {
        rotation rotations[HG_MAX_JACOBI_ORDER / 2];
        int count = 0;
        for (int p = 0; p < n; p++) {
            const int q = partner(p, round, n);
            if (q <= p)
                continue;
            const vec pp = real_part(AT(a, p, p)), qq = real_part(AT(a, q, q));
            const number qp = AT(a, q, p);
            /* The threshold is relative to the diagonal, for the sake of small eigenvalues. Its
             * floor keeps the squares from underflowing. */
            const vec negligible = add_product(splat(LIMIT(MIN) / EPSILON), magnitude(pp * qq),
                                               splat(EPSILON * EPSILON / 4));
            const mask active = square_of(qp) > negligible;
            if (!any(active))
                continue;
            const rotation by = rotations[count++] = rotation_for(p, q, pp, qq, qp, active);
            AT(a, p, p) = from_real(plus_inner(pp, negative(by.tangent), qp));
            AT(a, q, q) = from_real(plus_inner(qq, by.tangent, qp));
            AT(a, q, p) = either(active, NOUGHT, qp);
        }
        for (int i = 0; i < count; i++) {
            const rotation by = rotations[i];
            for (int k = 0; k < by.p; k++)
                rotate_mirrored(&by, &AT(a, by.p, k), true, &AT(a, by.q, k));
            for (int k = by.p + 1; k < by.q; k++)
                rotate_mirrored(&by, &AT(a, k, by.p), false, &AT(a, by.q, k));
            for (int k = by.q + 1; k < n; k++)
                rotate(&by, &AT(a, k, by.p), &AT(a, k, by.q));
            rotate_rows(&by, vectors, n);
        }
        rotated |= count > 0;
    }
    return rotated;
}

KERNEL(eigh, n)
{
    enum { A, VALUES, VECTORS };
    MATRIX(a, n, n);
    MATRIX(vectors, n, n);
    REALS(values, n);
    vec undo;
    if (block->options & HG_LOWER)
        load(a, &block->slots[A], n, n);
    else
        load_adjoint(a, &block->slots[A], n);
    mirror_lower(a, n);
    if (!normalise(a, n, n, &undo))
        return false;
    set_diagonal_matrix(vectors, 1, n, n);
    for (int sweeps = 0; sweep_hermitian(a, vectors, n); sweeps++) {
        if (sweeps == MAX_SWEEPS)
            return false;
    }
    for (int i = 0; i < n; i++)
        values[i] = real_part(AT(a, i, i)) * undo + 0; /* the sum turns -0 into +0 */
    sort_rows(values, false, vectors, n, n);
    fix_signs(vectors, n, n, vectors, n);
    store_reals(&block->slots[VALUES], values, n); /* an overflow is inf, as from LAPACK */
    return store(&block->slots[VECTORS], transposed(vectors), n, n);
}

/* The gradient is v (diag(gw) + skew(v^H gv) / gaps) v^H. */
KERNEL(eigh_gradient, n)
{
    enum { A, VALUES, VECTORS, TO_VALUES, TO_VECTORS, TO_A };
    INPUT_TO_CONJUGATE(vectors, &block->slots[VECTORS], n, n);
    MATRIX(inner, n, n);
    MATRIX(work, n, n);
    REALS(values, n);
    REALS(to_values, n);
    load_reals(to_values, &block->slots[TO_VALUES], n);
    if (block->slots[TO_VECTORS].present) {
        load_reals(values, &block->slots[VALUES], n);
        load(work, &block->slots[TO_VECTORS], n, n);
        const vec width = tie_width(block, values, n);
        if (meets_tie(work, n, values, n, width, NO_FLOOR))
            return false;
        multiply_adjoint_by(inner, SET, vectors, work, n, n, n);
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < i; j++) {
                const number turning = scaled(asymmetry(inner, i, j), splat(0.5f));
                AT(inner, i, j) = over_gap(turning, values[j] - values[i], width);
                AT(inner, j, i) = conjugate_of(AT(inner, i, j));
            }
            AT(inner, i, i) = from_real(to_values[i]);
        }
        multiply(work, SET, vectors, inner, n, n, n);
    } else {
        EACH_ENTRY(n, n)
            AT(work, i, j) = scaled(AT(vectors, i, j), to_values[j]);
    }
    multiply_triangles(inner, SET, work, transposed(conjugate(vectors, n, n)), n, n, n,
                       LOWER_RESULT);
    mirror_lower(inner, n);
    fold_unless_hermitian(inner, block, block->options & HG_LOWER, work, n);
    return store(&block->slots[TO_A], inner, n, n);
}
