/* The lazy graph: its nodes, and what the files of this folder share. A var is an array, which may
 * not be computed yet. An op computes vars from vars, and reads each input through an edge. A var's
 * history is the graph behind it, which a gradient needs. The host is the Python side.
 *
 * Unless a comment says otherwise, the functions declared here need the engine's lock. */
#pragma once

#include "../plan/executor.h"
#include "../plan/program.h"

typedef struct hg_var hg_var;
typedef struct hg_op hg_op;
typedef struct hg_edge hg_edge;

/* An escape: a moment when a var, or one computed from it, was converted to a plain value. */
typedef struct {
    uint64_t serial;        /* when it happened, or 0 if there is none */
    int32_t site;           /* the host's number for the user's line */
    bool may_log_this_loss; /* this very var escaped, in a way that may only log a loss */
} hg_escape;

/* A var has three lifetimes, which end separately:
 *   its node lasts while its `refs`, or that of another output of its op, is positive;
 *   its buffer lasts while `readers` is positive, unless it is evicted (see eviction.c);
 *   it is `tracked`, so worth a gradient, while a handle holds it or a tracked var feeds it.
 * A var that stops being tracked never starts again, so each edge is updated a bounded number of
 * times. */
struct hg_var {
    hg_tensor tensor;
    hg_buffer *buffer;
    hg_op *producer;        /* NULL for a leaf, and once the history is cut */
    hg_edge *tracked_edges; /* the list of edges along which a gradient could come back to it */
    hg_edge *pending_edges; /* for a large var: the list of edges from ops that have not run */
    hg_var *older, *newer;  /* all live vars, in the order of creation */
    hg_var *next_resident, **resident_link; /* in a list of vars that are not to be evicted yet */
    char *name;
    uint64_t serial;     /* its time of creation, on the counter that ops and escapes use too */
    uint64_t severed_at; /* the serial of the newest op upstream whose history was freed, or 0 */
    uint64_t severed_families, fed_families; /* the cuts upstream and downstream; see sever.c */
    uint64_t newest_source; /* the serial of the newest argument of a transform upstream, or 0 */
    hg_escape first_escape, second_escape; /* see escapes.c */
    uint64_t mark;         /* equals hg_engine.last_mark if the current traversal has visited it */
    int64_t slot;          /* scratch for the traversal that has marked it */
    uint32_t handles;      /* references that keep its value and history, and keep it tracked */
    uint32_t pins;         /* references that keep its value and history */
    uint32_t rule_pins;    /* pins for derivative rules, which allow eviction */
    uint32_t history_refs; /* references that keep only its history */
    uint32_t refs;         /* the sum of the four counts above and of the edges that read it */
    uint32_t readers;      /* handles, pins, and ops that need the value to run or in a rule */
    uint32_t pending_readers; /* the edges that read it from ops that have not run */
    uint32_t segment;         /* its segment (see eviction.c), or 0 unless its op is replayable */
    uint32_t anchors; /* the edges from replayable ops that keep its value, among `readers` */
    uint32_t replay_readers;  /* the other edges from replayable ops; they keep its op replayable */
    uint32_t depth;           /* the length of the chain of pending ops behind it, when built */
    _Atomic uint32_t flags;   /* as hg_flags returns them */
    bool tracked;
    bool in_backlog;  /* only pending ops, and no handle or pin, keep its buffer */
    bool stalled;     /* it is pending behind a failed op, so it runs only when asked for */
    bool is_given;    /* it was created as a leaf, and not cut from its history later */
    bool is_loss;     /* its gradient has been taken */
    bool is_noted;    /* the cache in factors.c or in snapshots.c may point to it */
    bool is_counted;  /* its bytes count against the memory budget */
    bool stays;       /* it is a checkpoint, and so is never evicted */
    bool shares_snapshot; /* its buffer is that of an equal leaf */
    int64_t layout[]; /* the tensor's dims and strides */
};

/* One input of an op. It is `tracked` while a gradient could flow back along it. */
struct hg_edge {
    hg_var *var;
    hg_op *op;
    hg_edge *previous, *next;                 /* in var->tracked_edges */
    hg_edge *previous_pending, *next_pending; /* in var->pending_edges */
    bool tracked;
    bool anchors; /* see `anchors` in hg_var */
};

typedef enum { HG_PENDING, HG_RUNNING, HG_DONE } hg_state;

