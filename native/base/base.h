/* What all of the C code uses: errors, the engine's one lock, and pooled memory. */
#pragma once

#include "../hatchgrad.h"

#include <pthread.h>

static inline int64_t hg_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t hg_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t hg_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t hg_round_up(int64_t a, int64_t unit) { return hg_ceil_div(a, unit) * unit; }

/* errors.c. hg_fail returns 0, so that `return hg_fail(...)` reports failure. */
int hg_fail(hg_error code, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool hg_out_of_memory(void); /* records the error for this thread, and returns false */
bool hg_may_allocate(void);  /* false when a test wants this allocation to fail */
/* These return NULL and record the error when memory runs out. */
void *hg_malloc(size_t bytes);
void *hg_realloc(void *block, size_t bytes);
char *hg_copy_text(const char *text);
const char *hg_dtype_name(int32_t dtype);
typedef struct {
    char text[HG_MAX_RANK * 22 + 4];
} hg_shape_text;
hg_shape_text hg_format_dims(int ndim, const int64_t *dims);
#define HG_SHAPE(tensor) (hg_format_dims((tensor)->ndim, (tensor)->dims).text)

/* pool.c. The lock protects the pool, the counters and the graph. */
extern pthread_mutex_t hg_mutex;
extern hg_stats hg_counters;

static inline void hg_lock(void) { pthread_mutex_lock(&hg_mutex); }
static inline void hg_unlock(void) { pthread_mutex_unlock(&hg_mutex); }

/* The header of a reference-counted block of array data. */
struct hg_buffer {
    hg_buffer *next_free;
    int64_t refs;
    int64_t capacity;
    int size_class;
};

/* hg_buffer_new, hg_buffer_release and hg_free_cached_buffers need the lock. */
hg_buffer *hg_buffer_new(int64_t bytes);
void hg_buffer_release(hg_buffer *buffer);
void hg_free_cached_buffers(void);
char *hg_buffer_data(hg_buffer *buffer);
bool hg_could_allocate(int64_t bytes);

/* slabs.c: an allocator for small blocks. The caller holds the lock and remembers the size. */
void *hg_slab_alloc(size_t bytes);
void hg_slab_free(void *block, size_t bytes);
void hg_free_empty_slabs(void);

/* Whether a view is better copied out than left to keep all of its base's memory. */
static inline bool hg_should_copy_view(int64_t bytes, int64_t base_bytes)
{
    return base_bytes >= HG_LARGE_BYTES && bytes <= base_bytes / 8;
}
