/* The batched kernels of `det` and `slogdet`, from LU factors, and of det's first two
 * derivatives. */
#pragma once

#include "lu.h"

/* The determinant is fraction * 2^exponent. The exponent is 0 unless the range requires one. */
typedef struct {
    number fraction;
    mask exponent;
} determinant;

INLINE number signed_pivot(const hg_block *block, int k)
{
    const number pivot = load_entry(&block->slots[LU_INPUT], k, k);
    return either(load_pivot(&block->slots[PIVOTS_INPUT], k) != (real)k, negative(pivot), pivot);
}

INLINE number near_one(number x, mask *exponent)
{
    const scaling by = scaling_for(size_of(x));
    *exponent += ((mask)by.up - (mask)splat(1)) >> (LIMIT(MANT_DIG) - 1);
    return scaled(x, by.down);
}

OUTLINED void keep_in_range(determinant *value, mask where, const hg_block *block)
{
    number fraction = from_real(splat(1));
    mask exponent = NOWHERE;
    for (int k = 0; k < block->rows; k++)
        fraction =
            near_one(times(fraction, near_one(signed_pivot(block, k), &exponent)), &exponent);
    *value = (determinant){either(where, fraction, value->fraction), exponent & where};
}

INLINE determinant multiply_pivots(const hg_block *block, int n)
{
    determinant value = {from_real(splat(1)), NOWHERE};
    mask left_range = NOWHERE;
    for (int k = 0; k < n; k++) {
        value.fraction = times(value.fraction, signed_pivot(block, k));
        const vec size = size_of(value.fraction);
        left_range |= is_not_finite(size) | (size < LIMIT(MIN));
    }
    if (any(left_range))
        keep_in_range(&value, left_range, block);
    return value;
}

INLINE number determinant_of(const hg_block *block, int n)
{
    const determinant value = multiply_pivots(block, n);
    if (!any(value.exponent != 0))
        return value.fraction;
    vec re = real_part(value.fraction), im = imaginary_part(value.fraction);
    for (int lane = 0; lane < LANES; lane++) {
        re[lane] = (real)ldexp(re[lane], (int)value.exponent[lane]);
        im[lane] = (real)ldexp(im[lane], (int)value.exponent[lane]);
    }
    return from_parts(re, im);
}

KERNEL(det, n)
{
    number value = determinant_of(block, n);
    return store(&block->slots[AFTER_LU_INPUTS], as_row(&value), 1, 1);
}

/* A singular member has the sign 0 and the logarithm -inf. */
KERNEL(slogdet, n)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM };
    const double log_of_two = 0.693147180559945309417;
    const determinant value = multiply_pivots(block, n);
    const vec size = modulus(value.fraction);
    number sign = either(size == 0, NOUGHT, over(value.fraction, size));
    for (int lane = 0; lane < block->count; lane++) {
        double logarithm = log(size[lane]) + (double)value.exponent[lane] * log_of_two;
        *(real *)block->slots[LOGARITHM].at[lane] = (real)logarithm;
    }
    return store(&block->slots[SIGN], as_row(&sign), 1, 1);
}

INLINE void multiply_entries(matrix m, number factor, int n)
{
    EACH_IN_MEMORY_ORDER(m, n, n, *entry = times(*entry, factor));
}

KERNEL(slogdet_gradient, n)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM, TO_SIGN, TO_LOGARITHM, TO_A };
    vec stretch, turn = ZERO;
    load_reals(&stretch, &block->slots[TO_LOGARITHM], 1);
    if (IS_COMPLEX && block->slots[TO_SIGN].present)
        turn = imaginary_part(times(load_entry(&block->slots[TO_SIGN], 0, 0),
                                    conjugate_of(load_entry(&block->slots[SIGN], 0, 0))));
    MATRIX_BY_COLUMNS(inverse, n, n);
    invert(inverse, block, room, n);
    multiply_entries(conjugate(inverse, n, n), from_parts(stretch, turn), n);
    return store(&block->slots[TO_A], transposed(inverse), n, n);
}

