/* The interface between the walk over a stack of matrices (stacks.c) and the kernels.
 *
 * A member is one matrix of a stack. A kernel sees one block at a time, which has one member for
 * each SIMD lane, so scalar algorithms run on several matrices at once. The kernels are written
 * once, in the headers of this folder, and variant.h compiles them for each dtype and instruction
 * set. A kernel may decline, and the op's NumPy callback then does the work. */
#pragma once

#include "../kernels/kernels.h"

enum { HG_MAX_LANES = 16, HG_MAX_SLOTS = 10, HG_MAX_JACOBI_ORDER = 16, HG_MAX_PRODUCT_ORDER = 8 };
/* With one lane: the most entries that pad a row of scratch, and the right-hand sides that a solve
 * takes at once, unless its order is larger. */
enum { HG_MOST_PADDING = 32, HG_LEAST_BLOCKED_STRIP = 768 };

/* The sign rule of jt.linalg: in a real vector, the first entry that reaches this fraction of the
 * largest size is positive. linalg/_signs.py has the same rule. */
#define HG_NEARLY_LARGEST 0.9999

/* One operand's members in a block. A vector is one row, and a scalar is a row of one. */
typedef struct {
    uintptr_t at[HG_MAX_LANES]; /* the address of each lane's member */
    int64_t rows, columns;
    int64_t down, across; /* the strides of rows and of columns, in bytes */
    int32_t dtype;
    bool present;
} hg_members;

typedef struct {
    /* The op's inputs, then its outputs. A gradient kernel also has the outputs' cotangents, and
     * then the gradients of the differentiable inputs. A cotangent or a gradient may be absent. */
    hg_members slots[HG_MAX_SLOTS];
    int rows, columns; /* of the op's matrix */
    int count;         /* the number of members; any further lanes repeat the last */
    int options;       /* HG_ADJOINT, HG_LOWER and the other bits of hatchgrad.h */
    bool picks_signs;  /* eigh and svd apply the sign rule of HG_NEARLY_LARGEST */
} hg_block;

/* A kernel returns false to decline the whole stack. Lanes must not affect each other's results. */
typedef bool (*hg_block_kernel)(const hg_block *block, void *scratch);

typedef enum {
    HG_SMALL_LU, HG_SMALL_INV, HG_SMALL_GENERAL, HG_SMALL_TRIANGULAR, HG_SMALL_DET,
    HG_SMALL_SLOGDET, HG_SMALL_COFACTORS, HG_SMALL_COFACTOR_SLOPE, HG_SMALL_CHOLESKY, HG_SMALL_QR,
    HG_SMALL_EIGH, HG_SMALL_SVD, HG_SMALL_POLAR, HG_SMALL_EXPM, HG_SMALL_EXPM_SLOPE,
    HG_SMALL_MATMUL, HG_SMALL_HERMITIAN, HG_SMALL_IS_HERMITIAN, HG_SMALL_CHECK_HERMITIAN,
    HG_SMALL_NOTE_TIES, HG_SMALL_TIE_SCALES, HG_SMALL_PHASES, HG_SMALL_PACKED_LU,
    HG_SMALL_ROW_ORDER, HG_SMALL_PINV, HG_SMALL_OP_COUNT
} hg_small_op;

/* The decoded params of a callback op that has one of these kernels. */
typedef struct {
    hg_small_op op;
    bool is_gradient;
    int options, matrix, n_inputs, n_outputs, n_differentiable;
    int64_t given, wanted; /* of a gradient: bit masks of its cotangents and of its results */
} hg_small_call;

bool hg_describe_small_call(const int64_t *params, hg_small_call *call);

/* All kernels for one dtype and one instruction set. Those with one lane are for large matrices. */
typedef struct {
    int lanes;
    struct {
        hg_block_kernel forward, gradient;
    } ops[HG_SMALL_OP_COUNT];
} hg_variant;

#define HG_VARIANTS(set)                                                                           \
    extern const hg_variant hg_##set##_float32, hg_##set##_float64, hg_##set##_complex64,          \
        hg_##set##_complex128
HG_VARIANTS(blocked);
HG_VARIANTS(portable);
#ifdef __x86_64__
HG_VARIANTS(avx2);
HG_VARIANTS(avx512);
#elif defined(__aarch64__)
HG_VARIANTS(neon);
#endif

/* One run of a kernel over a stack. */
typedef struct {
    hg_block_kernel kernel;
    hg_block_kernel fallback; /* gets the blocks that `kernel` declines, or is NULL */
    int lanes;
    int effort; /* time per element, relative to a kernel that does little but read and write */
    int64_t scratch_bytes;
    hg_blas blas; /* the library that the kernel calls */
    bool shares_members; /* the members go in turn, and the threads work within each */
    int n_slots;
    const hg_tensor *tensors[HG_MAX_SLOTS]; /* NULL where absent */
    int ranks[HG_MAX_SLOTS];                /* each operand's rank without the stack axes */
    int leader;                             /* the slot whose stack axes the others broadcast to */
    hg_block block;                         /* the caller sets rows, columns and options */
} hg_stack_job;

/* stacks.c: false if the stacks do not fit together, are empty, or a block was declined. */
bool hg_walk_stack(hg_stack_job *job);

/* routes.c: sets the job's kernel and what goes with it, or declines. The kernel needs this many
 * scratch matrices. */
bool hg_choose_route(hg_stack_job *job, hg_small_op op, bool is_gradient, int n_scratch);
/* The SIMD kernels for a dtype, or NULL. They use AVX-512 only if they `may_be_wide`. */
const hg_variant *hg_lanes_for(int32_t dtype, bool may_be_wide);
