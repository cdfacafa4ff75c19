/* Compiles a scheduled formula into a machine: emits the vector instructions, allocates their
 * registers, and lays out the workspace. instructions.h describes the result. */
#include "accumulator.h"

#include <string.h>

enum { ALIGNMENT = 64 };
/* Registers should stay in the nearest caches, and calls be long enough to be worth making. */
enum { REGISTER_FILE_BYTES = 1 << 15, FEWEST_LANES = 64, MOST_REGISTER_BYTES = 4096 };

/* Twins are two calls on one argument that one loop computes together; see simd/vector.h. */
typedef struct {
    hg_node twin;  /* the later call that this one computes too, or 0 */
    bool is_twin;  /* an earlier call computes it */
    hg_node last_call, previous_call; /* the list of the calls that have a term as sole argument */
} pairing;

typedef struct {
    hg_assembly shared;
    pairing *pairings;          /* for each term */
    const int64_t **strides;    /* the machine's copy of each stream's strides */
    const hg_box **boxes;       /* the machine's copy of each stream's box, if it has one */
    int32_t *shared_operands;   /* for each vector register: the operand that its values share */
    int32_t *operand_registers; /* for each operand: its vector register, or NO_REGISTER */
    int32_t *free_registers;    /* a stack of the vector registers that hold no live value */
    size_t n_free_registers;
    int32_t n_registers;
    int64_t widest; /* the largest itemsize that a vector register holds */
} assembly;

/* ---- Operands and vector registers ---- */

enum { NO_REGISTER = -1 };

static int32_t new_operand(assembly *a, hg_node node, int32_t vector_reg)
{
    hg_machine *machine = a->shared.machine;
    hg_allocation *own = &a->shared.allocations[node];
    machine->operand_offsets[machine->n_operands] = own->reg;
    a->operand_registers[machine->n_operands] = vector_reg;
    own->has_operand = true;
    return own->operand = (int32_t)machine->n_operands++;
}

/* Gives a term a vector register, and returns its operand. The terms that take turns in a register
 * share one operand, except for terms that may point their operand into a stream. */
static int32_t give_register(assembly *a, hg_node node, bool may_point)
{
    hg_allocation *own = &a->shared.allocations[node];
    const int64_t item = hg_itemsize(hg_dtype_of(a->shared.f, node));
    a->widest = hg_max(item, a->widest);
    if (a->n_free_registers == 0) {
        a->shared_operands[a->n_registers] = HG_NO_OPERAND;
        a->free_registers[a->n_free_registers++] = a->n_registers++;
    }
    own->vector_reg = a->free_registers[--a->n_free_registers];
    int32_t *shared = &a->shared_operands[own->vector_reg];
    if (may_point)
        return new_operand(a, node, own->vector_reg);
    if (*shared == HG_NO_OPERAND)
        *shared = new_operand(a, node, own->vector_reg);
    own->has_operand = true;
    return own->operand = *shared;
}

static bool is_uniform(const assembly *a, hg_node node)
{
    return a->shared.schedule.placements[node].phase == 0;
}

static int32_t operand_of(assembly *a, hg_node node)
{
    const hg_allocation *own = &a->shared.allocations[node];
    return own->has_operand ? own->operand : new_operand(a, node, NO_REGISTER);
}

static intptr_t step_of(const assembly *a, hg_node node)
{
    return is_uniform(a, node) ? 0 : hg_itemsize(hg_dtype_of(a->shared.f, node));
}

static void release_arguments(assembly *a, hg_node user)
{
    const hg_term *term = &a->shared.f->terms[user];
    hg_placement *placements = a->shared.schedule.placements;
    for (int i = 0; i < term->n_args; i++) {
        const hg_node arg = term->args[i];
        if (!is_uniform(a, arg) && !hg_is_inner_use(&placements[arg], &placements[user]) &&
            --placements[arg].outer_uses == 0)
            a->free_registers[a->n_free_registers++] = a->shared.allocations[arg].vector_reg;
    }
}

/* ---- Instructions ---- */

static hg_vector_instruction *add(assembly *a, hg_vector_kind kind, int32_t dtype)
{
    hg_machine *machine = a->shared.machine;
    hg_vector_instruction *it = &machine->instructions[machine->n_instructions++];
    it->kind = kind;
    it->dtype = dtype;
    return it;
}

static void set_stream(assembly *a, hg_vector_instruction *it, const hg_term *term)
{
    it->base = term->stream;
    it->offset = term->access.offset;
    it->strides = a->strides[term->stream];
}

