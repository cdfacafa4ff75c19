/* The engine's public interface. cffi reads this file too, so it holds plain declarations only.
 *
 * The "host" is the Python side, and a "var" is an array in the graph, which may not be computed
 * yet. A "serial" is a time of creation, on one counter for vars and ops.
 *
 * Any thread may call any function. The engine never calls the host: work that only the host can do
 * comes back from hg_run_resume as a request. A function that fails returns 0 or NULL, and
 * hg_error_code and hg_error_message then say why. */
#ifndef HATCHGRAD_H
#define HATCHGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Values ---- */

enum { HG_MAX_RANK = 32, HG_MAX_KERNEL_INPUTS = 3, HG_MAX_NATIVE_OPERANDS = 16 };

/* Below this size, keeping or copying a whole buffer costs no more than the bookkeeping would. */
enum { HG_LARGE_BYTES = 4096 };

typedef enum {
    HG_BOOL,
    HG_INT8, HG_INT16, HG_INT32, HG_INT64,
    HG_UINT8, HG_UINT16, HG_UINT32, HG_UINT64,
    HG_FLOAT16, HG_FLOAT32, HG_FLOAT64,
    HG_COMPLEX64, HG_COMPLEX128,
    HG_DTYPE_COUNT
} hg_dtype;

/* A counted reference to a var. Every function that returns one passes ownership to the caller. */
typedef uintptr_t hg_handle;
typedef struct hg_buffer hg_buffer;

typedef struct {
    char *data;
    int64_t *dims;
    int64_t *strides; /* in bytes */
    int64_t size;
    int32_t ndim;
    int32_t dtype;
} hg_tensor;

/* A value lent to the host. It holds a reference to `buffer`. */
typedef struct {
    hg_tensor tensor;
    hg_buffer *buffer;
} hg_loan;

/* A "spec" is a packed type: the dtype, the rank, then that many sizes. */

/* ---- Errors, modes and counters ---- */

typedef enum {
    HG_OK, HG_BAD_VALUE, HG_BAD_TYPE, HG_BAD_INDEX, HG_BAD_STATE, HG_NO_MEMORY,
    HG_PAST_LIMIT /* see hg_set_memory_limit */
} hg_error;

hg_error hg_error_code(void);
const char *hg_error_message(void);

/* Mode bits. Under HG_HOOKED, a run shows the host each op that it has computed. */
enum { HG_NO_GRAD = 1, HG_EAGER = 2, HG_CHECK_FINITE = 4, HG_HOOKED = 8 };
/* Ops note the line that built them, and plans time their steps. */
enum { HG_PROFILED = 16 };
/* For tests: the plans that are made meanwhile run each op by itself. */
enum { HG_UNOPTIMISED = 32 };
/* The engine only stores the remaining bits for the host. These say that its tracer follows the
 * running code, and that the running code is a custom op's body. */
enum { HG_FOLLOWING = 64, HG_IN_CALLBACK = 128 };
/* Tracebacks show all frames; a journal is being kept. */
enum { HG_FULL_TRACEBACK = 256, HG_JOURNALING = 512 };
/* Derivatives go unchecked; this is an extra run of a derivative's check. */
enum { HG_UNCHECKED = 1024, HG_EXTRA_RUN = 2048 };
/* Small ops go on a tape; no tape may be started; no function is compiled automatically. */
enum { HG_TAPING = 4096, HG_NO_TAPE = 8192, HG_NO_AUTO_COMPILE = 16384 };
/* The journal is kept only to undo the call, so it may ignore most reads. */
enum { HG_ONLY_UNDOING = 32768 };

/* Counters that kernels raise when they meet what may be a special point of a derivative. They are
 * shared by all threads, and never reset. The counter HG_NOT_FINITE counts the products of the
 * chain rule that are not finite, and HG_DIAGONAL the diagonal matrices that have been taken for
 * Hermitian. The host gives out the others. */
