/* The complex functions that the gradients of waves and quantum states spend their time in:
 * `exp(1j * phase)`, the sign (the derivative of abs), the products of the chain rule, and sums.
 * Their numbers are pairs of the variant's reals. */
#pragma once

#include "function_loops.h"

#include <complex.h>

#if IS_PORTABLE
static const hg_named_loop complex_loops[] = {{NULL, NULL}};
#else
/* Complex results. The lanes outside `ordinary` are not valid, and are left to a scalar
 * function. */
typedef struct {
    vec re, im;
    mask ordinary;
} complex_vec;

INLINE complex_vec complex_exp_of(vec re, vec im)
{
    const vec size = exp_of(re);
    const mask ordinary = (magnitude(re) <= EXP_NORMAL) & (magnitude(im) <= LIMIT(MAX));
    return (complex_vec){size * cos_of(im), size * sin_of(im), ordinary};
}

INLINE complex_vec complex_sign_of(vec re, vec im)
{
    const vec size = hypot_of(re, im);
    return (complex_vec){re / size, im / size, is_between(size, 1 / MODERATE, MODERATE)};
}

INLINE void apply_to_complex(complex_vec (*function)(vec, vec), void (*rare)(double *parts),
                             char **args, intptr_t n, const intptr_t *steps)
{
    const intptr_t in_step = steps[0], out_step = steps[1];
    for (intptr_t i = 0; i < n; i += LANES) {
        const char *from = args[0] + i * in_step;
        const vec re = load_some(from, in_step, n - i), im = load_some(from + ITEM, in_step, n - i);
        const complex_vec result = function(re, im);
        for (int lane = 0; lane < LANES && lane < n - i; lane++) {
            real *to = (real *)(args[1] + (i + lane) * out_step);
            if (LIKELY(result.ordinary[lane])) {
                to[0] = result.re[lane];
                to[1] = result.im[lane];
            } else {
                double parts[] = {re[lane], im[lane]};
                rare(parts);
                to[0] = (real)parts[0];
                to[1] = (real)parts[1];
            }
        }
    }
}

LOOP(complex_exp) { apply_to_complex(complex_exp_of, hg_complex_exp, args, *count, steps); }
LOOP(complex_sign) { apply_to_complex(complex_sign_of, hg_complex_sign, args, *count, steps); }

/* ---- Products, on vecs whose even lanes are real parts and whose odd ones are imaginary ---- */

#if REAL_BITS == 32
typedef float complex complex_number;
#else
typedef double complex complex_number;
#endif

/* A broadcast operand in every pair of lanes. It is slow to build, so a loop does that once. */
INLINE vec repeated_pair(const char *from, intptr_t step, intptr_t n)
{
#define REPEATED(lane) ((const real *)from)[(lane) & 1]
    return step == 0 && n >= LANES / 2 ? FROM_LANES(REPEATED) : ZERO;
#undef REPEATED
}

INLINE vec load_pairs(const char *from, intptr_t step, intptr_t i, vec repeated)
{
    return LIKELY(step) ? load_vec(from + i * step) : repeated;
}

INLINE vec swapped(vec z)
{
#define OTHER_PART(lane) z[(lane) ^ 1]
    return FROM_LANES(OTHER_PART);
#undef OTHER_PART
}

INLINE mask is_complex_zero(vec z) { return (z == 0) & (swapped(z) == 0); }

/* The complex product, rounded as C's own is. */
INLINE vec complex_product(vec x, vec y)
{
#define REAL_PART(lane) x[(lane) & ~1]
#define IMAGINARY_PART(lane) x[(lane) | 1]
#define SIGN(lane) ((lane) & 1 ? 1 : -1)
    const vec crossed = FROM_LANES(IMAGINARY_PART) * swapped(y);
    return FROM_LANES(REAL_PART) * y + FROM_LANES(SIGN) * crossed;
#undef REAL_PART
#undef IMAGINARY_PART
#undef SIGN
}

