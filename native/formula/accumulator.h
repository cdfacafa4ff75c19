/* Accumulator code runs a narrow recurrence: one in which most terms wait for the one before.
 *
 * Bundles (see instructions.h) pass every value through memory, which takes several times as long
 * as the arithmetic. Here each instruction is a small function that calls the next, and hands it
 * its result in a CPU register, the accumulator.
 *
 * Each step has a record, with one slot for each value. The records of successive steps lie side by
 * side, so a carry is read from the record before, and is never copied. Values from other phases
 * are copied into a block of records beforehand, and results out of it afterwards. A slot holds a
 * bool as a mask, and any other number followed by zeros. */
#pragma once

#include "instructions.h"

enum { HG_SLOT_BYTES = 8, HG_MOST_SLOTS = 400 };

typedef uint64_t hg_accumulator __attribute__((vector_size(16))); /* a slot, in its first half */
typedef struct hg_accumulator_instruction hg_accumulator_instruction;

/* What the instructions share as they run. */
typedef struct {
    char *const *bases;
    bool has_declined; /* an index was out of bounds, and the rest of that step was left out */
} hg_accumulator_run;

/* Runs an instruction and all later ones of the step. Returns the last result. */
typedef hg_accumulator (*hg_handler)(const hg_accumulator_instruction *it, char *record,
                                     hg_accumulator_run *state, hg_accumulator accumulator);

struct hg_accumulator_instruction {
    hg_handler handler;
    int32_t slots[HG_MAX_OPERANDS]; /* byte offsets in the record: the arguments, then the result */
    union {
        struct {
            hg_loop loop;
            void *data;
        };
        hg_indexed_axis axis; /* of an index */
        hg_address table;     /* of a gather; its `base` is a stream until the machine is linked */
    };
    intptr_t items[HG_MAX_OPERANDS];
    uint8_t n_args, is_bool[HG_MAX_OPERANDS];
};

/* A value that is copied between a slot and the machine's registers. */
typedef struct {
    int32_t slot, dtype;
    uint32_t source; /* a scalar register, or an entry in the operand table */
} hg_transfer;

typedef struct {
    hg_transfer *entries;
    size_t count;
} hg_transfers;

struct hg_accumulator_code {
    hg_accumulator_instruction *instructions; /* the last is hg_end_of_step */
    int32_t record_bytes;
    int32_t last_slot;              /* the slot whose value a step leaves in the accumulator */
    int32_t goes_on;                /* the slot by which a run stops, if the machine can */
    hg_transfers uniforms, carries; /* in scalar registers */
    hg_transfers inputs, outputs;   /* in vector registers */
};

/* An operation that needs no call. */
typedef struct {
    const char *name; /* of the inner loop whose bits it gives */
    /* For float32 and float64: the handler that takes argument k from the accumulator, or for k = 3
     * none. */
    hg_handler handlers[2][HG_MAX_OPERANDS];
} hg_inline_operation;

enum { HG_N_INLINE_OPERATIONS = 20 };

/* run_accumulator.c */
extern const hg_inline_operation hg_inline_operations[HG_N_INLINE_OPERATIONS];
extern const hg_handler hg_copy_slot, hg_call_on_floats, hg_call_on_doubles, hg_call_on_any;
extern const hg_handler hg_index_slot, hg_gather_slot, hg_count_ties_in_slots, hg_end_of_step;
bool hg_run_accumulator_code(const hg_accumulator_code *code, hg_chunk_run *run); /* or declines */

/* assemble_accumulator.c. Whether the terms of a scalar phase can run as accumulator code, and are
 * likely to be quicker so. */
bool hg_suits_accumulator(hg_assembly *assembly, const hg_node *nodes, size_t count);
/* The terms that another phase reads must have their operands already. NULL if memory ran out. */
hg_accumulator_code *hg_assemble_accumulator_code(hg_assembly *assembly, const hg_node *nodes,
                                                  size_t count);
