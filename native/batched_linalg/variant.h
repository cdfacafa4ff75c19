/* Compiles every batched kernel into one table. Each file of variants/ defines the table's name
 * VARIANT, and REAL_BITS, IS_COMPLEX and VECTOR_BITS, and then includes this. */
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
#include "packed_lu.h"
#include "pinv.h"
#include "polar.h"
#include "qr.h"
#include "svd.h"
#include "systems.h"

#define HAS_EXPM (REAL_BITS == 64) /* linalg widens single precision for it */
#if HAS_EXPM
#include "expm.h"
#endif

#if IS_COMPLEX
#include "phases.h"
#endif

#define ENTRY(kernel)                                                                              \
    static bool kernel##_entry(const hg_block *block, void *scratch)                               \
    {                                                                                              \
        return kernel(block, scratch, block->rows, block->columns);                                \
    }

/* The commonest shapes get copies with constant sizes, whose loops unroll. Doing so for the
 * portable or the complex variants too would double the time of a build. */
#if !IS_PORTABLE && !IS_COMPLEX
#define FOR_ORDER(kernel, n)                                                                       \
    if (block->rows == n && block->columns == n)                                                   \
        return kernel(block, scratch, n, n);
#define UNROLLED_ENTRY(kernel)                                                                     \
    static bool kernel##_entry(const hg_block *block, void *scratch)                               \
    {                                                                                              \
        FOR_ORDER(kernel, 2)                                                                       \
        FOR_ORDER(kernel, 3)                                                                       \
        FOR_ORDER(kernel, 4)                                                                       \
        return kernel(block, scratch, block->rows, block->columns);                                \
    }
#else
#define UNROLLED_ENTRY ENTRY
#endif

#define ENTRIES(kernel) ENTRY(kernel) ENTRY(kernel##_gradient)
#define UNROLLED_ENTRIES(kernel) UNROLLED_ENTRY(kernel) UNROLLED_ENTRY(kernel##_gradient)
#define BOTH(kernel) {kernel##_entry, kernel##_gradient_entry}

UNROLLED_ENTRY(lu_factor)
UNROLLED_ENTRIES(inv)
UNROLLED_ENTRIES(general)
UNROLLED_ENTRIES(triangular)
UNROLLED_ENTRIES(det)
UNROLLED_ENTRIES(slogdet)
UNROLLED_ENTRIES(cholesky)
UNROLLED_ENTRIES(qr)
UNROLLED_ENTRY(eigh_gradient)
UNROLLED_ENTRY(svd_gradient)
ENTRIES(cofactors)
ENTRIES(cofactor_slope)
ENTRIES(packed_lu)
ENTRY(row_order)
ENTRIES(pinv)
ENTRIES(polar)
ENTRIES(hermitian)
ENTRY(is_hermitian)
ENTRY(check_hermitian)
ENTRIES(note_ties)
ENTRY(tie_scales)
#if HAS_EXPM
ENTRIES(expm)
ENTRIES(expm_slope)
#endif
#if IS_COMPLEX
ENTRIES(phases)
#endif

#if IS_BLOCKED && IS_COMPLEX /* numpy_spectra.c has eigh and svd, and kernels/matmul.c matmul */
#define eigh_entry NULL
#define svd_entry NULL
#define matmul_entry NULL
#elif IS_BLOCKED
#include "blocked_spectra.h"
ENTRY(blocked_eigh)
ENTRY(blocked_svd)
#define eigh_entry blocked_eigh_entry
#define svd_entry blocked_svd_entry
#define matmul_entry NULL
#else
UNROLLED_ENTRY(eigh)
UNROLLED_ENTRY(svd)
#include "matmul.h"
#endif

const hg_variant VARIANT = {
    .lanes = LANES,
    .ops = {
        [HG_SMALL_LU] = {lu_factor_entry, NULL},
        [HG_SMALL_INV] = BOTH(inv),
        [HG_SMALL_GENERAL] = BOTH(general),
        [HG_SMALL_TRIANGULAR] = BOTH(triangular),
        [HG_SMALL_DET] = BOTH(det),
        [HG_SMALL_SLOGDET] = BOTH(slogdet),
        [HG_SMALL_COFACTORS] = BOTH(cofactors),
        [HG_SMALL_COFACTOR_SLOPE] = BOTH(cofactor_slope),
        [HG_SMALL_CHOLESKY] = BOTH(cholesky),
        [HG_SMALL_QR] = BOTH(qr),
        [HG_SMALL_EIGH] = BOTH(eigh),
        [HG_SMALL_SVD] = BOTH(svd),
        [HG_SMALL_PACKED_LU] = BOTH(packed_lu),
        [HG_SMALL_ROW_ORDER] = {row_order_entry, NULL},
        [HG_SMALL_PINV] = BOTH(pinv),
        [HG_SMALL_POLAR] = BOTH(polar),
#if HAS_EXPM
        [HG_SMALL_EXPM] = BOTH(expm),
        [HG_SMALL_EXPM_SLOPE] = BOTH(expm_slope),
#endif
        [HG_SMALL_MATMUL] = {matmul_entry, NULL},
        [HG_SMALL_HERMITIAN] = BOTH(hermitian),
        [HG_SMALL_IS_HERMITIAN] = {is_hermitian_entry, NULL},
        [HG_SMALL_CHECK_HERMITIAN] = {check_hermitian_entry, NULL},
        [HG_SMALL_NOTE_TIES] = BOTH(note_ties),
        [HG_SMALL_TIE_SCALES] = {tie_scales_entry, NULL},
#if IS_COMPLEX
        [HG_SMALL_PHASES] = BOTH(phases),
#endif
    },
};

END_OF_INSTRUCTION_SET
