/* Picks elementwise ops and full reductions from a run's schedule that can be fused into one pass
 * over memory. kernels/fusion.c compiles that pass. */
#include "graph.h"

/* The most ops to skip. Looking further would compute results long before they are used. */
enum { MAX_SKIPPED = 3 };

typedef enum { NOT_READY, READY, IN_FUSION } readiness;

static readiness inputs_of(const hg_op *op, const hg_fusion *fusion)
{
    readiness found = READY;
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        const hg_var *input = op->inputs[i].var;
        if (hg_has(input, HG_COMPUTED))
            continue;
        if (hg_fusion_find(fusion, &input->tensor) < 0)
            return NOT_READY;
        found = IN_FUSION;
    }
    return found;
}

static bool outlives_run(const hg_var *var)
{
    return hg_present_readers(var) > var->pending_readers;
}

static bool try_to_add(hg_fused_ops *fused, hg_op *op, readiness inputs)
{
    if (op->n_outputs > 1 || op->n_inputs == 0 || op->n_inputs > HG_MAX_KERNEL_INPUTS ||
        op->watched)
        return false;
    const hg_tensor *operands[HG_MAX_OPERANDS];
    hg_work work = hg_work_of(op, operands);
    /* In a fused pass, an alias is a copy between registers. That must not store a value twice. */
    if (op->kind == HG_ALIAS && inputs == IN_FUSION &&
        !(outlives_run(op->outputs[0]) && outlives_run(op->inputs[op->n_inputs - 1].var))) {
        int32_t dtype = work.outputs[0]->dtype;
        work = (hg_work){.kind = HG_ELEMENTWISE, .kernel = hg_cast_kernel(dtype, dtype),
                         .inputs = &operands[op->n_inputs - 1], .n_inputs = 1,
                         .outputs = work.outputs};
    }
    if (!hg_fusion_add(&fused->fusion, &work))
        return false;
    fused->ops[fused->fusion.n_steps - 1] = op;
    return true;
}

static bool is_cheap(const hg_op *op)
{
    return op->kind == HG_VIEW || op->kind == HG_ALIAS ||
           (op->kind != HG_CALLBACK && op->kind != HG_LOOP && !hg_is_large(op));
}

bool hg_is_large(const hg_op *op)
{
    return op->outputs[0]->tensor.size >= HG_FUSED_FROM ||
           (op->n_inputs > 0 && op->inputs[0].var->tensor.size >= HG_FUSED_FROM);
}

hg_op *hg_choose_fused(hg_op *const *schedule, size_t count, hg_fused_ops *fused)
{
    hg_fusion_begin(&fused->fusion);
    if (!try_to_add(fused, schedule[0], READY))
        return schedule[0];
    for (size_t next = 1, skipped = 0; next < count && skipped <= MAX_SKIPPED; next++) {
        hg_op *op = schedule[next];
        readiness inputs = op->state == HG_PENDING ? inputs_of(op, &fused->fusion) : NOT_READY;
        if (op->state == HG_DONE || (inputs != NOT_READY && try_to_add(fused, op, inputs)))
            continue;
        if (inputs == READY && is_cheap(op))
            return op; /* once it has run, the pass may take more ops */
        skipped++;
    }
    /* Alone, an elementwise op does better by overwriting its input. */
    return fused->fusion.n_steps == 1 && schedule[0]->kind == HG_ELEMENTWISE ? schedule[0] : NULL;
}

static bool is_read_after(const hg_fused_ops *fused, const hg_var *var)
{
    uint32_t readers = hg_present_readers(var);
    for (int s = 0; s < fused->fusion.n_steps; s++) {
        const hg_op *op = fused->ops[s];
        for (uint32_t i = 0; i < op->n_inputs; i++)
            readers -= op->inputs[i].var == var &&
                       (hg_is_evictable(var) || !(hg_rule_reads(op) >> hg_input_class(i) & 1));
    }
    return readers > 0;
}

bool hg_prepare_fused(hg_fused_ops *fused)
{
    hg_fusion *fusion = &fused->fusion;
    for (int s = 0; s < fusion->n_steps; s++) {
        hg_var *output = fused->ops[s]->outputs[0];
        hg_fused_value *value = &fusion->values[hg_fusion_find(fusion, &output->tensor)];
        if (value->role == HG_TEMPORARY && is_read_after(fused, output))
            value->role = HG_STORED;
        if (value->role != HG_TEMPORARY && !hg_allocate(output))
            return false;
    }
    for (int index = 0; index < fusion->n_values; index++)
        fused->data[index] = fusion->values[index].tensor->data;
    hg_fusion_finish(fusion);
    return true;
}
