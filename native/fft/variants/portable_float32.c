/* The Fourier transforms for float32 on any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 32
#define VARIANT hg_fft_portable_float32
#include "../variant.h"
