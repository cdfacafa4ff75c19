/* A formula is a graph of arithmetic on single numbers: the body of a fused kernel. It is evaluated
 * at every point of an iteration space of up to four axes, or at every step of a loop. Its nodes
 * are called terms. It reads and writes memory through streams, and its sinks (stores, reductions
 * and preconditions) are what it exists to compute. If a precondition fails, the run declines, and
 * the caller does the work by other means.
 *
 * Terms are simplified, constant-folded and hash-consed as they are built. plan/unroll.c builds
 * formulas, and machine.h compiles and runs them. */
#pragma once

#include "../base/region.h"
#include "../kernels/kernels.h"

enum { HG_SPACE_RANK = 4 };
enum { HG_ROWS = HG_SPACE_RANK - 2, HG_COLUMNS = HG_SPACE_RANK - 1 }; /* the last two axes */

/* The index of a term in `terms`, where 0 stands for none. Builders need no error checks: when
 * memory runs out they return 0, and set the formula's `failed`. */
typedef uint32_t hg_node;

typedef enum {
    HG_OP_CONSTANT,
    HG_OP_LOAD,
    HG_OP_CARRY,  /* the value that its argument had at the previous step of the loop */
    HG_OP_INDEX,  /* a byte offset: its first argument, plus its second times the axis's stride */
    HG_OP_GATHER, /* a load from the address plus its argument, which is an HG_OP_INDEX */
    /* A store of its first argument, at the address plus its second. A scatter or a gather may have
     * one more argument, the access that it must follow. */
    HG_OP_SCATTER,
    /* A load within the stream's box, and its argument elsewhere. With a kernel, the load is added
     * to the argument. Without an argument, it has no value outside the box. */
    HG_OP_PATCH,
    HG_OP_COPY,
    HG_OP_CALL, /* a call of any elementwise kernel */
    /* Arithmetic, on float32 and float64 only. CHAIN is x * y, but 0 if x is 0 even where y is inf
     * or NaN. In CHAIN_BOTH a zero on either side wins. The two _ADD forms round twice. */
    HG_OP_ADD, HG_OP_SUBTRACT, HG_OP_MULTIPLY, HG_OP_DIVIDE, HG_OP_NEGATIVE,
    HG_OP_CHAIN, HG_OP_CHAIN_BOTH, HG_OP_MULTIPLY_ADD, HG_OP_CHAIN_ADD,
    HG_OP_ABSOLUTE, HG_OP_MAXIMUM, HG_OP_SQRT, HG_OP_LOG, HG_OP_GREATER, HG_OP_EQUAL, HG_OP_WHERE,
    /* Sinks, which have no value: */
    HG_OP_STORE,
    HG_OP_STORE_ADD,
    HG_OP_REDUCE, /* over the whole space, or over the last axis if its stream varies */
    HG_OP_PRECONDITION, /* declines the run unless its argument is above zero */
    HG_OP_COUNT
} hg_operation;

/* The calls that later terms can be simplified by. */
typedef enum { HG_PLAIN_CALL, HG_EXACT_CAST, HG_LOGICAL_NOT } hg_call_kind;

typedef struct {
    const hg_kernel *kernel; /* of a call, a patch, or a reduction other than a real sum */
    union {
        struct {
            uint64_t bits[2];
            int64_t is_symbolic_zero; /* a derivative known to be zero, of either sign */
        } constant;
        struct {
            int64_t offset;   /* in bytes, from the stream's address */
            int64_t identity; /* of a reduction: 0, 1 or HG_NO_IDENTITY */
            int64_t adds;     /* whether a reduction adds its total to what is in memory */
        } access;             /* of a load, a store, a carry or a reduction */
        hg_indexed_axis axis; /* of an HG_OP_INDEX */
    };
    hg_node args[3];
    uint32_t stream; /* the memory that it reads or writes, or 0 */
    uint8_t operation, dtype, n_args, call_kind;
    /* The fields above are the key for hash-consing, and have no padding between them.
     * The two below are for loads, and may be 0: the term that has since been written to the
     * address, and the term that the next step of a loop finds there. */
    hg_node now, next;
} hg_term;

