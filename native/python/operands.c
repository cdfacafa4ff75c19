/* The operands that shortcuts take: Vars, plain arrays, numbers, and keys of integers. */
#include "vars.h"

#include <float.h>
#include <math.h>

bool glue_as_number(PyObject *object, int32_t dtype, double *value)
{
    if (PyFloat_CheckExact(object)) {
        *value = PyFloat_AS_DOUBLE(object);
    } else if (PyLong_CheckExact(object)) {
        int overflow;
        *value = (double)PyLong_AsLongLongAndOverflow(object, &overflow);
        if (overflow)
            return false;
    } else if (Py_IS_TYPE(object, &PyDoubleArrType_Type) && dtype == HG_FLOAT64) {
        *value = PyArrayScalar_VAL(object, Double);
    } else if (Py_IS_TYPE(object, &PyFloatArrType_Type) && dtype == HG_FLOAT32) {
        *value = PyArrayScalar_VAL(object, Float);
    } else {
        return false;
    }
    /* A number that overflows the dtype is left to Python, which warns as NumPy does. */
    const double largest = dtype == HG_FLOAT16                            ? 65504
                           : dtype == HG_FLOAT32 || dtype == HG_COMPLEX64 ? FLT_MAX
                                                                          : DBL_MAX;
    return glue_is_inexact(dtype) && !(isfinite(*value) && fabs(*value) > largest);
}

bool glue_as_integer(PyObject *object, int64_t *value)
{
    int overflow = 0;
    if (PyLong_CheckExact(object))
        *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    else if (Py_IS_TYPE(object, &PyLongArrType_Type))
        *value = PyArrayScalar_VAL(object, Long);
    else if (Py_IS_TYPE(object, &PyIntArrType_Type))
        *value = PyArrayScalar_VAL(object, Int);
    else
        return false;
    return !overflow;
}

int32_t glue_dtype_of(PyObject *operand)
{
    if (glue_as_var(operand))
        return glue_dtype_of_var(glue_as_var(operand));
    if (PyArray_CheckExact(operand))
        return glue_dtype_code((PyObject *)PyArray_DESCR((PyArrayObject *)operand));
    return Py_IS_TYPE(operand, &PyDoubleArrType_Type)  ? HG_FLOAT64
           : Py_IS_TYPE(operand, &PyFloatArrType_Type) ? HG_FLOAT32
                                                       : -1;
}

static bool is_double(int32_t dtype) { return dtype == HG_FLOAT64 || dtype == HG_COMPLEX128; }

bool glue_is_number(PyObject *operand)
{
    const glue_var *var = glue_as_var(operand);
    return var ? var->is_number
               : PyFloat_CheckExact(operand) || PyLong_CheckExact(operand) ||
                     PyComplex_CheckExact(operand);
}

/* The narrowest dtype that `operand` forces on an op with `other`, or -1 if it has none. A Python
 * number has no precision of its own, and takes that of `other`. */
static int32_t least_dtype_of(PyObject *operand, PyObject *other)
{
    int32_t own = glue_dtype_of(operand);
    if (!glue_is_number(operand) || (own >= 0 && glue_is_number(other)))
        return own;
    bool is_complex = own >= HG_COMPLEX64 || PyComplex_CheckExact(operand);
    return is_complex ? HG_COMPLEX64 : glue_dtype_of(other);
}

int32_t glue_common_dtype(PyObject *left, PyObject *right)
{
    int32_t a = least_dtype_of(left, right), b = least_dtype_of(right, left);
    if (!glue_is_inexact(a) || !glue_is_inexact(b))
        return -1;
    int32_t widest = a > b ? a : b;
    return widest == HG_COMPLEX64 && (is_double(a) || is_double(b)) ? HG_COMPLEX128 : widest;
}

static hg_handle leaf_with(int32_t dtype, int ndim, const npy_intp *dims, const void *data,
                           size_t bytes)
{
    int64_t spec[2 + HG_MAX_RANK] = {dtype, ndim};
    for (int axis = 0; axis < ndim; axis++)
        spec[2 + axis] = dims[axis];
    hg_loan loan;
    hg_handle leaf = hg_leaf(spec, &loan);
    if (leaf) {
        memcpy(loan.tensor.data, data, bytes);
        hg_return_buffer(loan.buffer);
    }
    return leaf;
}

/* Copies a small array into a new var. Large ones are left to Python, which uses threads. */
static hg_handle snapshot(PyArrayObject *array, int32_t dtype)
{
    enum { LARGE = 1 << 17 };
    if (PyArray_NDIM(array) > HG_MAX_RANK || PyArray_SIZE(array) == 0 ||
        PyArray_SIZE(array) >= LARGE || glue_may_be_adopted((PyObject *)array))
        return 0;
    PyArrayObject *dense = PyArray_GETCONTIGUOUS(array);
    hg_tensor t;
    const bool may_share =
        dense && PyArray_NBYTES(dense) >= HG_LARGE_BYTES && glue_as_tensor((PyObject *)dense, &t);
    hg_handle leaf = may_share ? hg_share_snapshot(&t) : 0;
    if (dense && !leaf) {
        leaf = leaf_with(dtype, PyArray_NDIM(dense), PyArray_DIMS(dense), PyArray_DATA(dense),
                         (size_t)PyArray_NBYTES(dense));
        if (leaf && may_share)
            hg_note_snapshot(leaf);
    }
    Py_XDECREF(dense);
    return leaf;
}

static hg_handle complex_constant(PyObject *number, int32_t dtype)
{
    const double parts[] = {PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number)};
    if (dtype == HG_COMPLEX128)
        return leaf_with(dtype, 0, NULL, parts, sizeof parts);
    bool fits = dtype == HG_COMPLEX64 && fabs(parts[0]) <= FLT_MAX && fabs(parts[1]) <= FLT_MAX;
    return fits ? leaf_with(dtype, 0, NULL, (float[]){parts[0], parts[1]}, 2 * sizeof(float)) : 0;
}

hg_handle glue_operand(PyObject *operand, int32_t dtype)
{
    const glue_handle *handle = glue_plain_handle(operand);
    int32_t own = glue_dtype_of(operand);
    if (PyComplex_CheckExact(operand))
        return complex_constant(operand, dtype);
    if (!handle && !PyArray_CheckExact(operand)) {
        double number;
        bool is_number = glue_as_number(operand, own < 0 ? dtype : own, &number);
        return is_number ? hg_scalar(dtype, number) : 0;
    }
    if (own != dtype && glue_announces_all())
        return 0;
    hg_handle var = handle ? hg_retain(handle->var) : snapshot((PyArrayObject *)operand, own);
    if (!var || own == dtype)
        return var;
    hg_handle cast = hg_cast(glue.cast, var, dtype);
    hg_release(var);
    return cast;
}
