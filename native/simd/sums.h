/* Sums over one axis of a matrix. Terms are added in NumPy's order, on every instruction set. */
#pragma once

#include "simd.h"

enum { STRANDS = 8, LONGEST_STRANDED_SUM = 128 };

/* Adds `n` numbers, at least 8, as NumPy does: in eight running sums, and then the remainder. */
INLINE real stranded_sum(const real *x, intptr_t n)
{
    enum { WIDTH = LANES < STRANDS ? LANES : STRANDS, PARTS = STRANDS / WIDTH };
    vec sums[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++)
        sums[part] = load_piece(x + part * WIDTH, WIDTH);
    intptr_t i = STRANDS;
    for (; i + STRANDS <= n; i += STRANDS) {
        UNROLLED for (int part = 0; part < PARTS; part++)
            sums[part] += load_piece(x + i + part * WIDTH, WIDTH);
    }
#define TWO(first) (sums[first / WIDTH][first % WIDTH] + sums[first / WIDTH][first % WIDTH + 1])
    real sum = (TWO(0) + TWO(2)) + (TWO(4) + TWO(6));
#undef TWO
    UNROLLED for (int rest = 0; rest < STRANDS - 1; rest++) {
        if (i + rest == n)
            break;
        sum += x[i + rest];
    }
    return sum;
}

OUTLINED real pairwise_sum(const real *x, intptr_t n)
{
    const intptr_t half = n / 2 / STRANDS * STRANDS;
    return n <= LONGEST_STRANDED_SUM ? stranded_sum(x, n)
                                     : pairwise_sum(x, half) + pairwise_sum(x + half, n - half);
}

INLINE real short_sum(const real *x, intptr_t n)
{
    real sum = x[0];
    for (intptr_t i = 1; i < n; i++)
        sum += x[i];
    return sum;
}

static void add_row_sums(char **args, const intptr_t *count, const intptr_t *steps, void *length)
{
    const intptr_t n = *(const intptr_t *)length, rows = *count;
    const intptr_t total_step = steps[0], row_step = steps[1];
    char *totals = args[0];
    const char *first = args[1];
#define EACH_ROW(sum, n)                                                                           \
    for (intptr_t i = 0; i < rows; i++)                                                            \
    *(real *)(totals + i * total_step) += sum((const real *)(first + i * row_step), n)
    if (n == 2)
        EACH_ROW(short_sum, 2);
    else if (n == 3)
        EACH_ROW(short_sum, 3);
    else if (n == 4)
        EACH_ROW(short_sum, 4);
    else if (n < STRANDS)
        EACH_ROW(short_sum, n);
    else if (n <= LONGEST_STRANDED_SUM)
        EACH_ROW(stranded_sum, n);
    else
        EACH_ROW(pairwise_sum, n);
#undef EACH_ROW
}

/* The totals of `pieces` pieces stay in registers while the rows pass. */
INLINE void add_strip(real *totals, const char *row, intptr_t rows, intptr_t row_step, int pieces,
                      int lanes)
{
    vec sums[4];
    UNROLLED for (int piece = 0; piece < pieces; piece++)
        sums[piece] = load_piece(totals + piece * lanes, lanes);
    for (intptr_t i = 0; i < rows; i++) {
        UNROLLED for (int piece = 0; piece < pieces; piece++)
            sums[piece] += load_piece(row + i * row_step + piece * lanes * ITEM, lanes);
    }
    UNROLLED for (int piece = 0; piece < pieces; piece++)
        store_piece(totals + piece * lanes, sums[piece], lanes);
}

INLINE void add_few_rows(real *totals, const char *row, intptr_t rows, intptr_t step, intptr_t n)
{
    intptr_t j = 0;
    for (; j + 4 * LANES <= n; j += 4 * LANES)
        add_strip(totals + j, row + j * ITEM, rows, step, 4, LANES);
    for (; j + LANES <= n; j += LANES)
        add_strip(totals + j, row + j * ITEM, rows, step, 1, LANES);
    UNROLLED for (int lanes = LANES / 2; lanes > 0; lanes >>= 1) {
        if (n & lanes)
            add_strip(totals + j, row + j * ITEM, rows, step, 1, lanes);
        j += n & lanes;
    }
}

static void add_rows(char **args, const intptr_t *count, const intptr_t *steps, void *length)
{
    const intptr_t n = *(const intptr_t *)length;
    /* Rows that share their totals are added several at a time. The prefetcher can follow only a
     * few long rows. */
    const bool share_totals = steps[0] == 0, are_long = n * ITEM > 256;
    const intptr_t group = !share_totals ? 1 : are_long ? 4 : 32;
    for (intptr_t i = 0; i < *count; i += group)
        add_few_rows((real *)(args[0] + i * steps[0]), args[1] + i * steps[1],
                     *count - i < group ? *count - i : group, steps[1], n);
}
