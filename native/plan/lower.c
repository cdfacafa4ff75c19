/* Turns a recording into a plan. Ops that no root needs are never met, views become layouts, and
 * repeated native work is done once. */
#include "plan.h"

#include <string.h>

struct hg_chunk {
    hg_chunk *previous;
    size_t left;
    char *next;
};

void *hg_plan_allocate(hg_plan *plan, size_t count, size_t size)
{
    enum { CHUNK_BYTES = 1 << 14 };
    size_t bytes = (count * size + 7) & ~(size_t)7;
    if (!plan->memory || plan->memory->left < bytes) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        hg_chunk *chunk = hg_malloc(sizeof *chunk + room);
        if (!chunk)
            return NULL;
        *chunk = (hg_chunk){plan->memory, room, (char *)(chunk + 1)};
        plan->memory = chunk;
    }
    plan->memory->left -= bytes;
    plan->memory->next += bytes;
    return memset(plan->memory->next - bytes, 0, bytes);
}

/* An op or a constant that has been lowered, found again by what it computes. */
typedef struct {
    const hg_op *op;
    hg_value *value;
} known;

typedef struct {
    hg_plan *plan;
    known *table;
    size_t table_mask;
} lowering;

/* Layouts are worked out on a made-up address, of which only differences are kept. */
static char *const ORIGIN = (char *)((uintptr_t)1 << 61);

static hg_value *lowered(const lowering *state, const hg_var *var)
{
    return var->mark == hg_engine.last_mark ? &state->plan->values[var->slot] : NULL;
}

static void bind(const lowering *state, hg_var *var, const hg_value *value)
{
    var->mark = hg_engine.last_mark;
    var->slot = value - state->plan->values;
}

/* A contiguous value of the var's type, without storage. */
static hg_value *new_value(const lowering *state, hg_var *var)
{
    hg_plan *plan = state->plan;
    int32_t ndim = var->tensor.ndim;
    int64_t *layout = hg_plan_allocate(plan, 2 * ndim, sizeof *layout);
    if (!layout)
        return NULL;
    hg_value *value = &plan->values[plan->n_values++];
    value->tensor = (hg_tensor){NULL, memcpy(layout, var->tensor.dims, ndim * sizeof *layout),
                                layout + ndim, var->tensor.size, ndim, var->tensor.dtype};
    hg_make_contiguous(&value->tensor, ORIGIN);
    bind(state, var, value);
    return value;
}

static hg_value *with_storage(hg_plan *plan, hg_value *value)
{
    if (value) {
        value->storage = &plan->storages[plan->n_storages++];
        *value->storage = (hg_storage){.bytes = hg_bytes(&value->tensor), .last_step = -1};
    }
    return value;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return (hash ^ word) * 0x9E3779B97F4A7C15u + 1;
}

static known *first_slot(const lowering *state, uint64_t hash)
{
    return &state->table[(hash >> 24) & state->table_mask];
}

static known *next_slot(const lowering *state, const known *slot)
{
    return &state->table[(size_t)(slot - state->table + 1) & state->table_mask];
}

/* Equal numbers share one value, so that the ops on them can be seen to be equal. */
static known *find_number(const lowering *state, const hg_tensor *number)
{
    uint64_t words[2] = {0};
    memcpy(words, number->data, hg_bytes(number));
    known *slot = first_slot(state, mix(mix(mix(0, number->dtype), words[0]), words[1]));
    for (; slot->value; slot = next_slot(state, slot))
        if (!slot->op && slot->value->tensor.dtype == number->dtype &&
            memcmp(slot->value->storage->constant.tensor.data, words, hg_bytes(number)) == 0)
            break;
    return slot;
}

