/* Runs a loop or its gradient, as hg_loop_form in hatchgrad.h describes them. Each step binds the
 * addresses of a body's inputs and outputs, and runs its frame. A body with a loop machine runs a
 * batch of steps at once. A step allocates nothing but its record in the history. */
#include "executor.h"
#include "history.h"
#include "plan.h"

#include <stdio.h>
#include <string.h>

enum { FEWEST_IN_A_BATCH = 4, MOST_IN_A_BATCH = 4096, MOST_STAGED_BYTES = 1 << 20 };
enum { FIRST_BATCH_OF_A_WHILE = 8 };
/* The work that a step counts towards a pause. Eight full batches lead to one pause. */
enum { WORK_OF_A_STEP = 8, WORK_OF_A_BATCHED_STEP = HG_WORK_BETWEEN_PAUSES / MOST_IN_A_BATCH / 8 };

/* A value that a body reads at each step: all of an operand, or one row of it. */
typedef struct {
    hg_loan whole;
    char *copy; /* a contiguous copy of what the body reads, or NULL if none is needed */
} source;

/* A step reads `current` and writes `spare`, and then the two change places. */
typedef struct {
    char *current;
    char *spare; /* NULL if the body works in place */
} carry;

typedef struct {
    const hg_plan *plan;
    hg_frame *frame;
    carry *carries;
} body;

struct hg_loop_run {
    hg_loop_form form;
    const hg_loan *outputs;
    source *constants, *rows, *cotangent_rows;
    size_t n_cotangent_rows;
    body forward, backward;
    body *running; /* the body that is running, or NULL between steps */
    int64_t step;  /* the step that is running, or the first of the batch */
    int64_t n_running;
    bool is_batch; /* the running steps go to the loop machine */
    int64_t longest_batch;
    int64_t n_declined; /* the steps of a declined batch that are still to run singly */
    int64_t position;   /* the steps that the forward carries have been through */
    int64_t end;        /* the steps that are still to be reversed; -1 until that is known */
    int64_t goal;       /* the step at which to take the next checkpoint */
    hg_history history;
    hg_history *shared;    /* see hg_loop_open; NULL if the records are empty */
    size_t first_residual; /* the first of the forward body's outputs that goes to the history */
    size_t n_scratch;
    void **scratch; /* the blocks to free on closing, at most two for each input */
    char *numbers;  /* the unused room for blocks of a single number, which need no allocation */
};

static int64_t bytes_of(const hg_value *value) { return hg_bytes(&value->tensor); }

static int64_t aligned(int64_t bytes) { return (bytes + 7) & -8; }

static char *new_scratch(hg_loop_run *loop, int64_t bytes)
{
    if (bytes <= (int64_t)sizeof(double))
        return (loop->numbers += sizeof(double)) - sizeof(double);
    return loop->scratch[loop->n_scratch++] = hg_scratch_new((size_t)bytes);
}

static void copy_to(char *data, const hg_tensor *from)
{
    hg_local_tensor local;
    hg_make_contiguous(hg_local_like(&local, from), data);
    if (data != from->data)
        hg_copy(from, &local.tensor);
}

static hg_tensor row_of(const hg_tensor *t, int64_t index)
{
    return (hg_tensor){.data = t->data + index * t->strides[0],
                       .dims = t->dims + 1,
                       .strides = t->strides + 1,
                       .size = t->dims[0] ? t->size / t->dims[0] : 0,
                       .ndim = t->ndim - 1,
                       .dtype = t->dtype};
}

/* ---- Opening and closing ---- */

static bool open_sources(hg_loop_run *loop, source *sources, const hg_loan *given, size_t count,
                         bool by_rows)
{
    for (size_t i = 0; i < count; i++) {
        const hg_tensor read = by_rows ? row_of(&given[i].tensor, 0) : given[i].tensor;
        sources[i] = (source){given[i], NULL};
        if (hg_is_contiguous(&read))
            continue;
        while (by_rows && loop->longest_batch > 1 &&
               loop->longest_batch * hg_bytes(&read) > MOST_STAGED_BYTES)
            loop->longest_batch /= 2;
        const int64_t n_copies = by_rows ? loop->longest_batch : 1;
        if (!(sources[i].copy = new_scratch(loop, n_copies * hg_bytes(&read))))
            return false;
        if (!by_rows)
            copy_to(sources[i].copy, &read);
    }
    return true;
}

