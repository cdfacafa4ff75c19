/* Builds the ops whose payloads are Python objects. */
#include "glue.h"

enum { FEW = 8 }; /* outputs, for which the stack has room */
enum { BACKWARD, SAVED, CODE, OFFSET, FORWARD_NAME, FORWARD, INPUT_INDEX, OUT_INDEX, N_NAMES };
static PyObject *names[N_NAMES];

bool glue_prepare_host_ops(void)
{
    static const char *const texts[N_NAMES] = {
        "backward",     "saved",   "code",        "offset",
        "forward_name", "forward", "input_index", "out_index",
    };
    for (int i = 0; i < N_NAMES; i++)
        if (!(names[i] = PyUnicode_InternFromString(texts[i])))
            return false;
    return true;
}

/* Returns the list of outputs. No Python code may run between reading `inputs` and building. */
static PyObject *build(hg_host_op *request, PyObject *inputs)
{
    hg_handle *handles = glue_use_all(inputs) ? glue_handles_of(inputs, &request->n_inputs) : NULL;
    hg_handle *outputs = handles ? PyMem_New(hg_handle, request->n_outputs) : NULL;
    PyObject *vars = NULL;
    request->inputs = handles;
    if (outputs && hg_build_host_op(request, outputs)) {
        Py_INCREF((PyObject *)request->payload);
        Py_XINCREF((PyObject *)request->task);
        vars = glue_new_var_list(outputs, request->n_outputs, GLUE_HELD);
    } else if (handles) {
        outputs ? glue_raise() : PyErr_NoMemory();
    }
    PyMem_Free(handles);
    PyMem_Free(outputs);
    if (vars && !glue_announce(PyList_GET_ITEM(vars, 0)))
        Py_CLEAR(vars);
    return vars;
}

/* host_op(rule address, op, task, inputs, n_differentiable, packed specs or a count of aliases,
 *         [packed params]) */
