/* Chooses a window: neighbouring ops of a run's schedule that are worth planning together, so that
 * the plan's groups can fuse them. fuse.c plans and runs it. */
#include "../batched_linalg/block.h"
#include "../formula/matrices.h"
#include "graph.h"

#include <stdlib.h>

/* The most ops that a window skips. Looking further would compute results long before their use. */
enum { MOST_SKIPPED = 3 };
/* The multiplications in one product of a stack, and the elements of one matrix, above which no
 * formula takes the op. */
enum { MOST_PRODUCTS = 64, MOST_MATRIX_ELEMENTS = 36 };
/* Planning an op on matrices takes about as long as fusing it saves on this many of them. The rule
 * does not ask whether the plan is in the cache, so that a result never depends on that. */
enum { FEWEST_MATRICES = 8192 };

/* A window cannot pause for Ctrl-C. So past this many elements in all, it takes only a few ops. */
enum { MOST_ELEMENTS = 1 << 26, FEW_OPS = 64 };

typedef enum { NOT_READY, READY, FED_BY_WINDOW } readiness;

/* The window's ops have the mark `member`, and the ops that must run before it have `early`. */
typedef struct {
    uint64_t member, early;
} marks;

static bool is_ready(const hg_var *var, marks is)
{
    return hg_has(var, HG_COMPUTED) || var->producer->mark == is.early;
}

static readiness inputs_of(const hg_op *op, marks is)
{
    readiness found = READY;
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        const hg_var *input = op->inputs[i].var;
        if (is_ready(input, is))
            continue;
        if (input->producer->mark != is.member)
            return NOT_READY;
        found = FED_BY_WINDOW;
    }
    return found;
}

static bool is_large(const hg_var *var) { return var->tensor.size >= HG_FUSED_FROM; }

static bool is_large_op(const hg_op *op)
{
    return is_large(op->outputs[0]) || (op->n_inputs > 0 && is_large(op->inputs[0].var));
}

/* Whether `t` is a long stack of matrices that have at most this many elements each. */
static bool is_long_stack(const hg_tensor *t, int64_t most_elements)
{
    if (t->ndim < 3 || t->size == 0)
        return false;
    const int64_t elements = t->dims[t->ndim - 2] * t->dims[t->ndim - 1];
    return elements <= most_elements && t->size / elements >= FEWEST_MATRICES;
}

/* Whether each element of a long row lies in another cache line, as in a transposed matrix. A group
 * goes row by row, while an op by itself takes such an array in tiles. */
static bool crosses_memory(const hg_tensor *t)
{
    enum { LONG_ROW = 32, CACHE_LINE = 64 };
    const int last = t->ndim - 1;
    if (last < 1 || t->dims[last] < LONG_ROW || llabs(t->strides[last]) < CACHE_LINE)
        return false;
    for (int axis = 0; axis < last; axis++)
        if (t->dims[axis] > 1 && t->strides[axis] != 0 && llabs(t->strides[axis]) < CACHE_LINE)
            return true;
    return false;
}

/* Whether the op reads an array that crosses_memory, or is a view that makes such an array from a
 * contiguous one. */
static bool is_transposing(const hg_op *op)
{
    if (op->kind == HG_VIEW) {
        hg_local_tensor base, view;
        hg_make_contiguous(hg_local_like(&base, &op->inputs[0].var->tensor), (char *)&base);
        hg_apply_map(&base.tensor, op->params, hg_local_like(&view, &op->outputs[0]->tensor));
        return crosses_memory(&view.tensor);
    }
    for (uint32_t i = 0; op->kind != HG_GATHER && i < op->n_inputs; i++) {
        const hg_var *input = op->inputs[i].var;
        if (hg_has(input, HG_COMPUTED) && is_large(input) && crosses_memory(&input->tensor))
            return true;
    }
    return false;
}

/* A Cholesky factor and its gradient are faster in their own kernels than as formulas. */
static bool has_fast_formula(const hg_op *op)
{
    hg_small_call call;
    return hg_has_matrix_formula(op->params, op->n_params) &&
           hg_describe_small_call(op->params, &call) && call.op != HG_SMALL_CHOLESKY;
}

/* Whether a group could take the op. Any other op would only keep the window's inputs alive
 * longer. */
static bool may_fuse(const hg_op *op, readiness inputs, marks is, bool takes_linalg)
{
    if (op->watched || op->n_inputs == 0 || !is_large_op(op) || is_transposing(op))
        return false;
    const hg_var *first = op->inputs[0].var;
    const hg_tensor *in = &first->tensor, *out = &op->outputs[0]->tensor;
    switch ((hg_kind)op->kind) {
    case HG_ELEMENTWISE:
    case HG_GATHER:
        return is_large(op->outputs[0]);
    case HG_REDUCE:
        return true;
    case HG_VIEW:
    case HG_RESHAPE:
    case HG_ALIAS:
        return inputs == FED_BY_WINDOW;
    case HG_MATMUL:
        return is_long_stack(out, MOST_PRODUCTS / hg_max(in->dims[in->ndim - 1], 1));
    case HG_WRITE: /* a plan would copy a base that the write by itself can take over */
        return !hg_has(first, HG_COMPUTED) ? first->producer->mark == is.member
                                           : !hg_is_contiguous(in);
    case HG_CALLBACK:
        return takes_linalg && has_fast_formula(op) && is_long_stack(in, MOST_MATRIX_ELEMENTS);
    default:
        return false;
    }
}

static bool is_cheap(const hg_op *op)
{
    return !op->watched && (hg_may_share_memory(op->kind) ||
                            (op->kind != HG_CALLBACK && op->kind != HG_LOOP && !is_large_op(op)));
}

/* The op's inputs must be computed. */
bool hg_may_open_window(const hg_op *op, bool takes_linalg)
{
    return may_fuse(op, READY, (marks){0}, takes_linalg) && !hg_is_tiny(op) &&
           !(hg_mode() & (HG_CHECK_FINITE | HG_HOOKED | HG_UNOPTIMISED));
}

void hg_choose_window(hg_op *const *schedule, size_t count, size_t most_ops, bool takes_linalg,
                      hg_window *window)
{
    const marks is = {.member = ++hg_engine.last_mark, .early = ++hg_engine.last_mark};
    size_t n_skipped = 0;
    window->n_elements = 0;
    window->n_ops = window->n_early = window->n_kernels = 0;
    for (size_t next = 0; next < count && next < HG_MOST_LOOKED_AT; next++) {
        hg_op *op = schedule[next];
        if (op->state == HG_DONE)
            continue;
        const readiness inputs = op->state == HG_PENDING ? inputs_of(op, is) : NOT_READY;
        if (inputs != NOT_READY && may_fuse(op, inputs, is, takes_linalg)) {
            op->mark = is.member;
            window->ops[window->n_ops++] = op;
            window->n_kernels += !hg_may_share_memory(op->kind);
            window->n_elements +=
                hg_max(op->outputs[0]->tensor.size, op->inputs[0].var->tensor.size);
            window->end = next + 1;
            /* A straggler has to wait for the window too, and keeps its input until then. */
            n_skipped += hg_awaits_straggler(op->outputs[0]);
        } else if (inputs == READY && is_cheap(op)) {
            op->mark = is.early;
            window->early[window->n_early++] = op;
        } else {
            n_skipped++;
        }
        if (n_skipped > MOST_SKIPPED || window->n_ops == most_ops ||
            (window->n_elements > MOST_ELEMENTS && window->n_ops >= FEW_OPS))
            break;
    }
}
