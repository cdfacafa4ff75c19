/* Shortcuts for the functions that followed code calls at every step of a loop. If no argument
 * holds a Var, each calls its `plain` function at once. Otherwise it tries the tape. */
#include "taping.h"

#define CALL(name)                                                                                 \
    static PyObject *name(glue_shortcut *self __attribute__((unused)), PyObject *const *args,      \
                          size_t flagged_count, PyObject *keywords)

/* Whether the object surely leads to no Var, within `depth` levels of lists and tuples. */
static bool is_real_argument(PyObject *object, int depth)
{
    if (glue_is_real_number(object) || object == Py_None || glue_is_real_array(object) ||
        PyArray_DescrCheck(object) || PyType_CheckExact(object))
        return true;
    if (PyUnicode_CheckExact(object))
        return !PyDict_GET_SIZE(glue.written_numbers); /* or else it may hold one's digits */
    bool is_real = (PyList_CheckExact(object) || PyTuple_CheckExact(object)) && depth > 0;
    for (Py_ssize_t i = 0; is_real && i < PySequence_Fast_GET_SIZE(object); i++)
        is_real = is_real_argument(PySequence_Fast_GET_ITEM(object, i), depth - 1);
    return is_real;
}

static bool are_real(PyObject *const *args, size_t flagged_count, PyObject *keywords)
{
    Py_ssize_t count =
        PyVectorcall_NARGS(flagged_count) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    while (count > 0 && is_real_argument(args[count - 1], 2))
        count--;
    return count == 0;
}

static bool are_real_numbers(PyObject *const *args, Py_ssize_t count)
{
    while (count > 0 && glue_is_real_number(args[count - 1]))
        count--;
    return count == 0;
}

/* Returns `result` if there is one. Otherwise it tries the call as a form on the tape (forms.c). */
static PyObject *by_form(glue_tape *tape, PyObject *result, glue_shortcut *self,
                         PyObject *const *args, size_t flagged_count, PyObject *keywords)
{
    const bool is_settled =
        result || !tape || PyErr_Occurred() || hg_current_mode() & HG_JOURNALING;
    return is_settled ? result
                      : glue_tape_call(tape, (PyObject *)self, args,
                                       PyVectorcall_NARGS(flagged_count), keywords);
}

/* ---- NumPy and SciPy ---- */

/* What a library's function does when it gets only operands and no options. These mirror
 * `Operation` in runtime/_tracer/spellings.py. */
enum {
    ANYTHING,
    ELEMENTWISE,
    STACKS,
    SUMS,
    MULTIPLIES_VECTORS,
    STACKS_VECTORS,
    JOINS_VECTORS,
    APPENDS,
    TAKES_SIGN /* of its last operand, and is elementwise */
};

static PyObject *append_on_tape(glue_tape *tape, PyObject *const *args)
{
    PyObject *parts = PyTuple_Pack(2, args[0], args[1]),
             *result = parts ? glue_tape_join(tape, parts, 0) : NULL;
    Py_XDECREF(parts);
    return result;
}

PyObject *glue_library_call(glue_shortcut *self, PyObject *const *args, size_t flagged_count,
                            PyObject *keywords)
{
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (self->plain && are_real(args, flagged_count, keywords))
        return PyObject_Vectorcall(self->plain, args, flagged_count, keywords);
    glue_tape *tape = glue_tape_now();
    PyObject *result = NULL;
    const int operation = tape && !keywords ? self->operation : ANYTHING;
    if (operation == TAKES_SIGN && count > 0 && !glue_tape_watches_sign(tape, args[count - 1]))
        return NULL;
    if ((operation == ELEMENTWISE || operation == TAKES_SIGN) &&
        count == ((PyUFuncObject *)self->plain)->nin)
        result = glue_tape_elementwise(tape, self->rule, GLUE_BY_KERNEL, args, count);
    else if ((operation == STACKS || operation == STACKS_VECTORS) && count == 1)
        result = glue_tape_stack(tape, args[0], operation == STACKS ? 0 : 2);
    else if (operation == JOINS_VECTORS && count == 1)
        result = glue_tape_join(tape, args[0], 1);
    else if (operation == APPENDS && count == 2)
        result = append_on_tape(tape, args);
    else if (operation == SUMS && count == 1)
        result = glue_tape_sum(tape, args[0]);
    else if (operation == MULTIPLIES_VECTORS && count == 2)
        result = glue_tape_dot(tape, args);
    return by_form(tape, result, self, args, flagged_count, keywords);
}

