/* The kernels for complex128 on one member at a time, by blocked algorithms. */
#define VECTOR_BITS 64
#define REAL_BITS 64
#define IS_COMPLEX 1
#define VARIANT hg_blocked_complex128
#include "../variant.h"
