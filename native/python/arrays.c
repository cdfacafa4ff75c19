/* Where the engine meets NumPy: ndarray views of buffers, and ufuncs' inner loops. */
#include "glue.h"

/* The base of a view. It exposes no buffer, so NumPy refuses to make a read-only view writable. */
typedef struct {
    PyObject_HEAD
    hg_buffer *buffer;
} glue_loan;

static void loan_dealloc(glue_loan *self)
{
    if (self->buffer)
        hg_return_buffer(self->buffer);
    PyObject_Free(self);
}

PyTypeObject glue_loan_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Loan",
    .tp_basicsize = sizeof(glue_loan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)loan_dealloc,
};

static const int type_numbers[HG_DTYPE_COUNT] = {
    NPY_BOOL,   NPY_INT8,   NPY_INT16,   NPY_INT32,   NPY_INT64,   NPY_UINT8,     NPY_UINT16,
    NPY_UINT32, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128,
};

int glue_type_number(int32_t dtype) { return type_numbers[dtype]; }

int32_t glue_dtype_code(PyObject *dtype)
{
    const PyArray_Descr *descr = (const PyArray_Descr *)dtype;
    if (!PyArray_DescrCheck(dtype) || !PyArray_ISNBO(descr->byteorder))
        return -1;
    for (int32_t code = HG_DTYPE_COUNT - 1; code >= 0; code--) /* the floating ones first */
        if (type_numbers[code] == descr->type_num)
            return code;
    return -1;
}

/* Array objects that a callback has finished with, and that view no buffer any more. For small
 * arrays, making new ones for the next callback would cost a quarter of its time. */
enum { MOST_SPARES = 8 };
static PyArrayObject *spares[MOST_SPARES];
static size_t n_spares;

/* Whether nothing but the caller can reach this array or its base. */
static bool is_unshared_view(PyObject *object)
{
    PyArrayObject_fields *array = (PyArrayObject_fields *)object;
    return Py_REFCNT(object) == 1 && PyArray_CheckExact(object) && !array->weakreflist &&
           !(array->flags & NPY_ARRAY_OWNDATA) && array->base &&
           Py_IS_TYPE(array->base, &glue_loan_type) && Py_REFCNT(array->base) == 1;
}

void glue_recycle_arrays(PyObject *inputs, PyObject *outputs)
{
    hg_buffer *buffers[MOST_SPARES];
    size_t count = 0;
    PyObject *lists[] = {inputs, outputs};
    for (size_t k = 0; k < Py_ARRAY_LENGTH(lists); k++) {
        for (Py_ssize_t i = 0; Py_REFCNT(lists[k]) == 1 && i < PyList_GET_SIZE(lists[k]); i++) {
            PyObject *array = PyList_GET_ITEM(lists[k], i);
            if (count == MOST_SPARES || !is_unshared_view(array))
                continue;
            if (n_spares == MOST_SPARES) { /* the oldest goes */
                Py_DECREF(spares[0]);
                memmove(spares, spares + 1, --n_spares * sizeof *spares);
            }
            spares[n_spares++] = (PyArrayObject *)Py_NewRef(array);
            glue_loan *memory = (glue_loan *)PyArray_BASE((PyArrayObject *)array);
            buffers[count++] = memory->buffer;
            memory->buffer = NULL;
        }
    }
    hg_return_buffers(buffers, count);
}

static bool has_layout_of(PyArrayObject *array, const hg_tensor *t)
{
    bool same = PyArray_TYPE(array) == type_numbers[t->dtype] && PyArray_ISBEHAVED_RO(array) &&
                glue_has_shape(t, PyArray_NDIM(array), (const int64_t *)PyArray_DIMS(array));
    for (int axis = 0; same && axis < t->ndim; axis++)
        same = PyArray_STRIDE(array, axis) == t->strides[axis];
    return same;
}

/* A spare array that now views the loan, or NULL. */
static PyObject *reuse_spare(const hg_loan *loan, bool writable)
{
    for (size_t i = n_spares; i-- > 0;) {
        PyArrayObject *array = spares[i];
        if (Py_REFCNT(array) > 1 || !has_layout_of(array, &loan->tensor))
            continue;
        memmove(spares + i, spares + i + 1, (--n_spares - i) * sizeof *spares);
        ((PyArrayObject_fields *)array)->data = loan->tensor.data;
        ((glue_loan *)PyArray_BASE(array))->buffer = loan->buffer;
        (writable ? PyArray_ENABLEFLAGS : PyArray_CLEARFLAGS)(array, NPY_ARRAY_WRITEABLE);
        return (PyObject *)array;
    }
    return NULL;
}

