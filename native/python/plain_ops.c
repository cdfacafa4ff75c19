/* The shortcut for common calls of numpy_code. For small arrays, building its op in Python costs
 * several times the user's own work. All else, mistakes included, is left to runtime/_custom/. */
#include "plain_ops.h"

forward_class forward_op;
static PyObject *rules_by_label;

/* configure_plain_ops(CallbackOp, BackwardCall, JointCall, rules by label, derivatives' rule) */
GLUE_FUNCTION(glue_configure_plain_ops)
{
    PyTypeObject *type = forward_op.type = (PyTypeObject *)Py_NewRef(args[0]);
    rules_by_label = Py_NewRef(args[3]);
    bool done = glue_find_slot(type, "backward", &forward_op.backward) &&
                glue_find_slot(type, "batch_dims", &forward_op.batch_dims) &&
                glue_find_slot(type, "code", &forward_op.code) &&
                glue_find_slot(type, "contiguous", &forward_op.contiguous) &&
                glue_find_slot(type, "forward_name", &forward_op.forward_name) &&
                glue_find_slot(type, "is_built_in", &forward_op.is_built_in) &&
                glue_find_slot(type, "label", &forward_op.label) &&
                glue_find_slot(type, "offset", &forward_op.offset) &&
                glue_find_slot(type, "saved", &forward_op.saved) &&
                glue_find_slot(type, "vjp_callback", &forward_op.vjp) &&
                configure_plain_rules(args[1], args[2], PyLong_AsVoidPtr(args[4]));
    return done ? Py_NewRef(Py_None) : NULL;
}

typedef struct {
    PyObject *shape, *dtype, *inputs, *forward, *backward, *vjp, *label, *contiguous;
} arguments;

static bool is_sequence(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

/* Whether hatchgrad itself is the caller. Such calls go to Python, which finds the user's line
 * further out and attaches native kernels. */
static bool is_called_by_library(void)
{
    static PyObject *key;
    PyObject *globals = PyEval_GetGlobals();
    if (!globals || (!key && !(key = PyUnicode_InternFromString("__name__"))))
        return true;
    PyObject *module = PyDict_GetItemWithError(globals, key);
    const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : NULL;
    return !name || strncmp(name, "hatchgrad", strlen("hatchgrad")) == 0;
}

static bool parse(arguments *given, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    if (count < 4 || count > 5 || is_called_by_library())
        return false;
    *given = (arguments){.shape = args[0], .dtype = args[1], .inputs = args[2], .forward = args[3],
                         .backward = count == 5 ? args[4] : Py_None,
                         .vjp = Py_None, .label = Py_None, .contiguous = Py_True};
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        if (PyUnicode_CompareWithASCIIString(keyword, "name") == 0)
            given->label = args[count + i];
        else if (PyUnicode_CompareWithASCIIString(keyword, "vjp") == 0)
            given->vjp = args[count + i];
        else if (PyUnicode_CompareWithASCIIString(keyword, "contiguous") == 0)
            given->contiguous = args[count + i];
        else if (count == 4 && PyUnicode_CompareWithASCIIString(keyword, "backward") == 0)
            given->backward = args[count + i];
        else
            return false;
    }
    return true;
}

static PyObject *function_of(PyObject *callback)
{
    return PyMethod_Check(callback) ? PyMethod_GET_FUNCTION(callback) : callback;
}

static bool are_plain(const arguments *given)
{
    if (!is_sequence(given->inputs) || !PyFunction_Check(function_of(given->forward)) ||
        (given->label != Py_None && !PyUnicode_CheckExact(given->label)) ||
        !PyBool_Check(given->contiguous))
        return false;
    if (given->backward == Py_None)
        return given->vjp == Py_None || PyCallable_Check(given->vjp);
    Py_ssize_t count = PySequence_Fast_GET_SIZE(given->inputs);
    if (given->vjp != Py_None || !is_sequence(given->backward) || count > GLUE_FEW ||
        PySequence_Fast_GET_SIZE(given->backward) != count)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *rule = PySequence_Fast_GET_ITEM(given->backward, i);
        if (rule != Py_None && !PyCallable_Check(rule))
            return false;
    }
    return true;
}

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

/* Returns the number of outputs, or 0 to decline. */
static size_t pack_outputs(const arguments *given, packed_spec *specs)
{
    if (!is_sequence(given->dtype))
        return pack_plain(given->shape, given->dtype, specs[0]);
    Py_ssize_t count = PySequence_Fast_GET_SIZE(given->dtype);
    bool is_plain = count <= GLUE_FEW && is_sequence(given->shape) &&
                    PySequence_Fast_GET_SIZE(given->shape) == count;
    for (Py_ssize_t i = 0; is_plain && i < count; i++)
        is_plain = pack_plain(PySequence_Fast_GET_ITEM(given->shape, i),
                              PySequence_Fast_GET_ITEM(given->dtype, i), specs[i]);
    return is_plain ? (size_t)count : 0;
}

