/* A plan is a program made ready to run: a flat list of steps over values whose layouts are fixed.
 * Views cost nothing at run time: a value is an offset and strides into a storage, and a storage's
 * address is in a slot. It borrows the params and the constants of its program. */
#pragma once

#include "../formula/machine.h"
#include "program.h"

enum { HG_ARENA_SLOT = 0 };

typedef struct hg_storage hg_storage;
typedef struct hg_value hg_value;
typedef struct hg_tally hg_tally;

struct hg_storage {
    hg_storage *next; /* in the plan */
    hg_value *values; /* that lie in it */
    hg_storage *overwrites; /* the storage whose memory it takes over, or NULL */
    int64_t bytes;
    int64_t offset; /* in its slot */
    int64_t slot;
    int64_t last_step; /* that reads it, or -1 */
    size_t number;     /* its index in the tables of group.c */
    const hg_variable *constant;
    bool is_input;
    bool is_carry;   /* an input that the plan may overwrite */
    bool is_output;  /* of a loop's body, which says where it goes */
    bool is_mutated; /* so the host, which may keep what it sees, gets copies */
    bool is_shared;  /* the host or the caller refers to it, so it has a counted buffer */
};

struct hg_value {
    hg_tensor tensor; /* without data */
    hg_storage *storage;
    hg_value *next;     /* in that storage */
    hg_value *moved_to; /* its copy, once the storage has been overwritten */
    int64_t offset;
    int64_t slot; /* the storage's, once memory is planned; `offset` is then within the slot */
    int64_t last_step; /* that reads it, or -1 */
};

typedef struct hg_plan_step {
    hg_action action;
    hg_value **operands;
    /* With a machine, the step is a group, and has only inputs: whatever that reads or writes. The
     * fallbacks follow it. They do the same work, and run only if the machine declines. */
    hg_machine *machine;
    size_t n_fallbacks;
    /* Unless 0, the step is a loop that leaves its history, or the gradient that takes it, and this
     * is one more than that history's place in the frame. */
    size_t history;
    /* With an inner loop, the step is one call of it. */
    hg_loop loop;
    intptr_t count, strides[HG_MAX_OPERANDS];
    bool is_in_place;     /* an output takes over an input's memory */
    bool has_own_buffers; /* hg_needs_buffer holds for some operand */
    bool is_first_write;  /* into a storage that holds nothing yet */
    int64_t work;         /* roughly the elements that it touches, which count towards a pause */
    size_t *tallies, n_tallies; /* in a profiled plan: those of the ops that it does */
} hg_plan_step;

struct hg_plan {
    hg_chunk *memory; /* everything below lives in these */
    hg_plan_step *steps;
    hg_value **inputs, **outputs;
    hg_storage *storages;
    size_t n_steps, n_inputs, n_outputs, n_storages, n_histories;
    hg_plan_role role;
    bool is_body;
    hg_machine *loop_machine; /* NULL, or one that runs many steps of this body at once */
    size_t first_carry, n_carries; /* among the inputs; they are also the first outputs */
    size_t n_slots, most_operands;
    hg_tally *tallies; /* NULL unless it is profiled */
    size_t n_tallies;
    char **constant_slots; /* what a frame's slots start as */
    int64_t arena_bytes, workspace; /* the latter is an offset in the arena, for the machines */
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

/* Whether a run takes a buffer for it at its first write, and gives that up at its last use. */
static inline bool hg_needs_buffer(const hg_storage *storage)
{
    return storage->is_shared && !storage->constant && !storage->is_input;
}

/* lower.c: a contiguous value of that type, in a storage of its own. */
hg_value *hg_plan_value(hg_plan *plan, const hg_tensor *type);

/* A pass builds the new steps in a list, and then gives them to the plan. Free `steps` after. */
typedef struct {
    hg_plan_step *steps;
    size_t count, room;
} hg_step_list;

bool hg_append_step(hg_step_list *list, const hg_plan_step *step);
bool hg_replace_steps(hg_plan *plan, const hg_step_list *list);

/* group.c: in the rough nanoseconds of hg_formula_cost. */
double hg_cost_alone(const hg_plan_step *step);
/* timings.c: for steps that are not grouped yet. */
bool hg_open_tallies(hg_plan *plan);

/* The passes, in their order: share.c, in_place.c, group.c and memory.c. */
bool hg_plan_shared_histories(hg_plan *plan);
bool hg_plan_in_place(hg_plan *plan);
bool hg_plan_groups(hg_plan *plan);
bool hg_plan_memory(hg_plan *plan);
