/* The part of the binding that cffi cannot do well: owning handles, viewing engine memory as
 * ndarrays, and driving a run. Done here, no bytecode runs between taking a resource and guarding
 * it, so Ctrl-C cannot be swallowed by a finaliser or strand a claimed op.
 *
 * Everything here runs with the GIL, and uses only the engine's public headers. In this folder, a
 * *real* array or number is a plain Python or NumPy object, as opposed to a Var. To *take over* a
 * reference is to become its owner. A function that *declines* leaves the work to slower code that
 * covers every case, which is usually Python. */
#ifndef HG_GLUE_H
#define HG_GLUE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL hg_numpy_api
#define NO_IMPORT_UFUNC
#ifndef GLUE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

#include "../modes.h"
#include "../tape.h"

#define GLUE_FUNCTION(name)                                                                       \
    PyObject *name(PyObject *module __attribute__((unused)),                                      \
                   PyObject *const *args __attribute__((unused)),                                 \
                   Py_ssize_t n_args __attribute__((unused)))

/* The classes, tables, functions and rules that the Python package passes to `configure`. A comment
 * in parentheses gives a function's arguments. */
typedef struct {
    PyTypeObject *var_type, *memory_type;
    PyTypeObject *adopted_type; /* of a real array whose contents have moved into a Var */
    PyObject *adopted;          /* the dict of runtime/_array/adoption.py */
    PyObject *ufunc_rules;      /* by ufunc: the address of its rule, if it is a single op */
    PyTypeObject *spec_type;
    Py_ssize_t shape_offset, dims_offset, dtype_offset; /* of the slots of a Spec */
    PyTypeObject *step_type, *ufunc_type;
    PyObject *ops;       /* a list, indexed by a rule's host_id */
    PyObject *on_built;  /* (var, is_due=False) */
    PyObject *serve;     /* (levels, op, task, inputs, outputs) */
    PyObject *observe;   /* (op, site, watched, seconds, inputs, outputs) */
    PyObject *conform;      /* (derivative, like) */
    PyObject *add_parts;    /* (total or None, parts, their var) */
    PyObject *transpose_parts; /* (parts): removes and returns those that can be transposed */
    PyObject *pull_at_site; /* (step, cotangents) */
    PyObject *vjp_name;
    PyObject *user_site; /* () */
    /* For outside.c and watched.c */
    PyTypeObject *partial_type, *var_holder_type;
    /* From runtime/_custom/names.py: its cache, by the id of a code object, and the function that
     * fills the cache for a Python function. */
    PyObject *known_names, *names_in;
    /* Each is called with a Watched callback. */
    PyObject *on_rebound, *on_written, *on_changed_state, *on_own_state;
    PyObject *updated_names; /* a set of the names and keys that callbacks have stored into */
    /* For hooks.c */
    PyObject *calls;         /* the table of runtime/_graph/dispatch.py */
    PyObject *followed_code; /* the dict of runtime/_tracer/registry.py */
    PyObject *errstate;      /* the context variable in which NumPy keeps its error state */
    PyObject *raised_errors; /* the function of runtime/_graph/errstate.py */
    PyObject *given_values;  /* the dict of runtime/_tracer/compiled.py */
    /* the dict of runtime/_graph/written_numbers.py */
    PyObject *written_numbers;
    PyObject *storing_calls; /* the dict of runtime/_graph/reads.py */
    /* For objects.c */
    PyObject *callee;        /* the hook of runtime/_tracer/registry.py */
    PyObject *operate_after; /* of runtime/_tracer/operator_hooks.py */
    PyObject *new_name, *init_name, *fget_name, *get_name;
    PyTypeObject *deque_type;
    /* For guards.c and journal.c */
    PyObject *missing, *is_same;  /* of runtime/_graph/sameness.py */
    PyObject *journals_with_text; /* the set of runtime/_journal/journal.py */
    /* For the tape */
    PyObject *learn_partials; /* of runtime/_program/forms.py */
    PyObject *learn_form;     /* of runtime/_tracer/learning.py */
    /* From runtime/_tracer/shortcuts.py: the dict of Shortcuts by function, and the function
     * (function, key) that fills it. */
    PyObject *taped_calls, *taped_call_for;
    PyTypeObject *dispatcher_type, *numpy_ufunc_type;
    PyObject *append;                       /* the Shortcut for that method of lists */
    PyObject *adopt, *lift;                 /* (array) */
    PyObject *number_holders, *note_number; /* of runtime/_tracer/stored_numbers.py */
    const hg_rule *stretch, *export, *subtract, *multiply, *divide, *square, *sum;
    const hg_rule *add, *cast, *identity, *reshape, *view, *store_pieces, *add_pieces;
} glue_runtime;

