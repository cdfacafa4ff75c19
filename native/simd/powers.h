/* Powers and roots. A result that the dtype can hold exactly comes out exactly. */
#pragma once

#include "exponentials.h"

/* Whether y is one of 1/2, 1, 3/2, ... 16, or their negatives. */
INLINE mask is_simple_exponent(vec y)
{
    const vec halves = magnitude(y + y);
    return is_between(halves, 1, 32) & ((halves + ROUNDER) - ROUNDER == halves);
}

INLINE pair long_root(vec x)
{
    const vec high = root(x);
    return (pair){high, subtract_product(x, high, high) / (high + high)};
}

/* x^y for a simple exponent, by repeated squaring in twice the precision. */
INLINE vec simple_power(vec x, real y)
{
    const unsigned halves = (unsigned)(2 * (y < 0 ? -y : y)), whole = halves / 2;
    pair power = {whole ? x : splat(1), ZERO};
    const int top_bit = 31 - __builtin_clz(whole | 1);
    for (int bit = top_bit - 1; bit >= 0; bit--) {
        power = pair_product(power, power);
        if (whole >> bit & 1)
            power = pair_times(power, x);
    }
    mask ordinary = magnitude(x) >= 1 / MODERATE;
    if (halves & 1)
        power = pair_product(power, long_root(x));
    ordinary &= is_between(magnitude(power.high), 1 / MODERATE, MODERATE);
    if (y < 0) {
        const vec inverse = 1 / power.high, miss = subtract_product(splat(1), inverse, power.high);
        power = (pair){inverse, inverse * subtract_product(miss, inverse, power.low)};
    }
    return patched_two(total(power), ordinary, pow, x, splat(y));
}

INLINE vec general_power(vec x, vec y, mask wanted)
{
    const pair exponent = pair_times(long_log(x), y);
    const mask ordinary = is_positive_normal(x) & (magnitude(exponent.high) <= EXP_SATURATED);
    return patched_two(exp_of_pair(exponent), ordinary | ~wanted, pow, x, y);
}

/* x^y where some lanes have a simple exponent. Those lanes still go through simple_power, so that a
 * result does not depend on the other lanes. */
OUTLINED vec mixed_power(vec x, vec y, mask simple)
{
    vec result = all(simple) ? ZERO : general_power(x, y, ~simple);
    while (any(simple)) {
        const real exponent = y[__builtin_ctz(lane_bits(simple))];
        result = choose(y == exponent, simple_power(x, exponent), result);
        simple &= y != exponent;
    }
    return result;
}

INLINE vec power_of(vec x, vec y)
{
    const mask simple = is_simple_exponent(y);
    return any(simple) ? mixed_power(x, y, simple) : general_power(x, y, ~NOWHERE);
}

INLINE vec hypot_of(vec x, vec y)
{
    const vec a = magnitude(x), b = magnitude(y), large = larger(a, b), small = smaller(a, b);
    const mask ordinary = is_between(a + b, 1 / SQUARABLE, SQUARABLE) | (a + b == 0);
    return patched_two(root(add_product(small * small, large, large)), ordinary, hypot, x, y);
}

/* The cube root: exp(log(x) / 3), refined by one Newton step on the exact residual. */
INLINE vec cbrt_of(vec x)
{
    const vec size = magnitude(x), guess = exp_of(log_plus(size, ZERO) * splat(1.0 / 3));
    const pair square = exact_product(guess, guess);
    const vec miss = add_product(add_product(-size, square.high, guess), square.low, guess);
    const vec result = with_sign_of(x, guess - miss / (3 * square.high));
    return patched(result, is_between(size, 1 / MODERATE, MODERATE), cbrt, x);
}
