/* The base classes of `Var` and `Memory`, and the functions that find a Var's handle. See
 * vars.h. */
#include "taping.h"

#include <structmember.h>

#define NO_CLOSURE void *closure __attribute__((unused))

Py_ssize_t glue_live_numbers;

/* ---- Readers ---- */

static glue_memory *holder_of_readers(glue_memory *memory)
{
    return memory->outer ? memory->outer : memory;
}

static void join_readers(glue_var *var)
{
    glue_unlist(var);
    glue_enlist(var, &holder_of_readers(var->memory)->readers);
}

void glue_forget_handle(glue_var *var)
{
    glue_unlist(var);
    Py_CLEAR(var->handle);
}

void glue_give_handle(glue_var *var, glue_handle *handle)
{
    const glue_var old = *var;
    glue_unlist(var);
    var->tape = NULL;
    var->slots = NULL;
    var->handle = handle;
    var->earlier = NULL;
    var->memory = NULL;
    var->layout = NULL;
    var->skips_gc = false;
    if (old.skips_gc)
        PyObject_GC_Track(var);
    PyMem_Free(old.slots);
    if (old.tape)
        glue_release_tape(old.tape);
    Py_XDECREF(old.earlier);
    Py_XDECREF(old.handle);
    Py_XDECREF(old.memory);
    Py_XDECREF(old.layout);
}

bool glue_join(glue_var *var, glue_memory *memory, PyObject *layout)
{
    if (!layout)
        return false;
    glue_var old = *var;
    glue_unlist(var);
    var->memory = (glue_memory *)Py_NewRef(memory);
    var->layout = (PyArrayObject *)layout;
    var->is_array = true;
    if (var->handle && holder_of_readers(memory)->contents)
        join_readers(var);
    Py_XDECREF(old.memory);
    Py_XDECREF(old.layout);
    return true;
}

/* A free list of Vars, since a loop on scalars makes and drops one for each op. */
#ifdef __SANITIZE_ADDRESS__
enum { MOST_SPARES = 0 }; /* a spare Var would hide a use after free */
#else
enum { MOST_SPARES = 256 };
#endif
static glue_var *spares[MOST_SPARES + 1];
static int n_spares;

/* A new Var with no value, which the garbage collector does not track yet. */
static inline glue_var *blank_var(void)
{
    if (n_spares == 0) {
        glue_var *var = (glue_var *)glue.var_type->tp_alloc(glue.var_type, 0);
        if (var)
            PyObject_GC_UnTrack(var);
        return var;
    }
    glue_var *var = spares[--n_spares];
    var->skips_gc = var->is_array = var->is_number = false;
    var->n_requests = var->n_doublings = 0;
    PyObject_Init((PyObject *)var, glue.var_type);
    return var;
}

PyObject *glue_taped_var(glue_tape *tape, hg_slot slot, const hg_shape *shape, glue_kind kind)
{
    glue_var *var = slot ? blank_var() : (glue_var *)glue_raise();
    if (!var)
        return NULL;
    glue_set_taped(var, tape, slot, shape);
    var->skips_gc = true;
    var->is_array |= kind == GLUE_ARRAY;
    var->is_number = kind == GLUE_NUMBER;
    glue_live_numbers += var->is_number;
    return (PyObject *)var;
}

static PyObject *new_var(glue_handle *handle)
{
    glue_var *var = blank_var();
    if (!var)
        return Py_XDECREF(handle), NULL;
    var->handle = handle;
    PyObject_GC_Track(var);
    return (PyObject *)var;
}

PyObject *glue_new_var(hg_handle var, glue_grip grip)
{
    glue_handle *handle = glue_new_handle(var, grip);
    return handle ? new_var(handle) : NULL;
}

PyObject *glue_var_within(glue_memory *memory, PyArrayObject *layout)
{
    Py_INCREF(memory); /* allocating may run any code */
    PyObject *var = new_var(NULL);
    if (var)
        glue_join((glue_var *)var, memory, Py_NewRef(layout));
    Py_DECREF(memory);
    return var;
}

/* The shape and dtype of a Var that has a handle or is taped. `dims` is room for a taped Var's
 * shape. */
