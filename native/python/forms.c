/* Calls of any pure function on the tape. A call's signature is the function, the types of its
 * operands and the values of its other arguments. Once a signature has come often,
 * runtime/_tracer/learning.py records the function for it as a form, which then runs in C. */
#include "taping.h"

#include <structmember.h>

enum { MOST_WORDS = 160, N_BUCKETS = 1 << 10, MOST_ENTRIES = 2 * N_BUCKETS, DEEPEST = 3 };
/* A form is dropped once its guard has failed this many times more often than it has held. */
enum { MOST_EXCESS_FAILURES = 64 };

typedef struct {
    PyObject_HEAD
    hg_form native;
    PyObject *kept; /* a list of the Python objects that `native` points into */
    uint8_t kinds[HG_MOST_FORM_OPERANDS];
    int32_t n_output_slots;
    bool is_nested;       /* its method `assemble` makes the result from a list of the outputs */
    uint64_t tape_number; /* of the latest tape whose `enter` method has been given it */
} form;

/* FormBase(program, inputs, outputs, has_guard, is_nested). An operand is (dims, dtype code,
 * is_active, kind). */
static int form_init(form *self, PyObject *args, PyObject *keywords __attribute__((unused)))
{
    PyObject *program, *groups[2];
    int has_guard, is_nested;
    if (!PyArg_ParseTuple(args, "OO!O!pp", &program, &PyList_Type, groups, &PyList_Type, groups + 1,
                          &has_guard, &is_nested) ||
        !(self->native.program = glue_program_in(program)) ||
        !(self->kept = Py_BuildValue("[O]", program)))
        return -1;
    const int32_t n_inputs = self->native.n_inputs = (int32_t)PyList_GET_SIZE(groups[0]);
    const int32_t count = n_inputs + (self->native.n_outputs = (int32_t)PyList_GET_SIZE(groups[1]));
    self->n_output_slots = self->native.has_guard = has_guard;
    self->is_nested = is_nested;
    for (int32_t i = 0; i < count; i++) {
        hg_form_operand *operand = &self->native.operands[i % HG_MOST_FORM_OPERANDS];
        PyArray_Dims dims = {0};
        int dtype, is_active, kind;
        if (!PyArg_ParseTuple(
                PyList_GET_ITEM(groups[i >= n_inputs], i < n_inputs ? i : i - n_inputs), "O&ipi",
                PyArray_IntpConverter, &dims, &dtype, &is_active, &kind))
            return -1;
        const bool fits = count <= HG_MOST_FORM_OPERANDS &&
                          glue_set_shape(&operand->shape, dtype, dims.len, (int64_t *)dims.ptr);
        PyDimMem_FREE(dims.ptr);
        if (!fits || (i >= n_inputs && operand->shape.size > HG_SHORT))
            return PyErr_SetString(PyExc_ValueError, "Form: its operands do not fit on a tape"), -1;
        operand->n_slots = hg_slot_count(&operand->shape);
        operand->is_active = is_active;
        self->kinds[i] = (uint8_t)kind;
        self->n_output_slots += i < n_inputs ? 0 : operand->n_slots;
    }
    return 0;
}

static void form_dealloc(form *self)
{
    hg_form_clear(&self->native);
    Py_XDECREF(self->kept);
    Py_TYPE(self)->tp_free(self);
}

/* set_body(part, plan, hosts) */
static PyObject *form_set_body(form *self, PyObject *args)
{
    int part;
    PyObject *plan, *hosts;
    if (!PyArg_ParseTuple(args, "iOO!", &part, &plan, &PyList_Type, &hosts) ||
        PyList_Append(self->kept, args) < 0)
        return NULL;
    struct hg_form_body *body = &self->native.bodies[part];
    if (!body->plan) /* or else another thread has been faster */
        *body = (struct hg_form_body){.plan = glue_plan_in(plan), .hosts = hosts};
    return body->plan ? Py_NewRef(Py_None) : NULL;
}

PyTypeObject glue_form_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.FormBase",
    .tp_basicsize = sizeof(form),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)form_init,
    .tp_dealloc = (destructor)form_dealloc,
    .tp_methods =
        (PyMethodDef[]){{"set_body", (PyCFunction)form_set_body, METH_VARARGS, NULL}, {0}},
};

/* ---- Signatures ---- */

typedef struct {
    int64_t words[MOST_WORDS];
    size_t n_words, n_operands;
    glue_operand_info operands[HG_MOST_FORM_OPERANDS];
    bool moves;
} signature;

enum { OPERAND, INTEGER, SINGLETON, TEXT, DTYPE, SLICE, LIST, TUPLE };

