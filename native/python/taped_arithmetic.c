/* Arithmetic, functions of numbers and comparisons on the tape. An op that might raise or warn is
 * declined, so that the rules for errors exist only once, in Python. */
#include "taping.h"

#include <math.h>
#include <opcode.h>

/* Always inlined, so that each caller gets a version for its own number of operands. */
#define SPECIALISED static inline __attribute__((always_inline))

/* An operand without axes. */
typedef struct {
    double value;
    hg_slot slot;   /* 0 for a real number, which gets a slot only when an op is recorded */
    bool is_active; /* a gradient may pass to it */
    bool moves;
    bool is_pythons;
} number;

/* Reads a real number, or a float64 Var without axes that is on the tape already. */
SPECIALISED bool read_number(const glue_tape *tape, PyObject *object, number *x)
{
    const glue_var *var = glue_as_var(object);
    if (!var) {
        double value = 0;
        const bool is_number = glue_as_double(object, &value);
        *x = (number){value, .is_pythons = PyFloat_CheckExact(object) || PyLong_Check(object)};
        return is_number;
    }
    const glue_handle *handle = var->tape || var->memory ? NULL : var->handle;
    if (var->tape == tape && var->shape.ndim == 0 && var->shape.dtype == HG_FLOAT64) {
        *x = (number){0, var->slot, true, true, var->is_number};
    } else if (handle && handle->tape_number == tape->number && handle->slot) {
        const hg_tensor *type = hg_type_of(handle->var);
        if (type->ndim > 0 || type->dtype != HG_FLOAT64)
            return false;
        *x = (number){0, handle->slot, handle->motion != HG_CONSTANT, handle->motion == HG_MOVING,
                      var->is_number};
    } else {
        return false;
    }
    x->value = *hg_value_at(tape->native, x->slot);
    return true;
}

/* Puts float64 operands without axes on the tape, so that read_number can take them. It declines
 * unless one of them moves. */
static bool import_numbers(glue_tape *tape, PyObject *const *objects, Py_ssize_t count)
{
    glue_operand_info operands[GLUE_FEW];
    bool moves = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i == GLUE_FEW || !glue_inspect(tape, objects[i], false, &operands[i]) ||
            operands[i].memory || !glue_same_shape(&operands[i].shape, &GLUE_NO_AXES))
            return false;
        moves |= operands[i].motion == HG_MOVING;
    }
    return moves && glue_bring(tape, operands, (size_t)count);
}

SPECIALISED bool read_all(const glue_tape *tape, PyObject *const *objects, Py_ssize_t count,
                          number *numbers)
{
    bool moves = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!read_number(tape, objects[i], &numbers[i]))
            return false;
        moves |= numbers[i].moves;
    }
    return moves;
}

static inline bool may_be_number(PyObject *object)
{
    const glue_var *var = glue_as_var(object);
    return var ? !var->is_array : !PyArray_Check(object);
}

SPECIALISED bool take_numbers(glue_tape *tape, PyObject *const *objects, Py_ssize_t count,
                              number *numbers)
{
    return read_all(tape, objects, count, numbers) ||
           (may_be_number(objects[0]) && may_be_number(objects[count - 1]) &&
            import_numbers(tape, objects, count) && read_all(tape, objects, count, numbers));
}

/* ---- Elementwise ops ---- */

/* Whether the tape can take this rule. The first use has Python learn the rule's partials, which
 * may change any operand, so call this before inspecting the operands. */
static inline bool is_learned(glue_tape *tape, const hg_rule *rule)
{
    if (rule && rule->on_tape == 0 && tape->warm_up == 0)
        Py_XDECREF(PyObject_CallOneArg(glue.learn_partials, glue_op_of(rule, NULL)));
    return rule && rule->on_tape >= 0 && tape->is_on && (rule->on_tape > 0 || tape->warm_up > 0);
}

SPECIALISED hg_slot slot_for(glue_tape *tape, number x)
{
    const hg_slot slot = x.slot ? x.slot : hg_new_slots(tape->native, 1);
    if (slot && !x.slot)
        *hg_value_at(tape->native, slot) = x.value;
    return slot;
}

