/* The scalars of the batched kernels. A `vec` holds one real from each matrix of a block, and a
 * `number` holds one entry, real or complex, from each. */
#pragma once

#include "../simd/simd.h"

/* With one lane, the vectors and the threads work within a matrix: see blocked.h. */
#define IS_BLOCKED (LANES == 1)

/* Powers of two, so that scaling is exact. `down` takes a given size near 1, and `up` undoes it. */
typedef struct {
    vec down, up;
} scaling;

INLINE scaling scaling_for(vec size)
{
    vec clamped = smaller(larger(size, splat(LIMIT(MIN))), splat(1 / LIMIT(MIN)));
    mask one = (mask)splat(1), exponent = (mask)clamped & (mask)splat(INFINITY);
    return (scaling){(vec)(one - exponent + one), (vec)exponent};
}

/* Whether the user's matrices were in single precision, whatever the kernel computes in. */
INLINE bool is_single(const hg_block *block)
{
    return REAL_BITS == 32 || block->options & HG_WIDENED;
}

INLINE real input_epsilon(const hg_block *block)
{
    return is_single(block) ? FLT_EPSILON : EPSILON;
}

INLINE int lesser(int a, int b) { return a < b ? a : b; }
INLINE int greater(int a, int b) { return a > b ? a : b; }

/* Each of these headers gives the type `number`, of PARTS vecs, and the same functions on it. */
#if IS_COMPLEX
#include "complex_numbers.h"
#else
#include "real_numbers.h"
#endif

INLINE number from_real(vec x) { return from_parts(x, ZERO); }
#define NOUGHT from_real(ZERO)

INLINE void swap_where(mask where, number *x, number *y)
{
    const number old = *x;
    *x = either(where, *y, old);
    *y = either(where, old, *y);
}