/* References to the op's callbacks, as watched.c wraps them. */
enum { FORWARD, VJP, FIRST_BACKWARD };
typedef struct {
    PyObject *all[FIRST_BACKWARD + GLUE_FEW];
    Py_ssize_t count;
} callbacks;

/* Declines for a callback that reaches a Var, which needs a guard. */
static bool watch(const arguments *given, callbacks *own)
{
    own->all[FORWARD] = Py_NewRef(given->forward);
    own->all[VJP] = Py_NewRef(given->vjp);
    own->count = FIRST_BACKWARD;
    Py_ssize_t n_rules = given->backward == Py_None ? 0 : PySequence_Fast_GET_SIZE(given->backward);
    for (Py_ssize_t i = 0; i < n_rules; i++)
        own->all[own->count++] = Py_NewRef(PySequence_Fast_GET_ITEM(given->backward, i));
    bool done = glue_watch_callbacks(own->all, own->count);
    for (Py_ssize_t i = 0; done && i < own->count; i++)
        done = !glue_reaches_var(own->all[i]);
    return done;
}

static PyObject *backward_of(const arguments *given, const callbacks *own)
{
    if (given->backward == Py_None)
        return Py_NewRef(Py_None);
    PyObject *rules = PyTuple_New(own->count - FIRST_BACKWARD);
    for (Py_ssize_t i = FIRST_BACKWARD; rules && i < own->count; i++)
        PyTuple_SET_ITEM(rules, i - FIRST_BACKWARD, Py_NewRef(own->all[i]));
    return rules;
}

static PyObject *new_forward_op(const arguments *given, const callbacks *own)
{
    PyObject *name = ((PyFunctionObject *)function_of(given->forward))->func_name;
    PyFrameObject *caller = PyEval_GetFrame();
    PyObject *op = caller ? forward_op.type->tp_alloc(forward_op.type, 0) : NULL;
    if (op && !(fill(op, forward_op.backward, backward_of(given, own)) &&
                fill(op, forward_op.batch_dims, PyTuple_New(0)) &&
                fill(op, forward_op.code, (PyObject *)PyFrame_GetCode(caller)) &&
                fill(op, forward_op.contiguous, Py_NewRef(given->contiguous)) &&
                fill(op, forward_op.forward_name, Py_NewRef(name)) &&
                fill(op, forward_op.is_built_in, Py_NewRef(Py_False)) &&
                fill(op, forward_op.label, Py_NewRef(given->label)) &&
                fill(op, forward_op.offset, PyLong_FromLong(PyFrame_GetLasti(caller))) &&
                fill(op, forward_op.saved, PyDict_New()) &&
                fill(op, forward_op.vjp, Py_NewRef(own->all[VJP]))))
        Py_CLEAR(op);
    return op;
}

static bool find_inputs(PyObject *vars, hg_handle *handles, size_t *count)
{
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(vars); i++) {
        PyObject *input = PySequence_Fast_GET_ITEM(vars, i);
        if (!Py_IS_TYPE(input, glue.var_type) || !glue_use(input))
            return false;
    }
    *count = (size_t)PySequence_Fast_GET_SIZE(vars);
    for (size_t i = 0; i < *count; i++) {
        const glue_handle *handle = glue_plain_handle(PySequence_Fast_GET_ITEM(vars, i));
        if (!handle || i == GLUE_FEW)
            return false;
        handles[i] = handle->var;
    }
    return true;
}

PyObject *glue_plain_numpy_code(PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    glue_collect_if_due();
    arguments given;
    packed_spec specs[GLUE_FEW];
    const int64_t *packed[GLUE_FEW];
    hg_handle inputs[GLUE_FEW], outputs[GLUE_FEW];
    hg_host_op request = {.inputs = inputs, .specs = packed};
    PyObject *rule = parse(&given, args, count, keywords) && are_plain(&given)
                         ? PyDict_GetItemWithError(rules_by_label, given.label)
                         : NULL;
    if (!rule || !(request.n_outputs = pack_outputs(&given, specs)))
        return NULL;
    request.rule = PyLong_AsVoidPtr(rule);
    for (size_t i = 0; i < request.n_outputs; i++)
        packed[i] = specs[i];

    callbacks own;
    PyObject *op = request.payload = watch(&given, &own) ? new_forward_op(&given, &own) : NULL;
    PyObject *task =
        op ? PyTuple_Pack(GLUE_FORWARD_TASK, own.all[FORWARD], field(op, forward_op.saved)) : NULL;
    for (Py_ssize_t i = 0; i < own.count; i++)
        Py_DECREF(own.all[i]);
    request.task = task;
    /* Allocating may run any code, so the handles are read last. */
    bool done = task && find_inputs(given.inputs, inputs, &request.n_inputs);
    request.n_differentiable = request.n_inputs;
    done = done && glue_build_host_op(&request, outputs);
    Py_XDECREF(op);
    Py_XDECREF(task);
    if (!done)
        return NULL;
    return is_sequence(given.dtype) ? glue_results(outputs, request.n_outputs)
                                    : glue_result(outputs[0]);
}