GLUE_FUNCTION(glue_host_op)
{
    PyObject *specs = PyList_Check(args[5]) ? args[5] : NULL;
    hg_host_op request = {
        .rule = PyLong_AsVoidPtr(args[0]),
        .payload = args[1],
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

/* ---- numpy_code as Jittor calls it. Anything else, mistakes included, is left to Python. ---- */

static bool is_sequence(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

static bool pack_plain(PyObject *shape, PyObject *dtype, int64_t *spec)
{
    spec[0] = glue_dtype_code(dtype);
    if (spec[0] < 0 || !is_sequence(shape) ||
        (spec[1] = PySequence_Fast_GET_SIZE(shape)) > HG_MAX_RANK)
        return false;
    for (int axis = 0, overflow; axis < spec[1]; axis++) {
        PyObject *size = PySequence_Fast_GET_ITEM(shape, axis);
        if (!PyLong_CheckExact(size) ||
            (spec[2 + axis] = PyLong_AsLongLongAndOverflow(size, &overflow)) < 0)
            return false;
    }
    return true;
}

static bool are_plain(PyObject *inputs, PyObject *forward, PyObject *backward)
{
    if (!is_sequence(inputs) || !(PyFunction_Check(forward) || PyMethod_Check(forward)))
        return false;
    Py_ssize_t count = PySequence_Fast_GET_SIZE(inputs);
    if (backward != Py_None &&
        (!is_sequence(backward) || PySequence_Fast_GET_SIZE(backward) != count))
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *rule = backward == Py_None ? Py_None : PySequence_Fast_GET_ITEM(backward, i);
        if (!Py_IS_TYPE(PySequence_Fast_GET_ITEM(inputs, i), glue.var_type) ||
            (rule != Py_None && !PyCallable_Check(rule)))
            return false;
    }
    return true;
}

/* Takes over `value`, which may be NULL after an error. */
static bool set_field(PyObject *op, int name, PyObject *value)
{
    bool done = value && PyObject_SetAttr(op, names[name], value) == 0;
    Py_XDECREF(value);
    return done;
}

static bool fill_op(PyObject *op, PyObject *forward, PyObject *backward, PyObject *saved,
                    PyFrameObject *caller)
{
    PyObject *function = PyMethod_Check(forward) ? PyMethod_GET_FUNCTION(forward) : forward;
    return (backward == Py_None || set_field(op, BACKWARD, PySequence_Tuple(backward))) &&
           (!PyFunction_Check(function) ||
            set_field(op, FORWARD_NAME, Py_NewRef(((PyFunctionObject *)function)->func_name))) &&
           set_field(op, SAVED, Py_NewRef(saved)) &&
           set_field(op, CODE, (PyObject *)PyFrame_GetCode(caller)) &&
           set_field(op, OFFSET, PyLong_FromLong(PyFrame_GetLasti(caller)));
}

/* plain_numpy_code(rule address, op, caller's frame, shape, dtype, inputs, forward, backward) */
GLUE_FUNCTION(glue_plain_numpy_code)
{
    PyObject *shape = args[3], *dtype = args[4], *inputs = args[5], *forward = args[6];
    bool is_many = is_sequence(dtype);
    Py_ssize_t count = is_many ? PySequence_Fast_GET_SIZE(dtype) : 1;
    bool is_plain = count > 0 && count <= FEW && are_plain(inputs, forward, args[7]) &&
                    (!is_many || (is_sequence(shape) && PySequence_Fast_GET_SIZE(shape) == count));
    int64_t specs[FEW][2 + HG_MAX_RANK];
    const int64_t *packed[FEW];
    for (Py_ssize_t i = 0; is_plain && i < count; i++) {
        packed[i] = specs[i];
        is_plain = pack_plain(is_many ? PySequence_Fast_GET_ITEM(shape, i) : shape,
                              is_many ? PySequence_Fast_GET_ITEM(dtype, i) : dtype, specs[i]);
    }
    if (!is_plain)
        Py_RETURN_NONE;

    PyObject *saved = PyDict_New(), *task = saved ? PyTuple_Pack(2, forward, saved) : NULL;
    PyObject *vars = NULL;
    if (task && fill_op(args[1], forward, args[7], saved, (PyFrameObject *)args[2])) {
        hg_host_op request = {PyLong_AsVoidPtr(args[0]), args[1], task, .n_outputs = count,
                              .n_differentiable = PySequence_Fast_GET_SIZE(inputs),
                              .specs = packed};
        vars = build(&request, inputs);
    }
    Py_XDECREF(saved);
    Py_XDECREF(task);
    if (vars && !is_many)
        Py_SETREF(vars, Py_NewRef(PyList_GET_ITEM(vars, 0)));
    return vars;
}

/* ---- The backward calls of such an op, when no vmap has batched it ---- */

typedef struct {
    const hg_rule *rule;
    PyObject *call_type, *op, *saved;
    Py_ssize_t n_inputs;
    PyObject *operands; /* the op's inputs and outputs, then one cotangent */
} backward_job;

static PyObject *build_backward_call(const backward_job *job, PyObject *callback, Py_ssize_t input,
                                     Py_ssize_t out_index)
{
    const hg_tensor *type = hg_type_of(glue_handle_of(PyList_GET_ITEM(job->operands, input)));
    int64_t spec[2 + HG_MAX_RANK] = {type->dtype, type->ndim};
    memcpy(spec + 2, type->dims, type->ndim * sizeof *spec);
    PyObject *call = PyObject_CallNoArgs(job->call_type), *vars = NULL;
    PyObject *n_inputs = PyLong_FromSsize_t(job->n_inputs), *out = PyLong_FromSsize_t(out_index);
    PyObject *task = call && n_inputs && out ? PyTuple_Pack(4, callback, job->saved, n_inputs, out)
                                             : NULL;
    if (task && set_field(call, FORWARD, Py_NewRef(job->op)) &&
        set_field(call, INPUT_INDEX, PyLong_FromSsize_t(input)) &&
        set_field(call, OUT_INDEX, Py_NewRef(out))) {
        hg_host_op request = {job->rule, call, task, .n_outputs = 1,
                              .n_differentiable = PyList_GET_SIZE(job->operands),
                              .specs = (const int64_t *[]){spec}};
        vars = build(&request, job->operands);
    }
    Py_XDECREF(call);
    Py_XDECREF(n_inputs);
    Py_XDECREF(out);
    Py_XDECREF(task);
    if (vars)
        Py_SETREF(vars, Py_NewRef(PyList_GET_ITEM(vars, 0)));
    return vars;
}

/* The sum of one input's gradients over the outputs that were reached, or None. */
static PyObject *gradient_of(const backward_job *job, PyObject *callback, Py_ssize_t input,
                             PyObject *cotangents)
{
    PyObject *total = Py_NewRef(Py_None);
    for (Py_ssize_t j = 0; total && j < PySequence_Fast_GET_SIZE(cotangents); j++) {
        PyObject *cotangent = PySequence_Fast_GET_ITEM(cotangents, j);
        if (cotangent == Py_None)
            continue;
        PyList_SetItem(job->operands, PyList_GET_SIZE(job->operands) - 1, Py_NewRef(cotangent));
        PyObject *term = build_backward_call(job, callback, input, j);
        if (term && total != Py_None)
            Py_SETREF(term, PyNumber_Add(total, term));
        Py_SETREF(total, term);
    }
    return total;
}

/* plain_backward(rule address, BackwardCall, step, cotangents) -> one gradient per input */
GLUE_FUNCTION(glue_plain_backward)
{
    PyObject *const *step = PySequence_Fast_ITEMS(args[2]);
    PyObject *op = step[0], *inputs = step[1], *outputs = step[2], *active = step[3];
    Py_ssize_t n_inputs = PyTuple_GET_SIZE(inputs),
               n_primals = n_inputs + PyTuple_GET_SIZE(outputs);
    backward_job job = {PyLong_AsVoidPtr(args[0]), args[1], op, PyObject_GetAttr(op, names[SAVED]),
                        n_inputs, PyList_New(n_primals + 1)};
    PyObject *callbacks = job.saved && job.operands ? PyObject_GetAttr(op, names[BACKWARD]) : NULL;
    PyObject *gradients = callbacks ? PyList_New(n_inputs) : NULL;
    for (Py_ssize_t i = 0; gradients && i < n_primals; i++)
        PyList_SET_ITEM(job.operands, i,
                        Py_NewRef(i < n_inputs ? PyTuple_GET_ITEM(inputs, i)
                                               : PyTuple_GET_ITEM(outputs, i - n_inputs)));
    for (Py_ssize_t i = 0; gradients && i < n_inputs; i++) {
        PyObject *callback = PyTuple_GET_ITEM(callbacks, i);
        bool wanted = callback != Py_None && PyObject_IsTrue(PyTuple_GET_ITEM(active, i));
        PyObject *gradient = wanted ? gradient_of(&job, callback, i, args[3]) : Py_NewRef(Py_None);
        if (gradient)
            PyList_SET_ITEM(gradients, i, gradient);
        else
            Py_CLEAR(gradients);
    }
    Py_XDECREF(job.saved);
    Py_XDECREF(job.operands);
    Py_XDECREF(callbacks);
    return gradients;
}
