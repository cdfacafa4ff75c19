/* The loops on one matrix, for float64 and complex128 with AVX-512. */
#include "dense.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 64
#define VARIANT hg_dense_avx512_float64
#include "dense_variant.h"
#endif
