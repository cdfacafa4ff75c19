/* A program is a recorded function: a list of instructions on numbered variables, copied out of the
 * graph by graph/recording.c. It never changes, and refers to no var of the graph. Its constants
 * are buffers, and the host (the Python side) keeps its ops' payloads alive. */
#pragma once

#include "../base/region.h"
#include "../kernels/kernels.h"

typedef struct {
    hg_tensor tensor;    /* its shape and dtype; only a constant has data and strides */
    hg_buffer *constant; /* the buffer of a constant, or NULL */
    bool is_stopped;
} hg_variable;

/* An op without its operands. The fields mean the same as in graph/'s hg_op. */
typedef struct {
    hg_kind kind;
    const hg_rule *rule;
    const hg_kernel *kernel;
    void *payload, *task;
    size_t host; /* the op's index among the program's ops that have a payload */
    int64_t *params;
    uint32_t n_params, n_inputs, n_outputs, n_differentiable;
    const char *site; /* the user's line, if it was recorded under HG_PROFILED; else NULL */
} hg_action;

/* Whether equal actions may be merged, and whether the action may change places with a callback. */
static inline bool hg_is_pure(const hg_action *action)
{
    return !action->payload || (action->rule->has_pure_kernels && action->n_params > 0);
}

typedef struct {
    hg_action action;
    uint32_t *operands; /* the inputs, then the outputs, as indices of variables */
} hg_instruction;

struct hg_program {
    hg_region *memory;
    hg_variable *variables; /* the inputs come first */
    hg_instruction *instructions;
    uint32_t *outputs;
    size_t n_variables, n_instructions, n_inputs, n_outputs, n_hosts;
    /* The program is a window of a lazy run (see graph/fuse.c). Its inputs then have strides of
     * their own, and its plan frees each large value after its last use, as the graph would. */
    bool is_window;
};

void hg_program_discard(hg_program *program); /* hg_program_free, for a caller with the lock */
