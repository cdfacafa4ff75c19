/* Runs pending ops in order, and returns to the host to pause or to have a callback called. Several
 * runs may share ops, from many threads or from a callback that reads a var. The first run to reach
 * an op claims it, and the others wait. The lock is released while the host works, and for all but
 * tiny kernels.
 *
 * Loop ops, and runs of a whole plan, are handed to the executor in plan/. */
#define _DEFAULT_SOURCE
#include "graph.h"

#include <string.h>
#include <time.h>

/* So that Ctrl-C gets through, a run pauses after about WORK_BETWEEN_PAUSES elements, and waits for
 * another thread for at most WAIT_NANOSECONDS at a time. */
static const int64_t WORK_BETWEEN_PAUSES = 1 << 22, WORK_PER_OP = 64;
static const int64_t BRIEF_WORK = 1 << 12;
static const long WAIT_NANOSECONDS = 20 * 1000 * 1000;

struct hg_run {
    hg_op_list schedule;
    size_t next;       /* the index in `schedule` of the op to run */
    hg_op *claimed;    /* the op that this run has begun and not completed, or NULL */
    hg_status request; /* what the host was last asked to do with `claimed` */
    hg_var *straggler; /* the pinned output that is being computed beside the schedule, or NULL */
    size_t unfused_until; /* the ops before this index in `schedule` run one by one */
    size_t linalg_unfused_until; /* before this index, linear algebra runs op by op */
    size_t window_limit;  /* the most ops in the next window */
    hg_executor executor;
    hg_loop_run *loop; /* the state of `claimed` if it is a loop; `operands` are that loop's */
    hg_loan *operands;
    const hg_plan *plan; /* for the run of a plan, with its frame; otherwise NULL */
    hg_frame *frame;
    size_t n_roots;
    hg_handle roots[];
};

hg_run *hg_run_open(const hg_handle *roots, size_t n_roots)
{
    hg_run *run = hg_malloc(sizeof *run + n_roots * sizeof *roots);
    if (!run)
        return NULL;
    *run = (hg_run){.n_roots = n_roots, .window_limit = HG_MOST_IN_WINDOW};
    hg_lock();
    for (size_t i = 0; i < n_roots; i++) /* which revives any that is evicted */
        run->roots[i] = hg_hold_pin(hg_var_of(roots[i]));
    if (hg_collect(roots, n_roots, HG_PENDING_EDGES, 0, &run->schedule)) {
        for (size_t i = 0; i < run->schedule.count; i++)
            run->schedule.ops[i]->holds++;
    } else {
        for (size_t i = 0; i < n_roots; i++)
            hg_drop_pin(hg_var_of(roots[i]));
        hg_free(run);
        run = NULL;
    }
    hg_settle();
    hg_unlock();
    return run;
}

static void announce_progress(void)
{
    if (hg_engine.waiters > 0)
        pthread_cond_broadcast(&hg_engine.progress);
}

static void wait_for_progress(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += WAIT_NANOSECONDS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    hg_engine.waiters++;
    pthread_cond_timedwait(&hg_engine.progress, &hg_mutex, &deadline);
    hg_engine.waiters--;
}

void hg_unclaim(hg_op *op)
{
    for (uint32_t i = 0; i < op->n_outputs; i++)
        hg_drop_buffer(op->outputs[i]);
    op->state = HG_PENDING;
}

static bool is_observed(const hg_op *op)
{
    return op->watched || hg_mode() & (HG_CHECK_FINITE | HG_HOOKED);
}

static hg_status ask_host(hg_run *run, hg_status what, hg_request *request)
{
    const hg_op *op = run->claimed;
    *request = (hg_request){
        .rule = op->rule, .payload = op->payload, .task = op->task, .site = op->site,
        .n_inputs = op->n_inputs, .n_outputs = op->n_outputs, .watched = op->watched,
        .seconds = what == HG_OBSERVE ? hg_now() - run->executor.mark : 0,
    };
    return run->request = what;
}

static void complete(hg_run *run)
{
    hg_op_complete(run->claimed);
    run->claimed = NULL;
    run->request = HG_FINISHED;
    hg_settle();
    announce_progress();
}

void hg_leave_for_kernel(void)
{
    hg_engine.kernels_running++;
    hg_unlock();
}

void hg_return_from_kernel(void)
{
    hg_lock();
    hg_engine.kernels_running--;
    announce_progress();
}

static bool run_kernel(const hg_op *op)
{
    hg_leave_for_kernel();
    bool done = hg_execute(op);
    hg_return_from_kernel();
    return done;
}

