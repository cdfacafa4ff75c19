/* The shortcut for the hook that decides what followed code calls in the place of a function.
 * runtime/_tracer/callees.py has the rules. */
#include "taping.h"

#include <pthread.h>

/* ---- Functions with hooks in their code ---- */

/* The bytes of C stack that the engine, LAPACK or a traceback may need after has_stack_left. */
enum { STACK_RESERVE = 1 << 20 };

/* The lowest address of this thread's stack, and how much above it is kept in reserve. */
static void find_stack(uintptr_t *bottom, size_t *reserve)
{
    void *lowest = NULL;
    size_t size = 0;
#ifdef __APPLE__
    size = pthread_get_stacksize_np(pthread_self());
    lowest = (char *)pthread_get_stackaddr_np(pthread_self()) - size;
#else
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
#endif
    *bottom = (uintptr_t)lowest;
    *reserve = size / 4 < STACK_RESERVE ? size / 4 : STACK_RESERVE;
}

static bool has_stack_left(void)
{
    static _Thread_local struct {
        bool is_known;
        uintptr_t bottom;
        size_t reserve;
    } stack;
    if (!stack.is_known) {
        find_stack(&stack.bottom, &stack.reserve);
        stack.is_known = true;
    }
    return (uintptr_t)__builtin_frame_address(0) - stack.bottom >= stack.reserve;
}

/* A cache of copies of functions with hooks in their code, hashed by that code. Making a copy at
 * each call would cost as much as the call. */
enum { N_COPIES = 16 };
static PyFunctionObject *copies[N_COPIES];

void glue_forget_copies(void)
{
    for (int i = 0; i < N_COPIES; i++)
        Py_CLEAR(copies[i]);
}

/* with_code(function, code) -> a copy of the function with other code. It declines once the C stack
 * is nearly used up, and `_without_stack` in runtime/_tracer/callees.py then raises. */
static PyObject *with_code(GLUE_NO_RULE, PyObject *const *args)
{
    const PyFunctionObject *old = (const PyFunctionObject *)args[0];
    if (!has_stack_left())
        return NULL;
    if (old->func_code == args[1])
        return Py_NewRef(args[0]);
    PyFunctionObject **latest = &copies[(uintptr_t)args[1] / sizeof(PyObject) % N_COPIES],
                     *copy = *latest;
    if (copy && copy->func_code == args[1] && copy->func_globals == old->func_globals &&
        copy->func_closure == old->func_closure && copy->func_defaults == old->func_defaults &&
        copy->func_kwdefaults == old->func_kwdefaults)
        return Py_NewRef(copy);
    PyObject *new = PyFunction_NewWithQualName(args[1], old->func_globals, old->func_qualname);
    if (new && ((old->func_defaults && PyFunction_SetDefaults(new, old->func_defaults) < 0) ||
                (old->func_kwdefaults && PyFunction_SetKwDefaults(new, old->func_kwdefaults) < 0) ||
                (old->func_closure && PyFunction_SetClosure(new, old->func_closure) < 0)))
        Py_CLEAR(new);
    /* Only followed code caches a copy, since the end of its `call_marked` empties the cache. */
    if (new && hg_current_mode() & HG_FOLLOWING)
        Py_XSETREF(*latest, (PyFunctionObject *)Py_NewRef(new));
    return new;
}

/* The function's entry in FOLLOWED_CODE of runtime/_tracer/registry.py (borrowed), or NULL. */
static PyObject *code_to_follow(PyObject *function)
{
    PyObject *id = PyLong_FromVoidPtr(PyFunction_GET_CODE(function));
    PyObject *known = id ? PyDict_GetItemWithError(glue.followed_code, id) : NULL;
    Py_XDECREF(id);
    return known;
}

bool glue_is_followed(PyObject *function)
{
    PyObject *known = code_to_follow(function);
    return known && known != Py_False;
}

/* ---- Wrappers, which Python has chosen for a class or for a method in C ---- */

/* The key of a cached wrapper. Python gives a class a new version tag whenever the class or one of
 * its bases is changed, so a stale entry never matches. */
typedef struct {
    unsigned version, version_of_metaclass;
    const void *definition;
    bool is_of_class; /* the callable is a class or is bound to one, and not to an instance */
} callee_key;

enum { N_WRAPPERS = 256 };
static struct known_wrapper {
    callee_key key;
    PyObject *wrapper;
} wrappers[N_WRAPPERS];

