/* The kernels for complex128 with AVX-512. */
#include "../block.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 64
#define IS_COMPLEX 1
#define VARIANT hg_avx512_complex128
#include "../variant.h"
#endif
