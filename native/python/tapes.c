/* TapeBase and Sweep: the Python objects that own a tape and a sweep along it. The mathematics and
 * the policy are in runtime/_program/tape.py. */
#include "taping.h"

#include <structmember.h>

#define NO_ARGUMENTS PyObject *unused __attribute__((unused))

HG_THREAD_LOCAL glue_tape *glue_thread_tape;
static glue_tape *open_tapes; /* of all threads */

/* TapeBase(first_source, budget, warm_up, sightings) */
static PyObject *tape_new(PyTypeObject *type, PyObject *args,
                          PyObject *keywords __attribute__((unused)))
{
    static uint64_t last_number;
    unsigned long long first_source;
    long long budget, warm_up, sightings;
    PyObject *margins;
    if (!PyArg_ParseTuple(args, "KLLLO", &first_source, &budget, &warm_up, &sightings, &margins))
        return NULL;
    glue_tape *self = (glue_tape *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->number = ++last_number;
    self->first_source = first_source;
    self->budget = budget;
    self->warm_up = warm_up;
    self->sightings = sightings;
    if (Py_IS_TYPE(margins, &glue_margins_type))
        self->margins = (glue_margins *)Py_NewRef(margins);
    if (!(self->native = hg_tape_new(self, glue.stretch, glue.export)))
        glue_raise();
    if (!self->native || !(self->forms = PySet_New(NULL)) || !(self->ties = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void tape_dealloc(glue_tape *self)
{
    if (self->native)
        hg_tape_free(self->native);
    Py_XDECREF(self->forms);
    Py_XDECREF(self->ties);
    Py_XDECREF(self->latest_tie);
    Py_XDECREF(self->margins);
    Py_TYPE(self)->tp_free(self);
}

static bool export_live(glue_tape *tape)
{
    bool done = true;
    while (done && tape->live)
        done = glue_export(tape->live);
    return done;
}

/* Taped Vars that outlive the call get handles, so that they do not keep the tape. One for which
 * memory runs out stays taped. */
static void close_tape(glue_tape *self)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    self->is_on = false;
    if (!export_live(self))
        PyErr_Clear();
    glue_tape **link = &open_tapes;
    while (*link != self)
        link = &(*link)->next_open;
    *link = self->next_open;
    self->is_open = false;
    glue_release_tape((glue_tape *)Py_NewRef(self));
    PyErr_Restore(type, error, traceback);
}

/* record(function, argument) */
static PyObject *tape_record(glue_tape *self, PyObject *args)
{
    PyObject *function, *argument;
    if (!PyArg_ParseTuple(args, "OO", &function, &argument))
        return NULL;
    glue_tape *outer = glue_thread_tape;
    const hg_override modes = hg_thread_override();
    self->next_open = open_tapes;
    open_tapes = glue_thread_tape = self;
    self->is_open = self->is_on = true;
    hg_set_thread_override(modes.mask | HG_TAPING, modes.bits | HG_TAPING);
    PyObject *result = PyObject_CallOneArg(function, argument);
    const hg_override inner = hg_thread_override();
    hg_set_thread_override(inner.mask,
                           (inner.bits & ~(uint32_t)HG_TAPING) | (modes.bits & HG_TAPING));
    glue_thread_tape = outer;
    close_tape(self);
    glue_done.paths += self->path;
    glue_done.taped_ops += self->native->n_records;
    return result;
}

static PyObject *tape_unroll(glue_tape *self, NO_ARGUMENTS)
{
    self->is_on = false;
    if (!export_live(self))
        return NULL;
    const bool done = hg_tape_unroll(self->native, &(hg_unrolling_rules){
        glue.identity, glue.view, glue.reshape, glue.store_pieces, glue.add, glue.subtract,
        glue.divide, glue.sum, glue_give_hosts});
    if (!done)
        glue_raise();
    else
        hg_tape_finish(self->native);
    glue_drain();
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *count_of(glue_tape *self, void *offset)
{
    return PyLong_FromLongLong(*(int64_t *)((char *)self->native + (size_t)offset));
}

static PyObject *tape_position(glue_tape *self, NO_ARGUMENTS)
{
    return PyLong_FromUnsignedLongLong(hg_tape_position(self->native));
}

/* constant(number) -> a taped Var of it */
static PyObject *tape_constant(glue_tape *self, PyObject *number)
{
    const double value = PyFloat_AsDouble(number);
    if (PyErr_Occurred())
        return NULL;
    const hg_slot slot = hg_new_slots(self->native, 1);
    if (slot)
        *hg_value_at(self->native, slot) = value;
    return glue_taped_var(self, slot, &GLUE_NO_AXES,
                          PyFloat_CheckExact(number) ? GLUE_NUMBER : GLUE_SCALAR);
}

/* The slot of a float64 Var without axes on this tape, or 0 for any other object. */
static hg_slot slot_of_number(const glue_tape *tape, PyObject *object)
{
    const glue_var *var = glue_taped_number(tape, object);
    return var ? var->slot : 0;
}

/* float_of(object) -> the value of a taped number, or else the object */
static PyObject *tape_float_of(glue_tape *self, PyObject *object)
{
    const hg_slot slot = slot_of_number(self, object);
    return slot ? PyFloat_FromDouble(*hg_value_at(self->native, slot)) : Py_NewRef(object);
}

/* root(start, unknown, residual, slope) */
static PyObject *tape_root(glue_tape *self, PyObject *args)
{
    unsigned long long start;
    PyObject *unknown, *residual;
    double slope;
    if (!PyArg_ParseTuple(args, "KOOd", &start, &unknown, &residual, &slope))
        return NULL;
    const hg_slot x = slot_of_number(self, unknown), r = slot_of_number(self, residual);
    if (!x || !r || !self->is_on)
        Py_RETURN_NONE;
    return glue_taped_var(self, hg_tape_root(self->native, start, x, r, slope), &GLUE_NO_AXES,
                          ((glue_var *)unknown)->is_number ? GLUE_NUMBER : GLUE_SCALAR);
}

/* count_in(counter): further ties like the one that the tape has just declined add to this alarm's
 * counter. */
static PyObject *tape_count_in(glue_tape *self, PyObject *counter)
{
    const bool done =
        !self->latest_tie || PyDict_SetItem(self->ties, self->latest_tie, counter) == 0;
    Py_CLEAR(self->latest_tie);
    return done ? Py_NewRef(Py_None) : NULL;
}

PyTypeObject glue_tape_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.TapeBase",
    .tp_basicsize = sizeof(glue_tape),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = tape_new,
    .tp_dealloc = (destructor)tape_dealloc,
    .tp_methods = (PyMethodDef[]){{"record", (PyCFunction)tape_record, METH_VARARGS, NULL},
                                  {"unroll", (PyCFunction)tape_unroll, METH_NOARGS, NULL},
                                  {"position", (PyCFunction)tape_position, METH_NOARGS, NULL},
                                  {"constant", (PyCFunction)tape_constant, METH_O, NULL},
                                  {"float_of", (PyCFunction)tape_float_of, METH_O, NULL},
                                  {"count_in", (PyCFunction)tape_count_in, METH_O, NULL},
                                  {"root", (PyCFunction)tape_root, METH_VARARGS, NULL},
                                  {0}},
    .tp_getset =
        (PyGetSetDef[]){
            {"n_records", (getter)count_of, NULL, NULL, (void *)offsetof(hg_tape, n_records)},
            {"n_crossings", (getter)count_of, NULL, NULL, (void *)offsetof(hg_tape, n_crossings)},
            {"nbytes", (getter)count_of, NULL, NULL, (void *)offsetof(hg_tape, bytes)},
            {0}},
    .tp_members =
        (PyMemberDef[]){{"forms", T_OBJECT, offsetof(glue_tape, forms), READONLY, NULL}, {0}},
};

/* ---- Sweeps ---- */

typedef struct {
    PyObject_HEAD
    glue_tape *tape;
    hg_sweep *native;
    bool is_forward;
} glue_sweep;

/* Sweep(tape, is_forward) */
static PyObject *sweep_new(PyTypeObject *type, PyObject *args,
                           PyObject *keywords __attribute__((unused)))
{
    glue_tape *tape;
    int is_forward;
    if (!PyArg_ParseTuple(args, "O!p", &glue_tape_type, &tape, &is_forward))
        return NULL;
    glue_sweep *self = (glue_sweep *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->tape = (glue_tape *)Py_NewRef(tape);
    self->is_forward = is_forward;
    if ((self->native = hg_sweep_new(tape->native, is_forward)))
        return (PyObject *)self;
    Py_DECREF(self);
    return glue_raise();
}

static void sweep_dealloc(glue_sweep *self)
{
    if (self->native)
        hg_sweep_free(self->native);
    Py_DECREF(self->tape);
    Py_TYPE(self)->tp_free(self);
}

bool glue_drive_form(hg_form_run *running)
{
    return glue_drive(running->run, running->body->hosts);
}

static bool finish(glue_sweep *self)
{
    for (hg_form_run *running;;) {
        const hg_status status = hg_sweep_resume(self->native, &running);
        if (status == HG_FINISHED || status == HG_FAILED)
            return status == HG_FINISHED || glue_raise();
        if (status == HG_CALL ? !glue_drive_form(running) : PyErr_CheckSignals() < 0)
            return false;
    }
}

/* export(node, cotangent or None) -> the tangent, or None */
static PyObject *sweep_export(glue_sweep *self, PyObject *args)
{
    unsigned long long node;
    PyObject *cotangent;
    if (!PyArg_ParseTuple(args, "KO", &node, &cotangent))
        return NULL;
    hg_handle var = 0;
    if (self->is_forward)
        return hg_sweep_read(self->native, (void *)node, &var) ? glue_var_or_none(var)
                                                               : glue_raise();
    if (!(var = glue_handle_of(cotangent)))
        return NULL;
    return hg_sweep_seed(self->native, (void *)node, var) ? Py_NewRef(Py_None) : glue_raise();
}

/* stretch(node, inputs, their tangents or Nones) -> their cotangents or Nones */
static PyObject *sweep_stretch(glue_sweep *self, PyObject *args)
{
    unsigned long long node;
    PyObject *input_vars, *tangents;
    size_t count;
    if (!PyArg_ParseTuple(args, "KOO!", &node, &input_vars, &PyList_Type, &tangents))
        return NULL;
    hg_handle *inputs = glue_handles_of(input_vars, &count);
    hg_handle *derivatives = inputs ? PyMem_Calloc(count, sizeof *derivatives) : NULL;
    bool done = derivatives || (inputs && PyErr_NoMemory());
    for (size_t i = 0; done && i < count && i < (size_t)PyList_GET_SIZE(tangents); i++) {
        PyObject *tangent = PyList_GET_ITEM(tangents, i);
        if (tangent != Py_None && (done = glue_use(tangent)))
            derivatives[i] = hg_retain(glue_handle_of(tangent));
    }
    if (done)
        hg_sweep_aim(self->native, (void *)node, inputs, derivatives);
    PyObject *cotangents = done && finish(self) ? PyList_New(0) : NULL;
    for (size_t i = 0; derivatives && i < count; i++) {
        PyObject *item = cotangents ? glue_var_or_none(derivatives[i]) : NULL;
        if (!cotangents)
            glue_release(derivatives[i]);
        else if (!item || PyList_Append(cotangents, item) < 0)
            Py_CLEAR(cotangents);
        Py_XDECREF(item);
    }
    PyMem_Free(inputs);
    PyMem_Free(derivatives);
    return cotangents;
}

/* slope(start, unknown, residual) */
static PyObject *sweep_slope(glue_sweep *self, PyObject *args)
{
    unsigned long long start;
    PyObject *unknown, *residual;
    if (!PyArg_ParseTuple(args, "KOO", &start, &unknown, &residual))
        return NULL;
    const hg_slot x = slot_of_number(self->tape, unknown), r = slot_of_number(self->tape, residual);
    if (!x || !r)
        return PyFloat_FromDouble(Py_NAN);
    double *derivative = hg_derivative_at(self->native, r);
    if (!derivative)
        return glue_raise();
    *derivative = 1;
    hg_sweep_aim_at_end(self->native, start);
    if (!finish(self))
        return NULL;
    return (derivative = hg_derivative_at(self->native, x)) ? PyFloat_FromDouble(*derivative)
                                                            : glue_raise();
}

PyTypeObject glue_sweep_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Sweep",
    .tp_basicsize = sizeof(glue_sweep),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = sweep_new,
    .tp_dealloc = (destructor)sweep_dealloc,
    .tp_methods = (PyMethodDef[]){{"export", (PyCFunction)sweep_export, METH_VARARGS, NULL},
                                  {"stretch", (PyCFunction)sweep_stretch, METH_VARARGS, NULL},
                                  {"slope", (PyCFunction)sweep_slope, METH_VARARGS, NULL},
                                  {0}},
};

/* ---- Functions of the module. runtime/_graph/_glue.pyi documents them. ---- */

GLUE_FUNCTION(glue_export_all)
{
    glue_tape *tape = open_tapes;
    while (tape) {
        if (!tape->live) {
            tape = tape->next_open;
            continue;
        }
        const bool done = export_live((glue_tape *)Py_NewRef(tape));
        Py_DECREF(tape);
        if (!done)
            return NULL;
        tape = open_tapes; /* which may have changed */
    }
    Py_RETURN_NONE;
}

GLUE_FUNCTION(glue_exporter_of)
{
    const hg_handle var = glue_handle_of(args[0]);
    PyObject *tape = var ? hg_exporter_of(var) : NULL;
    return var ? Py_NewRef(tape ? tape : Py_None) : NULL;
}

GLUE_FUNCTION(glue_unrolled)
{
    const hg_handle var = glue_handle_of(args[0]), inner = var ? hg_unrolled_var(var) : 0;
    return inner ? glue_new_var(inner, GLUE_RECORD) : var ? Py_NewRef(Py_None) : NULL;
}

GLUE_FUNCTION(glue_running_tape)
{
    glue_tape *tape = glue_tape_now();
    return Py_NewRef(tape ? (PyObject *)tape : Py_None);
}

/* learn_partials(rule address, *programs) */
GLUE_FUNCTION(glue_learn_partials)
{
    const hg_program *programs[] = {glue_program_in(args[1]), glue_program_in(args[n_args - 1])};
    if (PyErr_Occurred())
        return NULL;
    return hg_learn_partials(PyLong_AsVoidPtr(args[0]), programs) ? Py_NewRef(Py_None)
                                                                  : glue_raise();
}