/* The determinant times the inverse is accurate as long as both are in range. */
INLINE bool find_cofactors(matrix m, number value, const hg_block *block, number *room, int n)
{
    if (any(size_of(value) < LIMIT(MIN)))
        return false;
    invert(transposed(m), block, room, n);
    multiply_entries(m, value, n);
    return true;
}

KERNEL(det_gradient, n)
{
    enum { DET = AFTER_LU_INPUTS, TO_DET, TO_A };
    MATRIX(m, n, n);
    if (!find_cofactors(m, load_entry(&block->slots[DET], 0, 0), block, room, n))
        return false;
    multiply_entries(conjugate(m, n, n), load_entry(&block->slots[TO_DET], 0, 0), n);
    return store(&block->slots[TO_A], m, n, n);
}

KERNEL(cofactors, n)
{
    MATRIX(m, n, n);
    return find_cofactors(m, determinant_of(block, n), block, room, n) &&
           store(&block->slots[AFTER_LU_INPUTS], m, n, n);
}

/* ---- The directional derivative ("slope") of the cofactors ----
 * It is a sum of minors that lack two rows and two columns, and so is right at singular matrices
 * too. Above order 4, those would be less accurate than the callback's svd. */

enum { MAX_ORDER_BY_MINORS = 4 };

/* The index at position `place` once the indices i and k > i have been removed. */
INLINE int skipping(int place, int i, int k) { return place + (place >= i) + (place + 1 >= k); }

INLINE number second_minor(matrix a, int n, int i, int k, int j, int l)
{
#define LEFT(row, column) AT(a, skipping(row, i, k), skipping(column, j, l))
    return n == 2   ? from_real(splat(1))
           : n == 3 ? LEFT(0, 0)
                    : minus_product(times(LEFT(0, 0), LEFT(1, 1)), LEFT(0, 1), LEFT(1, 0));
#undef LEFT
}

INLINE bool store_cofactor_slope(const hg_members *to, const hg_members *from,
                                 const hg_members *direction, bool is_adjoint, number *room, int n)
{
    if (n > MAX_ORDER_BY_MINORS)
        return false;
    MATRIX(a, n, n);
    MATRIX(e, n, n);
    MATRIX(slope, n, n);
    load(a, from, n, n);
    load(e, direction, n, n);
    if (is_adjoint)
        conjugate(a, n, n);
    set_diagonal_matrix(slope, 0, n, n);
    for (int k = 1; k < n; k++) {
        for (int l = 1; l < n; l++) {
            EACH_ENTRY(k, l) {
                const number minor = second_minor(a, n, i, k, j, l);
                const number term = (i + j + k + l) % 2 ? negative(minor) : minor;
                AT(slope, i, j) = plus_product(AT(slope, i, j), term, AT(e, k, l));
                AT(slope, k, l) = plus_product(AT(slope, k, l), term, AT(e, i, j));
                AT(slope, i, l) = minus_product(AT(slope, i, l), term, AT(e, k, j));
                AT(slope, k, j) = minus_product(AT(slope, k, j), term, AT(e, i, l));
            }
        }
    }
    return store(to, slope, n, n);
}

KERNEL(cofactors_gradient, n)
{
    enum { A, COFACTORS = AFTER_LU_INPUTS, TO_COFACTORS, TO_A };
    const hg_members *slots = block->slots;
    return store_cofactor_slope(&slots[TO_A], &slots[A], &slots[TO_COFACTORS], true, room, n);
}

KERNEL(cofactor_slope, n)
{
    enum { A, DIRECTION, SLOPE };
    const hg_members *slots = block->slots;
    return store_cofactor_slope(&slots[SLOPE], &slots[A], &slots[DIRECTION], false, room, n);
}

/* Only the gradient of the direction. That of the matrix is a third derivative, and is declined. */
KERNEL(cofactor_slope_gradient, n)
{
    enum { A, DIRECTION, SLOPE, TO_SLOPE, TO_A, TO_DIRECTION };
    const hg_members *slots = block->slots;
    return !slots[TO_A].present &&
           store_cofactor_slope(&slots[TO_DIRECTION], &slots[A], &slots[TO_SLOPE], true, room, n);
}
