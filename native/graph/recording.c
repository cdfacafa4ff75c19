/* Converts between the graph and programs (see plan/program.h): copies the ops of a recording out
 * as a program, and builds a program's ops in the graph again. */
#include "graph.h"

#include <string.h>

/* A var that the program needs has the current mark. Its `slot` is its variable's index, or
 * UNBOUND. */
enum { UNBOUND = -1 };

static void need(hg_var *var)
{
    if (var->mark != hg_engine.last_mark)
        var->slot = UNBOUND;
    var->mark = hg_engine.last_mark;
}

static bool is_wanted(const hg_var *var)
{
    return var->mark == hg_engine.last_mark && var->slot == UNBOUND;
}

/* Drops the ops that the roots need only through an input. Returns a bound on the number of the
 * variables that the rest need. */
static size_t prune(hg_op_list *ops, const hg_handle *roots, size_t n_roots)
{
    size_t kept = ops->count, n_variables = n_roots;
    for (size_t i = 0; i < n_roots; i++)
        need(hg_var_of(roots[i]));
    for (size_t next = ops->count; next-- > 0;) {
        hg_op *op = ops->ops[next];
        bool is_needed = false;
        for (uint32_t i = 0; i < op->n_outputs; i++)
            is_needed |= is_wanted(op->outputs[i]);
        for (uint32_t i = 0; is_needed && i < op->n_inputs; i++) {
            n_variables += op->inputs[i].var->mark != hg_engine.last_mark;
            need(op->inputs[i].var);
        }
        if (is_needed) {
            n_variables += op->n_outputs - 1;
            ops->ops[--kept] = op;
        }
    }
    ops->count -= kept;
    if (kept > 0)
        memmove(ops->ops, ops->ops + kept, ops->count * sizeof *ops->ops);
    return n_variables + ops->count;
}

static hg_variable *add_variable(hg_program *program, const hg_var *var)
{
    size_t ndim = (size_t)var->tensor.ndim;
    int64_t *layout = hg_region_alloc(&program->memory, 2 * ndim, sizeof *layout);
    if (!layout)
        return NULL;
    hg_variable *variable = &program->variables[program->n_variables++];
    *variable = (hg_variable){.tensor = var->tensor, .is_stopped = hg_has(var, HG_STOPPED)};
    variable->tensor.dims = memcpy(layout, var->tensor.dims, ndim * sizeof *layout);
    variable->tensor.strides = layout + ndim;
    return variable;
}

static bool find_operand(hg_program *program, hg_var *var, uint32_t *index)
{
    if (var->slot == UNBOUND) {
        if (!hg_has(var, HG_COMPUTED) || !var->buffer || hg_has(var, HG_TRACED))
            return hg_fail(HG_BAD_STATE, "compile: the function uses a Var that another trace left "
                                         "behind; pass values in as arguments");
        hg_variable *variable = add_variable(program, var);
        if (!variable)
            return false;
        memcpy(variable->tensor.strides, var->tensor.strides, var->tensor.ndim * sizeof(int64_t));
        (variable->constant = var->buffer)->refs++;
        var->slot = variable - program->variables;
    }
    *index = (uint32_t)var->slot;
    return true;
}

static bool copy_op(hg_program *program, const hg_op *op)
{
    int64_t *params = hg_region_alloc(&program->memory, op->n_params, sizeof *params);
    uint32_t *operands =
        hg_region_alloc(&program->memory, op->n_inputs + op->n_outputs, sizeof *operands);
    const size_t site_bytes = op->site && hg_mode() & HG_PROFILED ? strlen(op->site) + 1 : 0;
    char *site = hg_region_alloc(&program->memory, site_bytes, 1);
    if (!params || !operands || !site)
        return false;
    memcpy(params, op->params, op->n_params * sizeof *params);
    const hg_action action = {
        .kind = op->kind, .rule = op->rule, .kernel = op->kernel,
        .payload = op->payload, .task = op->task, .host = program->n_hosts,
        .params = params, .n_params = op->n_params,
        .n_inputs = op->n_inputs, .n_outputs = op->n_outputs,
        .n_differentiable = op->n_differentiable,
        .site = site_bytes ? memcpy(site, op->site, site_bytes) : NULL,
    };
    program->instructions[program->n_instructions++] = (hg_instruction){action, operands};
    program->n_hosts += op->payload != NULL;
    for (uint32_t i = 0; i < op->n_inputs; i++)
        if (!find_operand(program, op->inputs[i].var, operands++))
            return false;
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        if (is_wanted(op->outputs[i]))
            op->outputs[i]->slot = (int64_t)program->n_variables;
        *operands++ = (uint32_t)program->n_variables;
        if (!add_variable(program, op->outputs[i]))
            return false;
    }
    return true;
}

static bool copy(hg_program *program, hg_op_list *ops, const hg_handle *roots,
                 const hg_handle *inputs)
{
    hg_engine.last_mark++;
    for (size_t i = 0; i < program->n_inputs; i++) {
        need(hg_var_of(inputs[i]));
        hg_var_of(inputs[i])->slot = (int64_t)i;
    }
    size_t n_variables = program->n_inputs + prune(ops, roots, program->n_outputs);
    hg_region **memory = &program->memory;
    if (!(program->variables = hg_region_alloc(memory, n_variables, sizeof(hg_variable))) ||
        !(program->instructions = hg_region_alloc(memory, ops->count, sizeof(hg_instruction))) ||
        !(program->outputs = hg_region_alloc(memory, program->n_outputs, sizeof(uint32_t))))
        return false;
    for (size_t i = 0; i < program->n_inputs; i++)
        if (!add_variable(program, hg_var_of(inputs[i])))
            return false;
    for (size_t i = 0; i < ops->count; i++)
        if (!copy_op(program, ops->ops[i]))
            return false;
    for (size_t i = 0; i < program->n_outputs; i++)
        if (!find_operand(program, hg_var_of(roots[i]), &program->outputs[i]))
            return false;
    return true;
}