extern glue_runtime glue;

/* The kind of reference that a Handle has to its var. HELD keeps the value and the history, and
 * lets a gradient be asked by the var. PINNED keeps the value without making it such a target.
 * FOR_RULE is like PINNED, but the value may be evicted. RECORD keeps only the history. */
typedef enum { GLUE_HELD, GLUE_PINNED, GLUE_FOR_RULE, GLUE_RECORD } glue_grip;

typedef struct glue_handle {
    PyObject_HEAD
    hg_handle var;
    PyObject *number; /* `var` as an int, which is what cffi passes on */
    PyObject *keeper; /* set only during a full collection; see cycles.c */
    struct glue_handle *previous, *next;
    glue_grip grip;
    /* True if the var has a name or `stop_grad`, or a compiled function has captured it. The
     * shortcuts leave a write that replaces such a handle to Python. */
    bool is_marked;
    /* A cache for the tape whose number is `tape_number`: the var's hg_motion, and the slot that
     * has its value, or 0. */
    uint8_t motion;
    hg_slot slot;
    uint64_t tape_number;
} glue_handle;

/* A new var with one of these flags is "announced": passed to `_on_built` in _graph/watch.py. */
enum { GLUE_ANNOUNCED = HG_RUN_NOW | HG_OVERDUE | HG_WATCHED };

static inline PyObject **glue_slot(PyObject *object, Py_ssize_t offset)
{
    return (PyObject **)((char *)object + offset);
}

/* Whether the current mode announces every op to Python. A shortcut announces only its result, so
 * it may then build only one op. */
static inline bool glue_announces_all(void)
{
    return hg_current_mode() & (HG_EAGER | HG_CHECK_FINITE | HG_PROFILED);
}

/* Releases a reference, unless it is 0. */
static inline void glue_release(hg_handle var)
{
    if (var)
        hg_release(var);
}

static inline bool glue_is_inexact(int32_t dtype) { return dtype >= HG_FLOAT16; }

static inline bool glue_has_shape(const hg_tensor *t, int ndim, const int64_t *dims)
{
    bool same = t->ndim == ndim;
    for (int axis = 0; same && axis < ndim; axis++)
        same = t->dims[axis] == dims[axis];
    return same;
}

static inline bool glue_same_type(const hg_tensor *a, const hg_tensor *b)
{
    return a->dtype == b->dtype && glue_has_shape(a, b->ndim, b->dims);
}

/* module.c */
PyObject *glue_raise(void);
PyObject *glue_op_of(const hg_rule *rule, void *payload); /* borrowed */
void glue_drain(void);
bool glue_find_slot(PyTypeObject *type, const char *name, Py_ssize_t *offset);

/* handles.c */
extern PyTypeObject glue_handle_type;
extern glue_handle *glue_all_handles;
/* These wrap references to vars in Python objects, and take them over even on failure. */
glue_handle *glue_new_handle(hg_handle var, glue_grip grip);
PyObject *glue_new_var_list(const hg_handle *handles, size_t count, glue_grip grip);
/* Wraps a new op's output in a Var, and announces it. For 0, it returns NULL without an error. */
PyObject *glue_result(hg_handle built);
bool glue_announce(PyObject *var);
PyObject *glue_spec_of(const hg_tensor *type);
GLUE_FUNCTION(glue_own);
GLUE_FUNCTION(glue_find_factors);
GLUE_FUNCTION(glue_pin);
GLUE_FUNCTION(glue_held_vars);
GLUE_FUNCTION(glue_held_handles);

