/* One run of a plan. All that changes is here, so threads may share the plan. */
#include "plan.h"

#include <stdatomic.h>
#include <string.h>

static const int64_t WORK_BETWEEN_PAUSES = 1 << 24;

struct hg_replay {
    const hg_plan *plan;
    size_t next;
    bool is_with_host; /* the next step is a callback that has been handed out */
    uint64_t nonce;
    char **slots;
    hg_buffer **buffers; /* per slot, those that this replay holds */
    hg_tensor *tensors;  /* the current step's operands */
    const hg_tensor **operands;
};

static char *data_of(const hg_replay *replay, const hg_value *value)
{
    return replay->slots[value->slot] + value->offset;
}

static hg_tensor tensor_of(const hg_replay *replay, const hg_value *value)
{
    hg_tensor tensor = value->tensor;
    tensor.data = data_of(replay, value);
    return tensor;
}

static hg_buffer *buffer_of(const hg_replay *replay, const hg_value *value)
{
    hg_buffer *constant = value->storage->constant.buffer;
    return constant ? constant : replay->buffers[value->slot];
}

/* Needs the lock. */
static bool fill_slot(hg_replay *replay, int64_t slot, int64_t bytes)
{
    hg_buffer *buffer = replay->buffers[slot] = hg_buffer_new(bytes);
    if (buffer)
        replay->slots[slot] = hg_buffer_data(buffer);
    return buffer != NULL;
}

/* Moves a value to a buffer of the replay's own, and gives up the one that it was in. */
static bool copy_in(hg_replay *replay, const hg_value *value, const hg_tensor *from)
{
    hg_buffer *old = replay->buffers[value->slot];
    hg_lock();
    bool done = fill_slot(replay, value->slot, hg_bytes(from));
    hg_unlock();
    if (done) {
        hg_tensor to = tensor_of(replay, value);
        hg_copy(from, &to);
    }
    if (old)
        hg_return_buffer(old);
    return done;
}

static bool bind_input(hg_replay *replay, const hg_value *value, const hg_loan *given)
{
    const hg_tensor *t = &given->tensor;
    if (t->dtype != value->tensor.dtype || !hg_same_dims(t, &value->tensor))
        return hg_fail(HG_BAD_VALUE, "compile: an input of %s%s does not fit the plan",
                       hg_dtype_name(t->dtype), HG_SHAPE(t));
    replay->slots[value->slot] = t->data;
    bool usable = hg_is_contiguous(t) && (uintptr_t)t->data % hg_itemsize(t->dtype) == 0;
    return (usable && (given->buffer || !value->storage->is_shared)) || copy_in(replay, value, t);
}

static hg_replay *new_replay(const hg_plan *plan)
{
    static _Atomic uint64_t n_replays;
    size_t n_slots = plan->n_slots, n_operands = plan->most_operands;
    hg_replay *replay = hg_malloc(sizeof *replay + (2 * n_slots + n_operands) * sizeof(void *) +
                                  n_operands * sizeof(hg_tensor));
    if (!replay)
        return NULL;
    *replay = (hg_replay){.plan = plan, .nonce = ++n_replays * 7919};
    replay->slots = memcpy(replay + 1, plan->constant_slots, n_slots * sizeof(char *));
    replay->buffers = memset(replay->slots + n_slots, 0, n_slots * sizeof(hg_buffer *));
    replay->operands = (const hg_tensor **)(replay->buffers + n_slots);
    replay->tensors = (hg_tensor *)(replay->operands + n_operands);
    return replay;
}

hg_replay *hg_replay_open(const hg_plan *plan, const hg_loan *inputs, size_t n_inputs)
{
    hg_replay *replay = n_inputs == plan->n_inputs ? new_replay(plan) : NULL;
    if (n_inputs != plan->n_inputs)
        hg_fail(HG_BAD_VALUE, "compile: %zu inputs do not fit the plan", n_inputs);
    hg_lock();
    for (size_t i = 0; i < n_inputs; i++) {
        if (replay)
            replay->buffers[plan->inputs[i]->slot] = inputs[i].buffer;
        else if (inputs[i].buffer)
            hg_buffer_release(inputs[i].buffer);
    }
    bool ready = replay && fill_slot(replay, HG_ARENA_SLOT, plan->arena_bytes);
    hg_unlock();
    for (size_t i = 0; ready && i < n_inputs; i++)
        ready = bind_input(replay, plan->inputs[i], &inputs[i]);
    if (replay && !ready)
        hg_replay_close(replay);
    return ready ? replay : NULL;
}

static bool has_own_buffer(const hg_value *value)
{
    return value && value->storage->is_shared && !value->storage->constant.buffer;
}

