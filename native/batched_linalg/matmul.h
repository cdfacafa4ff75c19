/* The batched kernel of products up to order 8. Unlike the other kernels, the real one puts a row
 * of one matrix in the lanes. That saves transposing, and wastes no lanes on a single product. */
#pragma once

#include "algebra.h"

#if IS_COMPLEX

static bool matmul_entry(const hg_block *block, void *scratch)
{
    const int n = block->rows, k = block->columns, m = (int)block->slots[1].columns;
    number *room = scratch;
    if (m > HG_MAX_PRODUCT_ORDER)
        return false;
    MATRIX(a, n, k);
    MATRIX(b, k, m);
    MATRIX(product, n, m);
    load(a, &block->slots[0], n, k);
    load(b, &block->slots[1], k, m);
    multiply(product, SET, a, b, n, k, m);
    store(&block->slots[2], product, n, m);
    return true;
}

#elif VECTOR_BITS == 512 /* rows are too short to fill these lanes */

#define matmul_entry NULL

#else

enum { VECS_PER_ROW = HG_MAX_PRODUCT_ORDER / LANES };

/* The entries from `first` on of a row of m, then zeros. */
INLINE vec load_part(uintptr_t row, int64_t across, int first, int m)
{
#define ENTRY_OR_ZERO(lane) first + lane < m ? *(const real *)(row + (first + lane) * across) : 0
    return FROM_LANES(ENTRY_OR_ZERO);
#undef ENTRY_OR_ZERO
}

INLINE void multiply_members(const hg_block *block, int n, int k, int m)
{
    const hg_members *a = &block->slots[0], *b = &block->slots[1];
    const int64_t a_down = a->down, a_across = a->across, b_down = b->down, b_across = b->across;
    const int parts = (m + LANES - 1) / LANES;
    for (int member = 0; member < block->count; member++) {
        const uintptr_t left = a->at[member], right = b->at[member];
        real *out = (real *)block->slots[2].at[member];
        vec rows[HG_MAX_PRODUCT_ORDER][VECS_PER_ROW];
        for (int p = 0; p < k; p++) {
            for (int part = 0; part < parts; part++)
                rows[p][part] = b_across == sizeof(real)
                                    ? load_part(right + p * b_down, sizeof(real), part * LANES, m)
                                    : load_part(right + p * b_down, b_across, part * LANES, m);
        }
        for (int i = 0; i < n; i++, out += m) {
            vec sums[VECS_PER_ROW] = {ZERO};
            for (int p = 0; p < k; p++) {
                const vec factor = splat(*(const real *)(left + i * a_down + p * a_across));
                for (int part = 0; part < parts; part++)
                    sums[part] = add_product(sums[part], factor, rows[p][part]);
            }
            for (int j = 0; j < m; j++)
                out[j] = sums[j / LANES][j % LANES];
        }
    }
}

static bool matmul_entry(const hg_block *block, void *scratch __attribute__((unused)))
{
    const int n = block->rows, k = block->columns;
#define FOR_WIDTH(m)                                                                               \
    case m:                                                                                        \
        if (k == m)                                                                                \
            multiply_members(block, n, m, m);                                                      \
        else                                                                                       \
            multiply_members(block, n, k, m);                                                      \
        return true;
    switch (block->slots[1].columns) {
        FOR_WIDTH(1)
        FOR_WIDTH(2)
        FOR_WIDTH(3)
        FOR_WIDTH(4)
        FOR_WIDTH(5)
        FOR_WIDTH(6)
        FOR_WIDTH(7)
        FOR_WIDTH(8)
    }
#undef FOR_WIDTH
    return false;
}

#endif
