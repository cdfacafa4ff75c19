/* Moves operands from the graph to the tape, and taped Vars back to the graph. See taping.h. */
#include "taping.h"

/* A crossing is a move of a value between the tape and the graph. Many of them cost more than
 * staying in the graph, so a tape stops once it has this many more crossings than records. The
 * margin allows for the crossings that learning forms takes. */
enum { MOST_EXCESS_CROSSINGS = 4096 };

static void count_crossing(glue_tape *tape)
{
    if (tape->native->n_crossings > tape->native->n_records + MOST_EXCESS_CROSSINGS)
        tape->is_on = false;
}

bool glue_export(glue_var *var)
{
    glue_tape *tape = var->tape;
    if (var->slots) {
        const hg_slot slot = hg_tape_copy(tape->native, var->slots, (size_t)var->shape.size);
        if (!slot)
            return glue_raise();
        var->slot = slot;
        PyMem_Free(var->slots);
        var->slots = NULL;
    }
    size_t n_payloads;
    const hg_handle exported = hg_tape_export(tape->native, var->slot, &var->shape, &n_payloads);
    for (; n_payloads > 0; n_payloads--)
        Py_INCREF(tape);
    if (!exported)
        return glue_raise();
    count_crossing(tape);
    const bool collecting = PyGC_Disable(); /* a finaliser might use the Var */
    glue_handle *handle = glue_new_handle(exported, GLUE_HELD);
    if (collecting)
        PyGC_Enable();
    if (!handle)
        return false;
    handle->tape_number = tape->number;
    handle->motion = HG_MOVING;
    handle->slot = var->slot;
    glue_give_handle(var, handle);
    return true;
}

/* ---- Looking at an operand ---- */

bool glue_same_shape(const hg_shape *a, const hg_shape *b)
{
    bool same = a->dtype == b->dtype && a->ndim == b->ndim;
    for (int axis = 0; same && axis < a->ndim; axis++)
        same = a->dims[axis] == b->dims[axis];
    return same;
}

bool glue_set_shape(hg_shape *shape, int32_t dtype, int ndim, const int64_t *dims)
{
    int64_t size = 1;
    *shape = (hg_shape){.dtype = (int16_t)dtype, .ndim = (int16_t)ndim};
    for (int axis = 0; axis < ndim && ndim <= HG_TAPED_RANK; axis++) {
        if (dims[axis] < 1 || dims[axis] > INT32_MAX || (size *= dims[axis]) > INT32_MAX / 2)
            return false;
        shape->dims[axis] = (int32_t)dims[axis];
    }
    shape->size = (int32_t)size;
    return dtype >= 0 && ndim <= HG_TAPED_RANK;
}

bool glue_shape_of_holder(const glue_var *holder, hg_shape *shape)
{
    if (holder->tape)
        return *shape = holder->shape, true;
    const hg_tensor *type = holder->handle ? hg_type_of(holder->handle->var) : NULL;
    return type && glue_set_shape(shape, type->dtype, type->ndim, type->dims);
}

static void set_c_strides(glue_operand_info *operand)
{
    int64_t stride = 1;
    for (int axis = operand->shape.ndim - 1; axis >= 0; stride *= operand->shape.dims[axis--])
        operand->strides[axis] = stride;
    operand->offset = 0;
}

static glue_order order_of(PyArrayObject *layout)
{
    return !layout || PyArray_IS_C_CONTIGUOUS(layout)  ? GLUE_CONTIGUOUS
           : glue_has_other_order((PyObject *)layout) ? GLUE_REORDERED
                                                      : GLUE_STRIDED;
}

/* Sets the operand's holder and motion. A tape asks for a var's motion only once. If the var stops
 * being tracked later, the graph passes no gradient to it. */
static bool take_holder(glue_tape *tape, glue_var *holder, glue_operand_info *operand)
{
    operand->holder = holder;
    if (holder->tape) {
        operand->motion = HG_MOVING;
        return holder->tape == tape;
    }
    glue_handle *handle = holder->handle;
    if (handle->tape_number != tape->number) {
        handle->tape_number = tape->number;
        handle->motion = (uint8_t)hg_motion_of(handle->var, tape->first_source);
        handle->slot = 0;
    }
    operand->motion = handle->motion;
    const int32_t dtype = operand->shape.dtype;
    const bool is_double = dtype == HG_FLOAT64 || dtype == HG_COMPLEX128;
    return operand->motion == HG_CONSTANT || (operand->motion != HG_UNKNOWN && is_double);
}

