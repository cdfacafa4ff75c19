#include "chunks.h"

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

bool hg_make_room(void *array, size_t *capacity, size_t count, size_t size)
{
    if (count <= *capacity)
        return true;
    void *grown = hg_realloc(*(void **)array, 2 * count * size);
    if (grown) {
        *(void **)array = grown;
        *capacity = 2 * count;
    }
    return grown != NULL;
}
