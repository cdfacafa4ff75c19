/* A loop's history (see history.h), as a stack of pages from the pool. The page that was emptied
 * last is kept as a spare, since checkpointing pushes and pops around one depth. */
#define _DEFAULT_SOURCE
#include "history.h"

#include <inttypes.h>
#include <unistd.h>

enum { FIRST_PAGE_BYTES = 1 << 10, LARGEST_PAGE_BYTES = 1 << 18, HEADER_BYTES = 64 };
static const int64_t CHECKED_FROM = (int64_t)1 << 28; /* bytes */

/* Records follow the header. Pages grow with the stack, so nothing is ever moved. */
struct hg_page {
    hg_page *below;
    int64_t used, capacity;
};

static bool refuse(const hg_history *history, int64_t count)
{
    return hg_fail(HG_NO_MEMORY, "loop: its gradient needs %" PRId64 " bytes for each of %" PRId64
                   " steps, more than there is memory for; use scan with checkpoints=, or fewer "
                   "steps", history->record_bytes, count);
}

/* The limit is physical memory, since a system that overcommits would kill the process instead of
 * refusing a page. */
bool hg_history_fits(const hg_history *history, int64_t count)
{
    double bytes = (double)count * (double)history->record_bytes;
    if (bytes < (double)CHECKED_FROM)
        return true;
    const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return bytes < 0.75 * memory ? true : refuse(history, count);
}

static hg_page *new_page(const hg_history *history)
{
    int64_t bytes =
        history->expected < 0 ? history->record_bytes * history->count : LARGEST_PAGE_BYTES;
    bytes = hg_min(hg_max(bytes, FIRST_PAGE_BYTES), LARGEST_PAGE_BYTES);
    int64_t capacity = (bytes - HEADER_BYTES) / history->record_bytes;
    if (history->expected >= 0 && capacity > history->expected - history->count)
        capacity = history->expected - history->count;
    capacity = capacity < 1 ? 1 : capacity;
    hg_page *page = hg_history_fits(history, history->count + capacity)
                        ? hg_scratch_new(HEADER_BYTES + capacity * history->record_bytes)
                        : NULL;
    if (page)
        page->capacity = capacity;
    else
        refuse(history, history->count + capacity);
    return page;
}

char *hg_history_push(hg_history *history, int64_t *count)
{
    if (!history->top || history->top->used == history->top->capacity) {
        hg_page *page = history->spare ? history->spare : new_page(history);
        if (!page)
            return NULL;
        *page = (hg_page){.below = history->top, .capacity = page->capacity};
        history->top = page;
        history->spare = NULL;
    }
    const int64_t room = history->top->capacity - history->top->used;
    *count = *count < room ? *count : room;
    history->top->used += *count;
    history->count += *count;
    return hg_history_top(history) - (*count - 1) * history->record_bytes;
}

char *hg_history_top(const hg_history *history)
{
    return (char *)history->top + HEADER_BYTES + (history->top->used - 1) * history->record_bytes;
}

int64_t hg_history_adjacent(const hg_history *history) { return history->top->used; }

void hg_history_pop(hg_history *history, int64_t count)
{
    history->count -= count;
    if ((history->top->used -= count) == 0) {
        hg_scratch_free(history->spare);
        history->spare = history->top;
        history->top = history->top->below;
    }
}

void hg_history_clear(hg_history *history)
{
    for (hg_page *page = history->top, *below; page; page = below) {
        below = page->below;
        hg_scratch_free(page);
    }
    hg_scratch_free(history->spare);
}

/* With s checkpoints, and each step repeated at most r times, C(s + r, s) steps can be reversed
 * (Griewank and Walther, "Algorithm 799: revolve"). The next checkpoint splits the steps into a
 * part for (s, r - 1) and one for (s - 1, r). */
int64_t hg_steps_to_next_checkpoint(int64_t steps, int64_t checkpoints)
{
    if (checkpoints == 1)
        return steps - 1;
    /* The steps that can be reversed with r repeats, with r - 1, and with r - 2. */
    double reach = 1, with_one_less = 0, with_two_less = 0;
    for (int64_t repeats = 1; reach < (double)steps; repeats++) {
        with_two_less = with_one_less;
        with_one_less = reach;
        reach = reach * (double)(checkpoints + repeats) / (double)repeats;
    }
    double beyond_the_rest = (double)steps - (reach - with_one_less);
    double advance = beyond_the_rest > with_two_less ? beyond_the_rest : with_two_less;
    return advance < 1 ? 1 : (int64_t)advance;
}