/* Records an op on numbers, and returns the result's slot. For a unary op, `y` repeats `x`. */
SPECIALISED hg_slot record(glue_tape *tape, const hg_rule *rule, Py_ssize_t count, number x,
                           number y, double result)
{
    const hg_slot first = slot_for(tape, x),
                  second = first && count > 1 ? slot_for(tape, y) : first;
    const uint32_t active = (uint32_t)(x.is_active | (count > 1 && y.is_active) << 1);
    return second ? hg_tape_numbers(tape->native, rule, active, first, second, result) : 0;
}

SPECIALISED double compute(const hg_rule *rule, int operation, double x, double y)
{
    switch (operation) {
    case NB_ADD: return x + y;
    case NB_SUBTRACT: return x - y;
    case NB_MULTIPLY: return x * y;
    case NB_TRUE_DIVIDE: return x / y;
    case NB_POWER: return rule == glue.square ? x * x : pow(x, y);
    case GLUE_NEGATIVE: return -x;
    case GLUE_ABSOLUTE: return fabs(x);
    }
    const hg_kernel *kernel = rule->by_dtype[HG_FLOAT64];
    double result, operands[] = {x, y};
    char *data[3] = {(char *)&operands[0], (char *)&operands[1]};
    data[kernel->n_inputs] = (char *)&result;
    kernel->loop(data, &(intptr_t){1}, (intptr_t[]){8, 8, 8}, kernel->data);
    return result;
}

/* Whether `operand` is a float64, or a real array that NumPy promotes to float64 beside `other`. */
static bool is_promoted(const glue_operand_info *operand, const glue_operand_info *other)
{
    const int32_t dtype = operand->shape.dtype;
    const bool is_narrower =
        dtype < HG_FLOAT16 || (dtype < HG_FLOAT64 && other->kind != GLUE_NUMBER);
    return dtype == HG_FLOAT64 || (is_narrower && !operand->holder);
}

/* Puts the operands of an elementwise op on the tape, and gives their slots and the result's shape.
 * It declines unless the result is short and in C order. An operand of one element gets a bit in
 * `*single`, and the others are broadcast. */
static bool take_arrays(glue_tape *tape, PyObject *const *objects, Py_ssize_t count,
                        glue_operand_info *operands, hg_shape *shape, hg_slot *slots,
                        uint32_t *single)
{
    glue_operand_info *x = operands, *y = operands + count - 1;
    if (!glue_inspect(tape, objects[0], false, x) ||
        (count > 1 && !glue_inspect(tape, objects[1], false, y)) ||
        (x->motion != HG_MOVING && y->motion != HG_MOVING) || !is_promoted(x, y) ||
        !is_promoted(y, x))
        return false;
    x->shape.dtype = y->shape.dtype = HG_FLOAT64;
    const hg_shape *longer = x->shape.ndim >= y->shape.ndim ? &x->shape : &y->shape;
    const hg_shape *shorter = longer == &x->shape ? &y->shape : &x->shape;
    int64_t size = 1;
    *shape = *longer;
    for (int axis = 0, own = shorter->ndim - longer->ndim; axis < shape->ndim; axis++, own++) {
        const int32_t other = own < 0 ? 1 : shorter->dims[own];
        if (other != 1 && shape->dims[axis] != 1 && shape->dims[axis] != other)
            return false;
        shape->dims[axis] = other == 1 ? shape->dims[axis] : other;
        if ((size *= shape->dims[axis]) > HG_SHORT)
            return false;
    }
    shape->size = (int32_t)size;
    const bool is_reordered = x->order == GLUE_REORDERED || y->order == GLUE_REORDERED;
    const bool is_overruled = (x->order == GLUE_CONTIGUOUS && x->shape.size == size) ||
                              (y->order == GLUE_CONTIGUOUS && y->shape.size == size);
    if ((is_reordered && !is_overruled) || !glue_has_room(tape, size) ||
        !glue_is_numpy_lenient() || !glue_bring(tape, operands, (size_t)count))
        return false;
    *single = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (operands[i].shape.size == 1 && size > 1)
            *single |= 1u << i;
        else if (operands[i].shape.size != size)
            glue_broadcast(&operands[i], shape);
        if (!(slots[1] = slots[i] = glue_place(tape, &operands[i])))
            return false;
    }
    return true;
}

