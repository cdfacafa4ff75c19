/* The entry points of the batched kernels. They check an op's operands against its signature, and
 * run the kernel that routes.c picks. */
#include "batched_linalg.h"

#include "block.h"

#include <string.h>

/* What an operand is for one member of the stack. */
typedef enum {
    MATRIX, SCALAR,           /* in the dtype of the first input */
    REAL_VECTOR, REAL_SCALAR, /* in its precision */
    PIVOTS,                   /* a vector of int32 */
    FLAGS, FLAG,              /* a vector of bools, and a single one */
} operand_kind;

typedef struct {
    int count;
    operand_kind kinds[HG_MAX_SLOTS];
} operands;

#define KINDS(...) {sizeof((operand_kind[]){__VA_ARGS__}) / sizeof(operand_kind), {__VA_ARGS__}}

typedef struct {
    const char *name;
    operands inputs, outputs;
    int n_differentiable; /* the leading inputs that may get a gradient */
    int matrix;           /* the input whose shape is the block's */
    int effort;           /* as in hg_stack_job */
    int n_scratch;        /* scratch matrices needed, each with an extra row and column */
} signature;

static const signature signatures[HG_SMALL_OP_COUNT] = {
    [HG_SMALL_LU] = {
        .name = "lu_factor", .n_differentiable = 0, .effort = 1, .n_scratch = 2,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX, PIVOTS)},
    [HG_SMALL_INV] = {
        .name = "inv", .n_differentiable = 1, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX, MATRIX, PIVOTS), .outputs = KINDS(MATRIX)},
    [HG_SMALL_GENERAL] = {
        .name = "general", .n_differentiable = 2, .matrix = 1, .effort = 1, .n_scratch = 5,
        .inputs = KINDS(MATRIX, MATRIX, MATRIX, PIVOTS), .outputs = KINDS(MATRIX)},
    [HG_SMALL_TRIANGULAR] = {
        .name = "triangular", .n_differentiable = 2, .matrix = 1, .effort = 1, .n_scratch = 5,
        .inputs = KINDS(MATRIX, MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_DET] = {
        .name = "det", .n_differentiable = 1, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX, MATRIX, PIVOTS), .outputs = KINDS(SCALAR)},
    [HG_SMALL_SLOGDET] = {
        .name = "slogdet", .n_differentiable = 1, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX, MATRIX, PIVOTS), .outputs = KINDS(SCALAR, REAL_SCALAR)},
    [HG_SMALL_COFACTORS] = {
        .name = "cofactors", .n_differentiable = 1, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX, MATRIX, PIVOTS), .outputs = KINDS(MATRIX)},
    [HG_SMALL_COFACTOR_SLOPE] = {
        .name = "cofactor_slope", .n_differentiable = 2, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX, MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_CHOLESKY] = {
        .name = "cholesky", .n_differentiable = 1, .effort = 1, .n_scratch = 3,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_QR] = {
        .name = "qr", .n_differentiable = 1, .effort = 2, .n_scratch = 6,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX, MATRIX)},
    [HG_SMALL_EIGH] = {
        .name = "eigh", .n_differentiable = 1, .effort = 8, .n_scratch = 5,
        .inputs = KINDS(MATRIX), .outputs = KINDS(REAL_VECTOR, MATRIX)},
    [HG_SMALL_SVD] = {
        .name = "svd", .n_differentiable = 1, .effort = 8, .n_scratch = 8,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX, REAL_VECTOR, MATRIX)},
    [HG_SMALL_POLAR] = {
        .name = "polar", .n_differentiable = 1, .effort = 1, .n_scratch = 6,
        .inputs = KINDS(MATRIX, MATRIX, REAL_VECTOR, MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_PACKED_LU] = {
        .name = "lu", .n_differentiable = 1, .effort = 1, .n_scratch = 6,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX, PIVOTS, PIVOTS)},
    [HG_SMALL_ROW_ORDER] = {
        .name = "row_order", .n_differentiable = 0, .effort = 1, .n_scratch = 0,
        .inputs = KINDS(MATRIX, PIVOTS), .outputs = KINDS(PIVOTS)},
    [HG_SMALL_PINV] = {
        .name = "pinv", .n_differentiable = 1, .effort = 1, .n_scratch = 6,
        .inputs = KINDS(MATRIX, MATRIX, REAL_VECTOR, MATRIX, FLAGS),
        .outputs = KINDS(MATRIX, MATRIX)},
    [HG_SMALL_EXPM] = {
        .name = "expm", .n_differentiable = 1, .effort = 8, .n_scratch = 13,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_EXPM_SLOPE] = {
        .name = "expm_frechet", .n_differentiable = 2, .effort = 16, .n_scratch = 52,
        .inputs = KINDS(MATRIX, MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_MATMUL] = {
        .name = "matmul", .n_differentiable = 0, .effort = 1, .n_scratch = 6,
        .inputs = KINDS(MATRIX, MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_HERMITIAN] = {
        .name = "hermitian", .n_differentiable = 1, .effort = 1, .n_scratch = 2,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_IS_HERMITIAN] = {
        .name = "is_hermitian", .n_differentiable = 0, .effort = 1, .n_scratch = 1,
        .inputs = KINDS(MATRIX), .outputs = KINDS(FLAG)},
    [HG_SMALL_CHECK_HERMITIAN] = {
        .name = "check_hermitian", .n_differentiable = 0, .effort = 1, .n_scratch = 1,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX)},
    [HG_SMALL_NOTE_TIES] = {
        .name = "note_ties", .n_differentiable = 1, .effort = 1, .n_scratch = 1,
        .inputs = KINDS(MATRIX, FLAGS), .outputs = KINDS(MATRIX)},
    [HG_SMALL_TIE_SCALES] = {
        .name = "tie_scales", .n_differentiable = 0, .effort = 1, .n_scratch = 1,
        .inputs = KINDS(MATRIX, REAL_VECTOR, MATRIX, MATRIX), .outputs = KINDS(REAL_VECTOR)},
    [HG_SMALL_PHASES] = {
        .name = "phases", .n_differentiable = 1, .effort = 1, .n_scratch = 2,
        .inputs = KINDS(MATRIX), .outputs = KINDS(MATRIX)},
};

