/* The primitives that simd.h lists, in AVX-512 intrinsics. */
#include <immintrin.h>

USE_INSTRUCTIONS("avx2,fma,avx512f,avx512dq,avx512vl,avx512bw")
#define AVX(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#include "sse.h"

INLINE vec add_product(vec sum, vec x, vec y) { return AVX(fmadd)(x, y, sum); }
INLINE vec subtract_product(vec sum, vec x, vec y) { return AVX(fnmadd)(x, y, sum); }
INLINE vec root(vec x) { return AVX(sqrt)(x); }
INLINE vec larger(vec x, vec y) { return AVX(max)(x, y); }
INLINE vec smaller(vec x, vec y) { return AVX(min)(x, y); }

INLINE vec choose(mask where, vec yes, vec no)
{
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

INLINE unsigned lane_bits(mask where)
{
    return BY_PRECISION(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)where);
}

INLINE mask from_bools(sixteen_bytes bools)
{
    return (mask)BY_PRECISION(_mm512_cvtepu8_epi32, _mm512_cvtepu8_epi64)((__m128i)bools) > 0;
}

INLINE vec load_piece(const void *from, int lanes)
{
    return lanes == LANES       ? (vec)AVX(loadu)(from)
           : lanes == LANES / 2 ? (vec)_mm512_zextsi256_si512(_mm256_loadu_si256(from))
                                : (vec)_mm512_zextsi128_si512(load_bytes(from, lanes * ITEM));
}

INLINE void store_piece(void *to, vec x, int lanes)
{
    if (lanes == LANES)
        AVX(storeu)(to, x);
    else if (lanes == LANES / 2)
        _mm256_storeu_si256(to, _mm512_castsi512_si256((__m512i)x));
    else
        store_bytes(to, _mm512_castsi512_si128((__m512i)x), lanes * ITEM);
}

/* Each 16 bytes of a vec have an address of their own: at[0] + offset, at[step] + offset, ... */
#define SIXTEEN(part) ((float *)(at[part * step] + offset))

INLINE vec load_sixteens(const uintptr_t *at, int step, int64_t offset)
{
    __m512 x = _mm512_castps128_ps512(_mm_loadu_ps(SIXTEEN(0)));
    x = _mm512_insertf32x4(x, _mm_loadu_ps(SIXTEEN(1)), 1);
    x = _mm512_insertf32x4(x, _mm_loadu_ps(SIXTEEN(2)), 2);
    return (vec)_mm512_insertf32x4(x, _mm_loadu_ps(SIXTEEN(3)), 3);
}

INLINE void store_sixteens(const uintptr_t *at, int step, int64_t offset, vec x)
{
    _mm_storeu_ps(SIXTEEN(0), _mm512_castps512_ps128((__m512)x));
    _mm_storeu_ps(SIXTEEN(1), _mm512_extractf32x4_ps((__m512)x, 1));
    _mm_storeu_ps(SIXTEEN(2), _mm512_extractf32x4_ps((__m512)x, 2));
    _mm_storeu_ps(SIXTEEN(3), _mm512_extractf32x4_ps((__m512)x, 3));
}
#undef SIXTEEN
