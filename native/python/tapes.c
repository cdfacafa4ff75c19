/* Tape: a Python object that owns one of the engine's tapes. Its Step tuples, and the one Var for
 * each var on it, are made only when Python asks for them. */
#include "glue.h"

static glue_tape *all_tapes;

PyObject *glue_var_on_tape(glue_tape *owner, int64_t slot)
{
    if (slot < 0)
        Py_RETURN_NONE;
    struct glue_known_var *known = &owner->vars[slot];
    if (!known->var) {
        hg_handle var = owner->tape->vars[slot];
        bool collecting = PyGC_Disable(); /* a collection would fill this slot too */
        known->var = owner->tape->are_pins[slot] ? glue_new_var(hg_pin(var), GLUE_PINNED)
                                                 : glue_new_var(hg_remember(var), GLUE_RECORD);
        if (collecting)
            PyGC_Enable();
        if (known->var)
            known->handle = Py_NewRef(glue_plain_handle(known->var));
    }
    return Py_XNewRef(known->var);
}

/* A tuple of the Vars in these slots; or without an owner, of the numbers themselves. */
static PyObject *new_tuple(const int64_t *numbers, size_t count, glue_tape *owner)
{
    PyObject *tuple = PyErr_Occurred() ? NULL : PyTuple_New(count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item =
            owner ? glue_var_on_tape(owner, numbers[i]) : PyLong_FromLongLong(numbers[i]);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *glue_new_step(glue_tape *owner, const hg_step *step)
{
    PyObject *fields[] = { /* of Step, in runtime/_graph/op.py */
        Py_NewRef(glue_op_of(step->rule, step->payload)),
        new_tuple(step->slots, step->n_inputs, owner),
        new_tuple(step->slots + step->n_inputs, step->n_outputs, owner),
        new_tuple(step->active, step->n_inputs, NULL),
        new_tuple(step->params, step->n_params, NULL),
        Py_NewRef(step->task ? step->task : Py_None),
        step->site ? PyUnicode_FromString(step->site) : Py_NewRef(Py_None),
        PyLong_FromSize_t(step->n_differentiable),
    };
    enum { N_FIELDS = sizeof fields / sizeof *fields };
    PyObject *tuple = PyErr_Occurred() ? NULL : glue.step_type->tp_alloc(glue.step_type, N_FIELDS);
    for (int i = 0; i < N_FIELDS; i++) {
        if (tuple)
            PyTuple_SET_ITEM(tuple, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    }
#if PY_VERSION_HEX >= 0x030E0000
    if (tuple) /* it caches its hash, and would take the 0 that tp_alloc left for that */
        ((PyTupleObject *)tuple)->ob_hash = -1;
#endif
    return tuple;
}

static PyObject *tape_steps(glue_tape *self, PyObject *unused __attribute__((unused)))
{
    /* Nothing made here is garbage, so collections meanwhile would only cost time. */
    bool collecting = PyGC_Disable();
    PyObject *steps = PyList_New(self->tape->n_steps);
    for (size_t i = 0; steps && i < self->tape->n_steps; i++) {
        PyObject *step = glue_new_step(self, &self->tape->steps[i]);
        if (step)
            PyList_SET_ITEM(steps, i, step);
        else
            Py_CLEAR(steps);
    }
    if (collecting)
        PyGC_Enable();
    return steps;
}

static PyObject *tape_ends(glue_tape *self, PyObject *unused __attribute__((unused)))
{
    return new_tuple(self->tape->ends, self->n_roots + self->n_sources, self);
}

static PyObject *tape_ops(glue_tape *self, PyObject *unused __attribute__((unused)))
{
    PyObject *ops = PySet_New(NULL);
    for (size_t i = 0; ops && i < self->tape->n_steps; i++) {
        const hg_step *step = &self->tape->steps[i];
        if (PySet_Add(ops, glue_op_of(step->rule, step->payload)) < 0)
            Py_CLEAR(ops);
    }
    return ops;
}

static PyObject *tape_side_inputs(glue_tape *self, PyObject *unused __attribute__((unused)))
{
    const hg_tape *tape = self->tape;
    bool *is_listed = PyMem_Calloc(tape->n_vars + 1, sizeof *is_listed);
    PyObject *list = is_listed ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; list && i < tape->n_steps; i++) {
        const hg_step *step = &tape->steps[i];
        for (size_t k = 0; list && k < step->n_inputs; k++) {
            if (step->active[k] || is_listed[step->slots[k]])
                continue;
            is_listed[step->slots[k]] = true;
            PyObject *var = glue_var_on_tape(self, step->slots[k]);
            if (!var || PyList_Append(list, var) < 0)
                Py_CLEAR(list);
            Py_XDECREF(var);
        }
    }
    PyMem_Free(is_listed);
    return list;
}

/* ---- Its life ---- */

/* The payloads are safe only until Python code runs, so collections are off until they are kept. */
static bool keep_hosts(glue_tape *self)
{
    bool done = (self->hosts = PyList_New(0)) != NULL;
    for (size_t i = 0; done && i < self->tape->n_steps; i++) {
        const hg_step *step = &self->tape->steps[i];
        done = (!step->payload || PyList_Append(self->hosts, step->payload) == 0) &&
               (!step->task || PyList_Append(self->hosts, step->task) == 0);
    }
    return done;
}

/* Wraps a tape in a Tape. It takes over the tape, even if it fails. */
static PyObject *own(hg_tape *tape, size_t n_roots, size_t n_sources)
{
    struct glue_known_var *vars = PyMem_Calloc(tape->n_vars, sizeof *vars);
    glue_tape *self = vars ? (glue_tape *)PyType_GenericAlloc(&glue_tape_type, 0) : NULL;
    if (!self) {
        PyMem_Free(vars);
        hg_tape_free(tape);
        return PyErr_NoMemory();
    }
    self->tape = tape;
    self->vars = vars;
    self->n_roots = n_roots;
    self->n_sources = n_sources;
    if ((self->next = all_tapes))
        all_tapes->previous = self;
    all_tapes = self;
    glue_census_valid = false;
    if (!keep_hosts(self))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Tape(roots, sources, follow) */
static PyObject *tape_new(PyTypeObject *type __attribute__((unused)), PyObject *args,
                          PyObject *keywords __attribute__((unused)))
{
    PyObject *root_vars, *source_vars;
    int follow;
    if (!PyArg_ParseTuple(args, "OOi", &root_vars, &source_vars, &follow))
        return NULL;
    size_t n_roots, n_sources;
    hg_handle *roots = glue_handles_of(root_vars, &n_roots);
    hg_handle *sources = roots ? glue_handles_of(source_vars, &n_sources) : NULL;
    hg_tape *tape = sources ? hg_tape_new(roots, n_roots, sources, n_sources, follow) : NULL;
    PyMem_Free(roots);
    PyMem_Free(sources);
    if (!tape)
        return PyErr_Occurred() ? NULL : glue_raise();
    bool collecting = PyGC_Disable();
    PyObject *self = own(tape, n_roots, n_sources);
    if (collecting)
        PyGC_Enable();
    return self;
}

static int tape_traverse(glue_tape *self, visitproc visit, void *arg)
{
    Py_VISIT(self->hosts);
    for (size_t i = 0; self->tape && i < self->tape->n_vars; i++) {
        Py_VISIT(self->vars[i].var);
        Py_VISIT(self->vars[i].handle);
    }
    return 0;
}

static void tape_dealloc(glue_tape *self)
{
    PyObject_GC_UnTrack(self);
    *(self->previous ? &self->previous->next : &all_tapes) = self->next;
    if (self->next)
        self->next->previous = self->previous;
    for (size_t i = 0; i < self->tape->n_vars; i++) {
        Py_XDECREF(self->vars[i].var);
        Py_XDECREF(self->vars[i].handle);
    }
    PyMem_Free(self->vars);
    hg_tape_free(self->tape);
    Py_XDECREF(self->hosts);
    PyObject_GC_Del(self);
    glue_drain();
}

bool glue_expose_tapes(void)
{
    for (glue_tape *owner = hg_has_hosts() ? all_tapes : NULL; owner; owner = owner->next) {
        for (size_t slot = 0; owner->tape->holds_vars && slot < owner->tape->n_vars; slot++) {
            PyObject *var = glue_var_on_tape(owner, (int64_t)slot);
            if (!var)
                return false;
            Py_DECREF(var);
        }
        hg_tape_let_go(owner->tape);
    }
    return true;
}

PyTypeObject glue_tape_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Tape",
    .tp_basicsize = sizeof(glue_tape),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = tape_new,
    .tp_traverse = (traverseproc)tape_traverse,
    .tp_dealloc = (destructor)tape_dealloc,
    .tp_methods = (PyMethodDef[]){{"steps", (PyCFunction)tape_steps, METH_NOARGS, NULL},
                                  {"ends", (PyCFunction)tape_ends, METH_NOARGS, NULL},
                                  {"ops", (PyCFunction)tape_ops, METH_NOARGS, NULL},
                                  {"side_inputs", (PyCFunction)tape_side_inputs, METH_NOARGS, NULL},
                                  {"pull_back", (PyCFunction)glue_pull_back, METH_VARARGS, NULL},
                                  {0}},
};

/* captures(roots, since) -> pins */
GLUE_FUNCTION(glue_captures)
{
    size_t n_roots, count;
    uint64_t since = PyLong_AsUnsignedLongLong(args[1]);
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    if (!roots)
        return NULL;
    hg_handle *pins = hg_captures(roots, n_roots, since, &count);
    PyMem_Free(roots);
    PyObject *vars = pins ? glue_new_var_list(pins, count, GLUE_PINNED) : glue_raise();
    hg_free(pins);
    return vars;
}
