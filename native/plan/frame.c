/* Runs the steps of a plan. A frame holds all the state of one run, so threads may share a plan. */
#include "executor.h"
#include "plan.h"

#include <stdatomic.h>
#include <string.h>

struct hg_frame {
    const hg_plan *plan;
    size_t next;       /* the index of the step to run */
    hg_loop_run *loop; /* that step's loop once it has begun, or NULL */
    size_t n_lent;     /* how many of that step's operands are lent to a callback */
    uint64_t nonce;    /* marks that callback's outputs as unwritten; see kernels/unwritten.c */
    bool is_timed;
    char **slots;
    int64_t *strides;    /* for each slot: the bytes that it moves at each step of a loop machine */
    hg_buffer **buffers; /* for each slot: its buffer or NULL; owned, except for a body's inputs */
    hg_loan *loans;      /* the current step's operands */
    const hg_tensor **operands;
    hg_history *histories; /* by `history_slot`: what loops have left for their gradients */
};

static char *data_of(const hg_frame *frame, const hg_value *value)
{
    return frame->slots[value->slot] + value->offset;
}

static hg_loan loan_of(const hg_frame *frame, const hg_value *value)
{
    const hg_variable *constant = value->storage->constant;
    hg_loan loan = {value->tensor, constant ? constant->constant : frame->buffers[value->slot]};
    loan.tensor.data = data_of(frame, value);
    return loan;
}

/* A loan for a callback. It has no buffer if the memory will be reused, and is then copied. */
static hg_loan lendable(const hg_frame *frame, const hg_value *value)
{
    hg_loan loan = loan_of(frame, value);
    if (value->slot == HG_ARENA_SLOT || value->storage->is_mutated)
        loan.buffer = NULL;
    return loan;
}

/* Gives a slot a new buffer. The caller holds the lock. */
static bool fill_slot(hg_frame *frame, int64_t slot, int64_t bytes)
{
    hg_buffer *buffer = frame->buffers[slot] = hg_buffer_new(bytes);
    if (buffer)
        frame->slots[slot] = hg_buffer_data(buffer);
    return buffer != NULL;
}

/* Moves a value to a buffer of the frame's own, and releases the buffer that it was in. */
static bool copy_in(hg_frame *frame, const hg_value *value, const hg_tensor *from)
{
    hg_buffer *old = frame->buffers[value->slot];
    hg_lock();
    bool done = fill_slot(frame, value->slot, hg_bytes(from));
    hg_unlock();
    if (done) {
        hg_loan to = loan_of(frame, value);
        hg_copy(from, &to.tensor);
    }
    if (old)
        hg_return_buffer(old);
    return done;
}

hg_frame *hg_frame_open(const hg_plan *plan)
{
    static _Atomic uint64_t n_frames;
    size_t n_slots = plan->n_slots, n_operands = plan->most_operands;
    /* The arrays follow the frame, in one allocation. */
    const size_t per_slot = sizeof(char *) + sizeof(hg_buffer *) + sizeof(int64_t);
    const size_t per_operand = sizeof(hg_tensor *) + sizeof(hg_loan);
    hg_frame *frame = hg_malloc(sizeof *frame + n_slots * per_slot + n_operands * per_operand +
                                plan->n_histories * sizeof(hg_history));
    if (!frame)
        return NULL;
    enum { NONCE_SPACING = 7919 }; /* a prime, so that two frames seldom count to the same nonce */
    *frame = (hg_frame){.plan = plan, .nonce = ++n_frames * NONCE_SPACING};
    frame->is_timed = plan->tallies && hg_mode() & HG_PROFILED;
    frame->slots = memcpy(frame + 1, plan->constant_slots, n_slots * sizeof(char *));
    frame->buffers = memset(frame->slots + n_slots, 0, n_slots * sizeof(hg_buffer *));
    frame->operands = (const hg_tensor **)(frame->buffers + n_slots);
    frame->loans = (hg_loan *)(frame->operands + n_operands);
    frame->strides = (int64_t *)(frame->loans + n_operands);
    frame->histories = memset(frame->strides + n_slots, 0, plan->n_histories * sizeof(hg_history));
    hg_lock();
    bool is_ready = fill_slot(frame, HG_ARENA_SLOT, plan->arena_bytes);
    hg_unlock();
    if (!is_ready)
        hg_free(frame);
    return is_ready ? frame : NULL;
}

