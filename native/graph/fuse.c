/* Fuses the ops of a lazy run. It copies a window (see window.c) into a program, whose outputs are
 * just the values that something reads later, and runs that program's plan.
 *
 * The plan changes nothing but its own memory. So whenever it cannot finish, the ops are simply
 * pending again, and run one by one to raise their errors or to call the host. */
#include "../batched_linalg/block.h"
#include "../plan/cache.h"
#include "graph.h"

#include <string.h>

/* A window cannot pause, so a plan of several steps may touch only this many elements. */
static const int64_t MOST_WORK = 1 << 27;

/* A var that the window reads or computes. */
typedef struct {
    hg_var *var;
    uint32_t inner_readers; /* the readers that are gone once the window has run */
    /* For unfused_peak: `owner` is the value whose memory it views, or itself, and `last_op` is the
     * position of the last op that reads an owner's memory. */
    size_t owner, last_op;
} value;

typedef struct {
    const hg_window *window;
    value *values; /* each var's `slot` is its index here, until the program is made */
    hg_handle *inputs, *outputs;
    size_t n_values, n_inputs, n_outputs;
} fusion;

/* ---- What goes in and what comes out ---- */

static value *value_of(fusion *f, hg_var *var)
{
    if (var->mark != hg_engine.last_mark) {
        var->mark = hg_engine.last_mark;
        var->slot = (int64_t)f->n_values;
        f->values[f->n_values] = (value){.var = var, .owner = f->n_values};
        f->n_values++;
    }
    return &f->values[var->slot];
}

static bool is_read_after(const value *v) { return hg_present_readers(v->var) > v->inner_readers; }

static bool is_input(const value *v) { return hg_has(v->var, HG_COMPUTED); }

/* Whether the op, run by itself, would give views of its inputs. */
static bool gives_views(const hg_op *op)
{
    return op->kind == HG_ALIAS ||
           (op->kind == HG_VIEW && !hg_should_copy_view(hg_bytes(&op->outputs[0]->tensor),
                                                       hg_bytes(&op->inputs[0].var->tensor)));
}

static void note_operands(fusion *f, size_t position)
{
    const hg_op *op = f->window->ops[position];
    const uint8_t rule_reads = hg_rule_reads(op);
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        value *v = value_of(f, op->inputs[i].var);
        v->inner_readers += hg_is_evictable(v->var) || !(rule_reads >> hg_input_class(i) & 1);
        f->values[v->owner].last_op = position;
    }
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        value *v = value_of(f, op->outputs[i]);
        if (gives_views(op))
            v->owner = value_of(f, op->inputs[op->n_inputs - op->n_outputs + i].var)->owner;
        f->values[v->owner].last_op = position;
    }
}

static bool find_values(fusion *f)
{
    const hg_window *window = f->window;
    size_t most = 0;
    for (size_t i = 0; i < window->n_ops; i++)
        most += window->ops[i]->n_inputs + window->ops[i]->n_outputs;
    if (!(f->values = hg_malloc(most * (sizeof(value) + 2 * sizeof(hg_handle)))))
        return false;
    f->inputs = (hg_handle *)(f->values + most);
    f->outputs = f->inputs + most;
    hg_engine.last_mark++;
    for (size_t i = 0; i < window->n_ops; i++)
        note_operands(f, i);
    for (const value *v = f->values; v < f->values + f->n_values; v++) {
        if (is_input(v))
            f->inputs[f->n_inputs++] = (hg_handle)v->var;
        else if (is_read_after(v))
            f->outputs[f->n_outputs++] = (hg_handle)v->var;
        if (is_read_after(v) || (is_input(v) && v->var->buffer->refs > 1))
            f->values[v->owner].last_op = window->n_ops;
    }
    return true;
}

/* ---- Whether the plan may run ---- */

