/* Turns steps of a plan into one formula. Their short axes are unrolled into single numbers, and
 * their long axes, which must be the same for all, are the formula's space. */
#pragma once

#include "../formula/machine.h"
#include "../formula/pairs.h"
#include "plan.h"

/* Axes above this are always long. */
enum { HG_LONGEST_UNROLLED = 16, HG_MOST_CELLS = 2048, HG_SCRATCH_NODES = 4 * HG_MOST_CELLS };

typedef enum {
    HG_UNTOUCHED,
    HG_READ,
    HG_IN_CELLS, /* what was written is known, and is stored at the end */
    HG_ADDED_TO, /* in memory, from several points of the space */
    HG_IN_MEMORY /* it cannot be read before the formula has run */
} hg_content;

/* What the formula does to one storage. */
typedef struct {
    uint32_t epoch; /* the rest holds only if this is the unroller's */
    hg_content content;
    uint32_t streams, written; /* the first of its streams, and the one that has its cells */
    uint32_t n_reads;          /* by the steps taken */
    int64_t lowest, highest;   /* of the offsets that are added to */
    uint32_t reads_left;       /* by steps not yet emitted, and by the caller; it outlasts epochs */
    bool is_fresh;             /* one of the steps taken made it */
    bool is_read_across;       /* a point may have read another's part */
    bool is_listed;            /* among the operands of the group */
} hg_usage;

typedef struct {
    const hg_plan *plan;
    hg_formula formula;
    hg_usage *usages; /* by the storage's number */
    uint32_t epoch;   /* counts the formulas, so that beginning one need not clear the usages */
    int64_t longest; /* axis that is unrolled */
    int64_t most_cells, most_products; /* in one step */
    bool mutates, may_decline; /* within a space, a formula does only one of these */
    bool splits_complex; /* into two real cells each */
    hg_node *nodes; /* scratch */
    size_t n_nodes;
} hg_unroller;

/* A step's axes, with the strides of an operand along them. */
typedef struct {
    int ndim;
    int64_t dims[HG_MAX_RANK + 1];
    int n_core; /* the last axes, which are unrolled at any length */
} hg_extent;

typedef int64_t hg_strides[HG_MAX_RANK + 1];

/* cells.c */
hg_usage *hg_usage_of(hg_unroller *u, const hg_storage *storage);
static inline bool hg_is_long(const hg_unroller *u, const hg_extent *extent, int axis)
{
    return extent->dims[axis] > u->longest && axis < extent->ndim - extent->n_core;
}
/* False if it has too many long axes. */
bool hg_space_of(const hg_unroller *u, const hg_extent *extent, int64_t *dims);
/* The product of the short axes. A count above HG_MOST_CELLS only says that they are too many. */
int64_t hg_count_cells(const hg_unroller *u, const hg_extent *extent);
hg_node *hg_take_nodes(hg_unroller *u, int64_t count); /* NULL if they are too many */

/* One operand's cells, in C order over the short axes. */
typedef struct {
    hg_storage *storage;
    int32_t dtype;
    uint32_t stream;
    int64_t count, offset;
    int ndim;
    hg_strides dims, strides;
} hg_cells;

void hg_find_cells(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                   const int64_t *strides, int64_t offset, hg_cells *cells);
int64_t hg_offset_of(const hg_cells *cells, int64_t index);
/* NULL if the formula cannot know them. */
hg_node *hg_read_cells(hg_unroller *u, const hg_cells *cells);
void hg_write_cells(hg_unroller *u, const hg_cells *cells, const hg_node *nodes, bool is_fresh);
/* Stores the cells of the storages that are not `is_dropped`. */
void hg_store_cells(hg_unroller *u, bool (*is_dropped)(hg_unroller *u, const hg_storage *storage));

/* unroll.c */
/* False if no formula can do such a step. */
bool hg_extent_of(const hg_plan_step *step, hg_extent *extent);
/* Begins a formula whose space is that of this step, or of none for a loop. */
bool hg_unroll_begin(hg_unroller *u, const hg_plan_step *first, int64_t longest);
/* If it returns false, the formula does what it did before. */
bool hg_unroll(hg_unroller *u, const hg_plan_step *step);
