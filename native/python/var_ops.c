/* Shortcuts for the smallest ops on Vars: arithmetic, products, and reading or writing one element.
 * If the engine finds a fault, they decline, and the general way then raises it. */
#include "glue.h"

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
    if (x && y && hg_type_of(x->var)->dtype == hg_type_of(y->var)->dtype)
        return hg_binary(rule, x->var, y->var);
    if (x && glue_as_number(right, hg_type_of(x->var)->dtype, &number))
        return hg_binary_scalar(rule, x->var, number);
    if (y && glue_as_number(left, hg_type_of(y->var)->dtype, &number))
        return hg_scalar_binary(rule, number, y->var);
    int32_t common = x || y ? glue_common_dtype(left, right) : -1;
    if (common < 0 || !rule->by_dtype[common])
        return 0;
    hg_handle a = glue_operand(left, common), b = a ? glue_operand(right, common) : 0;
    hg_handle built = b ? hg_binary(rule, a, b) : 0;
    glue_release(a);
    glue_release(b);
    return built;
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

static hg_handle multiply(const hg_rule *matmul, hg_handle x, hg_handle y)
{
    const hg_tensor *a = hg_type_of(x), *b = hg_type_of(y);
    if (a->ndim < 1 || a->ndim > 2 || b->ndim < 1 || b->ndim > 2)
        return 0;
    hg_handle row = as_matrix(x, 1, a->size), column = row ? as_matrix(y, b->size, 1) : 0;
    hg_handle product = column ? hg_matmul(matmul, matmul->by_dtype[a->dtype], row, column, 0) : 0;
    glue_release(row);
    glue_release(column);
    if (!product || (a->ndim == 2 && b->ndim == 2))
        return product;
    int ndim = a->ndim == 1 && b->ndim == 1 ? 0 : 1;
    hg_handle result = hg_reshape(glue.reshape, product, ndim, &hg_type_of(product)->size);
    hg_release(product);
    return result;
}

hg_handle glue_product(const hg_rule *matmul, PyObject *left, PyObject *right)
{
    int32_t common = glue_common_dtype(left, right);
    if (common < 0 || !matmul->by_dtype[common] || glue_announces_all())
        return 0;
    hg_handle x = glue_operand(left, common), y = x ? glue_operand(right, common) : 0;
    hg_handle product = y ? multiply(matmul, x, y) : 0;
    glue_release(x);
    glue_release(y);
    return product;
}

static PyObject *product(const hg_rule *rule, PyObject *const *args)
{
    return glue_result(glue_product(rule, args[0], args[1]));
}

/* ---- Elements ---- */

/* Takes over `value`, and gives it in this shape if it has that or none. */
static hg_handle spread_to(hg_handle value, int ndim, const int64_t *dims)
{
    const hg_tensor *type = hg_type_of(value);
    if (glue_has_shape(type, ndim, dims))
        return value;
    bool may_spread = type->ndim == 0 && !glue_announces_all();
    hg_handle spread = may_spread ? hg_view(glue.view, value, ndim, dims, NULL) : 0;
    hg_release(value);
    return spread;
}

hg_handle glue_store(hg_handle base, PyObject *value, int ndim, const int64_t *dims,
                     const int64_t *map)
{
    int32_t dtype = hg_type_of(base)->dtype, own = glue_dtype_of(value);
    bool needs_no_cast = own == dtype || (own < 0 && !PyArray_Check(value));
    hg_handle given = needs_no_cast ? glue_operand(value, dtype) : 0;
    hg_handle piece = given ? spread_to(given, ndim, dims) : 0;
    hg_handle stored =
        piece ? hg_write(glue.store_pieces, NULL, (hg_handle[]){base, piece}, 2, map) : 0;
    glue_release(piece);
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
