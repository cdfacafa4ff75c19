/* Finds stragglers: pending ops that no run has asked for, and that alone keep a large buffer.
 *
 * A run computes only what its roots need. A long loop may also leave a pending `u.sum()` or `u[0]`
 * for each of its `u`, and each would keep its input alive. So a run computes such ops too, if they
 * need no callback and soon lead to less memory. */
#include "graph.h"

enum { MOST_OPS_AHEAD = 32, MOST_OPS_BEHIND = 8 };

static hg_op *stragglers;

void hg_list_reader(hg_edge *edge)
{
    edge->next_pending = edge->var->pending_edges;
    if (edge->next_pending)
        edge->next_pending->previous_pending = edge;
    edge->var->pending_edges = edge;
}

void hg_unlist_reader(hg_edge *edge)
{
    *(edge->previous_pending ? &edge->previous_pending->next_pending : &edge->var->pending_edges) =
        edge->next_pending;
    if (edge->next_pending)
        edge->next_pending->previous_pending = edge->previous_pending;
}

static bool is_native(const hg_op *op)
{
    return op->kind != HG_CALLBACK && op->kind != HG_LOOP && !op->watched && !op->traced;
}

/* Whether running the op, and a few of its readers, would leave much less memory than `bytes`.
 * `budget` limits the ops that are looked at. */
static bool leads_to_less(const hg_op *op, int64_t bytes, int *budget)
{
    const hg_var *output = op->outputs[0];
    if (--*budget < 0 || !is_native(op))
        return false;
    /* A view frees its base only if it is small enough to be copied out. */
    if (hg_bytes(&output->tensor) <= bytes / (hg_may_share_memory(op->kind) ? 8 : 2))
        return true;
    if (hg_present_readers(output) > output->pending_readers || !output->pending_edges)
        return false;
    for (const hg_edge *edge = output->pending_edges; edge; edge = edge->next_pending)
        if (!leads_to_less(edge->op, bytes, budget))
            return false;
    return true;
}

static bool is_straggler(const hg_edge *reader, int *budget)
{
    const hg_op *op = reader->op;
    return op->holds == 0 && !op->outputs[0]->stalled &&
           leads_to_less(op, hg_bytes(&reader->var->tensor), budget);
}

bool hg_awaits_straggler(const hg_var *var)
{
    int budget = hg_present_readers(var) == var->pending_readers ? MOST_OPS_AHEAD : 0;
    for (hg_edge *edge = var->pending_edges; edge && budget-- > 0; edge = edge->next_pending)
        if (is_straggler(edge, &budget))
            return true;
    return false;
}

void hg_note_stragglers(hg_var *var)
{
    int budget = MOST_OPS_AHEAD;
    for (hg_edge *edge = var->pending_edges; edge && budget-- > 0; edge = edge->next_pending) {
        hg_op *op = edge->op;
        if (is_straggler(edge, &budget)) {
            op->holds++;
            op->next_straggler = stragglers;
            stragglers = op;
        }
    }
}

bool hg_has_stragglers(void) { return stragglers != NULL; }

hg_var *hg_take_straggler(void)
{
    while (stragglers) {
        hg_op *op = stragglers;
        hg_var *output = op->state == HG_PENDING ? op->outputs[0] : NULL;
        stragglers = op->next_straggler;
        hg_op_unschedule(op);
        if (output)
            return output;
    }
    return NULL;
}

hg_op *hg_ready_op_towards(const hg_var *var)
{
    for (int depth = 0; depth < MOST_OPS_BEHIND && !hg_has(var, HG_COMPUTED); depth++) {
        hg_op *op = var->producer;
        if (op->state != HG_PENDING || !is_native(op))
            break;
        uint32_t i = 0;
        while (i < op->n_inputs && hg_has(op->inputs[i].var, HG_COMPUTED))
            i++;
        if (i == op->n_inputs)
            return op;
        var = op->inputs[i].var;
    }
    return NULL;
}
