/* Elementwise work on whole tensors. Large work is shared among the threads by rows, which are
 * slices of the outermost axis. */
#include "kernels.h"

enum { ELEMENTS_PER_TASK = 1 << 16 };

typedef struct {
    hg_iterator it;
    const hg_kernel *kernel;
    hg_loop loop;
    int64_t rows_per_task;
} job;

static void map_strided(const hg_kernel *kernel, hg_loop loop, hg_iterator *it)
{
    const bool is_own = loop == kernel->vector_loop || loop == kernel->strided_loop;
    if (!hg_map_short_rows(kernel, loop, it))
        hg_iterate(it, is_own ? loop : hg_loop_with_any_steps, (void *)kernel);
}

static void map_rows(void *context, int64_t task)
{
    const job *whole = context;
    hg_iterator part = whole->it;
    struct hg_axis *rows = &part.axes[0];
    int64_t first = task * whole->rows_per_task;
    for (int i = 0; i < part.n_operands; i++)
        part.data[i] += first * rows->strides[i];
    rows->size = hg_min(rows->size - first, whole->rows_per_task);
    map_strided(whole->kernel, whole->loop, &part);
}

/* Most operands are contiguous or a single value, and then need no iterator. */
static bool map_flat(const hg_kernel *kernel, hg_loop loop, const hg_tensor *const *inputs,
                     const hg_tensor *out)
{
    char *args[HG_MAX_OPERANDS];
    intptr_t steps[HG_MAX_OPERANDS], count = out->size;
    for (int i = 0; i <= kernel->n_inputs; i++) {
        const hg_tensor *operand = i < kernel->n_inputs ? inputs[i] : out;
        args[i] = operand->data;
        if ((steps[i] = hg_flat_step(operand, count)) < 0)
            return false;
    }
    loop(args, &count, steps, kernel->data);
    return true;
}

/* Applies a kernel elementwise. Results below HG_FUSED_FROM elements have exactly NumPy's bits. */
void hg_map(const hg_kernel *kernel, const hg_tensor *const *inputs, const hg_tensor *out)
{
    const hg_loop exact = kernel->strided_loop ? kernel->strided_loop : kernel->loop;
    const hg_loop loop = out->size < HG_FUSED_FROM ? exact : hg_fast_loop(kernel);
    int64_t n_tasks = out->size / ELEMENTS_PER_TASK;
    if (out->size == 0 || (n_tasks < 2 && map_flat(kernel, loop, inputs, out)))
        return;
    job whole;
    hg_iterator_init(&whole.it, out->ndim, out->dims);
    for (int i = 0; i < kernel->n_inputs; i++)
        hg_iterator_add(&whole.it, inputs[i]);
    hg_iterator_add(&whole.it, out);
    hg_iterator_merge(&whole.it);
    if (n_tasks < 2) {
        map_strided(kernel, loop, &whole.it);
        return;
    }
    whole.kernel = kernel;
    whole.loop = loop;
    int64_t n_rows = whole.it.axes[0].size;
    whole.rows_per_task = hg_ceil_div(n_rows, n_tasks);
    hg_parallel(hg_ceil_div(n_rows, whole.rows_per_task), map_rows, &whole);
}

void hg_copy(const hg_tensor *from, const hg_tensor *to)
{
    hg_map(hg_cast_kernel(from->dtype, to->dtype), &from, to);
}

void hg_fill(const hg_tensor *t, const void *item)
{
    hg_tensor scalar = {.data = (char *)item, .size = 1, .dtype = t->dtype};
    hg_copy(&scalar, t);
}

void hg_write_piece(const hg_kernel *kernel, const hg_tensor *piece, const int64_t *map,
                    const hg_tensor *out)
{
    hg_local_tensor local;
    hg_tensor *region = hg_local_like(&local, piece);
    hg_apply_map(out, map, region);
    if (kernel)
        hg_map(kernel, (const hg_tensor *[]){region, piece}, region);
    else
        hg_copy(piece, region);
}
