/* How followed code uses the tape of ../tape.h.
 *
 * While a transform runs a function on a tape, the hooks try the tape first. It takes an op if the
 * result is short and some operand *moves*, which means that it depends on the transform's
 * arguments (HG_MOVING). The result is a taped Var. Asking such a Var for its handle *exports* it
 * to the graph, so no other code needs to know about tapes.
 *
 * A *slot* is the place of one number on the tape. An array that is written element by element has
 * a list with the slot of each element. A write only changes that list, and leaves no record.
 *
 * A function here that returns NULL or false has declined, unless an error is set. The op then goes
 * to the graph. */
#ifndef HG_TAPING_H
#define HG_TAPING_H

#include "vars.h"

/* The most elements in an operand of a form, such as the matrix in a product with a vector. */
enum { GLUE_MOST_IN_OPERAND = 1 << 14, GLUE_CACHED_CONSTANTS = 16 };

typedef struct glue_margins glue_margins;

typedef struct glue_tape {
    PyObject_HEAD
    hg_tape *native;
    uint64_t number;       /* which no other tape has */
    uint64_t first_source; /* vars from this serial on are the sources of its transform */
    int64_t budget;        /* in bytes; see glue_has_room */
    int64_t warm_up;       /* the ops that it will still leave to the graph before it starts */
    int64_t sightings;     /* how often a call must come before a form is learned for it */
    uint64_t path;         /* a hash of the answers to its comparisons of numbers */
    bool is_open;          /* the function that it records is still running */
    bool is_on;            /* it is open, and still takes ops */
    glue_var *live;        /* its taped Vars, each of which holds a reference to it */
    PyObject *forms;       /* a set of the forms that it has used */
    /* A dict of the ties that Python has been shown, each with its alarm's counter or None, and the
     * key of the latest. See taped_arithmetic.c. */
    PyObject *ties, *latest_tie;
    glue_margins *margins; /* of its comparisons, or NULL */
    struct glue_tape *next_open;
    /* A cache of the real arrays that have been copied to the tape, hashed by their address. A copy
     * is used again if the array still equals it. */
    struct glue_constant {
        size_t bytes;
        hg_slot slot;
    } constants[GLUE_CACHED_CONSTANTS];
} glue_tape;

/* margins.c. Notes a comparison of `size` pairs of numbers, at the running instruction. */
extern PyTypeObject glue_margins_type;
void glue_note_margins(glue_margins *self, const double *x, int x_step, const double *y, int y_step,
                       int64_t size);

/* tapes.c */
extern PyTypeObject glue_tape_type, glue_sweep_type;
extern HG_THREAD_LOCAL glue_tape *glue_thread_tape;

/* The tape that takes this thread's ops now, or NULL. */
static inline glue_tape *glue_tape_now(void)
{
    enum {
        NEEDED = HG_TAPING | HG_FOLLOWING,
        BARRED = HG_NO_GRAD | HG_EAGER | HG_CHECK_FINITE | HG_HOOKED | HG_PROFILED | HG_IN_CALLBACK
    };
    glue_tape *tape = glue_thread_tape;
    return tape && tape->is_on && (hg_current_mode() & (NEEDED | BARRED)) == NEEDED ? tape : NULL;
}

/* Whether the tape's memory budget allows a result of `size` elements. The tape keeps every value,
 * while the graph keeps only what rules read, and can evict what is large. So the longer an array
 * is, the sooner it is left to the graph. */
static inline bool glue_has_room(const glue_tape *tape, int64_t size)
{
    const int64_t most = size > HG_SHORT / 4 ? tape->budget / 4 : tape->budget;
    return size * (int64_t)sizeof(double) < HG_LARGE_BYTES || tape->native->bytes <= most;
}

/* Drops a taped Var's reference to its tape. A closed tape holds vars of the graph only so that it
 * can export taped Vars, and releases them when the last taped Var has gone. */
static inline void glue_release_tape(glue_tape *tape)
{
    if (!tape->is_open && !tape->live) {
        hg_tape_finish(tape->native);
        glue_drain();
    }
    Py_DECREF(tape);
}

