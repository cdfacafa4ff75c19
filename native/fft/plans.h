/* The plan of a Fourier transform: how its length is factorised, and its tables of twiddle factors.
 *
 * The kernels fill their vectors in one of two ways. With many short lines, each lane holds another
 * line. Otherwise one line is *split* into a matrix, whose columns and then rows fill the lanes. */
#pragma once

#include "../hatchgrad.h"

/* A length with a larger prime factor goes through Bluestein's convolution. */
enum { HG_LARGEST_RADIX = 47 };

/* Complex numbers, as two arrays of floats or doubles. */
typedef struct {
    void *re, *im;
} hg_fft_table;

/* A complex transform of `length` points, with one pass over the data for each radix. */
typedef struct {
    int64_t length;
    int count;
    uint8_t radices[40];
    hg_fft_table roots; /* exp(-2 pi i k / length) */
} hg_fft_passes;

/* What a plan is made for. */
typedef struct {
    int64_t n;
    int32_t dtype; /* HG_FLOAT32 or HG_FLOAT64, for complex data too */
    int32_t lanes;
    bool is_real, is_split;
} hg_fft_key;

typedef struct {
    hg_fft_key key;
    int64_t points; /* of the complex transform that does the work; see hg_fft_points */
    int64_t padded; /* the length of Bluestein's convolution if there is one, or else `points` */
    hg_fft_passes columns, rows; /* without a split, `columns` is the whole transform */
    hg_fft_table between;        /* twiddle factors between columns and rows, in order of use */
    hg_fft_table chirp, filter;  /* Bluestein's exp(-pi i k^2 / points); its conjugate's FFT */
    hg_fft_table unpacking;      /* -i exp(-2 pi i k / n), for an even number of reals */
} hg_fft_plan;

/* An even number of reals is transformed as half as many complex numbers. */
static inline int64_t hg_fft_points(int64_t n, bool is_real)
{
    return is_real && n % 2 == 0 ? n / 2 : n;
}

/* plans.c: fills a plan that has only its key, and returns the bytes of its tables, or 0 if memory
 * ran out. Either way, hg_fft_free_tables frees them. */
int64_t hg_fft_make_tables(hg_fft_plan *plan);
void hg_fft_free_tables(hg_fft_plan *plan);

/* cache.c: a plan that any thread may use until it is returned, or NULL if memory ran out. */
const hg_fft_plan *hg_fft_borrow_plan(hg_fft_key key);
void hg_fft_return_plan(const hg_fft_plan *plan);
