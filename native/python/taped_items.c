/* Subscripts, views, writes and stacking on the tape. They only move slot numbers about. */
#include "taping.h"

static bool inspect_array(glue_tape *tape, PyObject *subject, glue_operand_info *array)
{
    return glue_inspect(tape, subject, true, array) && array->kind == GLUE_ARRAY &&
           array->shape.dtype == HG_FLOAT64;
}

static bool bring_moving_array(glue_tape *tape, PyObject *subject, glue_operand_info *array)
{
    return inspect_array(tape, subject, array) && array->motion == HG_MOVING &&
           glue_bring(tape, array, 1);
}

/* Narrows an array to the part that a key of integers, slices, None and `...` picks. */
static bool apply_key(glue_operand_info *array, PyObject *key, bool *is_view)
{
    const hg_shape whole = array->shape;
    int64_t dims[HG_TAPED_RANK], strides[HG_TAPED_RANK] = {0}, index;
    if (whole.ndim == 1 && glue_as_integer(key, &index)) {
        if (index < -whole.size || index >= whole.size)
            return false;
        array->offset += (index < 0 ? index + whole.size : index) * array->strides[0];
        array->shape = GLUE_NO_AXES;
        return *is_view = false, true;
    }
    for (int axis = 0; axis < whole.ndim; axis++)
        dims[axis] = whole.dims[axis];
    placement place;
    if (!glue_place_key(key, whole.ndim, dims, &place, is_view) || place.ndim > HG_TAPED_RANK)
        return false;
    array->shape = (hg_shape){1, HG_FLOAT64, (int16_t)place.ndim, {0}};
    for (int axis = 0; axis < place.ndim; axis++)
        array->shape.size *= array->shape.dims[axis] = (int32_t)place.dims[axis];
    for (int axis = 0; axis < whole.ndim; axis++) {
        const int64_t *entry = place.map + 3 * axis;
        array->offset += entry[1] * array->strides[axis];
        if (entry[0] >= 0)
            strides[entry[0]] = entry[2] * array->strides[axis];
    }
    memcpy(array->strides, strides, sizeof strides);
    return array->shape.size > 0;
}

/* ---- One element of a vector or a matrix, which loops ask for most ---- */

/* The taped Var with all of an array's elements, if it has them in the same shape and order. */
static inline glue_var *taped_whole(const glue_tape *tape, PyObject *subject, glue_memory **memory)
{
    glue_var *var = glue_as_var(subject);
    *memory = var ? var->memory : glue_adopter_of(subject);
    if (!*memory)
        return var && var->tape == tape && var->shape.dtype == HG_FLOAT64 ? var : NULL;
    glue_var *whole = (*memory)->contents;
    PyArrayObject *layout = var ? var->layout : (PyArrayObject *)subject;
    bool is_same = (*memory)->is_direct && !(*memory)->outer && whole->tape == tape &&
                   whole->shape.dtype == HG_FLOAT64 && PyArray_TYPE(layout) == NPY_DOUBLE &&
                   PyArray_ISCARRAY(layout) && PyArray_BYTES(layout) == (*memory)->address &&
                   PyArray_NDIM(layout) == whole->shape.ndim;
    for (int axis = 0; is_same && axis < whole->shape.ndim; axis++)
        is_same = PyArray_DIM(layout, axis) == whole->shape.dims[axis];
    return is_same ? whole : NULL;
}

/* -1 unless the key has an integer within bounds for each axis. */
static inline int64_t offset_of_element(const hg_shape *shape, PyObject *key)
{
    const bool is_tuple = PyTuple_CheckExact(key);
    if (shape->ndim != (is_tuple ? PyTuple_GET_SIZE(key) : 1))
        return -1;
    int64_t offset = 0, index;
    for (int axis = 0; axis < shape->ndim; axis++) {
        const int64_t size = shape->dims[axis];
        if (!glue_as_integer(is_tuple ? PyTuple_GET_ITEM(key, axis) : key, &index) ||
            index < -size || index >= size)
            return -1;
        offset = offset * size + (index < 0 ? index + size : index);
    }
    return offset;
}

