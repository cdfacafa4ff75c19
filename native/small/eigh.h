/* Symmetric eigenproblems by two-sided Jacobi rotations. */
#ifndef HG_SMALL_EIGH_H
#define HG_SMALL_EIGH_H

#include "spectra.h"
#include "triangle.h"

/* Works on the lower triangle of a, which is normalised. Returns whether it rotated anything. */
INLINE bool sweep_symmetric(matrix a, matrix vectors, int n)
{
    bool rotated = false;
    for (int round = 0; round < n; round++) {
        rotation rotations[HG_MAX_ORDER / 2];
        int count = 0;
        for (int p = 0; p < n; p++) {
            const int q = partner(p, round, n);
            if (q <= p)
                continue;
            const vec pp = AT(a, p, p), qq = AT(a, q, q), pq = AT(a, q, p);
            /* Relative to the diagonal, for the sake of small eigenvalues, until squares fail. */
            const vec negligible = add_product(splat(LIMIT(MIN) / EPSILON), magnitude(pp * qq),
                                               splat(EPSILON * EPSILON / 4));
            const mask active = pq * pq > negligible;
            if (!any(active))
                continue;
            const rotation by = rotations[count++] = rotation_for(p, q, pp, qq, pq, active);
            AT(a, p, p) = subtract_product(pp, by.tangent, pq);
            AT(a, q, q) = add_product(qq, by.tangent, pq);
            AT(a, q, p) = zeroed_where(active, pq);
        }
        for (int i = 0; i < count; i++) {
            const rotation by = rotations[i];
            for (int k = 0; k < by.p; k++)
                rotate(&by, &AT(a, by.p, k), &AT(a, by.q, k));
            for (int k = by.p + 1; k < by.q; k++)
                rotate(&by, &AT(a, k, by.p), &AT(a, by.q, k));
            for (int k = by.q + 1; k < n; k++)
                rotate(&by, &AT(a, k, by.p), &AT(a, k, by.q));
            rotate_rows(&by, vectors, n);
        }
        rotated |= count > 0;
    }
    return rotated;
}

INLINE bool eigh(const hg_block *block, int n, int columns)
{
    enum { A, VALUES, VECTORS };
    if (!block->in_long_stack)
        return false;
    MATRIX(a, n);
    MATRIX(vectors, n);
    vec values[HG_MAX_ORDER], undo;
    load(transposed_if(!(block->options & HG_LOWER), a), &block->slots[A], n, n);
    mirror_lower(a, n);
    if (!normalise(a, n, n, &undo))
        return false;
    set_diagonal_matrix(vectors, 1, n, n);
    for (int sweeps = 0; sweep_symmetric(a, vectors, n); sweeps++) {
        if (sweeps == MAX_SWEEPS)
            return false;
    }
    for (int i = 0; i < n; i++)
        values[i] = AT(a, i, i) * undo + 0;
    sort_rows(values, false, vectors, n, n);
    fix_signs(vectors, n, n, vectors, n);
    store(&block->slots[VALUES], as_row(values), 1, n); /* an overflow is inf, as from LAPACK */
    return store(&block->slots[VECTORS], transposed(vectors), n, columns);
}

/* v (diag(gw) + skew(v^T gv) / gaps) v^T */
INLINE bool eigh_gradient(const hg_block *block, int n, int columns)
{
    enum { A, VALUES, VECTORS, TO_VALUES, TO_VECTORS, TO_A };
    MATRIX(vectors, n);
    MATRIX(inner, n);
    MATRIX(work, n);
    vec values[HG_MAX_ORDER], to_values[HG_MAX_ORDER];
    load(vectors, &block->slots[VECTORS], n, n);
    load(as_row(to_values), &block->slots[TO_VALUES], 1, n);
    if (block->slots[TO_VECTORS].present) {
        load(as_row(values), &block->slots[VALUES], 1, n);
        load(work, &block->slots[TO_VECTORS], n, n);
        const vec width = tie_width(block, values, n);
        if (meets_tie(work, n, values, n, width, NO_FLOOR))
            return false;
        multiply(inner, SET, transposed(vectors), work, n, n, n);
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < i; j++) {
                vec turning = (AT(inner, i, j) - AT(inner, j, i)) * 0.5f;
                AT(inner, i, j) = AT(inner, j, i) = over_gap(turning, values[j] - values[i], width);
            }
            AT(inner, i, i) = to_values[i];
        }
        multiply(work, SET, vectors, inner, n, n, n);
    } else {
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < n; j++)
                AT(work, i, j) = AT(vectors, i, j) * to_values[j];
        }
    }
    multiply(inner, SET, work, transposed(vectors), n, n, n);
    symmetrise(inner, 0.5f, n);
    fold_unless_symmetric(inner, block, block->options & HG_LOWER, work, n);
    return store(&block->slots[TO_A], inner, n, columns);
}

#endif
