/* The loops on one matrix, for float64 and complex128 with NEON. */
#include "dense.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 64
#define VARIANT hg_dense_neon_float64
#include "dense_variant.h"
#endif
