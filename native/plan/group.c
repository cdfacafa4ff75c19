/* The fusion pass. It joins steps of a plan into groups, each of which runs as one compiled
 * formula, where the cost model says that this pays.
 *
 * A group starts at one step, and takes the later steps that have the same iteration space. A step
 * that does not fit moves before the group if it can, and otherwise after it, together with all
 * that depends on it. */
#include "unroll.h"

#include <string.h>

/* Limits on the time that planning takes. Steps that go before a group are grouped in turn, and
 * that nests no deeper than DEEPEST. */
enum { MOST_TERMS = 1 << 14, MOST_PASSED_OVER = 128, DEEPEST = 3 };

enum { BEYOND_CACHE = 1 << 16, SPARE_BYTES = 1 << 20 };

/* A step is a member of the group that is being tried, or moves before or after that group. */
typedef enum { MEMBER, BEFORE, AFTER, N_ROLES } role;

/* Whether any step of each role reads or writes one storage. */
typedef struct {
    uint32_t epoch; /* the flags are valid only if this equals the unroller's epoch */
    bool is_read[N_ROLES], is_written[N_ROLES];
} claims;

typedef struct {
    hg_unroller unroller;
    hg_plan *plan;
    claims *claims;      /* by the storage's number, with one more that orders the callbacks */
    hg_plan_step *spare; /* scratch for sort_by_role */
    uint8_t *roles;      /* the role of each step in the current trial */
    hg_step_list emitted;
    double cost; /* the estimated nanoseconds of the steps that have been emitted */
} grouping;

/* ---- Which steps may pass each other ---- */

static claims *claims_on(grouping *g, size_t number)
{
    claims *own = &g->claims[number];
    if (own->epoch != g->unroller.epoch)
        *own = (claims){.epoch = g->unroller.epoch};
    return own;
}

/* The number of storages that a step claims. Callbacks claim one more, as if they all wrote to it,
 * which keeps them in order. */
static size_t count_claims(const hg_plan_step *step)
{
    hg_extent extent;
    const bool may_call = !hg_is_pure(&step->action) && !hg_extent_of(step, &extent);
    return hg_operand_count(step) + may_call;
}

static claims *claim_of(grouping *g, const hg_plan_step *step, size_t i, bool *writes)
{
    *writes = i >= step->action.n_inputs;
    return claims_on(g, i < hg_operand_count(step) ? step->operands[i]->storage->number
                                                   : g->plan->n_storages);
}

static bool depends_on(grouping *g, const hg_plan_step *step, role others)
{
    bool writes;
    for (size_t i = 0, count = count_claims(step); i < count; i++) {
        const claims *own = claim_of(g, step, i, &writes);
        if (own->is_written[others] || (writes && own->is_read[others]))
            return true;
    }
    return false;
}

static void claim(grouping *g, const hg_plan_step *step, role as)
{
    bool writes;
    for (size_t i = 0, count = count_claims(step); i < count; i++) {
        claims *own = claim_of(g, step, i, &writes);
        if (writes)
            own->is_written[as] = true;
        else
            own->is_read[as] = true;
    }
}

/* ---- Trying a group ---- */

double hg_cost_alone(const hg_plan_step *step)
{
    const hg_kind kind = step->action.kind;
    const int64_t size = step->operands[step->action.n_inputs]->tensor.size;
    double elements = 0;
    bool is_flat = kind == HG_ELEMENTWISE;
    for (size_t i = 0; i < hg_operand_count(step); i++) {
        const hg_tensor *t = &step->operands[i]->tensor;
        if (kind != HG_WRITE || i == 1 || !step->is_in_place)
            elements += (double)t->size;
        is_flat = is_flat && hg_flat_step(t, size) >= 0;
    }
    /* Each estimate is a cost for the call, plus a cost for each element. */
    if (kind == HG_CALLBACK)
        return 150 + 2 * elements;
    if (kind == HG_WRITE && step->action.kernel) /* it reads the base too */
        return 50 + elements;
    return is_flat ? 12 + 0.25 * elements : 50 + 0.5 * elements;
}