static hg_tensor type_of(const glue_var *var, int64_t *dims)
{
    if (!var->tape)
        return *hg_type_of(var->handle->var);
    for (int axis = 0; axis < var->shape.ndim; axis++)
        dims[axis] = var->shape.dims[axis];
    return (hg_tensor){.dims = dims, .ndim = var->shape.ndim, .dtype = var->shape.dtype};
}

static void set_root(glue_memory *memory, PyObject *root)
{
    Py_XSETREF(memory->root, Py_NewRef(root));
    memory->address = PyArray_BYTES((PyArrayObject *)root);
    memory->is_direct = PyArray_IS_C_CONTIGUOUS((PyArrayObject *)root);
}

bool glue_give_memory(glue_var *var, PyObject *layout)
{
    PyObject *contents = new_var((glue_handle *)Py_XNewRef(var->handle));
    if (contents && layout == Py_None) {
        int64_t dims[HG_TAPED_RANK];
        const hg_tensor type = type_of(var, dims);
        layout = PyArray_SimpleNew(type.ndim, (npy_intp *)type.dims, glue_type_number(type.dtype));
    }
    glue_memory *memory =
        contents && layout ? (glue_memory *)glue.memory_type->tp_alloc(glue.memory_type, 0) : NULL;
    if (!memory) {
        Py_XDECREF(contents);
        Py_XDECREF(layout == Py_None ? NULL : layout);
        return false;
    }
    memory->contents = (glue_var *)contents;
    if (var->tape) {
        glue_set_taped(memory->contents, var->tape, var->slot, &var->shape);
        glue_give_handle(var, NULL);
    } else { /* allocating may have exported it */
        Py_XSETREF(memory->contents->handle, (glue_handle *)Py_XNewRef(var->handle));
    }
    set_root(memory, layout);
    glue_join(var, memory, layout);
    Py_DECREF(memory);
    return true;
}

/* ---- From a Var to its handle ---- */

/* The Var's layout as a plain ndarray. An adopted array's class would send NumPy back to the
 * Var. */
static PyObject *plain_layout(const glue_var *var)
{
    return PyArray_CheckExact(var->layout) ? Py_NewRef(var->layout)
                                           : PyArray_View(var->layout, NULL, &PyArray_Type);
}

static PyObject *read_memory(glue_var *var)
{
    placement place;
    PyObject *taped = glue_read_taped_memory(var);
    if (taped || PyErr_Occurred())
        return taped;
    if (!glue_place_layout(var->memory, var->layout, &place))
        return PyObject_CallMethod((PyObject *)var->memory, "read", "N", plain_layout(var));
    if (place.is_whole)
        return Py_NewRef(var->memory->contents);
    hg_handle view = hg_view(glue.view, place.base, place.ndim, place.dims, place.map);
    return view ? glue_result(view) : glue_raise();
}

static bool refresh(glue_var *var)
{
    if (var->tape)
        return glue_export(var);
    if (!var->memory)
        return PyErr_SetString(PyExc_TypeError, "this Var has no value; make one with jt.array"),
               false;
    /* The view was taken before any `no_grad` that is in force now. */
    const hg_override outer = hg_thread_override();
    hg_set_thread_override(outer.mask | HG_NO_GRAD, outer.bits & ~(uint32_t)HG_NO_GRAD);
    PyObject *value = read_memory(var);
    hg_set_thread_override(outer.mask, outer.bits);
    if (!value || !glue_use(value))
        return Py_XDECREF(value), false;
    Py_XSETREF(var->handle, (glue_handle *)Py_NewRef(((glue_var *)value)->handle));
    /* A view that a recording builds from older contents belongs to that recording. It does not
     * join the readers, and so is built again at its next use. */
    const glue_var *contents = var->memory ? holder_of_readers(var->memory)->contents : NULL;
    if (contents && var->handle &&
        (contents->tape ||
         (contents->handle && (contents->handle == var->handle ||
                               hg_serial_of(contents->handle->var) >= hg_recording()))))
        join_readers(var);
    Py_DECREF(value);
    return true;
}

