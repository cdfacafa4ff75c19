/* Vector forms of the special functions that NumPy lacks, such as erf and gammaln. scalar.c has
 * each for a single number. */
#pragma once

#include "exponentials.h"
#include "scalar.h"

INLINE vec expit_of(vec x)
{
    const vec decay = exp_of(-magnitude(x));
    return choose(x >= 0, splat(1), decay) / (1 + decay);
}

INLINE vec log_expit_of(vec x) { return -(larger(ZERO, -x) + log1p_of(exp_of(-magnitude(x)))); }

INLINE vec logit_of(vec x)
{
    const vec lesser = smaller(x, 1 - x), size = log1p_of((1 - 2 * lesser) / lesser);
    return patched(negated_where(x < 0.5f, size), lesser >= LIMIT(MIN), hg_logit, x);
}

OUTLINED vec far_sech2(vec x) { return 4 * exp_of_any(-2 * magnitude(x)); }

INLINE vec sech2_of(vec x)
{
    const vec growth = tanh_growth(x), four = splat(4);
    const vec near = add_product(four, four, growth) / add_product(four, growth, growth + 4);
    const mask is_far = magnitude(x) > TANH_LIMIT;
    return LIKELY(!any(is_far)) ? near : choose(is_far, far_sech2(x), near);
}

/* Where x is 0 the logarithm is not taken, as y is then often out of its range. */
INLINE vec xlogy_of(vec x, vec y)
{
    const mask vanishes = (x == 0) & (y == y);
    return zeroed_where(vanishes, x * log_of(choose(vanishes, splat(1), y)));
}

INLINE vec xlog1py_of(vec x, vec y)
{
    const mask vanishes = (x == 0) & (y == y);
    return zeroed_where(vanishes, x * log1p_of(zeroed_where(vanishes, y)));
}

/* From this argument on, erfc is 0. */
#define ERFC_LIMIT BY_PRECISION(10.2f, 27.3)

/* erfc(size), given minus its square to twice the precision. */
INLINE vec upper_tail(vec size, pair exponent)
{
    const vec t = (size - 4) / (size + 4), divisor = add_product(splat(1), size, splat(2));
    const vec decay = exp_of_pair(exponent);
    return add_product(decay, decay, POLYNOMIAL(t, SCALED_ERFC)) / divisor;
}

INLINE vec erfc_of(vec x)
{
    const vec size = smaller(splat(ERFC_LIMIT), magnitude(x));
    const vec tail = upper_tail(size, exact_product(-size, size));
    return choose(x < 0, 2 - tail, tail);
}

INLINE vec ndtr_of(vec x)
{
    const vec size = smaller(splat(ERFC_LIMIT * 1.415), magnitude(x));
    const vec tail =
        0.5f * upper_tail(size * splat(0.7071067811865476), exact_product(-0.5f * size, size));
    return choose(x > 0, 1 - tail, tail);
}

INLINE vec erf_of(vec x)
{
    const mask is_small = magnitude(x) < 1;
    const vec near = add_product(x, x, POLYNOMIAL(x * x, ERF_TAIL));
    if (all(is_small))
        return near;
    const vec size = smaller(splat(6), magnitude(x));
    const vec far = 1 - upper_tail(size, exact_product(-size, size));
    return choose(is_small, near, with_sign_of(x, far));
}

/* Below GAMMA_FAR, gammaln and digamma step to 2 + t, which lies between 1 and 3. `product` is the
 * product of the numbers that a step down lands on, and `slope` is its derivative. */
typedef struct {
    vec t, t_plus_one, product, slope;
} gamma_steps;

INLINE gamma_steps step_near_two(vec x)
{
    vec y = smaller(x, splat(GAMMA_FAR)), product = splat(1), slope = ZERO;
    UNROLLED for (int step = 3; step < GAMMA_FAR; step++) {
        const mask moves = x >= (real)step;
        y -= only_where(moves, splat(1));
        slope = choose(moves, add_product(product, slope, y), slope);
        product = choose(moves, product * y, product);
    }
    const vec offset = choose(x < 1, splat(1), splat(2));
    return (gamma_steps){y - offset, y - (offset - 1), product, slope};
}

INLINE vec gammaln_of(vec x)
{
    const mask is_far = x >= (real)GAMMA_FAR, is_low = x < 1;
    const gamma_steps near = step_near_two(x);
    const vec logarithm = log_plus(choose(is_far | is_low, x, near.product), ZERO);
    const vec inverse = 1 / smaller(larger(x, splat(1)), splat(1 / EPSILON));
    const vec rest = add_product(splat(0.4189385332046727), inverse, /* (log(2 pi) - 1) / 2 */
                                 POLYNOMIAL(inverse * inverse, GAMMALN_FAR));
    vec result = add_product(rest, x - 0.5f, logarithm - 1);
    if (!all(is_far))
        result = choose(is_far, result,
                        add_product(negated_where(is_low, logarithm), near.t * near.t_plus_one,
                                    POLYNOMIAL(near.t, GAMMALN_NEAR)));
    return patched(result, is_positive_normal(x), hg_gammaln, x);
}

INLINE vec psi_of(vec x)
{
    const mask is_far = x >= (real)GAMMA_FAR, is_low = x < 1;
    const gamma_steps near = step_near_two(x);
    const vec past_root = (near.t_plus_one - (DIGAMMA_ROOT[0] - 1)) - DIGAMMA_ROOT[1];
    const vec steps = choose(is_low, splat(-1), near.slope) / choose(is_low, x, near.product);
    vec result = add_product(steps, past_root, POLYNOMIAL(near.t, DIGAMMA_NEAR));
    if (any(is_far)) {
        const vec inverse = 1 / smaller(x, splat(1 / EPSILON));
        const vec series = POLYNOMIAL(inverse * inverse, DIGAMMA_FAR);
        const vec rest = add_product(splat(0.5), inverse, series);
        result = choose(is_far, log_plus(x, -inverse * rest), result);
    }
    return patched(result, is_positive_normal(x), hg_psi, x);
}