static struct known_wrapper *place_of_wrapper(PyObject *function, callee_key *key)
{
    PyObject *subject = function;
    *key = (callee_key){0};
    if (PyCFunction_Check(function) && (subject = PyCFunction_GET_SELF(function)))
        key->definition = ((PyCFunctionObject *)function)->m_ml;
    else if (PyMethod_Check(function) && (subject = PyMethod_GET_SELF(function)))
        key->definition = PyMethod_GET_FUNCTION(function);
    else if (Py_IS_TYPE(function, &PyWrapperDescr_Type) ||
             Py_IS_TYPE(function, &PyMethodDescr_Type))
        key->definition = function, subject = (PyObject *)PyDescr_TYPE(function);
    if (!subject || PyModule_Check(subject) || !(key->definition || PyType_Check(subject)))
        return NULL;
    key->is_of_class = PyType_Check(subject);
    PyTypeObject *type = key->is_of_class ? (PyTypeObject *)subject : Py_TYPE(subject);
    /* A method's function may be any object. Its address is a safe key only if an immutable class
     * keeps it alive. */
    if (PyMethod_Check(function) && (!PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) ||
                                     PyFunction_Check(PyMethod_GET_FUNCTION(function))))
        return NULL;
    key->version = type->tp_version_tag;
    key->version_of_metaclass = Py_TYPE(type)->tp_version_tag;
    const size_t hash = (key->version + (uintptr_t)key->definition) * 0x9E3779B97F4A7C15u >> 32;
    return key->version && key->version_of_metaclass ? &wrappers[hash % N_WRAPPERS] : NULL;
}

/* wrapped(wrapper, function) -> the wrapper bound to the function. The choice is cached, so that
 * `callee` need not ask Python again. */
GLUE_FUNCTION(glue_wrapped)
{
    callee_key key;
    struct known_wrapper *place = place_of_wrapper(args[1], &key);
    if (place) {
        place->key = key;
        Py_XSETREF(place->wrapper, Py_NewRef(args[0]));
    }
    return PyMethod_New(args[0], args[1]);
}

static PyObject *with_known_wrapper(PyObject *function)
{
    callee_key key;
    const struct known_wrapper *place = place_of_wrapper(function, &key);
    const bool is_known = place && place->key.version == key.version &&
                          place->key.version_of_metaclass == key.version_of_metaclass &&
                          place->key.definition == key.definition &&
                          place->key.is_of_class == key.is_of_class;
    return is_known ? PyMethod_New(place->wrapper, function) : NULL;
}

/* ---- The hook ---- */

bool glue_is_of_numpy(PyObject *callable)
{
    return Py_IS_TYPE(callable, glue.dispatcher_type) ||
           Py_IS_TYPE(callable, glue.numpy_ufunc_type);
}

/* The Shortcut for a function of NumPy's or SciPy's, if it has one. See
 * runtime/_tracer/shortcuts.py. */
static PyObject *shortcut_for(PyObject *function, PyObject *key)
{
    PyObject *known = key ? Py_XNewRef(PyDict_GetItemWithError(glue.taped_calls, key)) : NULL;
    if (!known && !PyErr_Occurred())
        known = glue_call_unobserved(glue.taped_call_for, (PyObject *[]){function, key}, 2);
    if (known == Py_None)
        Py_CLEAR(known);
    return known;
}

/* Takes over `function`, which may be NULL. */
static PyObject *bound_to(PyObject *self, PyObject *function)
{
    PyObject *method = function ? PyMethod_New(function, self) : NULL;
    Py_XDECREF(function);
    return method;
}

/* `known` is the function's entry in FOLLOWED_CODE. One of hatchgrad's own functions is called as
 * it is while no array is adopted. */
static PyObject *callee_of_function(PyObject *function, PyObject *known)
{
    if (known == Py_False)
        return PyDict_GET_SIZE(glue.adopted) ? NULL : Py_NewRef(function);
    return with_code(
        NULL, (PyObject *[]){function, known == Py_True ? PyFunction_GET_CODE(function) : known});
}

