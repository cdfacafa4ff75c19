/* Profiles plans. A plan that is made under HG_PROFILED has a tally of time and memory for each op.
 * A group's time is divided among its members in proportion to what each would cost alone. */
#include "executor.h"
#include "plan.h"

#include <stdatomic.h>

struct hg_tally {
    const char *name, *site;
    double weight;
    int64_t bytes; /* of one call's outputs */
    _Atomic int64_t nanoseconds, calls, peak_bytes;
};

bool hg_open_tallies(hg_plan *plan)
{
    if (!(plan->tallies = hg_region_alloc(&plan->memory, plan->n_steps, sizeof(hg_tally))))
        return false;
    plan->n_tallies = plan->n_steps;
    for (size_t s = 0; s < plan->n_steps; s++) {
        hg_plan_step *step = &plan->steps[s];
        hg_tally *tally = &plan->tallies[s];
        tally->name = step->action.rule ? step->action.rule->name : "copy";
        tally->site = step->action.site ? step->action.site : "";
        tally->weight = hg_cost_alone(step);
        for (size_t i = step->action.n_inputs; i < hg_operand_count(step); i++)
            tally->bytes += hg_bytes(&step->operands[i]->tensor);
        if (!(step->tallies = hg_region_alloc(&plan->memory, 1, sizeof *step->tallies)))
            return false;
        step->tallies[step->n_tallies++] = s;
    }
    return true;
}

/* Threads share a plan, and one must not lower the peak that another has just set. */
static void raise_to(_Atomic int64_t *peak, int64_t value)
{
    int64_t seen = *peak;
    while (value > seen && !atomic_compare_exchange_weak(peak, &seen, value))
        continue;
}

void hg_tally_time(const hg_plan *plan, const hg_plan_step *step, int64_t calls,
                   hg_executor *executor)
{
    const size_t count = step ? step->n_tallies : plan->n_tallies;
    const double seconds = hg_now() - executor->mark;
    hg_lock();
    const int64_t active_bytes = hg_counters.active_bytes;
    hg_unlock();
    double total_weight = 0;
    for (size_t i = 0; i < count; i++)
        total_weight += plan->tallies[step ? step->tallies[i] : i].weight;
    for (size_t i = 0; i < count; i++) {
        hg_tally *tally = &plan->tallies[step ? step->tallies[i] : i];
        tally->nanoseconds += (int64_t)(1e9 * seconds * tally->weight / total_weight + 0.5);
        tally->calls += calls;
        raise_to(&tally->peak_bytes, active_bytes);
    }
    executor->mark = hg_now();
}

bool hg_plan_timing(const hg_plan *plan, size_t index, hg_timing_of_op *timing)
{
    if (index >= plan->n_tallies)
        return false;
    const hg_tally *tally = &plan->tallies[index];
    *timing = (hg_timing_of_op){.name = tally->name,
                                .site = tally->site,
                                .seconds = 1e-9 * (double)tally->nanoseconds,
                                .calls = tally->calls,
                                .bytes = tally->calls * tally->bytes,
                                .peak_bytes = tally->peak_bytes};
    return true;
}