/* Opens a body's frame. Its carries live in `outputs`, or in scratch if that is NULL. */
static bool open_body(hg_loop_run *loop, body *b, const hg_loan *initial, const hg_loan *outputs)
{
    const hg_plan *plan = b->plan;
    if (!(b->frame = hg_frame_open(plan)))
        return false;
    for (int64_t i = 0; i < loop->form.n_constants; i++) {
        const source *constant = &loop->constants[i];
        char *data = constant->copy ? constant->copy : constant->whole.tensor.data;
        hg_frame_bind_input(b->frame, i, (hg_binding){data, 0},
                            constant->copy ? NULL : constant->whole.buffer);
    }
    for (size_t i = 0; i < plan->n_carries; i++) {
        int64_t bytes = hg_bytes(&initial[i].tensor);
        carry *c = &b->carries[i];
        bool is_in_place = plan->outputs[i]->storage->is_input;
        if (!(c->current = outputs ? outputs[i].tensor.data : new_scratch(loop, bytes)) ||
            (!is_in_place && !(c->spare = new_scratch(loop, bytes))))
            return false;
        copy_to(c->current, &initial[i].tensor);
    }
    return true;
}

/* A record holds the forward body's residuals. With checkpoints, it holds the carries and then the
 * index of their step. */
static int64_t record_bytes(const hg_loop_run *loop)
{
    const hg_plan *plan = loop->forward.plan;
    int64_t bytes = loop->form.checkpoints ? (int64_t)sizeof(int64_t) : 0;
    for (size_t i = loop->form.checkpoints ? 0 : loop->first_residual; i < plan->n_outputs; i++)
        bytes += aligned(bytes_of(plan->outputs[i]));
    return bytes;
}

static bool open_history(hg_loop_run *loop)
{
    const hg_loop_form *form = &loop->form;
    int64_t n_records = form->checkpoints ? form->checkpoints + 1 : form->length;
    n_records = n_records > form->length ? form->length : n_records;
    loop->history = (hg_history){.record_bytes = record_bytes(loop), .expected = n_records};
    return hg_history_fits(&loop->history, n_records);
}

static bool open_gradient(hg_loop_run *loop, const hg_loan *initial, const hg_loan *cotangents)
{
    const hg_loop_form *form = &loop->form;
    if (loop->shared) {
        loop->history = *loop->shared;
        loop->end = loop->history.count;
        *loop->shared = (hg_history){0};
    } else if (!open_history(loop)) {
        return false;
    } else if (form->checkpoints || (form->length >= 0 && loop->history.record_bytes == 0)) {
        loop->end = form->length; /* the forward loop need not run through first */
    }
    const hg_loan *cotangent_rows = cotangents + form->n_cotangents;
    if (!open_sources(loop, loop->cotangent_rows, cotangent_rows, loop->n_cotangent_rows, true))
        return false;
    const bool goes_forward = loop->end < 0 || form->checkpoints;
    if (goes_forward && !open_body(loop, &loop->forward, initial, NULL))
        return false;
    return open_body(loop, &loop->backward, cotangents, loop->outputs);
}

static size_t first_residual_of(const hg_loop_form *form, bool leaves_history)
{
    if (form->backward)
        return form->forward->n_carries;
    return leaves_history ? form->original->n_outputs : form->forward->n_outputs;
}

static int64_t longest_batch_of(const hg_loop_form *form)
{
    const bool has_machine =
        form->forward->loop_machine || (form->backward && form->backward->loop_machine);
    const int64_t length = form->length < 0 ? MOST_IN_A_BATCH : form->length;
    if (!has_machine || form->checkpoints || length < FEWEST_IN_A_BATCH)
        return 1;
    return hg_min(length, MOST_IN_A_BATCH);
}

