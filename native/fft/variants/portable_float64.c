/* The Fourier transforms for float64 on any processor. */
#define VECTOR_BITS 128
#define REAL_BITS 64
#define VARIANT hg_fft_portable_float64
#include "../variant.h"
