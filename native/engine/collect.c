/* Finds the ops behind some roots. They come out in the order they were built: that is a valid
 * order to run them in, and it needs no more memory than the same program run eagerly. */
#include "engine.h"

#include <stdlib.h>

static bool var_passes(const hg_var *var, hg_edge_filter filter)
{
    return filter == HG_PENDING_EDGES  ? !hg_has(var, HG_COMPUTED)
           : filter == HG_TRACED_EDGES ? hg_has(var, HG_TRACED)
                                       : var->tracked;
}

static bool edge_passes(const hg_edge *edge, hg_edge_filter filter)
{
    return filter == HG_TRACKED_EDGES ? edge->tracked : var_passes(edge->var, filter);
}

static bool visit(hg_op *op, uint64_t oldest_serial, hg_op_list *found)
{
    if (!op || op->mark == hg_engine.last_mark || op->serial < oldest_serial)
        return true;
    if (found->count == found->capacity) {
        size_t capacity = found->capacity ? 2 * found->capacity : 32;
        hg_op **grown = hg_realloc(found->ops, capacity * sizeof *grown);
        if (!grown)
            return false;
        found->ops = grown;
        found->capacity = capacity;
    }
    op->mark = hg_engine.last_mark;
    found->ops[found->count++] = op;
    return true;
}

static int by_serial(const void *left, const void *right)
{
    uint64_t a = (*(hg_op *const *)left)->serial, b = (*(hg_op *const *)right)->serial;
    return (a > b) - (a < b);
}

/* The list of all vars is in order already. Reading the marked ops off it beats sorting, unless
 * much else was built in between. */
static void order(hg_op_list *found)
{
    if (found->count < 2)
        return;
    hg_op *first = found->ops[0], *last = first;
    for (size_t i = 1; i < found->count; i++) {
        first = found->ops[i]->serial < first->serial ? found->ops[i] : first;
        last = found->ops[i]->serial > last->serial ? found->ops[i] : last;
    }
    if (last->serial - first->serial > 16 * found->count) {
        qsort(found->ops, found->count, sizeof *found->ops, by_serial);
        return;
    }
    size_t next = 0;
    for (hg_var *var = first->outputs[0]; next < found->count; var = var->newer) {
        hg_op *op = var->producer;
        if (op && op->mark == hg_engine.last_mark && op->outputs[0] == var)
            found->ops[next++] = op;
    }
}

bool hg_collect(const hg_handle *roots, size_t n_roots, hg_edge_filter filter,
                uint64_t oldest_serial, hg_op_list *found)
{
    *found = (hg_op_list){0};
    hg_engine.last_mark++;
    bool complete = true;
    for (size_t i = 0; i < n_roots && complete; i++)
        if (var_passes(hg_var_of(roots[i]), filter))
            complete = visit(hg_var_of(roots[i])->producer, oldest_serial, found);
    for (size_t next = 0; next < found->count && complete; next++) {
        const hg_op *op = found->ops[next];
        for (uint32_t i = 0; i < op->n_inputs && complete; i++)
            if (edge_passes(&op->inputs[i], filter))
                complete = visit(op->inputs[i].var->producer, oldest_serial, found);
    }
    if (complete) {
        order(found);
    } else {
        hg_free(found->ops);
        *found = (hg_op_list){0};
    }
    return complete;
}