static int32_t dtype_of(operand_kind kind, int32_t of_matrices)
{
    switch (kind) {
    case REAL_VECTOR:
    case REAL_SCALAR:
        return of_matrices == HG_FLOAT32 || of_matrices == HG_COMPLEX64 ? HG_FLOAT32 : HG_FLOAT64;
    case PIVOTS:
        return HG_INT32;
    case FLAGS:
    case FLAG:
        return HG_BOOL;
    default:
        return of_matrices;
    }
}

static const int rank_of[] = {
    [MATRIX] = 2, [REAL_VECTOR] = 1, [PIVOTS] = 1, [FLAGS] = 1,
    [SCALAR] = 0, [REAL_SCALAR] = 0, [FLAG] = 0,
};

/* Fills the next slot. The inputs come first, and the first of them sets the dtype. */
static bool add_slot(hg_stack_job *job, const hg_tensor *t, operand_kind kind)
{
    job->tensors[job->n_slots] = t;
    job->ranks[job->n_slots++] = rank_of[kind];
    return !t || (t->ndim >= rank_of[kind] && t->dtype == dtype_of(kind, job->tensors[0]->dtype));
}

/* `present` has a bit for each slot, and `tensors` lists only the present ones. */
static bool add_slots(hg_stack_job *job, const hg_tensor *const *tensors, const operand_kind *kinds,
                      int count, int64_t present)
{
    for (int i = 0; i < count; i++) {
        if (!add_slot(job, present >> i & 1 ? *tensors++ : NULL, kinds[i]))
            return false;
    }
    return true;
}

enum { ALL_PRESENT = (1 << HG_MAX_SLOTS) - 1 };
enum { MAX_SIDE = 1 << 14 }; /* the kernels count a member's entries in ints */

static bool run(hg_stack_job *job, hg_small_op op, bool is_gradient, int64_t options)
{
    const hg_tensor *matrix = job->tensors[signatures[op].matrix];
    const int64_t *shape = matrix->dims + matrix->ndim - 2;
    const int limit = op == HG_SMALL_MATMUL ? HG_MAX_PRODUCT_ORDER : MAX_SIDE;
    if (shape[0] > limit || shape[1] > limit)
        return false;
    job->effort = signatures[op].effort;
    job->leader = signatures[op].inputs.count; /* the first output that is present */
    while (!job->tensors[job->leader])
        job->leader++;
    job->block.rows = (int)shape[0];
    job->block.columns = (int)shape[1];
    job->block.options = (int)options;
    return hg_choose_route(job, op, is_gradient, signatures[op].n_scratch) && hg_walk_stack(job);
}

/* The params of `forward` and of `gradient`. The latter's start with two bit masks: the cotangents
 * that are given, and the gradients that are wanted. */