static bool add_word(signature *s, int64_t word)
{
    if (s->n_words == MOST_WORDS)
        return false;
    s->words[s->n_words++] = word;
    return true;
}

static bool describe_operand(glue_tape *tape, signature *s, PyObject *object)
{
    glue_operand_info *operand = &s->operands[s->n_operands];
    if (s->n_operands + 1 == HG_MOST_FORM_OPERANDS || !glue_inspect(tape, object, false, operand) ||
        operand->shape.size > GLUE_MOST_IN_OPERAND ||
        (operand->order == GLUE_REORDERED && operand->shape.ndim > 2))
        return false;
    s->n_operands++;
    s->moves |= operand->motion == HG_MOVING;
    const hg_shape *shape = &operand->shape;
    const int64_t type = shape->dtype << 4 | shape->ndim << 8 |
                         (operand->motion != HG_CONSTANT) << 12 | operand->kind << 13 |
                         operand->order << 16;
    int64_t dims = 0;
    for (int axis = 0; axis < shape->ndim; axis++)
        dims = dims << 15 | shape->dims[axis];
    return add_word(s, OPERAND | type) && add_word(s, dims);
}

static bool describe_text(signature *s, PyObject *text)
{
    Py_ssize_t length;
    const char *bytes = PyUnicode_IS_ASCII(text) ? PyUnicode_AsUTF8AndSize(text, &length) : NULL;
    bool done = bytes && add_word(s, TEXT | length << 4);
    for (Py_ssize_t i = 0; done && i < length; i += 8) {
        int64_t word = 0;
        memcpy(&word, bytes + i, (size_t)(length - i < 8 ? length - i : 8));
        done = add_word(s, word);
    }
    return done;
}

/* Adds an argument to the signature. `_with_operands` in runtime/_tracer/learning.py finds the
 * operands in the same order. */
static bool describe(glue_tape *tape, signature *s, PyObject *object, int depth)
{
    int64_t integer;
    if (glue_as_var(object) || PyArray_Check(object) || PyFloat_Check(object) ||
        PyComplex_Check(object))
        return describe_operand(tape, s, object);
    if (glue_as_integer(object, &integer))
        return add_word(s, INTEGER | PyLong_CheckExact(object) << 4) && add_word(s, integer);
    if (object == Py_None || object == Py_Ellipsis || PyBool_Check(object) ||
        (PyType_CheckExact(object) &&
         !PyType_HasFeature((PyTypeObject *)object, Py_TPFLAGS_HEAPTYPE)))
        return add_word(s, SINGLETON) && add_word(s, (intptr_t)object);
    if (PyUnicode_CheckExact(object))
        return describe_text(s, object);
    if (PyArray_DescrCheck(object))
        return glue_dtype_code(object) >= 0 && add_word(s, DTYPE | glue_dtype_code(object) << 4);
    const bool is_list = PyList_CheckExact(object);
    bool done = (is_list || PyTuple_CheckExact(object)) && depth < DEEPEST &&
                add_word(s, (is_list ? LIST : TUPLE) | PySequence_Fast_GET_SIZE(object) << 4);
    for (Py_ssize_t i = 0; done && i < PySequence_Fast_GET_SIZE(object); i++)
        done = describe(tape, s, PySequence_Fast_GET_ITEM(object, i), depth + 1);
    return done;
}

static bool describe_call(glue_tape *tape, signature *s, PyObject *function, PyObject *const *args,
                          Py_ssize_t count, PyObject *keywords)
{
    const Py_ssize_t n_keywords = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    s->n_words = s->n_operands = 0;
    s->moves = false;
    bool done = add_word(s, (intptr_t)function) && add_word(s, count);
    for (Py_ssize_t i = 0; done && i < count + n_keywords; i++)
        done = describe(tape, s, args[i], 0) &&
               (i < count || describe_text(s, PyTuple_GET_ITEM(keywords, i - count)));
    return done && s->moves;
}

/* ---- The table of signatures ---- */

typedef struct entry {
    struct entry *next;
    PyObject *function;
    /* What has been learned: NULL for nothing yet, None if the call cannot be learned, a form,
     * Ellipsis if the function returns its first operand, or the bytes of a `view` if it returns a
     * view of its first operand. */
    PyObject *answer;
    uint64_t tape_number; /* of the tape that has had these sightings */
    int64_t n_sightings, n_failures;
    size_t n_words;
    int64_t words[];
} entry;

typedef struct {
    int64_t offset, ndim, dims[HG_TAPED_RANK], strides[HG_TAPED_RANK];
} view;

static entry *buckets[N_BUCKETS];
static size_t n_entries;