hg_loop_run *hg_loop_open(const hg_loop_form *form, const hg_loan *operands, size_t n_inputs,
                          hg_history *shared)
{
    /* The sources, the carries, the list of scratch and the numbers follow the loop, in one
     * allocation. */
    size_t each = sizeof(source) + sizeof(carry) + 2 * sizeof(void *) + 2 * sizeof(double);
    hg_loop_run *loop = hg_malloc(sizeof *loop + n_inputs * each);
    if (!loop)
        return NULL;
    memset(loop, 0, sizeof *loop + n_inputs * each);
    const hg_loan *initial = operands + form->n_constants, *rows = initial + form->n_carries;
    const hg_loan *cotangents = rows + form->n_rows;
    loop->form = *form;
    loop->outputs = operands + n_inputs;
    loop->n_cotangent_rows = (size_t)(loop->outputs - cotangents - form->n_cotangents);
    loop->constants = (source *)(loop + 1);
    loop->rows = loop->constants + form->n_constants;
    loop->cotangent_rows = loop->rows + form->n_rows;
    carry *carries = (carry *)(loop->constants + n_inputs);
    loop->forward = (body){.plan = form->forward, .carries = carries};
    loop->backward = (body){.plan = form->backward, .carries = carries + form->n_carries};
    loop->scratch = (void **)(carries + n_inputs);
    loop->numbers = (char *)(loop->scratch + 2 * n_inputs);
    loop->end = -1;
    loop->shared = shared;
    loop->first_residual = first_residual_of(form, shared != NULL);
    loop->longest_batch = longest_batch_of(form);
    bool done = open_sources(loop, loop->constants, operands, form->n_constants, false) &&
                open_sources(loop, loop->rows, rows, form->n_rows, true);
    if (done && form->backward)
        done = open_gradient(loop, initial, cotangents);
    else if (done)
        done = open_history(loop) && open_body(loop, &loop->forward, initial, loop->outputs);
    if (done)
        return loop;
    hg_loop_close(loop);
    return NULL;
}

void hg_loop_close(hg_loop_run *loop)
{
    if (loop->forward.frame)
        hg_frame_close(loop->forward.frame);
    if (loop->backward.frame)
        hg_frame_close(loop->backward.frame);
    hg_history_clear(&loop->history);
    for (size_t i = 0; i < loop->n_scratch; i++)
        hg_scratch_free(loop->scratch[i]);
    hg_free(loop);
}

/* ---- One step, or a batch of them ---- */

static int64_t row_index(const hg_loop_run *loop)
{
    return loop->form.reverse ? loop->form.length - 1 - loop->step : loop->step;
}

/* How the index of the rows moves within a batch. */
static int64_t row_direction(const hg_loop_run *loop)
{
    const int64_t forward = loop->form.reverse ? -1 : 1;
    return loop->running == &loop->forward ? forward : -forward;
}

/* Copies the rows of this batch to the source's scratch, or just one row if all are the same. */
static hg_binding stage_rows(const hg_loop_run *loop, const source *s)
{
    hg_local_tensor local;
    hg_tensor *rows = hg_local_like(&local, &s->whole.tensor);
    const hg_tensor first = row_of(rows, row_index(loop));
    rows->data = first.data;
    rows->dims[0] = rows->strides[0] ? loop->n_running : 1;
    rows->strides[0] *= row_direction(loop);
    rows->size = rows->dims[0] * first.size;
    copy_to(s->copy, rows);
    return (hg_binding){s->copy, rows->strides[0] ? hg_bytes(&first) : 0};
}

/* Binds the current rows of some sources to the inputs from `input` on. Returns the next input's
 * index. */
static size_t bind_rows(const hg_loop_run *loop, size_t input, const source *rows, size_t count)
{
    for (const source *s = rows; s < rows + count; s++, input++) {
        const int64_t stride = s->whole.tensor.strides[0];
        const hg_binding direct = {s->whole.tensor.data + row_index(loop) * stride,
                                   row_direction(loop) * stride};
        hg_frame_bind_input(loop->running->frame, input, s->copy ? stage_rows(loop, s) : direct,
                            s->copy ? NULL : s->whole.buffer);
    }
    return input;
}

/* Decides whether the next steps are a batch, and returns how many to run at once. */
static int64_t choose_batch(hg_loop_run *loop, const body *b, int64_t n_left)
{
    const hg_machine *machine = b->plan->loop_machine;
    loop->is_batch = machine && loop->n_declined == 0 && loop->longest_batch > 1;
    if (loop->is_batch && loop->form.length < 0)
        loop->is_batch =
            b == &loop->forward ? hg_machine_can_stop(machine) : n_left >= FEWEST_IN_A_BATCH;
    return loop->is_batch ? hg_min(n_left, loop->longest_batch) : 1;
}

/* The steps that are left to go forward. A while loop is taken to be half done. */
static int64_t steps_ahead(const hg_loop_run *loop)
{
    if (loop->form.length < 0)
        return hg_max(loop->position, FIRST_BATCH_OF_A_WHILE);
    return loop->form.length - loop->position;
}

