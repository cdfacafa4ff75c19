/* The kernels for float32 with AVX-512. */
#include "vector.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 32
#define VARIANT hg_vector_avx512_float32
#include "variant.h"
#endif
