/* The tape: a compact record of ops on scalars and short arrays, in double precision.
 *
 * A node of the lazy graph costs a kilobyte and microseconds. An op on the tape is computed at
 * once, and leaves its result and a record of a few words. A sweep goes through the records to take
 * a first derivative, and builds no nodes. For anything else the tape is unrolled into the graph.
 *
 * A value lies in consecutive slots, in C order, and never changes. A var of the graph is imported
 * to be used on the tape, and a value is exported to be used in the graph.
 *
 * Unlike the rest of the engine a tape has no lock, so the host must use it from one thread at a
 * time. A function that fails returns 0 or NULL, as in hatchgrad.h. */
#ifndef HG_TAPE_H
#define HG_TAPE_H

#include "hatchgrad.h"

/* The index of an 8-byte word among the tape's values. 0 is none. */
typedef uint32_t hg_slot;

enum {
    HG_CHUNK_BITS = 13,
    HG_CHUNK = 1 << HG_CHUNK_BITS, /* slots that are allocated together */
    HG_SHORT = 4096,               /* the most elements in the result of an op */
    HG_TAPED_RANK = 4
};

typedef struct {
    int32_t size;
    int16_t dtype, ndim;
    int32_t dims[HG_TAPED_RANK];
} hg_shape;

/* The part of a tape that the inline functions below need. */
typedef struct {
    double **chunks;             /* where the values of each chunk are */
    hg_slot next, end;           /* the free slots in the newest chunk */
    uint32_t *word, *end_word;   /* the free room for records */
    int64_t n_records;           /* each record has saved the graph an op */
    int64_t n_crossings;         /* imports and exports, each of which has cost the graph an op */
    int64_t bytes;
} hg_tape;

/* The host's `payload` goes to each of the tape's ops in the graph, as for hg_build_host_op. A
 * "stretch" is the op that stands for some records, and an "export" gives one value from it. */
hg_tape *hg_tape_new(void *payload, const hg_rule *stretch, const hg_rule *export);
/* Releases the tape's vars. The tape can still be swept and unrolled, but takes no more records. */
void hg_tape_finish(hg_tape *tape);
void hg_tape_free(hg_tape *tape);

/* ---- Slots and records ---- */

static inline double *hg_value_at(const hg_tape *tape, hg_slot slot)
{
    return tape->chunks[slot >> HG_CHUNK_BITS] + (slot & (HG_CHUNK - 1));
}

hg_slot hg_tape_grow_slots(hg_tape *tape, size_t count);
uint32_t *hg_tape_grow_records(hg_tape *tape, size_t n_words);

/* Returns consecutive slots for the caller to fill. Slots that are no record's result are
 * constants. */
static inline hg_slot hg_new_slots(hg_tape *tape, size_t count)
{
    if (count > tape->end - tape->next)
        return hg_tape_grow_slots(tape, count);
    tape->next += (hg_slot)count;
    return tape->next - (hg_slot)count;
}

static inline uint32_t *hg_new_record(hg_tape *tape, size_t n_words)
{
    tape->n_records++;
    if (n_words > (size_t)(tape->end_word - tape->word))
        return hg_tape_grow_records(tape, n_words);
    tape->word += n_words;
    return tape->word - n_words;
}

int32_t hg_slot_count(const hg_shape *shape);

/* ---- Elementwise ops of one or two operands ---- */

/* Lets all tapes record a rule that has a kernel for float64. partials[i] takes a derivative, the
 * operands and the result, and gives that derivative times the partial by operand i, or nothing for
 * zero. This sets `rule->on_tape`, to -1 if the programs are more than elementwise ops. */
bool hg_learn_partials(hg_rule *rule, const hg_program *const *partials);

/* A record ends with a tag. The tag has the record's kind, a bit for each operand that is no
 * constant, a bit for each operand that is one number beside an array, and the number of its
 * rule. */
enum {
    HG_ON_NUMBERS,
    HG_ON_ARRAYS,
    HG_NUMBER_COPY,
    HG_COPY,
    HG_SUM,
    HG_FORM_CALL,
    HG_IMPORT,
    HG_ROOT
};
enum { HG_KIND_MASK = 7, HG_ACTIVE_SHIFT = 3, HG_SINGLE_SHIFT = 5, HG_RULE_SHIFT = 7 };

/* Records an op on numbers, whose result the caller has computed. */
static inline hg_slot hg_tape_numbers(hg_tape *tape, const hg_rule *rule, uint32_t active,
                                      hg_slot x, hg_slot y, double result)
{
    const hg_slot out = hg_new_slots(tape, 1);
    uint32_t *record = out ? hg_new_record(tape, 4) : NULL;
    if (!record)
        return 0;
    *hg_value_at(tape, out) = result;
    record[0] = out;
    record[1] = x;
    record[2] = y;
    record[3] =
        HG_ON_NUMBERS | active << HG_ACTIVE_SHIFT | (uint32_t)rule->on_tape << HG_RULE_SHIFT;
    return out;
}

/* Computes and records an op on `size` elements. */
hg_slot hg_tape_arrays(hg_tape *tape, const hg_rule *rule, uint32_t active, uint32_t single,
                       hg_slot x, hg_slot y, int32_t size);

/* ---- Copies, which serve for views, writes, broadcasts and joins ---- */

/* Records a new value, made of the numbers in these slots. */
hg_slot hg_tape_copy(hg_tape *tape, const int64_t *slots, size_t count);
/* Computes and records the sum of `size` elements. */
hg_slot hg_tape_sum(hg_tape *tape, const hg_rule *add, hg_slot x, int32_t size);

/* ---- Forms: any other function, as programs that the host has recorded ---- */

