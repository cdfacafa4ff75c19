/* A subgraph is a snapshot of the ops on the paths from some sources to some roots, in order, which
 * the host walks to differentiate or to batch them. */
#include "graph.h"

#include <string.h>

enum { NO_SLOT = -1 };

/* A var that depends on a source carries the current mark. A var that the subgraph only reads, a
 * side input, carries the mark before it. */
static bool is_active(const hg_var *var) { return var->mark == hg_engine.last_mark; }

static bool is_side_input(const hg_var *var) { return var->mark == hg_engine.last_mark - 1; }

static void activate(hg_var *var)
{
    var->mark = hg_engine.last_mark;
    var->slot = NO_SLOT;
}

static bool is_active_edge(const hg_edge *edge, hg_edge_filter filter)
{
    return (filter == HG_TRACED_EDGES || edge->tracked) && is_active(edge->var);
}

void hg_keep_active(hg_op_list *path, const hg_handle *sources, size_t n_sources,
                    hg_edge_filter filter, bool keeps_all)
{
    hg_engine.last_mark += 2; /* a new mark for side inputs too */
    for (size_t i = 0; i < n_sources; i++)
        activate(hg_var_of(sources[i]));
    size_t kept = 0;
    for (size_t next = 0; next < path->count; next++) {
        hg_op *op = path->ops[next];
        bool active = keeps_all;
        for (uint32_t i = 0; i < op->n_inputs && !active; i++)
            active = is_active_edge(&op->inputs[i], filter);
        for (uint32_t i = 0; active && i < op->n_outputs; i++)
            activate(op->outputs[i]);
        if (active)
            path->ops[kept++] = op;
    }
    path->count = kept;
}

static int64_t slot_of(hg_subgraph *subgraph, hg_var *var, bool is_read)
{
    if (!is_active(var) && !is_side_input(var)) {
        var->mark = hg_engine.last_mark - 1;
        var->slot = NO_SLOT;
    }
    if (var->slot == NO_SLOT) {
        var->slot = (int64_t)subgraph->n_vars;
        subgraph->are_pins[subgraph->n_vars] = false;
        subgraph->vars[subgraph->n_vars++] = hg_hold_history(var);
    }
    if (is_read && !subgraph->are_pins[var->slot]) {
        subgraph->are_pins[var->slot] = true;
        hg_hold_rule_pin(var);
        hg_drop_history(var);
    }
    return var->slot;
}

/* One block holds the subgraph and all its arrays. `numbers` is set to the room left for the
 * steps. */
static hg_subgraph *allocate_subgraph(const hg_op_list *path, size_t n_ends, int64_t **numbers)
{
    size_t n_vars = n_ends, n_numbers = n_ends;
    for (size_t i = 0; i < path->count; i++) {
        const hg_op *op = path->ops[i];
        n_vars += op->n_inputs + op->n_outputs;
        n_numbers += 2 * (size_t)op->n_inputs + op->n_outputs + op->n_params;
    }
    hg_subgraph *subgraph =
        hg_malloc(sizeof *subgraph + path->count * sizeof(hg_step) + n_numbers * sizeof(int64_t) +
                  n_vars * (sizeof(hg_handle) + sizeof(bool)));
    if (subgraph) {
        *subgraph = (hg_subgraph){.steps = (hg_step *)(subgraph + 1), .holds_vars = true};
        subgraph->ends = (int64_t *)(subgraph->steps + path->count);
        subgraph->vars = (hg_handle *)(subgraph->ends + n_numbers);
        subgraph->are_pins = (bool *)(subgraph->vars + n_vars);
        *numbers = subgraph->ends + n_ends;
    }
    return subgraph;
}

static bool is_selection(const hg_op *op)
{
    if (op->kind != HG_VIEW)
        return false;
    const hg_tensor *base = &op->inputs[0].var->tensor, *view = &op->outputs[0]->tensor;
    uint64_t named = 0;
    for (int axis = 0; axis < base->ndim; axis++)
        if (op->params[3 * axis] >= 0)
            named |= (uint64_t)1 << op->params[3 * axis];
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->dims[axis] != 1 && !(named >> axis & 1))
            return false;
    return true;
}

static bool is_transpose(const hg_op *op)
{
    static const int64_t map[] = {1, 0, 1, 0, 0, 1};
    if (op->kind != HG_VIEW || op->n_params != 6 || memcmp(op->params, map, sizeof map) != 0)
        return false;
    const hg_tensor *base = &op->inputs[0].var->tensor, *view = &op->outputs[0]->tensor;
    return view->ndim == 2 && view->size == base->size;
}

