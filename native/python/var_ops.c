/* Shortcuts for the smallest ops on Vars: arithmetic, products, and reading or writing one element. If the
 * engine finds a fault, they decline, and the general way then raises it. */
#include "glue.h"

#include <float.h>
#include <math.h>
#include <numpy/arrayscalars.h>

/* ---- Operands ---- */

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
    /* The general way warns of a number that overflows, as NumPy does. */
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

bool glue_element_map(PyObject *key, int ndim, const int64_t *dims, int64_t *map)
{
    bool is_tuple = PyTuple_CheckExact(key);
    if ((is_tuple ? PyTuple_GET_SIZE(key) : 1) != ndim || ndim == 0 || ndim > HG_MAX_RANK)
        return false;
    for (int axis = 0; axis < ndim; axis++, map += 3) {
        int64_t index;
        if (!glue_as_integer(is_tuple ? PyTuple_GET_ITEM(key, axis) : key, &index) ||
            index < -dims[axis] || index >= dims[axis])
            return false;
        map[0] = -1;
        map[1] = index < 0 ? index + dims[axis] : index;
        map[2] = 0;
    }
    return true;
}

/* ---- Types ---- */

static PyObject *field_of_spec(PyObject *var, Py_ssize_t offset)
{
    glue_handle *handle = glue_plain_handle(var);
    PyObject *spec = handle ? glue_spec_of(handle) : NULL;
    if (spec)
        Py_SETREF(spec, Py_XNewRef(*glue_slot(spec, offset)));
    return spec;
}

static PyObject *shape(GLUE_NO_RULE, PyObject *const *args)
{
    return field_of_spec(args[0], glue.shape_offset);
}

static PyObject *dims(GLUE_NO_RULE, PyObject *const *args)
{
    return field_of_spec(args[0], glue.dims_offset);
}

static PyObject *dtype(GLUE_NO_RULE, PyObject *const *args)
{
    return field_of_spec(args[0], glue.dtype_offset);
}

/* ---- Arithmetic ---- */

hg_handle glue_binary(const hg_rule *rule, PyObject *left, PyObject *right)
{
    const glue_handle *x = glue_plain_handle(left), *y = glue_plain_handle(right);
    double number;
    if (x && y)
        return hg_binary(rule, x->var, y->var);
    if (x && glue_as_number(right, hg_type_of(x->var)->dtype, &number))
        return hg_binary_scalar(rule, x->var, number);
    if (y && glue_as_number(left, hg_type_of(y->var)->dtype, &number))
        return hg_scalar_binary(rule, number, y->var);
    return 0;
}

static PyObject *plain_operator(const hg_rule *rule, PyObject *const *args)
{
    return glue_result(glue_binary(rule, args[0], args[1]));
}

static PyObject *reflected_operator(const hg_rule *rule, PyObject *const *args)
{
    return glue_result(glue_binary(rule, args[1], args[0]));
}

static PyObject *unary_operator(const hg_rule *rule, PyObject *const *args)
{
    const glue_handle *x = glue_plain_handle(args[0]);
    return glue_result(x ? hg_unary(rule, x->var) : 0);
}

