/* Compiles a loop's whole body into one formula, whose space is the loop's steps.
 *
 * The elements of a carry are terms, which live in registers. But a carry that the body changes in
 * place, at computed indices or in small part, stays in memory. */
#include "unroll.h"

/* MOST_TERMS bounds the time that planning takes. Up to MOST_CHOSEN_AMONG elements, choosing among
 * the elements of a carry costs no more than addressing them. */
enum { MOST_TERMS = 1 << 17, LONGEST_AXIS = 64, MOST_CHOSEN_AMONG = 2 };
static const double LEAST_PER_TERM = 0.05; /* nanoseconds for a step */

static bool is_not_a_new_row(hg_unroller *u, const hg_storage *storage)
{
    bool is_new_row = false;
    for (size_t i = u->plan->n_carries; storage->is_output && i < u->plan->n_outputs; i++)
        is_new_row |= u->plan->outputs[i]->storage == storage;
    return !is_new_row;
}

/* Sets the `next` of each element of a carry to the body's output that replaces it. */
static bool link_carry(hg_unroller *u, const hg_value *old, const hg_value *new)
{
    hg_formula *f = &u->formula;
    const int32_t dtype = hg_part_dtype(old->tensor.dtype);
    const int64_t item = hg_itemsize(dtype), count = hg_bytes(&old->tensor) / item;
    const hg_extent extent = {.ndim = 1, .dims = {count}, .n_core = 1};
    hg_elements before, after;
    hg_find_elements(u, &extent, old, &item, 0, &before);
    hg_find_elements(u, &extent, new, &item, 0, &after);
    after.dtype = dtype;
    u->n_nodes = 0;
    const hg_node *nodes = count <= u->most_elements ? hg_read_elements(u, &after) : NULL;
    for (int64_t k = 0; nodes && k < count; k++) {
        const hg_node load = hg_load(f, before.stream, k * item, dtype);
        hg_node next = nodes[k];
        /* All carries change at once, so one that takes another's value takes a copy. */
        if (next != load && f->streams[f->terms[next].stream].is_carry)
            next = hg_intern(f, &(hg_term){.operation = HG_OP_COPY, .dtype = dtype,
                                           .n_args = 1, .args = {next}});
        if (load)
            f->terms[load].next = next;
    }
    return nodes != NULL;
}

/* ---- Carries that stay in memory ---- */

static bool stays_in_memory(const hg_unroller *u, const hg_plan *plan, size_t index)
{
    const hg_value *carry = plan->inputs[plan->first_carry + index];
    if (plan->outputs[index]->storage != carry->storage || carry->tensor.size <= MOST_CHOSEN_AMONG)
        return false;
    bool is_indexed = false;
    for (const hg_plan_step *step = plan->steps; step < plan->steps + plan->n_steps; step++)
        if (step->action.kind == HG_GATHER || step->action.kind == HG_SCATTER)
            is_indexed |= step->operands[0]->storage == carry->storage;
    return is_indexed || carry->tensor.size > u->most_elements;
}

/* The accesses to a carry in memory form a chain, which must be a recurrence to run in order. So
 * the carry's first number is carried as usual: the chain starts from it, and ends by reading
 * it. */
static hg_node first_number(hg_unroller *u, const hg_value *carry, hg_elements *elements)
{
    hg_find_elements(u, &(hg_extent){0}, carry, carry->tensor.strides, 0, elements);
    elements->dtype = hg_part_dtype(elements->dtype);
    return hg_load(&u->formula, elements->stream, 0, elements->dtype);
}

static bool close_chain(hg_unroller *u, const hg_value *carry)
{
    hg_elements first;
    const hg_node load = first_number(u, carry, &first);
    const hg_node next = hg_access_carry(u, &first, hg_number(&u->formula, HG_INT64, 0), 0, 0);
    if (load)
        u->formula.terms[load].next = next;
    return next != 0;
}

/* ---- The body ---- */

/* The first carry of what may be the body of a while loop, or else 0. Such a body has no rows, and
 * that carry is a bool that it computes. The body of a `cond` always sets it to false. */
static hg_node while_condition(hg_unroller *u, const hg_plan *plan)
{
    const bool has_rows = plan->n_inputs > plan->first_carry + plan->n_carries;
    if (plan->role != HG_FORWARD_BODY || plan->n_carries == 0 || has_rows)
        return 0;
    const hg_value *carry = plan->inputs[plan->first_carry];
    if (carry->tensor.dtype != HG_BOOL || carry->tensor.ndim != 0)
        return 0;
    const hg_node load = first_number(u, carry, &(hg_elements){0});
    const hg_term *terms = u->formula.terms;
    return terms[terms[load].next].operation == HG_OP_CONSTANT ? 0 : load;
}

/* Builds the body's formula. False if no formula could take less than `budget`. */
static bool unroll_body(hg_unroller *u, const hg_plan *plan, double budget)
{
    hg_formula *f = &u->formula;
    hg_value *const *carries = plan->inputs + plan->first_carry;
    bool done = hg_unroll_begin(u, NULL, LONGEST_AXIS);
    f->may_reorder = plan->role == HG_BACKWARD_BODY;
    for (size_t i = 0; done && i < plan->n_carries; i++)
        if (stays_in_memory(u, plan, i))
            hg_usage_of(u, carries[i]->storage)->latest_access =
                first_number(u, carries[i], &(hg_elements){0});
    for (size_t s = 0; done && s < plan->n_steps; s++)
        done = f->n_terms < MOST_TERMS && LEAST_PER_TERM * (double)f->n_terms < budget &&
               hg_unroll(u, &plan->steps[s]);
    for (size_t i = 0; done && i < plan->n_carries; i++)
        done = hg_usage_of(u, carries[i]->storage)->latest_access
                   ? close_chain(u, carries[i])
                   : link_carry(u, carries[i], plan->outputs[i]);
    if (!done)
        return false;
    hg_store_elements(u, is_not_a_new_row);
    f->goes_on = while_condition(u, plan);
    hg_close_carries(f);
    return hg_formula_cost(f) <= budget;
}

bool hg_make_loop_machine(hg_unroller *u, hg_plan *plan, double cost_of_groups)
{
    if (plan->role != HG_FORWARD_BODY && plan->role != HG_BACKWARD_BODY)
        return true;
    const double cost_of_binding = 20 + 3 * (double)(plan->n_inputs + plan->n_outputs);
    if (!unroll_body(u, plan, cost_of_groups + cost_of_binding) || u->formula.failed)
        return !u->formula.failed;
    plan->loop_machine = hg_machine_new(&u->formula, &plan->memory);
    return plan->loop_machine != NULL;
}
