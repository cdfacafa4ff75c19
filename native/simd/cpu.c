/* Which instruction set the kernels use: the best that the CPU has, unless the environment asks for
 * less with HATCHGRAD_INSTRUCTIONS=portable or avx2, or with HATCHGRAD_PORTABLE=1. */
#include "vector.h"

#include <stdlib.h>
#include <string.h>

static hg_instructions chosen = HG_PORTABLE;

static bool is_set_to(const char *variable, const char *value)
{
    const char *setting = getenv(variable);
    return setting && strncmp(setting, value, strlen(value)) == 0;
}

__attribute__((constructor)) static void detect(void)
{
    if (is_set_to("HATCHGRAD_PORTABLE", "1") || is_set_to("HATCHGRAD_INSTRUCTIONS", "portable"))
        return;
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    bool is_wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    chosen = is_wide && !is_set_to("HATCHGRAD_INSTRUCTIONS", "avx2") ? HG_AVX512 : HG_AVX2;
#elif defined(__aarch64__)
    chosen = HG_NEON;
#endif
}

hg_instructions hg_instruction_set(void) { return chosen; }

const hg_vector_kernels *hg_vector_kernels_for(int32_t dtype)
{
    static const hg_vector_kernels *const by_set[][2] = {
        [HG_PORTABLE] = {&hg_vector_portable_float32, &hg_vector_portable_float64},
#ifdef __x86_64__
        [HG_AVX2] = {&hg_vector_avx2_float32, &hg_vector_avx2_float64},
        [HG_AVX512] = {&hg_vector_avx512_float32, &hg_vector_avx512_float64},
#elif defined(__aarch64__)
        [HG_NEON] = {&hg_vector_neon_float32, &hg_vector_neon_float64},
#endif
    };
    return dtype == HG_FLOAT32 || dtype == HG_FLOAT64 ? by_set[chosen][dtype == HG_FLOAT64] : NULL;
}