enum { HG_NOT_FINITE = 0, HG_DIAGONAL = 3, HG_ALARM_COUNT = 4096 };
int64_t *hg_alarm_counts(void);

/* The mode bits in `mask` are overridden by those of `bits`. */
typedef struct {
    uint32_t mask;
    uint32_t bits;
} hg_override;

uint32_t hg_mode(void);
void hg_set_default_mode(uint32_t mask, uint32_t bits);
hg_override hg_thread_override(void);
void hg_set_thread_override(uint32_t mask, uint32_t bits);

typedef struct {
    int64_t handles;
    int64_t vars;
    int64_t ops;
    int64_t active_bytes;
    int64_t cached_bytes;
    int64_t peak_bytes;
    /* The remaining counters only grow. They tell the host how much work a call has been. */
    int64_t built_ops;
    int64_t built_bytes;
    int64_t planned_ops;
} hg_stats;

hg_stats hg_get_stats(void);
/* The budget is the bytes that histories may keep before the engine evicts values. It is the
 * thread's own budget, or the default if the thread's is 0. Past the limit, an op with a history
 * cannot be built. */
int64_t hg_memory_budget(void);
int64_t hg_thread_budget(void);
void hg_set_thread_budget(int64_t bytes);
void hg_set_default_budget(int64_t bytes);
void hg_set_memory_limit(int64_t bytes);
void hg_empty_cache(void);
int32_t hg_thread_count(void);
void hg_set_thread_count(int32_t count);
void hg_limit_default_threads(int32_t count); /* 0 for no limit */
typedef enum { HG_PORTABLE, HG_AVX2, HG_AVX512, HG_NEON } hg_instructions;
hg_instructions hg_instruction_set(void);
void hg_free(void *block);

/* Pooled memory for the host's temporaries. It counts in `active_bytes` until it is freed. */
void *hg_scratch_new(size_t bytes);
size_t hg_scratch_capacity(void *scratch);
void hg_scratch_free(void *scratch);
/* Copies between tensors of one shape, casting if need be. It is tiled, for transposes. */
void hg_copy(const hg_tensor *from, const hg_tensor *to);

/* One line of text per live var. Free it with hg_free. */
char *hg_describe_graph(void);
/* The graph that the roots depend on, in Graphviz's language. Free it with hg_free. */
char *hg_draw_graph(const hg_handle *roots, size_t n_roots);

/* ---- Rules and kernels: made once, never freed ---- */

/* An inner loop. It has NumPy's calling convention, so that NumPy's own can be borrowed. */
typedef void (*hg_loop)(char **args, const intptr_t *dims, const intptr_t *steps, void *data);

/* An inner loop for inputs of certain dtypes, with the `data` that it is called with. */
typedef struct {
    hg_loop loop;
    void *data;
    int32_t n_inputs;
    int32_t input_dtypes[HG_MAX_KERNEL_INPUTS];
    int32_t output_dtype;
    hg_loop vector_loop;  /* NULL, or one of the engine's own for large, fused and planned work */
    hg_loop strided_loop; /* NULL, or one of the engine's own that gives the same bits as `loop` */
} hg_kernel;

/* The values that a derivative reads. Inputs are told apart as the first, second and rest. */
enum { HG_READS_FIRST = 1, HG_READS_SECOND = 2, HG_READS_REST = 4, HG_READS_OUTPUTS = 8 };

/* What the engine knows of one operation. The host has its derivatives, by `host_id`. */
typedef struct {
    const char *name;
    int32_t host_id;
    /* What the derivative with respect to the first, the second and any later input reads. */
    uint8_t reads[3];
    /* If this is false, the host must write every floating output, at least in part. */
    bool outputs_start_as_zeros;
    /* The op's result may vary for equal inputs, so a recording must not fold it. */
    bool is_impure;
    /* The ops of this rule that name a native kernel have no effects, and their inputs, params and
     * output type decide their result. So a plan may merge and reorder them. */
    bool has_pure_kernels;
    /* A host op that the engine runs, and whose params are an hg_loop_form. */
    bool is_loop;
    /* `is_of_tape` says that the op stands for part of a tape (see tape.h). `on_tape` is the rule's
     * number on tapes: 0 before hg_learn_partials, and -1 if tapes cannot record the op. */
    bool is_of_tape;
    int32_t on_tape;
    /* Kernels for inputs that all have one dtype, which hg_unary and hg_binary pick from. */
    const hg_kernel *by_dtype[HG_DTYPE_COUNT];
} hg_rule;

