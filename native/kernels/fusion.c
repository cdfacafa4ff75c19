/* Runs several elementwise ops of one shape, and reductions of all their elements, a block at a
 * time. Intermediate values live in registers of one block, which stay in the first-level cache. */
#include "kernels.h"

#include <stdatomic.h>
#include <string.h>

enum { REGISTER_BYTES = 4096, WORK_PER_TASK = 1 << 18 };

void hg_fusion_begin(hg_fusion *fusion) { fusion->n_values = fusion->n_steps = 0; }

int hg_fusion_find(const hg_fusion *fusion, const hg_tensor *tensor)
{
    for (int index = fusion->n_values - 1; index >= 0; index--)
        if (fusion->values[index].tensor == tensor)
            return index;
    return -1;
}

static bool is_one_value(const hg_tensor *t)
{
    for (int axis = 0; axis < t->ndim; axis++)
        if (t->dims[axis] != 1 && t->strides[axis] != 0)
            return false;
    return true;
}

intptr_t hg_flat_step(const hg_tensor *t, int64_t size)
{
    return t->size == size && hg_is_contiguous(t) ? hg_itemsize(t->dtype)
           : is_one_value(t)                      ? 0
                                                  : -1;
}

static int add_value(hg_fusion *fusion, const hg_tensor *tensor, hg_value_role role, intptr_t step)
{
    fusion->values[fusion->n_values] = (hg_fused_value){tensor, step, role, 0, fusion->n_steps};
    return fusion->n_values++;
}

static bool accepts(const hg_fusion *fusion, const hg_work *work, int64_t size)
{
    bool reduces_all = work->kind == HG_REDUCE && work->outputs[0]->size == 1;
    if ((work->kind != HG_ELEMENTWISE && !reduces_all) || size < HG_FUSED_FROM ||
        fusion->n_steps == HG_MAX_FUSED || (fusion->n_steps > 0 && size != fusion->size))
        return false;
    for (size_t i = 0; i < work->n_inputs; i++) {
        int index = hg_fusion_find(fusion, work->inputs[i]);
        if (index >= 0 ? fusion->values[index].role == HG_REDUCED
                       : hg_flat_step(work->inputs[i], size) < 0)
            return false;
    }
    return true;
}

bool hg_fusion_add(hg_fusion *fusion, const hg_work *work)
{
    bool reduces = work->kind == HG_REDUCE;
    const hg_tensor *out = work->outputs[0];
    int64_t size = reduces ? work->inputs[0]->size : out->size;
    if (!accepts(fusion, work, size))
        return false;
    hg_fused_step *step = &fusion->steps[fusion->n_steps];
    *step = (hg_fused_step){work->kernel, (int)work->n_inputs, reduces ? work->params[2] : 0, {0}};
    for (size_t i = 0; i < work->n_inputs; i++) {
        const hg_tensor *input = work->inputs[i];
        int index = hg_fusion_find(fusion, input);
        if (index < 0)
            index = add_value(fusion, input, HG_LOADED, hg_flat_step(input, size));
        fusion->values[index].last_step = fusion->n_steps;
        step->operands[i] = index;
    }
    step->operands[work->n_inputs] =
        add_value(fusion, out, reduces ? HG_REDUCED : HG_TEMPORARY, hg_itemsize(out->dtype));
    fusion->size = size;
    fusion->n_steps++;
    return true;
}

/* Gives each temporary a register and each reduction a row of partial results. */
void hg_fusion_finish(hg_fusion *fusion)
{
    int free_after[HG_MAX_FUSED], widest = sizeof(float);
    fusion->n_registers = fusion->n_reductions = 0;
    for (int s = 0; s < fusion->n_steps; s++) {
        hg_fused_value *out = &fusion->values[fusion->steps[s].operands[fusion->steps[s].n_inputs]];
        widest = out->step > widest ? (int)out->step : widest;
        if (out->role == HG_REDUCED)
            out->place = fusion->n_reductions++;
        if (out->role != HG_TEMPORARY)
            continue;
        for (out->place = 0; out->place < fusion->n_registers && free_after[out->place] >= s;)
            out->place++;
        fusion->n_registers += out->place == fusion->n_registers;
        free_after[out->place] = out->last_step;
    }
    fusion->block = REGISTER_BYTES / widest;
}

