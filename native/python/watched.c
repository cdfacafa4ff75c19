/* Wraps an op's callbacks, with what they could reach when the op was built.
 *
 * Callbacks run later than the line that builds their op. A `Watched` callback checks first that
 * the variables which it names are still bound as they were. What can change in place is its
 * *state*, of which it compares a digest. If that holds arrays or floats, the op runs at once.
 * runtime/_custom/outside.py raises the errors. */
#include "outside.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *callback;
    PyObject *bindings; /* NULL, or a list */
    PyObject *values;   /* NULL, or a list of the floats, arrays and Vars within reach */
    bool reaches_state; /* it reaches something that can change while no variable is rebound */
    bool reads_state;   /* it reads an array, or a float in a container or an attribute */
    /* NULL, or a tuple of the op's callbacks that read state. A call of this one may change it. */
    PyObject *stateful;
    PyObject *updated;  /* NULL, or a list of the names and keys that it stores into */
    uint64_t kind;      /* a hash of the code of the op's callbacks */
    uint64_t digest;    /* of its state when the op was built, or 0 if that is not to be compared */
    /* `compile` has recorded it, and runs it again in later calls, whose state may differ. So its
     * digest is compared only once. */
    bool is_replayed;
} watched;

static void drop_findings(search *s)
{
    Py_XDECREF(s->bindings);
    Py_XDECREF(s->values);
    Py_XDECREF(s->updated);
}

static uint64_t digest_of_arrays(PyObject *values)
{
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; values && i < PyList_GET_SIZE(values); i++)
        if (PyArray_Check(PyList_GET_ITEM(values, i)))
            hash += glue_digest_of_array((PyArrayObject *)PyList_GET_ITEM(values, i), FEW_SAMPLES);
    return hash;
}

/* A digest, from FEW_SAMPLES of each array, of the state that all of these callbacks read now. If
 * `callback` is among them, `*own` gets that of its own state from MANY_SAMPLES, or 0 if another
 * callback may have changed that state. */
static uint64_t digest_now(PyObject *callbacks, PyObject *callback, uint64_t *own)
{
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; callbacks && i < PyTuple_GET_SIZE(callbacks); i++) {
        search s;
        PyObject *assigned = NULL;
        const bool is_own = PyTuple_GET_ITEM(callbacks, i) == callback;
        glue_search_callback(&s, PyTuple_GET_ITEM(callbacks, i), &assigned, is_own);
        drop_findings(&s);
        Py_XDECREF(assigned);
        hash = glue_mixed(hash, s.rough_digest);
        if (is_own)
            *own = s.is_shared ? 0 : s.digest;
    }
    return hash;
}

static bool is_bound_as_before(PyObject *bindings)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(bindings); i++) {
        PyObject *const *binding = PySequence_Fast_ITEMS(PyList_GET_ITEM(bindings, i));
        if (bound_in(binding[OWNER], binding[NAME]) != binding[VALUE])
            return false;
    }
    return true;
}

static bool tell(PyObject *listener, watched *self)
{
    PyObject *result = PyObject_CallOneArg(listener, (PyObject *)self);
    Py_XDECREF(result);
    return result != NULL;
}

/* False if the state, whose digest was `now` before the call, has changed in a way that raises. */
static bool is_state_as_before(watched *self, uint64_t now)
{
    if (self->digest && now && self->digest != now && !tell(glue.on_changed_state, self))
        return false;
    if (self->is_replayed)
        self->digest = 0;
    return true;
}

static PyObject *watched_call(watched *self, PyObject *const *args, size_t count,
                              PyObject *keywords)
{
    if (self->bindings && !is_bound_as_before(self->bindings) && !tell(glue.on_rebound, self))
        return NULL;
    uint64_t own = 0;
    const uint64_t arrays = digest_of_arrays(self->values);
    const uint64_t state = digest_now(self->stateful, self->callback, &own);
    for (Py_ssize_t i = 0; self->updated && i < PyList_GET_SIZE(self->updated); i++)
        PySet_Add(glue.updated_names, PyList_GET_ITEM(self->updated, i));
    if (PyErr_Occurred())
        return NULL;
    PyObject *result = PyObject_Vectorcall(self->callback, args, count, keywords);
    if (!result) {
        self->digest = 0; /* the program may mend the state, and read again */
        return NULL;
    }
    const bool has_changed_state = digest_now(self->stateful, NULL, NULL) != state;
    const bool done = !PyErr_Occurred() &&
                      (digest_of_arrays(self->values) == arrays || tell(glue.on_written, self)) &&
                      (!has_changed_state || tell(glue.on_own_state, self)) &&
                      is_state_as_before(self, own);
    if (!done)
        Py_CLEAR(result);
    return result;
}

static PyObject *watched_check(watched *self, PyObject *unused __attribute__((unused)))
{
    uint64_t own = 0;
    digest_now(self->stateful, self->callback, &own);
    const bool holds =
        !PyErr_Occurred() &&
        (!self->bindings || is_bound_as_before(self->bindings) || tell(glue.on_rebound, self)) &&
        is_state_as_before(self, own);
    return holds ? Py_NewRef(Py_None) : NULL;
}

static int watched_traverse(watched *self, visitproc visit, void *arg)
{
    Py_VISIT(self->callback);
    Py_VISIT(self->bindings);
    Py_VISIT(self->values);
    Py_VISIT(self->stateful);
    return 0;
}

static void watched_dealloc(watched *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->callback);
    Py_XDECREF(self->bindings);
    Py_XDECREF(self->values);
    Py_XDECREF(self->stateful);
    Py_XDECREF(self->updated);
    PyObject_GC_Del(self);
}

