/* Fuses a plan's steps, and gives each storage its place. */
#include "plan.h"

/* ---- Fusion ---- */

static bool add_to_fusion(hg_fusion *fusion, const hg_plan_step *step)
{
    if (step->action.kind != HG_ELEMENTWISE && step->action.kind != HG_REDUCE)
        return false;
    const hg_tensor *tensors[HG_MAX_OPERANDS];
    for (size_t i = 0; i < hg_operand_count(step); i++)
        tensors[i] = &step->operands[i]->tensor;
    hg_work work = hg_work_on(&step->action, tensors);
    return hg_fusion_add(fusion, &work);
}

/* A value starts with its tensor. */
static hg_value *value_in(const hg_fusion *fusion, int index)
{
    return (hg_value *)fusion->values[index].tensor;
}

typedef enum { INDEPENDENT, DIRECTLY, THROUGH_A_VIEW } dependence;

static dependence depends_on(const hg_fusion *fusion, const hg_plan_step *step)
{
    dependence found = INDEPENDENT;
    for (int index = 0; index < fusion->n_values; index++) {
        if (fusion->values[index].role == HG_LOADED)
            continue;
        for (uint32_t i = 0; i < step->action.n_inputs; i++) {
            if (step->operands[i] == value_in(fusion, index))
                found = DIRECTLY;
            else if (step->operands[i]->storage == value_in(fusion, index)->storage)
                return THROUGH_A_VIEW;
        }
    }
    return found;
}

static bool emit_fusion(hg_plan *plan, hg_fusion *fusion, hg_plan_step *step)
{
    hg_fusion *kept = hg_chunk_allocate(&plan->memory, 1, sizeof *kept);
    hg_value **operands = hg_chunk_allocate(&plan->memory, fusion->n_values, sizeof *operands);
    if (!kept || !operands)
        return false;
    for (int index = 0; index < fusion->n_values; index++) {
        uint32_t uses = value_in(fusion, index)->n_uses;
        for (int s = 0; s < fusion->n_steps; s++)
            for (int i = 0; i < fusion->steps[s].n_inputs; i++)
                uses -= fusion->steps[s].operands[i] == index;
        if (fusion->values[index].role == HG_TEMPORARY && uses > 0)
            fusion->values[index].role = HG_STORED;
        if (fusion->values[index].role != HG_TEMPORARY)
            operands[index] = value_in(fusion, index);
    }
    hg_fusion_finish(fusion);
    *kept = *fusion;
    *step = (hg_plan_step){{.n_inputs = fusion->n_values}, operands, .fusion = kept};
    hg_fusion_begin(fusion);
    return true;
}

/* A fusion stays open while later steps join it or do not need it; the latter go before it. */
bool hg_plan_fuse(hg_plan *plan)
{
    hg_fusion *fusion = hg_malloc(sizeof *fusion);
    size_t kept = 0;
    bool done = fusion != NULL;
    if (fusion)
        hg_fusion_begin(fusion);
    for (size_t next = 0; done && next < plan->n_steps; next++) {
        hg_plan_step step = plan->steps[next];
        dependence needs = depends_on(fusion, &step);
        if (needs != THROUGH_A_VIEW && add_to_fusion(fusion, &step))
            continue;
        bool is_large = step.operands[step.action.n_inputs]->tensor.size >= HG_FUSED_FROM;
        if (fusion->n_steps > 0 && (needs != INDEPENDENT || is_large || step.is_in_place)) {
            done = emit_fusion(plan, fusion, &plan->steps[kept++]);
            if (done && add_to_fusion(fusion, &step))
                continue;
        }
        plan->steps[kept++] = step;
    }
    if (done && fusion->n_steps > 0)
        done = emit_fusion(plan, fusion, &plan->steps[kept++]);
    plan->n_steps = kept;
    hg_free(fusion);
    return done;
}

/* ---- Memory ---- */

enum { ALIGNMENT = 64, MAX_GAPS = 256, UNPLACED = -1 };

typedef struct {
    struct {
        int64_t offset, bytes;
    } gaps[MAX_GAPS];
    int n_gaps;
} arena;

static int64_t padded(int64_t bytes) { return (bytes / ALIGNMENT + 1) * ALIGNMENT; }

/* Takes the newest gap that fits well, as it is the likeliest to be in cache. */
static void place(hg_plan *plan, arena *space, hg_storage *storage)
{
    int64_t bytes = padded(storage->bytes);
    storage->slot = HG_ARENA_SLOT;
    for (int gap = space->n_gaps - 1; gap >= 0; gap--) {
        if (space->gaps[gap].bytes >= bytes && space->gaps[gap].bytes <= 2 * bytes) {
            storage->offset = space->gaps[gap].offset;
            storage->bytes = space->gaps[gap].bytes;
            space->gaps[gap] = space->gaps[--space->n_gaps];
            return;
        }
    }
    storage->offset = plan->arena_bytes;
    storage->bytes = bytes;
    plan->arena_bytes += bytes;
}