/* The getter of an attribute of Vars, such as `real`. */
CALL(attribute)
{
    const glue_var *var = glue_as_var(args[0]);
    return by_form(var && var->tape && !var->is_array ? glue_tape_now() : NULL, NULL, self, args,
                   flagged_count, keywords);
}

/* ---- Code without hooks: (function, *args, **kwargs) ---- */

CALL(of_compiled_code)
{
    const size_t count = (size_t)PyVectorcall_NARGS(flagged_count) - 1;
    const bool is_plain = !hg_recording() && !PyDict_GET_SIZE(glue.given_values) &&
                          !PyDict_GET_SIZE(glue.adopted) && are_real(args + 1, count, keywords);
    return is_plain ? PyObject_Vectorcall(args[0], args + 1, count, keywords) : NULL;
}

CALL(of_standard_code)
{
    const size_t count = (size_t)PyVectorcall_NARGS(flagged_count) - 1;
    size_t last = count + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0);
    while (last > 0 && !(PyArray_Check(args[last]) && glue_may_be_adopted(args[last])))
        last--;
    return last == 0 ? PyObject_Vectorcall(args[0], args + 1, count, keywords) : NULL;
}

/* A method of a list, a dict or a deque, that keeps its arguments. */
CALL(storing)
{
    const size_t count = (size_t)PyVectorcall_NARGS(flagged_count) - 1;
    bool is_noted = !keywords;
    for (size_t i = 1; is_noted && i <= count; i++)
        is_noted = glue_note_stored(PyCFunction_GET_SELF(args[0]), args[i]);
    return is_noted ? PyObject_Vectorcall(args[0], args + 1, count, NULL) : NULL;
}

/* ---- Python's own ---- */

/* For the functions of `math`. One without a rule runs on the tape if it has a nonzero `operation`,
 * which then says that it returns no float. */
CALL(function_of_numbers)
{
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (!keywords && are_real_numbers(args, count))
        return PyObject_Vectorcall(self->plain, args, flagged_count, NULL);
    glue_tape *tape = glue_tape_now();
    const bool is_direct = tape && !keywords && (self->rule || self->operation);
    const bool takes_sign = is_direct && self->operation == TAKES_SIGN && count > 0;
    if (takes_sign && !glue_tape_watches_sign(tape, args[count - 1]))
        return NULL;
    PyObject *result =
        is_direct ? glue_tape_math(tape, self->rule, self->plain, args, count) : NULL;
    return by_form(tape, result, self, args, flagged_count, keywords);
}

CALL(to_float)
{
    if (PyVectorcall_NARGS(flagged_count) != 1 || keywords)
        return NULL;
    glue_tape *tape = glue_tape_now();
    return glue_is_real_number(args[0]) ? PyObject_CallOneArg(self->plain, args[0])
           : tape                       ? glue_tape_float(tape, args[0])
                                        : NULL;
}

CALL(absolute)
{
    if (PyVectorcall_NARGS(flagged_count) != 1 || keywords)
        return NULL;
    if (glue_is_real_number(args[0]))
        return PyNumber_Absolute(args[0]);
    glue_tape *tape = glue_as_var(args[0]) ? glue_tape_now() : NULL;
    PyObject *result =
        tape ? glue_tape_elementwise(tape, self->rule, GLUE_ABSOLUTE, args, 1) : NULL;
    return by_form(tape, result, self, args, flagged_count, NULL);
}

static bool is_plain_iterable(PyObject *object)
{
    return PyList_CheckExact(object) || PyTuple_CheckExact(object) || PyRange_Check(object) ||
           PyGen_CheckExact(object) || PyDict_CheckExact(object) || PyDictViewSet_Check(object) ||
           PyDictValues_Check(object);
}

/* A list of the items for which `min` or `max` is called, if they come from a generator, a dict or
 * the like, or from a short array. NULL for anything else, such as a long array, which
 * runtime/_rules/python/comparing.py reduces with array ops. */
