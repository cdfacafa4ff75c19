/* Builds the ops whose payloads are Python objects. */
#include "glue.h"

/* Whether the op calls Python that reads outside numbers which may change. -1 after an error. */
static int reads_state(const hg_host_op *request)
{
    static PyObject *name;
    PyObject *op = request->payload, *task = request->task;
    /* The shortcuts give each op a tuple that starts with its callback. */
    PyObject *callback =
        task && PyTuple_CheckExact(task) ? PyTuple_GET_ITEM(task, GLUE_CALLBACK) : NULL;
    if (callback && (PyFunction_Check(callback) || Py_IS_TYPE(callback, &glue_watched_type)))
        return glue_reads_state(callback);
    if (!op)
        return false;
    if (!name && !(name = PyUnicode_InternFromString("reads_state")))
        return -1;
    PyObject *answer = PyObject_CallMethodOneArg(op, name, task ? task : Py_None);
    const int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth;
}

/* Runs an op that reads such numbers before the user's code can change them. If the op fails, the
 * read runs it again. */
static bool run_if_it_reads_state(const hg_host_op *request, hg_handle output)
{
    const int reads = hg_flags(output) & (HG_TRACED | HG_TAINTED) ? 0 : reads_state(request);
    if (reads <= 0)
        return reads == 0;
    PyObject *var = glue_new_var(hg_pin(output), GLUE_PINNED);
    PyObject *result = var ? PyObject_CallFunctionObjArgs(glue.on_built, var, Py_True, NULL) : NULL;
    Py_XDECREF(var);
    Py_XDECREF(result);
    return result != NULL;
}

bool glue_build_host_op(const hg_host_op *request, hg_handle *outputs)
{
    if (!hg_build_host_op(request, outputs))
        return glue_raise();
    Py_XINCREF((PyObject *)request->payload);
    Py_XINCREF((PyObject *)request->task);
    if (run_if_it_reads_state(request, outputs[0]))
        return true;
    for (size_t i = 0; i < request->n_outputs; i++)
        hg_release(outputs[i]);
    return false;
}

PyObject *glue_results(const hg_handle *outputs, size_t count)
{
    PyObject *vars = glue_new_var_list(outputs, count, GLUE_HELD);
    if (vars && !glue_announce(PyList_GET_ITEM(vars, 0)))
        Py_CLEAR(vars);
    return vars;
}

/* Returns the list of outputs. No Python code may run between reading `inputs` and building. */
static PyObject *build(hg_host_op *request, PyObject *inputs)
{
    hg_handle *handles = glue_handles_of(inputs, &request->n_inputs);
    if (!handles)
        return NULL;
    request->inputs = handles;
    hg_handle *outputs = PyMem_New(hg_handle, request->n_outputs);
    PyObject *vars = NULL;
    if (!outputs)
        PyErr_NoMemory();
    else if (glue_build_host_op(request, outputs))
        vars = glue_results(outputs, request->n_outputs);
    PyMem_Free(handles);
    PyMem_Free(outputs);
    return vars;
}

/* host_op(rule address, op, task, inputs, n_differentiable, packed specs or a count of aliases,
 *         [packed params]) */
GLUE_FUNCTION(glue_host_op)
{
    glue_collect_if_due();
    PyObject *specs = PyList_Check(args[5]) ? args[5] : NULL;
    hg_host_op request = {
        .rule = PyLong_AsVoidPtr(args[0]),
        .payload = args[1] == Py_None ? NULL : args[1],
        .task = args[2] == Py_None ? NULL : args[2],
        .n_differentiable = PyLong_AsSize_t(args[4]),
        .n_outputs = specs ? (size_t)PyList_GET_SIZE(specs) : PyLong_AsSize_t(args[5]),
    };
    if (n_args > 6 && args[6] != Py_None) {
        request.params = (const int64_t *)PyBytes_AS_STRING(args[6]);
        request.n_params = PyBytes_GET_SIZE(args[6]) / sizeof(int64_t);
    }
    const int64_t **packed = specs ? PyMem_New(const int64_t *, request.n_outputs) : NULL;
    if (specs && !packed)
        return PyErr_NoMemory();
    for (size_t i = 0; specs && i < request.n_outputs; i++)
        packed[i] = (const int64_t *)PyBytes_AS_STRING(PyList_GET_ITEM(specs, i));
    request.specs = packed;
    PyObject *vars = PyErr_Occurred() ? NULL : build(&request, args[3]);
    PyMem_Free(packed);
    return vars;
}
