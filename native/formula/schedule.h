/* Decides when each term of a formula is computed. */
#pragma once

#include "formula.h"

/* Phase 0 has what is the same at every point. Odd phases work on lanes, and even ones step by
 * step. */
static inline bool hg_is_on_lanes(uint32_t phase) { return phase & 1; }

typedef struct {
    uint32_t phase;
    /* If it is on a ring, the ring's carry. A ring is a recurrence in which each term has only one
     * argument that depends on the carry, so that its value can stay in a processor's register. */
    hg_node ring;
    uint32_t inner_uses; /* in its own ring, or in its own phase unless that works on lanes */
    uint32_t outer_uses;
} hg_timing;

typedef struct {
    hg_timing *timings; /* for each term */
    hg_node *order;     /* the terms that are needed, by phase; the terms of a ring are together */
    size_t count;
    /* Above 1, the space is so short that all is done in phase 0, on cells of so many numbers. */
    int64_t width;
} hg_schedule;

enum { HG_VECTOR_BYTES = 32, HG_LONGEST_SHORT_SPACE = 32 };

/* Also rewrites the formula: it merges axes, joins products to sums, and takes running sums out of
 * loops. */
bool hg_schedule_formula(hg_formula *f, hg_chunk **scratch, hg_schedule *schedule);

static inline bool hg_is_inner_use(const hg_timing *value, const hg_timing *user)
{
    return value->phase == user->phase &&
           (!hg_is_on_lanes(user->phase) || (user->ring && value->ring == user->ring));
}
