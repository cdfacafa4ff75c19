/* The few inner loops that NumPy has no ufunc for. */
#include "../base/alarms.h"
#include "../special/special.h"
#include "kernels.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#define LOOP(name)                                                                                \
    static void name(char **args, const intptr_t *count, const intptr_t *steps,                   \
                     void *data __attribute__((unused)))

#define BINARY_RANGE(In, Out, result, x_step, y_step, out_step)                                   \
    for (intptr_t i = 0; i < n; i++) {                                                            \
        const In x = *(const In *)(xs + i * (x_step)), y = *(const In *)(ys + i * (y_step));      \
        *(Out *)(out + i * (out_step)) = (result);                                                \
    }

/* Constant steps let the compiler vectorise the common layouts. */
#define BINARY_LOOP(name, In, Out, result)                                                        \
    LOOP(name)                                                                                    \
    {                                                                                             \
        const char *xs = args[0], *ys = args[1];                                                  \
        char *out = args[2];                                                                      \
        const intptr_t n = *count, item = sizeof(In), out_item = sizeof(Out);                     \
        const intptr_t x_step = steps[0], y_step = steps[1], out_step = steps[2];                 \
        if (out_step == out_item && x_step == item && y_step == item)                             \
            BINARY_RANGE(In, Out, result, item, item, out_item)                                   \
        else if (out_step == out_item && x_step == item && y_step == 0)                           \
            BINARY_RANGE(In, Out, result, item, 0, out_item)                                      \
        else if (out_step == out_item && x_step == 0 && y_step == item)                           \
            BINARY_RANGE(In, Out, result, 0, item, out_item)                                      \
        else                                                                                      \
            BINARY_RANGE(In, Out, result, x_step, y_step, out_step)                               \
    }

/* chain(x, y) is x * y, except that a zero x wins over an infinite or NaN y.
 * In chain_both a zero on either side wins. */
