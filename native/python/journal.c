/* Shows the journal what a recorded call does, and spares it all that cannot matter. The journal
 * itself is in runtime/_journal/. It is on while the mode has HG_JOURNALING. */
#include "vars.h"

typedef struct watcher {
    PyObject *verdicts; /* a dict, by the address of a code object or of a builtin's C function */
    PyObject *on_frame, *on_builtin;
    PyObject *outside; /* the journal's dict of the objects that were there before the call */
    PyObject *known; /* a dict of the journal's answers to notes that it needs only once */
    PyObject *saved;   /* a set: the ids of the outside arrays of which it has a whole copy */
    PyObject *on_progress;
    PyFrameObject *muting; /* NULL, or a running frame within which nothing is looked at */
    Py_tracefunc profiler; /* the user's profile function, which is still called */
    PyObject *profilers_object;
} watcher;

static _Thread_local watcher *current;
_Thread_local bool glue_is_collecting;

/* Whether the call has made this object. Always false unless the journal is kept only to undo the
 * call. */
static bool is_own(PyObject *object)
{
    PyObject *id =
        current && hg_current_mode() & HG_ONLY_UNDOING ? PyLong_FromVoidPtr(object) : NULL;
    const bool is_made = id && !PyDict_GetItem(current->outside, id) && !PyType_Check(object) &&
                         !PyModule_Check(object);
    Py_XDECREF(id);
    return is_made;
}

/* ---- Operands ---- */

/* An array of numbers is inert if the call has made it, since it needs no guard. If the journal is
 * kept only to undo the call, so is an array that is only read, or has been saved already. */
static bool is_inert_array(PyArrayObject *array, bool is_only_read)
{
    if (PyArray_TYPE(array) >= NPY_OBJECT)
        return false;
    if (is_only_read && hg_current_mode() & HG_ONLY_UNDOING)
        return true;
    PyObject *owner = glue_owner_of((PyObject *)array);
    if (!owner || glue_has_current_mark((PyArrayObject *)owner))
        return owner != NULL;
    PyObject *id =
        current && hg_current_mode() & HG_ONLY_UNDOING ? PyLong_FromVoidPtr(owner) : NULL;
    const bool is_saved = id && PySet_Contains(current->saved, id) == 1;
    Py_XDECREF(id);
    return is_saved;
}

/* Whether the object neither is nor holds anything that can change. A string is inert unless it may
 * be the text of a traced number. */
static bool is_inert(PyObject *object, int depth, bool is_only_read)
{
    if (glue_is_real_number(object) || glue_as_var(object) || object == Py_None ||
        object == Py_Ellipsis)
        return true;
    if (PyArray_CheckExact(object) || Py_IS_TYPE(object, glue.adopted_type))
        return is_inert_array((PyArrayObject *)object, is_only_read);
    if (PyUnicode_CheckExact(object))
        return PySet_GET_SIZE(glue.journals_with_text) == 0;
    if (PySlice_Check(object) && depth) {
        const PySliceObject *slice = (const PySliceObject *)object;
        return is_inert(slice->start, 0, false) && is_inert(slice->stop, 0, false) &&
               is_inert(slice->step, 0, false);
    }
    const bool is_listed =
        PyTuple_CheckExact(object) || (PyList_CheckExact(object) && is_own(object));
    bool inert = is_listed && depth && PySequence_Fast_GET_SIZE(object) <= GLUE_FEW;
    for (Py_ssize_t i = 0; inert && i < PySequence_Fast_GET_SIZE(object); i++)
        inert = is_inert(PySequence_Fast_GET_ITEM(object, i), depth - 1, is_only_read);
    if (PyType_Check(object))
        return PyType_HasFeature((PyTypeObject *)object, Py_TPFLAGS_IMMUTABLETYPE) &&
               hg_current_mode() & HG_ONLY_UNDOING;
    return inert || PyRange_Check(object) || PyArray_IsScalar(object, Number) ||
           PyArray_IsScalar(object, Bool);
}

