/* Lets Python's collector see through the engine.
 *
 * An op owns its callbacks, and a callback may own a Var that keeps the op alive. For the length of
 * a full collection each such op gets a Keeper, which reports the op's references as its own, and
 * each Handle reports its Keeper. Whatever could make that picture wrong (a new Handle, a payload
 * given back) clears glue_census_valid; nothing is reported from then on, so everything looks
 * alive. */
#include "glue.h"

typedef struct {
    PyObject_HEAD
    const hg_owner *owner; /* NULL after its census, which it may outlive, say in gc.garbage */
} glue_keeper;

bool glue_census_valid;
static hg_census *census;
static PyObject **keepers;
static size_t n_keepers;

/* A Keeper has a reference to each of its parents, which come before it in `keepers`. */
static PyObject *parent_of(const hg_owner *owner, size_t index)
{
    return keepers[census->parents[owner->first_parent + index]];
}

static int keeper_traverse(glue_keeper *self, visitproc visit, void *arg)
{
    const hg_owner *owner = self->owner;
    if (!glue_census_valid || !owner)
        return 0;
    /* The reference in `keepers` makes this a root, unless it is reported here. */
    if (owner->unlisted == 0)
        Py_VISIT(self);
    Py_VISIT(owner->payload);
    Py_VISIT(owner->task);
    for (size_t i = 0; i < owner->n_parents; i++)
        Py_VISIT(parent_of(owner, i));
    return 0;
}

static void keeper_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    PyObject_GC_Del(self);
}

PyTypeObject glue_keeper_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "hatchgrad._graph._glue.Keeper",
    .tp_basicsize = sizeof(glue_keeper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = keeper_dealloc,
    .tp_traverse = (traverseproc)keeper_traverse,
};

static void end_census(void)
{
    glue_census_valid = false;
    for (glue_handle *handle = n_keepers ? glue_all_handles : NULL; handle; handle = handle->next) {
        if (handle->keeper)
            PyObject_GC_UnTrack(handle);
        Py_CLEAR(handle->keeper);
    }
    while (n_keepers > 0) {
        glue_keeper *keeper = (glue_keeper *)keepers[--n_keepers];
        for (size_t i = 0; i < keeper->owner->n_parents; i++)
            Py_DECREF(parent_of(keeper->owner, i));
        keeper->owner = NULL;
        Py_DECREF(keeper);
    }
    PyMem_Free(keepers);
    hg_census_free(census);
    keepers = NULL;
    census = NULL;
}

static bool make_keepers(void)
{
    if (!(keepers = PyMem_New(PyObject *, census->n_owners)))
        return false;
    while (n_keepers < census->n_owners) {
        glue_keeper *keeper = PyObject_GC_New(glue_keeper, &glue_keeper_type);
        if (!keeper)
            return false;
        keeper->owner = &census->owners[n_keepers];
        keepers[n_keepers++] = (PyObject *)keeper;
        for (size_t i = 0; i < keeper->owner->n_parents; i++)
            Py_INCREF(parent_of(keeper->owner, i));
        PyObject_GC_Track(keeper);
    }
    return true;
}

/* No Python code can run in here: a collection has begun, so allocating starts no other. */
static void begin_census(void)
{
    size_t count = 0, next = 0;
    for (glue_handle *handle = glue_all_handles; handle; handle = handle->next)
        count++;
    hg_handle *vars = PyMem_New(hg_handle, count);
    int64_t *owner_of = PyMem_New(int64_t, count);
    for (glue_handle *handle = glue_all_handles; vars && handle; handle = handle->next)
        vars[next++] = handle->var;
    census = vars && owner_of ? hg_census_new(vars, count, owner_of) : NULL;
    if (census && make_keepers()) {
        next = 0;
        for (glue_handle *handle = glue_all_handles; handle; handle = handle->next, next++) {
            if (owner_of[next] >= 0) {
                handle->keeper = Py_NewRef(keepers[owner_of[next]]);
                PyObject_GC_Track(handle);
            }
        }
        glue_census_valid = true;
    }
    PyErr_Clear(); /* without memory for a census, the collection goes on without one */
    PyMem_Free(vars);
    PyMem_Free(owner_of);
}

/* An entry of gc.callbacks: (phase, info). */
GLUE_FUNCTION(glue_on_collection)
{
    if (census)
        end_census();
    PyObject *item = PyDict_GetItemString(args[1], "generation");
    long generation = item ? PyLong_AsLong(item) : 0;
    glue_is_collecting = PyUnicode_CompareWithASCIIString(args[0], "stop") != 0;
    if (!glue_is_collecting) {
        glue_note_collection(generation);
    } else if (generation == GLUE_OLDEST_GENERATION) {
        if (!glue_expose_subgraphs())
            PyErr_Clear(); /* what they keep then looks alive */
        begin_census();
    }
    Py_RETURN_NONE;
}