/* The points of the space from `first` up to `end`, along each axis. */
typedef struct {
    int64_t first[HG_SPACE_RANK], end[HG_SPACE_RANK];
} hg_box;

/* A strided walk through one block of memory. A load or a store names a stream, and an offset from
 * the stream's address at the current point. */
typedef struct {
    void *owner; /* the builder's name for the block, which hg_machine_link resolves */
    int64_t strides[HG_SPACE_RANK];
    hg_box box;          /* if it `has_box`, its addresses are valid only there */
    bool has_box;
    bool varies;         /* its address differs between points */
    bool is_carry;       /* a load from it gives what the previous step of the loop left there */
    bool is_overwritten; /* it is stored to and may also be loaded from, so stores come last */
    uint32_t next;       /* the next stream with the same owner, or 0 */
} hg_stream;

typedef struct {
    int64_t dims[HG_SPACE_RANK]; /* the iteration space, padded in front with ones */
    bool is_loop;     /* the points are a loop's steps, whose count and strides come at run time */
    bool may_reorder; /* a loop's sums and products need not be taken in the order of its steps */
    hg_node goes_on;  /* a bool carry that a run may be asked to stop by, once it is false; or 0 */
    int64_t reach;    /* the greatest distance, in C order, of two points that add to one address */
    bool failed;      /* memory ran out */
    hg_term *terms;
    hg_node *sinks;
    hg_node *table;     /* a hash table of the terms, in which 0 is an empty entry */
    hg_stream *streams; /* stream 0 is none */
    size_t n_terms, n_sinks, n_streams;
    size_t term_room, sink_room, stream_room, table_size;
    hg_loop loops[2][HG_OP_COUNT]; /* a cache for hg_loop_of, by precision and operation */
} hg_formula;

static inline int32_t hg_dtype_of(const hg_formula *f, hg_node x) { return f->terms[x].dtype; }

static inline bool hg_is_sink(const hg_term *term) { return term->operation >= HG_OP_STORE; }

static inline int64_t hg_count_points(const int64_t *dims)
{
    return dims[0] * dims[1] * dims[2] * dims[3];
}

/* Empties a formula that is zeroed or has been used, and keeps its memory. */
bool hg_formula_begin(hg_formula *f);
void hg_formula_free(hg_formula *f);
uint32_t hg_new_stream(hg_formula *f, hg_stream stream);
/* Returns the node of an equal term if there is one, and otherwise adds the term. */
hg_node hg_intern(hg_formula *f, const hg_term *term);
void hg_add_sink(hg_formula *f, const hg_term *term);
/* The inner loop that computes a term. */
hg_loop hg_loop_of(hg_formula *f, const hg_term *term);

hg_node hg_constant(hg_formula *f, int32_t dtype, const void *item);
hg_node hg_number(hg_formula *f, int32_t dtype, double value);
hg_node hg_symbolic_zero(hg_formula *f, int32_t dtype); /* a zero that sums may drop */
bool hg_is_number(const hg_formula *f, hg_node x, double value);
hg_node hg_load(hg_formula *f, uint32_t stream, int64_t offset, int32_t dtype);
/* Turns each load that has a `next` into an HG_OP_CARRY. No load may be built afterwards. */
void hg_close_carries(hg_formula *f);
/* Makes the run decline unless x > 0. */
void hg_require_positive(hg_formula *f, hg_node x);

/* Arithmetic on reals. Unused arguments are 0. */
hg_node hg_compute(hg_formula *f, hg_operation operation, hg_node x, hg_node y, hg_node z);
/* A call of an elementwise kernel, or the operation above that has this `name`. */
hg_node hg_call(hg_formula *f, const char *name, const hg_kernel *kernel, const hg_node *args);
/* A cast that loses nothing, so that casting back undoes it. */
hg_node hg_cast_exactly(hg_formula *f, hg_node x, int32_t dtype);
hg_node hg_index_offset(hg_formula *f, hg_node index_offset, hg_node index, hg_indexed_axis axis);
