/* The kernels for float32 on one member at a time, through BLAS and LAPACK. */
#define VECTOR_BITS 32
#define REAL_BITS 32
#define IS_COMPLEX 0
#define VARIANT hg_lapack_float32
#include "../variant.h"
