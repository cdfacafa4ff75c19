/* The executor runs plans and loops. A frame is the state of one run of a plan. A loop keeps a
 * frame for each of its bodies, so nested loops make a stack of frames. A run returns to its caller
 * to pause or to have the host call a callback, and is then resumed.
 *
 * None of these functions may be called with the engine's lock held. */
#pragma once

#include "../kernels/kernels.h"
#include "history.h"

typedef struct hg_frame hg_frame;
typedef struct hg_loop_run hg_loop_run;

/* What a stack of frames shares. */
typedef struct {
    int64_t work;     /* the elements touched since the last pause */
    hg_frame *asking; /* the frame that waits for the host to serve `request`, or NULL */
    hg_request request;
    double mark; /* when profiling: the time up to which ops have been charged */
} hg_executor;

/* A run pauses after about this many elements, so that Ctrl-C gets through. */
enum { HG_WORK_BETWEEN_PAUSES = 1 << 24 };

static inline bool hg_should_pause(hg_executor *executor)
{
    if (++executor->work <= HG_WORK_BETWEEN_PAUSES)
        return false;
    executor->work = 0;
    return true;
}

/* The address of a loop body's input or output, and the bytes by which it moves at each step. */
typedef struct {
    char *data;
    int64_t stride;
} hg_binding;

/* work.c: runs the kernel of any op but an alias or a loop. False if it failed, or if the native
 * kernel of a callback op declined. */
bool hg_do_work(const hg_work *work);

/* timings.c: charges the time since `mark` to a step's ops, or to all ops if `step` is NULL. */
struct hg_plan_step;
void hg_tally_time(const hg_plan *plan, const struct hg_plan_step *step, int64_t calls,
                   hg_executor *executor);

/* frame.c */
hg_frame *hg_frame_open(const hg_plan *plan);
/* Binds an input of a loop's body. `buffer` may be NULL. Otherwise it holds the data and will not
 * change, so callbacks may see it without a copy. */
void hg_frame_bind_input(hg_frame *frame, size_t index, hg_binding to, hg_buffer *buffer);
void hg_frame_bind_output(hg_frame *frame, size_t index, hg_binding to);
void hg_frame_bind_all(hg_frame *frame, char *const *inputs, char *const *outputs);
/* Runs a body's loop machine, which updates the carries in place at their inputs' addresses. False
 * if it declines, and it has then changed no carry. For `stops`, see hg_machine_run_steps. */
bool hg_frame_run_steps(hg_frame *frame, int64_t *n_steps, bool stops, hg_executor *executor);
/* Gives an input to a plan that is no loop's body. The frame takes over the loan, even on
 * failure. */
bool hg_frame_take_input(hg_frame *frame, size_t index, const hg_loan *given);
hg_loan hg_frame_result(const hg_frame *frame, size_t index);
/* A frame that has finished may be bound and run again. */
hg_status hg_frame_resume(hg_frame *frame, hg_executor *executor);
/* The operands of the callback that the frame waits for. They are borrowed references. */
const hg_loan *hg_frame_loans(const hg_frame *frame);
/* hg_frame_loop gives the loop that the frame's current step is running, or NULL. hg_frame_host
 * gives that step's payload and task, and its index among the ops that have a payload. */
hg_loop_run *hg_frame_loop(const hg_frame *frame);
hg_host hg_frame_host(const hg_frame *frame, size_t *number);
void hg_frame_close(hg_frame *frame);

/* loop.c. The operands are the inputs, then the outputs, and must outlive the loop. If `shared` is
 * not NULL, a loop leaves its history there, and a gradient takes it from there. */
hg_loop_run *hg_loop_open(const hg_loop_form *form, const hg_loan *operands, size_t n_inputs,
                          hg_history *shared);
hg_status hg_loop_resume(hg_loop_run *loop, hg_executor *executor);
/* The frame of the body that is running. `step` is set to the index of its current row. */
hg_frame *hg_loop_frame(const hg_loop_run *loop, int64_t *step);
void hg_loop_close(hg_loop_run *loop);
