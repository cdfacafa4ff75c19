/* Loops along the contiguous rows of a matrix: copies, searches and products with one vector. A
 * complex row is a row of reals, with the two parts of each entry side by side. */
#pragma once

#include "dense.h"
#include "simd.h"

INLINE intptr_t least_of(intptr_t a, intptr_t b) { return a < b ? a : b; }
INLINE intptr_t most_of(intptr_t a, intptr_t b) { return a > b ? a : b; }
INLINE intptr_t entry_bytes(bool is_complex) { return ITEM << is_complex; }

/* load_first and store_first touch only the first `count` lanes, from 1 to LANES. The other lanes
 * load as zero. */
#if VECTOR_BITS == 512
INLINE vec load_first(const void *from, int count)
{
    return AVX(maskz_loadu)((1u << count) - 1, from);
}
INLINE void store_first(void *to, vec x, int count) { AVX(mask_storeu)(to, (1u << count) - 1, x); }
#elif VECTOR_BITS == 256
#define ITSELF(lane) lane
#define FIRST_LANES(count) (__m256i)((mask){EACH_LANE(ITSELF)} < count)
INLINE vec load_first(const void *from, int count)
{
    return AVX(maskload)(from, FIRST_LANES(count));
}
INLINE void store_first(void *to, vec x, int count) { AVX(maskstore)(to, FIRST_LANES(count), x); }
#else
INLINE vec load_first(const void *from, int count)
{
#define ELEMENT(lane) lane < count ? ((const real *)from)[lane] : 0
    return FROM_LANES(ELEMENT);
#undef ELEMENT
}
INLINE void store_first(void *to, vec x, int count)
{
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            ((real *)to)[lane] = x[lane];
}
#endif

INLINE vec load_up_to(const void *from, intptr_t count)
{
    return count >= LANES ? load_vec(from) : load_first(from, (int)count);
}

INLINE void store_up_to(void *to, vec x, intptr_t count)
{
    if (count >= LANES)
        store_vec(to, x);
    else
        store_first(to, x, (int)count);
}

/* Runs a statement for each vec of a row of reals, with its `offset` in bytes and its `count` of
 * lanes. The count is a constant for all but the last. */
