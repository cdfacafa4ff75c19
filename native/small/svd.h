/* The thin svd by one-sided Jacobi rotations, which make the k vectors along the matrix's longer
 * side orthogonal. Each shares a row of scratch with its partner from the shorter side. */
#ifndef HG_SMALL_SVD_H
#define HG_SMALL_SVD_H

#include "spectra.h"

/* The matrix is scaled to 1 / EPSILON. Vectors whose squared norm is then below this lie far under
 * its rounding errors, and fourth powers of the others stay in range, in float32 too. */
#define NEGLIGIBLE_SQUARE EPSILON

INLINE bool sweep_one_sided(matrix pairs, int k, int length)
{
    bool rotated = false;
    for (int round = 0; round < k; round++) {
        rotation rotations[HG_MAX_ORDER / 2];
        int count = 0;
        for (int p = 0; p < k; p++) {
            const int q = partner(p, round, k);
            if (q <= p)
                continue;
            vec pp = ZERO, qq = ZERO, pq = ZERO;
            for (int j = 0; j < length; j++) {
                pp = add_product(pp, AT(pairs, p, j), AT(pairs, p, j));
                qq = add_product(qq, AT(pairs, q, j), AT(pairs, q, j));
                pq = add_product(pq, AT(pairs, p, j), AT(pairs, q, j));
            }
            const mask active = (pq * pq > pp * qq * (2 * length * EPSILON * EPSILON)) &
                                (smaller(pp, qq) > NEGLIGIBLE_SQUARE);
            if (any(active))
                rotations[count++] = rotation_for(p, q, pp, qq, pq, active);
        }
        for (int i = 0; i < count; i++) {
            const rotation by = rotations[i];
            rotate_rows(&by, pairs, length + k);
        }
        rotated |= count > 0;
    }
    return rotated;
}

/* Divides row i by its norm, unless that is zero, and returns the norm. */
INLINE vec make_unit(matrix m, int i, int length)
{
    const matrix row = corner(m, i, 0);
    const scaling by = scaling_for(largest_entry(row, 1, length));
    scale(row, by.down, 1, length);
    const vec norm = root(dot_rows(m, i, i, length)), divisor = choose(norm == 0, splat(1), norm);
    for (int j = 0; j < length; j++)
        AT(m, i, j) /= divisor;
    return norm * by.up;
}

OUTLINED void project_out_earlier(matrix m, int i, int length)
{
    for (int earlier = 0; earlier < i; earlier++) {
        const vec along = dot_rows(m, i, earlier, length);
        for (int j = 0; j < length; j++)
            AT(m, i, j) = subtract_product(AT(m, i, j), along, AT(m, earlier, j));
    }
}

/* Makes row i a unit vector orthogonal to the earlier rows. If little of it is left after that,
 * the axis that they cover least takes its place. */
OUTLINED void complete_basis_where(mask where, matrix m, int i, int length)
{
    vec kept[HG_MAX_ORDER], least = splat(INFINITY), axis = ZERO;
    for (int j = 0; j < length; j++) {
        const vec covered = dot_rows(transposed(m), j, j, i);
        axis = choose(covered < least, splat(j), axis);
        least = smaller(covered, least);
        kept[j] = AT(m, i, j);
    }
    project_out_earlier(m, i, length);
    const mask is_lost = dot_rows(m, i, i, length) < 0.25f;
    for (int j = 0; j < length; j++)
        AT(m, i, j) = choose(is_lost, zeroed_where(axis != (real)j, splat(1)), AT(m, i, j));
    project_out_earlier(m, i, length);
    project_out_earlier(m, i, length); /* once leaves errors as large as the cancellation */
    make_unit(m, i, length);
    for (int j = 0; j < length; j++)
        AT(m, i, j) = choose(where, AT(m, i, j), kept[j]);
}

INLINE bool is_thin(const hg_members *u, const hg_members *vh) { return u->columns == vh->rows; }

