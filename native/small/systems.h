/* General and triangular systems. Right-hand sides pass through in strips, so any width will do. */
#ifndef HG_SMALL_SYSTEMS_H
#define HG_SMALL_SYSTEMS_H

#include "algebra.h"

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

/* The inputs are the right-hand sides, a and, for a general system, lu and the pivots. Strips are n
 * columns wide. With a constant order the rest goes singly, so that every size is constant. */
INLINE bool solve(const hg_block *block, number *room, linear_system system, int n)
{
    const int64_t width = block->slots[0].columns;
    MATRIX_BY_COLUMNS(factors, n, n);
    REALS(pivots, n);
    load(system.factors = factors, &block->slots[1 + system.is_general], n, n);
    if (system.options & HG_ADJOINT)
        conjugate(factors, n, n);
    if (system.is_general)
        load_pivots(system.pivots = pivots, &block->slots[3], n);
    bool succeeds = true;
    int64_t first = 0;
    for (; succeeds && first < width && (first + n <= width || !__builtin_constant_p(n));
         first += n) {
        const int m = __builtin_constant_p(n) || first + n <= width ? n : (int)(width - first);
        succeeds = solve_columns(&system, room, n, m, first);
    }
    for (; succeeds && first < width && __builtin_constant_p(n); first++)
        succeeds = solve_columns(&system, room, n, 1, first);
    return succeeds;
}

INLINE bool solve_forward(const hg_block *block, number *room, bool is_general, int n)
{
    const linear_system system = {is_general, block->options, .rhs = block->slots,
                                  .x = block->slots + (is_general ? 4 : 2)};
    return solve(block, room, system, n);
}

/* `to_operator` is the gradient of the matrix that was solved with: a, or its adjoint. */
INLINE bool solve_gradient(const hg_block *block, number *room, bool is_general, int n)
{
    enum { X, TO_X, TO_RHS, TO_A };
    const hg_members *slots = block->slots + (is_general ? 4 : 2);
    const int options = block->options;
    MATRIX(to_operator, n, n);
    set_diagonal_matrix(to_operator, 0, n, n);
    const linear_system system = {is_general, options ^ HG_ADJOINT, .to_operator = to_operator,
                                  .rhs = &slots[TO_X], .x = &slots[TO_RHS],
                                  .solution = slots[TO_A].present ? &slots[X] : NULL};
    if (!solve(block, room, system, n))
        return false;
    const matrix to_a =
        options & HG_ADJOINT ? transposed(conjugate(to_operator, n, n)) : to_operator;
    const matrix unread_above = transposed_if(!(options & HG_LOWER), to_a);
    EACH_ENTRY(is_general ? 0 : n, i + !!(options & HG_UNIT))
        AT(unread_above, j, i) = NOUGHT;
    return store(&slots[TO_A], to_a, n, n);
}

KERNEL(general, n) { return solve_forward(block, room, true, n); }
KERNEL(general_gradient, n) { return solve_gradient(block, room, true, n); }
KERNEL(triangular, n) { return solve_forward(block, room, false, n); }
KERNEL(triangular_gradient, n) { return solve_gradient(block, room, false, n); }

#endif
