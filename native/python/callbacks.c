/* Calls Python for an op. A plain forward, backward[i] or vjp gets its `data` dict here, since for
 * small arrays building the dict in Python costs more than the user's own work.
 * runtime/_custom/calling.py has the general version and the rare cases. */
#include "glue.h"

enum {
    INPUTS, OUTPUTS, F_OUTPUTS, DOUT, DOUTS, OUT_INDEX_KEY, SAVED_KEY, /* keys of `data` */
    RUN, ADOPT, ANNOTATE, CONTIGUOUS,                                  /* attributes of an op */
    N_NAMES
};
static PyObject *names[N_NAMES], *numpy;
/* The keys of `data`, by the kind of task. Copying a dict is quicker than growing one. */
static PyObject *blank_data[GLUE_VJP_TASK + 1];

static glue_task_kind kind_of(PyObject *task)
{
    return task && PyTuple_CheckExact(task) ? (glue_task_kind)PyTuple_GET_SIZE(task)
                                            : GLUE_OTHER_TASK;
}

/* Makes `blank_data[kind]`. The array `keys` ends with N_NAMES. */
static bool make_blank(glue_task_kind kind, const int *keys)
{
    bool done = (blank_data[kind] = PyDict_New()) != NULL;
    for (; done && *keys != N_NAMES; keys++)
        done = PyDict_SetItem(blank_data[kind], names[*keys], Py_None) == 0;
    return done;
}

bool glue_prepare_callbacks(void)
{
    static const char *const texts[N_NAMES] = {
        [INPUTS] = "inputs",   [OUTPUTS] = "outputs", [F_OUTPUTS] = "f_outputs",
        [DOUT] = "dout",       [DOUTS] = "douts",     [OUT_INDEX_KEY] = "out_index",
        [SAVED_KEY] = "saved", [RUN] = "run",         [ADOPT] = "adopt",
        [ANNOTATE] = "annotate", [CONTIGUOUS] = "contiguous",
    };
    for (int i = 0; i < N_NAMES; i++)
        if (!(names[i] = PyUnicode_InternFromString(texts[i])))
            return false;
    const int forward[] = {OUTPUTS, SAVED_KEY, INPUTS, N_NAMES};
    const int backward[] = {OUTPUTS, SAVED_KEY, INPUTS, F_OUTPUTS, DOUT, OUT_INDEX_KEY, N_NAMES};
    const int vjp[] = {OUTPUTS, SAVED_KEY, INPUTS, F_OUTPUTS, DOUTS, N_NAMES};
    return make_blank(GLUE_FORWARD_TASK, forward) && make_blank(GLUE_BACKWARD_TASK, backward) &&
           make_blank(GLUE_VJP_TASK, vjp) && (numpy = PyImport_ImportModule("numpy")) != NULL;
}

/* Takes over `value`, which may be NULL after an error. */
static bool set_item(PyObject *data, int name, PyObject *value)
{
    bool done = value && PyDict_SetItem(data, names[name], value) == 0;
    Py_XDECREF(value);
    return done;
}

/* A list with the items from `first` on where `present` has True, and None elsewhere. */
static PyObject *spread(PyObject *items, Py_ssize_t first, PyObject *present)
{
    PyObject *list = PyList_New(PyTuple_GET_SIZE(present));
    for (Py_ssize_t i = 0; list && i < PyTuple_GET_SIZE(present); i++) {
        bool is_present = PyTuple_GET_ITEM(present, i) == Py_True;
        PyList_SET_ITEM(list, i, Py_NewRef(is_present ? PyList_GET_ITEM(items, first++) : Py_None));
    }
    return list;
}

static bool fill_data(PyObject *data, PyObject *task, PyObject *arrays)
{
    PyObject *saved = PyTuple_GET_ITEM(task, GLUE_SAVED);
    if (!set_item(data, SAVED_KEY, Py_NewRef(saved)))
        return false;
    if (kind_of(task) == GLUE_FORWARD_TASK) {
        if (PyDict_GET_SIZE(saved) > 0)
            PyDict_Clear(saved); /* a failed attempt may have left entries */
        return set_item(data, INPUTS, Py_NewRef(arrays));
    }
    Py_ssize_t n_inputs = PyLong_AsSsize_t(PyTuple_GET_ITEM(task, GLUE_N_INPUTS));
    PyObject *given = kind_of(task) == GLUE_VJP_TASK ? PyTuple_GET_ITEM(task, GLUE_GIVEN) : NULL;
    Py_ssize_t n_primals = given ? n_inputs + PyTuple_GET_SIZE(given) : PyList_GET_SIZE(arrays) - 1;
    if (!set_item(data, INPUTS, PyList_GetSlice(arrays, 0, n_inputs)) ||
        !set_item(data, F_OUTPUTS, PyList_GetSlice(arrays, n_inputs, n_primals)))
        return false;
    if (given)
        return set_item(data, DOUTS, spread(arrays, n_primals, given));
    return set_item(data, DOUT, Py_NewRef(PyList_GET_ITEM(arrays, n_primals))) &&
           set_item(data, OUT_INDEX_KEY, Py_NewRef(PyTuple_GET_ITEM(task, GLUE_OUT_INDEX)));
}

