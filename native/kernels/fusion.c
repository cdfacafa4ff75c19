/* Compiles several elementwise ops of one size, and reductions of all their elements, into one pass
 * over memory. Each intermediate value gets a register, which holds one block of elements. */
#include "kernels.h"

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
    if (t->size == size && hg_is_contiguous(t))
        return hg_itemsize(t->dtype);
    return is_one_value(t) ? 0 : -1;
}

static int add_value(hg_fusion *fusion, const hg_tensor *tensor, hg_value_role role, intptr_t step)
{
    fusion->values[fusion->n_values] = (hg_fused_value){
        .tensor = tensor, .step = step, .role = role, .last_step = fusion->n_steps};
    return fusion->n_values++;
}

/* A product is left in order: one block's may overflow where an earlier block has a zero. */
static bool reduces_by_blocks(const hg_work *work)
{
    if (work->kind != HG_REDUCE || work->outputs[0]->size != 1)
        return false;
    const int64_t identity = work->params[2];
    return identity != 1 || !hg_is_inexact(work->outputs[0]->dtype);
}

static bool accepts(const hg_fusion *fusion, const hg_work *work, int64_t size)
{
    if (work->kind != HG_ELEMENTWISE && !reduces_by_blocks(work))
        return false;
    const bool has_other_size = fusion->n_steps > 0 && size != fusion->size;
    if (size < HG_FUSED_FROM || has_other_size || fusion->n_steps == HG_MAX_FUSED)
        return false;
    for (size_t i = 0; i < work->n_inputs; i++) {
        int index = hg_fusion_find(fusion, work->inputs[i]);
        /* A total is known only after the pass. */
        if (index >= 0 && fusion->values[index].role == HG_REDUCED)
            return false;
        if (index < 0 && hg_flat_step(work->inputs[i], size) < 0)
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
    *step = (hg_fused_step){.kernel = work->kernel, .n_inputs = (int)work->n_inputs,
                            .identity = reduces ? work->params[2] : 0};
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

/* A product that only the next step reads, to add something to it, needs no pass of its own. */
static hg_loop loop_with_sum(const hg_fusion *fusion, int s, int later)
{
    const hg_fused_step *step = &fusion->steps[s], *sum = &fusion->steps[later];
    const hg_fused_value *product = &fusion->values[hg_fused_output(step)];
    const bool feeds_it = product->role == HG_TEMPORARY && product->last_step == later &&
                          sum->n_inputs == 2 && sum->operands[0] != sum->operands[1];
    return later == s + 1 && feeds_it ? hg_product_sum_loop(step->kernel, sum->kernel) : NULL;
}

/* The twin is computed early, so it must be a temporary: its memory might still be in use. */
static hg_loop loop_with_twin(const hg_fusion *fusion, int s, int later)
{
    const hg_fused_step *step = &fusion->steps[s], *twin = &fusion->steps[later];
    const bool fits = step->operands[0] == twin->operands[0] && !twin->is_partner &&
                      fusion->values[step->operands[0]].step != 0 &&
                      fusion->values[hg_fused_output(twin)].role == HG_TEMPORARY;
    return fits ? hg_twins_loop(step->kernel, twin->kernel) : NULL;
}

static void find_partner(hg_fusion *fusion, int s)
{
    hg_fused_step *step = &fusion->steps[s];
    for (int later = s + 1; later < fusion->n_steps && !step->joint_loop; later++) {
        step->joint_loop = step->n_inputs == 1 ? loop_with_twin(fusion, s, later)
                                               : loop_with_sum(fusion, s, later);
        step->partner = later;
    }
    if (step->joint_loop)
        fusion->steps[step->partner].is_partner = true;
}

/* Allocates the register of a temporary that step `s` writes. One that an input frees is best, as
 * it is in the cache already. `free_after` has the last step that reads each register. */
static void give_register(hg_fusion *fusion, hg_fused_value *out, int s, int *free_after)
{
    const hg_fused_step *step = &fusion->steps[s];
    out->slot = 0;
    while (out->slot < fusion->n_registers && free_after[out->slot] >= s)
        out->slot++;
    for (int i = 0; i < step->n_inputs; i++) {
        const hg_fused_value *input = &fusion->values[step->operands[i]];
        if (input->role == HG_TEMPORARY && input->last_step == s && input->step == out->step)
            out->slot = input->slot;
    }
    if (out->slot == fusion->n_registers)
        fusion->n_registers++;
    free_after[out->slot] = out->last_step;
}

/* Gives each temporary a register and each reduction a row of partial results. */
void hg_fusion_finish(hg_fusion *fusion)
{
    int free_after[HG_MAX_FUSED], widest = sizeof(float);
    fusion->n_registers = fusion->n_reductions = 0;
    for (int s = 0; s < fusion->n_steps; s++) {
        const hg_fused_step *step = &fusion->steps[s];
        hg_fused_value *out = &fusion->values[hg_fused_output(step)];
        const bool is_unary = step->n_inputs == 1;
        widest = out->step > widest ? (int)out->step : widest;
        if (!step->is_partner)
            find_partner(fusion, s);
        if (out->role == HG_REDUCED)
            out->slot = fusion->n_reductions++;
        /* The second of two twins is computed by the first, and gets its register then. */
        if (out->role == HG_TEMPORARY && !(is_unary && step->is_partner))
            give_register(fusion, out, s, free_after);
        if (is_unary && step->joint_loop) {
            const int twin = hg_fused_output(&fusion->steps[step->partner]);
            give_register(fusion, &fusion->values[twin], s, free_after);
        }
    }
    fusion->block = HG_REGISTER_BYTES / widest;
}
