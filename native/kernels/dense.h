/* Work on one matrix in a floating or complex dtype of LAPACK's, shared among our threads. BLAS has
 * threads of its own, which go on spinning after a call on the cores that ours need. No result
 * depends on the number of threads. */
#pragma once

#include "../simd/dense.h"
#include "kernels.h"

const hg_dense_kernels *hg_dense_kernels_for(int32_t dtype);
/* Whether our tiles keep up with a tuned BLAS on large matrices, with this instruction set. */
bool hg_dense_rivals_blas(void);

/* Updates out (n by m), whose rows or columns are contiguous, with a (n by k) times b. */
void hg_dense_multiply(int32_t dtype, hg_dense out, hg_update how, hg_dense a, hg_dense b,
                       intptr_t n, intptr_t k, intptr_t m);
/* Solves t y = x (n by m) for y in place, reading only the triangle that t's form names. If x has
 * the form HG_IS_LOWER, only its lower triangle is solved for, and for a lower t the rest must be
 * zero. */
void hg_dense_substitute(int32_t dtype, hg_dense t, hg_dense x, intptr_t n, intptr_t m);
/* Copies an n by m matrix, and returns whether all entries are finite. */
bool hg_dense_copy(int32_t dtype, hg_dense to, hg_dense from, intptr_t n, intptr_t m);
/* Copies the lower triangle into the upper one, without conjugation. */
void hg_dense_mirror(int32_t dtype, hg_dense m, intptr_t n);

/* Runs task(context, first, end) on ranges that cover `count` items, each a multiple of `unit`
 * long. All items together take as long as `work` multiply-adds of doubles in a product. */
typedef void (*hg_range_task)(void *context, intptr_t first, intptr_t end);
void hg_share_range(intptr_t count, intptr_t unit, int64_t work, hg_range_task task, void *context);
enum { HG_WORK_PER_ENTRY = 16 }; /* the work of a pass that reads and writes each entry once */
