/* Products and substitution by tiles. A tile of the result stays in registers, and a strip of the
 * right factor, as wide as a tile, stays in the first-level cache. The left factor is read where it
 * lies, with any strides. A complex row takes two rows of a tile; see `joining`. */
#pragma once

#include "dense_rows.h"

enum { TILE_HEIGHT = VECTOR_BITS == 512 ? 8 : 4, TILE_VECS = 3, STRIP_REALS = TILE_VECS * LANES };
enum { STRIP_BYTES = STRIP_REALS * sizeof(real), STRIP_ROWS = HG_MOST_SUBSTITUTED };
enum { LEAST_ROWS_TO_PACK = 40 };

typedef struct {
    hg_dense out, a, b;
    intptr_t k, width; /* the width counts reals */
    bool adds, is_complex;
    joining signs;
} tile;

#define EACH_IN_TILE                                                                               \
    UNROLLED for (int row = 0; row < rows; row++) UNROLLED for (int v = 0; v < vecs; v++)

INLINE void sum_tile(vec sums[][TILE_VECS], const tile *t, const int rows, const int vecs,
                     intptr_t in_last)
{
    const intptr_t a_across = t->a.across, b_down = t->b.down;
    const intptr_t pair = t->is_complex ? t->a.down : 2 * t->a.down;
    const char *even = t->a.data, *odd = even + (t->is_complex ? ITEM : t->a.down), *b = t->b.data;
    for (intptr_t left = t->k; left > 0; left--, even += a_across, odd += a_across, b += b_down) {
        vec terms[TILE_VECS];
        UNROLLED for (int v = 0; v < vecs; v++)
            terms[v] = load_up_to(b + v * sizeof(vec), v == vecs - 1 ? in_last : LANES);
        UNROLLED for (int row = 0; row < rows; row++) {
            const vec factor = splat(*(const real *)((row % 2 ? odd : even) + row / 2 * pair));
            UNROLLED for (int v = 0; v < vecs; v++)
                sums[row][v] = add_product(sums[row][v], factor, terms[v]);
        }
    }
}

/* Stores a tile that is complex, or whose last vec is not full. */
OUTLINED void store_any_tile(const tile *t, vec sums[][TILE_VECS], int rows)
{
    char *out = t->out.data;
    for (int row = 0; row < rows; row += 1 + t->is_complex, out += t->out.down) {
        for (intptr_t v = 0, count = t->width; count > 0; v++, count -= LANES) {
            const vec sum = t->is_complex ? joined(t->signs, sums[row][v], sums[row + 1][v])
                                          : sums[row][v] * t->signs.first;
            char *to = out + v * sizeof(vec);
            store_up_to(to, t->adds ? load_up_to(to, count) + sum : sum, count);
        }
    }
}

INLINE void multiply_one_tile(const tile *t, const int rows, const int vecs)
{
    const intptr_t in_last = t->width - (vecs - 1) * LANES, down = t->out.down;
    char *out = t->out.data;
    vec sums[TILE_HEIGHT][TILE_VECS];
    EACH_IN_TILE sums[row][v] = ZERO;
    if (in_last < LANES) {
        sum_tile(sums, t, rows, vecs, in_last);
    } else {
        EACH_IN_TILE __builtin_prefetch(out + (row >> t->is_complex) * down + v * sizeof(vec), 1);
        sum_tile(sums, t, rows, vecs, LANES);
    }
    if (in_last < LANES || t->is_complex) {
        vec spilled[TILE_HEIGHT][TILE_VECS]; /* so that `sums` never needs an address */
        EACH_IN_TILE spilled[row][v] = sums[row][v];
        store_any_tile(t, spilled, rows);
        return;
    }
    const vec sign = t->signs.first;
    const bool adds = t->adds;
    EACH_IN_TILE {
        char *to = out + row * down + v * sizeof(vec);
        store_vec(to, add_product(adds ? load_vec(to) : ZERO, sums[row][v], sign));
    }
}

INLINE void multiply_tile_of_height(const tile *t, const int rows)
{
    if (t->width > 2 * LANES)
        multiply_one_tile(t, rows, 3);
    else if (t->width > LANES)
        multiply_one_tile(t, rows, 2);
    else
        multiply_one_tile(t, rows, 1);
}

