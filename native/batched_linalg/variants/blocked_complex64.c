/* The kernels for complex64 on one member at a time, by blocked algorithms. */
#define VECTOR_BITS 32
#define REAL_BITS 32
#define IS_COMPLEX 1
#define VARIANT hg_blocked_complex64
#include "../variant.h"
