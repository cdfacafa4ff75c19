/* Handle: a Python object that owns one reference to a var. It is the value that a Var has now. */
#include "glue.h"

#include <structmember.h>

glue_handle *glue_all_handles;

static void give_back(hg_handle var, glue_grip grip)
{
    if (grip == GLUE_HELD)
        hg_release(var);
    else if (grip == GLUE_PINNED)
        hg_unpin(var);
    else if (grip == GLUE_FOR_RULE)
        hg_unpin_for_rule(var);
    else
        hg_forget(var);
    glue_drain();
}

static void handle_dealloc(glue_handle *self)
{
    PyObject_GC_UnTrack(self);
    *(self->previous ? &self->previous->next : &glue_all_handles) = self->next;
    if (self->next)
        self->next->previous = self->previous;
    hg_handle var = self->var;
    glue_grip grip = self->grip;
    Py_XDECREF(self->number);
    Py_XDECREF(self->keeper);
    PyObject_GC_Del(self);
    give_back(var, grip);
}

static int handle_traverse(glue_handle *self, visitproc visit, void *arg)
{
    if (glue_census_valid)
        Py_VISIT(self->keeper);
    return 0;
}

/* Handle.__int__, which cffi calls whenever the handle is passed to the engine. */
static PyObject *handle_int(glue_handle *self)
{
    if (!self->number)
        self->number = PyLong_FromSize_t(self->var);
    return Py_XNewRef(self->number);
}

/* Equal types usually share one Spec, so that asking for a shape allocates nothing. */
PyObject *glue_spec_of(const hg_tensor *type)
{
    enum { CACHE_BITS = 9 };
    static struct {
        PyObject *packed, *spec;
    } cache[1 << CACHE_BITS];

    int64_t packed[2 + HG_MAX_RANK];
    Py_ssize_t bytes = (2 + type->ndim) * sizeof *packed;
    uint64_t hash = 0;
    for (int i = 0; i < 2 + type->ndim; i++) {
        packed[i] = i == 0 ? type->dtype : i == 1 ? type->ndim : type->dims[i - 2];
        hash = (hash + (uint64_t)packed[i] + 1) * 0x9E3779B97F4A7C15u;
    }
    size_t index = hash >> (64 - CACHE_BITS);
    PyObject *key = cache[index].packed;
    if (key && PyBytes_GET_SIZE(key) == bytes && memcmp(PyBytes_AS_STRING(key), packed, bytes) == 0)
        return Py_NewRef(cache[index].spec);

    key = PyBytes_FromStringAndSize((const char *)packed, bytes);
    PyObject *spec = key ? PyObject_CallOneArg((PyObject *)glue.spec_type, key) : NULL;
    if (!spec) {
        Py_XDECREF(key);
        return NULL;
    }
    Py_XSETREF(cache[index].packed, key);
    Py_XSETREF(cache[index].spec, Py_NewRef(spec));
    return spec;
}

static PyObject *handle_spec(glue_handle *self, void *closure __attribute__((unused)))
{
    return glue_spec_of(hg_type_of(self->var));
}

static PyObject *handle_flags(glue_handle *self, void *closure __attribute__((unused)))
{
    return PyLong_FromLong(hg_flags(self->var));
}

PyTypeObject glue_handle_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Handle",
    .tp_basicsize = sizeof(glue_handle),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_traverse = (traverseproc)handle_traverse,
    .tp_as_number = &(PyNumberMethods){.nb_int = (unaryfunc)handle_int},
    .tp_getset = (PyGetSetDef[]){{.name = "spec", .get = (getter)handle_spec},
                                 {.name = "flags", .get = (getter)handle_flags},
                                 {0}},
    .tp_members =
        (PyMemberDef[]){{"is_marked", T_BOOL, offsetof(glue_handle, is_marked), 0, NULL}, {0}},
};