/* Binds the carries and the rows, and returns the index of the next input. */
static size_t begin_steps(hg_loop_run *loop, body *b, int64_t first, int64_t count)
{
    const hg_plan *plan = b->plan;
    loop->running = b;
    loop->step = first;
    loop->n_running = count;
    for (size_t i = 0; i < plan->n_carries; i++) {
        const carry *c = &b->carries[i];
        hg_frame_bind_input(b->frame, plan->first_carry + i, (hg_binding){c->current, 0}, NULL);
        if (c->spare)
            hg_frame_bind_output(b->frame, i, (hg_binding){c->spare, 0});
    }
    return bind_rows(loop, plan->first_carry + plan->n_carries, loop->rows, loop->form.n_rows);
}

static void bind_output_rows(const hg_loop_run *loop)
{
    const hg_plan *plan = loop->running->plan;
    const size_t end = loop->running == &loop->forward ? loop->first_residual : plan->n_outputs;
    for (size_t i = plan->n_carries; i < end; i++) {
        const int64_t bytes = bytes_of(plan->outputs[i]);
        hg_frame_bind_output(loop->running->frame, i,
                             (hg_binding){loop->outputs[i].tensor.data + row_index(loop) * bytes,
                                          row_direction(loop) * bytes});
    }
}

static bool keeps_records(const hg_loop_run *loop)
{
    return !loop->form.checkpoints && loop->history.record_bytes > 0;
}

/* Residuals of no size need an address all the same. */
static char *empty_record(hg_loop_run *loop) { return (char *)loop; }

static bool begin_forward(hg_loop_run *loop)
{
    const hg_plan *plan = loop->forward.plan;
    int64_t count = choose_batch(loop, &loop->forward, steps_ahead(loop));
    char *record =
        keeps_records(loop) ? hg_history_push(&loop->history, &count) : empty_record(loop);
    if (!record)
        return false;
    begin_steps(loop, &loop->forward, loop->position, count);
    bind_output_rows(loop);
    for (size_t i = loop->first_residual; i < plan->n_outputs; i++) {
        hg_frame_bind_output(loop->forward.frame, i,
                             (hg_binding){record, loop->history.record_bytes});
        record += aligned(bytes_of(plan->outputs[i]));
    }
    return true;
}

static void begin_backward(hg_loop_run *loop)
{
    const hg_plan *plan = loop->backward.plan;
    const hg_history *history = &loop->history;
    const int64_t n_left = history->top ? hg_history_adjacent(history) : loop->end;
    const int64_t count = choose_batch(loop, &loop->backward, n_left);
    size_t input = begin_steps(loop, &loop->backward, loop->end - 1, count);
    input = bind_rows(loop, input, loop->cotangent_rows, loop->n_cotangent_rows);
    bind_output_rows(loop);
    char *record = history->top ? hg_history_top(history) : empty_record(loop);
    for (; input < plan->n_inputs; input++) {
        hg_frame_bind_input(loop->backward.frame, input,
                            (hg_binding){record, -history->record_bytes}, NULL);
        record += aligned(bytes_of(plan->inputs[input]));
    }
}

static void end_steps(hg_loop_run *loop)
{
    if (loop->running == &loop->forward) {
        loop->position += loop->n_running;
    } else {
        loop->end -= loop->n_running;
        if (loop->history.top)
            hg_history_pop(&loop->history, loop->n_running);
    }
    loop->running = NULL;
}

static hg_status resume_step(hg_loop_run *loop, hg_executor *executor)
{
    const body *b = loop->running;
    hg_status status = hg_frame_resume(b->frame, executor);
    if (status != HG_FINISHED)
        return status;
    for (carry *c = b->carries; c < b->carries + b->plan->n_carries; c++)
        if (c->spare)
            *c = (carry){.current = c->spare, .spare = c->current};
    end_steps(loop);
    if (loop->n_declined > 0)
        loop->n_declined--;
    executor->work += WORK_OF_A_STEP;
    return HG_FINISHED;
}

