/* Unrolls a tape: builds the ops that its records stand for, at the places of its stretches in the
 * graph, and makes each export an alias of their result. Higher derivatives, and gradients with
 * respect to an intermediate value, then meet ordinary ops alone. */
#include "records.h"

#include <stdlib.h>

/* A root becomes this many steps of the chord method, which start at it and stay there. Each makes
 * one more order of its derivatives exact, and the graph of the next order would not fit in
 * memory. */
enum { CHORD_STEPS = 8 };

/* The var for the result of a record. It may have any shape of the right size. */
typedef struct {
    hg_slot first;
    uint32_t n_slots;
    hg_handle var;
} value;

typedef struct {
    hg_whole_tape *tape;
    const hg_unrolling_rules *rules;
    value *values; /* in the order of their slots */
    size_t n_values, room;
    hg_tape_node **exports; /* in the order of their slots */
    size_t n_exports;
    const hg_op *stretch; /* the stretch that is being unrolled */
} unrolling;

/* The number of values that start at this slot or before it. */
static size_t count_up_to(const unrolling *u, hg_slot slot)
{
    size_t low = 0, high = u->n_values;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (u->values[middle].first <= slot)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The value that contains this slot, or NULL for a constant. */
static value *value_with(const unrolling *u, hg_slot slot)
{
    const size_t count = count_up_to(u, slot);
    value *last = count ? &u->values[count - 1] : NULL;
    return last && slot - last->first < last->n_slots ? last : NULL;
}

/* Reshapes `var` if need be. It takes over `var`, which may be 0 after an error. */
static hg_handle in_shape(const unrolling *u, hg_handle var, const hg_shape *shape)
{
    hg_local_tensor local;
    const hg_tensor *wanted = hg_tensor_of_shape(&local, shape, NULL);
    if (!var || hg_same_dims(hg_type_of(var), wanted))
        return var;
    const hg_handle reshaped = hg_reshape(u->rules->reshape, var, wanted->ndim, wanted->dims);
    hg_release(var);
    return reshaped;
}

static hg_shape flat(uint32_t size)
{
    return (hg_shape){(int32_t)size, HG_FLOAT64, 1, {(int32_t)size}};
}

static const hg_shape NUMBER = {1, HG_FLOAT64, 0, {0}};

static int by_slot(const void *left, const void *right)
{
    const hg_slot a = (*(hg_tape_node *const *)left)->slot,
                  b = (*(hg_tape_node *const *)right)->slot;
    return (a > b) - (a < b);
}

/* Makes `var` the value of these slots, and takes it over. An exported value gets the export's
 * shape, so that a gradient with respect to it has that shape. */
static bool define(unrolling *u, hg_slot first, uint32_t n_slots, hg_handle var)
{
    const hg_tape_node like = {.slot = first}, *key = &like;
    hg_tape_node *const *export = bsearch(&key, u->exports, u->n_exports, sizeof key, by_slot);
    if (!(var = export ? in_shape(u, var, &(*export)->shape) : var))
        return false;
    const size_t place = count_up_to(u, first);
    if (place && u->values[place - 1].first == first) { /* in a later step of the chord method */
        hg_release(u->values[place - 1].var);
        u->values[place - 1].var = var;
        return true;
    }
    if (!hg_make_room(&u->values, &u->room, u->n_values + 1, sizeof(value)))
        return hg_release(var), false;
    memmove(u->values + place + 1, u->values + place, (u->n_values++ - place) * sizeof(value));
    u->values[place] = (value){first, n_slots, var};
    return true;
}

/* ---- Operands ---- */

static hg_handle constant(const void *data, const hg_shape *shape)
{
    hg_local_tensor local;
    const hg_tensor *type = hg_tensor_of_shape(&local, shape, NULL);
    hg_loan loan;
    const hg_handle leaf = hg_add_leaf((hg_type){type->dtype, type->ndim, type->dims}, &loan);
    if (leaf) {
        memcpy(loan.tensor.data, data, (size_t)hg_bytes(type));
        hg_return_buffer(loan.buffer);
    }
    return leaf;
}

/* A view of the elements of `source` at the start of a run. It shortens the run to those
 * elements. */
static hg_handle piece_of(const unrolling *u, const value *source, hg_run_of_slots *run)
{
    const int64_t start = run->first - source->first, step = run->step;
    const int64_t within = step > 0   ? (source->n_slots - 1 - start) / step + 1
                           : step < 0 ? start / -step + 1
                                      : run->count;
    const int64_t count = run->count = (uint32_t)hg_min(within, run->count);
    const hg_shape all = flat(source->n_slots);
    const hg_handle base = in_shape(u, hg_retain(source->var), &all);
    const int64_t map[] = {step ? 0 : -1, start, step};
    const hg_handle piece = base ? hg_view(u->rules->view, base, 1, &count, map) : 0;
    if (base)
        hg_release(base);
    return piece;
}

/* A vector of the numbers in some runs of slots. It starts as the constant `data`, which has those
 * numbers, and the pieces that come from values are written over it. */
static hg_handle assemble(const unrolling *u, const hg_run_of_slots *runs, size_t n_runs,
                          const double *data, uint32_t size)
{
    hg_handle *pieces = hg_malloc((size + 1) * sizeof *pieces);
    int64_t *maps = pieces ? hg_malloc(3 * (size_t)size * sizeof *maps) : NULL;
    const hg_shape shape = flat(size);
    bool done = maps && (pieces[0] = constant(data, &shape));
    size_t count = done;
    for (int64_t i = 0, place = 0; done && i < (int64_t)n_runs; i++) {
        for (hg_run_of_slots left = runs[i]; done && left.count > 0;) {
            hg_run_of_slots taken = left;
            const value *source = value_with(u, left.first);
            if (!source)
                taken.count = 1;
            else if ((done = (pieces[count] = piece_of(u, source, &taken))))
                memcpy(maps + 3 * (count++ - 1), (int64_t[]){0, place, 1}, 3 * sizeof *maps);
            left.first += taken.count * (hg_slot)left.step;
            left.count -= taken.count;
            place += taken.count;
        }
    }
    const bool is_one_piece = count == 1 || (count == 2 && hg_type_of(pieces[1])->size == size);
    const hg_handle whole = !done          ? 0
                            : is_one_piece ? hg_retain(pieces[count - 1])
                                           : hg_write(u->rules->store, NULL, pieces, count, maps);
    while (count > 0)
        hg_release(pieces[--count]);
    hg_free(pieces);
    hg_free(maps);
    return whole;
}

static hg_handle operand(const unrolling *u, hg_slot first, const hg_shape *shape)
{
    const value *source = value_with(u, first);
    const uint32_t n_slots = (uint32_t)hg_slot_count(shape);
    const double *data = hg_value_at(&u->tape->head, first);
    if (source && source->first == first && source->n_slots == n_slots)
        return in_shape(u, hg_retain(source->var), shape);
    if (shape->dtype != HG_FLOAT64 || (!source && n_slots == 1))
        return constant(data, shape);
    return in_shape(u, assemble(u, &(hg_run_of_slots){first, 1, n_slots}, 1, data, n_slots), shape);
}

/* ---- Records ---- */

/* Builds an elementwise op. It takes over the operands, of which any may be 0 after an error. */
static hg_handle apply(const hg_rule *rule, hg_handle x, hg_handle y)
{
    const hg_kernel *kernel = rule->by_dtype[HG_FLOAT64];
    const hg_handle result = x && y ? hg_elementwise(rule, kernel, (hg_handle[]){x, y}) : 0;
    if (x)
        hg_release(x);
    if (y)
        hg_release(y);
    return result;
}

static bool unroll_elementwise(unrolling *u, const uint32_t *record, uint32_t tag)
{
    const bool is_on_arrays = (tag & HG_KIND_MASK) == HG_ON_ARRAYS;
    const hg_shape shape = is_on_arrays ? flat(record[3]) : NUMBER;
    const hg_taped_rule *taped = hg_taped_rules[tag >> HG_RULE_SHIFT];
    const hg_handle x = operand(u, record[1], hg_is_single(tag, 0) ? &NUMBER : &shape);
    const hg_handle y = !x ? 0
                        : taped->kernel->n_inputs < 2
                            ? hg_retain(x)
                            : operand(u, record[2], hg_is_single(tag, 1) ? &NUMBER : &shape);
    return define(u, record[0], (uint32_t)shape.size, apply(taped->rule, x, y));
}

static bool unroll_copy(unrolling *u, hg_slot out, const hg_run_of_slots *runs, size_t n_runs,
                        uint32_t size)
{
    return define(u, out, size, assemble(u, runs, n_runs, hg_value_at(&u->tape->head, out), size));
}

static bool unroll_sum(unrolling *u, const uint32_t *record)
{
    const hg_shape shape = flat(record[2]);
    const hg_handle terms = operand(u, record[1], &shape);
    if (!terms)
        return false;
    const hg_handle total =
        hg_reduce(u->rules->sum, u->rules->add->by_dtype[HG_FLOAT64], terms, 1, false, 0);
    hg_release(terms);
    return define(u, record[0], 1, total);
}

static bool unroll_form(unrolling *u, const uint32_t *record, const hg_form *form)
{
    hg_handle inputs[HG_MOST_FORM_OPERANDS], outputs[HG_MOST_FORM_OPERANDS + 1];
    size_t count = 0, n_hosts = 0;
    while (count < (size_t)form->n_inputs &&
           (inputs[count] = operand(u, record[1 + count], &form->operands[count].shape)))
        count++;
    const bool is_built = count == (size_t)form->n_inputs &&
                          hg_program_build(form->program, inputs, count, outputs, &n_hosts);
    u->rules->on_built(form->program, n_hosts);
    while (count > 0)
        hg_release(inputs[--count]);
    bool done = is_built;
    hg_slot out = record[0];
    for (int32_t i = 0; is_built && i < form->n_outputs + form->has_guard; i++) {
        const hg_form_operand *output =
            i < form->n_outputs ? &form->operands[form->n_inputs + i] : NULL;
        if (done && output && output->is_active)
            done = define(u, out, (uint32_t)output->n_slots, outputs[i]);
        else
            hg_release(outputs[i]);
        out += output ? (hg_slot)output->n_slots : 0;
    }
    return done;
}

static bool unroll_between(unrolling *u, hg_position start, hg_position end, const uint32_t *stop);

/* The records of the residual have been unrolled once, with a constant for the unknown. */
static bool unroll_root(unrolling *u, const uint32_t *record, hg_position end)
{
    const hg_slot unknown = record[1], residual = record[2];
    const hg_tape *tape = &u->tape->head;
    hg_position start;
    memcpy(&start, record + 4, sizeof start);
    for (int step = 1;; step++) {
        const hg_handle change = apply(u->rules->subtract, operand(u, residual, &NUMBER),
                                       hg_scalar(HG_FLOAT64, *hg_value_at(tape, residual)));
        const hg_handle move = apply(u->rules->divide, change, operand(u, record[3], &NUMBER));
        const hg_handle root = apply(u->rules->subtract, operand(u, unknown, &NUMBER), move);
        if (step == CHORD_STEPS)
            return define(u, record[0], 1, root);
        if (!define(u, unknown, 1, root) || !unroll_between(u, start, end, record))
            return false;
    }
}

static bool unroll_record(unrolling *u, const uint32_t *record, const uint32_t *end,
                          hg_position last)
{
    switch (end[-1] & HG_KIND_MASK) {
    case HG_NUMBER_COPY:
        return unroll_copy(u, record[0], &(hg_run_of_slots){record[1], 0, 1}, 1, 1);
    case HG_COPY:
        return unroll_copy(u, record[0], (const hg_run_of_slots *)(record + 2), end[-2], record[1]);
    case HG_SUM:
        return unroll_sum(u, record);
    case HG_FORM_CALL:
        return unroll_form(u, record, hg_form_before(end));
    case HG_IMPORT:
        return define(u, record[0], record[1],
                      hg_retain((hg_handle)u->stretch->inputs[record[2]].var));
    case HG_ROOT:
        return unroll_root(u, record, last);
    default:
        return unroll_elementwise(u, record, end[-1]);
    }
}

/* Unrolls the records from `start` to `end`, but ends early at the record `stop`. */
static bool unroll_between(unrolling *u, hg_position start, hg_position end, const uint32_t *stop)
{
    hg_reader reader = {.next = start, .end = end};
    const uint32_t *after;
    bool done;
    while ((done = hg_read_record(u->tape, &reader, &after)) && after) {
        const uint32_t *record = after - hg_record_length(after);
        if (record == stop || !(done = unroll_record(u, record, after, end)))
            break;
    }
    hg_free(reader.ends);
    return done;
}

/* ---- The tape ---- */

static bool list_exports(unrolling *u)
{
    size_t room = 0;
    bool done = hg_make_room(&u->exports, &room, 1, sizeof *u->exports);
    for (hg_tape_node *node = u->tape->first_node; done && node; node = node->next)
        if (node->op && node->is_export &&
            (done = hg_make_room(&u->exports, &room, u->n_exports + 1, sizeof node)))
            u->exports[u->n_exports++] = node;
    if (done)
        qsort(u->exports, u->n_exports, sizeof *u->exports, by_slot);
    return done;
}

/* A stretch that has left the graph depended on nothing that is tracked, so its values are taken
 * for constants. */
static bool unroll_stretches(unrolling *u)
{
    bool done = true;
    for (const hg_tape_node *node = u->tape->first_node; done && node; node = node->next) {
        if (!(u->stretch = node->is_export ? NULL : node->op))
            continue;
        hg_build_before(u->stretch->outputs[0], node->free_serial);
        done = unroll_between(u, node->start, node->end, NULL);
        hg_build_before(NULL, 0);
    }
    return done;
}

bool hg_tape_unroll(hg_tape *tape, const hg_unrolling_rules *rules)
{
    unrolling u = {.tape = hg_whole(tape), .rules = rules};
    const hg_saved_modes outer = hg_suspend_modes();
    const bool done = list_exports(&u) && unroll_stretches(&u);
    hg_restore_modes(outer);
    hg_lock();
    for (size_t i = 0; done && i < u.n_exports; i++) {
        hg_tape_node *export = u.exports[i];
        const value *source = value_with(&u, export->slot);
        if (export->op && source)
            hg_make_alias(export->op, rules->identity, hg_var_of(source->var));
        else if (export->op)
            hg_op_untrack(export->op);
    }
    for (size_t i = 0; i < u.n_values; i++)
        hg_drop_handle(hg_var_of(u.values[i].var));
    hg_settle();
    hg_unlock();
    hg_free(u.values);
    hg_free(u.exports);
    return done;
}
