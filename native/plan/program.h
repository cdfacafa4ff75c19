/* A program is a recording that has been copied out of the graph. It never changes, and holds no
 * var: its constants are buffers, and the host keeps its ops' payloads alive. */
#pragma once

#include "../base/chunks.h"
#include "../kernels/kernels.h"

typedef struct {
    hg_tensor tensor;    /* only a constant has data and strides */
    hg_buffer *constant; /* or NULL */
    bool is_stopped;
} hg_variable;

/* What an op does, apart from what it does it to. */
typedef struct {
    hg_kind kind;
    const hg_rule *rule;
    const hg_kernel *kernel;
    void *payload, *task;
    size_t host; /* its number among those with a payload */
    int64_t *params;
    uint32_t n_params, n_inputs, n_outputs, n_differentiable;
    const char *site; /* NULL unless it was recorded under HG_PROFILED */
} hg_action;

typedef struct {
    hg_action action;
    uint32_t *operands; /* the inputs, then the outputs, as indices of variables */
} hg_instruction;

struct hg_program {
    hg_chunk *memory;
    hg_variable *variables; /* the inputs come first */
    hg_instruction *instructions;
    uint32_t *outputs;
    size_t n_variables, n_instructions, n_inputs, n_outputs, n_hosts;
};
