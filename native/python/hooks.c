/* Shortcuts for the hooks that run before every operator and subscript under `differentiable`. */
#include "tracked.h"

#include <pthread.h>

static bool is_number(PyObject *object)
{
    const PyTypeObject *type = Py_TYPE(object);
    return type == &PyLong_Type || type == &PyFloat_Type || type == &PyDoubleArrType_Type ||
           type == &PyFloatArrType_Type || type == &PyLongArrType_Type;
}

/* The dtype of a tracked array or NumPy scalar, or -1. */
static int32_t dtype_of(PyObject *value)
{
    if (!Py_IS_TYPE(value, tracked.scalar) && !Py_IS_TYPE(value, tracked.array))
        return -1;
    PyObject *var = *glue_slot(value, tracked.var);
    if (var == Py_None && Py_IS_TYPE(value, tracked.array)) {
        PyArrayObject *layout = (PyArrayObject *)*glue_slot(value, tracked.layout);
        bool has_layout = layout && PyArray_CheckExact(layout);
        return has_layout ? glue_dtype_code((PyObject *)PyArray_DESCR(layout)) : -1;
    }
    const glue_handle *handle = var ? glue_plain_handle(var) : NULL;
    return handle ? hg_type_of(handle->var)->dtype : -1;
}

static PyObject *left_operand(GLUE_NO_RULE, PyObject *const *args)
{
    PyObject *left = args[0], *right = args[1];
    if (!(is_number(left) || is_tracked(left)) || !(is_number(right) || is_tracked(right)))
        return NULL;
    /* NumPy's scalar would reach the tracked value through a ufunc. Beside its own dtype, Python's
     * float means the same, and leaves the operator to the right operand at once. */
    bool is_numpys =
        Py_IS_TYPE(left, &PyDoubleArrType_Type) || Py_IS_TYPE(left, &PyFloatArrType_Type);
    double value;
    if (is_numpys && glue_as_number(left, dtype_of(right), &value))
        return PyFloat_FromDouble(value);
    return Py_NewRef(left);
}

/* `TrackedArray.over`, for an array whose axes are in order. */
static PyObject *tracked_over(PyObject *array, PyObject *root)
{
    PyArrayObject *layout = (PyArrayObject *)array;
    if (PyArray_NDIM(layout) > 1 && !PyArray_IS_C_CONTIGUOUS(layout))
        return NULL;
    PyObject *memory = tracked.real_memory->tp_alloc(tracked.real_memory, 0);
    if (!memory)
        return NULL;
    *glue_slot(memory, tracked.root) = Py_NewRef(root);
    PyObject *result = new_tracked_array(Py_None, memory, array);
    Py_DECREF(memory);
    return result;
}

/* `value` is what is being stored, or NULL for a read. */
static PyObject *subscripted(PyObject *subject, PyObject *key, PyObject *value)
{
    if (Py_IS_TYPE(subject, tracked.array) || PyTuple_CheckExact(subject) ||
        PyDict_CheckExact(subject) || (PyList_CheckExact(subject) && !PySlice_Check(key)))
        return Py_NewRef(subject);
    PyObject *root = PyArray_CheckExact(subject) ? root_of(subject) : NULL;
    if (root && adopted_memory_of(root))
        return tracked_over(subject, root);
    bool is_constant =
        root && !PyErr_Occurred() && is_basic_key(key) && (!value || is_number(value));
    return is_constant ? Py_NewRef(subject) : NULL;
}

static PyObject *container(GLUE_NO_RULE, PyObject *const *args)
{
    return subscripted(args[0], args[1], NULL);
}

static PyObject *target(GLUE_NO_RULE, PyObject *const *args)
{
    return subscripted(args[0], args[1], args[2]);
}

/* What the engine, LAPACK or a traceback may need of the C stack after the last check of it. */
enum { STACK_RESERVE = 1 << 20 };

/* The lowest address of this thread's stack, and how much above it is kept in reserve. */
static void find_stack(uintptr_t *bottom, size_t *reserve)
{
    void *lowest = NULL;
    size_t size = 0;
#ifdef __APPLE__
    size = pthread_get_stacksize_np(pthread_self());
    lowest = (char *)pthread_get_stackaddr_np(pthread_self()) - size;
#else
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
#endif
    *bottom = (uintptr_t)lowest;
    *reserve = size / 4 < STACK_RESERVE ? size / 4 : STACK_RESERVE;
}

/* require_stack(): declines once the C stack is nearly used up, and then the Python raises. */
static PyObject *require_stack(GLUE_NO_RULE, PyObject *const *args __attribute__((unused)))
{
    static _Thread_local struct {
        bool is_known;
        uintptr_t bottom;
        size_t reserve;
    } stack;
    if (!stack.is_known) {
        find_stack(&stack.bottom, &stack.reserve);
        stack.is_known = true;
    }
    uintptr_t left = (uintptr_t)__builtin_frame_address(0) - stack.bottom;
    return left < stack.reserve ? NULL : Py_NewRef(Py_None);
}

const glue_way glue_ways_of_hooks[] = {
    {"require_stack", 0, .serve = require_stack},
    {"left_operand", 2, .serve = left_operand},
    {"container", 2, .serve = container},
    {"target", 3, .serve = target},
    {0},
};
