/* det and slogdet, from the LU factors. */
#ifndef HG_SMALL_DETERMINANTS_H
#define HG_SMALL_DETERMINANTS_H

#include "lu.h"

/* The determinant is fraction * 2^exponent. The exponent is 0 unless the range requires one. */
typedef struct {
    vec fraction;
    int exponents[LANES];
} determinant;

OUTLINED real product_with_exponent(const vec *factors, int n, int lane, int *exponent)
{
    double fraction = 1;
    for (int k = 0; k < n; k++) {
        int own = 0;
        fraction *= frexp(factors[k][lane], &own);
        *exponent += own;
    }
    return (real)fraction;
}

INLINE determinant multiply_pivots(const hg_block *block, int n)
{
    determinant result = {splat(1), {0}};
    vec factors[HG_MAX_ORDER];
    mask left_range = NOWHERE;
    for (int k = 0; k < n; k++) {
        mask swapped = load_pivot(&block->slots[PIVOTS_INPUT], k) != (real)k;
        factors[k] = negated_where(swapped, load_entry(&block->slots[LU_INPUT], k, k));
        result.fraction *= factors[k];
        left_range |= is_not_finite(result.fraction) | (magnitude(result.fraction) < LIMIT(MIN));
    }
    for (int lane = 0; any(left_range) && lane < LANES; lane++) {
        if (left_range[lane])
            result.fraction[lane] =
                product_with_exponent(factors, n, lane, &result.exponents[lane]);
    }
    return result;
}

INLINE bool det(const hg_block *block, int n, int columns)
{
    determinant value = multiply_pivots(block, lesser(n, columns));
    for (int lane = 0; lane < LANES; lane++) {
        if (value.exponents[lane])
            value.fraction[lane] = (real)ldexp(value.fraction[lane], value.exponents[lane]);
    }
    return store(&block->slots[AFTER_LU_INPUTS], as_row(&value.fraction), 1, 1);
}

/* A singular member has the sign 0 and the logarithm -inf. */
INLINE bool slogdet(const hg_block *block, int n, int columns)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM };
    const double log_of_two = 0.693147180559945309417;
    determinant value = multiply_pivots(block, lesser(n, columns));
    vec sign = zeroed_where(value.fraction == 0, negated_where(value.fraction < 0, splat(1)));
    store(&block->slots[SIGN], as_row(&sign), 1, 1);
    for (int lane = 0; lane < block->count; lane++) {
        double logarithm = log(fabs(value.fraction[lane])) + value.exponents[lane] * log_of_two;
        *(real *)block->slots[LOGARITHM].at[lane] = (real)logarithm;
    }
    return !any(is_not_finite(value.fraction));
}

INLINE bool det_gradient(const hg_block *block, int n, int columns)
{
    enum { DET = AFTER_LU_INPUTS, TO_DET, TO_A };
    vec value = load_entry(&block->slots[DET], 0, 0), weight;
    if (any(magnitude(value) < LIMIT(MIN)))
        return false;
    MATRIX_BY_COLUMNS(inverse, n);
    invert(inverse, block, n);
    load(as_row(&weight), &block->slots[TO_DET], 1, 1);
    scale(inverse, value, n, n); /* apart from the weight: their product could leave the range */
    scale(inverse, weight, n, n);
    return store(&block->slots[TO_A], transposed(inverse), n, columns);
}

INLINE bool slogdet_gradient(const hg_block *block, int n, int columns)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM, TO_SIGN, TO_LOGARITHM, TO_A };
    vec weight;
    MATRIX_BY_COLUMNS(inverse, n);
    invert(inverse, block, n);
    load(as_row(&weight), &block->slots[TO_LOGARITHM], 1, 1);
    scale(inverse, weight, n, n);
    return store(&block->slots[TO_A], transposed(inverse), n, columns);
}

#endif