hg_rule *hg_rule_new(const char *name, int32_t host_id);
const hg_kernel *hg_kernel_new(const char *name, uintptr_t loop, uintptr_t data, int32_t n_inputs,
                               const int32_t *dtypes);
/* The address of one of the engine's own loops, or 0. */
uintptr_t hg_own_loop(const char *name, int32_t dtype);

/* ---- Building the graph: these check shapes and compute nothing ---- */

/* A computed var whose contiguous memory the caller fills through `loan` before any other use. */
hg_handle hg_leaf(const int64_t *spec, hg_loan *loan);
hg_handle hg_scalar(int32_t dtype, double value);
/* A snapshot is a large, filled leaf that copies one of the host's arrays. hg_share_snapshot
 * returns a new leaf with the buffer of a recently noted snapshot that equals `t`, or 0. */
hg_handle hg_share_snapshot(const hg_tensor *t);
void hg_note_snapshot(hg_handle leaf);

/* Forms of hg_elementwise that pick the kernel from `rule->by_dtype`. They return 0 if `rule` has
 * no kernel for the operands' dtype. */
hg_handle hg_unary(const hg_rule *rule, hg_handle x);
hg_handle hg_binary(const hg_rule *rule, hg_handle x, hg_handle y);
hg_handle hg_binary_scalar(const hg_rule *rule, hg_handle x, double y);
hg_handle hg_scalar_binary(const hg_rule *rule, double x, hg_handle y);

hg_handle hg_elementwise(const hg_rule *rule, const hg_kernel *kernel, const hg_handle *inputs);
/* A contiguous copy in the given dtype. */
hg_handle hg_cast(const hg_rule *rule, hg_handle x, int32_t dtype);

/* Reduces the axes whose bits are set. `identity` is 0, 1 or, for max and min, HG_NO_IDENTITY. */
enum { HG_NO_IDENTITY = 2 };
hg_handle hg_reduce(const hg_rule *rule, const hg_kernel *kernel, hg_handle x, uint32_t axes,
                    bool keepdims, int32_t identity);

/* Both operands have two axes or more. `kernel` has the signature (n,k),(k,m)->(n,m).
 * `zeros_win` names the operands in which a zero makes a term zero, even against inf or NaN. */
enum { HG_LEFT = 1, HG_RIGHT = 2 };
hg_handle hg_matmul(const hg_rule *rule, const hg_kernel *kernel, hg_handle a, hg_handle b,
                    uint32_t zeros_win);

/* A "map" picks a view of x. It has three numbers for each axis of x: (view axis, start, step), so
 * that x's index is start + step * the view's index. A view axis of -1 fixes the index at start.
 * View axes that the map does not name are broadcast. */
hg_handle hg_view(const hg_rule *rule, hg_handle x, int32_t ndim, const int64_t *dims,
                  const int64_t *map);
/* One size may be -1. Copies only if the strides allow no view. */
hg_handle hg_reshape(const hg_rule *rule, hg_handle x, int32_t ndim, const int64_t *dims);

/* Finds the strides of `view`, which has its sizes. False if a reshape of `base` has to copy. */
bool hg_try_reshape(const hg_tensor *base, hg_tensor *view);

/* Returns inputs[0] with each later input, a "piece", stored in a view of it. `maps` has one map
 * for each piece. With a kernel, a piece is combined with what is there instead. */
hg_handle hg_write(const hg_rule *rule, const hg_kernel *kernel, const hg_handle *inputs,
                   size_t n_inputs, const int64_t *maps);