static hg_value *value_of(const lowering *state, hg_var *var)
{
    hg_value *value = lowered(state, var);
    if (value)
        return value;
    if (!hg_has(var, HG_COMPUTED) || !var->buffer || hg_has(var, HG_TRACED)) {
        hg_fail(HG_BAD_STATE, "compile: the function uses a Var that another trace left behind; "
                              "pass values in as arguments");
        return NULL;
    }
    known *number = var->tensor.ndim == 0 ? find_number(state, &var->tensor) : NULL;
    if (number && number->value) {
        bind(state, var, number->value);
        return number->value;
    }
    if (!(value = with_storage(state->plan, new_value(state, var))))
        return NULL;
    memcpy(value->tensor.strides, var->tensor.strides, var->tensor.ndim * sizeof(int64_t));
    value->storage->constant = (hg_loan){{.data = var->tensor.data}, var->buffer};
    var->buffer->refs++;
    if (number)
        number->value = value;
    return value;
}

static bool computes_the_same(const lowering *state, const hg_op *a, const hg_op *b)
{
    if (!a || a->kind != b->kind || a->kernel != b->kernel || a->n_inputs != b->n_inputs ||
        a->n_params != b->n_params || !hg_same_dims(&a->outputs[0]->tensor, &b->outputs[0]->tensor))
        return false;
    for (uint32_t i = 0; i < a->n_inputs; i++)
        if (lowered(state, a->inputs[i].var) != lowered(state, b->inputs[i].var))
            return false;
    return memcmp(a->params, b->params, a->n_params * sizeof *a->params) == 0;
}

static known *find_op(const lowering *state, const hg_op *op)
{
    uint64_t hash = mix(mix(op->kind, (uintptr_t)op->kernel), op->outputs[0]->tensor.size);
    for (uint32_t i = 0; i < op->n_inputs; i++)
        hash = mix(hash, op->inputs[i].var->slot);
    for (uint32_t i = 0; i < op->n_params; i++)
        hash = mix(hash, op->params[i]);
    known *slot = first_slot(state, hash);
    while (slot->value && !computes_the_same(state, slot->op, op))
        slot = next_slot(state, slot);
    return slot;
}

static bool as_view(const hg_op *op, hg_value *base, hg_value *view)
{
    if (op->kind == HG_VIEW)
        hg_apply_map(&base->tensor, op->params, &view->tensor);
    else if (op->kind != HG_RESHAPE || !hg_try_reshape(&base->tensor, &view->tensor)) {
        hg_make_contiguous(&view->tensor, ORIGIN);
        return false;
    }
    view->storage = base->storage;
    view->offset = view->tensor.data - ORIGIN + base->offset;
    view->tensor.data = ORIGIN;
    base->n_uses++;
    return true;
}

static bool add_step(const lowering *state, const hg_op *op, size_t position)
{
    hg_plan *plan = state->plan;
    hg_plan_step *step = &plan->steps[plan->n_steps++];
    *step = (hg_plan_step){op->kind, op->rule, op->kernel,
                           hg_plan_allocate(plan, op->n_params, sizeof(int64_t)),
                           op->n_params, op->n_inputs, op->n_outputs,
                           hg_plan_allocate(plan, op->n_inputs + op->n_outputs, sizeof(hg_value *)),
                           .position = position};
    if (!step->params || !step->operands)
        return false;
    memcpy(step->params, op->params, op->n_params * sizeof(int64_t));
    for (uint32_t i = 0; i < op->n_inputs; i++)
        (step->operands[i] = lowered(state, op->inputs[i].var))->n_uses++;
    for (uint32_t i = 0; i < op->n_outputs; i++)
        step->operands[op->n_inputs + i] = with_storage(plan, lowered(state, op->outputs[i]));
    return true;
}

