/* The special functions for float32 with AVX-512. */
#include "../special.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define REAL_BITS 32
#define VARIANT hg_special_avx512_float32
#include "../variant.h"
#endif
