/* Compiles the terms of a scalar phase into accumulator code, which accumulator.h describes.
 *
 * Each term comes right after the argument that is ready last, if it can. So the longest chain of a
 * step stays in the accumulator, and the other arguments have had time to pass through memory. */
#include "accumulator.h"

/* Bundles are quicker if a step has more terms than this for each link of its longest chain. */
enum { WIDEST = 4 };

typedef struct {
    hg_assembly *assembly;
    const hg_node *nodes;
    size_t count;
    uint32_t phase;
    hg_accumulator_code *code;
    hg_accumulator_instruction *next; /* the instruction to be written */
    hg_loop inline_loops[2][HG_N_INLINE_OPERATIONS];
} assembling;

static const hg_term *term_of(const assembling *a, hg_node node)
{
    return &a->assembly->f->terms[node];
}

static hg_slot_allocation *slot_of(const assembling *a, hg_node node)
{
    return &a->assembly->allocations[node].in_record;
}

static bool is_carry(const assembling *a, hg_node node)
{
    return term_of(a, node)->operation == HG_OP_CARRY;
}

static bool is_in_phase(const assembling *a, hg_node node)
{
    return a->assembly->schedule.placements[node].phase == a->phase;
}

/* ---- When each term is ready ---- */

static uint32_t ready_at(const assembling *a, hg_node node)
{
    return is_in_phase(a, node) ? slot_of(a, node)->ready_at : 0;
}

static uint32_t rough_cycles(const hg_term *term)
{
    if (term->operation == HG_OP_CALL || term->operation == HG_OP_LOG)
        return 30;
    const bool is_lookup = term->operation == HG_OP_INDEX || term->operation == HG_OP_GATHER;
    return is_lookup || term->operation == HG_OP_DIVIDE || term->operation == HG_OP_SQRT ? 12 : 3;
}

static uint32_t one_link(const hg_term *term __attribute__((unused))) { return 1; }

/* Sets each term's `ready_at` in one step, given those of the carries. Returns the latest. */
static uint32_t time_step(const assembling *a, uint32_t (*duration)(const hg_term *term))
{
    uint32_t latest = 0;
    for (const hg_node *node = a->nodes; node < a->nodes + a->count; node++) {
        const hg_term *term = term_of(a, *node);
        if (is_carry(a, *node))
            continue;
        uint32_t start = 0;
        for (int i = 0; i < term->n_args; i++)
            start = (uint32_t)hg_max(start, ready_at(a, term->args[i]));
        slot_of(a, *node)->ready_at = start + duration(term);
        latest = (uint32_t)hg_max(latest, ready_at(a, *node));
    }
    return latest;
}

/* Times a later step, in which some carries are ready long before others. */
static void time_steady_step(const assembling *a)
{
    for (int step = 0; step < 3; step++) {
        for (const hg_node *node = a->nodes; node < a->nodes + a->count; node++)
            if (is_carry(a, *node))
                slot_of(a, *node)->ready_at = ready_at(a, term_of(a, *node)->args[0]);
        time_step(a, rough_cycles);
    }
}

static assembling for_phase(hg_assembly *assembly, const hg_node *nodes, size_t count)
{
    return (assembling){.assembly = assembly, .nodes = nodes, .count = count,
                        .phase = assembly->schedule.placements[nodes[0]].phase};
}

bool hg_suits_accumulator(hg_assembly *assembly, const hg_node *nodes, size_t count)
{
    const assembling a = for_phase(assembly, nodes, count);
    size_t most_slots = count, n_carries = 0;
    for (const hg_node *node = nodes; node < nodes + count; node++) {
        const hg_term *term = term_of(&a, *node);
        if (term->operation == HG_OP_SCATTER || hg_itemsize(term->dtype) > HG_SLOT_BYTES)
            return false;
        for (int i = 0; i < term->n_args; i++) {
            if (hg_itemsize(term_of(&a, term->args[i])->dtype) > HG_SLOT_BYTES)
                return false;
            most_slots += !is_in_phase(&a, term->args[i]);
        }
        n_carries += is_carry(&a, *node);
    }
    const size_t n_links = (size_t)hg_max(time_step(&a, one_link), 1);
    return most_slots <= HG_MOST_SLOTS && count - n_carries <= WIDEST * n_links;
}

/* ---- Slots ---- */

