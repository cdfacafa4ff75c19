/* The special functions for float64 with AVX-512. */
#include "../special.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 64
#define VARIANT hg_special_avx512_float64
#include "../variant.h"
#endif