/* Whether the op, run by itself, would overwrite an input that it is the last to read. */
static bool works_in_place(const fusion *f, size_t position)
{
    const hg_op *op = f->window->ops[position];
    const hg_tensor *out = &op->outputs[0]->tensor;
    for (size_t i = 0; i < hg_count_overwritable(op); i++) {
        const hg_var *input = op->inputs[i].var;
        const value *v = &f->values[input->slot], *owner = &f->values[v->owner];
        if (owner->last_op == position && owner->var->tensor.size == out->size &&
            input->tensor.size == out->size && input->tensor.dtype == out->dtype &&
            (is_input(v) ? hg_is_contiguous(&input->tensor) : v == owner))
            return true;
    }
    return false;
}

/* The most by which memory would rise if the ops ran one by one. */
static int64_t unfused_peak(const fusion *f)
{
    int64_t freed[HG_MOST_IN_WINDOW + 1], live = 0, peak = 0;
    memset(freed, 0, (f->window->n_ops + 1) * sizeof *freed);
    for (size_t i = 0; i < f->n_values; i++) {
        const value *v = &f->values[i];
        const int64_t bytes = hg_bytes(&v->var->tensor);
        if (v->owner == i)
            freed[v->last_op] += is_input(v) ? hg_min(bytes, v->var->buffer->capacity) : bytes;
    }
    for (size_t position = 0; position < f->window->n_ops; position++) {
        const hg_op *op = f->window->ops[position];
        for (uint32_t i = 0; !gives_views(op) && i < op->n_outputs; i++)
            live += hg_bytes(&op->outputs[i]->tensor);
        if (!works_in_place(f, position))
            peak = hg_max(live, peak);
        live -= freed[position];
    }
    return peak;
}

/* A plan keeps all of its inputs to its end, and may compute a value earlier than the graph would.
 * A single pass cannot overwrite an input, so it is allowed up to two more arrays if it has enough
 * kernels. A few kernels are faster one by one and in place. */
static bool is_too_long(const hg_cached_plan *plan, size_t n_kernels, int64_t unfused_bytes,
                        int64_t largest_output)
{
    enum { KERNELS_PER_ARRAY = 5 };
    const bool is_one_pass = plan->n_steps == 1;
    const int64_t n_arrays = is_one_pass ? hg_min((int64_t)n_kernels / KERNELS_PER_ARRAY, 2) : 0;
    return plan->peak_bytes > unfused_bytes + n_arrays * largest_output + largest_output / 4 ||
           (!is_one_pass && plan->work > MOST_WORK);
}

/* Whether the window would store a factorisation. A formula writes each entry of a stack's matrices
 * with a stride, so it beats the matrices' own kernels only if it drops most of their results. */
static bool stores_factors(const fusion *f)
{
    const size_t n_ops = f->window->n_ops;
    for (size_t i = 0; i < n_ops; i++) {
        const hg_op *op = f->window->ops[i];
        hg_small_call call;
        if (op->kind == HG_CALLBACK && hg_describe_small_call(op->params, &call) &&
            call.op == HG_SMALL_LU && f->values[op->outputs[0]->slot].last_op == n_ops)
            return true;
    }
    return false;
}

/* ---- The plan ---- */

static hg_program *program_of(const fusion *f)
{
    static char any_payload; /* a plan only asks whether an op has one */
    hg_op *needed[HG_MOST_IN_WINDOW];
    hg_op_list ops = {.ops = needed, .count = f->window->n_ops};
    memcpy(needed, f->window->ops, ops.count * sizeof *needed);
    hg_program *program = hg_program_of(&ops, f->outputs, f->n_outputs, f->inputs, f->n_inputs);
    if (!program)
        return NULL;
    program->is_window = true;
    for (size_t i = 0; i < f->n_inputs; i++) {
        const hg_tensor *t = &hg_var_of(f->inputs[i])->tensor;
        memcpy(program->variables[i].tensor.strides, t->strides, t->ndim * sizeof *t->strides);
    }
    for (size_t i = 0; i < program->n_instructions; i++) {
        hg_action *action = &program->instructions[i].action;
        action->payload = action->payload ? &any_payload : NULL;
        action->task = NULL;
    }
    return program;
}