bool glue_are_inert(PyObject *const *objects, Py_ssize_t count, Py_ssize_t n_written)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_inert(objects[i], 2, i >= n_written))
            return false;
    return true;
}

bool glue_can_skip_read(PyObject *container, PyObject *item)
{
    /* Only a tuple is looked into: an outside list that the journal has not met yet would pass for
     * one that the call has made. */
    return is_inert(item, PyTuple_CheckExact(item), false) || PyTuple_Check(container) ||
           is_own(container) ||
           (current && !PyType_Check(item) && !PyModule_Check(item) && !is_own(item));
}

PyObject *glue_call_unobserved(PyObject *function, PyObject *const *args, Py_ssize_t count)
{
    const hg_override outer = hg_thread_override();
    PyThreadState *thread = PyThreadState_Get();
    hg_set_thread_override(outer.mask | HG_JOURNALING, outer.bits & ~(uint32_t)HG_JOURNALING);
    PyThreadState_EnterTracing(thread); /* which suspends the profile function */
    PyObject *result = PyObject_Vectorcall(function, args, count, NULL);
    PyThreadState_LeaveTracing(thread);
    hg_set_thread_override(outer.mask, outer.bits);
    return result;
}

/* call_at_full_speed(function, *args) calls the function unseen by any journal. Python runs far
 * more slowly while it has the journal's profile function. */
GLUE_FUNCTION(glue_call_at_full_speed)
{
    return hg_current_mode() & HG_JOURNALING ? glue_call_unobserved(args[0], args + 1, n_args - 1)
                                     : PyObject_Vectorcall(args[0], args + 1, n_args - 1, NULL);
}

/* ---- Notes that an extra run needs only once ----
 * To undo a call, the journal must know which objects are outside, and save each before its first
 * change. So it need not see a loop do the same again, or change what the call has made. */

/* The `operation` of a hook. These mirror `Use` in runtime/_journal/hooks.py. */
enum { ANY_USE, READS_ATTRIBUTE, WRITES_ATTRIBUTE, READS_ITEMS, WRITES_ITEM, CALLS };
/* Which arguments the note of a call needs to see. These mirror `Sees` in
 * runtime/_journal/calls.py. */
enum { SEES_CHANGING, SEES_ALL, SEES_ITEMS };

static bool is_container(PyObject *object)
{
    return PyList_CheckExact(object) || glue_is_plain_dict(object) ||
           Py_IS_TYPE(object, glue.deque_type);
}

/* The key under which the journal's answer to a note is cached. */
typedef struct {
    int use;
    PyObject *subject;   /* NULL if it cannot be remembered */
    /* It stands for all the objects of the class `subject` that the call has made. */
    bool is_for_objects;
    const void *detail;  /* a name, or the definition of a method */
} topic;

static PyObject *key_of(topic t)
{
    const uint64_t odd = 0x9E3779B97F4A7C15u;
    return PyLong_FromSize_t(((uintptr_t)t.subject * odd + (uintptr_t)t.detail) * odd +
                             (size_t)(2 * t.use + t.is_for_objects));
}

/* The cached answer for a topic (borrowed), or NULL. */
static PyObject *recall(topic t)
{
    PyObject *key = t.subject ? key_of(t) : NULL,
             *known = key ? PyDict_GetItem(current->known, key) : NULL;
    Py_XDECREF(key);
    return known && PyTuple_GET_ITEM(known, 0) == t.subject ? PyTuple_GET_ITEM(known, 1) : NULL;
}

/* Caches an answer. `holder` is kept alive so that the address in `t.detail` is not used again. No
 * entry may keep an array that the call has made, since the array would then outlive the call. */
static bool remember(topic t, PyObject *outcome, PyObject *holder)
{
    PyObject *key = key_of(t), *known = key ? PyTuple_Pack(3, t.subject, outcome, holder) : NULL;
    const bool done = known && PyDict_SetItem(current->known, key, known) == 0;
    Py_XDECREF(key);
    Py_XDECREF(known);
    return done;
}

