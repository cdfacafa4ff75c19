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

void hg_program_free(hg_program *program)
{
    for (size_t i = 0; i < program->n_variables; i++)
        if (program->variables[i].constant)
            hg_return_buffer(program->variables[i].constant);
    hg_region_free(program->memory);
    hg_free(program);
}
