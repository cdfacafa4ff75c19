/* Compiles every kernel into the table VARIANT, for REAL_BITS and VECTOR_BITS. */
#include "block.h"

#include "lanes.h"

#ifndef __clang__
/* GCC cannot see that a scratch matrix is read only as far as it was filled. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "cholesky.h"
#include "determinants.h"
#include "eigh.h"
#include "lu.h"
#include "qr.h"
#include "svd.h"
#include "systems.h"
#if VECTOR_BITS < 512 /* its rows are too short to fill more */
#include "matmul.h"
#endif

/* The commonest shapes get copies with constant sizes, whose loops unroll. Doing so for the
 * portable variants too would double the time of a build. */
#if VECTOR_BITS > 128
#define FOR_ORDER(kernel, n)                                                                       \
    if (block->rows == n && block->columns == n)                                                   \
        return kernel(block, n, n);
#else
#define FOR_ORDER(kernel, n)
#endif

#define ENTRY(kernel)                                                                              \
    static bool kernel##_entry(const hg_block *block)                                              \
    {                                                                                              \
        FOR_ORDER(kernel, 2)                                                                       \
        FOR_ORDER(kernel, 3)                                                                       \
        FOR_ORDER(kernel, 4)                                                                       \
        return kernel(block, block->rows, block->columns);                                         \
    }
#define ENTRIES(kernel) ENTRY(kernel) ENTRY(kernel##_gradient)

ENTRY(lu_factor)
ENTRIES(inv)
ENTRIES(general)
ENTRIES(triangular)
ENTRIES(det)
ENTRIES(slogdet)
ENTRIES(cholesky)
ENTRIES(qr)
ENTRIES(eigh)
ENTRIES(svd)

const hg_variant VARIANT = {
    LANES,
    {
        [HG_SMALL_LU] = {lu_factor_entry, NULL},
        [HG_SMALL_INV] = {inv_entry, inv_gradient_entry},
        [HG_SMALL_GENERAL] = {general_entry, general_gradient_entry},
        [HG_SMALL_TRIANGULAR] = {triangular_entry, triangular_gradient_entry},
        [HG_SMALL_DET] = {det_entry, det_gradient_entry},
        [HG_SMALL_SLOGDET] = {slogdet_entry, slogdet_gradient_entry},
        [HG_SMALL_CHOLESKY] = {cholesky_entry, cholesky_gradient_entry},
        [HG_SMALL_QR] = {qr_entry, qr_gradient_entry},
        [HG_SMALL_EIGH] = {eigh_entry, eigh_gradient_entry},
        [HG_SMALL_SVD] = {svd_entry, svd_gradient_entry},
#if VECTOR_BITS < 512
        [HG_SMALL_MATMUL] = {matmul, NULL},
#endif
    },
};

END_OF_INSTRUCTION_SET