/* Finishes the run of a form that has stopped for a Python callback or for long work. */
bool glue_drive_form(hg_form_run *running);
GLUE_FUNCTION(glue_export_all);
GLUE_FUNCTION(glue_exporter_of);
GLUE_FUNCTION(glue_learn_partials);
GLUE_FUNCTION(glue_running_tape);
GLUE_FUNCTION(glue_unrolled);

/* taped_vars.c */

/* Makes `var`, which must have no value, a taped Var. */
static inline void glue_set_taped(glue_var *var, glue_tape *tape, hg_slot slot,
                                  const hg_shape *shape)
{
    var->tape = (glue_tape *)Py_NewRef(tape);
    var->slot = slot;
    var->shape = *shape;
    var->is_array |= shape->ndim > 0;
    glue_enlist(var, &tape->live);
}

/* What an operand stands for: a Python number, a NumPy scalar or an ndarray. */
typedef enum { GLUE_NUMBER, GLUE_SCALAR, GLUE_ARRAY } glue_kind;
/* An array's order in memory: C order, C order with gaps or reversed axes, or permuted axes. */
typedef enum { GLUE_CONTIGUOUS, GLUE_STRIDED, GLUE_REORDERED } glue_order;

/* Makes a taped Var (in vars.c). If `slot` is 0, it raises the engine's latest error instead. */
PyObject *glue_taped_var(glue_tape *tape, hg_slot slot, const hg_shape *shape, glue_kind kind);
bool glue_export(glue_var *var);
/* The value of a short view of a taped array, as a taped Var. It saves exporting the whole
 * array. */
PyObject *glue_read_taped_memory(glue_var *view);

/* A Var, a real array or a number, as the tape sees it. */
typedef struct {
    PyObject *object;
    hg_shape shape;
    hg_motion motion;
    glue_kind kind;
    glue_order order;
    bool is_by_memory;   /* the `by_memory` that glue_inspect was given */
    glue_memory *memory; /* the Memory whose contents are `holder`, or NULL */
    glue_var *holder;    /* NULL for a real object, or else the Var with all of the elements */
    int64_t offset, strides[HG_TAPED_RANK]; /* in elements, within `holder` */
    /* The slot of the holder's first element, once glue_bring has run. Unused if the holder has
     * `slots`. */
    hg_slot first;
} glue_operand_info;

static const hg_shape GLUE_NO_AXES = {1, HG_FLOAT64, 0, {0}};

/* Describes `object` in `*operand`, without running Python code. False if the tape cannot take it.
 * Unless `by_memory`, a view that has a handle of its own is its own holder. */
bool glue_inspect(glue_tape *tape, PyObject *object, bool by_memory, glue_operand_info *operand);
/* Puts inspected operands on the tape. It may compute Vars, and so run any code. */
bool glue_bring(glue_tape *tape, glue_operand_info *operands, size_t count);
/* Whether a large array has been asked for often enough to pay for moving it to the tape. */
bool glue_is_worth_moving(glue_tape *tape, glue_var *holder, int64_t size);
bool glue_broadcast(glue_operand_info *operand, const hg_shape *shape);
/* These two are for an operand after glue_bring. The first lists the slot of each element. The
 * second returns the first of consecutive slots with the elements, and copies them if needed. */
void glue_list_slots(const glue_operand_info *operand, int64_t *slots);
hg_slot glue_place(glue_tape *tape, const glue_operand_info *operand);
/* Sets `has_taped_views` in the operand's Memory if the operand is not all of it. Call this before
 * an operand is narrowed to a part. The two functions above call it themselves. */
void glue_note_use(const glue_operand_info *operand);
bool glue_same_shape(const hg_shape *a, const hg_shape *b);
/* False for an empty array, and for one with too many axes or elements. */
bool glue_set_shape(hg_shape *shape, int32_t dtype, int ndim, const int64_t *dims);
bool glue_shape_of_holder(const glue_var *holder, hg_shape *shape);

