/* Wraps the vector forms of the mathematical functions as inner loops, and lists those by name. */
#pragma once

#include "arithmetic.h"
#include "scalar.h"

#if IS_PORTABLE
/* Without FMA, NumPy's own loops are used, and libm for the functions that NumPy lacks. */
static const hg_named_loop rounded_loops[] = {{NULL, NULL}};
static const hg_twin_loop twin_loops[] = {{NULL, NULL, NULL}};

#define SCALAR(name, function)                                                                     \
    LOOP(name)                                                                                     \
    {                                                                                              \
        for (intptr_t i = 0; i < *count; i++)                                                      \
            *(real *)(args[1] + i * steps[1]) = (real)function(*(real *)(args[0] + i * steps[0])); \
    }

#define SCALAR_OF_TWO(name, function)                                                              \
    LOOP(name)                                                                                     \
    {                                                                                              \
        for (intptr_t i = 0; i < *count; i++)                                                      \
            *(real *)(args[2] + i * steps[2]) = (real)function(*(real *)(args[0] + i * steps[0]),  \
                                                               *(real *)(args[1] + i * steps[1])); \
    }

SCALAR(expit, hg_expit)
SCALAR(log_expit, hg_log_expit)
SCALAR(logit, hg_logit)
SCALAR(sech2, hg_sech2)
SCALAR(erf, erf)
SCALAR(erfc, erfc)
SCALAR(ndtr, hg_ndtr)
SCALAR(gammaln, hg_gammaln)
SCALAR(psi, hg_psi)
SCALAR_OF_TWO(xlogy, hg_xlogy)
SCALAR_OF_TWO(xlog1py, hg_xlog1py)
#else
#include "angles.h"
#include "powers.h"
#include "special.h"

/* A function of one operand ignores the second. */
typedef vec (*vector_function)(vec x, vec y);

/* Loads up to `count` elements that are `step` bytes apart. The remaining lanes repeat the last
 * element. */
INLINE vec load_some(const char *from, intptr_t step, intptr_t count)
{
#define ELEMENT(lane) *(const real *)(from + (lane < count ? lane : count - 1) * step)
    return FROM_LANES(ELEMENT);
#undef ELEMENT
}

/* Strided and leftover elements go through the same vector code, so that an element's result does
 * not depend on where it stands. */
OUTLINED void apply_to_rest(vector_function function, int n_inputs, char **args, intptr_t i,
                            intptr_t n, const intptr_t *steps)
{
    for (; i < n; i += LANES) {
        const vec x = load_some(args[0] + i * steps[0], steps[0], n - i);
        const vec y = n_inputs == 1 ? x : load_some(args[1] + i * steps[1], steps[1], n - i);
        const vec result = function(x, y);
        char *out = args[n_inputs] + i * steps[n_inputs];
        const intptr_t step = steps[n_inputs];
        for (int lane = 0; lane < LANES && lane < n - i; lane++)
            *(real *)(out + lane * step) = result[lane];
    }
}

INLINE vec load_or_repeat(const char *from, intptr_t step, intptr_t i)
{
    return LIKELY(step) ? load_vec(from + i * ITEM) : splat(*(const real *)from);
}

/* `inlined` and `called` are the same function. */
INLINE void apply_function(vector_function inlined, vector_function called, int n_inputs,
                           char **args, intptr_t n, const intptr_t *steps)
{
    const char *xs = args[0], *ys = args[n_inputs - 1];
    char *out = args[n_inputs];
    const intptr_t x_step = steps[0], y_step = steps[n_inputs - 1];
    intptr_t i = 0;
    /* One input is contiguous, and the other is too, or repeats. */
    if ((x_step | y_step) == ITEM && steps[n_inputs] == ITEM)
        for (; i + LANES <= n; i += LANES) {
            const vec x = n_inputs == 1 ? load_vec(xs + i * ITEM) : load_or_repeat(xs, x_step, i);
            store_vec(out + i * ITEM, inlined(x, load_or_repeat(ys, y_step, i)));
        }
    if (i < n)
        apply_to_rest(called, n_inputs, args, i, n, steps);
}

/* Defines the loop of a function. A single element is computed without setting up the constants of
 * the loop. */
