/* The entry points: they check an op's operands against its signature, and pick its kernel. */
#include "small.h"

#include "block.h"

#include <string.h>

typedef struct {
    const char *name;
    /* The inputs, then the outputs. A matrix or a scalar has the first one's dtype. There are also
     * a vector of real values, a real number, int32 pivots, a vector of bools, and a flag. */
    const char *operands;
    int n_inputs, n_outputs, n_differentiable;
    int matrix;    /* the input whose shape is the block's */
    int effort;    /* as in hg_stack_job */
    int n_scratch; /* matrices of that shape and one more row and column, in either kernel */
} signature;

static const signature signatures[HG_SMALL_OP_COUNT] = {
    [HG_SMALL_LU] = {"lu_factor", "mmp", 1, 2, 0, 0, 1, 2},
    [HG_SMALL_INV] = {"inv", "mmpm", 3, 1, 1, 0, 1, 3},
    [HG_SMALL_GENERAL] = {"general", "mmmpm", 4, 1, 2, 1, 1, 5},
    [HG_SMALL_TRIANGULAR] = {"triangular", "mmm", 2, 1, 2, 1, 1, 5},
    [HG_SMALL_DET] = {"det", "mmps", 3, 1, 1, 0, 1, 3},
    [HG_SMALL_SLOGDET] = {"slogdet", "mmpsr", 3, 2, 1, 0, 1, 3},
    [HG_SMALL_COFACTORS] = {"cofactors", "mmpm", 3, 1, 1, 0, 1, 3},
    [HG_SMALL_COFACTOR_SLOPE] = {"cofactor_slope", "mmm", 2, 1, 2, 0, 1, 3},
    [HG_SMALL_CHOLESKY] = {"cholesky", "mm", 1, 1, 1, 0, 1, 3},
    [HG_SMALL_QR] = {"qr", "mmm", 1, 2, 1, 0, 2, 6},
    [HG_SMALL_EIGH] = {"eigh", "mvm", 1, 2, 1, 0, 8, 5},
    [HG_SMALL_SVD] = {"svd", "mmvm", 1, 3, 1, 0, 8, 8},
    [HG_SMALL_POLAR] = {"polar", "mmvmm", 4, 1, 1, 0, 1, 6},
    [HG_SMALL_EXPM] = {"expm", "mm", 1, 1, 1, 0, 8, 13},
    [HG_SMALL_EXPM_SLOPE] = {"expm_frechet", "mmm", 2, 1, 2, 0, 16, 52},
    [HG_SMALL_MATMUL] = {"matmul", "mmm", 2, 1, 0, 0, 1, 6},
    [HG_SMALL_HERMITIAN] = {"hermitian", "mm", 1, 1, 1, 0, 1, 2},
    [HG_SMALL_IS_HERMITIAN] = {"is_hermitian", "mf", 1, 1, 0, 0, 1, 1},
    [HG_SMALL_CHECK_HERMITIAN] = {"check_hermitian", "mm", 1, 1, 0, 0, 1, 1},
    [HG_SMALL_NOTE_TIES] = {"note_ties", "mbm", 2, 1, 1, 0, 1, 1},
    [HG_SMALL_PHASES] = {"phases", "mm", 1, 1, 1, 0, 1, 2},
};

static int32_t dtype_of(char kind, int32_t of_matrices)
{
    if (kind == 'v' || kind == 'r')
        return of_matrices == HG_FLOAT32 || of_matrices == HG_COMPLEX64 ? HG_FLOAT32 : HG_FLOAT64;
    return kind == 'p' ? HG_INT32 : kind == 'b' || kind == 'f' ? HG_BOOL : of_matrices;
}

/* Fills the next slot. The inputs come first, and the first of them sets the dtype. */
static bool add_slot(hg_stack_job *job, const hg_tensor *t, char kind)
{
    int rank = kind == 'm' ? 2 : kind == 's' || kind == 'r' || kind == 'f' ? 0 : 1;
    job->tensors[job->n_slots] = t;
    job->ranks[job->n_slots++] = rank;
    return !t || (t->ndim >= rank && t->dtype == dtype_of(kind, job->tensors[0]->dtype));
}