static hg_slot on_arrays(glue_tape *tape, const hg_rule *rule, PyObject *const *objects,
                         Py_ssize_t count, hg_shape *shape)
{
    glue_operand_info operands[2];
    hg_slot slots[2];
    uint32_t single;
    if (!take_arrays(tape, objects, count, operands, shape, slots, &single))
        return 0;
    const uint32_t active = (uint32_t)((operands[0].motion != HG_CONSTANT) |
                                       (count > 1 && operands[1].motion != HG_CONSTANT) << 1);
    const hg_slot slot =
        hg_tape_arrays(tape->native, rule, active, single, slots[0], slots[1], shape->size);
    return slot ? slot : (glue_raise(), 0);
}

PyObject *glue_tape_elementwise(glue_tape *tape, const hg_rule *rule, int operation,
                                PyObject *const *operands, Py_ssize_t count)
{
    double exponent;
    const bool is_square = operation == NB_POWER && glue_as_double(operands[1], &exponent) &&
                           exponent == 2 && glue_is_number(operands[1]);
    if (is_square)
        rule = glue.square, count = 1;
    if (!is_learned(tape, rule))
        return NULL;
    number numbers[2];
    if (take_numbers(tape, operands, count, numbers)) {
        const double result = compute(rule, operation, numbers[0].value, numbers[count - 1].value);
        const bool is_pythons =
            operation != GLUE_BY_KERNEL && numbers[0].is_pythons && numbers[count - 1].is_pythons;
        const bool may_raise =
            !isnormal(result) && (is_pythons ? !isfinite(result) : !glue_is_numpy_lenient());
        return may_raise
                   ? NULL
                   : glue_taped_var(
                         tape, record(tape, rule, count, numbers[0], numbers[count - 1], result),
                         &GLUE_NO_AXES, is_pythons ? GLUE_NUMBER : GLUE_SCALAR);
    }
    const bool has_array = !may_be_number(operands[0]) || !may_be_number(operands[count - 1]) ||
                           glue_is_array_var(operands[0]) || glue_is_array_var(operands[count - 1]);
    hg_shape shape;
    const hg_slot slot =
        has_array && !PyErr_Occurred() ? on_arrays(tape, rule, operands, count, &shape) : 0;
    return slot ? glue_taped_var(tape, slot, &shape, GLUE_SCALAR) : NULL;
}

/* Whether only Python's stack holds this taped number, so that the result can reuse the Var. From
 * Python 3.14 on the stack may borrow a variable's reference, so a count of 1 proves nothing. */
static inline bool is_temporary(PyObject *operand, bool is_pythons)
{
    const glue_var *var = glue_as_var(operand);
    return PY_VERSION_HEX < 0x030E0000 && var && Py_REFCNT(var) == 1 && var->tape &&
           !var->is_array && var->is_number == is_pythons && !var->weak_references;
}

PyObject *glue_tape_arithmetic(glue_tape *tape, const hg_rule *rule, int operation,
                               PyObject *const *operands)
{
    number x, y;
    const bool are_numbers = operation != NB_POWER && rule->on_tape > 0 &&
                             read_number(tape, operands[0], &x) &&
                             read_number(tape, operands[1], &y) && (x.moves || y.moves);
    const double result = are_numbers ? compute(rule, operation, x.value, y.value) : NAN;
    if (!are_numbers || !(isnormal(result) || (result == 0 && (x.value == 0 || y.value == 0))))
        return glue_tape_elementwise(tape, rule, operation, operands, 2);
    const bool is_pythons = x.is_pythons && y.is_pythons;
    const hg_slot slot = record(tape, rule, 2, x, y, result);
    for (int i = 0; slot && i < 2; i++) {
        if (is_temporary(operands[i], is_pythons)) {
            glue_as_var(operands[i])->slot = slot;
            return Py_NewRef(operands[i]);
        }
    }
    return glue_taped_var(tape, slot, &GLUE_NO_AXES, is_pythons ? GLUE_NUMBER : GLUE_SCALAR);
}

