/* Describes the graph to Python's cycle collector. An op owns its payload, which may in turn own
 * the op's output. The census lists the ops that keep a payload alive, called owners, and what
 * keeps each owner alive. */
#include "graph.h"

static bool is_first_output(const hg_var *var)
{
    return var->producer && var->producer->outputs[0] == var;
}

/* An owner's index is kept in the slot of its first output. */
static int64_t owner_behind(const hg_var *var)
{
    const hg_op *op = var->producer;
    return op && op->mark == hg_engine.last_mark ? op->outputs[0]->slot : -1;
}

static size_t count_parents(const hg_op *op)
{
    size_t count = 0;
    for (uint32_t i = 0; i < op->n_inputs; i++)
        count += owner_behind(op->inputs[i].var) >= 0;
    return count;
}

static hg_census *number_owners(void)
{
    size_t n_owners = 0, n_parents = 0;
    hg_engine.last_mark++;
    for (hg_var *var = hg_has_payloads() ? hg_engine.oldest : NULL; var; var = var->newer) {
        size_t parents = is_first_output(var) ? count_parents(var->producer) : 0;
        if (parents > 0 || (is_first_output(var) && var->producer->payload)) {
            var->producer->mark = hg_engine.last_mark;
            var->slot = (int64_t)n_owners++;
            n_parents += parents;
        }
    }
    hg_census *census =
        hg_malloc(sizeof *census + n_owners * sizeof(hg_owner) + n_parents * sizeof(size_t));
    if (census) {
        census->n_owners = n_owners;
        census->owners = (hg_owner *)(census + 1);
        census->parents = (size_t *)(census->owners + n_owners);
    }
    return census;
}

static void describe_owners(hg_census *census)
{
    size_t next_parent = 0;
    for (hg_var *var = census->n_owners ? hg_engine.oldest : NULL; var; var = var->newer) {
        if (owner_behind(var) < 0)
            continue;
        const hg_op *op = var->producer;
        hg_owner *owner = &census->owners[owner_behind(var)];
        if (is_first_output(var)) {
            *owner = (hg_owner){.payload = op->payload, .task = op->task,
                                .first_parent = next_parent, .n_parents = count_parents(op)};
            for (uint32_t i = 0; i < op->n_inputs; i++)
                if (owner_behind(op->inputs[i].var) >= 0)
                    census->parents[next_parent++] = (size_t)owner_behind(op->inputs[i].var);
        }
        owner->unlisted += var->handles + var->pins + var->rule_pins + var->history_refs;
    }
}

hg_census *hg_census_new(const hg_handle *handles, size_t n_handles, int64_t *owner_of)
{
    hg_lock();
    hg_census *census = number_owners();
    if (census) {
        describe_owners(census);
        for (size_t i = 0; i < n_handles; i++)
            if ((owner_of[i] = owner_behind(hg_var_of(handles[i]))) >= 0)
                census->owners[owner_of[i]].unlisted--;
    }
    hg_unlock();
    return census;
}

void hg_census_free(hg_census *census) { hg_free(census); }