#define ALONG_ROW(length, ...)                                                                     \
    do {                                                                                           \
        intptr_t offset = 0;                                                                       \
        for (const intptr_t count = LANES; offset + count * ITEM <= (length) * ITEM;               \
             offset += count * ITEM) {                                                             \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const intptr_t count = (length) % LANES;                                                   \
        if (count > 0) {                                                                           \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE vec alternating(real even, real odd)
{
#define EITHER(lane) lane % 2 ? odd : even
    return FROM_LANES(EITHER);
#undef EITHER
}

INLINE vec with_parts_swapped(vec x)
{
#define NEIGHBOUR(lane) x[lane ^ 1]
    return FROM_LANES(NEIGHBOUR);
#undef NEIGHBOUR
}

INLINE real total_of(vec x)
{
    typedef real sixteen __attribute__((vector_size(16)));
    sixteen parts[sizeof x / 16];
    memcpy(parts, &x, sizeof x);
    UNROLLED for (size_t half = sizeof x / 32; half > 0; half /= 2) {
        UNROLLED for (size_t part = 0; part < half; part++)
            parts[part] += parts[part + half];
    }
    const sixteen sum = parts[0];
    return BY_PRECISION((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

/* ---- Copies ---- */

/* Transposes the 2 by 2 blocks of `size` lanes that two rows of a square hold. */
#define EXCHANGE_BLOCKS(size, upper, lower)                                                        \
    do {                                                                                           \
        enum { SIZE = (size) % LANES };                                                            \
        const vec x = upper, y = lower;                                                            \
        upper = FROM_LANES(UPPER_LANE);                                                            \
        lower = FROM_LANES(LOWER_LANE);                                                            \
    } while (0)
#define UPPER_LANE(lane) lane & SIZE ? y[lane ^ SIZE] : x[lane]
#define LOWER_LANE(lane) lane & SIZE ? y[lane] : x[lane ^ SIZE]
#define EXCHANGE_ALL(size)                                                                         \
    UNROLLED for (int row = 0; row < side; row++) {                                                \
        const int apart = size / parts;                                                            \
        if (size >= parts && size < LANES && !(row & apart))                                       \
            EXCHANGE_BLOCKS(size, rows[row], rows[row + apart]);                                   \
    }

/* Fills n rows of m entries from as many contiguous columns. Both fit in a vec. */
INLINE void transpose_square(hg_dense to, hg_dense from, intptr_t n, intptr_t m, const int parts,
                             vec *poison)
{
    const int side = LANES / parts;
    vec rows[LANES];
    UNROLLED for (int j = 0; j < side; j++) {
        rows[j] = j < m ? load_up_to(from.data + j * from.across, n * parts) : ZERO;
        *poison = (vec)((mask)*poison | (mask)(rows[j] - rows[j]));
    }
    EXCHANGE_ALL(1) EXCHANGE_ALL(2) EXCHANGE_ALL(4) EXCHANGE_ALL(8)
    UNROLLED for (int i = 0; i < side; i++) {
        if (i < n)
            store_up_to(to.data + i * to.down, rows[i], m * parts);
    }
}

INLINE bool copy_transposing(hg_dense to, hg_dense from, intptr_t n, intptr_t m, const int parts)
{
    const int side = LANES / parts;
    vec poison = ZERO;
    for (intptr_t band = 0; band < m; band += 32) { /* 32 columns stay in the cache */
        for (intptr_t i = 0; i < n; i += side) {
            for (intptr_t j = band; j < least_of(band + 32, m); j += side) {
                const hg_dense target = hg_dense_at(to, i, j), source = hg_dense_at(from, i, j);
                if (i + side <= n && j + side <= m)
                    transpose_square(target, source, side, side, parts, &poison);
                else
                    transpose_square(target, source, least_of(n - i, side), least_of(m - j, side),
                                     parts, &poison);
            }
        }
    }
    return !any(poison != 0);
}

/* Copies a matrix, and returns whether all its entries are finite. `poison` collects the bits of
 * `x - x`, which are those of a NaN unless x is finite. */
OUTLINED bool copy(hg_dense to, hg_dense from, intptr_t n, intptr_t m, bool is_complex)
{
    const intptr_t entry = entry_bytes(is_complex);
    if (m == 1 || (to.across != entry && n > 1)) {
        const intptr_t rows = m;
        to = hg_dense_transposed(to), from = hg_dense_transposed(from), m = n, n = rows;
    }
    if (to.across == entry && from.across != entry && from.down == entry && n > 1)
        return is_complex ? copy_transposing(to, from, n, m, 2)
                          : copy_transposing(to, from, n, m, 1);
    vec poison = ZERO;
    bool is_finite = true;
    for (intptr_t i = 0; i < n; i++, to.data += to.down, from.data += from.down) {
        if (to.across == entry && from.across == entry) {
            ALONG_ROW(m << is_complex, {
                const vec x = load_up_to(from.data + offset, count);
                poison = (vec)((mask)poison | (mask)(x - x));
                store_up_to(to.data + offset, x, count);
            });
            continue;
        }
        for (int part = 0; part <= is_complex; part++) {
            for (intptr_t j = 0; j < m; j++) {
                const real x = ((const real *)(from.data + j * from.across))[part];
                is_finite &= x - x == 0;
                ((real *)(to.data + j * to.across))[part] = x;
            }
        }
    }
    return is_finite && !any(poison != 0);
}

/* ---- Searches ---- */

INLINE vec sizes_at(const char *entries, intptr_t count, bool is_complex)
{
    const vec parts = magnitude(load_up_to(entries, count));
    return is_complex ? parts + with_parts_swapped(parts) : parts;
}

static intptr_t find_largest(const char *entries, intptr_t n, bool is_complex)
{
    vec sizes = ZERO;
    ALONG_ROW(n << is_complex,
              sizes = larger(sizes_at(entries + offset, count, is_complex), sizes));
    real largest = 0;
    for (int lane = 0; lane < LANES; lane++)
        largest = sizes[lane] > largest ? sizes[lane] : largest;
    ALONG_ROW(n << is_complex, {
        const unsigned found = lane_bits(sizes_at(entries + offset, count, is_complex) == largest);
        if (found && largest > 0)
            return (offset / ITEM + __builtin_ctz(found)) >> is_complex;
    });
    return 0;
}

/* ---- Products with one vector ---- */

/* A complex product is summed in two halves: b times the real parts of a, and b times the imaginary
 * parts. These signs join the halves, and take care of conjugates and of subtraction. */
typedef struct {
    vec first, second;
} joining;

INLINE joining joining_for(const hg_dense_product *p)
{
    const real sign = p->how == HG_SUBTRACT ? -1 : 1;
    const real turn = (p->a.form ^ p->b.form) & HG_IS_CONJUGATED ? -1 : 1;
    const real imaginary = p->is_complex && p->b.form & HG_IS_CONJUGATED ? -sign : sign;
    return (joining){alternating(sign, imaginary), alternating(-turn * sign, turn * imaginary)};
}

INLINE vec joined(joining signs, vec first, vec second)
{
    return add_product(first * signs.first, with_parts_swapped(second), signs.second);
}

/* Some contiguous rows of a, from row i on, times the contiguous column b. */
INLINE void dot_rows(const hg_dense_product *p, intptr_t i, const int rows, const bool is_complex)
{
    enum { BLOCK = 128 * LANES }; /* reals; summing by blocks keeps the rounding of long rows low */
    const intptr_t length = p->k << is_complex, down = p->a.down;
    vec straight[4] = {ZERO}, crossed[4] = {ZERO};
    for (intptr_t start = 0; start < length; start += BLOCK) {
        const char *a = p->a.data + i * down + start * ITEM, *b = p->b.data + start * ITEM;
        const intptr_t in_block = least_of(length - start, BLOCK);
        vec sums[4] = {ZERO}, cross_sums[4] = {ZERO};
        ALONG_ROW(in_block, {
            const vec x = load_up_to(b + offset, count);
            UNROLLED for (int row = 0; row < rows; row++) {
                const vec entries = load_up_to(a + row * down + offset, count);
                sums[row] = add_product(sums[row], entries, x);
                if (is_complex)
                    cross_sums[row] = add_product(cross_sums[row], entries, with_parts_swapped(x));
            }
        });
        UNROLLED for (int row = 0; row < rows; row++)
            straight[row] += sums[row], crossed[row] += cross_sums[row];
    }
    const real sign = p->how == HG_SUBTRACT ? -1 : 1;
    const real of_a = p->a.form & HG_IS_CONJUGATED ? -1 : 1;
    const real of_b = p->b.form & HG_IS_CONJUGATED ? -1 : 1;
    UNROLLED for (int row = 0; row < rows; row++) {
        real *out = (real *)(p->out.data + (i + row) * p->out.down);
        const vec first = is_complex ? straight[row] * alternating(1, -of_a * of_b) : straight[row];
        out[0] = (p->how == HG_SET ? 0 : out[0]) + sign * total_of(first);
        if (is_complex)
            out[1] = (p->how == HG_SET ? 0 : out[1]) +
                     sign * total_of(crossed[row] * alternating(of_b, of_a));
    }
}

INLINE void multiply_column(const hg_dense_product *p, hg_window w, const bool is_complex)
{
    intptr_t i = w.top;
    for (; i + 4 <= w.bottom; i += 4)
        dot_rows(p, i, 4, is_complex);
    for (; i < w.bottom; i++)
        dot_rows(p, i, 1, is_complex);
}

/* Updates the one row of the result with some contiguous rows of b, from row `first` on. */
INLINE void add_scaled_rows(const hg_dense_product *p, hg_window w, intptr_t first, const int rows,
                            const bool is_complex)
{
    const joining signs = joining_for(p);
    const intptr_t down = p->b.down, length = (w.right - w.left) << is_complex;
    const char *b = hg_dense_at(p->b, first, w.left).data;
    char *out = hg_dense_at(p->out, 0, w.left).data;
    const bool adds = first > 0 || p->how != HG_SET;
    vec factors[8][2];
    UNROLLED for (int row = 0; row < rows; row++) {
        const real *factor = (const real *)(p->a.data + (first + row) * p->a.across);
        factors[row][0] = splat(factor[0]), factors[row][1] = splat(factor[is_complex]);
    }
    ALONG_ROW(length, {
        vec sum = ZERO, second = ZERO;
        UNROLLED for (int row = 0; row < rows; row++) {
            const vec entries = load_up_to(b + row * down + offset, count);
            sum = add_product(sum, factors[row][0], entries);
            second = add_product(second, factors[row][1], entries);
        }
        sum = is_complex ? joined(signs, sum, second) : sum * signs.first;
        store_up_to(out + offset, adds ? load_up_to(out + offset, count) + sum : sum, count);
    });
}

INLINE void multiply_row(const hg_dense_product *p, hg_window w, const bool is_complex)
{
    intptr_t first = 0;
    for (; !is_complex && first + 8 <= p->k; first += 8)
        add_scaled_rows(p, w, first, 8, is_complex);
    for (; first + 4 <= p->k; first += 4)
        add_scaled_rows(p, w, first, 4, is_complex);
    for (; first < p->k; first++)
        add_scaled_rows(p, w, first, 1, is_complex);
}
