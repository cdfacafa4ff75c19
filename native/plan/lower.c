/* Compiles a program into a plan, and runs the passes on it. Lowering turns views into strides, and
 * eliminates common subexpressions among the ops that need no callback. */
#include "unroll.h"

#include <string.h>

/* An entry of the table of common subexpressions. Without an instruction, it is a scalar
 * constant. */
typedef struct {
    const hg_instruction *instruction;
    hg_value *value;
} table_entry;

typedef struct {
    const hg_program *program;
    hg_plan *plan;
    hg_value **values;  /* for each variable */
    table_entry *table; /* a hash table that is at most half full */
    size_t table_mask;
} lowering;

/* Layouts are worked out on a made-up address, of which only differences are kept. */
static char *const ORIGIN = (char *)((uintptr_t)1 << 61);

static hg_value *new_value(hg_plan *plan, const hg_tensor *type)
{
    hg_value *value =
        hg_region_alloc(&plan->memory, 1, sizeof *value + type->ndim * sizeof(int64_t));
    if (value) {
        value->tensor = *type;
        value->tensor.strides = (int64_t *)(value + 1);
        value->last_step = -1;
        hg_make_contiguous(&value->tensor, ORIGIN);
    }
    return value;
}

static hg_value *stored_in(hg_value *value, hg_storage *storage)
{
    value->storage = storage;
    value->next = storage->values;
    return storage->values = value;
}

static hg_value *with_storage(hg_plan *plan, hg_value *value)
{
    hg_storage *storage = value ? hg_region_alloc(&plan->memory, 1, sizeof *storage) : NULL;
    if (!storage)
        return NULL;
    *storage =
        (hg_storage){.next = plan->storages, .bytes = hg_bytes(&value->tensor), .last_step = -1};
    plan->storages = storage;
    return stored_in(value, storage);
}

hg_value *hg_plan_value(hg_plan *plan, const hg_tensor *type)
{
    return with_storage(plan, new_value(plan, type));
}

bool hg_append_step(hg_step_list *list, const hg_plan_step *step)
{
    if (!hg_make_room(&list->steps, &list->room, list->count + 1, sizeof *step))
        return false;
    list->steps[list->count++] = *step;
    return true;
}

bool hg_replace_steps(hg_plan *plan, const hg_step_list *list)
{
    plan->steps = hg_region_alloc(&plan->memory, list->count, sizeof *plan->steps);
    if (!plan->steps)
        return false;
    for (size_t s = 0; s < list->count; s++)
        plan->steps[s] = list->steps[s];
    plan->n_steps = list->count;
    return true;
}

/* ---- What has been lowered already ---- */

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return (hash ^ word) * 0x9E3779B97F4A7C15u + 1;
}

static table_entry *first_entry(const lowering *state, uint64_t hash)
{
    return &state->table[(hash >> 24) & state->table_mask];
}

static table_entry *next_entry(const lowering *state, const table_entry *entry)
{
    return &state->table[(size_t)(entry - state->table + 1) & state->table_mask];
}

/* Equal numbers share one value, so that the ops on them can be seen to be equal. */
static table_entry *find_number(const lowering *state, const hg_tensor *number)
{
    uint64_t words[2] = {0};
    memcpy(words, number->data, hg_bytes(number));
    /* The top bits of a float are the ones that differ, and a product moves bits only upwards. */
    table_entry *entry =
        first_entry(state, mix(mix(number->dtype, words[0] ^ words[0] >> 32), words[1]));
    for (; entry->value; entry = next_entry(state, entry))
        if (!entry->instruction && entry->value->tensor.dtype == number->dtype &&
            memcmp(entry->value->storage->constant->tensor.data, words, hg_bytes(number)) == 0)
            break;
    return entry;
}

static hg_value *lower_constant(const lowering *state, const hg_variable *variable)
{
    const hg_tensor *t = &variable->tensor;
    table_entry *number = t->ndim == 0 ? find_number(state, t) : NULL;
    if (number && number->value)
        return number->value;
    hg_value *value = hg_plan_value(state->plan, t);
    if (value) {
        value->tensor.strides = t->strides;
        value->storage->constant = variable;
    }
    if (number)
        number->value = value;
    return value;
}

static const hg_tensor *output_type(const lowering *state, const hg_instruction *instruction,
                                    uint32_t index)
{
    const uint32_t variable = instruction->operands[instruction->action.n_inputs + index];
    return &state->program->variables[variable].tensor;
}

static bool computes_the_same(const lowering *state, const hg_instruction *a,
                              const hg_instruction *b)
{
    const hg_action *x = a ? &a->action : NULL, *y = &b->action;
    if (!x || x->kind != y->kind || x->kernel != y->kernel || x->n_inputs != y->n_inputs ||
        x->n_params != y->n_params || (x->payload && x->rule != y->rule) ||
        output_type(state, a, 0)->dtype != output_type(state, b, 0)->dtype ||
        !hg_same_dims(output_type(state, a, 0), output_type(state, b, 0)))
        return false;
    for (uint32_t i = 0; i < x->n_inputs; i++)
        if (state->values[a->operands[i]] != state->values[b->operands[i]])
            return false;
    return memcmp(x->params, y->params, x->n_params * sizeof *x->params) == 0;
}

