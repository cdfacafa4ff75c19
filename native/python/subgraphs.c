/* Subgraph: a Python object that owns one of the engine's subgraphs. Its Step tuples, and the one
 * Var for each var in it, are made only when Python asks for them. */
#include "glue.h"

static glue_subgraph *all_subgraphs;

PyObject *glue_var_in_subgraph(glue_subgraph *owner, int64_t slot)
{
    if (slot < 0)
        Py_RETURN_NONE;
    struct glue_known_var *known = &owner->vars[slot];
    if (!known->var) {
        hg_handle var = owner->subgraph->vars[slot];
        bool collecting = PyGC_Disable(); /* a collection would fill this slot too */
        known->var = owner->subgraph->are_pins[slot]
                         ? glue_new_var(hg_pin_for_rule(var), GLUE_FOR_RULE)
                         : glue_new_var(hg_remember(var), GLUE_RECORD);
        if (collecting)
            PyGC_Enable();
        if (known->var)
            known->handle = Py_NewRef(glue_plain_handle(known->var));
    }
    return Py_XNewRef(known->var);
}

/* A tuple of the Vars in these slots; or without an owner, of the numbers themselves. */
static PyObject *new_tuple(const int64_t *numbers, size_t count, glue_subgraph *owner)
{
    PyObject *tuple = PyErr_Occurred() ? NULL : PyTuple_New(count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item =
            owner ? glue_var_in_subgraph(owner, numbers[i]) : PyLong_FromLongLong(numbers[i]);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *glue_new_step(glue_subgraph *owner, const hg_step *step)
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
    if (tuple) /* Python 3.14 caches a tuple's hash, and would take tp_alloc's 0 for one */
        ((PyTupleObject *)tuple)->ob_hash = -1;
#endif
    return tuple;
}

static PyObject *subgraph_steps(glue_subgraph *self, PyObject *unused __attribute__((unused)))
{
    /* Nothing made here is garbage, so collections meanwhile would only cost time. */
    bool collecting = PyGC_Disable();
    PyObject *steps = PyList_New(self->subgraph->n_steps);
    for (size_t i = 0; steps && i < self->subgraph->n_steps; i++) {
        PyObject *step = glue_new_step(self, &self->subgraph->steps[i]);
        if (step)
            PyList_SET_ITEM(steps, i, step);
        else
            Py_CLEAR(steps);
    }
    if (collecting)
        PyGC_Enable();
    return steps;
}

static PyObject *subgraph_ends(glue_subgraph *self, PyObject *unused __attribute__((unused)))
{
    return new_tuple(self->subgraph->ends, self->n_roots + self->n_sources, self);
}

static PyObject *subgraph_ops(glue_subgraph *self, PyObject *unused __attribute__((unused)))
{
    PyObject *ops = PySet_New(NULL);
    for (size_t i = 0; ops && i < self->subgraph->n_steps; i++) {
        const hg_step *step = &self->subgraph->steps[i];
        if (PySet_Add(ops, glue_op_of(step->rule, step->payload)) < 0)
            Py_CLEAR(ops);
    }
    return ops;
}

static PyObject *subgraph_tapes(glue_subgraph *self, PyObject *unused __attribute__((unused)))
{
    PyObject *tapes = PySet_New(NULL);
    for (size_t i = 0; tapes && PyList_GET_SIZE(self->hosts) && i < self->subgraph->n_steps; i++) {
        const hg_step *step = &self->subgraph->steps[i];
        if (step->rule->is_of_tape && PySet_Add(tapes, step->payload) < 0)
            Py_CLEAR(tapes);
    }
    return tapes;
}

static PyObject *subgraph_side_inputs(glue_subgraph *self, PyObject *unused __attribute__((unused)))
{
    const hg_subgraph *subgraph = self->subgraph;
    bool *is_listed = PyMem_Calloc(subgraph->n_vars + 1, sizeof *is_listed);
    PyObject *list = is_listed ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; list && i < subgraph->n_steps; i++) {
        const hg_step *step = &subgraph->steps[i];
        for (size_t k = 0; list && k < step->n_inputs; k++) {
            if (step->active[k] || is_listed[step->slots[k]])
                continue;
            is_listed[step->slots[k]] = true;
            PyObject *var = glue_var_in_subgraph(self, step->slots[k]);
            if (!var || PyList_Append(list, var) < 0)
                Py_CLEAR(list);
            Py_XDECREF(var);
        }
    }
    PyMem_Free(is_listed);
    return list;
}

/* ---- Making and freeing a Subgraph ---- */

/* Takes references to the steps' payloads and tasks. Any Python code could free them before that,
 * so the caller has turned collections off. */
