/* The objects of runtime/_tracer/tracked.py and memory.py, as the shortcuts see them. */
#ifndef HG_TRACKED_H
#define HG_TRACKED_H

#include "glue.h"

typedef struct {
    PyTypeObject *array, *scalar, *number, *memory, *adopted_memory, *real_memory;
    PyObject *adopted; /* the dict of memory.py */
    PyObject *rules;   /* by ufunc, for the operators of NumPy's arrays */
    PyObject *errstate;      /* the context variable in which NumPy keeps its error state */
    PyObject *raised_errors; /* the function of runtime/_graph/errstate.py */
    /* The offsets of slots: of tracked values, of a Memory, and of a RealMemory. */
    Py_ssize_t var, layout, memory_of_array, is_reordered;
    Py_ssize_t contents, address_in_c_order;
    Py_ssize_t root;
} tracked_classes;

extern tracked_classes tracked;

static inline bool is_tracked(PyObject *object)
{
    const PyTypeObject *type = Py_TYPE(object);
    return type == tracked.scalar || type == tracked.array || type == tracked.number;
}

/* Where the elements of a tracked array are: a view of the Var in the slot `contents`. */
typedef struct {
    PyObject **contents;
    hg_handle base;
    int ndim;
    const int64_t *dims;
    bool is_whole;
    bool is_writable;
    int64_t map[3 * HG_MAX_RANK];
} placement;

/* placement.c. What returns false or NULL declines, unless an error is set. */
bool is_basic_key(PyObject *key);
/* Borrowed: the array that owns the memory, if that is this one or its base. */
PyObject *root_of(PyObject *array);
/* Borrowed: the AdoptedMemory of an array that owns its memory. */
PyObject *adopted_memory_of(PyObject *root);
PyObject *new_tracked_array(PyObject *var, PyObject *memory, PyObject *layout);
bool place_array(PyObject *array, placement *place);
bool place_element(PyObject *array, PyObject *key, placement *place);
/* `layout` is a view of the layout of `array`, and must outlive the placement. */
bool place_view(PyObject *array, PyObject *layout, placement *place);

#endif
