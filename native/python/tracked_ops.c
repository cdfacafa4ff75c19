/* Shortcuts for the operators and subscripts of tracked values with floating dtypes. */
#include "tracked.h"

#include <math.h>

tracked_classes tracked;

/* configure_tracked(TrackedArray, TrackedScalar, TrackedNumber, Memory, AdoptedMemory, RealMemory,
 *                   adopted, rules, errstate, raised_errors) */
GLUE_FUNCTION(glue_configure_tracked)
{
    PyTypeObject **types[] = {&tracked.array,  &tracked.scalar,         &tracked.number,
                              &tracked.memory, &tracked.adopted_memory, &tracked.real_memory};
    enum { N_TYPES = sizeof types / sizeof *types };
    for (int i = 0; i < N_TYPES; i++)
        *types[i] = (PyTypeObject *)Py_NewRef(args[i]);
    tracked.adopted = Py_NewRef(args[N_TYPES]);
    tracked.rules = Py_NewRef(args[N_TYPES + 1]);
    tracked.errstate = Py_NewRef(args[N_TYPES + 2]);
    tracked.raised_errors = Py_NewRef(args[N_TYPES + 3]);
    bool done = glue_find_slot(tracked.array, "_var", &tracked.var) &&
                glue_find_slot(tracked.array, "_layout", &tracked.layout) &&
                glue_find_slot(tracked.array, "_memory", &tracked.memory_of_array) &&
                glue_find_slot(tracked.array, "_is_reordered", &tracked.is_reordered) &&
                glue_find_slot(tracked.memory, "var", &tracked.contents) &&
                glue_find_slot(tracked.memory, "_address_in_c_order",
                               &tracked.address_in_c_order) &&
                glue_find_slot(tracked.real_memory, "root", &tracked.root);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* ---- Between tracked values and Vars ---- */

static bool is_array(PyObject *object) { return Py_IS_TYPE(object, tracked.array); }

static bool is_reordered(PyObject *object)
{
    return is_array(object) && *glue_slot(object, tracked.is_reordered) != Py_False;
}

/* The tracked value for the floating result of an op, which is 0 to decline. */
static PyObject *track(hg_handle built, bool is_number)
{
    PyObject *var = glue_result(built), *result = NULL;
    if (var && hg_type_of(built)->ndim > 0) {
        result = new_tracked_array(var, Py_None, Py_None);
    } else if (var) {
        PyTypeObject *type = is_number ? tracked.number : tracked.scalar;
        if ((result = type->tp_alloc(type, 0)))
            *glue_slot(result, tracked.var) = Py_NewRef(var);
    }
    Py_XDECREF(var);
    return result;
}

static hg_handle view_at(const placement *place)
{
    return hg_view(glue.view, place->base, place->ndim, place->dims, place->map);
}

static PyObject *read_array(GLUE_NO_RULE, PyObject *const *args)
{
    placement place;
    if (!is_array(args[0]) || !place_array(args[0], &place))
        return NULL;
    return place.is_whole ? Py_NewRef(*place.contents) : glue_result(view_at(&place));
}

/* The Var of a tracked value. Anything else is itself, for the engine's side to take or decline. */
static PyObject *lower(PyObject *operand)
{
    if (is_array(operand))
        return read_array(NULL, &operand);
    if (is_tracked(operand))
        return Py_XNewRef(*glue_slot(operand, tracked.var));
    if (PyArray_CheckExact(operand) && PyDict_GET_SIZE(tracked.adopted) > 0) {
        PyObject *root = root_of(operand);
        if (!root || adopted_memory_of(root) || PyErr_Occurred()) /* its numbers may be stale */
            return NULL;
    }
    return Py_IS_TYPE(operand, glue.var_type) ? NULL : Py_NewRef(operand);
}

/* ---- Floating-point errors, which runtime/_tracer/float_errors.py raises ---- */

/* Whether np.errstate asks for no exception. NumPy makes a new object for each state, so Python is
 * asked only when that object has changed. */
static bool is_numpy_lenient(void)
{
    static PyObject *last_lenient;
    PyObject *state;
    if (PyContextVar_Get(tracked.errstate, Py_None, &state) < 0)
        return false;
    if (state != last_lenient) {
        PyObject *raised = PyObject_CallNoArgs(tracked.raised_errors);
        if (raised && PyObject_Not(raised) == 1)
            Py_XSETREF(last_lenient, Py_NewRef(state));
        Py_XDECREF(raised);
    }
    bool is_lenient = state == last_lenient;
    Py_DECREF(state);
    return is_lenient;
}

/* Computes a Var that is a single float64. It declines in a trace, which has to record a guard. */
static bool compute_float(PyObject *var, double *value)
{
    const glue_handle *handle = var && !hg_recording() ? glue_plain_handle(var) : NULL;
    if (!handle || hg_flags(handle->var) & HG_TRACED)
        return false;
    const hg_tensor *type = hg_type_of(handle->var);
    PyObject *array = type->dtype == HG_FLOAT64 && !type->ndim ? glue_value(NULL, &var, 1) : NULL;
    if (!array)
        return false;
    *value = *(const double *)PyArray_DATA((PyArrayObject *)array);
    Py_DECREF(array);
    return true;
}

/* The value of a Python float or int, tracked or plain. */
static bool value_of_number(PyObject *number, double *value)
{
    return Py_IS_TYPE(number, tracked.number)
               ? compute_float(*glue_slot(number, tracked.var), value)
               : glue_as_number(number, HG_FLOAT64, value);
}

/* is_surely_finite(var) */
static PyObject *surely_finite(GLUE_NO_RULE, PyObject *const *args)
{
    double value;
    return compute_float(args[0], &value) && isfinite(value) ? Py_NewRef(Py_True) : NULL;
}

/* ---- Operators ---- */

typedef hg_handle (*builder)(const hg_rule *rule, PyObject *left, PyObject *right);

/* A tracked float takes the precision of an operand that is no Python number. This replaces its Var
 * with one of that dtype, and returns false to decline. */
static bool match_precision(PyObject *operand, PyObject **var, PyObject *other, PyObject *other_var)
{
    if (!Py_IS_TYPE(operand, tracked.number))
        return true;
    int32_t dtype = glue_dtype_of(*var), wanted = glue_dtype_of(other_var);
    if (wanted < 0 || wanted == dtype)
        return true;
    if (dtype != HG_FLOAT64 || !glue_is_inexact(wanted) || Py_IS_TYPE(other, tracked.number))
        return false;
    PyObject *cast = glue_result(hg_cast(glue.cast, glue_plain_handle(*var)->var, wanted));
    if (cast)
        Py_SETREF(*var, cast);
    return cast != NULL;
}

static hg_handle build_with(builder build, const hg_rule *rule, PyObject *left, PyObject *right)
{
    if (!is_tracked(left) && !is_tracked(right))
        return 0;
    PyObject *x = lower(left), *y = x ? lower(right) : NULL;
    bool is_plain = y && glue_is_inexact(glue_dtype_of(is_tracked(left) ? x : y)) &&
                    match_precision(left, &x, right, y) && match_precision(right, &y, left, x);
    hg_handle built = is_plain ? build(rule, x, y) : 0;
    Py_XDECREF(x);
    Py_XDECREF(y);
    return built;
}

static bool is_python_number(PyObject *object)
{
    return Py_IS_TYPE(object, tracked.number) || PyFloat_CheckExact(object) ||
           PyLong_CheckExact(object) || PyComplex_CheckExact(object);
}

static PyObject *operate(const hg_rule *rule, PyObject *left, PyObject *right, bool is_ufunc)
{
    if (is_reordered(left) || is_reordered(right))
        return NULL;
    bool is_number = !is_ufunc && is_python_number(left) && is_python_number(right);
    if (!is_number && !is_numpy_lenient())
        return NULL;
    return track(build_with(glue_binary, rule, left, right), is_number);
}

/* `/`, `//` and `%`, for which Python's numbers raise if the divisor is zero. */
static PyObject *divide(const hg_rule *rule, PyObject *left, PyObject *right)
{
    double divisor;
    bool may_raise = is_python_number(left) && is_python_number(right) &&
                     !(value_of_number(right, &divisor) && divisor != 0);
    return may_raise ? NULL : operate(rule, left, right, false);
}

static PyObject *plain_division(const hg_rule *rule, PyObject *const *args)
{
    return divide(rule, args[0], args[1]);
}

static PyObject *reflected_division(const hg_rule *rule, PyObject *const *args)
{
    return divide(rule, args[1], args[0]);
}

static PyObject *plain_operator(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, args[0], args[1], false);
}