static hg_loan operand_of(const hg_op *op, uint32_t index)
{
    hg_var *var = index < op->n_inputs ? op->inputs[index].var : op->outputs[index - op->n_inputs];
    return (hg_loan){var->tensor, var->buffer};
}

/* open_loop and close_loop are called without the lock. */
static bool open_loop(hg_run *run, const hg_op *op)
{
    if (!(run->operands = hg_malloc((op->n_inputs + op->n_outputs) * sizeof *run->operands)))
        return false;
    for (uint32_t i = 0; i < op->n_inputs + op->n_outputs; i++)
        run->operands[i] = operand_of(op, i);
    run->loop = hg_loop_open((const hg_loop_form *)op->params, run->operands, op->n_inputs, NULL);
    return run->loop != NULL;
}

static void close_loop(hg_run *run)
{
    if (run->loop)
        hg_loop_close(run->loop);
    hg_free(run->operands);
    run->loop = NULL;
    run->operands = NULL;
}

void hg_claim(hg_op *op)
{
    op->state = HG_RUNNING;
    op->runner = hg_thread_number();
}

/* The host kept a writable view of this output, so the var moves to memory of its own. */
static bool leave_buffer_to_host(hg_var *output)
{
    hg_buffer *own = hg_buffer_new(hg_bytes(&output->tensor));
    if (!own)
        return false;
    output->tensor.data = memcpy(hg_buffer_data(own), output->tensor.data,
                                 hg_bytes(&output->tensor));
    hg_drop_buffer(output);
    output->buffer = own;
    return true;
}

/* The functions below return HG_FINISHED when the run can go on to the next op. */

static hg_status accept_outputs(hg_run *run, hg_request *request)
{
    hg_op *op = run->claimed;
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        hg_var *output = op->outputs[i];
        if (hg_is_unwritten(op->rule, &output->tensor, op->serial)) {
            ask_host(run, HG_UNWRITTEN, request);
            request->unwritten = i;
            return HG_UNWRITTEN;
        }
        if (output->buffer->refs > 1 && !leave_buffer_to_host(output))
            return HG_FAILED;
    }
    return is_observed(op) ? ask_host(run, HG_OBSERVE, request) : HG_FINISHED;
}

static hg_status resume_loop(hg_run *run, hg_request *request)
{
    const hg_op *op = run->claimed;
    hg_leave_for_kernel();
    hg_status status =
        run->loop || open_loop(run, op) ? hg_loop_resume(run->loop, &run->executor) : HG_FAILED;
    if (status == HG_FINISHED)
        close_loop(run);
    hg_return_from_kernel();
    return status == HG_FINISHED && is_observed(op) ? ask_host(run, HG_OBSERVE, request) : status;
}

static hg_status start(hg_run *run, hg_op *op, hg_request *request)
{
    /* An observer may reject the result, and the op must then be able to run again. */
    bool observed = is_observed(op);
    run->executor.mark = observed ? hg_now() : 0;
    hg_claim(op);
    run->claimed = op;
    if (!hg_prepare_outputs(op, !observed))
        return HG_FAILED;
    if (op->kind == HG_LOOP)
        return resume_loop(run, request);
    bool done = op->kind != HG_CALLBACK;
    if (hg_needs_kernel(op))
        done = (hg_is_tiny(op) && hg_execute_tiny(op)) || run_kernel(op);
    if (!done)
        return op->kind == HG_CALLBACK ? ask_host(run, HG_CALL, request) : HG_FAILED;
    return observed ? ask_host(run, HG_OBSERVE, request) : HG_FINISHED;
}

static hg_status meet_running_op(hg_op *op)
{
    if (op->runner == hg_thread_number()) {
        hg_fail(HG_BAD_STATE, "%s: its callback read a Var that depends on the op's own output; "
                "use data[\"outputs\"] instead", op->rule->name);
        return HG_FAILED;
    }
    if (hg_was_left_by_fork(op->runner)) {
        hg_unclaim(op);
        return HG_FINISHED;
    }
    wait_for_progress();
    return op->state == HG_RUNNING ? HG_PAUSED : HG_FINISHED;
}

/* Takes one step for a straggler, if there is one. An error is left for whoever reads the
 * straggler. */
static bool help_straggler(hg_run *run)
{
    if (!run->straggler) {
        if (hg_mode() & (HG_CHECK_FINITE | HG_HOOKED) || !(run->straggler = hg_take_straggler()))
            return false;
        hg_hold_pin(run->straggler);
    }
    hg_op *op = hg_ready_op_towards(run->straggler);
    if (op && start(run, op, &(hg_request){0}) == HG_FINISHED)
        return true;
    if (op) {
        hg_unclaim(op);
        run->claimed = NULL;
    }
    run->straggler->stalled = !hg_has(run->straggler, HG_COMPUTED) && op;
    hg_drop_pin(run->straggler);
    run->straggler = NULL;
    hg_settle();
    return true;
}

