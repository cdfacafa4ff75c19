/* The loops on one matrix, for float64 and complex128 with AVX2. */
#include "dense.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
#define REAL_BITS 64
#define VARIANT hg_dense_avx2_float64
#include "dense_variant.h"
#endif
