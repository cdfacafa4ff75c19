/* Regions, as linked lists of large blocks with a bump pointer in each, and arrays that grow. */
#include "region.h"

#include <string.h>

struct hg_region {
    hg_region *previous;
    size_t left;
    char *next;
};

void *hg_region_alloc(hg_region **region, size_t count, size_t size)
{
    enum { BLOCK_BYTES = 1 << 14 };
    size_t bytes = (count * size + 7) & ~(size_t)7;
    if (!*region || (*region)->left < bytes) {
        size_t room = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        hg_region *block = hg_malloc(sizeof *block + room);
        if (!block)
            return NULL;
        *block = (hg_region){*region, room, (char *)(block + 1)};
        *region = block;
    }
    (*region)->left -= bytes;
    (*region)->next += bytes;
    return memset((*region)->next - bytes, 0, bytes);
}

size_t hg_region_bytes(const hg_region *region)
{
    size_t bytes = 0;
    for (; region; region = region->previous)
        bytes += (size_t)(region->next - (const char *)region) + region->left;
    return bytes;
}

void hg_region_free(hg_region *region)
{
    while (region) {
        hg_region *previous = region->previous;
        hg_free(region);
        region = previous;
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