#define CHAIN_LOOPS(suffix, Type, is_zero, product, stored)                                       \
    BINARY_LOOP(chain_##suffix, Type, Type, (NOTE(product), is_zero(x) ? 0 : stored(product)))    \
    BINARY_LOOP(chain_both_##suffix, Type, Type,                                                  \
                (NOTE(product), (is_zero(x) | is_zero(y)) ? 0 : stored(product)))
/* Only inf and NaN differ from themselves by something other than 0. */
#define NOTE(product) hg_raise_alarm(HG_NOT_FINITE, (product) - (product) != 0)
#define AS_IT_IS(product) (product)
#define IS_ZERO(x) ((x) == 0)
#define IS_HALF_ZERO(x) (((x) & 0x7FFF) == 0)

CHAIN_LOOPS(f16, uint16_t, IS_HALF_ZERO, hg_half_to_float(x) * hg_half_to_float(y),
            hg_half_from_double)
CHAIN_LOOPS(f32, float, IS_ZERO, x * y, AS_IT_IS)
CHAIN_LOOPS(f64, double, IS_ZERO, x * y, AS_IT_IS)
CHAIN_LOOPS(c64, float complex, IS_ZERO, x * y, AS_IT_IS)
CHAIN_LOOPS(c128, double complex, IS_ZERO, x * y, AS_IT_IS)

/* Bits are selected without a branch, which a mask of random values would mispredict. */
#define WHERE_RANGE(Word, words, condition_step, x_step, y_step, out_step)                        \
    for (intptr_t i = 0; i < n; i++) {                                                            \
        const Word mask = condition[i * (condition_step)] ? (Word)-1 : 0;                         \
        for (size_t offset = 0; offset < (words) * sizeof(Word); offset += sizeof(Word)) {        \
            Word x, y;                                                                            \
            memcpy(&x, xs + i * (x_step) + offset, sizeof x);                                     \
            memcpy(&y, ys + i * (y_step) + offset, sizeof y);                                     \
            x = (Word)((x & mask) | (y & ~mask));                                                 \
            memcpy(out + i * (out_step) + offset, &x, sizeof x);                                  \
        }                                                                                         \
    }

#define WHERE_LOOP(name, Word, words)                                                             \
    LOOP(name)                                                                                    \
    {                                                                                             \
        const char *condition = args[0], *xs = args[1], *ys = args[2];                            \
        char *out = args[3];                                                                      \
        const intptr_t n = *count, item = (words) * sizeof(Word);                                 \
        const intptr_t c_step = steps[0], x_step = steps[1], y_step = steps[2], step = steps[3];  \
        const bool flat = c_step == 1 && step == item;                                            \
        if (flat && x_step == item && y_step == item)                                             \
            WHERE_RANGE(Word, words, 1, item, item, item)                                         \
        else if (flat && x_step == item && y_step == 0)                                           \
            WHERE_RANGE(Word, words, 1, item, 0, item)                                            \
        else if (flat && x_step == 0 && y_step == item)                                           \
            WHERE_RANGE(Word, words, 1, 0, item, item)                                            \
        else                                                                                      \
            WHERE_RANGE(Word, words, c_step, x_step, y_step, step)                                \
    }

WHERE_LOOP(where_1, uint8_t, 1)
WHERE_LOOP(where_2, uint16_t, 1)
WHERE_LOOP(where_4, uint32_t, 1)
WHERE_LOOP(where_8, uint64_t, 1)
WHERE_LOOP(where_16, uint64_t, 2)

#define COMPLEX_PART_LOOPS(suffix, Real, make)                                                    \
    BINARY_LOOP(complex_##suffix, Real, Real complex, make(x, y))                                 \
    LOOP(imag_##suffix)                                                                           \
    {                                                                                             \
        for (intptr_t i = 0; i < *count; i++)                                                     \
            *(Real *)(args[1] + i * steps[1]) = ((const Real *)(args[0] + i * steps[0]))[1];      \
    }
#define MAKE_COMPLEX64(x, y) ((union { float parts[2]; float complex z; }){{x, y}}.z)
#define MAKE_COMPLEX128(x, y) ((union { double parts[2]; double complex z; }){{x, y}}.z)

COMPLEX_PART_LOOPS(single, float, MAKE_COMPLEX64)
COMPLEX_PART_LOOPS(double, double, MAKE_COMPLEX128)

/* x^(y - 1), given x, y and x^y. A quotient is much cheaper than another power. */
#define LOWER_POWER_LOOP(name, Real)                                                              \
    LOOP(name)                                                                                    \
    {                                                                                             \
        const char *xs = args[0], *ys = args[1], *powers = args[2];                               \
        char *out = args[3];                                                                      \
        for (intptr_t i = 0, n = *count; i < n; i++) {                                            \
            const Real x = *(const Real *)(xs + i * steps[0]);                                    \
            const Real y = *(const Real *)(ys + i * steps[1]);                                    \
            const Real power = *(const Real *)(powers + i * steps[2]);                            \
            *(Real *)(out + i * steps[3]) = isnormal(power) ? power / x : (Real)pow(x, y - 1.0);  \
        }                                                                                         \
    }

LOWER_POWER_LOOP(lower_power_single, float)
LOWER_POWER_LOOP(lower_power_double, double)

/* count_ties(mask, tied, counter) is the mask. It adds the number of true `tied` to that alarm. */
LOOP(count_ties)
{
    const char *mask = args[0], *tied = args[1];
    char *out = args[3];
    const intptr_t n = *count;
    int64_t found = 0;
    if (steps[0] == 1 && steps[1] == 1 && steps[2] == 0 && steps[3] == 1) {
        for (intptr_t start = 0; start < n; start += 192) { /* so that a byte holds the sum */
            uint8_t sum = 0;
            for (intptr_t i = start; i < hg_min(start + 192, n); i++)
                sum += tied[i];
            found += sum;
        }
        memmove(out, mask, (size_t)n);
        hg_raise_alarm(n ? *(const int64_t *)args[2] : 0, found);
        return;
    }
    for (intptr_t i = 0; i < n; i++) {
        const int64_t *counter = (const int64_t *)(args[2] + i * steps[2]);
        found += tied[i * steps[1]];
        out[i * steps[3]] = mask[i * steps[0]];
        if (i + 1 == n || *counter != *(const int64_t *)((const char *)counter + steps[2])) {
            hg_raise_alarm(*counter, found);
            found = 0;
        }
    }
}

const hg_kernel hg_count_ties = {.loop = count_ties, .n_inputs = 3,
                                 .input_dtypes = {HG_BOOL, HG_BOOL, HG_INT64},
                                 .output_dtype = HG_BOOL};

#define INEXACT(name)                                                                             \
    {[HG_FLOAT16] = name##_f16,   [HG_FLOAT32] = name##_f32, [HG_FLOAT64] = name##_f64,           \
     [HG_COMPLEX64] = name##_c64, [HG_COMPLEX128] = name##_c128}

static const struct {
    const char *name;
    hg_loop by_dtype[HG_DTYPE_COUNT];
} own_loops[] = {
    {"chain", INEXACT(chain)},
    {"chain_both", INEXACT(chain_both)},
    {"complex", {[HG_FLOAT32] = complex_single, [HG_FLOAT64] = complex_double}},
    {"count_ties", {[HG_INT64] = count_ties}},
    {"imag", {[HG_COMPLEX64] = imag_single, [HG_COMPLEX128] = imag_double}},
    {"lower_power", {[HG_FLOAT32] = lower_power_single, [HG_FLOAT64] = lower_power_double}},
};

static const hg_loop where_by_itemsize[HG_MAX_ITEMSIZE + 1] = {
    [1] = where_1, [2] = where_2, [4] = where_4, [8] = where_8, [16] = where_16,
};

uintptr_t hg_own_loop(const char *name, int32_t dtype)
{
    if (strcmp(name, "where") == 0)
        return (uintptr_t)where_by_itemsize[hg_itemsize(dtype)];
    for (size_t i = 0; i < sizeof own_loops / sizeof *own_loops; i++)
        if (strcmp(own_loops[i].name, name) == 0)
            return (uintptr_t)own_loops[i].by_dtype[dtype];
    const hg_loop loop = hg_special_loop(name, dtype);
    return (uintptr_t)(loop ? loop : hg_optional_loop(name, dtype));
}