/* A "pattern" picks blocks of a base. It has the block's rank; a map that gives the block; and for
 * each index, the axis of the base that it shifts the block along (or -1) and a window. A window of
 * 0 is a plain index; another is how far a slice reaches. Indices are int64, and are checked when
 * the op runs. `dims` is the shape that the indices broadcast to, then the block's shape. */
hg_handle hg_gather(const hg_rule *rule, const hg_handle *base_and_indices, size_t n_inputs,
                    int32_t ndim, const int64_t *dims, const int64_t *pattern);
/* The inputs are the base, the blocks and the indices. With a kernel the blocks are added;
 * otherwise they are stored, and where an index repeats, the last block stays. */
hg_handle hg_scatter(const hg_rule *rule, const hg_kernel *add, const hg_handle *inputs,
                     size_t n_inputs, const int64_t *pattern);

/* HG_DETACH: no gradient flows back. HG_TRACE: the result and all that is built on it are traced,
 * which keeps their whole graph for a replay. */
enum { HG_DETACH = 1, HG_TRACE = 2 };
hg_handle hg_identity(const hg_rule *rule, hg_handle x, uint32_t options);

/* Native code that may do a host op's work. It declines by returning false, for any input that it
 * does not cover or that needs an error or a warning, and the host is then called as usual. Its
 * outputs are contiguous and not initialised. */
typedef bool (*hg_native_kernel)(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                                 const int64_t *params);

/* An op that the host defines: a callback, a loop, or an alias with a derivative of its own. */
typedef struct {
    const hg_rule *rule;
    void *payload; /* the host's object that is kept while the op has a history */
    void *task;    /* the host's object that is kept until the op has run; may be NULL */
    const hg_handle *inputs;
    size_t n_inputs;
    size_t n_differentiable; /* gradients flow to this many leading inputs */
    size_t n_outputs;
    /* One spec per output: the host computes them. If NULL, the outputs are the last inputs. */
    const int64_t *const *specs;
    /* Optional: the address of an hg_native_kernel, then its params; or for a loop, its form. */
    const int64_t *params;
    size_t n_params;
} hg_host_op;

/* On success the engine owns payload and task until hg_take_dead returns them. */
bool hg_build_host_op(const hg_host_op *request, hg_handle *outputs);
size_t hg_take_dead(void **payloads, size_t most);
bool hg_has_hosts(void); /* whether the engine owns any payload or task */

/* ---- Handles ---- */

hg_handle hg_retain(hg_handle x);
void hg_release(hg_handle x);
/* A pin keeps the value and the history, but does not itself make x worth differentiating for. */
hg_handle hg_pin(hg_handle x);
void hg_unpin(hg_handle x);
/* A pin for a derivative's rule. It lets the value be evicted until the rule uses it. */
hg_handle hg_pin_for_rule(hg_handle x);
void hg_unpin_for_rule(hg_handle x);
/* A history reference keeps the history, but not the value. */
hg_handle hg_remember(hg_handle x);
void hg_forget(hg_handle x);

/* The shape and dtype, which never change. */
const hg_tensor *hg_type_of(hg_handle x);

enum {
    HG_COMPUTED = 1,
    HG_STOPPED = 2,
    HG_TRACED = 4,
    HG_RUN_NOW = 8,   /* built in eager mode */
    HG_OVERDUE = 16,  /* built on too much pending work: run it, and keep any error for the read */
    HG_WATCHED = 32,  /* built under HG_CHECK_FINITE or HG_PROFILED */
    HG_TAINTED = 64,  /* the host's own mark, which passes to all that is built on the var */
    HG_EXPORTED = 128 /* its value was exported from a tape */
};
uint32_t hg_flags(hg_handle x);
/* Sets or clears HG_TRACED or HG_TAINTED on a var that nothing has used yet. */
void hg_set_flag(hg_handle x, uint32_t flag, bool on);
void hg_stop_grad(hg_handle x);

