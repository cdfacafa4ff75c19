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