/* ---- Sums, which are common at lengths that change from step to step ---- */

PyObject *glue_tape_sum(glue_tape *tape, PyObject *object)
{
    glue_operand_info operand;
    const bool is_ready = glue_inspect(tape, object, false, &operand) &&
                          operand.motion == HG_MOVING && operand.kind == GLUE_ARRAY &&
                          operand.shape.dtype == HG_FLOAT64 && operand.shape.size <= HG_SHORT &&
                          glue_is_numpy_lenient() && glue_bring(tape, &operand, 1);
    const hg_slot slot = is_ready ? glue_place(tape, &operand) : 0;
    return slot
               ? glue_taped_var(tape, hg_tape_sum(tape->native, glue.add, slot, operand.shape.size),
                                &GLUE_NO_AXES, GLUE_SCALAR)
               : NULL;
}

PyObject *glue_tape_dot(glue_tape *tape, PyObject *const *vectors)
{
    glue_operand_info x, y;
    hg_shape shape;
    const bool are_vectors = glue_inspect(tape, vectors[0], false, &x) && x.shape.ndim == 1 &&
                             glue_inspect(tape, vectors[1], false, &y) &&
                             glue_same_shape(&x.shape, &y.shape);
    const hg_slot terms = are_vectors && is_learned(tape, glue.multiply)
                              ? on_arrays(tape, glue.multiply, vectors, 2, &shape)
                              : 0;
    return terms ? glue_taped_var(tape, hg_tape_sum(tape->native, glue.add, terms, shape.size),
                                  &GLUE_NO_AXES, GLUE_SCALAR)
                 : NULL;
}

/* ---- Functions of Python's numbers ---- */

PyObject *glue_tape_math(glue_tape *tape, const hg_rule *rule, PyObject *function,
                         PyObject *const *operands, Py_ssize_t count)
{
    number numbers[2];
    if (count < 1 || count > 2 || (rule && !is_learned(tape, rule)) ||
        !take_numbers(tape, operands, count, numbers) ||
        (rule && rule->by_dtype[HG_FLOAT64]->n_inputs != count))
        return NULL;
    PyObject *floats[] = {PyFloat_FromDouble(numbers[0].value),
                          count > 1 ? PyFloat_FromDouble(numbers[1].value) : NULL};
    PyObject *result = floats[0] && floats[count - 1]
                           ? PyObject_Vectorcall(function, floats, (size_t)count, NULL)
                           : NULL;
    Py_XDECREF(floats[0]);
    Py_XDECREF(floats[1]);
    if (!result)
        return PyErr_Clear(), NULL;
    if (!rule)
        return result;
    const double value = PyFloat_AS_DOUBLE(result);
    Py_DECREF(result);
    return glue_taped_var(tape, record(tape, rule, count, numbers[0], numbers[count - 1], value),
                          &GLUE_NO_AXES, GLUE_NUMBER);
}

PyObject *glue_tape_float(glue_tape *tape, PyObject *operand)
{
    const glue_var *var = glue_taped_number(tape, operand);
    return var ? glue_taped_var(tape, var->slot, &GLUE_NO_AXES, GLUE_NUMBER) : NULL;
}

/* number_on_tape(var, as_float) -> a new Var of the same number, or None
 *
 * It stands for a Python float if `var` does, or if `as_float` is True. */
GLUE_FUNCTION(glue_number_on_tape)
{
    glue_tape *tape = glue_tape_now();
    const glue_var *var = tape ? glue_taped_number(tape, args[0]) : NULL;
    if (!var || var->is_array)
        Py_RETURN_NONE;
    return glue_taped_var(tape, var->slot, &GLUE_NO_AXES,
                          var->is_number || args[1] == Py_True ? GLUE_NUMBER : GLUE_SCALAR);
}

/* ---- Comparisons ----
 *
 * runtime/_ops/ties.py decides which ties raise an alarm. At each comparison in the user's code,
 * the tape declines the first tie of each sort, so that ties.py sees it, and adds the later ones to
 * the counter that ties.py names. These two bounds cover every tie that ties.py reacts to. */