struct hg_op {
    const hg_rule *rule;     /* its name, and what its derivatives read */
    const hg_kernel *kernel; /* its inner loop, or NULL */
    void *payload, *task;    /* the host's objects (see hg_host_op), or NULL for a built-in op */
    char *site;              /* the user's line that built it, or NULL */
    hg_edge *inputs;
    hg_var **outputs;
    int64_t *params;                    /* what hg_kind lists for its kind */
    hg_op *next_dirty, *next_straggler; /* in the lists of lifetime.c and stragglers.c */
    uint64_t serial, mark;              /* as in hg_var */
    uint64_t runner;                    /* the hg_thread_number of the thread that claimed it */
    uint32_t n_inputs, n_outputs, n_params;
    uint32_t n_differentiable;  /* gradients flow to this many leading inputs */
    uint32_t tracked_inputs[3]; /* the number of tracked edges in each hg_input_class */
    uint32_t live_outputs;      /* the outputs whose `refs` is positive */
    uint32_t holds;             /* the runs and lists that point to it, and so delay its freeing */
    uint8_t kind, state;        /* an hg_kind and an hg_state */
    uint8_t reads;              /* the HG_READS bits that are counted in its operands' `readers` */
    bool tracked;               /* some input edge is tracked */
    bool traced;                /* it belongs to a trace, which keeps its graph for a replay */
    bool watched;               /* it was built under HG_CHECK_FINITE */
    bool dirty;                 /* it waits for hg_settle */
    bool dismantled;            /* it has left the graph, and only `holds` keeps its memory */
};

typedef struct {
    pthread_cond_t progress;  /* signalled when an op finishes or is given up */
    uint32_t waiters;         /* the threads that wait on `progress` */
    uint32_t kernels_running; /* the kernels that run without the lock; a fork waits for them */
    uint32_t forks_waiting;   /* while positive, runs start no new op */
    int64_t pending_ops;      /* the ops that have not run, except for traced ones */
    int64_t backlog_bytes;    /* the total size of the vars that are `in_backlog` */
    uint64_t last_serial, last_mark;
    hg_var *oldest, *newest; /* the ends of the list of all live vars */
} hg_engine_state;

extern hg_engine_state hg_engine;

static inline hg_var *hg_var_of(hg_handle handle) { return (hg_var *)handle; }
/* Rules tell inputs apart as the first, the second and the rest. */
static inline int hg_input_class(size_t index) { return index < 2 ? (int)index : 2; }

/* Whether the output of an op of this kind may be a view of its input. */
static inline bool hg_may_share_memory(hg_kind kind)
{
    return kind == HG_VIEW || kind == HG_RESHAPE || kind == HG_ALIAS;
}

/* Flags change under the lock, and are atomic only so that hg_flags can do without it. */
static inline bool hg_has(const hg_var *var, uint32_t flag) { return var->flags & flag; }

static inline bool hg_is_evictable(const hg_var *var)
{
    return var->segment && !var->stays && !var->resident_link;
}

/* The readers that need the var's value now. The rules that read an evictable var do not. */
static inline uint32_t hg_present_readers(const hg_var *var)
{
    return hg_is_evictable(var) ? var->handles + var->pins + var->pending_readers + var->anchors
                                : var->readers;
}

static inline bool hg_is_evicted(const hg_var *var)
{
    return var->segment && !var->buffer && hg_has(var, HG_COMPUTED);
}

static inline size_t hg_var_bytes(int32_t ndim)
{
    return sizeof(hg_var) + 2 * (size_t)ndim * sizeof(int64_t);
}

static inline size_t hg_op_bytes(size_t n_inputs, size_t n_outputs, size_t n_params)
{
    return sizeof(hg_op) + n_inputs * sizeof(hg_edge) + n_outputs * sizeof(hg_var *) +
           n_params * sizeof(int64_t);
}

static inline void hg_free_var_node(hg_var *var)
{
    hg_slab_free(var, hg_var_bytes(var->tensor.ndim));
}

static inline void hg_free_op_node(hg_op *op)
{
    hg_slab_free(op, hg_op_bytes(op->n_inputs, op->n_outputs, op->n_params));
}

/* state.c. Unlike a pthread_t, a thread's number is never used again, even after a fork. */
uint64_t hg_thread_number(void);
bool hg_was_left_by_fork(uint64_t thread);

/* Between hg_suspend_modes and hg_restore_modes, a thread builds plain ops with a history, whatever
 * its modes are, and outside any recording. Neither function needs the lock. */
typedef struct {
    hg_override modes;
    uint64_t recording;
} hg_saved_modes;

hg_saved_modes hg_suspend_modes(void);
void hg_restore_modes(hg_saved_modes outer);

/* payloads.c: the host's objects that ops own. */
bool hg_reserve_payloads(size_t count);
void hg_retire_payload(void **payload);
bool hg_has_payloads(void);
void hg_shrink_payloads(void);

