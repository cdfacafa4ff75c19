/* The trigonometric functions and their inverses. */
#pragma once

#include "functions.h"

/* Up to this argument, reducing by the three parts of HALF_PI is accurate enough. */
#define TURNS_LIMIT BY_PRECISION(1e4f, 1e5)

/* The sine and cosine of r, where x = quarters * pi / 2 + r. Only the low bits of `quarters`
 * count. */
typedef struct {
    vec sine, cosine;
    words quarters;
} turn;

INLINE turn split_turn(vec x)
{
    const vec two_over_pi = splat(0.6366197723675814);
    const vec rounded = add_product(ROUNDER, x, two_over_pi), k = rounded - ROUNDER;
    vec r = x;
    UNROLLED for (int part = 0; part < 3; part++)
        r = subtract_product(r, k, splat(HALF_PI[part]));
    const vec z = r * r, bend = add_product(splat(-0.5), z, POLYNOMIAL(z, COS_TAIL));
    return (turn){add_product(r, r * z, POLYNOMIAL(z, SIN_TAIL)), add_product(splat(1), z, bend),
                  (words)rounded};
}

INLINE mask is_odd(words count) { return -(mask)(count & 1); }

INLINE vec turned_sine(turn t, words quarters)
{
    const vec chosen = choose(is_odd(quarters), t.cosine, t.sine);
    const mask in_second_half = (mask)(quarters << (REAL_BITS - 2)); /* bit 1, as the sign bit */
    return negated_where(in_second_half, chosen);
}

/* Working on the magnitude keeps the sign of a zero. */
INLINE vec sin_of(vec x)
{
    const turn t = split_turn(magnitude(x));
    const vec result = negated_where((mask)x, turned_sine(t, t.quarters));
    return patched(result, magnitude(x) < TURNS_LIMIT, sin, x);
}

INLINE vec cos_of(vec x)
{
    const turn t = split_turn(magnitude(x));
    return patched(turned_sine(t, t.quarters + 1), magnitude(x) < TURNS_LIMIT, cos, x);
}

INLINE vec tan_of(vec x)
{
    const turn t = split_turn(magnitude(x));
    const mask odd = is_odd(t.quarters);
    const vec ratio = choose(odd, t.cosine, t.sine) / choose(odd, t.sine, t.cosine);
    return patched(negated_where((mask)x ^ odd, ratio), magnitude(x) < TURNS_LIMIT, tan, x);
}

/* quarters * pi / 2 + angle */
INLINE vec add_quarters(vec quarters, vec angle)
{
    const vec low = add_product(angle, quarters, splat(HALF_PI[1]));
    return add_product(low, quarters, splat(HALF_PI[0]));
}

/* The angle is measured from the nearest axis or diagonal, so that its tangent is at most 1/2. */
INLINE vec arctan2_of(vec y, vec x)
{
    const vec up = magnitude(y), across = magnitude(x);
    const vec small = smaller(up, across), large = larger(up, across);
    const mask diagonal = small + small > large, steep = up > across, left = (mask)x < 0;
    const vec t = (small - only_where(diagonal, large)) / (large + only_where(diagonal, small));
    const vec z = t * t, angle = add_product(t, t * z, POLYNOMIAL(z, ARCTAN_TAIL));
    vec quarters = choose(diagonal, splat(0.5), only_where(steep, splat(1)));
    quarters = choose(left, 2 - quarters, quarters);
    const vec result = with_sign_of(y, add_quarters(quarters, negated_where(steep ^ left, angle)));
    return patched_two(result, (up + across > 0) & (up + across <= LIMIT(MAX)), atan2, y, x);
}

INLINE vec arctan_of(vec x) { return arctan2_of(x, splat(1)); }

/* arcsin(size), or where size is large, arccos(size) = 2 arcsin(sqrt((1 - size) / 2)). */
INLINE vec nearer_angle(vec size, mask is_large)
{
    const vec z = choose(is_large, subtract_product(splat(0.5), size, splat(0.5)), size * size);
    const vec t = choose(is_large, 2 * root(z), size);
    return add_product(t, t * z, POLYNOMIAL(z, ARCSIN_TAIL));
}

INLINE vec arcsin_of(vec x)
{
    const mask is_large = magnitude(x) > 0.5f;
    const vec angle = negated_where(is_large, nearer_angle(magnitude(x), is_large));
    return with_sign_of(x, add_quarters(only_where(is_large, splat(1)), angle));
}

INLINE vec arccos_of(vec x)
{
    const mask is_large = magnitude(x) > 0.5f;
    const vec angle = negated_where((mask)x ^ ~is_large, nearer_angle(magnitude(x), is_large));
    return add_quarters(choose(is_large, only_where(x < 0, splat(2)), splat(1)), angle);
}
