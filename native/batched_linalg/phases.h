/* The batched kernels of phase_correction in linalg/_signs.py. For each complex unit vector they
 * give the phase factor that makes one chosen entry, the anchor, real. */
#pragma once

#include "algebra.h"

static const real SMALLEST_ANCHOR = 1e-3;

typedef struct {
    number entry;
    vec row;
    mask is_doubtful; /* rounding would decide, and so NumPy must */
} anchor;

INLINE anchor find_anchor(const hg_block *block, matrix column, int rows)
{
    anchor found = {AT(column, 0, 0), ZERO, NOWHERE};
    const vec first = squares_in_row(column, 0, 1);
    const vec limit = splat(SMALLEST_ANCHOR * SMALLEST_ANCHOR);
    const mask prefers_first = block->options & HG_PREFER_FIRST ? ~NOWHERE : NOWHERE;
    const mask stays = prefers_first & (first >= limit);
    vec largest = first, runner_up = ZERO;
    for (int i = 1; i < rows && !all(stays); i++) {
        const vec square = zeroed_where(stays, squares_in_row(column, i, 1));
        found.entry = either(square > largest, AT(column, i, 0), found.entry);
        found.row = choose(square > largest, splat(i), found.row);
        runner_up = larger(runner_up, smaller(square, largest));
        largest = larger(square, largest);
    }
    found.is_doubtful = (runner_up >= largest * (1 - 16 * EPSILON)) |
                        (prefers_first & (magnitude(first - limit) <= limit * (16 * EPSILON)));
    return found;
}

KERNEL(phases, rows)
{
    enum { VECTORS, FACTORS };
    MATRIX(vectors, rows, columns);
    MATRIX(factors, 1, columns);
    load(vectors, &block->slots[VECTORS], rows, columns);
    for (int j = 0; j < columns; j++) {
        const anchor found = find_anchor(block, corner(vectors, 0, j), rows);
        if (any(found.is_doubtful))
            return false;
        const vec size = (vec)((mask)modulus(found.entry) | sign_bit(real_part(found.entry)));
        AT(factors, 0, j) = over(conjugate_of(found.entry), size);
    }
    return store(&block->slots[FACTORS], factors, 1, columns);
}

KERNEL(phases_gradient, rows)
{
    enum { VECTORS, FACTORS, TO_FACTORS, TO_VECTORS };
    const hg_members *slots = block->slots;
    MATRIX(m, rows, columns);
    load(m, &slots[VECTORS], rows, columns);
    for (int j = 0; j < columns; j++) {
        const anchor found = find_anchor(block, corner(m, 0, j), rows);
        if (any(found.is_doubtful))
            return false;
        const vec turn = imaginary_part(times(conjugate_of(load_entry(&slots[FACTORS], 0, j)),
                                              load_entry(&slots[TO_FACTORS], 0, j)));
        const number term = divided(from_parts(ZERO, -turn), as_divisor(conjugate_of(found.entry)));
        for (int i = 0; i < rows; i++)
            AT(m, i, j) = either(found.row == (real)i, term, NOUGHT);
    }
    return store(&slots[TO_VECTORS], m, rows, columns);
}
