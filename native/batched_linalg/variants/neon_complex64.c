/* The kernels for complex64 with NEON. */
#include "../block.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 32
#define IS_COMPLEX 1
#define VARIANT hg_neon_complex64
#include "../variant.h"
#endif