static bool inspect_layout(glue_tape *tape, glue_memory *memory, PyArrayObject *layout,
                           glue_operand_info *operand)
{
    hg_shape whole;
    if (!memory->is_direct || memory->outer || !glue_shape_of_holder(memory->contents, &whole) ||
        whole.dtype != HG_FLOAT64 || PyArray_TYPE(layout) != NPY_DOUBLE ||
        !PyArray_ISBEHAVED_RO(layout) ||
        !glue_set_shape(&operand->shape, HG_FLOAT64, PyArray_NDIM(layout),
                        (int64_t *)PyArray_DIMS(layout)))
        return false;
    operand->memory = memory;
    operand->offset = (PyArray_BYTES(layout) - memory->address) / (int64_t)sizeof(double);
    int64_t ends[] = {operand->offset, operand->offset};
    for (int axis = 0; axis < operand->shape.ndim; axis++) {
        const int64_t size = operand->shape.dims[axis];
        const int64_t stride =
            size > 1 ? PyArray_STRIDE(layout, axis) / (int64_t)sizeof(double) : 0;
        if (llabs(operand->strides[axis] = stride) > whole.size)
            return false;
        ends[stride > 0] += stride * (size - 1);
    }
    return ends[0] >= 0 && ends[1] < whole.size && take_holder(tape, memory->contents, operand);
}

static bool inspect_var(glue_tape *tape, glue_var *var, glue_operand_info *operand)
{
    operand->kind = var->is_number ? GLUE_NUMBER : glue_is_array(var) ? GLUE_ARRAY : GLUE_SCALAR;
    operand->order = order_of(var->layout);
    if (var->memory && (operand->is_by_memory || !glue_plain_handle((PyObject *)var)))
        return inspect_layout(tape, var->memory, var->layout, operand);
    if (!glue_shape_of_holder(var, &operand->shape))
        return false;
    set_c_strides(operand);
    return take_holder(tape, var, operand);
}

bool glue_inspect(glue_tape *tape, PyObject *object, bool by_memory, glue_operand_info *operand)
{
    operand->object = object;
    operand->is_by_memory = by_memory;
    operand->memory = NULL;
    if (glue_as_var(object))
        return inspect_var(tape, (glue_var *)object, operand);
    operand->holder = NULL;
    operand->motion = HG_CONSTANT;
    operand->order = GLUE_CONTIGUOUS;
    operand->offset = 0;
    if (PyArray_CheckExact(object) || Py_IS_TYPE(object, glue.adopted_type)) {
        PyArrayObject *array = (PyArrayObject *)object;
        operand->kind = GLUE_ARRAY;
        operand->order = order_of(array);
        glue_memory *memory = glue_adopter_of(object);
        if (memory)
            return inspect_layout(tape, memory, array, operand);
        if (!glue_is_real_array(object) ||
            !glue_set_shape(&operand->shape, glue_dtype_code((PyObject *)PyArray_DESCR(array)),
                       PyArray_NDIM(array), (int64_t *)PyArray_DIMS(array)))
            return false;
        set_c_strides(operand);
        return true;
    }
    double value;
    const bool is_complex =
        PyComplex_CheckExact(object) || Py_IS_TYPE(object, &PyCDoubleArrType_Type);
    operand->shape = (hg_shape){1, is_complex ? HG_COMPLEX128 : HG_FLOAT64, 0, {0}};
    operand->kind = PyArray_IsScalar(object, Generic) ? GLUE_SCALAR : GLUE_NUMBER;
    return is_complex || glue_as_double(object, &value);
}

/* ---- Bringing operands to the tape ---- */

/* Each move copies the array, which may have to go back soon. So each move doubles the number of
 * requests that the next one takes. */
bool glue_is_worth_moving(glue_tape *tape, glue_var *holder, int64_t size)
{
    enum { MOST_DOUBLINGS = 20 };
    if (!glue_has_room(tape, size) || 8 * size > tape->budget + HG_LARGE_BYTES)
        return false;
    if (size <= HG_SHORT)
        return true;
    if (holder->n_requests++ < (uint64_t)(size / HG_SHORT) << holder->n_doublings)
        return false;
    holder->n_requests = 0;
    holder->n_doublings += holder->n_doublings < MOST_DOUBLINGS;
    return true;
}