/* A var's name, and its "site": the user's line that built it. hg_get_name returns a copy, or
 * NULL. */
bool hg_set_name(hg_handle x, const char *name);
char *hg_get_name(hg_handle x);
bool hg_set_site(hg_handle x, const char *site);

/* Notes the LU factors and the pivots of x. hg_find_factors finds them while their values last. */
void hg_note_factors(hg_handle x, const hg_handle *factors);
bool hg_find_factors(hg_handle x, hg_handle *factors);

/* Lends the value of x. False if x has none. The loan's dims and strides live as long as x. */
bool hg_borrow(hg_handle x, hg_loan *loan);
void hg_return_buffer(hg_buffer *buffer);
void hg_return_buffers(hg_buffer *const *buffers, size_t count);

/* ---- Running ---- */

typedef struct hg_run hg_run;

typedef enum {
    HG_FINISHED,
    HG_FAILED,
    HG_PAUSED,    /* a chance to handle signals */
    HG_CALL,      /* fill the outputs of the request */
    HG_UNWRITTEN, /* the call left output `unwritten` untouched: close the run */
    HG_OBSERVE    /* the request was computed in a mode that watches ops */
} hg_status;

/* The op for which a run has returned to the host. */
typedef struct {
    const hg_rule *rule;
    void *payload;
    void *task;
    const char *site;
    size_t n_inputs;
    size_t n_outputs;
    size_t unwritten;
    bool watched;
    double seconds; /* the time that an observed op took */
    size_t depth;   /* the number of loops that the op is in */
    /* In the run of a plan: the index, among the program's hosts, of the op or of the outermost
     * loop around it. */
    size_t host;
} hg_request;

/* A loop around a request: the loop op's payload, and the index of its current row. */
typedef struct {
    void *payload;
    int64_t step;
} hg_level;

hg_run *hg_run_open(const hg_handle *roots, size_t n_roots);
hg_status hg_run_resume(hg_run *run, hg_request *request);
/* Like hg_run_resume, but it pauses rather than wait or do more than a little work. So a host can
 * call it without releasing a lock of its own. */
hg_status hg_run_resume_briefly(hg_run *run, hg_request *request);
/* Lends every input, then every output, of the current request. */
void hg_run_borrow(hg_run *run, hg_loan *loans);
/* Lists the loops that the current request is in, the outermost first. */
void hg_run_levels(const hg_run *run, hg_level *levels);
/* Closing a run that has not finished leaves the rest pending, to be tried again. */
void hg_run_close(hg_run *run);

/* ---- Subgraphs: the ops between some sources and some roots, in the order they were built ---- */

/* HG_FOLLOW_RECORDING takes every traced op of this thread's recording, whatever the sources. */
typedef enum { HG_FOLLOW_GRADIENTS, HG_FOLLOW_TRACES, HG_FOLLOW_RECORDING } hg_follow;

typedef struct {
    const hg_rule *rule;
    void *payload;
    void *task;
    char *site;
    size_t n_inputs;
    size_t n_outputs;
    size_t n_params;
    size_t n_differentiable;
    const int64_t *slots;  /* the inputs, then the outputs, as indices into the subgraph's vars */
    const int64_t *active; /* per input: whether it depends on a source */
    const int64_t *params;
    int32_t kind; /* an hg_kind, which only the engine uses */
    bool is_selection; /* a view that repeats none of its base's elements */
    bool is_transpose; /* a view that transposes a whole matrix */
} hg_step;

typedef struct {
    size_t n_steps;
    hg_step *steps;
    size_t n_vars;
    hg_handle *vars;
    bool *are_pins;  /* per var: whether a rule reads it; if not, only its history is kept */
    bool holds_vars; /* until hg_subgraph_let_go */
    int64_t *ends;   /* the slots of the roots, then the sources; -1 where no path joins them */
} hg_subgraph;

/* The subgraph leaves out the ops from before the serial `since`. */
hg_subgraph *hg_subgraph_new(const hg_handle *roots, size_t n_roots, const hg_handle *sources,
                             size_t n_sources, hg_follow follow, uint64_t since);
