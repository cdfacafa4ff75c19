/* Vector forms of exp and log, and of the functions that are built from them. */
#pragma once

#include "functions.h"

/* Up to EXP_NORMAL, exp(x) and exp(-x) are normal numbers. From EXP_SATURATED on, they are infinity
 * and 0. */
#define EXP_NORMAL BY_PRECISION(86.0f, 707.0)
#define EXP_SATURATED BY_PRECISION(105.0f, 746.0)

/* x = k ln 2 + r + tail, where the tail is tiny and `rounded` is k + ROUNDER. */
typedef struct {
    vec rounded, r, tail;
} reduction;

INLINE reduction reduce_by_ln2(vec x)
{
    const vec rounded = add_product(ROUNDER, x, splat(LOG2_OF_E[0])), k = rounded - ROUNDER;
    const vec first = subtract_product(x, k, splat(LN2[0]));
    const vec r = subtract_product(first, k, splat(LN2[1]));
    return (reduction){rounded, r, subtract_product(first - r, k, splat(LN2[1]))};
}

INLINE vec reduced_expm1(vec r) { return add_product(r, r * r, POLYNOMIAL(r, EXP_TAIL)); }

/* x 2^k, where both x and the result are normal. */
INLINE vec scaled(vec x, vec rounded)
{
    return (vec)((words)x + ((words)rounded << FRACTION_BITS));
}

/* x 2^k by two factors, so that the result may also be subnormal or infinite. */
INLINE vec scaled_in_halves(vec x, vec rounded)
{
    const vec half = add_product(ROUNDER, rounded - ROUNDER, splat(0.5));
    return x * scaled(splat(1), half) * scaled(splat(1), rounded - (half - ROUNDER));
}

/* Clamps x to [-limit, limit]. A NaN stays NaN. */
INLINE vec clamped(vec x, real limit) { return smaller(splat(limit), larger(splat(-limit), x)); }

OUTLINED vec exp_of_any(vec x)
{
    const reduction parts = reduce_by_ln2(clamped(x, EXP_SATURATED));
    return scaled_in_halves(1 + reduced_expm1(parts.r), parts.rounded);
}

INLINE vec exp_of(vec x)
{
    if (!LIKELY(all(magnitude(x) <= EXP_NORMAL)))
        return exp_of_any(x);
    const reduction parts = reduce_by_ln2(x);
    return scaled(1 + reduced_expm1(parts.r), parts.rounded);
}

/* exp(x.high + x.low). The error is little more than that of the last rounding. x is within
 * EXP_SATURATED or so. */
INLINE vec exp_of_pair(pair x)
{
    const reduction parts = reduce_by_ln2(x.high);
    const vec r = parts.r, rest = r * r * POLYNOMIAL(r, EXP_TAIL);
    const pair first = exact_sum(splat(1), r);
    const vec low = add_product(first.low, parts.tail + x.low, first.high + rest) + rest;
    return scaled_in_halves(first.high + low, parts.rounded);
}

INLINE vec exp2_of(vec x)
{
    const vec limited = clamped(x, 1.5f * EXP_SATURATED), rounded = limited + ROUNDER;
    const vec r = (limited - (rounded - ROUNDER)) * splat(0.6931471805599453);
    return scaled_in_halves(1 + reduced_expm1(r), rounded);
}

/* expm1(x), for |x| up to EXP_NORMAL. */
INLINE vec moderate_expm1(vec x)
{
    const reduction parts = reduce_by_ln2(x);
    const vec scale = scaled(splat(1), parts.rounded);
    return add_product(scale - 1, scale, reduced_expm1(parts.r));
}

INLINE vec expm1_of(vec x)
{
    const vec result = with_sign_of(x, moderate_expm1(larger(splat(-40), x)));
    return patched(result, x <= EXP_NORMAL, expm1, x);
}

INLINE vec sinh_of(vec x)
{
    const vec size = magnitude(x), growth = moderate_expm1(size);
    const vec result = with_sign_of(x, 0.5f * (growth + growth / (growth + 1)));
    return patched(result, size <= EXP_NORMAL, sinh, x);
}

INLINE vec cosh_of(vec x)
{
    const vec size = magnitude(x), grown = exp_of(size);
    return patched(add_product(0.5f / grown, grown, splat(0.5)), size <= EXP_NORMAL, cosh, x);
}

/* tanh is 1 long before this limit, up to which the square of expm1(2 x) is finite. */
#define TANH_LIMIT BY_PRECISION(20.0f, 170.0)

INLINE vec tanh_growth(vec x)
{
    const vec size = smaller(splat(TANH_LIMIT), magnitude(x));
    return moderate_expm1(size + size);
}