enum { OP, OPTIONS };
enum { GIVEN, WANTED, GRADIENT_OP, GRADIENT_OPTIONS };

static bool forward(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                    const int64_t *params)
{
    enum { SINGULAR_VALUES = 1 << 1 }; /* among the outputs of svd */
    const signature *op = &signatures[params[OP]];
    const int64_t present = params[OPTIONS] & HG_VALUES_ONLY ? SINGULAR_VALUES : ALL_PRESENT;
    hg_stack_job job;
    job.n_slots = 0;
    return add_slots(&job, inputs, op->inputs.kinds, op->inputs.count, ALL_PRESENT) &&
           add_slots(&job, outputs, op->outputs.kinds, op->outputs.count, present) &&
           run(&job, (hg_small_op)params[OP], false, params[OPTIONS]);
}

/* The gradient's kernel. Its inputs are those of the op, then the op's results, and then their
 * cotangents. */
static bool gradient(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                     const int64_t *params)
{
    const signature *op = &signatures[params[GRADIENT_OP]];
    const hg_tensor *const *results = inputs + op->inputs.count;
    const hg_tensor *const *cotangents = results + op->outputs.count;
    hg_stack_job job;
    job.n_slots = 0;
    return params[WANTED] >> op->n_differentiable == 0 &&
           add_slots(&job, inputs, op->inputs.kinds, op->inputs.count, ALL_PRESENT) &&
           add_slots(&job, results, op->outputs.kinds, op->outputs.count, ALL_PRESENT) &&
           add_slots(&job, cotangents, op->outputs.kinds, op->outputs.count, params[GIVEN]) &&
           add_slots(&job, outputs, op->inputs.kinds, op->n_differentiable, params[WANTED]) &&
           run(&job, (hg_small_op)params[GRADIENT_OP], true, params[GRADIENT_OPTIONS]);
}

uintptr_t hg_small_native_kernel(bool is_gradient)
{
    return (uintptr_t)(is_gradient ? gradient : forward);
}

bool hg_describe_small_call(const int64_t *params, hg_small_call *call)
{
    const hg_native_kernel kernel = (hg_native_kernel)*params++; /* its own params follow */
    if (kernel != forward && kernel != gradient)
        return false;
    const bool is_gradient = kernel == gradient;
    const hg_small_op op = (hg_small_op)(is_gradient ? params[GRADIENT_OP] : params[OP]);
    *call = (hg_small_call){
        .op = op,
        .is_gradient = is_gradient,
        .options = (int)(is_gradient ? params[GRADIENT_OPTIONS] : params[OPTIONS]),
        .matrix = signatures[op].matrix,
        .n_inputs = signatures[op].inputs.count,
        .n_outputs = signatures[op].outputs.count,
        .n_differentiable = signatures[op].n_differentiable,
        .given = is_gradient ? params[GIVEN] : 0,
        .wanted = is_gradient ? params[WANTED] : 0,
    };
    return true;
}

int32_t hg_small_op_named(const char *name)
{
    for (int32_t op = 0; op < HG_SMALL_OP_COUNT; op++) {
        if (strcmp(name, signatures[op].name) == 0)
            return op;
    }
    return -1;
}

/* Multiplies a single pair of matrices, without the walk over a stack. Loops with small steps make
 * many such calls. */
static bool multiply_once(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out)
{
    const hg_variant *variant = hg_lanes_for(a->dtype, false);
    const hg_tensor *tensors[] = {a, b, out};
    if (!hg_is_real(a->dtype) || a->dims[0] > HG_MAX_PRODUCT_ORDER ||
        a->dims[1] > HG_MAX_PRODUCT_ORDER)
        return false;
    hg_block block;
    block.rows = (int)a->dims[0];
    block.columns = (int)a->dims[1];
    block.count = 1;
    for (int i = 0; i < 3; i++) {
        block.slots[i].at[0] = (uintptr_t)tensors[i]->data;
        block.slots[i].columns = tensors[i]->dims[1];
        block.slots[i].down = tensors[i]->strides[0];
        block.slots[i].across = tensors[i]->strides[1];
    }
    return variant->ops[HG_SMALL_MATMUL].forward(&block, NULL);
}

bool hg_small_matmul(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out)
{
    if (b->dims[b->ndim - 1] > HG_MAX_PRODUCT_ORDER)
        return false;
    if (out->ndim == 2)
        return multiply_once(a, b, out);
    const int64_t params[] = {[OP] = HG_SMALL_MATMUL, [OPTIONS] = 0};
    return forward((const hg_tensor *[]){a, b}, &out, params);
}
