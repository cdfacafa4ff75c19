/* Finds what a callback can reach outside its arguments: variables, and the numbers, arrays and
 * functions in them. runtime/_custom/names.py reads its bytecode once, and the work that each op
 * repeats is here. */
#include "outside.h"

/* The fields of names.py's `Names` and `Use`. */
enum { USES, USES_OF_VARIABLES, ASSIGNED, IS_INSTALLED };
enum { ROOT, STEPS, UPDATED };

/* Adds a value to the digest, if the callback reads it and it can change in place. */
static void add_to_digest(search *s, PyObject *value)
{
    uint64_t few, many;
    if (!s->is_update && PyArray_Check(value)) {
        PyArrayObject *array = (PyArrayObject *)value;
        few = many = glue_digest_of_array(array, FEW_SAMPLES);
        if (s->is_thorough && PyArray_SIZE(array) > FEW_SAMPLES)
            many = glue_digest_of_array(array, MANY_SAMPLES);
    } else if (!s->is_update && s->is_within_state && glue_has_digest(value)) {
        few = many = glue_digest_of_scalar(value);
    } else {
        return;
    }
    s->digest = glue_mixed(s->digest, many);
    s->rough_digest = glue_mixed(s->rough_digest, few);
}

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

static void note_state(search *s, bool can_change)
{
    s->reaches_state |= can_change;
    s->is_within_state |= can_change;
}

static void add_value(search *s, PyObject *value, int depth)
{
    bool is_array = PyArray_Check(value);
    add_to_digest(s, value);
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

static PyObject *names_in(PyObject *function)
{
    PyObject *key = PyLong_FromVoidPtr(PyFunction_GET_CODE(function));
    PyObject *known = key ? PyDict_GetItemWithError(glue.known_names, key) : NULL;
    Py_XDECREF(key);
    if (known || PyErr_Occurred())
        return Py_XNewRef(known);
    return PyObject_CallOneArg(glue.names_in, function);
}

static bool is_updated_by_a_callback(PyObject *name, PyObject *steps)
{
    bool is_updated = PySet_Contains(glue.updated_names, name) == 1;
    for (Py_ssize_t i = 0; !is_updated && i < PyTuple_GET_SIZE(steps); i++)
        is_updated = PySet_Contains(glue.updated_names, PyTuple_GET_ITEM(steps, i)) == 1;
    return is_updated;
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
        PyObject *steps = PyTuple_GET_ITEM(use, STEPS), *updated = PyTuple_GET_ITEM(use, UPDATED);
        s->is_update = updated != Py_None;
        s->is_within_state = false;
        const uint64_t digest = s->digest;
        if (value && s->is_update)
            add(s, &s->updated, Py_NewRef(updated));
        if (value && steps != Py_None)
            follow(s, value, steps);
        s->is_shared |= s->digest != digest && is_updated_by_a_callback(name, steps);
    }
}

void glue_search_callback(search *s, PyObject *callback, PyObject **assigned, bool is_thorough)
{
    s->n_found = 0;
    s->bindings = s->values = s->updated = NULL;
    s->assigned = assigned;
    s->reaches_state = s->reads_state = s->may_wait = s->failed = false;
    s->is_update = s->is_within_state = s->is_shared = false;
    s->digest = s->rough_digest = 0;
    s->is_thorough = is_thorough;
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
