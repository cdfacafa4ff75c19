/* Finds a tracked array's elements in the Var that has its memory's contents. This covers regions
 * that are a view of that Var as it is; runtime/_tracer/placement.py covers all. */
#include "tracked.h"

static bool is_bound(PyObject *object)
{
    int64_t value;
    return object == Py_None || glue_as_integer(object, &value);
}

static bool is_basic_item(PyObject *item)
{
    if (!PySlice_Check(item))
        return is_bound(item) || item == Py_Ellipsis;
    const PySliceObject *slice = (const PySliceObject *)item;
    return is_bound(slice->start) && is_bound(slice->stop) && is_bound(slice->step);
}

bool is_basic_key(PyObject *key)
{
    if (!PyTuple_CheckExact(key))
        return is_basic_item(key);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
        if (!is_basic_item(PyTuple_GET_ITEM(key, i)))
            return false;
    return true;
}

PyObject *root_of(PyObject *array)
{
    PyObject *base = PyArray_BASE((PyArrayObject *)array);
    if (!base)
        return array;
    return PyArray_CheckExact(base) && !PyArray_BASE((PyArrayObject *)base) ? base : NULL;
}

PyObject *adopted_memory_of(PyObject *root)
{
    PyObject *id = PyDict_GET_SIZE(tracked.adopted) ? PyLong_FromVoidPtr(root) : NULL;
    PyObject *memory = id ? PyDict_GetItemWithError(tracked.adopted, id) : NULL;
    Py_XDECREF(id);
    return memory;
}

PyObject *new_tracked_array(PyObject *var, PyObject *memory, PyObject *layout)
{
    Py_INCREF(memory); /* allocating may run any code */
    PyObject *array = tracked.array->tp_alloc(tracked.array, 0);
    if (array) {
        *glue_slot(array, tracked.var) = Py_NewRef(var);
        *glue_slot(array, tracked.memory_of_array) = Py_NewRef(memory);
        *glue_slot(array, tracked.layout) = Py_NewRef(layout);
        *glue_slot(array, tracked.is_reordered) = Py_NewRef(Py_False);
    }
    Py_DECREF(memory);
    return array;
}

static bool find_base(placement *place, PyObject **contents)
{
    const glue_handle *handle = *contents ? glue_plain_handle(*contents) : NULL;
    place->contents = contents;
    place->base = handle ? handle->var : 0;
    return handle && glue_is_inexact(hg_type_of(handle->var)->dtype);
}

/* Finds the base, and how many of its elements come before the one at `data`. */
static bool find_offset(PyObject *array, PyArrayObject *layout, const char *data, placement *place,
                        int64_t *offset)
{
    PyObject *memory = *glue_slot(array, tracked.memory_of_array);
    if (memory && Py_IS_TYPE(memory, tracked.real_memory))
        memory = adopted_memory_of(*glue_slot(memory, tracked.root));
    if (!memory ||
        !(Py_IS_TYPE(memory, tracked.memory) || Py_IS_TYPE(memory, tracked.adopted_memory)))
        return false;
    PyObject *address = *glue_slot(memory, tracked.address_in_c_order);
    if (!address || address == Py_None || !find_base(place, glue_slot(memory, tracked.contents)) ||
        glue_dtype_code((PyObject *)PyArray_DESCR(layout)) != hg_type_of(place->base)->dtype)
        return false;
    int64_t bytes = (intptr_t)data - (intptr_t)PyLong_AsVoidPtr(address);
    *offset = bytes / PyArray_ITEMSIZE(layout);
    place->is_writable = PyArray_ISWRITEABLE(layout);
    return bytes % PyArray_ITEMSIZE(layout) == 0;
}

static bool unravel(int64_t position, const hg_tensor *base, int64_t *index)
{
    if (position < 0 || position >= base->size)
        return false;
    for (int axis = base->ndim - 1; axis >= 0; axis--) {
        index[axis] = position % base->dims[axis];
        position /= base->dims[axis];
    }
    return true;
}

