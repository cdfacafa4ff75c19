/* Real arrays whose contents have moved into a Var. See runtime/_array/adoption.py. */
#include "vars.h"

PyObject *glue_owner_of(PyObject *array)
{
    while (PyArray_Check(array) && PyArray_BASE((PyArrayObject *)array))
        array = PyArray_BASE((PyArrayObject *)array);
    return PyArray_Check(array) ? array : NULL;
}

glue_memory *glue_adopter_of(PyObject *array)
{
    PyObject *root = PyDict_GET_SIZE(glue.adopted) ? glue_owner_of(array) : NULL;
    /* Adoption changes the class of a plain ndarray, so an exact one needs no lookup. */
    PyObject *id = root && !PyArray_CheckExact(root) ? PyLong_FromVoidPtr(root) : NULL;
    PyObject *memory = id ? PyDict_GetItem(glue.adopted, id) : NULL;
    Py_XDECREF(id);
    return (glue_memory *)memory;
}

bool glue_may_be_adopted(PyObject *array)
{
    return PyDict_GET_SIZE(glue.adopted) && (!glue_owner_of(array) || glue_adopter_of(array));
}

/* array_subclass() -> a subclass of ndarray whose objects have the same C layout as an ndarray. A
 * class statement would give one that the garbage collector tracks, and an ndarray has no room for
 * the collector's header. */
GLUE_FUNCTION(glue_array_subclass)
{
    static PyType_Spec spec = {.name = "hatchgrad.AdoptedArray", .flags = Py_TPFLAGS_DEFAULT};
    static PyType_Slot no_slots[] = {{0, NULL}};
    spec.slots = no_slots;
    PyObject *type = PyType_FromSpecWithBases(&spec, (PyObject *)&PyArray_Type);
    glue.adopted_type = (PyTypeObject *)Py_XNewRef(type);
    return type;
}

/* set_class(array, is_adopted): moves a plain ndarray into that subclass, or back. */
GLUE_FUNCTION(glue_set_class)
{
    if (args[1] == Py_True && PyArray_CheckExact(args[0])) {
        Py_SET_TYPE(args[0], (PyTypeObject *)Py_NewRef(glue.adopted_type));
    } else if (args[1] != Py_True && Py_IS_TYPE(args[0], glue.adopted_type)) {
        Py_SET_TYPE(args[0], &PyArray_Type);
        Py_DECREF(glue.adopted_type);
    }
    Py_RETURN_NONE;
}