static void set_details(assembly *a, hg_vector_instruction *it, hg_node node)
{
    hg_formula *f = a->shared.f;
    const hg_term *term = &f->terms[node];
    const hg_node store = a->shared.allocations[node].store;
    if (term->stream)
        set_stream(a, it, term);
    it->data = term->kernel ? term->kernel->data : NULL;
    if (it->kind == HG_VECTOR_CALL) {
        it->loop = hg_loop_of(f, term);
        it->may_point = store != 0;
        if (store)
            set_stream(a, it, &f->terms[store]);
    } else if (it->kind == HG_VECTOR_LOAD) {
        it->may_point = !f->streams[term->stream].is_overwritten;
    } else if (it->kind == HG_VECTOR_STORE_ADD) {
        it->loop = hg_vector_loop("add", term->dtype);
    } else if (it->kind == HG_VECTOR_PATCH) {
        it->may_point = true;
        it->as.patch.box = a->boxes[term->stream];
        if (term->kernel)
            it->loop = hg_is_real(term->dtype) ? hg_vector_loop("add", term->dtype)
                                               : hg_loop_with_any_steps;
        it->data = (void *)term->kernel;
    } else if (it->kind == HG_VECTOR_INDEX) {
        it->as.axis = term->axis;
    } else if (it->kind == HG_VECTOR_REDUCE && f->streams[term->stream].varies) {
        it->kind = HG_VECTOR_REDUCE_ROWS;
        it->as.total.how = hg_reduction_of(term);
        a->shared.machine->reduces_rows = true;
    } else if (it->kind == HG_VECTOR_REDUCE) {
        it->as.total.how = hg_reduction_of(term);
        it->as.total.reg = hg_new_scalar_register(&a->shared, term->dtype);
        it->as.total.adds = term->access.adds;
        a->shared.machine->n_totals++;
    }
}

static void find_twins(assembly *a)
{
    const hg_schedule *schedule = &a->shared.schedule;
    const hg_term *terms = a->shared.f->terms;
    pairing *pairings = a->pairings;
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_node node = schedule->order[k], arg = terms[node].args[0];
        if (terms[node].operation != HG_OP_CALL || terms[node].n_args != 1 ||
            !hg_is_vector_phase(schedule->placements[node].phase) || is_uniform(a, arg))
            continue;
        hg_node first = pairings[arg].last_call;
        while (first &&
               (pairings[first].twin || !hg_twins_loop(terms[first].kernel, terms[node].kernel)))
            first = pairings[first].previous_call;
        if (first) {
            pairings[first].twin = node;
            pairings[node].is_twin = true;
        } else {
            pairings[node].previous_call = pairings[arg].last_call;
            pairings[arg].last_call = node;
        }
    }
}

/* Makes a call compute its twin too. The argument must still have its register, which the second
 * result must not share. */
static void add_twin(assembly *a, hg_vector_instruction *it, hg_node node)
{
    const hg_term *terms = a->shared.f->terms;
    const hg_node twin = a->pairings[node].twin;
    it->loop = hg_twins_loop(terms[node].kernel, terms[twin].kernel);
    it->operands[2] = give_register(a, twin, false);
    it->steps[2] = step_of(a, twin);
    release_arguments(a, twin);
}

static void assemble_term(assembly *a, hg_node node)
{
    /* All other operations are calls. */
    static const hg_vector_kind kinds[HG_OP_COUNT] = {
        [HG_OP_LOAD] = HG_VECTOR_LOAD,     [HG_OP_INDEX] = HG_VECTOR_INDEX,
        [HG_OP_GATHER] = HG_VECTOR_GATHER, [HG_OP_STORE] = HG_VECTOR_STORE,
        [HG_OP_REDUCE] = HG_VECTOR_REDUCE, [HG_OP_STORE_ADD] = HG_VECTOR_STORE_ADD,
        [HG_OP_PATCH] = HG_VECTOR_PATCH,   [HG_OP_PRECONDITION] = HG_VECTOR_PRECONDITION,
    };
    const hg_term *term = &a->shared.f->terms[node];
    hg_vector_instruction *it = add(a, kinds[term->operation], term->dtype);
    /* A call or a patch may write its result over an argument, if their itemsizes agree. */
    bool may_overwrite = it->kind == HG_VECTOR_CALL || it->kind == HG_VECTOR_PATCH;
    it->n_args = term->n_args;
    for (int i = 0; i < term->n_args; i++) {
        it->operands[i] = operand_of(a, term->args[i]);
        it->steps[i] = step_of(a, term->args[i]);
        may_overwrite &=
            it->steps[i] == 0 || hg_dtype_of(a->shared.f, term->args[i]) == term->dtype;
    }
    set_details(a, it, node);
    if (a->pairings[node].twin)
        add_twin(a, it, node);
    if (may_overwrite)
        release_arguments(a, node);
    if (!hg_is_sink(term)) {
        it->operands[term->n_args] = give_register(a, node, it->may_point);
        it->steps[term->n_args] = step_of(a, node);
    }
    if (!may_overwrite)
        release_arguments(a, node);
    const hg_allocation *allocations = a->shared.allocations;
    if (it->kind == HG_VECTOR_PATCH && term->n_args > 0 && !is_uniform(a, term->args[0]))
        it->as.patch.takes_over =
            allocations[term->args[0]].vector_reg == allocations[node].vector_reg;
}