static void add_transfer(hg_transfers *list, int32_t slot, int32_t dtype, uint32_t source)
{
    list->entries[list->count++] = (hg_transfer){.slot = slot, .dtype = dtype, .source = source};
}

static int32_t new_slot(const assembling *a)
{
    return (a->code->record_bytes += HG_SLOT_BYTES) - HG_SLOT_BYTES;
}

/* Gives a slot to a term that has none in this phase. One from another phase is copied in. */
static void give_slot(const assembling *a, hg_node node)
{
    hg_allocation *own = &a->assembly->allocations[node];
    const int32_t dtype = term_of(a, node)->dtype;
    if (own->in_record.phase == a->phase || (is_carry(a, node) && is_in_phase(a, node)))
        return;
    own->in_record.phase = a->phase;
    own->in_record.offset = new_slot(a);
    if (a->assembly->schedule.placements[node].phase == 0)
        add_transfer(&a->code->uniforms, own->in_record.offset, dtype, own->reg);
    else if (!is_in_phase(a, node))
        add_transfer(&a->code->inputs, own->in_record.offset, dtype, (uint32_t)own->operand);
}

/* A carry is the previous record's slot of its next value. But that slot starts with the carry's
 * first value, so if another carry has it, or no instruction writes it, the carry takes a copy. */
static void give_slot_to_carry(const assembling *a, hg_node carry)
{
    const hg_node next = term_of(a, carry)->args[0];
    hg_slot_allocation *own = slot_of(a, carry), *theirs = slot_of(a, next);
    own->needs_copy = !is_in_phase(a, next) || is_carry(a, next) || theirs->is_carried;
    own->offset = own->needs_copy ? new_slot(a) : theirs->offset;
    theirs->is_carried = true;
    if (carry == a->assembly->f->goes_on)
        a->code->goes_on = own->offset;
    add_transfer(&a->code->carries, own->offset, term_of(a, carry)->dtype,
                 a->assembly->allocations[carry].carry_reg);
}

/* Where a step reads a term. */
static int32_t offset_of(const assembling *a, hg_node node)
{
    const bool is_in_previous = is_carry(a, node) && is_in_phase(a, node);
    return slot_of(a, node)->offset - (is_in_previous ? a->code->record_bytes : 0);
}

static void give_slots(const assembling *a)
{
    const hg_node *const end = a->nodes + a->count;
    for (const hg_node *node = a->nodes; node < end; node++) {
        give_slot(a, *node);
        for (int i = 0; i < term_of(a, *node)->n_args; i++)
            give_slot(a, term_of(a, *node)->args[i]);
    }
    for (const hg_node *node = a->nodes; node < end; node++)
        if (is_carry(a, *node))
            give_slot_to_carry(a, *node);
    for (const hg_node *node = a->nodes; node < end; node++)
        if (a->assembly->schedule.placements[*node].outer_uses)
            add_transfer(&a->code->outputs, offset_of(a, *node), term_of(a, *node)->dtype,
                         (uint32_t)a->assembly->allocations[*node].operand);
}

/* ---- Instructions ---- */

static void emit_copy(assembling *a, hg_node from, int32_t to)
{
    *a->next++ = (hg_accumulator_instruction){
        .handler = hg_copy_slot, .slots = {offset_of(a, from), to}, .n_args = 1};
}

/* Emits the arguments of a term that are still to come, in the end the one that is ready last, and
 * then the term. */
static void emit(assembling *a, hg_node node)
{
    const hg_term *term = term_of(a, node);
    if (!is_in_phase(a, node) || is_carry(a, node) || slot_of(a, node)->is_emitted)
        return;
    slot_of(a, node)->is_emitted = true;
    int latest = 0;
    for (int i = 1; i < term->n_args; i++)
        latest = ready_at(a, term->args[i]) > ready_at(a, term->args[latest]) ? i : latest;
    for (int i = 1; i <= term->n_args; i++)
        emit(a, term->args[(latest + i) % term->n_args]);
    if (term->operation == HG_OP_COPY) {
        emit_copy(a, term->args[0], offset_of(a, node));
        return;
    }
    hg_accumulator_instruction *it = a->next++;
    *it = (hg_accumulator_instruction){.n_args = term->n_args};
    if (term->operation == HG_OP_INDEX) {
        it->handler = hg_index_slot;
        it->axis = term->axis;
    } else if (term->operation == HG_OP_GATHER) {
        it->handler = hg_gather_slot;
        it->table = (hg_address){.base = term->stream, .offset = term->access.offset};
    } else {
        it->loop = hg_loop_of(a->assembly->f, term);
        it->data = term->kernel ? term->kernel->data : NULL;
    }
    for (int i = 0; i <= term->n_args; i++) {
        const hg_node operand = i < term->n_args ? term->args[i] : node;
        it->slots[i] = offset_of(a, operand);
        it->items[i] = hg_itemsize(term_of(a, operand)->dtype);
        it->is_bool[i] = term_of(a, operand)->dtype == HG_BOOL;
    }
}

