/* The kernels for float32 with AVX2 and FMA. */
#include "../block.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
#define REAL_BITS 32
#define IS_COMPLEX 0
#define VARIANT hg_avx2_float32
#include "../variant.h"
#endif
