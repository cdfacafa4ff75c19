/* Compiles the terms of one phase into bundles of scalar instructions, and allocates their
 * registers. Instructions are sorted by their depth in the formula, so that neighbours are
 * independent and the CPU can overlap them.
 *
 * An op on a short array was unrolled into many like instructions. Their results are packed side by
 * side, and where their arguments are too, they form a "packed run", which is one call of a vector
 * loop. */
#include "instructions.h"

#include <stdlib.h>

enum { REGISTER_BYTES = 8, SHORTEST_RUN = 8, MOST_PACKED_BYTES = 24 << 10, RUN_ALIGNMENT = 64 };
/* Sort keys: inserts come after all arithmetic, and writes to carries or memory come last. */
enum { INSERT_LEVEL = 1 << 30, WRITE_LEVEL };

/* An instruction before register allocation, whose result and arguments are still nodes. */
typedef struct {
    hg_bundle bundle;
    uint32_t level;
    hg_node result, args[3]; /* 0 where there is none */
    hg_node node;            /* the term whose operand, stream or carry it uses */
} draft;

typedef struct {
    hg_assembly *assembly;
    uint32_t phase;
    draft *drafts;
    size_t count;
} drafting;

uint32_t hg_new_scalar_register(hg_assembly *assembly, int32_t dtype)
{
    const int64_t item = hg_max(hg_itemsize(dtype), REGISTER_BYTES);
    const int64_t bytes = item * assembly->machine->width;
    assembly->machine->scalar_bytes += bytes;
    return (uint32_t)(assembly->machine->scalar_bytes - bytes);
}

static draft *add(drafting *d, hg_scalar_kind kind, hg_node node, uint32_t level)
{
    const uint32_t item = (uint32_t)hg_itemsize(hg_dtype_of(d->assembly->f, node));
    draft *added = &d->drafts[d->count++];
    *added = (draft){.bundle = {.kind = kind, .item = item, .count = 1, .memory = {0}},
                     .level = level,
                     .node = node};
    return added;
}

/* Counts a read of a term, which is first extracted from its vector register if another phase
 * computed it. Returns the level at which it is ready. */
static uint32_t use(drafting *d, hg_node node)
{
    hg_allocation *own = &d->assembly->allocations[node];
    const uint32_t phase = d->assembly->schedule.placements[node].phase;
    if (phase != d->phase && phase != 0 && own->local_phase != d->phase) {
        add(d, HG_SCALAR_EXTRACT, node, 0)->result = node;
        own->local_phase = d->phase;
    }
    own->uses_left++;
    return phase == d->phase ? own->level : 0;
}

static void set_args(draft *own, hg_scalar_kind kind, hg_node a, hg_node b, hg_node c)
{
    own->bundle.kind = kind;
    own->args[0] = a;
    own->args[1] = b;
    own->args[2] = c;
}

static void set_call(hg_formula *f, draft *own, const hg_term *term)
{
    own->bundle.kind = HG_SCALAR_CALL;
    own->bundle.call.loop = hg_loop_of(f, term);
    own->bundle.call.data = term->kernel ? term->kernel->data : NULL;
    own->bundle.call.n_args = term->n_args;
    for (int i = 0; i < HG_MAX_KERNEL_INPUTS; i++)
        own->bundle.call.items[i] = (uint8_t)hg_itemsize(hg_dtype_of(f, term->args[i]));
    own->bundle.call.items[term->n_args] = (uint8_t)hg_itemsize(term->dtype);
}

/* Picks a term's instruction. Adding -0 and multiplying by 1 or -1 are exact, so `a * b + c` can
 * stand for a sum, a difference, a product or a negation. */