static inline bool may_be_taped(PyObject *subject)
{
    return glue_as_var(subject) || Py_IS_TYPE(subject, glue.adopted_type);
}

static PyObject *read_element(glue_tape *tape, PyObject *subject, PyObject *key)
{
    glue_memory *memory;
    const glue_var *whole = may_be_taped(subject) ? taped_whole(tape, subject, &memory) : NULL;
    const int64_t offset = whole && whole->shape.ndim ? offset_of_element(&whole->shape, key) : -1;
    if (offset < 0)
        return NULL;
    const int64_t slot = whole->slots ? whole->slots[offset] : whole->slot + offset;
    return glue_taped_var(tape, hg_tape_copy(tape->native, &slot, 1), &GLUE_NO_AXES, GLUE_SCALAR);
}

/* Writes one taped number into an array. It declines unless the array has been written on the tape
 * before, and has not been read by the graph since. */
static bool write_element(const glue_tape *tape, PyObject *subject, PyObject *key, PyObject *value)
{
    glue_memory *memory;
    const glue_var *number = glue_as_var(value), *var = glue_as_var(subject);
    const bool is_taped =
        number && number->tape == tape && glue_same_shape(&number->shape, &GLUE_NO_AXES);
    const glue_var *whole =
        is_taped && may_be_taped(subject) ? taped_whole(tape, subject, &memory) : NULL;
    const bool is_open =
        whole && whole->slots && memory && !memory->readers && !(var && var->earlier);
    const int64_t offset = is_open ? offset_of_element(&whole->shape, key) : -1;
    if (offset >= 0)
        whole->slots[offset] = number->slot;
    return offset >= 0;
}

/* ---- Reading ---- */

/* The Var for the elements that `part` has been narrowed to. It has no value of its own. */
static PyObject *view_of(const glue_operand_info *part)
{
    glue_var *var = glue_as_var(part->object);
    if (var && !var->memory && !glue_give_memory(var, Py_None))
        return NULL;
    glue_memory *memory = var ? var->memory : part->memory;
    int64_t dims[HG_TAPED_RANK], strides[HG_TAPED_RANK];
    for (int axis = 0; axis < part->shape.ndim; axis++) {
        dims[axis] = part->shape.dims[axis];
        strides[axis] = part->strides[axis] * (int64_t)sizeof(double);
    }
    PyObject *layout =
        glue_layout_within(var ? var->layout : (PyArrayObject *)part->object, part->shape.ndim,
                           dims, strides, memory->address + part->offset * (int64_t)sizeof(double));
    PyObject *view = layout ? glue_var_within(memory, (PyArrayObject *)layout) : NULL;
    Py_XDECREF(layout);
    return view;
}

/* An ndarray of the slots of an array's elements, so that NumPy can apply any key to them. If the
 * holder has a list of slots, the ndarray is a view of that list. */
static PyObject *array_of_slots(const glue_operand_info *array)
{
    npy_intp dims[HG_TAPED_RANK], strides[HG_TAPED_RANK];
    for (int axis = 0; axis < array->shape.ndim; axis++) {
        dims[axis] = array->shape.dims[axis];
        strides[axis] = array->strides[axis] * (npy_intp)sizeof(int64_t);
    }
    if (array->holder && array->holder->slots)
        return PyArray_New(&PyArray_Type, array->shape.ndim, dims, NPY_INT64, strides,
                           array->holder->slots + array->offset, 0, NPY_ARRAY_WRITEABLE, NULL);
    PyObject *slots = PyArray_SimpleNew(array->shape.ndim, dims, NPY_INT64);
    if (slots)
        glue_list_slots(array, PyArray_DATA((PyArrayObject *)slots));
    return slots;
}

