/* The matrix exponential and its derivatives, by scaling and squaring a Pade approximant of
 * degree 9. The bound on the norm is that of Al-Mohy and Higham (2009) for its derivative. */
#pragma once

#include "algebra.h"

static const real LARGEST_SCALED_NORM = 1.78;
/* Each squaring doubles the error. Where the error grows by more than this factor, the kernel
 * declines the matrices on which SciPy would be more accurate. */
static const real HARMLESS_GROWTH = 64;

/* A matrix and its derivative along a direction. Without a direction, `count` is 1. */
typedef struct {
    matrix parts[2];
    int count;
} dual;

INLINE dual take_dual(number **room, int count, int n)
{
    const matrix value = take_matrix(room, n, n);
    return (dual){{value, count > 1 ? take_matrix(room, n, n) : value}, count};
}

#define DUAL(name, count, n) dual name = take_dual(&room, count, n)
#define EACH_OF(x, n) for (int d = 0; d < (x).count; d++) EACH_ENTRY(n, n)
#define OF(x) AT((x).parts[d], i, j)

INLINE void multiply_duals(dual c, dual a, dual b, int n)
{
    for (int d = 0; d < c.count; d++)
        multiply(c.parts[d], SET, a.parts[0], b.parts[d], n, n, n);
    if (c.count > 1)
        multiply(c.parts[1], ADD, a.parts[1], b.parts[0], n, n, n);
}

/* The 1-norm. It may miss a NaN, which then shows in the exponential. */
INLINE vec one_norm(matrix a, int n)
{
    vec norm = ZERO;
    for (int j = 0; j < n; j++) {
        vec sum = ZERO;
        for (int i = 0; i < n; i++)
            sum += size_of(AT(a, i, j));
        norm = larger(sum, norm);
    }
    return norm;
}

/* The lanes where SciPy would be more accurate. It recomputes the diagonal of a triangular matrix,
 * and squares less often if the powers are far smaller than the norm suggests. */
OUTLINED mask suits_scipy_better(matrix a, matrix eighth_power, int n)
{
    vec below = ZERO, above = ZERO;
    EACH_BELOW_DIAGONAL(n) {
        below = larger(below, size_of(AT(a, i, j)));
        above = larger(above, size_of(AT(a, j, i)));
    }
    return (smaller(below, above) == 0) | (one_norm(eighth_power, n) < 0x1p-24);
}

/* Leaves even(x) + odd(x) in x, and even(x) - odd(x) in `denominator`. */
INLINE bool evaluate_polynomials(dual x, dual denominator, vec growth, number *room, int n)
{
    /* (18 - k)! 9! / (18! k! (9 - k)!) */
    static const real terms[] = {1.0,          1.0 / 2,        2.0 / 17,        7.0 / 408,
                                 7.0 / 4080,   1.0 / 8160,     1.0 / 159120,    1.0 / 4455360,
                                 1.0 / 196035840, 1.0 / 17643225600};
    DUAL(square, x.count, n);
    DUAL(odd, x.count, n);
    DUAL(first, x.count, n);
    DUAL(second, x.count, n);
    const dual even = denominator;
    EACH_OF(x, n) {
        OF(even) = from_real(splat(i == j && d == 0 ? terms[0] : 0));
        OF(odd) = from_real(splat(i == j && d == 0 ? terms[1] : 0));
    }
    dual power = x; /* the higher ones alternate between `first` and `second` */
    for (int k = 2; k <= 8; k += 2) {
        const dual next = k == 2 ? square : k == 6 ? second : first;
        multiply_duals(next, power, k == 2 ? x : square, n);
        power = next;
        EACH_OF(x, n) {
            OF(even) = plus(OF(even), scaled(OF(power), splat(terms[k])));
            OF(odd) = plus(OF(odd), scaled(OF(power), splat(terms[k + 1])));
        }
    }
    const mask grows = growth > HARMLESS_GROWTH;
    if (any(grows) && any(grows & suits_scipy_better(x.parts[0], power.parts[0], n)))
        return false;
    multiply_duals(first, x, odd, n);
    EACH_OF(x, n) {
        OF(x) = plus(OF(even), OF(first));
        OF(denominator) = minus(OF(even), OF(first));
    }
    return true;
}

