/* The kernels for float64 on one member at a time, by blocked algorithms. */
#define VECTOR_BITS 64
#define REAL_BITS 64
#define IS_COMPLEX 0
#define VARIANT hg_blocked_float64
#include "../variant.h"