static int32_t operand_or_none(const assembly *a, hg_node node)
{
    const hg_allocation *own = &a->shared.allocations[node];
    return own->has_operand ? own->operand : HG_NO_OPERAND;
}

/* The first node is the recurrence's carry, and each later one reads the one before. */
static bool assemble_simple_recurrence(assembly *a, const hg_node *nodes, size_t count)
{
    const hg_term *terms = a->shared.f->terms;
    hg_vector_instruction *it = add(a, HG_VECTOR_RECURRENCE, terms[nodes[0]].dtype);
    hg_recurrence_op *ops = hg_region_alloc(a->shared.memory, count - 1, sizeof *ops);
    if (!ops)
        return false;
    it->operands[0] = operand_or_none(a, nodes[0]);
    it->as.recurrence.reg = a->shared.allocations[nodes[0]].carry_reg;
    it->as.recurrence.n_ops = (uint32_t)count - 1;
    it->as.recurrence.ops = ops;
    for (size_t k = 1; k < count; k++) {
        const hg_term *term = &terms[nodes[k]];
        const bool is_second = term->args[1] == nodes[k - 1];
        const hg_node other = term->args[is_second ? 0 : 1];
        ops[k - 1] = (hg_recurrence_op){.operation = term->operation,
                                        .is_second = is_second,
                                        .operand = operand_of(a, other),
                                        .result = operand_or_none(a, nodes[k]),
                                        .step = step_of(a, other)};
    }
    return true;
}

static bool assemble_steps(assembly *a, const hg_node *nodes, size_t count)
{
    if (!hg_suits_accumulator(&a->shared, nodes, count))
        return hg_assemble_scalars(&a->shared, nodes, count, &add(a, HG_VECTOR_STEPS, 0)->as.steps);
    const hg_accumulator_code *code = hg_assemble_accumulator_code(&a->shared, nodes, count);
    add(a, HG_VECTOR_NARROW_STEPS, 0)->as.narrow_steps = code;
    return code != NULL;
}

/* Assembles a simple recurrence, or a whole phase that goes step by step. */
static bool assemble_recurrence(assembly *a, const hg_node *nodes, size_t count)
{
    const hg_placement *placements = a->shared.schedule.placements;
    for (size_t k = 0; k < count; k++)
        if (placements[nodes[k]].outer_uses)
            give_register(a, nodes[k], false);
    const bool done = placements[nodes[0]].recurrence ? assemble_simple_recurrence(a, nodes, count)
                                                      : assemble_steps(a, nodes, count);
    for (size_t k = 0; k < count; k++)
        release_arguments(a, nodes[k]);
    return done;
}

/* The number of terms from `start` on that are assembled together: a scalar phase, a simple
 * recurrence, or else one term. */
static size_t length_of_unit(const hg_schedule *schedule, size_t start)
{
    const hg_placement *first = &schedule->placements[schedule->order[start]];
    size_t end = start + 1;
    while (end < schedule->count &&
           hg_is_inner_use(&schedule->placements[schedule->order[end]], first))
        end++;
    return end - start;
}

