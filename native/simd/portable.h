/* The primitives that simd.h lists, for any processor. */

INLINE vec add_product(vec sum, vec x, vec y) { return sum + x * y; }
INLINE vec subtract_product(vec sum, vec x, vec y) { return sum - x * y; }

INLINE vec root(vec x)
{
#define ROOT(lane) BY_PRECISION(sqrtf, sqrt)(x[lane])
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

INLINE unsigned lane_bits(mask where)
{
#if defined(__SSE2__) && VECTOR_BITS == 128
    return (unsigned)BY_PRECISION(__builtin_ia32_movmskps, __builtin_ia32_movmskpd)((vec)where);
#else
    unsigned bits = 0;
    for (int lane = 0; lane < LANES; lane++)
        bits |= (unsigned)(where[lane] < 0) << lane;
    return bits;
#endif
}

INLINE mask from_bools(sixteen_bytes bools)
{
    uint8_t each[sizeof bools];
    memcpy(each, &bools, sizeof each);
#define IS_TRUE(lane) -(real_bits)(each[lane] != 0)
    return (mask){EACH_LANE(IS_TRUE)};
#undef IS_TRUE
}

INLINE vec load_piece(const void *from, int lanes)
{
    vec x;
    if (lanes == LANES)
        return memcpy(&x, from, sizeof x), x;
#define ELEMENT(lane) lane < lanes ? ((const real *)from)[lane] : 0
    return FROM_LANES(ELEMENT);
#undef ELEMENT
}

INLINE void store_piece(void *to, vec x, int lanes) { memcpy(to, &x, lanes * sizeof(real)); }