/* The term that is ready last among those that are still to be emitted, or 0. */
static hg_node latest_left(const assembling *a)
{
    hg_node latest = 0;
    for (const hg_node *node = a->nodes; node < a->nodes + a->count; node++)
        if (!is_carry(a, *node) && !slot_of(a, *node)->is_emitted &&
            ready_at(a, *node) >= ready_at(a, latest))
            latest = *node;
    return latest;
}

/* `held` is the offset of the slot whose value is in the accumulator. */
static hg_handler handler_for(const assembling *a, const hg_accumulator_instruction *it,
                              int32_t held)
{
    int variant = HG_MAX_OPERANDS - 1;
    bool has_bools = it->is_bool[it->n_args];
    for (int i = 0; i < it->n_args; i++) {
        variant = it->slots[i] == held ? i : variant;
        has_bools |= it->is_bool[i];
    }
    for (int is_double = 0; is_double < 2; is_double++)
        for (int k = 0; k < HG_N_INLINE_OPERATIONS; k++)
            if (a->inline_loops[is_double][k] == it->loop)
                return hg_inline_operations[k].handlers[is_double][variant];
    if (it->loop == hg_count_ties.loop)
        return hg_count_ties_in_slots;
    const intptr_t item = it->items[it->n_args];
    if (has_bools || item < (intptr_t)sizeof(float))
        return hg_call_on_any;
    return item == sizeof(double) ? hg_call_on_doubles : hg_call_on_floats;
}

static void choose_handlers(assembling *a)
{
    for (int k = 0; k < HG_N_INLINE_OPERATIONS; k++) {
        a->inline_loops[0][k] = hg_vector_loop(hg_inline_operations[k].name, HG_FLOAT32);
        a->inline_loops[1][k] = hg_vector_loop(hg_inline_operations[k].name, HG_FLOAT64);
    }
    a->code->last_slot = a->next[-1].slots[a->next[-1].n_args];
    int32_t held = a->code->last_slot - a->code->record_bytes;
    for (hg_accumulator_instruction *it = a->code->instructions; it < a->next; it++) {
        if (!it->handler)
            it->handler = handler_for(a, it, held);
        held = it->slots[it->n_args];
    }
    a->next->handler = hg_end_of_step;
}

hg_accumulator_code *hg_assemble_accumulator_code(hg_assembly *assembly, const hg_node *nodes,
                                                  size_t count)
{
    assembling a = for_phase(assembly, nodes, count);
    hg_region **memory = assembly->memory;
    hg_accumulator_code *code = a.code = hg_region_alloc(memory, 1, sizeof *code);
    const size_t most_args = HG_MAX_KERNEL_INPUTS * count;
    if (!code || !(code->instructions = hg_region_alloc(memory, count + 1, sizeof *a.next)) ||
        !(code->uniforms.entries = hg_region_alloc(memory, most_args, sizeof(hg_transfer))) ||
        !(code->inputs.entries = hg_region_alloc(memory, most_args, sizeof(hg_transfer))) ||
        !(code->carries.entries = hg_region_alloc(memory, count, sizeof(hg_transfer))) ||
        !(code->outputs.entries = hg_region_alloc(memory, count, sizeof(hg_transfer))))
        return NULL;
    a.next = code->instructions;
    give_slots(&a);
    time_steady_step(&a);
    for (hg_node node; (node = latest_left(&a));)
        emit(&a, node);
    for (const hg_node *node = nodes; node < nodes + count; node++)
        if (slot_of(&a, *node)->needs_copy)
            emit_copy(&a, term_of(&a, *node)->args[0], slot_of(&a, *node)->offset);
    choose_handlers(&a);
    return code;
}
