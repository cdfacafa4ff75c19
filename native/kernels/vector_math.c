/* exp, log, tanh, sin and cos for AVX2. Elsewhere NumPy's own loops serve. */
#include "kernels.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,fma")))

/* Taylor coefficients. Each precision takes as many as it needs. */
static const double INVERSE_FACTORIALS[] = {
    1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
    1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800,
    1.0 / 87178291200, 1.0 / 1307674368000, 1.0 / 20922789888000, 1.0 / 355687428096000,
};

#define NAME(name) name##_f64
#define INTRINSIC(name) _mm256_##name##_pd
#define Real double
#define Word uint64_t
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define LIBM(name) name
#define EXP_DEGREE 13
#define EXP_LOWEST -746.0
#define EXP_HIGHEST 710.0
#define LOG_TERMS 10
#define SIN_DEGREE 17
#define COS_DEGREE 16
#define TRIG_LIMIT 1e5
#define LN2_PARTS {0x1.62e42fefa3800p-1, 0x1.ef35793c76730p-45}
#define HALF_PI_PARTS {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}
#include "vector_math.h"

#define NAME(name) name##_f32
#define INTRINSIC(name) _mm256_##name##_ps
#define Real float
#define Word uint32_t
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#define LIBM(name) name##f
#define EXP_DEGREE 7
#define EXP_LOWEST -104.0
#define EXP_HIGHEST 89.0
#define LOG_TERMS 4
#define SIN_DEGREE 9
#define COS_DEGREE 10
#define TRIG_LIMIT 1e4
#define LN2_PARTS {0x1.62e4p-1f, 0x1.7f7d1cp-20f}
#define HALF_PI_PARTS {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f}
#include "vector_math.h"

#define BOTH(name) {#name, name##_loop_f32, name##_loop_f64}

hg_loop hg_old_vector_loop(const char *name, int32_t dtype)
{
    static const struct {
        const char *name;
        hg_loop single, twice;
    } loops[] = {BOTH(exp),    BOTH(log),   BOTH(tanh),      BOTH(sin),
                 BOTH(cos),    BOTH(add),   BOTH(subtract),  BOTH(multiply),
                 BOTH(divide), BOTH(chain), BOTH(chain_both)};
    for (size_t i = 0; hg_instruction_set() >= HG_AVX2 && i < sizeof loops / sizeof *loops; i++)
        if (strcmp(loops[i].name, name) == 0)
            return dtype == HG_FLOAT32   ? loops[i].single
                   : dtype == HG_FLOAT64 ? loops[i].twice
                                         : NULL;
    return NULL;
}
#else
hg_loop hg_old_vector_loop(const char *name __attribute__((unused)),
                       int32_t dtype __attribute__((unused)))
{
    return NULL;
}
#endif
