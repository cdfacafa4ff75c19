/* Shows the journal what a recorded call does, and spares it all that cannot matter. The journal
 * itself is in runtime/_journal/. It is on while the mode has HG_JOURNALING. */
#include "vars.h"

/* ---- Operands ---- */

/* Whether it neither is nor holds anything that can change. Text counts as that, unless it may be
 * the text of a traced number. */
static bool is_inert(PyObject *object, int depth)
{
    if (glue_as_var(object) || PyFloat_CheckExact(object) || PyLong_CheckExact(object) ||
        PyBool_Check(object) || object == Py_None || object == Py_Ellipsis ||
        PyComplex_CheckExact(object) || PyRange_Check(object) || PyArray_IsScalar(object, Number))
        return true;
    if (PyUnicode_CheckExact(object))
        return PySet_GET_SIZE(glue.journals_with_text) == 0;
    if (PySlice_Check(object) && depth) {
        const PySliceObject *slice = (const PySliceObject *)object;
        return is_inert(slice->start, 0) && is_inert(slice->stop, 0) && is_inert(slice->step, 0);
    }
    bool inert = PyTuple_CheckExact(object) && depth && PyTuple_GET_SIZE(object) <= GLUE_FEW;
    for (Py_ssize_t i = 0; inert && i < PyTuple_GET_SIZE(object); i++)
        inert = is_inert(PyTuple_GET_ITEM(object, i), depth - 1);
    return inert;
}

bool glue_are_inert(PyObject *const *objects, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_inert(objects[i], 2))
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
    if (hg_mode() & HG_JOURNALING && (sees_all == Py_True || !glue_are_inert(args, n_values))) {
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

/* ---- Frames ---- */

/* What is known of a code object. These mirror `Verdict` in runtime/_journal/frames.py. */
enum { UNKNOWN, OURS, HOOKED, TRUSTED, MUTING };

typedef struct watcher {
    PyObject *verdicts; /* a dict, by the address of a code object or of a builtin's C function */
    PyObject *on_frame, *on_builtin;
    PyFrameObject *muting; /* NULL, or a running frame within which nothing is looked at */
    Py_tracefunc profiler; /* that was there before, and is still served */
    PyObject *profilers_object;
} watcher;

static _Thread_local watcher *current;
_Thread_local bool glue_is_collecting;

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

/* call_watching(verdicts, on_frame, on_builtin, function): calls the function, and shows those two
 * each frame and each builtin that runs meanwhile, unless it has a verdict. They give one. */
GLUE_FUNCTION(glue_call_watching)
{
    const PyThreadState *thread = PyThreadState_Get();
    watcher *outer = current,
            own = {args[0], args[1], args[2], NULL, thread->c_profilefunc, Py_XNewRef(thread->c_profileobj)};
    current = &own;
    PyEval_SetProfile(on_event, own.profilers_object);
    PyObject *result = PyObject_CallNoArgs(args[3]), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyEval_SetProfile(own.profiler, own.profilers_object);
    PyErr_Restore(type, error, traceback);
    Py_XDECREF(own.profilers_object);
    current = outer;
    return result;
}
