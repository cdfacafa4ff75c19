/* Pieces of up to 16 bytes, for avx2.h and avx512.h. Masked moves would be shorter to write, but a
 * load that follows one must wait for it to reach the cache. */

INLINE __m128i load_bytes(const void *from, int bytes)
{
    int32_t word;
    if (bytes == 4)
        return memcpy(&word, from, 4), _mm_cvtsi32_si128(word);
    return bytes == 8 ? _mm_loadl_epi64(from) : _mm_loadu_si128(from);
}

INLINE void store_bytes(void *to, __m128i x, int bytes)
{
    const int32_t word = _mm_cvtsi128_si32(x);
    if (bytes == 4)
        memcpy(to, &word, 4);
    else if (bytes == 8)
        _mm_storel_epi64(to, x);
    else
        _mm_storeu_si128(to, x);
}

INLINE void transpose_sixteens(vec *x)
{
#if REAL_BITS == 32
    const vec low[2] = {AVX(unpacklo)(x[0], x[1]), AVX(unpacklo)(x[2], x[3])};
    const vec high[2] = {AVX(unpackhi)(x[0], x[1]), AVX(unpackhi)(x[2], x[3])};
    x[0] = AVX(shuffle)(low[0], low[1], 0x44);
    x[1] = AVX(shuffle)(low[0], low[1], 0xEE);
    x[2] = AVX(shuffle)(high[0], high[1], 0x44);
    x[3] = AVX(shuffle)(high[0], high[1], 0xEE);
#else
    const vec low = AVX(unpacklo)(x[0], x[1]);
    x[1] = AVX(unpackhi)(x[0], x[1]);
    x[0] = low;
#endif
}
