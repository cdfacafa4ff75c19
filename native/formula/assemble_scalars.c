/* Turns the terms of one phase into runs of scalar instructions. They are sorted by their depth, so
 * that neighbours are independent and the processor can overlap them. */
#include "code.h"

#include <stdlib.h>

enum { CELL_BYTES = 8 };
/* After all arithmetic come the puts, and then what overwrites a carry or memory. */
enum { PUT_LEVEL = 1 << 30, WRITE_LEVEL };

/* An instruction on nodes, before they have cells. */
typedef struct {
    hg_scalar_run run;
    uint32_t level;
    hg_node result, operands[3]; /* or 0 */
    hg_node node;                /* whose place, stream or carry it serves */
} draft;

typedef struct {
    hg_assembly *assembly;
    uint32_t phase;
    draft *drafts;
    size_t count;
} drafting;

uint32_t hg_new_cell(hg_assembly *assembly, int32_t dtype)
{
    const int64_t item = hg_itemsize(dtype) > CELL_BYTES ? hg_itemsize(dtype) : CELL_BYTES;
    const int64_t bytes = item * assembly->machine->width;
    assembly->machine->cell_bytes += bytes;
    return (uint32_t)(assembly->machine->cell_bytes - bytes);
}

static draft *add(drafting *d, hg_scalar_kind kind, hg_node node, uint32_t level)
{
    const uint32_t item = (uint32_t)hg_itemsize(hg_dtype_of(d->assembly->f, node));
    draft *added = &d->drafts[d->count++];
    *added = (draft){.run = {.kind = kind, .item = item, .count = 1, .memory = {0}},
                     .level = level,
                     .node = node};
    return added;
}

/* Notes a use of its cell, and returns the level from which that holds it. */
static uint32_t use(drafting *d, hg_node node)
{
    hg_allocation *own = &d->assembly->allocations[node];
    const uint32_t phase = d->assembly->schedule.timings[node].phase;
    if (phase != d->phase && phase != 0 && own->cell_phase != d->phase + 1) {
        add(d, HG_DO_TAKE, node, 0)->result = node;
        own->cell_phase = d->phase + 1;
    }
    own->uses_left++;
    return phase == d->phase ? own->level : 0;
}

static void set_operands(draft *own, hg_scalar_kind kind, hg_node a, hg_node b, hg_node c)
{
    own->run.kind = kind;
    own->operands[0] = a;
    own->operands[1] = b;
    own->operands[2] = c;
}

static void set_call(hg_formula *f, draft *own, const hg_term *term)
{
    own->run.kind = HG_DO_CALL;
    own->run.call.loop = hg_loop_of(f, term);
    own->run.call.data = term->kernel ? term->kernel->data : NULL;
    own->run.call.n_args = term->n_args;
    for (int i = 0; i < HG_MAX_KERNEL_INPUTS; i++)
        own->run.call.items[i] = (uint8_t)hg_itemsize(hg_dtype_of(f, term->args[i]));
    own->run.call.items[term->n_args] = (uint8_t)hg_itemsize(term->dtype);
}

/* Adding -0 and multiplying by 1 or -1 are exact. */
static void choose_kind(const hg_assembly *assembly, draft *own, const hg_term *term)
{
    const hg_node x = term->args[0], y = term->args[1], z = term->args[2];
    const hg_node one = assembly->units[term->dtype == HG_FLOAT64].one;
    const hg_node minus_one = assembly->units[term->dtype == HG_FLOAT64].minus_one;
    const hg_node minus_zero = assembly->units[term->dtype == HG_FLOAT64].minus_zero;
    static const hg_scalar_kind kinds[HG_OP_COUNT] = {
        [HG_OP_CHAIN_ADD] = HG_DO_CHAIN_ADD, [HG_OP_DIVIDE] = HG_DO_DIVIDE,
        [HG_OP_ABSOLUTE] = HG_DO_ABSOLUTE,   [HG_OP_GREATER] = HG_DO_GREATER,
        [HG_OP_EQUAL] = HG_DO_EQUAL,         [HG_OP_WHERE] = HG_DO_WHERE,
        [HG_OP_GUARD] = HG_DO_GUARD,         [HG_OP_COPY] = HG_DO_COPY,
        [HG_OP_SHIFT] = HG_DO_SHIFT,         [HG_OP_LOAD] = HG_DO_LOAD,
        [HG_OP_GATHER] = HG_DO_GATHER,       [HG_OP_STORE] = HG_DO_STORE,
        [HG_OP_STORE_ADD] = HG_DO_STORE_ADD, [HG_OP_REDUCE] = HG_DO_REDUCE,
        [HG_OP_CHAIN_BOTH] = HG_DO_CHAIN_BOTH,
    };
    set_operands(own, kinds[term->operation], x, term->n_args > 1 ? y : 0,
                 term->n_args > 2 ? z : 0);
    const bool is_short = assembly->machine->width > 1;
    if (is_short && own->run.kind >= HG_DO_ABSOLUTE && own->run.kind <= HG_DO_COPY) {
        set_call(assembly->f, own, term);
        return;
    }
    switch (term->operation) {
    case HG_OP_ADD:
        set_operands(own, HG_DO_MULTIPLY_ADD, one, x, y);
        return;
    case HG_OP_SUBTRACT:
        set_operands(own, HG_DO_MULTIPLY_ADD, minus_one, y, x);
        return;
    case HG_OP_MULTIPLY:
        set_operands(own, HG_DO_MULTIPLY_ADD, x, y, minus_zero);
        return;
    case HG_OP_CHAIN:
        set_operands(own, HG_DO_CHAIN_ADD, x, y, minus_zero);
        return;
    case HG_OP_MULTIPLY_ADD:
        set_operands(own, HG_DO_MULTIPLY_ADD, x, y, z);
        return;
    case HG_OP_NEGATIVE:
        set_operands(own, HG_DO_MULTIPLY_ADD, minus_one, x, minus_zero);
        return;
    case HG_OP_GREATER:
    case HG_OP_EQUAL:
        own->run.item = (uint32_t)hg_itemsize(hg_dtype_of(assembly->f, x));
        return;
    case HG_OP_SHIFT:
        own->run.axis = term->axis;
        return;
    case HG_OP_LOAD:
    case HG_OP_STORE:
    case HG_OP_STORE_ADD:
    case HG_OP_REDUCE:
        own->run.memory.stride = assembly->f->streams[term->stream].strides[HG_COLUMNS];
        own->run.memory.reduction = hg_reduction_of(term);
        if (term->operation == HG_OP_STORE_ADD)
            own->run.memory.reduction.loop = hg_vector_loop("add", term->dtype);
        return;
    default:
        if (!kinds[term->operation]) /* it is not in the table */
            set_call(assembly->f, own, term);
    }
}

