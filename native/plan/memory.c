/* The last pass, which gives each storage of a plan an address. What the caller or the host sees
 * gets a slot of its own. All else lies in the arena, and after its last use leaves a gap there for
 * a later storage. */
#include "plan.h"

enum { ALIGNMENT = 64, MAX_GAPS = 256, UNPLACED = -1 };
enum { THREADED_FROM = 1 << 17 }; /* the elements from which hg_map uses threads */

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

/* Whether a callback should get an operand's own memory. Otherwise it gets a copy, if it is
 * called. */
static bool is_worth_lending(const hg_plan *plan, const hg_plan_step *step, size_t operand)
{
    const hg_storage *storage = step->operands[operand]->storage;
    bool has_kernel = step->action.n_params > 0;
    return step->action.kind == HG_CALLBACK && !storage->is_mutated && !storage->is_output &&
           !(plan->is_body && storage->is_input) &&
           !(has_kernel && storage->bytes < HG_LARGE_BYTES);
}

static void find_lifetimes(hg_plan *plan)
{
    for (size_t s = 0; s < plan->n_steps; s++) {
        const hg_plan_step *step = &plan->steps[s];
        for (size_t i = 0; i < hg_operand_count(step); i++) {
            step->operands[i]->storage->last_step = (int64_t)s;
            step->operands[i]->storage->is_shared |= is_worth_lending(plan, step, i);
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
    step->count = step->machine ? 0 : step->operands[step->action.n_inputs]->tensor.size;
    bool is_flat = step->action.kind == HG_ELEMENTWISE && step->count > 0 &&
                   step->count < THREADED_FROM;
    for (size_t i = 0; i < count; i++) {
        const hg_value *value = step->operands[i];
        bool is_left_alone = step->is_in_place && value->storage->is_mutated;
        step->work += (is_left_alone ? 0 : value->tensor.size) + 1;
        step->has_own_buffers |= hg_needs_buffer(value->storage);
        if (is_flat) {
            step->strides[i] = hg_flat_step(&value->tensor, step->count);
            is_flat = step->strides[i] >= 0;
        }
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
            if (operands[i]->storage->slot == UNPLACED)
                place(plan, &space, operands[i]->storage);
        for (size_t i = 0; i < count && space.n_gaps < MAX_GAPS; i++) {
            hg_storage *storage = operands[i]->storage;
            if (storage->slot == HG_ARENA_SLOT && storage->last_step == (int64_t)s) {
                space.gaps[space.n_gaps].offset = storage->offset;
                space.gaps[space.n_gaps++].bytes = storage->bytes;
                storage->last_step = -1; /* it may be an operand twice */
            }
        }
    }
}

static hg_address address_of(const void *owner)
{
    const hg_storage *storage = owner;
    return (hg_address){storage->slot, storage->offset};
}

/* The machines take turns in one workspace, at the end of the arena. */
static void place_machine(hg_plan *plan, hg_machine *machine)
{
    if (!machine)
        return;
    hg_machine_link(machine, address_of);
    if (plan->workspace + hg_machine_workspace(machine) > plan->arena_bytes)
        plan->arena_bytes = plan->workspace + hg_machine_workspace(machine);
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
    plan->workspace = plan->arena_bytes;
    place_machine(plan, plan->loop_machine);
    for (size_t s = 0; s < plan->n_steps; s++) {
        prepare_step(plan, &plan->steps[s]);
        place_machine(plan, plan->steps[s].machine);
    }
    if (!(plan->constant_slots = hg_region_alloc(&plan->memory, plan->n_slots, sizeof(char *))))
        return false;
    for (const hg_storage *storage = plan->storages; storage; storage = storage->next)
        if (storage->constant)
            plan->constant_slots[storage->slot] = storage->constant->tensor.data;
    return true;
}
