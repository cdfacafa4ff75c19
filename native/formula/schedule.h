/* Schedules a formula: orders the terms that its sinks need, and divides them into phases.
 *
 * A recurrence is a cycle of terms through a loop's carry. It is simple if each term is a sum, a
 * difference or a product in which only one argument depends on the carry. The running value can
 * then stay in a CPU register, and one vector instruction does the whole recurrence.
 *
 * Phase 0 has the terms that are the same at every point. Odd phases have vector instructions, and
 * the later even ones have the other recurrences, as scalar instructions for each step. */
#pragma once

#include "formula.h"

static inline bool hg_is_vector_phase(uint32_t phase) { return phase & 1; }

/* When one term is computed, and who reads it. */
typedef struct {
    uint32_t phase;
    hg_node recurrence;  /* the carry of the simple recurrence that it is part of, or 0 */
    uint32_t inner_uses; /* the reads from its own simple recurrence, or its own scalar phase */
    uint32_t outer_uses; /* all other reads */
} hg_placement;

typedef struct {
    hg_placement *placements; /* for each term */
    hg_node *order; /* the needed terms, by phase, with those of a recurrence side by side */
    size_t count;
    /* The numbers in a scalar register. It is 1 unless the space is short: a single axis of so few
     * points that one register holds them all, and every term is in phase 0. */
    int64_t width;
} hg_schedule;

enum { HG_VECTOR_BYTES = 32, HG_LONGEST_SHORT_SPACE = 32 };

/* Also rewrites the formula: it merges axes, fuses products into sums, and turns a loop's running
 * sums into reductions. The schedule lives in `scratch`. */
bool hg_schedule_formula(hg_formula *f, hg_region **scratch, hg_schedule *schedule);

/* linear_carries.c: rewrites a recurrence that is linear in its carries. False if memory ran
 * out. */
bool hg_shorten_linear_carries(hg_formula *f, hg_region **scratch);

/* Whether `user` can read `value` without a vector register between them. */
static inline bool hg_is_inner_use(const hg_placement *value, const hg_placement *user)
{
    return value->phase == user->phase &&
           (!hg_is_vector_phase(user->phase) ||
            (user->recurrence && value->recurrence == user->recurrence));
}