static hg_slot place_array(glue_tape *tape, PyArrayObject *given, const hg_shape *shape)
{
    const int type = glue_type_number(shape->dtype);
    const bool is_as_wanted = PyArray_TYPE(given) == type && PyArray_ISCARRAY_RO(given);
    PyArrayObject *array =
        is_as_wanted
            ? (PyArrayObject *)Py_NewRef(given)
            : (PyArrayObject *)PyArray_FromArray(given, PyArray_DescrFromType(type),
                                                 NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST);
    if (!array)
        return 0;
    const size_t bytes = (size_t)PyArray_NBYTES(array);
    const uintptr_t address = (uintptr_t)PyArray_DATA(given) + !is_as_wanted;
    struct glue_constant *known = &tape->constants[address * 0x9E3779B97F4A7C15u >> 60];
    hg_slot slot = known->slot;
    if (known->bytes != bytes ||
        memcmp(hg_value_at(tape->native, slot), PyArray_DATA(array), bytes)) {
        if ((slot = hg_new_slots(tape->native, (size_t)hg_slot_count(shape)))) {
            memcpy(hg_value_at(tape->native, slot), PyArray_DATA(array), bytes);
            known->bytes = bytes;
            known->slot = slot;
        } else {
            glue_raise();
        }
    }
    Py_DECREF(array);
    return slot;
}

static hg_slot place_real(glue_tape *tape, const glue_operand_info *operand)
{
    if (operand->kind == GLUE_ARRAY)
        return place_array(tape, (PyArrayObject *)operand->object, &operand->shape);
    const bool is_complex = operand->shape.dtype == HG_COMPLEX128;
    const hg_slot slot = hg_new_slots(tape->native, 1 + is_complex);
    double *value = slot ? hg_value_at(tape->native, slot) : (double *)glue_raise();
    if (value && is_complex) {
        value[0] = PyComplex_RealAsDouble(operand->object);
        value[1] = PyComplex_ImagAsDouble(operand->object);
    } else if (value) {
        glue_as_double(operand->object, value);
    }
    return slot;
}

static glue_handle *to_import(const glue_operand_info *operand)
{
    glue_handle *handle = operand->holder ? operand->holder->handle : NULL;
    return handle && !handle->slot ? handle : NULL;
}

/* Computes a pending var, and inspects the operands again. After an error it turns the tape off and
 * declines, so that the error is raised at the read, as for any op of the graph. */
static bool compute(glue_tape *tape, hg_handle var, glue_operand_info *operands, size_t count)
{
    if (!glue_run(&var, 1)) {
        tape->is_on = false;
        if (PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError))
            PyErr_Clear();
        return false;
    }
    /* Callbacks may have changed anything. */
    for (glue_operand_info *operand = operands; operand < operands + count; operand++) {
        const glue_operand_info old = *operand;
        if (!old.holder)
            continue;
        if (!glue_inspect(tape, old.object, old.is_by_memory, operand) ||
            operand->motion != old.motion || !glue_same_shape(&operand->shape, &old.shape) ||
            !operand->memory != !old.memory)
            return false;
    }
    return tape->is_on;
}

bool glue_bring(glue_tape *tape, glue_operand_info *operands, size_t count)
{
    if (tape->warm_up > 0)
        return tape->warm_up--, false;
    bool has_imports = false;
    for (size_t i = 0; i < count; i++) {
        const glue_handle *handle = to_import(&operands[i]);
        if (handle &&
            !glue_is_worth_moving(tape, operands[i].holder, hg_type_of(handle->var)->size))
            return false;
        has_imports |= handle != NULL;
    }
    for (size_t i = 0; has_imports && i < count; i++) {
        const glue_handle *handle = to_import(&operands[i]);
        if (handle && !(hg_flags(handle->var) & HG_COMPUTED) &&
            !compute(tape, handle->var, operands, count))
            return false;
    }
    for (glue_operand_info *operand = operands; operand < operands + count; operand++) {
        glue_handle *handle = has_imports ? to_import(operand) : NULL;
        if (handle && !(hg_flags(handle->var) & HG_COMPUTED))
            return false;
        if (handle && !(handle->slot = hg_tape_import(tape->native, handle->var,
                                                      handle->motion != HG_CONSTANT)))
            return glue_raise();
        const glue_var *holder = operand->holder;
        operand->first = !holder        ? place_real(tape, operand)
                         : holder->tape ? holder->slot
                                        : holder->handle->slot;
        if (!holder && !operand->first)
            return false;
    }
    if (has_imports)
        count_crossing(tape);
    return true;
}

