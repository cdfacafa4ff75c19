/* Runs the plans of forms on the tape's own memory, and records their calls. */
#include "records.h"

void hg_form_end(hg_form_run *running, bool has_finished)
{
    if (has_finished && !running->body->idle)
        running->body->idle = running->run;
    else if (running->run)
        hg_run_close(running->run);
    running->run = NULL;
}

static bool bind(struct hg_form_body *body, double *const *inputs, double *const *outputs,
                 hg_form_run *running)
{
    *running = (hg_form_run){body, body->idle ? body->idle : hg_run_open_plan(body->plan, NULL, 0)};
    body->idle = NULL;
    if (running->run)
        hg_run_bind(running->run, (char *const *)inputs, (char *const *)outputs);
    return running->run != NULL;
}

/* Most callback ops have a native kernel, so the run is left to the host only once such a kernel
 * has declined. */
hg_status hg_begin_body(struct hg_form_body *body, double *const *inputs, double *const *outputs,
                        hg_form_run *running)
{
    if (!bind(body, inputs, outputs, running))
        return HG_FAILED;
    if (body->asks_host)
        return HG_CALL;
    hg_request request;
    hg_status status;
    while ((status = hg_run_resume(running->run, &request)) == HG_PAUSED)
        continue;
    hg_form_end(running, status == HG_FINISHED);
    if (status != HG_CALL)
        return status;
    body->asks_host = true;
    return bind(body, inputs, outputs, running) ? HG_CALL : HG_FAILED;
}

hg_status hg_form_begin(hg_tape *tape, hg_form *form, const hg_slot *inputs, hg_slot out,
                        hg_form_run *running)
{
    double *data[HG_MOST_FORM_OPERANDS + 1], *next = hg_value_at(tape, out);
    for (int32_t i = 0; i < form->n_inputs; i++)
        data[i] = hg_value_at(tape, inputs[i]);
    for (int32_t i = form->n_inputs; i < form->n_inputs + form->n_outputs; i++) {
        data[i] = next;
        next += form->operands[i].n_slots;
    }
    data[form->n_inputs + form->n_outputs] = next;
    return hg_begin_body(&form->bodies[HG_VALUE_BODY], data, data + form->n_inputs, running);
}

bool hg_tape_form(hg_tape *tape, hg_form *form, const hg_slot *inputs, hg_slot out)
{
    const size_t count = (size_t)form->n_inputs;
    uint32_t *record = hg_new_record(tape, 2 + HG_WORDS_OF_ADDRESS + count);
    if (!record)
        return false;
    const uint64_t address = (uintptr_t)form;
    *record++ = out;
    for (size_t i = 0; i < count; i++)
        *record++ = inputs[i];
    memcpy(record, &address, sizeof address);
    record[HG_WORDS_OF_ADDRESS] = HG_FORM_CALL;
    return true;
}

void hg_form_clear(hg_form *form)
{
    for (int part = HG_VALUE_BODY; part <= HG_PUSH_BODY; part++)
        if (form->bodies[part].idle)
            hg_run_close(form->bodies[part].idle);
}
