/* The kernels for float32 on any processor. */
#define REAL_BITS 32
#define VARIANT hg_portable_float32
#include "variant.h"
