/* The cache of the plans that lazy runs make: a hash table, which starts afresh when it is full. */
#include "cache.h"

#include "plan.h"

#include <string.h>

enum { N_BUCKETS = 1024, MOST_BYTES = 32 << 20 };

typedef struct entry {
    hg_cached_plan shown; /* first, so that its address is the entry's */
    struct entry *next;   /* in its bucket */
    hg_program *program;  /* whose memory holds the entry and its key */
    hg_plan_key key;
    size_t refs; /* one for each run that uses it, and one for the table */
} entry;

static entry *buckets[N_BUCKETS];
static int64_t cached_bytes;

bool hg_key_of(hg_program *program, hg_plan_key *key)
{
    key->length = hg_program_structure(program, NULL);
    if (!(key->words = hg_region_alloc(&program->memory, key->length, sizeof *key->words)))
        return false;
    hg_program_structure(program, key->words);
    key->hash = 0;
    for (size_t i = 0; i < key->length; i++)
        key->hash = (key->hash + (uint64_t)key->words[i] + 1) * 0x9E3779B97F4A7C15u;
    return true;
}

static entry **bucket_of(hg_plan_key key) { return &buckets[(key.hash >> 48) % N_BUCKETS]; }

hg_cached_plan *hg_find_cached_plan(hg_plan_key key)
{
    for (entry *found = *bucket_of(key); found; found = found->next) {
        if (found->key.hash == key.hash && found->key.length == key.length &&
            memcmp(found->key.words, key.words, key.length * sizeof *key.words) == 0) {
            found->refs++;
            return &found->shown;
        }
    }
    return NULL;
}

void hg_return_cached_plan(hg_cached_plan *plan)
{
    entry *own = (entry *)plan;
    if (--own->refs == 0) {
        hg_plan_free(plan->plan);
        hg_program_discard(own->program);
    }
}

void hg_forget_cached_plans(void)
{
    for (size_t i = 0; cached_bytes > 0 && i < N_BUCKETS; i++) {
        while (buckets[i]) {
            entry *first = buckets[i];
            buckets[i] = first->next;
            hg_return_cached_plan(&first->shown);
        }
    }
    cached_bytes = 0;
}

/* Fills in a plan's measures, by following a run in which no group declines. `is_live` is scratch,
 * with a flag for each slot. */
static void measure(hg_cached_plan *shown, bool *is_live)
{
    const hg_plan *plan = shown->plan;
    int64_t live_bytes = 0;
    for (size_t s = 0; s < plan->n_steps; s++) {
        const hg_plan_step *step = &plan->steps[s];
        int64_t freed_bytes = 0;
        s += step->n_fallbacks;
        for (size_t i = 0; i < hg_operand_count(step); i++) {
            const hg_storage *storage = step->operands[i]->storage;
            if (hg_needs_buffer(storage) && !is_live[storage->slot])
                live_bytes += storage->bytes;
            is_live[storage->slot] = true;
        }
        for (size_t i = 0; i < hg_operand_count(step); i++) {
            const hg_storage *storage = step->operands[i]->storage;
            if (hg_needs_buffer(storage) && is_live[storage->slot] &&
                storage->last_step <= (int64_t)s) {
                freed_bytes += storage->bytes;
                is_live[storage->slot] = false;
            }
        }
        shown->peak_bytes = hg_max(live_bytes, shown->peak_bytes);
        live_bytes -= freed_bytes;
        shown->n_steps++;
        shown->n_groups += step->machine != NULL;
        shown->work += step->work;
    }
}

hg_cached_plan *hg_make_cached_plan(hg_program *program, hg_plan_key key)
{
    hg_plan *plan = hg_plan_new(program, HG_WHOLE_RUN, 0, 0);
    entry *made = plan ? hg_region_alloc(&program->memory, 1, sizeof *made) : NULL;
    bool *is_live = made ? hg_region_alloc(&program->memory, plan->n_slots, sizeof(bool)) : NULL;
    if (!is_live) {
        if (plan)
            hg_plan_free(plan);
        hg_program_free(program);
        return NULL;
    }
    *made = (entry){.shown.plan = plan, .program = program, .key = key, .refs = 2};
    measure(&made->shown, is_live);
    const int64_t bytes = hg_plan_bytes(plan) + hg_program_bytes(program);
    hg_lock();
    if (cached_bytes + bytes > MOST_BYTES)
        hg_forget_cached_plans();
    cached_bytes += bytes;
    made->next = *bucket_of(key);
    *bucket_of(key) = made;
    hg_unlock();
    return &made->shown;
}
