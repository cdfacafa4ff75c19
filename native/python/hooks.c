/* Shortcuts for the hooks that run before each operator, subscript and attribute of followed
 * code. They serve the operands on which Python does the right thing by itself. */
#include "taping.h"

#include <math.h>

/* ---- Operands ---- */

bool glue_is_real_array(PyObject *object)
{
    return PyArray_CheckExact(object) && PyArray_TYPE((PyArrayObject *)object) < NPY_OBJECT &&
           !glue_may_be_adopted(object);
}

static bool is_real(PyObject *object)
{
    return glue_is_real_number(object) || glue_is_real_array(object);
}

/* Only floating Vars are served here. Python turns results of other dtypes, which have no gradient,
 * into real arrays. */
static bool is_floating_var(PyObject *object)
{
    const glue_var *var = glue_as_var(object);
    return var && glue_is_inexact(glue_dtype_of_var(var));
}

/* NumPy makes a new object for each error state, so Python is asked only when that object has
 * changed. */
bool glue_is_numpy_lenient(void)
{
    static PyObject *last_lenient;
    PyObject *state;
    if (!PyContextVar_CheckExact(glue.errstate) ||
        PyContextVar_Get(glue.errstate, Py_None, &state) < 0)
        return false;
    if (state != last_lenient) {
        PyObject *raised = PyObject_CallNoArgs(glue.raised_errors);
        if (raised && PyObject_Not(raised) == 1)
            Py_XSETREF(last_lenient, Py_NewRef(state));
        Py_XDECREF(raised);
    }
    bool is_lenient = state == last_lenient;
    Py_DECREF(state);
    return is_lenient;
}

/* A Var's op never raises under np.errstate, so a strict state is left to Python. */
bool glue_are_usual(PyObject *const *operands, Py_ssize_t count)
{
    bool has_var = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        bool is_var = is_floating_var(operands[i]);
        if (!is_var && !is_real(operands[i]))
            return false;
        has_var |= is_var;
    }
    return has_var && glue_is_numpy_lenient();
}

/* Gets the value of a real number or of a float64 Var without axes, and computes the Var if needed.
 * It declines in a trace, where reading a value needs a guard. */
static bool value_of(PyObject *number, double *value)
{
    if (!glue_as_var(number))
        return glue_as_number(number, HG_FLOAT64, value);
    const glue_handle *handle = hg_recording() ? NULL : glue_plain_handle(number);
    if (!handle || hg_flags(handle->var) & HG_TRACED)
        return false;
    const hg_tensor *type = hg_type_of(handle->var);
    PyObject *array =
        type->dtype == HG_FLOAT64 && !type->ndim ? glue_value(NULL, &number, 1) : NULL;
    if (array)
        *value = *(const double *)PyArray_DATA((PyArrayObject *)array);
    Py_XDECREF(array);
    return array != NULL;
}

/* is_surely_finite(var) */
static PyObject *surely_finite(GLUE_NO_RULE, PyObject *const *args)
{
    double value;
    return value_of(args[0], &value) && isfinite(value) ? Py_NewRef(Py_True) : NULL;
}

/* known_float(var) */
static PyObject *known_float(GLUE_NO_RULE, PyObject *const *args)
{
    const glue_handle *handle = glue_as_var(args[0]) ? glue_plain_handle(args[0]) : NULL;
    double value;
    bool is_known = handle && !(hg_flags(handle->var) & HG_TAINTED) && value_of(args[0], &value);
    return is_known ? PyFloat_FromDouble(value) : NULL;
}

/* The Var that stands for an adopted array, or NULL to decline. */
static PyObject *lift(PyObject *object)
{
    bool is_plain = PyArray_CheckExact(object) || Py_IS_TYPE(object, glue.adopted_type);
    glue_memory *memory = is_plain ? glue_adopter_of(object) : NULL;
    PyArrayObject *array = (PyArrayObject *)object;
    if (!memory ||
        glue_dtype_code((PyObject *)PyArray_DESCR(array)) != glue_dtype_of_var(memory->contents))
        return NULL;
    return glue_var_within(memory, array);
}

static PyObject *current(GLUE_NO_RULE, PyObject *const *args)
{
    bool is_stale = PyArray_CheckExact(args[0]) && glue_may_be_adopted(args[0]);
    return is_stale ? lift(args[0]) : Py_NewRef(args[0]);
}

/* ---- Operators ---- */

