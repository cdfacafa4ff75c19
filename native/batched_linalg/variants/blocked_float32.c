/* The kernels for float32 on one member at a time, by blocked algorithms. */
#define VECTOR_BITS 32
#define REAL_BITS 32
#define IS_COMPLEX 0
#define VARIANT hg_blocked_float32
#include "../variant.h"