/* Whether the key is for advanced indexing: it has a real array or a list of integers in it, and
 * nothing for which NumPy would run other code. */
static bool is_advanced(PyObject *key)
{
    const bool is_tuple = PyTuple_CheckExact(key);
    bool found = false;
    for (Py_ssize_t i = 0; i < (is_tuple ? PyTuple_GET_SIZE(key) : 1); i++) {
        PyObject *item = is_tuple ? PyTuple_GET_ITEM(key, i) : key;
        bool is_plain =
            PyList_CheckExact(item) || (!PyTuple_CheckExact(item) && glue_is_real_key(item));
        for (Py_ssize_t k = 0; PyList_CheckExact(item) && k < PyList_GET_SIZE(item); k++)
            is_plain &= glue_as_integer(PyList_GET_ITEM(item, k), &(int64_t){0});
        if (!is_plain)
            return false;
        found |= PyList_CheckExact(item) ||
                 (PyArray_Check(item) && PyArray_NDIM((PyArrayObject *)item) > 0);
    }
    return found;
}

static PyObject *pick(glue_tape *tape, const glue_operand_info *array, PyObject *key)
{
    PyObject *all =
        array->holder->slots || array->shape.size <= HG_SHORT ? array_of_slots(array) : NULL;
    PyArrayObject *picked = all ? (PyArrayObject *)PyObject_GetItem(all, key) : NULL;
    Py_XDECREF(all);
    /* NumPy gives the columns of `a[:, index]` as the transpose of rows. */
    const bool is_transposed = picked && PyArray_CheckExact(picked) && PyArray_NDIM(picked) == 2 &&
                               !PyArray_IS_C_CONTIGUOUS(picked);
    if (is_transposed)
        Py_SETREF(picked, (PyArrayObject *)PyArray_Transpose(picked, NULL));
    PyErr_Clear(); /* the hook raises it again in Python */
    glue_operand_info type;
    PyObject *result = NULL;
    if (picked && glue_inspect(tape, (PyObject *)picked, false, &type) &&
        type.order == GLUE_CONTIGUOUS && type.shape.size <= HG_SHORT) {
        type.shape.dtype = HG_FLOAT64;
        const hg_slot slot =
            hg_tape_copy(tape->native, PyArray_DATA(picked), (size_t)type.shape.size);
        result = glue_taped_var(tape, slot, &type.shape, GLUE_ARRAY);
    }
    Py_XDECREF(picked);
    if (result && is_transposed)
        Py_SETREF(result, glue_tape_transpose(tape, result));
    return result;
}

PyObject *glue_tape_item(glue_tape *tape, PyObject *subject, PyObject *key)
{
    PyObject *element = read_element(tape, subject, key);
    glue_operand_info array;
    bool is_view;
    if (element || PyErr_Occurred() || !bring_moving_array(tape, subject, &array))
        return element;
    if (is_advanced(key))
        return pick(tape, &array, key);
    glue_note_use(&array);
    if (!apply_key(&array, key, &is_view))
        return NULL;
    if (is_view)
        return view_of(&array);
    const int64_t *slots = array.holder->slots;
    const int64_t slot = slots ? slots[array.offset] : array.first + array.offset;
    return glue_taped_var(tape, hg_tape_copy(tape->native, &slot, 1), &GLUE_NO_AXES, GLUE_SCALAR);
}

