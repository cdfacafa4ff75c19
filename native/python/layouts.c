/* Layouts of Vars: those of views and of results, and where their elements are in a memory. */
#include "vars.h"

/* ---- From a layout to a view of the memory's contents ----
 *
 * This covers the layouts that are one view op of the contents in their present shape.
 * runtime/_array/placement.py covers all layouts. */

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

/* Adds the layout's `axis` to the index map. `second` is the flat position of the second element
 * along that axis. False if an axis of the base would move with two axes of the layout, or go out
 * of bounds. */
static bool extend_map(placement *place, const hg_tensor *base, int axis, int64_t second)
{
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

bool glue_place_layout(const glue_memory *memory, PyArrayObject *layout, placement *place)
{
    if (!memory->is_direct || !memory->contents->handle || PyArray_NDIM(layout) > HG_MAX_RANK)
        return false;
    const hg_tensor *base = hg_type_of(place->base = memory->contents->handle->var);
    int64_t itemsize = PyArray_ITEMSIZE(layout), bytes = PyArray_BYTES(layout) - memory->address;
    int64_t offset = bytes / itemsize, first[HG_MAX_RANK];
    if (glue_dtype_code((PyObject *)PyArray_DESCR(layout)) != base->dtype ||
        bytes % itemsize != 0 || !unravel(offset, base, first))
        return false;
    for (int own = 0; own < base->ndim; own++)
        memcpy(place->map + 3 * own, (int64_t[]){-1, first[own], 0}, 3 * sizeof(int64_t));
    place->ndim = PyArray_NDIM(layout);
    for (int axis = 0; axis < place->ndim; axis++) {
        int64_t size = place->dims[axis] = PyArray_DIM(layout, axis);
        int64_t stride = PyArray_STRIDE(layout, axis);
        if (size != 1 && (size == 0 || stride == 0 || stride % itemsize != 0 ||
                          !extend_map(place, base, axis, offset + stride / itemsize)))
            return false;
    }
    place->is_whole = offset == 0 && PyArray_IS_C_CONTIGUOUS(layout) &&
                      glue_has_shape(base, place->ndim, place->dims);
    return true;
}

/* ---- From a key to a view ---- */

static bool is_bound(PyObject *object)
{
    int64_t value;
    return object == Py_None || glue_as_integer(object, &value);
}

static bool add_axis(placement *place, int64_t size)
{
    if (place->ndim == HG_MAX_RANK)
        return false;
    place->dims[place->ndim++] = size;
    return true;
}

static bool take_slice(placement *place, PyObject *item, int64_t size, int64_t *entry)
{
    const PySliceObject *slice = (const PySliceObject *)item;
    Py_ssize_t start = 0, stop = size, step = 1;
    if (item && !(is_bound(slice->start) && is_bound(slice->stop) && is_bound(slice->step)))
        return false;
    if (item && PySlice_Unpack(item, &start, &stop, &step) < 0)
        return PyErr_Clear(), false;
    Py_ssize_t length = PySlice_AdjustIndices(size, &start, &stop, step);
    entry[0] = place->ndim;
    entry[1] = length > 0 ? start : 0;
    entry[2] = length > 1 ? step : 1;
    return add_axis(place, length);
}

bool glue_place_key(PyObject *key, int ndim, const int64_t *dims, placement *place, bool *is_view)
{
    bool is_tuple = PyTuple_CheckExact(key);
    PyObject *const *items = is_tuple ? PySequence_Fast_ITEMS(key) : &key;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(key) : 1, spare = ndim, ellipses = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        ellipses += items[i] == Py_Ellipsis;
        spare -= items[i] != Py_Ellipsis && items[i] != Py_None;
    }
    bool fits = spare >= 0 && ellipses <= 1 && ndim <= HG_MAX_RANK;
    place->ndim = 0;
    place->is_whole = false;
    int axis = 0;
    for (Py_ssize_t i = 0; fits && i < count + !ellipses; i++) {
        PyObject *item = i < count ? items[i] : Py_Ellipsis;
        int64_t index, *entry = place->map + 3 * axis;
        if (item == Py_None) {
            fits = add_axis(place, 1);
        } else if (item == Py_Ellipsis) {
            for (; fits && spare > 0; spare--, axis++)
                fits = take_slice(place, NULL, dims[axis], place->map + 3 * axis);
        } else if (PySlice_Check(item)) {
            fits = take_slice(place, item, dims[axis++], entry);
        } else if ((fits = glue_as_integer(item, &index) && -dims[axis] <= index &&
                           index < dims[axis])) {
            entry[0] = -1;
            entry[1] = index < 0 ? index + dims[axis] : index;
            entry[2] = 0;
            axis++;
        }
    }
    *is_view = place->ndim > 0 || ellipses;
    return fits;
}

/* ---- Views ---- */