/* vars.c. A write to a Var's memory leaves the Var out of date until its next use. */
extern Py_ssize_t glue_live_numbers; /* how many Vars stand for Python numbers */
PyObject *glue_new_var(hg_handle var, glue_grip grip); /* which takes over the reference */
/* The same for a held var, but None for 0. */
static inline PyObject *glue_var_or_none(hg_handle var)
{
    return var ? glue_new_var(var, GLUE_HELD) : Py_NewRef(Py_None);
}
void glue_set_is_number(PyObject *var, bool is_number);
/* The Handle of an exact, up-to-date Var, or else NULL. It runs no code, and sets no error. */
glue_handle *glue_plain_handle(PyObject *object);
/* These three bring Vars up to date, which may run Python code. See vars.h. */
bool glue_use(PyObject *var);
hg_handle glue_handle_of(PyObject *var);
/* The Vars' handles, valid until Python code next runs. Free the array with PyMem_Free. */
hg_handle *glue_handles_of(PyObject *vars, size_t *count);

/* host_ops.c */
/* Builds the op, and gives the engine its references to the payload and the task. */
bool glue_build_host_op(const hg_host_op *request, hg_handle *outputs);
/* Wraps a new op's outputs in a list of Vars, and announces the op. It takes over the references,
 * even if it fails. */
PyObject *glue_results(const hg_handle *outputs, size_t count);
GLUE_FUNCTION(glue_host_op);

/* plain_ops.c and plain_rules.c serve ops with at most a few inputs, and as many outputs. */
enum { GLUE_FEW = 16 };
typedef enum { GLUE_IN_PYTHON, GLUE_BACKWARD_LIST, GLUE_VJP } glue_reverse_rule;
GLUE_FUNCTION(glue_configure_plain_ops);
PyObject *glue_plain_numpy_code(PyObject *const *args, Py_ssize_t count, PyObject *keywords);
glue_reverse_rule glue_reverse_rule_of(const hg_step *step);
/* These two build the terms that a step adds to its inputs' cotangents. The caller announces the
 * terms. The handle 0 stands for a cotangent or a term of zero. */
bool glue_build_backward(const hg_subgraph *subgraph, const hg_step *step, size_t input,
                         size_t output, hg_handle cotangent, hg_handle *term);
bool glue_build_vjp(const hg_subgraph *subgraph, const hg_step *step, const hg_handle *cotangents,
                    hg_handle *terms);

/* arrays.c */
extern PyTypeObject glue_loan_type;
int glue_type_number(int32_t dtype);
int32_t glue_dtype_code(PyObject *dtype); /* -1 unless it is a supported, native np.dtype */
/* An ndarray that views the loan. It takes over the loan, even if it fails. */
PyObject *glue_new_array(const hg_loan *loan, bool writable);
/* Takes back the loans of the arrays in two lists that are about to be dropped. */
void glue_recycle_arrays(PyObject *inputs, PyObject *outputs);
GLUE_FUNCTION(glue_leaf);
GLUE_FUNCTION(glue_shared_snapshot);
GLUE_FUNCTION(glue_value);
GLUE_FUNCTION(glue_ufunc_loop);
GLUE_FUNCTION(glue_line_function);

/* callbacks.c. A task that is a plain tuple asks for a direct call, and its length is its kind. */
typedef enum {
    GLUE_OTHER_TASK = 0,    /* for the op's `run` */
    GLUE_FORWARD_TASK = 2,  /* (callback, saved) */
    GLUE_BACKWARD_TASK = 4, /* (callback, saved, n_inputs, out_index) */
    GLUE_VJP_TASK = 5       /* (callback, saved, n_inputs, given, wanted) */
} glue_task_kind;
/* `given` has a bool for each output's cotangent, and `wanted` one for each input's. */
enum { GLUE_CALLBACK, GLUE_SAVED, GLUE_N_INPUTS, GLUE_OUT_INDEX, GLUE_GIVEN = 3, GLUE_WANTED };
bool glue_prepare_callbacks(void);
PyObject *glue_call_back(PyObject *op, PyObject *task, PyObject *inputs, PyObject *outputs);

/* digests.c. A scalar is a number, a text or None. */
static inline uint64_t glue_mixed(uint64_t hash, uint64_t word)
{
    const uint64_t product = (hash + word + 1) * 0x9E3779B97F4A7C15u;
    return product ^ product >> 32;
}
uint64_t glue_digest_of_array(PyArrayObject *array, int n_samples);
bool glue_has_digest(PyObject *value); /* whether it is a scalar */
uint64_t glue_digest_of_scalar(PyObject *value);
GLUE_FUNCTION(glue_zeros_and_ones);

