/* Shortcut: a fast path in C for the commonest calls of a Python function. Any call that it
 * declines, mistakes included, goes to that function, which alone defines the behaviour. */
#include "glue.h"

#include <structmember.h>

/* Whether a hook returns `subject` as it is: if it has one of the plain types, or in the body of a
 * custom op. Such a body has hooks if followed code defined it, but computes on real arrays. */
static bool is_left_alone(const glue_shortcut *hook, PyObject *subject)
{
    PyObject *type = (PyObject *)Py_TYPE(subject);
    return hg_current_mode() & HG_IN_CALLBACK ||
           (!Py_IS_TYPE(subject, glue.var_type) && PySet_GET_SIZE(hook->plain_types) &&
            PyType_CheckExact(type) && PySet_Contains(hook->plain_types, type) == 1);
}

glue_counts glue_done;

GLUE_FUNCTION(glue_work_done)
{
    const hg_stats engine = hg_get_stats();
    return Py_BuildValue("LLLLLL", (long long)engine.built_ops, glue_done.taped_ops,
                         (long long)engine.planned_ops, glue_done.hooks, glue_done.hooks_in_python,
                         (long long)engine.built_bytes);
}

GLUE_FUNCTION(glue_paths_taken) { return PyLong_FromUnsignedLongLong(glue_done.paths); }

static inline PyObject *serve(glue_shortcut *self, PyObject *const *args, size_t flagged_count,
                              PyObject *keywords)
{
    const glue_way *way = self->way;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    glue_done.hooks++;
    if (self->plain_types && count > 0 && is_left_alone(self, args[0]))
        return Py_NewRef(args[0]);
    PyObject *result =
        way->serve_first ? way->serve_first(self, args, flagged_count, keywords) : NULL;
    if (result || (way->serve_first && PyErr_Occurred()))
        return result;
    result = way->serve_any                      ? way->serve_any(args, count, keywords)
             : way->serve && count == way->n_args && !keywords ? way->serve(self->rule, args)
                                                 : NULL;
    if (result || PyErr_Occurred())
        return result;
    glue_done.hooks_in_python++;
    return PyObject_Vectorcall(self->general, args, flagged_count, keywords);
}

static inline bool is_journaled(const glue_shortcut *self)
{
    return self->journaled &&
           (hg_current_mode() & (HG_JOURNALING | HG_IN_CALLBACK)) == HG_JOURNALING;
}

static PyObject *serve_journaled(glue_shortcut *self, PyObject *const *args, Py_ssize_t count,
                                 Py_ssize_t n_written)
{
    PyObject *all[GLUE_FEW];
    if (!(all[0] = serve(self, args, count, NULL)) || count >= GLUE_FEW ||
        (!self->journals_all && glue_are_inert(args, count, n_written)))
        return all[0];
    for (Py_ssize_t i = 0; i < count; i++)
        all[1 + i] = args[i];
    return glue_show_journal(self, all, count + 1);
}

static PyObject *shortcut_call(glue_shortcut *self, PyObject *const *args, size_t flagged_count,
                               PyObject *keywords)
{
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    return is_journaled(self) && !keywords ? serve_journaled(self, args, count, count)
                                           : serve(self, args, flagged_count, keywords);
}

PyObject *glue_call_hook(PyObject *hook, PyObject *const *args, Py_ssize_t count, int n_written)
{
    glue_shortcut *self = (glue_shortcut *)hook;
    return is_journaled(self) ? serve_journaled(self, args, count, n_written)
                              : serve(self, args, count, NULL);
}

static const glue_way *way_named(const char *name)
{
    const glue_way *tables[] = {glue_ways_of_vars, glue_ways_of_hooks, glue_ways_of_instructions,
                                glue_ways_of_calls, glue_ways_of_callees};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const glue_way *way = tables[i]; way->name; way++)
            if (strcmp(way->name, name) == 0)
                return way;
    PyErr_Format(PyExc_ValueError, "Shortcut: there is none named %s", name);
    return NULL;
}

/* Shortcut(name, general, [a rule's address, or for a hook a set of types]) */
static PyObject *shortcut_new(PyTypeObject *type, PyObject *args,
                              PyObject *keywords __attribute__((unused)))
{
    const char *name;
    PyObject *general, *detail = Py_None;
    const glue_way *way =
        PyArg_ParseTuple(args, "sO|O", &name, &general, &detail) ? way_named(name) : NULL;
    glue_shortcut *self = way ? PyObject_New(glue_shortcut, type) : NULL;
    if (self) {
        self->call = (vectorcallfunc)(way->is_instruction ? way->serve_first : shortcut_call);
        self->plain = self->methods = NULL;
        self->operation = 0;
        self->way = way;
        self->general = Py_NewRef(general);
        self->rule = PyLong_Check(detail) ? PyLong_AsVoidPtr(detail) : NULL;
        self->plain_types = PyAnySet_Check(detail) ? Py_NewRef(detail) : NULL;
        self->journaled = NULL;
        self->journals_all = false;
    }
    return (PyObject *)self;
}

static void shortcut_dealloc(glue_shortcut *self)
{
    Py_DECREF(self->general);
    Py_XDECREF(self->plain);
    Py_XDECREF(self->methods);
    Py_XDECREF(self->plain_types);
    Py_XDECREF(self->journaled);
    PyObject_Free(self);
}

/* Shortcut.__get__: in a class, a Shortcut binds as a function does. */
static PyObject *shortcut_bind(PyObject *self, PyObject *owner,
                               PyObject *type __attribute__((unused)))
{
    return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
}

static PyObject *attribute_of_general(glue_shortcut *self, void *name)
{
    return PyObject_GetAttrString(self->general, name);
}

/* A Shortcut is pickled by name, as a function is. */
static PyObject *shortcut_reduce(glue_shortcut *self, PyObject *unused __attribute__((unused)))
{
    return attribute_of_general(self, "__qualname__");
}

#define FORWARDED(text) {.name = text, .get = (getter)attribute_of_general, .closure = text}

PyTypeObject glue_shortcut_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Shortcut",
    .tp_basicsize = sizeof(glue_shortcut),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = shortcut_new,
    .tp_dealloc = (destructor)shortcut_dealloc,
    .tp_vectorcall_offset = offsetof(glue_shortcut, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = shortcut_bind,
    .tp_methods =
        (PyMethodDef[]){{"__reduce__", (PyCFunction)shortcut_reduce, METH_NOARGS, NULL}, {0}},
    .tp_getset = (PyGetSetDef[]){FORWARDED("__name__"), FORWARDED("__qualname__"),
                                 FORWARDED("__module__"), FORWARDED("__doc__"), {0}},
    .tp_members =
        (PyMemberDef[]){{"__wrapped__", T_OBJECT, offsetof(glue_shortcut, general), READONLY, NULL},
                        {"plain", T_OBJECT, offsetof(glue_shortcut, plain), 0, NULL},
                        {"methods", T_OBJECT, offsetof(glue_shortcut, methods), 0, NULL},
                        {"operation", T_INT, offsetof(glue_shortcut, operation), 0, NULL},
                        {"journaled", T_OBJECT, offsetof(glue_shortcut, journaled), 0, NULL},
                        {"journals_all", T_BOOL, offsetof(glue_shortcut, journals_all), 0, NULL},
                        {0}},
};
