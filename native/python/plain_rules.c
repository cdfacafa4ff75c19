/* The backward calls of a numpy_code op that no vmap has batched, built without Python. The rest
 * are left to runtime/_custom/. */
#include "plain_ops.h"

/* BackwardCall and JointCall, and the offsets of their slots. */
static struct {
    PyTypeObject *type;
    Py_ssize_t forward, input_index, out_index;
} backward_op;
static struct {
    PyTypeObject *type;
    Py_ssize_t forward, given, wanted;
} vjp_op;
static const hg_rule *derivative_rule;

bool configure_plain_rules(PyObject *backward_type, PyObject *vjp_type, const hg_rule *rule)
{
    backward_op.type = (PyTypeObject *)Py_NewRef(backward_type);
    vjp_op.type = (PyTypeObject *)Py_NewRef(vjp_type);
    derivative_rule = rule;
    return glue_find_slot(backward_op.type, "forward", &backward_op.forward) &&
           glue_find_slot(backward_op.type, "input_index", &backward_op.input_index) &&
           glue_find_slot(backward_op.type, "out_index", &backward_op.out_index) &&
           glue_find_slot(vjp_op.type, "forward", &vjp_op.forward) &&
           glue_find_slot(vjp_op.type, "given", &vjp_op.given) &&
           glue_find_slot(vjp_op.type, "wanted", &vjp_op.wanted);
}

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

/* A backward call that is being built. Its inputs are the op's inputs and outputs and then
 * cotangents. Its outputs are the cotangents of some of the op's inputs. */
typedef struct {
    hg_host_op request;
    hg_handle operands[3 * GLUE_FEW];
    packed_spec specs[GLUE_FEW];
    const int64_t *packed[GLUE_FEW];
} rule_call;

static void begin_call(rule_call *call, const hg_subgraph *subgraph, const hg_step *step)
{
    size_t count = step->n_inputs + step->n_outputs;
    for (size_t i = 0; i < count; i++)
        call->operands[i] = subgraph->vars[step->slots[i]];
    call->request = (hg_host_op){.rule = derivative_rule, .inputs = call->operands,
                                 .n_inputs = count, .specs = call->packed};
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
    bool done = task && glue_build_host_op(&call->request, outputs);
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
    glue_task_kind kind = wanted ? GLUE_VJP_TASK : GLUE_BACKWARD_TASK;
    PyObject *task =
        n_inputs ? PyTuple_Pack(kind, callback, saved, n_inputs, index_or_given, wanted) : NULL;
    Py_XDECREF(n_inputs);
    return task;
}

bool glue_build_backward(const hg_subgraph *subgraph, const hg_step *step, size_t input,
                         size_t output, hg_handle cotangent, hg_handle *term)
{
    PyObject *callback = PyTuple_GET_ITEM(field(step->payload, forward_op.backward), input);
    *term = 0;
    if (callback == Py_None)
        return true;
    rule_call call;
    begin_call(&call, subgraph, step);
    call.operands[call.request.n_inputs++] = cotangent;
    want_cotangent(&call, input);
    PyObject *op = backward_op.type->tp_alloc(backward_op.type, 0), *task = NULL;
    if (op && fill(op, backward_op.forward, Py_NewRef((PyObject *)step->payload)) &&
        fill(op, backward_op.input_index, PyLong_FromSize_t(input)) &&
        fill(op, backward_op.out_index, PyLong_FromSize_t(output)))
        task = new_task(step, callback, field(op, backward_op.out_index), NULL);
    return finish_call(&call, op, task, term);
}

bool glue_build_vjp(const hg_subgraph *subgraph, const hg_step *step, const hg_handle *cotangents,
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
    begin_call(&call, subgraph, step);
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
