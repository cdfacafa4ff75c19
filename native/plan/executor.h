/* Runs plans and loops. A frame is one run of a plan, and a loop keeps one for each of its bodies,
 * so nested loops make a stack of frames. Nothing here is called with the lock. */
#pragma once

#include "../kernels/kernels.h"
#include "history.h"

typedef struct hg_frame hg_frame;
typedef struct hg_loop_run hg_loop_run;

/* What a stack of frames shares. */
typedef struct {
    int64_t work;       /* since the last pause */
    hg_frame *asking;   /* the innermost frame, while the host has its request */
    hg_request request;
    double mark; /* when the time that no op has been charged for began */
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

/* Where a body's input or output is, and how far on it is at each further step. */
typedef struct {
    char *data;
    int64_t stride;
} hg_binding;

/* work.c: for what is neither an alias nor a loop. False if it failed, or a shortcut declined. */
bool hg_do_work(const hg_work *work);

/* timings.c: charges the time since the mark to a step, or without one to all the plan's ops. */
struct hg_plan_step;
void hg_tally_time(const hg_plan *plan, const struct hg_plan_step *step, int64_t calls,
                   hg_executor *executor);

/* frame.c */
hg_frame *hg_frame_open(const hg_plan *plan);
/* For a body. `buffer`, if not NULL, holds `data` and stays as it is, so the host may see it. */
void hg_frame_bind_input(hg_frame *frame, size_t index, hg_binding to, hg_buffer *buffer);
void hg_frame_bind_output(hg_frame *frame, size_t index, hg_binding to);
/* For a body with a loop machine, which updates the carries where their inputs are bound. False if
 * it declines, and has then changed no carry. */
bool hg_frame_run_steps(hg_frame *frame, int64_t n_steps, hg_executor *executor);
/* For a plan that is no body. It takes over the loan, even if it fails. */
bool hg_frame_take_input(hg_frame *frame, size_t index, const hg_loan *given);
hg_loan hg_frame_result(const hg_frame *frame, size_t index);
/* A frame that has finished may be bound and run again. */
hg_status hg_frame_resume(hg_frame *frame, hg_executor *executor);
/* The operands of the request, without new references. */
const hg_loan *hg_frame_loans(const hg_frame *frame);
/* The loop that it is in the middle of, or NULL; and the payload and number of that step's host. */
hg_loop_run *hg_frame_loop(const hg_frame *frame);
hg_host hg_frame_host(const hg_frame *frame, size_t *number);
void hg_frame_close(hg_frame *frame);

/* loop.c. The operands are the inputs, then the outputs, and must outlive the loop. With `shared`,
 * a loop leaves its history there, and a gradient takes it from there. */
hg_loop_run *hg_loop_open(const hg_loop_form *form, const hg_loan *operands, size_t n_inputs,
                          hg_history *shared);
hg_status hg_loop_resume(hg_loop_run *loop, hg_executor *executor);
/* The frame that it is in, and the step, by the index of its rows. */
hg_frame *hg_loop_frame(const hg_loop_run *loop, int64_t *step);
void hg_loop_close(hg_loop_run *loop);
