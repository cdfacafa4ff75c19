/* The loops on one matrix, for float32 and complex64 on any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 32
#define VARIANT hg_dense_portable_float32
#include "dense_variant.h"