PyObject *glue_new_array(const hg_loan *loan, bool writable)
{
    _Static_assert(sizeof(npy_intp) == sizeof(int64_t), "hatchgrad needs a 64-bit platform");
    PyObject *spare = loan->tensor.data ? reuse_spare(loan, writable) : NULL;
    if (spare)
        return spare;
    glue_loan *memory = PyObject_New(glue_loan, &glue_loan_type);
    if (!memory) {
        hg_return_buffer(loan->buffer);
        return NULL;
    }
    memory->buffer = loan->buffer;
    const hg_tensor *t = &loan->tensor;
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, PyArray_DescrFromType(type_numbers[t->dtype]), t->ndim, (npy_intp *)t->dims,
        (npy_intp *)t->strides, t->data, writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!array)
        Py_DECREF(memory);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)memory) < 0)
        Py_CLEAR(array);
    return array;
}

GLUE_FUNCTION(glue_leaf)
{
    hg_loan loan;
    hg_handle leaf = hg_leaf((const int64_t *)PyBytes_AS_STRING(args[0]), &loan);
    if (!leaf)
        return glue_raise();
    PyObject *array = glue_new_array(&loan, true);
    if (!array) {
        hg_release(leaf);
        return NULL;
    }
    return Py_BuildValue("NN", glue_new_var(leaf, GLUE_HELD), array);
}

/* shared_snapshot(array) -> a Var, or None */
GLUE_FUNCTION(glue_shared_snapshot)
{
    hg_tensor t;
    const hg_handle leaf = glue_as_tensor(args[0], &t) ? hg_share_snapshot(&t) : 0;
    return leaf ? glue_new_var(leaf, GLUE_HELD) : Py_NewRef(Py_None);
}

GLUE_FUNCTION(glue_value)
{
    hg_handle var = glue_handle_of(args[0]);
    if (!var)
        return NULL;
    hg_pin(var); /* a callback may point the Var elsewhere */
    hg_loan loan;
    PyObject *array = NULL;
    if (hg_flags(var) & HG_COMPUTED || glue_run(&var, 1))
        array = hg_borrow(var, &loan) ? glue_new_array(&loan, false)
                                      : PyErr_Format(PyExc_RuntimeError, "this value was freed");
    hg_unpin(var);
    glue_drain();
    return array;
}

/* ufunc_loop(ufunc, index) -> the addresses of the loop for ufunc.types[index], and of its data */
GLUE_FUNCTION(glue_ufunc_loop)
{
    const PyUFuncObject *ufunc = (const PyUFuncObject *)args[0];
    Py_ssize_t index = PyLong_AsSsize_t(args[1]);
    bool listed = index >= 0 && index < ufunc->ntypes && ufunc->functions;
    return Py_BuildValue(
        "KK", (unsigned long long)(listed ? (uintptr_t)ufunc->functions[index] : 0),
        (unsigned long long)(listed && ufunc->data ? (uintptr_t)ufunc->data[index] : 0));
}

/* line_function(name, dtype) -> the address of NumPy's "argmax", "argmin" or stable "argsort" for
 * one contiguous line, or 0 if it has none */
GLUE_FUNCTION(glue_line_function)
{
    const char *name = PyUnicode_AsUTF8(args[0]);
    const long dtype = name ? PyLong_AsLong(args[1]) : -1;
    PyArray_Descr *descr = dtype < 0 ? NULL : PyArray_DescrFromType(type_numbers[dtype]);
    if (!descr)
        return NULL;
    const PyArray_ArrFuncs *functions = PyDataType_GetArrFuncs(descr);
    Py_DECREF(descr); /* a built-in dtype is never freed */
    const uintptr_t address = strcmp(name, "argmax") == 0   ? (uintptr_t)functions->argmax
                              : strcmp(name, "argmin") == 0 ? (uintptr_t)functions->argmin
                                  : (uintptr_t)functions->argsort[NPY_STABLESORT];
    return PyLong_FromUnsignedLongLong(address);
}