/* watched.c */
extern PyTypeObject glue_watched_type;
/* Wraps in a Watched each of an op's callbacks that reaches outside values. Some may be None. */
bool glue_watch_callbacks(PyObject **callbacks, Py_ssize_t count);
bool glue_reaches_var(PyObject *callback);
/* Whether the callback reads outside numbers that may change in place. */
bool glue_reads_state(PyObject *callback);
GLUE_FUNCTION(glue_watch);

/* evaluate.c */
/* Serves requests until the run ends. `hosts` is NULL but for a plan; see `run` in _glue.pyi. */
bool glue_drive(hg_run *run, PyObject *hosts);
bool glue_run(const hg_handle *roots, size_t n_roots);
GLUE_FUNCTION(glue_evaluate);

/* programs.c */
const hg_program *glue_program_in(PyObject *capsule);
const hg_plan *glue_plan_in(PyObject *capsule);
/* After the engine has built a program's ops: adds a reference, for the engine, to the payload and
 * the task of each of the first `count` host ops. */
void glue_give_hosts(const hg_program *program, size_t count);
GLUE_FUNCTION(glue_program);
GLUE_FUNCTION(glue_build);
GLUE_FUNCTION(glue_plan);
GLUE_FUNCTION(glue_bytes_of);
GLUE_FUNCTION(glue_structure_of);
GLUE_FUNCTION(glue_run_plan);

/* marks.c */
#define GLUE_HANDLER_NAME "mem_handler" /* what NumPy requires of a memory handler's capsule */
/* Calls `call[0]` with the rest, while NumPy allocates through `handler`. */
PyObject *glue_call_with_handler(PyObject *handler, PyObject *const *call, Py_ssize_t length);
bool glue_has_current_mark(PyArrayObject *owner);
GLUE_FUNCTION(glue_new_mark);
GLUE_FUNCTION(glue_call_marked);
GLUE_FUNCTION(glue_mark_of);
GLUE_FUNCTION(glue_address_of);

/* scratch.c */
bool glue_as_tensor(PyObject *array, hg_tensor *t);
GLUE_FUNCTION(glue_call_pooled);
GLUE_FUNCTION(glue_copy_tiled);

/* subgraphs.c */
typedef struct glue_subgraph {
    PyObject_HEAD
    hg_subgraph *subgraph;
    size_t n_roots, n_sources;
    PyObject *hosts; /* a list of the steps' payloads and tasks */
    /* By slot: the one Var that stands for it in Python, or NULL until that is asked for. `handle`
     * is the Var's first Handle, which keeps the engine's var alive even if the Var is assigned
     * to. */
    struct glue_known_var {
        PyObject *var, *handle;
    } *vars;
    struct glue_subgraph *previous, *next;
} glue_subgraph;

extern PyTypeObject glue_subgraph_type;
PyObject *glue_var_in_subgraph(glue_subgraph *owner, int64_t slot);
PyObject *glue_new_step(glue_subgraph *owner, const hg_step *step);
/* Moves what every subgraph keeps into Handles, where the collector can see it. */
bool glue_expose_subgraphs(void);
GLUE_FUNCTION(glue_captures);

/* walk.c */
PyObject *glue_pull_back(glue_subgraph *owner, PyObject *args);

/* shortcuts.c. A `glue_way` is the C code of a Shortcut, which Python chooses by `name`. Its
 * functions decline a call by returning NULL without an error, and have then changed nothing. */
struct glue_shortcut;

typedef struct {
    const char *name;
    Py_ssize_t n_args;
    PyObject *(*serve)(const hg_rule *rule, PyObject *const *args);
    /* Used instead of `n_args` and `serve`, for a function whose arguments vary. */
    PyObject *(*serve_any)(PyObject *const *args, Py_ssize_t count, PyObject *keywords);
    /* NULL, or a function that is tried before `serve` or `serve_any`. */
    PyObject *(*serve_first)(struct glue_shortcut *self, PyObject *const *args,
                             size_t flagged_count, PyObject *keywords);
    bool is_instruction; /* so `serve_first` takes the whole call, and never declines */
    bool is_wrapper;     /* its first argument is a function, which it calls for followed code */
} glue_way;

