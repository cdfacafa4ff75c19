/* The memory of programs and plans. */
#include "program.h"

#include <string.h>

struct hg_chunk {
    hg_chunk *previous;
    size_t left;
    char *next;
};

void *hg_chunk_allocate(hg_chunk **chunks, size_t count, size_t size)
{
    enum { CHUNK_BYTES = 1 << 14 };
    size_t bytes = (count * size + 7) & ~(size_t)7;
    if (!*chunks || (*chunks)->left < bytes) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        hg_chunk *chunk = hg_malloc(sizeof *chunk + room);
        if (!chunk)
            return NULL;
        *chunk = (hg_chunk){*chunks, room, (char *)(chunk + 1)};
        *chunks = chunk;
    }
    (*chunks)->left -= bytes;
    (*chunks)->next += bytes;
    return memset((*chunks)->next - bytes, 0, bytes);
}

void hg_chunk_free(hg_chunk *chunks)
{
    while (chunks) {
        hg_chunk *previous = chunks->previous;
        hg_free(chunks);
        chunks = previous;
    }
}

size_t hg_program_hosts(const hg_program *program, hg_host *hosts)
{
    for (size_t i = 0; hosts && i < program->n_instructions; i++) {
        const hg_action *action = &program->instructions[i].action;
        if (action->payload)
            hosts[action->host] = (hg_host){action->payload, action->task};
    }
    return program->n_hosts;
}

size_t hg_program_outputs(const hg_program *program) { return program->n_outputs; }

void hg_program_free(hg_program *program)
{
    for (size_t i = 0; i < program->n_variables; i++)
        if (program->variables[i].constant)
            hg_return_buffer(program->variables[i].constant);
    hg_chunk_free(program->memory);
    hg_free(program);
}
