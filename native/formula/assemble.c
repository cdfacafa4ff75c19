/* Turns a formula into a machine: lane instructions, their registers, and the workspace. */
#include "code.h"

#include <string.h>

enum { ALIGNMENT = 64 };
/* Registers should stay in the nearest caches, and calls be long enough to be worth making. */
enum { REGISTER_FILE_BYTES = 1 << 15, FEWEST_LANES = 64, MOST_REGISTER_BYTES = 4096 };

typedef struct {
    hg_assembly shared;
    const int64_t **strides; /* for each stream */
    int32_t *shared_places;  /* for each register */
    int32_t *free_registers;
    size_t n_free_registers;
    int32_t n_registers;
    int64_t widest; /* item that a register holds */
} assembly;

/* ---- Places ----
 * Until the registers have their size, a home is a cell's offset, or -1 less a register's index. */

static int64_t register_home(int32_t index) { return -1 - index; }
static int64_t register_at(int64_t home) { return -1 - home; }

static int32_t new_place(assembly *a, hg_node node, int64_t home)
{
    hg_machine *machine = a->shared.machine;
    hg_allocation *own = &a->shared.allocations[node];
    machine->homes[machine->n_places] = home;
    own->has_place = true;
    return own->place = (int32_t)machine->n_places++;
}

/* Each register has a place, which its values share unless they may point elsewhere. */
static int32_t give_register(assembly *a, hg_node node, bool may_point)
{
    hg_allocation *own = &a->shared.allocations[node];
    const int64_t item = hg_itemsize(hg_dtype_of(a->shared.f, node));
    a->widest = hg_max(item, a->widest);
    if (a->n_free_registers == 0) {
        a->shared_places[a->n_registers] = HG_NO_PLACE;
        a->free_registers[a->n_free_registers++] = a->n_registers++;
    }
    own->lane_register = a->free_registers[--a->n_free_registers];
    int32_t *shared = &a->shared_places[own->lane_register];
    if (may_point)
        return new_place(a, node, register_home(own->lane_register));
    if (*shared == HG_NO_PLACE)
        *shared = new_place(a, node, register_home(own->lane_register));
    own->has_place = true;
    return own->place = *shared;
}

static bool is_uniform(const assembly *a, hg_node node)
{
    return a->shared.schedule.timings[node].phase == 0;
}

static int32_t place_of(assembly *a, hg_node node)
{
    const hg_allocation *own = &a->shared.allocations[node];
    return own->has_place ? own->place : new_place(a, node, own->cell);
}

static intptr_t step_of(const assembly *a, hg_node node)
{
    return is_uniform(a, node) ? 0 : hg_itemsize(hg_dtype_of(a->shared.f, node));
}

static void release_arguments(assembly *a, hg_node user)
{
    const hg_term *term = &a->shared.f->terms[user];
    hg_timing *timings = a->shared.schedule.timings;
    for (int i = 0; i < term->n_args; i++) {
        const hg_node arg = term->args[i];
        if (!is_uniform(a, arg) && !hg_is_inner_use(&timings[arg], &timings[user]) &&
            --timings[arg].outer_uses == 0)
            a->free_registers[a->n_free_registers++] = a->shared.allocations[arg].lane_register;
    }
}

/* ---- Instructions ---- */

static hg_lane_instruction *add(assembly *a, hg_lane_kind kind, int32_t dtype)
{
    hg_machine *machine = a->shared.machine;
    hg_lane_instruction *it = &machine->instructions[machine->n_instructions++];
    it->kind = kind;
    it->dtype = dtype;
    return it;
}

static void set_stream(assembly *a, hg_lane_instruction *it, const hg_term *term)
{
    it->base = term->stream;
    it->offset = term->cell.offset;
    it->strides = a->strides[term->stream];
}

static void set_details(assembly *a, hg_lane_instruction *it, hg_node node)
{
    hg_formula *f = a->shared.f;
    const hg_term *term = &f->terms[node];
    const hg_node store = a->shared.allocations[node].store;
    if (term->stream)
        set_stream(a, it, term);
    it->data = term->kernel ? term->kernel->data : NULL;
    if (it->kind == HG_LANE_CALL) {
        it->loop = hg_loop_of(f, term);
        it->may_point = store != 0;
        if (store)
            set_stream(a, it, &f->terms[store]);
    } else if (it->kind == HG_LANE_LOAD) {
        it->may_point = !f->streams[term->stream].is_overwritten;
    } else if (it->kind == HG_LANE_STORE_ADD) {
        it->loop = hg_vector_loop("add", term->dtype);
    } else if (it->kind == HG_LANE_SHIFT) {
        it->as.axis = term->axis;
    } else if (it->kind == HG_LANE_REDUCE && f->streams[term->stream].varies) {
        it->kind = HG_LANE_REDUCE_ROWS;
        it->as.total.how = hg_reduction_of(term);
        a->shared.machine->reduces_rows = true;
    } else if (it->kind == HG_LANE_REDUCE) {
        it->as.total.how = hg_reduction_of(term);
        it->as.total.cell = hg_new_cell(&a->shared, term->dtype);
        it->as.total.adds = term->cell.adds;
        a->shared.machine->n_totals++;
    }
}

