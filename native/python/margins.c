/* Finds the searches that a call makes, such as a bisection, from the margins of its comparisons.
 *
 * A margin is the distance between the two sides of a comparison. At one place in the code, a
 * search shows as a run of margins that shrink geometrically while the outcome keeps turning. What
 * it finds depends on the inputs only through those outcomes, and so has no derivative. */
#include "taping.h"

enum {
    N_PLACES = 128,    /* a power of two; comparisons at further places are not looked at */
    SHORTEST_RUN = 7,  /* which counts as a search */
    FEWEST_TURNS = 2,  /* a test for convergence turns only once */
    MOST_ELEMENTS = 64 /* that are looked at in a comparison of arrays */
};

/* Each margin of a run is below a bound, which starts at SLACK times its first margin and shrinks
 * by SHRINKING at each step. A bisection halves its margins, but one may be small by luck. The next
 * then is not, so the second margin may raise the bound. */
static const double SLACK = 4, SHRINKING = 0.55;
/* Margins below this share of the first are rounding errors, as when a search goes on too long. */
static const double ROUNDING = 1e-12;

typedef struct {
    PyObject *code; /* NULL in an empty entry */
    int offset;
    bool outcome; /* of the latest comparison */
    double bound, rounding;
    int64_t length, n_turns; /* of the current run */
    int64_t n_comparisons, n_in_searches, longest_search;
} place;

struct glue_margins {
    PyObject_HEAD
    place *places; /* a hash table, made on first use */
};

/* The entry for an instruction, or NULL if there is no room. */
static place *place_of(glue_margins *self, PyObject *code, int offset)
{
    if (!self->places && !(self->places = PyMem_Calloc(N_PLACES, sizeof(place))))
        return NULL;
    const size_t hash = ((uintptr_t)code + (size_t)offset) * 0x9E3779B97F4A7C15u >> 32;
    for (size_t i = 0; i < N_PLACES; i++) {
        place *entry = &self->places[(hash + i) % N_PLACES];
        if (!entry->code)
            *entry = (place){.code = Py_NewRef(code), .offset = offset};
        if (entry->code == code && entry->offset == offset)
            return entry;
    }
    return NULL;
}

static void end_run(place *at)
{
    if (at->length >= SHORTEST_RUN && at->n_turns >= FEWEST_TURNS) {
        at->n_in_searches += at->length;
        at->longest_search = Py_MAX(at->longest_search, at->length);
    }
    at->length = at->n_turns = 0;
}

static void note(place *at, double margin, bool outcome)
{
    if (margin <= at->rounding)
        return;
    if (at->length == 0 || (at->length > 1 && margin > at->bound)) {
        end_run(at);
        at->bound = 0;
    }
    if (at->length <= 1 && SLACK * margin > at->bound) {
        at->bound = SLACK * margin;
        at->rounding = ROUNDING * margin;
    }
    at->n_turns += at->length > 0 && outcome != at->outcome;
    at->bound *= SHRINKING;
    at->outcome = outcome;
    at->length++;
    at->n_comparisons++;
}

/* Many searches may run side by side in an array. Its margin is the sum of theirs, and its outcome
 * is a parity, which turns about as often as one of theirs does. */
static void note_elements(place *at, const double *x, int x_step, const double *y, int y_step,
                          int64_t size)
{
    double margin = 0;
    bool outcome = false;
    for (int64_t i = 0; i < size; i += 1 + (size - 1) / MOST_ELEMENTS) {
        const double difference = x[i * x_step] - y[i * y_step];
        margin += isfinite(difference) ? fabs(difference) : 0;
        outcome ^= difference < 0;
    }
    if (at)
        note(at, margin, outcome);
}

void glue_note_margins(glue_margins *self, const double *x, int x_step, const double *y, int y_step,
                       int64_t size)
{
    PyFrameObject *frame = PyEval_GetFrame();
    if (!frame)
        return;
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    note_elements(place_of(self, code, PyFrame_GetLasti(frame)), x, x_step, y, y_step, size);
    Py_DECREF(code);
}

/* note(code, offset, differences): a float, or a contiguous array of float64 */
static PyObject *margins_note(glue_margins *self, PyObject *const *args, Py_ssize_t count)
{
    const int offset = count == 3 ? (int)PyLong_AsLong(args[1]) : PyErr_BadArgument();
    if (PyErr_Occurred())
        return NULL;
    const bool is_array = PyArray_Check(args[2]);
    const double zero = 0, number = is_array ? 0 : PyFloat_AsDouble(args[2]);
    if (PyErr_Occurred())
        return NULL;
    PyArrayObject *array = (PyArrayObject *)args[2];
    note_elements(place_of(self, args[0], offset), is_array ? PyArray_DATA(array) : &number, 1,
                  &zero, 0, is_array ? PyArray_SIZE(array) : 1);
    Py_RETURN_NONE;
}

/* searches() -> [(code, offset, the most steps of one search)] */
static PyObject *margins_searches(glue_margins *self, PyObject *unused __attribute__((unused)))
{
    PyObject *found = PyList_New(0);
    for (size_t i = 0; found && self->places && i < N_PLACES; i++) {
        place *at = &self->places[i];
        end_run(at);
        /* Among many margins, a few shrink by chance. */
        if (!at->n_in_searches || 2 * at->n_in_searches < at->n_comparisons)
            continue;
        PyObject *item = Py_BuildValue("OiL", at->code, at->offset, (long long)at->longest_search);
        if (!item || PyList_Append(found, item) < 0)
            Py_CLEAR(found);
        Py_XDECREF(item);
    }
    return found;
}

static void margins_dealloc(glue_margins *self)
{
    for (size_t i = 0; self->places && i < N_PLACES; i++)
        Py_XDECREF(self->places[i].code);
    PyMem_Free(self->places);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject glue_margins_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Margins",
    .tp_basicsize = sizeof(glue_margins),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)margins_dealloc,
    .tp_methods =
        (PyMethodDef[]){{"note", (PyCFunction)(void (*)(void))margins_note, METH_FASTCALL, NULL},
                        {"searches", (PyCFunction)margins_searches, METH_NOARGS, NULL},
                        {0}},
};
