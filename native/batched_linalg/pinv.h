/* The batched kernels of the truncated inverse of a tall matrix, and of its gradient. The matrix's
 * svd, and which of its values are kept, are constant inputs. */
#pragma once

#include "algebra.h"

INLINE mask is_kept(const hg_members *flags, int j)
{
#define FLAG(lane) (real) * (const bool *)(flags->at[lane] + j * flags->across)
    return FROM_LANES(FLAG) != 0;
#undef FLAG
}

KERNEL(pinv, rows)
{
    enum { A, U, S, VH, KEPT, INVERSE, DROPPED };
    const int k = columns;
    MATRIX(u, rows, k);
    MATRIX(vh, k, k);
    MATRIX(weighted, k, k);
    MATRIX(product, rows, k);
    REALS(values, k);
    load(u, &block->slots[U], rows, k);
    load(vh, &block->slots[VH], k, k);
    load_reals(values, &block->slots[S], k);
    bool drops = false;
    for (int i = 0; i < k; i++) {
        const mask kept = is_kept(&block->slots[KEPT], i);
        const vec weight = choose(kept, 1 / values[i], ZERO);
        for (int j = 0; j < k; j++)
            AT(weighted, i, j) = scaled(AT(vh, i, j), weight);
        values[i] = choose(kept, ZERO, values[i]);
        drops |= !all(kept);
    }
    multiply(product, SET, u, weighted, rows, k, k);
    if (!store(&block->slots[INVERSE], transposed(conjugate(product, rows, k)), k, rows))
        return false;
    set_diagonal_matrix(product, 0, rows, k);
    if (drops) {
        EACH_ENTRY(k, k)
            AT(weighted, i, j) = scaled(AT(vh, i, j), values[i]);
        multiply(product, ADD, u, weighted, rows, k, k);
    }
    return store(&block->slots[DROPPED], product, rows, k);
}

/* With w = u^H g^H v, the gradient is ((g^H v - u w) / s_j^2 - u w^H / (s_i s_j)) v^H. That holds
 * at full rank, where the dropped part stays zero. Any other rank is declined. */
KERNEL(pinv_gradient, rows)
{
    enum { A, U, S, VH, KEPT, INVERSE, DROPPED, TO_INVERSE, TO_DROPPED, TO_A };
    const int k = columns;
    for (int j = 0; j < k; j++) {
        if (!all(is_kept(&block->slots[KEPT], j)))
            return false;
    }
    MATRIX(u, rows, k);
    MATRIX(vh, k, k);
    MATRIX(g, rows, k);
    MATRIX(left, rows, k);
    MATRIX(w, k, k);
    REALS(values, k);
    load(u, &block->slots[U], rows, k);
    load(vh, &block->slots[VH], k, k);
    load_reals(values, &block->slots[S], k);
    load(transposed(g), &block->slots[TO_INVERSE], k, rows);
    multiply_by_adjoint(left, SET, conjugate(g, rows, k), vh, rows, k, k);
    multiply_adjoint_by(w, SET, u, left, k, rows, k);
    if (rows > k) {
        multiply(left, SUBTRACT, u, w, rows, k, k);
        EACH_ENTRY(rows, k)
            AT(left, i, j) = over(over(AT(left, i, j), values[j]), values[j]);
    } else {
        set_diagonal_matrix(left, 0, rows, k);
    }
    EACH_ENTRY(k, k)
        AT(w, i, j) = over(over(conjugate_of(AT(w, i, j)), values[i]), values[j]);
    multiply(left, SUBTRACT, u, transposed(w), rows, k, k);
    multiply(g, SET, left, vh, rows, k, k);
    return store(&block->slots[TO_A], g, rows, k);
}