static int64_t work_of(const hg_op *op)
{
    return WORK_PER_OP + op->outputs[0]->tensor.size +
           (op->n_inputs ? op->inputs[0].var->tensor.size : 0);
}

/* Whether the engine's own part in the op is sure to be short. */
static bool is_brief(const hg_op *op)
{
    if (op->kind != HG_CALLBACK)
        return hg_is_tiny(op) && work_of(op) <= BRIEF_WORK;
    int64_t size = 0;
    for (uint32_t i = 0; i < op->n_outputs; i++)
        size += op->outputs[i]->tensor.size;
    return op->n_params == 0 && size <= BRIEF_WORK;
}

/* Whether the op was finished, evicted and revived while this run had it in its schedule. The run
 * then does not need it. */
static bool is_revived_for_others(const hg_op *op)
{
    for (uint32_t i = 0; op->state == HG_PENDING && i < op->n_inputs; i++)
        if (!hg_has(op->inputs[i].var, HG_COMPUTED))
            return true;
    return false;
}

/* Runs the ops that must precede a window. Another thread may have taken any of them meanwhile. */
static hg_status run_early_ops(hg_run *run, const hg_window *window, hg_request *request)
{
    for (size_t i = 0; i < window->n_early && !hg_engine.forks_waiting; i++) {
        hg_op *op = window->early[i];
        if (op->state != HG_PENDING || is_revived_for_others(op))
            continue;
        const hg_status status = start(run, op, request);
        if (status != HG_FINISHED)
            return status;
        complete(run);
    }
    return HG_FINISHED;
}

static bool takes_linalg(const hg_run *run) { return run->next >= run->linalg_unfused_until; }

/* Tries to fuse the next op with the ops after it. If the op stays pending, this changes what the
 * next try will do, so the run always makes progress. */
static hg_status try_window(hg_run *run, hg_request *request, int64_t *work)
{
    hg_window window;
    hg_choose_window(run->schedule.ops + run->next, run->schedule.count - run->next,
                     run->window_limit, takes_linalg(run), &window);
    if (window.n_early > 0)
        return run_early_ops(run, &window, request);
    const hg_fusion_outcome outcome = window.n_kernels > 1 ? hg_fuse(&window) : HG_NOT_FUSED;
    if (outcome == HG_TOO_LONG)
        run->window_limit = (window.n_ops + 1) / 2;
    else
        run->window_limit = (size_t)hg_min(2 * run->window_limit, HG_MOST_IN_WINDOW);
    if (outcome == HG_NOT_FUSED)
        run->unfused_until = run->next + window.end;
    if (outcome == HG_STORES_FACTORS)
        run->linalg_unfused_until = run->next + window.end;
    *work += outcome == HG_FUSED ? window.n_elements : 0;
    return outcome == HG_FUSION_FAILED ? HG_FAILED : HG_FINISHED;
}

static hg_status advance(hg_run *run, hg_request *request, bool briefly)
{
    hg_status status = HG_FINISHED;
    int64_t work = 0;
    if (briefly && run->claimed && !is_brief(run->claimed))
        return HG_PAUSED;
    if (run->loop)
        status = resume_loop(run, request);
    else if (run->claimed && run->request == HG_CALL)
        status = accept_outputs(run, request);
    while (status == HG_FINISHED) {
        if (run->claimed)
            complete(run);
        bool has_stragglers = run->straggler || hg_has_stragglers();
        if (has_stragglers && briefly)
            return HG_PAUSED;
        if (has_stragglers && !hg_engine.forks_waiting && help_straggler(run))
            continue;
        if (run->next == run->schedule.count)
            break;
        hg_op *op = run->schedule.ops[run->next];
        if (op->state == HG_DONE || is_revived_for_others(op)) {
            hg_op_unschedule(op);
            run->next++;
        } else if (briefly && (op->state == HG_RUNNING || work > BRIEF_WORK || !is_brief(op))) {
            status = HG_PAUSED;
        } else if (op->state == HG_RUNNING) {
            status = meet_running_op(op);
        } else if (work > WORK_BETWEEN_PAUSES || hg_engine.forks_waiting) {
            status = HG_PAUSED;
        } else if (!briefly && run->next >= run->unfused_until &&
                   hg_may_open_window(op, takes_linalg(run))) {
            status = try_window(run, request, &work);
        } else {
            work += work_of(op);
            status = start(run, op, request);
        }
    }
    return status;
}