/* The steps of a batch that is declined are taken again one by one, which finds any error. */
static hg_status run_batch(hg_loop_run *loop, hg_executor *executor)
{
    const bool is_forward = loop->running == &loop->forward;
    const int64_t n_begun = loop->n_running;
    const bool ran = hg_frame_run_steps(loop->running->frame, &loop->n_running,
                                        is_forward && loop->form.length < 0, executor);
    const int64_t n_unused = ran ? n_begun - loop->n_running : n_begun;
    if (is_forward && keeps_records(loop) && n_unused > 0)
        hg_history_pop(&loop->history, n_unused);
    if (ran) {
        end_steps(loop);
    } else {
        loop->n_declined = loop->n_running;
        loop->running = NULL;
    }
    executor->work += loop->n_running * WORK_OF_A_BATCHED_STEP;
    return hg_should_pause(executor) ? HG_PAUSED : HG_FINISHED;
}

/* ---- Which step comes next ---- */

static int64_t *step_of_checkpoint(const hg_history *history)
{
    return (int64_t *)(hg_history_top(history) + history->record_bytes) - 1;
}

/* Saves the carries in the newest checkpoint, or restores them from it. */
static void move_carries(hg_loop_run *loop, bool saves)
{
    char *record = hg_history_top(&loop->history);
    for (size_t i = 0; i < loop->forward.plan->n_carries; i++) {
        char *current = loop->forward.carries[i].current;
        int64_t bytes = bytes_of(loop->forward.plan->outputs[i]);
        memcpy(saves ? record : current, saves ? current : record, bytes);
        record += aligned(bytes);
    }
}

/* Begins the next step under checkpointing. The loop goes forward to `goal`, and saves a checkpoint
 * there. If the newest checkpoint is at the last step left, that step is reversed. Otherwise the
 * loop restarts from that checkpoint with a new goal. */
static bool begin_with_checkpoints(hg_loop_run *loop)
{
    hg_history *history = &loop->history;
    if (loop->position < loop->goal)
        return begin_forward(loop);
    if (loop->position == loop->goal) {
        if (!hg_history_push(history, &(int64_t){1}))
            return false;
        move_carries(loop, true);
        *step_of_checkpoint(history) = loop->position;
        loop->goal = -1;
    }
    int64_t newest = *step_of_checkpoint(history);
    if (newest == loop->end - 1) {
        begin_backward(loop);
        return true;
    }
    if (loop->position != newest)
        move_carries(loop, false);
    loop->position = newest;
    loop->goal = newest + hg_steps_to_next_checkpoint(loop->end - newest,
                                                      loop->form.checkpoints - history->count + 1);
    return begin_forward(loop);
}

/* Begins the next step or batch. Once the loop is over, `running` stays NULL. */
static bool begin_next(hg_loop_run *loop)
{
    if (loop->end < 0) {
        bool goes_on = loop->form.length >= 0 ? loop->position < loop->form.length
                                              : *loop->forward.carries[0].current;
        if (goes_on)
            return begin_forward(loop);
        loop->end = loop->form.backward ? loop->position : 0;
    }
    if (loop->end > 0 && loop->form.checkpoints)
        return begin_with_checkpoints(loop);
    if (loop->end > 0)
        begin_backward(loop);
    return true;
}

static void name_the_step(const hg_loop_run *loop)
{
    char message[1024];
    snprintf(message, sizeof message, "%s", hg_error_message());
    hg_fail(hg_error_code(), "%s (in step %lld)", message, (long long)row_index(loop));
}

hg_status hg_loop_resume(hg_loop_run *loop, hg_executor *executor)
{
    for (;;) {
        if (!loop->running && !begin_next(loop))
            return HG_FAILED;
        if (!loop->running)
            break;
        hg_status status = loop->is_batch ? run_batch(loop, executor) : resume_step(loop, executor);
        if (status == HG_FAILED && loop->form.length > 1)
            name_the_step(loop);
        if (status != HG_FINISHED)
            return status;
    }
    if (loop->shared && !loop->form.backward) {
        *loop->shared = loop->history;
        loop->history = (hg_history){0};
    }
    const body *last = loop->form.backward ? &loop->backward : &loop->forward;
    for (size_t i = 0; i < last->plan->n_carries; i++)
        if (last->carries[i].current != loop->outputs[i].tensor.data)
            memcpy(loop->outputs[i].tensor.data, last->carries[i].current,
                   hg_bytes(&loop->outputs[i].tensor));
    return HG_FINISHED;
}

hg_frame *hg_loop_frame(const hg_loop_run *loop, int64_t *step)
{
    *step = row_index(loop);
    return loop->running->frame;
}