static void choose_kind(const hg_assembly *assembly, draft *own, const hg_term *term)
{
    const hg_node x = term->args[0], y = term->args[1], z = term->args[2];
    const hg_node one = assembly->identities[term->dtype == HG_FLOAT64].one;
    const hg_node minus_one = assembly->identities[term->dtype == HG_FLOAT64].minus_one;
    const hg_node minus_zero = assembly->identities[term->dtype == HG_FLOAT64].minus_zero;
    static const hg_scalar_kind kinds[HG_OP_COUNT] = {
        [HG_OP_CHAIN_ADD] = HG_SCALAR_CHAIN_ADD, [HG_OP_DIVIDE] = HG_SCALAR_DIVIDE,
        [HG_OP_ABSOLUTE] = HG_SCALAR_ABSOLUTE,   [HG_OP_GREATER] = HG_SCALAR_GREATER,
        [HG_OP_EQUAL] = HG_SCALAR_EQUAL,         [HG_OP_WHERE] = HG_SCALAR_WHERE,
        [HG_OP_COPY] = HG_SCALAR_COPY,           [HG_OP_PRECONDITION] = HG_SCALAR_PRECONDITION,
        [HG_OP_INDEX] = HG_SCALAR_INDEX,         [HG_OP_LOAD] = HG_SCALAR_LOAD,
        [HG_OP_GATHER] = HG_SCALAR_GATHER,       [HG_OP_STORE] = HG_SCALAR_STORE,
        [HG_OP_STORE_ADD] = HG_SCALAR_STORE_ADD, [HG_OP_REDUCE] = HG_SCALAR_REDUCE,
        [HG_OP_CHAIN_BOTH] = HG_SCALAR_CHAIN_BOTH, [HG_OP_SCATTER] = HG_SCALAR_SCATTER,
    };
    set_args(own, kinds[term->operation], x, term->n_args > 1 ? y : 0, term->n_args > 2 ? z : 0);
    const bool is_short = assembly->machine->width > 1;
    if (is_short && own->bundle.kind >= HG_SCALAR_ABSOLUTE && own->bundle.kind <= HG_SCALAR_COPY) {
        set_call(assembly->f, own, term);
        return;
    }
    switch (term->operation) {
    case HG_OP_ADD:
        set_args(own, HG_SCALAR_MULTIPLY_ADD, one, x, y);
        return;
    case HG_OP_SUBTRACT:
        set_args(own, HG_SCALAR_MULTIPLY_ADD, minus_one, y, x);
        return;
    case HG_OP_MULTIPLY:
        set_args(own, HG_SCALAR_MULTIPLY_ADD, x, y, minus_zero);
        return;
    case HG_OP_CHAIN:
        set_args(own, HG_SCALAR_CHAIN_ADD, x, y, minus_zero);
        return;
    case HG_OP_MULTIPLY_ADD:
        set_args(own, HG_SCALAR_MULTIPLY_ADD, x, y, z);
        return;
    case HG_OP_NEGATIVE:
        set_args(own, HG_SCALAR_MULTIPLY_ADD, minus_one, x, minus_zero);
        return;
    case HG_OP_GREATER:
    case HG_OP_EQUAL:
        own->bundle.item = (uint32_t)hg_itemsize(hg_dtype_of(assembly->f, x));
        return;
    case HG_OP_INDEX:
        own->bundle.axis = term->axis;
        return;
    case HG_OP_LOAD:
    case HG_OP_STORE:
    case HG_OP_STORE_ADD:
    case HG_OP_REDUCE:
        own->bundle.memory.stride = assembly->f->streams[term->stream].strides[HG_COLUMNS];
        own->bundle.memory.reduction = hg_reduction_of(term);
        if (term->operation == HG_OP_STORE_ADD)
            own->bundle.memory.reduction.loop = hg_vector_loop("add", term->dtype);
        return;
    default:
        if (!kinds[term->operation]) /* it is not in the table */
            set_call(assembly->f, own, term);
    }
}

static void draft_term(drafting *d, hg_node node)
{
    const hg_term *term = &d->assembly->f->terms[node];
    const hg_placement *placement = &d->assembly->schedule.placements[node];
    hg_allocation *allocation = &d->assembly->allocations[node];
    if (term->operation == HG_OP_CONSTANT)
        return;
    const bool is_carry = term->operation == HG_OP_CARRY;
    draft *own = add(d, HG_SCALAR_COPY, node, 0);
    if (is_carry)
        own->args[0] = term->args[0];
    else
        choose_kind(d->assembly, own, term);
    for (int i = 0; i < 3; i++) {
        const uint32_t level = own->args[i] ? use(d, own->args[i]) + 1 : 0;
        own->level = level > own->level ? level : own->level;
    }
    own->result = hg_is_sink(term) ? 0 : node;
    allocation->level = is_carry ? 0 : own->level;
    if (is_carry || own->bundle.kind >= HG_SCALAR_STORE)
        own->level = WRITE_LEVEL;
    if (!is_carry && (d->phase > 0 || !placement->outer_uses))
        allocation->local_phase = d->phase;
    if (d->phase > 0 && placement->outer_uses) {
        allocation->uses_left++;
        add(d, HG_SCALAR_INSERT, node, INSERT_LEVEL)->args[0] = node;
    }
}

