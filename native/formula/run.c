/* Runs a machine: cuts its space into chunks, and shares the chunks among the threads as tasks. */
#include "instructions.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A task adds up its chunks' totals in turn, so accuracy limits it to few chunks. A chunk takes
 * several rows if they are shorter than SHORT_ROW. */
enum {
    WORK_PER_TASK = 1 << 15,
    WORK_TO_WAKE = 1 << 19,
    MOST_CHUNKS_PER_TASK = 128,
    SHORT_ROW = 48
};

typedef struct {
    hg_chunk_run start; /* the state after phase 0, which each task copies */
    int64_t dims[HG_SPACE_RANK], extents[HG_SPACE_RANK]; /* of the space, and of a chunk */
    int64_t counts[HG_SPACE_RANK];                       /* of the chunks along each axis */
    int64_t n_chunks, chunks_per_task, n_tasks;
    /* If neighbouring tasks add to the same memory, the even ones run first and then the odd. */
    int64_t n_rounds, round;
    bool is_brief; /* the work is too little to wake sleeping threads for */
    char *totals;  /* for each reduction, a row with the total of each task */
    hg_prefetched prefetched[HG_MOST_PREFETCHED];
    _Atomic hg_outcome outcome;
} job;

static void cut_into_chunks(job *whole)
{
    const hg_machine *machine = whole->start.machine;
    const int64_t lanes = machine->lanes;
    const int64_t pitch = machine->pitch ? machine->pitch : whole->dims[HG_COLUMNS];
    const bool spans_rows = (pitch < SHORT_ROW || machine->pitch) && pitch < lanes;
    whole->start.pitch = pitch;
    whole->n_chunks = 1;
    for (int axis = 0; axis < HG_SPACE_RANK; axis++) {
        int64_t extent = 1;
        if (axis == HG_COLUMNS)
            extent = lanes;
        else if (axis == HG_ROWS && spans_rows)
            extent = lanes / pitch;
        whole->extents[axis] = extent;
        whole->counts[axis] =
            whole->dims[axis] <= extent ? 1 : hg_ceil_div(whole->dims[axis], extent);
        whole->n_chunks *= whole->counts[axis];
    }
}

/* Returns the number of tasks, which does not depend on the number of threads. */
static int64_t cut_into_tasks(job *whole)
{
    const hg_machine *machine = whole->start.machine;
    const int64_t points = hg_count_points(whole->dims);
    const int64_t work = points * (int64_t)machine->n_instructions;
    const int64_t whole_tasks = work < WORK_PER_TASK ? 1 : work / WORK_PER_TASK;
    const int64_t wanted = work < WORK_TO_WAKE ? whole_tasks : 4 * work / WORK_TO_WAKE + 4;
    int64_t size = hg_min(hg_ceil_div(whole->n_chunks, wanted), MOST_CHUNKS_PER_TASK);
    /* A task must span the formula's `reach`. Of two neighbouring chunks, one has at least the mean
     * size. */
    const int64_t spanning_reach = 2 * hg_ceil_div(machine->reach, points / whole->n_chunks);
    size = hg_max(size, spanning_reach);
    if (machine->reduces_rows) /* so that one task has all of a row */
        size = hg_round_up(size, whole->counts[HG_COLUMNS]);
    whole->chunks_per_task = size;
    whole->n_rounds = machine->reach > 0 ? 2 : 1;
    whole->is_brief = work < WORK_TO_WAKE;
    return whole->n_tasks = hg_ceil_div(whole->n_chunks, size);
}

/* Lists the large arrays in which each chunk is followed by the next. Streams that overlap, such
 * as a stencil's neighbours, count as one. Smaller arrays and strided ones gain nothing. */
