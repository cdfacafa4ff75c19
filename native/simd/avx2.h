/* The primitives that simd.h lists, in AVX2 and FMA intrinsics. */
#include <immintrin.h>

USE_INSTRUCTIONS("avx2,fma")
#define AVX(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#include "sse.h"

INLINE vec add_product(vec sum, vec x, vec y) { return AVX(fmadd)(x, y, sum); }
INLINE vec subtract_product(vec sum, vec x, vec y) { return AVX(fnmadd)(x, y, sum); }
INLINE vec root(vec x) { return AVX(sqrt)(x); }
INLINE vec choose(mask where, vec yes, vec no) { return AVX(blendv)(no, yes, (vec)where); }
INLINE vec larger(vec x, vec y) { return AVX(max)(x, y); }
INLINE vec smaller(vec x, vec y) { return AVX(min)(x, y); }
INLINE unsigned lane_bits(mask where) { return (unsigned)AVX(movemask)((vec)where); }

INLINE mask from_bools(sixteen_bytes bools)
{
    return (mask)BY_PRECISION(_mm256_cvtepu8_epi32, _mm256_cvtepu8_epi64)((__m128i)bools) > 0;
}

INLINE vec load_piece(const void *from, int lanes)
{
    return lanes == LANES ? (vec)AVX(loadu)(from)
                          : (vec)_mm256_zextsi128_si256(load_bytes(from, lanes * ITEM));
}

INLINE void store_piece(void *to, vec x, int lanes)
{
    if (lanes == LANES)
        AVX(storeu)(to, x);
    else
        store_bytes(to, _mm256_castsi256_si128((__m256i)x), lanes * ITEM);
}

/* Each 16 bytes of a vec have an address of their own: at[0] + offset, at[step] + offset. */
INLINE vec load_sixteens(const uintptr_t *at, int step, int64_t offset)
{
    const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps((float *)(at[0] + offset)));
    return (vec)_mm256_insertf128_ps(low, _mm_loadu_ps((float *)(at[step] + offset)), 1);
}

INLINE void store_sixteens(const uintptr_t *at, int step, int64_t offset, vec x)
{
    _mm_storeu_ps((float *)(at[0] + offset), _mm256_castps256_ps128((__m256)x));
    _mm_storeu_ps((float *)(at[step] + offset), _mm256_extractf128_ps((__m256)x, 1));
}
