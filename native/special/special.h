/* Vector loops for the functions of scipy.special whose own loops are slow. Unlike those of simd/,
 * they have no portable form: without FMA, SciPy's loops are used. */
#pragma once

#include "../simd/vector.h"

/* The loop for the ufunc of this name on the instruction set in use, or NULL. */
hg_loop hg_optional_loop(const char *name, int32_t dtype);

/* Each list ends with NULLs. */
#ifdef __x86_64__
extern const hg_named_loop hg_special_avx2_float32[], hg_special_avx2_float64[];
extern const hg_named_loop hg_special_avx512_float32[], hg_special_avx512_float64[];
#elif defined(__aarch64__)
extern const hg_named_loop hg_special_neon_float32[], hg_special_neon_float64[];
#endif
