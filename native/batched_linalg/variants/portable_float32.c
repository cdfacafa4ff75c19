/* The kernels for float32 for any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 32
#define IS_COMPLEX 0
#define VARIANT hg_portable_float32
#include "../variant.h"