void hg_frame_bind_input(hg_frame *frame, size_t index, hg_binding to, hg_buffer *buffer)
{
    const int64_t slot = frame->plan->inputs[index]->slot;
    frame->slots[slot] = to.data;
    frame->strides[slot] = to.stride;
    frame->buffers[slot] = buffer;
}

void hg_frame_bind_output(hg_frame *frame, size_t index, hg_binding to)
{
    const int64_t slot = frame->plan->outputs[index]->slot;
    frame->slots[slot] = to.data;
    frame->strides[slot] = to.stride;
}

void hg_frame_bind_all(hg_frame *frame, char *const *inputs, char *const *outputs)
{
    for (size_t i = 0; i < frame->plan->n_inputs; i++)
        hg_frame_bind_input(frame, i, (hg_binding){inputs[i], 0}, NULL);
    for (size_t i = 0; i < frame->plan->n_outputs; i++)
        hg_frame_bind_output(frame, i, (hg_binding){outputs[i], 0});
}

bool hg_frame_take_input(hg_frame *frame, size_t index, const hg_loan *given)
{
    const hg_value *value = frame->plan->inputs[index];
    const hg_tensor *t = &given->tensor;
    hg_frame_bind_input(frame, index, (hg_binding){t->data, 0}, given->buffer);
    if (t->dtype != value->tensor.dtype || !hg_same_dims(t, &value->tensor))
        return hg_fail(HG_BAD_VALUE, "compile: an input of %s%s does not fit the plan",
                       hg_dtype_name(t->dtype), HG_SHAPE(t));
    const bool is_aligned = (uintptr_t)t->data % hg_itemsize(t->dtype) == 0;
    const bool lacks_buffer = value->storage->is_shared && !given->buffer;
    if (!hg_is_contiguous(t) || !is_aligned || lacks_buffer)
        return copy_in(frame, value, t);
    return true;
}

hg_loan hg_frame_result(const hg_frame *frame, size_t index)
{
    return loan_of(frame, frame->plan->outputs[index]);
}

static bool open_buffers(hg_frame *frame, const hg_plan_step *step)
{
    bool done = true;
    hg_lock();
    for (size_t i = 0; done && i < hg_operand_count(step); i++) {
        const hg_value *value = step->operands[i];
        if (hg_needs_buffer(value->storage) && !frame->buffers[value->slot])
            done = fill_slot(frame, value->slot, value->storage->bytes);
    }
    hg_unlock();
    return done;
}

static void close_buffers(hg_frame *frame, const hg_plan_step *step)
{
    hg_lock();
    for (size_t i = 0; i < hg_operand_count(step); i++) {
        const hg_value *value = step->operands[i];
        if (hg_needs_buffer(value->storage) &&
            value->storage->last_step <= (int64_t)frame->next && frame->buffers[value->slot]) {
            hg_buffer_release(frame->buffers[value->slot]);
            frame->buffers[value->slot] = NULL;
        }
    }
    hg_unlock();
}

/* ---- Callbacks ---- */

static bool is_lent_copy(const hg_frame *frame, const hg_plan_step *step, size_t operand)
{
    return frame->loans[operand].tensor.data != data_of(frame, step->operands[operand]);
}

