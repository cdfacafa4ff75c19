/* The loops on one matrix, for float64 and complex128 on any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 64
#define VARIANT hg_dense_portable_float64
#include "dense_variant.h"
