/* Allocates vars and ops, and joins them to the graph. The static functions need the lock. */
#include "graph.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

/* Pending work is overdue past MAX_PENDING_OPS or MAX_BACKLOG_BYTES. Shallow work is exempt, since
 * running it frees little. */
enum { MAX_PENDING_OPS = 8192, MIN_DEPTH_FOR_OPS = 32, MIN_DEPTH_FOR_BYTES = 8 };
static const int64_t MAX_BACKLOG_BYTES = (int64_t)64 << 20;
/* The largest array. It leaves room for rounding up and for stride arithmetic. */
static const int64_t MAX_BYTES = (int64_t)1 << 60;

bool hg_check_rank(const char *name, int32_t ndim)
{
    return ndim <= HG_MAX_RANK ||
           hg_fail(HG_BAD_VALUE, "%s: %d axes are more than the limit of %d; merge some", name,
                   ndim, HG_MAX_RANK);
}

static bool count_elements(const char *name, hg_type type, bool needs_memory, int64_t *size)
{
    if (!hg_check_rank(name, type.ndim))
        return false;
    int64_t bytes = hg_itemsize(type.dtype);
    *size = 1;
    for (int axis = 0; axis < type.ndim; axis++) {
        int64_t dim = type.dims[axis];
        if (dim < 0)
            return hg_fail(HG_BAD_VALUE, "%s: shape %s has a negative size; sizes must be >= 0",
                           name, hg_format_dims(type.ndim, type.dims).text);
        if (dim > 0 && (__builtin_mul_overflow(bytes, dim, &bytes) || bytes > MAX_BYTES))
            return hg_fail(HG_BAD_VALUE, "%s: the size of shape %s overflows; use a smaller shape",
                           name, hg_format_dims(type.ndim, type.dims).text);
        *size *= dim;
    }
    if (needs_memory && *size > 0 && !hg_could_allocate(bytes))
        return hg_fail(HG_NO_MEMORY,
                       "%s: %s%s needs %" PRId64 " bytes, more than this process can have; use a "
                       "smaller shape",
                       name, hg_dtype_name(type.dtype), hg_format_dims(type.ndim, type.dims).text,
                       bytes);
    return true;
}

/* Zeroes a node in pieces of 64 bytes. Compilers would turn one memset of the whole node into an
 * instruction that is slow to start. */
static inline void clear(void *node, size_t bytes)
{
    enum { RUN = 64 };
#pragma GCC unroll 8
    for (size_t done = 0; done < bytes; done += RUN)
        memset((char *)node + done, 0, bytes - done < RUN ? bytes - done : RUN);
}

static hg_var *new_var(const char *name, hg_type type, bool needs_memory)
{
    int64_t size = 1;
    if (type.ndim > 0 && !count_elements(name, type, needs_memory, &size))
        return NULL;
    hg_var *var = hg_slab_alloc(hg_var_bytes(type.ndim));
    if (!var)
        return NULL;
    clear(var, sizeof *var);
    var->tensor = (hg_tensor){.dims = var->layout, .strides = var->layout + type.ndim,
                              .size = size, .ndim = type.ndim, .dtype = type.dtype};
    for (int axis = 0; axis < type.ndim; axis++)
        var->layout[axis] = type.dims[axis];
    var->tracked = hg_is_inexact(type.dtype);
    return var;
}

static hg_var *new_leaf(hg_type type)
{
    hg_var *var = new_var("array", type, true);
    if (!var)
        return NULL;
    if (!hg_allocate(var)) {
        hg_free_var_node(var);
        return NULL;
    }
    atomic_init(&var->flags, HG_COMPUTED);
    var->is_given = true;
    hg_var_enlist(var);
    return var;
}

hg_handle hg_join_constant(hg_type type, const void *item)
{
    hg_var *var = new_leaf(type);
    if (!var)
        return 0;
    var->tracked = false;
    memcpy(var->tensor.data, item, (size_t)hg_itemsize(type.dtype));
    return hg_hold(var);
}

hg_handle hg_add_leaf(hg_type type, hg_loan *loan)
{
    hg_lock();
    hg_var *var = new_leaf(type);
    hg_handle leaf = var ? hg_hold(var) : 0;
    if (leaf && loan) {
        *loan = (hg_loan){var->tensor, var->buffer};
        var->buffer->refs++;
    }
    hg_unlock();
    return leaf;
}

