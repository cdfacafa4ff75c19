/* A machine's instruction set, and the state that its assembler and its interpreters share.
 *
 * A run works in a workspace of three parts:
 *   scalar registers, which hold one number each and start with the constants;
 *   the operand table, whose pointers are what vector instructions name;
 *   vector registers, which hold one number for each point of a chunk.
 * An operand points at a vector register, at a scalar register (with a step of 0), or straight into
 * a stream's memory, which saves a copy. */
#pragma once

#include "../base/alarms.h"
#include "machine.h"
#include "schedule.h"

/* ---- Scalar instructions ----
 * They are sorted into bundles of one kind, and the interpreter dispatches once for each bundle.
 * Sums, differences and products are all written as `a * b + c`, which makes the bundles long. */

/* The code compares the kinds with < and >, so their order matters. */
typedef enum {
    HG_SCALAR_MULTIPLY_ADD,
    HG_SCALAR_CHAIN_ADD,
    HG_SCALAR_CHAIN_BOTH,
    HG_SCALAR_DIVIDE,
    /* In a short space (see schedule.h), these five are calls. */
    HG_SCALAR_ABSOLUTE,
    HG_SCALAR_GREATER,
    HG_SCALAR_EQUAL,
    HG_SCALAR_WHERE,
    HG_SCALAR_COPY,
    HG_SCALAR_PRECONDITION,
    HG_SCALAR_CALL,
    HG_SCALAR_INDEX,
    /* A packed run: like instructions whose registers lie side by side, done by one call of a
     * vector loop. */
    HG_SCALAR_PACKED_RUN,
    HG_SCALAR_EXTRACT,
    HG_SCALAR_INSERT, /* like EXTRACT, it uses this step's lane of the operand `a` */
    /* From here on, `a` is a base. */
    HG_SCALAR_LOAD,
    HG_SCALAR_GATHER,
    HG_SCALAR_SCATTER,
    HG_SCALAR_STORE,
    HG_SCALAR_STORE_ADD,
    HG_SCALAR_REDUCE /* only in a short space */
} hg_scalar_kind;

typedef struct {
    hg_loop loop; /* the kernel that combines two values, or NULL for a real sum */
    void *data;
    int32_t dtype, identity;
} hg_reduction;

/* A scalar register is named by its byte offset in the workspace. */
typedef struct {
    uint32_t reg; /* the result's register, or the one that an insert or a store reads */
    uint32_t a;   /* the first argument; for memory, a stream, which linking turns into a base */
    union {
        struct {
            uint32_t b, c;
        };
        int64_t offset;
    };
} hg_scalar_instruction;

/* Consecutive instructions of one kind, and what they have in common. */
typedef struct {
    hg_scalar_kind kind;
    uint32_t item, count; /* the itemsize of the arguments, and the number of instructions */
    union {
        struct {
            hg_loop loop;
            void *data;
            /* The itemsizes; in a packed run, 0 for an argument that repeats. */
            uint8_t n_args, items[HG_MAX_OPERANDS];
        } call;
        hg_indexed_axis axis;
        uint32_t index_offset; /* of a gather or a scatter: the register with its byte offset */
        struct {
            intptr_t stride;
            hg_reduction reduction;
        } memory; /* of a load, a store or a reduction in a short space */
    };
} hg_bundle;

typedef struct {
    hg_bundle *bundles;
    hg_scalar_instruction *instructions;
    size_t n_bundles;
} hg_scalar_code;

/* ---- Vector instructions, which work on all points of a chunk ---- */

typedef enum {
    HG_VECTOR_CALL, HG_VECTOR_LOAD, HG_VECTOR_STORE, HG_VECTOR_STORE_ADD, HG_VECTOR_REDUCE,
    HG_VECTOR_PRECONDITION, HG_VECTOR_REDUCE_ROWS, HG_VECTOR_INDEX, HG_VECTOR_GATHER,
    HG_VECTOR_PATCH,
    HG_VECTOR_RECURRENCE, /* a whole simple recurrence */
    HG_VECTOR_STEPS,      /* scalar code, run for each lane in turn */
    HG_VECTOR_NARROW_STEPS /* the same, as accumulator code */
} hg_vector_kind;

enum { HG_NO_OPERAND = -1, HG_NO_PHASE = INT32_MAX };