typedef struct {
    const hg_fusion *fusion;
    char *const *data;
    char *partials;
    int64_t n_blocks, blocks_per_task;
    _Atomic bool failed;
} job;

static char *partials_of(const job *run, const hg_fused_value *value)
{
    return run->partials + value->place * run->n_blocks * HG_MAX_ITEMSIZE;
}

static void reduce_range(const hg_fused_step *step, char *from, intptr_t stride, intptr_t count,
                         char *total)
{
    int32_t dtype = step->kernel->output_dtype;
    if (step->identity == HG_NO_IDENTITY)
        memcpy(total, from, hg_itemsize(dtype));
    else
        hg_store_double(total, dtype, (double)step->identity);
    step->kernel->loop((char *[]){total, from, total}, &count, (intptr_t[]){0, stride, 0},
                       step->kernel->data);
}

static void run_block(const job *run, int64_t block, char *registers)
{
    const hg_fusion *fusion = run->fusion;
    int64_t start = block * fusion->block;
    intptr_t count = fusion->size - start < fusion->block ? fusion->size - start : fusion->block;
    for (const hg_fused_step *step = fusion->steps; step < fusion->steps + fusion->n_steps;
         step++) {
        char *args[HG_MAX_OPERANDS];
        intptr_t strides[HG_MAX_OPERANDS];
        const hg_fused_value *value = NULL;
        for (int i = 0; i <= step->n_inputs; i++) {
            value = &fusion->values[step->operands[i]];
            strides[i] = value->step;
            args[i] = value->role == HG_TEMPORARY ? registers + value->place * REGISTER_BYTES
                      : value->role == HG_REDUCED
                          ? partials_of(run, value) + block * value->step
                          : run->data[step->operands[i]] + start * value->step;
        }
        if (value->role == HG_REDUCED)
            reduce_range(step, args[0], strides[0], count, args[1]);
        else
            hg_fast_loop(step->kernel)(args, &count, strides, step->kernel->data);
    }
}

static void run_task(void *context, int64_t task)
{
    job *run = context;
    char *registers = hg_scratch_new((size_t)run->fusion->n_registers * REGISTER_BYTES);
    if (!registers)
        run->failed = true;
    int64_t first = task * run->blocks_per_task, end = first + run->blocks_per_task;
    for (int64_t block = first; registers && block < end && block < run->n_blocks; block++)
        run_block(run, block, registers);
    hg_scratch_free(registers);
}

bool hg_fusion_run(const hg_fusion *fusion, char *const *data)
{
    job run = {fusion, data, .n_blocks = (fusion->size + fusion->block - 1) / fusion->block,
               .blocks_per_task = WORK_PER_TASK / (fusion->block * fusion->n_steps) + 1};
    if (!(run.partials = hg_scratch_new(fusion->n_reductions * run.n_blocks * HG_MAX_ITEMSIZE)))
        return false;
    hg_parallel((run.n_blocks + run.blocks_per_task - 1) / run.blocks_per_task, run_task, &run);
    for (int s = 0; s < fusion->n_steps && !run.failed; s++) {
        int index = fusion->steps[s].operands[fusion->steps[s].n_inputs];
        const hg_fused_value *out = &fusion->values[index];
        if (out->role == HG_REDUCED)
            reduce_range(&fusion->steps[s], partials_of(&run, out), out->step, run.n_blocks,
                         data[index]);
    }
    hg_scratch_free(run.partials);
    return !run.failed || hg_out_of_memory();
}