static table_entry *find_instruction(const lowering *state, const hg_instruction *instruction)
{
    const hg_action *action = &instruction->action;
    uint64_t hash =
        mix(mix(action->kind, (uintptr_t)action->kernel), output_type(state, instruction, 0)->size);
    for (uint32_t i = 0; i < action->n_inputs; i++)
        hash = mix(hash, (uintptr_t)state->values[instruction->operands[i]]);
    for (uint32_t i = 0; i < action->n_params; i++)
        hash = mix(hash, action->params[i]);
    table_entry *entry = first_entry(state, hash);
    while (entry->value && !computes_the_same(state, entry->instruction, instruction))
        entry = next_entry(state, entry);
    return entry;
}

/* ---- Instructions ---- */

/* Makes `view` a view of `base`, if the action needs no copy. Otherwise it has to be a step. */
static bool as_view(const hg_action *action, hg_value *base, hg_value *view)
{
    if (action->kind == HG_VIEW) {
        hg_apply_map(&base->tensor, action->params, &view->tensor);
    } else if (action->kind != HG_RESHAPE || !hg_try_reshape(&base->tensor, &view->tensor)) {
        hg_make_contiguous(&view->tensor, ORIGIN);
        return false;
    }
    stored_in(view, base->storage)->offset = view->tensor.data - ORIGIN + base->offset;
    view->tensor.data = ORIGIN;
    return true;
}

/* Whether no group could take a step of this shape: a space has only a few axes, and the others
 * would be too many elements to unroll. */
static bool has_too_many_axes(const hg_tensor *t)
{
    enum { MOST_UNROLLED = 256 };
    if (t->ndim <= HG_SPACE_RANK || t->size == 0)
        return false;
    int64_t n_unrolled = 1;
    for (int axis = 0; axis < t->ndim; axis++) {
        int n_as_long = 0;
        for (int other = 0; other < t->ndim; other++)
            n_as_long += t->dims[other] >= t->dims[axis];
        if (n_as_long > HG_SPACE_RANK && t->dims[axis] > HG_LONGEST_UNROLLED)
            return true;
        n_unrolled *= n_as_long > HG_SPACE_RANK ? t->dims[axis] : 1;
    }
    return n_unrolled > MOST_UNROLLED;
}

/* A view of a value as one axis of `*size` elements, which lie `step` bytes apart. */
static hg_value *flat_view(hg_plan *plan, const hg_value *value, int64_t *size, int64_t step)
{
    const hg_tensor type = {.dims = size, .size = *size, .ndim = 1, .dtype = value->tensor.dtype};
    hg_value *view = new_value(plan, &type);
    if (view) {
        view->tensor.strides[0] = step;
        stored_in(view, value->storage)->offset = value->offset;
    }
    return view;
}

/* Gives a single axis to a step that has_too_many_axes, if the step is elementwise or reduces all
 * axes, and its layouts allow. */
static bool flatten(hg_plan *plan, hg_plan_step *step)
{
    const bool reduces = step->action.kind == HG_REDUCE && step->operands[1]->tensor.size == 1;
    if (!reduces && step->action.kind != HG_ELEMENTWISE)
        return true;
    const size_t count = reduces ? 1 : hg_operand_count(step);
    hg_tensor *whole = &step->operands[count - 1]->tensor;
    bool is_flat = has_too_many_axes(whole);
    for (size_t i = 0; is_flat && i < count; i++)
        is_flat = hg_flat_step(&step->operands[i]->tensor, whole->size) >= 0;
    for (size_t i = 0; is_flat && i < count; i++) {
        hg_value *value = step->operands[i];
        const int64_t stride = hg_flat_step(&value->tensor, whole->size);
        if (!(step->operands[i] = flat_view(plan, value, &whole->size, stride)))
            return false;
    }
    if (is_flat && reduces) {
        int64_t *params = hg_region_alloc(&plan->memory, step->action.n_params, sizeof *params);
        if (!params)
            return false;
        step->action.params =
            memcpy(params, step->action.params, step->action.n_params * sizeof *params);
        params[0] = 1; /* the axes */
    }
    return true;
}

static bool add_step(const lowering *state, const hg_instruction *instruction)
{
    hg_plan *plan = state->plan;
    hg_plan_step *step = &plan->steps[plan->n_steps++];
    *step = (hg_plan_step){.action = instruction->action, .history_slot = -1};
    step->operands = hg_region_alloc(&plan->memory, hg_operand_count(step), sizeof(hg_value *));
    for (uint32_t i = 0; step->operands && i < hg_operand_count(step); i++) {
        hg_value *value = step->operands[i] = state->values[instruction->operands[i]];
        if (i >= step->action.n_inputs && !with_storage(plan, value))
            return false;
    }
    return step->operands && (hg_mode() & HG_UNOPTIMISED || flatten(plan, step));
}

