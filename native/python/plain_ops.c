/* numpy_code as it is mostly called, and the backward calls of such an op that no vmap has batched.
 * For small arrays, building these in Python costs several times the user's own work. Anything
 * else, mistakes included, is left to runtime/_callbacks/. */
#include "glue.h"

typedef int64_t packed_spec[2 + HG_MAX_RANK];

/* The classes of the ops, and the offsets of their slots. */
static struct {
    PyTypeObject *type;
    Py_ssize_t backward, batch_dims, code, forward_name, is_built_in, label, offset, saved, vjp;
} forward_op;
static struct {
    PyTypeObject *type;
    Py_ssize_t forward, input_index, out_index;
} backward_op;
static struct {
    PyTypeObject *type;
    Py_ssize_t forward, given, wanted;
} vjp_op;
static PyObject *rules_by_label;
static const hg_rule *derivative_rule;

/* configure_plain_ops(CallbackOp, BackwardCall, JointCall, rules by label, derivatives' rule) */
GLUE_FUNCTION(glue_configure_plain_ops)
{
    PyTypeObject *type = forward_op.type = (PyTypeObject *)Py_NewRef(args[0]);
    backward_op.type = (PyTypeObject *)Py_NewRef(args[1]);
    vjp_op.type = (PyTypeObject *)Py_NewRef(args[2]);
    rules_by_label = Py_NewRef(args[3]);
    derivative_rule = PyLong_AsVoidPtr(args[4]);
    bool done = glue_find_slot(type, "backward", &forward_op.backward) &&
                glue_find_slot(type, "batch_dims", &forward_op.batch_dims) &&
                glue_find_slot(type, "code", &forward_op.code) &&
                glue_find_slot(type, "forward_name", &forward_op.forward_name) &&
                glue_find_slot(type, "is_built_in", &forward_op.is_built_in) &&
                glue_find_slot(type, "label", &forward_op.label) &&
                glue_find_slot(type, "offset", &forward_op.offset) &&
                glue_find_slot(type, "saved", &forward_op.saved) &&
                glue_find_slot(type, "vjp_callback", &forward_op.vjp) &&
                glue_find_slot(backward_op.type, "forward", &backward_op.forward) &&
                glue_find_slot(backward_op.type, "input_index", &backward_op.input_index) &&
                glue_find_slot(backward_op.type, "out_index", &backward_op.out_index) &&
                glue_find_slot(vjp_op.type, "forward", &vjp_op.forward) &&
                glue_find_slot(vjp_op.type, "given", &vjp_op.given) &&
                glue_find_slot(vjp_op.type, "wanted", &vjp_op.wanted);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* Fills an empty slot with a new reference, which may be NULL after an error. */
static bool fill(PyObject *op, Py_ssize_t offset, PyObject *value)
{
    return (*glue_slot(op, offset) = value) != NULL;
}

static PyObject *field(PyObject *op, Py_ssize_t offset) { return *glue_slot(op, offset); }

/* Builds the op, and gives the engine its references to the payload and the task. */
static bool build(const hg_host_op *request, hg_handle *outputs)
{
    if (!hg_build_host_op(request, outputs))
        return glue_raise();
    Py_INCREF((PyObject *)request->payload);
    Py_INCREF((PyObject *)request->task);
    return true;
}

/* ---- The forward ---- */

typedef struct {
    PyObject *shape, *dtype, *inputs, *forward, *backward, *vjp, *label;
} arguments;

static bool is_sequence(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

/* The rest of the library finds the user's line further out, and has kernels of its own. */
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
    *given = (arguments){args[0], args[1], args[2], args[3], count == 5 ? args[4] : Py_None,
                         Py_None, Py_None};
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        if (PyUnicode_CompareWithASCIIString(keyword, "name") == 0)
            given->label = args[count + i];
        else if (PyUnicode_CompareWithASCIIString(keyword, "vjp") == 0)
            given->vjp = args[count + i];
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
        (given->label != Py_None && !PyUnicode_CheckExact(given->label)))
        return false;
    if (given->backward == Py_None)
        return given->vjp == Py_None || PyCallable_Check(given->vjp);
    Py_ssize_t count = PySequence_Fast_GET_SIZE(given->inputs);
    if (given->vjp != Py_None || !is_sequence(given->backward) ||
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

static PyObject *new_forward_op(const arguments *given)
{
    PyObject *name = ((PyFunctionObject *)function_of(given->forward))->func_name;
    PyFrameObject *caller = PyEval_GetFrame();
    PyObject *op = caller ? forward_op.type->tp_alloc(forward_op.type, 0) : NULL;
    bool has_backward = given->backward != Py_None;
    if (op && !(fill(op, forward_op.backward,
                     has_backward ? PySequence_Tuple(given->backward) : Py_NewRef(Py_None)) &&
                fill(op, forward_op.batch_dims, PyTuple_New(0)) &&
                fill(op, forward_op.code, (PyObject *)PyFrame_GetCode(caller)) &&
                fill(op, forward_op.forward_name, Py_NewRef(name)) &&
                fill(op, forward_op.is_built_in, Py_NewRef(Py_False)) &&
                fill(op, forward_op.label, Py_NewRef(given->label)) &&
                fill(op, forward_op.offset, PyLong_FromLong(PyFrame_GetLasti(caller))) &&
                fill(op, forward_op.saved, PyDict_New()) &&
                fill(op, forward_op.vjp, Py_NewRef(given->vjp))))
        Py_CLEAR(op);
    return op;
}

static bool find_inputs(PyObject *vars, hg_handle *handles, size_t *count)
{
    *count = (size_t)PySequence_Fast_GET_SIZE(vars);
    for (size_t i = 0; i < *count; i++) {
        const glue_handle *handle = glue_plain_handle(PySequence_Fast_GET_ITEM(vars, i));
        if (!handle || i == GLUE_FEW)
            return false;
        handles[i] = handle->var;
    }
    return true;
}

static PyObject *wrap_outputs(const hg_handle *outputs, size_t count, bool is_many)
{
    if (!is_many)
        return glue_result(outputs[0]);
    PyObject *vars = glue_new_var_list(outputs, count, GLUE_HELD);
    if (vars && !glue_announce(PyList_GET_ITEM(vars, 0)))
        Py_CLEAR(vars);
    return vars;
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

    PyObject *op = request.payload = new_forward_op(&given);
    PyObject *task = op ? PyTuple_Pack(2, given.forward, field(op, forward_op.saved)) : NULL;
    request.task = task;
    /* Allocating may run any code, so the handles are read last. */
    bool done = task && find_inputs(given.inputs, inputs, &request.n_inputs);
    request.n_differentiable = request.n_inputs;
    done = done && build(&request, outputs);
    Py_XDECREF(op);
    Py_XDECREF(task);
    return done ? wrap_outputs(outputs, request.n_outputs, is_sequence(given.dtype)) : NULL;
}

/* ---- Its backward calls ---- */

glue_reverse_rule glue_reverse_rule_of(const hg_step *step)
{
    PyObject *op = step->payload;
    if (!op || !Py_IS_TYPE(op, forward_op.type) || step->site || step->n_inputs > GLUE_FEW ||
        step->n_outputs > GLUE_FEW || PyTuple_GET_SIZE(field(op, forward_op.batch_dims)) > 0 ||
        field(op, forward_op.is_built_in) != Py_False)
        return GLUE_IN_PYTHON;
    PyObject *backward = field(op, forward_op.backward);
    if (PyTuple_CheckExact(backward) && (size_t)PyTuple_GET_SIZE(backward) == step->n_inputs)
        return GLUE_BACKWARD_LIST;
    return field(op, forward_op.vjp) != Py_None ? GLUE_VJP : GLUE_IN_PYTHON;
}

/* A call takes the op's inputs and outputs, then cotangents, and gives some inputs' cotangents. */
typedef struct {
    hg_host_op request;
    hg_handle operands[3 * GLUE_FEW];
    packed_spec specs[GLUE_FEW];
    const int64_t *packed[GLUE_FEW];
} rule_call;

static void begin_call(rule_call *call, const hg_tape *tape, const hg_step *step)
{
    size_t count = step->n_inputs + step->n_outputs;
    for (size_t i = 0; i < count; i++)
        call->operands[i] = tape->vars[step->slots[i]];
    call->request = (hg_host_op){derivative_rule, .inputs = call->operands, .n_inputs = count,
                                 .specs = call->packed};
}

static void want_cotangent(rule_call *call, size_t input)
{
    const hg_tensor *type = hg_type_of(call->operands[input]);
    int64_t *spec = call->specs[call->request.n_outputs];
    spec[0] = type->dtype;
    spec[1] = type->ndim;
    memcpy(spec + 2, type->dims, type->ndim * sizeof *spec);
    call->packed[call->request.n_outputs++] = spec;
}

/* Takes over `op` and `task`; the latter is NULL after an error. */
static bool finish_call(rule_call *call, PyObject *op, PyObject *task, hg_handle *outputs)
{
    call->request.payload = op;
    call->request.task = task;
    call->request.n_differentiable = call->request.n_inputs;
    bool done = task && build(&call->request, outputs);
    Py_XDECREF(op);
    Py_XDECREF(task);
    return done;
}

/* `wanted` is NULL but for a vjp. */
static PyObject *new_task(const hg_step *step, PyObject *callback, PyObject *index_or_given,
                          PyObject *wanted)
{
    PyObject *n_inputs = PyLong_FromSize_t(step->n_inputs);
    PyObject *saved = field(step->payload, forward_op.saved);
    PyObject *task =
        n_inputs ? PyTuple_Pack(wanted ? 5 : 4, callback, saved, n_inputs, index_or_given, wanted)
                 : NULL;
    Py_XDECREF(n_inputs);
    return task;
}

bool glue_build_backward(const hg_tape *tape, const hg_step *step, size_t input, size_t output,
                         hg_handle cotangent, hg_handle *term)
{
    PyObject *callback = PyTuple_GET_ITEM(field(step->payload, forward_op.backward), input);
    *term = 0;
    if (callback == Py_None)
        return true;
    rule_call call;
    begin_call(&call, tape, step);
    call.operands[call.request.n_inputs++] = cotangent;
    want_cotangent(&call, input);
    PyObject *op = backward_op.type->tp_alloc(backward_op.type, 0), *task = NULL;
    if (op && fill(op, backward_op.forward, Py_NewRef((PyObject *)step->payload)) &&
        fill(op, backward_op.input_index, PyLong_FromSize_t(input)) &&
        fill(op, backward_op.out_index, PyLong_FromSize_t(output)))
        task = new_task(step, callback, field(op, backward_op.out_index), NULL);
    return finish_call(&call, op, task, term);
}

bool glue_build_vjp(const hg_tape *tape, const hg_step *step, const hg_handle *cotangents,
                    hg_handle *terms)
{
    PyObject *op = vjp_op.type->tp_alloc(vjp_op.type, 0);
    if (!op || !fill(op, vjp_op.forward, Py_NewRef((PyObject *)step->payload)) ||
        !fill(op, vjp_op.given, PyTuple_New(step->n_outputs)) ||
        !fill(op, vjp_op.wanted, PyTuple_New(step->n_inputs))) {
        Py_XDECREF(op);
        return false;
    }
    PyObject *given = field(op, vjp_op.given), *wanted = field(op, vjp_op.wanted);
    rule_call call;
    begin_call(&call, tape, step);
    for (size_t i = 0; i < step->n_outputs; i++) {
        PyTuple_SET_ITEM(given, i, PyBool_FromLong(cotangents[i] != 0));
        if (cotangents[i])
            call.operands[call.request.n_inputs++] = cotangents[i];
    }
    for (size_t i = 0; i < step->n_inputs; i++) {
        PyTuple_SET_ITEM(wanted, i, PyBool_FromLong(step->active[i] != 0));
        if (step->active[i])
            want_cotangent(&call, i);
    }
    hg_handle results[GLUE_FEW], *next = results;
    PyObject *task = new_task(step, field(step->payload, forward_op.vjp), given, wanted);
    bool done = finish_call(&call, op, task, results);
    for (size_t i = 0; i < step->n_inputs; i++)
        terms[i] = done && step->active[i] ? *next++ : 0;
    return done;
}
