/* Runs a kernel over a stack of matrices with any strides: cuts it into blocks (see block.h), and
 * shares those among the threads. */
#include "libraries.h"

#include <stdatomic.h>

enum { ELEMENTS_PER_TASK = 1 << 17, SCRATCH_ON_THE_STACK = 1 << 15 };

typedef struct {
    const hg_stack_job *job;
    int64_t length, members_per_task;
    int n_axes;
    struct stack_axis {
        int64_t size;
        int64_t steps[HG_MAX_SLOTS];
    } axes[HG_MAX_RANK]; /* the innermost first */
    atomic_bool declined;
} walk;

/* Points all lanes at the first member, and returns its number of elements. */
static int64_t describe_members(const hg_tensor *t, int rank, hg_members *members)
{
    members->present = t != NULL;
    if (!t)
        return 0;
    members->dtype = t->dtype;
    members->rows = rank > 1 ? t->dims[t->ndim - 2] : 1;
    members->down = rank > 1 ? t->strides[t->ndim - 2] : 0;
    members->columns = rank > 0 ? t->dims[t->ndim - 1] : 1;
    members->across = rank > 0 ? t->strides[t->ndim - 1] : 0;
    for (int lane = 0; lane < HG_MAX_LANES; lane++)
        members->at[lane] = (uintptr_t)t->data;
    return members->rows * members->columns;
}

/* Adds the stack axis that lies `depth` axes out, merged with the one within if strides allow. */
static bool add_axis(walk *w, int depth, int64_t size)
{
    const hg_stack_job *job = w->job;
    struct stack_axis *axis = &w->axes[w->n_axes];
    bool merges = w->n_axes > 0;
    for (int slot = 0; slot < job->n_slots; slot++) {
        const hg_tensor *t = job->tensors[slot];
        int own = t ? t->ndim - job->ranks[slot] - depth : -1;
        bool repeats = own < 0 || t->dims[own] == 1;
        if (!repeats && t->dims[own] != size)
            return false;
        axis->steps[slot] = repeats ? 0 : t->strides[own];
        merges = merges && axis->steps[slot] == axis[-1].steps[slot] * axis[-1].size;
    }
    axis->size = size;
    w->length *= size;
    if (merges)
        axis[-1].size *= size;
    else if (size > 1)
        w->n_axes++;
    return true;
}

/* Points the lanes at the members from `first` on. Returns how many members follow `first` along
 * the innermost axis, itself included. */
static int64_t seek(const walk *w, int64_t first, hg_block *block)
{
    const hg_stack_job *job = w->job;
    int64_t index[HG_MAX_RANK], offsets[HG_MAX_SLOTS] = {0};
    for (int axis = 0; axis < w->n_axes; first /= w->axes[axis++].size) {
        index[axis] = first % w->axes[axis].size;
        for (int slot = 0; slot < job->n_slots; slot++)
            offsets[slot] += index[axis] * w->axes[axis].steps[slot];
    }
    const int64_t left_in_row = w->axes[0].size - index[0];
    for (int lane = 0; lane < job->lanes; lane++) {
        for (int slot = 0; slot < job->n_slots; slot++)
            block->slots[slot].at[lane] = job->block.slots[slot].at[0] + offsets[slot];
        /* Counts on as an odometer does, except that spare lanes repeat the last member. */
        bool carries = lane + 1 < block->count;
        for (int axis = 0; carries; axis++) {
            carries = index[axis] + 1 == w->axes[axis].size;
            const int64_t move = carries ? -index[axis] : 1;
            index[axis] += move;
            for (int slot = 0; slot < job->n_slots; slot++)
                offsets[slot] += move * w->axes[axis].steps[slot];
        }
    }
    return left_in_row;
}

static void advance(const walk *w, hg_block *block)
{
    const int lanes = w->job->lanes, n_slots = w->job->n_slots;
    for (int slot = 0; slot < n_slots; slot++) {
        const uintptr_t step = (uintptr_t)(lanes * w->axes[0].steps[slot]);
        uintptr_t *at = block->slots[slot].at;
        /* Loops of constant length compile to a few vector additions. */
        for (int lane = 0; lane < 4; lane++)
            at[lane] += step;
        for (int lane = 4; lanes > 4 && lane < HG_MAX_LANES; lane++)
            at[lane] += step;
    }
}

static void run_task(void *context, int64_t task)
{
    walk *w = context;
    const int lanes = w->job->lanes;
    _Alignas(64) char on_stack[SCRATCH_ON_THE_STACK];
    const int64_t bytes = w->job->scratch_bytes;
    char *scratch = bytes <= SCRATCH_ON_THE_STACK ? on_stack : hg_scratch_new((size_t)bytes);
    if (!scratch)
        w->declined = true;
    hg_block block = w->job->block;
    int64_t first = task * w->members_per_task, end = first + w->members_per_task, left_in_row = 0;
    end = hg_min(end, w->length);
    for (; first < end && !w->declined; first += lanes, left_in_row -= lanes) {
        block.count = end - first < lanes ? (int)(end - first) : lanes;
        if (left_in_row >= lanes)
            advance(w, &block);
        else if (w->n_axes > 0)
            left_in_row = seek(w, first, &block);
        const hg_block_kernel fallback = w->job->fallback;
        if (!w->job->kernel(&block, scratch) && !(fallback && fallback(&block, scratch)))
            w->declined = true;
    }
    if (scratch != on_stack)
        hg_scratch_free(scratch);
}

static void run_tasks(walk *w)
{
    const int64_t n_tasks = hg_ceil_div(w->length, w->members_per_task);
    /* A BLAS that does all the work on a single member keeps its threads, and so rounds just as it
     * does for NumPy or SciPy. Otherwise its threads would only compete for the cores. */
    const bool does_all = w->job->blas == HG_NUMPYS_BLAS || w->job->block.options & HG_BY_SCIPY;
    const bool limits_blas = w->job->blas != HG_NO_BLAS && !(does_all && w->length == 1);
    if (!limits_blas || hg_limit_blas(w->job->blas)) {
        hg_parallel(n_tasks, run_task, w);
    } else { /* a BLAS that we do not know has the threads to itself */
        w->members_per_task = w->length;
        run_task(w, 0);
    }
    if (limits_blas)
        hg_release_blas();
}

bool hg_walk_stack(hg_stack_job *job)
{
    const hg_tensor *leader = job->tensors[job->leader];
    const int n_stack_axes = leader->ndim - job->ranks[job->leader];
    int64_t elements = 0;
    for (int slot = 0; slot < job->n_slots; slot++) {
        const hg_tensor *t = job->tensors[slot];
        if (t && (t->size == 0 || t->ndim - job->ranks[slot] > n_stack_axes))
            return false;
        elements += describe_members(t, job->ranks[slot], &job->block.slots[slot]);
    }
    walk w;
    w.job = job;
    w.length = 1;
    w.n_axes = 0;
    for (int depth = 1; depth <= n_stack_axes; depth++) {
        if (!add_axis(&w, depth, leader->dims[n_stack_axes - depth]))
            return false;
    }
    int64_t blocks_per_task = ELEMENTS_PER_TASK / (elements * job->effort * job->lanes) + 1;
    w.members_per_task = job->shares_members ? w.length : blocks_per_task * job->lanes;
    atomic_init(&w.declined, false);
    run_tasks(&w);
    return !w.declined;
}
