/* The modified Bessel functions of the first kind, of orders 0 and 1. */
#pragma once

#include "../simd/exponentials.h"
#include "coefficients.h"

/* With `is_scaled`, the function times exp(-|x|). */
INLINE vec modified_bessel(int order, bool is_scaled, vec x)
{
    const vec size = magnitude(x);
    const mask is_near = size <= 8;
    vec near = ZERO, far = ZERO;
    if (any(is_near)) {
        const vec small = only_where(is_near, size), square = small * small;
        near = order ? small * POLYNOMIAL(square, I1_NEAR) : POLYNOMIAL(square, I0_NEAR);
        if (is_scaled)
            near *= exp_of(-small);
    }
    if (!all(is_near)) {
        const vec t = 16 / size - 1;
        far = (order ? POLYNOMIAL(t, I1_FAR) : POLYNOMIAL(t, I0_FAR)) / root(size);
        if (!is_scaled) { /* exp(size) overflows before the result does */
            const vec growth = exp_of(0.5f * size);
            far = far * growth * growth;
        }
    }
    const vec result = choose(is_near, near, far);
    return order ? with_sign_of(x, magnitude(result)) : result;
}

INLINE vec i0_of(vec x) { return modified_bessel(0, false, x); }
INLINE vec i1_of(vec x) { return modified_bessel(1, false, x); }
INLINE vec i0e_of(vec x) { return modified_bessel(0, true, x); }
INLINE vec i1e_of(vec x) { return modified_bessel(1, true, x); }