static PyObject *left_operand(GLUE_NO_RULE, PyObject *const *args)
{
    PyObject *left = args[0], *right = args[1];
    if (!glue_are_usual(args, 2))
        return is_real(left) && is_real(right) ? Py_NewRef(left) : NULL;
    /* In `np.float64(2) * var`, NumPy would reach the Var through `__array_ufunc__`, which is slow.
     * If the dtypes agree, a Python float gives the same result, and leaves the operator to the Var
     * at once. */
    double value;
    bool is_numpys =
        Py_IS_TYPE(left, &PyDoubleArrType_Type) || Py_IS_TYPE(left, &PyFloatArrType_Type);
    if (is_numpys && !glue_is_number(right) &&
        glue_as_number(left, glue_dtype_of(right), &value))
        return PyFloat_FromDouble(value);
    return Py_NewRef(left);
}

static bool are_numbers_with_var(PyObject *const *args)
{
    return glue_is_number(args[0]) && glue_is_number(args[1]) &&
           (glue_as_var(args[0]) || glue_as_var(args[1]));
}

/* Python's numbers raise if the divisor is zero. */
static PyObject *left_of_division(const hg_rule *rule, PyObject *const *args)
{
    double divisor;
    bool may_raise = are_numbers_with_var(args) && !(value_of(args[1], &divisor) && divisor != 0);
    return may_raise ? NULL : left_operand(rule, args);
}

/* A power of Python's numbers may raise OverflowError or be complex. Only a finite square is served
 * here. */
static PyObject *left_of_power(const hg_rule *rule, PyObject *const *args)
{
    double base, exponent;
    bool may_raise = are_numbers_with_var(args) &&
                     !(glue_as_number(args[1], HG_FLOAT64, &exponent) && exponent == 2 &&
                       value_of(args[0], &base) && isfinite(base * base));
    return may_raise ? NULL : left_operand(rule, args);
}

/* A comparison that gives one truth value is left to Python, which makes it a real bool. */
static PyObject *left_of_comparison(GLUE_NO_RULE, PyObject *const *args)
{
    const glue_var *left = glue_as_var(args[0]);
    bool gives_array = left && glue_rank_of_var(left) > 0 && glue_are_usual(args, 2);
    return gives_array || (is_real(args[0]) && is_real(args[1])) ? Py_NewRef(args[0]) : NULL;
}

static PyObject *only_operand(GLUE_NO_RULE, PyObject *const *args)
{
    return is_real(args[0]) || is_floating_var(args[0]) ? Py_NewRef(args[0]) : NULL;
}

static PyObject *left_of_is(GLUE_NO_RULE, PyObject *const *args)
{
    bool has_var = glue_as_var(args[0]) || glue_as_var(args[1]);
    return args[1] == Py_None || !has_var ? Py_NewRef(args[0]) : NULL;
}

/* ---- Subscripts ---- */

bool glue_is_real_key(PyObject *key)
{
    if (PySlice_Check(key)) {
        const PySliceObject *slice = (const PySliceObject *)key;
        return glue_is_real_key(slice->start) && glue_is_real_key(slice->stop) &&
               glue_is_real_key(slice->step);
    }
    bool is_plain = key == Py_None || key == Py_Ellipsis || PyTuple_CheckExact(key) || is_real(key);
    for (Py_ssize_t i = 0; PyTuple_CheckExact(key) && is_plain && i < PyTuple_GET_SIZE(key); i++)
        is_plain = !PyTuple_CheckExact(PyTuple_GET_ITEM(key, i)) &&
                   glue_is_real_key(PyTuple_GET_ITEM(key, i));
    return is_plain;
}

static PyObject *container(GLUE_NO_RULE, PyObject *const *args)
{
    if (PyList_CheckExact(args[0]) || PyTuple_CheckExact(args[0]))
        return glue_as_var(args[1]) ? NULL : Py_NewRef(args[0]);
    if (!glue_is_real_key(args[1]))
        return NULL;
    if (is_floating_var(args[0]) || glue_is_real_array(args[0]) ||
        (Py_IS_TYPE(args[0], glue.deque_type) && PyLong_CheckExact(args[1])))
        return Py_NewRef(args[0]);
    return PyArray_Check(args[0]) && PyArray_ISFLOAT((PyArrayObject *)args[0]) ? lift(args[0])
                                                                               : NULL;
}

/* False only if the value holds no Var that is to become a plain value after the call. See
 * runtime/_tracer/stored_numbers.py. */