typedef struct hg_accumulator_code hg_accumulator_code; /* see accumulator.h */

/* One operation of a simple recurrence (see schedule.h): `value = value op operand`. */
typedef struct {
    hg_operation operation;
    bool is_second;          /* whether it is `operand op value` instead */
    int32_t operand, result; /* in the operand table; `result` may be HG_NO_OPERAND */
    intptr_t step;           /* the bytes between the operand's lanes */
} hg_recurrence_op;

typedef struct {
    hg_vector_kind kind;
    uint8_t dtype, n_args;
    bool may_point; /* a load or a call may point its result's operand straight into the stream */
    int32_t operands[HG_MAX_OPERANDS]; /* the arguments, then the result */
    intptr_t steps[HG_MAX_OPERANDS];
    hg_loop loop;
    void *data;
    int64_t base, offset;   /* of its memory; `base` is a stream until the machine is linked */
    const int64_t *strides; /* of its stream, or NULL if it touches no memory */
    union {
        struct {
            hg_reduction how;
            uint32_t reg;
            bool adds;
        } total;
        hg_indexed_axis axis;
        struct {
            const hg_box *box;
            bool takes_over; /* the result has its argument's register, if there is an argument */
        } patch;
        struct {
            uint32_t reg, n_ops;
            hg_recurrence_op *ops;
        } recurrence;
        hg_scalar_code steps;
        const hg_accumulator_code *narrow_steps;
    } as;
} hg_vector_instruction;

/* A compiled formula. It does not change once it is linked, so threads may share it. */
struct hg_machine {
    int64_t dims[HG_SPACE_RANK];
    int64_t lanes; /* the most points in a chunk */
    /* The distance in elements between rows, if all loads share one and it pays; else 0. Registers
     * then use the same distance, and the gaps between rows are computed but not stored. */
    int64_t pitch;
    int64_t width; /* the numbers in a scalar register, which is 1 except in a short space */
    hg_scalar_code prologue;                    /* computes what is the same at every point */
    hg_scalar_code load_carries, store_carries; /* run before the first chunk and after the last */
    hg_vector_instruction *instructions;        /* run on each chunk */
    size_t n_instructions;
    size_t n_totals;          /* the number of HG_VECTOR_REDUCE instructions */
    size_t n_scatters;        /* the number of HG_SCALAR_SCATTER instructions */
    char *constants;          /* the initial contents of the first scalar registers */
    int64_t *operand_offsets; /* for each operand: the offset of its register in the workspace */
    void **owners;            /* for each stream: its owner, for hg_machine_link */
    int64_t constant_bytes, scalar_bytes, n_operands, workspace_bytes;
    int64_t reach; /* copied from the formula */
    uint32_t goes_on; /* the register of the formula's `goes_on`, if it `can_stop` */
    bool may_decline, reduces_rows, can_stop;
};

/* What a scatter has overwritten, to be put back if the run declines. */
typedef struct {
    char *address;
    uint64_t bits;
    uint32_t item;
} hg_overwritten;

typedef struct {
    hg_overwritten *entries;
    size_t count;
} hg_undo_log;

/* An array that the chunks go through from end to end. The few instructions that touch it would
 * stall while the others left the bus idle, so each one prefetches a share of the next chunk. */
typedef struct {
    const char *data;
    const int64_t *strides;
    intptr_t chunk_bytes, share; /* `share` is in bytes too, and is whole cache lines */
} hg_prefetched;

enum { HG_MOST_PREFETCHED = 4, HG_PREFETCHED_LINE = 64 };

/* The state of one thread as it runs a machine, and the chunk that it is at. */
typedef struct {
    const hg_machine *machine;
    char *const *bases;
    const int64_t *step_strides;     /* for a loop: the bytes that each base moves per step */
    char *registers, **operands;     /* the workspace, and its operand table */
    int64_t position[HG_SPACE_RANK]; /* of the chunk's first point */
    intptr_t rows, columns;          /* the chunk's size along the last two axes */
    intptr_t pitch, count;           /* the lanes from one row to the next, and the lanes in use */
    hg_undo_log *undo;               /* with room for each scatter of each step */
    bool is_first;                   /* whether this chunk starts the totals of the reductions */
    bool stops; /* the chunk ends with the first step that leaves `goes_on` false */
    const hg_prefetched *prefetched;
    int n_prefetched;
} hg_chunk_run;