static void forget_all(void)
{
    for (size_t i = 0; n_entries > 0; i = (i + 1) % N_BUCKETS) {
        while (buckets[i]) {
            entry *first = buckets[i];
            buckets[i] = first->next;
            n_entries--;
            Py_DECREF(first->function);
            Py_XDECREF(first->answer);
            PyMem_Free(first);
        }
    }
}

GLUE_FUNCTION(glue_forget_forms)
{
    forget_all();
    Py_RETURN_NONE;
}

static entry *entry_for(const signature *s, PyObject *function)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < s->n_words; i++)
        hash = (hash + (uint64_t)s->words[i] + 1) * 0x9E3779B97F4A7C15u;
    const size_t bytes = s->n_words * sizeof *s->words;
    entry **bucket = &buckets[(hash >> 48) % N_BUCKETS], *found = *bucket;
    while (found && (found->n_words != s->n_words || memcmp(found->words, s->words, bytes) != 0))
        found = found->next;
    if (found)
        return found;
    if (n_entries == MOST_ENTRIES)
        forget_all();
    if (!(found = PyMem_Malloc(sizeof *found + bytes)))
        return (entry *)PyErr_NoMemory();
    *found = (entry){.next = *bucket, .function = Py_NewRef(function), .n_words = s->n_words};
    memcpy(found->words, s->words, bytes);
    n_entries++;
    return *bucket = found;
}

/* ---- Calls ---- */

static PyObject *copy_of(const glue_tape *tape, hg_slot slot, const hg_shape *shape)
{
    npy_intp dims[HG_TAPED_RANK];
    for (int axis = 0; axis < shape->ndim; axis++)
        dims[axis] = shape->dims[axis];
    PyArrayObject *array =
        (PyArrayObject *)PyArray_SimpleNew(shape->ndim, dims, glue_type_number(shape->dtype));
    if (array)
        memcpy(PyArray_DATA(array), hg_value_at(tape->native, slot), (size_t)PyArray_NBYTES(array));
    return (PyObject *)array;
}

static bool place_all(glue_tape *tape, signature *s, hg_slot *slots)
{
    bool done = glue_bring(tape, s->operands, s->n_operands);
    for (size_t i = 0; done && i < s->n_operands; i++)
        done = (slots[i] = glue_place(tape, &s->operands[i])) != 0;
    return done;
}

/* Has Python record the call, and stores the answer in the table. It does not serve this call. */
static void learn(glue_tape *tape, signature *s, PyObject *function, PyObject *const *args,
                  Py_ssize_t count, PyObject *keywords)
{
    hg_slot slots[HG_MOST_FORM_OPERANDS];
    const Py_ssize_t n_values = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *examples = place_all(tape, s, slots) ? PyList_New(0) : NULL;
    PyObject *values = examples ? PyTuple_New(n_values) : NULL;
    for (Py_ssize_t i = 0; values && i < n_values; i++)
        PyTuple_SET_ITEM(values, i, Py_NewRef(args[i]));
    for (size_t i = 0; values && i < s->n_operands; i++) {
        const glue_operand_info *operand = &s->operands[i];
        PyObject *example = Py_BuildValue("NNii", copy_of(tape, slots[i], &operand->shape),
                                          PyBool_FromLong(operand->motion != HG_CONSTANT),
                                          operand->kind, operand->order);
        if (!example || PyList_Append(examples, example) < 0)
            Py_CLEAR(values);
        Py_XDECREF(example);
    }
    PyObject *answer =
        values ? PyObject_CallFunctionObjArgs(glue.learn_form, function, values,
                                              keywords ? keywords : Py_None, examples, NULL)
               : NULL;
    entry *known = answer ? entry_for(s, function) : NULL;
    if (known) /* the answer False means "ask again later" */
        Py_XSETREF(known->answer, answer == Py_False ? NULL : Py_NewRef(answer));
    Py_XDECREF(answer);
    Py_XDECREF(values);
    Py_XDECREF(examples);
}

static bool enter_in(glue_tape *tape, form *self)
{
    if (self->tape_number == tape->number)
        return true;
    PyObject *done = PyObject_CallMethod((PyObject *)tape, "enter", "O", self);
    Py_XDECREF(done);
    self->tape_number = done ? tape->number : 0;
    return done != NULL;
}

/* Runs a form, and returns the first slot of its outputs, or 0. An error in the program is cleared,
 * so that the graph raises it. */