static bool may_need_settling(PyObject *value, int depth)
{
    if (glue_as_var(value))
        return glue_as_var(value)->is_number || PyDict_GET_SIZE(glue.storing_calls);
    if ((glue_live_numbers == 0 && !PyDict_GET_SIZE(glue.storing_calls)) || is_real(value) ||
        value == Py_None || PyUnicode_CheckExact(value))
        return false;
    bool may = depth == 0 || !(PyTuple_CheckExact(value) || PyList_CheckExact(value));
    for (Py_ssize_t i = 0; !may && i < PySequence_Fast_GET_SIZE(value); i++)
        may = may_need_settling(PySequence_Fast_GET_ITEM(value, i), depth - 1);
    return may;
}

bool glue_note_stored(PyObject *holder, PyObject *value)
{
    if (!may_need_settling(value, 2))
        return true;
    PyObject *id = PyLong_FromVoidPtr(holder);
    PyObject *done = !id ? NULL
                     : PyDict_GetItem(glue.number_holders, id)
                         ? Py_NewRef(Py_None)
                         : glue_call_unobserved(glue.note_number, (PyObject *[]){holder, value}, 2);
    Py_XDECREF(id);
    Py_XDECREF(done);
    return done != NULL;
}

static PyObject *iterable(GLUE_NO_RULE, PyObject *const *args)
{
    PyTypeObject *type = Py_TYPE(args[0]);
    if (type->tp_iter == PyTuple_Type.tp_iter || PyDictViewSet_Check(args[0]) ||
        PyDictValues_Check(args[0]) || type == glue.deque_type ||
        (type->tp_iternext && PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)))
        return Py_NewRef(args[0]);
    glue_tape *tape = glue_as_var(args[0]) || PyArray_Check(args[0]) ? glue_tape_now() : NULL;
    return tape ? glue_tape_rows(tape, args[0]) : NULL;
}

/* target(subject, key, value) */
static PyObject *target(const hg_rule *rule, PyObject *const *args)
{
    PyObject *subject = args[0], *value = args[2];
    const bool is_sequence = PyList_CheckExact(subject) || Py_IS_TYPE(subject, glue.deque_type);
    if (glue_is_plain_dict(subject) || (is_sequence && !PySlice_Check(args[1])))
        return glue_note_stored(subject, value) ? Py_NewRef(subject) : NULL;
    bool is_plain = is_real(value) || (is_floating_var(value) && !glue_is_real_array(subject));
    return is_plain ? container(rule, args) : NULL;
}

/* ---- Attributes ---- */

/* Whether looking up this attribute on an object of the type runs no Python code. */
static bool is_plain_attribute(PyTypeObject *type, PyObject *name)
{
    PyObject *found = _PyType_Lookup(type, name);
    if (!found || PyFunction_Check(found) || Py_IS_TYPE(found, &PyMemberDescr_Type) ||
        !Py_TYPE(found)->tp_descr_get)
        return true;
    PyObject *get = _PyType_Lookup(Py_TYPE(found), glue.get_name);
    return get && Py_IS_TYPE(get, &PyWrapperDescr_Type) &&
           !_PyType_Lookup(Py_TYPE(found), glue.fget_name) && /* as any property has */
           PyUnicode_READ_CHAR(name, 0) != '_'; /* such as `__class__` */
}

/* Whether Python must see the attributes of this type's objects: a rule may check them, or the
 * objects are NumPy's. */
static bool is_checked(PyTypeObject *type)
{
    enum { ON_ATTRIBUTE = 3 }; /* a field of a CallRule */
    if (Py_TYPE(type)->tp_hash != PyType_Type.tp_hash)
        return true;
    PyObject *rule = PyDict_GetItem(glue.calls, (PyObject *)type);
    return (rule && PyTuple_GET_ITEM(rule, ON_ATTRIBUTE) != Py_None) ||
           PyType_IsSubtype(type, &PyArray_Type) || PyType_IsSubtype(type, &PyGenericArrType_Type);
}