static bool open_buffers(hg_replay *replay, const hg_plan_step *step)
{
    bool done = true;
    hg_lock();
    for (size_t i = 0; done && i < hg_operand_count(step); i++) {
        const hg_value *value = step->operands[i];
        if (has_own_buffer(value) && !replay->buffers[value->slot])
            done = fill_slot(replay, value->slot, value->storage->bytes);
    }
    hg_unlock();
    return done;
}

static void close_buffers(hg_replay *replay, const hg_plan_step *step)
{
    hg_lock();
    for (size_t i = 0; i < hg_operand_count(step); i++) {
        const hg_value *value = step->operands[i];
        if (has_own_buffer(value) && value->storage->last_step == (int64_t)replay->next &&
            replay->buffers[value->slot]) {
            hg_buffer_release(replay->buffers[value->slot]);
            replay->buffers[value->slot] = NULL;
        }
    }
    hg_unlock();
}

/* False if memory ran out, or if the step is for the host. */
static bool run_natively(hg_replay *replay, const hg_plan_step *step)
{
    size_t count = hg_operand_count(step);
    if (step->loop || step->fusion) {
        char **data = (char **)replay->operands;
        for (size_t i = 0; i < count; i++)
            data[i] = step->operands[i] ? data_of(replay, step->operands[i]) : NULL;
        if (step->loop)
            step->loop(data, &step->count, step->strides, step->kernel->data);
        return step->loop || hg_fusion_run(step->fusion, data);
    }
    for (size_t i = 0; i < count; i++) {
        replay->tensors[i] = tensor_of(replay, step->operands[i]);
        replay->operands[i] = &replay->tensors[i];
    }
    return (step->kind != HG_CALLBACK || step->n_params > 0) &&
           hg_do_work(&(hg_work){step->kind, step->kernel, step->params, replay->operands,
                                 step->n_inputs, replay->operands + step->n_inputs});
}

static hg_status accept_outputs(hg_replay *replay, const hg_plan_step *step, hg_request *request)
{
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const hg_value *value = step->operands[step->n_inputs + i];
        const hg_tensor *output = &replay->tensors[step->n_inputs + i];
        request->unwritten = i;
        if (hg_is_unwritten(step->rule, output, replay->nonce + replay->next))
            return HG_UNWRITTEN;
        hg_lock();
        bool host_kept_it = buffer_of(replay, value)->refs > 1;
        hg_unlock();
        if (host_kept_it && !copy_in(replay, value, output))
            return HG_FAILED;
    }
    return HG_FINISHED;
}

hg_status hg_replay_resume(hg_replay *replay, hg_request *request, size_t *position)
{
    const hg_plan *plan = replay->plan;
    for (int64_t work = 0; replay->next < plan->n_steps; replay->next++) {
        const hg_plan_step *step = &plan->steps[replay->next];
        if (replay->is_with_host) {
            replay->is_with_host = false;
            hg_status status = accept_outputs(replay, step, request);
            if (status != HG_FINISHED)
                return status;
        } else if (work > WORK_BETWEEN_PAUSES) {
            return HG_PAUSED;
        } else if (step->has_own_buffers && !open_buffers(replay, step)) {
            return HG_FAILED;
        } else if (!run_natively(replay, step)) {
            if (step->kind != HG_CALLBACK)
                return HG_FAILED;
            for (size_t i = step->n_inputs; i < hg_operand_count(step); i++)
                hg_blank_output(step->rule, &replay->tensors[i], replay->nonce + replay->next);
            *request = (hg_request){step->rule, .n_inputs = step->n_inputs,
                                    .n_outputs = step->n_outputs};
            *position = step->position;
            replay->is_with_host = true;
            return HG_CALL;
        }
        work += step->work;
        if (step->has_own_buffers)
            close_buffers(replay, step);
    }
    return HG_FINISHED;
}

void hg_replay_borrow(hg_replay *replay, hg_loan *loans)
{
    const hg_plan_step *step = &replay->plan->steps[replay->next];
    hg_lock();
    for (size_t i = 0; i < hg_operand_count(step); i++) {
        loans[i] = (hg_loan){replay->tensors[i], buffer_of(replay, step->operands[i])};
        loans[i].buffer->refs++;
    }
    hg_unlock();
}

bool hg_replay_results(hg_replay *replay, hg_handle *outputs)
{
    for (size_t i = 0; i < replay->plan->n_outputs; i++) {
        hg_tensor result = tensor_of(replay, replay->plan->outputs[i]);
        if (!(outputs[i] = hg_add_view_of(&result, buffer_of(replay, replay->plan->outputs[i])))) {
            while (i > 0)
                hg_release(outputs[--i]);
            return false;
        }
    }
    return true;
}

void hg_replay_close(hg_replay *replay)
{
    hg_lock();
    for (size_t slot = 0; slot < replay->plan->n_slots; slot++)
        if (replay->buffers[slot])
            hg_buffer_release(replay->buffers[slot]);
    hg_unlock();
    hg_free(replay);
}