/* The object as a float64 Var without axes that is on this tape, or NULL if it is none. */
static inline const glue_var *glue_taped_number(const glue_tape *tape, PyObject *object)
{
    const glue_var *var = glue_as_var(object);
    return var && var->tape == tape && glue_same_shape(&var->shape, &GLUE_NO_AXES) ? var : NULL;
}

/* taped_arithmetic.c. An operation is one of Python's NB_ numbers, or one of these. */
enum { GLUE_NEGATIVE = 32, GLUE_ABSOLUTE, GLUE_BY_KERNEL };
PyObject *glue_tape_elementwise(glue_tape *tape, const hg_rule *rule, int operation,
                                PyObject *const *operands, Py_ssize_t count);
/* The same for the operator of an instruction, whose operands are on Python's stack. */
PyObject *glue_tape_arithmetic(glue_tape *tape, const hg_rule *rule, int operation,
                               PyObject *const *operands);
PyObject *glue_tape_sum(glue_tape *tape, PyObject *operand);
PyObject *glue_tape_dot(glue_tape *tape, PyObject *const *vectors);
/* Calls a function such as `math.sin` on the operands' values, and records it by `rule`. If `rule`
 * is NULL, the function must return no float, as `math.isnan` does not. */
PyObject *glue_tape_math(glue_tape *tape, const hg_rule *rule, PyObject *function,
                         PyObject *const *operands, Py_ssize_t count);
PyObject *glue_tape_float(glue_tape *tape, PyObject *operand);
GLUE_FUNCTION(glue_number_on_tape);
GLUE_FUNCTION(glue_compare_on_tape);
PyObject *glue_tape_comparison(glue_tape *tape, int comparison, PyObject *const *operands);
/* Watches the taking of a sign, which is a comparison with zero. False if Python must see it. */
bool glue_tape_watches_sign(glue_tape *tape, PyObject *operand);
/* `min` for Py_LT, and `max` for Py_GT. */
PyObject *glue_tape_extreme(glue_tape *tape, int comparison, PyObject *const *items,
                            Py_ssize_t count);

/* taped_items.c */
extern PyTypeObject glue_rows_type;
PyObject *glue_tape_item(glue_tape *tape, PyObject *subject, PyObject *key);
GLUE_FUNCTION(glue_item_on_tape);
PyObject *glue_tape_store(glue_tape *tape, PyObject *subject, PyObject *key, PyObject *value);
/* Writes the result of an in-place operator into `subject`, and returns `subject`. It takes over
 * `result`. */
PyObject *glue_tape_overwrite(glue_tape *tape, PyObject *subject, PyObject *result);
/* A view of a contiguous array, with an offset and strides that count elements. */
PyObject *glue_tape_view(glue_tape *tape, PyObject *subject, const hg_shape *shape, int64_t offset,
                         const int64_t *strides);
PyObject *glue_tape_transpose(glue_tape *tape, PyObject *subject);
PyObject *glue_tape_rows(glue_tape *tape, PyObject *subject);
GLUE_FUNCTION(glue_rows);
/* Stacks the numbers or arrays in nested lists and tuples. Unless `rank` is 0, it declines a result
 * of any other rank. */
PyObject *glue_tape_stack(glue_tape *tape, PyObject *nest, int rank);
/* A vector from a list or tuple of vectors, or with `least_rank` 0 also of numbers. */
PyObject *glue_tape_join(glue_tape *tape, PyObject *parts, int least_rank);
GLUE_FUNCTION(glue_stack_on_tape);

/* calls.c */
PyObject *glue_library_call(glue_shortcut *self, PyObject *const *args, size_t flagged_count,
                            PyObject *keywords);

/* forms.c */
extern PyTypeObject glue_form_type;
PyObject *glue_tape_call(glue_tape *tape, PyObject *function, PyObject *const *args,
                         Py_ssize_t count, PyObject *keywords);
GLUE_FUNCTION(glue_forget_forms);

#endif