hg_program *hg_program_of(hg_op_list *ops, const hg_handle *roots, size_t n_roots,
                          const hg_handle *inputs, size_t n_inputs)
{
    hg_program *program = hg_malloc(sizeof *program);
    if (!program)
        return NULL;
    *program = (hg_program){.n_inputs = n_inputs, .n_outputs = n_roots};
    if (copy(program, ops, roots, inputs))
        return program;
    hg_program_discard(program);
    return NULL;
}

hg_program *hg_program_new(const hg_handle *roots, size_t n_roots, const hg_handle *inputs,
                           size_t n_inputs)
{
    hg_op_list ops;
    hg_lock();
    hg_program *program = hg_collect(roots, n_roots, HG_TRACED_EDGES, hg_recording(), &ops)
                              ? hg_program_of(&ops, roots, n_roots, inputs, n_inputs)
                              : NULL;
    hg_unlock();
    hg_free(ops.ops);
    return program;
}

/* ---- Building ---- */

typedef struct {
    const hg_program *program;
    hg_handle *vars;     /* for each variable */
    hg_handle *operands; /* scratch for one instruction, with `types` */
    hg_type *types;
} building;

static bool build_instruction(const building *state, const hg_instruction *instruction)
{
    const hg_action *action = &instruction->action;
    const uint32_t *outputs = instruction->operands + action->n_inputs;
    for (uint32_t i = 0; i < action->n_inputs; i++)
        state->operands[i] = state->vars[instruction->operands[i]];
    for (uint32_t i = 0; i < action->n_outputs; i++) {
        const hg_tensor *t = &state->program->variables[outputs[i]].tensor;
        state->types[i] = (hg_type){t->dtype, t->ndim, t->dims};
    }
    hg_blueprint blueprint = {
        .kind = action->kind, .rule = action->rule, .kernel = action->kernel,
        .payload = action->payload, .task = action->task,
        .inputs = state->operands, .n_inputs = action->n_inputs,
        .n_differentiable = action->n_differentiable,
        .outputs = state->types, .n_outputs = action->n_outputs,
        .params = action->params, .n_params = action->n_params,
        .traced = hg_recording() != 0, /* so that no op on constants alone runs by itself */
    };
    /* An instruction's outputs are neighbours among the variables. */
    if (!hg_add_op(&blueprint, &state->vars[outputs[0]]))
        return false;
    if (action->site) /* without memory for it, the op only lacks its line in a profile */
        hg_set_site(state->vars[outputs[0]], action->site);
    for (uint32_t i = 0; i < action->n_outputs; i++)
        if (state->program->variables[outputs[i]].is_stopped)
            hg_stop_grad(state->vars[outputs[i]]);
    return true;
}

static bool build(const building *state, size_t *n_built)
{
    const hg_program *program = state->program;
    for (size_t i = 0; i < program->n_variables; i++) {
        const hg_variable *variable = &program->variables[i];
        if (variable->constant &&
            !(state->vars[i] = hg_add_view_of(&variable->tensor, variable->constant)))
            return false;
    }
    for (size_t i = 0; i < program->n_instructions; i++) {
        if (!build_instruction(state, &program->instructions[i]))
            return false;
        *n_built += program->instructions[i].action.payload != NULL;
    }
    return true;
}

static bool check_inputs(const hg_program *program, const hg_handle *inputs, size_t n_inputs)
{
    bool fits = n_inputs == program->n_inputs;
    for (size_t i = 0; fits && i < n_inputs; i++) {
        const hg_tensor *given = &hg_var_of(inputs[i])->tensor;
        const hg_tensor *own = &program->variables[i].tensor;
        fits = given->dtype == own->dtype && hg_same_dims(given, own);
    }
    return fits || hg_fail(HG_BAD_VALUE, "program: the inputs are not those it was recorded for");
}

static size_t most_operands(const hg_program *program)
{
    size_t most = 0;
    for (size_t i = 0; i < program->n_instructions; i++) {
        const hg_action *action = &program->instructions[i].action;
        if (action->n_inputs + action->n_outputs > most)
            most = action->n_inputs + action->n_outputs;
    }
    return most;
}

bool hg_program_build(const hg_program *program, const hg_handle *inputs, size_t n_inputs,
                      hg_handle *outputs, size_t *n_built)
{
    size_t most = most_operands(program);
    hg_region *scratch = NULL;
    building state = {.program = program};
    *n_built = 0;
    bool done = check_inputs(program, inputs, n_inputs) &&
                (state.operands = hg_region_alloc(&scratch, most, sizeof(hg_handle))) &&
                (state.types = hg_region_alloc(&scratch, most, sizeof(hg_type))) &&
                (state.vars = hg_region_alloc(&scratch, program->n_variables, sizeof(hg_handle)));
    for (size_t i = 0; done && i < n_inputs; i++)
        state.vars[i] = inputs[i];
    done = done && build(&state, n_built);
    hg_lock();
    for (size_t i = 0; done && i < program->n_outputs; i++)
        outputs[i] = hg_hold(hg_var_of(state.vars[program->outputs[i]]));
    for (size_t i = n_inputs; state.vars && i < program->n_variables; i++)
        if (state.vars[i])
            hg_drop_handle(hg_var_of(state.vars[i]));
    hg_settle();
    hg_unlock();
    hg_region_free(scratch);
    return done;
}
