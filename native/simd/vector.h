/* Inner loops for float32 and float64, compiled once for each instruction set. */
#pragma once

#include "../hatchgrad.h"

/* A loop takes any steps. Its output may be the very memory of an input, and an element's result
 * does not depend on its position. */
typedef struct {
    const char *name;
    hg_loop loop;
} hg_named_loop;

/* Twins are a function and its derivative that share most of their work, such as sin and cos.
 * `both` takes one contiguous input and two contiguous outputs, of which the second must not
 * overlap the input. It gives the same bits as the two loops. */
typedef struct {
    hg_loop first, second, both;
} hg_twin_loop;

/* A strided matrix. `down` and `across` are the steps between rows and columns, in bytes. */
typedef struct {
    char *data;
    intptr_t down, across;
} hg_matrix;

/* out = a b, where a is n by k and b is k by m. The rows of b and out are contiguous. */
typedef struct {
    intptr_t n, k, m;
    hg_matrix a, b, out;
} hg_product;

/* All kernels for one dtype and one instruction set. Each list ends with NULLs. */
typedef struct {
    const hg_named_loop *exact;      /* these give NumPy's bits */
    const hg_named_loop *rounded;    /* these keep to the ulps of docs/accuracy.md */
    const hg_named_loop *special;    /* the same, for functions that NumPy lacks */
    const hg_named_loop *on_complex; /* the same, on complex numbers with parts of this dtype */
    const hg_twin_loop *twins;
    /* Loops over totals and contiguous rows, whose length is the intptr_t that `data` points to.
     * The first adds the sum of each row to a number, and the second adds each row to a row. */
    hg_loop add_row_sums, add_rows;
    void (*multiply)(const hg_product *product); /* NULL where BLAS is faster */
} hg_vector_kernels;

/* The kernels for float32 or float64 on the instruction set in use. NULL for any other dtype. */
const hg_vector_kernels *hg_vector_kernels_for(int32_t dtype);

extern const hg_vector_kernels hg_vector_portable_float32, hg_vector_portable_float64;
#ifdef __x86_64__
extern const hg_vector_kernels hg_vector_avx2_float32, hg_vector_avx2_float64;
extern const hg_vector_kernels hg_vector_avx512_float32, hg_vector_avx512_float64;
#elif defined(__aarch64__)
extern const hg_vector_kernels hg_vector_neon_float32, hg_vector_neon_float64;
#endif
