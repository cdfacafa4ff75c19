/* Shows the journal what a recorded call does, and spares it all that cannot matter. The journal
 * itself is in runtime/_journal/. It is on while the mode has HG_JOURNALING. */
#include "vars.h"

typedef struct watcher {
    PyObject *verdicts; /* a dict, by the address of a code object or of a builtin's C function */
    PyObject *on_frame, *on_builtin;
    PyObject *outside; /* the journal's dict of the objects that were there before the call */
    PyObject *known;   /* a dict: what the journal has answered, for notes that it needs only once */
    PyFrameObject *muting; /* NULL, or a running frame within which nothing is looked at */
    Py_tracefunc profiler; /* that was there before, and is still served */
    PyObject *profilers_object;
} watcher;

static _Thread_local watcher *current;
_Thread_local bool glue_is_collecting;

/* Whether the journal is kept only to undo the call, and the call has made this object. */
static bool is_own(PyObject *object)
{
    PyObject *id = current && hg_mode() & HG_ONLY_UNDOING ? PyLong_FromVoidPtr(object) : NULL;
    const bool is_made = id && !PyDict_GetItem(current->outside, id) && !PyType_Check(object) && !PyModule_Check(object);
    Py_XDECREF(id);
    return is_made;
}

/* ---- Operands ---- */

/* No guard is needed for an array of numbers that the call has made. And one that it only reads
 * needs no undoing. */
static bool is_inert_array(PyArrayObject *array, bool is_only_read)
{
    if (PyArray_TYPE(array) >= NPY_OBJECT)
        return false;
    if (is_only_read && hg_mode() & HG_ONLY_UNDOING)
        return true;
    PyObject *owner = glue_owner_of((PyObject *)array);
    return owner && glue_has_current_mark((PyArrayObject *)owner);
}

/* Whether it neither is nor holds anything that can change. Text counts as that, unless it may be
 * the text of a traced number. */
static bool is_inert(PyObject *object, int depth, bool is_only_read)
{
    if (glue_is_real_number(object) || glue_as_var(object) || object == Py_None || object == Py_Ellipsis)
        return true;
    if (PyArray_CheckExact(object) || Py_IS_TYPE(object, glue.adopted_type))
        return is_inert_array((PyArrayObject *)object, is_only_read);
    if (PyUnicode_CheckExact(object))
        return PySet_GET_SIZE(glue.journals_with_text) == 0;
    if (PySlice_Check(object) && depth) {
        const PySliceObject *slice = (const PySliceObject *)object;
        return is_inert(slice->start, 0, false) && is_inert(slice->stop, 0, false) && is_inert(slice->step, 0, false);
    }
    const bool is_listed = PyTuple_CheckExact(object) || (PyList_CheckExact(object) && is_own(object));
    bool inert = is_listed && depth && PySequence_Fast_GET_SIZE(object) <= GLUE_FEW;
    for (Py_ssize_t i = 0; inert && i < PySequence_Fast_GET_SIZE(object); i++)
        inert = is_inert(PySequence_Fast_GET_ITEM(object, i), depth - 1, is_only_read);
    return inert || PyRange_Check(object) || PyArray_IsScalar(object, Number) || PyArray_IsScalar(object, Bool);
}

bool glue_are_inert(PyObject *const *objects, Py_ssize_t count, Py_ssize_t n_written)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_inert(objects[i], 2, i >= n_written))
            return false;
    return true;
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

/* call_at_full_speed(function, *args). Python runs far more slowly while it has a profile function. */
GLUE_FUNCTION(glue_call_at_full_speed)
{
    return hg_mode() & HG_JOURNALING ? glue_call_unobserved(args[0], args + 1, n_args - 1)
                                     : PyObject_Vectorcall(args[0], args + 1, n_args - 1, NULL);
}

/* call_noted(note, sees_all, function, *args, **kwargs). `note(args, kwargs)` gives None, or
 * something to call without arguments instead. Unless `sees_all`, it is spared inert arguments. No
 * frame comes between the function and its caller, at which some functions look. */