#define GLUE_NO_RULE const hg_rule *rule __attribute__((unused))

typedef struct glue_shortcut {
    PyObject_HEAD
    vectorcallfunc call;
    const glue_way *way;
    const hg_rule *rule;
    /* The Python function that gets the calls which `way` declines. */
    PyObject *general;
    PyObject *plain;       /* NULL, or the function that serves real numbers and arrays as it is */
    PyObject *methods;     /* NULL, or for an operator the names of its special methods */
    int operation;         /* which operator, comparison or function it serves */
    PyObject *plain_types; /* NULL, or for a hook the types that it leaves as they are */
    /* NULL, or what the journal does with a call: (result, *arguments) -> the final result */
    PyObject *journaled;
    char journals_all; /* `journaled` sees even the calls whose arguments are all inert */
} glue_shortcut;

extern PyTypeObject glue_shortcut_type;
extern const glue_way glue_ways_of_vars[], glue_ways_of_hooks[], glue_ways_of_instructions[],
    glue_ways_of_calls[], glue_ways_of_callees[];

/* Calls a hook, and shows the call to any journal. The instruction that follows the hook may change
 * only the first `n_written` arguments. */
PyObject *glue_call_hook(PyObject *hook, PyObject *const *args, Py_ssize_t count, int n_written);

/* operands.c and var_ops.c. These decline with false, 0 or -1, and set no error. */
/* Reads a real number that NumPy would convert to the floating `dtype` when it meets an array of
 * that dtype. False for any other object. */
bool glue_as_number(PyObject *object, int32_t dtype, double *value);
/* Reads a real number that NumPy would convert to float64 when it meets a float64. */
static inline bool glue_as_double(PyObject *object, double *value)
{
    int overflow = 0;
    if (PyFloat_CheckExact(object) || Py_IS_TYPE(object, &PyDoubleArrType_Type))
        *value = PyFloat_AS_DOUBLE(object); /* NumPy's class derives from Python's */
    else if (PyLong_CheckExact(object) || PyBool_Check(object))
        *value = (double)PyLong_AsLongLongAndOverflow(object, &overflow);
    else if (Py_IS_TYPE(object, &PyLongArrType_Type))
        *value = (double)PyArrayScalar_VAL(object, Long);
    else if (Py_IS_TYPE(object, &PyBoolArrType_Type))
        *value = PyArrayScalar_VAL(object, Bool);
    else
        return false;
    return !overflow;
}

bool glue_as_integer(PyObject *object, int64_t *value);
/* The dtype of a Var, an ndarray or NumPy's floating scalar. Python's numbers have none. */
int32_t glue_dtype_of(PyObject *operand);
/* The floating dtype in which two operands meet. */
int32_t glue_common_dtype(PyObject *left, PyObject *right);
/* A reference to the operand as a var of `dtype`, which must be able to hold its values. A cast
 * that this builds is not announced. */
hg_handle glue_operand(PyObject *operand, int32_t dtype);
GLUE_FUNCTION(glue_elementwise);
/* Whether it is a Python number, or a Var that stands for one. */
bool glue_is_number(PyObject *operand);

/* hooks.c */
static inline bool glue_is_real_number(PyObject *object)
{
    const PyTypeObject *type = Py_TYPE(object);
    return type == &PyFloat_Type || type == &PyLong_Type || type == &PyDoubleArrType_Type ||
           type == &PyFloatArrType_Type || type == &PyLongArrType_Type || type == &PyComplex_Type ||
           type == &PyBool_Type;
}

/* A dict, or one of the standard library's kinds of it that are written in C. */
static inline bool glue_is_plain_dict(PyObject *object)
{
    return PyDict_Check(object) && PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_IMMUTABLETYPE);
}

/* Call this before followed code stores a value in a list or a dict, so that a Var in it can later
 * become a plain value. See runtime/_tracer/stored_numbers.py. */
