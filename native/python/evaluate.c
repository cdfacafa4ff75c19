/* Drives a run: native work goes on without the GIL, and each request is served with it. */
#include "glue.h"

/* Takes over all the loans, even if it fails. */
static PyObject *new_array_list(const hg_loan *loans, size_t count, bool writable)
{
    PyObject *arrays = PyErr_Occurred() ? NULL : PyList_New(count);
    for (size_t i = 0; i < count; i++) {
        PyObject *array = arrays ? glue_new_array(&loans[i], writable) : NULL;
        if (array)
            PyList_SET_ITEM(arrays, i, array);
        else if (arrays)
            Py_CLEAR(arrays);
        else
            hg_return_buffer(loans[i].buffer);
    }
    return arrays;
}

static PyObject *serve_with_arrays(hg_status status, const hg_request *request, glue_lender lend,
                                   void *run)
{
    hg_loan *loans = PyMem_New(hg_loan, request->n_inputs + request->n_outputs);
    if (!loans)
        return PyErr_NoMemory();
    lend(run, loans);
    PyObject *op = glue_op_of(request->rule, request->payload), *result = NULL;
    PyObject *inputs = new_array_list(loans, request->n_inputs, false);
    PyObject *outputs =
        new_array_list(loans + request->n_inputs, request->n_outputs, status == HG_CALL);
    PyMem_Free(loans);
    if (outputs && status == HG_CALL)
        result = glue_call_back(op, request->task, inputs, outputs);
    else if (outputs)
        result = PyObject_CallFunction(glue.observe, "OzidOO", op, request->site,
                                       (int)request->watched, request->seconds, inputs, outputs);
    Py_XDECREF(inputs);
    Py_XDECREF(outputs);
    return result;
}

bool glue_serve(hg_status status, const hg_request *request, glue_lender lend, void *run)
{
    if (status == HG_PAUSED)
        return PyErr_CheckSignals() == 0;
    if (status == HG_FAILED)
        return glue_raise();
    if (status == HG_UNWRITTEN) {
        PyObject *error = PyObject_CallMethod(request->payload, "unwritten_error", "n",
                                              (Py_ssize_t)request->unwritten);
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
        return false;
    }
    PyObject *result = serve_with_arrays(status, request, lend, run);
    Py_XDECREF(result);
    return result != NULL;
}

/* What a callback computes must not depend on whether its reader is under no_grad or recording. */
glue_modes glue_enter_callbacks(void)
{
    glue_modes reader = {hg_thread_override(), hg_recording()};
    hg_set_thread_override(reader.override.mask | HG_NO_GRAD,
                           reader.override.bits & ~(uint32_t)HG_NO_GRAD);
    hg_set_recording(0);
    return reader;
}

void glue_leave_callbacks(glue_modes reader)
{
    hg_set_thread_override(reader.override.mask, reader.override.bits);
    hg_set_recording(reader.recording);
}

static void borrow_from_run(void *run, hg_loan *loans) { hg_run_borrow(run, loans); }

bool glue_run(const hg_handle *roots, size_t n_roots)
{
    hg_run *run = hg_run_open(roots, n_roots);
    if (!run)
        return glue_raise();
    glue_modes reader = glue_enter_callbacks();
    hg_status status;
    hg_request request;
    do {
        Py_BEGIN_ALLOW_THREADS
        status = hg_run_resume(run, &request);
        Py_END_ALLOW_THREADS
    } while (status != HG_FINISHED && glue_serve(status, &request, borrow_from_run, run));
    glue_leave_callbacks(reader);
    hg_run_close(run);
    glue_drain();
    return status == HG_FINISHED;
}

GLUE_FUNCTION(glue_evaluate)
{
    size_t n_roots;
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    bool done = roots && glue_run(roots, n_roots);
    PyMem_Free(roots);
    return done ? Py_NewRef(Py_None) : NULL;
}