static hg_slot run(glue_tape *tape, form *self, const hg_slot *inputs)
{
    hg_tape *native = tape->native;
    const size_t count = (size_t)self->n_output_slots;
    hg_slot out = hg_new_slots(native, count);
    hg_form_run running;
    const hg_status status =
        out ? hg_form_begin(native, &self->native, inputs, out, &running) : HG_FAILED;
    if (status == HG_FAILED && hg_error_code() >= HG_NO_MEMORY)
        glue_raise();
    if (status != HG_CALL)
        return status == HG_FINISHED ? out : 0;
    const bool done = glue_drive_form(&running);
    hg_form_end(&running, done);
    if (!done && PyErr_ExceptionMatches(PyExc_Exception) &&
        !PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    if (!done || !tape->is_on)
        return 0;
    /* Another thread may have exported a Var meanwhile, and records must keep their order. */
    if (native->next != out + count) {
        const hg_slot old = out;
        if (!(out = hg_new_slots(native, count)))
            return glue_raise(), 0;
        memcpy(hg_value_at(native, out), hg_value_at(native, old), count * sizeof(double));
    }
    return out;
}

static PyObject *output_of(glue_tape *tape, const form *self, int32_t index, hg_slot slot)
{
    const hg_form_operand *output = &self->native.operands[index];
    const glue_kind kind = self->kinds[index];
    if (output->is_active)
        return glue_taped_var(tape, slot, &output->shape, kind);
    PyObject *array = copy_of(tape, slot, &output->shape);
    if (array && kind == GLUE_NUMBER)
        Py_SETREF(array,
                  PyArray_GETITEM((PyArrayObject *)array, PyArray_DATA((PyArrayObject *)array)));
    return array && kind == GLUE_SCALAR ? PyArray_Return((PyArrayObject *)array) : array;
}

static PyObject *result_of(glue_tape *tape, form *self, hg_slot out)
{
    const int32_t first = self->native.n_inputs;
    if (!self->is_nested)
        return output_of(tape, self, first, out);
    PyObject *outputs = PyList_New(self->native.n_outputs);
    for (int32_t i = 0; outputs && i < self->native.n_outputs; i++) {
        PyObject *output = output_of(tape, self, first + i, out);
        if (output)
            PyList_SET_ITEM(outputs, i, output);
        else
            Py_CLEAR(outputs);
        out += (hg_slot)self->native.operands[first + i].n_slots;
    }
    return outputs ? PyObject_CallMethod((PyObject *)self, "assemble", "N", outputs) : NULL;
}

static PyObject *call_form(glue_tape *tape, form *self, signature *s, PyObject *function)
{
    hg_slot inputs[HG_MOST_FORM_OPERANDS];
    if (!glue_has_room(tape, self->n_output_slots) || !place_all(tape, s, inputs) ||
        !enter_in(tape, self) || !tape->is_on)
        return NULL;
    const hg_slot out = run(tape, self, inputs);
    const hg_slot last = out + (hg_slot)self->n_output_slots - 1;
    if (out && (!self->native.has_guard || *(const bool *)hg_value_at(tape->native, last)))
        return hg_tape_form(tape->native, &self->native, inputs, out) ? result_of(tape, self, out)
                                                                      : glue_raise();
    entry *known = PyErr_Occurred() ? NULL : entry_for(s, function);
    if (known && (known->n_failures += 2) > MOST_EXCESS_FAILURES)
        Py_XSETREF(known->answer, Py_NewRef(Py_None));
    return NULL;
}

PyObject *glue_tape_call(glue_tape *tape, PyObject *function, PyObject *const *args,
                         Py_ssize_t count, PyObject *keywords)
{
    signature s;
    if (tape->warm_up > 0 || !describe_call(tape, &s, function, args, count, keywords) ||
        !glue_is_numpy_lenient())
        return NULL;
    entry *known = entry_for(&s, function);
    if (!known || known->answer == Py_None)
        return NULL;
    if (!known->answer) {
        known->n_sightings = known->tape_number == tape->number ? known->n_sightings + 1 : 1;
        known->tape_number = tape->number;
        if (known->n_sightings >= tape->sightings) {
            /* If Python puts the learning off, each further try waits longer. */
            known->n_sightings = known->n_failures -= 4 * tape->sightings;
            learn(tape, &s, function, args, count, keywords);
        }
        return NULL;
    }
    if (known->answer == Py_Ellipsis)
        return glue_as_var(s.operands[0].object) ? Py_NewRef(s.operands[0].object) : NULL;
    if (PyBytes_Check(known->answer)) {
        view v;
        hg_shape shape;
        memcpy(&v, PyBytes_AS_STRING(known->answer), sizeof v);
        return glue_set_shape(&shape, HG_FLOAT64, (int)v.ndim, v.dims)
                   ? glue_tape_view(tape, s.operands[0].object, &shape, v.offset, v.strides)
                   : NULL;
    }
    known->n_failures -= known->n_failures > 0;
    form *self = (form *)Py_NewRef(known->answer);
    PyObject *result = call_form(tape, self, &s, function);
    Py_DECREF(self);
    return result;
}
