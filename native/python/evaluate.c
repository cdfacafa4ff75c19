/* Runs the engine. Python callbacks and brief kernels hold the GIL; longer work releases it. */
#include "glue.h"

/* A list of ndarrays that view the loans. It takes over all the loans, even if it fails. */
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

/* The loops that a request is in, as a list of (op, step), outermost first. If `wrapper` is not
 * NULL, it comes first, as a loop of one step. If `twin` is not NULL, it replaces the op of the
 * outermost real loop. */
static PyObject *levels_of(const hg_run *run, size_t depth, PyObject *wrapper, PyObject *twin)
{
    hg_level *levels = PyMem_New(hg_level, depth);
    if (!levels)
        return PyErr_NoMemory();
    PyObject *list = wrapper ? Py_BuildValue("[(Oi)]", wrapper, 0) : PyList_New(0);
    if (list)
        hg_run_levels(run, levels);
    for (size_t i = 0; list && i < depth; i++) {
        PyObject *op = i == 0 && twin ? twin : levels[i].payload;
        PyObject *level = Py_BuildValue("OL", op, (long long)levels[i].step);
        if (!level || PyList_Append(list, level) < 0)
            Py_CLEAR(list);
        Py_XDECREF(level);
    }
    PyMem_Free(levels);
    return list;
}

static PyObject *call(hg_run *run, const hg_request *request, PyObject *hosts, PyObject *inputs,
                      PyObject *outputs)
{
    PyObject *op = request->payload, *task = request->task, *twin = NULL, *wrapper = NULL;
    if (hosts && PyList_Check(hosts)) {
        PyObject *host = PyList_GET_ITEM(hosts, request->host);
        twin = PyTuple_GET_ITEM(host, 0);
        if (request->depth == 0)
            return glue_call_back(twin, PyTuple_GET_ITEM(host, 1), inputs, outputs);
    } else if (hosts) {
        wrapper = hosts;
    } else if (request->depth == 0) {
        return glue_call_back(op, task, inputs, outputs);
    }
    PyObject *levels = levels_of(run, request->depth, wrapper, twin);
    return PyObject_CallFunction(glue.serve, "NOOOO", levels, op, task ? task : Py_None, inputs,
                                 outputs);
}

static PyObject *serve_with_arrays(hg_run *run, hg_status status, const hg_request *request,
                                   PyObject *hosts)
{
    size_t count = request->n_inputs + request->n_outputs;
    hg_loan few[GLUE_FEW], *loans = count <= GLUE_FEW ? few : PyMem_New(hg_loan, count);
    if (!loans)
        return PyErr_NoMemory();
    hg_run_borrow(run, loans);
    PyObject *op = glue_op_of(request->rule, request->payload), *result = NULL;
    PyObject *inputs = new_array_list(loans, request->n_inputs, false);
    PyObject *outputs =
        new_array_list(loans + request->n_inputs, request->n_outputs, status == HG_CALL);
    if (loans != few)
        PyMem_Free(loans);
    if (outputs && status == HG_CALL)
        result = call(run, request, hosts, inputs, outputs);
    else if (outputs)
        result = PyObject_CallFunction(glue.observe, "OzidOO", op, request->site,
                                       (int)request->watched, request->seconds, inputs, outputs);
    if (result)
        glue_recycle_arrays(inputs, outputs);
    Py_XDECREF(inputs);
    Py_XDECREF(outputs);
    return result;
}

static bool serve(hg_run *run, hg_status status, const hg_request *request, PyObject *hosts)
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
    PyObject *result = serve_with_arrays(run, status, request, hosts);
    Py_XDECREF(result);
    return result != NULL;
}

bool glue_drive(hg_run *run, PyObject *hosts)
{
    /* What a callback computes must not depend on the modes or the recording of the code that
     * happens to read the result. */
    const hg_override reader = hg_thread_override();
    const uint64_t recording = hg_recording();
    /* The journal of an extra run must see what callbacks change, so as to undo it. */
    const uint32_t cleared =
        HG_NO_GRAD | HG_FOLLOWING | (hg_current_mode() & HG_EXTRA_RUN ? 0 : HG_JOURNALING);
    hg_set_thread_override(reader.mask | cleared | HG_IN_CALLBACK,
                           (reader.bits & ~cleared) | HG_IN_CALLBACK);
    hg_set_recording(0);
    hg_status status;
    hg_request request;
    do {
        if ((status = hg_run_resume_briefly(run, &request)) == HG_PAUSED) {
            Py_BEGIN_ALLOW_THREADS
            status = hg_run_resume(run, &request);
            Py_END_ALLOW_THREADS
        }
    } while (status != HG_FINISHED && serve(run, status, &request, hosts));
    hg_set_thread_override(reader.mask, reader.bits);
    hg_set_recording(recording);
    return status == HG_FINISHED;
}

bool glue_run(const hg_handle *roots, size_t n_roots)
{
    hg_run *run = hg_run_open(roots, n_roots);
    if (!run)
        return glue_raise();
    bool done = glue_drive(run, NULL);
    hg_run_close(run);
    glue_drain();
    return done;
}

GLUE_FUNCTION(glue_evaluate)
{
    size_t n_roots;
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    bool done = roots && glue_run(roots, n_roots);
    PyMem_Free(roots);
    return done ? Py_NewRef(Py_None) : NULL;
}
