/* The memory of the graph's records. A loop over scalars makes and frees them by the million, and
 * malloc would hand their pages back to the system after every gradient. */
#include "base.h"

#include <stdlib.h>

enum { GRAIN = 16, N_CLASSES = 64 };
#ifdef __SANITIZE_ADDRESS__
static const size_t CACHE_LIMIT = 0; /* a cached record would hide a use after free */
#else
static const size_t CACHE_LIMIT = (size_t)64 << 20;
#endif

typedef struct free_record {
    struct free_record *next;
} free_record;

static free_record *free_lists[N_CLASSES];
static size_t cached_bytes;

static size_t class_of(size_t bytes) { return (bytes + GRAIN - 1) / GRAIN; }

void *hg_record_new(size_t bytes)
{
    size_t size_class = class_of(bytes);
    free_record *record = size_class < N_CLASSES ? free_lists[size_class] : NULL;
    if (!record)
        return hg_malloc(size_class * GRAIN);
    if (!hg_may_allocate()) {
        hg_out_of_memory();
        return NULL;
    }
    free_lists[size_class] = record->next;
    __builtin_prefetch(record->next, 1);
    cached_bytes -= size_class * GRAIN;
    return record;
}

void hg_record_free(void *block, size_t bytes)
{
    size_t size_class = class_of(bytes);
    if (size_class >= N_CLASSES || cached_bytes + bytes > CACHE_LIMIT) {
        free(block);
        return;
    }
    free_record *record = block;
    record->next = free_lists[size_class];
    free_lists[size_class] = record;
    cached_bytes += size_class * GRAIN;
}

void hg_free_cached_records(void)
{
    for (size_t size_class = 0; size_class < N_CLASSES; size_class++) {
        while (free_lists[size_class]) {
            free_record *record = free_lists[size_class];
            free_lists[size_class] = record->next;
            free(record);
        }
    }
    cached_bytes = 0;
}
