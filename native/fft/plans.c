/* Factorises the length of a Fourier transform, and computes its tables. */
#include "plans.h"

#include "../kernels/kernels.h"
#include "fft.h"

#include <math.h>
#include <stdlib.h>

/* ---- Lengths ---- */

/* Chooses the radices of the passes. False if `length` has too large a prime factor. The last pass
 * needs no twiddle factors, so it gets the largest radix. */
static bool factorise(int64_t length, hg_fft_passes *passes)
{
    *passes = (hg_fft_passes){.length = length};
    int twos = __builtin_ctzll((uint64_t)length);
    int64_t rest = length >> twos;
    while (twos > 0) {
        const int taken = twos % 3 == 0 ? 3 : twos == 1 ? 1 : 2;
        passes->radices[passes->count++] = (uint8_t)(1 << taken);
        twos -= taken;
    }
    for (int radix = 3; radix <= HG_LARGEST_RADIX && rest > 1; radix += 2)
        for (; rest % radix == 0; rest /= radix)
            passes->radices[passes->count++] = (uint8_t)radix;
    if (length == 1)
        passes->radices[passes->count++] = 1; /* a copy */
    return rest == 1;
}

static int64_t padded_length(int64_t points)
{
    hg_fft_passes passes;
    if (factorise(points, &passes))
        return points;
    int64_t unit = 1;
    while (8 * unit < 2 * points - 1)
        unit *= 2;
    return hg_round_up(2 * points - 1, unit); /* from 5 to 8 units */
}

/* Roughly the vector instructions for transforming `n_lines` lines of `length` points. */
static double cost(int64_t length, int64_t n_lines, int lanes)
{
    hg_fft_passes passes;
    factorise(length, &passes);
    double per_point = 2;
    for (int i = 0; i < passes.count; i++)
        per_point += 8 + passes.radices[i];
    return (double)hg_ceil_div(n_lines, lanes) * (per_point * (double)length + 40);
}

/* The height of the matrix that a line is split into. It is at least `lanes`. Of two that cost the
 * same, the squarer matrix has shorter lines, which stay in the cache. */
static int64_t best_height(int64_t length, int lanes)
{
    int64_t best = length;
    double least = INFINITY;
    for (int64_t side = (int64_t)sqrt((double)length); side > 1; side--) {
        if (length % side != 0)
            continue;
        const int64_t other = length / side;
        const double imbalance = 1 + 0.02 * log2((double)other / (double)side);
        const double total = (cost(side, other, lanes) + cost(other, side, lanes)) * imbalance;
        if (other >= lanes && total < least) {
            best = other;
            least = total;
        }
    }
    return best;
}

/* ---- Tables ---- */

typedef struct {
    double re, im;
} complex_number;

/* exp(-2 pi i k / n). Whole quarter turns are taken out exactly, which leaves a small angle. */
static complex_number root_of_unity(int64_t k, int64_t n)
{
    const int64_t quarters = (8 * k + n) / (2 * n);
    const double angle = 1.5707963267948966 * ((double)(4 * k - quarters * n) / (double)n);
    const double c = cos(angle), s = sin(angle);
    return (complex_number[]){{c, -s}, {-s, -c}, {-c, s}, {s, c}}[quarters % 4];
}

typedef struct {
    hg_fft_plan *plan;
    int64_t bytes;
} maker;

/* Allocates a table of zeros, with one vector of padding at its end. */
static bool allocate(maker *m, hg_fft_table *table, int64_t count)
{
    const hg_fft_key *key = &m->plan->key;
    const int64_t half = hg_round_up((count + key->lanes) * hg_itemsize(key->dtype), 64);
    table->re = hg_may_allocate() ? aligned_alloc(64, (size_t)(2 * half)) : NULL;
    if (!table->re)
        return false;
    memset(table->re, 0, (size_t)(2 * half));
    table->im = (char *)table->re + half;
    m->bytes += 2 * half;
    return true;
}