glue_handle *glue_new_handle(hg_handle var, glue_grip grip)
{
    glue_handle *handle = PyObject_GC_New(glue_handle, &glue_handle_type);
    if (!handle) {
        give_back(var, grip);
        return NULL;
    }
    glue_census_valid = false;
    handle->var = var;
    handle->grip = grip;
    handle->is_marked = false;
    handle->tape_number = 0;
    handle->number = handle->keeper = NULL;
    handle->previous = NULL;
    handle->next = glue_all_handles;
    if (handle->next)
        handle->next->previous = handle;
    return glue_all_handles = handle;
}

/* Tells the runtime of a new var that wants running or watching. */
bool glue_announce(PyObject *var)
{
    if (!(hg_flags(glue_handle_of(var)) & GLUE_ANNOUNCED))
        return true;
    PyObject *result = PyObject_CallOneArg(glue.on_built, var);
    Py_XDECREF(result);
    return result != NULL;
}

PyObject *glue_result(hg_handle built)
{
    PyObject *var = built ? glue_new_var(built, GLUE_HELD) : NULL;
    if (var && hg_flags(built) & GLUE_ANNOUNCED && !glue_announce(var))
        Py_CLEAR(var);
    return var;
}

/* own(function, *args) -> a Var for the handle that the engine's function returns. No bytecode runs
 * between the call and the Handle, so Ctrl-C cannot leak the result. */
GLUE_FUNCTION(glue_own)
{
    PyObject *number = PyObject_Vectorcall(args[0], args + 1, (size_t)n_args - 1, NULL);
    const hg_handle built = number ? (hg_handle)PyLong_AsVoidPtr(number) : 0;
    Py_XDECREF(number);
    if (built)
        return glue_result(built);
    return PyErr_Occurred() ? NULL : glue_raise();
}

GLUE_FUNCTION(glue_find_factors)
{
    hg_handle matrix = glue_handle_of(args[0]), factors[2];
    if (!matrix)
        return NULL;
    return glue_new_var_list(factors, hg_find_factors(matrix, factors) ? 2 : 0, GLUE_HELD);
}

GLUE_FUNCTION(glue_pin)
{
    hg_handle var = glue_handle_of(args[0]);
    return var ? glue_new_var(hg_pin(var), GLUE_PINNED) : NULL;
}

PyObject *glue_new_var_list(const hg_handle *handles, size_t count, glue_grip grip)
{
    PyObject *vars = PyList_New(count);
    for (size_t i = 0; i < count; i++) {
        PyObject *var = vars ? glue_new_var(handles[i], grip) : NULL;
        if (var)
            PyList_SET_ITEM(vars, i, var);
        else if (vars)
            Py_CLEAR(vars);
        else
            give_back(handles[i], grip);
    }
    return vars;
}

GLUE_FUNCTION(glue_held_vars)
{
    size_t count = 0;
    for (glue_handle *handle = glue_all_handles; handle; handle = handle->next)
        count++;
    hg_handle *pins = PyMem_New(hg_handle, count);
    if (!pins)
        return PyErr_NoMemory();
    count = 0;
    /* A handle with a keeper may be garbage whose callbacks the collector is taking apart. */
    for (glue_handle *handle = glue_all_handles; handle; handle = handle->next)
        if (!handle->keeper && handle->grip <= GLUE_PINNED &&
            !(hg_flags(handle->var) & (HG_COMPUTED | HG_TRACED)))
            pins[count++] = hg_pin(handle->var);
    PyObject *vars = glue_new_var_list(pins, count, GLUE_PINNED);
    PyMem_Free(pins);
    return vars;
}

/* held_handles() -> for each var that a Var holds, by its number, the Handle */
GLUE_FUNCTION(glue_held_handles)
{
    PyObject *found = PyDict_New();
    for (glue_handle *handle = glue_all_handles; found && handle; handle = handle->next) {
        if (handle->grip != GLUE_HELD)
            continue;
        PyObject *number = PyLong_FromSize_t(handle->var); /* ints start no collection */
        if (!number || PyDict_SetItem(found, number, (PyObject *)handle) < 0)
            Py_CLEAR(found);
        Py_XDECREF(number);
    }
    return found;
}
