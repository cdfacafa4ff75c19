/* The special functions for float32 with AVX2. */
#include "../special.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
#define REAL_BITS 32
#define VARIANT hg_special_avx2_float32
#include "../variant.h"
#endif