bool glue_note_stored(PyObject *holder, PyObject *value);
/* Whether the object is a plain ndarray of numbers that has not been adopted. */
bool glue_is_real_array(PyObject *object);
bool glue_is_real_key(PyObject *key);
bool glue_is_numpy_lenient(void); /* whether np.errstate asks for no exception */
/* Whether some operands are floating Vars, all others are real numbers or arrays, and np.errstate
 * asks for no exception. */
bool glue_are_usual(PyObject *const *operands, Py_ssize_t count);

/* objects.c. A function that returns NULL without an error has declined. */
extern PyTypeObject glue_getter_type;
PyObject *glue_construct(glue_shortcut *self, PyObject *const *args, size_t flagged_count,
                         PyObject *keywords);
PyObject *glue_operate_by_method(glue_shortcut *hook, PyObject *const *operands);
/* A proxy on which reading any attribute calls the getter of `property` on `subject`, with
 * hooks. */
PyObject *glue_getter_of(PyObject *subject, PyObject *property);

/* callees.c */
GLUE_FUNCTION(glue_wrapped);
bool glue_is_followed(PyObject *function); /* false also until the tracer has met its code */
bool glue_is_of_numpy(PyObject *callable); /* a ufunc, or a function that dispatches as one does */
/* Empties the cache of functions with hooks, whose closures would outlive the followed call. */
void glue_forget_copies(void);

/* guards.c */
GLUE_FUNCTION(glue_entry);
GLUE_FUNCTION(glue_entries);
GLUE_FUNCTION(glue_class_attribute);
GLUE_FUNCTION(glue_own_attributes);
GLUE_FUNCTION(glue_field);
GLUE_FUNCTION(glue_has_layout);
GLUE_FUNCTION(glue_has_contents);
GLUE_FUNCTION(glue_all_hold);

/* journal.c */
extern _Thread_local bool glue_is_collecting; /* if so, the running Python is a finaliser */
/* Whether the operands are *inert*: they neither are nor hold anything that the journal must note.
 * `n_written` is as for glue_call_hook. */
bool glue_are_inert(PyObject *const *objects, Py_ssize_t count, Py_ssize_t n_written);
/* For an extra run: whether the journal can skip this read of `item` from `container`, because it
 * brings up no new object from outside the call. */
bool glue_can_skip_read(PyObject *container, PyObject *item);
/* Shows the journal the call of a hook, unless it would learn nothing new, and returns the final
 * answer. `all` is the hook's answer, which this takes over, and then the hook's arguments. */
PyObject *glue_show_journal(glue_shortcut *hook, PyObject **all, Py_ssize_t count);
/* Tells any journal that the call is still running. The journal may end it with an error. */
bool glue_report_progress(void);
/* Calls a function with the journal and the profile function off, so that the journal does not
 * record its own work. */
PyObject *glue_call_unobserved(PyObject *function, PyObject *const *args, Py_ssize_t count);
PyObject *glue_call_noted(PyObject *module, PyObject *const *args, Py_ssize_t count,
                          PyObject *names);
GLUE_FUNCTION(glue_call_at_full_speed);
GLUE_FUNCTION(glue_call_watching);

/* scopes.c */
bool glue_add_scope_type(PyObject *module);

/* cycles.c */
extern PyTypeObject glue_keeper_type;
extern bool glue_census_valid;
GLUE_FUNCTION(glue_on_collection);

/* full_collections.c */
enum { GLUE_MIDDLE_GENERATION = 1, GLUE_OLDEST_GENERATION = 2 };
extern bool glue_collection_is_due;
void glue_note_collection(long generation); /* after each collection */

/* Runs a full collection if one is due, which may run any code. It checks PyGC_IsEnabled first,
 * because on Python 3.14 PyGC_Collect ignores gc.disable. */
static inline void glue_collect_if_due(void)
{
    if (glue_collection_is_due && PyGC_IsEnabled())
        PyGC_Collect();
}

/* shortcuts.c: counts that only grow, for runtime/_transforms/prospects.py. */
typedef struct {
    long long taped_ops, hooks, hooks_in_python;
    unsigned long long paths; /* the sum over all tapes of a hash of the branches taken */
} glue_counts;
extern glue_counts glue_done;
GLUE_FUNCTION(glue_work_done);
GLUE_FUNCTION(glue_paths_taken);

#endif
