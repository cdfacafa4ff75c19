/* The batched kernels of the thin svd and of its gradient. One-sided Jacobi rotations make the k
 * vectors along the matrix's longer side orthogonal. Each vector shares a row of scratch with its
 * singular vector of the shorter side, so that one rotation turns both. */
#pragma once

#include "jacobi.h"
#include "ties.h"
#include "triangle.h"

/* The matrix is scaled to 1 / EPSILON. Vectors whose squared norm is then below this lie far under
 * its rounding errors, and fourth powers of the others stay in range, in float32 too. */
#define NEGLIGIBLE_SQUARE EPSILON

INLINE bool sweep_one_sided(matrix pairs, int k, int length)
{
    bool rotated = false;
    for (int round = 0; round < k; round++) {
        rotation rotations[HG_MAX_JACOBI_ORDER / 2];
        int count = 0;
        for (int p = 0; p < k; p++) {
            const int q = partner(p, round, k);
            if (q <= p)
                continue;
            vec pp = ZERO, qq = ZERO;
            number qp = NOUGHT;
            for (int j = 0; j < length; j++) {
                pp = plus_inner(pp, AT(pairs, p, j), AT(pairs, p, j));
                qq = plus_inner(qq, AT(pairs, q, j), AT(pairs, q, j));
                qp = plus_product(qp, AT(pairs, p, j), conjugate_of(AT(pairs, q, j)));
            }
            const mask active = (square_of(qp) > pp * qq * (2 * length * EPSILON * EPSILON)) &
                                (smaller(pp, qq) > NEGLIGIBLE_SQUARE);
            if (any(active))
                rotations[count++] = rotation_for(p, q, pp, qq, qp, active);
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
    const vec norm = root(squares_in_row(m, i, length));
    const vec divisor = choose(norm == 0, splat(1), norm);
    for (int j = 0; j < length; j++)
        AT(m, i, j) = over(AT(m, i, j), divisor);
    return norm * by.up;
}

OUTLINED void project_out_earlier(matrix m, int i, int length)
{
    for (int earlier = 0; earlier < i; earlier++) {
        number along = NOUGHT;
        for (int j = 0; j < length; j++)
            along = plus_product(along, AT(m, i, j), conjugate_of(AT(m, earlier, j)));
        for (int j = 0; j < length; j++)
            AT(m, i, j) = minus_product(AT(m, i, j), along, AT(m, earlier, j));
    }
}

/* Makes row i a unit vector orthogonal to the earlier rows. If little of it is left after that,
 * the axis that they cover least takes its place. */
OUTLINED void complete_basis_where(mask where, matrix m, int i, int length)
{
    number kept[HG_MAX_JACOBI_ORDER];
    vec least = splat(INFINITY), axis = ZERO;
    for (int j = 0; j < length; j++) {
        const vec covered = squares_in_row(transposed(m), j, i);
        axis = choose(covered < least, splat(j), axis);
        least = smaller(covered, least);
        kept[j] = AT(m, i, j);
    }
    project_out_earlier(m, i, length);
    const mask is_lost = squares_in_row(m, i, length) < 0.25f;
    for (int j = 0; j < length; j++)
        AT(m, i, j) =
            either(is_lost, from_real(only_where(axis == (real)j, splat(1))), AT(m, i, j));
    project_out_earlier(m, i, length);
    project_out_earlier(m, i, length); /* once leaves errors as large as the cancellation */
    make_unit(m, i, length);
    for (int j = 0; j < length; j++)
        AT(m, i, j) = either(where, AT(m, i, j), kept[j]);
}

KERNEL(svd, rows)
{
    enum { A, U, S, VH };
    const bool is_tall = rows >= columns;
    const int k = lesser(rows, columns), length = greater(rows, columns);
    MATRIX(pairs, k, length + k);
    REALS(values, k);
    const matrix partners = corner(pairs, 0, length);
    vec undo;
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
    conjugate(partners, k, k);
    const matrix u = transposed(is_tall ? pairs : partners), vh = is_tall ? partners : pairs;
    fix_signs(pairs, k, length + k, vh, columns);
    store_reals(&block->slots[S], values, k); /* an overflow is inf, as from LAPACK */
    if (block->options & HG_VALUES_ONLY)
        return true;
    return store(&block->slots[U], u, rows, k) && store(&block->slots[VH], vh, k, columns);
}

/* Splits the cotangent of a basis of k columns. Its part within the basis goes to `within`, and
 * what is left, over the singular values, stays. */
INLINE void split_cotangent(matrix basis, matrix cotangent, matrix within, const vec *values,
                            vec floor, int length, int k)
{
    multiply_adjoint_by(within, SET, basis, cotangent, k, length, k);
    if (length > k) {
        multiply(cotangent, SUBTRACT, basis, within, length, k, k);
        EACH_ENTRY(length, k)
            AT(cotangent, i, j) = over_gap(AT(cotangent, i, j), values[j], floor);
    }
}

/* Turns the parts within the two bases into the gradient between them, in place of the left one. */
INLINE void combine_turnings(matrix left, matrix right, const vec *values, const vec *to_values,
                             vec width, vec floor, int k)
{
    for (int i = 0; i < k; i++) {
        for (int j = 0; j < i + IS_COMPLEX; j++) {
            const number skew_left = asymmetry(left, i, j), skew_right = asymmetry(right, i, j);
            const vec sum = choose(values[j] <= floor, splat(INFINITY), values[j] + values[i]);
            const number together =
                over_gap(plus(skew_left, skew_right), values[j] - values[i], width);
            const number against = over(minus(skew_left, skew_right), sum);
            AT(left, j, i) = conjugate_of(scaled(minus(together, against), splat(0.5f)));
            AT(left, i, j) = scaled(plus(together, against), splat(0.5f));
        }
        AT(left, i, i) = from_parts(to_values[i], imaginary_part(AT(left, i, i)));
    }
}

/* The formula of svd_rule in linalg/_spectral.py, for a tall matrix: a wide one is transposed. */
KERNEL(svd_gradient, rows)
{
    enum { A, U, S, VH, TO_U, TO_S, TO_VH, TO_A };
    const hg_members *slots = block->slots;
    if (slots[U].columns != slots[VH].rows)
        return false;
    const bool is_tall = rows >= columns;
    const int k = lesser(rows, columns), length = greater(rows, columns);
    MATRIX(left, length, k);
    MATRIX(right, k, k);
    MATRIX(to_left, length, k);
    MATRIX(to_right, k, k);
    MATRIX(inner, k, k);
    MATRIX(within_right, k, k);
    REALS(values, k);
    REALS(to_values, k);
    load(is_tall ? left : right, &slots[U], rows, k);
    load(transposed(is_tall ? right : left), &slots[VH], k, columns);
    load_reals(to_values, &slots[TO_S], k);
    if (slots[TO_U].present || slots[TO_VH].present) {
        load_reals(values, &slots[S], k);
        load(is_tall ? to_left : to_right, &slots[TO_U], rows, k);
        load(transposed(is_tall ? to_right : to_left), &slots[TO_VH], k, columns);
        const vec width = tie_width(block, values, k);
        const vec floor = values[0] * (length * input_epsilon(block));
        /* A zero singular value ties with the complement, and leaves a complex phase open. */
        const vec left_floor = IS_COMPLEX || length > k ? floor : NO_FLOOR;
        if (meets_tie(to_left, length, values, k, width, left_floor) ||
            meets_tie(to_right, k, values, k, width, IS_COMPLEX ? floor : NO_FLOOR))
            return false;
        split_cotangent(left, to_left, inner, values, floor, length, k);
        /* Both were loaded without conjugation. */
        multiply(within_right, SET, transposed(right), conjugate(to_right, k, k), k, k, k);
        combine_turnings(inner, within_right, values, to_values, width, floor, k);
        multiply(to_left, length > k ? ADD : SET, left, inner, length, k, k);
    } else {
        EACH_ENTRY(length, k)
            AT(to_left, i, j) = scaled(AT(left, i, j), to_values[j]);
    }
    multiply(left, SET, to_left, transposed(right), length, k, k);
    return store(&slots[TO_A], transposed_if(!is_tall, left), rows, columns);
}
