/* A machine runs a formula. What is the same at every point is computed first, one number at a
 * time. The rest goes a chunk of points at a time, one point per lane of each register, but for a
 * loop's recurrences, which go through the chunk step by step. */
#pragma once

#include "formula.h"

typedef struct hg_machine hg_machine;

/* Where a stream's owner lies: at `bases[base] + offset`, for the bases that a run is given. */
typedef struct {
    int64_t base, offset;
} hg_address;

/* It changes the formula. The machine lives in `memory`. NULL if that ran out. */
hg_machine *hg_machine_new(hg_formula *f, hg_chunk **memory);
/* Call this once, before any run. */
void hg_machine_locate(hg_machine *machine, hg_address (*address_of)(const void *owner));
int64_t hg_machine_workspace(const hg_machine *machine); /* in bytes */
bool hg_machine_may_decline(const hg_machine *machine);
/* Roughly the nanoseconds of a run, or of one step of a loop. It changes the formula. */
double hg_formula_cost(hg_formula *f);

/* A run that declines has changed no carry, and no overwritten stream if its space is one point. */
typedef enum { HG_RAN, HG_DECLINED, HG_RAN_OUT_OF_MEMORY } hg_outcome;

hg_outcome hg_machine_run(const hg_machine *machine, char *const *bases, char *workspace);
/* `strides` has the bytes by which each base moves from one step to the next. */
hg_outcome hg_machine_run_steps(const hg_machine *machine, char *const *bases,
                                const int64_t *strides, int64_t n_steps, char *workspace);
