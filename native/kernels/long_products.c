/* Small products with long sums, such as a weight's gradient over many examples. The sum is cut
 * into tasks. BLAS would wake its own threads, which go on spinning on the cores that ours need. */
#include "kernels.h"

#include <string.h>

/* A block of terms stays in the first-level cache while each tile of the result goes through it. */
enum { BLOCK_BYTES = HG_MOST_REPACKED * 3 / 4, LONGEST_BLOCK = 256 };
enum { WORK_PER_TASK = 1 << 19, WORK_PER_LOAD = 4, MOST_TASKS = 64 };

typedef struct {
    const hg_kernel *borrowed;
    const hg_vector_kernels *kernels;
    hg_product whole;
    intptr_t block, terms_per_task;
    char *sums;        /* for each task, a total and then room for the sum of one block */
    intptr_t sum_size; /* in bytes, rounded up to keep the tasks' cache lines apart */
} job;

static void add_to(const job *j, char *total, char *terms, intptr_t count, intptr_t step)
{
    j->kernels->add_rows((char *[]){total, terms}, &count, (intptr_t[]){0, step},
                         &(intptr_t){j->whole.n * j->whole.m});
}

static void multiply_block(const job *j, hg_product p)
{
    const int32_t dtype = j->borrowed->output_dtype;
    if (!j->kernels->multiply)
        hg_multiply_borrowed(j->borrowed, &p, (char *[]){p.a.data, p.b.data, p.out.data}, 1,
                             (intptr_t[]){0, 0, 0});
    else if (p.b.across == hg_itemsize(dtype))
        j->kernels->multiply(&p);
    else
        hg_multiply_repacked(dtype, p);
}

static void sum_part(void *context, int64_t task)
{
    const job *j = context;
    const hg_product *whole = &j->whole;
    const intptr_t first = task * j->terms_per_task;
    const intptr_t end = hg_min(first + j->terms_per_task, whole->k);
    char *total = j->sums + 2 * task * j->sum_size;
    for (intptr_t start = first; start < end; start += j->block) {
        hg_product p = *whole;
        p.k = hg_min(end - start, j->block);
        p.a.data += start * p.a.across;
        p.b.data += start * p.b.down;
        p.out.data = start == first ? total : total + j->sum_size;
        multiply_block(j, p);
        if (start > first)
            add_to(j, total, p.out.data, 1, 0);
    }
}

bool hg_multiply_long(const hg_kernel *kernel, const hg_product *p)
{
    const int32_t dtype = kernel->output_dtype;
    const intptr_t item = hg_itemsize(dtype);
    const intptr_t work = p->k * (p->n * p->m + WORK_PER_LOAD * (p->n + p->m));
    const intptr_t wanted = hg_min(hg_max(work / WORK_PER_TASK, 1), MOST_TASKS);
    job j = {.borrowed = kernel, .kernels = hg_vector_kernels_for(dtype), .whole = *p,
             .block = hg_min(hg_max(BLOCK_BYTES / (p->m * item), 1), LONGEST_BLOCK),
             .terms_per_task = hg_ceil_div(p->k, wanted),
             .sum_size = hg_round_up(p->n * p->m * item, 64)};
    const intptr_t n_tasks = hg_ceil_div(p->k, j.terms_per_task);
    if (!(j.sums = hg_scratch_new(2 * n_tasks * j.sum_size)))
        return hg_out_of_memory();
    if (j.kernels->multiply)
        hg_parallel(n_tasks, sum_part, &j);
    else /* the blocks go to BLAS, whose threads must not meet ours */
        for (intptr_t task = 0; task < n_tasks; task++)
            sum_part(&j, task);
    memcpy(p->out.data, j.sums, p->n * p->m * item);
    add_to(&j, p->out.data, j.sums + 2 * j.sum_size, n_tasks - 1, 2 * j.sum_size);
    hg_scratch_free(j.sums);
    return true;
}
