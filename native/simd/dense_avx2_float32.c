/* The loops on one matrix, for float32 and complex64 with AVX2. */
#include "dense.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
#define REAL_BITS 32
#define VARIANT hg_dense_avx2_float32
#include "dense_variant.h"
#endif