#define COMPARE(x, y)                                                                             \
    if ((x) != (y))                                                                               \
    return (x) < (y) ? -1 : 1

static int in_running_order(const void *first, const void *second)
{
    const draft *a = first, *b = second;
    COMPARE(a->level, b->level);
    /* Kinds ascend and descend in turn, so that a level's last bundle can go on into the next. */
    const int direction = a->level & 1 ? 1 : -1;
    COMPARE(direction * (int)a->bundle.kind, direction * (int)b->bundle.kind);
    COMPARE(a->bundle.item, b->bundle.item);
    if (a->bundle.kind == HG_SCALAR_CALL)
        COMPARE((uintptr_t)a->bundle.call.loop, (uintptr_t)b->bundle.call.loop);
    if (a->bundle.kind == HG_SCALAR_LOAD || a->bundle.kind == HG_SCALAR_STORE)
        COMPARE(a->bundle.memory.stride, b->bundle.memory.stride);
    COMPARE(a->node, b->node);
    return 0;
}

/* Whether an instruction can join the bundle of the one before. A bundle of calls runs as one call,
 * so its instructions must not depend on each other. */
static bool continues(const draft *before, const draft *own)
{
    const hg_scalar_kind kind = own->bundle.kind;
    if (kind != before->bundle.kind || own->bundle.item != before->bundle.item ||
        kind == HG_SCALAR_INDEX || kind == HG_SCALAR_GATHER || kind == HG_SCALAR_SCATTER ||
        kind == HG_SCALAR_REDUCE)
        return false;
    if (kind >= HG_SCALAR_LOAD)
        return own->bundle.memory.stride == before->bundle.memory.stride;
    return kind != HG_SCALAR_CALL ||
           (own->level == before->level && own->bundle.call.loop == before->bundle.call.loop &&
            own->bundle.call.data == before->bundle.call.data);
}

static bool is_temporary(const drafting *d, hg_node node)
{
    const hg_allocation *own = &d->assembly->allocations[node];
    return own->local_phase == d->phase && !own->is_packed &&
           hg_itemsize(hg_dtype_of(d->assembly->f, node)) <= REGISTER_BYTES;
}

static void release_args(drafting *d, const draft *own)
{
    hg_assembly *assembly = d->assembly;
    for (int i = 0; i < 3 && own->args[i]; i++) {
        hg_allocation *arg = &assembly->allocations[own->args[i]];
        if (--arg->uses_left == 0 && is_temporary(d, own->args[i]))
            assembly->free_scalars[assembly->n_free_scalars++] = arg->reg;
    }
}

static hg_scalar_instruction on_memory(uint32_t reg, const hg_term *term)
{
    return (hg_scalar_instruction){.reg = reg, .a = term->stream, .offset = term->access.offset};
}

static bool needs_register(const drafting *d, const draft *own)
{
    const bool is_carry = d->assembly->f->terms[own->node].operation == HG_OP_CARRY;
    return own->result && (own->bundle.kind == HG_SCALAR_EXTRACT || !is_carry);
}

