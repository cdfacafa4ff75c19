/* Arithmetic on `vec`, which holds one number from each member of a block. */
#ifndef HG_SMALL_LANES_H
#define HG_SMALL_LANES_H

#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline))

#if REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define LIMIT(name) FLT_##name
#define AVX(name) _mm256_##name##_ps
#else
typedef double real;
typedef int64_t real_bits;
#define LIMIT(name) DBL_##name
#define AVX(name) _mm256_##name##_pd
#endif
#define EPSILON LIMIT(EPSILON)

#ifdef WITH_AVX2
#define LANES (256 / REAL_BITS)
#else
#define LANES (128 / REAL_BITS)
#endif

typedef real vec __attribute__((vector_size(LANES * sizeof(real))));
/* A condition: all bits are set in the lanes where it holds. */
typedef real_bits mask __attribute__((vector_size(sizeof(vec))));

/* The vec whose lanes are f(0), f(1), ... */
#if LANES == 2
#define FROM_LANES(f) ((vec){f(0), f(1)})
#elif LANES == 4
#define FROM_LANES(f) ((vec){f(0), f(1), f(2), f(3)})
#else
#define FROM_LANES(f) ((vec){f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)})
#endif

#define ZERO ((vec){0})
#define NOWHERE ((mask){0})

INLINE vec splat(real x)
{
#define SAME(lane) x
    return FROM_LANES(SAME);
#undef SAME
}

#ifdef WITH_AVX2
INLINE vec add_product(vec sum, vec x, vec y) { return AVX(fmadd)(x, y, sum); }
INLINE vec subtract_product(vec sum, vec x, vec y) { return AVX(fnmadd)(x, y, sum); }
INLINE vec root(vec x) { return AVX(sqrt)(x); }
INLINE vec choose(mask where, vec yes, vec no) { return AVX(blendv)(no, yes, (vec)where); }
INLINE vec larger(vec x, vec y) { return AVX(max)(x, y); }
INLINE vec smaller(vec x, vec y) { return AVX(min)(x, y); }
INLINE bool any(mask where) { return AVX(movemask)((vec)where) != 0; }
#else
INLINE vec add_product(vec sum, vec x, vec y) { return sum + x * y; }
INLINE vec subtract_product(vec sum, vec x, vec y) { return sum - x * y; }

INLINE vec root(vec x)
{
#define ROOT(lane) (real) sqrt(x[lane])
    return FROM_LANES(ROOT);
#undef ROOT
}

/* In bytes, because GCC 12 can crash on a select by 64-bit lanes, which SSE2 lacks. */
INLINE vec choose(mask where, vec yes, vec no)
{
    typedef uint8_t bytes __attribute__((vector_size(sizeof(vec))));
    return (vec)(((bytes)where & (bytes)yes) | (~(bytes)where & (bytes)no));
}

INLINE vec larger(vec x, vec y) { return choose(x > y, x, y); }
INLINE vec smaller(vec x, vec y) { return choose(x < y, x, y); }

INLINE bool any(mask where)
{
    uint64_t halves[2];
    memcpy(halves, &where, sizeof halves);
    return (halves[0] | halves[1]) != 0;
}
#endif

INLINE mask sign_bit(vec x) { return (mask)x & (mask)splat(-0.0f); }
INLINE vec magnitude(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0f)); }
INLINE vec negated_where(mask where, vec x) { return (vec)((mask)x ^ sign_bit((vec)where)); }
INLINE vec zeroed_where(mask where, vec x) { return (vec)((mask)x & ~where); }
INLINE mask is_not_finite(vec x) { return ~(magnitude(x) <= LIMIT(MAX)); }

INLINE void swap_where(mask where, vec *x, vec *y)
{
    vec old = *x;
    *x = choose(where, *y, old);
    *y = choose(where, old, *y);
}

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

#endif