/* The interpreters, in run_short.c, run_scalar.c and run_vector.c. They return false to decline. */
bool hg_run_short(const hg_machine *machine, char *const *bases, char *registers);
bool hg_run_scalars(const hg_scalar_code *code, const hg_chunk_run *run); /* once */
bool hg_run_steps(const hg_scalar_code *code, hg_chunk_run *run);         /* for each lane */
bool hg_run_chunk(hg_chunk_run *run);
void hg_run_patch(const hg_chunk_run *run, const hg_vector_instruction *it); /* run_patch.c */
/* run_recurrence.c */
void hg_run_recurrence(const hg_chunk_run *run, const hg_vector_instruction *it);
bool hg_are_positive(const char *reals, intptr_t item, intptr_t count);
/* Reduces some values into a total, which it first starts if `is_first`. */
void hg_fold(const hg_reduction *how, char *total, bool is_first, char *values, intptr_t step,
             intptr_t count);

/* Shortens the chunk of a loop that has stopped, for the instructions that follow. */
static inline void hg_stop_after(hg_chunk_run *run, intptr_t n_steps)
{
    run->count = run->columns = n_steps;
}

static inline hg_reduction hg_reduction_of(const hg_term *term)
{
    const hg_kernel *kernel = term->kernel;
    return (hg_reduction){.loop = kernel ? kernel->loop : NULL,
                          .data = kernel ? kernel->data : NULL,
                          .dtype = term->dtype,
                          .identity = (int32_t)term->access.identity};
}

/* Adds the index times the axis's stride to an offset. False if the index is out of bounds. */
static inline bool hg_add_index(const hg_indexed_axis *axis, int64_t given, int64_t *index_offset)
{
    const int64_t position = given < 0 ? given + axis->size : given;
    *index_offset += (int64_t)((uint64_t)position * (uint64_t)axis->stride);
    return hg_is_in_bounds(axis, given, position);
}

/* ---- Assembly ---- */

/* A term's slot in the records of accumulator code. */
typedef struct {
    int32_t offset;
    uint32_t phase;    /* the phase in which `offset` is valid, or 0 */
    uint32_t ready_at; /* the estimated time at which a step has computed it */
    bool is_emitted;
    bool is_carried; /* it is the next value of a carry that has its slot */
    bool needs_copy; /* it is a carry with a slot of its own, to which its next value is copied */
} hg_slot_allocation;

/* The registers that hold one term's value. */
typedef struct {
    uint32_t reg;         /* its scalar register */
    uint32_t carry_reg;   /* for a carry: the scalar register that lasts from step to step */
    uint32_t local_phase; /* the only phase in which its scalar register is valid, or HG_NO_PHASE */
    uint32_t uses_left;   /* the reads of its scalar register that are still to be assembled */
    uint32_t level;       /* the length of the longest chain of instructions behind it */
    int32_t vector_reg;
    int32_t operand; /* its entry in the operand table, if `has_operand` */
    bool has_operand;
    /* Its scalar register lies beside others for a packed run, and is never reused. */
    bool is_packed;
    hg_node store; /* a sink into whose memory it can be computed directly, or 0 */
    hg_slot_allocation in_record;
} hg_allocation;

typedef struct {
    hg_formula *f;
    hg_schedule schedule;
    hg_allocation *allocations; /* for each term */
    hg_machine *machine;
    hg_region **memory, *scratch;
    uint32_t *free_scalars; /* a stack of the scalar registers that hold no live value */
    size_t n_free_scalars;
    /* For float32 and float64: the constants that turn a sum or a product into `a * b + c`. */
    struct {
        hg_node one, minus_one, minus_zero;
    } identities[2];
} hg_assembly;

/* assemble_scalars.c */
uint32_t hg_new_scalar_register(hg_assembly *assembly, int32_t dtype);
/* Assembles the terms of one phase. The terms that another phase reads must have their operands
 * already, except in phase 0, where they keep their scalar registers for the whole run. */
bool hg_assemble_scalars(hg_assembly *assembly, const hg_node *nodes, size_t count,
                         hg_scalar_code *code);
/* Assembles the loads of all carries into their registers, or the stores from there. */
bool hg_assemble_carries(hg_assembly *assembly, hg_scalar_kind kind, hg_scalar_code *code);
