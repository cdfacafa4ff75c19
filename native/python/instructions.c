/* The hooks that take the place of an instruction of followed code: an operator, a comparison or a
 * subscript. Each does Python's own work on real operands, then tries the tape, and otherwise lets
 * its `general` hook exchange an operand first. */
#include "taping.h"

#include <opcode.h>

#define INSTRUCTION(name)                                                                          \
    static PyObject *name(glue_shortcut *self, PyObject *const *args,                              \
                          size_t flagged_count __attribute__((unused)),                            \
                          PyObject *keywords __attribute__((unused)))

static PyObject *power(PyObject *x, PyObject *y) { return PyNumber_Power(x, y, Py_None); }
static PyObject *power_in_place(PyObject *x, PyObject *y)
{
    return PyNumber_InPlacePower(x, y, Py_None);
}

#define OPERATOR(NAME, Name)                                                                       \
    [NB_##NAME] = PyNumber_##Name, [NB_INPLACE_##NAME] = PyNumber_InPlace##Name
static const binaryfunc OPERATORS[] = {
    OPERATOR(ADD, Add),
    OPERATOR(SUBTRACT, Subtract),
    OPERATOR(MULTIPLY, Multiply),
    OPERATOR(TRUE_DIVIDE, TrueDivide),
    OPERATOR(FLOOR_DIVIDE, FloorDivide),
    OPERATOR(REMAINDER, Remainder),
    OPERATOR(MATRIX_MULTIPLY, MatrixMultiply),
    OPERATOR(AND, And),
    OPERATOR(OR, Or),
    OPERATOR(XOR, Xor),
    OPERATOR(LSHIFT, Lshift),
    OPERATOR(RSHIFT, Rshift),
    [NB_POWER] = power,
    [NB_INPLACE_POWER] = power_in_place,
};

/* The tape for an instruction, or NULL. A journal has to see operands that are not inert, so those
 * go through the hooks instead. */
static inline glue_tape *tape_for(PyObject *const *args, Py_ssize_t count, int n_written)
{
    glue_tape *tape = glue_tape_now();
    return tape && (!(hg_current_mode() & HG_JOURNALING) || glue_are_inert(args, count, n_written))
               ? tape
               : NULL;
}

static inline bool may_hold_var(PyObject *object)
{
    return glue_as_var(object) || (!glue_is_real_number(object) && PyArray_Check(object));
}

/* ---- Operators ---- */

enum { OPERATORS_BETWEEN_REPORTS = 1024 };

static inline PyObject *operate_on_tape(glue_tape *tape, glue_shortcut *hook, PyObject *const *args)
{
    const int operation = hook->operation;
    PyObject *result = operation == NB_MATRIX_MULTIPLY ? glue_tape_dot(tape, args)
                       : hook->rule ? glue_tape_arithmetic(tape, hook->rule, operation, args)
                                    : NULL;
    return result || PyErr_Occurred() ? result
                                      : glue_tape_call(tape, (PyObject *)hook, args, 2, NULL);
}

/* For an in-place operator such as `+=`, `self->plain` is the hook of `+`. Otherwise it is NULL. */
INSTRUCTION(binary_operator)
{
    PyObject *left = args[0], *right = args[1];
    const binaryfunc operate = OPERATORS[self->operation];
    static unsigned n_calls;
    if (++n_calls % OPERATORS_BETWEEN_REPORTS == 0 && !glue_report_progress())
        return NULL;
    if (!glue_as_var(left) && glue_is_real_number(left) && glue_is_real_number(right))
        return operate(left, right);
    glue_tape *tape =
        may_hold_var(left) || may_hold_var(right) ? tape_for(args, 2, self->plain != NULL) : NULL;
    if (tape) {
        const bool writes =
            self->plain && (glue_as_var(left) ? glue_is_array_var(left) : may_hold_var(left));
        PyObject *result =
            operate_on_tape(tape, self->plain ? (glue_shortcut *)self->plain : self, args);
        if (result && writes)
            result = glue_tape_overwrite(tape, left, result);
        if (result || PyErr_Occurred())
            return result;
    }
    PyObject *by_method = glue_operate_by_method(self, args);
    if (by_method || PyErr_Occurred())
        return by_method;
    PyObject *exchanged = glue_call_hook(self->general, args, 2, self->plain != NULL);
    /* If `right` had only one reference, NumPy would walk the C stack to see whether it may
     * overwrite that temporary, and find that it may not. An extra reference saves the walk. */
    Py_INCREF(right);
    PyObject *result = exchanged ? operate(exchanged, right) : NULL;
    Py_DECREF(right);
    Py_XDECREF(exchanged);
    return result;
}

INSTRUCTION(comparison)
{
    if (glue_is_real_number(args[0]) && glue_is_real_number(args[1]))
        return PyObject_RichCompare(args[0], args[1], self->operation);
    glue_tape *tape = may_hold_var(args[0]) || may_hold_var(args[1]) ? tape_for(args, 2, 0) : NULL;
    PyObject *result = tape ? glue_tape_comparison(tape, self->operation, args) : NULL;
    if (result || PyErr_Occurred())
        return result;
    PyObject *exchanged = glue_call_hook(self->general, args, 2, 0);
    result = exchanged ? PyObject_RichCompare(exchanged, args[1], self->operation) : NULL;
    Py_XDECREF(exchanged);
    return result;
}

INSTRUCTION(negation)
{
    if (glue_is_real_number(args[0]))
        return PyNumber_Negative(args[0]);
    glue_tape *tape = may_hold_var(args[0]) ? tape_for(args, 1, 0) : NULL;
    PyObject *result =
        tape ? glue_tape_elementwise(tape, self->rule, GLUE_NEGATIVE, args, 1) : NULL;
    if (result || PyErr_Occurred())
        return result;
    PyObject *exchanged = glue_call_hook(self->general, args, 1, 0);
    result = exchanged ? PyNumber_Negative(exchanged) : NULL;
    Py_XDECREF(exchanged);
    return result;
}

/* ---- Subscripts ---- */

static inline bool indexes_like_tuple(PyObject *object)
{
    return PyTuple_Check(object) &&
           Py_TYPE(object)->tp_as_mapping->mp_subscript == PyTuple_Type.tp_as_mapping->mp_subscript;
}

/* (subject, key) */
INSTRUCTION(subscript)
{
    const bool is_collection =
        glue_is_plain_dict(args[0]) ||
        ((PyList_CheckExact(args[0]) || indexes_like_tuple(args[0])) && !glue_as_var(args[1]));
    if (is_collection && !(hg_current_mode() & HG_JOURNALING))
        return PyObject_GetItem(args[0], args[1]);
    if (is_collection && hg_current_mode() & HG_ONLY_UNDOING && glue_are_inert(args + 1, 1, 0)) {
        PyObject *item = PyObject_GetItem(args[0], args[1]);
        if (!item || glue_can_skip_read(args[0], item))
            return item;
        Py_DECREF(item);
    }
    const bool is_real = PyArray_CheckExact(args[0]) && !glue_may_be_adopted(args[0]);
    glue_tape *tape = !is_real && may_hold_var(args[0]) ? tape_for(args, 2, 0) : NULL;
    PyObject *result = tape ? glue_tape_item(tape, args[0], args[1]) : NULL;
    if (result || (tape && PyErr_Occurred()))
        return result;
    PyObject *exchanged = glue_call_hook(self->general, args, 2, 0);
    result = exchanged ? PyObject_GetItem(exchanged, args[1]) : NULL;
    Py_XDECREF(exchanged);
    return result;
}

/* (value, subject, key), as they are on Python's stack */
INSTRUCTION(store_subscript)
{
    PyObject *value = args[0], *subject = args[1], *key = args[2],
             *operands[] = {subject, key, value};
    const bool is_real =
        PyArray_CheckExact(subject) && glue_is_real_number(value) && !glue_may_be_adopted(subject);
    glue_tape *tape = !is_real && may_hold_var(subject) ? tape_for(operands, 3, 1) : NULL;
    PyObject *result = tape ? glue_tape_store(tape, subject, key, value) : NULL;
    if (result || (tape && PyErr_Occurred()))
        return result;
    PyObject *exchanged = glue_call_hook(self->general, operands, 3, 1);
    const bool done = exchanged && PyObject_SetItem(exchanged, key, value) == 0;
    Py_XDECREF(exchanged);
    return done ? Py_NewRef(Py_None) : NULL;
}

const glue_way glue_ways_of_instructions[] = {
    {"binary operator", .serve_first = binary_operator, .is_instruction = true},
    {"comparison", .serve_first = comparison, .is_instruction = true},
    {"negation", .serve_first = negation, .is_instruction = true},
    {"subscript", .serve_first = subscript, .is_instruction = true},
    {"store subscript", .serve_first = store_subscript, .is_instruction = true},
    {0},
};