static topic topic_of_member(int use, PyObject *subject, const void *detail)
{
    if (PyArray_Check(subject) ? is_inert(subject, 0, false) : is_own(subject))
        return (topic){use, (PyObject *)Py_TYPE(subject), true, detail};
    const bool is_new_view = PyArray_Check(subject) && is_own(subject);
    return (topic){use, is_new_view ? NULL : subject, false, detail};
}

static topic topic_of_call(PyObject *function)
{
    PyObject *inner = PyMethod_Check(function) ? PyMethod_GET_FUNCTION(function) : function;
    if (PyFunction_Check(inner) && (inner == function || glue_is_followed(inner)))
        return (topic){CALLS, .subject = is_own(inner) ? PyFunction_GET_CODE(inner) : inner};
    if (inner != function)
        return topic_of_member(CALLS, PyMethod_GET_SELF(function), inner);
    PyObject *subject = PyCFunction_Check(function) ? PyCFunction_GET_SELF(function) : NULL;
    if (subject && !PyModule_Check(subject))
        return topic_of_member(CALLS, subject, ((PyCFunctionObject *)function)->m_ml);
    const bool lasts =
        PyCFunction_Check(function) || PyType_Check(function) || glue_is_of_numpy(function);
    return (topic){CALLS, .subject = lasts ? function : NULL};
}

static topic topic_of_items(PyObject *subject)
{
    return (topic){READS_ITEMS, .subject = is_container(subject) ? subject : NULL};
}

/* `all` is as for glue_show_journal. */
static topic topic_of_hook(int use, PyObject **all, Py_ssize_t count)
{
    PyObject *subject = all[1];
    if (use == CALLS)
        return topic_of_call(subject);
    if (use == READS_ITEMS && count == 2)
        return topic_of_items(subject);
    const bool is_plain = PyModule_Check(subject) || PyType_CheckExact(subject) ||
                          Py_TYPE(subject)->tp_getattro == PyObject_GenericGetAttr;
    const bool is_of_attribute =
        use == READS_ATTRIBUTE || (use == WRITES_ATTRIBUTE && !PyArray_Check(subject));
    return is_of_attribute && is_plain ? topic_of_member(use, subject, all[count - 1]) : (topic){0};
}

static bool can_skip_hook(int use, PyObject **all, Py_ssize_t count)
{
    PyObject *subject = all[1];
    if (use == READS_ITEMS && count == 2)
        return !PyArray_Check(subject) && (PyTuple_Check(subject) || is_own(subject));
    if (use == READS_ITEMS || use == WRITES_ITEM)
        return is_container(subject) && is_own(subject) && glue_are_inert(all + 2, 1, 0);
    return use == CALLS && !Py_TYPE(subject)->tp_call;
}

/* The journal's `result` for a hook's `answer`, in a form that can be applied to another answer:
 * None if it is the answer itself, or the first arguments of the `call_noted` that wraps it. NULL
 * if it is neither. */
static PyObject *outcome_of(PyObject *answer, PyObject *result)
{
    if (result == answer)
        return Py_NewRef(Py_None);
    PyObject *given =
        Py_IS_TYPE(result, glue.partial_type) ? PyObject_GetAttrString(result, "args") : NULL;
    PyObject *function = given ? PyObject_GetAttrString(result, "func") : NULL, *outcome = NULL;
    if (function && PyTuple_GET_SIZE(given) == 3 && PyTuple_GET_ITEM(given, 2) == answer &&
        PyLong_AsLong(PyTuple_GET_ITEM(given, 1)) != SEES_ALL)
        outcome = PyTuple_Pack(3, function, PyTuple_GET_ITEM(given, 0), PyTuple_GET_ITEM(given, 1));
    Py_XDECREF(given);
    Py_XDECREF(function);
    return outcome;
}