/* elementwise(rule address, operands) -> a Var, or None to decline */
GLUE_FUNCTION(glue_elementwise)
{
    const hg_rule *rule = PyLong_AsVoidPtr(args[0]);
    Py_ssize_t count = PyTuple_GET_SIZE(args[1]);
    PyObject *const *operands = PySequence_Fast_ITEMS(args[1]);
    PyObject *result = count == 1   ? unary_operator(rule, operands)
                       : count == 2 ? plain_operator(rule, operands)
                                    : NULL;
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

/* ---- Products of vectors and matrices ---- */

/* A reference to `x`, as a matrix of this shape if it is a vector. */
static hg_handle as_matrix(hg_handle x, int64_t rows, int64_t columns)
{
    return hg_type_of(x)->ndim == 2 ? hg_retain(x)
                                    : hg_reshape(glue.reshape, x, 2, (int64_t[]){rows, columns});
}

hg_handle glue_product(const hg_rule *matmul, PyObject *left, PyObject *right)
{
    const glue_handle *x = glue_plain_handle(left), *y = x ? glue_plain_handle(right) : NULL;
    if (!y || hg_mode() & (HG_EAGER | HG_CHECK_FINITE | HG_PROFILED)) /* which see each op built */
        return 0;
    const hg_tensor *a = hg_type_of(x->var), *b = hg_type_of(y->var);
    const hg_kernel *kernel = a->dtype == b->dtype ? matmul->by_dtype[a->dtype] : NULL;
    if (!kernel || a->ndim < 1 || a->ndim > 2 || b->ndim < 1 || b->ndim > 2)
        return 0;
    hg_handle row = as_matrix(x->var, 1, a->size), column = row ? as_matrix(y->var, b->size, 1) : 0;
    hg_handle product = column ? hg_matmul(matmul, kernel, row, column, 0) : 0, result = product;
    if (product && a->ndim + b->ndim < 4) {
        result = hg_reshape(glue.reshape, product, a->ndim + b->ndim - 2, &hg_type_of(product)->size);
        hg_release(product);
    }
    if (row)
        hg_release(row);
    if (column)
        hg_release(column);
    return result;
}

static PyObject *product(const hg_rule *rule, PyObject *const *args)
{
    return glue_result(glue_product(rule, args[0], args[1]));
}

/* ---- Elements ---- */

hg_handle glue_store(hg_handle base, PyObject *value, int ndim, const int64_t *dims,
                     const int64_t *map)
{
    const hg_tensor region = {.dims = (int64_t *)dims, .ndim = ndim, .dtype = hg_type_of(base)->dtype};
    const glue_handle *given = glue_plain_handle(value);
    if (given)
        return glue_same_type(hg_type_of(given->var), &region)
                   ? hg_write(glue.store_pieces, NULL, (hg_handle[]){base, given->var}, 2, map)
                   : 0;
    double number;
    hg_handle constant = ndim == 0 && glue_as_number(value, region.dtype, &number)
                             ? hg_scalar(region.dtype, number)
                             : 0;
    if (!constant)
        return 0;
    hg_handle stored = hg_write(glue.store_pieces, NULL, (hg_handle[]){base, constant}, 2, map);
    hg_release(constant);
    return stored;
}

static PyObject *get_element(GLUE_NO_RULE, PyObject *const *args)
{
    const glue_handle *x = glue_plain_handle(args[0]);
    const hg_tensor *type = x ? hg_type_of(x->var) : NULL;
    int64_t map[3 * HG_MAX_RANK];
    if (!x || !glue_element_map(args[1], type->ndim, type->dims, map))
        return NULL;
    return glue_result(hg_view(glue.view, x->var, 0, NULL, map));
}

/* Whether `Var._become` and aliasing.py would have nothing to do but exchange the handle. */
static bool is_on_its_own(const glue_handle *x)
{
    if (x->is_captured || (x->place && x->place != Py_None) || hg_recording() ||
        hg_mode() & HG_EAGER)
        return false;
    return !hg_has_name(x->var);
}

static PyObject *set_element(GLUE_NO_RULE, PyObject *const *args)
{
    const glue_handle *x = glue_plain_handle(args[0]);
    const hg_tensor *type = x && is_on_its_own(x) ? hg_type_of(x->var) : NULL;
    int64_t map[3 * HG_MAX_RANK];
    if (!type || !glue_element_map(args[1], type->ndim, type->dims, map))
        return NULL;
    bool is_array = x->is_array;
    hg_handle stored = glue_store(x->var, args[2], 0, NULL, map);
    glue_handle *handle = stored ? glue_new_handle(stored, GLUE_HELD) : NULL;
    if (!handle)
        return NULL;
    handle->is_array = is_array;
    Py_SETREF(*glue_slot(args[0], glue.handle_offset), (PyObject *)handle);
    return glue_announce(args[0]) ? Py_NewRef(Py_None) : NULL;
}

const glue_way glue_ways_of_vars[] = {
    {"shape", 1, .serve = shape},
    {"dims", 1, .serve = dims},
    {"dtype", 1, .serve = dtype},
    {"numpy_code", .serve_any = glue_plain_numpy_code},
    {"operator", 2, .serve = plain_operator},
    {"reflected operator", 2, .serve = reflected_operator},
    {"unary operator", 1, .serve = unary_operator},
    {"product", 2, .serve = product},
    {"getitem", 2, .serve = get_element},
    {"setitem", 3, .serve = set_element},
    {0},
};