/* Makes the map of the single element at `offset`. */
static bool start_map(placement *place, int64_t offset)
{
    const hg_tensor *base = hg_type_of(place->base);
    int64_t first[HG_MAX_RANK];
    if (!unravel(offset, base, first))
        return false;
    for (int own = 0; own < base->ndim; own++) {
        place->map[3 * own] = -1;
        place->map[3 * own + 1] = first[own];
        place->map[3 * own + 2] = 0;
    }
    return true;
}

/* Each axis of the base may move with one axis of the region. `second` is the offset of the next
 * element along this one. */
static bool extend_map(placement *place, int axis, int64_t second)
{
    const hg_tensor *base = hg_type_of(place->base);
    int64_t next[HG_MAX_RANK];
    if (!unravel(second, base, next))
        return false;
    for (int own = 0; own < base->ndim; own++) {
        int64_t *entry = place->map + 3 * own, step = next[own] - entry[1], span;
        if (step == 0)
            continue;
        if (entry[0] >= 0 || __builtin_mul_overflow(step, place->dims[axis] - 1, &span) ||
            span < -entry[1] || span >= base->dims[own] - entry[1])
            return false;
        entry[0] = axis;
        entry[2] = step;
    }
    return true;
}

bool place_view(PyObject *array, PyObject *view, placement *place)
{
    PyArrayObject *layout = (PyArrayObject *)view;
    int64_t offset;
    if (!view || !PyArray_CheckExact(view) || PyArray_NDIM(layout) > HG_MAX_RANK ||
        !find_offset(array, layout, PyArray_BYTES(layout), place, &offset) ||
        !start_map(place, offset))
        return false;
    place->ndim = PyArray_NDIM(layout);
    place->dims = (const int64_t *)PyArray_DIMS(layout);
    for (int axis = 0; axis < place->ndim; axis++) {
        int64_t stride = PyArray_STRIDE(layout, axis), itemsize = PyArray_ITEMSIZE(layout);
        if (place->dims[axis] == 1)
            continue;
        if (place->dims[axis] == 0 || stride % itemsize != 0 ||
            !extend_map(place, axis, offset + stride / itemsize))
            return false;
        place->is_writable &= stride != 0; /* the order of repeated writes is left to Python */
    }
    place->is_whole = offset == 0 && PyArray_IS_C_CONTIGUOUS(layout) &&
                      glue_has_shape(hg_type_of(place->base), place->ndim, place->dims);
    return true;
}

static bool has_no_views(PyObject *array) { return *glue_slot(array, tracked.var) != Py_None; }

bool place_array(PyObject *array, placement *place)
{
    if (!has_no_views(array))
        return place_view(array, *glue_slot(array, tracked.layout), place);
    if (!find_base(place, glue_slot(array, tracked.var)))
        return false;
    place->ndim = hg_type_of(place->base)->ndim;
    place->dims = hg_type_of(place->base)->dims;
    place->is_whole = place->is_writable = true;
    return true;
}

bool place_element(PyObject *array, PyObject *key, placement *place)
{
    place->ndim = 0;
    place->dims = NULL;
    place->is_whole = false;
    if (has_no_views(array)) {
        place->is_writable = true;
        return find_base(place, glue_slot(array, tracked.var)) &&
               glue_element_map(key, hg_type_of(place->base)->ndim, hg_type_of(place->base)->dims,
                                place->map);
    }
    PyArrayObject *layout = (PyArrayObject *)*glue_slot(array, tracked.layout);
    if (!layout || !PyArray_CheckExact(layout) ||
        !glue_element_map(key, PyArray_NDIM(layout), (int64_t *)PyArray_DIMS(layout), place->map))
        return false;
    const char *data = PyArray_BYTES(layout);
    for (int axis = 0; axis < PyArray_NDIM(layout); axis++)
        data += place->map[3 * axis + 1] * PyArray_STRIDE(layout, axis);
    int64_t offset;
    return find_offset(array, layout, data, place, &offset) && start_map(place, offset);
}
