/* The glue module: its functions, and what they share. */
#define GLUE_IMPORTS_NUMPY
#include "taping.h"
#include "ufunc_kernel.h"

#include <structmember.h>

glue_runtime glue;

PyObject *glue_raise(void)
{
    hg_error code = hg_error_code();
    PyObject *type = code == HG_BAD_VALUE   ? PyExc_ValueError
                     : code == HG_BAD_TYPE  ? PyExc_TypeError
                     : code == HG_BAD_INDEX ? PyExc_IndexError
                     : code == HG_NO_MEMORY || code == HG_PAST_LIMIT ? PyExc_MemoryError
                                                                     : PyExc_RuntimeError;
    PyObject *message = PyErr_Occurred() ? NULL : PyUnicode_FromString(hg_error_message());
    PyObject *site = message && code == HG_PAST_LIMIT ? PyObject_CallNoArgs(glue.user_site) : NULL;
    if (site)
        PyErr_Format(type, "grad: at %U, %U", site, message);
    else if (message)
        PyErr_SetObject(type, message);
    Py_XDECREF(site);
    Py_XDECREF(message);
    return NULL;
}

PyObject *glue_op_of(const hg_rule *rule, void *payload)
{
    return payload ? payload : PyList_GET_ITEM(glue.ops, rule->host_id);
}

/* Drops the engine's references to the payloads of dead ops. A dying payload may free Vars and so
 * more payloads. Only the outermost call loops over them, so that nothing recurses. */
void glue_drain(void)
{
    static _Thread_local bool draining;
    if (draining)
        return;
    draining = true;
    void *dead[64];
    for (size_t count; (count = hg_take_dead(dead, Py_ARRAY_LENGTH(dead)));) {
        for (size_t i = 0; i < count; i++) {
            glue_census_valid = false;
            Py_DECREF((PyObject *)dead[i]);
        }
    }
    draining = false;
}

static GLUE_FUNCTION(drain)
{
    glue_drain();
    Py_RETURN_NONE;
}

static GLUE_FUNCTION(live_numbers) { return PyLong_FromSsize_t(glue_live_numbers); }

static GLUE_FUNCTION(raise_error) { return glue_raise(); }

bool glue_find_slot(PyTypeObject *type, const char *name, Py_ssize_t *offset)
{
    PyObject *slot = PyObject_GetAttrString((PyObject *)type, name);
    bool found = slot && Py_IS_TYPE(slot, &PyMemberDescr_Type);
    if (found)
        *offset = ((PyMemberDescrObject *)slot)->d_member->offset;
    else if (slot)
        PyErr_Format(PyExc_TypeError, "configure: %s.%s is not a slot", type->tp_name, name);
    Py_XDECREF(slot);
    return found;
}

/* What `configure` can set. Each is a class, another object, or a rule given by its address. */
typedef struct {
    const char *name;
    PyTypeObject **type;
    PyObject **object;
    const hg_rule **rule;
} setting;