static bool is_up_to_date(const glue_var *var)
{
    return var->handle && (!var->memory || var->link);
}

bool glue_use(PyObject *object)
{
    if (!glue_as_var(object) && !PyObject_TypeCheck(object, &glue_var_type))
        return PyErr_Format(PyExc_TypeError, "expected a Var, got %s; make one with jt.array",
                            Py_TYPE(object)->tp_name),
               false;
    glue_var *var = (glue_var *)object;
    while (!is_up_to_date(var)) {
        if (!refresh(var))
            return false;
        if (var->handle)
            break;
    }
    return true;
}

glue_handle *glue_plain_handle(PyObject *object)
{
    const glue_var *var = glue_as_var(object);
    return var && is_up_to_date(var) ? var->handle : NULL;
}

hg_handle glue_handle_of(PyObject *var)
{
    return glue_use(var) ? ((glue_var *)var)->handle->var : 0;
}

hg_handle *glue_handles_of(PyObject *vars, size_t *count)
{
    if (!PyList_Check(vars) && !PyTuple_Check(vars))
        return PyErr_SetString(PyExc_TypeError, "expected a list or tuple of Vars"), NULL;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(vars); i++)
        if (!glue_use(PySequence_Fast_GET_ITEM(vars, i)))
            return NULL;
    *count = PySequence_Fast_GET_SIZE(vars);
    hg_handle *handles = PyMem_New(hg_handle, *count);
    for (size_t i = 0; handles && i < *count; i++) {
        PyObject *var = PySequence_Fast_GET_ITEM(vars, i);
        bool is_var = glue_as_var(var) || PyObject_TypeCheck(var, &glue_var_type);
        if (!is_var || !((glue_var *)var)->handle) {
            PyMem_Free(handles);
            return PyErr_SetString(PyExc_RuntimeError, "a Var changed while it was used"), NULL;
        }
        handles[i] = ((glue_var *)var)->handle->var;
    }
    return handles ? handles : (hg_handle *)PyErr_NoMemory();
}

int32_t glue_dtype_of_var(const glue_var *var)
{
    return var->handle   ? hg_type_of(var->handle->var)->dtype
           : var->tape   ? var->shape.dtype
           : var->layout ? glue_dtype_code((PyObject *)PyArray_DESCR(var->layout))
                         : -1;
}

int glue_rank_of_var(const glue_var *var)
{
    return var->handle   ? hg_type_of(var->handle->var)->ndim
           : var->tape   ? var->shape.ndim
           : var->layout ? PyArray_NDIM(var->layout)
                         : -1;
}

/* ---- The class of Vars. runtime/_graph/_glue.pyi documents its members. ---- */

void glue_set_is_number(PyObject *object, bool is_number)
{
    glue_var *var = (glue_var *)object;
    glue_live_numbers += is_number - var->is_number;
    var->is_number = is_number;
    var->is_array &= !is_number;
}

static int var_traverse(glue_var *self, visitproc visit, void *arg)
{
    Py_VISIT(self->handle);
    Py_VISIT(self->earlier);
    Py_VISIT(self->memory);
    return 0;
}

static int var_clear(glue_var *self)
{
    glue_give_handle(self, NULL);
    return 0;
}

static inline void release_fields(glue_var *self)
{
    if (!self->skips_gc)
        PyObject_GC_UnTrack(self);
    self->skips_gc = false;
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    glue_live_numbers -= self->is_number;
    if (self->tape && !self->slots) { /* it has nothing else */
        glue_tape *tape = self->tape;
        glue_unlist(self);
        self->tape = NULL;
        glue_release_tape(tape);
    } else {
        var_clear(self);
    }
}

static void var_dealloc(glue_var *self)
{
    release_fields(self);
    Py_TYPE(self)->tp_free(self);
}

/* `Var` adds no fields to its base, so it needs little of what Python does to free an object. */
static void dealloc_quickly(glue_var *self)
{
    PyTypeObject *type = Py_TYPE(self);
    release_fields(self);
    if (type == glue.var_type && n_spares < MOST_SPARES)
        spares[n_spares++] = self;
    else
        type->tp_free(self);
    Py_DECREF(type);
}