static bool same_items(PyObject *list, PyObject *other)
{
    Py_ssize_t count = PyList_GET_SIZE(list);
    if (!PyList_CheckExact(other) || PyList_GET_SIZE(other) != count)
        return false;
    return memcmp(PySequence_Fast_ITEMS(list), PySequence_Fast_ITEMS(other),
                  count * sizeof(PyObject *)) == 0;
}

static void annotate_error(PyObject *op)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *result = PyObject_CallMethodOneArg(op, names[ANNOTATE], error);
    /* A note that cannot be added matters less than the error, but Ctrl-C matters more. */
    if (result || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Restore(type, error, traceback);
    } else {
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    Py_XDECREF(result);
}

/* Puts read-only copies in the place of the arrays that compiled code could not walk by pointer,
 * unless the op has opted out. The engine's outputs are always contiguous. */
static bool make_contiguous(PyObject *op, PyObject *arrays)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(arrays); i++) {
        PyArrayObject *array = (PyArrayObject *)PyList_GET_ITEM(arrays, i);
        if (PyArray_ISCARRAY_RO(array))
            continue;
        PyObject *is_wanted = PyObject_GetAttr(op, names[CONTIGUOUS]);
        Py_XDECREF(is_wanted);
        if (is_wanted != Py_True)
            return is_wanted != NULL;
        PyObject *copy = PyArray_NewCopy(array, NPY_CORDER);
        if (!copy)
            return false;
        PyArray_CLEARFLAGS((PyArrayObject *)copy, NPY_ARRAY_WRITEABLE);
        PyList_SetItem(arrays, i, copy);
    }
    return true;
}

/* Whether data["outputs"] still holds these arrays. That key comes first, which saves a lookup. */
static bool has_kept_outputs(PyObject *data, PyObject *outputs)
{
    Py_ssize_t position = 0;
    PyObject *key, *value;
    return PyDict_Next(data, &position, &key, &value) && key == names[OUTPUTS] &&
           same_items(outputs, value);
}

static PyObject *call_directly(PyObject *op, PyObject *task, PyObject *arrays, PyObject *outputs)
{
    PyObject *data = PyDict_Copy(blank_data[kind_of(task)]);
    PyObject *handed = PyList_GetSlice(outputs, 0, PY_SSIZE_T_MAX);
    PyObject *result = NULL;
    if (data && handed && set_item(data, OUTPUTS, Py_NewRef(handed)) &&
        make_contiguous(op, arrays) && fill_data(data, task, arrays))
        result = PyObject_Vectorcall(PyTuple_GET_ITEM(task, GLUE_CALLBACK),
                                     (PyObject *[]){numpy, data}, 2, NULL);
    if (result && !has_kept_outputs(data, outputs)) {
        PyObject *final = PyDict_GetItemWithError(data, names[OUTPUTS]);
        final = Py_NewRef(final ? final : handed);
        Py_SETREF(result, PyObject_CallMethodObjArgs(op, names[ADOPT], outputs, final, NULL));
        Py_DECREF(final);
    }
    if (!result)
        annotate_error(op);
    Py_XDECREF(data);
    Py_XDECREF(handed);
    return result;
}

PyObject *glue_call_back(PyObject *op, PyObject *task, PyObject *inputs, PyObject *outputs)
{
    glue_task_kind kind = kind_of(task);
    if (kind == GLUE_VJP_TASK) {
        PyObject *by_input = spread(outputs, 0, PyTuple_GET_ITEM(task, GLUE_WANTED));
        PyObject *result = by_input ? call_directly(op, task, inputs, by_input) : NULL;
        Py_XDECREF(by_input);
        return result;
    }
    if (kind != GLUE_OTHER_TASK)
        return call_directly(op, task, inputs, outputs);
    PyObject *args[] = {op, task ? task : Py_None, inputs, outputs};
    return PyObject_VectorcallMethod(names[RUN], args, 4, NULL);
}