OUTLINED void chain_one_by_one(bool both, char **args, intptr_t i, intptr_t end,
                               const intptr_t *steps)
{
    intptr_t alarms = 0;
    for (; i < end; i++) {
        const complex_number x = *(complex_number *)(args[0] + i * steps[0]);
        const complex_number y = *(complex_number *)(args[1] + i * steps[1]);
        const complex_number product = x * y;
        *(complex_number *)(args[2] + i * steps[2]) = x == 0 || (both && y == 0) ? 0 : product;
        alarms += product != product;
    }
    hg_raise_alarm(HG_NOT_FINITE, alarms);
}

/* The chain rule's product, in which a zero x (with `both`, also a zero y) gives zero. A vec with a
 * NaN is redone by C's product, which may find an infinity where the plain formula does not. */
INLINE void chain_complex(bool both, char **args, intptr_t n, const intptr_t *steps)
{
    const char *xs = args[0], *ys = args[1];
    char *out = args[2];
    const intptr_t x_step = steps[0], y_step = steps[1], item = 2 * ITEM, count = LANES / 2;
    const vec same_x = repeated_pair(xs, x_step, n), same_y = repeated_pair(ys, y_step, n);
    intptr_t i = 0;
    for (; (x_step | y_step) == item && steps[2] == item && i + count <= n; i += count) {
        const vec x = load_pairs(xs, x_step, i, same_x), y = load_pairs(ys, y_step, i, same_y);
        const mask vanishes = both ? is_complex_zero(x) | is_complex_zero(y) : is_complex_zero(x);
        const vec product = complex_product(x, y);
        if (LIKELY(all(product == product)))
            store_vec(out + i * item, zeroed_where(vanishes, product));
        else
            chain_one_by_one(both, args, i, i + count, steps);
    }
    chain_one_by_one(both, args, i, n, steps);
}

LOOP(complex_chain) { chain_complex(false, args, *count, steps); }
LOOP(complex_chain_both) { chain_complex(true, args, *count, steps); }

/* ---- Functions that treat the real and the imaginary part separately ---- */

INLINE vec conjugate_of(vec z, vec unused_y, vec unused_z)
{
    (void)unused_y, (void)unused_z;
#define IS_IMAGINARY(lane) ((lane) & 1)
    return negated_where(FROM_LANES(IS_IMAGINARY) != 0, z);
#undef IS_IMAGINARY
}

#define BY_PARTS(name, n_inputs)                                                                   \
    LOOP(complex_##name)                                                                           \
    {                                                                                              \
        const char *xs = args[0], *ys = args[n_inputs - 1];                                        \
        char *out = args[n_inputs];                                                                \
        const intptr_t x_step = steps[0], y_step = steps[n_inputs - 1], step = steps[n_inputs];    \
        const intptr_t n = *count, item = 2 * ITEM;                                                \
        const vec same_x = repeated_pair(xs, x_step, n), same_y = repeated_pair(ys, y_step, n);    \
        intptr_t i = 0;                                                                            \
        for (; (x_step | y_step) == item && step == item && i + LANES / 2 <= n; i += LANES / 2)    \
            store_vec(out + i * item, name##_of(load_pairs(xs, x_step, i, same_x),                 \
                                                load_pairs(ys, y_step, i, same_y), ZERO));         \
        for (; i < n; i++)                                                                         \
            store_piece(out + i * step,                                                            \
                        name##_of(load_piece(xs + i * x_step, 2), load_piece(ys + i * y_step, 2),  \
                                  ZERO),                                                           \
                        2);                                                                        \
    }

BY_PARTS(add, 2) BY_PARTS(subtract, 2) BY_PARTS(negative, 1) BY_PARTS(conjugate, 1)

static const hg_named_loop complex_loops[] = {
    {"add", complex_add_loop},     {"subtract", complex_subtract_loop},
    {"negative", complex_negative_loop}, {"conjugate", complex_conjugate_loop},
    {"exp", complex_exp_loop},     {"sign", complex_sign_loop},
    {"chain", complex_chain_loop}, {"chain_both", complex_chain_both_loop},
    {NULL, NULL},
};
#endif
