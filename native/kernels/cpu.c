/* Which instruction set the kernels use. HATCHGRAD_PORTABLE=1 selects the portable ones. */
#include "kernels.h"

#include <stdlib.h>

static bool has_avx2;

__attribute__((constructor)) static void detect(void)
{
#ifdef __x86_64__
    const char *portable = getenv("HATCHGRAD_PORTABLE");
    __builtin_cpu_init();
    has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
               !(portable && *portable == '1');
#endif
}

hg_instructions hg_instruction_set(void) { return has_avx2 ? HG_AVX2 : HG_PORTABLE; }