static PyObject *reflected_operator(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, args[1], args[0], false);
}

static PyObject *binary_ufunc(const hg_rule *rule, PyObject *const *args)
{
    return operate(rule, args[0], args[1], true);
}

static PyObject *product(const hg_rule *rule, PyObject *const *args)
{
    return is_numpy_lenient() ? track(build_with(glue_product, rule, args[0], args[1]), false)
                              : NULL;
}

/* __array_ufunc__(self, ufunc, method, left, right) */
static PyObject *array_ufunc(GLUE_NO_RULE, PyObject *const *args)
{
    bool is_call =
        PyUnicode_Check(args[2]) && PyUnicode_CompareWithASCIIString(args[2], "__call__") == 0;
    PyObject *address = is_call ? PyDict_GetItemWithError(tracked.rules, args[1]) : NULL;
    if (!address)
        return NULL;
    bool is_product = ((const PyUFuncObject *)args[1])->core_enabled;
    return (is_product ? product : binary_ufunc)(PyLong_AsVoidPtr(address), args + 3);
}

static PyObject *apply_unary(const hg_rule *rule, PyObject *operand, bool is_number)
{
    if (!is_number && !is_numpy_lenient())
        return NULL;
    PyObject *var = is_tracked(operand) && !is_reordered(operand) ? lower(operand) : NULL;
    const glue_handle *x = var ? glue_plain_handle(var) : NULL;
    const hg_kernel *kernel = x ? rule->by_dtype[hg_type_of(x->var)->dtype] : NULL;
    hg_handle built = kernel && glue_is_inexact(kernel->output_dtype) ? hg_unary(rule, x->var) : 0;
    Py_XDECREF(var);
    return track(built, is_number);
}

