/* Vectors of complex numbers, and the sequences of them that the Fourier transforms work on. */
#pragma once

#include "../simd/simd.h"
#include "plans.h"

typedef struct {
    vec re, im;
} number;

INLINE number plus(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }
INLINE number minus(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }
INLINE number conjugate(number a) { return (number){a.re, -a.im}; }
INLINE number times_minus_i(number a) { return (number){a.im, -a.re}; }
INLINE number scaled(number a, vec factor) { return (number){a.re * factor, a.im * factor}; }

INLINE number times(number a, number b)
{
    return (number){subtract_product(a.re * b.re, a.im, b.im),
                    add_product(a.re * b.im, a.im, b.re)};
}

INLINE number add_scaled(number sum, number a, vec factor)
{
    return (number){add_product(sum.re, a.re, factor), add_product(sum.im, a.im, factor)};
}

/* Element j starts at re[j * step] and im[j * step]. If the step is 1, this is one line, and a
 * vector holds neighbouring elements. Otherwise it holds element j of as many lines as lanes. */
typedef struct {
    real *re, *im;
    int64_t step;
} sequence;

INLINE sequence in_lanes(real *memory) { return (sequence){memory, memory + LANES, 2 * LANES}; }
INLINE int elements_per_vector(sequence x) { return x.step == 1 ? LANES : 1; }
/* Swaps real and imaginary parts. Doing so before and after a forward transform inverts it. */
INLINE sequence exchanged(sequence x) { return (sequence){x.im, x.re, x.step}; }

INLINE number get(sequence x, int64_t j)
{
    return (number){load_vec(x.re + j * x.step), load_vec(x.im + j * x.step)};
}

INLINE void put(sequence x, int64_t j, number z)
{
    store_vec(x.re + j * x.step, z.re);
    store_vec(x.im + j * x.step, z.im);
}

INLINE number entry_in_all_lanes(hg_fft_table table, int64_t j)
{
    return (number){splat(((const real *)table.re)[j]), splat(((const real *)table.im)[j])};
}

INLINE number entries_from(hg_fft_table table, int64_t j)
{
    return get((sequence){table.re, table.im, 1}, j);
}

/* The entries of a table that go with get(x, j). */
INLINE number entries_for(sequence x, hg_fft_table table, int64_t j)
{
    return x.step == 1 ? entries_from(table, j) : entry_in_all_lanes(table, j);
}

/* ---- Moves between lanes ---- */

/* `source(lane)` picks each lane of the result, counting the lanes of a and then those of b. */
#ifdef __clang__
#define SHUFFLE(a, b, source) __builtin_shufflevector(a, b, EACH_LANE(source))
#else
#define SHUFFLE(a, b, source) __builtin_shuffle(a, b, (mask){EACH_LANE(source)})
#endif

#define BACKWARDS(lane) (LANES - 1 - lane)
INLINE number reversed(number z)
{
    return (number){SHUFFLE(z.re, z.re, BACKWARDS), SHUFFLE(z.im, z.im, BACKWARDS)};
}

/* Complex numbers as NumPy stores them, one for each lane. */
#define EVEN(lane) (2 * lane)
#define ODD(lane) (2 * lane + 1)
INLINE number load_interleaved(const char *from)
{
    const vec low = load_vec(from), high = load_vec(from + sizeof(vec));
    return (number){SHUFFLE(low, high, EVEN), SHUFFLE(low, high, ODD)};
}

#define LOW_HALVES(lane) (lane / 2 + lane % 2 * LANES)
#define HIGH_HALVES(lane) (LOW_HALVES(lane) + LANES / 2)
INLINE void store_interleaved(char *to, number z)
{
    store_vec(to, SHUFFLE(z.re, z.im, LOW_HALVES));
    store_vec(to + sizeof(vec), SHUFFLE(z.re, z.im, HIGH_HALVES));
}

/* A square is transposed by exchanging the off-diagonal blocks of each size in turn. */
#define UPPER_ROW(lane) (lane & BLOCK ? LANES + lane - BLOCK : lane)
#define LOWER_ROW(lane) ((lane & BLOCK ? LANES + lane : lane + BLOCK) % (2 * LANES))
#define EXCHANGE_BLOCKS(size)                                                                      \
    UNROLLED for (int row = 0; row < LANES; row++) {                                               \
        enum { BLOCK = size };                                                                     \
        if (BLOCK < LANES && !(row & BLOCK)) {                                                     \
            const vec upper = rows[row], lower = rows[(row + BLOCK) % LANES];                      \
            rows[row] = SHUFFLE(upper, lower, UPPER_ROW);                                          \
            rows[(row + BLOCK) % LANES] = SHUFFLE(upper, lower, LOWER_ROW);                        \
        }                                                                                          \
    }

INLINE void transpose(vec rows[LANES])
{
    EXCHANGE_BLOCKS(1) EXCHANGE_BLOCKS(2) EXCHANGE_BLOCKS(4) EXCHANGE_BLOCKS(8)
}
