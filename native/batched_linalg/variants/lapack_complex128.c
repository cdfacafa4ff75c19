/* The kernels for complex128 on one member at a time, through BLAS and LAPACK. */
#define VECTOR_BITS 64
#define REAL_BITS 64
#define IS_COMPLEX 1
#define VARIANT hg_lapack_complex128
#include "../variant.h"
