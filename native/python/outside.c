/* Notes what an op's callbacks can reach outside their arguments, at the time that the op is built.
 *
 * Callbacks run later than the line that builds their op. A `Watched` callback checks first that
 * the variables which it names are still bound as they were. Numbers that change in place cannot be
 * checked so, and the op of a callback that reads any runs at once. In runtime/_custom/, names.py
 * reads the bytecode and outside.py raises the errors; the work that each op repeats is here. */
#include "glue.h"

#include <structmember.h>

enum {
    MOST_FUNCTIONS = 32, /* functions searched for one callback, the nearest first */
    MOST_ITEMS = 64,     /* items looked at in one container; of a sequence, the last ones */
    DEEPEST_NEST = 3,
    SAMPLES = 32 /* elements of an array compared to tell whether a call has written into it */
};

/* The fields of names.py's `Names` and `Use`, and of a binding. */
enum { USES, USES_OF_VARIABLES, ASSIGNED, IS_INSTALLED };
enum { ROOT, STEPS, IS_UPDATE };
enum { OWNER, NAME, VALUE }; /* the owner is a cell, or a module's dict */

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *callback;
    PyObject *bindings; /* NULL, or a list */
    PyObject *values;   /* NULL, or a list of the floats, arrays and Vars within reach */
    bool reaches_state; /* it reaches something that can change while no variable is rebound */
    bool reads_state;   /* it reads an array, or a float in a container or an attribute */
} watched;

/* A function to search, and the arguments that a method or a partial has bound to it. */
typedef struct {
    PyObject *function, *self, *args, *keywords;
} bound_function;

/* The state of one search. Its pointers are borrowed, as no Python but `glue.names_in` runs. */
typedef struct {
    bound_function found[MOST_FUNCTIONS];
    int n_found;
    PyObject *bindings, *values, **assigned; /* lists, made on first use */
    bool reaches_state, reads_state, may_wait, failed;
    /* Of the use that is being followed: it only stores into its object or counts it up; and it
     * has passed through an object that can change. */
    bool is_update, is_within_state;
} search;

/* Appends `item` to a list, and takes it over. It may be NULL after an error. */
static void add(search *s, PyObject **list, PyObject *item)
{
    if (!item || (!*list && !(*list = PyList_New(0))) || PyList_Append(*list, item) < 0)
        s->failed = true;
    Py_XDECREF(item);
}

static void add_function(search *s, bound_function bound)
{
    for (int i = 0; i < s->n_found; i++)
        if (s->found[i].function == bound.function && s->found[i].self == bound.self)
            return;
    if (s->n_found < MOST_FUNCTIONS && PyFunction_Check(bound.function))
        s->found[s->n_found++] = bound;
}

static PyObject *member_of(PyObject *object, const char *name)
{
    PyObject *member = PyObject_GetAttrString(object, name);
    Py_XDECREF(member); /* the object keeps it */
    return member;
}

static void add_callable(search *s, PyObject *callable)
{
    static PyObject *call_name;
    bound_function bound = {.function = callable};
    if (Py_IS_TYPE(callable, glue.partial_type)) {
        bound = (bound_function){member_of(callable, "func"), NULL, member_of(callable, "args"),
                                 member_of(callable, "keywords")};
        if ((s->failed |= !bound.function || !bound.args || !bound.keywords))
            return;
    }
    if (PyMethod_Check(bound.function)) {
        bound.self = PyMethod_GET_SELF(bound.function);
        bound.function = PyMethod_GET_FUNCTION(bound.function);
    } else if (!PyFunction_Check(bound.function) && Py_TYPE(bound.function)->tp_call) {
        if ((s->failed |= !call_name && !(call_name = PyUnicode_InternFromString("__call__"))))
            return;
        bound.self = bound.function;
        bound.function = _PyType_Lookup(Py_TYPE(bound.self), call_name);
    }
    if (bound.function)
        add_function(s, bound);
}

static bool holds_var(PyObject *value) { return PyObject_TypeCheck(value, glue.var_holder_type); }

