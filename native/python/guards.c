/* Reads the state outside a compiled function, and checks that it is as it was recorded.
 *
 * A guard is a tuple (read, arguments, expected), which holds while `read(*arguments)` gives the
 * same as `expected`. runtime/_journal/slots.py makes them, mostly from the readers in this file,
 * none of which runs code of the user's but for a key's __hash__ and __eq__. */
#include "glue.h"

static PyObject *or_missing(PyObject *borrowed)
{
    return PyErr_Occurred() ? NULL : Py_NewRef(borrowed ? borrowed : glue.missing);
}

/* entry(dict, key) */
GLUE_FUNCTION(glue_entry) { return or_missing(PyDict_GetItemWithError(args[0], args[1])); }

/* entries(dict) -> a tuple of its keys and values, in turn */
GLUE_FUNCTION(glue_entries)
{
    /* Allocating the tuple may run the collector, and so code that changes the dict. The items are
     * therefore copied first. */
    PyObject *items = PyDict_Items(args[0]);
    PyObject *flat = items ? PyTuple_New(2 * PyList_GET_SIZE(items)) : NULL;
    for (Py_ssize_t i = 0; flat && i < PyTuple_GET_SIZE(flat); i++)
        PyTuple_SET_ITEM(flat, i,
                         Py_NewRef(PyTuple_GET_ITEM(PyList_GET_ITEM(items, i / 2), i % 2)));
    Py_XDECREF(items);
    return flat;
}

/* class_attribute(class, name) */
GLUE_FUNCTION(glue_class_attribute)
{
    if (!PyType_Check(args[0]) || !PyUnicode_Check(args[1]))
        return Py_NewRef(glue.missing);
    return or_missing(_PyType_Lookup((PyTypeObject *)args[0], args[1]));
}

/* own_attributes(object) -> its dict, or None */
GLUE_FUNCTION(glue_own_attributes)
{
    bool has_dict = Py_TYPE(args[0])->tp_dictoffset && !PyType_Check(args[0]);
    return has_dict ? PyObject_GenericGetDict(args[0], NULL) : Py_NewRef(Py_None);
}

/* field(object, a descriptor that is written in C) */
GLUE_FUNCTION(glue_field)
{
    PyObject *value =
        Py_TYPE(args[1])->tp_descr_get(args[1], args[0], (PyObject *)Py_TYPE(args[0]));
    if (value || !PyErr_ExceptionMatches(PyExc_Exception))
        return value;
    PyErr_Clear();
    return Py_NewRef(glue.missing);
}

/* ---- Arrays ---- */

static bool have_one_layout(PyArrayObject *a, PyArrayObject *b)
{
    int rank = PyArray_NDIM(a);
    return rank == PyArray_NDIM(b) &&
           PyArray_CompareLists(PyArray_DIMS(a), PyArray_DIMS(b), rank) &&
           PyArray_CompareLists(PyArray_STRIDES(a), PyArray_STRIDES(b), rank) &&
           PyArray_EquivTypes(PyArray_DESCR(a), PyArray_DESCR(b));
}

/* has_layout(object, model) -> whether it is an array with the model's shape, strides and dtype */
GLUE_FUNCTION(glue_has_layout)
{
    return PyBool_FromLong(PyArray_Check(args[0]) &&
                           have_one_layout((PyArrayObject *)args[0], (PyArrayObject *)args[1]));
}

/* Compares the elements from `axis` on, at two addresses. `copy` is in C order. */
static bool have_same_bytes(PyArrayObject *array, const char *at, PyArrayObject *copy,
                            const char *in_copy, int axis)
{
    npy_intp size = PyArray_ITEMSIZE(array);
    if (axis == PyArray_NDIM(array))
        return size == 8 ? memcmp(at, in_copy, 8) == 0 : memcmp(at, in_copy, size) == 0;
    npy_intp count = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
    if (axis + 1 == PyArray_NDIM(array) && stride == size)
        return memcmp(at, in_copy, count * size) == 0;
    for (npy_intp i = 0; i < count; i++)
        if (!have_same_bytes(array, at + i * stride, copy, in_copy + i * PyArray_STRIDE(copy, axis),
                             axis + 1))
            return false;
    return true;
}

/* has_contents(array, an earlier copy of it in C order) */
GLUE_FUNCTION(glue_has_contents)
{
    PyArrayObject *array = (PyArrayObject *)args[0], *copy = (PyArrayObject *)args[1];
    if (!PyArray_SAMESHAPE(array, copy) || PyArray_ITEMSIZE(array) != PyArray_ITEMSIZE(copy))
        Py_RETURN_FALSE;
    const char *at = PyArray_BYTES(array), *in_copy = PyArray_BYTES(copy);
    return PyBool_FromLong(PyArray_IS_C_CONTIGUOUS(array)
                               ? memcmp(at, in_copy, PyArray_NBYTES(copy)) == 0
                               : have_same_bytes(array, at, copy, in_copy, 0));
}

/* ---- Guards ---- */

enum { READ, ARGUMENTS, EXPECTED };

static int holds(PyObject *guard)
{
    PyObject *const *parts = PySequence_Fast_ITEMS(guard), *arguments = parts[ARGUMENTS];
    PyObject *value = PyObject_Vectorcall(parts[READ], PySequence_Fast_ITEMS(arguments),
                                          PyTuple_GET_SIZE(arguments), NULL);
    if (value && value != parts[EXPECTED])
        Py_SETREF(value, PyObject_CallFunctionObjArgs(glue.is_same, value, parts[EXPECTED], NULL));
    else if (value)
        Py_SETREF(value, Py_NewRef(Py_True));
    if (!value && !PyErr_ExceptionMatches(PyExc_Exception))
        return -1;
    PyErr_Clear(); /* a slot that can no longer be read counts as changed */
    Py_XDECREF(value);
    return value == Py_True;
}

/* all_hold(a tuple of guards) */
GLUE_FUNCTION(glue_all_hold)
{
    int verdict = 1;
    for (Py_ssize_t i = 0; verdict == 1 && i < PyTuple_GET_SIZE(args[0]); i++)
        verdict = holds(PyTuple_GET_ITEM(args[0], i));
    return verdict < 0 ? NULL : PyBool_FromLong(verdict);
}
