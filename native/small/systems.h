/* General and triangular systems. Right-hand sides pass through in strips, so any width will do. */
#ifndef HG_SMALL_SYSTEMS_H
#define HG_SMALL_SYSTEMS_H

#include "lu.h"

/* The inputs are the right-hand sides, a and, for a general system, lu and the pivots. */
typedef struct {
    bool is_general;
    const hg_members *rhs, *factors, *pivots, *x, *to_x, *to_rhs, *to_a;
} linear_system;

INLINE linear_system system_of(const hg_block *block, bool is_general)
{
    const hg_members *slots = block->slots, *x = slots + (is_general ? 4 : 2);
    return (linear_system){is_general, slots, slots + 1 + is_general, slots + 3,
                           x,          x + 1, x + 2,                  x + 3};
}

/* A few members leave lanes idle, so BLAS is faster for very many right-hand sides. */
INLINE bool suits_lanes(const hg_block *block, int n)
{
    return block->in_long_stack || block->slots[0].columns * n * n <= 16384;
}

INLINE void solve_strip(linear_system system, matrix factors, int options, matrix x, int n, int m)
{
    if (!system.is_general) {
        bool flips = options & HG_ADJOINT;
        substitute(transposed_if(flips, factors), options ^ (flips ? HG_LOWER : 0), x, n, m);
    } else if (options & HG_ADJOINT) {
        substitute(transposed(factors), HG_LOWER, x, n, m);
        substitute(transposed(factors), UPPER | HG_UNIT, x, n, m);
        apply_pivots(x, system.pivots, true, n, m);
    } else {
        apply_pivots(x, system.pivots, false, n, m);
        substitute(factors, HG_LOWER | HG_UNIT, x, n, m);
        substitute(factors, UPPER, x, n, m);
    }
}

/* Strips are n columns wide, and what is left goes one column at a time. Then a constant order
 * makes every size constant. */
INLINE bool solve_columns(linear_system system, matrix factors, int options, int n, int m,
                          int64_t first)
{
    MATRIX(x, m);
    load_from(x, system.rhs, n, m, first);
    solve_strip(system, factors, options, x, n, m);
    return store_from(system.x, x, n, m, first);
}

INLINE bool solve(const hg_block *block, bool is_general, int n)
{
    const linear_system system = system_of(block, is_general);
    MATRIX_BY_COLUMNS(factors, n);
    load(factors, system.factors, n, n);
    bool succeeds = suits_lanes(block, n);
    int64_t first = 0;
    for (; succeeds && first + n <= system.x->columns; first += n)
        succeeds = solve_columns(system, factors, block->options, n, n, first);
    for (; succeeds && first < system.x->columns; first++)
        succeeds = solve_columns(system, factors, block->options, n, 1, first);
    return succeeds;
}

/* `to_operator` is the gradient of the matrix that was solved with: a, or its adjoint. */
INLINE bool pull_back_columns(linear_system system, matrix factors, int options,
                              matrix to_operator, int n, int m, int64_t first)
{
    MATRIX(to_rhs, m);
    MATRIX(x, m);
    load_from(to_rhs, system.to_x, n, m, first);
    solve_strip(system, factors, options ^ HG_ADJOINT, to_rhs, n, m);
    if (system.to_a->present) {
        load_from(x, system.x, n, m, first);
        multiply(to_operator, SUBTRACT, to_rhs, transposed(x), n, m, n);
    }
    return store_from(system.to_rhs, to_rhs, n, m, first);
}

INLINE bool solve_gradient(const hg_block *block, bool is_general, int n)
{
    const linear_system system = system_of(block, is_general);
    const int options = block->options;
    MATRIX_BY_COLUMNS(factors, n);
    MATRIX(to_operator, n);
    load(factors, system.factors, n, n);
    set_diagonal_matrix(to_operator, 0, n, n);
    bool succeeds = suits_lanes(block, n);
    int64_t first = 0;
    for (; succeeds && first + n <= system.x->columns; first += n)
        succeeds = pull_back_columns(system, factors, options, to_operator, n, n, first);
    for (; succeeds && first < system.x->columns; first++)
        succeeds = pull_back_columns(system, factors, options, to_operator, n, 1, first);
    const matrix to_a = transposed_if(options & HG_ADJOINT, to_operator);
    const matrix unread_above = transposed_if(!(options & HG_LOWER), to_a);
    for (int i = 0; !is_general && i < n; i++) {
        for (int j = options & HG_UNIT ? i : i + 1; j < n; j++)
            AT(unread_above, i, j) = ZERO;
    }
    return succeeds && store(system.to_a, to_a, n, n);
}

INLINE bool general(const hg_block *block, int n, int columns)
{
    return n == columns && solve(block, true, n);
}

INLINE bool general_gradient(const hg_block *block, int n, int columns)
{
    return n == columns && solve_gradient(block, true, n);
}

INLINE bool triangular(const hg_block *block, int n, int columns)
{
    return n == columns && solve(block, false, n);
}

INLINE bool triangular_gradient(const hg_block *block, int n, int columns)
{
    return n == columns && solve_gradient(block, false, n);
}

#endif
