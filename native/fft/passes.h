/* The complex forward transform of one line in each lane, by Stockham's algorithm: each pass goes
 * from one buffer to another, and the result comes out in order. */
#pragma once

#include "sequences.h"

/* ---- Butterflies: the transforms of a few points ---- */

INLINE void butterfly_of_2(number *a, number *b)
{
    const number sum = plus(*a, *b);
    *b = minus(*a, *b);
    *a = sum;
}

INLINE void butterfly_of_4(number *x)
{
    const number even_sum = plus(x[0], x[2]), even_difference = minus(x[0], x[2]);
    const number odd_sum = plus(x[1], x[3]), odd_difference = times_minus_i(minus(x[1], x[3]));
    x[0] = plus(even_sum, odd_sum);
    x[1] = plus(even_difference, odd_difference);
    x[2] = minus(even_sum, odd_sum);
    x[3] = minus(even_difference, odd_difference);
}

INLINE void butterfly_of_8(number *x)
{
    number even[] = {x[0], x[2], x[4], x[6]}, odd[] = {x[1], x[3], x[5], x[7]};
    butterfly_of_4(even);
    butterfly_of_4(odd);
    const vec root_half = splat((real)0.7071067811865476);
    const number first = plus(odd[1], times_minus_i(odd[1]));
    const number third = minus(times_minus_i(odd[3]), odd[3]);
    x[0] = plus(even[0], odd[0]);
    x[1] = add_scaled(even[1], first, root_half);
    x[2] = plus(even[2], times_minus_i(odd[2]));
    x[3] = add_scaled(even[3], third, root_half);
    x[4] = minus(even[0], odd[0]);
    x[5] = add_scaled(even[1], first, -root_half);
    x[6] = minus(even[2], times_minus_i(odd[2]));
    x[7] = add_scaled(even[3], third, -root_half);
}

/* Every `spacing`-th entry of `roots` is a root of unity for this radix. Points j and radix - j
 * share a cosine and a sine, and so do the results k and radix - k. */
INLINE void odd_butterfly(int radix, number *from, number *to, hg_fft_table roots, int64_t spacing)
{
    to[0] = from[0];
    for (int j = 1; j <= radix / 2; j++) {
        butterfly_of_2(&from[j], &from[radix - j]);
        to[0] = plus(to[0], from[j]);
    }
    for (int k = 1; k <= radix / 2; k++) {
        number root = entry_in_all_lanes(roots, k * spacing);
        number cosines = add_scaled(from[0], from[1], root.re);
        number sines = scaled(from[radix - 1], root.im);
        for (int j = 2, turn = k; j <= radix / 2; j++) {
            turn += turn + k < radix ? k : k - radix;
            root = entry_in_all_lanes(roots, turn * spacing);
            cosines = add_scaled(cosines, from[j], root.re);
            sines = add_scaled(sines, from[radix - j], root.im);
        }
        to[k] = minus(cosines, times_minus_i(sines));
        to[radix - k] = plus(cosines, times_minus_i(sines));
    }
}

/* ---- Passes ---- */

/* Moves on by `count` elements. The empty asm hides the sum from the compiler, which would
 * otherwise keep a pointer for each point of a butterfly, and run out of registers. */
INLINE void skip(sequence *x, int64_t count)
{
    const int64_t to_imaginary = x->im - x->re;
    x->re += count * x->step;
    __asm__("" : "+r"(x->re));
    x->im = x->re + to_imaginary;
}

/* The earlier passes have left `runs` interleaved transforms of `radix * rest` points to do. This
 * one leaves `runs * radix` of `rest` points. `x` and `y` have room for `radix` numbers. */
INLINE void pass(int radix, int64_t runs, int64_t rest, hg_fft_table roots, sequence from,
                 sequence to, number *x, number *y)
{
    const int64_t spacing = runs * rest;
    for (int64_t j = 0; j < rest; j++) {
        for (int64_t run = 0; run < runs; run++) {
            number *result = radix % 2 ? y : x;
            sequence source = from, target = to;
            for (int i = 0; i < radix; i++) {
                skip(&source, i ? spacing : run + runs * j);
                x[i] = get(source, 0);
            }
            if (radix == 8) {
                butterfly_of_8(x);
            } else if (radix == 4) {
                butterfly_of_4(x);
            } else if (radix == 2) {
                butterfly_of_2(&x[0], &x[1]);
            } else {
                odd_butterfly(radix, x, y, roots, spacing);
            }
            if (j > 0)
                for (int i = 1; i < radix; i++)
                    result[i] = times(result[i], entry_in_all_lanes(roots, runs * j * i));
            for (int i = 0; i < radix; i++) {
                skip(&target, i ? runs : run + runs * radix * j);
                put(target, 0, result[i]);
            }
        }
    }
}

/* With a constant radix, the loops over it are unrolled and the numbers stay in registers. */
#define PASS(name, actual_radix, most)                                                             \
    OUTLINED void name(int radix, int64_t runs, int64_t rest, const hg_fft_table *roots,           \
                       const sequence *from, const sequence *to)                                   \
    {                                                                                              \
        number x[most], y[most];                                                                   \
        (void)radix;                                                                               \
        pass(actual_radix, runs, rest, *roots, *from, *to, x, y);                                  \
    }
PASS(pass_of_2, 2, 2)
PASS(pass_of_3, 3, 3)
PASS(pass_of_4, 4, 4)
PASS(pass_of_5, 5, 5)
PASS(pass_of_7, 7, 7)
PASS(pass_of_8, 8, 8)
PASS(any_odd_pass, radix | 1, HG_LARGEST_RADIX)

/* The passes write to the two `buffers` in turn, except for the last, which can work in place. So
 * `from`, `to` and the second buffer may all be the same. */
static void run_passes(const hg_fft_passes *passes, const sequence *from, const sequence *to,
                       const sequence buffers[2])
{
    static __typeof__(&any_odd_pass) const by_radix[] = {
        any_odd_pass, any_odd_pass, pass_of_2, pass_of_3, pass_of_4,
        pass_of_5,    any_odd_pass, pass_of_7, pass_of_8};
    int64_t runs = 1;
    for (int i = 0; i < passes->count; i++) {
        const int radix = passes->radices[i];
        int64_t rest = 1;
        for (int later = i + 1; later < passes->count; later++)
            rest *= passes->radices[later];
        const sequence *next = i + 1 == passes->count ? to : &buffers[i % 2];
        by_radix[radix > 8 ? 0 : radix](radix, runs, rest, &passes->roots, from, next);
        runs *= radix;
        from = next;
    }
}