static int64_t *record_step(hg_subgraph *subgraph, const hg_op *op, hg_edge_filter filter,
                            int64_t *numbers)
{
    int64_t *slots = numbers, *active = slots + op->n_inputs + op->n_outputs;
    int64_t *params = active + op->n_inputs;
    uint8_t reads = hg_rule_reads(op);
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        slots[i] = slot_of(subgraph, op->inputs[i].var, reads >> hg_input_class(i) & 1);
        active[i] = is_active_edge(&op->inputs[i], filter);
    }
    for (uint32_t i = 0; i < op->n_outputs; i++)
        slots[op->n_inputs + i] = slot_of(subgraph, op->outputs[i], reads & HG_READS_OUTPUTS);
    memcpy(params, op->params, op->n_params * sizeof *params);
    subgraph->steps[subgraph->n_steps++] = (hg_step){
        .rule = op->rule, .payload = op->payload, .task = op->task,
        .site = op->site ? hg_copy_text(op->site) : NULL,
        .n_inputs = op->n_inputs, .n_outputs = op->n_outputs, .n_params = op->n_params,
        .n_differentiable = op->n_differentiable,
        .slots = slots, .active = active, .params = params,
        .kind = op->kind, .is_selection = is_selection(op), .is_transpose = is_transpose(op),
    };
    return params + op->n_params;
}

static hg_subgraph *record(const hg_op_list *path, const hg_handle *roots, size_t n_roots,
                           const hg_handle *sources, size_t n_sources, hg_edge_filter filter)
{
    int64_t *numbers;
    hg_subgraph *subgraph = allocate_subgraph(path, n_roots + n_sources, &numbers);
    if (!subgraph)
        return NULL;
    for (size_t i = 0; i < path->count; i++)
        numbers = record_step(subgraph, path->ops[i], filter, numbers);
    for (size_t i = 0; i < n_roots + n_sources; i++) {
        bool is_root = i < n_roots;
        hg_var *var = hg_var_of(is_root ? roots[i] : sources[i - n_roots]);
        bool joined = is_active(var) && (filter == HG_TRACED_EDGES || var->tracked);
        subgraph->ends[i] = !joined ? NO_SLOT : is_root ? slot_of(subgraph, var, false) : var->slot;
    }
    return subgraph;
}

hg_subgraph *hg_subgraph_new(const hg_handle *roots, size_t n_roots, const hg_handle *sources,
                             size_t n_sources, hg_follow follow, uint64_t since)
{
    bool is_recording = follow == HG_FOLLOW_RECORDING;
    hg_edge_filter filter = follow == HG_FOLLOW_GRADIENTS ? HG_TRACKED_EDGES : HG_TRACED_EDGES;
    uint64_t oldest = is_recording ? hg_recording() : UINT64_MAX;
    for (size_t i = 0; i < n_sources && !is_recording; i++)
        if (hg_var_of(sources[i])->serial < oldest)
            oldest = hg_var_of(sources[i])->serial;
    hg_subgraph *subgraph = NULL;
    hg_op_list path;
    hg_lock();
    if ((filter == HG_TRACED_EDGES || hg_check_history(roots, n_roots, sources, n_sources)) &&
        hg_collect(roots, n_roots, filter, oldest > since ? oldest : since, &path)) {
        hg_keep_active(&path, sources, n_sources, filter, is_recording);
        subgraph = record(&path, roots, n_roots, sources, n_sources, filter);
        hg_free(path.ops);
    }
    hg_unlock();
    return subgraph;
}

void hg_subgraph_let_go(hg_subgraph *subgraph)
{
    hg_lock();
    for (size_t i = 0; subgraph->holds_vars && i < subgraph->n_vars; i++)
        (subgraph->are_pins[i] ? hg_drop_rule_pin : hg_drop_history)(hg_var_of(subgraph->vars[i]));
    subgraph->holds_vars = false;
    hg_settle();
    hg_unlock();
}

void hg_subgraph_free(hg_subgraph *subgraph)
{
    hg_subgraph_let_go(subgraph);
    for (size_t i = 0; i < subgraph->n_steps; i++)
        if (subgraph->steps[i].site)
            hg_free(subgraph->steps[i].site);
    hg_free(subgraph);
}

static void take_if_older(hg_var *var, uint64_t since, hg_handle *found, size_t *count)
{
    if (var->tracked && var->serial < since && var->mark != hg_engine.last_mark) {
        var->mark = hg_engine.last_mark;
        found[(*count)++] = hg_hold_pin(var);
    }
}

hg_handle *hg_captures(const hg_handle *roots, size_t n_roots, uint64_t since, size_t *count)
{
    hg_op_list ops;
    hg_handle *found = NULL;
    hg_lock();
    if (hg_collect(roots, n_roots, HG_TRACKED_EDGES, since, &ops)) {
        size_t most = n_roots + 1;
        for (size_t i = 0; i < ops.count; i++)
            most += ops.ops[i]->n_inputs;
        found = hg_malloc(most * sizeof *found);
    }
    *count = 0;
    for (size_t i = 0; found && i < n_roots; i++)
        take_if_older(hg_var_of(roots[i]), since, found, count);
    for (size_t i = 0; found && i < ops.count; i++)
        for (uint32_t j = 0; j < ops.ops[i]->n_inputs; j++)
            if (ops.ops[i]->inputs[j].tracked)
                take_if_older(ops.ops[i]->inputs[j].var, since, found, count);
    hg_unlock();
    hg_free(ops.ops);
    return found;
}