#define FUNCTION(name, n_inputs, result)                                                           \
    INLINE vec name##_inlined(vec x, vec y UNUSED) { return result; }                              \
    OUTLINED vec name##_called(vec x, vec y) { return name##_inlined(x, y); }                      \
    OUTLINED void name##_many(char **args, intptr_t n, const intptr_t *steps)                      \
    {                                                                                              \
        apply_function(name##_inlined, name##_called, n_inputs, args, n, steps);                   \
    }                                                                                              \
    LOOP(name)                                                                                     \
    {                                                                                              \
        if (*count == 1)                                                                           \
            *(real *)args[n_inputs] =                                                              \
                name##_called(splat(*(real *)args[0]), splat(*(real *)args[n_inputs - 1]))[0];     \
        else                                                                                       \
            name##_many(args, *count, steps);                                                      \
    }
#define UNARY(name) FUNCTION(name, 1, name##_of(x))
#define BINARY(name) FUNCTION(name, 2, name##_of(x, y))

/* NumPy's `x % y`, to the bit. With the nearest whole quotient, one fused product leaves an exact
 * remainder, which may only have the wrong sign. */
INLINE vec remainder_of(vec x, vec y)
{
    const vec size = magnitude(y), quotient = magnitude(x) / size, whole = splat(1 / EPSILON);
    vec rest = subtract_product(magnitude(x), quotient + whole - whole, size);
    rest += only_where(rest < 0, size);
    const mask ordinary = (quotient < whole / 8) & (size <= LIMIT(MAX) / 2);
    for (int lane = 0; !LIKELY(all(ordinary)) && lane < LANES; lane++)
        if (!ordinary[lane])
            rest[lane] = (real)fabs(fmod(x[lane], y[lane]));
    const mask wraps = ((x < 0) != (y < 0)) & (rest != 0);
    return choose(wraps, negated_where((mask)x, rest) + y, negated_where((mask)y, rest));
}

UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(arcsinh) UNARY(arccosh) UNARY(arctanh)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(arcsin) UNARY(arccos) UNARY(arctan) UNARY(cbrt)
BINARY(arctan2) BINARY(hypot) BINARY(logaddexp) BINARY(remainder)
UNARY(expit) UNARY(log_expit) UNARY(sech2) UNARY(erf) UNARY(erfc) UNARY(ndtr) UNARY(gammaln)
UNARY(logit) UNARY(psi) BINARY(xlogy) BINARY(xlog1py)
FUNCTION(any_power, 2, power_of(x, y))
FUNCTION(simple_power, 2, simple_power(x, y[0]))

/* Like NumPy, this treats an exponent that all elements share separately. It takes the square root
 * for 1/2, though that differs from `pow` at -0 and -inf. */
LOOP(power)
{
    const real y = *(const real *)args[1];
    char *without_y[] = {args[0], args[2]};
    const intptr_t their_steps[] = {steps[0], steps[2]};
    if (steps[1] == 0 && y == 0.5f)
        sqrt_loop(without_y, count, their_steps, NULL);
    else if (steps[1] == 0 && y == 2)
        square_loop(without_y, count, their_steps, NULL);
    else if (steps[1] == 0 && y == -1)
        reciprocal_loop(without_y, count, their_steps, NULL);
    else if ((steps[1] == 0 || *count == 1) && any(is_simple_exponent(splat(y))))
        simple_power_loop(args, count, steps, NULL);
    else
        any_power_loop(args, count, steps, NULL);
}

/* Defines one loop for two functions (see hg_twin_loop). The compiler merges their common work. */
#define TWINS(first, second)                                                                       \
    LOOP(first##_and_##second)                                                                     \
    {                                                                                              \
        char *xs = args[0], *firsts = args[1], *seconds = args[2];                                 \
        const intptr_t n = *count;                                                                 \
        intptr_t i = 0;                                                                            \
        for (; i + LANES <= n; i += LANES) {                                                       \
            const vec x = load_vec(xs + i * ITEM);                                                 \
            store_vec(firsts + i * ITEM, first##_of(x));                                           \
            store_vec(seconds + i * ITEM, second##_of(x));                                         \
        }                                                                                          \
        apply_to_rest(second##_called, 1, (char *[]){xs, seconds}, i, n, steps);                   \
        apply_to_rest(first##_called, 1, args, i, n, steps);                                       \
    }

TWINS(tanh, sech2) TWINS(sin, cos) TWINS(cos, sin)

static const hg_twin_loop twin_loops[] = {
    {tanh_loop, sech2_loop, tanh_and_sech2_loop},
    {sin_loop, cos_loop, sin_and_cos_loop},
    {cos_loop, sin_loop, cos_and_sin_loop},
    {NULL, NULL, NULL},
};

static const hg_named_loop rounded_loops[] = {
    NAMED(exp), NAMED(exp2), NAMED(expm1), NAMED(log), NAMED(log2), NAMED(log10), NAMED(log1p),
    NAMED(sinh), NAMED(cosh), NAMED(tanh), NAMED(arcsinh), NAMED(arccosh), NAMED(arctanh),
    NAMED(sin), NAMED(cos), NAMED(tan), NAMED(arcsin), NAMED(arccos), NAMED(arctan), NAMED(cbrt),
    NAMED(arctan2), NAMED(hypot), NAMED(logaddexp), NAMED(power), NAMED(remainder),
    {NULL, NULL},
};
#endif

static const hg_named_loop special_loops[] = {
    NAMED(expit), NAMED(log_expit), NAMED(logit), NAMED(sech2), NAMED(erf), NAMED(erfc),
    NAMED(ndtr), NAMED(gammaln), NAMED(psi), NAMED(xlogy), NAMED(xlog1py),
    {"sigmoid", expit_loop}, {NULL, NULL},
};