static int64_t bytes_made(const hg_plan_step *step)
{
    int64_t bytes = 0;
    for (size_t i = step->action.n_inputs; i < hg_operand_count(step) && !step->is_in_place; i++)
        bytes += step->operands[i]->storage->bytes;
    return bytes;
}

/* Whether only the group's members read a storage, so that it need not be stored. */
static bool is_dropped(hg_unroller *u, const hg_storage *storage)
{
    const hg_usage *usage = hg_usage_of(u, storage);
    return usage->content == HG_IN_TERMS && usage->n_reads == usage->reads_left;
}

/* A step that no member needs is better left for a later group, where its own users are. */
static void postpone_unneeded(grouping *g, size_t start, size_t end)
{
    for (size_t s = end; s-- > start;) {
        const hg_plan_step *step = &g->plan->steps[s];
        if (g->roles[s] == BEFORE && !depends_on(g, step, BEFORE))
            g->roles[s] = AFTER;
        if (g->roles[s] != AFTER)
            claim(g, step, BEFORE);
    }
}

typedef struct {
    const hg_extent *extent; /* whose long axes are the group's space */
    int64_t longest;       /* the length of the longest axis that is unrolled */
    size_t end, n_members; /* `end` is the index after the group's last member */
    double alone, saving;    /* what the members would cost by themselves, and how much less */
} trial;

static trial try_group(grouping *g, size_t start, size_t end, const hg_extent *extent,
                       int64_t longest, int depth)
{
    hg_unroller *u = &g->unroller;
    const hg_plan_step *steps = g->plan->steps;
    trial found = {.extent = extent, .longest = longest, .end = start};
    if (!hg_unroll_begin(u, extent, longest))
        return found;
    /* The values that are moved before a group for its sake are all alive at once. */
    int64_t bytes_left = SPARE_BYTES + 4 * bytes_made(&steps[start]);
    bool any_waits = false;
    for (size_t s = start; s < end; s++) {
        if (s - found.end > MOST_PASSED_OVER || bytes_left < 0 || u->formula.n_terms >= MOST_TERMS)
            break;
        const bool is_loose = !depends_on(g, &steps[s], MEMBER);
        /* Large work that the group does not feed is better done beside its own users. */
        const bool must_wait = depends_on(g, &steps[s], AFTER) ||
                               (any_waits && is_loose && bytes_made(&steps[s]) >= BEYOND_CACHE);
        if (!must_wait && hg_unroll(u, &steps[s])) {
            g->roles[s] = MEMBER;
            found.end = s + 1;
            found.n_members++;
            found.alone += hg_cost_alone(&steps[s]);
        } else if (s == start) {
            return found;
        } else {
            const bool waits = must_wait || depth == DEEPEST || !is_loose;
            any_waits |= waits;
            g->roles[s] = waits ? AFTER : BEFORE;
            bytes_left -= waits ? 0 : bytes_made(&steps[s]);
        }
        if (g->roles[s] != BEFORE)
            claim(g, &steps[s], g->roles[s]);
    }
    postpone_unneeded(g, start, found.end);
    hg_store_elements(u, is_dropped);
    found.saving = found.alone - hg_formula_cost(&u->formula);
    return found;
}

/* The length of the longest axis that does not exceed `longest`, or 1. */
static int64_t longest_axis_within(const hg_extent *extent, int64_t longest)
{
    int64_t found = 1;
    for (int axis = 0; axis < extent->ndim - extent->n_core; axis++)
        if (extent->dims[axis] > found && extent->dims[axis] <= longest)
            found = extent->dims[axis];
    return found;
}

/* What a trial saves on as much work as `other` takes in. The steps that it leaves to later groups
 * are likely to gain at much the same rate. */
