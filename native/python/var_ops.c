/* Shortcuts for the smallest ops on Vars: arithmetic, products, and subscripts of integers and
 * slices. If the engine finds a fault, they decline, and the Python function then raises the
 * error. */
#include "taping.h"

/* ---- Arithmetic ---- */

/* Brings an operand up to date if it is a Var. */
static bool prepare(PyObject *operand) { return !glue_as_var(operand) || glue_use(operand); }

/* An operand is a Var, an ndarray or a number. */
static hg_handle build_binary(const hg_rule *rule, PyObject *left, PyObject *right)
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

static hg_handle build_elementwise(const hg_rule *rule, PyObject *const *operands, Py_ssize_t count)
{
    if (count < 1 || count > 2 || !prepare(operands[0]) || !prepare(operands[count - 1]))
        return 0;
    if (count == 2)
        return build_binary(rule, operands[0], operands[1]);
    const glue_handle *x = glue_plain_handle(operands[0]);
    return x ? hg_unary(rule, x->var) : 0;
}

/* elementwise(rule address, operands) -> a Var, or None to decline */
GLUE_FUNCTION(glue_elementwise)
{
    PyObject *result = glue_result(build_elementwise(
        PyLong_AsVoidPtr(args[0]), PySequence_Fast_ITEMS(args[1]), PyTuple_GET_SIZE(args[1])));
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

PyObject *glue_apply_ufunc(const hg_rule *rule, PyObject *const *operands, Py_ssize_t count)
{
    PyObject *result = glue_result(build_elementwise(rule, operands, count));
    if (result && !glue_lay_out_like(result, operands, count))
        Py_CLEAR(result);
    return result;
}

/* Applies an operator. If all operands are Python numbers, the result stands for one too. */
static PyObject *operate(const hg_rule *rule, PyObject *const *operands, Py_ssize_t count)
{
    PyObject *result = glue_apply_ufunc(rule, operands, count);
    if (result && glue_is_number(operands[0]) && glue_is_number(operands[count - 1]))
        glue_set_is_number(result, true);
    return result;
}

static PyObject *plain_operator(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, args, 2);
}

static PyObject *reflected_operator(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, (PyObject *[]){args[1], args[0]}, 2);
}

static PyObject *unary_operator(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, args, 1);
}

/* `x ** 2` */
static PyObject *square(const hg_rule *rule, PyObject *const *args)
{
    double exponent;
    bool is_two = glue_is_number(args[1]) && glue_as_number(args[1], HG_FLOAT64, &exponent) &&
                  exponent == 2 && glue_is_inexact(glue_dtype_of(args[0]));
    return is_two ? operate(rule, args, 1) : NULL;
}