static const double ROUNDING = 2e-15, LARGEST_TOLERANCE = 1e-4;

/* Whether the running comparison has had no tie of this sort yet. If it has, this counts `n_ties`
 * more. */
static bool is_first_of_its_sort(glue_tape *tape, uint64_t sort, int n_ties)
{
    PyFrameObject *frame = PyEval_GetFrame();
    if (!frame)
        return true;
    PyCodeObject *code = PyFrame_GetCode(frame);
    const uint64_t place =
        (uintptr_t)code * 0x9E3779B97F4A7C15u + (uint64_t)PyFrame_GetLasti(frame);
    Py_DECREF(code);
    PyObject *key = PyLong_FromUnsignedLongLong(place * 0x9E3779B97F4A7C15u + sort);
    PyObject *counter = key ? PyDict_GetItem(tape->ties, key) : NULL;
    if (counter && counter != Py_None)
        __atomic_fetch_add(&hg_alarm_counts()[PyLong_AsLong(counter)], n_ties, __ATOMIC_RELAXED);
    if (key && !counter && PyDict_SetItem(tape->ties, key, Py_None) == 0)
        Py_XSETREF(tape->latest_tie, Py_NewRef(key));
    Py_XDECREF(key);
    return !counter;
}

/* Whether two numbers tie. If so, `*sort` says in which way. */
static inline bool is_tie(const number *x, const number *y, uint64_t *sort)
{
    const double a = x->value, b = y->value, own = fabs(x->slot ? a : b),
                 bound = fabs(x->slot ? b : a);
    const bool is_within_tolerance =
        !(x->slot && y->slot) && own < bound && bound <= LARGEST_TOLERANCE;
    if (!is_within_tolerance && !(fabs(a - b) <= ROUNDING * fabs(b)))
        return false;
    const uint64_t width = is_within_tolerance ? (uint64_t)-ilogb(bound) : 0;
    *sort = width << 2 | (uint64_t)(a == b) << 1 | (own == 0);
    return true;
}

static inline bool is_new_tie(glue_tape *tape, const number *x, const number *y)
{
    uint64_t sort;
    return is_tie(x, y, &sort) && is_first_of_its_sort(tape, sort, 1);
}

static inline bool holds(int comparison, double a, double b)
{
    switch (comparison) {
    case Py_LT: return a < b;
    case Py_LE: return a <= b;
    case Py_EQ: return a == b;
    case Py_NE: return a != b;
    case Py_GT: return a > b;
    default: return a >= b;
    }
}

/* Whether comparing doubles gives Python's answer. Python compares a float with an integer of 2^53
 * or more exactly. */
static inline bool is_exact(PyObject *object, const number *x)
{
    return x->slot || fabs(x->value) < 0x1p53 || PyFloat_Check(object);
}

/* Compares arrays elementwise. The mask has no gradient, so it is a real array. */
static PyObject *compare_arrays(glue_tape *tape, int comparison, PyObject *const *objects)
{
    glue_operand_info operands[2];
    hg_shape shape;
    hg_slot slots[2];
    uint32_t single;
    if (!take_arrays(tape, objects, 2, operands, &shape, slots, &single) || shape.ndim == 0)
        return NULL;
    const double *x = hg_value_at(tape->native, slots[0]), *y = hg_value_at(tape->native, slots[1]);
    const int x_step = !(single & 1), y_step = !(single & 2), size = shape.size;
    const bool is_equality = comparison == Py_EQ || comparison == Py_NE,
               has_bound_first = operands[0].kind != GLUE_ARRAY;
    const glue_operand_info *other = &operands[!has_bound_first];
    const double bound = fabs(has_bound_first ? *x : *y), *own = has_bound_first ? y : x;
    const bool has_tolerance =
        !is_equality && !other->holder && other->kind != GLUE_ARRAY && bound <= LARGEST_TOLERANCE;
    int n_ties = 0;
    for (int i = 0; i < size; i++)
        n_ties += has_tolerance ? fabs(own[i]) <= bound : x[i * x_step] == y[i * y_step];
    if (n_ties && is_first_of_its_sort(tape, n_ties == size, n_ties))
        return NULL;
    if (tape->margins && !is_equality)
        glue_note_margins(tape->margins, x, x_step, y, y_step, size);
    npy_intp dims[HG_TAPED_RANK];
    for (int axis = 0; axis < shape.ndim; axis++)
        dims[axis] = shape.dims[axis];
    PyObject *mask = PyArray_SimpleNew(shape.ndim, dims, NPY_BOOL);
    npy_bool *truths = mask ? PyArray_DATA((PyArrayObject *)mask) : NULL;
    for (int i = 0; mask && i < size; i++)
        truths[i] = holds(comparison, x[i * x_step], y[i * y_step]);
    return mask;
}

