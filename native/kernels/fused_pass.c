/* Runs a fusion (see fusion.c) one block of elements at a time, so that its registers stay in the
 * first-level cache. */
#include "kernels.h"

#include <stdatomic.h>
#include <string.h>

enum { WORK_PER_TASK = 1 << 18, CACHE_LINE = 64 };

typedef struct {
    const hg_fusion *fusion;
    char *const *data;
    char *partials; /* for each reduction, a row with the total of each block */
    int64_t n_blocks, blocks_per_task;
    _Atomic bool failed;
} job;

static char *partials_of(const job *run, const hg_fused_value *value)
{
    return run->partials + value->slot * run->n_blocks * HG_MAX_ITEMSIZE;
}

static void reduce_range(const hg_fused_step *step, char *from, intptr_t stride, intptr_t count,
                         char *total)
{
    const int32_t dtype = step->kernel->output_dtype;
    const intptr_t item = hg_itemsize(dtype);
    const hg_vector_kernels *own = hg_vector_kernels_for(dtype);
    if (step->identity == HG_NO_IDENTITY)
        memcpy(total, from, item);
    else
        hg_store_double(total, dtype, (double)step->identity);
    if (own && step->identity == 0 && stride == item)
        own->add_row_sums((char *[]){total, from}, &(intptr_t){1}, (intptr_t[]){0, 0}, &count);
    else
        step->kernel->loop((char *[]){total, from, total}, &count, (intptr_t[]){0, stride, 0},
                           step->kernel->data);
}

/* What a task does for one step, or two, of each block. Operand i of block b lies at
 * first[i] + b * per_block[i]. */
typedef struct {
    const hg_fused_step *step;
    hg_loop loop; /* NULL for a reduction */
    char *first[HG_MAX_OPERANDS];
    intptr_t per_block[HG_MAX_OPERANDS], strides[HG_MAX_OPERANDS];
} call;

static void bind(call *c, int position, const job *run, int index, char *registers)
{
    const hg_fused_value *value = &run->fusion->values[index];
    c->strides[position] = value->step;
    if (value->role == HG_TEMPORARY) {
        c->first[position] = registers + value->slot * HG_REGISTER_BYTES;
    } else if (value->role == HG_REDUCED) {
        c->first[position] = partials_of(run, value);
        c->per_block[position] = value->step;
    } else {
        c->first[position] = run->data[index];
        c->per_block[position] = value->step * run->fusion->block;
    }
}

static int list_calls(const job *run, char *registers, call *calls)
{
    const hg_fusion *fusion = run->fusion;
    call *c = calls;
    for (int s = 0; s < fusion->n_steps; s++) {
        const hg_fused_step *step = &fusion->steps[s];
        if (step->is_partner)
            continue;
        const int out = hg_fused_output(step);
        const hg_loop loop = step->joint_loop ? step->joint_loop : hg_fast_loop(step->kernel);
        /* Unused operands point somewhere too, so that a block can advance all of them. */
        *c = (call){.step = step, .loop = fusion->values[out].role == HG_REDUCED ? NULL : loop,
                    .first = {registers, registers, registers, registers}};
        const hg_fused_step *partner = &fusion->steps[step->partner];
        for (int i = 0; i < step->n_inputs; i++)
            bind(c, i, run, step->operands[i], registers);
        if (step->joint_loop && step->n_inputs == 2) {
            /* In place of the product comes what is added to it. */
            const int addend = partner->operands[partner->operands[0] == out ? 1 : 0];
            bind(c, step->n_inputs, run, addend, registers);
        } else {
            bind(c, step->n_inputs, run, out, registers);
        }
        if (step->joint_loop)
            bind(c, step->n_inputs + 1, run, hg_fused_output(partner), registers);
        c++;
    }
    return (int)(c - calls);
}

/* Prefetching. Only a few steps touch each array in memory, and they would stall on it while the
 * others leave the bus idle. So every step prefetches a share of the next block. */