static void note_state(search *s, bool can_change)
{
    s->reaches_state |= can_change;
    s->is_within_state |= can_change;
}

static void add_value(search *s, PyObject *value, int depth)
{
    bool is_array = PyArray_Check(value);
    if (is_array || PyFloat_Check(value) || PyComplex_Check(value) ||
        PyArray_IsScalar(value, Inexact) || holds_var(value)) {
        note_state(s, is_array);
        s->reads_state |= s->is_within_state && !s->is_update && !holds_var(value);
        add(s, &s->values, Py_NewRef(value));
    } else if (depth < DEEPEST_NEST && (PyList_Check(value) || PyTuple_Check(value))) {
        Py_ssize_t count = PySequence_Fast_GET_SIZE(value);
        note_state(s, PyList_Check(value));
        for (Py_ssize_t i = Py_MAX(count - MOST_ITEMS, 0); i < PySequence_Fast_GET_SIZE(value); i++)
            add_value(s, PySequence_Fast_GET_ITEM(value, i), depth + 1);
    } else if (depth < DEEPEST_NEST && PyDict_Check(value)) {
        PyObject *item;
        Py_ssize_t position = 0;
        note_state(s, true);
        for (int i = 0; i < MOST_ITEMS && PyDict_Next(value, &position, NULL, &item); i++)
            add_value(s, item, depth + 1);
    } else {
        add_callable(s, value);
    }
}

/* An attribute that can be had without running code, or NULL. A method is searched instead. */
static PyObject *attribute_of(search *s, PyObject *object, PyObject *name)
{
    PyTypeObject *type = Py_TYPE(object);
    if (PyModule_Check(object))
        return PyDict_GetItem(PyModule_GetDict(object), name);
    if (PyType_Check(object))
        return _PyType_Lookup((PyTypeObject *)object, name);
    if (!type->tp_dictoffset && !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE))
        return NULL;
    PyObject *found = _PyType_Lookup(type, name), *own = NULL;
    if (found && Py_IS_TYPE(found, &PyMemberDescr_Type)) {
        own = Py_TYPE(found)->tp_descr_get(found, object, (PyObject *)type);
        Py_XDECREF(own);
    } else {
        PyObject *attributes = PyObject_GenericGetDict(object, NULL);
        own = attributes ? PyDict_GetItem(attributes, name) : NULL;
        Py_XDECREF(attributes);
    }
    PyErr_Clear();
    note_state(s, true);
    if (!own && found && Py_IS_TYPE(found, &PyProperty_Type))
        found = member_of(found, "fget");
    if (own || !found || !PyFunction_Check(found))
        return own ? own : found;
    add_function(s, (bound_function){.function = found, .self = object});
    return NULL;
}

static PyObject *item_of(search *s, PyObject *container, PyObject *key)
{
    note_state(s, !PyTuple_Check(container));
    if (PyDict_Check(container))
        return PyDict_GetItem(container, key);
    if (!(PyList_Check(container) || PyTuple_Check(container)) || !PyLong_CheckExact(key))
        return NULL;
    Py_ssize_t count = PySequence_Fast_GET_SIZE(container), index = PyNumber_AsSsize_t(key, NULL);
    index += index < 0 ? count : 0;
    return index >= 0 && index < count ? PySequence_Fast_GET_ITEM(container, index) : NULL;
}

/* Whether it is a lock, an event, a queue or the like. A callback may wait on one for something
 * that the program does after building the op, so such an op must not run at once. */
static bool synchronises(PyObject *value)
{
    static const char *const modules[] = {"threading", "_thread", "queue", "_queue", "concurrent.",
                                          "multiprocessing."};
    PyTypeObject *type = Py_TYPE(value);
    PyObject *module = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)
                           ? PyDict_GetItemString(type->tp_dict, "__module__")
                           : NULL;
    const char *name = module && PyUnicode_Check(module) && PyUnicode_IS_ASCII(module)
                           ? PyUnicode_DATA(module)
                           : "";
    for (size_t i = 0; i < Py_ARRAY_LENGTH(modules); i++) {
        const size_t length = strlen(modules[i]);
        if (strncmp(name, modules[i], length) == 0 && (!name[length] || name[length - 1] == '.'))
            return true;
    }
    return false;
}