static inline PyObject *answer(glue_tape *tape, int comparison, const number *x, const number *y)
{
    const bool truth = holds(comparison, x->value, y->value);
    if (tape->margins && comparison != Py_EQ && comparison != Py_NE)
        glue_note_margins(tape->margins, &x->value, 0, &y->value, 0, 1);
    tape->path = (tape->path + 1 + truth) * 0x9E3779B97F4A7C15u;
    return x->is_pythons && y->is_pythons ? PyBool_FromLong(truth)
                                          : Py_NewRef(PyArrayScalar_FromLong(truth));
}

PyObject *glue_tape_comparison(glue_tape *tape, int comparison, PyObject *const *operands)
{
    number numbers[2], *x = numbers, *y = numbers + 1;
    if (!take_numbers(tape, operands, 2, numbers))
        return PyErr_Occurred() || operands[0] == operands[1]
                   ? NULL
                   : compare_arrays(tape, comparison, operands);
    if (!is_exact(operands[0], x) || !is_exact(operands[1], y) || is_new_tie(tape, x, y))
        return NULL;
    return answer(tape, comparison, x, y);
}

bool glue_tape_watches_sign(glue_tape *tape, PyObject *operand)
{
    if (glue_is_real_number(operand))
        return true;
    number x, zero = {0};
    if (take_numbers(tape, &operand, 1, &x)) {
        if (is_new_tie(tape, &x, &zero))
            return false;
        if (tape->margins)
            glue_note_margins(tape->margins, &x.value, 0, &zero.value, 0, 1);
        return true;
    }
    PyObject *bound = PyErr_Occurred() ? NULL : PyLong_FromLong(0);
    PyObject *mask = bound ? compare_arrays(tape, Py_LT, (PyObject *[]){operand, bound}) : NULL;
    Py_XDECREF(bound);
    Py_XDECREF(mask);
    return mask != NULL;
}

/* compare_on_tape(left, right, comparison) -> a truth value, or None
 *
 * It is for our own Python, in which one line makes the comparisons of many lines of the user's. So
 * it declines every tie. */
GLUE_FUNCTION(glue_compare_on_tape)
{
    glue_tape *tape = glue_tape_now();
    number numbers[2], *x = numbers, *y = numbers + 1;
    if (tape && take_numbers(tape, args, 2, numbers) && is_exact(args[0], x) &&
        is_exact(args[1], y) && !is_tie(x, y, &(uint64_t){0}))
        return answer(tape, (int)PyLong_AsLong(args[2]), x, y);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *glue_tape_extreme(glue_tape *tape, int comparison, PyObject *const *items,
                            Py_ssize_t count)
{
    PyObject *best = count > 1 ? items[0] : NULL;
    for (Py_ssize_t i = 1; i < count; i++) {
        PyObject *const pair[] = {items[i], best};
        number numbers[2], *x = numbers, *y = numbers + 1;
        const bool is_read = glue_as_var(pair[0]) || glue_as_var(pair[1])
                                 ? take_numbers(tape, pair, 2, numbers)
                                 : read_number(tape, pair[0], x) && read_number(tape, pair[1], y);
        if (!is_read || !is_exact(pair[0], x) || !is_exact(best, y) ||
            (pair[0] != best && (x->slot || y->slot) && is_new_tie(tape, x, y)))
            return NULL;
        best = holds(comparison, x->value, y->value) ? pair[0] : best;
    }
    return Py_XNewRef(best);
}