static const setting settings[] = {
    {"var_type", .type = &glue.var_type},
    {"spec_type", .type = &glue.spec_type},
    {"step_type", .type = &glue.step_type},
    {"ufunc_type", .type = &glue.ufunc_type},
    {"ops", .object = &glue.ops},
    {"on_built", .object = &glue.on_built},
    {"memory_type", .type = &glue.memory_type},
    {"adopted", .object = &glue.adopted},
    {"ufunc_rules", .object = &glue.ufunc_rules},
    {"calls", .object = &glue.calls},
    {"followed_code", .object = &glue.followed_code},
    {"given_values", .object = &glue.given_values},
    {"written_numbers", .object = &glue.written_numbers},
    {"storing_calls", .object = &glue.storing_calls},
    {"callee", .object = &glue.callee},
    {"operate_after", .object = &glue.operate_after},
    {"deque_type", .type = &glue.deque_type},
    {"errstate", .object = &glue.errstate},
    {"raised_errors", .object = &glue.raised_errors},
    {"user_site", .object = &glue.user_site},
    {"serve", .object = &glue.serve},
    {"observe", .object = &glue.observe},
    {"conform", .object = &glue.conform},
    {"add_parts", .object = &glue.add_parts},
    {"transpose_parts", .object = &glue.transpose_parts},
    {"pull_at_site", .object = &glue.pull_at_site},
    {"partial_type", .type = &glue.partial_type},
    {"var_holder_type", .type = &glue.var_holder_type},
    {"known_names", .object = &glue.known_names},
    {"names_in", .object = &glue.names_in},
    {"on_rebound", .object = &glue.on_rebound},
    {"on_changed_state", .object = &glue.on_changed_state},
    {"updated_names", .object = &glue.updated_names},
    {"on_own_state", .object = &glue.on_own_state},
    {"on_written", .object = &glue.on_written},
    {"missing", .object = &glue.missing},
    {"is_same", .object = &glue.is_same},
    {"journals_with_text", .object = &glue.journals_with_text},
    {"learn_partials", .object = &glue.learn_partials},
    {"learn_form", .object = &glue.learn_form},
    {"taped_calls", .object = &glue.taped_calls},
    {"taped_call_for", .object = &glue.taped_call_for},
    {"dispatcher_type", .type = &glue.dispatcher_type},
    {"numpy_ufunc_type", .type = &glue.numpy_ufunc_type},
    {"append", .object = &glue.append},
    {"lift", .object = &glue.lift},
    {"adopt", .object = &glue.adopt},
    {"number_holders", .object = &glue.number_holders},
    {"note_number", .object = &glue.note_number},
    {"stretch", .rule = &glue.stretch},
    {"export", .rule = &glue.export},
    {"subtract", .rule = &glue.subtract},
    {"divide", .rule = &glue.divide},
    {"multiply", .rule = &glue.multiply},
    {"sum", .rule = &glue.sum},
    {"square", .rule = &glue.square},
    {"add", .rule = &glue.add},
    {"cast", .rule = &glue.cast},
    {"identity", .rule = &glue.identity},
    {"reshape", .rule = &glue.reshape},
    {"view", .rule = &glue.view},
    {"store_pieces", .rule = &glue.store_pieces},
    {"add_pieces", .rule = &glue.add_pieces},
    {0},
};

static bool prepare_type(PyTypeObject *type)
{
    if (type == glue.var_type)
        glue_prepare_var_type(type);
    if (type == glue.spec_type)
        return glue_find_slot(type, "shape", &glue.shape_offset) &&
               glue_find_slot(type, "dims", &glue.dims_offset) &&
               glue_find_slot(type, "dtype", &glue.dtype_offset);
    return true;
}

