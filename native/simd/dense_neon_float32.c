/* The loops on one matrix, for float32 and complex64 with NEON. */
#include "dense.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 32
#define VARIANT hg_dense_neon_float32
#include "dense_variant.h"
#endif