PyObject *glue_layout_within(PyArrayObject *base, int ndim, const int64_t *dims,
                             const int64_t *strides, char *data)
{
    PyObject *layout = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(base)), ndim, (npy_intp *)dims,
        (npy_intp *)strides, data, PyArray_FLAGS(base) & NPY_ARRAY_WRITEABLE, NULL);
    if (layout && PyArray_SetBaseObject((PyArrayObject *)layout, Py_NewRef(base)) < 0)
        Py_CLEAR(layout);
    return layout;
}

PyObject *glue_layout_at(PyArrayObject *layout, int ndim, const int64_t *dims, const int64_t *map)
{
    int64_t strides[HG_MAX_RANK] = {0}, size = 1, offset = 0;
    for (int axis = 0; axis < ndim; axis++)
        size *= dims[axis] != 0;
    for (int own = 0; own < PyArray_NDIM(layout); own++, map += 3) {
        offset += map[1] * PyArray_STRIDE(layout, own);
        if (map[0] >= 0)
            strides[map[0]] += map[2] * PyArray_STRIDE(layout, own);
    }
    return glue_layout_within(layout, ndim, dims, strides, PyArray_BYTES(layout) + size * offset);
}

PyObject *glue_take_view(glue_var *base, int ndim, const int64_t *dims, const int64_t *map)
{
    hg_handle built = hg_view(glue.view, base->handle->var, ndim, dims, map);
    PyObject *view = built ? glue_result(built) : glue_raise();
    if (!view || !glue_is_array(base))
        return view;
    if (!(base->memory || glue_give_memory(base, Py_None)) ||
        !glue_join((glue_var *)view, base->memory, glue_layout_at(base->layout, ndim, dims, map)))
        Py_CLEAR(view);
    return view;
}

static bool read_integers(PyObject *sequence, int64_t *values, Py_ssize_t most, int *count)
{
    PyObject *items = PySequence_Fast(sequence, "a sequence of integers is needed");
    if (items && (*count = (int)PySequence_Fast_GET_SIZE(items)) > most)
        PyErr_Format(PyExc_ValueError, "view: a Var may have at most %d axes", HG_MAX_RANK);
    for (int i = 0; !PyErr_Occurred() && i < *count; i++)
        values[i] = PyLong_AsLongLong(PySequence_Fast_GET_ITEM(items, i));
    Py_XDECREF(items);
    return !PyErr_Occurred();
}

/* view(base, dims, flat map) */
GLUE_FUNCTION(glue_view)
{
    placement place = {0};
    int n_entries = 0;
    bool is_ready = read_integers(args[1], place.dims, HG_MAX_RANK, &place.ndim) &&
                    read_integers(args[2], place.map, 3 * HG_MAX_RANK, &n_entries) &&
                    glue_use(args[0]);
    return is_ready ? glue_take_view((glue_var *)args[0], place.ndim, place.dims, place.map) : NULL;
}

/* reshape(base, its reshaped value, whether only contiguous memory gives a view) */
GLUE_FUNCTION(glue_reshape)
{
    glue_var *base = (glue_var *)args[0], *result = (glue_var *)args[1];
    if (!glue_use(args[0]) || !glue_use(args[1]))
        return NULL;
    if (!glue_is_array(base))
        return Py_NewRef(result);
    if (!base->memory && !glue_give_memory(base, Py_None))
        return NULL;
    PyArrayObject *layout = base->layout;
    int64_t strides[HG_MAX_RANK];
    hg_tensor view = *hg_type_of(result->handle->var), old = *hg_type_of(base->handle->var);
    view.strides = strides;
    old.strides = (int64_t *)PyArray_STRIDES(layout);
    old.data = PyArray_BYTES(layout);
    result->is_array = true;
    bool is_view =
        (args[2] != Py_True || PyArray_IS_C_CONTIGUOUS(layout)) && hg_try_reshape(&old, &view);
    if (is_view && !glue_join(result, base->memory,
                              glue_layout_within(layout, view.ndim, view.dims, strides, old.data)))
        return NULL;
    return Py_NewRef(result);
}

/* ---- Overlaps ---- */

/* Finds the range of bytes that a layout may cover, modulo `period` unless that is 0. False if the
 * range wraps around the period. */
static bool find_span(PyArrayObject *layout, const char *start, int64_t period, int64_t *span)
{
    int64_t offset = PyArray_BYTES(layout) - start;
    span[0] = period ? offset % period : offset;
    span[1] = span[0] + PyArray_ITEMSIZE(layout);
    for (int axis = 0; axis < PyArray_NDIM(layout); axis++) {
        int64_t stride = PyArray_STRIDE(layout, axis);
        if (!period || stride % period != 0)
            span[stride > 0] += (PyArray_DIM(layout, axis) - 1) * stride;
    }
    return !period || (span[0] >= 0 && span[1] <= period);
}

/* Two different rows cover disjoint ranges of bytes. Two different columns do so modulo the length
 * of a row, so each stride of the root is tried as a period. */
