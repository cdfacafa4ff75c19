/* The cache of the plans that lazy runs make, which finds them by their programs' structure. */
#pragma once

#include "program.h"

typedef struct {
    hg_plan *plan;
    size_t n_steps, n_groups; /* without the fallbacks of groups */
    int64_t work;             /* roughly the elements that a run touches in memory */
    int64_t peak_bytes;       /* the most that a run holds at once, apart from its inputs */
} hg_cached_plan;

typedef struct {
    int64_t *words;
    size_t length;
    uint64_t hash;
} hg_plan_key;

/* Writes the key of a program that has no constants into the program's own memory. */
bool hg_key_of(hg_program *program, hg_plan_key *key);
/* Plans a program, and takes it over even on failure. It must be called without the lock. */
hg_cached_plan *hg_make_cached_plan(hg_program *program, hg_plan_key key);

/* The functions below need the engine's lock. Each plan that was made or found must be returned. */
hg_cached_plan *hg_find_cached_plan(hg_plan_key key);
void hg_return_cached_plan(hg_cached_plan *plan);
void hg_forget_cached_plans(void);
