/* Inner loops on one matrix, real or complex: blocked products, substitution and copies. They run
 * on the calling thread. kernels/dense.c shares their work among the threads. */
#pragma once

#include "vector.h"

/* What is known of a matrix, or how it is read. A triangular factor of a product must really hold
 * its zeros. Of a triangular result, the other entries are unspecified afterwards. */
enum { HG_IS_LOWER = 1, HG_IS_UPPER = 2, HG_HAS_UNIT_DIAGONAL = 4, HG_IS_CONJUGATED = 8 };

typedef struct {
    char *data;
    intptr_t down, across; /* in bytes */
    int form;              /* the bits above */
} hg_dense;

typedef enum { HG_SET, HG_ADD, HG_SUBTRACT } hg_update;

/* Updates out (n by m) with a (n by k) times b. The rows of out are contiguous, unless m is 1. */
typedef struct {
    hg_dense out, a, b;
    intptr_t n, k, m;
    hg_update how;
    bool is_complex;
} hg_dense_product;

/* A rectangular part of a matrix. `bottom` and `right` are excluded. */
typedef struct {
    intptr_t top, bottom, left, right;
} hg_window;

enum { HG_MOST_SUBSTITUTED = 128 };

typedef struct {
    intptr_t tile_rows, strip_bytes; /* windows are best made of whole tiles */
    /* Computes a window of the result. An entry's rounding does not depend on the window. */
    void (*multiply)(const hg_dense_product *product, hg_window window);
    /* Solves t x = x in place, for a triangle of order up to HG_MOST_SUBSTITUTED. A zero on its
     * diagonal gives inf or NaN. */
    void (*substitute)(hg_dense t, hg_dense x, intptr_t n, intptr_t m, bool is_complex);
    /* Returns whether all entries are finite. */
    bool (*copy)(hg_dense to, hg_dense from, intptr_t n, intptr_t m, bool is_complex);
    /* The index of the first contiguous entry with the largest |re| + |im|. NaNs are ignored. */
    intptr_t (*find_largest)(const char *entries, intptr_t count, bool is_complex);
} hg_dense_kernels;

static inline hg_dense hg_dense_at(hg_dense m, intptr_t i, intptr_t j)
{
    m.data += i * m.down + j * m.across;
    return m;
}

static inline hg_dense hg_dense_transposed(hg_dense m)
{
    const int triangles = HG_IS_LOWER | HG_IS_UPPER;
    return (hg_dense){m.data, m.across, m.down, m.form & triangles ? m.form ^ triangles : m.form};
}

extern const hg_dense_kernels hg_dense_portable_float32, hg_dense_portable_float64;
#ifdef __x86_64__
extern const hg_dense_kernels hg_dense_avx2_float32, hg_dense_avx2_float64;
extern const hg_dense_kernels hg_dense_avx512_float32, hg_dense_avx512_float64;
#elif defined(__aarch64__)
extern const hg_dense_kernels hg_dense_neon_float32, hg_dense_neon_float64;
#endif