/* An operand without a buffer is lent as a contiguous copy, whose strides follow its elements. */
static bool lend_copy(hg_loan *loan, bool is_input)
{
    const hg_tensor own = loan->tensor;
    int64_t bytes = (hg_bytes(&own) + 7) & -8;
    hg_lock();
    loan->buffer = hg_buffer_new(bytes + own.ndim * (int64_t)sizeof(int64_t));
    hg_unlock();
    if (!loan->buffer)
        return false;
    loan->tensor.strides = (int64_t *)(hg_buffer_data(loan->buffer) + bytes);
    hg_make_contiguous(&loan->tensor, hg_buffer_data(loan->buffer));
    if (is_input)
        hg_copy(&own, &loan->tensor);
    return true;
}

static void drop_copies(hg_frame *frame)
{
    for (; frame->n_lent > 0; frame->n_lent--)
        if (is_lent_copy(frame, &frame->plan->steps[frame->next], frame->n_lent - 1))
            hg_return_buffer(frame->loans[frame->n_lent - 1].buffer);
}

static hg_status ask_host(hg_frame *frame, const hg_plan_step *step, hg_executor *executor)
{
    const hg_action *action = &step->action;
    frame->nonce++;
    for (; frame->n_lent < hg_operand_count(step); frame->n_lent++) {
        hg_loan *loan = &frame->loans[frame->n_lent];
        bool is_input = frame->n_lent < action->n_inputs;
        if (!loan->buffer && !lend_copy(loan, is_input))
            return HG_FAILED;
        if (!is_input)
            hg_blank_output(action->rule, &loan->tensor, frame->nonce);
    }
    executor->asking = frame;
    executor->request = (hg_request){.rule = action->rule, .payload = action->payload,
                                     .task = action->task, .n_inputs = action->n_inputs,
                                     .n_outputs = action->n_outputs};
    return HG_CALL;
}

static hg_status accept_outputs(hg_frame *frame, const hg_plan_step *step, hg_executor *executor)
{
    for (size_t i = step->action.n_inputs; i < hg_operand_count(step); i++) {
        const hg_loan *loan = &frame->loans[i];
        executor->request.unwritten = i - step->action.n_inputs;
        if (hg_is_unwritten(step->action.rule, &loan->tensor, frame->nonce))
            return HG_UNWRITTEN;
        if (is_lent_copy(frame, step, i)) {
            memcpy(data_of(frame, step->operands[i]), loan->tensor.data, hg_bytes(&loan->tensor));
            continue;
        }
        hg_lock();
        bool host_kept_it = loan->buffer->refs > 1;
        hg_unlock();
        bool is_safe = !host_kept_it || copy_in(frame, step->operands[i], &loan->tensor);
        frame->loans[i] = loan_of(frame, step->operands[i]);
        if (!is_safe)
            return HG_FAILED;
    }
    drop_copies(frame);
    executor->asking = NULL;
    return HG_FINISHED;
}

const hg_loan *hg_frame_loans(const hg_frame *frame) { return frame->loans; }

/* ---- Steps ---- */

static hg_status resume_loop(hg_frame *frame, hg_executor *executor)
{
    hg_status status = hg_loop_resume(frame->loop, executor);
    if (status == HG_FINISHED) {
        hg_loop_close(frame->loop);
        frame->loop = NULL;
    }
    return status;
}

static char *workspace_of(const hg_frame *frame)
{
    return frame->slots[HG_ARENA_SLOT] + frame->plan->workspace;
}

static hg_status run_group(hg_frame *frame, const hg_plan_step *step)
{
    hg_outcome outcome = hg_machine_run(step->machine, frame->slots, workspace_of(frame));
    if (outcome == HG_RAN)
        frame->next += step->n_fallbacks;
    return outcome == HG_RAN_OUT_OF_MEMORY ? HG_FAILED : HG_FINISHED;
}