/* Allocates the result's register, and returns the finished instruction. */
static hg_scalar_instruction with_registers(drafting *d, draft *own)
{
    hg_assembly *assembly = d->assembly;
    const hg_term *term = &assembly->f->terms[own->node];
    uint32_t regs[3] = {0};
    for (int i = 0; i < 3 && own->args[i]; i++)
        regs[i] = assembly->allocations[own->args[i]].reg;
    /* A call must not reuse an argument's register, since its result may have another itemsize. */
    if (own->bundle.kind != HG_SCALAR_CALL)
        release_args(d, own);
    hg_allocation *result = &assembly->allocations[own->result];
    if (needs_register(d, own) && !result->is_packed)
        result->reg = is_temporary(d, own->result) && assembly->n_free_scalars > 0
                          ? assembly->free_scalars[--assembly->n_free_scalars]
                          : hg_new_scalar_register(assembly, term->dtype);
    if (own->bundle.kind == HG_SCALAR_CALL)
        release_args(d, own);
    const uint32_t reg = own->result ? result->reg : regs[0];
    if (own->bundle.kind == HG_SCALAR_GATHER)
        own->bundle.index_offset = regs[0];
    if (own->bundle.kind == HG_SCALAR_SCATTER) {
        own->bundle.index_offset = regs[1];
        assembly->machine->n_scatters++;
        return on_memory(regs[0], term);
    }
    if (own->bundle.kind >= HG_SCALAR_LOAD)
        return on_memory(reg, term);
    if (own->bundle.kind == HG_SCALAR_EXTRACT || own->bundle.kind == HG_SCALAR_INSERT)
        return (hg_scalar_instruction){.reg = reg, .a = assembly->allocations[own->node].operand};
    return (hg_scalar_instruction){.reg = reg, .a = regs[0], .b = regs[1], .c = regs[2]};
}

/* ---- Packed runs ---- */

static int64_t item_of(const drafting *d, hg_node node)
{
    return hg_itemsize(hg_dtype_of(d->assembly->f, node));
}

/* The end of the drafts from `start` on that do the same operation, and do not depend on each
 * other. */
static size_t end_of_likes(const drafting *d, size_t start)
{
    const draft *first = &d->drafts[start], *own = first + 1;
    while (own < d->drafts + d->count && own->level == first->level && continues(first, own))
        own++;
    return (size_t)(own - d->drafts);
}

static void pack_results(drafting *d, size_t start, size_t end)
{
    hg_machine *machine = d->assembly->machine;
    const bool packs = end - start >= SHORTEST_RUN && machine->width == 1 &&
                       machine->scalar_bytes < MOST_PACKED_BYTES;
    if (packs)
        machine->scalar_bytes = hg_round_up(machine->scalar_bytes, RUN_ALIGNMENT);
    for (const draft *own = d->drafts + start; own < d->drafts + end; own++) {
        if (!needs_register(d, own))
            continue;
        hg_allocation *result = &d->assembly->allocations[own->result];
        result->is_packed = packs;
        if (packs) {
            const int64_t item = item_of(d, own->result);
            result->reg = (uint32_t)hg_round_up(machine->scalar_bytes, item);
            machine->scalar_bytes = result->reg + item;
        }
    }
    machine->scalar_bytes = hg_round_up(machine->scalar_bytes, REGISTER_BYTES);
}

/* Sets the loop that does the work of an instruction on many numbers. False if there is none. */
static bool find_loop(const drafting *d, const draft *own, hg_bundle *run)
{
    static const char *const names[HG_SCALAR_CALL] = {
        [HG_SCALAR_MULTIPLY_ADD] = "multiply_add", [HG_SCALAR_CHAIN_ADD] = "chain_add",
        [HG_SCALAR_CHAIN_BOTH] = "chain_both",     [HG_SCALAR_DIVIDE] = "divide",
        [HG_SCALAR_ABSOLUTE] = "absolute",         [HG_SCALAR_GREATER] = "greater",
        [HG_SCALAR_EQUAL] = "equal",               [HG_SCALAR_WHERE] = "where",
    };
    const hg_scalar_kind kind = own->bundle.kind;
    const int n_args = 1 + (own->args[1] != 0) + (own->args[2] != 0);
    const int32_t dtype = hg_dtype_of(d->assembly->f, own->args[n_args - 1]);
    *run = (hg_bundle){.kind = HG_SCALAR_PACKED_RUN, .call.n_args = (uint8_t)n_args};
    if (kind == HG_SCALAR_CALL)
        run->call = own->bundle.call;
    else if (kind == HG_SCALAR_COPY)
        run->call.loop = hg_cast_kernel(dtype, dtype)->loop;
    else if (kind < HG_SCALAR_CALL && names[kind])
        run->call.loop = hg_vector_loop(names[kind], dtype);
    return run->call.loop != NULL;
}

/* Whether a packed run starts at the instruction `start`, among like instructions that go up to
 * `end`. */