static void draft_term(drafting *d, hg_node node)
{
    const hg_term *term = &d->assembly->f->terms[node];
    const hg_timing *timing = &d->assembly->schedule.timings[node];
    hg_allocation *allocation = &d->assembly->allocations[node];
    if (term->operation == HG_OP_CONSTANT)
        return;
    const bool is_carry = term->operation == HG_OP_CARRY;
    draft *own = add(d, HG_DO_COPY, node, 0);
    if (is_carry)
        own->operands[0] = term->args[0];
    else
        choose_kind(d->assembly, own, term);
    for (int i = 0; i < 3; i++) {
        const uint32_t level = own->operands[i] ? use(d, own->operands[i]) + 1 : 0;
        own->level = level > own->level ? level : own->level;
    }
    own->result = hg_is_sink(term) ? 0 : node;
    allocation->level = is_carry ? 0 : own->level;
    if (is_carry || own->run.kind >= HG_DO_STORE)
        own->level = WRITE_LEVEL;
    if (!is_carry && (d->phase > 0 || !timing->outer_uses))
        allocation->cell_phase = d->phase + 1;
    if (d->phase > 0 && timing->outer_uses) {
        allocation->uses_left++;
        add(d, HG_DO_PUT, node, PUT_LEVEL)->operands[0] = node;
    }
}

#define COMPARE(x, y)                                                                             \
    if ((x) != (y))                                                                               \
    return (x) < (y) ? -1 : 1

static int in_running_order(const void *first, const void *second)
{
    const draft *a = first, *b = second;
    COMPARE(a->level, b->level);
    /* In turn forwards and backwards, so that the runs at a level's ends go on in the next. */
    const int direction = a->level & 1 ? 1 : -1;
    COMPARE(direction * (int)a->run.kind, direction * (int)b->run.kind);
    COMPARE(a->run.item, b->run.item);
    if (a->run.kind == HG_DO_CALL)
        COMPARE((uintptr_t)a->run.call.loop, (uintptr_t)b->run.call.loop);
    if (a->run.kind == HG_DO_LOAD || a->run.kind == HG_DO_STORE)
        COMPARE(a->run.memory.stride, b->run.memory.stride);
    COMPARE(a->node, b->node);
    return 0;
}

/* The instructions of a call are done all at once, so they must not depend on each other. */
static bool continues(const draft *before, const draft *own)
{
    const hg_scalar_kind kind = own->run.kind;
    if (kind != before->run.kind || own->run.item != before->run.item || kind == HG_DO_SHIFT ||
        kind == HG_DO_GATHER || kind == HG_DO_REDUCE)
        return false;
    if (kind >= HG_DO_LOAD)
        return own->run.memory.stride == before->run.memory.stride;
    return kind != HG_DO_CALL ||
           (own->level == before->level && own->run.call.loop == before->run.call.loop &&
            own->run.call.data == before->run.call.data);
}

static bool is_temporary(const drafting *d, hg_node node)
{
    return d->assembly->allocations[node].cell_phase == d->phase + 1 &&
           hg_itemsize(hg_dtype_of(d->assembly->f, node)) <= CELL_BYTES;
}

