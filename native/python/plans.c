/* Plans as capsules, and the loop that replays one. */
#include "glue.h"

static const char *const CAPSULE_NAME = "hatchgrad plan";

static void free_plan(PyObject *capsule)
{
    hg_plan_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

/* plan(roots, inputs) */
GLUE_FUNCTION(glue_plan)
{
    size_t n_roots, n_inputs;
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    hg_handle *inputs = roots ? glue_handles_of(args[1], &n_inputs) : NULL;
    hg_plan *plan = inputs ? hg_plan_new(roots, n_roots, inputs, n_inputs) : NULL;
    PyMem_Free(roots);
    PyMem_Free(inputs);
    if (!plan)
        return PyErr_Occurred() ? NULL : glue_raise();
    PyObject *capsule = PyCapsule_New(plan, CAPSULE_NAME, free_plan);
    if (!capsule)
        hg_plan_free(plan);
    return capsule;
}

static bool borrow_input(PyObject *input, hg_loan *loan)
{
    loan->buffer = NULL;
    if (glue_as_tensor(input, &loan->tensor))
        return true;
    hg_handle var = glue_handle_of(input);
    return var && (hg_borrow(var, loan) || PyErr_Format(PyExc_RuntimeError, "an input is pending"));
}

static hg_replay *open_replay(const hg_plan *plan, PyObject *inputs)
{
    size_t count = PyList_GET_SIZE(inputs), taken = 0;
    hg_loan *loans = PyMem_New(hg_loan, count);
    if (!loans)
        return (void *)PyErr_NoMemory();
    while (taken < count && borrow_input(PyList_GET_ITEM(inputs, taken), &loans[taken]))
        taken++;
    /* Too few loans make it fail, and so give them back. */
    hg_replay *replay = hg_replay_open(plan, loans, taken);
    PyMem_Free(loans);
    return replay || PyErr_Occurred() ? replay : (void *)glue_raise();
}

static void borrow_from_replay(void *replay, hg_loan *loans) { hg_replay_borrow(replay, loans); }

static bool drive(hg_replay *replay, PyObject *hosts)
{
    glue_modes reader = glue_enter_callbacks();
    hg_status status;
    hg_request request;
    size_t position = 0;
    do {
        Py_BEGIN_ALLOW_THREADS
        status = hg_replay_resume(replay, &request, &position);
        Py_END_ALLOW_THREADS
        if (status == HG_CALL) {
            PyObject *host = PyList_GET_ITEM(hosts, position), *task = PyTuple_GET_ITEM(host, 1);
            request.payload = PyTuple_GET_ITEM(host, 0);
            request.task = task == Py_None ? NULL : task;
        }
    } while (status != HG_FINISHED && glue_serve(status, &request, borrow_from_replay, replay));
    glue_leave_callbacks(reader);
    return status == HG_FINISHED;
}

/* replay(plan, arrays and computed Vars, an (op, task) for each step of the tape) -> Vars */
GLUE_FUNCTION(glue_replay)
{
    const hg_plan *plan = PyCapsule_GetPointer(args[0], CAPSULE_NAME);
    hg_replay *replay = plan ? open_replay(plan, args[1]) : NULL;
    if (!replay)
        return NULL;
    size_t count = hg_plan_outputs(plan);
    hg_handle *outputs = PyMem_New(hg_handle, count);
    PyObject *results = NULL;
    if (!outputs)
        PyErr_NoMemory();
    else if (drive(replay, args[2]))
        results = hg_replay_results(replay, outputs) ? glue_new_var_list(outputs, count, false)
                                                     : glue_raise();
    hg_replay_close(replay);
    PyMem_Free(outputs);
    return results;
}

/* owner_of(pin) -> the Handle through which a Var holds the same var, or None */
GLUE_FUNCTION(glue_owner_of)
{
    hg_handle var = glue_handle_of(args[0]);
    for (glue_handle *handle = glue_all_handles; var && handle; handle = handle->next)
        if (handle->var == var && !handle->is_pin)
            return Py_NewRef(handle);
    return var ? Py_NewRef(Py_None) : NULL;
}