static bool assemble_all(assembly *a)
{
    const hg_schedule *schedule = &a->shared.schedule;
    a->shared_operands = hg_region_alloc(&a->shared.scratch, schedule->count, sizeof(int32_t));
    a->operand_registers = hg_region_alloc(&a->shared.scratch, schedule->count, sizeof(int32_t));
    a->pairings = hg_region_alloc(&a->shared.scratch, a->shared.f->n_terms, sizeof(pairing));
    bool done = a->shared_operands && a->operand_registers && a->pairings;
    if (done)
        find_twins(a);
    for (size_t start = 0, count; done && start < schedule->count; start += count) {
        const hg_node *nodes = schedule->order + start;
        const hg_placement *placement = &schedule->placements[nodes[0]];
        count = length_of_unit(schedule, start);
        if (placement->phase == 0)
            done = hg_assemble_scalars(&a->shared, nodes, count, &a->shared.machine->prologue);
        else if (placement->recurrence || !hg_is_vector_phase(placement->phase))
            done = assemble_recurrence(a, nodes, count);
        else if (!a->pairings[nodes[0]].is_twin)
            assemble_term(a, nodes[0]);
    }
    return done &&
           hg_assemble_carries(&a->shared, HG_SCALAR_LOAD, &a->shared.machine->load_carries) &&
           hg_assemble_carries(&a->shared, HG_SCALAR_STORE, &a->shared.machine->store_carries);
}

/* ---- Constants, streams and the workspace ---- */

static void add_constant(hg_assembly *a, hg_node node)
{
    const hg_term *term = &a->f->terms[node];
    const int64_t item = hg_itemsize(term->dtype);
    a->allocations[node].reg = hg_new_scalar_register(a, term->dtype);
    for (int64_t k = 0; k < a->machine->width; k++)
        memcpy(a->machine->constants + a->allocations[node].reg + k * item, term->constant.bits,
               item);
}

/* Gives constants and carries their scalar registers, which they keep for the whole run. Also finds
 * the results that can be computed straight into the memory that they are stored to. */
static bool allocate_fixed_registers(hg_assembly *a)
{
    const hg_formula *f = a->f;
    const hg_schedule *schedule = &a->schedule;
    size_t n_constants = sizeof a->identities / (sizeof(hg_node)); /* these come first */
    size_t n_varying = 0;
    for (size_t k = 0; k < schedule->count; k++) {
        n_constants += f->terms[schedule->order[k]].operation == HG_OP_CONSTANT;
        n_varying += schedule->placements[schedule->order[k]].phase > 0;
    }
    a->machine->constants =
        hg_region_alloc(a->memory, n_constants * a->machine->width, HG_MAX_ITEMSIZE);
    a->machine->instructions = hg_region_alloc(a->memory, n_varying, sizeof(hg_vector_instruction));
    a->machine->operand_offsets =
        hg_region_alloc(a->memory, n_varying ? schedule->count : 0, sizeof(int64_t));
    if (!a->machine->constants || !a->machine->instructions || !a->machine->operand_offsets)
        return false;
    for (int i = 0; i < 2; i++) {
        add_constant(a, a->identities[i].one);
        add_constant(a, a->identities[i].minus_one);
        add_constant(a, a->identities[i].minus_zero);
    }
    /* In the order in which they were made, the elements of one array lie side by side. */
    for (hg_node node = 1; node < f->n_terms; node++) {
        const hg_placement *own = &schedule->placements[node];
        if (f->terms[node].operation == HG_OP_CONSTANT && (own->inner_uses || own->outer_uses))
            add_constant(a, node);
    }
    a->machine->constant_bytes = a->machine->scalar_bytes;
    for (hg_node node = 1; node < f->n_terms; node++)
        if (f->terms[node].operation == HG_OP_CARRY)
            a->allocations[node].reg = a->allocations[node].carry_reg =
                hg_new_scalar_register(a, f->terms[node].dtype);
    a->machine->can_stop = f->terms[f->goes_on].operation == HG_OP_CARRY;
    a->machine->goes_on = a->allocations[f->goes_on].carry_reg;
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_node node = schedule->order[k];
        const hg_term *term = &f->terms[node];
        const hg_stream *stream = &f->streams[term->stream];
        if (term->operation == HG_OP_STORE && !stream->is_overwritten &&
            (f->is_loop || stream->strides[HG_COLUMNS] == hg_itemsize(term->dtype)))
            a->allocations[term->args[0]].store = node;
        a->machine->may_decline |=
            term->operation == HG_OP_PRECONDITION || term->operation == HG_OP_INDEX;
    }
    return true;
}

