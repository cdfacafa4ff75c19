/* Where the engine meets NumPy: ndarray views of buffers, and ufuncs' inner loops. */
#include "glue.h"

/* The base of a view. It exposes no buffer, so NumPy refuses to make a read-only view writable. */
typedef struct {
    PyObject_HEAD
    hg_buffer *buffer;
} glue_memory;

static void memory_dealloc(glue_memory *self)
{
    hg_return_buffer(self->buffer);
    PyObject_Free(self);
}

PyTypeObject glue_memory_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._core._glue.Memory",
    .tp_basicsize = sizeof(glue_memory),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)memory_dealloc,
};

static const int type_numbers[HG_DTYPE_COUNT] = {
    NPY_BOOL,   NPY_INT8,   NPY_INT16,   NPY_INT32,   NPY_INT64,   NPY_UINT8,     NPY_UINT16,
    NPY_UINT32, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128,
};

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

PyObject *glue_new_array(const hg_loan *loan, bool writable)
{
    _Static_assert(sizeof(npy_intp) == sizeof(int64_t), "hatchgrad needs a 64-bit platform");
    glue_memory *memory = PyObject_New(glue_memory, &glue_memory_type);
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

GLUE_FUNCTION(glue_value)
{
    hg_handle var = glue_use(args[0]) ? glue_handle_of(args[0]) : 0;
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