static void assemble_term(assembly *a, hg_node node)
{
    /* All other operations are calls. */
    static const hg_lane_kind kinds[HG_OP_COUNT] = {
        [HG_OP_LOAD] = HG_LANE_LOAD,     [HG_OP_SHIFT] = HG_LANE_SHIFT,
        [HG_OP_GATHER] = HG_LANE_GATHER, [HG_OP_STORE] = HG_LANE_STORE,
        [HG_OP_REDUCE] = HG_LANE_REDUCE, [HG_OP_STORE_ADD] = HG_LANE_STORE_ADD,
        [HG_OP_GUARD] = HG_LANE_GUARD,
    };
    const hg_term *term = &a->shared.f->terms[node];
    hg_lane_instruction *it = add(a, kinds[term->operation], term->dtype);
    /* A loop may write over an argument, if their items line up. */
    bool may_overwrite = it->kind == HG_LANE_CALL;
    it->n_args = term->n_args;
    for (int i = 0; i < term->n_args; i++) {
        it->places[i] = place_of(a, term->args[i]);
        it->steps[i] = step_of(a, term->args[i]);
        may_overwrite &=
            it->steps[i] == 0 || hg_dtype_of(a->shared.f, term->args[i]) == term->dtype;
    }
    set_details(a, it, node);
    if (may_overwrite)
        release_arguments(a, node);
    if (!hg_is_sink(term)) {
        it->places[term->n_args] = give_register(a, node, it->may_point);
        it->steps[term->n_args] = step_of(a, node);
    }
    if (!may_overwrite)
        release_arguments(a, node);
}

static int32_t place_or_none(const assembly *a, hg_node node)
{
    const hg_allocation *own = &a->shared.allocations[node];
    return own->has_place ? own->place : HG_NO_PLACE;
}

/* The first node is the carry, and each later one reads the one before. */
static bool assemble_ring(assembly *a, const hg_node *nodes, size_t count)
{
    const hg_term *terms = a->shared.f->terms;
    hg_lane_instruction *it = add(a, HG_LANE_RING, terms[nodes[0]].dtype);
    hg_link *links = hg_chunk_allocate(a->shared.memory, count - 1, sizeof *links);
    if (!links)
        return false;
    it->places[0] = place_or_none(a, nodes[0]);
    it->as.ring.cell = a->shared.allocations[nodes[0]].carry_cell;
    it->as.ring.n_links = (uint32_t)count - 1;
    it->as.ring.links = links;
    for (size_t k = 1; k < count; k++) {
        const hg_term *term = &terms[nodes[k]];
        const bool is_second = term->args[1] == nodes[k - 1];
        const hg_node other = term->args[is_second ? 0 : 1];
        links[k - 1] = (hg_link){.operation = term->operation,
                                 .is_second = is_second,
                                 .operand = place_of(a, other),
                                 .result = place_or_none(a, nodes[k]),
                                 .step = step_of(a, other)};
    }
    return true;
}

/* A ring, or a phase that goes step by step. */
static bool assemble_recurrence(assembly *a, const hg_node *nodes, size_t count)
{
    const hg_timing *timings = a->shared.schedule.timings;
    for (size_t k = 0; k < count; k++)
        if (timings[nodes[k]].outer_uses)
            give_register(a, nodes[k], false);
    const bool done =
        timings[nodes[0]].ring
            ? assemble_ring(a, nodes, count)
            : hg_assemble_scalars(&a->shared, nodes, count, &add(a, HG_LANE_STEPS, 0)->as.steps);
    for (size_t k = 0; k < count; k++)
        release_arguments(a, nodes[k]);
    return done;
}

/* A unit is assembled as a whole: a phase of scalars, a ring, or else one term. */
static size_t length_of_unit(const hg_schedule *schedule, size_t start)
{
    const hg_timing *first = &schedule->timings[schedule->order[start]];
    size_t end = start + 1;
    while (end < schedule->count &&
           hg_is_inner_use(&schedule->timings[schedule->order[end]], first))
        end++;
    return end - start;
}