/* Whether the host should get the memory itself. Otherwise it gets a copy, if it is called. */
static bool is_worth_lending(const hg_plan *plan, const hg_plan_step *step, size_t operand)
{
    const hg_storage *storage = step->operands[operand]->storage;
    bool has_shortcut = step->action.n_params > 0;
    return step->action.kind == HG_CALLBACK && !storage->is_mutated && !storage->is_output &&
           !(plan->is_body && storage->is_input) &&
           !(has_shortcut && storage->bytes < HG_LARGE_BYTES);
}

static void find_lifetimes(hg_plan *plan)
{
    for (size_t s = 0; s < plan->n_steps; s++) {
        const hg_plan_step *step = &plan->steps[s];
        for (size_t i = 0; i < hg_operand_count(step); i++) {
            if (step->operands[i]) {
                step->operands[i]->storage->last_step = (int64_t)s;
                step->operands[i]->storage->is_shared |= is_worth_lending(plan, step, i);
            }
        }
    }
    for (size_t i = 0; i < plan->n_outputs; i++) {
        plan->outputs[i]->storage->last_step = (int64_t)plan->n_steps;
        plan->outputs[i]->storage->is_shared |= !plan->is_body;
    }
}

static void prepare_step(hg_plan *plan, hg_plan_step *step)
{
    size_t count = hg_operand_count(step);
    plan->most_operands = count > plan->most_operands ? count : plan->most_operands;
    step->count = step->fusion ? 0 : step->operands[step->action.n_inputs]->tensor.size;
    bool is_flat = !step->fusion && step->action.kind == HG_ELEMENTWISE && step->count > 0;
    for (size_t i = 0; i < count; i++) {
        const hg_value *value = step->operands[i];
        if (!value)
            continue;
        bool is_left_alone = step->is_in_place && value->storage->is_mutated;
        step->work += (is_left_alone ? 0 : value->tensor.size) + 1;
        step->has_own_buffers |= hg_needs_buffer(value->storage);
        is_flat = is_flat && (step->strides[i] = hg_flat_step(&value->tensor, step->count)) >= 0;
    }
    step->loop = is_flat ? hg_fast_loop(step->action.kernel) : NULL;
}

static void place_storages(hg_plan *plan)
{
    arena space = {.n_gaps = 0};
    for (hg_storage *storage = plan->storages; storage; storage = storage->next) {
        bool has_own_slot =
            storage->is_shared || storage->is_input || storage->is_output || storage->constant;
        storage->slot = has_own_slot ? (int64_t)plan->n_slots++ : UNPLACED;
    }
    for (size_t s = 0; s < plan->n_steps; s++) {
        hg_value **operands = plan->steps[s].operands;
        size_t count = hg_operand_count(&plan->steps[s]);
        for (size_t i = 0; i < count; i++)
            if (operands[i] && operands[i]->storage->slot == UNPLACED)
                place(plan, &space, operands[i]->storage);
        for (size_t i = 0; i < count && space.n_gaps < MAX_GAPS; i++) {
            hg_storage *storage = operands[i] ? operands[i]->storage : NULL;
            if (storage && storage->slot == HG_ARENA_SLOT && storage->last_step == (int64_t)s) {
                space.gaps[space.n_gaps].offset = storage->offset;
                space.gaps[space.n_gaps++].bytes = storage->bytes;
                storage->last_step = -1; /* it may be an operand twice */
            }
        }
    }
}

bool hg_plan_memory(hg_plan *plan)
{
    plan->n_slots = 1;
    find_lifetimes(plan);
    place_storages(plan);
    for (const hg_storage *storage = plan->storages; storage; storage = storage->next) {
        for (hg_value *value = storage->values; value; value = value->next) {
            value->slot = value->storage->slot;
            value->offset += value->storage->offset;
        }
    }
    for (size_t s = 0; s < plan->n_steps; s++)
        prepare_step(plan, &plan->steps[s]);
    if (!(plan->constant_slots = hg_chunk_allocate(&plan->memory, plan->n_slots, sizeof(char *))))
        return false;
    for (const hg_storage *storage = plan->storages; storage; storage = storage->next)
        if (storage->constant)
            plan->constant_slots[storage->slot] = storage->constant->tensor.data;
    return true;
}