static bool keep_hosts(glue_subgraph *self)
{
    bool done = (self->hosts = PyList_New(0)) != NULL;
    for (size_t i = 0; done && i < self->subgraph->n_steps; i++) {
        const hg_step *step = &self->subgraph->steps[i];
        done = (!step->payload || PyList_Append(self->hosts, step->payload) == 0) &&
               (!step->task || PyList_Append(self->hosts, step->task) == 0);
    }
    return done;
}

/* Wraps a subgraph in a Subgraph. It takes over the subgraph, even if it fails. */
static PyObject *own(hg_subgraph *subgraph, size_t n_roots, size_t n_sources)
{
    struct glue_known_var *vars = PyMem_Calloc(subgraph->n_vars, sizeof *vars);
    glue_subgraph *self =
        vars ? (glue_subgraph *)PyType_GenericAlloc(&glue_subgraph_type, 0) : NULL;
    if (!self) {
        PyMem_Free(vars);
        hg_subgraph_free(subgraph);
        return PyErr_NoMemory();
    }
    self->subgraph = subgraph;
    self->vars = vars;
    self->n_roots = n_roots;
    self->n_sources = n_sources;
    if ((self->next = all_subgraphs))
        all_subgraphs->previous = self;
    all_subgraphs = self;
    glue_census_valid = false;
    if (!keep_hosts(self))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Subgraph(roots, sources, follow, since=0) */
static PyObject *subgraph_new(PyTypeObject *type __attribute__((unused)), PyObject *args,
                          PyObject *keywords __attribute__((unused)))
{
    PyObject *root_vars, *source_vars;
    int follow;
    unsigned long long since = 0;
    if (!PyArg_ParseTuple(args, "OOi|K", &root_vars, &source_vars, &follow, &since))
        return NULL;
    size_t n_roots, n_sources;
    hg_handle *roots = glue_handles_of(root_vars, &n_roots);
    hg_handle *sources = roots ? glue_handles_of(source_vars, &n_sources) : NULL;
    hg_subgraph *subgraph =
        sources ? hg_subgraph_new(roots, n_roots, sources, n_sources, follow, since) : NULL;
    PyMem_Free(roots);
    PyMem_Free(sources);
    if (!subgraph)
        return PyErr_Occurred() ? NULL : glue_raise();
    bool collecting = PyGC_Disable();
    PyObject *self = own(subgraph, n_roots, n_sources);
    if (collecting)
        PyGC_Enable();
    return self;
}

static int subgraph_traverse(glue_subgraph *self, visitproc visit, void *arg)
{
    Py_VISIT(self->hosts);
    for (size_t i = 0; self->subgraph && i < self->subgraph->n_vars; i++) {
        Py_VISIT(self->vars[i].var);
        Py_VISIT(self->vars[i].handle);
    }
    return 0;
}

static void subgraph_dealloc(glue_subgraph *self)
{
    PyObject_GC_UnTrack(self);
    *(self->previous ? &self->previous->next : &all_subgraphs) = self->next;
    if (self->next)
        self->next->previous = self->previous;
    for (size_t i = 0; i < self->subgraph->n_vars; i++) {
        Py_XDECREF(self->vars[i].var);
        Py_XDECREF(self->vars[i].handle);
    }
    PyMem_Free(self->vars);
    hg_subgraph_free(self->subgraph);
    Py_XDECREF(self->hosts);
    PyObject_GC_Del(self);
    glue_drain();
}

bool glue_expose_subgraphs(void)
{
    for (glue_subgraph *owner = hg_has_hosts() ? all_subgraphs : NULL; owner; owner = owner->next) {
        for (size_t slot = 0; owner->subgraph->holds_vars && slot < owner->subgraph->n_vars;
             slot++) {
            PyObject *var = glue_var_in_subgraph(owner, (int64_t)slot);
            if (!var)
                return false;
            Py_DECREF(var);
        }
        hg_subgraph_let_go(owner->subgraph);
    }
    return true;
}

PyTypeObject glue_subgraph_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Subgraph",
    .tp_basicsize = sizeof(glue_subgraph),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = subgraph_new,
    .tp_traverse = (traverseproc)subgraph_traverse,
    .tp_dealloc = (destructor)subgraph_dealloc,
    .tp_methods =
        (PyMethodDef[]){{"steps", (PyCFunction)subgraph_steps, METH_NOARGS, NULL},
                        {"ends", (PyCFunction)subgraph_ends, METH_NOARGS, NULL},
                        {"ops", (PyCFunction)subgraph_ops, METH_NOARGS, NULL},
                        {"tapes", (PyCFunction)subgraph_tapes, METH_NOARGS, NULL},
                        {"side_inputs", (PyCFunction)subgraph_side_inputs, METH_NOARGS, NULL},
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
