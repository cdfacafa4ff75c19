/* Executes one op of the graph: gives its outputs memory, reusing an input's where it can, and
 * calls its kernel. */
#include "graph.h"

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

/* Whether nothing will read this input again, and its buffer suits the output. */
static bool is_dying(const hg_op *op, size_t index)
{
    const hg_var *input = op->inputs[index].var;
    const hg_tensor *from = &input->tensor, *to = &op->outputs[0]->tensor;
    return input->readers == 1 && input->buffer->refs == 1 &&
           !(hg_rule_reads(op) >> hg_input_class(index) & 1) && from->size == to->size &&
           from->dtype == to->dtype && hg_is_contiguous(from) &&
           2 * hg_bytes(to) + 64 >= input->buffer->capacity;
}

size_t hg_count_overwritable(const hg_op *op)
{
    if (op->kind == HG_ELEMENTWISE)
        return op->n_inputs;
    return op->kind == HG_WRITE || op->kind == HG_SCATTER ? 1 : 0;
}

static bool reuse_dying_input(hg_op *op)
{
    size_t candidates = hg_count_overwritable(op);
    for (size_t i = 0; i < candidates; i++) {
        if (is_dying(op, i)) {
            share_buffer(op->outputs[0], op->inputs[i].var);
            hg_make_contiguous(&op->outputs[0]->tensor, input_tensor(op, i)->data);
            return true;
        }
    }
    return false;
}

/* Whether a view is computed as a copy. A small view would keep a whole buffer alive, and force the
 * next write to that buffer to copy. A leaf that the user holds stays alive anyway. */
static bool is_copied_out(const hg_op *op)
{
    const hg_var *base = op->inputs[0].var;
    const hg_tensor *view = &op->outputs[0]->tensor;
    bool is_element = view->size == 1 && base->tensor.size > 1;
    return (is_element || hg_should_copy_view(hg_bytes(view), base->buffer->capacity)) &&
           !(base->is_given && base->handles > 0);
}

static bool make_view(hg_op *op)
{
    hg_tensor *view = &op->outputs[0]->tensor;
    if (op->kind == HG_VIEW && !is_copied_out(op))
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

bool hg_allocate(hg_var *var)
{
    if ((var->buffer = hg_buffer_new(hg_bytes(&var->tensor))))
        hg_make_contiguous(&var->tensor, hg_buffer_data(var->buffer));
    return var->buffer != NULL;
}

bool hg_prepare_outputs(hg_op *op, bool may_overwrite_inputs)
{
    if (op->kind == HG_ALIAS) {
        make_aliases(op);
        return true;
    }
    if (make_view(op) || (may_overwrite_inputs && reuse_dying_input(op)))
        return true;
    for (uint32_t i = 0; i < op->n_outputs; i++)
        if (!hg_allocate(op->outputs[i]))
            return false;
    return true;
}

bool hg_needs_kernel(const hg_op *op)
{
    if (op->kind == HG_RESHAPE || op->kind == HG_VIEW)
        return op->outputs[0]->buffer != op->inputs[0].var->buffer;
    if (op->kind == HG_CALLBACK)
        return op->n_params > 0; /* it has a native kernel to try first */
    return op->kind != HG_ALIAS;
}

hg_work hg_work_of(const hg_op *op, const hg_tensor **operands)
{
    for (uint32_t i = 0; i < op->n_inputs; i++)
        operands[i] = input_tensor(op, i);
    for (uint32_t i = 0; i < op->n_outputs; i++)
        operands[op->n_inputs + i] = &op->outputs[i]->tensor;
    return (hg_work){.kind = op->kind, .kernel = op->kernel, .params = op->params,
                     .inputs = operands, .n_inputs = op->n_inputs,
                     .outputs = operands + op->n_inputs};
}

bool hg_execute(const hg_op *op)
{
    size_t count = op->n_inputs + op->n_outputs;
    const hg_tensor *few[HG_MAX_NATIVE_OPERANDS];
    const hg_tensor **operands =
        count <= HG_MAX_NATIVE_OPERANDS ? few : hg_malloc(count * sizeof *few);
    if (!operands)
        return false;
    hg_work work = hg_work_of(op, operands);
    bool done = hg_do_work(&work);
    if (operands != few)
        hg_free(operands);
    return done;
}

/* ---- Ops on a few elements ---- */

enum { TINY = 64 /* elements */ };

bool hg_is_tiny(const hg_op *op)
{
    int64_t size = op->outputs[0]->tensor.size;
    if (op->kind == HG_ELEMENTWISE)
        return size <= TINY;
    if (op->kind != HG_WRITE)
        return op->kind == HG_VIEW && size == 1;
    for (uint32_t i = 1; i < op->n_inputs; i++)
        if (input_tensor(op, i)->size != 1)
            return false;
    return true;
}

static char *element_at(const hg_tensor *base, const int64_t *map)
{
    char *element = base->data;
    for (int axis = 0; axis < base->ndim; axis++)
        element += map[3 * axis + 1] * base->strides[axis];
    return element;
}

/* Calls the loop as hg_map would, so that it takes the same path and gives the same bits. */
static void map_element(const hg_kernel *kernel, char **operands)
{
    intptr_t one = 1, steps[HG_MAX_OPERANDS];
    for (int i = 0; i < kernel->n_inputs; i++)
        steps[i] = hg_itemsize(kernel->input_dtypes[i]);
    steps[kernel->n_inputs] = hg_itemsize(kernel->output_dtype);
    kernel->loop(operands, &one, steps, kernel->data);
}

static bool write_elements(const hg_op *op)
{
    const hg_tensor *base = input_tensor(op, 0), *out = &op->outputs[0]->tensor;
    if (out->data != base->data)
        return false;
    for (uint32_t i = 1; i < op->n_inputs; i++) {
        char *element = element_at(out, op->params + (i - 1) * 3 * (size_t)out->ndim);
        if (op->kernel)
            map_element(op->kernel, (char *[]){element, input_tensor(op, i)->data, element});
        else
            hg_copy_item(element, input_tensor(op, i)->data, hg_itemsize(out->dtype));
    }
    return true;
}

bool hg_execute_tiny(const hg_op *op)
{
    const hg_tensor *out = &op->outputs[0]->tensor;
    if (op->kind == HG_WRITE)
        return write_elements(op);
    if (op->kind == HG_VIEW) {
        hg_copy_item(out->data, element_at(input_tensor(op, 0), op->params),
                     hg_itemsize(out->dtype));
        return true;
    }
    if (out->size != 1)
        return hg_execute(op);
    char *operands[HG_MAX_OPERANDS];
    for (uint32_t i = 0; i < op->n_inputs; i++)
        operands[i] = input_tensor(op, i)->data;
    operands[op->n_inputs] = out->data;
    map_element(op->kernel, operands);
    return true;
}