void glue_prepare_var_type(PyTypeObject *type) { type->tp_dealloc = (destructor)dealloc_quickly; }

static PyObject *get_handle(glue_var *self, NO_CLOSURE)
{
    return is_up_to_date(self) || glue_use((PyObject *)self) ? Py_NewRef(self->handle) : NULL;
}

static int put_handle(glue_var *self, PyObject *handle, NO_CLOSURE)
{
    if (!handle || !Py_IS_TYPE(handle, &glue_handle_type))
        return PyErr_SetString(PyExc_TypeError, "a Var needs a Handle"), -1;
    glue_give_handle(self, (glue_handle *)Py_NewRef(handle));
    return 0;
}

static PyObject *get_layout(glue_var *self, NO_CLOSURE)
{
    bool has_one = self->memory || (glue_use((PyObject *)self) && glue_give_memory(self, Py_None));
    return has_one ? plain_layout(self) : NULL;
}

static PyObject *get_is_array(glue_var *self, NO_CLOSURE)
{
    return PyBool_FromLong(glue_is_array(self));
}

static int put_is_array(glue_var *self, PyObject *value, NO_CLOSURE)
{
    glue_set_is_number((PyObject *)self, self->is_number && value != Py_True);
    self->is_array = value == Py_True;
    return 0;
}

/* The getter of `shape`, `_dims` and `dtype`. It builds no op for a Var that is out of date. */
static PyObject *field_of_spec(glue_var *self, void *offset)
{
    hg_tensor type;
    int64_t dims[HG_TAPED_RANK];
    if (!self->handle && self->layout && glue_dtype_of_var(self) >= 0)
        type = (hg_tensor){.dtype = glue_dtype_of_var(self), .ndim = PyArray_NDIM(self->layout),
                           .dims = (int64_t *)PyArray_DIMS(self->layout)};
    else if (self->handle || self->tape || glue_use((PyObject *)self))
        type = type_of(self, dims);
    else
        return NULL;
    PyObject *spec = glue_spec_of(&type);
    if (spec)
        Py_SETREF(spec, Py_XNewRef(*glue_slot(spec, *(Py_ssize_t *)offset)));
    return spec;
}

static PyObject *get_ndim(glue_var *self, NO_CLOSURE)
{
    bool has_rank = self->layout || self->tape || glue_use((PyObject *)self);
    return has_rank ? PyLong_FromLong(glue_rank_of_var(self)) : NULL;
}

static PyObject *var_as_number(glue_var *self, PyObject *unused __attribute__((unused)))
{
    PyObject *number = new_var(NULL);
    if (number && self->tape)
        glue_set_taped((glue_var *)number, self->tape, self->slot, &self->shape);
    else if (number && !(((glue_var *)number)->handle = (glue_handle *)get_handle(self, NULL)))
        Py_CLEAR(number);
    if (number)
        glue_set_is_number(number, true);
    return number;
}

static PyObject *var_join(glue_var *self, PyObject *args)
{
    PyObject *memory, *layout;
    if (!PyArg_ParseTuple(args, "OO!", &memory, &PyArray_Type, &layout))
        return NULL;
    if (self->tape && !glue_export(self))
        return NULL;
    bool done = PyObject_TypeCheck(memory, &glue_memory_type)
                    ? glue_join(self, (glue_memory *)memory, Py_NewRef(layout))
                    : glue_use((PyObject *)self) && glue_give_memory(self, Py_NewRef(layout));
    return done ? Py_NewRef(self) : NULL;
}

static PyObject *var_forget_handle(glue_var *self, PyObject *unused __attribute__((unused)))
{
    if (self->memory)
        glue_forget_handle(self);
    Py_RETURN_NONE;
}

