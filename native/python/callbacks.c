/* Calls Python for an op. The two commonest calls, a plain forward and a plain backward[i], get
 * their `data` dict here, since for small arrays building it in Python costs more than the user's
 * own work. runtime/_callbacks/calling.py has the general form and the rare paths. */
#include "glue.h"

/* A task that is a tuple asks for a direct call. A forward's has only the first two fields. */
enum { CALLBACK, SAVED, N_INPUTS, OUT_INDEX };

enum { INPUTS, OUTPUTS, F_OUTPUTS, DOUT, OUT_INDEX_KEY, SAVED_KEY, RUN, ADOPT, ANNOTATE, N_NAMES };
static PyObject *names[N_NAMES], *numpy;

bool glue_prepare_callbacks(void)
{
    static const char *const texts[N_NAMES] = {
        "inputs", "outputs", "f_outputs", "dout", "out_index", "saved", "run", "adopt", "annotate",
    };
    for (int i = 0; i < N_NAMES; i++)
        if (!(names[i] = PyUnicode_InternFromString(texts[i])))
            return false;
    return (numpy = PyImport_ImportModule("numpy")) != NULL;
}

/* Takes over `value`, which may be NULL after an error. */
static bool set_item(PyObject *data, int name, PyObject *value)
{
    bool done = value && PyDict_SetItem(data, names[name], value) == 0;
    Py_XDECREF(value);
    return done;
}

static bool fill_data(PyObject *data, PyObject *task, PyObject *arrays)
{
    PyObject *saved = PyTuple_GET_ITEM(task, SAVED);
    if (!set_item(data, SAVED_KEY, Py_NewRef(saved)))
        return false;
    if (PyTuple_GET_SIZE(task) == N_INPUTS) {
        PyDict_Clear(saved); /* of what a failed attempt left */
        return set_item(data, INPUTS, Py_NewRef(arrays));
    }
    Py_ssize_t n_inputs = PyLong_AsSsize_t(PyTuple_GET_ITEM(task, N_INPUTS));
    Py_ssize_t last = PyList_GET_SIZE(arrays) - 1;
    return set_item(data, INPUTS, PyList_GetSlice(arrays, 0, n_inputs)) &&
           set_item(data, F_OUTPUTS, PyList_GetSlice(arrays, n_inputs, last)) &&
           set_item(data, DOUT, Py_NewRef(PyList_GET_ITEM(arrays, last))) &&
           set_item(data, OUT_INDEX_KEY, Py_NewRef(PyTuple_GET_ITEM(task, OUT_INDEX)));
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

static PyObject *call_directly(PyObject *op, PyObject *task, PyObject *arrays, PyObject *outputs)
{
    PyObject *data = PyDict_New(), *handed = PyList_GetSlice(outputs, 0, PY_SSIZE_T_MAX);
    PyObject *result = NULL;
    if (data && handed && set_item(data, OUTPUTS, Py_NewRef(handed)) &&
        fill_data(data, task, arrays))
        result = PyObject_Vectorcall(PyTuple_GET_ITEM(task, CALLBACK), (PyObject *[]){numpy, data},
                                     2, NULL);
    if (result) {
        PyObject *final = PyDict_GetItem(data, names[OUTPUTS]);
        final = Py_NewRef(final ? final : handed);
        if (!same_items(outputs, final))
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
    if (task && PyTuple_CheckExact(task))
        return call_directly(op, task, inputs, outputs);
    PyObject *args[] = {op, task ? task : Py_None, inputs, outputs};
    return PyObject_VectorcallMethod(names[RUN], args, 4, NULL);
}