static bool lower_instruction(const lowering *state, const hg_instruction *instruction)
{
    const hg_action *action = &instruction->action;
    const uint32_t *inputs = instruction->operands, *outputs = inputs + action->n_inputs;
    if (action->kind == HG_ALIAS) {
        const uint32_t *last_inputs = inputs + action->n_inputs - action->n_outputs;
        for (uint32_t i = 0; i < action->n_outputs; i++)
            state->values[outputs[i]] = state->values[last_inputs[i]];
        return true;
    }
    const bool may_merge = hg_is_pure(action) && action->n_outputs == 1;
    table_entry *same = may_merge ? find_instruction(state, instruction) : NULL;
    if (same && same->value) {
        state->values[outputs[0]] = same->value;
        return true;
    }
    for (uint32_t i = 0; i < action->n_outputs; i++) {
        state->values[outputs[i]] = new_value(state->plan, output_type(state, instruction, i));
        if (!state->values[outputs[i]])
            return false;
    }
    if (same) {
        *same = (table_entry){instruction, state->values[outputs[0]]};
        if (as_view(action, state->values[inputs[0]], same->value))
            return true;
    }
    return add_step(state, instruction);
}

static bool make_room(lowering *state, hg_region **scratch)
{
    const hg_program *program = state->program;
    hg_plan *plan = state->plan;
    size_t table_size = 16;
    while (table_size < 2 * program->n_variables)
        table_size *= 2;
    state->table_mask = table_size - 1;
    return (state->table = hg_region_alloc(scratch, table_size, sizeof(table_entry))) &&
           (state->values = hg_region_alloc(scratch, program->n_variables, sizeof(hg_value *))) &&
           (plan->steps = hg_region_alloc(scratch, program->n_instructions, sizeof *plan->steps)) &&
           (plan->inputs = hg_region_alloc(&plan->memory, plan->n_inputs, sizeof(hg_value *))) &&
           (plan->outputs = hg_region_alloc(&plan->memory, plan->n_outputs, sizeof(hg_value *)));
}

static bool lower(const lowering *state)
{
    const hg_program *program = state->program;
    hg_plan *plan = state->plan;
    for (size_t i = 0; i < plan->n_inputs; i++) {
        hg_value *input = hg_plan_value(plan, &program->variables[i].tensor);
        if (!(state->values[i] = plan->inputs[i] = input))
            return false;
        if (program->is_window)
            input->tensor.strides = program->variables[i].tensor.strides;
        input->storage->is_input = true;
        input->storage->is_carry =
            i >= plan->first_carry && i < plan->first_carry + plan->n_carries;
    }
    for (size_t i = 0; i < program->n_variables; i++)
        if (program->variables[i].constant &&
            !(state->values[i] = lower_constant(state, &program->variables[i])))
            return false;
    for (size_t i = 0; i < program->n_instructions; i++)
        if (!lower_instruction(state, &program->instructions[i]))
            return false;
    for (size_t i = 0; i < plan->n_outputs; i++)
        plan->outputs[i] = state->values[program->outputs[i]];
    return true;
}

hg_plan *hg_plan_new(const hg_program *program, hg_plan_role role, size_t first_carry,
                     size_t n_carries)
{
    hg_plan *plan = hg_malloc(sizeof *plan);
    if (!plan)
        return NULL;
    *plan = (hg_plan){.n_inputs = program->n_inputs, .n_outputs = program->n_outputs,
                      .role = role, .is_body = role != HG_WHOLE_RUN, .first_carry = first_carry,
                      .n_carries = n_carries};
    if (!program->is_window) { /* the count must not depend on what is in the cache */
        hg_lock();
        hg_counters.planned_ops += (int64_t)program->n_instructions;
        hg_unlock();
    }
    lowering state = {.program = program, .plan = plan};
    hg_region *scratch = NULL;
    const bool optimises = !(hg_mode() & HG_UNOPTIMISED);
    const bool is_profiled = hg_mode() & HG_PROFILED && !program->is_window;
    bool done = make_room(&state, &scratch) && lower(&state);
    if (done && optimises)
        done = hg_plan_shared_histories(plan);
    done = done && hg_plan_in_place(plan);
    hg_region_free(scratch); /* it held the steps until hg_plan_in_place replaced them */
    if (done && is_profiled)
        done = hg_open_tallies(plan);
    if (done && optimises)
        done = hg_plan_groups(plan);
    if (program->is_window)
        for (hg_storage *storage = plan->storages; storage; storage = storage->next)
            storage->is_shared |= storage->bytes >= HG_LARGE_BYTES;
    if (done && hg_plan_memory(plan))
        return plan;
    hg_plan_free(plan);
    return NULL;
}

size_t hg_plan_outputs(const hg_plan *plan) { return plan->n_outputs; }

int64_t hg_plan_bytes(const hg_plan *plan) { return (int64_t)hg_region_bytes(plan->memory); }

void hg_plan_free(hg_plan *plan)
{
    hg_region_free(plan->memory);
    hg_free(plan);
}
