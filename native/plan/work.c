/* Calls the kernel for each kind of op, for both the graph and plans. */
#include "../batched_linalg/batched_linalg.h"
#include "executor.h"

static void write_pieces(const hg_work *work)
{
    const hg_tensor *out = work->outputs[0];
    if (out->data != work->inputs[0]->data)
        hg_copy(work->inputs[0], out);
    for (size_t i = 1; i < work->n_inputs; i++)
        hg_write_piece(work->kernel, work->inputs[i], work->params + (i - 1) * 3 * out->ndim, out);
}

static bool multiply(const hg_work *work)
{
    const hg_tensor *a = work->inputs[0], *b = work->inputs[1], *out = work->outputs[0];
    const int64_t zeros_win = work->params[0];
    const bool is_done = out->size > 0 && a->size > 0 && hg_small_matmul(a, b, out);
    if (!is_done && !hg_multiply_matrices(work->kernel, a, b, out))
        return false;
    if (zeros_win)
        hg_let_zeros_win(zeros_win, a, b, out);
    return true;
}

bool hg_do_work(const hg_work *work)
{
    const hg_tensor *const *in = work->inputs, *out = work->outputs[0];
    const int64_t *params = work->params;
    hg_local_tensor local;
    switch (work->kind) {
    case HG_CALLBACK:
        return ((hg_native_kernel)params[0])(in, work->outputs, params + 1);
    case HG_REDUCE:
        return hg_reduce_axes(work->kernel, in[0], (uint32_t)params[0], (int32_t)params[2], out);
    case HG_MATMUL:
        return multiply(work);
    case HG_WRITE:
        write_pieces(work);
        return true;
    case HG_RESHAPE:
        hg_make_contiguous(hg_local_like(&local, in[0]), out->data);
        hg_copy(in[0], &local.tensor);
        return true;
    case HG_VIEW:
        hg_apply_map(in[0], params, hg_local_like(&local, out));
        hg_copy(&local.tensor, out);
        return true;
    case HG_GATHER:
        return hg_gather_blocks(in, work->n_inputs, params, out);
    case HG_SCATTER:
        return hg_scatter_blocks(work->kernel, in, work->n_inputs, params, out);
    default:
        hg_map(work->kernel, in, out);
        return true;
    }
}
