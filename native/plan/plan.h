/* A plan is a flat list of steps over values whose layouts are fixed. Views cost nothing at run
 * time: a value is an offset and strides into a storage, and a storage's address is in a slot. */
#ifndef HG_PLAN_H
#define HG_PLAN_H

#include "../engine/engine.h"

enum { HG_ARENA_SLOT = 0 };

typedef struct {
    int64_t bytes;
    int64_t offset; /* in its slot */
    int64_t slot;
    int64_t last_step; /* that reads it, or -1 */
    hg_loan constant;  /* if it has a buffer */
    bool is_input;
    /* The host or the caller gets a reference to it, so it needs a counted buffer of its own. */
    bool is_shared;
} hg_storage;

typedef struct {
    hg_tensor tensor; /* without data */
    hg_storage *storage;
    int64_t offset;
    int64_t slot;    /* the storage's, once memory is planned; `offset` is then within the slot */
    uint32_t n_uses; /* by steps, views and the caller */
} hg_value;

typedef struct {
    hg_kind kind;
    const hg_rule *rule;
    const hg_kernel *kernel;
    int64_t *params;
    uint32_t n_params, n_inputs, n_outputs;
    hg_value **operands;
    size_t position; /* on the recording's tape */
    /* With a fusion, the operands are its values, in its order, and NULL for temporaries. */
    hg_fusion *fusion;
    /* With a loop, the step is one call of it. */
    hg_loop loop;
    intptr_t count, strides[HG_MAX_OPERANDS];
    bool has_own_buffers;
    int64_t work;
} hg_plan_step;

typedef struct hg_chunk hg_chunk;

struct hg_plan {
    hg_chunk *memory; /* everything below lives in these */
    hg_plan_step *steps;
    hg_value *values, **inputs, **outputs;
    hg_storage *storages;
    size_t n_steps, n_values, n_inputs, n_outputs, n_storages;
    size_t n_slots, most_operands;
    char **constant_slots;
    int64_t arena_bytes;
};

static inline size_t hg_operand_count(const hg_plan_step *step)
{
    return step->n_inputs + step->n_outputs;
}

/* lower.c: zeroed memory that lasts as long as the plan. */
void *hg_plan_allocate(hg_plan *plan, size_t count, size_t size);

/* optimise.c */
bool hg_plan_fuse(hg_plan *plan);
bool hg_plan_memory(hg_plan *plan);

#endif