static PyObject *owner(GLUE_NO_RULE, PyObject *const *args)
{
    PyTypeObject *type = Py_TYPE(args[0]);
    if (type == glue.var_type) /* `__class__` is left to Python */
        return PyUnicode_READ_CHAR(args[1], 0) == '_' ? NULL : Py_NewRef(args[0]);
    if (is_real(args[0]))
        return _PyType_Lookup(type, args[1]) ? Py_NewRef(args[0]) : NULL;
    if (type == glue.adopted_type || type == &PyArray_Type)
        return PyUnicode_READ_CHAR(args[1], 0) == '_' ? NULL : lift(args[0]);
    if (type->tp_getattro != PyObject_GenericGetAttr || is_checked(type))
        return NULL;
    if (is_plain_attribute(type, args[1]))
        return Py_NewRef(args[0]);
    PyObject *found = _PyType_Lookup(type, args[1]);
    return Py_IS_TYPE(found, &PyProperty_Type) ? glue_getter_of(args[0], found) : NULL;
}

/* attribute_target(subject, value, name) */
static PyObject *attribute_target(GLUE_NO_RULE, PyObject *const *args)
{
    PyTypeObject *type = Py_TYPE(args[0]);
    if (type->tp_setattro != PyObject_GenericSetAttr || type == glue.var_type || is_checked(type) ||
        !is_plain_attribute(type, args[2]))
        return NULL;
    const PyObject *found = _PyType_Lookup(type, args[2]);
    if (found && Py_TYPE(found)->tp_descr_set && !Py_IS_TYPE(found, &PyMemberDescr_Type))
        return NULL;
    if (!type->tp_dictoffset || !may_need_settling(args[1], 2))
        return Py_NewRef(args[0]);
    PyObject *own = PyObject_GenericGetDict(args[0], NULL);
    const bool done = own && glue_note_stored(own, args[1]);
    Py_XDECREF(own);
    return done ? Py_NewRef(args[0]) : NULL;
}

/* ---- Ufuncs ---- */

static PyObject *followed_ufunc(const hg_rule *rule, PyObject *const *args, Py_ssize_t count)
{
    if (!glue_are_usual(args, count))
        return NULL;
    int32_t dtype = count == 1 ? glue_dtype_of(args[0]) : glue_common_dtype(args[0], args[1]);
    const hg_kernel *kernel = dtype < 0 ? NULL : rule->by_dtype[dtype];
    return kernel && glue_is_inexact(kernel->output_dtype) ? glue_apply_ufunc(rule, args, count)
                                                           : NULL;
}

static PyObject *unary_ufunc(const hg_rule *rule, PyObject *const *args)
{
    return followed_ufunc(rule, args, 1);
}

static PyObject *binary_ufunc(const hg_rule *rule, PyObject *const *args)
{
    return followed_ufunc(rule, args, 2);
}

static PyObject *product(const hg_rule *rule, PyObject *const *args)
{
    return glue_are_usual(args, 2) ? glue_apply_product(rule, args) : NULL;
}

static PyObject *class_attribute(GLUE_NO_RULE, PyObject *const *args)
{
    return glue_class_attribute(NULL, args, 2);
}

/* For a hook that only the journal needs. */
static PyObject *first_argument(PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords __attribute__((unused)))
{
    return count ? Py_NewRef(args[0]) : NULL;
}

/* For a hook whose only fast path is its `plain_types`. */
static PyObject *decline(GLUE_NO_RULE, PyObject *const *args __attribute__((unused)))
{
    return NULL;
}

const glue_way glue_ways_of_hooks[] = {
    {"hook", 0, .serve = decline},
    {"replaced", -1, .serve = decline}, /* so that `callee` looks no further */
    {"first argument", .serve_any = first_argument},
    {"class_attribute", 2, .serve = class_attribute},
    {"current", 1, .serve = current},
    {"left_operand", 2, .serve = left_operand},
    {"left_of_division", 2, .serve = left_of_division},
    {"left_of_power", 2, .serve = left_of_power},
    {"left_of_comparison", 2, .serve = left_of_comparison},
    {"left_of_is", 2, .serve = left_of_is},
    {"only_operand", 1, .serve = only_operand},
    {"container", 2, .serve = container},
    {"target", 3, .serve = target},
    {"iterable", 1, .serve = iterable},
    {"attribute_target", 3, .serve = attribute_target},
    {"owner", 2, .serve = owner},
    {"is_surely_finite", 1, .serve = surely_finite},
    {"known_float", 1, .serve = known_float},
    {"followed ufunc 1", 1, .serve = unary_ufunc, .serve_first = glue_library_call},
    {"followed ufunc 2", 2, .serve = binary_ufunc, .serve_first = glue_library_call},
    {"followed product", 2, .serve = product, .serve_first = glue_library_call},
    {0},
};
