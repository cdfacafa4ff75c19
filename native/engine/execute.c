/* Gives an op's outputs their memory, and calls the kernel for its kind. */
#include "engine.h"

#include <string.h>

static const hg_tensor *input_tensor(const hg_op *op, size_t index)
{
    return &op->inputs[index].var->tensor;
}

static void share_buffer(hg_var *output, const hg_var *input)
{
    output->buffer = input->buffer;
    output->buffer->refs++;
}

/* Whether nothing will look at this input again, and the output fits its memory well. */
static bool is_dying(const hg_op *op, size_t index)
{
    const hg_var *input = op->inputs[index].var;
    const hg_tensor *from = &input->tensor, *to = &op->outputs[0]->tensor;
    return input->readers == 1 && input->buffer->refs == 1 &&
           !(hg_rule_reads(op) >> hg_input_class(index) & 1) && from->size == to->size &&
           from->dtype == to->dtype && hg_is_contiguous(from) &&
           2 * hg_bytes(to) + 64 >= input->buffer->capacity;
}

static bool reuse_dying_input(hg_op *op)
{
    size_t candidates = op->kind == HG_ELEMENTWISE ? op->n_inputs : op->kind == HG_WRITE ? 1 : 0;
    for (size_t i = 0; i < candidates; i++) {
        if (is_dying(op, i)) {
            share_buffer(op->outputs[0], op->inputs[i].var);
            hg_make_contiguous(&op->outputs[0]->tensor, input_tensor(op, i)->data);
            return true;
        }
    }
    return false;
}

static bool make_view(hg_op *op)
{
    hg_tensor *view = &op->outputs[0]->tensor;
    if (op->kind == HG_VIEW)
        hg_apply_map(input_tensor(op, 0), op->params, view);
    else if (op->kind != HG_RESHAPE || !hg_try_reshape(input_tensor(op, 0), view))
        return false;
    share_buffer(op->outputs[0], op->inputs[0].var);
    return true;
}

static void make_aliases(hg_op *op)
{
    const hg_edge *aliased = op->inputs + op->n_inputs - op->n_outputs;
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        const hg_tensor *from = &aliased[i].var->tensor;
        hg_tensor *to = &op->outputs[i]->tensor;
        to->data = from->data;
        memcpy(to->strides, from->strides, from->ndim * sizeof *from->strides);
        share_buffer(op->outputs[i], aliased[i].var);
    }
}

bool hg_prepare_outputs(hg_op *op, bool may_overwrite_inputs)
{
    if (op->kind == HG_ALIAS) {
        make_aliases(op);
        return true;
    }
    if (make_view(op) || (may_overwrite_inputs && reuse_dying_input(op)))
        return true;
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        hg_var *output = op->outputs[i];
        if (!(output->buffer = hg_buffer_new(hg_bytes(&output->tensor))))
            return false;
        hg_make_contiguous(&output->tensor, hg_buffer_data(output->buffer));
    }
    return true;
}

bool hg_needs_kernel(const hg_op *op)
{
    if (op->kind == HG_RESHAPE)
        return op->outputs[0]->buffer != op->inputs[0].var->buffer;
    return op->kind == HG_CALLBACK ? op->n_params > 0 : op->kind != HG_VIEW && op->kind != HG_ALIAS;
}

static void write_pieces(const hg_op *op, const hg_tensor *out)
{
    if (out->data != input_tensor(op, 0)->data)
        hg_copy(input_tensor(op, 0), out);
    for (size_t i = 1; i < op->n_inputs; i++)
        hg_write_piece(op->kernel, input_tensor(op, i), op->params + (i - 1) * 3 * out->ndim, out);
}

static bool try_shortcut(const hg_op *op)
{
    const hg_tensor *operands[HG_MAX_SHORTCUT_OPERANDS];
    for (uint32_t i = 0; i < op->n_inputs + op->n_outputs; i++)
        operands[i] = i < op->n_inputs ? input_tensor(op, i) : &op->outputs[i - op->n_inputs]->tensor;
    return ((hg_shortcut)op->params[0])(operands, operands + op->n_inputs, op->params + 1);
}

bool hg_execute(const hg_op *op)
{
    if (op->kind == HG_CALLBACK)
        return try_shortcut(op);
    const hg_tensor *out = &op->outputs[0]->tensor, *first = input_tensor(op, 0);
    switch (op->kind) {
    case HG_REDUCE:
        return hg_reduce_axes(op->kernel, first, (uint32_t)op->params[0], (int32_t)op->params[2],
                              out);
    case HG_MATMUL:
        return hg_multiply_matrices(op->kernel, first, input_tensor(op, 1), out);
    case HG_WRITE:
        write_pieces(op, out);
        return true;
    case HG_RESHAPE: {
        hg_local_tensor target;
        hg_make_contiguous(hg_local_like(&target, first), out->data);
        hg_copy(first, &target.tensor);
        return true;
    }
    default: {
        const hg_tensor *inputs[HG_MAX_KERNEL_INPUTS];
        for (uint32_t i = 0; i < op->n_inputs; i++)
            inputs[i] = input_tensor(op, i);
        hg_map(op->kernel, inputs, out);
        return true;
    }
    }
}
