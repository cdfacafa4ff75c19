/* Matrix products in which a zero derivative wins over inf and NaN, as it does in `chain`. Such a
 * term shows as a NaN in the ordinary product, so only those entries are summed again. */
#include "../base/alarms.h"
#include "kernels.h"

#include <complex.h>
#include <math.h>
#include <stdatomic.h>

enum { BLOCK = 64, BYTES_PER_TASK = 1 << 19 };

typedef struct {
    const hg_tensor *tensor;
    atomic_bool found;
} search;

/* Looks for a NaN in one part of the tensor, by summing it with the vector loop. */
static void search_part(void *context, int64_t part)
{
    search *job = context;
    const hg_tensor *t = job->tensor;
    const bool is_single = hg_part_dtype(t->dtype) == HG_FLOAT32;
    const int64_t start = part * BYTES_PER_TASK, rest = hg_bytes(t) - start;
    intptr_t length = (rest < BYTES_PER_TASK ? rest : BYTES_PER_TASK) / (is_single ? 4 : 8);
    union {
        double wide;
        float single;
    } sum = {0};
    char *args[] = {(char *)&sum, t->data + start};
    hg_vector_kernels_for(hg_part_dtype(t->dtype))
        ->add_row_sums(args, &(intptr_t){1}, (intptr_t[]){0, 0}, &length);
    if (is_single ? isnan(sum.single) : isnan(sum.wide))
        job->found = true;
}

/* Whether a contiguous tensor may have a NaN. Infinities may also make it true. */
static bool may_have_nan(const hg_tensor *t)
{
    if (t->dtype == HG_FLOAT16) {
        bool found = false;
        for (int64_t i = 0; i < t->size; i++)
            found |= (((const uint16_t *)t->data)[i] & 0x7C00) == 0x7C00;
        return found;
    }
    search job = {.tensor = t};
    hg_parallel_briefly(hg_ceil_div(hg_bytes(t), BYTES_PER_TASK), search_part, &job);
    return job.found;
}

static bool is_nan(double complex z) { return isnan(creal(z)) || isnan(cimag(z)); }

typedef struct {
    int64_t zeros_win, length;
    int32_t dtype;
    intptr_t left_step, right_step;
} sums;

static void mend_entry(const sums *job, char *row, char *column, char *entry)
{
    double complex total, left[BLOCK], right[BLOCK];
    hg_convert(job->dtype, entry, 0, HG_COMPLEX128, &total, sizeof total, 1);
    if (!is_nan(total))
        return;
    total = 0;
    for (int64_t start = 0; start < job->length && !is_nan(total); start += BLOCK) {
        intptr_t count = hg_min(job->length - start, BLOCK);
        hg_convert(job->dtype, row + start * job->left_step, job->left_step, HG_COMPLEX128, left,
                   sizeof total, count);
        hg_convert(job->dtype, column + start * job->right_step, job->right_step, HG_COMPLEX128,
                   right, sizeof total, count);
        for (intptr_t i = 0; i < count; i++) {
            bool vanishes = (job->zeros_win & HG_LEFT && left[i] == 0) ||
                            (job->zeros_win & HG_RIGHT && right[i] == 0);
            if (!vanishes)
                total += hg_is_complex(job->dtype) ? left[i] * right[i]
                                                   : creal(left[i]) * creal(right[i]);
        }
    }
    hg_convert(HG_COMPLEX128, &total, 0, job->dtype, entry, 0, 1);
}

static void mend_entries(char **args, const intptr_t *count, const intptr_t *steps, void *job)
{
    for (intptr_t i = 0; i < *count; i++)
        mend_entry(job, args[0] + i * steps[0], args[1] + i * steps[1], args[2] + i * steps[2]);
}

void hg_let_zeros_win(int64_t operands, const hg_tensor *a, const hg_tensor *b,
                      const hg_tensor *out)
{
    if (!hg_is_inexact(out->dtype) || !may_have_nan(out))
        return;
    hg_raise_alarm(HG_NOT_FINITE, 1);
    sums job = {.zeros_win = operands, .length = a->dims[a->ndim - 1], .dtype = out->dtype,
                .left_step = a->strides[a->ndim - 1], .right_step = b->strides[b->ndim - 2]};
    /* The first element of each row, and of each column, broadcast against the product. */
    hg_local_tensor rows, columns;
    hg_local_like(&rows, a)->dims[a->ndim - 1] = 1;
    hg_local_like(&columns, b)->dims[b->ndim - 2] = 1;
    hg_iterator it;
    hg_iterator_init(&it, out->ndim, out->dims);
    hg_iterator_add(&it, &rows.tensor);
    hg_iterator_add(&it, &columns.tensor);
    hg_iterator_add(&it, out);
    hg_iterate(&it, mend_entries, &job);
}
