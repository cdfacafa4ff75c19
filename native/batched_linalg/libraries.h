/* The BLAS and LAPACK of SciPy and NumPy, which the host lends. See hg_lend_routine. */
#pragma once

#include "block.h"

typedef void (*hg_function)(void);
/* A routine's address, or NULL until it has been lent. */
hg_function hg_routine_for(hg_routine routine, int32_t dtype);

/* Limits each library to one thread until hg_release_blas. Returns whether `blas` could be limited,
 * so that all of our threads may call it. */
bool hg_limit_blas(hg_blas blas);
void hg_release_blas(void);

/* Whether the numbers between two addresses are finite. LAPACK's iterations may never end on inf or
 * NaN. */
bool hg_are_finite(const char *start, const char *end, int32_t dtype);

/* numpy_spectra.c: the forward kernels of eigh, svd and qr with exactly NumPy's results. They take
 * any number of lanes, and scratch for three matrices in double precision. */
bool hg_eigh_by_numpy(const hg_block *block, void *scratch);
bool hg_svd_by_numpy(const hg_block *block, void *scratch);
bool hg_qr_by_numpy(const hg_block *block, void *scratch);

/* scipy_spectra.c: the same with exactly SciPy's results. They take no scratch. */
bool hg_eigh_by_scipy(const hg_block *block, void *scratch);
bool hg_svd_by_scipy(const hg_block *block, void *scratch);
