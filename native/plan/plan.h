/* A plan is a program compiled to run: a flat list of steps on values whose layouts are fixed.
 *
 * A storage is a block of memory, and a value is a view of one: an offset and strides. So views
 * cost nothing at run time. Each run has a table of addresses, called slots. Inputs, constants and
 * whatever the host sees have a slot each, and all other storages share one, the arena.
 *
 * A plan borrows the params and the constants of its program. executor.h runs it. */
#pragma once

#include "../formula/machine.h"
#include "program.h"

enum { HG_ARENA_SLOT = 0 };

typedef struct hg_storage hg_storage;
typedef struct hg_value hg_value;
typedef struct hg_tally hg_tally;

struct hg_storage {
    hg_storage *next;       /* in the plan's list of storages */
    hg_value *values;       /* the list of the values that view it */
    hg_storage *overwrites; /* the storage whose memory it takes over, or NULL */
    int64_t bytes;
    int64_t offset; /* from its slot's address */
    int64_t slot;
    int64_t last_step;           /* the last step that uses it, or -1 */
    size_t number;               /* its index in the tables of the grouping pass */
    const hg_variable *constant; /* the program's constant that it is, or NULL */
    bool is_input;
    bool is_carry;   /* an input that the plan may overwrite */
    bool is_output;  /* an output of a loop's body, whose address the loop supplies */
    bool is_mutated; /* a step writes over it, so callbacks, which may keep it, get copies */
    bool is_shared;  /* the host or the caller refers to it, so it has a counted buffer */
};

struct hg_value {
    hg_tensor tensor; /* its shape, dtype and strides; `data` is not used */
    hg_storage *storage;
    hg_value *next;     /* in that storage's list of values */
    hg_value *moved_to; /* its copy, once the storage has been overwritten */
    int64_t offset;
    int64_t slot;      /* the storage's slot. Once it is set, `offset` counts from its address. */
    int64_t last_step; /* the last step that uses it, or -1 */
};

typedef struct hg_plan_step {
    hg_action action;
    hg_value **operands;
    /* A group is a step that runs several steps as one compiled formula. Only a group has a
     * machine, and it lists all that it reads or writes as inputs. If it may decline, the steps
     * that it replaces follow it as fallbacks, which are skipped when it succeeds. */
    hg_machine *machine;
    size_t n_fallbacks;
    int history_slot; /* for a loop: the history that it shares with its gradient, or -1 */
    /* For an elementwise step that is a single call of an inner loop: that loop, or else NULL, and
     * the call's arguments. */
    hg_loop loop;
    intptr_t count, strides[HG_MAX_OPERANDS];
    bool is_in_place;     /* an output takes over an input's memory */
    bool has_own_buffers; /* hg_needs_buffer holds for some operand */
    bool is_first_write;  /* it writes into a storage that holds nothing yet */
    int64_t work;         /* roughly the elements that it touches, which count towards a pause */
    size_t *tallies, n_tallies; /* in a profiled plan: the indices of its ops' tallies */
} hg_plan_step;

struct hg_plan {
    hg_region *memory; /* holds everything below */
    hg_plan_step *steps;
    hg_value **inputs, **outputs;
    hg_storage *storages;
    size_t n_steps, n_inputs, n_outputs, n_storages, n_histories;
    hg_plan_role role;
    bool is_body;
    hg_machine *loop_machine;      /* runs many steps of this loop body at once, or is NULL */
    size_t first_carry, n_carries; /* the carries among the inputs; they are the first outputs */
    size_t n_slots, most_operands;
    hg_tally *tallies; /* the measurements of each op if the plan is profiled, or NULL */
    size_t n_tallies;
    char **constant_slots; /* the initial slots of a run, with the constants' addresses */
    int64_t arena_bytes;
    int64_t workspace; /* the offset in the arena of the workspace that all machines share */
};

static inline size_t hg_operand_count(const hg_plan_step *step)
{
    return step->action.n_inputs + step->action.n_outputs;
}

static inline hg_work hg_work_on(const hg_action *action, const hg_tensor *const *operands)
{
    return (hg_work){.kind = action->kind, .kernel = action->kernel, .params = action->params,
                     .inputs = operands, .n_inputs = action->n_inputs,
                     .outputs = operands + action->n_inputs};
}

/* Whether a run allocates the storage's buffer at its first write, and frees it after its last
 * use. */
static inline bool hg_needs_buffer(const hg_storage *storage)
{
    return storage->is_shared && !storage->constant && !storage->is_input;
}

/* lower.c: a contiguous value of that type, in a storage of its own. */
hg_value *hg_plan_value(hg_plan *plan, const hg_tensor *type);

/* A pass builds its new steps in a list, and hg_replace_steps copies them into the plan. The pass
 * then frees `steps`. */
typedef struct {
    hg_plan_step *steps;
    size_t count, room;
} hg_step_list;

bool hg_append_step(hg_step_list *list, const hg_plan_step *step);
bool hg_replace_steps(hg_plan *plan, const hg_step_list *list);

/* group.c: the estimated nanoseconds of a step by itself, to compare with hg_formula_cost. */
double hg_cost_alone(const hg_plan_step *step);
/* timings.c: gives each step a tally. Call it before the steps are grouped. */
bool hg_open_tallies(hg_plan *plan);

/* The passes, in their order: share_history.c, in_place.c, group.c and memory.c. */
bool hg_plan_shared_histories(hg_plan *plan);
bool hg_plan_in_place(hg_plan *plan);
bool hg_plan_groups(hg_plan *plan);
bool hg_plan_memory(hg_plan *plan);