/* ---- The slots of an operand ---- */

bool glue_broadcast(glue_operand_info *operand, const hg_shape *shape)
{
    const hg_shape own = operand->shape;
    const int added = shape->ndim - own.ndim;
    if (added < 0)
        return false;
    for (int axis = shape->ndim - 1; axis >= 0; axis--) {
        const int32_t size = axis < added ? 1 : own.dims[axis - added];
        if (size != 1 && size != shape->dims[axis])
            return false;
        operand->strides[axis] = size == 1 ? 0 : operand->strides[axis - added];
    }
    operand->shape = *shape;
    operand->shape.dtype = own.dtype;
    return true;
}

static int64_t *list_from(const glue_operand_info *operand, int axis, int64_t offset,
                          int64_t *slots)
{
    const int ndim = operand->shape.ndim;
    const int64_t count = ndim ? operand->shape.dims[axis] : 1,
                  stride = ndim ? operand->strides[axis] : 0;
    const int64_t *all = operand->holder ? operand->holder->slots : NULL;
    if (axis + 1 < ndim) {
        for (int64_t i = 0; i < count; i++)
            slots = list_from(operand, axis + 1, offset + i * stride, slots);
        return slots;
    }
    if (all && stride == 1)
        memcpy(slots, all + offset, (size_t)count * sizeof *slots);
    for (int64_t i = 0; all && stride != 1 && i < count; i++)
        slots[i] = all[offset + i * stride];
    for (int64_t i = 0, slot = operand->first + offset; !all && i < count; i++, slot += stride)
        slots[i] = slot;
    return slots + count;
}

static bool is_in_c_order(const glue_operand_info *operand)
{
    int64_t stride = 1;
    for (int axis = operand->shape.ndim - 1; axis >= 0; stride *= operand->shape.dims[axis--])
        if (operand->shape.dims[axis] > 1 && operand->strides[axis] != stride)
            return false;
    return true;
}

void glue_note_use(const glue_operand_info *operand)
{
    hg_shape whole;
    if (operand->memory && !(glue_shape_of_holder(operand->holder, &whole) &&
                             glue_same_shape(&whole, &operand->shape) && is_in_c_order(operand)))
        operand->memory->has_taped_views = true;
}

void glue_list_slots(const glue_operand_info *operand, int64_t *slots)
{
    glue_note_use(operand);
    list_from(operand, 0, operand->offset, slots);
}

/* Whether the slots are consecutive, and in one chunk of the tape. */
static bool are_in_a_row(const int64_t *slots, int64_t count)
{
    int64_t mismatch = (slots[0] ^ slots[count - 1]) >> HG_CHUNK_BITS;
    for (int64_t i = 1; i < count; i++)
        mismatch |= slots[i] - slots[i - 1] - 1;
    return !mismatch;
}

hg_slot glue_place(glue_tape *tape, const glue_operand_info *operand)
{
    const int64_t *all = operand->holder ? operand->holder->slots : NULL,
                  size = operand->shape.size;
    glue_note_use(operand);
    if (is_in_c_order(operand) && (!all || are_in_a_row(all + operand->offset, size)))
        return (hg_slot)(all ? all[operand->offset] : operand->first + operand->offset);
    int64_t few[HG_SHORT], *slots = size <= HG_SHORT ? few : PyMem_New(int64_t, (size_t)size);
    if (!slots)
        return PyErr_NoMemory(), 0;
    list_from(operand, 0, operand->offset, slots);
    const hg_slot slot = hg_tape_copy(tape->native, slots, (size_t)size);
    if (slots != few)
        PyMem_Free(slots);
    return slot ? slot : (glue_raise(), 0);
}

PyObject *glue_read_taped_memory(glue_var *view)
{
    const glue_var *contents = view->memory->contents;
    glue_tape *tape = contents ? contents->tape : NULL;
    glue_operand_info operand;
    if (!tape || !glue_inspect(tape, (PyObject *)view, true, &operand) ||
        operand.shape.size > HG_SHORT || operand.shape.size >= contents->shape.size)
        return NULL;
    int64_t slots[HG_SHORT];
    operand.first = contents->slot;
    list_from(&operand, 0, operand.offset, slots);
    return glue_taped_var(tape, hg_tape_copy(tape->native, slots, (size_t)operand.shape.size),
                          &operand.shape, GLUE_ARRAY);
}
