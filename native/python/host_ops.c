/* Builds the ops whose payloads are Python objects. */
#include "glue.h"

bool glue_build_host_op(const hg_host_op *request, hg_handle *outputs)
{
    if (!hg_build_host_op(request, outputs))
        return glue_raise();
    Py_XINCREF((PyObject *)request->payload);
    Py_XINCREF((PyObject *)request->task);
    return true;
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
