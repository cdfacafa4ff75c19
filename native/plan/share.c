/* Lets a loop keep the history for its gradient, so that a plan with both goes forward once. */
#include "plan.h"

#include <string.h>

/* The loop whose gradient comes is most often one of the last few. */
enum { MOST_WAITING = 64 };

static const hg_loop_form *form_of(const hg_plan_step *step)
{
    return (const hg_loop_form *)step->action.params;
}

static bool belongs_to(const hg_plan_step *gradient, const hg_plan_step *loop)
{
    const size_t bytes = loop->action.n_inputs * sizeof *loop->operands;
    return !loop->history && form_of(gradient)->original == form_of(loop)->forward &&
           memcmp(gradient->operands, loop->operands, bytes) == 0;
}

static bool share(hg_plan *plan, hg_plan_step *loop, hg_plan_step *gradient)
{
    hg_loop_form *form = hg_chunk_allocate(&plan->memory, 1, sizeof *form);
    if (!form)
        return false;
    *form = *form_of(loop);
    form->original = form->forward;
    form->forward = form_of(gradient)->remembering;
    loop->action.params = (int64_t *)form;
    loop->history = gradient->history = ++plan->n_histories;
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
        if (!form_of(step)->remembering)
            continue;
        for (size_t i = 0; i < MOST_WAITING && !step->history; i++)
            if (waiting[i] && belongs_to(step, waiting[i]) && !share(plan, waiting[i], step))
                return false;
    }
    return true;
}