/* Computes the highest tile that has at most n rows of the result, and returns how many it has. */
OUTLINED intptr_t multiply_tile(const tile *t, intptr_t n)
{
    const intptr_t rows = n << t->is_complex;
    if (rows >= TILE_HEIGHT)
        return multiply_tile_of_height(t, TILE_HEIGHT), TILE_HEIGHT >> t->is_complex;
    if (rows >= 4)
        return multiply_tile_of_height(t, 4), 4 >> t->is_complex;
    if (rows >= 2)
        return multiply_tile_of_height(t, 2), 2 >> t->is_complex;
    return multiply_tile_of_height(t, 1), 1;
}

/* The width of the next strip, in entries. Four vecs go as two and two, since a tile of one is
 * slow. */
INLINE intptr_t strip_width(intptr_t remaining, bool is_complex)
{
    const intptr_t reals = remaining << is_complex;
    if (reals <= STRIP_REALS)
        return remaining;
    return (reals <= 4 * LANES ? 2 * LANES : STRIP_REALS) >> is_complex;
}

/* Updates a window that is one strip wide with the terms from `first` to `end`. Tiles leave out the
 * terms that a triangular factor makes zero. */
INLINE void multiply_strip(const hg_dense_product *p, hg_window w, intptr_t first, intptr_t end,
                           char *room)
{
    tile t = {.width = (w.right - w.left) << p->is_complex, .adds = first > 0 || p->how != HG_SET,
              .is_complex = p->is_complex, .signs = joining_for(p)};
    const intptr_t entry = entry_bytes(p->is_complex), height = TILE_HEIGHT >> p->is_complex;
    w.top = p->out.form & HG_IS_LOWER ? most_of(w.top, w.left) : w.top;
    w.bottom = p->out.form & HG_IS_UPPER ? least_of(w.bottom, w.right) : w.bottom;
    first = p->b.form & HG_IS_LOWER ? most_of(first, w.left) : first;
    end = p->b.form & HG_IS_UPPER ? least_of(end, w.right) : end;
    if (t.adds) {
        w.top = p->a.form & HG_IS_LOWER ? most_of(w.top, first) : w.top;
        w.bottom = first >= end ? 0 : p->a.form & HG_IS_UPPER ? least_of(w.bottom, end) : w.bottom;
    }
    hg_dense strip = hg_dense_at(p->b, first, w.left);
    const intptr_t n = w.bottom - w.top;
    const bool is_spread = strip.down > 2 * STRIP_BYTES || strip.down % (intptr_t)sizeof(vec) != 0;
    if (n > 0 && (strip.across != entry || (n >= LEAST_ROWS_TO_PACK && is_spread))) {
        const hg_dense packed = {room, STRIP_BYTES, entry, 0};
        copy(packed, strip, end - first, w.right - w.left, p->is_complex);
        strip = packed;
    }
    t.out = p->out, t.a = p->a, t.b = strip;
    for (intptr_t i = w.top; i < w.bottom; i += multiply_tile(&t, w.bottom - i)) {
        const intptr_t from = p->a.form & HG_IS_UPPER ? most_of(first, i) : first;
        t.k = (p->a.form & HG_IS_LOWER ? least_of(end, i + height) : end) - from;
        t.out.data = hg_dense_at(p->out, i, w.left).data;
        t.a.data = hg_dense_at(p->a, i, from).data;
        t.b.data = hg_dense_at(strip, from - first, 0).data;
    }
}

OUTLINED void multiply_in_tiles(const hg_dense_product *p, hg_window w)
{
    _Alignas(64) char room[STRIP_ROWS * STRIP_BYTES];
    for (intptr_t first = 0; first == 0 || first < p->k; first += STRIP_ROWS) {
        for (hg_window strip = w; strip.left < w.right; strip.left = strip.right) {
            strip.right = strip.left + strip_width(w.right - strip.left, p->is_complex);
            multiply_strip(p, strip, first, least_of(first + STRIP_ROWS, p->k), room);
        }
    }
}

static void multiply(const hg_dense_product *given, hg_window w)
{
    const hg_dense_product p = *given; /* stores cannot alias a copy */
    const intptr_t entry = entry_bytes(p.is_complex);
    if (p.m == 1 && p.a.across == entry && p.b.down == entry)
        p.is_complex ? multiply_column(&p, w, true) : multiply_column(&p, w, false);
    else if (p.n == 1 && p.k > 0 && p.b.across == entry && p.out.across == entry)
        p.is_complex ? multiply_row(&p, w, true) : multiply_row(&p, w, false);
    else
        multiply_in_tiles(given, w);
}