/* Drops the subgraph's references to its vars, once the host has taken references of its own. */
void hg_subgraph_let_go(hg_subgraph *subgraph);
void hg_subgraph_free(hg_subgraph *subgraph);
/* Frees the history between sources and roots. A later subgraph that would need it fails. */
bool hg_sever(const hg_handle *roots, size_t n_roots, const hg_handle *sources, size_t n_sources);
/* Returns pins on the tracked vars from before the serial `since` that the roots depend on through
 * later ops alone. Free the list with hg_free. */
hg_handle *hg_captures(const hg_handle *roots, size_t n_roots, uint64_t since, size_t *count);

/* A template is what a native op's reverse rule built for one step, to be built again for steps of
 * the same types. A step's "terms" are what it adds to the cotangent of each input, or 0 for
 * nothing. */
enum { HG_MAX_TEMPLATE_INPUTS = 8 };
/* Gives HG_FINISHED and the terms, HG_FAILED, or HG_CALL if the host has to apply the rule. */
hg_status hg_pull_by_template(const hg_subgraph *subgraph, const hg_step *step, hg_handle cotangent,
                              hg_handle *terms);
/* Keeps the ops behind `terms`, built after the serial `since`, if they can make a template. */
bool hg_learn_template(const hg_subgraph *subgraph, const hg_step *step, hg_handle cotangent,
                       const hg_handle *terms, uint64_t since);

/* A source is the argument of a transform. hg_newest_source returns the serial of the newest source
 * upstream of x, or 0. */
void hg_mark_source(hg_handle x);
uint64_t hg_newest_source(hg_handle x);

/* ---- Escapes: values that left the graph, and so may be missing from a gradient ---- */

/* `site` is the host's number for the line. An escape that `may_be_logging` is forgiven if x is
 * declared a loss, before or afterwards. */
void hg_note_escape(hg_handle x, int32_t site, bool may_be_logging);
void hg_declare_loss(hg_handle x);
/* The site where a value that depends on `source` escaped before `root` was built, or -1. */
int32_t hg_escape_before(hg_handle source, hg_handle root);

/* ---- Programs: recorded ops, copied out of the graph ---- */

/* While a thread records, every op that it builds on a var from before the recording is traced.
 * A recording is named by its start, a serial from hg_next_serial; 0 is none. */
uint64_t hg_next_serial(void);
uint64_t hg_serial_of(hg_handle x);
uint64_t hg_recording(void);
void hg_set_recording(uint64_t start);

typedef struct hg_program hg_program;
typedef struct hg_plan hg_plan;

/* The host's objects for one op of a program. A program's "hosts" are all of these. */
typedef struct {
    void *payload, *task;
} hg_host;

/* Copies the ops of this thread's recording between the inputs and the roots. Any other var that
 * these ops read becomes a constant, and must be computed. */
hg_program *hg_program_new(const hg_handle *roots, size_t n_roots, const hg_handle *inputs,
                           size_t n_inputs);
/* Visits, in their order, the payloads and tasks that the host must keep alive for the program. */
void hg_visit_hosts(const hg_program *program, void (*visit)(hg_host, void *), void *context);
size_t hg_program_outputs(const hg_program *program);
int64_t hg_program_bytes(const hg_program *program); /* including its constants */
/* Writes words that tell this program from any other, and returns their number. `words` may be
 * NULL. Constants and hosts count by their addresses, so the words hold only while the program is
 * alive. */
size_t hg_program_structure(const hg_program *program, int64_t *words);
/* Builds the program's ops in the graph. The engine then owns one more reference to each of the
 * first `n_built` hosts. */
bool hg_program_build(const hg_program *program, const hg_handle *inputs, size_t n_inputs,
                      hg_handle *outputs, size_t *n_built);
void hg_program_free(hg_program *program);