INLINE vec tanh_of(vec x)
{
    const vec growth = tanh_growth(x);
    return with_sign_of(x, growth / (growth + 2));
}

/* x = 2^e (1 + f), with 1 + f between the root of 1/2 and that of 2. x is positive and normal. */
typedef struct {
    vec e, f;
} logarithm_parts;

INLINE logarithm_parts split_for_log(vec x)
{
    /* Adding to the bits carries into the exponent just where the fraction passes the root of 2. */
    const words lowest = (words)splat(0.7071067811865476);
    const words shifted = (words)x + ((words)splat(1) - lowest);
    const vec e = (vec)((shifted >> FRACTION_BITS) + (words)ROUNDER) - (ROUNDER + EXPONENT_BIAS);
    const words fraction = shifted & (((real_word)1 << FRACTION_BITS) - 1);
    return (logarithm_parts){e, (vec)(fraction + lowest) - 1};
}

INLINE mask is_positive_normal(vec x) { return is_between(x, LIMIT(MIN), LIMIT(MAX)); }

/* log(x) + tiny. With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - s f. It is summed so
 * that the exact f comes last. */
INLINE vec log_plus(vec x, vec tiny)
{
    const logarithm_parts parts = split_for_log(x);
    const vec f = parts.f, s = f / (f + 2), z = s * s;
    const vec shortfall = subtract_product(f, z, POLYNOMIAL(z, LOG_TAIL));
    const vec small = subtract_product(add_product(tiny, parts.e, splat(LN2[1])), s, shortfall);
    return add_product(f + small, parts.e, splat(LN2[0]));
}

INLINE vec log_of(vec x) { return patched(log_plus(x, ZERO), is_positive_normal(x), log, x); }

INLINE vec log1p_of(vec x)
{
    const vec sum = 1 + x, result = with_sign_of(x, log_plus(sum, (x - (sum - 1)) / sum));
    return patched(result, is_positive_normal(sum), log1p, x);
}

/* log(x) with ten more bits, from the same series. Its first two terms are pairs. */
INLINE pair long_log(vec x)
{
    const logarithm_parts parts = split_for_log(x);
    const pair divisor = exact_sum(splat(2), parts.f);
    const vec inverse = 1 / divisor.high, s = parts.f * inverse;
    const vec s_low =
        subtract_product(subtract_product(parts.f, s, divisor.high), s, divisor.low) * inverse;
    const pair square = exact_product(s, s), cube = pair_times(square, s);
    const pair second = pair_product(cube, constant_pair(TWO_THIRDS));
    const vec z = square.high, slope = add_product(splat(2), z + z, 1 + z);
    const pair series = exact_sum(s + s, second.high);
    const pair sum = exact_sum(parts.e * LN2[0], series.high);
    vec low = add_product(add_product(second.low, s_low, slope), parts.e, splat(LN2[1]));
    low = add_product(low + (series.low + sum.low), cube.high * z, POLYNOMIAL(z, LONG_LOG_TAIL));
    return exact_sum(sum.high, low);
}

/* log2 and log10 are exact for the powers of their base. */
INLINE vec log2_of(vec x)
{
    const vec result = total(pair_product(long_log(x), constant_pair(LOG2_OF_E)));
    return patched(result, is_positive_normal(x), log2, x);
}

INLINE vec log10_of(vec x)
{
    const vec result = total(pair_product(long_log(x), constant_pair(LOG10_OF_E)));
    return patched(result, is_positive_normal(x), log10, x);
}

#define SQUARABLE BY_PRECISION(0x1p50f, 0x1p450)

INLINE vec arcsinh_of(vec x)
{
    const vec size = magnitude(x), excess = size / (1 + root(add_product(splat(1), x, x)));
    const vec result = with_sign_of(x, log1p_of(add_product(size, size, excess)));
    return patched(result, size <= SQUARABLE, asinh, x);
}

INLINE vec arccosh_of(vec x)
{
    const vec t = x - 1, result = log1p_of(t + root(add_product(t + t, t, t)));
    return patched(result, is_between(x, 1, SQUARABLE), acosh, x);
}

INLINE vec arctanh_of(vec x)
{
    const vec size = magnitude(x);
    return with_sign_of(x, 0.5f * log1p_of((size + size) / (1 - size)));
}

/* exp magnifies what the difference has lost in rounding, so that error is added back. */
INLINE vec logaddexp_of(vec x, vec y)
{
    const vec large = larger(x, y), small = smaller(y, x), difference = small - large;
    const vec taken = small - difference, lost = (small - (difference + taken)) + (taken - large);
    const vec decay = exp_of(zeroed_where(x == y, difference)); /* equal infinities are a tie */
    return large + log1p_of(add_product(decay, decay, only_where(magnitude(lost) < 1, lost)));
}
