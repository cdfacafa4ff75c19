/* The in-place pass. It lets a write, a scatter or a loop take over the memory of its input, so
 * that a write costs only the size of what is written. Small views of the old contents that are
 * still needed are copied out first. Last, it copies outputs that the caller cannot use in
 * place. */
#include "plan.h"

typedef struct {
    hg_plan *plan;
    hg_step_list rewritten;
} rewriting;

static bool append_copy(rewriting *state, hg_value *from, hg_value *to)
{
    hg_value **operands = hg_region_alloc(&state->plan->memory, 2, sizeof *operands);
    if (!operands)
        return false;
    operands[0] = from;
    operands[1] = to;
    const hg_kernel *cast = hg_cast_kernel(from->tensor.dtype, from->tensor.dtype);
    hg_action action = {.kind = HG_ELEMENTWISE, .kernel = cast, .n_inputs = 1, .n_outputs = 1};
    const hg_plan_step step = {.action = action, .operands = operands};
    return hg_append_step(&state->rewritten, &step);
}

static hg_value *copy_of(rewriting *state, hg_value *value)
{
    hg_value *copy = hg_plan_value(state->plan, &value->tensor);
    if (!copy)
        return NULL;
    copy->last_step = value->last_step;
    return append_copy(state, value, copy) ? copy : NULL;
}

static hg_value *current(hg_value *value)
{
    while (value->moved_to)
        value = value->moved_to;
    return value;
}

static hg_storage *memory_of(const hg_value *value)
{
    return value->storage->overwrites ? value->storage->overwrites : value->storage;
}

static bool fills_its_storage(const hg_value *value)
{
    return hg_bytes(&value->tensor) == value->storage->bytes && hg_is_contiguous(&value->tensor);
}

static bool may_overwrite(const hg_plan_step *step, int64_t position, uint32_t input)
{
    const hg_value *base = step->operands[input];
    const hg_storage *memory = memory_of(base);
    if (memory->constant || (memory->is_input && !memory->is_carry) || !fills_its_storage(base) ||
        base->last_step > position)
        return false;
    for (uint32_t i = 0; i < step->action.n_inputs; i++)
        if (i != input && step->operands[i] == base)
            return false;
    int64_t to_copy = 0;
    for (const hg_value *value = base->storage->values; value; value = value->next)
        if (value != base && value->last_step >= position)
            to_copy += hg_bytes(&value->tensor);
    return to_copy <= base->storage->bytes / 2;
}

/* Lets an output take over an input's memory, if that is safe. False only if memory ran out. */
static bool try_in_place(rewriting *state, hg_plan_step *step, int64_t position, uint32_t input,
                         uint32_t output)
{
    hg_value *base = step->operands[input];
    if (!may_overwrite(step, position, input))
        return true;
    for (hg_value *value = base->storage->values; value; value = value->next)
        if (value != base && value->last_step >= position &&
            !(value->moved_to = copy_of(state, value)))
            return false;
    for (uint32_t i = 0; i < step->action.n_inputs; i++)
        step->operands[i] = current(step->operands[i]);
    step->operands[step->action.n_inputs + output]->storage->overwrites = memory_of(base);
    memory_of(base)->is_mutated = step->is_in_place = true;
    return true;
}