static void choose_prefetched(job *whole)
{
    enum { FEWEST_BYTES = 1 << 22, INSTRUCTIONS_PER_ARRAY = 2 };
    const hg_machine *machine = whole->start.machine;
    const int64_t n_instructions = (int64_t)machine->n_instructions;
    const int64_t rows = whole->extents[HG_ROWS], points = hg_count_points(whole->dims);
    const int64_t columns = hg_min(whole->extents[HG_COLUMNS], whole->dims[HG_COLUMNS]);
    int count = 0;
    for (int64_t i = 0; i < n_instructions && count < HG_MOST_PREFETCHED; i++) {
        const hg_vector_instruction *it = &machine->instructions[i];
        if (!it->strides || it->kind == HG_VECTOR_GATHER || it->kind == HG_VECTOR_PATCH)
            continue;
        const int64_t step = it->strides[HG_COLUMNS], down = it->strides[HG_ROWS];
        const int64_t row_bytes = whole->dims[HG_COLUMNS] * step;
        if (step != hg_itemsize(it->dtype) || points * step < FEWEST_BYTES ||
            (whole->dims[HG_ROWS] > 1 && (down < row_bytes || down > 2 * row_bytes)))
            continue;
        const char *data = whole->start.bases[it->base] + it->offset;
        const int64_t bytes = rows > 1 ? rows * down : columns * step;
        bool is_listed = false;
        for (int k = 0; k < count; k++)
            is_listed |= llabs((intptr_t)data - (intptr_t)whole->prefetched[k].data) < bytes;
        const int64_t share = hg_round_up(hg_ceil_div(bytes, n_instructions), HG_PREFETCHED_LINE);
        if (!is_listed)
            whole->prefetched[count++] = (hg_prefetched){data, it->strides, bytes, share};
    }
    whole->start.prefetched = whole->prefetched;
    whole->start.n_prefetched = n_instructions < INSTRUCTIONS_PER_ARRAY * count ? 0 : count;
}

static void open_workspace(hg_chunk_run *run, char *workspace)
{
    const hg_machine *machine = run->machine;
    run->registers = workspace;
    run->operands = (char **)(workspace + machine->scalar_bytes);
    for (int64_t operand = 0; operand < machine->n_operands; operand++)
        run->operands[operand] = workspace + machine->operand_offsets[operand];
}

static bool run_chunks(const job *whole, hg_chunk_run *run, int64_t first, int64_t count)
{
    /* Most runs start at 0, which saves the divisions. */
    memset(run->position, 0, sizeof run->position);
    for (int axis = HG_COLUMNS; first > 0; axis--) {
        run->position[axis] = first % whole->counts[axis] * whole->extents[axis];
        first /= whole->counts[axis];
    }
    for (run->is_first = true; count-- > 0; run->is_first = false) {
        run->rows = hg_min(whole->extents[HG_ROWS], whole->dims[HG_ROWS] - run->position[HG_ROWS]);
        run->columns =
            hg_min(whole->extents[HG_COLUMNS], whole->dims[HG_COLUMNS] - run->position[HG_COLUMNS]);
        run->count = (run->rows - 1) * run->pitch + run->columns;
        if (!hg_run_chunk(run))
            return false;
        for (int axis = HG_COLUMNS; axis >= 0; axis--) {
            if ((run->position[axis] += whole->extents[axis]) < whole->dims[axis])
                break;
            run->position[axis] = 0;
        }
    }
    return true;
}

#define EACH_REDUCTION(machine, it)                                                                \
    for (const hg_vector_instruction *it = (machine)->instructions;                                \
         (machine)->n_totals && it < (machine)->instructions + (machine)->n_instructions; it++)    \
        if (it->kind == HG_VECTOR_REDUCE)

static void run_task(void *context, int64_t index)
{
    job *whole = context;
    const int64_t task = index * whole->n_rounds + whole->round;
    const hg_machine *machine = whole->start.machine;
    if (whole->outcome != HG_RAN)
        return;
    char *workspace = hg_scratch_new(machine->workspace_bytes);
    if (!workspace) {
        atomic_compare_exchange_strong(&whole->outcome, &(hg_outcome){HG_RAN},
                                       HG_RAN_OUT_OF_MEMORY);
        return;
    }
    hg_chunk_run run = whole->start;
    open_workspace(&run, memcpy(workspace, whole->start.registers, machine->scalar_bytes));
    const int64_t first = task * whole->chunks_per_task;
    if (!run_chunks(whole, &run, first, hg_min(whole->chunks_per_task, whole->n_chunks - first)))
        whole->outcome = HG_DECLINED;
    char *row = whole->totals;
    EACH_REDUCTION(machine, it) {
        const int64_t item = hg_itemsize(it->dtype);
        memcpy(row + task * item, run.registers + it->as.total.reg, item);
        row += whole->n_tasks * HG_MAX_ITEMSIZE;
    }
    hg_scratch_free(workspace);
}

