/* Looks up the loops of this folder. */
#include "special.h"

#include <string.h>

hg_loop hg_optional_loop(const char *name, int32_t dtype)
{
    static const hg_named_loop *const by_set[][2] = {
        [HG_PORTABLE] = {NULL, NULL},
#ifdef __x86_64__
        [HG_AVX2] = {hg_special_avx2_float32, hg_special_avx2_float64},
        [HG_AVX512] = {hg_special_avx512_float32, hg_special_avx512_float64},
#elif defined(__aarch64__)
        [HG_NEON] = {hg_special_neon_float32, hg_special_neon_float64},
#endif
    };
    const hg_named_loop *each = by_set[hg_instruction_set()][dtype == HG_FLOAT64];
    if (!each || (dtype != HG_FLOAT32 && dtype != HG_FLOAT64))
        return NULL;
    while (each->name && strcmp(each->name, name) != 0)
        each++;
    return each->loop;
}