/* item_on_tape(array, key) -> a Var, or None */
GLUE_FUNCTION(glue_item_on_tape)
{
    glue_tape *tape = glue_tape_now();
    PyObject *result = tape ? glue_tape_item(tape, args[0], args[1]) : NULL;
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

PyObject *glue_tape_view(glue_tape *tape, PyObject *subject, const hg_shape *shape, int64_t offset,
                         const int64_t *strides)
{
    glue_operand_info array;
    if (!bring_moving_array(tape, subject, &array))
        return NULL;
    glue_note_use(&array);
    array.shape = *shape;
    array.offset += offset;
    memcpy(array.strides, strides, sizeof array.strides);
    return view_of(&array);
}

PyObject *glue_tape_transpose(glue_tape *tape, PyObject *subject)
{
    glue_operand_info array;
    if (!bring_moving_array(tape, subject, &array))
        return NULL;
    glue_note_use(&array);
    glue_operand_info turned = array;
    for (int axis = 0, other = array.shape.ndim - 1; other >= 0; axis++, other--) {
        turned.shape.dims[axis] = array.shape.dims[other];
        turned.strides[axis] = array.strides[other];
    }
    return view_of(&turned);
}

/* ---- Iteration. Each row is read when it is reached, since the loop's body may write it ---- */

typedef struct {
    PyObject_HEAD
    PyObject *subject;
    Py_ssize_t next, count;
} rows;

static int rows_traverse(rows *self, visitproc visit, void *arg)
{
    Py_VISIT(self->subject);
    return 0;
}

static void rows_dealloc(rows *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->subject);
    PyObject_GC_Del(self);
}

static PyObject *rows_next(rows *self)
{
    PyObject *key = self->next < self->count ? PyLong_FromSsize_t(self->next++) : NULL;
    glue_tape *tape = key ? glue_tape_now() : NULL;
    PyObject *row = tape ? glue_tape_item(tape, self->subject, key) : NULL;
    if (key && !row && !PyErr_Occurred()) {
        const bool is_stale = PyArray_Check(self->subject) && glue_may_be_adopted(self->subject);
        PyObject *array =
            is_stale ? PyObject_CallOneArg(glue.lift, self->subject) : Py_NewRef(self->subject);
        row = array ? PyObject_GetItem(array, key) : NULL;
        Py_XDECREF(array);
    }
    Py_XDECREF(key);
    return row;
}

PyTypeObject glue_rows_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Rows",
    .tp_basicsize = sizeof(rows),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = (destructor)rows_dealloc,
    .tp_traverse = (traverseproc)rows_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)rows_next,
};

static PyObject *new_rows(PyObject *subject, Py_ssize_t count)
{
    rows *self = PyObject_GC_New(rows, &glue_rows_type);
    if (self) {
        self->subject = Py_NewRef(subject);
        self->next = 0;
        self->count = count;
        PyObject_GC_Track(self);
    }
    return (PyObject *)self;
}

PyObject *glue_tape_rows(glue_tape *tape, PyObject *subject)
{
    glue_operand_info array;
    const bool is_moving = inspect_array(tape, subject, &array) && array.motion == HG_MOVING;
    return is_moving && array.shape.ndim > 0 ? new_rows(subject, array.shape.dims[0]) : NULL;
}

/* rows(array) */
GLUE_FUNCTION(glue_rows)
{
    const Py_ssize_t count = PyObject_Length(args[0]);
    return count < 0 ? NULL : new_rows(args[0], count);
}

/* ---- Stacking ---- */

