/* Marks, which tell the arrays that were made during a call from older ones. NumPy gives each array
 * a reference to the memory handler that was current. A *mark* is a second capsule around the same
 * handler, so it labels arrays without changing how they are allocated. */
#include "glue.h"

static void forget_outer(PyObject *mark)
{
    Py_XDECREF(PyCapsule_GetContext(mark));
}

bool glue_has_current_mark(PyArrayObject *owner)
{
    PyObject *mark = PyArray_HANDLER(owner);
    PyObject *current =
        mark && PyCapsule_GetDestructor(mark) == forget_outer ? PyDataMem_GetHandler() : NULL;
    Py_XDECREF(current);
    return current && current == mark;
}

/* new_mark() */
GLUE_FUNCTION(glue_new_mark)
{
    PyObject *outer = PyDataMem_GetHandler();
    void *handler = outer ? PyCapsule_GetPointer(outer, GLUE_HANDLER_NAME) : NULL;
    PyObject *mark = handler ? PyCapsule_New(handler, GLUE_HANDLER_NAME, forget_outer) : NULL;
    if (mark)
        PyCapsule_SetContext(mark, outer); /* which may own the handler */
    else
        Py_XDECREF(outer);
    return mark;
}

PyObject *glue_call_with_handler(PyObject *handler, PyObject *const *call, Py_ssize_t length)
{
    PyObject *outer = PyDataMem_SetHandler(handler);
    if (!outer)
        return NULL;
    PyObject *result = PyObject_Vectorcall(call[0], call + 1, length - 1, NULL);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(outer));
    Py_DECREF(outer);
    PyErr_Restore(type, error, traceback);
    return result;
}

/* call_marked(mark, function, *args) */
GLUE_FUNCTION(glue_call_marked)
{
    PyObject *result = glue_call_with_handler(args[0], args + 1, n_args - 1);
    glue_forget_copies();
    return result;
}

static PyArrayObject *as_array(PyObject *object)
{
    if (PyArray_Check(object))
        return (PyArrayObject *)object;
    PyErr_SetString(PyExc_TypeError, "an ndarray is needed");
    return NULL;
}

/* mark_of(array) */
GLUE_FUNCTION(glue_mark_of)
{
    PyArrayObject *array = as_array(args[0]);
    if (!array)
        return NULL;
    return Py_NewRef(PyArray_HANDLER(array) ? PyArray_HANDLER(array) : Py_None);
}

/* address_of(array) */
GLUE_FUNCTION(glue_address_of)
{
    PyArrayObject *array = as_array(args[0]);
    return array ? PyLong_FromVoidPtr(PyArray_DATA(array)) : NULL;
}
