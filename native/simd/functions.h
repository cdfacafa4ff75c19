/* Helpers for the vector forms of the mathematical functions. Each function computes its ordinary
 * arguments in all lanes at once, and leaves the rare others to libm. All of them rely on FMA. */
#pragma once

#include "simd.h"

#include "coefficients.h"

#define FRACTION_BITS (LIMIT(MANT_DIG) - 1)
#define EXPONENT_BIAS (LIMIT(MAX_EXP) - 1)
/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define ROUNDER splat(1.5 / EPSILON)
/* Between this and its reciprocal, the rounding error of a product is still a normal number. */
#define MODERATE BY_PRECISION(0x1p100f, 0x1p900)

INLINE vec with_sign_of(vec sign, vec size) { return (vec)((mask)size | sign_bit(sign)); }
INLINE mask is_between(vec x, real low, real high) { return (x >= low) & (x <= high); }

/* Terms are grouped in fours, which makes the chain of dependent steps a quarter as long. */
INLINE vec two_terms(vec x, const real *c, int count)
{
    return count > 1 ? add_product(splat(c[0]), x, splat(c[1])) : splat(c[0]);
}

INLINE vec four_terms(vec x, const real *c, int count)
{
    const vec low = two_terms(x, c, count);
    return count > 2 ? add_product(low, x * x, two_terms(x, c + 2, count - 2)) : low;
}

/* The polynomial with coefficients c, lowest first. The constant term is added last, so that only
 * one rounding is of the result's size. */
INLINE vec polynomial(vec x, const real *c, int count)
{
    if (count <= 2)
        return two_terms(x, c, count);
    const int last = 1 + (count - 2) / 4 * 4;
    vec sum = four_terms(x, c + last, count - last);
    UNROLLED for (int first = last - 4; first > 0; first -= 4)
        sum = add_product(four_terms(x, c + first, 4), sum, (x * x) * (x * x));
    return add_product(splat(c[0]), x, sum);
}
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, sizeof coefficients / ITEM)

/* A number in twice the precision: high + low. */
typedef struct {
    vec high, low;
} pair;

INLINE pair exact_product(vec x, vec y)
{
    const vec high = x * y;
    return (pair){high, add_product(-high, x, y)};
}

/* A sum with its rounding error. `large` is 0, or at least as large as `small`. */
INLINE pair exact_sum(vec large, vec small)
{
    const vec high = large + small;
    return (pair){high, (large - high) + small};
}

INLINE pair pair_product(pair x, pair y)
{
    const pair first = exact_product(x.high, y.high);
    return (pair){first.high, add_product(add_product(first.low, x.high, y.low), x.low, y.high)};
}

INLINE pair pair_times(pair x, vec y)
{
    const pair first = exact_product(x.high, y);
    return (pair){first.high, add_product(first.low, x.low, y)};
}

INLINE pair constant_pair(const real *parts) { return (pair){splat(parts[0]), splat(parts[1])}; }
INLINE vec total(pair x) { return x.high + x.low; }

/* Recomputes the lanes outside `ordinary` with a scalar function, in double precision. */
OUTLINED vec patch(vec result, mask ordinary, double (*function)(double), vec x)
{
    for (int lane = 0; lane < LANES; lane++)
        if (!ordinary[lane])
            result[lane] = (real)function(x[lane]);
    return result;
}

OUTLINED vec patch_two(vec result, mask ordinary, double (*function)(double, double), vec x, vec y)
{
    for (int lane = 0; lane < LANES; lane++)
        if (!ordinary[lane])
            result[lane] = (real)function(x[lane], y[lane]);
    return result;
}

INLINE vec patched(vec result, mask ordinary, double (*function)(double), vec x)
{
    return LIKELY(all(ordinary)) ? result : patch(result, ordinary, function, x);
}

INLINE vec patched_two(vec result, mask ordinary, double (*function)(double, double), vec x, vec y)
{
    return LIKELY(all(ordinary)) ? result : patch_two(result, ordinary, function, x, y);
}