/* configure(name, value) sets one field of `glue` for good. */
static GLUE_FUNCTION(configure)
{
    const setting *field = settings;
    while (field->name && PyUnicode_CompareWithASCIIString(args[0], field->name) != 0)
        field++;
    if (field->type) {
        *field->type = (PyTypeObject *)Py_NewRef(args[1]);
        prepare_type(*field->type);
    } else if (field->object) {
        *field->object = Py_NewRef(args[1]);
    } else if (field->rule) {
        *field->rule = PyLong_AsVoidPtr(args[1]);
    } else {
        PyErr_Format(PyExc_ValueError, "configure: there is no setting named %R", args[0]);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

#define METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}

/* runtime/_graph/_glue.pyi documents these. */
static PyMethodDef methods[] = {
    METHOD("address_of", glue_address_of),
    METHOD("all_hold", glue_all_hold),
    METHOD("array_subclass", glue_array_subclass),
    METHOD("own", glue_own),
    METHOD("bytes_of", glue_bytes_of),
    METHOD("structure_of", glue_structure_of),
    METHOD("call_at_full_speed", glue_call_at_full_speed),
    METHOD("call_marked", glue_call_marked),
    METHOD("call_pooled", glue_call_pooled),
    METHOD("call_watching", glue_call_watching),
    METHOD("captures", glue_captures),
    METHOD("class_attribute", glue_class_attribute),
    METHOD("configure", configure),
    METHOD("configure_plain_ops", glue_configure_plain_ops),
    METHOD("copy_tiled", glue_copy_tiled),
    METHOD("drain", drain),
    METHOD("elementwise", glue_elementwise),
    METHOD("entries", glue_entries),
    METHOD("entry", glue_entry),
    METHOD("evaluate", glue_evaluate),
    METHOD("export_all", glue_export_all),
    METHOD("exporter_of", glue_exporter_of),
    METHOD("field", glue_field),
    METHOD("forget_forms", glue_forget_forms),
    METHOD("has_contents", glue_has_contents),
    METHOD("has_layout", glue_has_layout),
    METHOD("held_handles", glue_held_handles),
    METHOD("held_vars", glue_held_vars),
    METHOD("host_op", glue_host_op),
    METHOD("is_reordered", glue_is_reordered),
    METHOD("lay_out", glue_lay_out),
    METHOD("learn_partials", glue_learn_partials),
    METHOD("leaf", glue_leaf),
    METHOD("line_function", glue_line_function),
    METHOD("live_numbers", live_numbers),
    METHOD("mark_of", glue_mark_of),
    METHOD("new_mark", glue_new_mark),
    METHOD("on_collection", glue_on_collection),
    METHOD("own_attributes", glue_own_attributes),
    METHOD("paths_taken", glue_paths_taken),
    METHOD("pin", glue_pin),
    METHOD("plan", glue_plan),
    METHOD("program", glue_program),
    METHOD("raise_error", raise_error),
    METHOD("reshape", glue_reshape),
    METHOD("run", glue_run_plan),
    METHOD("rows", glue_rows),
    METHOD("running_tape", glue_running_tape),
    METHOD("set_class", glue_set_class),
    METHOD("shared_snapshot", glue_shared_snapshot),
    METHOD("compare_on_tape", glue_compare_on_tape),
    METHOD("item_on_tape", glue_item_on_tape),
    METHOD("number_on_tape", glue_number_on_tape),
    METHOD("stack_on_tape", glue_stack_on_tape),
    METHOD("unrolled", glue_unrolled),
    METHOD("ufunc_loop", glue_ufunc_loop),
    METHOD("ufunc_kernel", glue_ufunc_kernel),
    METHOD("pause_ufunc_kernel", glue_pause_ufunc_kernel),
    METHOD("resume_ufunc_kernel", glue_resume_ufunc_kernel),
    METHOD("value", glue_value),
    METHOD("view", glue_view),
    METHOD("watch", glue_watch),
    METHOD("work_done", glue_work_done),
    METHOD("wrapped", glue_wrapped),
    METHOD("zeros_and_ones", glue_zeros_and_ones),
    METHOD("build", glue_build),
    METHOD("find_factors", glue_find_factors),
    /* It has a signature because SciPy inspects those of its callbacks. */
    {"call_noted", (PyCFunction)(void (*)(void))glue_call_noted, METH_FASTCALL | METH_KEYWORDS,
     "call_noted(note, sees, function, /, *args, **kwargs)\n--\n\n"},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "hatchgrad._graph._glue",
    .m_size = -1,
    .m_methods = methods,
};

static bool install(void)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyType_Ready(&glue_loan_type) < 0 ||
        PyType_Ready(&glue_keeper_type) < 0 || !glue_prepare_callbacks() ||
        PyType_Ready(&glue_getter_type) < 0 ||
        !(glue.new_name = PyUnicode_InternFromString("__new__")) ||
        !(glue.init_name = PyUnicode_InternFromString("__init__")) ||
        !(glue.fget_name = PyUnicode_InternFromString("fget")) ||
        !(glue.get_name = PyUnicode_InternFromString("__get__")) ||
        !(glue.vjp_name = PyUnicode_InternFromString("vjp")))
        return false;
    PyObject *module = PyModule_Create(&definition);
    bool done = module && PyModule_AddType(module, &glue_handle_type) == 0 &&
                PyModule_AddType(module, &glue_var_type) == 0 &&
                PyModule_AddType(module, &glue_memory_type) == 0 &&
                PyModule_AddType(module, &glue_subgraph_type) == 0 &&
                PyModule_AddType(module, &glue_shortcut_type) == 0 &&
                PyModule_AddType(module, &glue_watched_type) == 0 &&
                PyModule_AddType(module, &glue_margins_type) == 0 &&
                PyModule_AddType(module, &glue_tape_type) == 0 &&
                PyModule_AddType(module, &glue_sweep_type) == 0 &&
                PyModule_AddType(module, &glue_form_type) == 0 &&
                PyModule_AddType(module, &glue_rows_type) == 0 &&
                glue_add_scope_type(module) &&
                PyDict_SetItemString(PyImport_GetModuleDict(), definition.m_name, module) == 0;
    Py_XDECREF(module);
    return done;
}

/* Called through cffi, and so without the GIL. It puts the module in sys.modules. */
bool hg_install_glue(void)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    bool done = install();
    if (!done)
        PyErr_Print();
    PyGILState_Release(gil);
    return done;
}