static double saving_beside(const trial *own, const trial *other)
{
    const double left_over = other->alone > own->alone ? other->alone - own->alone : 0;
    return own->saving * (1 + (own->saving > 0 ? 0.6 * left_over / own->alone : 0));
}

static bool is_better(const trial *new, const trial *old)
{
    return new->n_members > 0 &&
           (old->n_members == 0 || saving_beside(new, old) > saving_beside(old, new));
}

/* Tries the axes of the first step, and for a write those of its base too, with fewer and fewer of
 * them unrolled. Returns the best trial, and leaves the formula as that trial built it. */
static trial best_group(grouping *g, size_t start, size_t end, int depth)
{
    const hg_plan_step *first = &g->plan->steps[start];
    hg_extent extents[2];
    trial best = {0}, latest = {0};
    if (!hg_extent_of(first, &extents[0]))
        return best;
    const int n_extents = first->action.kind == HG_WRITE ? 2 : 1;
    hg_set_extent(&extents[1], hg_operand_type(first, 0), 0);
    for (const hg_extent *extent = extents; extent < extents + n_extents; extent++) {
        for (int64_t longest = HG_LONGEST_UNROLLED; longest > 0 && !g->unroller.formula.failed;
             longest = longest_axis_within(extent, longest) - 1) {
            latest = try_group(g, start, end, extent, longest, depth);
            if (is_better(&latest, &best))
                best = latest;
        }
    }
    const bool is_current = best.extent == latest.extent && best.longest == latest.longest;
    if (best.n_members > 0 && !is_current && !g->unroller.formula.failed)
        best = try_group(g, start, end, best.extent, best.longest, depth);
    best.extent = NULL;
    return best;
}

/* ---- Emitting ---- */

static void retire(grouping *g, const hg_plan_step *step)
{
    for (uint32_t i = 0; i < step->action.n_inputs; i++)
        hg_usage_of(&g->unroller, step->operands[i]->storage)->reads_left--;
}

/* Makes the group's step, whose operands are one value for each storage that it touches in memory.
 * Large temporaries of its fallbacks get their own buffers, allocated only if the fallbacks run. */
static bool make_step(grouping *g, size_t start, trial chosen, hg_plan_step *step)
{
    hg_unroller *u = &g->unroller;
    hg_machine *machine = hg_machine_new(&u->formula, &g->plan->memory);
    hg_value **operands = hg_region_alloc(&g->plan->memory, u->formula.n_streams, sizeof *operands);
    if (!machine || !operands)
        return false;
    *step = (hg_plan_step){.operands = operands, .machine = machine};
    step->n_fallbacks = hg_machine_may_decline(machine) ? chosen.n_members : 0;
    if (g->plan->tallies &&
        !(step->tallies = hg_region_alloc(&g->plan->memory, chosen.n_members, sizeof(size_t))))
        return false;
    for (size_t s = start; s < chosen.end; s++) {
        const hg_plan_step *member = &g->plan->steps[s];
        if (g->roles[s] != MEMBER)
            continue;
        if (step->tallies)
            step->tallies[step->n_tallies++] = member->tallies[0];
        for (size_t i = 0; i < hg_operand_count(member); i++) {
            hg_storage *storage = member->operands[i]->storage;
            hg_usage *usage = hg_usage_of(u, storage);
            if (usage->is_listed)
                continue;
            usage->is_listed = true;
            if (!usage->is_fresh || !is_dropped(u, storage))
                operands[step->action.n_inputs++] = member->operands[i];
            else if (step->n_fallbacks > 0 && storage->bytes >= HG_LARGE_BYTES)
                storage->is_shared = true;
        }
    }
    return true;
}