static void release_operands(drafting *d, const draft *own)
{
    hg_assembly *assembly = d->assembly;
    for (int i = 0; i < 3 && own->operands[i]; i++) {
        hg_allocation *operand = &assembly->allocations[own->operands[i]];
        if (--operand->uses_left == 0 && is_temporary(d, own->operands[i]))
            assembly->free_cells[assembly->n_free_cells++] = operand->cell;
    }
}

static hg_scalar_instruction on_memory(uint32_t cell, const hg_term *term)
{
    return (hg_scalar_instruction){.cell = cell, .a = term->stream, .offset = term->cell.offset};
}

/* Gives its result a cell, and makes the instruction. */
static hg_scalar_instruction with_cells(drafting *d, draft *own)
{
    hg_assembly *assembly = d->assembly;
    const hg_term *term = &assembly->f->terms[own->node];
    uint32_t cells[3] = {0};
    for (int i = 0; i < 3 && own->operands[i]; i++)
        cells[i] = assembly->allocations[own->operands[i]].cell;
    /* A kernel whose results have another size than its operands cannot overwrite one. */
    if (own->run.kind != HG_DO_CALL)
        release_operands(d, own);
    hg_allocation *result = &assembly->allocations[own->result];
    if (own->result && (own->run.kind == HG_DO_TAKE || term->operation != HG_OP_CARRY))
        result->cell = is_temporary(d, own->result) && assembly->n_free_cells > 0
                           ? assembly->free_cells[--assembly->n_free_cells]
                           : hg_new_cell(assembly, term->dtype);
    if (own->run.kind == HG_DO_CALL)
        release_operands(d, own);
    const uint32_t cell = own->result ? result->cell : cells[0];
    if (own->run.kind == HG_DO_GATHER)
        own->run.shift = cells[0];
    if (own->run.kind >= HG_DO_LOAD)
        return on_memory(cell, term);
    if (own->run.kind == HG_DO_TAKE || own->run.kind == HG_DO_PUT)
        return (hg_scalar_instruction){.cell = cell, .a = assembly->allocations[own->node].place};
    return (hg_scalar_instruction){.cell = cell, .a = cells[0], .b = cells[1], .c = cells[2]};
}

static bool sort_and_make_room(drafting *d, hg_scalar_code *code)
{
    size_t n_runs = 0;
    qsort(d->drafts, d->count, sizeof *d->drafts, in_running_order);
    for (size_t k = 0; k < d->count; k++)
        n_runs += k == 0 || !continues(&d->drafts[k - 1], &d->drafts[k]);
    hg_chunk **memory = d->assembly->memory;
    code->runs = hg_chunk_allocate(memory, n_runs, sizeof *code->runs);
    code->instructions = hg_chunk_allocate(memory, d->count, sizeof *code->instructions);
    code->n_runs = 0;
    return code->runs && code->instructions;
}

static void append(const drafting *d, size_t k, hg_scalar_instruction made, hg_scalar_code *code)
{
    code->instructions[k] = made;
    if (k > 0 && continues(&d->drafts[k - 1], &d->drafts[k]))
        code->runs[code->n_runs - 1].count++;
    else
        code->runs[code->n_runs++] = d->drafts[k].run;
}

bool hg_assemble_scalars(hg_assembly *assembly, const hg_node *nodes, size_t count,
                         hg_scalar_code *code)
{
    /* A term may need three takes and a put. */
    drafting d = {.assembly = assembly,
                  .phase = assembly->schedule.timings[nodes[0]].phase,
                  .drafts = hg_malloc(5 * count * sizeof(draft))};
    if (!d.drafts)
        return false;
    for (size_t k = 0; k < count; k++)
        draft_term(&d, nodes[k]);
    const bool done = sort_and_make_room(&d, code);
    for (size_t k = 0; done && k < d.count; k++)
        append(&d, k, with_cells(&d, &d.drafts[k]), code);
    hg_free(d.drafts);
    return done;
}

bool hg_assemble_carries(hg_assembly *assembly, hg_scalar_kind kind, hg_scalar_code *code)
{
    const hg_schedule *schedule = &assembly->schedule;
    drafting d = {.assembly = assembly, .drafts = hg_malloc(schedule->count * sizeof(draft))};
    if (!d.drafts)
        return false;
    for (size_t k = 0; k < schedule->count; k++)
        if (assembly->f->terms[schedule->order[k]].operation == HG_OP_CARRY)
            add(&d, kind, schedule->order[k], 0);
    const bool done = sort_and_make_room(&d, code);
    for (size_t k = 0; done && k < d.count; k++) {
        const hg_term *carry = &assembly->f->terms[d.drafts[k].node];
        const uint32_t cell = assembly->allocations[d.drafts[k].node].carry_cell;
        append(&d, k, on_memory(cell, carry), code);
    }
    hg_free(d.drafts);
    return done;
}