/* Follows `steps` from a value, as far as they lead. Each is an attribute's name, or a tuple with
 * an item's key. */
static void follow(search *s, PyObject *value, PyObject *steps)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(steps); i++) {
        if (PyArray_Check(value) || holds_var(value) || synchronises(value))
            break;
        PyObject *step = PyTuple_GET_ITEM(steps, i);
        PyObject *next = PyTuple_Check(step) ? item_of(s, value, PyTuple_GET_ITEM(step, 0))
                                             : attribute_of(s, value, step);
        if (!next)
            break;
        value = next;
    }
    if (synchronises(value))
        s->may_wait = true;
    else
        add_value(s, value, 0);
}

/* What is bound to a parameter, or its default, or NULL. */
static PyObject *argument_of(const bound_function *bound, Py_ssize_t position, PyObject *name)
{
    PyFunctionObject *function = (PyFunctionObject *)bound->function;
    Py_ssize_t n_positional = ((PyCodeObject *)function->func_code)->co_argcount;
    PyObject *given = bound->keywords ? PyDict_GetItem(bound->keywords, name) : NULL;
    if (given || position >= n_positional)
        return given || !function->func_kwdefaults
                   ? given
                   : PyDict_GetItem(function->func_kwdefaults, name);
    if (bound->self && position == 0)
        return bound->self;
    Py_ssize_t in_args = position - (bound->self != NULL);
    if (bound->args && in_args < PyTuple_GET_SIZE(bound->args))
        return PyTuple_GET_ITEM(bound->args, in_args);
    PyObject *defaults = function->func_defaults;
    Py_ssize_t in_defaults = defaults ? position - n_positional + PyTuple_GET_SIZE(defaults) : -1;
    return in_defaults >= 0 ? PyTuple_GET_ITEM(defaults, in_defaults) : NULL;
}

/* A root is (place, name). The place is None for a global, a cell's index, or for a parameter the
 * complement of its position. */
static Py_ssize_t place_of(PyObject *root)
{
    PyObject *place = PyTuple_GET_ITEM(root, 0);
    return place == Py_None ? PY_SSIZE_T_MAX : PyLong_AsSsize_t(place);
}

static PyObject *owner_of(PyObject *function, Py_ssize_t place)
{
    return place == PY_SSIZE_T_MAX ? PyFunction_GET_GLOBALS(function)
                                   : PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), place);
}

static PyObject *bound_in(PyObject *owner, PyObject *name)
{
    return PyCell_Check(owner) ? PyCell_GET(owner) : PyDict_GetItem(owner, name);
}

static PyObject *names_in(PyObject *function)
{
    PyObject *key = PyLong_FromVoidPtr(PyFunction_GET_CODE(function));
    PyObject *known = key ? PyDict_GetItemWithError(glue.known_names, key) : NULL;
    Py_XDECREF(key);
    if (known || PyErr_Occurred())
        return Py_XNewRef(known);
    return PyObject_CallOneArg(glue.names_in, function);
}

static void search_function(search *s, const bound_function *bound, PyObject *names)
{
    PyObject *uses = PyTuple_GET_ITEM(names, USES), *assigned = PyTuple_GET_ITEM(names, ASSIGNED);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(assigned); i++) {
        PyObject *root = PyTuple_GET_ITEM(assigned, i);
        PyObject *owner = owner_of(bound->function, place_of(root));
        add(s, s->assigned, PyTuple_Pack(2, owner, PyTuple_GET_ITEM(root, 1)));
    }
    const PyFunctionObject *function = (PyFunctionObject *)bound->function;
    if (!(bound->self || bound->args || function->func_defaults || function->func_kwdefaults))
        uses = PyTuple_GET_ITEM(names, USES_OF_VARIABLES);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(uses) && !s->failed; i++) {
        PyObject *use = PyTuple_GET_ITEM(uses, i), *root = PyTuple_GET_ITEM(use, ROOT);
        PyObject *name = PyTuple_GET_ITEM(root, 1), *value;
        Py_ssize_t place = place_of(root);
        if (place < 0) {
            value = argument_of(bound, ~place, name);
        } else {
            PyObject *owner = owner_of(bound->function, place);
            if ((value = bound_in(owner, name)))
                add(s, &s->bindings, PyTuple_Pack(3, owner, name, value));
        }
        s->is_update = PyTuple_GET_ITEM(use, IS_UPDATE) == Py_True;
        s->is_within_state = false;
        if (value && PyTuple_GET_ITEM(use, STEPS) != Py_None)
            follow(s, value, PyTuple_GET_ITEM(use, STEPS));
    }
}

