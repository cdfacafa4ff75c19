/* Batched kernels and helpers for ops that read only one triangle of a Hermitian matrix.
 * linalg/_triangle.py explains their gradients. */
#pragma once

#include "../base/alarms.h"
#include "algebra.h"

INLINE number asymmetry(matrix a, int i, int j)
{
    return minus(AT(a, i, j), conjugate_of(AT(a, j, i)));
}

INLINE vec largest_modulus(matrix a, int n)
{
    vec largest = ZERO;
    EACH_ENTRY(n, n)
        largest = larger(largest, modulus(AT(a, i, j)));
    return largest;
}

OUTLINED mask judge_symmetry(matrix a, real epsilon, int n)
{
    const real relative = (real)cbrt((double)epsilon * epsilon);
    const vec floor = largest_modulus(a, n) * (32 * epsilon);
    mask is_hermitian = ~is_not_finite(floor);
    EACH_TO_MIRROR(n) {
        const vec scale = root(modulus(AT(a, i, i))) * root(modulus(AT(a, j, j)));
        is_hermitian &= modulus(asymmetry(a, i, j)) <= scale * relative + floor;
    }
    return is_hermitian;
}

/* Only for one lane. A difference is NaN unless both entries are finite. */
INLINE bool is_exactly_hermitian(matrix a, int n)
{
    EACH_IN_LOWER_TRIANGLE(n) {
        if (size_of(asymmetry(a, i, j))[0] != 0)
            return false;
    }
    return true;
}

/* A diagonal matrix counts as Hermitian, though its program may fill only one triangle. */
INLINE void raise_alarm_if_diagonal(matrix a, int n)
{
    mask is_diagonal = n > 1 ? ~NOWHERE : NOWHERE;
    for (int i = 1; i < n && any(is_diagonal); i++)
        for (int j = 0; j < i; j++)
            is_diagonal &= (size_of(AT(a, i, j)) == 0) & (size_of(AT(a, j, i)) == 0);
    hg_raise_alarm(HG_DIAGONAL, any(is_diagonal));
}

/* The lanes where a is Hermitian to rounding. Most matrices pass a cheaper and stricter test. */
INLINE mask where_hermitian(matrix a, const hg_block *block, int n)
{
    const real margin = 32 / PARTS * input_epsilon(block);
    mask agrees = ~NOWHERE;
    raise_alarm_if_diagonal(a, n);
    if (IS_BLOCKED && is_exactly_hermitian(a, n))
        return agrees;
    EACH_TO_MIRROR(n) {
        const vec size = smaller(size_of(AT(a, i, j)), splat(LIMIT(MAX)));
        agrees &= size_of(asymmetry(a, i, j)) <= size * margin;
    }
    return all(agrees) ? agrees : agrees | judge_symmetry(a, input_epsilon(block), n);
}

/* Moves a Hermitian gradient into the triangle that was read, for the members of the op's first
 * input that are not Hermitian. `a` is scratch. */
INLINE void fold_unless_hermitian(matrix gradient, const hg_block *block, bool lower, matrix a,
                                  int n)
{
    load(a, &block->slots[0], n, n);
    const mask stays = where_hermitian(a, block, n);
    const matrix read_below = transposed_if(!lower, gradient);
    for (int i = 1; !all(stays) && i < n; i++) {
        for (int j = 0; j < i; j++) {
            AT(read_below, i, j) = scaled(AT(read_below, i, j), choose(stays, splat(1), splat(2)));
            AT(read_below, j, i) = either(stays, AT(read_below, j, i), NOUGHT);
        }
    }
}

KERNEL(hermitian, n)
{
    enum { A, HERMITIAN };
    MATRIX(a, n, n);
    load(a, &block->slots[A], n, n);
    mirror_lower(a, n);
    return store(&block->slots[HERMITIAN], a, n, n);
}

KERNEL(hermitian_gradient, n)
{
    enum { A, HERMITIAN, TO_HERMITIAN, TO_A };
    MATRIX(g, n, n);
    MATRIX(a, n, n);
    load(g, &block->slots[TO_HERMITIAN], n, n);
    symmetrise(g, 0.5f, n);
    fold_unless_hermitian(g, block, true, a, n);
    return store(&block->slots[TO_A], g, n, n);
}

KERNEL(is_hermitian, n)
{
    enum { A, VERDICT };
    MATRIX(a, n, n);
    load(a, &block->slots[A], n, n);
    const mask verdicts = where_hermitian(a, block, n);
    for (int lane = 0; lane < LANES; lane++)
        *(bool *)block->slots[VERDICT].at[lane] = verdicts[lane] != 0;
    return true;
}

/* Declines a matrix that is not Hermitian to rounding. The callback of funmh then decides. */
KERNEL(check_hermitian, n)
{
    enum { A, HERMITIAN };
    MATRIX(a, n, n);
    load(a, &block->slots[A], n, n);
    if (!all(where_hermitian(a, block, n)))
        return false;
    symmetrise(a, 0.5f, n);
    return store(&block->slots[HERMITIAN], a, n, n);
}