enum { MOST_STREAMS = 4, PREFETCH_FROM = 1 << 16 /* elements */ };
typedef struct {
    int count;
    struct stream {
        const char *data;
        intptr_t block_bytes, share;
    } each[MOST_STREAMS];
} streams;

static streams list_streams(const job *run, int n_calls)
{
    const hg_fusion *fusion = run->fusion;
    streams found = {0};
    for (int index = 0; index < fusion->n_values && found.count < MOST_STREAMS; index++) {
        const hg_fused_value *value = &fusion->values[index];
        const intptr_t bytes = value->step * fusion->block;
        if ((value->role != HG_LOADED && value->role != HG_STORED) || bytes == 0)
            continue;
        const intptr_t lines_per_call = (bytes / CACHE_LINE + n_calls - 1) / n_calls;
        found.each[found.count++] = (struct stream){
            .data = run->data[index], .block_bytes = bytes, .share = lines_per_call * CACHE_LINE};
    }
    if (fusion->size < PREFETCH_FROM || n_calls < 2 * found.count)
        found.count = 0;
    return found;
}

static inline __attribute__((always_inline)) void prefetch_share(const streams *memory,
                                                                 int64_t block, int position)
{
    for (const struct stream *s = memory->each; s < memory->each + memory->count; s++) {
        const intptr_t end = (position + 1) * s->share;
        for (intptr_t at = end - s->share; at < end && at < s->block_bytes; at += CACHE_LINE)
            __builtin_prefetch(s->data + block * s->block_bytes + at);
    }
}

static void run_blocks(const job *run, int64_t first, int64_t end, char *registers)
{
    const hg_fusion *fusion = run->fusion;
    call calls[HG_MAX_FUSED];
    const int n_calls = list_calls(run, registers, calls);
    const streams memory = list_streams(run, n_calls);
    for (int64_t block = first; block < end; block++) {
        const int64_t left = fusion->size - block * fusion->block;
        const intptr_t count = hg_min(left, fusion->block);
        for (int position = 0; position < n_calls; position++) {
            const call *c = &calls[position];
            char *args[HG_MAX_OPERANDS];
            for (int i = 0; i < HG_MAX_OPERANDS; i++)
                args[i] = c->first[i] + block * c->per_block[i];
            if (left >= 2 * fusion->block)
                prefetch_share(&memory, block + 1, position);
            if (c->loop)
                c->loop(args, &count, c->strides, c->step->kernel->data);
            else
                reduce_range(c->step, args[0], c->strides[0], count, args[1]);
        }
    }
}

static void run_task(void *context, int64_t task)
{
    job *run = context;
    char *registers = hg_scratch_new((size_t)run->fusion->n_registers * HG_REGISTER_BYTES);
    const int64_t first = task * run->blocks_per_task, end = first + run->blocks_per_task;
    if (registers)
        run_blocks(run, first, end < run->n_blocks ? end : run->n_blocks, registers);
    else
        run->failed = true;
    hg_scratch_free(registers);
}

bool hg_fusion_run(const hg_fusion *fusion, char *const *data)
{
    job run = {.fusion = fusion,
               .data = data,
               .n_blocks = hg_ceil_div(fusion->size, fusion->block),
               .blocks_per_task = WORK_PER_TASK / (fusion->block * fusion->n_steps) + 1};
    if (!(run.partials = hg_scratch_new(fusion->n_reductions * run.n_blocks * HG_MAX_ITEMSIZE)))
        return false;
    hg_parallel(hg_ceil_div(run.n_blocks, run.blocks_per_task), run_task, &run);
    for (int s = 0; s < fusion->n_steps && !run.failed; s++) {
        int index = hg_fused_output(&fusion->steps[s]);
        const hg_fused_value *out = &fusion->values[index];
        if (out->role == HG_REDUCED)
            reduce_range(&fusion->steps[s], partials_of(&run, out), out->step, run.n_blocks,
                         data[index]);
    }
    hg_scratch_free(run.partials);
    /* An error belongs to the thread that met it, so this one has to be told. */
    return run.failed ? hg_out_of_memory() : true;
}
