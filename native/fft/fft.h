/* Fourier transforms along one axis of a strided tensor. plans.h says how they use vectors. */
#pragma once

#include "plans.h"

/* Transforms `from` into `to`, which does not overlap it, and multiplies by `scale`. If one of them
 * is real, the other is half a spectrum, in which the frequencies that have a mirror image are also
 * multiplied by `weight`, a power of two. False if memory ran out, or an input is not finite. */
bool hg_fourier_transform(const hg_tensor *from, const hg_tensor *to, int axis, bool is_inverse,
                          double scale, double weight);

/* The same transform, as the kernels get it. */
typedef struct {
    const hg_fft_plan *plan;
    const hg_tensor *from, *to;
    int axis;
    bool is_inverse;
    double scale, weight;
} hg_fft_job;

/* The kernel for one dtype and instruction set. */
typedef struct {
    int lanes;
    /* Transforms the lines from `first` up to `end`, counted in C order. It fails as
     * hg_fourier_transform does. */
    bool (*transform_lines)(const hg_fft_job *job, int64_t first, int64_t end);
} hg_fft_variant;

extern const hg_fft_variant hg_fft_portable_float32, hg_fft_portable_float64;
#ifdef __x86_64__
extern const hg_fft_variant hg_fft_avx2_float32, hg_fft_avx2_float64;
extern const hg_fft_variant hg_fft_avx512_float32, hg_fft_avx512_float64;
#elif defined(__aarch64__)
extern const hg_fft_variant hg_fft_neon_float32, hg_fft_neon_float64;
#endif
