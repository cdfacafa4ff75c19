/* Keeps the plans of the latest Fourier transforms. The engine's lock guards the list and the
 * counts of references. A plan itself never changes, and is made and freed outside the lock. */
#include "plans.h"

#include "../base/base.h"

#include <stdlib.h>

enum { MOST_PLANS = 64, MOST_BYTES = 128 << 20 };

typedef struct entry {
    hg_fft_plan plan; /* first, so that a plan's address is its entry's */
    int64_t bytes;
    int64_t references; /* one for each borrower, and one while it is in the list */
    struct entry *older;
} entry;

static entry *latest;

static bool is_same(const hg_fft_key *a, const hg_fft_key *b)
{
    return a->n == b->n && a->dtype == b->dtype && a->lanes == b->lanes &&
           a->is_real == b->is_real && a->is_split == b->is_split;
}

static entry *find(const hg_fft_key *key)
{
    hg_lock();
    entry **link = &latest;
    while (*link && !is_same(&(*link)->plan.key, key))
        link = &(*link)->older;
    entry *found = *link;
    if (found) {
        found->references++;
        *link = found->older;
        found->older = latest;
        latest = found;
    }
    hg_unlock();
    return found;
}

/* Drops the plans that were used longest ago, until the rest are within the limits. */
static void trim(int most_plans)
{
    hg_lock();
    entry **link = &latest;
    for (int64_t count = 0, bytes = 0; *link; link = &(*link)->older)
        if (++count > most_plans || (bytes += (*link)->bytes) > MOST_BYTES)
            break;
    entry *dropped = *link;
    *link = NULL;
    hg_unlock();
    for (entry *older; dropped; dropped = older) {
        older = dropped->older;
        hg_fft_return_plan(&dropped->plan);
    }
}

const hg_fft_plan *hg_fft_borrow_plan(hg_fft_key key)
{
    entry *e = find(&key);
    if (e || !(e = malloc(sizeof *e)))
        return (const hg_fft_plan *)e;
    *e = (entry){.plan.key = key, .references = 1};
    if (!(e->bytes = hg_fft_make_tables(&e->plan))) {
        hg_fft_return_plan(&e->plan);
        return NULL;
    }
    if (e->bytes <= MOST_BYTES) {
        hg_lock();
        e->references++;
        e->older = latest;
        latest = e;
        hg_unlock();
        trim(MOST_PLANS);
    }
    return &e->plan;
}

void hg_fft_return_plan(const hg_fft_plan *plan)
{
    entry *e = (entry *)plan;
    hg_lock();
    const bool was_last = --e->references == 0;
    hg_unlock();
    if (was_last) {
        hg_fft_free_tables(&e->plan);
        free(e);
    }
}

void hg_forget_fft_plans(void) { trim(0); }