static bool lower_op(const lowering *state, const hg_op *op, size_t position)
{
    for (uint32_t i = 0; i < op->n_inputs; i++)
        if (!value_of(state, op->inputs[i].var))
            return false;
    if (op->kind == HG_ALIAS) {
        const hg_edge *aliased = op->inputs + op->n_inputs - op->n_outputs;
        for (uint32_t i = 0; i < op->n_outputs; i++)
            bind(state, op->outputs[i], lowered(state, aliased[i].var));
        return true;
    }
    known *same = op->kind == HG_CALLBACK ? NULL : find_op(state, op);
    if (same && same->value) {
        bind(state, op->outputs[0], same->value);
        return true;
    }
    for (uint32_t i = 0; i < op->n_outputs; i++)
        if (!new_value(state, op->outputs[i]))
            return false;
    if (same)
        *same = (known){op, lowered(state, op->outputs[0])};
    return (same && as_view(op, lowered(state, op->inputs[0].var), same->value)) ||
           add_step(state, op, position);
}

static bool make_room(lowering *state, const hg_op_list *ops)
{
    hg_plan *plan = state->plan;
    size_t n_vars = plan->n_inputs + plan->n_outputs, table_size = 16;
    for (size_t i = 0; i < ops->count; i++)
        n_vars += ops->ops[i]->n_inputs + ops->ops[i]->n_outputs;
    while (table_size < 2 * n_vars)
        table_size *= 2;
    state->table_mask = table_size - 1;
    if ((state->table = hg_malloc(table_size * sizeof(known))))
        memset(state->table, 0, table_size * sizeof(known));
    return state->table &&
           (plan->steps = hg_plan_allocate(plan, ops->count, sizeof *plan->steps)) &&
           (plan->values = hg_plan_allocate(plan, n_vars, sizeof *plan->values)) &&
           (plan->storages = hg_plan_allocate(plan, n_vars, sizeof *plan->storages)) &&
           (plan->inputs = hg_plan_allocate(plan, plan->n_inputs, sizeof(hg_value *))) &&
           (plan->outputs = hg_plan_allocate(plan, plan->n_outputs, sizeof(hg_value *)));
}

static bool lower(lowering *state, const hg_op_list *ops, const hg_handle *roots,
                  const hg_handle *inputs)
{
    hg_plan *plan = state->plan;
    hg_engine.last_mark++;
    for (size_t i = 0; i < plan->n_inputs; i++) {
        if (!(plan->inputs[i] = with_storage(plan, new_value(state, hg_var_of(inputs[i])))))
            return false;
        plan->inputs[i]->storage->is_input = true;
    }
    for (size_t i = 0; i < ops->count; i++)
        if (!lower_op(state, ops->ops[i], i))
            return false;
    for (size_t i = 0; i < plan->n_outputs; i++) {
        if (!(plan->outputs[i] = value_of(state, hg_var_of(roots[i]))))
            return false;
        plan->outputs[i]->n_uses++;
    }
    return true;
}

hg_plan *hg_plan_new(const hg_handle *roots, size_t n_roots, const hg_handle *inputs,
                     size_t n_inputs)
{
    lowering state = {.plan = hg_malloc(sizeof(hg_plan))};
    if (!state.plan)
        return NULL;
    *state.plan = (hg_plan){.n_inputs = n_inputs, .n_outputs = n_roots};
    hg_op_list ops;
    hg_lock();
    bool done = hg_collect(roots, n_roots, HG_TRACED_EDGES, hg_recording(), &ops) &&
                make_room(&state, &ops) && lower(&state, &ops, roots, inputs);
    hg_unlock();
    hg_free(ops.ops);
    hg_free(state.table);
    if (done && hg_plan_fuse(state.plan) && hg_plan_memory(state.plan))
        return state.plan;
    hg_plan_free(state.plan);
    return NULL;
}

size_t hg_plan_outputs(const hg_plan *plan) { return plan->n_outputs; }

void hg_plan_free(hg_plan *plan)
{
    for (size_t i = 0; i < plan->n_storages; i++)
        if (plan->storages[i].constant.buffer)
            hg_return_buffer(plan->storages[i].constant.buffer);
    while (plan->memory) {
        hg_chunk *chunk = plan->memory;
        plan->memory = chunk->previous;
        hg_free(chunk);
    }
    hg_free(plan);
}
