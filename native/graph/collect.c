/* Finds the ops behind some roots. They come out in the order they were built: that is a valid
 * order to run them in, and it needs no more memory than the same program run eagerly. */
#include "graph.h"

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

typedef struct {
    hg_edge_filter filter;
    uint64_t oldest_serial;
    hg_op_list *found;
} search;

/* Marks the op, if it is wanted and has not been met before. */
static bool meets(const search *s, hg_op *op)
{
    if (!op || op->mark == hg_engine.last_mark || op->serial < s->oldest_serial)
        return false;
    op->mark = hg_engine.last_mark;
    return true;
}

static bool meets_root(const search *s, const hg_var *root)
{
    return var_passes(root, s->filter) && meets(s, root->producer);
}

static bool meets_input(const search *s, const hg_edge *edge)
{
    return edge_passes(edge, s->filter) && meets(s, edge->var->producer);
}

static bool append(hg_op_list *found, hg_op *op)
{
    if (found->count == found->capacity &&
        !hg_make_room(&found->ops, &found->capacity, hg_max(found->count + 1, 16), sizeof op))
        return false;
    found->ops[found->count++] = op;
    return true;
}

typedef enum { COMPLETE, OUT_OF_MEMORY, TOO_SPARSE } outcome;

/* Finds the ops by going back along the list of all vars, which is in order already, and mostly so
 * in memory too. That beats following edges and sorting, unless much else was built in between. */
static outcome sweep(const search *s, const hg_handle *roots, size_t n_roots)
{
    enum { VARS_AT_FIRST = 64, VARS_PER_OP = 16 };
    hg_op_list *found = s->found;
    const hg_var *var = NULL;
    size_t n_met = 0;
    for (size_t i = 0; i < n_roots; i++) {
        const hg_var *root = hg_var_of(roots[i]);
        if (meets_root(s, root)) {
            n_met++;
            var = !var || root->serial > var->serial ? root : var;
        }
    }
    for (size_t passed = 0; found->count < n_met; var = var->older, passed++) {
        hg_op *op = var->producer;
        if (passed > VARS_AT_FIRST + VARS_PER_OP * found->count)
            return TOO_SPARSE;
        if (!op || op->mark != hg_engine.last_mark || op->outputs[0] != var)
            continue;
        if (!append(found, op))
            return OUT_OF_MEMORY;
        for (uint32_t i = 0; i < op->n_inputs; i++)
            n_met += meets_input(s, &op->inputs[i]);
    }
    for (size_t i = 0; i < found->count / 2; i++) {
        hg_op *newer = found->ops[i];
        found->ops[i] = found->ops[found->count - 1 - i];
        found->ops[found->count - 1 - i] = newer;
    }
    return COMPLETE;
}

static int by_serial(const void *left, const void *right)
{
    uint64_t a = (*(hg_op *const *)left)->serial, b = (*(hg_op *const *)right)->serial;
    return (a > b) - (a < b);
}

static outcome follow_edges(const search *s, const hg_handle *roots, size_t n_roots)
{
    hg_op_list *found = s->found;
    for (size_t i = 0; i < n_roots; i++)
        if (meets_root(s, hg_var_of(roots[i])) && !append(found, hg_var_of(roots[i])->producer))
            return OUT_OF_MEMORY;
    for (size_t next = 0; next < found->count; next++) {
        const hg_op *op = found->ops[next];
        for (uint32_t i = 0; i < op->n_inputs; i++)
            if (meets_input(s, &op->inputs[i]) && !append(found, op->inputs[i].var->producer))
                return OUT_OF_MEMORY;
    }
    qsort(found->ops, found->count, sizeof *found->ops, by_serial);
    return COMPLETE;
}

bool hg_collect(const hg_handle *roots, size_t n_roots, hg_edge_filter filter,
                uint64_t oldest_serial, hg_op_list *found)
{
    *found = (hg_op_list){0};
    const search s = {filter, oldest_serial, found};
    hg_engine.last_mark++;
    outcome result = sweep(&s, roots, n_roots);
    if (result == TOO_SPARSE) {
        found->count = 0;
        hg_engine.last_mark++;
        result = follow_edges(&s, roots, n_roots);
    }
    if (result != COMPLETE) {
        hg_free(found->ops);
        *found = (hg_op_list){0};
    }
    return result == COMPLETE;
}