PyObject *glue_show_journal(glue_shortcut *hook, PyObject **all, Py_ssize_t count)
{
    const int use = current && hg_current_mode() & HG_ONLY_UNDOING ? hook->operation : ANY_USE;
    PyObject *answer = all[0], *result;
    if (can_skip_hook(use, all, count))
        return answer;
    PyObject *outcome = recall(topic_of_hook(use, all, count));
    if (outcome == Py_None)
        return answer;
    if (outcome) {
        PyObject *const *first = &PyTuple_GET_ITEM(outcome, 0),
                        *given[] = {first[0], first[1], first[2], answer};
        result = PyObject_Vectorcall((PyObject *)glue.partial_type, given, 4, NULL);
    } else {
        result = glue_call_unobserved(hook->journaled, all, count);
        const topic now =
            result ? topic_of_hook(use, all, count) : (topic){0}; /* it may be outside by now */
        outcome = now.subject ? outcome_of(answer, result) : NULL;
        PyObject *holder = use != CALLS             ? all[count - 1]
                           : PyMethod_Check(all[1]) ? PyMethod_GET_FUNCTION(all[1])
                                                    : Py_None;
        if (PyErr_Occurred() ||
            (outcome && !remember(now, outcome, use == READS_ITEMS ? Py_None : holder)))
            Py_CLEAR(result);
        Py_XDECREF(outcome);
    }
    Py_DECREF(answer);
    return result;
}

/* ---- Calls of code without hooks ---- */

/* Whether iterating over the object shows an extra run no new outside object. */
static bool has_known_items(PyObject *object)
{
    if (PyArray_Check(object))
        return is_inert(object, 0, true);
    return is_inert(object, 0, true) || PyTuple_Check(object) || PyType_Check(object) ||
           is_own(object) || recall(topic_of_items(object));
}

static bool needs_note(long sees, PyObject *const *args, Py_ssize_t count)
{
    if (sees != SEES_ITEMS || !current || !(hg_current_mode() & HG_ONLY_UNDOING))
        return sees == SEES_ALL || !glue_are_inert(args, count, count);
    bool needs = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (has_known_items(args[i]))
            continue;
        needs = true;
        if (is_container(args[i]) && !remember(topic_of_items(args[i]), Py_None, Py_None))
            PyErr_Clear();
    }
    return needs;
}

/* call_noted(note, sees, function, *args, **kwargs) calls the note and then the function.
 * `note(args, kwargs)` gives None, or something to call without arguments instead of the function.
 * This is in C so that no frame comes between the function and its caller, since some functions
 * look at their caller's frame. */
PyObject *glue_call_noted(PyObject *module __attribute__((unused)), PyObject *const *args,
                          Py_ssize_t count, PyObject *names)
{
    PyObject *note = args[0], *sees = args[1], *function = args[2], *instead = NULL;
    args += 3, count -= 3;
    Py_ssize_t n_values = count + (names ? PyTuple_GET_SIZE(names) : 0);
    if (hg_current_mode() & HG_JOURNALING && needs_note(PyLong_AsLong(sees), args, n_values)) {
        PyObject *given[] = {PyTuple_New(count), PyDict_New()};
        bool done = given[0] && given[1];
        for (Py_ssize_t i = 0; done && i < count; i++)
            PyTuple_SET_ITEM(given[0], i, Py_NewRef(args[i]));
        for (Py_ssize_t i = 0; done && names && i < PyTuple_GET_SIZE(names); i++)
            done = PyDict_SetItem(given[1], PyTuple_GET_ITEM(names, i), args[count + i]) == 0;
        instead = done ? glue_call_unobserved(note, given, 2) : NULL;
        Py_XDECREF(given[0]);
        Py_XDECREF(given[1]);
        if (!instead)
            return NULL;
    }
    PyObject *result = instead && instead != Py_None
                           ? PyObject_CallNoArgs(instead)
                           : PyObject_Vectorcall(function, args, count, names);
    Py_XDECREF(instead);
    return result;
}

bool glue_report_progress(void)
{
    const bool is_watched = current && !current->muting && !glue_is_collecting &&
                            (hg_current_mode() & (HG_JOURNALING | HG_IN_CALLBACK)) == HG_JOURNALING;
    PyObject *done =
        is_watched ? glue_call_unobserved(current->on_progress, NULL, 0) : Py_NewRef(Py_None);
    Py_XDECREF(done);
    return done != NULL;
}