INLINE bool svd(const hg_block *block, int rows, int columns)
{
    enum { A, U, S, VH };
    if (!block->in_long_stack || !is_thin(&block->slots[U], &block->slots[VH]))
        return false;
    const bool is_tall = rows >= columns;
    const int k = lesser(rows, columns), length = greater(rows, columns);
    vec storage[2 * HG_MAX_ORDER * HG_MAX_ORDER], values[HG_MAX_ORDER], undo;
    const matrix pairs = {storage, length + k, 1}, partners = corner(pairs, 0, length);
    load(transposed_if(is_tall, pairs), &block->slots[A], rows, columns);
    if (!normalise(pairs, k, length, &undo))
        return false;
    scale(pairs, splat(1 / EPSILON), k, length);
    set_diagonal_matrix(partners, 1, k, k);
    for (int sweeps = 0; sweep_one_sided(pairs, k, length); sweeps++) {
        if (sweeps == MAX_SWEEPS)
            return false;
    }
    for (int i = 0; i < k; i++)
        values[i] = make_unit(pairs, i, length);
    sort_rows(values, true, pairs, k, length + k);
    for (int i = 0; i < k; i++) {
        const mask was_left_out = values[i] * values[i] <= 2 * NEGLIGIBLE_SQUARE;
        if (any(was_left_out))
            complete_basis_where(was_left_out, pairs, i, length);
        values[i] = values[i] * EPSILON * undo;
    }
    const matrix u = transposed(is_tall ? pairs : partners), vh = is_tall ? partners : pairs;
    fix_signs(pairs, k, length + k, vh, columns);
    store(&block->slots[S], as_row(values), 1, k); /* an overflow is inf, as from LAPACK */
    return store(&block->slots[U], u, rows, k) && store(&block->slots[VH], vh, k, columns);
}

/* Splits the cotangent of a basis of k columns. Its part within the basis goes to `within`, and
 * what is left, over the singular values, stays. False if the callback has to warn. */
INLINE bool split_cotangent(matrix basis, matrix cotangent, matrix within, vec *values, vec width,
                            vec floor, int length, int k)
{
    if (meets_tie(cotangent, length, values, k, width, length > k ? floor : NO_FLOOR))
        return false;
    multiply(within, SET, transposed(basis), cotangent, k, length, k);
    if (length > k) {
        multiply(cotangent, SUBTRACT, basis, within, length, k, k);
        for (int i = 0; i < length; i++) {
            for (int j = 0; j < k; j++)
                AT(cotangent, i, j) = over_gap(AT(cotangent, i, j), values[j], floor);
        }
    }
    return true;
}

/* The rule of _svd_rule in linalg/_spectral.py, for a tall matrix: a wide one is transposed. */
INLINE bool svd_gradient(const hg_block *block, int rows, int columns)
{
    enum { A, U, S, VH, TO_U, TO_S, TO_VH, TO_A };
    const hg_members *slots = block->slots;
    if (!is_thin(&slots[U], &slots[VH]))
        return false;
    const bool is_tall = rows >= columns;
    const int k = lesser(rows, columns), length = greater(rows, columns);
    MATRIX(left, k);
    MATRIX(right, k);
    MATRIX(to_left, k);
    MATRIX(to_right, k);
    MATRIX(inner, k);
    MATRIX(within_right, k);
    vec values[HG_MAX_ORDER], to_values[HG_MAX_ORDER];
    load(is_tall ? left : right, &slots[U], rows, k);
    load(transposed(is_tall ? right : left), &slots[VH], k, columns);
    load(as_row(to_values), &slots[TO_S], 1, k);
    if (slots[TO_U].present || slots[TO_VH].present) {
        load(as_row(values), &slots[S], 1, k);
        load(is_tall ? to_left : to_right, &slots[TO_U], rows, k);
        load(transposed(is_tall ? to_right : to_left), &slots[TO_VH], k, columns);
        const vec width = tie_width(block, values, k);
        const vec floor = values[0] * (length * input_epsilon(block));
        if (!split_cotangent(left, to_left, inner, values, width, floor, length, k) ||
            !split_cotangent(right, to_right, within_right, values, width, floor, k, k))
            return false;
        for (int i = 0; i < k; i++) {
            for (int j = 0; j < i; j++) {
                vec skew_left = AT(inner, i, j) - AT(inner, j, i);
                vec skew_right = AT(within_right, i, j) - AT(within_right, j, i);
                vec sum = choose(values[j] <= floor, splat(INFINITY), values[j] + values[i]);
                vec together = over_gap(skew_left + skew_right, values[j] - values[i], width);
                vec against = (skew_left - skew_right) / sum;
                AT(inner, i, j) = (together + against) * 0.5f;
                AT(inner, j, i) = (together - against) * 0.5f;
            }
            AT(inner, i, i) = to_values[i];
        }
        multiply(to_left, length > k ? ADD : SET, left, inner, length, k, k);
    } else {
        for (int i = 0; i < length; i++) {
            for (int j = 0; j < k; j++)
                AT(to_left, i, j) = AT(left, i, j) * to_values[j];
        }
    }
    multiply(left, SET, to_left, transposed(right), length, k, k);
    return store(&slots[TO_A], transposed_if(!is_tall, left), rows, columns);
}

#endif
