/* The kernels for complex64 with AVX2 and FMA. */
#include "../block.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
#define REAL_BITS 32
#define IS_COMPLEX 1
#define VARIANT hg_avx2_complex64
#include "../variant.h"
#endif