bool glue_may_overlap(PyArrayObject *first, PyArrayObject *second, PyObject *root)
{
    PyArrayObject *whole = root && PyArray_Check(root) ? (PyArrayObject *)root : NULL;
    for (int axis = -1; whole && axis < PyArray_NDIM(whole); axis++) {
        int64_t period = axis < 0 ? 0 : PyArray_STRIDE(whole, axis), a[2], b[2];
        if (find_span(first, PyArray_BYTES(whole), period, a) &&
            find_span(second, PyArray_BYTES(whole), period, b) && (a[1] <= b[0] || b[1] <= a[0]))
            return false;
    }
    return true;
}

/* ---- The order of axes in memory, which decides whether a later reshape is a view ---- */

static PyArrayObject *layout_of(PyObject *operand)
{
    const glue_var *var = glue_as_var(operand);
    return var ? var->layout : PyArray_Check(operand) ? (PyArrayObject *)operand : NULL;
}

bool glue_has_other_order(PyObject *operand)
{
    PyArrayObject *layout = layout_of(operand);
    int64_t previous = INT64_MAX;
    for (int axis = 0; layout && axis < PyArray_NDIM(layout); axis++) {
        int64_t stride = PyArray_DIM(layout, axis) > 1 ? llabs(PyArray_STRIDE(layout, axis)) : 0;
        if (stride > previous)
            return true;
        previous = stride ? stride : previous;
    }
    return false;
}

/* For the axis `from_last`, counted from the last: a number that orders the operand's axes as their
 * strides do. It is 0 along a broadcast axis. */
static int64_t stride_rank(PyObject *operand, int from_last)
{
    PyArrayObject *layout = layout_of(operand);
    if (layout) {
        int axis = PyArray_NDIM(layout) - 1 - from_last;
        return axis >= 0 && PyArray_DIM(layout, axis) > 1 ? llabs(PyArray_STRIDE(layout, axis)) : 0;
    }
    const glue_handle *handle = glue_plain_handle(operand);
    const hg_tensor *type = handle ? hg_type_of(handle->var) : NULL;
    bool has_axis = type && from_last < type->ndim && type->dims[type->ndim - 1 - from_last] > 1;
    return has_axis ? 1 + from_last : 0;
}

/* 1 if `axis` has a smaller stride than `other` in all operands that have both axes, -1 if it has
 * not in one of them, and 0 if no operand has both. */
static int is_faster(PyObject *const *operands, Py_ssize_t count, int axis, int other)
{
    int verdict = 0;
    for (Py_ssize_t i = 0; i < count && verdict >= 0; i++) {
        int64_t own = stride_rank(operands[i], axis), others = stride_rank(operands[i], other);
        if (own && others)
            verdict = own < others ? 1 : -1;
    }
    return verdict;
}

bool glue_lay_out_like(PyObject *result, PyObject *const *operands, Py_ssize_t count)
{
    bool is_reordered = false;
    for (Py_ssize_t i = 0; i < count; i++)
        is_reordered |= glue_has_other_order(operands[i]);
    const glue_handle *handle = is_reordered ? glue_plain_handle(result) : NULL;
    if (!handle || ((glue_var *)result)->memory)
        return true;
    const hg_tensor *type = hg_type_of(handle->var);
    int order[HG_MAX_RANK]; /* axes, counted from the last, with the fastest first */
    for (int axis = 0; axis < type->ndim; axis++) {
        int place = axis, verdict = 0;
        for (int earlier = axis - 1; earlier >= 0 && verdict >= 0; earlier--)
            if ((verdict = is_faster(operands, count, axis, order[earlier])) > 0)
                place = earlier;
        memmove(order + place + 1, order + place, (axis - place) * sizeof *order);
        order[place] = axis;
    }
    PyArray_Descr *dtype = PyArray_DescrFromType(glue_type_number(type->dtype));
    npy_intp strides[HG_MAX_RANK], stride = PyDataType_ELSIZE(dtype);
    for (int i = 0; i < type->ndim; i++) {
        int axis = type->ndim - 1 - order[i];
        strides[axis] = stride;
        stride *= type->dims[axis] ? type->dims[axis] : 1;
    }
    PyObject *layout = PyArray_NewFromDescr(&PyArray_Type, dtype, type->ndim,
                                            (npy_intp *)type->dims, strides, NULL, 0, NULL);
    return layout && glue_give_memory((glue_var *)result, layout);
}

/* is_reordered(*operands) */
GLUE_FUNCTION(glue_is_reordered)
{
    bool found = false;
    for (Py_ssize_t i = 0; i < n_args; i++)
        found |= glue_has_other_order(args[i]);
    return PyBool_FromLong(found);
}

/* lay_out(result, *operands) -> result */
GLUE_FUNCTION(glue_lay_out)
{
    return glue_lay_out_like(args[0], args + 1, n_args - 1) ? Py_NewRef(args[0]) : NULL;
}