static bool assemble_all(assembly *a)
{
    const hg_schedule *schedule = &a->shared.schedule;
    a->shared_places = hg_chunk_allocate(&a->shared.scratch, schedule->count, sizeof(int32_t));
    bool done = a->shared_places != NULL;
    for (size_t start = 0, count; done && start < schedule->count; start += count) {
        const hg_node *nodes = schedule->order + start;
        const hg_timing *timing = &schedule->timings[nodes[0]];
        count = length_of_unit(schedule, start);
        if (timing->phase == 0)
            done = hg_assemble_scalars(&a->shared, nodes, count, &a->shared.machine->first);
        else if (timing->ring || !hg_is_on_lanes(timing->phase))
            done = assemble_recurrence(a, nodes, count);
        else
            assemble_term(a, nodes[0]);
    }
    return done &&
           hg_assemble_carries(&a->shared, HG_DO_LOAD, &a->shared.machine->load_carries) &&
           hg_assemble_carries(&a->shared, HG_DO_STORE, &a->shared.machine->store_carries);
}

/* ---- Before and after ---- */

static void add_constant(hg_assembly *a, hg_node node)
{
    const hg_term *term = &a->f->terms[node];
    const int64_t item = hg_itemsize(term->dtype);
    a->allocations[node].cell = hg_new_cell(a, term->dtype);
    for (int64_t k = 0; k < a->machine->width; k++)
        memcpy(a->machine->constants + a->allocations[node].cell + k * item, term->constant.bits,
               item);
}

/* Gives cells to what keeps one for good, and finds the results that can be made in place. */
static bool survey(hg_assembly *a)
{
    const hg_formula *f = a->f;
    const hg_schedule *schedule = &a->schedule;
    size_t n_constants = sizeof a->units / (sizeof(hg_node)); /* the units come first */
    size_t n_on_lanes = 0;
    for (size_t k = 0; k < schedule->count; k++) {
        n_constants += f->terms[schedule->order[k]].operation == HG_OP_CONSTANT;
        n_on_lanes += schedule->timings[schedule->order[k]].phase > 0;
    }
    a->machine->constants =
        hg_chunk_allocate(a->memory, n_constants * a->machine->width, HG_MAX_ITEMSIZE);
    a->machine->instructions =
        hg_chunk_allocate(a->memory, n_on_lanes, sizeof(hg_lane_instruction));
    a->machine->homes =
        hg_chunk_allocate(a->memory, n_on_lanes ? schedule->count : 0, sizeof(int64_t));
    if (!a->machine->constants || !a->machine->instructions || !a->machine->homes)
        return false;
    for (int i = 0; i < 2; i++) {
        add_constant(a, a->units[i].one);
        add_constant(a, a->units[i].minus_one);
        add_constant(a, a->units[i].minus_zero);
    }
    for (size_t k = 0; k < schedule->count; k++)
        if (f->terms[schedule->order[k]].operation == HG_OP_CONSTANT)
            add_constant(a, schedule->order[k]);
    a->machine->constant_bytes = a->machine->cell_bytes;
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_node node = schedule->order[k];
        const hg_term *term = &f->terms[node];
        const hg_stream *stream = &f->streams[term->stream];
        if (term->operation == HG_OP_CARRY)
            a->allocations[node].cell = a->allocations[node].carry_cell =
                hg_new_cell(a, term->dtype);
        if (term->operation == HG_OP_STORE && !stream->is_overwritten &&
            (f->is_loop || stream->strides[HG_COLUMNS] == hg_itemsize(term->dtype)))
            a->allocations[term->args[0]].store = node;
        a->machine->may_decline |= term->operation == HG_OP_GUARD || term->operation == HG_OP_SHIFT;
    }
    return true;
}

static bool copy_streams(assembly *a)
{
    const hg_formula *f = a->shared.f;
    const bool has_lanes = f->is_loop || f->dims[HG_COLUMNS] > 1;
    int64_t (*strides)[HG_SPACE_RANK] =
        hg_chunk_allocate(a->shared.memory, has_lanes ? f->n_streams : 0, sizeof *strides);
    void **owners = hg_chunk_allocate(a->shared.memory, f->n_streams, sizeof *owners);
    for (size_t s = 0; strides && owners && s < f->n_streams; s++) {
        owners[s] = f->streams[s].owner;
        if (has_lanes)
            a->strides[s] = memcpy(strides[s], f->streams[s].strides, sizeof *strides);
    }
    a->shared.machine->owners = owners;
    return owners && strides;
}

