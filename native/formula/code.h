/* A machine's instructions, and the state of a run.
 *
 * A workspace has cells, which hold one number each; then a table of places; then the registers. A
 * place points at a chunk's values: to a register, to a cell, or straight into a stream. */
#pragma once

#include "machine.h"
#include "schedule.h"

/* ---- One number at a time ----
 * Instructions are sorted into runs of one kind, so that there is one dispatch for each run. Sums,
 * differences and products are all of the kind `a * b + c`, which makes the runs long. */

/* Ranges of these are tested, so their order counts. */
typedef enum {
    HG_DO_MULTIPLY_ADD, HG_DO_CHAIN_ADD, HG_DO_CHAIN_BOTH, HG_DO_DIVIDE,
    /* In a short space, these five are calls. */
    HG_DO_ABSOLUTE, HG_DO_GREATER, HG_DO_EQUAL, HG_DO_WHERE, HG_DO_COPY,
    HG_DO_GUARD, HG_DO_CALL, HG_DO_SHIFT,
    HG_DO_TAKE, HG_DO_PUT, /* from and to this step's lane of the place `a` */
    HG_DO_LOAD, HG_DO_GATHER, HG_DO_STORE, /* from here on, `a` is memory */
    HG_DO_STORE_ADD, HG_DO_REDUCE /* only in a short space */
} hg_scalar_kind;

typedef struct {
    hg_loop loop; /* NULL for a real sum */
    void *data;
    int32_t dtype, identity;
} hg_reduction;

/* Cells are given by their offsets in bytes. */
typedef struct {
    uint32_t cell; /* the result, or what is put or stored */
    uint32_t a;    /* for memory: a stream, and then its base */
    union {
        struct {
            uint32_t b, c;
        };
        int64_t offset;
    };
} hg_scalar_instruction;

typedef struct {
    hg_scalar_kind kind;
    uint32_t item, count; /* the size of the operands, and the number of instructions */
    union {
        struct {
            hg_loop loop;
            void *data;
            uint8_t n_args, items[HG_MAX_OPERANDS];
        } call;
        hg_indexed_axis axis;
        uint32_t shift; /* of a gather: its cell */
        struct {
            intptr_t stride;
            hg_reduction reduction;
        } memory; /* in a short space */
    };
} hg_scalar_run;

typedef struct {
    hg_scalar_run *runs;
    hg_scalar_instruction *instructions;
    size_t n_runs;
} hg_scalar_code;

/* ---- A chunk at a time ---- */

typedef enum {
    HG_LANE_CALL, HG_LANE_LOAD, HG_LANE_STORE, HG_LANE_STORE_ADD, HG_LANE_REDUCE, HG_LANE_GUARD,
    HG_LANE_REDUCE_ROWS, HG_LANE_SHIFT, HG_LANE_GATHER, HG_LANE_RING, HG_LANE_STEPS
} hg_lane_kind;

enum { HG_NO_PLACE = -1 };

/* One term of a ring, which combines the ring's value with an operand. */
typedef struct {
    hg_operation operation;
    bool is_second; /* whether the ring's value is the second operand */
    int32_t operand, result; /* places */
    intptr_t step;
} hg_link;

typedef struct {
    hg_lane_kind kind;
    uint8_t dtype, n_args;
    bool may_point; /* a load or a call may make its place point into the stream */
    int32_t places[HG_MAX_OPERANDS]; /* the arguments, then the result */
    intptr_t steps[HG_MAX_OPERANDS];
    hg_loop loop;
    void *data;
    int64_t base, offset; /* the base is first a stream */
    const int64_t *strides; /* or NULL, if it has no stream */
    union {
        struct {
            hg_reduction how;
            uint32_t cell;
            bool adds;
        } total;
        hg_indexed_axis axis;
        struct {
            uint32_t cell, n_links;
            hg_link *links;
        } ring;
        hg_scalar_code steps;
    } as;
} hg_lane_instruction;

