/* The kernels for complex64 for any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 32
#define IS_COMPLEX 1
#define VARIANT hg_portable_complex64
#include "../variant.h"