static void search_callback(search *s, PyObject *callback)
{
    add_callable(s, callback);
    for (int i = 0; i < s->n_found && !s->failed; i++) {
        PyObject *function = s->found[i].function, *names = names_in(function);
        if ((s->failed |= !names))
            return;
        /* An installed package's function is searched only if it is in the callback's own
         * module. */
        if (PyTuple_GET_ITEM(names, IS_INSTALLED) == Py_False ||
            PyFunction_GET_GLOBALS(function) == PyFunction_GET_GLOBALS(s->found[0].function))
            search_function(s, &s->found[i], names);
        Py_DECREF(names);
    }
}

/* ---- Watched ---- */

static uint64_t sample_of(PyObject *values)
{
    uint64_t sum = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(values); i++) {
        PyArrayObject *array = (PyArrayObject *)PyList_GET_ITEM(values, i);
        if (!PyArray_Check(array) || !PyArray_ISWRITEABLE(array) || !PyArray_ISONESEGMENT(array))
            continue;
        npy_intp words = PyArray_NBYTES(array) / (npy_intp)sizeof(uint32_t);
        for (npy_intp at = 0; at < words; at += words / SAMPLES | 1) {
            uint32_t word;
            memcpy(&word, PyArray_BYTES(array) + at * sizeof word, sizeof word);
            sum = sum * 1099511628211u + word;
        }
    }
    return sum;
}

static bool is_bound_as_before(PyObject *bindings)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(bindings); i++) {
        PyObject *const *binding = PySequence_Fast_ITEMS(PyList_GET_ITEM(bindings, i));
        if (bound_in(binding[OWNER], binding[NAME]) != binding[VALUE])
            return false;
    }
    return true;
}

static bool tell(PyObject *listener, watched *self)
{
    PyObject *result = PyObject_CallOneArg(listener, (PyObject *)self);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *watched_call(watched *self, PyObject *const *args, size_t count,
                              PyObject *keywords)
{
    if (self->bindings && !is_bound_as_before(self->bindings) && !tell(glue.on_rebound, self))
        return NULL;
    uint64_t before = self->values ? sample_of(self->values) : 0;
    PyObject *result = PyObject_Vectorcall(self->callback, args, count, keywords);
    if (result && self->values && sample_of(self->values) != before && !tell(glue.on_written, self))
        Py_CLEAR(result);
    return result;
}

static PyObject *watched_check(watched *self, PyObject *unused __attribute__((unused)))
{
    bool holds =
        !self->bindings || is_bound_as_before(self->bindings) || tell(glue.on_rebound, self);
    return holds ? Py_NewRef(Py_None) : NULL;
}

static int watched_traverse(watched *self, visitproc visit, void *arg)
{
    Py_VISIT(self->callback);
    Py_VISIT(self->bindings);
    Py_VISIT(self->values);
    return 0;
}

static void watched_dealloc(watched *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->callback);
    Py_XDECREF(self->bindings);
    Py_XDECREF(self->values);
    PyObject_GC_Del(self);
}

static PyMemberDef watched_members[] = {
    {"__wrapped__", T_OBJECT, offsetof(watched, callback), READONLY, NULL},
    {"bindings", T_OBJECT, offsetof(watched, bindings), READONLY, NULL},
    {"values", T_OBJECT, offsetof(watched, values), READONLY, NULL},
    {"reaches_state", T_BOOL, offsetof(watched, reaches_state), READONLY, NULL},
    {"reads_state", T_BOOL, offsetof(watched, reads_state), READONLY, NULL},
    {0},
};