PyObject *glue_call_noted(PyObject *module __attribute__((unused)), PyObject *const *args,
                          Py_ssize_t count, PyObject *names)
{
    PyObject *note = args[0], *sees_all = args[1], *function = args[2], *instead = NULL;
    args += 3, count -= 3;
    Py_ssize_t n_values = count + (names ? PyTuple_GET_SIZE(names) : 0);
    if (hg_mode() & HG_JOURNALING && (sees_all == Py_True || !glue_are_inert(args, n_values, n_values))) {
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
    PyObject *result = instead && instead != Py_None ? PyObject_CallNoArgs(instead)
                                                     : PyObject_Vectorcall(function, args, count, names);
    Py_XDECREF(instead);
    return result;
}

/* ---- Notes that an extra run needs only once ----
 * To undo a call, the journal must know which objects are outside, and save each before its first
 * change. So it need not see a loop do the same again, or change what the call has made. */

/* The `operation` of a hook. These mirror `Use` in runtime/_journal/hooks.py. */
enum { ANY_USE, READS_ATTRIBUTE, WRITES_ATTRIBUTE, READS_ITEMS, WRITES_ITEM, CALLS };

static bool is_own_container(PyObject *object)
{
    return (PyList_CheckExact(object) || PyDict_CheckExact(object)) && is_own(object);
}

/* The object that a note is remembered for, or NULL. That of an object which the call has made
 * depends only on its class, or for a function on its code. */
static PyObject *topic_of_note(int use, PyObject *subject)
{
    if (use == CALLS && PyMethod_Check(subject) && PyFunction_Check(PyMethod_GET_FUNCTION(subject)) &&
        glue_is_followed(PyMethod_GET_FUNCTION(subject)))
        subject = PyMethod_GET_FUNCTION(subject);
    if (use == CALLS && PyFunction_Check(subject))
        return is_own(subject) ? PyFunction_GET_CODE(subject) : subject;
    if (use == CALLS && PyCFunction_Check(subject))
        return !PyCFunction_GET_SELF(subject) || PyModule_Check(PyCFunction_GET_SELF(subject)) ? subject : NULL;
    if (use == CALLS)
        return PyType_Check(subject) || glue_is_of_numpy(subject) ? subject : NULL;
    if (use == READS_ITEMS)
        return PyList_CheckExact(subject) ? subject : NULL;
    if (use != READS_ATTRIBUTE && use != WRITES_ATTRIBUTE)
        return NULL;
    const bool is_array = PyArray_Check(subject);
    const bool is_made = is_array ? use == READS_ATTRIBUTE && is_inert(subject, 0, false) : is_own(subject);
    const bool is_plain = PyModule_Check(subject) || Py_TYPE(subject)->tp_getattro == PyObject_GenericGetAttr;
    return !is_plain ? NULL : is_made ? (PyObject *)Py_TYPE(subject) : is_array ? NULL : subject;
}

static PyObject *key_of_note(int use, PyObject *topic, PyObject *name)
{
    return PyLong_FromSize_t(((uintptr_t)topic * 0x9E3779B97F4A7C15u + (uintptr_t)name) * 0x9E3779B97F4A7C15u + (size_t)use);
}

static bool is_of_no_concern(int use, PyObject *subject)
{
    if (use == READS_ITEMS || use == WRITES_ITEM)
        return is_own_container(subject) || (use == READS_ITEMS && PyTuple_CheckExact(subject));
    PyObject *owner = use == CALLS && PyCFunction_Check(subject) ? PyCFunction_GET_SELF(subject) : NULL;
    return owner && strcmp(((PyCFunctionObject *)subject)->m_ml->ml_name, "append") == 0 && is_own_container(owner);
}

PyObject *glue_show_journal(glue_shortcut *hook, PyObject **all, Py_ssize_t count)
{
    enum { TOPIC, NAME, ANSWER, RESULT }; /* of what is known; the last two are None if they are one */
    const int use = current && hg_mode() & HG_ONLY_UNDOING ? hook->operation : ANY_USE;
    PyObject *answer = all[0], *subject = all[1];
    if (is_of_no_concern(use, subject) && (use == CALLS || glue_are_inert(all + 2, count > 2, 0)))
        return answer;
    PyObject *name = use == READS_ATTRIBUTE || use == WRITES_ATTRIBUTE ? all[count - 1] : Py_None;
    PyObject *topic = use == READS_ITEMS && count > 2 ? NULL : topic_of_note(use, subject);
    PyObject *key = topic ? key_of_note(use, topic, name) : NULL;
    PyObject *known = key ? PyDict_GetItem(current->known, key) : NULL;
    Py_XDECREF(key);
    if (known && PyTuple_GET_ITEM(known, TOPIC) == topic && PyTuple_GET_ITEM(known, NAME) == name) {
        if (PyTuple_GET_ITEM(known, ANSWER) == Py_None)
            return answer;
        if (PyTuple_GET_ITEM(known, ANSWER) == answer)
            return Py_DECREF(answer), Py_NewRef(PyTuple_GET_ITEM(known, RESULT));
    }
    PyObject *result = glue_call_unobserved(hook->journaled, all, count);
    const bool is_same = result == answer;
    if (result && topic && (is_same || use == CALLS) && (topic = topic_of_note(use, subject))) {
        key = key_of_note(use, topic, name);
        known = key ? PyTuple_Pack(4, topic, name, is_same ? Py_None : answer, is_same ? Py_None : result) : NULL;
        if (!known || PyDict_SetItem(current->known, key, known) < 0)
            Py_CLEAR(result);
        Py_XDECREF(key);
        Py_XDECREF(known);
    }
    Py_DECREF(answer);
    return result;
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

/* Hooks do nothing in the body of a custom op. */
static long verdict_on_frame(const watcher *w, PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    long verdict = verdict_at(w, code);
    Py_DECREF(code);
    return verdict == HOOKED && hg_mode() & HG_IN_CALLBACK ? UNKNOWN : verdict;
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
    PyObject *answer = key ? glue_call_unobserved(w->on_builtin, (PyObject *[]){function}, 1) : NULL;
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
    if ((event != PyTrace_CALL && event != PyTrace_C_CALL) || !(hg_mode() & HG_JOURNALING) ||
        glue_is_collecting)
        return 0;
    return event == PyTrace_CALL ? look_at_frame(w, frame) : look_at_builtin(w, frame, argument);
}

/* call_watching(verdicts, on_frame, on_builtin, outside, known, function): calls the function, and
 * shows those two each frame and each builtin that runs meanwhile, unless it has a verdict. They
 * give one. */
GLUE_FUNCTION(glue_call_watching)
{
    const PyThreadState *thread = PyThreadState_Get();
    watcher *outer = current,
            own = {args[0], args[1], args[2], args[3], args[4], NULL,
                   thread->c_profilefunc, Py_XNewRef(thread->c_profileobj)};
    current = &own;
    PyEval_SetProfile(on_event, own.profilers_object);
    PyObject *result = PyObject_CallNoArgs(args[5]), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyEval_SetProfile(own.profiler, own.profilers_object);
    PyErr_Restore(type, error, traceback);
    Py_XDECREF(own.profilers_object);
    current = outer;
    return result;
}