static PyObject *unary_operator(const hg_rule *rule, PyObject *const *args)
{
    return apply_unary(rule, args[0], is_python_number(args[0]));
}

static PyObject *unary_ufunc(const hg_rule *rule, PyObject *const *args)
{
    return apply_unary(rule, args[0], false);
}

static PyObject *square(const hg_rule *rule, PyObject *const *args)
{
    double base, exponent;
    bool is_two = is_python_number(args[1]) && glue_as_number(args[1], HG_FLOAT64, &exponent) &&
                  exponent == 2;
    if (!is_two)
        return NULL;
    bool may_overflow =
        is_python_number(args[0]) && !(value_of_number(args[0], &base) && isfinite(base * base));
    return may_overflow ? NULL : unary_operator(rule, args);
}

/* ---- Writes ---- */

/* `value` is a Var or a number. It returns None, or NULL to decline. */
static PyObject *write_at(const placement *place, PyObject *value)
{
    if (!place->is_writable || hg_recording()) /* which has to check what is overwritten */
        return NULL;
    if (place->is_whole) {
        const glue_handle *given = glue_plain_handle(value);
        if (!given || !glue_same_type(hg_type_of(given->var), hg_type_of(place->base)))
            return NULL;
        Py_SETREF(*place->contents, Py_NewRef(value));
        Py_RETURN_NONE;
    }
    hg_handle stored = glue_store(place->base, value, place->ndim, place->dims, place->map);
    if (!stored)
        return NULL;
    /* No finaliser may run, and free the slot, between finding it and filling it. */
    bool collecting = PyGC_Disable();
    PyObject *var = glue_new_var(stored, GLUE_HELD);
    if (collecting)
        PyGC_Enable();
    if (!var)
        return NULL;
    /* The old contents go first, so that a run which the write sets off can overwrite them. */
    Py_SETREF(*place->contents, Py_NewRef(var));
    bool done = glue_announce(var);
    Py_DECREF(var);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *write_array(GLUE_NO_RULE, PyObject *const *args)
{
    placement place;
    return is_array(args[0]) && place_array(args[0], &place) ? write_at(&place, args[1]) : NULL;
}

static PyObject *in_place_operator(const hg_rule *rule, PyObject *const *args)
{
    if (hg_recording() || !is_numpy_lenient())
        return NULL;
    PyObject *result = glue_result(build_with(glue_binary, rule, args[0], args[1]));
    PyObject *written = result ? write_array(NULL, (PyObject *[]){args[0], result}) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(written);
    return written ? Py_NewRef(args[0]) : NULL;
}

/* ---- Subscripts ---- */

/* The layout of `array[key]`, if that is a view and `array` has a layout and tracked contents. */
static PyObject *layout_of_part(PyObject *array, PyObject *key)
{
    PyObject *layout = *glue_slot(array, tracked.layout);
    PyObject *memory = *glue_slot(array, tracked.memory_of_array);
    if (!layout || !memory || !PyArray_CheckExact(layout) || !is_basic_key(key) ||
        (Py_IS_TYPE(memory, tracked.real_memory) &&
         !adopted_memory_of(*glue_slot(memory, tracked.root))))
        return NULL;
    PyObject *part = PyObject_GetItem(layout, key);
    if (part && !PyArray_CheckExact(part))
        Py_CLEAR(part);
    else if (!part && PyErr_ExceptionMatches(PyExc_IndexError))
        PyErr_Clear(); /* the general way has its own words for some of these */
    return part;
}

static PyObject *get_item(GLUE_NO_RULE, PyObject *const *args)
{
    PyObject *array = args[0];
    placement place;
    if (!is_array(array))
        return NULL;
    if (place_element(array, args[1], &place))
        return track(view_at(&place), false);
    PyObject *part =
        is_reordered(array) || PyErr_Occurred() ? NULL : layout_of_part(array, args[1]);
    if (part)
        Py_SETREF(part,
                  new_tracked_array(Py_None, *glue_slot(array, tracked.memory_of_array), part));
    return part;
}

/* As in the last step of `x[1:] += y`. */
static bool is_same_view(PyArrayObject *part, PyObject *value)
{
    PyArrayObject *other =
        is_array(value) ? (PyArrayObject *)*glue_slot(value, tracked.layout) : NULL;
    return other && PyArray_CheckExact(other) && PyArray_DATA(other) == PyArray_DATA(part) &&
           PyArray_DESCR(other) == PyArray_DESCR(part) && PyArray_SAMESHAPE(other, part) &&
           PyArray_CompareLists(PyArray_STRIDES(other), PyArray_STRIDES(part), PyArray_NDIM(part));
}

static PyObject *set_part(PyObject *array, PyObject *part, PyObject *value)
{
    if (is_same_view((PyArrayObject *)part, value))
        Py_RETURN_NONE;
    placement place;
    PyObject *new = lower(value);
    PyObject *written = new && place_view(array, part, &place) ? write_at(&place, new) : NULL;
    Py_XDECREF(new);
    return written;
}

static PyObject *set_item(GLUE_NO_RULE, PyObject *const *args)
{
    PyObject *array = args[0], *key = args[1], *value = args[2];
    placement place;
    if (!is_array(array))
        return NULL;
    if (!is_array(value) && place_element(array, key, &place)) {
        PyObject *element = lower(value); /* of a scalar, which runs no code */
        PyObject *written = element ? write_at(&place, element) : NULL;
        Py_XDECREF(element);
        return written;
    }
    PyObject *part = PyErr_Occurred() ? NULL : layout_of_part(array, key);
    PyObject *written = part ? set_part(array, part, value) : NULL;
    Py_XDECREF(part);
    return written;
}

const glue_way glue_ways_of_tracked[] = {
    {"tracked operator", 2, .serve = plain_operator},
    {"tracked reflected operator", 2, .serve = reflected_operator},
    {"tracked division", 2, .serve = plain_division},
    {"tracked reflected division", 2, .serve = reflected_division},
    {"is_surely_finite", 1, .serve = surely_finite},
    {"tracked in-place operator", 2, .serve = in_place_operator},
    {"tracked unary operator", 1, .serve = unary_operator},
    {"tracked ufunc", 1, .serve = unary_ufunc},
    {"tracked binary ufunc", 2, .serve = binary_ufunc},
    {"tracked array_ufunc", 5, .serve = array_ufunc},
    {"tracked product", 2, .serve = product},
    {"tracked square", 2, .serve = square},
    {"tracked read", 1, .serve = read_array},
    {"tracked write", 2, .serve = write_array},
    {"tracked getitem", 2, .serve = get_item},
    {"tracked setitem", 3, .serve = set_item},
    {0},
};
