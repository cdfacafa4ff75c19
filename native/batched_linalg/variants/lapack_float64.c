/* The kernels for float64 on one member at a time, through BLAS and LAPACK. */
#define VECTOR_BITS 64
#define REAL_BITS 64
#define IS_COMPLEX 0
#define VARIANT hg_lapack_float64
#include "../variant.h"