static bool is_sequence(PyObject *object)
{
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

static bool has_moving_leaf(glue_tape *tape, PyObject *nest, int depth)
{
    glue_operand_info leaf;
    if (!is_sequence(nest))
        return glue_inspect(tape, nest, false, &leaf) && leaf.motion == HG_MOVING;
    for (Py_ssize_t i = PySequence_Fast_GET_SIZE(nest) - 1; depth < HG_TAPED_RANK && i >= 0; i--)
        if (has_moving_leaf(tape, PySequence_Fast_GET_ITEM(nest, i), depth + 1))
            return true;
    return false;
}

/* Finds the shape of nested lists and tuples from their first leaf. */
static bool find_shape(glue_tape *tape, PyObject *nest, hg_shape *shape)
{
    int64_t dims[2 * HG_TAPED_RANK];
    int ndim = 0;
    for (; is_sequence(nest) && ndim < HG_TAPED_RANK; nest = PySequence_Fast_GET_ITEM(nest, 0))
        if ((dims[ndim++] = PySequence_Fast_GET_SIZE(nest)) == 0)
            return false;
    glue_operand_info leaf;
    if (!glue_inspect(tape, nest, false, &leaf))
        return false;
    for (int axis = 0; axis < leaf.shape.ndim; axis++)
        dims[ndim++] = leaf.shape.dims[axis];
    return glue_set_shape(shape, HG_FLOAT64, ndim, dims);
}

/* Lists the slots of a nest that should have the axes of `shape` from this one on. */
static bool list_nest(glue_tape *tape, PyObject *nest, const hg_shape *shape, int axis,
                      int64_t **slots)
{
    if (is_sequence(nest)) {
        bool done = axis < shape->ndim;
        for (Py_ssize_t i = 0; done && i < shape->dims[axis]; i++) {
            PyObject *item = PySequence_Fast_GET_SIZE(nest) == shape->dims[axis]
                                 ? PySequence_Fast_GET_ITEM(nest, i)
                                 : NULL;
            done = item && list_nest(tape, Py_NewRef(item), shape, axis + 1, slots);
            Py_XDECREF(item);
        }
        return done;
    }
    glue_operand_info leaf;
    if (!glue_inspect(tape, nest, false, &leaf) || leaf.shape.dtype != HG_FLOAT64 ||
        leaf.shape.ndim != shape->ndim - axis ||
        memcmp(leaf.shape.dims, shape->dims + axis,
               (size_t)leaf.shape.ndim * sizeof *shape->dims) != 0 ||
        leaf.order == GLUE_REORDERED || !glue_bring(tape, &leaf, 1))
        return false;
    glue_list_slots(&leaf, *slots);
    *slots += leaf.shape.size;
    return true;
}

/* Lists the slots of parts that should fill a vector of this shape. */
static bool list_parts(glue_tape *tape, PyObject *parts, const hg_shape *shape,
                       int axis __attribute__((unused)), int64_t **slots)
{
    const int64_t *end = *slots + shape->size;
    bool done = true;
    for (Py_ssize_t i = 0; done && i < PySequence_Fast_GET_SIZE(parts); i++) {
        PyObject *part = Py_NewRef(PySequence_Fast_GET_ITEM(parts, i));
        hg_shape own;
        done = find_shape(tape, part, &own) && own.size <= end - *slots &&
               list_nest(tape, part, &own, 0, slots);
        Py_DECREF(part);
    }
    return done && *slots == end;
}

static PyObject *assemble(glue_tape *tape, PyObject *nest, const hg_shape *shape,
                          bool (*list)(glue_tape *, PyObject *, const hg_shape *, int, int64_t **))
{
    const size_t count = (size_t)shape->size;
    int64_t few[HG_SHORT], *slots = count <= HG_SHORT ? few : PyMem_New(int64_t, count),
                           *next = slots;
    if (!slots)
        return PyErr_NoMemory();
    const bool is_listed = list(tape, nest, shape, 0, &next);
    PyObject *result = is_listed ? glue_taped_var(tape, hg_tape_copy(tape->native, slots, count),
                                                  shape, GLUE_ARRAY)
                                 : NULL;
    if (slots != few)
        PyMem_Free(slots);
    return result;
}

PyObject *glue_tape_stack(glue_tape *tape, PyObject *nest, int rank)
{
    hg_shape shape;
    const bool fits = is_sequence(nest) && has_moving_leaf(tape, nest, 0) &&
                      find_shape(tape, nest, &shape) && shape.size / shape.dims[0] <= HG_SHORT &&
                      (!rank || shape.ndim == rank);
    return fits ? assemble(tape, nest, &shape, list_nest) : NULL;
}

PyObject *glue_tape_join(glue_tape *tape, PyObject *parts, int least_rank)
{
    int64_t length = 0;
    hg_shape shape;
    if (!is_sequence(parts) || !has_moving_leaf(tape, parts, 0))
        return NULL;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(parts); i++) {
        if (!find_shape(tape, PySequence_Fast_GET_ITEM(parts, i), &shape) || shape.ndim > 1 ||
            shape.ndim < least_rank || shape.size > HG_SHORT)
            return NULL;
        length += shape.size;
    }
    return glue_set_shape(&shape, HG_FLOAT64, 1, &length)
               ? assemble(tape, parts, &shape, list_parts)
               : NULL;
}

