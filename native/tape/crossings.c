/* Imports and exports, and the ops that stand for the tape in the graph.
 *
 * The records between two exports are one op, a stretch. It reads the vars that they have imported,
 * and the output of the stretch before it, which is a number of no meaning. An export is an op that
 * reads only that output. So the graph knows what each export may depend on, and a walk meets the
 * stretches in their order. These ops are built with their values, and never run. */
#include "records.h"

/* Unrolling puts ops where a stretch is, so they need serials from before the stretch. No word of a
 * record leads to more ops and vars than this. */
enum { SERIALS_PER_WORD = 1 << 15 };

hg_motion hg_motion_of(hg_handle x, uint64_t first_source)
{
    const hg_var *var = hg_var_of(x);
    hg_lock();
    const hg_motion motion = hg_has(var, HG_TRACED | HG_TAINTED)  ? HG_UNKNOWN
                             : !var->tracked                      ? HG_CONSTANT
                             : var->newest_source >= first_source ? HG_MOVING
                                                                  : HG_TRACKED;
    hg_unlock();
    return motion;
}

static bool add_input(hg_whole_tape *tape, hg_handle x)
{
    if (!hg_make_room(&tape->inputs, &tape->room_for_inputs, tape->n_inputs + 2, sizeof x))
        return false;
    if (tape->n_inputs == 0) { /* there is no stretch before the first */
        const hg_handle none = hg_scalar(HG_FLOAT64, 0);
        if (!none)
            return false;
        tape->inputs[tape->n_inputs++] = hg_pin(none);
        hg_release(none);
    }
    tape->inputs[tape->n_inputs++] = hg_retain(x);
    return true;
}

static void drop_inputs(hg_whole_tape *tape)
{
    while (tape->n_inputs > 1)
        hg_release(tape->inputs[--tape->n_inputs]);
    if (tape->n_inputs)
        hg_unpin(tape->inputs[--tape->n_inputs]);
}

void hg_tape_finish(hg_tape *head)
{
    hg_whole_tape *tape = hg_whole(head);
    drop_inputs(tape);
    hg_free(tape->inputs);
    tape->inputs = NULL;
    tape->room_for_inputs = 0;
}

hg_slot hg_tape_import(hg_tape *head, hg_handle x, bool is_active)
{
    hg_whole_tape *tape = hg_whole(head);
    hg_loan loan;
    if (!hg_borrow(x, &loan))
        return hg_fail(HG_BAD_STATE, "this value was freed");
    const size_t count = (size_t)hg_ceil_div(hg_bytes(&loan.tensor), sizeof(double));
    const hg_slot slot = hg_new_slots(head, count);
    if (slot) {
        hg_local_tensor local;
        hg_make_contiguous(hg_local_like(&local, &loan.tensor), (char *)hg_value_at(head, slot));
        hg_copy(&loan.tensor, &local.tensor);
    }
    hg_return_buffer(loan.buffer);
    if (!slot || !is_active)
        return slot;
    uint32_t *record = add_input(tape, x) ? hg_new_record(head, 4) : NULL;
    if (!record)
        return 0;
    memcpy(record, (uint32_t[]){slot, (uint32_t)count, (uint32_t)tape->n_inputs - 1, HG_IMPORT},
           4 * sizeof *record);
    head->n_records--;
    head->n_crossings++;
    return slot;
}

/* Adds a copy of `model` to the tape's nodes, and builds its op with this value. */
static hg_handle add_node(hg_whole_tape *tape, hg_tape_node model, size_t n_inputs, void *value)
{
    hg_tape_node *node = hg_region_alloc(&tape->nodes, 1, sizeof *node);
    if (!node)
        return 0;
    *node = model;
    hg_local_tensor local;
    const hg_tensor *t = hg_tensor_of_shape(&local, &node->shape, value);
    const hg_blueprint blueprint = {
        .kind = HG_CALLBACK, .rule = node->is_export ? tape->export_rule : tape->stretch_rule,
        .payload = tape->payload, .inputs = tape->inputs,
        .n_inputs = n_inputs, .n_differentiable = n_inputs,
        .outputs = &(hg_type){t->dtype, t->ndim, t->dims}, .n_outputs = 1,
        .params = (int64_t[]){(intptr_t)node}, .n_params = 1,
    };
    const hg_handle output = hg_add_finished_op(&blueprint, value, &node->op);
    if (output) {
        *tape->next_node = node;
        tape->next_node = &node->next;
    }
    return output;
}

static bool end_stretch(hg_whole_tape *tape)
{
    const hg_position end = hg_tape_position(&tape->head);
    const int64_t n_words = tape->words_ahead + (int64_t)hg_word_of(end);
    hg_lock();
    const uint64_t free_serial = hg_engine.last_serial;
    hg_engine.last_serial += (uint64_t)n_words * SERIALS_PER_WORD;
    hg_unlock();
    const hg_tape_node stretch = {.shape = {.size = 1, .dtype = HG_FLOAT64},
                                  .start = tape->stretched, .end = end, .free_serial = free_serial};
    const hg_handle output = add_node(tape, stretch, tape->n_inputs, &(double){0});
    if (!output)
        return false;
    drop_inputs(tape);
    tape->inputs[tape->n_inputs++] = hg_pin(output);
    hg_release(output);
    tape->stretched = end;
    tape->words_ahead -= n_words;
    return true;
}

hg_handle hg_tape_export(hg_tape *head, hg_slot slot, const hg_shape *shape, size_t *n_payloads)
{
    hg_whole_tape *tape = hg_whole(head);
    if (tape->n_inputs == 0)
        return *n_payloads = 0, hg_fail(HG_BAD_STATE, "this value is on a tape that has ended");
    const hg_saved_modes outer = hg_suspend_modes();
    const bool has_new_records = tape->stretched != hg_tape_position(head);
    const bool is_stretched = !has_new_records || end_stretch(tape);
    const hg_tape_node export = {.is_export = true, .slot = slot, .shape = *shape};
    const hg_handle output = is_stretched ? add_node(tape, export, 1, hg_value_at(head, slot)) : 0;
    hg_restore_modes(outer);
    *n_payloads = (size_t)(has_new_records && is_stretched) + (output != 0);
    if (output)
        hg_set_flag(output, HG_EXPORTED, true);
    head->n_crossings++;
    return output;
}

void *hg_exporter_of(hg_handle x)
{
    hg_lock();
    const hg_op *op = hg_var_of(x)->producer;
    void *payload = op && op->rule->is_of_tape ? op->payload : NULL;
    hg_unlock();
    return payload;
}

hg_handle hg_unrolled_var(hg_handle x)
{
    const hg_var *var = hg_var_of(x);
    hg_lock();
    const bool has_one = hg_has(var, HG_EXPORTED) && var->producer && !var->producer->payload;
    const hg_handle found = has_one ? hg_hold_history(var->producer->inputs[0].var) : 0;
    hg_unlock();
    return found;
}
