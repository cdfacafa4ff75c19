/* What the files of this folder share: the whole of a tape, and the layouts of its records.
 *
 * A record is a few 32-bit words. It starts with the first slot of its result, and ends with its
 * tag, so that its length can be found going backwards. In between it has, by its kind:
 *
 *   HG_ON_NUMBERS   x, y
 *   HG_ON_ARRAYS    x, y, size
 *   HG_NUMBER_COPY  x
 *   HG_COPY         size, the runs of slots that it copies, the number of runs
 *   HG_SUM          x, size
 *   HG_FORM_CALL    the inputs, the address of the form
 *   HG_IMPORT       the number of slots, the index among the inputs of its stretch
 *   HG_ROOT         the unknown, the residual, the slot of the slope, the position of the start
 *
 * The results of later records lie in later slots. */
#pragma once

#include "../graph/graph.h"
#include "../tape.h"

/* Records are stored in blocks, and none lies in two. */
typedef struct {
    uint32_t *words;
    size_t length; /* for the newest block, see hg_block_length */
} hg_block;

struct hg_tape_node {
    hg_op *op; /* its op, or NULL once that has left the graph; first, for graph/lifetime.c */
    hg_tape_node *next;
    bool is_export;
    hg_slot slot; /* of an export */
    hg_shape shape;
    hg_position start, end; /* of a stretch's records */
    uint64_t free_serial;   /* the serials after it are set aside for a stretch's unrolled ops */
};

typedef struct {
    hg_tape head;
    /* A long value takes several chunks in one allocation. For the first chunk of an allocation,
     * its span is the number of chunks. For a later one, it is minus the distance from the
     * first. */
    int32_t *spans;
    size_t n_chunks, room_for_chunks, room_for_spans;
    hg_block *blocks;
    size_t n_blocks, room_for_blocks;
    char **slabs, *free_memory; /* `free_memory` is in the newest slab */
    size_t n_slabs, room_for_slabs, free_bytes;

    void *payload;
    const hg_rule *stretch_rule, *export_rule;
    hg_region *nodes;
    hg_tape_node *first_node, **next_node; /* in the order of creation */
    /* The inputs of the next stretch. The first is a pin on the output of the last stretch, which
     * only keeps the stretches in order. The others are handles on the imports since then. */
    hg_handle *inputs;
    size_t n_inputs, room_for_inputs;
    hg_position stretched; /* the end of the last stretch */
    int64_t words_ahead;   /* the words in all blocks but the newest, less those in stretches */
} hg_whole_tape;

static inline hg_whole_tape *hg_whole(const hg_tape *tape) { return (hg_whole_tape *)tape; }

static inline size_t hg_block_of(hg_position position) { return (size_t)(position >> 32); }
static inline size_t hg_word_of(hg_position position) { return (uint32_t)position; }

static inline size_t hg_block_length(const hg_whole_tape *tape, size_t block)
{
    return block + 1 < tape->n_blocks ? tape->blocks[block].length
                                      : (size_t)(tape->head.word - tape->blocks[block].words);
}

/* Slots that lie equally far apart. */
typedef struct {
    hg_slot first;
    int32_t step;
    uint32_t count;
} hg_run_of_slots;

enum { HG_WORDS_OF_RUN = 3, HG_WORDS_OF_ADDRESS = 2 };

static inline hg_form *hg_form_before(const uint32_t *end)
{
    uint64_t address;
    memcpy(&address, end - 1 - HG_WORDS_OF_ADDRESS, sizeof address);
    return (hg_form *)(uintptr_t)address;
}

/* The number of words in the record that ends before `end`. */
static inline size_t hg_record_length(const uint32_t *end)
{
    switch (end[-1] & HG_KIND_MASK) {
    case HG_ON_NUMBERS:
    case HG_SUM:
    case HG_IMPORT:
        return 4;
    case HG_ON_ARRAYS:
        return 5;
    case HG_NUMBER_COPY:
        return 3;
    case HG_COPY:
        return 4 + HG_WORDS_OF_RUN * (size_t)end[-2];
    case HG_FORM_CALL:
        return 2 + HG_WORDS_OF_ADDRESS + (size_t)hg_form_before(end)->n_inputs;
    default:
        return 7;
    }
}

static inline bool hg_is_active(uint32_t tag, int operand)
{
    return tag >> (HG_ACTIVE_SHIFT + operand) & 1;
}

static inline bool hg_is_single(uint32_t tag, int operand)
{
    return tag >> (HG_SINGLE_SHIFT + operand) & 1;
}

/* storage.c: goes through the records between two positions in their order. */
typedef struct {
    hg_position next, end;
    const uint32_t **ends; /* the ends of the records ahead in this block, the nearest last */
    size_t count, room;
} hg_reader;

/* Sets `*end` to the end of the next record, or to NULL after the last. Free `ends` afterwards. */
bool hg_read_record(const hg_whole_tape *tape, hg_reader *reader, const uint32_t **end);
/* A contiguous tensor over `data`. */
hg_tensor *hg_tensor_of_shape(hg_local_tensor *local, const hg_shape *shape, void *data);

/* partials.c: the derivatives of elementwise ops, as the host's rules have given them. */
enum { HG_MOST_PARTIAL_STEPS = 24, HG_MOST_REGISTERS = 40 };
/* The first registers. Constants and the results of steps follow. */
enum { HG_DERIVATIVE, HG_FIRST_OPERAND, HG_SECOND_OPERAND, HG_RESULT, HG_FIRST_CONSTANT };
/* The commonest partials need no interpreter. */
typedef enum { HG_ZERO, HG_ONE, HG_MINUS_ONE, HG_FACTOR, HG_STEPS } hg_partial_kind;

typedef struct {
    const hg_kernel *kernel;
    uint8_t operation; /* how it is computed on single numbers; see partials.c */
    uint8_t inputs[HG_MAX_KERNEL_INPUTS], output;
} hg_partial_step;

typedef struct {
    hg_partial_kind kind;
    int factor; /* the register that an HG_FACTOR multiplies by */
    int n_steps, n_constants, term;
    double constants[HG_MOST_REGISTERS];
    hg_partial_step steps[HG_MOST_PARTIAL_STEPS];
} hg_partial;

typedef struct {
    const hg_rule *rule;
    const hg_kernel *kernel;
    hg_partial partials[2];
} hg_taped_rule;

extern const hg_taped_rule *hg_taped_rules[];

/* Returns a derivative times the partial, on numbers. The registers before HG_FIRST_CONSTANT must
 * be filled. */
double hg_apply_partial(const hg_partial *partial, double *registers);

/* hg_apply_partial_to_arrays does the same for `size` elements. `scratch` has room for `size`
 * numbers for each step. */
typedef struct {
    const double *data;
    bool is_single;
} hg_register;
hg_register hg_apply_partial_to_arrays(const hg_partial *partial, hg_register *registers,
                                       int32_t size, double *scratch);

/* forms.c: begins a run of a body on these addresses. It returns what hg_form_begin does. */
hg_status hg_begin_body(struct hg_form_body *body, double *const *inputs, double *const *outputs,
                        hg_form_run *running);
