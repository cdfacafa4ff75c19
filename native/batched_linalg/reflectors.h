/* Householder reflectors, with LAPACK's signs and packing. */
#pragma once

#include "matrices.h"

/* The largest of what a reflector must clear in a column: all but the real part of its head. */
INLINE vec size_to_clear(matrix column, int length)
{
    return larger(magnitude(imaginary_part(AT(column, 0, 0))),
                  largest_entry(corner(column, 1, 0), length - 1, 1));
}

/* Finds I - tau v v^H, with v[0] = 1, whose adjoint clears a column but for a real head, and
 * returns tau. The column becomes that head and the rest of v. If there is nothing to clear, tau is
 * zero. */
INLINE number make_reflector(matrix column, vec tail_size, int length)
{
    const number head = AT(column, 0, 0);
    const scaling by = scaling_for(larger(size_of(head), tail_size));
    scale(column, by.down, length, 1);
    const vec norm = root(squares_in_row(transposed(column), 0, length));
    const vec new_head = (vec)((mask)norm | sign_bit(-real_part(head)));
    const mask is_clear = tail_size == 0;
    const number step = minus(AT(column, 0, 0), from_real(new_head));
    const number factor = either(is_clear, NOUGHT, divided(from_real(splat(1)), as_divisor(step)));
    for (int i = 1; i < length; i++)
        AT(column, i, 0) = times(AT(column, i, 0), factor);
    AT(column, 0, 0) = either(is_clear, head, from_real(new_head * by.up));
    return either(is_clear, NOUGHT, over(negative(step), new_head));
}