hg_handle hg_add_view_of(const hg_tensor *layout, hg_buffer *buffer)
{
    hg_lock();
    hg_var *var = new_var("compile", (hg_type){layout->dtype, layout->ndim, layout->dims}, false);
    if (var) {
        memcpy(var->tensor.strides, layout->strides, layout->ndim * sizeof *layout->strides);
        var->tensor.data = layout->data;
        var->buffer = buffer;
        buffer->refs++;
        atomic_init(&var->flags, HG_COMPUTED);
        hg_var_enlist(var);
        hg_hold(var);
    }
    hg_unlock();
    return (hg_handle)var;
}

/* Frees an op that has not joined the graph, and of whose outputs only the first `n_made` exist. */
static void discard_op(hg_op *op, uint32_t n_made)
{
    for (uint32_t i = 0; i < n_made; i++)
        hg_free_var_node(op->outputs[i]);
    hg_free_op_node(op);
}

/* An op with its outputs, not yet part of the graph. */
static hg_op *new_op(const hg_blueprint *blueprint)
{
    hg_op *op =
        hg_slab_alloc(hg_op_bytes(blueprint->n_inputs, blueprint->n_outputs, blueprint->n_params));
    if (!op)
        return NULL;
    clear(op, sizeof *op);
    op->kind = blueprint->kind;
    op->rule = blueprint->rule;
    op->kernel = blueprint->kernel;
    op->payload = blueprint->payload;
    op->task = blueprint->task;
    op->traced = blueprint->traced;
    op->n_inputs = blueprint->n_inputs;
    op->n_outputs = blueprint->n_outputs;
    op->n_params = blueprint->n_params;
    op->inputs = (hg_edge *)(op + 1);
    op->outputs = (hg_var **)(op->inputs + blueprint->n_inputs);
    op->params = (int64_t *)(op->outputs + blueprint->n_outputs);
    if (blueprint->n_params)
        memcpy(op->params, blueprint->params, blueprint->n_params * sizeof(int64_t));
    for (size_t i = 0; i < blueprint->n_inputs; i++)
        op->inputs[i] = (hg_edge){.var = hg_var_of(blueprint->inputs[i]), .op = op};

    bool needs_memory = !hg_may_share_memory(op->kind);
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        hg_var *output = new_var(op->rule->name, blueprint->outputs[i], needs_memory);
        if (!output) {
            discard_op(op, i);
            return NULL;
        }
        op->outputs[i] = output;
        if (output->tracked)
            op->n_differentiable = blueprint->n_differentiable;
    }
    return op;
}

static bool is_overdue(uint32_t depth)
{
    const int64_t backlog = hg_engine.backlog_bytes;
    return (hg_engine.pending_ops > MAX_PENDING_OPS && depth > MIN_DEPTH_FOR_OPS) ||
           (backlog && backlog > hg_min(MAX_BACKLOG_BYTES, hg_memory_budget() / 8) &&
            (depth > MIN_DEPTH_FOR_BYTES || hg_has_stragglers()));
}

/* Revives the op's evicted inputs, and returns whether it is time for a run. It loops, since
 * reviving one input may evict another. */
static bool revive_inputs(const hg_op *op)
{
    bool is_due = false;
    for (bool has_revived = true; has_revived;) {
        has_revived = false;
        for (uint32_t i = 0; i < op->n_inputs; i++) {
            if (hg_is_evicted(op->inputs[i].var)) {
                is_due |= hg_revive(op->inputs[i].var);
                has_revived = true;
            }
        }
    }
    return is_due;
}

