/* Hurwitz's zeta function, the sum of (q + k)^-s over k >= 0. The polygamma functions are multiples
 * of it. */
#pragma once

#include "../simd/powers.h"
#include "coefficients.h"

enum { TERMS_SUMMED = BY_PRECISION(5, 10), CORRECTIONS = sizeof BERNOULLI / sizeof(real) };

/* For s > 1 and q > 0: a few terms, and the rest by Euler and Maclaurin (DLMF 25.11.5). */
OUTLINED vec zeta_to_the_right(vec s, vec q)
{
    const vec end = q + (real)TERMS_SUMMED, inverse = 1 / end;
    vec series = splat(BERNOULLI[CORRECTIONS - 1]);
    for (int k = CORRECTIONS - 1; k > 0; k--) {
        const vec ratio = ((s + (real)(2 * k - 1)) * inverse) * ((s + (real)(2 * k)) * inverse);
        series = add_product(splat(BERNOULLI[k - 1]), ratio, series);
    }
    const vec rest =
        add_product(1 / (s - 1), inverse, add_product(splat(0.5), s * inverse, series));
    vec sum = ZERO;
    for (int k = TERMS_SUMMED; k >= 0; k--) { /* the smallest first */
        const vec power = power_of(q + (real)k, k == TERMS_SUMMED ? 1 - s : -s);
        sum += k == TERMS_SUMMED ? zeroed_where(power == 0, power * rest) : power;
    }
    return sum;
}

/* x minus the nearest whole number, for x >= 0. */
INLINE vec fraction_of(vec x)
{
    const vec whole = splat(1 / EPSILON);
    return zeroed_where(x >= whole, x - ((x + whole) - whole));
}

/* To the left of 0 there are poles at whole q, and the powers are real only for whole s. The terms
 * with a negative base are then a difference of two more sums. */
OUTLINED vec zeta_to_the_left(vec s, vec q)
{
    const vec fraction = fraction_of(-q);
    const vec above = choose(fraction < 0, -fraction, 1 - fraction);
    const vec below = choose(fraction < 0, 1 + fraction, fraction);
    const vec mirrored = zeta_to_the_right(s, below), beyond = zeta_to_the_right(s, 1 - q);
    const mask is_odd = fraction_of(0.5f * s) != 0;
    const vec sum = (zeta_to_the_right(s, above) + negated_where(is_odd, mirrored)) -
                    negated_where(is_odd, beyond);
    return choose(fraction == 0, splat(INFINITY), choose(fraction_of(s) == 0, sum, splat(NAN)));
}

INLINE vec zeta_of(vec s, vec q)
{
    const mask is_left = q <= 0;
    vec result = zeta_to_the_right(s, choose(is_left, splat(1), q));
    if (any(is_left))
        result = choose(is_left, zeta_to_the_left(s, choose(is_left, q, splat(-0.5))), result);
    return choose(s == 1, splat(INFINITY), choose(s < 1, splat(NAN), result));
}
