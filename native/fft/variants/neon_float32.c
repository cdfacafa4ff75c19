/* The Fourier transforms for float32 with NEON. */
#include "../fft.h"

#ifdef __aarch64__
#define USES_NEON
#define VECTOR_BITS 128
#define REAL_BITS 32
#define VARIANT hg_fft_neon_float32
#include "../variant.h"
#endif