/* Connects a new op to the graph, and gives handles on its outputs. It frees the op on failure. */
static bool join_graph(hg_op *op, hg_handle *outputs)
{
    uint32_t mode = hg_mode(), depth = 0;
    uint64_t severed_at = 0, severed_families = 0, newest_source = 0, recording = hg_recording();
    bool stalled = false, readable = true, tainted = false, has_history = false;
    const bool has_revived = revive_inputs(op);
    if (mode & HG_NO_GRAD)
        op->n_differentiable = 0;
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        const hg_var *input = op->inputs[i].var;
        has_history |= input->tracked && i < op->n_differentiable;
        if (hg_has(input, HG_COMPUTED)) {
            readable &= input->buffer != NULL;
        } else {
            depth = input->depth > depth ? input->depth : depth;
            stalled |= input->stalled;
        }
        op->traced |= hg_has(input, HG_TRACED) || input->serial < recording;
        if (input->severed_at && i < op->n_differentiable && !hg_has(input, HG_STOPPED)) {
            severed_at = input->severed_at > severed_at ? input->severed_at : severed_at;
            severed_families |= input->severed_families;
        }
        if (input->newest_source > newest_source && i < op->n_differentiable)
            newest_source = input->newest_source;
        tainted |= hg_has(input, HG_TAINTED);
    }
    op->traced |= recording && op->rule->is_impure;
    if (!readable)
        hg_fail(HG_BAD_STATE, "%s: an input's value was freed, since no derivative rule declared "
                              "that it reads it", op->rule->name);
    const bool is_near_limit = has_history && hg_is_near_limit();
    const bool fits = !(is_near_limit && hg_is_past_limit()) || hg_refuse_memory();
    if (!readable || !fits || (op->payload && !hg_reserve_payloads(op->task ? 2 : 1))) {
        discard_op(op, op->n_outputs);
        return false;
    }

    op->serial = hg_new_serial();
    op->watched = mode & HG_CHECK_FINITE;
    uint32_t flags = (op->watched || mode & HG_PROFILED ? HG_WATCHED : 0) |
                     (tainted ? HG_TAINTED : 0);
    if (op->traced)
        flags |= HG_TRACED;
    else if (mode & HG_EAGER)
        flags |= HG_RUN_NOW;
    else if (!stalled && (has_revived || is_near_limit || is_overdue(depth)))
        flags |= HG_OVERDUE;
    hg_op_connect(op);
    hg_counters.built_ops++;
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        hg_var *output = op->outputs[i];
        hg_counters.built_bytes += hg_may_share_memory(op->kind) ? 0 : hg_bytes(&output->tensor);
        output->producer = op;
        output->depth = depth + 1;
        output->stalled = stalled;
        output->newest_source = newest_source;
        output->severed_at = severed_at;
        output->severed_families = severed_families;
        atomic_init(&output->flags, flags);
        hg_var_enlist(output);
        outputs[i] = hg_hold(output);
    }
    return true;
}

bool hg_join_op(const hg_blueprint *blueprint, hg_handle *outputs)
{
    hg_op *op = new_op(blueprint);
    return op && join_graph(op, outputs);
}

bool hg_add_op(const hg_blueprint *blueprint, hg_handle *outputs)
{
    hg_lock();
    bool joined = hg_join_op(blueprint, outputs);
    hg_unlock();
    return joined;
}

hg_handle hg_add_finished_op(const hg_blueprint *blueprint, const void *value, hg_op **back_pointer)
{
    hg_handle output = 0;
    hg_lock();
    hg_op *op = new_op(blueprint);
    hg_buffer *buffer = op ? hg_buffer_new(hg_bytes(&op->outputs[0]->tensor)) : NULL;
    if (op && !buffer) {
        discard_op(op, 1);
    } else if (op && !join_graph(op, &output)) {
        hg_buffer_release(buffer);
    } else if (op) {
        hg_var *var = op->outputs[0];
        var->buffer = buffer;
        hg_make_contiguous(&var->tensor, hg_buffer_data(buffer));
        memcpy(var->tensor.data, value, (size_t)hg_bytes(&var->tensor));
        *back_pointer = op;
        hg_op_complete(op);
        hg_settle();
    }
    hg_unlock();
    return output;
}

/* Builds a one-output op whose operand at `position` is a new constant. */
hg_handle hg_add_op_with_scalar(hg_blueprint *blueprint, hg_handle *operands, size_t position,
                                int32_t dtype, double value)
{
    double item[HG_MAX_ITEMSIZE / sizeof(double)] = {value};
    if (dtype != HG_FLOAT64)
        hg_store_double((char *)item, dtype, value);
    hg_handle output = 0;
    blueprint->inputs = operands;
    hg_lock();
    if ((operands[position] = hg_join_constant((hg_type){.dtype = dtype}, item))) {
        hg_join_op(blueprint, &output);
        hg_drop_handle(hg_var_of(operands[position]));
    }
    hg_unlock();
    return output;
}