/* Splits a write into one in-place step for each piece, after a copy of the base if needed. */
static bool append_by_pieces(rewriting *state, const hg_plan_step *write)
{
    const uint32_t n_pieces = write->action.n_inputs - 1;
    hg_value *base = write->operands[0], *out = write->operands[n_pieces + 1];
    int64_t n_stored = 0;
    for (uint32_t i = 1; i <= n_pieces && !write->action.kernel; i++)
        n_stored += write->operands[i]->tensor.size;
    /* Stored pieces do not overlap, so pieces of the base's total size leave nothing of it. */
    const bool replaces_all = n_stored == out->tensor.size && n_stored > 0;
    if (!write->is_in_place && !replaces_all && !append_copy(state, base, out))
        return false;
    memory_of(out)->is_mutated = true;
    for (uint32_t i = 0; i < n_pieces; i++) {
        hg_plan_step step = {.action = write->action, .is_in_place = true};
        step.is_first_write = i == 0 && replaces_all && !write->is_in_place;
        step.action.n_inputs = 2;
        step.action.params += i * 3 * out->tensor.ndim;
        if (!(step.operands = hg_region_alloc(&state->plan->memory, 3, sizeof(hg_value *))))
            return false;
        step.operands[0] = step.operands[2] = out;
        step.operands[1] = write->operands[1 + i];
        if (!hg_append_step(&state->rewritten, &step))
            return false;
    }
    return true;
}

static bool rewrite_step(rewriting *state, hg_plan_step *step, int64_t position)
{
    for (uint32_t i = 0; i < step->action.n_inputs; i++)
        step->operands[i] = current(step->operands[i]);
    /* The first `count` outputs may replace the inputs from `first` on. */
    int64_t first = 0, count = 0;
    if (step->action.kind == HG_WRITE || step->action.kind == HG_SCATTER) {
        count = 1;
    } else if (step->action.kind == HG_LOOP) {
        const hg_loop_form *form = (const hg_loop_form *)step->action.params;
        first = form->n_constants + (form->backward ? form->n_carries + form->n_rows : 0);
        count = form->backward ? form->n_cotangents : form->n_carries;
    }
    for (int64_t i = 0; i < count; i++)
        if (!try_in_place(state, step, position, (uint32_t)(first + i), (uint32_t)i))
            return false;
    if (step->action.kind == HG_WRITE)
        return append_by_pieces(state, step);
    return hg_append_step(&state->rewritten, step);
}

/* A loop body's output must fill a storage of its own, or be the carry that it replaces. Any other
 * plan's output may be a view, unless that would keep much more memory alive than it shows. */
static bool needs_copy(const hg_plan *plan, size_t index)
{
    const hg_value *value = plan->outputs[index];
    const hg_storage *memory = memory_of(value);
    if (!plan->is_body)
        return !memory->constant && hg_should_copy_view(hg_bytes(&value->tensor), memory->bytes);
    if (!fills_its_storage(value) || memory->constant || memory->is_output)
        return true;
    return memory->is_input &&
           !(index < plan->n_carries && memory == plan->inputs[plan->first_carry + index]->storage);
}

static bool rewrite(rewriting *state)
{
    hg_plan *plan = state->plan;
    for (size_t s = 0; s < plan->n_steps; s++)
        for (uint32_t i = 0; i < plan->steps[s].action.n_inputs; i++)
            plan->steps[s].operands[i]->last_step = (int64_t)s;
    for (size_t i = 0; i < plan->n_outputs; i++)
        plan->outputs[i]->last_step = (int64_t)plan->n_steps;
    for (size_t s = 0; s < plan->n_steps; s++)
        if (!rewrite_step(state, &plan->steps[s], (int64_t)s))
            return false;
    for (size_t i = 0; i < plan->n_outputs; i++) {
        plan->outputs[i] = current(plan->outputs[i]);
        if (needs_copy(plan, i) && !(plan->outputs[i] = copy_of(state, plan->outputs[i])))
            return false;
        memory_of(plan->outputs[i])->is_output = plan->is_body;
    }
    for (hg_storage *storage = plan->storages; storage; storage = storage->next)
        for (hg_value *value = storage->values; storage->overwrites && value; value = value->next)
            value->storage = storage->overwrites;
    return true;
}

bool hg_plan_in_place(hg_plan *plan)
{
    rewriting state = {.plan = plan};
    const bool done = rewrite(&state) && hg_replace_steps(plan, &state.rewritten);
    hg_free(state.rewritten.steps);
    return done;
}
