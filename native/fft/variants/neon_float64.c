/* The Fourier transforms for float64 with NEON. */
#include "../fft.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 64
#define VARIANT hg_fft_neon_float64
#include "../variant.h"
#endif