static PyObject *list_for_extreme(PyObject *subject)
{
    enum { LONGEST_ARRAY = 256 };
    if (is_plain_iterable(subject) || Py_IS_TYPE(subject, &PyMap_Type))
        return PySequence_List(subject);
    glue_tape *tape = glue_tape_now();
    PyObject *rows = tape ? glue_tape_rows(tape, subject) : NULL;
    const bool is_short = rows && PyObject_Length(subject) <= LONGEST_ARRAY;
    PyObject *items = is_short && !PyErr_Occurred() ? PySequence_List(rows) : NULL;
    Py_XDECREF(rows);
    return items;
}

/* `min` and `max`, whose `operation` is their comparison. */
CALL(extreme)
{
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    const bool is_listed =
        count == 1 && (PyList_CheckExact(args[0]) || PyTuple_CheckExact(args[0]));
    if (keywords || count == 0)
        return NULL;
    if (count == 1 && !is_listed) {
        PyObject *items = list_for_extreme(args[0]);
        PyObject *result = items ? PyObject_CallOneArg((PyObject *)self, items) : NULL;
        Py_XDECREF(items);
        return result;
    }
    if (is_listed
            ? are_real_numbers(PySequence_Fast_ITEMS(args[0]), PySequence_Fast_GET_SIZE(args[0]))
            : are_real_numbers(args, count))
        return PyObject_Vectorcall(self->plain, args, flagged_count, NULL);
    glue_tape *tape = glue_tape_now();
    if (!tape || !is_listed)
        return tape ? glue_tape_extreme(tape, self->operation, args, count) : NULL;
    PyObject *items = PySequence_Tuple(args[0]);
    PyObject *result = items
                           ? glue_tape_extreme(tape, self->operation, PySequence_Fast_ITEMS(items),
                                               PyTuple_GET_SIZE(items))
                           : NULL;
    Py_XDECREF(items);
    return result;
}

/* For `zip` and the other builtins that only iterate over their arguments. */
CALL(iterating)
{
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *given[GLUE_FEW];
    Py_ssize_t n_given = 0;
    for (glue_tape *tape = glue_tape_now(); !keywords && n_given < count && n_given < GLUE_FEW;
         n_given++) {
        PyObject *arg = args[n_given];
        const bool is_plain = is_plain_iterable(arg) || PyLong_CheckExact(arg);
        if (!(given[n_given] = is_plain ? Py_NewRef(arg) : tape ? glue_tape_rows(tape, arg) : NULL))
            break;
    }
    PyObject *result = n_given == count && !keywords
                           ? PyObject_Vectorcall(self->plain, given, (size_t)count, NULL)
                           : NULL;
    while (n_given > 0)
        Py_DECREF(given[--n_given]);
    return result;
}

CALL(length)
{
    PyObject *subject = PyVectorcall_NARGS(flagged_count) == 1 && !keywords ? args[0] : NULL;
    const bool is_plain =
        subject && (is_plain_iterable(subject) || PyArray_CheckExact(subject) ||
                    Py_IS_TYPE(subject, glue.adopted_type) || glue_as_var(subject));
    return is_plain ? PyObject_CallOneArg(self->plain, subject) : NULL;
}

/* append(list, item) */
CALL(append)
{
    const bool is_usual =
        PyVectorcall_NARGS(flagged_count) == 2 && !keywords && PyList_CheckExact(args[0]);
    return is_usual && glue_note_stored(args[0], args[1]) && PyList_Append(args[0], args[1]) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

const glue_way glue_ways_of_calls[] = {
    {"library call", .serve_first = glue_library_call},
    {"attribute", .serve_first = attribute},
    {"compiled code", .serve_first = of_compiled_code, .is_wrapper = true},
    {"standard code", .serve_first = of_standard_code, .is_wrapper = true},
    {"storing", .serve_first = storing, .is_wrapper = true},
    {"construct", .serve_first = glue_construct, .is_wrapper = true},
    {"function of numbers", .serve_first = function_of_numbers},
    {"float", .serve_first = to_float},
    {"abs", .serve_first = absolute},
    {"extreme", .serve_first = extreme},
    {"iterating", .serve_first = iterating},
    {"len", .serve_first = length},
    {"append", .serve_first = append},
    {0},
};
