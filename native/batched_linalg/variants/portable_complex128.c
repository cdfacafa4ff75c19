/* The kernels for complex128 for any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 64
#define IS_COMPLEX 1
#define VARIANT hg_portable_complex128
#include "../variant.h"