static void set(const maker *m, hg_fft_table table, int64_t index, complex_number z)
{
    if (m->plan->key.dtype == HG_FLOAT32) {
        ((float *)table.re)[index] = (float)z.re;
        ((float *)table.im)[index] = (float)z.im;
    } else {
        ((double *)table.re)[index] = z.re;
        ((double *)table.im)[index] = z.im;
    }
}

static bool make_passes(maker *m, hg_fft_passes *passes, int64_t length)
{
    factorise(length, passes);
    if (!allocate(m, &passes->roots, length))
        return false;
    for (int64_t k = 0; k < length; k++)
        set(m, passes->roots, k, root_of_unity(k, length));
    return true;
}

static bool make_split(maker *m)
{
    hg_fft_plan *plan = m->plan;
    const int lanes = plan->key.lanes;
    const int64_t height = best_height(plan->padded, lanes), width = plan->padded / height;
    if (!make_passes(m, &plan->columns, height) || !make_passes(m, &plan->rows, width) ||
        !allocate(m, &plan->between, height * hg_round_up(width, lanes)))
        return false;
    int64_t index = 0;
    for (int64_t first = 0; first < width; first += lanes)
        for (int64_t row = 0; row < height; row++)
            for (int64_t column = first; column < first + lanes; column++)
                set(m, plan->between, index++, root_of_unity(row * column, plan->padded));
    return true;
}

/* The filter is the spectrum of the conjugate chirp, which is found in double precision. */
static bool make_bluestein(maker *m)
{
    hg_fft_plan *plan = m->plan;
    int64_t padded = plan->padded, stride = sizeof(complex_number);
    if (!allocate(m, &plan->chirp, plan->points) || !allocate(m, &plan->filter, padded))
        return false;
    complex_number *wave = calloc(2 * (size_t)padded, sizeof *wave);
    if (!wave)
        return false;
    complex_number *spectrum = wave + padded;
    const int64_t period = 2 * plan->points;
    for (int64_t k = 0, square = 0; k < plan->points; square = (square + 2 * k++ + 1) % period) {
        const complex_number z = root_of_unity(square, period);
        set(m, plan->chirp, k, z);
        wave[k] = wave[(padded - k) % padded] = (complex_number){z.re, -z.im};
    }
    const hg_tensor from = {(char *)wave, &padded, &stride, padded, 1, HG_COMPLEX128};
    const hg_tensor to = {(char *)spectrum, &padded, &stride, padded, 1, HG_COMPLEX128};
    const bool is_done = hg_fourier_transform(&from, &to, 0, false, 1 / (double)padded, 1);
    for (int64_t k = 0; k < padded; k++)
        set(m, plan->filter, k, spectrum[k]);
    free(wave);
    return is_done;
}

static bool make_unpacking(maker *m)
{
    hg_fft_plan *plan = m->plan;
    const int64_t count = plan->points / 2 + plan->key.lanes;
    if (!allocate(m, &plan->unpacking, count))
        return false;
    for (int64_t k = 0; k < count; k++) {
        const complex_number z = root_of_unity(k, plan->key.n);
        set(m, plan->unpacking, k, (complex_number){z.im, -z.re});
    }
    return true;
}

int64_t hg_fft_make_tables(hg_fft_plan *plan)
{
    maker m = {plan, 0};
    plan->points = hg_fft_points(plan->key.n, plan->key.is_real);
    plan->padded = padded_length(plan->points);
    const bool is_made =
        (plan->key.is_split ? make_split(&m) : make_passes(&m, &plan->columns, plan->padded)) &&
        (plan->padded == plan->points || make_bluestein(&m)) &&
        (plan->points == plan->key.n || make_unpacking(&m));
    return is_made ? m.bytes : 0;
}

void hg_fft_free_tables(hg_fft_plan *plan)
{
    free(plan->columns.roots.re);
    free(plan->rows.roots.re);
    free(plan->between.re);
    free(plan->chirp.re);
    free(plan->filter.re);
    free(plan->unpacking.re);
}
