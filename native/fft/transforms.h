/* Complex and real transforms of any length, on a sequence in scratch memory. */
#pragma once

#include "../base/base.h"
#include "passes.h"

typedef struct {
    const hg_fft_plan *plan;
    sequence data, spare;  /* each has room for the padded length, and two vectors more */
    real *spare_memory;    /* behind `spare`; also holds the transposed matrix of a split line */
    sequence for_passes[2]; /* with a split, each has room for a column or a row in each lane */
} workspace;

/* Clears elements from `first` up to `end`, and perhaps the rest of a vector beyond. */
static void clear(sequence x, int64_t first, int64_t end)
{
    for (int64_t j = first; j < end; j += elements_per_vector(x))
        put(x, j, (number){ZERO, ZERO});
}

/* Multiplies the first `count` elements by the entries of a table. */
static void multiply(sequence x, hg_fft_table table, int64_t count)
{
    for (int64_t j = 0; j < count; j += elements_per_vector(x))
        put(x, j, times(get(x, j), entries_for(x, table, j)));
}

/* Multiplies LANES elements of `columns` by their twiddle factors, and stores their transpose. */
OUTLINED void turn_tile(const sequence *columns, int64_t first, int64_t end, hg_fft_table factors,
                        int64_t first_factor, real *to)
{
    const sequence from = *columns;
    vec re[LANES], im[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        const int64_t row = hg_min(first + i, end - 1);
        const number z = times(get(from, row), entries_from(factors, first_factor + row * LANES));
        re[i] = z.re;
        im[i] = z.im;
    }
    transpose(re);
    UNROLLED for (int i = 0; i < LANES; i++)
        store_vec(to + 2 * i * LANES, re[i]);
    transpose(im);
    UNROLLED for (int i = 0; i < LANES; i++)
        store_vec(to + (2 * i + 1) * LANES, im[i]);
}

/* The four-step algorithm: transform the columns of the line as a matrix, multiply by twiddle
 * factors, transpose, and transform the columns again. */
static void transform_split(const workspace *w, sequence x)
{
    const hg_fft_plan *plan = w->plan;
    const int64_t height = plan->columns.length, width = plan->rows.length;
    const int64_t pitch = 2 * hg_round_up(width, LANES); /* the reals of a row */
    clear(x, plan->padded, plan->padded + 1);            /* the last columns read this far */
    for (int64_t column = 0; column < width; column += LANES) {
        const sequence columns = {x.re + column, x.im + column, width};
        run_passes(&plan->columns, &columns, &w->for_passes[0], w->for_passes);
        for (int64_t row = 0; row < height; row += LANES)
            turn_tile(&w->for_passes[0], row, height, plan->between, column * height,
                      w->spare_memory + row * pitch + 2 * column * LANES);
    }
    /* Backwards, since the unused lanes of the last rows spill over the results of the first. */
    for (int64_t row = (height - 1) / LANES * LANES; row >= 0; row -= LANES) {
        const sequence rows = in_lanes(w->spare_memory + row * pitch);
        run_passes(&plan->rows, &rows, &(sequence){x.re + row, x.im + row, height}, w->for_passes);
    }
}

static void transform_padded(const workspace *w, sequence x)
{
    if (w->plan->key.is_split)
        transform_split(w, x);
    else
        run_passes(&w->plan->columns, &x, &x, (sequence[]){w->spare, x});
}

/* The complex transform of the data, in place. Bluestein writes j k as (j^2 + k^2 - (k - j)^2) / 2,
 * which makes the transform a convolution, and that can be padded to a convenient length. */
static void transform(const workspace *w, bool is_inverse)
{
    const hg_fft_plan *plan = w->plan;
    const sequence x = is_inverse ? exchanged(w->data) : w->data;
    if (plan->padded == plan->points) {
        transform_padded(w, x);
        return;
    }
    multiply(x, plan->chirp, plan->points);
    clear(x, plan->points, plan->padded);
    transform_padded(w, x);
    multiply(x, plan->filter, plan->padded);
    transform_padded(w, exchanged(x));
    multiply(x, plan->chirp, plan->points);
}

/* An even number of reals is transformed as complex numbers, each a pair of reals. This turns their
 * spectrum into twice the half spectrum of the reals, or with `is_inverse` goes back. Both have the
 * elements 0 to `points`. */
static void unpack(const hg_fft_plan *plan, sequence from, sequence to, bool is_inverse)
{
    const int count = elements_per_vector(from);
    for (int64_t k = 0; k <= plan->points / 2; k += count) {
        const int64_t mirror = plan->points - k - (count - 1);
        const number z = get(from, k), factor = entries_for(from, plan->unpacking, k);
        const number image = conjugate(count > 1 ? reversed(get(from, mirror)) : get(from, mirror));
        const number even = plus(z, image);
        const number odd = times(minus(z, image), is_inverse ? conjugate(factor) : factor);
        const number other = conjugate(minus(even, odd));
        put(to, mirror, count > 1 ? reversed(other) : other);
        put(to, k, plus(even, odd));
    }
}

/* Makes an element real, as a frequency without a mirror image is, and scales it. */
static void keep_real_part(sequence x, int64_t j, real factor)
{
#define IS_FIRST(lane) (lane == 0 ? -1 : 0)
    const mask is_chosen = x.step == 1 ? (mask){EACH_LANE(IS_FIRST)} : ~NOWHERE;
    const number z = get(x, j);
    put(x, j, (number){choose(is_chosen, z.re * factor, z.re), zeroed_where(is_chosen, z.im)});
}