static bool copy_streams(assembly *a)
{
    const hg_formula *f = a->shared.f;
    const bool has_lanes = f->is_loop || f->dims[HG_COLUMNS] > 1;
    int64_t (*strides)[HG_SPACE_RANK] =
        hg_region_alloc(a->shared.memory, has_lanes ? f->n_streams : 0, sizeof *strides);
    void **owners = hg_region_alloc(a->shared.memory, f->n_streams, sizeof *owners);
    for (size_t s = 0; strides && owners && s < f->n_streams; s++) {
        owners[s] = f->streams[s].owner;
        if (has_lanes)
            a->strides[s] = memcpy(strides[s], f->streams[s].strides, sizeof *strides);
        if (f->streams[s].has_box) {
            hg_box *box = hg_region_alloc(a->shared.memory, 1, sizeof *box);
            if (!box)
                return false;
            a->boxes[s] = memcpy(box, &f->streams[s].box, sizeof *box);
        }
    }
    a->shared.machine->owners = owners;
    return owners && strides;
}

/* Finds the machine's `pitch`, with which a stencil's slices are read in place, many rows at
 * once. */
static int64_t common_pitch(const hg_machine *machine)
{
    const int64_t columns = machine->dims[HG_COLUMNS];
    int64_t pitch = 0;
    for (size_t k = 0; k < machine->n_instructions; k++) {
        const hg_vector_instruction *it = &machine->instructions[k];
        const int64_t item = hg_itemsize(it->dtype);
        if (it->kind == HG_VECTOR_PATCH) /* a patch would leave the gaps between rows undefined */
            return 0;
        if (it->kind != HG_VECTOR_LOAD)
            continue;
        const int64_t down = it->strides[HG_ROWS], across = it->strides[HG_COLUMNS];
        pitch = pitch ? pitch : down / item;
        if (!it->may_point || across != item || down != pitch * item)
            return 0;
    }
    const bool looks_at_all_lanes = machine->may_decline || machine->n_totals > 0;
    const bool gaps_are_small = pitch >= columns && pitch <= columns * 3 / 2;
    return !looks_at_all_lanes && machine->dims[HG_ROWS] > 1 && gaps_are_small ? pitch : 0;
}

/* Whether a chunk should take several rows without gaps. That saves calls, but a slice or a
 * broadcast must then be copied to a register, where a single row is read in place. */
static bool gains_from_whole_rows(const hg_machine *machine)
{
    enum { COPIED_IN_A_CALLS_TIME = 48 /* elements */ };
    const int64_t columns = machine->dims[HG_COLUMNS];
    int64_t n_copies = 0;
    for (size_t k = 0; k < machine->n_instructions; k++) {
        const hg_vector_instruction *it = &machine->instructions[k];
        const int64_t item = hg_itemsize(it->dtype);
        n_copies += it->may_point && it->strides[HG_COLUMNS] == item &&
                    it->strides[HG_ROWS] != columns * item;
    }
    return machine->dims[HG_ROWS] > 1 &&
           n_copies * (COPIED_IN_A_CALLS_TIME + columns) <
               (int64_t)machine->n_instructions * COPIED_IN_A_CALLS_TIME;
}

static void lay_out_workspace(const assembly *a)
{
    hg_machine *machine = a->shared.machine;
    const int64_t lanes_that_fit = REGISTER_FILE_BYTES / (a->n_registers + 1) / a->widest;
    const int64_t lanes = hg_min(hg_max(lanes_that_fit / FEWEST_LANES, 1) * FEWEST_LANES,
                                 MOST_REGISTER_BYTES / a->widest);
    machine->pitch = common_pitch(machine);
    if (!machine->pitch && gains_from_whole_rows(machine))
        machine->pitch = machine->dims[HG_COLUMNS];
    int64_t points = machine->pitch ? machine->pitch : machine->dims[HG_COLUMNS];
    for (int axis = 0; axis < HG_COLUMNS; axis++)
        points *= machine->dims[axis];
    /* A few more lanes are cheaper than a second chunk for the few points that are left. */
    machine->lanes = a->shared.f->is_loop || points > lanes + lanes / 4 ? lanes : points;
    /* With an odd number of cache lines, registers do not share the same few cache sets. */
    const int64_t stride = hg_round_up(machine->lanes * a->widest, ALIGNMENT) | ALIGNMENT;
    const int64_t start = hg_round_up(
        machine->scalar_bytes + machine->n_operands * (int64_t)sizeof(char *), ALIGNMENT);
    for (int64_t operand = 0; operand < machine->n_operands; operand++)
        if (a->operand_registers[operand] != NO_REGISTER)
            machine->operand_offsets[operand] = start + a->operand_registers[operand] * stride;
    machine->workspace_bytes = start + a->n_registers * stride;
}