/* ---- Frames ---- */

/* What is known of a code object. These mirror `Verdict` in runtime/_journal/frames.py. */
enum { UNKNOWN, OURS, HOOKED, TRUSTED, MUTING };

static long verdict_at(const watcher *w, const void *address)
{
    PyObject *key = PyLong_FromVoidPtr((void *)address);
    PyObject *known = key ? PyDict_GetItem(w->verdicts, key) : NULL;
    Py_XDECREF(key);
    return known ? PyLong_AsLong(known) : UNKNOWN;
}

/* Hooks do nothing in the body of a custom op, so there even code with hooks must be looked at. */
static long verdict_on_frame(const watcher *w, PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    long verdict = verdict_at(w, code);
    Py_DECREF(code);
    return verdict == HOOKED && hg_current_mode() & HG_IN_CALLBACK ? UNKNOWN : verdict;
}

static int look_at_frame(watcher *w, PyFrameObject *frame)
{
    long verdict = verdict_on_frame(w, frame);
    if (verdict == UNKNOWN) {
        PyObject *answer = glue_call_unobserved(w->on_frame, (PyObject *[]){(PyObject *)frame}, 1);
        verdict = answer ? PyLong_AsLong(answer) : UNKNOWN;
        Py_XDECREF(answer);
    }
    if (verdict == MUTING)
        w->muting = frame;
    return PyErr_Occurred() ? -1 : 0;
}

/* The calls that hooked code makes have been seen by its hooks. */
static int look_at_builtin(watcher *w, PyFrameObject *caller, PyObject *function)
{
    long verdict = verdict_on_frame(w, caller);
    if (verdict == OURS || verdict == HOOKED || !PyCFunction_Check(function))
        return 0;
    const void *definition = ((PyCFunctionObject *)function)->m_ml;
    if (verdict_at(w, definition) == TRUSTED)
        return 0;
    PyObject *key = PyLong_FromVoidPtr((void *)definition);
    PyObject *answer =
        key ? glue_call_unobserved(w->on_builtin, (PyObject *[]){function}, 1) : NULL;
    int failed = answer ? PyDict_SetItem(w->verdicts, key, answer) : -1;
    Py_XDECREF(answer);
    Py_XDECREF(key);
    return failed;
}

static int on_event(PyObject *unused __attribute__((unused)), PyFrameObject *frame, int event,
                    PyObject *argument)
{
    watcher *w = current;
    if (!w)
        return 0;
    if (w->profiler && w->profiler != on_event &&
        w->profiler(w->profilers_object, frame, event, argument) < 0)
        return -1;
    if (w->muting) {
        if (event == PyTrace_RETURN && frame == w->muting)
            w->muting = NULL;
        return 0;
    }
    if ((event != PyTrace_CALL && event != PyTrace_C_CALL) ||
        !(hg_current_mode() & HG_JOURNALING) || glue_is_collecting)
        return 0;
    return event == PyTrace_CALL ? look_at_frame(w, frame) : look_at_builtin(w, frame, argument);
}

/* call_watching(verdicts, on_frame, on_builtin, outside, known, saved, on_progress, function) calls
 * the function under a profile function. Each frame that has no verdict yet goes to `on_frame`, and
 * each such builtin to `on_builtin`. Both return a verdict. */
GLUE_FUNCTION(glue_call_watching)
{
    const PyThreadState *thread = PyThreadState_Get();
    watcher *outer = current,
            own = {args[0], args[1], args[2], args[3], args[4], args[5], args[6], NULL,
                   thread->c_profilefunc, Py_XNewRef(thread->c_profileobj)};
    current = &own;
    PyEval_SetProfile(on_event, own.profilers_object);
    PyObject *result = PyObject_CallNoArgs(args[7]), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyEval_SetProfile(own.profiler, own.profilers_object);
    PyErr_Restore(type, error, traceback);
    Py_XDECREF(own.profilers_object);
    current = outer;
    return result;
}
