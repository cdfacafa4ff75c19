/* The public functions that inspect and free a program, which program.h describes. */
#include "program.h"

void hg_visit_hosts(const hg_program *program, void (*visit)(hg_host, void *), void *context)
{
    for (size_t i = 0; program->n_hosts && i < program->n_instructions; i++) {
        const hg_action *action = &program->instructions[i].action;
        if (action->payload)
            visit((hg_host){action->payload, action->task}, context);
    }
}

size_t hg_program_outputs(const hg_program *program) { return program->n_outputs; }

int64_t hg_program_bytes(const hg_program *program)
{
    int64_t bytes = (int64_t)hg_region_bytes(program->memory);
    for (size_t i = 0; i < program->n_variables; i++) {
        const hg_variable *variable = &program->variables[i];
        if (variable->constant) { /* slices share their buffer, and a broadcast has a small one */
            int64_t own = hg_bytes(&variable->tensor), whole = variable->constant->capacity;
            bytes += own < whole ? own : whole;
        }
    }
    return bytes;
}

size_t hg_program_structure(const hg_program *program, int64_t *words)
{
    size_t count = 0;
#define PUT(word) (words ? words[count] = (int64_t)(word) : 0, count++)
    PUT(program->n_inputs), PUT(program->n_variables), PUT(program->n_instructions);
    for (size_t i = 0; i < program->n_variables; i++) {
        const hg_variable *variable = &program->variables[i];
        const hg_tensor *tensor = &variable->tensor;
        PUT(tensor->dtype), PUT(tensor->ndim), PUT(variable->is_stopped);
        PUT(variable->constant ? (intptr_t)program : 0);
        for (int axis = 0; axis < tensor->ndim; axis++)
            PUT(tensor->dims[axis]);
        const bool has_own_strides = program->is_window && i < program->n_inputs;
        for (int axis = 0; has_own_strides && axis < tensor->ndim; axis++)
            PUT(tensor->strides[axis]);
    }
    for (size_t i = 0; i < program->n_instructions; i++) {
        const hg_action *action = &program->instructions[i].action;
        PUT(action->kind), PUT((intptr_t)action->rule), PUT((intptr_t)action->kernel);
        PUT((intptr_t)action->payload), PUT((intptr_t)action->task), PUT(action->n_params);
        PUT(action->n_inputs), PUT(action->n_outputs), PUT(action->n_differentiable);
        for (uint32_t j = 0; j < action->n_params; j++)
            PUT(action->params[j]);
        for (uint32_t j = 0; j < action->n_inputs + action->n_outputs; j++)
            PUT(program->instructions[i].operands[j]);
    }
    for (size_t i = 0; i < program->n_outputs; i++)
        PUT(program->outputs[i]);
#undef PUT
    return count;
}

void hg_program_discard(hg_program *program)
{
    for (size_t i = 0; i < program->n_variables; i++)
        if (program->variables[i].constant)
            hg_buffer_release(program->variables[i].constant);
    hg_region_free(program->memory);
    hg_free(program);
}

void hg_program_free(hg_program *program)
{
    hg_lock();
    hg_program_discard(program);
    hg_unlock();
}