static PyMemberDef watched_members[] = {
    {"__wrapped__", T_OBJECT, offsetof(watched, callback), READONLY, NULL},
    {"bindings", T_OBJECT, offsetof(watched, bindings), READONLY, NULL},
    {"values", T_OBJECT, offsetof(watched, values), READONLY, NULL},
    {"kind", T_ULONGLONG, offsetof(watched, kind), READONLY, NULL},
    {"reaches_state", T_BOOL, offsetof(watched, reaches_state), READONLY, NULL},
    {"reads_state", T_BOOL, offsetof(watched, reads_state), READONLY, NULL},
    {0},
};

PyTypeObject glue_watched_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Watched",
    .tp_basicsize = sizeof(watched),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_vectorcall_offset = offsetof(watched, call),
    .tp_call = PyVectorcall_Call,
    .tp_traverse = (traverseproc)watched_traverse,
    .tp_dealloc = (destructor)watched_dealloc,
    .tp_members = watched_members,
    .tp_methods = (PyMethodDef[]){{"check", (PyCFunction)watched_check, METH_NOARGS, NULL}, {0}},
};

/* Wraps `*callback` as a Watched one, unless it reaches nothing. Mixes its code into `*kind`. */
static bool watch_one(PyObject **callback, PyObject **assigned, uint64_t *kind)
{
    search s;
    glue_search_callback(&s, *callback, assigned, true);
    for (int i = 0; i < s.n_found; i++)
        *kind = glue_mixed(*kind, (uintptr_t)PyFunction_GET_CODE(s.found[i].function));
    bool is_wanted = !s.failed && (s.bindings || s.values || s.updated || s.reaches_state);
    watched *self = is_wanted ? PyObject_GC_New(watched, &glue_watched_type) : NULL;
    if (!self) {
        drop_findings(&s);
        return !is_wanted && !s.failed;
    }
    self->call = (vectorcallfunc)watched_call;
    self->callback = *callback;
    self->bindings = s.bindings;
    self->values = s.values;
    self->reaches_state = s.reaches_state;
    self->reads_state = s.reads_state && !s.may_wait;
    self->updated = s.updated;
    self->stateful = NULL;
    self->kind = 0;
    self->digest = s.may_wait ? 0 : s.digest;
    self->is_replayed = hg_current_mode() & HG_JOURNALING;
    PyObject_GC_Track(self);
    *callback = (PyObject *)self;
    return true;
}

/* Stops checking the variables that one of the op's callbacks assigns. Such a variable is the
 * callbacks' own state, as a counter is. */
static bool forget_assigned(watched *self, PyObject *assigned)
{
    for (Py_ssize_t i = self->bindings ? PyList_GET_SIZE(self->bindings) : 0; i-- > 0;) {
        PyObject *const *binding = PySequence_Fast_ITEMS(PyList_GET_ITEM(self->bindings, i));
        bool is_own = false;
        for (Py_ssize_t j = 0; !is_own && j < PyList_GET_SIZE(assigned); j++) {
            PyObject *const *variable = PySequence_Fast_ITEMS(PyList_GET_ITEM(assigned, j));
            is_own = variable[OWNER] == binding[OWNER] && variable[NAME] == binding[NAME];
        }
        self->reaches_state |= is_own;
        if (is_own && PySequence_DelItem(self->bindings, i) < 0)
            return false;
    }
    return true;
}

static watched *as_watched(PyObject *callback)
{
    return Py_IS_TYPE(callback, &glue_watched_type) ? (watched *)callback : NULL;
}

/* Tells each of an op's callbacks which of them have state. */
static bool note_stateful(PyObject **callbacks, Py_ssize_t count, uint64_t kind)
{
    Py_ssize_t n_stateful = 0;
    for (Py_ssize_t i = 0; i < count; i++)
        n_stateful += as_watched(callbacks[i]) && as_watched(callbacks[i])->digest;
    PyObject *stateful = n_stateful ? PyTuple_New(n_stateful) : NULL;
    for (Py_ssize_t i = 0, n = 0; stateful && i < count; i++) {
        watched *self = as_watched(callbacks[i]);
        if (self && self->digest)
            PyTuple_SET_ITEM(stateful, n++, Py_NewRef(self->callback));
        if (self) {
            Py_XSETREF(self->stateful, Py_NewRef(stateful));
            self->kind = kind;
        }
    }
    Py_XDECREF(stateful);
    return stateful || !n_stateful;
}

bool glue_watch_callbacks(PyObject **callbacks, Py_ssize_t count)
{
    PyObject *assigned = NULL;
    uint64_t kind = 0;
    bool done = true;
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = callbacks[i] == Py_None || watch_one(&callbacks[i], &assigned, &kind);
    for (Py_ssize_t i = 0; done && assigned && i < count; i++)
        if (as_watched(callbacks[i]))
            done = forget_assigned(as_watched(callbacks[i]), assigned);
    Py_XDECREF(assigned);
    return done && note_stateful(callbacks, count, kind);
}

bool glue_reaches_var(PyObject *callback)
{
    PyObject *values = as_watched(callback) ? as_watched(callback)->values : NULL;
    for (Py_ssize_t i = 0; values && i < PyList_GET_SIZE(values); i++)
        if (holds_var(PyList_GET_ITEM(values, i)))
            return true;
    return false;
}

bool glue_reads_state(PyObject *callback)
{
    return as_watched(callback) && as_watched(callback)->reads_state;
}

/* watch(callbacks of one op) -> a list of the same, those that reach anything as Watched */
GLUE_FUNCTION(glue_watch)
{
    PyObject *list = PySequence_List(args[0]);
    if (list && !glue_watch_callbacks(PySequence_Fast_ITEMS(list), PyList_GET_SIZE(list)))
        Py_CLEAR(list);
    return list;
}
