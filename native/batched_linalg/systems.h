/* The batched kernels of general and triangular solves, and of their gradients. Right-hand sides
 * are solved a strip of columns at a time, so any number of them fits the scratch. */
#pragma once

#include "algebra.h"

/* The inputs. A triangular system has only the first two. */
enum { SYSTEM_RHS, SYSTEM_MATRIX, SYSTEM_LU, SYSTEM_PIVOTS };

INLINE const hg_members *slots_after_inputs(const hg_block *block, bool is_general)
{
    return block->slots + (is_general ? SYSTEM_PIVOTS : SYSTEM_MATRIX) + 1;
}

typedef struct {
    bool is_general;
    int options; /* of the solves that the kernel makes */
    matrix factors, to_operator;
    vec *pivots;
    const hg_members *rhs, *x; /* for a gradient, the cotangents of the op's x and rhs */
    const hg_members *solution; /* the op's x, if `to_operator` is wanted */
} linear_system;

INLINE void solve_strip(const linear_system *system, matrix x, int n, int m)
{
    const matrix factors = system->factors;
    const bool flips = system->options & HG_ADJOINT;
    if (!system->is_general) {
        const int options = system->options ^ (flips ? HG_LOWER : 0);
        substitute(transposed_if(flips, factors), options, x, n, m);
    } else if (flips) {
        substitute(transposed(factors), HG_LOWER, x, n, m);
        substitute(transposed(factors), UPPER | HG_UNIT, x, n, m);
        apply_pivots(x, system->pivots, true, n, m);
    } else {
        solve_with_lu(factors, system->pivots, x, n, m);
    }
}

INLINE bool solve_columns(const linear_system *system, number *room, int n, int m, int64_t first)
{
    MATRIX(x, n, m);
    load_from(x, system->rhs, n, m, first);
    solve_strip(system, x, n, m);
    if (system->solution) {
        MATRIX(solution, n, m);
        load_from(solution, system->solution, n, m, first);
        multiply(system->to_operator, SUBTRACT, x, transposed(conjugate(solution, n, m)), n, m, n);
    }
    return store_from(system->x, x, n, m, first);
}

/* In the lanes, strips are n columns wide. With a constant order, the columns that are left over go
 * singly, so that every size is constant. */
INLINE bool solve(const hg_block *block, number *room, linear_system system, int n)
{
    const int64_t width = block->slots[SYSTEM_RHS].columns;
    MATRIX_BY_COLUMNS(factors, n, n);
    REALS(pivots, n);
    const hg_members *given = &block->slots[system.is_general ? SYSTEM_LU : SYSTEM_MATRIX];
    system.factors = system.options & HG_ADJOINT
                         ? conjugate(view_if_real(factors, given, n, n), n, n)
                         : view(factors, given, n, n);
    system.pivots = pivots;
    if (system.is_general)
        load_pivots(pivots, &block->slots[SYSTEM_PIVOTS], n);
    bool succeeds = true;
    int64_t first = 0;
    const int strip = IS_BLOCKED ? greater(n, HG_LEAST_BLOCKED_STRIP) : n;
    for (; succeeds && first < width && (first + strip <= width || !__builtin_constant_p(n));
         first += strip) {
        const int m =
            __builtin_constant_p(n) || first + strip <= width ? strip : (int)(width - first);
        succeeds = solve_columns(&system, room, n, m, first);
    }
    for (; succeeds && first < width && __builtin_constant_p(n); first++)
        succeeds = solve_columns(&system, room, n, 1, first);
    return succeeds;
}

INLINE bool solve_forward(const hg_block *block, number *room, bool is_general, int n)
{
    const linear_system system = {.is_general = is_general, .options = block->options,
                                  .rhs = &block->slots[SYSTEM_RHS],
                                  .x = slots_after_inputs(block, is_general)};
    return solve(block, room, system, n);
}

/* `to_operator` is the gradient of the matrix that was solved with: a, or its adjoint. */
INLINE bool solve_gradient(const hg_block *block, number *room, bool is_general, int n)
{
    enum { X, TO_X, TO_RHS, TO_A };
    const hg_members *slots = slots_after_inputs(block, is_general);
    const int options = block->options;
    MATRIX(to_operator, n, n);
    if (slots[TO_A].present)
        set_diagonal_matrix(to_operator, 0, n, n);
    const linear_system system = {.is_general = is_general, .options = options ^ HG_ADJOINT,
                                  .to_operator = to_operator,
                                  .rhs = &slots[TO_X], .x = &slots[TO_RHS],
                                  .solution = slots[TO_A].present ? &slots[X] : NULL};
    if (!solve(block, room, system, n))
        return false;
    if (!slots[TO_A].present)
        return true;
    const matrix to_a =
        options & HG_ADJOINT ? transposed(conjugate(to_operator, n, n)) : to_operator;
    if (!is_general) { /* what was not read gets no gradient */
        const matrix unread_above = transposed_if(!(options & HG_LOWER), to_a);
        EACH_ENTRY(n, options & HG_UNIT ? i + 1 : i)
            AT(unread_above, j, i) = NOUGHT;
    }
    return store(&slots[TO_A], to_a, n, n);
}

KERNEL(general, n) { return solve_forward(block, room, true, n); }
KERNEL(general_gradient, n) { return solve_gradient(block, room, true, n); }
KERNEL(triangular, n) { return solve_forward(block, room, false, n); }
KERNEL(triangular_gradient, n) { return solve_gradient(block, room, false, n); }