/* Puts the steps in the order before, members, after. Returns the number that go before. */
static size_t sort_by_role(grouping *g, size_t start, size_t end)
{
    static const role order[] = {BEFORE, MEMBER, AFTER};
    size_t count = 0, n_before = 0;
    for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
        for (size_t s = start; s < end; s++)
            if (g->roles[s] == order[i])
                g->spare[count++] = g->plan->steps[s];
        if (order[i] == BEFORE)
            n_before = count;
    }
    memcpy(g->plan->steps + start, g->spare, count * sizeof *g->spare);
    return n_before;
}

/* How many members of a group that does not pay are left to run by themselves. If it begins with
 * steps such as a gather, which limit the choice of its space, the elementwise steps after those
 * get another trial. */
static size_t count_given_up(const hg_plan_step *members, size_t n_members)
{
    size_t count = 0;
    while (count < n_members && members[count].action.kind != HG_ELEMENTWISE)
        count++;
    return count ? count : (size_t)hg_max(n_members, 1);
}

static bool group_steps(grouping *g, size_t start, size_t end, int depth)
{
    hg_plan_step *steps = g->plan->steps;
    while (start < end) {
        const trial chosen = best_group(g, start, end, depth);
        hg_plan_step group = {0};
        const bool pays =
            chosen.saving > 0 && (chosen.n_members > 1 || steps[start].action.payload);
        if (g->unroller.formula.failed || (pays && !make_step(g, start, chosen, &group)))
            return false;
        if (pays)
            g->cost -= chosen.saving;
        const size_t first = start + (chosen.n_members ? sort_by_role(g, start, chosen.end) : 0);
        if (!group_steps(g, start, first, depth + 1))
            return false;
        if (pays && !hg_append_step(&g->emitted, &group))
            return false;
        /* The members stay if they run by themselves, or as the group's fallbacks. */
        const bool keeps_members = !pays || group.n_fallbacks > 0;
        const size_t n_taken =
            pays ? chosen.n_members : count_given_up(steps + first, chosen.n_members);
        for (start = first; start < first + n_taken; start++) {
            retire(g, &steps[start]);
            g->cost += hg_cost_alone(&steps[start]);
            if (keeps_members && !hg_append_step(&g->emitted, &steps[start]))
                return false;
        }
    }
    return true;
}

/* ---- The pass ---- */

static bool open_grouping(grouping *g, hg_region **scratch)
{
    hg_plan *plan = g->plan;
    for (hg_storage *storage = plan->storages; storage; storage = storage->next)
        storage->number = plan->n_storages++;
    if (!(g->claims = hg_region_alloc(scratch, plan->n_storages + 1, sizeof(claims))) ||
        !(g->unroller.usages = hg_region_alloc(scratch, plan->n_storages, sizeof(hg_usage))) ||
        !(g->unroller.nodes = hg_region_alloc(scratch, HG_SCRATCH_NODES, sizeof(hg_node))) ||
        !(g->spare = hg_region_alloc(scratch, plan->n_steps, sizeof *g->spare)) ||
        !(g->roles = hg_region_alloc(scratch, plan->n_steps, 1)))
        return false;
    for (size_t s = 0; s < plan->n_steps; s++)
        for (uint32_t i = 0; i < plan->steps[s].action.n_inputs; i++)
            hg_usage_of(&g->unroller, plan->steps[s].operands[i]->storage)->reads_left++;
    for (size_t i = 0; i < plan->n_outputs; i++)
        hg_usage_of(&g->unroller, plan->outputs[i]->storage)->reads_left++;
    return true;
}

bool hg_plan_groups(hg_plan *plan)
{
    grouping g = {.unroller = {.plan = plan}, .plan = plan};
    hg_region *scratch = NULL;
    const bool done = open_grouping(&g, &scratch) && group_steps(&g, 0, plan->n_steps, 0) &&
                      hg_make_loop_machine(&g.unroller, plan, g.cost) &&
                      hg_replace_steps(plan, &g.emitted);
    hg_free(g.emitted.steps);
    hg_formula_free(&g.unroller.formula);
    hg_region_free(scratch);
    return done;
}