static hg_outcome run_tasks(job *whole)
{
    const hg_machine *machine = whole->start.machine;
    choose_prefetched(whole);
    char *row = whole->totals =
        hg_scratch_new(machine->n_totals * whole->n_tasks * HG_MAX_ITEMSIZE);
    if (!row)
        return HG_RAN_OUT_OF_MEMORY;
    for (whole->round = 0; whole->round < whole->n_rounds; whole->round++) {
        const int64_t n_tasks = hg_ceil_div(whole->n_tasks - whole->round, whole->n_rounds);
        if (whole->is_brief)
            hg_parallel_briefly(n_tasks, run_task, whole);
        else
            hg_parallel(n_tasks, run_task, whole);
    }
    EACH_REDUCTION(machine, it) {
        if (whole->outcome == HG_RAN)
            hg_fold(&it->as.total.how, whole->start.registers + it->as.total.reg, true, row,
                    hg_itemsize(it->dtype), whole->n_tasks);
        row += whole->n_tasks * HG_MAX_ITEMSIZE;
    }
    hg_scratch_free(whole->totals);
    if (whole->outcome == HG_RAN_OUT_OF_MEMORY)
        hg_out_of_memory();
    return whole->outcome;
}

static void store_totals(const hg_chunk_run *run)
{
    EACH_REDUCTION(run->machine, it) {
        char *total = run->registers + it->as.total.reg;
        char *memory = run->bases[it->base] + it->offset;
        if (it->as.total.adds)
            hg_fold(&it->as.total.how, memory, false, total, 0, 1);
        else
            memcpy(memory, total, hg_itemsize(it->dtype));
    }
}

/* `strides`, `n_steps` and `undo` are NULL unless the machine is a loop's. */
static hg_outcome run_all(const hg_machine *machine, char *const *bases, const int64_t *strides,
                          int64_t *n_steps, bool stops, hg_undo_log *undo, char *workspace)
{
    job whole;
    whole.start = (hg_chunk_run){
        .machine = machine, .bases = bases, .step_strides = strides, .undo = undo, .stops = stops};
    open_workspace(&whole.start, memcpy(workspace, machine->constants, machine->constant_bytes));
    if (!hg_run_scalars(&machine->prologue, &whole.start))
        return HG_DECLINED;
    if (machine->n_instructions == 0)
        return HG_RAN;
    memcpy(whole.dims, machine->dims, sizeof whole.dims);
    if (strides) {
        /* A run that may stop is one chunk. */
        whole.dims[HG_COLUMNS] = stops ? hg_min(*n_steps, machine->lanes) : *n_steps;
        hg_run_scalars(&machine->load_carries, &whole.start);
    }
    cut_into_chunks(&whole);
    atomic_init(&whole.outcome, HG_RAN);
    if (!strides && whole.n_chunks > 1 && cut_into_tasks(&whole) > 1) {
        const hg_outcome outcome = run_tasks(&whole);
        if (outcome != HG_RAN)
            return outcome;
    } else if (!run_chunks(&whole, &whole.start, 0, whole.n_chunks)) {
        return HG_DECLINED;
    }
    store_totals(&whole.start);
    if (strides)
        hg_run_scalars(&machine->store_carries, &whole.start);
    if (stops)
        *n_steps = whole.start.count;
    return HG_RAN;
}

hg_outcome hg_machine_run_steps(const hg_machine *machine, char *const *bases,
                                const int64_t *strides, int64_t *n_steps, bool stops,
                                char *workspace)
{
    hg_undo_log undo = {0};
    const size_t room = machine->n_scatters * (size_t)*n_steps;
    if (room > 0 && !(undo.entries = hg_scratch_new(room * sizeof *undo.entries)))
        return HG_RAN_OUT_OF_MEMORY;
    const hg_outcome outcome = run_all(machine, bases, strides, n_steps, stops, &undo, workspace);
    while (outcome != HG_RAN && undo.count > 0) {
        const hg_overwritten *old = &undo.entries[--undo.count];
        memcpy(old->address, &old->bits, old->item);
    }
    if (room > 0)
        hg_scratch_free(undo.entries);
    return outcome;
}

hg_outcome hg_machine_run(const hg_machine *machine, char *const *bases, char *workspace)
{
    if (machine->width == 1)
        return run_all(machine, bases, NULL, NULL, false, NULL, workspace);
    memcpy(workspace, machine->constants, machine->constant_bytes);
    return hg_run_short(machine, bases, workspace) ? HG_RAN : HG_DECLINED;
}
