/* Shortcuts for the objects of the user's own classes: their constructors, operators and
 * properties. Python would call these methods without the hooks, so here they are looked up, and
 * called through `callee`.
 *
 * Each shortcut serves only a plain function that has been followed before, and leaves the rest to
 * Python. */
#include "vars.h"

/* A journal that makes guards has to see which attributes of a class are read. */
static bool needs_guards(void)
{
    return (hg_current_mode() & (HG_JOURNALING | HG_ONLY_UNDOING)) == HG_JOURNALING;
}

static bool is_followed(PyObject *function)
{
    return function && PyFunction_Check(function) && glue_is_followed(function);
}

static PyObject *call_followed(PyObject *function, PyObject *const *args, size_t count,
                               PyObject *keywords)
{
    Py_INCREF(function); /* it may be borrowed from a class */
    PyObject *followed = PyObject_CallOneArg(glue.callee, function);
    Py_DECREF(function);
    PyObject *result = followed ? PyObject_Vectorcall(followed, args, count, keywords) : NULL;
    Py_XDECREF(followed);
    return result;
}

/* ---- Constructors ---- */

static PyObject *by_init(PyTypeObject *type, PyObject *init, PyObject *const *args, size_t count,
                         PyObject *keywords)
{
    PyObject *given[GLUE_FEW];
    const size_t n_values = count + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0);
    PyObject *nothing = n_values <= GLUE_FEW ? PyTuple_New(0) : NULL;
    if (!nothing)
        return NULL;
    memcpy(given, args, n_values * sizeof *given);
    Py_INCREF(init); /* allocating may run any code */
    PyObject *instance = given[0] = type->tp_new(type, nothing, NULL);
    PyObject *done = instance ? call_followed(init, given, count, keywords) : NULL;
    Py_DECREF(init);
    Py_DECREF(nothing);
    Py_XDECREF(done);
    return done ? instance : (Py_XDECREF(instance), NULL);
}

/* construct(kind, *args, **kwargs), for a class that has only one of `__new__` and `__init__`. */
PyObject *glue_construct(glue_shortcut *self __attribute__((unused)), PyObject *const *args,
                         size_t flagged_count, PyObject *keywords)
{
    PyTypeObject *type = (PyTypeObject *)args[0];
    const size_t count = (size_t)PyVectorcall_NARGS(flagged_count);
    if (needs_guards())
        return NULL;
    PyObject *init = _PyType_Lookup(type, glue.init_name);
    if (type->tp_new == PyBaseObject_Type.tp_new)
        return is_followed(init) ? by_init(type, init, args, count, keywords) : NULL;
    PyObject *new = type->tp_init == PyBaseObject_Type.tp_init
                        ? PyObject_GetAttr(args[0], glue.new_name)
                        : NULL;
    const bool is_of_tuple = PyType_FastSubclass(type, Py_TPFLAGS_TUPLE_SUBCLASS);
    PyObject *instance =
        is_of_tuple && is_followed(new) ? call_followed(new, args, count, keywords) : NULL;
    Py_XDECREF(new);
    return instance;
}

/* ---- Operators ---- */

static bool is_plain_object(PyObject *object)
{
    return PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) && !glue_as_var(object) &&
           !PyArray_Check(object) && !PyFloat_Check(object) && !PyLong_Check(object) &&
           !PyComplex_Check(object);
}

/* `hook->methods` has the name of the operator, and those of its methods: the one that works in
 * place or None, the usual one, and the reflected one. */
PyObject *glue_operate_by_method(glue_shortcut *hook, PyObject *const *operands)
{
    enum { OPERATOR, IN_PLACE, USUAL, REFLECTED };
    PyObject *left = operands[0], *right = operands[1];
    PyObject *const *names = &PyTuple_GET_ITEM(hook->methods, 0);
    const bool is_reflected = glue_is_number(left);
    PyObject *given[] = {operands[is_reflected], operands[!is_reflected]};
    if (!is_plain_object(given[0]) || PyArray_Check(given[1]) || needs_guards() ||
        hg_current_mode() & HG_IN_CALLBACK)
        return NULL;
    PyTypeObject *type = Py_TYPE(given[0]);
    const bool is_known =
        Py_IS_TYPE(given[1], type) || glue_is_real_number(given[1]) || glue_as_var(given[1]);
    const bool is_in_place =
        !is_reflected && names[IN_PLACE] != Py_None && _PyType_Lookup(type, names[IN_PLACE]);
    PyObject *name = names[is_reflected ? REFLECTED : is_in_place ? IN_PLACE : USUAL];
    PyObject *method = is_known ? _PyType_Lookup(type, name) : NULL;
    PyObject *result = is_followed(method) ? call_followed(method, given, 2, NULL) : NULL;
    if (result == Py_NotImplemented)
        Py_SETREF(result, PyObject_CallFunctionObjArgs(
                              glue.operate_after, name, names[OPERATOR], left, right,
                              names[IN_PLACE] == Py_None ? Py_False : Py_True, NULL));
    return result;
}

/* ---- Properties ---- */

/* The proxy that glue_getter_of returns. It lives only on Python's stack, until the next
 * instruction reads an attribute of it. */
typedef struct {
    PyObject_HEAD
    PyObject *subject, *function;
} getter_object;

static PyObject *get(getter_object *self, PyObject *name __attribute__((unused)))
{
    return call_followed(self->function, &self->subject, 1, NULL);
}

static void getter_dealloc(getter_object *self)
{
    Py_DECREF(self->subject);
    Py_DECREF(self->function);
    PyObject_Free(self);
}

PyTypeObject glue_getter_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Getter",
    .tp_basicsize = sizeof(getter_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)getter_dealloc,
    .tp_getattro = (getattrofunc)get,
};

PyObject *glue_getter_of(PyObject *subject, PyObject *property)
{
    PyObject *function = PyObject_GetAttr(property, glue.fget_name);
    getter_object *self =
        is_followed(function) ? PyObject_New(getter_object, &glue_getter_type) : NULL;
    if (!self)
        return Py_XDECREF(function), NULL;
    self->subject = Py_NewRef(subject);
    self->function = function;
    return (PyObject *)self;
}
