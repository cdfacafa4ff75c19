/* Programs and plans as capsules. */
#include "glue.h"

static const char *const PROGRAM = "hatchgrad program", *const PLAN = "hatchgrad plan";

static void free_program(PyObject *capsule)
{
    hg_program_free(PyCapsule_GetPointer(capsule, PROGRAM));
}

/* A plan's context is the capsule of its program, which it borrows from. */
static void free_plan(PyObject *capsule)
{
    hg_plan_free(PyCapsule_GetPointer(capsule, PLAN));
    Py_XDECREF(PyCapsule_GetContext(capsule));
}

const hg_program *glue_program_in(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, PROGRAM);
}

const hg_plan *glue_plan_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, PLAN); }

static void give_host(hg_host host, void *left)
{
    if (*(size_t *)left > 0) {
        --*(size_t *)left;
        Py_INCREF((PyObject *)host.payload);
        Py_XINCREF((PyObject *)host.task);
    }
}

void glue_give_hosts(const hg_program *program, size_t count)
{
    hg_visit_hosts(program, give_host, &count);
}

static void list_host(hg_host host, void *list)
{
    PyObject *pair =
        PyErr_Occurred() ? NULL : PyTuple_Pack(2, host.payload, host.task ? host.task : Py_None);
    if (pair)
        PyList_Append(list, pair);
    Py_XDECREF(pair);
}

static PyObject *list_hosts(const hg_program *program)
{
    PyObject *list = PyList_New(0);
    if (list)
        hg_visit_hosts(program, list_host, list);
    if (PyErr_Occurred())
        Py_CLEAR(list);
    return list;
}

/* program(roots, inputs) -> (capsule, an (op, task) for each host) */
GLUE_FUNCTION(glue_program)
{
    size_t n_roots, n_inputs;
    hg_handle *roots = glue_handles_of(args[0], &n_roots);
    hg_handle *inputs = roots ? glue_handles_of(args[1], &n_inputs) : NULL;
    hg_program *program = inputs ? hg_program_new(roots, n_roots, inputs, n_inputs) : NULL;
    PyMem_Free(roots);
    PyMem_Free(inputs);
    if (!program)
        return PyErr_Occurred() ? NULL : glue_raise();
    PyObject *capsule = PyCapsule_New(program, PROGRAM, free_program);
    if (!capsule)
        hg_program_free(program);
    return capsule ? Py_BuildValue("NN", capsule, list_hosts(program)) : NULL;
}

/* build(program, inputs) -> Vars */
GLUE_FUNCTION(glue_build)
{
    const hg_program *program = PyCapsule_GetPointer(args[0], PROGRAM);
    size_t n_inputs, n_built = 0;
    hg_handle *inputs = program ? glue_handles_of(args[1], &n_inputs) : NULL;
    hg_handle *outputs = inputs ? PyMem_New(hg_handle, hg_program_outputs(program)) : NULL;
    bool done = outputs && hg_program_build(program, inputs, n_inputs, outputs, &n_built);
    if (inputs && !outputs)
        PyErr_NoMemory();
    else if (outputs && !done)
        glue_raise();
    if (n_built)
        glue_give_hosts(program, n_built);
    PyObject *vars =
        done ? glue_new_var_list(outputs, hg_program_outputs(program), GLUE_HELD) : NULL;
    PyMem_Free(inputs);
    PyMem_Free(outputs);
    glue_drain();
    return vars;
}

/* plan(program, role, first_carry, n_carries) -> (capsule, address) */
GLUE_FUNCTION(glue_plan)
{
    const hg_program *program = PyCapsule_GetPointer(args[0], PROGRAM);
    size_t first_carry = PyLong_AsSize_t(args[2]), n_carries = PyLong_AsSize_t(args[3]);
    hg_plan_role role = (hg_plan_role)PyLong_AsLong(args[1]);
    if (PyErr_Occurred())
        return NULL;
    hg_plan *plan = hg_plan_new(program, role, first_carry, n_carries);
    if (!plan)
        return glue_raise();
    PyObject *capsule = PyCapsule_New(plan, PLAN, free_plan);
    if (!capsule) {
        hg_plan_free(plan);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(args[0]));
    return Py_BuildValue("NN", capsule, PyLong_FromVoidPtr(plan));
}

/* bytes_of(a program or a plan) */
GLUE_FUNCTION(glue_bytes_of)
{
    bool is_plan = PyCapsule_IsValid(args[0], PLAN);
    const void *held = PyCapsule_GetPointer(args[0], is_plan ? PLAN : PROGRAM);
    return held ? PyLong_FromLongLong(is_plan ? hg_plan_bytes(held) : hg_program_bytes(held))
                : NULL;
}

/* structure_of(program) -> bytes */
GLUE_FUNCTION(glue_structure_of)
{
    const hg_program *program = PyCapsule_GetPointer(args[0], PROGRAM);
    const size_t count = program ? hg_program_structure(program, NULL) : 0;
    int64_t *words = program ? PyMem_New(int64_t, count) : NULL;
    if (!words)
        return program ? PyErr_NoMemory() : NULL;
    hg_program_structure(program, words);
    PyObject *bytes = PyBytes_FromStringAndSize((char *)words, (Py_ssize_t)(count * sizeof *words));
    PyMem_Free(words);
    return bytes;
}

static bool borrow_input(PyObject *input, hg_loan *loan)
{
    loan->buffer = NULL;
    if (glue_as_tensor(input, &loan->tensor))
        return true;
    hg_handle var = glue_handle_of(input);
    if (!var)
        return false;
    bool is_computed = hg_borrow(var, loan);
    if (!is_computed)
        PyErr_SetString(PyExc_RuntimeError, "run: an input is pending; evaluate it first");
    return is_computed;
}

static hg_run *open_run(const hg_plan *plan, PyObject *inputs)
{
    size_t count = PyList_GET_SIZE(inputs), taken = 0;
    hg_loan *loans = PyMem_New(hg_loan, count);
    if (!loans)
        return (void *)PyErr_NoMemory();
    while (taken < count && borrow_input(PyList_GET_ITEM(inputs, taken), &loans[taken]))
        taken++;
    hg_run *run = taken == count ? hg_run_open_plan(plan, loans, count) : NULL;
    for (size_t i = 0; taken < count && i < taken; i++)
        if (loans[i].buffer)
            hg_return_buffer(loans[i].buffer);
    PyMem_Free(loans);
    if (!run && !PyErr_Occurred())
        glue_raise();
    return run;
}

/* run(plan, arrays and computed Vars, hosts) -> Vars */
GLUE_FUNCTION(glue_run_plan)
{
    const hg_plan *plan = PyCapsule_GetPointer(args[0], PLAN);
    hg_run *run = plan ? open_run(plan, args[1]) : NULL;
    if (!run)
        return NULL;
    size_t count = hg_plan_outputs(plan);
    hg_handle *outputs = PyMem_New(hg_handle, count);
    PyObject *results = NULL;
    if (!outputs)
        PyErr_NoMemory();
    else if (glue_drive(run, args[2]))
        results = hg_run_results(run, outputs) ? glue_new_var_list(outputs, count, GLUE_HELD)
                                               : glue_raise();
    hg_run_close(run);
    PyMem_Free(outputs);
    return results;
}