/* stack_on_tape(nest) -> a Var, or None */
GLUE_FUNCTION(glue_stack_on_tape)
{
    glue_tape *tape = glue_tape_now();
    PyObject *result = tape ? glue_tape_stack(tape, args[0], 0) : NULL;
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

/* ---- Writing ---- */

/* Whether a write has nothing to do but change slots, and put the memory's readers out of date. */
static bool is_simple_write(const glue_operand_info *target)
{
    const glue_var *var = glue_as_var(target->object);
    PyArrayObject *layout = var ? var->layout : (PyArrayObject *)target->object;
    for (const glue_var *reader = target->memory ? target->memory->readers : NULL; reader;
         reader = reader->next_reader)
        if (reader->handle->is_marked)
            return false;
    return (!layout || PyArray_ISWRITEABLE(layout)) &&
           !(target->holder->handle && target->holder->handle->is_marked);
}

/* Gives the target's memory a slot for each element. The target has been brought. */
static bool open_for_writing(glue_tape *tape, glue_operand_info *target)
{
    glue_var *var = glue_as_var(target->object), *holder = target->holder;
    glue_memory *memory = target->memory;
    if (!holder->slots) {
        hg_shape whole;
        int64_t *slots =
            glue_shape_of_holder(holder, &whole) ? PyMem_New(int64_t, (size_t)whole.size) : NULL;
        if (!slots)
            return PyErr_NoMemory();
        for (int64_t i = 0; i < whole.size; i++)
            slots[i] = target->first + i;
        if (!holder->tape) {
            glue_give_handle(holder, NULL);
            glue_set_taped(holder, tape, target->first, &whole);
        }
        holder->slots = slots;
    }
    while (memory->readers)
        glue_forget_handle(memory->readers);
    if (var)
        Py_CLEAR(var->earlier);
    memory->has_taped_writes = true;
    return true;
}

/* Inspects the target and the value into `both[0]` and `both[1]`, gives the target a Memory, and
 * puts both on the tape. */
static bool prepare_write(glue_tape *tape, PyObject *subject, PyObject *value,
                          glue_operand_info *both)
{
    glue_operand_info *target = both, *source = both + 1;
    for (int attempt = 0; attempt < 2; attempt++) {
        if (!inspect_array(tape, subject, target) || !glue_inspect(tape, value, false, source) ||
            (target->motion != HG_MOVING && source->motion != HG_MOVING) ||
            source->shape.size > HG_SHORT || source->shape.dtype != HG_FLOAT64)
            return false;
        if (target->memory || tape->warm_up > 0)
            break;
        PyObject *adopted = target->holder ? NULL : PyObject_CallOneArg(glue.adopt, subject);
        Py_XDECREF(adopted);
        if (target->holder ? !glue_give_memory(target->holder, Py_None) : adopted != Py_True)
            return false;
    }
    hg_shape whole;
    const glue_handle *old = target->memory ? target->holder->handle : NULL;
    const bool is_moved_again = old && old->slot && glue_shape_of_holder(target->holder, &whole);
    return (!is_moved_again || glue_is_worth_moving(tape, target->holder, whole.size)) &&
           glue_bring(tape, both, 2) && target->memory && is_simple_write(target);
}

static void store_from(const glue_operand_info *target, int axis, int64_t offset,
                       const int64_t **slots)
{
    const int ndim = target->shape.ndim;
    const int64_t count = ndim ? target->shape.dims[axis] : 1,
                  stride = ndim ? target->strides[axis] : 0;
    int64_t *all = target->holder->slots;
    for (int64_t i = 0; axis + 1 < ndim && axis + 1 < HG_TAPED_RANK && i < count; i++)
        store_from(target, axis + 1, offset + i * stride, slots);
    if (axis + 1 < ndim)
        return;
    if (stride == 1)
        memcpy(all + offset, *slots, (size_t)count * sizeof *all);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        all[offset + i * stride] = (*slots)[i];
    *slots += count;
}

/* Writes through an advanced key. NumPy checks the key before it writes anything, so a bad one
 * leaves the slots as they were. */
static PyObject *store_picked(glue_tape *tape, glue_operand_info *target, PyObject *key,
                              const glue_operand_info *source)
{
    PyObject *shared = array_of_slots(source),
             *values = shared ? PyArray_NewCopy((PyArrayObject *)shared, NPY_CORDER) : NULL;
    PyObject *all = values && open_for_writing(tape, target) ? array_of_slots(target) : NULL;
    const bool done = all && PyObject_SetItem(all, key, values) == 0;
    if (all)
        PyErr_Clear(); /* the hook raises it again in Python */
    Py_XDECREF(shared);
    Py_XDECREF(values);
    Py_XDECREF(all);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *store(glue_tape *tape, PyObject *subject, PyObject *key, PyObject *value)
{
    glue_operand_info both[2], *target = both, *source = both + 1;
    bool is_view;
    const bool is_picked = is_advanced(key);
    /* A large part is better written by the graph, and must not pull the array to the tape. */
    if (!is_picked && !PyLong_CheckExact(key) &&
        !(inspect_array(tape, subject, target) && apply_key(target, key, &is_view) &&
          target->shape.size <= HG_SHORT))
        return NULL;
    if (!prepare_write(tape, subject, value, both))
        return NULL;
    if (is_picked)
        return store_picked(tape, target, key, source);
    if (!apply_key(target, key, &is_view) || target->shape.size > HG_SHORT ||
        !glue_broadcast(source, &target->shape))
        return NULL;
    int64_t slots[HG_SHORT];
    glue_list_slots(source, slots);
    if (!open_for_writing(tape, target))
        return NULL;
    store_from(target, 0, target->offset, &(const int64_t *){slots});
    Py_RETURN_NONE;
}

PyObject *glue_tape_store(glue_tape *tape, PyObject *subject, PyObject *key, PyObject *value)
{
    if (write_element(tape, subject, key, value))
        Py_RETURN_NONE;
    const bool collecting = PyGC_Disable(); /* no finaliser may write before this is done */
    PyObject *array = is_sequence(value) ? glue_tape_stack(tape, value, 0) : Py_NewRef(value);
    PyObject *result = array ? store(tape, subject, key, array) : NULL;
    if (collecting)
        PyGC_Enable();
    Py_XDECREF(array);
    return result;
}

PyObject *glue_tape_overwrite(glue_tape *tape, PyObject *subject, PyObject *result)
{
    const glue_var *value = glue_as_var(result);
    glue_operand_info target;
    PyObject *done = NULL;
    if (value && value->tape == tape && inspect_array(tape, subject, &target) &&
        glue_same_shape(&target.shape, &value->shape)) {
        if (target.memory || !target.holder) {
            done = glue_tape_store(tape, subject, Py_Ellipsis, result);
        } else if (is_simple_write(&target)) {
            glue_give_handle(target.holder, NULL);
            glue_set_taped(target.holder, tape, value->slot, &value->shape);
            done = Py_NewRef(Py_None);
        }
    }
    Py_DECREF(result);
    Py_XDECREF(done);
    return done ? Py_NewRef(subject) : NULL;
}