/* `x.sum()`, in a dtype that needs no wider one to add up in. */
static PyObject *sum(const hg_rule *rule, PyObject *const *args)
{
    const glue_handle *x = prepare(args[0]) ? glue_plain_handle(args[0]) : NULL;
    const hg_tensor *type = x ? hg_type_of(x->var) : NULL;
    const hg_kernel *add = x && type->dtype > HG_FLOAT16 ? glue.add->by_dtype[type->dtype] : NULL;
    uint32_t axes = add ? (uint32_t)(((uint64_t)1 << type->ndim) - 1) : 0;
    return add ? glue_result(hg_reduce(rule, add, x->var, axes, false, 0)) : NULL;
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

PyObject *glue_apply_product(const hg_rule *matmul, PyObject *const *operands)
{
    bool is_ready = prepare(operands[0]) && prepare(operands[1]) && !glue_announces_all();
    int32_t common = is_ready ? glue_common_dtype(operands[0], operands[1]) : -1;
    if (common < 0 || !matmul->by_dtype[common])
        return NULL;
    hg_handle x = glue_operand(operands[0], common), y = x ? glue_operand(operands[1], common) : 0;
    hg_handle product = y ? multiply(matmul, x, y) : 0;
    glue_release(x);
    glue_release(y);
    return glue_result(product);
}

/* __array_ufunc__(self, ufunc, "__call__", *operands) */
static PyObject *array_ufunc(PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    bool is_call = count > 3 && !keywords && PyUnicode_Check(args[2]) &&
                   PyUnicode_CompareWithASCIIString(args[2], "__call__") == 0;
    PyObject *address = is_call ? PyDict_GetItemWithError(glue.ufunc_rules, args[1]) : NULL;
    const PyUFuncObject *ufunc = (const PyUFuncObject *)args[1];
    if (!address || ufunc->nin != count - 3)
        return NULL;
    return ufunc->core_enabled ? glue_apply_product(PyLong_AsVoidPtr(address), args + 3)
                               : glue_apply_ufunc(PyLong_AsVoidPtr(address), args + 3, count - 3);
}

/* ---- Writes ---- */

/* Takes over `value`, and returns it in this shape. It declines unless `value` has that shape
 * already, or no axes. */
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

static hg_handle build_store(const placement *place, PyObject *value)
{
    int32_t dtype = hg_type_of(place->base)->dtype, own = glue_dtype_of(value);
    bool needs_no_cast = own == dtype || (own < 0 && !PyArray_Check(value));
    hg_handle given = needs_no_cast ? glue_operand(value, dtype) : 0;
    hg_handle piece = given ? spread_to(given, place->ndim, place->dims) : 0;
    hg_handle stored =
        !piece ? 0
        : place->is_whole
            ? hg_identity(glue.identity, piece, 0)
            : hg_write(glue.store_pieces, NULL, (hg_handle[]){place->base, piece}, 2, place->map);
    glue_release(piece);
    return stored;
}

/* Whether a write has nothing to do but replace a handle, and put the memory's readers out of
 * date. runtime/_array/memory.py says what else there may be. */
static bool is_simple_write(const glue_var *target)
{
    if (hg_recording() || hg_current_mode() & HG_EAGER || !glue_is_array(target))
        return false;
    if (!target->memory)
        return target->handle && !target->handle->is_marked;
    if (!PyArray_ISWRITEABLE(target->layout) || !target->memory->is_direct)
        return false;
    for (const glue_var *reader = target->memory->readers; reader; reader = reader->next_reader)
        if (reader->handle->is_marked || (reader != target && !(hg_current_mode() & HG_FOLLOWING)))
            return false;
    return target->memory->contents->handle && !target->memory->contents->handle->is_marked;
}

/* Takes over `stored`, the new value of all of the target's memory, or 0 to decline. */
static PyObject *finish_write(glue_var *target, hg_handle stored)
{
    bool collecting = PyGC_Disable(); /* no finaliser may write before this is done */
    glue_handle *handle = stored ? glue_new_handle(stored, GLUE_HELD) : NULL;
    if (collecting)
        PyGC_Enable();
    if (!handle)
        return NULL;
    glue_memory *memory = (glue_memory *)Py_XNewRef(target->memory);
    glue_var *holder = memory ? memory->contents : target;
    /* The old values go first, so that a run which the write sets off can overwrite them. */
    Py_SETREF(holder->handle, handle);
    while (memory && memory->readers)
        glue_forget_handle(memory->readers);
    Py_CLEAR(target->earlier);
    bool done = glue_announce((PyObject *)holder);
    Py_XDECREF(memory);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *in_place_operator(const hg_rule *rule, PyObject *const *args)
{
    glue_var *target = glue_as_var(args[0]);
    hg_handle result = target && is_simple_write(target) ? build_elementwise(rule, args, 2) : 0;
    const glue_handle *old = result && is_simple_write(target) ? glue_plain_handle(args[0]) : NULL;
    placement place;
    place.is_whole = true;
    hg_handle stored = 0;
    if (old && glue_same_type(hg_type_of(result), hg_type_of(old->var)) &&
        (!target->memory || glue_place_layout(target->memory, target->layout, &place)))
        stored = place.is_whole ? hg_retain(result)
                                : hg_write(glue.store_pieces, NULL,
                                           (hg_handle[]){place.base, result}, 2, place.map);
    glue_release(result);
    PyObject *written = finish_write(target, stored);
    Py_XDECREF(written);
    return written ? Py_NewRef(target) : NULL;
}

/* ---- Subscripts ---- */

static bool place_key(const glue_var *var, PyObject *key, placement *place, bool *is_view)
{
    if (var->layout)
        return glue_place_key(key, PyArray_NDIM(var->layout),
                              (const int64_t *)PyArray_DIMS(var->layout), place, is_view);
    const hg_tensor *type = var->handle ? hg_type_of(var->handle->var) : NULL;
    return type && glue_place_key(key, type->ndim, type->dims, place, is_view);
}

static PyObject *get_item(GLUE_NO_RULE, PyObject *const *args)
{
    glue_var *x = glue_as_var(args[0]);
    placement place;
    bool is_view;
    if (!x || !glue_is_array(x) || !glue_use(args[0]) || !place_key(x, args[1], &place, &is_view))
        return NULL;
    return is_view ? glue_take_view(x, place.ndim, place.dims, place.map)
                   : glue_result(hg_view(glue.view, x->handle->var, 0, NULL, place.map));
}

/* `x.T` */
static PyObject *transpose(GLUE_NO_RULE, PyObject *const *args)
{
    const glue_var *var = glue_as_var(args[0]),
                   *holder = var && var->memory ? var->memory->contents : var;
    glue_tape *tape = holder && holder->tape ? glue_tape_now() : NULL;
    PyObject *taped = tape ? glue_tape_transpose(tape, args[0]) : NULL;
    if (taped || PyErr_Occurred())
        return taped;
    if (!glue_as_var(args[0]) || !glue_use(args[0]))
        return NULL;
    glue_var *x = glue_as_var(args[0]);
    const hg_tensor *type = hg_type_of(x->handle->var);
    placement place = {.ndim = type->ndim};
    for (int axis = 0; axis < type->ndim; axis++) {
        place.map[3 * axis] = type->ndim - 1 - axis;
        place.map[3 * axis + 2] = 1;
        place.dims[type->ndim - 1 - axis] = type->dims[axis];
    }
    return glue_take_view(x, place.ndim, place.dims, place.map);
}

/* Whether `value` is the very view `part` of `x`, as in the last step of `x[1:] += y`. */
static bool is_same_view(const glue_var *x, PyArrayObject *part, PyObject *value)
{
    const glue_var *other = glue_as_var(value);
    PyArrayObject *own = other && other->memory == x->memory ? other->layout : NULL;
    return own && PyArray_DATA(own) == PyArray_DATA(part) &&
           PyArray_DESCR(own) == PyArray_DESCR(part) && PyArray_SAMESHAPE(own, part) &&
           PyArray_CompareLists(PyArray_STRIDES(own), PyArray_STRIDES(part), PyArray_NDIM(part));
}

static PyObject *set_item(GLUE_NO_RULE, PyObject *const *args)
{
    glue_var *x = glue_as_var(args[0]);
    placement place;
    bool is_view;
    if (!x || !place_key(x, args[1], &place, &is_view))
        return NULL;
    PyArrayObject *part = NULL;
    if (x->memory) {
        if (!(part = (PyArrayObject *)glue_layout_at(x->layout, place.ndim, place.dims, place.map)))
            return NULL;
        if (PyArray_ISWRITEABLE(part) && is_same_view(x, part, args[2])) {
            Py_DECREF(part);
            Py_CLEAR(x->earlier);
            Py_RETURN_NONE;
        }
    }
    const glue_memory *memory = x->memory;
    bool is_placed = is_simple_write(x) && prepare(args[2]) && x->memory == memory &&
                     is_simple_write(x) && (!part || glue_place_layout(memory, part, &place));
    Py_XDECREF(part);
    if (is_placed && !memory)
        place.base = x->handle->var;
    return is_placed ? finish_write(x, build_store(&place, args[2])) : NULL;
}

const glue_way glue_ways_of_vars[] = {
    {"numpy_code", .serve_any = glue_plain_numpy_code},
    {"array_ufunc", .serve_any = array_ufunc},
    {"operator", 2, .serve = plain_operator},
    {"reflected operator", 2, .serve = reflected_operator},
    {"in-place operator", 2, .serve = in_place_operator},
    {"unary operator", 1, .serve = unary_operator},
    {"sum", 1, .serve = sum},
    {"square", 2, .serve = square},
    {"product", 2, .serve = glue_apply_product},
    {"transpose", 1, .serve = transpose},
    {"getitem", 2, .serve = get_item},
    {"setitem", 3, .serve = set_item},
    {0},
};