struct hg_machine {
    int64_t dims[HG_SPACE_RANK];
    int64_t lanes;
    /* Unless 0, all loads have their rows this many items apart, and registers do the same. What
     * lies between the rows is then computed too, and not stored. */
    int64_t pitch;
    int64_t width; /* the numbers in a cell: more than one only in a short space */
    hg_scalar_code first;                       /* what is the same at every point */
    hg_scalar_code load_carries, store_carries; /* before and after all chunks */
    hg_lane_instruction *instructions;          /* for each chunk */
    size_t n_instructions;
    size_t n_totals; /* the instructions of the kind HG_LANE_REDUCE */
    char *constants; /* the first cells */
    int64_t *homes;  /* for each place: the offset of its register or cell */
    void **owners;   /* for each stream */
    int64_t constant_bytes, cell_bytes, n_places, workspace_bytes;
    int64_t reach; /* as the formula's */
    bool may_decline, reduces_rows;
};

typedef struct {
    const hg_machine *machine;
    char *const *bases;
    const int64_t *step_strides; /* NULL but for a loop */
    char *cells, **places;
    int64_t position[HG_SPACE_RANK]; /* of the chunk */
    intptr_t rows, columns;          /* it spans the last two axes */
    intptr_t pitch, count;           /* the lanes from one row to the next, and in all */
    bool is_first;                   /* of those that share their totals */
} hg_chunk_run;

/* scalars.c, short.c and lanes.c: false if they decline. */
bool hg_run_short(const hg_machine *machine, char *const *bases, char *cells);
bool hg_run_scalars(const hg_scalar_code *code, const hg_chunk_run *run, intptr_t n_steps);
bool hg_run_chunk(const hg_chunk_run *run);
bool hg_are_positive(const char *reals, intptr_t item, intptr_t count);
/* Reduces some values into a total, which it first starts if `is_first`. */
void hg_fold(const hg_reduction *how, char *total, bool is_first, char *values, intptr_t step,
             intptr_t count);

static inline hg_reduction hg_reduction_of(const hg_term *term)
{
    const hg_kernel *kernel = term->kernel;
    return (hg_reduction){.loop = kernel ? kernel->loop : NULL,
                          .data = kernel ? kernel->data : NULL,
                          .dtype = term->dtype,
                          .identity = (int32_t)term->cell.identity};
}

/* Adds the bytes that an index moves by. False if it is out of range. */
static inline bool hg_shift_by(const hg_indexed_axis *axis, int64_t given, int64_t *shift)
{
    *shift += (int64_t)((uint64_t)(given < 0 ? given + axis->size : given) * axis->stride);
    return hg_is_in_bounds(axis, given);
}

/* ---- Assembly ---- */

/* Where a term's value is kept. */
typedef struct {
    uint32_t cell;
    uint32_t level;      /* the length of the longest chain of instructions behind it */
    uint32_t carry_cell; /* a later phase may take a carry into a cell of its own */
    uint32_t cell_phase; /* one more than the phase in which `cell` holds it, if that is not all */
    uint32_t uses_left;  /* of the cell */
    int32_t place, lane_register;
    bool has_place;
    hg_node store; /* a sink whose memory can take the place of its register, or 0 */
} hg_allocation;

typedef struct {
    hg_formula *f;
    hg_schedule schedule;
    hg_allocation *allocations; /* for each term */
    hg_machine *machine;
    hg_chunk **memory, *scratch;
    uint32_t *free_cells;
    size_t n_free_cells;
    struct {
        hg_node one, minus_one, minus_zero;
    } units[2]; /* for float32 and float64: these turn sums and products into `a * b + c` */
} hg_assembly;

/* assemble_scalars.c */
uint32_t hg_new_cell(hg_assembly *assembly, int32_t dtype);
/* For terms of one phase. Those that other phases use must have their places, or in phase 0 get
 * cells for good. */
bool hg_assemble_scalars(hg_assembly *assembly, const hg_node *nodes, size_t count,
                         hg_scalar_code *code);
/* Loads all carries into their cells, or stores them from there. */
bool hg_assemble_carries(hg_assembly *assembly, hg_scalar_kind kind, hg_scalar_code *code);