/* lifetime.c: reference counts. Call hg_settle after a series of changes. */
uint64_t hg_new_serial(void);
void hg_var_enlist(hg_var *var);
/* What this thread builds from now on is placed before `var`, with the serials after `serial`,
 * which must have been set aside. NULL ends that. It needs no lock. */
void hg_build_before(hg_var *var, uint64_t serial);
/* Turns a finished op of one input, whose rule reads nothing, into an alias of another var. */
void hg_make_alias(hg_op *op, const hg_rule *identity, hg_var *input);
void hg_op_connect(hg_op *op);
hg_handle hg_hold(hg_var *var);
/* Like hg_hold, for a var that may have lost all its handles. */
hg_handle hg_hold_again(hg_var *var);
hg_handle hg_hold_pin(hg_var *var);
void hg_drop_pin(hg_var *var);
hg_handle hg_hold_rule_pin(hg_var *var);
void hg_drop_rule_pin(hg_var *var);
hg_handle hg_hold_history(hg_var *var);
void hg_drop_history(hg_var *var);
void hg_drop_handle(hg_var *var);
void hg_drop_buffer(hg_var *var);
void hg_review_value(hg_var *var); /* after a change to what keeps its buffer */
void hg_op_complete(hg_op *op);
void hg_op_reopen(hg_op *op); /* makes a finished op pending again */
void hg_op_unschedule(hg_op *op);
void hg_op_untrack(hg_op *op);
uint8_t hg_rule_reads(const hg_op *op);
void hg_settle(void);

/* nodes.c. A type is a shape and a dtype. */
typedef struct {
    int32_t dtype;
    int32_t ndim;
    const int64_t *dims;
} hg_type;

/* All that is needed to build an op. The fields mean the same as in hg_op. */
typedef struct {
    hg_kind kind;
    const hg_rule *rule;
    const hg_kernel *kernel;
    void *payload, *task;
    const hg_handle *inputs;
    size_t n_inputs, n_differentiable;
    const hg_type *outputs;
    size_t n_outputs;
    const int64_t *params;
    size_t n_params;
    bool traced;
} hg_blueprint;

bool hg_check_rank(const char *name, int32_t ndim); /* it needs no lock */
bool hg_join_op(const hg_blueprint *blueprint, hg_handle *outputs);
/* A leaf of one element, which no gradient is taken by. */
hg_handle hg_join_constant(hg_type type, const void *item);
/* The hg_add functions take the lock themselves. */
bool hg_add_op(const hg_blueprint *blueprint, hg_handle *outputs);
/* Adds an op that never runs, as its output has this value already. `*back_pointer` points to the
 * op while it is in the graph. The op's only param must be `back_pointer`. */
hg_handle hg_add_finished_op(const hg_blueprint *blueprint, const void *value,
                             hg_op **back_pointer);
hg_handle hg_add_leaf(hg_type type, hg_loan *loan);
hg_handle hg_add_view_of(const hg_tensor *layout, hg_buffer *buffer);
hg_handle hg_add_op_with_scalar(hg_blueprint *blueprint, hg_handle *operands, size_t position,
                                int32_t dtype, double value);

/* eviction.c */
void hg_plan_eviction(hg_op *op); /* for a new op that is tracked */
bool hg_may_need_replay(const hg_var *var);
void hg_end_replay(hg_op *op);
/* Makes an evicted var pending again. True if it is in another segment than the last revived var,
 * in which case it is time for a run. */
bool hg_revive(hg_var *var);
void hg_stop_counting(hg_var *var);
void hg_forget_eviction(hg_var *var);
/* Histories are near the limit if they would exceed it once their ops have run, and past it if they
 * do already. */
bool hg_is_near_limit(void);
bool hg_is_past_limit(void);
/* For memory outside the graph; negative when it is freed. */
void hg_count_kept_bytes(int64_t bytes);
bool hg_refuse_memory(void); /* records the error HG_PAST_LIMIT, and returns false */

/* factors.c and snapshots.c */
void hg_forget_factor(const hg_var *var);
void hg_forget_snapshot(const hg_var *var);

/* templates.c */
void hg_forget_templates(void);

/* collect.c: finds the ops that some roots depend on, oldest first. */
typedef struct {
    hg_op **ops;
    size_t count, capacity;
} hg_op_list;

typedef enum { HG_PENDING_EDGES, HG_TRACKED_EDGES, HG_TRACED_EDGES } hg_edge_filter;