/* ---- Substitution ---- */

/* sum + x * factor, for a real or complex factor whose imaginary part is first multiplied by
 * `turn`. */
INLINE vec add_multiple(vec sum, vec x, const real *factor, real sign, real turn, bool is_complex)
{
    sum = add_product(sum, x, splat(sign * factor[0]));
    if (!is_complex)
        return sum;
    return add_product(sum, with_parts_swapped(x), alternating(-turn, turn) * (sign * factor[1]));
}

/* Substitutes within the few rows of one tile. */
INLINE void substitute_rows(hg_dense lower, real (*reciprocals)[2], hg_dense x, intptr_t n,
                            const bool is_complex)
{
    const real turn = lower.form & HG_IS_CONJUGATED ? -1 : 1;
    for (intptr_t i = 0; i < n; i++) {
        vec *row = (vec *)(x.data + i * x.down), rest[TILE_VECS];
        UNROLLED for (int v = 0; v < TILE_VECS; v++)
            rest[v] = row[v];
        for (intptr_t j = 0; j < i; j++) {
            const real *factor = (const real *)hg_dense_at(lower, i, j).data;
            UNROLLED for (int v = 0; v < TILE_VECS; v++)
                rest[v] = add_multiple(rest[v], ((vec *)(x.data + j * x.down))[v], factor, -1, turn,
                                       is_complex);
        }
        UNROLLED for (int v = 0; v < TILE_VECS; v++)
            row[v] = lower.form & HG_HAS_UNIT_DIAGONAL
                         ? rest[v]
                         : add_multiple(ZERO, rest[v], reciprocals[i], 1, turn, is_complex);
    }
}

/* 1 / x. The complex case uses Smith's method, whose intermediate values stay in range. */
INLINE void find_reciprocal(real *reciprocal, const real *x, bool is_complex)
{
    if (!is_complex) {
        reciprocal[0] = 1 / x[0];
        return;
    }
    const int big = fabs(x[1]) > fabs(x[0]);
    const real ratio = x[!big] / x[big], scale = 1 / x[big] / (1 + ratio * ratio);
    reciprocal[0] = big ? ratio * scale : scale;
    reciprocal[1] = big ? -scale : -ratio * scale;
}

/* Solves t x = x in place. Each strip of x is solved in a packed copy. An upper triangle is a lower
 * one read backwards. */
static void substitute(hg_dense t, hg_dense x, intptr_t n, intptr_t m, bool is_complex)
{
    vec room[STRIP_ROWS * TILE_VECS];
    real reciprocals[STRIP_ROWS][2];
    const hg_dense packed = {(char *)room, STRIP_BYTES, entry_bytes(is_complex), 0};
    hg_dense lower = t, y = packed;
    if (t.form & HG_IS_UPPER) {
        lower = (hg_dense){hg_dense_at(t, n - 1, n - 1).data, -t.down, -t.across, t.form};
        y = hg_dense_at(packed, n - 1, 0), y.down = -y.down;
    }
    for (intptr_t i = 0; i < n && !(t.form & HG_HAS_UNIT_DIAGONAL); i++)
        find_reciprocal(reciprocals[i], (const real *)hg_dense_at(lower, i, i).data, is_complex);
    const hg_dense_product update = {.a = t, .how = HG_SUBTRACT, .is_complex = is_complex};
    tile above = {.b = y, .adds = true, .is_complex = is_complex, .signs = joining_for(&update)};
    for (intptr_t left = 0, width; left < m; left += width) {
        width = strip_width(m - left, is_complex);
        above.width = ((width << is_complex) + LANES - 1) / LANES * LANES;
        if (width << is_complex < STRIP_REALS) /* the spare lanes are computed too */
            memset(room, 0, (size_t)n * STRIP_BYTES);
        copy(packed, hg_dense_at(x, 0, left), n, width, is_complex);
        for (intptr_t top = 0, height; top < n; top += height) {
            above.out = hg_dense_at(y, top, 0), above.a = hg_dense_at(lower, top, 0), above.k = top;
            height = multiply_tile(&above, n - top);
            const hg_dense corner = hg_dense_at(lower, top, top);
            if (is_complex)
                substitute_rows(corner, reciprocals + top, above.out, height, true);
            else
                substitute_rows(corner, reciprocals + top, above.out, height, false);
        }
        copy(hg_dense_at(x, 0, left), packed, n, width, is_complex);
    }
}
