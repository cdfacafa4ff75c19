/* The unroller translates steps of a plan into one formula (see formula/formula.h).
 *
 * Each axis of a step is short or long. Short axes are unrolled, so that each of their elements
 * becomes a term of its own. Long axes become the formula's iteration space, and so must be the
 * same for all steps. */
#pragma once

#include "../formula/complex_terms.h"
#include "../formula/machine.h"
#include "plan.h"

/* An axis longer than HG_LONGEST_UNROLLED is long, unless it is a core axis. */
enum { HG_LONGEST_UNROLLED = 16, HG_MOST_ELEMENTS = 2048, HG_SCRATCH_NODES = 4 * HG_MOST_ELEMENTS };

typedef enum {
    HG_UNTOUCHED,
    HG_READ,
    HG_IN_TERMS, /* its new elements are terms, which are stored at the end if needed */
    HG_ADDED_TO, /* several points of the space add to it in memory */
    HG_IN_MEMORY /* sinks write it, so the formula cannot read it */
} hg_content;

/* What the formula does to one storage. */
typedef struct {
    uint32_t epoch; /* the other fields are valid only if this equals the unroller's epoch */
    hg_content content;
    uint32_t streams, written; /* the head of its list of streams, and the stream that writes it */
    uint32_t n_reads;          /* its reads by the steps in the formula */
    hg_node latest_access;     /* for a carry that stays in memory: its last access; else 0 */
    int64_t lowest, highest;   /* the range of the offsets that are added to */
    uint32_t reads_left; /* its reads by steps not yet emitted and by the caller, in any epoch */
    bool is_fresh;       /* a step in the formula creates it, so it has no old contents */
    bool is_read_across; /* one point of the space may have read another point's elements */
    bool is_listed;      /* it is already among the group's operands */
} hg_usage;

typedef struct {
    const hg_plan *plan;
    hg_formula formula;
    hg_usage *usages; /* by the storage's number */
    uint32_t epoch;   /* counts the formulas, so that beginning one need not clear the usages */
    int64_t longest;  /* the length of the longest axis that is unrolled */
    int64_t most_elements, most_products; /* limits on the unrolled size of one step */
    bool mutates, may_decline; /* whether it overwrites inputs, and has preconditions */
    bool splits_complex;       /* whether a complex element becomes two real terms */
    hg_node *nodes;            /* scratch for the step that is being unrolled */
    size_t n_nodes;
} hg_unroller;

/* The axes that a step iterates over. */
typedef struct {
    int ndim;
    int64_t dims[HG_MAX_RANK + 1];
    int n_core; /* the number of trailing axes that are unrolled at any length, as of a matrix */
} hg_extent;

typedef int64_t hg_strides[HG_MAX_RANK + 1];

static inline const hg_tensor *hg_operand_type(const hg_plan_step *step, size_t operand)
{
    return &step->operands[operand]->tensor;
}

static inline void hg_set_extent(hg_extent *extent, const hg_tensor *t, int n_core)
{
    extent->ndim = t->ndim;
    extent->n_core = n_core;
    memcpy(extent->dims, t->dims, t->ndim * sizeof *t->dims);
}

static inline bool hg_has_space(const hg_formula *f) { return f->dims[HG_COLUMNS] > 1; }

/* If a formula declines, the original steps run, and need their inputs intact. So a formula may
 * have preconditions or may overwrite inputs, and whichever comes first rules out the other. */
static inline bool hg_allow_declining(hg_unroller *u)
{
    if (u->mutates)
        return false;
    u->may_decline = true;
    return true;
}

static inline bool hg_allow_mutating(hg_unroller *u)
{
    if (!hg_has_space(&u->formula)) /* at a single point, stores follow all preconditions */
        return true;
    if (u->may_decline)
        return false;
    u->mutates = true;
    return true;
}

/* Whether the formula has its own sums and products for this dtype. */
static inline bool hg_has_arithmetic(const hg_unroller *u, int32_t dtype)
{
    return hg_is_real(dtype) || (u->splits_complex && hg_is_complex(dtype));
}