static bool add_slots(hg_stack_job *job, const hg_tensor *const *tensors, const char *kinds,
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
    job->leader = signatures[op].n_inputs;
    job->block.rows = (int)shape[0];
    job->block.columns = (int)shape[1];
    job->block.options = (int)options;
    return hg_choose_route(job, op, is_gradient, signatures[op].n_scratch) && hg_walk_stack(job);
}

/* params: the op, and its options. */
static bool forward(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                    const int64_t *params)
{
    const signature *op = &signatures[params[0]];
    hg_stack_job job;
    job.n_slots = 0;
    return add_slots(&job, inputs, op->operands, op->n_inputs, ALL_PRESENT) &&
           add_slots(&job, outputs, op->operands + op->n_inputs, op->n_outputs, ALL_PRESENT) &&
           run(&job, (hg_small_op)params[0], false, params[1]);
}

/* params: which cotangents are present, which gradients are wanted, the op, and its options. */
static bool gradient(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                     const int64_t *params)
{
    const signature *op = &signatures[params[2]];
    const int64_t given = params[0], wanted = params[1];
    const int n_primals = op->n_inputs + op->n_outputs;
    hg_stack_job job;
    job.n_slots = 0;
    return wanted >> op->n_differentiable == 0 &&
           add_slots(&job, inputs, op->operands, n_primals, ALL_PRESENT) &&
           add_slots(&job, inputs + n_primals, op->operands + op->n_inputs, op->n_outputs, given) &&
           add_slots(&job, outputs, op->operands, op->n_differentiable, wanted) &&
           run(&job, (hg_small_op)params[2], true, params[3]);
}

uintptr_t hg_small_shortcut(bool is_gradient)
{
    return (uintptr_t)(is_gradient ? gradient : forward);
}

bool hg_describe_small_call(const int64_t *params, hg_small_call *call)
{
    const bool is_gradient = (hg_shortcut)params[0] == gradient;
    if (!is_gradient && (hg_shortcut)params[0] != forward)
        return false;
    const int64_t *rest = params + (is_gradient ? 3 : 1);
    const signature *op = &signatures[rest[0]];
    *call = (hg_small_call){(hg_small_op)rest[0], is_gradient, (int)rest[1], op->matrix,
                            op->n_inputs, op->n_outputs, op->n_differentiable,
                            is_gradient ? params[1] : 0, is_gradient ? params[2] : 0};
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

/* One product, which loops of small steps are made of, needs no walk over a stack. */
static bool multiply_once(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out)
{
    const hg_variant *variant = hg_lanes_for(a->dtype, false);
    const hg_tensor *operands[] = {a, b, out};
    if ((a->dtype != HG_FLOAT32 && a->dtype != HG_FLOAT64) || a->dims[0] > HG_MAX_PRODUCT_ORDER ||
        a->dims[1] > HG_MAX_PRODUCT_ORDER)
        return false;
    hg_block block;
    block.rows = (int)a->dims[0];
    block.columns = (int)a->dims[1];
    block.count = 1;
    for (int i = 0; i < 3; i++) {
        block.slots[i].at[0] = (uintptr_t)operands[i]->data;
        block.slots[i].columns = operands[i]->dims[1];
        block.slots[i].down = operands[i]->strides[0];
        block.slots[i].across = operands[i]->strides[1];
    }
    return variant->ops[HG_SMALL_MATMUL].forward(&block, NULL);
}

bool hg_small_matmul(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out)
{
    if (b->dims[b->ndim - 1] > HG_MAX_PRODUCT_ORDER)
        return false;
    if (out->ndim == 2)
        return multiply_once(a, b, out);
    return forward((const hg_tensor *[]){a, b}, &out, (const int64_t[]){HG_SMALL_MATMUL, 0});
}