/* The program must outlive the plan. A loop's body may overwrite its carries, which are inputs from
 * `first_carry` on, and which its first outputs replace. */
typedef enum { HG_WHOLE_RUN, HG_CALLED_BODY, HG_FORWARD_BODY, HG_BACKWARD_BODY } hg_plan_role;
hg_plan *hg_plan_new(const hg_program *program, hg_plan_role role, size_t first_carry,
                     size_t n_carries);
/* The plans of a form; see tape.h. */
typedef enum { HG_VALUE_BODY, HG_PULL_BODY, HG_PUSH_BODY } hg_form_part;
size_t hg_plan_outputs(const hg_plan *plan);
int64_t hg_plan_bytes(const hg_plan *plan); /* the memory that it holds between runs */
void hg_plan_free(hg_plan *plan);

typedef struct {
    const char *name, *site;
    double seconds;
    int64_t calls, bytes, peak_bytes;
} hg_timing_of_op;

/* The totals of one op, if the plan was made and run under HG_PROFILED. False past the last. */
bool hg_plan_timing(const hg_plan *plan, size_t index, hg_timing_of_op *timing);

/* Opens a run of a plan that is no loop's body. It takes over the loans, even if it fails. The
 * memory of a loan without a buffer must outlive the run. */
hg_run *hg_run_open_plan(const hg_plan *plan, const hg_loan *inputs, size_t n_inputs);
bool hg_run_results(hg_run *run, hg_handle *outputs);

/* A loop takes constants, initial carries and stacks of rows, and gives the last carries and stacks
 * of new rows. Its forward body does the same for one row.
 *
 * A gradient takes those inputs, then initial cotangents and stacks of cotangent rows; it gives the
 * last cotangents and stacks of new rows. Its forward body gives residuals in place of rows. The
 * backward body goes through the steps in reverse, takes constants, cotangents, rows, cotangent
 * rows and residuals, and gives cotangents and new rows. */
typedef struct {
    const hg_plan *forward, *backward; /* `backward` is NULL but for a gradient */
    /* Optional, for a gradient. `original` is the body of the loop that is differentiated, and
     * `saving_residuals` gives that body's outputs and then the residuals. With these, a plan that
     * has both the loop and its gradient goes forward only once. */
    const hg_plan *original, *saving_residuals;
    int64_t n_constants, n_carries, n_rows, n_cotangents;
    int64_t length;      /* -1 goes on while the first carry, a bool, is true */
    int64_t reverse;     /* whether rows are taken from the last to the first */
    int64_t checkpoints; /* unless 0, the carries are the residuals, and only so many are kept */
} hg_loop_form;

/* ---- For tests ---- */

/* Fails the allocation that comes after `count` more; -1 fails none. Returns the count before. */
int64_t hg_fail_allocation_after(int64_t count);
/* Fills freed buffers with NaN, so that a use after free shows in the results. */
void hg_poison_freed_buffers(bool poison);

/* ---- Census: who keeps which payload alive, for a host with a cycle collector ---- */

typedef struct {
    void *payload;
    void *task;
    size_t first_parent;
    size_t n_parents;
    int64_t unlisted; /* references from outside the graph, other than the listed handles */
} hg_owner;

typedef struct {
    size_t n_owners;
    hg_owner *owners; /* the ops that have a payload or descend from one */
    size_t *parents;
} hg_census;

/* Sets owner_of[i] to the owner that handles[i] keeps alive, or to -1. */
hg_census *hg_census_new(const hg_handle *handles, size_t n_handles, int64_t *owner_of);
void hg_census_free(hg_census *census);

/* An hg_native_kernel for signed integers. params: the address of the unsigned hg_kernel */
bool hg_integer_power(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);

/* ---- Native kernels along an axis, which take the inputs of their ops ---- */

/* The accumulations that have loops of their own. */
enum {
    HG_RUNNING_SUM, HG_RUNNING_PRODUCT, HG_RUNNING_MAXIMUM, HG_RUNNING_MINIMUM, HG_RUNNING_OTHER
};
/* params: the address of the ufunc's hg_kernel, an HG_RUNNING code, the axis, whether to go
 * backwards */
