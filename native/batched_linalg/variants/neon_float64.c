/* The kernels for float64 with NEON. */
#include "../block.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 64
#define IS_COMPLEX 0
#define VARIANT hg_neon_float64
#include "../variant.h"
#endif
