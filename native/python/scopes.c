/* Scope: a context manager that changes this thread's state and puts it back. Written in Python,
 * its __exit__ could be interrupted before its first line, and the change would last for good. */
#include "glue.h"

typedef struct {
    PyObject_HEAD
    hg_override modes;
    uint64_t recording; /* 0 leaves it as it is */
    int64_t budget;     /* 0 leaves the memory budget as it is */
    PyObject *entries;  /* a tuple of (a dict, or a threading.local for its dict; key; value) */
    PyObject *result;
    PyObject *steps; /* a generator that runs to its `yield` on entry and is then closed; or NULL */
    /* A list with the old (mask, bits, recording, budget, entries) for each open `__enter__`. */
    PyObject *undo;
} scope;

enum { TARGET, KEY, VALUE }; /* of an entry */

static PyObject *absent; /* in an undo record: the key was not there */
static PyObject *dict_name;

static int scope_init(scope *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"mask",   "bits",   "recording", "entries",
                               "result", "budget", "steps",     NULL};
    unsigned long long recording = 0;
    long long budget = 0;
    PyObject *entries = NULL, *result = Py_None, *steps = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|IIKO!OLO!", keywords, &self->modes.mask,
                                     &self->modes.bits, &recording, &PyTuple_Type, &entries,
                                     &result, &budget, &PyGen_Type, &steps))
        return -1;
    self->budget = budget;
    self->recording = recording;
    Py_XSETREF(self->entries, entries ? Py_NewRef(entries) : PyTuple_New(0));
    Py_XSETREF(self->result, Py_NewRef(result));
    Py_XSETREF(self->steps, Py_XNewRef(steps));
    Py_XSETREF(self->undo, PyList_New(0));
    return self->undo ? 0 : -1;
}

static int scope_traverse(scope *self, visitproc visit, void *arg)
{
    Py_VISIT(self->entries);
    Py_VISIT(self->result);
    Py_VISIT(self->steps);
    Py_VISIT(self->undo);
    return 0;
}

static void scope_dealloc(scope *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->entries);
    Py_XDECREF(self->result);
    Py_XDECREF(self->steps);
    Py_XDECREF(self->undo);
    Py_TYPE(self)->tp_free(self);
}

/* The entries that would put back what `entries` replace. */
static PyObject *reversal_of(PyObject *entries)
{
    PyObject *reversal = PyTuple_New(PyTuple_GET_SIZE(entries));
    for (Py_ssize_t i = 0; reversal && i < PyTuple_GET_SIZE(entries); i++) {
        PyObject *const *entry = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(entries, i));
        PyObject *target = entry[TARGET];
        PyObject *dict =
            PyDict_Check(target) ? Py_NewRef(target) : PyObject_GetAttr(target, dict_name);
        PyObject *old = dict ? PyDict_GetItem(dict, entry[KEY]) : NULL;
        PyObject *reversed = dict ? PyTuple_Pack(3, dict, entry[KEY], old ? old : absent) : NULL;
        Py_XDECREF(dict);
        if (reversed)
            PyTuple_SET_ITEM(reversal, i, reversed);
        else
            Py_CLEAR(reversal);
    }
    return reversal;
}

/* Undoes the latest `__enter__`, and keeps any exception that is being raised. */
static void leave(scope *self)
{
    PyObject *type, *error, *traceback, *reversal;
    PyErr_Fetch(&type, &error, &traceback);
    Py_ssize_t last = PyList_GET_SIZE(self->undo) - 1;
    PyObject *record = Py_NewRef(PyList_GET_ITEM(self->undo, last));
    PySequence_DelItem(self->undo, last);
    hg_override outer;
    unsigned long long recording;
    long long budget;
    PyArg_ParseTuple(record, "IIKLO", &outer.mask, &outer.bits, &recording, &budget, &reversal);
    if (self->budget)
        hg_set_thread_budget(budget);
    if (self->modes.mask)
        hg_set_thread_override(outer.mask, outer.bits);
    if (self->recording)
        hg_set_recording(recording);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(reversal); i++) {
        PyObject *const *entry = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(reversal, i));
        if ((entry[VALUE] == absent ? PyDict_DelItem(entry[TARGET], entry[KEY])
                                    : PyDict_SetItem(entry[TARGET], entry[KEY], entry[VALUE])) < 0)
            PyErr_Clear();
    }
    Py_DECREF(record);
    PyErr_Restore(type, error, traceback);
}