/* Fills a callback's outputs, so that the host never sees old memory. */
static void blank_outputs(const hg_op *op)
{
    for (uint32_t i = 0; i < op->n_outputs; i++)
        hg_blank_output(op->rule, &op->outputs[i]->tensor, op->serial);
}

/* Counts the loops that the request is in, and unless `levels` is NULL lists them. */
static size_t find_levels(const hg_run *run, hg_level *levels)
{
    const hg_loop_run *loop = run->frame ? hg_frame_loop(run->frame) : run->loop;
    size_t depth = 0, number;
    for (const hg_frame *frame = run->frame; loop; loop = hg_frame_loop(frame), depth++) {
        hg_level level = {frame ? hg_frame_host(frame, &number).payload : run->claimed->payload, 0};
        frame = hg_loop_frame(loop, &level.step);
        if (levels)
            levels[depth] = level;
    }
    return depth;
}

void hg_run_levels(const hg_run *run, hg_level *levels) { find_levels(run, levels); }

static hg_status resume(hg_run *run, hg_request *request, bool briefly)
{
    hg_status status;
    if (run->frame) {
        status = hg_frame_resume(run->frame, &run->executor);
    } else {
        hg_lock();
        status = advance(run, request, briefly);
        hg_unlock();
    }
    if (run->executor.asking) {
        *request = run->executor.request;
        request->depth = find_levels(run, NULL);
        if (run->frame)
            hg_frame_host(run->frame, &request->host);
    } else if (status == HG_CALL) {
        blank_outputs(run->claimed);
    }
    return status;
}

hg_status hg_run_resume(hg_run *run, hg_request *request) { return resume(run, request, false); }

hg_status hg_run_resume_briefly(hg_run *run, hg_request *request)
{
    return run->frame || run->loop ? HG_PAUSED : resume(run, request, true);
}

void hg_run_borrow(hg_run *run, hg_loan *loans)
{
    const hg_frame *frame = run->executor.asking;
    const hg_op *op = run->claimed;
    size_t count = frame ? run->executor.request.n_inputs + run->executor.request.n_outputs
                         : op->n_inputs + op->n_outputs;
    hg_lock();
    for (uint32_t i = 0; i < count; i++) {
        loans[i] = frame ? hg_frame_loans(frame)[i] : operand_of(op, i);
        loans[i].buffer->refs++;
    }
    hg_unlock();
}

hg_run *hg_run_open_plan(const hg_plan *plan, const hg_loan *inputs, size_t n_inputs)
{
    hg_run *run = hg_malloc(sizeof *run);
    if (run)
        *run = (hg_run){.plan = plan, .frame = hg_frame_open(plan)};
    if (run && hg_mode() & HG_PROFILED)
        run->executor.mark = hg_now();
    bool is_ready = run && run->frame;
    for (size_t i = 0; i < n_inputs; i++) {
        if (is_ready)
            is_ready = hg_frame_take_input(run->frame, i, &inputs[i]);
        else if (inputs[i].buffer)
            hg_return_buffer(inputs[i].buffer);
    }
    if (run && !is_ready)
        hg_run_close(run);
    return is_ready ? run : NULL;
}

void hg_run_bind(hg_run *run, char *const *inputs, char *const *outputs)
{
    hg_frame_bind_all(run->frame, inputs, outputs);
}

bool hg_run_results(hg_run *run, hg_handle *outputs)
{
    for (size_t i = 0; i < hg_plan_outputs(run->plan); i++) {
        hg_loan result = hg_frame_result(run->frame, i);
        if (!(outputs[i] = hg_add_view_of(&result.tensor, result.buffer))) {
            while (i > 0)
                hg_release(outputs[--i]);
            return false;
        }
    }
    return true;
}

void hg_run_close(hg_run *run)
{
    close_loop(run);
    if (run->frame)
        hg_frame_close(run->frame);
    hg_lock();
    if (run->straggler)
        hg_drop_pin(run->straggler);
    if (run->claimed) {
        hg_unclaim(run->claimed);
        announce_progress();
    }
    for (; run->next < run->schedule.count; run->next++)
        hg_op_unschedule(run->schedule.ops[run->next]);
    for (size_t i = 0; i < run->n_roots; i++) {
        hg_var *root = hg_var_of(run->roots[i]);
        root->stalled = !hg_has(root, HG_COMPUTED);
        hg_drop_pin(root);
    }
    hg_settle();
    hg_unlock();
    hg_free(run->schedule.ops);
    hg_free(run);
}
