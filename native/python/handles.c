/* Handle: a Python object that owns one reference to a var. A Var holds one in its only slot. */
#include "glue.h"

#include <structmember.h>

glue_handle *glue_all_handles;

static void give_back(hg_handle var, glue_grip grip)
{
    if (grip == GLUE_HELD)
        hg_release(var);
    else if (grip == GLUE_PINNED)
        hg_unpin(var);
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
    Py_XDECREF(self->place);
    Py_XDECREF(self->missed);
    PyObject_GC_Del(self);
    give_back(var, grip);
}

static int handle_traverse(glue_handle *self, visitproc visit, void *arg)
{
    if (glue_census_valid)
        Py_VISIT(self->keeper);
    return 0;
}

static bool use(glue_handle *self)
{
    if (!self->missed || PyObject_Not(self->missed))
        return true;
    PyObject *missed = Py_NewRef(self->missed);
    PyObject *result = PyObject_CallOneArg(glue.on_stale, missed);
    Py_DECREF(missed);
    Py_XDECREF(result);
    return result != NULL;
}

/* cffi asks for this whenever the handle is passed to the engine. */
static PyObject *handle_int(glue_handle *self)
{
    if (!use(self))
        return NULL;
    if (!self->number)
        self->number = PyLong_FromSize_t(self->var);
    return Py_XNewRef(self->number);
}

/* Equal types usually share one Spec, so that asking for a shape allocates nothing. */
PyObject *glue_spec_of(glue_handle *self)
{
    enum { CACHE_BITS = 9 };
    static struct {
        PyObject *packed, *spec;
    } cache[1 << CACHE_BITS];

    const hg_tensor *type = hg_type_of(self->var);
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
    return glue_spec_of(self);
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
    .tp_members = (PyMemberDef[]){{"place", T_OBJECT, offsetof(glue_handle, place), 0, NULL},
                                  {"missed", T_OBJECT, offsetof(glue_handle, missed), 0, NULL},
                                  {"is_array", T_BOOL, offsetof(glue_handle, is_array), 0, NULL},
                                  {"is_python_number", T_BOOL,
                                   offsetof(glue_handle, is_python_number), 0, NULL},
                                  {"is_captured", T_BOOL, offsetof(glue_handle, is_captured), 0,
                                   NULL},
                                  {0}},
};

static PyObject **handle_slot(PyObject *var) { return glue_slot(var, glue.handle_offset); }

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
    handle->is_array = handle->is_python_number = handle->is_captured = false;
    handle->number = handle->keeper = handle->place = handle->missed = NULL;
    handle->previous = NULL;
    handle->next = glue_all_handles;
    if (handle->next)
        handle->next->previous = handle;
    return glue_all_handles = handle;
}

PyObject *glue_new_var(hg_handle var, glue_grip grip)
{
    glue_handle *handle = glue_new_handle(var, grip);
    PyObject *wrapper = handle ? glue.var_type->tp_alloc(glue.var_type, 0) : NULL;
    if (wrapper)
        *handle_slot(wrapper) = (PyObject *)handle;
    else
        Py_XDECREF(handle);
    return wrapper;
}

hg_handle glue_handle_of(PyObject *var)
{
    PyObject *handle = PyObject_TypeCheck(var, glue.var_type) ? *handle_slot(var) : NULL;
    if (handle && Py_IS_TYPE(handle, &glue_handle_type))
        return ((glue_handle *)handle)->var;
    PyErr_Format(PyExc_TypeError, "expected a Var, got %s; make one with jt.array",
                 Py_TYPE(var)->tp_name);
    return 0;
}

glue_handle *glue_plain_handle(PyObject *object)
{
    PyObject *slot = Py_IS_TYPE(object, glue.var_type) ? *handle_slot(object) : NULL;
    if (!slot || !Py_IS_TYPE(slot, &glue_handle_type))
        return NULL;
    glue_handle *handle = (glue_handle *)slot;
    PyObject *missed = handle->missed;
    return missed && PyList_Check(missed) && PyList_GET_SIZE(missed) > 0 ? NULL : handle;
}

bool glue_use(PyObject *var)
{
    return glue_handle_of(var) && use((glue_handle *)*handle_slot(var));
}

bool glue_use_all(PyObject *vars)
{
    bool is_sequence = PyList_Check(vars) || PyTuple_Check(vars);
    for (Py_ssize_t i = 0; is_sequence && i < PySequence_Fast_GET_SIZE(vars); i++)
        if (!glue_use(PySequence_Fast_GET_ITEM(vars, i)))
            return false;
    return true;
}

hg_handle *glue_handles_of(PyObject *vars, size_t *count)
{
    if (!PyList_Check(vars) && !PyTuple_Check(vars)) {
        PyErr_SetString(PyExc_TypeError, "expected a list or tuple of Vars");
        return NULL;
    }
    *count = PySequence_Fast_GET_SIZE(vars);
    hg_handle *handles = PyMem_New(hg_handle, *count);
    if (!handles)
        PyErr_NoMemory();
    for (size_t i = 0; handles && i < *count; i++) {
        if (!(handles[i] = glue_handle_of(PySequence_Fast_GET_ITEM(vars, i)))) {
            PyMem_Free(handles);
            handles = NULL;
        }
    }
    return handles;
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

GLUE_FUNCTION(glue_wrap)
{
    hg_handle built = (hg_handle)PyLong_AsVoidPtr(args[0]);
    if (built)
        return glue_result(built);
    return PyErr_Occurred() ? NULL : glue_raise();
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
        if (!handle->keeper && handle->grip != GLUE_RECORD &&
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