/* The exponential of x, in place. Each lane squares as often as its own norm requires. */
OUTLINED bool exponentiate(dual x, number *room, int n)
{
    const vec norm = one_norm(x.parts[0], n);
    if (!all(norm < 1 / EPSILON))
        return false;
    vec growth = splat(1);
    while (any(norm > growth * LARGEST_SCALED_NORM))
        growth = choose(norm > growth * LARGEST_SCALED_NORM, growth + growth, growth);
    for (int d = 0; d < x.count; d++)
        scale(x.parts[d], 1 / growth, n, n);
    DUAL(spare, x.count, n);
    const dual denominator = {{transposed(spare.parts[0]), spare.parts[1]}, x.count};
    REALS(pivots, n);
    if (!evaluate_polynomials(x, denominator, growth, room, n) ||
        !factor_lu(denominator.parts[0], pivots, n, n))
        return false;
    for (int d = 0; d < x.count; d++) {
        if (d > 0)
            multiply(x.parts[1], SUBTRACT, denominator.parts[1], x.parts[0], n, n, n);
        solve_with_lu(denominator.parts[0], pivots, x.parts[d], n, n);
    }
    for (; any(growth > 1); growth *= 0.5) {
        multiply_duals(spare, x, x, n);
        EACH_OF(x, n)
            OF(x) = either(growth > 1, OF(spare), OF(x));
    }
    return true;
}

KERNEL(expm, n)
{
    enum { A, EXPONENTIAL };
    DUAL(x, 1, n);
    load(x.parts[0], &block->slots[A], n, n);
    return exponentiate(x, room, n) && store(&block->slots[EXPONENTIAL], x.parts[0], n, n);
}

/* The adjoint of the derivative at a is the derivative at the adjoint of a. */
INLINE bool store_expm_slope(const hg_members *slots, int direction, int result, bool is_adjoint,
                             number *room, int n)
{
    DUAL(x, 2, n);
    if (is_adjoint)
        load_adjoint(x.parts[0], &slots[0], n);
    else
        load(x.parts[0], &slots[0], n, n);
    load(x.parts[1], &slots[direction], n, n);
    return exponentiate(x, room, n) && store(&slots[result], x.parts[1], n, n);
}

KERNEL(expm_gradient, n)
{
    enum { A, EXPONENTIAL, TO_EXPONENTIAL, TO_A };
    return store_expm_slope(block->slots, TO_EXPONENTIAL, TO_A, true, room, n);
}

KERNEL(expm_slope, n)
{
    enum { A, DIRECTION, SLOPE };
    return store_expm_slope(block->slots, DIRECTION, SLOPE, false, room, n);
}

/* The second derivative is a corner of the first at [[a, e], [0, a]], as in linalg/_frechet.py. */
KERNEL(expm_slope_gradient, n)
{
    enum { A, DIRECTION, SLOPE, TO_SLOPE, TO_A, TO_DIRECTION };
    const hg_members *slots = block->slots;
    if (!slots[TO_A].present)
        return store_expm_slope(slots, TO_SLOPE, TO_DIRECTION, true, room, n);
    DUAL(x, 2, 2 * n);
    const matrix direction = corner(x.parts[0], 0, n), slope = x.parts[1];
    EACH_OF(x, 2 * n)
        OF(x) = NOUGHT;
    load_adjoint(x.parts[0], &slots[A], n);
    load_adjoint(direction, &slots[DIRECTION], n);
    load(slope, &slots[TO_SLOPE], n, n);
    for (int d = 0; d < 2; d++)
        copy(corner(x.parts[d], n, n), x.parts[d], n, n);
    const scaling by = scaling_for(one_norm(direction, n)); /* so that its norm adds no squarings */
    scale(direction, by.down, n, n);
    if (!exponentiate(x, room, 2 * n))
        return false;
    scale(corner(slope, 0, n), by.up, n, n);
    return store(&slots[TO_A], corner(slope, 0, n), n, n) &&
           store(&slots[TO_DIRECTION], slope, n, n);
}
