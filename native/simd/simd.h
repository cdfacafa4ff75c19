/* The type `vec` and arithmetic on it. The includer defines REAL_BITS, 32 or 64, and VECTOR_BITS:
 * up to 128 for any processor, 256 for AVX2 or 512 for AVX-512. For NEON it defines USES_NEON, with
 * 128 bits. All functions from here on are compiled for that instruction set, up to
 * END_OF_INSTRUCTION_SET at the end of the file. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The portable code is plain C, and cannot count on FMA. Every other instruction set has it. */
#if VECTOR_BITS > 128 || defined(USES_NEON)
#define IS_PORTABLE 0
#else
#define IS_PORTABLE 1
#endif

#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else /* without constant folding, inlining would only multiply the code */
#define INLINE static inline
#endif
#define OUTLINED static __attribute__((noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED PRAGMA(GCC unroll 32)

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF /* as GCC has it under -std=c11: only add_product may fuse */
#define USE_INSTRUCTIONS(names)                                                                    \
    PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#else
#define USE_INSTRUCTIONS(names) PRAGMA(GCC target(names))
#endif
#if defined(__clang__) && VECTOR_BITS > 128
#define END_OF_INSTRUCTION_SET PRAGMA(clang attribute pop)
#else
#define END_OF_INSTRUCTION_SET
#endif

#if REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
typedef uint32_t real_word;
#define LIMIT(name) FLT_##name
#define BY_PRECISION(single, twice) single
#else
typedef double real;
typedef int64_t real_bits;
typedef uint64_t real_word;
#define LIMIT(name) DBL_##name
#define BY_PRECISION(single, twice) twice
#endif
#define EPSILON LIMIT(EPSILON)
#define LANES (VECTOR_BITS / REAL_BITS)
#define ITEM ((intptr_t)sizeof(real))

typedef real vec __attribute__((vector_size(VECTOR_BITS / 8)));
/* A condition: all bits are set in the lanes where it holds. */
typedef real_bits mask __attribute__((vector_size(sizeof(vec))));
/* The bits of a vec, for shifts and for sums that wrap. */
typedef real_word words __attribute__((vector_size(sizeof(vec))));

/* The list f(0), f(1), ... for all lanes. */
#define FOUR_LANES(f, first) f((first)), f((first + 1)), f((first + 2)), f((first + 3))
#if LANES == 1
#define EACH_LANE(f) f(0)
#elif LANES == 2
#define EACH_LANE(f) f(0), f(1)
#elif LANES == 4
#define EACH_LANE(f) FOUR_LANES(f, 0)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#endif
#define FROM_LANES(f) ((vec){EACH_LANE(f)})

#define ZERO ((vec){0})
#define NOWHERE ((mask){0})

/* Each of these headers gives:
 *   add_product, subtract_product   sum + x * y and sum - x * y, in one rounding where there is FMA
 *   root, choose
 *   larger, smaller                 which give their second operand for a tie or a NaN
 *   lane_bits                       the sign bit of each lane of a mask
 *   from_bools                      the mask for the first bytes of sixteen
 *   load_piece, store_piece         the first lanes, whose count is a constant power of two
 * All but portable.h also treat a vec as parts of 16 bytes:
 *   load_sixteens, store_sixteens   each part has an address of its own
 *   transpose_sixteens              transposes the square in each part of 16 / ITEM vecs */
typedef uint64_t sixteen_bytes __attribute__((vector_size(16)));
#if VECTOR_BITS == 512
#include "avx512.h"
#elif VECTOR_BITS == 256
#include "avx2.h"
#elif defined(USES_NEON)
#include "neon.h"
#else
#include "portable.h"
#endif

INLINE vec splat(real x)
{
#define SAME(lane) x
    return FROM_LANES(SAME);
#undef SAME
}

INLINE vec load_vec(const void *from) { return load_piece(from, LANES); }
INLINE void store_vec(void *to, vec x) { store_piece(to, x, LANES); }

INLINE bool any(mask where) { return lane_bits(where) != 0; }
INLINE bool all(mask where) { return lane_bits(where) == (1u << LANES) - 1; }
INLINE mask sign_bit(vec x) { return (mask)x & (mask)splat(-0.0f); }
INLINE vec magnitude(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0f)); }
INLINE vec negated_where(mask where, vec x) { return (vec)((mask)x ^ sign_bit((vec)where)); }
INLINE vec zeroed_where(mask where, vec x) { return (vec)((mask)x & ~where); }
INLINE vec only_where(mask where, vec x) { return (vec)((mask)x & where); }
INLINE mask is_not_finite(vec x) { return ~(magnitude(x) <= LIMIT(MAX)); }