PyTypeObject glue_var_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.VarBase",
    .tp_basicsize = sizeof(glue_var),
    .tp_weaklistoffset = offsetof(glue_var, weak_references),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)var_dealloc,
    .tp_traverse = (traverseproc)var_traverse,
    .tp_clear = (inquiry)var_clear,
    .tp_methods =
        (PyMethodDef[]){{"_as_number", (PyCFunction)var_as_number, METH_NOARGS, NULL},
                        {"_join", (PyCFunction)var_join, METH_VARARGS, NULL},
                        {"_forget_handle", (PyCFunction)var_forget_handle, METH_NOARGS, NULL},
                        {0}},
    .tp_getset =
        (PyGetSetDef[]){
            {"_handle", (getter)get_handle, (setter)put_handle, NULL, NULL},
            {"_layout", (getter)get_layout, NULL, NULL, NULL},
            {"_is_array", (getter)get_is_array, (setter)put_is_array, NULL, NULL},
            {"_dims", (getter)field_of_spec, NULL, NULL, &glue.dims_offset},
            {"shape", (getter)field_of_spec, NULL, "The size of each axis.", &glue.shape_offset},
            {"ndim", (getter)get_ndim, NULL, "The number of axes.", NULL},
            {"dtype", (getter)field_of_spec, NULL, "The NumPy dtype.", &glue.dtype_offset},
            {0}},
    .tp_members =
        (PyMemberDef[]){{"_memory", T_OBJECT, offsetof(glue_var, memory), READONLY, NULL},
                        {"_earlier", T_OBJECT, offsetof(glue_var, earlier), 0, NULL},
                        {"_array", T_OBJECT, offsetof(glue_var, layout), READONLY, NULL},
                        {"_is_number", T_BOOL, offsetof(glue_var, is_number), READONLY, NULL},
                        {0}},
};

/* ---- The class of memories ---- */

/* MemoryBase(contents or None, root, outer or None) */
static int memory_init(glue_memory *self, PyObject *args,
                       PyObject *keywords __attribute__((unused)))
{
    PyObject *contents, *root, *outer = Py_None;
    if (!PyArg_ParseTuple(args, "OO!|O", &contents, &PyArray_Type, &root, &outer))
        return -1;
    set_root(self, root);
    if (glue_as_var(contents))
        Py_XSETREF(self->contents, (glue_var *)Py_NewRef(contents));
    if (PyObject_TypeCheck(outer, &glue_memory_type))
        Py_XSETREF(self->outer, (glue_memory *)Py_NewRef(holder_of_readers((glue_memory *)outer)));
    self->is_direct &= self->contents != NULL;
    return 0;
}

static int memory_traverse(glue_memory *self, visitproc visit, void *arg)
{
    Py_VISIT(self->contents);
    Py_VISIT(self->outer);
    return 0;
}

static void memory_dealloc(glue_memory *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->contents);
    Py_XDECREF(self->root);
    Py_XDECREF(self->outer);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *memory_readers(glue_memory *self, PyObject *near)
{
    PyObject *list = PyList_New(0); /* appending starts no collection */
    for (glue_var *var = self->readers; list && var; var = var->next_reader) {
        bool is_wanted = !PyArray_Check(near) || var->memory != self ||
                         glue_may_overlap(var->layout, (PyArrayObject *)near, self->root);
        if (is_wanted && Py_REFCNT(var) > 0 && PyList_Append(list, (PyObject *)var) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyTypeObject glue_memory_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.MemoryBase",
    .tp_basicsize = sizeof(glue_memory),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)memory_init,
    .tp_dealloc = (destructor)memory_dealloc,
    .tp_traverse = (traverseproc)memory_traverse,
    .tp_methods = (PyMethodDef[]){{"readers", (PyCFunction)memory_readers, METH_O, NULL}, {0}},
    .tp_members = (PyMemberDef[]){
        {"contents", T_OBJECT, offsetof(glue_memory, contents), READONLY, NULL},
        {"outer", T_OBJECT, offsetof(glue_memory, outer), READONLY, NULL},
        {"root", T_OBJECT, offsetof(glue_memory, root), 0, NULL},
        {"has_taped_views", T_BOOL, offsetof(glue_memory, has_taped_views), READONLY, NULL},
        {"has_taped_writes", T_BOOL, offsetof(glue_memory, has_taped_writes), READONLY, NULL},
        {"address", T_ULONG, offsetof(glue_memory, address), READONLY, NULL},
        {0}},
};