static bool find_run(const drafting *d, const hg_scalar_instruction *all, size_t start, size_t end,
                     hg_bundle *run)
{
    const draft *own = &d->drafts[start];
    const hg_scalar_instruction *it = all + start;
    if (end - start < SHORTEST_RUN || d->assembly->machine->width > 1 ||
        own->bundle.kind > HG_SCALAR_CALL || !own->result)
        return false;
    const uint32_t steps[] = {it[1].a - it->a, it[1].b - it->b, it[1].c - it->c};
    const uint32_t item = (uint32_t)item_of(d, own->result);
    for (int i = 0; i < 3; i++)
        if (steps[i] != 0 && steps[i] != item_of(d, own->args[i]))
            return false;
    uint32_t count = 1;
    while (start + count < end && it[count].reg == it->reg + count * item &&
           it[count].a == it->a + count * steps[0] && it[count].b == it->b + count * steps[1] &&
           it[count].c == it->c + count * steps[2] && item_of(d, own[count].result) == item)
        count++;
    if (count < SHORTEST_RUN || !find_loop(d, own, run))
        return false;
    run->count = count;
    for (int i = 0; i < run->call.n_args; i++)
        run->call.items[i] = (uint8_t)steps[i];
    run->call.items[run->call.n_args] = (uint8_t)item;
    return true;
}

/* ---- The code ---- */

static bool sort_and_make_room(drafting *d, hg_scalar_code *code)
{
    qsort(d->drafts, d->count, sizeof *d->drafts, in_running_order);
    code->instructions = hg_region_alloc(d->assembly->memory, d->count, sizeof *code->instructions);
    return code->instructions != NULL;
}

/* Divides the finished instructions into bundles, of which some are packed runs. Returns how many,
 * and writes them to `bundles` unless that is NULL. */
static size_t list_bundles(const drafting *d, const hg_scalar_instruction *all, hg_bundle *bundles)
{
    size_t count = 0;
    bool follows_run = false;
    for (size_t k = 0, end = 0; k < d->count;) {
        hg_bundle next = d->drafts[k].bundle;
        end = k < end ? end : end_of_likes(d, k);
        const bool is_run = find_run(d, all, k, end, &next);
        if (!is_run)
            next = d->drafts[k].bundle;
        if (k == 0 || is_run || follows_run || !continues(&d->drafts[k - 1], &d->drafts[k])) {
            if (bundles)
                bundles[count] = next;
            count++;
        } else if (bundles) {
            bundles[count - 1].count++;
        }
        follows_run = is_run;
        k += next.count;
    }
    return count;
}

static bool make_bundles(const drafting *d, hg_scalar_code *code)
{
    code->n_bundles = list_bundles(d, code->instructions, NULL);
    code->bundles = hg_region_alloc(d->assembly->memory, code->n_bundles, sizeof *code->bundles);
    if (code->bundles)
        list_bundles(d, code->instructions, code->bundles);
    return code->bundles != NULL;
}

bool hg_assemble_scalars(hg_assembly *assembly, const hg_node *nodes, size_t count,
                         hg_scalar_code *code)
{
    /* A term may need three extracts and an insert beside its own instruction. */
    drafting d = {.assembly = assembly,
                  .phase = assembly->schedule.placements[nodes[0]].phase,
                  .drafts = hg_malloc(5 * count * sizeof(draft))};
    if (!d.drafts)
        return false;
    for (size_t k = 0; k < count; k++)
        draft_term(&d, nodes[k]);
    bool done = sort_and_make_room(&d, code);
    for (size_t k = 0, end = 0; done && k < d.count; k++) {
        if (k == end)
            pack_results(&d, k, end = end_of_likes(&d, k));
        code->instructions[k] = with_registers(&d, &d.drafts[k]);
    }
    done = done && make_bundles(&d, code);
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
    bool done = sort_and_make_room(&d, code);
    for (size_t k = 0; done && k < d.count; k++) {
        const hg_term *carry = &assembly->f->terms[d.drafts[k].node];
        const uint32_t reg = assembly->allocations[d.drafts[k].node].carry_reg;
        code->instructions[k] = on_memory(reg, carry);
    }
    done = done && make_bundles(&d, code);
    hg_free(d.drafts);
    return done;
}
