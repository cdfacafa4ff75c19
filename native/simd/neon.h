/* The primitives that simd.h lists, in the NEON intrinsics of 64-bit ARM. Every such processor has
 * them, FMA included, so no function needs a target attribute. */
#include <arm_neon.h>

#define NEON(name) BY_PRECISION(v##name##q_f32, v##name##q_f64)
typedef BY_PRECISION(float32x4_t, float64x2_t) neon_vec;
#define ON_VECS(name, x, y) ((vec)NEON(name)((neon_vec)(x), (neon_vec)(y)))

INLINE vec add_product(vec sum, vec x, vec y)
{
    return (vec)NEON(fma)((neon_vec)sum, (neon_vec)x, (neon_vec)y);
}

INLINE vec subtract_product(vec sum, vec x, vec y)
{
    return (vec)NEON(fms)((neon_vec)sum, (neon_vec)x, (neon_vec)y);
}

INLINE vec root(vec x) { return (vec)NEON(sqrt)((neon_vec)x); }

INLINE vec choose(mask where, vec yes, vec no)
{
    return (vec)vbslq_u8((uint8x16_t)where, (uint8x16_t)yes, (uint8x16_t)no);
}

/* NEON's own maxima and minima do not give the second operand for a tie or a NaN. */
INLINE vec larger(vec x, vec y) { return choose(x > y, x, y); }
INLINE vec smaller(vec x, vec y) { return choose(x < y, x, y); }

INLINE unsigned lane_bits(mask where)
{
#define BIT(lane) 1 << lane
    const mask bits = (where < 0) & (mask){EACH_LANE(BIT)};
#undef BIT
    return (unsigned)BY_PRECISION(vaddvq_u32((uint32x4_t)bits), vaddvq_u64((uint64x2_t)bits));
}

INLINE mask from_bools(sixteen_bytes bools)
{
    const uint32x4_t four = vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)bools))));
    return (mask)BY_PRECISION(four, vmovl_u32(vget_low_u32(four))) > 0;
}

INLINE vec load_piece(const void *from, int lanes)
{
    vec x;
    if (lanes == LANES)
        return memcpy(&x, from, sizeof x), x;
    uint64_t low = 0;
    memcpy(&low, from, lanes * ITEM == 4 ? 4 : 8);
    return (vec)(sixteen_bytes){low, 0};
}

INLINE void store_piece(void *to, vec x, int lanes) { memcpy(to, &x, lanes * sizeof(real)); }

/* A vec is just 16 bytes here, so it has one address. */
INLINE vec load_sixteens(const uintptr_t *at, int step __attribute__((unused)), int64_t offset)
{
    return load_piece((const void *)(at[0] + offset), LANES);
}

INLINE void store_sixteens(const uintptr_t *at, int step __attribute__((unused)), int64_t offset,
                           vec x)
{
    store_piece((void *)(at[0] + offset), x, LANES);
}

INLINE void transpose_sixteens(vec *x)
{
#if REAL_BITS == 32
    const vec low[2] = {ON_VECS(zip1, x[0], x[2]), ON_VECS(zip1, x[1], x[3])};
    const vec high[2] = {ON_VECS(zip2, x[0], x[2]), ON_VECS(zip2, x[1], x[3])};
    x[0] = ON_VECS(zip1, low[0], low[1]);
    x[1] = ON_VECS(zip2, low[0], low[1]);
    x[2] = ON_VECS(zip1, high[0], high[1]);
    x[3] = ON_VECS(zip2, high[0], high[1]);
#else
    const vec low = ON_VECS(zip1, x[0], x[1]);
    x[1] = ON_VECS(zip2, x[0], x[1]);
    x[0] = low;
#endif
}
