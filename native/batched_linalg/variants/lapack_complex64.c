/* The kernels for complex64 on one member at a time, through BLAS and LAPACK. */
#define VECTOR_BITS 32
#define REAL_BITS 32
#define IS_COMPLEX 1
#define VARIANT hg_lapack_complex64
#include "../variant.h"
