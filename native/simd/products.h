/* Products of matrices that are too small to repay a call of BLAS, and its packing. */
#pragma once

#include "simd.h"

enum { TILE_ROWS = 4, TILE_PIECES = 3 };

/* A tile of the result stays in registers. Its last piece moves back to end with the row, and so
 * may compute some entries again. */
INLINE void multiply_tile(const hg_product *p, intptr_t i, intptr_t j, int rows, int pieces,
                          int lanes)
{
    const intptr_t a_down = p->a.down, a_across = p->a.across, b_down = p->b.down;
    const intptr_t spare = p->m - (j + pieces * lanes), back = spare < 0 ? spare * ITEM : 0;
#define OFFSET(piece) ((j + piece * lanes) * ITEM + (piece == pieces - 1 ? back : 0))
    const char *a = p->a.data + i * a_down, *b = p->b.data;
    vec sums[TILE_ROWS][TILE_PIECES] = {{ZERO}};
    for (intptr_t left = p->k; left > 0; left--, a += a_across, b += b_down) {
        vec terms[TILE_PIECES];
        UNROLLED for (int piece = 0; piece < pieces; piece++)
            terms[piece] = load_piece(b + OFFSET(piece), lanes);
        UNROLLED for (int row = 0; row < rows; row++) {
            const vec factor = splat(*(const real *)(a + row * a_down));
            UNROLLED for (int piece = 0; piece < pieces; piece++)
                sums[row][piece] = add_product(sums[row][piece], factor, terms[piece]);
        }
    }
    const intptr_t out_down = p->out.down;
    char *out = p->out.data + i * out_down;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int piece = 0; piece < pieces; piece++)
            store_piece(out + row * out_down + OFFSET(piece), sums[row][piece], lanes);
    }
#undef OFFSET
}

/* Some whole rows of the result. Rows shorter than a vec are done in narrower pieces. */
INLINE void multiply_band(const hg_product *p, intptr_t i, int rows)
{
    const intptr_t m = p->m;
    UNROLLED for (int lanes = 1; lanes < LANES; lanes <<= 1) {
        if (m == lanes)
            multiply_tile(p, i, 0, rows, 1, lanes);
        else if (m > lanes && m < 2 * lanes)
            multiply_tile(p, i, 0, rows, 2, lanes);
    }
    for (intptr_t j = 0; m >= LANES && j < m;) {
        /* Four pieces go as two and two, since a tile of one would leave the multipliers idle. */
        const intptr_t left = (m - j + LANES - 1) / LANES, pieces = left == 4 ? 2 : left;
        if (pieces >= 3) {
            multiply_tile(p, i, j, rows, 3, LANES);
            j += 3 * LANES;
        } else if (pieces == 2) {
            multiply_tile(p, i, j, rows, 2, LANES);
            j += 2 * LANES;
        } else {
            multiply_tile(p, i, j, rows, 1, LANES);
            j += LANES;
        }
    }
}

INLINE real sum_of_lanes(vec x)
{
    typedef real quad __attribute__((vector_size(16)));
    const union {
        vec whole;
        quad parts[sizeof(vec) / sizeof(quad)];
    } split = {x};
    quad sum = split.parts[0];
    UNROLLED for (size_t part = 1; part < sizeof(vec) / sizeof(quad); part++)
        sum += split.parts[part];
    return BY_PRECISION((sum[0] + sum[2]) + (sum[1] + sum[3]), sum[0] + sum[1]);
}

INLINE void add_dots(vec *sums, const hg_product *p, intptr_t i, intptr_t j, int rows, int lanes)
{
    const vec x = load_piece(p->b.data + j * ITEM, lanes);
    UNROLLED for (int row = 0; row < rows; row++) {
        const vec entries = load_piece(p->a.data + (i + row) * p->a.down + j * ITEM, lanes);
        sums[row] = add_product(sums[row], entries, x);
    }
}

/* Some contiguous rows times a contiguous vector. */
INLINE void dot_band(const hg_product *p, intptr_t i, int rows)
{
    vec sums[TILE_ROWS] = {ZERO};
    intptr_t j = 0;
    for (; j + LANES <= p->k; j += LANES)
        add_dots(sums, p, i, j, rows, LANES);
    UNROLLED for (int lanes = LANES / 2; lanes > 0; lanes >>= 1) {
        if (p->k & lanes)
            add_dots(sums, p, i, j, rows, lanes);
        j += p->k & lanes;
    }
    UNROLLED for (int row = 0; row < rows; row++)
        *(real *)(p->out.data + (i + row) * p->out.down) = sum_of_lanes(sums[row]);
}

static void multiply(const hg_product *given)
{
    const hg_product p = *given; /* stores cannot alias a copy */
    intptr_t i = 0;
    if (p.m == 1 && p.a.across == ITEM && p.b.down == ITEM) {
        for (; i + TILE_ROWS <= p.n; i += TILE_ROWS)
            dot_band(&p, i, TILE_ROWS);
        for (; i < p.n; i++)
            dot_band(&p, i, 1);
        return;
    }
    for (; i + TILE_ROWS <= p.n; i += TILE_ROWS)
        multiply_band(&p, i, TILE_ROWS);
    for (; i < p.n; i++)
        multiply_band(&p, i, 1);
}