enum { HG_MOST_FORM_OPERANDS = 48 };

typedef struct {
    hg_shape shape;
    int32_t n_slots;
    bool is_active;
} hg_form_operand;

/* A form is a recorded function with three bodies. HG_VALUE_BODY takes the inputs, and gives the
 * outputs and then any guard. HG_PULL_BODY takes the inputs and the cotangents of the active
 * outputs, and gives the cotangents of the active inputs. HG_PUSH_BODY takes the inputs and their
 * tangents, and gives the tangents of the active outputs. The host keeps a form alive as long as
 * its tapes. */
typedef struct {
    const hg_program *program;
    struct hg_form_body {
        const hg_plan *plan; /* with the role HG_CALLED_BODY */
        hg_run *idle;        /* NULL, or a run of the plan that can be used again */
        bool asks_host;      /* a run of the plan has needed a callback */
        void *hosts;         /* the host's data for serving callbacks */
    } bodies[3];
    int32_t n_inputs, n_outputs;
    bool has_guard;
    hg_form_operand operands[HG_MOST_FORM_OPERANDS];
} hg_form;

/* The run of one of a form's bodies. After HG_CALL, the host drives `run` to its end. */
typedef struct {
    struct hg_form_body *body;
    hg_run *run;
} hg_form_run;

/* Runs the value's program into the slots from `out` on: the outputs, then a slot for any guard.
 * It gives HG_FINISHED, HG_FAILED, or HG_CALL to leave the run to the host. */
hg_status hg_form_begin(hg_tape *tape, hg_form *form, const hg_slot *inputs, hg_slot out,
                        hg_form_run *running);
void hg_form_end(hg_form_run *running, bool has_finished);
bool hg_tape_form(hg_tape *tape, hg_form *form, const hg_slot *inputs, hg_slot out);
void hg_form_clear(hg_form *form);

/* ---- Roots of one equation ---- */

/* A place in the tape's records. Later records have greater positions. */
typedef uint64_t hg_position;
hg_position hg_tape_position(const hg_tape *tape);

/* Records the root of an equation. The records from `start` on compute `residual` from the constant
 * `unknown`, at which the residual has a simple root with this slope. Returns that root as a
 * function of all else that those records read. */
hg_slot hg_tape_root(hg_tape *tape, hg_position start, hg_slot unknown, hg_slot residual,
                     double slope);

/* ---- Between the tape and the graph ---- */

/* How a var of the graph depends on what is being differentiated. */
typedef enum {
    HG_CONSTANT, /* no gradient can pass through it */
    HG_TRACKED,  /* a gradient could, but it depends on no source from `first_source` on */
    HG_MOVING,
    HG_UNKNOWN   /* it is traced, or tainted */
} hg_motion;
hg_motion hg_motion_of(hg_handle x, uint64_t first_source);

/* Copies the computed var `x` to the tape. Unless it `is_active`, it becomes a constant. */
hg_slot hg_tape_import(hg_tape *tape, hg_handle x, bool is_active);
/* Makes a var of the value at `slot`, which must be the whole result of a record. It sets
 * `*n_payloads` to the number of new references to the payload, even if it fails. */
hg_handle hg_tape_export(hg_tape *tape, hg_slot slot, const hg_shape *shape, size_t *n_payloads);

/* The rules that unrolling needs for records that name none. */
typedef struct {
    const hg_rule *identity, *view, *reshape, *store, *add, *subtract, *divide, *sum;
    void (*on_built)(const hg_program *, size_t n_hosts); /* after each hg_program_build */
} hg_unrolling_rules;

/* Replaces the tape's ops in the graph by the ordinary ops that its records stand for. */
bool hg_tape_unroll(hg_tape *tape, const hg_unrolling_rules *rules);
/* The payload of the tape that exported `x`, or NULL once that tape has been unrolled. */
void *hg_exporter_of(hg_handle x);
/* After unrolling: a history reference (see hg_remember) to the var that the unrolled ops read in
 * place of the export `x`, or 0. */
hg_handle hg_unrolled_var(hg_handle x);

/* ---- Sweeps ---- */

typedef struct hg_sweep hg_sweep;
typedef struct hg_tape_node hg_tape_node; /* the only param of a stretch or an export */

hg_sweep *hg_sweep_new(const hg_tape *tape, bool is_forward);
void hg_sweep_free(hg_sweep *sweep);
/* The derivative in one slot, or NULL if memory ran out. It is -0.0 where nothing has arrived. */
double *hg_derivative_at(hg_sweep *sweep, hg_slot slot);

/* hg_sweep_seed adds the computed cotangent of an export. hg_sweep_read gives an export's tangent,
 * which may be 0 for none. */
bool hg_sweep_seed(hg_sweep *sweep, const hg_tape_node *export, hg_handle cotangent);
bool hg_sweep_read(hg_sweep *sweep, const hg_tape_node *export, hg_handle *tangent);

/* Sets the sweep to go through a stretch. `derivatives` has an entry for each of the stretch's
 * `inputs`: the computed tangents, or zeros that the sweep replaces by references to cotangents. */
void hg_sweep_aim(hg_sweep *sweep, const hg_tape_node *stretch, const hg_handle *inputs,
                  hg_handle *derivatives);
/* Sets a reverse sweep to go through all records from `start` on, none of which may be an
 * import. */
void hg_sweep_aim_at_end(hg_sweep *sweep, hg_position start);
/* Returns HG_FINISHED, HG_FAILED, HG_PAUSED, or HG_CALL to leave `*running` to the host. */
hg_status hg_sweep_resume(hg_sweep *sweep, hg_form_run **running);

#endif