bool hg_accumulate(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
/* A linear recurrence. params: the axis, whether to go backwards, whether a coefficient of zero
 * wins over inf and NaN */
bool hg_recur(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
/* params: the address of NumPy's argmax or argmin (for hg_sort_positions: argsort) of one line */
bool hg_find_extremes(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
bool hg_sort_positions(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
/* params: whether a key goes to the right of equal entries */
bool hg_search_sorted(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
bool hg_interpolate(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
/* params: the number of stacked axes, whether to skip zero weights, two widths for each axis */
bool hg_correlate(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
/* params: whether there is an initial state */
bool hg_filter(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);
bool hg_solve_tridiagonal(const hg_tensor *const *, const hg_tensor *const *, const int64_t *);

/* ---- Stacks of small matrices ---- */

/* The bits of a kernel's options. */
enum {
    HG_ADJOINT = 1,
    HG_LOWER = 2,
    HG_UNIT = 4,
    HG_WIDENED = 8,
    HG_FULL = 16,
    HG_PREFER_FIRST = 32,
    HG_ANY_SIGNS = 64,      /* nothing shows the signs of its vectors */
    HG_LAPACKS_SIGNS = 128, /* its vectors must have LAPACK's signs, and not those of jt.linalg */
    HG_BY_SCIPY = 256,      /* a driver of scipy.linalg computes it, by default evr or gesdd */
    HG_BY_GESVD = 512,      /* that driver is gesvd */
    HG_VALUES_ONLY = 1024   /* an svd whose only output is the singular values */
};
/* Limits on the order of a matrix. Beyond HG_ALWAYS_*, the kernels may want LAPACK. Beyond
 * HG_MOST_*, a block with one matrix in each SIMD lane would outgrow the cache. */
enum {
    HG_ALWAYS_IN_LANES = 16,
    HG_ALWAYS_COMPLEX_IN_LANES = 8,
    HG_MOST_IN_LANES = 96,
    HG_MOST_COMPLEX_IN_LANES = 64
};

/* The address of the hg_native_kernel for the forward or the vjp of every op that has such kernels.
 * Its options are the op's number, then the option bits above. */
uintptr_t hg_small_native_kernel(bool is_gradient);
/* An op's number, or -1 if it has no kernels. */
int32_t hg_small_op_named(const char *name);

/* Routines that the host lends to the kernels, which decline work that needs a missing one.
 * Those up to HG_BDSDC have Fortran's convention with 32-bit integers, and for each dtype HG_BDSDC
 * must be lent last. The others are inner loops of NumPy's, in double precision. */
typedef enum {
    HG_EVR, HG_GESDD, HG_GESVD, HG_STEDC, HG_BDSDC,
    HG_EIGH_LOWER, HG_EIGH_UPPER, HG_SVD_THIN, HG_SVD_FULL, HG_SVD_VALUES,
    HG_QR_REFLECTORS, HG_QR_BASIS,
    HG_ROUTINE_COUNT
} hg_routine;
enum { HG_LEAST_REDUCED = 100 }; /* the least order at which HG_STEDC and HG_BDSDC are called */
void hg_lend_routine(hg_routine routine, int32_t dtype, uintptr_t address);
typedef enum { HG_NUMPYS_BLAS, HG_SCIPYS_BLAS, HG_NO_BLAS } hg_blas;
/* Lends the addresses of a BLAS's `int get(void)` and `void set(int)` for its number of threads. */
void hg_lend_blas_threads(hg_blas blas, uintptr_t get, uintptr_t set);

/* ---- Fourier transforms ---- */

/* An hg_native_kernel. Its params are the axis, counted from the back, and the later arguments of
 * hg_fourier_transform in fft/fft.h, with the doubles as their bits. */
bool hg_fft_kernel(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                   const int64_t *params);
void hg_forget_fft_plans(void);

#endif