static hg_cached_plan *plan_of(const fusion *f)
{
    hg_plan_key key;
    hg_program *program = program_of(f);
    if (!program)
        return NULL;
    const bool has_key = hg_key_of(program, &key);
    hg_cached_plan *plan = has_key ? hg_find_cached_plan(key) : NULL;
    if (plan || !has_key) {
        hg_program_discard(program);
        return plan;
    }
    hg_leave_for_kernel();
    plan = hg_make_cached_plan(program, key);
    hg_return_from_kernel();
    return plan;
}

/* ---- Running it ---- */

/* While the lock was released, another thread may have found a value that the plan did not store,
 * such as the factors of a matrix. */
static bool has_all_outputs(const fusion *f)
{
    size_t next = 0;
    for (const value *v = f->values; v < f->values + f->n_values; v++) {
        if (next < f->n_outputs && f->outputs[next] == (hg_handle)v->var)
            next++;
        else if (!is_input(v) && is_read_after(v))
            return false;
    }
    return true;
}

static void take_outputs(const fusion *f, const hg_frame *frame)
{
    for (size_t i = 0; i < f->n_outputs; i++) {
        const hg_loan result = hg_frame_result(frame, i);
        hg_var *var = hg_var_of(f->outputs[i]);
        memcpy(var->tensor.strides, result.tensor.strides, var->tensor.ndim * sizeof(int64_t));
        var->tensor.data = result.tensor.data;
        (var->buffer = result.buffer)->refs++;
    }
}

static void bind_inputs(const fusion *f, hg_frame *frame)
{
    for (size_t i = 0; i < f->n_inputs; i++) {
        const hg_var *var = hg_var_of(f->inputs[i]);
        hg_frame_bind_input(frame, i, (hg_binding){var->tensor.data, 0}, var->buffer);
        var->buffer->refs++; /* closing the frame releases this reference */
    }
}

/* Call this without the lock. */
static hg_fusion_outcome run_plan(const fusion *f, const hg_plan *plan)
{
    hg_frame *frame = hg_frame_open(plan);
    if (!frame)
        return HG_FUSION_FAILED;
    hg_lock();
    bind_inputs(f, frame);
    hg_unlock();
    hg_executor executor = {0};
    hg_status status;
    do {
        status = hg_frame_resume(frame, &executor);
    } while (status == HG_PAUSED);
    hg_lock();
    if (status == HG_FINISHED)
        take_outputs(f, frame);
    hg_unlock();
    hg_frame_close(frame);
    if (status == HG_FINISHED)
        return HG_FUSED;
    return status == HG_FAILED && hg_error_code() == HG_NO_MEMORY ? HG_FUSION_FAILED : HG_NOT_FUSED;
}

static hg_fusion_outcome plan_and_run(const fusion *f)
{
    if (stores_factors(f))
        return HG_STORES_FACTORS;
    const int64_t unfused_bytes = unfused_peak(f);
    int64_t largest_output = 0;
    for (size_t i = 0; i < f->n_outputs; i++)
        largest_output = hg_max(hg_bytes(&hg_var_of(f->outputs[i])->tensor), largest_output);
    hg_cached_plan *plan = plan_of(f);
    if (!plan)
        return HG_FUSION_FAILED;
    hg_fusion_outcome outcome = plan->n_groups == 0 ? HG_NOT_FUSED : HG_TOO_LONG;
    if (plan->n_groups > 0 &&
        !is_too_long(plan, f->window->n_kernels, unfused_bytes, largest_output)) {
        hg_leave_for_kernel();
        outcome = run_plan(f, plan->plan);
        hg_return_from_kernel();
    }
    hg_return_cached_plan(plan);
    return outcome == HG_FUSED && !has_all_outputs(f) ? HG_NOT_FUSED : outcome;
}

hg_fusion_outcome hg_fuse(const hg_window *window)
{
    fusion f = {.window = window};
    if (!find_values(&f))
        return HG_FUSION_FAILED;
    for (size_t i = 0; i < window->n_ops; i++)
        hg_claim(window->ops[i]);
    const hg_fusion_outcome outcome = plan_and_run(&f);
    for (size_t i = 0; i < window->n_ops; i++)
        (outcome == HG_FUSED ? hg_op_complete : hg_unclaim)(window->ops[i]);
    hg_settle();
    hg_free(f.values);
    return outcome;
}
