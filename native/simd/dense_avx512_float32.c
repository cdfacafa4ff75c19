/* The loops on one matrix, for float32 and complex64 with AVX-512. */
#include "dense.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 32
#define VARIANT hg_dense_avx512_float32
#include "dense_variant.h"
#endif