static bool assemble(assembly *a)
{
    hg_assembly *shared = &a->shared;
    hg_formula *f = shared->f;
    for (int i = 0; i < 2; i++) {
        const int32_t dtype = i ? HG_FLOAT64 : HG_FLOAT32;
        shared->identities[i].one = hg_number(f, dtype, 1);
        shared->identities[i].minus_one = hg_number(f, dtype, -1);
        shared->identities[i].minus_zero = hg_number(f, dtype, -0.0);
    }
    hg_region **scratch = &shared->scratch;
    if (!hg_schedule_formula(f, scratch, &shared->schedule) ||
        !(shared->machine = hg_region_alloc(shared->memory, 1, sizeof(hg_machine))) ||
        !(shared->allocations = hg_region_alloc(scratch, f->n_terms, sizeof(hg_allocation))) ||
        !(shared->free_scalars = hg_region_alloc(scratch, f->n_terms, sizeof(uint32_t))) ||
        !(a->free_registers = hg_region_alloc(scratch, f->n_terms, sizeof(int32_t))) ||
        !(a->boxes = hg_region_alloc(scratch, f->n_streams, sizeof *a->boxes)) ||
        !(a->strides = hg_region_alloc(scratch, f->n_streams, sizeof *a->strides)))
        return false;
    for (size_t node = 0; node < f->n_terms; node++)
        shared->allocations[node].local_phase = HG_NO_PHASE;
    memcpy(shared->machine->dims, f->dims, sizeof f->dims);
    shared->machine->width = shared->schedule.width;
    shared->machine->reach = f->reach;
    if (!copy_streams(a) || !allocate_fixed_registers(shared) || !assemble_all(a))
        return false;
    lay_out_workspace(a);
    return true;
}

hg_machine *hg_machine_new(hg_formula *f, hg_region **memory)
{
    assembly a = {.shared = {.f = f, .memory = memory}, .widest = sizeof(float)};
    const bool done = assemble(&a);
    hg_region_free(a.shared.scratch);
    return done ? a.shared.machine : NULL;
}

static void link_scalars(const hg_machine *machine, const hg_scalar_code *code,
                         hg_address (*address_of)(const void *owner))
{
    hg_scalar_instruction *it = code->instructions;
    for (size_t r = 0; r < code->n_bundles; r++) {
        const hg_bundle *bundle = &code->bundles[r];
        for (uint32_t k = 0; bundle->kind >= HG_SCALAR_LOAD && k < bundle->count; k++) {
            const hg_address address = address_of(machine->owners[it[k].a]);
            it[k].a = (uint32_t)address.base;
            it[k].offset += address.offset;
        }
        it += bundle->count;
    }
}

static void link_gathers(const hg_machine *machine, const hg_accumulator_code *code,
                         hg_address (*address_of)(const void *owner))
{
    for (hg_accumulator_instruction *it = code->instructions; it->handler != hg_end_of_step; it++) {
        if (it->handler != hg_gather_slot)
            continue;
        const hg_address address = address_of(machine->owners[it->table.base]);
        it->table = (hg_address){address.base, address.offset + it->table.offset};
    }
}

void hg_machine_link(hg_machine *machine, hg_address (*address_of)(const void *owner))
{
    link_scalars(machine, &machine->prologue, address_of);
    link_scalars(machine, &machine->load_carries, address_of);
    link_scalars(machine, &machine->store_carries, address_of);
    for (size_t k = 0; k < machine->n_instructions; k++) {
        hg_vector_instruction *it = &machine->instructions[k];
        if (it->kind == HG_VECTOR_STEPS)
            link_scalars(machine, &it->as.steps, address_of);
        if (it->kind == HG_VECTOR_NARROW_STEPS)
            link_gathers(machine, it->as.narrow_steps, address_of);
        if (it->strides) {
            const hg_address address = address_of(machine->owners[it->base]);
            it->base = address.base;
            it->offset += address.offset;
        }
    }
}

int64_t hg_machine_workspace(const hg_machine *machine) { return machine->workspace_bytes; }

bool hg_machine_may_decline(const hg_machine *machine) { return machine->may_decline; }

bool hg_machine_can_stop(const hg_machine *machine) { return machine->can_stop; }
