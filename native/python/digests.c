/* Hashes of numbers and arrays. They tell whether a callback's state has changed (watched.c), and
 * whether a call has other zeros and ones than those that were checked. */
#include "glue.h"

enum { SAMPLES_FOR_PATTERN = 2048 }; /* of one array, so that this costs less than using it */

typedef uint64_t (*item_digest)(const char *item, int type, size_t size);

/* The sum of what `of_item` gives for about so many evenly spaced items, each weighted by its
 * place. */
static inline uint64_t sampled(PyArrayObject *array, int n_samples, item_digest of_item)
{
    const npy_intp size = PyArray_SIZE(array), step = size / n_samples | 1;
    const npy_intp item = PyArray_ITEMSIZE(array);
    const int type = PyArray_ISNOTSWAPPED(array) ? PyArray_TYPE(array) : NPY_VOID;
    const bool is_dense = PyArray_ISONESEGMENT(array);
    uint64_t digest = (uint64_t)size;
    for (npy_intp index = 0; index < size; index += step) {
        const char *at = PyArray_BYTES(array) + (is_dense ? index * item : 0);
        npy_intp rest = index;
        for (int axis = is_dense ? -1 : PyArray_NDIM(array) - 1; axis >= 0; axis--) {
            at += rest % PyArray_DIM(array, axis) * PyArray_STRIDE(array, axis);
            rest /= PyArray_DIM(array, axis);
        }
        const uint64_t word = of_item(at, type, (size_t)item);
        digest += (word ^ word >> 32) * (glue_mixed(0, (uint64_t)index) | 1);
    }
    return digest;
}

static uint64_t bits_of(const char *item, int type __attribute__((unused)), size_t size)
{
    uint64_t words[2] = {0};
    if (size == 8) /* with a constant size, a copy is one load */
        memcpy(words, item, 8);
    else
        memcpy(words, item, Py_MIN(size, sizeof words));
    return words[0] + 3 * words[1];
}

uint64_t glue_digest_of_array(PyArrayObject *array, int n_samples)
{
    return sampled(array, n_samples, bits_of);
}

static uint64_t zero_or_one(double number) { return number == 0 ? 1 : number == 1 ? 1 << 20 : 0; }

/* Of the other types, only zeros are told apart. */
static uint64_t item_is_zero_or_one(const char *item, int type, size_t size)
{
    double wide;
    float narrow;
    if (type == NPY_DOUBLE)
        return zero_or_one(*(double *)memcpy(&wide, item, sizeof wide));
    if (type == NPY_FLOAT)
        return zero_or_one(*(float *)memcpy(&narrow, item, sizeof narrow));
    return bits_of(item, type, size) == 0;
}

/* zeros_and_ones(list of anything) -> int */
GLUE_FUNCTION(glue_zeros_and_ones)
{
    if (!PyList_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "zeros_and_ones takes a list");
    uint64_t digest = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(args[0]); i++) {
        PyObject *value = PyList_GET_ITEM(args[0], i);
        if (PyArray_Check(value))
            digest = glue_mixed(
                digest, sampled((PyArrayObject *)value, SAMPLES_FOR_PATTERN, item_is_zero_or_one));
        else if (PyFloat_Check(value))
            digest = glue_mixed(digest, zero_or_one(PyFloat_AS_DOUBLE(value)));
        else if (PyLong_CheckExact(value) || PyBool_Check(value) || PyComplex_CheckExact(value) ||
                 PyArray_CheckAnyScalarExact(value))
            digest = glue_mixed(digest, PyObject_IsTrue(value) == 0);
    }
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(digest);
}

bool glue_has_digest(PyObject *value)
{
    return PyLong_Check(value) || PyFloat_Check(value) || PyComplex_Check(value) ||
           PyUnicode_Check(value) || value == Py_None || PyArray_IsScalar(value, Number) ||
           PyArray_IsScalar(value, Bool);
}

uint64_t glue_digest_of_scalar(PyObject *value)
{
    /* The hash of a class from a class statement, such as an enumeration, may be Python. */
    if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE))
        return (uintptr_t)value;
    int overflow;
    const long long whole =
        PyLong_Check(value) ? PyLong_AsLongLongAndOverflow(value, &overflow) : 0;
    return glue_mixed((uint64_t)PyObject_Hash(value), (uint64_t)whole); /* -1 and -2 hash alike */
}
