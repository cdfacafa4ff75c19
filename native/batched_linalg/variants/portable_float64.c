/* The kernels for float64 for any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 64
#define IS_COMPLEX 0
#define VARIANT hg_portable_float64
#include "../variant.h"