/* The slices of a stencil are read where they lie, several rows at a time. */
static int64_t common_pitch(const hg_machine *machine)
{
    const int64_t columns = machine->dims[HG_COLUMNS];
    int64_t pitch = 0;
    for (size_t k = 0; k < machine->n_instructions; k++) {
        const hg_lane_instruction *it = &machine->instructions[k];
        const int64_t item = hg_itemsize(it->dtype);
        if (it->kind != HG_LANE_LOAD)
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

static void lay_out_workspace(const assembly *a)
{
    hg_machine *machine = a->shared.machine;
    const int64_t lanes_that_fit = REGISTER_FILE_BYTES / (a->n_registers + 1) / a->widest;
    const int64_t lanes = hg_min(hg_max(lanes_that_fit / FEWEST_LANES, 1) * FEWEST_LANES,
                                 MOST_REGISTER_BYTES / a->widest);
    machine->pitch = common_pitch(machine);
    int64_t points = machine->pitch ? machine->pitch : machine->dims[HG_COLUMNS];
    for (int axis = 0; axis < HG_COLUMNS; axis++)
        points *= machine->dims[axis];
    machine->lanes = a->shared.f->is_loop || points > lanes ? lanes : points;
    /* With an odd number of cache lines, registers do not share the same few cache sets. */
    const int64_t stride = hg_round_up(machine->lanes * a->widest, ALIGNMENT) | ALIGNMENT;
    const int64_t start =
        hg_round_up(machine->cell_bytes + machine->n_places * (int64_t)sizeof(char *), ALIGNMENT);
    for (int64_t place = 0; place < machine->n_places; place++)
        if (machine->homes[place] < 0)
            machine->homes[place] = start + register_at(machine->homes[place]) * stride;
    machine->workspace_bytes = start + a->n_registers * stride;
}

static bool assemble(assembly *a)
{
    hg_assembly *shared = &a->shared;
    hg_formula *f = shared->f;
    for (int i = 0; i < 2; i++) {
        const int32_t dtype = i ? HG_FLOAT64 : HG_FLOAT32;
        shared->units[i].one = hg_number(f, dtype, 1);
        shared->units[i].minus_one = hg_number(f, dtype, -1);
        shared->units[i].minus_zero = hg_number(f, dtype, -0.0);
    }
    hg_chunk **scratch = &shared->scratch;
    if (!hg_schedule_formula(f, scratch, &shared->schedule) ||
        !(shared->machine = hg_chunk_allocate(shared->memory, 1, sizeof(hg_machine))) ||
        !(shared->allocations = hg_chunk_allocate(scratch, f->n_terms, sizeof(hg_allocation))) ||
        !(shared->free_cells = hg_chunk_allocate(scratch, f->n_terms, sizeof(uint32_t))) ||
        !(a->free_registers = hg_chunk_allocate(scratch, f->n_terms, sizeof(int32_t))) ||
        !(a->strides = hg_chunk_allocate(scratch, f->n_streams, sizeof *a->strides)))
        return false;
    memcpy(shared->machine->dims, f->dims, sizeof f->dims);
    shared->machine->width = shared->schedule.width;
    shared->machine->reach = f->reach;
    if (!copy_streams(a) || !survey(shared) || !assemble_all(a))
        return false;
    lay_out_workspace(a);
    return true;
}

hg_machine *hg_machine_new(hg_formula *f, hg_chunk **memory)
{
    assembly a = {.shared = {.f = f, .memory = memory}, .widest = sizeof(float)};
    const bool done = assemble(&a);
    hg_chunk_free(a.shared.scratch);
    return done ? a.shared.machine : NULL;
}

static void locate_scalars(const hg_machine *machine, const hg_scalar_code *code,
                           hg_address (*address_of)(const void *owner))
{
    hg_scalar_instruction *it = code->instructions;
    for (size_t r = 0; r < code->n_runs; r++) {
        const hg_scalar_run *run = &code->runs[r];
        for (uint32_t k = 0; run->kind >= HG_DO_LOAD && k < run->count; k++) {
            const hg_address address = address_of(machine->owners[it[k].a]);
            it[k].a = (uint32_t)address.base;
            it[k].offset += address.offset;
        }
        it += run->count;
    }
}

void hg_machine_locate(hg_machine *machine, hg_address (*address_of)(const void *owner))
{
    locate_scalars(machine, &machine->first, address_of);
    locate_scalars(machine, &machine->load_carries, address_of);
    locate_scalars(machine, &machine->store_carries, address_of);
    for (size_t k = 0; k < machine->n_instructions; k++) {
        hg_lane_instruction *it = &machine->instructions[k];
        if (it->kind == HG_LANE_STEPS)
            locate_scalars(machine, &it->as.steps, address_of);
        if (it->strides) {
            const hg_address address = address_of(machine->owners[it->base]);
            it->base = address.base;
            it->offset += address.offset;
        }
    }
}

int64_t hg_machine_workspace(const hg_machine *machine) { return machine->workspace_bytes; }

bool hg_machine_may_decline(const hg_machine *machine) { return machine->may_decline; }