bool hg_collect(const hg_handle *roots, size_t n_roots, hg_edge_filter filter,
                uint64_t oldest_serial, hg_op_list *found);

/* subgraph.c: drops from `path` the ops that depend on no source, unless it `keeps_all`. */
void hg_keep_active(hg_op_list *path, const hg_handle *sources, size_t n_sources,
                    hg_edge_filter filter, bool keeps_all);

/* sever.c */
bool hg_check_history(const hg_handle *roots, size_t n_roots, const hg_handle *sources,
                      size_t n_sources);
void hg_leave_families(hg_var *var);

/* stragglers.c: pending ops that no run has asked for, and that alone keep a large buffer.
 * hg_lists_reader says whether an edge belongs in its var's `pending_edges`. */
static inline bool hg_lists_reader(const hg_edge *edge)
{
    return hg_bytes(&edge->var->tensor) >= HG_LARGE_BYTES && !edge->op->traced;
}

void hg_list_reader(hg_edge *edge);
void hg_unlist_reader(hg_edge *edge);
void hg_note_stragglers(hg_var *var);
/* Whether a straggler will be all that keeps the var, once the scheduled ops have read it. */
bool hg_awaits_straggler(const hg_var *var);
bool hg_has_stragglers(void);
/* Takes a straggler off the list, and returns its output; NULL if there is none. */
hg_var *hg_take_straggler(void);
/* A built-in op that `var` depends on and whose inputs are computed, or NULL. */
hg_op *hg_ready_op_towards(const hg_var *var);

/* execute.c: hg_execute runs without the lock, and fails if a callback op's kernel declines. */
bool hg_allocate(hg_var *var);
size_t hg_count_overwritable(const hg_op *op); /* how many leading inputs it could overwrite */
bool hg_prepare_outputs(hg_op *op, bool may_overwrite_inputs);
bool hg_needs_kernel(const hg_op *op);
hg_work hg_work_of(const hg_op *op, const hg_tensor **operands);
bool hg_execute(const hg_op *op);
/* Whether the op touches so few elements that releasing the lock would cost more than its
 * kernel. */
bool hg_is_tiny(const hg_op *op);
/* Runs a tiny op under the lock. False if it is a write that has to copy its base. */
bool hg_execute_tiny(const hg_op *op);

/* run.c. Between hg_leave_for_kernel and hg_return_from_kernel, a thread computes without the
 * lock. */
void hg_leave_for_kernel(void);
void hg_return_from_kernel(void);
void hg_claim(hg_op *op);
void hg_unclaim(hg_op *op); /* makes the op pending again, and drops what it has computed */
/* Gives the run of a called body the addresses of its inputs and outputs. */
void hg_run_bind(hg_run *run, char *const *inputs, char *const *outputs);

/* recording.c: copies ops into a program. It drops the `ops` that the roots do not need, and leaves
 * the index of each var's variable in its `slot`. */
hg_program *hg_program_of(hg_op_list *ops, const hg_handle *roots, size_t n_roots,
                          const hg_handle *inputs, size_t n_inputs);

/* window.c: a window is some neighbouring ops of a run's schedule that are planned together. */
enum { HG_MOST_IN_WINDOW = 256, HG_MOST_LOOKED_AT = 2 * HG_MOST_IN_WINDOW };

typedef struct {
    hg_op *ops[HG_MOST_IN_WINDOW];
    hg_op *early[HG_MOST_LOOKED_AT]; /* small ops and views among them, which must run first */
    size_t n_ops, n_early;
    size_t n_kernels; /* the ops that are not views */
    int64_t n_elements; /* the sum of the ops' sizes */
    size_t end;       /* the position in the schedule after its last op */
} hg_window;

/* Without `takes_linalg`, factorisations and their users stay out of the window. */
bool hg_may_open_window(const hg_op *op, bool takes_linalg);
/* Chooses a window that starts at schedule[0] and has at most `most_ops`. */
void hg_choose_window(hg_op *const *schedule, size_t count, size_t most_ops, bool takes_linalg,
                      hg_window *window);

/* fuse.c: runs a window that has no early ops. Unless the outcome is HG_FUSED, its ops stay
 * pending. */
typedef enum {
    HG_FUSED,
    HG_NOT_FUSED,      /* nothing is gained, or some op needs to raise or to call the host */
    HG_TOO_LONG,       /* it would hold too much memory, or keep Ctrl-C waiting */
    HG_STORES_FACTORS, /* its linear algebra is faster unfused */
    HG_FUSION_FAILED   /* memory ran out */
} hg_fusion_outcome;

hg_fusion_outcome hg_fuse(const hg_window *window);
