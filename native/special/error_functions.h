/* The scaled and inverse error functions, and those of the normal distribution. */
#pragma once

#include "../simd/special.h"
#include "coefficients.h"

/* erfcx(size) / 2, where the size is not negative. */
INLINE vec half_erfcx(vec size)
{
    const vec limited = smaller(splat(1 / (EPSILON * EPSILON)), size), quarter = splat(0.25);
    const vec t = (limited - 4) / (limited + 4);
    return add_product(quarter, quarter, POLYNOMIAL(t, SCALED_ERFCX)) / (size + 0.5f);
}

INLINE vec erfcx_of(vec x)
{
    const vec half = half_erfcx(magnitude(x)), size = smaller(splat(ERFC_LIMIT), magnitude(x));
    if (!any(x < 0))
        return 2 * half;
    return 2 * choose(x < 0, exp_of_pair(exact_product(size, size)) - half, half);
}

/* The smaller tail of the normal distribution is factor * exp(-x^2 / 2). */
INLINE vec log_ndtr_of(vec x)
{
    const vec factor = half_erfcx(magnitude(x) * splat(0.7071067811865476));
    const vec size = smaller(splat(ERFC_LIMIT * 1.415), magnitude(x));
    const vec tail = factor * exp_of_pair(exact_product(-0.5f * size, size)), rest = 1 - tail;
    const mask is_right = x > 0;
    const vec lost = only_where(is_right, ((1 - rest) - tail) / rest);
    const vec logarithm = log_plus(choose(is_right, rest, factor), lost);
    return choose(is_right, -magnitude(logarithm), add_product(logarithm, -0.5f * x, x));
}

/* erfinv(x), given 1 - x^2, which the caller can find without rounding x. */
OUTLINED vec inverse_error(vec x, vec complement)
{
    const vec w = -log_of(complement);
    const vec near = x * POLYNOMIAL(w - 2.5f, ERFINV_NEAR);
    const mask is_far = w > 5;
    if (!any(is_far))
        return near;
    const vec t = log_plus(smaller(w, splat(748)), ZERO);
    vec ratio = POLYNOMIAL(t - 2.5f, ERFINV_FAR);
    if (any(w > 30))
        ratio = choose(w > 30, POLYNOMIAL(t - 5, ERFINV_FARTHEST), ratio);
    return choose(is_far, x * root(w) * ratio, near);
}

INLINE vec erfinv_of(vec x) { return inverse_error(x, subtract_product(splat(1), x, x)); }
INLINE vec erfcinv_of(vec y) { return inverse_error(1 - y, y * (2 - y)); }

INLINE vec ndtri_of(vec p)
{
    return splat(1.4142135623730951) * inverse_error(2 * p - 1, 4 * p * (1 - p));
}

INLINE vec entr_of(vec x)
{
    const vec result = -x * log_of(choose(x <= 0, splat(1), x));
    return choose(x < 0, splat(-INFINITY), zeroed_where(x == 0, result));
}
