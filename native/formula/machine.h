/* A machine is a formula compiled to register code, which a small interpreter runs.
 *
 * Terms that are the same at every point run first, as scalar instructions. The others run as
 * vector instructions, on a chunk of points at a time with one point in each lane. A loop's
 * recurrences instead go through each chunk step by step.
 *
 * A run declines if a precondition fails or an index is out of bounds. The caller then does the
 * same work by other means, which can report an error. */
#pragma once

#include "formula.h"

typedef struct hg_machine hg_machine;

/* The address of a stream's owner: `bases[base] + offset`, where `bases` is given to each run. */
typedef struct {
    int64_t base, offset;
} hg_address;

/* Compiles a formula, and rewrites it. The machine lives in `memory`. NULL if memory ran out. */
hg_machine *hg_machine_new(hg_formula *f, hg_region **memory);
/* Links the machine: replaces each stream by its owner's address. Call it once, before any run. */
void hg_machine_link(hg_machine *machine, hg_address (*address_of)(const void *owner));
int64_t hg_machine_workspace(const hg_machine *machine); /* in bytes */
bool hg_machine_may_decline(const hg_machine *machine);
bool hg_machine_can_stop(const hg_machine *machine); /* see `goes_on` in formula.h */
/* Estimates the nanoseconds of a run, or of one step of a loop. It rewrites the formula. */
double hg_formula_cost(hg_formula *f);

/* A run that declines has changed no carry. If its space is one point, it has changed no
 * overwritten stream either. */
typedef enum { HG_RAN, HG_DECLINED, HG_RAN_OUT_OF_MEMORY } hg_outcome;

hg_outcome hg_machine_run(const hg_machine *machine, char *const *bases, char *workspace);
/* `strides` has the bytes by which each base moves from one step to the next. With `stops`, the
 * run takes no step after one that leaves `goes_on` false, and may end earlier too. If it ran, it
 * sets `n_steps` to the number that it took, which is at least 1. */
hg_outcome hg_machine_run_steps(const hg_machine *machine, char *const *bases,
                                const int64_t *strides, int64_t *n_steps, bool stops,
                                char *workspace);