static PyObject *scope_enter(scope *self, PyObject *unused __attribute__((unused)))
{
    hg_override outer = hg_thread_override();
    PyObject *reversal = reversal_of(self->entries);
    PyObject *record =
        Py_BuildValue("IIKLN", outer.mask, outer.bits, (unsigned long long)hg_recording(),
                      (long long)hg_thread_budget(), reversal);
    int failed = record ? PyList_Append(self->undo, record) : -1;
    Py_XDECREF(record);
    if (failed)
        return NULL;
    hg_set_thread_override(outer.mask | self->modes.mask,
                           (outer.bits & ~self->modes.mask) | self->modes.bits);
    if (self->recording)
        hg_set_recording(self->recording);
    if (self->budget)
        hg_set_thread_budget(self->budget);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(reversal); i++) {
        PyObject *const *entry = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(self->entries, i));
        PyObject *dict = PyTuple_GET_ITEM(PyTuple_GET_ITEM(reversal, i), TARGET);
        if (PyDict_SetItem(dict, entry[KEY], entry[VALUE]) < 0) {
            leave(self);
            return NULL;
        }
    }
    PyObject *result = self->steps ? PyObject_CallMethod(self->steps, "__next__", NULL)
                                   : Py_NewRef(self->result);
    if (!result)
        leave(self);
    return result;
}

/* Closes the generator, if there is one. False if that raised. */
static bool close_steps(scope *self)
{
    PyObject *result =
        self->steps ? PyObject_CallMethod(self->steps, "close", NULL) : Py_NewRef(Py_None);
    Py_XDECREF(result);
    return result != NULL;
}

static PyTypeObject scope_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Scope",
    .tp_basicsize = sizeof(scope),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)scope_init,
    .tp_traverse = (traverseproc)scope_traverse,
    .tp_dealloc = (destructor)scope_dealloc,
    .tp_methods = (PyMethodDef[]){{"__enter__", (PyCFunction)scope_enter, METH_NOARGS, NULL}, {0}},
};

/* ---- __exit__ ----
 * A `with` statement takes __exit__ before it enters. An interrupt at either edge of its body can
 * make it drop the method without a call, so the method then leaves the scope as it is freed. */

typedef struct {
    PyObject_HEAD
    scope *owner;     /* NULL for the attribute of the class, and once called */
    Py_ssize_t depth; /* how often the owner had been entered when this was taken */
} exit_method;

static PyObject *exit_bind(PyObject *self, PyObject *owner, PyObject *type __attribute__((unused)))
{
    if (!owner || !PyObject_TypeCheck(owner, &scope_type))
        return Py_NewRef(self);
    exit_method *bound = PyObject_New(exit_method, Py_TYPE(self));
    if (bound) {
        bound->owner = (scope *)Py_NewRef(owner);
        bound->depth = PyList_GET_SIZE(bound->owner->undo);
    }
    return (PyObject *)bound;
}

static PyObject *exit_call(exit_method *self, PyObject *args,
                           PyObject *kwargs __attribute__((unused)))
{
    PyObject *owner = self->owner              ? (PyObject *)self->owner
                      : PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, 0)
                                               : Py_None;
    if (!PyObject_TypeCheck(owner, &scope_type) || !PyList_GET_SIZE(((scope *)owner)->undo))
        return PyErr_Format(PyExc_RuntimeError, "__exit__: this scope has not been entered");
    const bool is_closed = close_steps((scope *)owner);
    leave((scope *)owner);
    Py_CLEAR(self->owner);
    return is_closed ? Py_NewRef(Py_None) : NULL;
}

static void exit_dealloc(exit_method *self)
{
    if (self->owner && PyList_GET_SIZE(self->owner->undo) > self->depth) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        if (!close_steps(self->owner))
            PyErr_WriteUnraisable(self->owner->steps);
        PyErr_Restore(type, error, traceback);
        leave(self->owner);
    }
    Py_XDECREF(self->owner);
    PyObject_Free(self);
}

static PyTypeObject exit_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Exit",
    .tp_basicsize = sizeof(exit_method),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_descr_get = exit_bind,
    .tp_call = (ternaryfunc)exit_call,
    .tp_dealloc = (destructor)exit_dealloc,
};

bool glue_add_scope_type(PyObject *module)
{
    if (!(dict_name = PyUnicode_InternFromString("__dict__")))
        return false;
    if (PyType_Ready(&exit_type) < 0 ||
        !(absent = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)))
        return false;
    scope_type.tp_dict = Py_BuildValue("{sN}", "__exit__", PyType_GenericAlloc(&exit_type, 0));
    /* PyModule_AddType skips PyType_Ready for a type that has a dict, so that is called here. */
    return scope_type.tp_dict && PyType_Ready(&scope_type) == 0 &&
           PyModule_AddType(module, &scope_type) == 0;
}
