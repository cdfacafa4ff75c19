/* A pass that pairs each loop with its gradient, if the plan has both. The loop then saves the
 * history that the gradient needs, and the forward steps run once rather than twice. */
#include "plan.h"

#include <string.h>

/* A gradient looks for its loop among this many of the latest loops. */
enum { MOST_WAITING = 64 };

static const hg_loop_form *form_of(const hg_plan_step *step)
{
    return (const hg_loop_form *)step->action.params;
}

static bool belongs_to(const hg_plan_step *gradient, const hg_plan_step *loop)
{
    const size_t bytes = loop->action.n_inputs * sizeof *loop->operands;
    return loop->history_slot < 0 && form_of(gradient)->original == form_of(loop)->forward &&
           memcmp(gradient->operands, loop->operands, bytes) == 0;
}

static bool share(hg_plan *plan, hg_plan_step *loop, hg_plan_step *gradient)
{
    hg_loop_form *form = hg_region_alloc(&plan->memory, 1, sizeof *form);
    if (!form)
        return false;
    *form = *form_of(loop);
    form->original = form->forward;
    form->forward = form_of(gradient)->saving_residuals;
    loop->action.params = (int64_t *)form;
    loop->history_slot = gradient->history_slot = (int)plan->n_histories++;
    return true;
}

bool hg_plan_shared_histories(hg_plan *plan)
{
    hg_plan_step *waiting[MOST_WAITING] = {0};
    size_t n_loops = 0;
    for (hg_plan_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        if (step->action.kind != HG_LOOP)
            continue;
        if (!form_of(step)->backward)
            waiting[n_loops++ % MOST_WAITING] = step;
        if (!form_of(step)->saving_residuals)
            continue;
        for (size_t i = 0; i < MOST_WAITING && step->history_slot < 0; i++)
            if (waiting[i] && belongs_to(step, waiting[i]) && !share(plan, waiting[i], step))
                return false;
    }
    return true;
}
