/* Frees history for `retain_graph=False`, and remembers enough of each cut that a later gradient
 * which needed that history raises.
 *
 * Each cut is given one of 64 families, which are the bits of two masks in a var. The vars upstream
 * of it get that bit in `fed_families`, and the vars downstream in `severed_families`. A path may
 * have been cut if its two ends share a family, and its source is older than the newest cut
 * upstream of its root. With more than 64 unrelated cuts alive, families are shared, which can only
 * raise too often. */
#include "graph.h"

enum { N_FAMILIES = 64 };

/* For each family: the number of live vars upstream of its cuts. */
static int64_t feeders[N_FAMILIES];

static void join_family(hg_var *var, int family)
{
    uint64_t bit = (uint64_t)1 << family;
    if (!(var->fed_families & bit))
        feeders[family]++;
    var->fed_families |= bit;
}

void hg_leave_families(hg_var *var)
{
    for (; var->fed_families; var->fed_families &= var->fed_families - 1)
        feeders[__builtin_ctzll(var->fed_families)]--;
}

/* Picks the family that all sources are in already, or else the one with the fewest vars. */
static int choose_family(const hg_handle *sources, size_t n_sources)
{
    uint64_t shared = n_sources ? UINT64_MAX : 0;
    for (size_t i = 0; i < n_sources; i++)
        shared &= hg_var_of(sources[i])->fed_families;
    if (shared)
        return __builtin_ctzll(shared);
    static int last;
    int smallest = last = (last + 1) % N_FAMILIES;
    for (int family = 0; family < N_FAMILIES; family++)
        if (feeders[family] < feeders[smallest])
            smallest = family;
    return smallest;
}

bool hg_check_history(const hg_handle *roots, size_t n_roots, const hg_handle *sources,
                      size_t n_sources)
{
    uint64_t severed_at = 0, families = 0;
    for (size_t i = 0; i < n_roots; i++) {
        const hg_var *root = hg_var_of(roots[i]);
        severed_at = root->severed_at > severed_at ? root->severed_at : severed_at;
        families |= root->severed_families;
    }
    for (size_t i = 0; i < n_sources; i++) {
        const hg_var *source = hg_var_of(sources[i]);
        if (source->fed_families & families && source->serial < severed_at)
            return hg_fail(HG_BAD_STATE, "grad: the history of target %zu was freed by an earlier "
                           "call with retain_graph=False; leave retain_graph=True in that call", i);
    }
    return true;
}

static void tell_descendants(const hg_op_list *cut, int family)
{
    for (size_t i = 0; i < cut->count; i++) {
        for (uint32_t j = 0; j < cut->ops[i]->n_outputs; j++) {
            cut->ops[i]->outputs[j]->severed_at = cut->ops[i]->serial;
            cut->ops[i]->outputs[j]->severed_families |= (uint64_t)1 << family;
        }
    }
    for (hg_var *var = cut->ops[0]->outputs[0]; var; var = var->newer) {
        for (hg_edge *edge = var->tracked_edges; edge; edge = edge->next) {
            for (uint32_t j = 0; j < edge->op->n_outputs; j++) {
                hg_var *output = edge->op->outputs[j];
                output->severed_families |= var->severed_families;
                if (output->severed_at < var->severed_at)
                    output->severed_at = var->severed_at;
            }
        }
    }
}

bool hg_sever(const hg_handle *roots, size_t n_roots, const hg_handle *sources, size_t n_sources)
{
    hg_op_list path;
    hg_lock();
    bool found = hg_collect(roots, n_roots, HG_TRACKED_EDGES, 0, &path);
    int family = choose_family(sources, n_sources);
    for (size_t i = 0; i < path.count; i++)
        for (uint32_t j = 0; j < path.ops[i]->n_inputs; j++)
            if (path.ops[i]->inputs[j].tracked)
                join_family(path.ops[i]->inputs[j].var, family);
    hg_keep_active(&path, sources, n_sources, HG_TRACKED_EDGES, false);
    if (path.count > 0)
        tell_descendants(&path, family);
    for (size_t i = 0; i < path.count; i++)
        hg_op_untrack(path.ops[i]);
    hg_settle();
    hg_unlock();
    hg_free(path.ops);
    return found;
}