PyTypeObject glue_watched_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Watched",
    .tp_basicsize = sizeof(watched),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_vectorcall_offset = offsetof(watched, call),
    .tp_call = PyVectorcall_Call,
    .tp_traverse = (traverseproc)watched_traverse,
    .tp_dealloc = (destructor)watched_dealloc,
    .tp_members = watched_members,
    .tp_methods = (PyMethodDef[]){{"check", (PyCFunction)watched_check, METH_NOARGS, NULL}, {0}},
};

/* Replaces `*callback` by a Watched one, unless it reaches nothing. */
static bool watch_one(PyObject **callback, PyObject **assigned)
{
    search s;
    s.n_found = 0;
    s.bindings = s.values = NULL;
    s.assigned = assigned;
    s.reaches_state = s.reads_state = s.may_wait = s.failed = false;
    s.is_update = s.is_within_state = false;
    search_callback(&s, *callback);
    bool is_wanted = !s.failed && (s.bindings || s.values || s.reaches_state);
    watched *self = is_wanted ? PyObject_GC_New(watched, &glue_watched_type) : NULL;
    if (!self) {
        Py_XDECREF(s.bindings);
        Py_XDECREF(s.values);
        return !is_wanted && !s.failed;
    }
    self->call = (vectorcallfunc)watched_call;
    self->callback = *callback;
    self->bindings = s.bindings;
    self->values = s.values;
    self->reaches_state = s.reaches_state;
    self->reads_state = s.reads_state && !s.may_wait;
    PyObject_GC_Track(self);
    *callback = (PyObject *)self;
    return true;
}

/* Stops checking the variables that one of the op's callbacks assigns. Such a variable is the
 * callbacks' own state, as a counter is. */
static bool forget_assigned(watched *self, PyObject *assigned)
{
    for (Py_ssize_t i = self->bindings ? PyList_GET_SIZE(self->bindings) : 0; i-- > 0;) {
        PyObject *const *binding = PySequence_Fast_ITEMS(PyList_GET_ITEM(self->bindings, i));
        bool is_own = false;
        for (Py_ssize_t j = 0; !is_own && j < PyList_GET_SIZE(assigned); j++) {
            PyObject *const *variable = PySequence_Fast_ITEMS(PyList_GET_ITEM(assigned, j));
            is_own = variable[OWNER] == binding[OWNER] && variable[NAME] == binding[NAME];
        }
        self->reaches_state |= is_own;
        if (is_own && PySequence_DelItem(self->bindings, i) < 0)
            return false;
    }
    return true;
}

bool glue_watch_callbacks(PyObject **callbacks, Py_ssize_t count)
{
    PyObject *assigned = NULL;
    bool done = true;
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = callbacks[i] == Py_None || watch_one(&callbacks[i], &assigned);
    for (Py_ssize_t i = 0; done && assigned && i < count; i++)
        if (Py_IS_TYPE(callbacks[i], &glue_watched_type))
            done = forget_assigned((watched *)callbacks[i], assigned);
    Py_XDECREF(assigned);
    return done;
}

bool glue_reaches_var(PyObject *callback)
{
    PyObject *values =
        Py_IS_TYPE(callback, &glue_watched_type) ? ((watched *)callback)->values : NULL;
    for (Py_ssize_t i = 0; values && i < PyList_GET_SIZE(values); i++)
        if (holds_var(PyList_GET_ITEM(values, i)))
            return true;
    return false;
}

bool glue_reads_state(PyObject *callback)
{
    return Py_IS_TYPE(callback, &glue_watched_type) && ((watched *)callback)->reads_state;
}

/* watch(callbacks of one op) -> a list of the same, those that reach anything as Watched */
GLUE_FUNCTION(glue_watch)
{
    PyObject *list = PySequence_List(args[0]);
    if (list && !glue_watch_callbacks(PySequence_Fast_ITEMS(list), PyList_GET_SIZE(list)))
        Py_CLEAR(list);
    return list;
}
