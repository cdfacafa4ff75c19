/* The pool of array buffers: aligned blocks in size classes, cached on free lists up to a limit. */
#define _DEFAULT_SOURCE
#include "base.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, PAGE = 4096, CLASSES_PER_DOUBLING = 4, N_CLASSES = 64 * 4 };
/* The buffer of a single number comes from slabs.c, with the number right behind its header. */
enum { NUMBER_BYTES = 16, NUMBER_CLASS = -1 };
#ifdef __SANITIZE_ADDRESS__
static const int64_t CACHE_LIMIT = 0; /* a cached buffer would hide a use after free */
#else
static const int64_t CACHE_LIMIT = (int64_t)512 << 20;
#endif
static const int64_t HUGE_PAGES_FROM = (int64_t)4 << 20;
static const int64_t PROBE_FROM = (int64_t)1 << 30;

pthread_mutex_t hg_mutex = PTHREAD_MUTEX_INITIALIZER;
hg_stats hg_counters;

static hg_buffer *free_lists[N_CLASSES];
static _Atomic bool poisons;

void hg_poison_freed_buffers(bool poison) { poisons = poison; }

/* Rounds `bytes` up by at most a quarter, and returns the class of that capacity. */
static int classify(int64_t bytes, int64_t *capacity)
{
    if (bytes <= ALIGNMENT) {
        *capacity = ALIGNMENT;
        return 0;
    }
    int shift = 63 - __builtin_clzll((uint64_t)bytes - 1) - 2;
    int64_t quarters = ((bytes - 1) >> shift) + 1;
    *capacity = quarters << shift;
    return shift * CLASSES_PER_DOUBLING + (int)(quarters - 5);
}

static uintptr_t align_up(uintptr_t address, uintptr_t to) { return (address + to - 1) & -to; }

/* There is room for a pointer before the data, which scratch memory uses to find its buffer. */
char *hg_buffer_data(hg_buffer *buffer)
{
    if (buffer->size_class == NUMBER_CLASS)
        return (char *)(buffer + 1);
    return (char *)align_up((uintptr_t)(buffer + 1) + sizeof buffer, ALIGNMENT);
}

void hg_free_cached_buffers(void)
{
    for (int size_class = 0; size_class < N_CLASSES; size_class++) {
        while (free_lists[size_class]) {
            hg_buffer *buffer = free_lists[size_class];
            free_lists[size_class] = buffer->next_free;
            hg_free(buffer);
        }
    }
    hg_counters.cached_bytes = 0;
}

static hg_buffer *allocate(int64_t capacity)
{
    size_t bytes = sizeof(hg_buffer) + sizeof(hg_buffer *) + ALIGNMENT + (size_t)capacity;
    hg_buffer *buffer = malloc(bytes);
    if (!buffer && hg_counters.cached_bytes > 0) {
        hg_free_cached_buffers();
        buffer = malloc(bytes);
    }
#ifdef MADV_HUGEPAGE
    if (buffer && capacity >= HUGE_PAGES_FROM)
        madvise((void *)align_up((uintptr_t)buffer, PAGE), capacity - PAGE, MADV_HUGEPAGE);
#endif
    return buffer;
}

static hg_buffer *take_from_pool(int size_class, int64_t capacity)
{
    hg_buffer *cached = free_lists[size_class];
    hg_buffer *buffer = !hg_may_allocate() ? NULL : cached ? cached : allocate(capacity);
    if (!buffer) {
        hg_out_of_memory();
    } else if (cached) {
        free_lists[size_class] = cached->next_free;
        hg_counters.cached_bytes -= capacity;
    }
    return buffer;
}

hg_buffer *hg_buffer_new(int64_t bytes)
{
    hg_stats *stats = &hg_counters;
    int64_t capacity = NUMBER_BYTES;
    int size_class = bytes <= NUMBER_BYTES ? NUMBER_CLASS : classify(bytes, &capacity);
    hg_buffer *buffer = size_class == NUMBER_CLASS ? hg_slab_alloc(sizeof *buffer + NUMBER_BYTES)
                                                   : take_from_pool(size_class, capacity);
    if (!buffer)
        return NULL;
    *buffer = (hg_buffer){.refs = 1, .capacity = capacity, .size_class = size_class};
    stats->active_bytes += capacity;
    if (stats->active_bytes > stats->peak_bytes)
        stats->peak_bytes = stats->active_bytes;
    return buffer;
}

void hg_buffer_release(hg_buffer *buffer)
{
    if (--buffer->refs > 0)
        return;
    hg_stats *stats = &hg_counters;
    stats->active_bytes -= buffer->capacity;
    if (poisons)
        memset(hg_buffer_data(buffer), 0xFF, buffer->capacity);
    if (buffer->size_class == NUMBER_CLASS) {
        hg_slab_free(buffer, sizeof *buffer + NUMBER_BYTES);
        return;
    }
    if (buffer->capacity > CACHE_LIMIT) {
        hg_free(buffer);
        return;
    }
    /* A full cache is emptied, or it might hold only sizes that are no longer in use. */
    if (stats->cached_bytes + buffer->capacity > CACHE_LIMIT)
        hg_free_cached_buffers();
    buffer->next_free = free_lists[buffer->size_class];
    free_lists[buffer->size_class] = buffer;
    stats->cached_bytes += buffer->capacity;
}

/* Whether the system would give this much memory. It touches none, so an impossible size can fail
 * as soon as its op is built. */
bool hg_could_allocate(int64_t bytes)
{
    if (bytes < PROBE_FROM)
        return true;
    void *probe = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

void hg_return_buffers(hg_buffer *const *buffers, size_t count)
{
    hg_lock();
    for (size_t i = 0; i < count; i++)
        hg_buffer_release(buffers[i]);
    hg_unlock();
}

void hg_return_buffer(hg_buffer *buffer) { hg_return_buffers(&buffer, 1); }

void *hg_scratch_new(size_t bytes)
{
    if (bytes > (size_t)INT64_MAX / 2)
        return NULL;
    hg_lock();
    hg_buffer *buffer = hg_buffer_new(bytes < ALIGNMENT ? ALIGNMENT : (int64_t)bytes);
    hg_unlock();
    hg_buffer **data = buffer ? (hg_buffer **)hg_buffer_data(buffer) : NULL;
    if (data)
        data[-1] = buffer;
    return data;
}

size_t hg_scratch_capacity(void *scratch) { return (size_t)((hg_buffer **)scratch)[-1]->capacity; }

void hg_scratch_free(void *scratch)
{
    if (scratch)
        hg_return_buffer(((hg_buffer **)scratch)[-1]);
}
