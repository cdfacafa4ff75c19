/* Turns a tape into a list of Step tuples, with one Var object for each var on it. */
#include "glue.h"

typedef PyObject *(*converter)(int64_t number, PyObject *vars);

static PyObject *as_var(int64_t slot, PyObject *vars)
{
    return Py_NewRef(slot < 0 ? Py_None : PyList_GET_ITEM(vars, slot));
}

static PyObject *as_int(int64_t number, PyObject *vars __attribute__((unused)))
{
    return PyLong_FromLongLong(number);
}

static PyObject *new_tuple(const int64_t *numbers, size_t count, converter convert, PyObject *vars)
{
    PyObject *tuple = PyTuple_New(count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = convert(numbers[i], vars);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *new_step(const hg_step *step, PyObject *vars)
{
    PyObject *fields[] = {
        Py_NewRef(glue_op_of(step->rule, step->payload)),
        new_tuple(step->slots, step->n_inputs, as_var, vars),
        new_tuple(step->slots + step->n_inputs, step->n_outputs, as_var, vars),
        new_tuple(step->active, step->n_inputs, as_int, NULL),
        new_tuple(step->params, step->n_params, as_int, NULL),
        Py_NewRef(step->task ? step->task : Py_None),
        step->site ? PyUnicode_FromString(step->site) : Py_NewRef(Py_None),
        PyLong_FromSize_t(step->n_differentiable),
    };
    enum { N_FIELDS = sizeof fields / sizeof *fields };
    PyObject *tuple = PyErr_Occurred() ? NULL : glue.step_type->tp_alloc(glue.step_type, N_FIELDS);
    for (int i = 0; i < N_FIELDS; i++) {
        if (tuple)
            PyTuple_SET_ITEM(tuple, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    }
    return tuple;
}

static PyObject *convert_tape(hg_tape *tape, size_t n_ends)
{
    PyObject *vars = PyList_New(tape->n_vars), *steps = vars ? PyList_New(tape->n_steps) : NULL;
    for (size_t i = 0; steps && i < tape->n_vars; i++) {
        PyObject *var = glue_new_var(tape->vars[i], tape->are_pins[i] ? GLUE_PINNED : GLUE_RECORD);
        tape->vars[i] = 0;
        if (var)
            PyList_SET_ITEM(vars, i, var);
        else
            Py_CLEAR(steps);
    }
    for (size_t i = 0; steps && i < tape->n_steps; i++) {
        PyObject *step = new_step(&tape->steps[i], vars);
        if (step)
            PyList_SET_ITEM(steps, i, step);
        else
            Py_CLEAR(steps);
    }
    PyObject *result =
        steps ? Py_BuildValue("NN", steps, new_tuple(tape->ends, n_ends, as_var, vars)) : NULL;
    Py_XDECREF(vars);
    return result;
}

static void each_payload(const hg_tape *tape, void (*change_count)(PyObject *))
{
    for (size_t i = 0; i < tape->n_steps; i++) {
        change_count(tape->steps[i].payload);
        change_count(tape->steps[i].task);
    }
}

/* tape(roots, sources, follow) -> (steps, ends) */
GLUE_FUNCTION(glue_tape)
{
    size_t n_roots, n_sources;
    hg_follow follow = (hg_follow)PyLong_AsLong(args[2]);
    hg_handle *roots = glue_use_all(args[0]) ? glue_handles_of(args[0], &n_roots) : NULL;
    hg_handle *sources = roots ? glue_handles_of(args[1], &n_sources) : NULL;
    hg_tape *tape = sources ? hg_tape_new(roots, n_roots, sources, n_sources, follow) : NULL;
    PyMem_Free(roots);
    PyMem_Free(sources);
    if (!tape)
        return PyErr_Occurred() ? NULL : glue_raise();

    /* The payloads are safe only until Python code runs, which any allocation may bring about. */
    each_payload(tape, Py_IncRef);
    /* Nothing made here is garbage, so collections meanwhile would only cost time. */
    bool collecting = PyGC_Disable();
    PyObject *result = convert_tape(tape, n_roots + n_sources);
    if (collecting)
        PyGC_Enable();
    each_payload(tape, Py_DecRef);
    hg_tape_free(tape);
    return result;
}

/* captures(roots, since) -> pins */
GLUE_FUNCTION(glue_captures)
{
    size_t n_roots, count;
    uint64_t since = PyLong_AsUnsignedLongLong(args[1]);
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    if (!roots)
        return NULL;
    hg_handle *pins = hg_captures(roots, n_roots, since, &count);
    PyMem_Free(roots);
    PyObject *vars = pins ? glue_new_var_list(pins, count, GLUE_PINNED) : glue_raise();
    hg_free(pins);
    return vars;
}
