/* The kernels for float32 with AVX-512. */
#include "../block.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 32
#define IS_COMPLEX 0
#define VARIANT hg_avx512_float32
#include "../variant.h"
#endif