static PyObject *callee_of_method(PyObject *method)
{
    PyObject *inner = PyMethod_GET_FUNCTION(method), *self = PyMethod_GET_SELF(method);
    const glue_tape *tape = glue_tape_now();
    PyObject *shortcut =
        glue_as_var(self) && tape && !tape->warm_up ? shortcut_for(method, inner) : NULL;
    if (shortcut || PyErr_Occurred())
        return bound_to(self, shortcut);
    const bool is_plain = (PyFunction_Check(inner) || glue_as_var(self)) &&
                          !PyDict_GetItemWithError(glue.calls, inner);
    if (is_plain && glue_as_var(self))
        return !PyDict_GET_SIZE(glue.adopted) && glue_are_usual(&self, 1) ? Py_NewRef(method)
                                                                          : NULL;
    if (Py_IS_TYPE(inner, &glue_shortcut_type) && ((glue_shortcut *)inner)->way->is_wrapper)
        return Py_NewRef(method);
    if (!PyFunction_Check(inner) || PyObject_TypeCheck(self, glue.var_holder_type))
        return PyErr_Occurred() ? NULL : with_known_wrapper(method);
    PyObject *known = code_to_follow(inner);
    if (!known)
        return PyErr_Occurred() ? NULL : shortcut_for(method, method);
    PyObject *followed = is_plain ? callee_of_function(inner, known) : NULL;
    if (followed == inner)
        return Py_DECREF(inner), Py_NewRef(method);
    return bound_to(self, followed);
}

static PyObject *callee_of_builtin_method(PyObject *method, PyObject *self)
{
    const PyMethodDef *definition = ((PyCFunctionObject *)method)->m_ml;
    if (PyArray_CheckExact(self)) {
        PyObject *key = PyLong_FromVoidPtr((void *)definition),
                 *shortcut = shortcut_for(method, key);
        Py_XDECREF(key);
        return bound_to(self, shortcut);
    }
    if (PyList_CheckExact(self) && strcmp(definition->ml_name, "append") == 0)
        return PyMethod_New(glue.append, self);
    const bool is_plain =
        (PyList_CheckExact(self) || PyDict_CheckExact(self) || PyUnicode_CheckExact(self)) &&
        !glue_live_numbers && !PyDict_GET_SIZE(glue.storing_calls) &&
        !PyDict_GET_SIZE(glue.adopted) && strcmp(definition->ml_name, "sort") != 0;
    return is_plain ? Py_NewRef(method) : with_known_wrapper(method);
}

static PyObject *callee(GLUE_NO_RULE, PyObject *const *args)
{
    PyObject *function = args[0];
    PyTypeObject *type = Py_TYPE(function);
    if (!type->tp_call) /* such as the iterator that Python 3.11 gives a comprehension */
        return Py_NewRef(function);
    if (type == &PyMethod_Type)
        return callee_of_method(function);
    if (type == &glue_shortcut_type && PyFunction_Check(((glue_shortcut *)function)->general))
        return PyDict_GET_SIZE(glue.adopted) ? NULL : Py_NewRef(function);
    if (type == glue.ufunc_type) /* such as `jt.sin` */
        return PyDict_GET_SIZE(glue.adopted) ? NULL : Py_NewRef(function);
    if (type->tp_hash != PyBaseObject_Type.tp_hash && !PyCFunction_Check(function))
        return NULL;
    /* A CallRule, whose first field is its replacement in followed code. */
    PyObject *entry = PyDict_GetItemWithError(glue.calls, function);
    PyObject *always =
        entry && PyTuple_GET_ITEM(entry, 0) != Py_None ? PyTuple_GET_ITEM(entry, 0) : NULL;
    if (always && (Py_IS_TYPE(always, &glue_shortcut_type) || PyType_Check(function)))
        return Py_NewRef(always);
    if (!entry &&
        (PyType_Check(function) || type == &PyWrapperDescr_Type || type == &PyMethodDescr_Type))
        return PyErr_Occurred() ? NULL : with_known_wrapper(function);
    PyObject *known = type == &PyFunction_Type && !entry ? code_to_follow(function) : NULL;
    if (known)
        return callee_of_function(function, known);
    PyObject *self = PyCFunction_Check(function) ? PyCFunction_GET_SELF(function) : NULL;
    if (self && !PyModule_Check(self) && !always)
        return callee_of_builtin_method(function, self);
    const bool may_be_of_library =
        type == &PyFunction_Type || PyCFunction_Check(function) || glue_is_of_numpy(function);
    PyObject *shortcut =
        may_be_of_library && !PyErr_Occurred() ? shortcut_for(function, function) : NULL;
    return shortcut || PyErr_Occurred() ? shortcut : Py_XNewRef(always);
}

const glue_way glue_ways_of_callees[] = {
    {"callee", 1, .serve = callee},
    {"with_code", 2, .serve = with_code},
    {0},
};