static hg_status start_step(hg_frame *frame, const hg_plan_step *step, hg_executor *executor)
{
    const hg_action *action = &step->action;
    size_t count = hg_operand_count(step);
    if (step->has_own_buffers && !open_buffers(frame, step))
        return HG_FAILED;
    if (step->machine)
        return run_group(frame, step);
    if (step->loop) {
        char *data[HG_MAX_OPERANDS];
        for (size_t i = 0; i < count; i++)
            data[i] = data_of(frame, step->operands[i]);
        step->loop(data, &step->count, step->strides, action->kernel->data);
        return HG_FINISHED;
    }
    for (size_t i = 0; i < count; i++) {
        frame->loans[i].tensor = step->operands[i]->tensor;
        frame->loans[i].tensor.data = data_of(frame, step->operands[i]);
        frame->operands[i] = &frame->loans[i].tensor;
    }
    bool has_kernel = action->kind == HG_CALLBACK ? action->n_params > 0 : action->kind != HG_LOOP;
    hg_work work = hg_work_on(action, frame->operands);
    if (has_kernel && hg_do_work(&work))
        return HG_FINISHED;
    /* A callback op's native kernel may decline, but any other kernel has failed. */
    if (action->kind != HG_CALLBACK && action->kind != HG_LOOP)
        return HG_FAILED;
    for (size_t i = 0; i < count; i++)
        frame->loans[i] = lendable(frame, step->operands[i]);
    if (action->kind == HG_CALLBACK)
        return ask_host(frame, step, executor);
    const hg_loop_form *form = (const hg_loop_form *)action->params;
    hg_history *shared = step->history_slot < 0 ? NULL : &frame->histories[step->history_slot];
    frame->loop = hg_loop_open(form, frame->loans, action->n_inputs, shared);
    return frame->loop ? resume_loop(frame, executor) : HG_FAILED;
}

hg_status hg_frame_resume(hg_frame *frame, hg_executor *executor)
{
    const hg_plan *plan = frame->plan;
    for (bool may_be_begun = true;; frame->next++, may_be_begun = false) {
        const hg_plan_step *step = &plan->steps[frame->next];
        hg_status status;
        if (may_be_begun && (frame->n_lent || frame->loop)) {
            status = frame->loop ? resume_loop(frame, executor)
                                 : accept_outputs(frame, step, executor);
        } else if (hg_should_pause(executor)) {
            return HG_PAUSED;
        } else if (frame->next == plan->n_steps) {
            frame->next = 0;
            return HG_FINISHED;
        } else {
            status = start_step(frame, step, executor);
        }
        if (status != HG_FINISHED)
            return status;
        executor->work += step->work;
        if (frame->is_timed) {
            /* A group that declined has done none of its ops, and has not skipped its fallbacks. */
            const bool declined = step + step->n_fallbacks != &plan->steps[frame->next];
            hg_tally_time(plan, step, declined ? 0 : 1, executor);
        }
        if (step->has_own_buffers)
            close_buffers(frame, step);
    }
}

bool hg_frame_run_steps(hg_frame *frame, int64_t *n_steps, bool stops, hg_executor *executor)
{
    const bool ran = hg_machine_run_steps(frame->plan->loop_machine, frame->slots, frame->strides,
                                          n_steps, stops, workspace_of(frame)) == HG_RAN;
    if (frame->is_timed)
        hg_tally_time(frame->plan, NULL, ran ? *n_steps : 0, executor);
    return ran;
}

hg_loop_run *hg_frame_loop(const hg_frame *frame) { return frame->loop; }

hg_host hg_frame_host(const hg_frame *frame, size_t *number)
{
    const hg_action *action = &frame->plan->steps[frame->next].action;
    *number = action->host;
    return (hg_host){action->payload, action->task};
}

void hg_frame_close(hg_frame *frame)
{
    if (frame->loop)
        hg_loop_close(frame->loop);
    drop_copies(frame);
    for (size_t i = 0; i < frame->plan->n_histories; i++)
        hg_history_clear(&frame->histories[i]);
    for (size_t i = 0; frame->plan->is_body && i < frame->plan->n_inputs; i++)
        hg_frame_bind_input(frame, i, (hg_binding){0}, NULL);
    hg_lock();
    for (size_t slot = 0; slot < frame->plan->n_slots; slot++)
        if (frame->buffers[slot])
            hg_buffer_release(frame->buffers[slot]);
    hg_unlock();
    hg_free(frame);
}
