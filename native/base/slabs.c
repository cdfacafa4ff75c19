/* A slab allocator for the graph's nodes and for the buffers of single numbers. A loop over scalars
 * makes these by the million, and a pass over its graph is faster the closer together they lie. So
 * each page holds blocks of one size, and a page that has emptied is handed out in order again. */
#include "base.h"

#include <stdlib.h>

enum { PAGE_BYTES = 1 << 16, GRAIN = 16, MAX_EMPTY_PAGES = 1024 };
#ifdef __SANITIZE_ADDRESS__
enum { N_CLASSES = 1 }; /* pages would hide a use after free */
#else
enum { N_CLASSES = 48 };
#endif

typedef struct page {
    struct page *previous, *next; /* among the pages with room, or among the empty ones */
    void *freed;                  /* the freed blocks, linked through their first words */
    char *unused;
    size_t n_free, capacity;
    _Alignas(64) char blocks[];
} page;

static page *with_room[N_CLASSES], *empty_pages;
static size_t n_empty_pages;

static size_t class_of(size_t bytes) { return (bytes + GRAIN - 1) / GRAIN; }

static void list_page(page *p, size_t size_class)
{
    p->previous = NULL;
    if ((p->next = with_room[size_class]))
        p->next->previous = p;
    with_room[size_class] = p;
}

static void unlist_page(page *p, size_t size_class)
{
    *(p->previous ? &p->previous->next : &with_room[size_class]) = p->next;
    if (p->next)
        p->next->previous = p->previous;
}

static page *new_page(size_t size_class)
{
    page *p = empty_pages;
    if (p) {
        empty_pages = p->next;
        n_empty_pages--;
    } else if (!(p = aligned_alloc(PAGE_BYTES, PAGE_BYTES))) {
        return NULL;
    }
    size_t capacity = (PAGE_BYTES - sizeof *p) / (size_class * GRAIN);
    *p = (page){.unused = p->blocks, .n_free = capacity, .capacity = capacity};
    list_page(p, size_class);
    return p;
}

void *hg_slab_alloc(size_t bytes)
{
    size_t size_class = class_of(bytes);
    if (size_class >= N_CLASSES)
        return hg_malloc(bytes);
    page *p = with_room[size_class];
    if (!hg_may_allocate() || (!p && !(p = new_page(size_class)))) {
        hg_out_of_memory();
        return NULL;
    }
    void *block = p->freed;
    if (block) {
        p->freed = *(void **)block;
    } else {
        block = p->unused;
        p->unused += size_class * GRAIN;
    }
    if (--p->n_free == 0)
        unlist_page(p, size_class);
    return block;
}

void hg_slab_free(void *block, size_t bytes)
{
    size_t size_class = class_of(bytes);
    if (size_class >= N_CLASSES) {
        free(block);
        return;
    }
    page *p = (page *)((uintptr_t)block & -(uintptr_t)PAGE_BYTES);
    *(void **)block = p->freed;
    p->freed = block;
    if (p->n_free++ == 0)
        list_page(p, size_class);
    if (p->n_free < p->capacity)
        return;
    unlist_page(p, size_class);
    if (n_empty_pages == MAX_EMPTY_PAGES) {
        free(p);
        return;
    }
    p->next = empty_pages;
    empty_pages = p;
    n_empty_pages++;
}

void hg_free_empty_slabs(void)
{
    for (; empty_pages; n_empty_pages--) {
        page *p = empty_pages;
        empty_pages = p->next;
        free(p);
    }
}
