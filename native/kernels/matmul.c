/* Stacked matrix products through NumPy's matmul loop, which calls BLAS. */
#include "kernels.h"

#include <string.h>

typedef struct {
    const hg_kernel *kernel;
    intptr_t dims[4];  /* stack, n, k, m */
    intptr_t steps[9]; /* three stack steps, then each operand's row and column steps */
} product;

static void multiply_stack(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    product *job = data;
    job->dims[0] = *count;
    memcpy(job->steps, steps, 3 * sizeof *steps);
    job->kernel->loop(args, job->dims, job->steps, job->kernel->data);
}

static bool is_leading_stride(int64_t stride, int64_t size, int64_t inner_bytes)
{
    return size == 1 || stride >= inner_bytes;
}

/* BLAS takes matrices whose rows or columns are contiguous and do not overlap. */
static bool suits_blas(const hg_tensor *t)
{
    const int64_t *dims = t->dims + t->ndim - 2, *strides = t->strides + t->ndim - 2;
    int64_t item = hg_itemsize(t->dtype);
    return (strides[1] == item && is_leading_stride(strides[0], dims[0], dims[1] * item)) ||
           (strides[0] == item && is_leading_stride(strides[1], dims[1], dims[0] * item));
}

/* Points `t` at a contiguous copy and returns it. A stack of one repeated matrix is copied once. */
static char *copy_for_blas(hg_tensor *t)
{
    for (int axis = 0; axis < t->ndim - 2; axis++) {
        if (t->strides[axis] == 0) {
            t->size /= t->dims[axis];
            t->dims[axis] = 1;
        }
    }
    char *copy = hg_malloc(hg_bytes(t));
    if (copy) {
        hg_local_tensor source;
        hg_local_like(&source, t);
        hg_make_contiguous(t, copy);
        hg_copy(&source.tensor, t);
    }
    return copy;
}

bool hg_multiply_matrices(const hg_kernel *kernel, const hg_tensor *a, const hg_tensor *b,
                          const hg_tensor *out)
{
    if (out->size == 0 || a->size == 0) {
        memset(out->data, 0, hg_bytes(out));
        return true;
    }
    product job = {
        .kernel = kernel,
        .dims = {0, a->dims[a->ndim - 2], a->dims[a->ndim - 1], b->dims[b->ndim - 1]},
    };
    const hg_tensor *operands[] = {a, b, out};
    char *copies[3] = {0};
    bool ready = true;
    hg_iterator it;
    hg_iterator_init(&it, out->ndim - 2, out->dims);
    for (int i = 0; i < 3 && ready; i++) {
        hg_local_tensor local;
        hg_tensor *t = hg_local_like(&local, operands[i]);
        if (!suits_blas(t))
            ready = (copies[i] = copy_for_blas(t)) != NULL;
        t->ndim -= 2;
        job.steps[3 + 2 * i] = t->strides[t->ndim];
        job.steps[4 + 2 * i] = t->strides[t->ndim + 1];
        hg_iterator_add(&it, t);
    }
    if (ready)
        hg_iterate(&it, multiply_stack, &job);
    hg_free(copies[0]);
    hg_free(copies[1]);
    return ready;
}