/* elements.c */
hg_usage *hg_usage_of(hg_unroller *u, const hg_storage *storage);
static inline bool hg_is_long(const hg_unroller *u, const hg_extent *extent, int axis)
{
    return extent->dims[axis] > u->longest && axis < extent->ndim - extent->n_core;
}
/* Sets `dims` to the long axes. False if they are more than a space can have. */
bool hg_space_of(const hg_unroller *u, const hg_extent *extent, int64_t *dims);
bool hg_fits_space(const hg_unroller *u, const hg_extent *extent);
/* The product of the short axes. Above HG_MOST_ELEMENTS, it is only a lower bound. */
int64_t hg_unrolled_size(const hg_unroller *u, const hg_extent *extent);
hg_node *hg_take_nodes(hg_unroller *u, int64_t count); /* NULL if they are too many */

/* Where one operand's elements lie at a point of the space, in C order over the short axes. */
typedef struct {
    hg_storage *storage;
    int32_t dtype;
    uint32_t stream;
    int64_t count, offset;
    int ndim;
    hg_strides dims, strides;
} hg_elements;

void hg_find_elements(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                      const int64_t *strides, int64_t offset, hg_elements *elements);
int64_t hg_offset_of(const hg_elements *elements, int64_t index);
/* The terms of the elements, or NULL if the formula cannot read them. */
hg_node *hg_read_elements(hg_unroller *u, const hg_elements *elements);
void hg_write_elements(hg_unroller *u, const hg_elements *elements, const hg_node *nodes,
                       bool is_fresh);
/* Adds a store for each element that was written, unless its storage `is_dropped`. */
void hg_store_elements(hg_unroller *u,
                       bool (*is_dropped)(hg_unroller *u, const hg_storage *storage));

/* Finds the elements of an operand that is broadcast to `extent`. */
void hg_find_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                       hg_elements *elements);
hg_node *hg_read_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value);
void hg_contiguous_strides(const hg_extent *extent, int32_t dtype, int64_t *strides);
/* Writes a new output, whose nodes are in C order, in the shape of `extent`. */
bool hg_write_result(hg_unroller *u, const hg_extent *extent, const hg_value *out,
                     const hg_node *nodes);
/* Adds a sink for a value, or `by_parts` one for each part of a complex value. */
void hg_sink_value(hg_formula *f, hg_term sink, hg_node value, bool by_parts);
/* The stream that reads a storage like `elements` do, but only within a box of the space. */
uint32_t hg_stream_within(hg_unroller *u, const hg_elements *elements, const hg_box *box);
/* Accesses a carry that stays in memory: reads the element at `offset` plus the term
 * `index_offset`, or writes `value` there if `value` is not 0. */
hg_node hg_access_carry(hg_unroller *u, const hg_elements *elements, hg_node index_offset,
                        int64_t offset, hg_node value);

/* unroll_writes.c. hg_unroll_write iterates over the write's piece, and hg_unroll_patch over its
 * base. */
bool hg_unroll_write(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent);
bool hg_unroll_patch(hg_unroller *u, const hg_plan_step *step);

/* unroll_indexing.c */
bool hg_unroll_gather(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent);
bool hg_unroll_scatter(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent);

/* unroll.c */
/* Finds the axes of a step. False if no formula can do such a step. */
bool hg_extent_of(const hg_plan_step *step, hg_extent *extent);
/* Begins a formula over the long axes of `extent`, or over a loop's steps if that is NULL. */
bool hg_unroll_begin(hg_unroller *u, const hg_extent *extent, int64_t longest);
/* Adds a step to the formula. If it returns false, the formula computes what it did before. */
bool hg_unroll(hg_unroller *u, const hg_plan_step *step);

/* loop_machine.c: gives a loop's body a machine that runs many steps at once, if that beats the
 * nanoseconds that its groups take for a step. False if memory ran out. */
bool hg_make_loop_machine(hg_unroller *u, hg_plan *plan, double cost_of_groups);
