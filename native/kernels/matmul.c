/* Stacked matrix products. Short sums and small results go to the kernel of simd/products.h, and
 * larger ones to the tiles of dense.c. The largest, and other dtypes, go through NumPy's matmul
 * loop, which calls BLAS. */
#include "dense.h"

#include <string.h>

/* With at most this many terms and columns, the right operand stays in the first-level cache. */
enum { MAX_OWN_ORDER = 64, TERMS_PER_TASK = 1 << 21 };
_Static_assert(MAX_OWN_ORDER * MAX_OWN_ORDER * sizeof(double) <= HG_MOST_REPACKED, "it must fit");
enum { LEAST_ROWS_TO_REPACK = 8 };
/* Up to this many terms, a running sum is about as accurate as the blocked sums of BLAS. */
enum { LONGEST_OWN_SUM = 2048 };
/* Limits on the terms of one product. Beyond MOST_IN_TILES, the contention between BLAS's threads
 * and ours no longer shows in the time. */
enum { LEAST_COMPLEX_IN_TILES = 1 << 10, MOST_IN_TILES = 1 << 29 };

typedef struct {
    const hg_kernel *kernel;
    void (*own)(const hg_product *product); /* or NULL */
    bool uses_tiles;
    intptr_t item;
    hg_product product; /* without its data */
    hg_iterator stack;
    int64_t per_task; /* along the outermost axis of the stack, or of the rows if there is none */
} job;

static hg_matrix transposed(hg_matrix m)
{
    return (hg_matrix){.data = m.data, .down = m.across, .across = m.down};
}

/* (a b)' = b' a' */
static void transpose_product(hg_product *p)
{
    *p = (hg_product){.n = p->m, .k = p->k, .m = p->n,
                      .a = transposed(p->b), .b = transposed(p->a), .out = transposed(p->out)};
}

/* A column of results is also a row, and the own kernel's lanes lie along rows. */
static bool is_better_transposed(const hg_product *p, intptr_t item)
{
    return p->m == 1 && p->n > 1 && p->a.down == item && p->out.down == item;
}

__attribute__((noinline)) void hg_multiply_repacked(int32_t dtype, hg_product p)
{
    _Alignas(64) char rows[HG_MOST_REPACKED];
    const hg_loop copy = hg_cast_kernel(dtype, dtype)->loop;
    const intptr_t item = hg_itemsize(dtype);
    for (intptr_t row = 0; row < p.k; row++)
        copy((char *[]){p.b.data + row * p.b.down, rows + row * p.m * item}, &p.m,
             (intptr_t[]){p.b.across, item}, NULL);
    p.b = (hg_matrix){rows, p.m * item, item};
    hg_vector_kernels_for(dtype)->multiply(&p);
}

static hg_dense as_dense(hg_matrix m) { return (hg_dense){m.data, m.down, m.across, 0}; }

/* A matrix times its own transpose takes half the work. */
static void multiply_in_tiles(int32_t dtype, const hg_product *p)
{
    const bool is_symmetric = p->a.data == p->b.data && p->n == p->m && p->n > MAX_OWN_ORDER &&
                              p->a.down == p->b.across && p->a.across == p->b.down;
    hg_dense out = as_dense(p->out);
    out.form = is_symmetric ? HG_IS_LOWER : 0;
    hg_dense_multiply(dtype, out, HG_SET, as_dense(p->a), as_dense(p->b), p->n, p->k, p->m);
    if (is_symmetric)
        hg_dense_mirror(dtype, out, p->n);
}

static void multiply_one(const job *j, hg_product p)
{
    if (j->uses_tiles) {
        multiply_in_tiles(j->kernel->output_dtype, &p);
        return;
    }
    if (is_better_transposed(&p, j->item))
        transpose_product(&p);
    if (p.m == 1 || p.b.across == j->item)
        j->own(&p);
    else /* it fits, since suits_own_kernel takes longer sums only with contiguous rows */
        hg_multiply_repacked(j->kernel->output_dtype, p);
}

void hg_multiply_borrowed(const hg_kernel *kernel, const hg_product *p, char **args,
                          intptr_t count, const intptr_t *steps)
{
    kernel->loop(args, (intptr_t[]){count, p->n, p->k, p->m},
                 (intptr_t[]){steps[0], steps[1], steps[2], p->a.down, p->a.across, p->b.down,
                              p->b.across, p->out.down, p->out.across},
                 kernel->data);
}

static void multiply_stack(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    const job *j = data;
    hg_product p = j->product;
    if (!j->own && !j->uses_tiles) {
        hg_multiply_borrowed(j->kernel, &p, args, *count, steps);
        return;
    }
    for (intptr_t i = 0; i < *count; i++) {
        p.a.data = args[0] + i * steps[0];
        p.b.data = args[1] + i * steps[1];
        p.out.data = args[2] + i * steps[2];
        multiply_one(j, p);
    }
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

static void swap_factors(hg_iterator *stack)
{
    char *data = stack->data[0];
    stack->data[0] = stack->data[1];
    stack->data[1] = data;
    for (struct hg_axis *axis = stack->axes; axis < stack->axes + stack->ndim; axis++) {
        const intptr_t stride = axis->strides[0];
        axis->strides[0] = axis->strides[1];
        axis->strides[1] = stride;
    }
}

/* Many vectors times one matrix are one product of matrices: an axis of the stack along which only
 * the vector changes becomes the rows of the left operand. */
static void fold_stack(job *j)
{
    hg_product *p = &j->product;
    for (struct hg_axis *axis = j->stack.axes; axis < j->stack.axes + j->stack.ndim; axis++) {
        const bool on_left = p->n == 1 && axis->strides[1] == 0 && p->a.across == j->item &&
                             axis->strides[0] >= p->k * j->item;
        const bool on_right = p->m == 1 && axis->strides[0] == 0 && p->b.down == j->item &&
                              axis->strides[1] >= p->k * j->item && p->out.down == j->item &&
                              !(j->own && p->n > MAX_OWN_ORDER);
        if (axis->size < HG_SHORT_AXIS || !(on_left || on_right))
            continue;
        if (!on_left) {
            transpose_product(p);
            swap_factors(&j->stack);
        }
        p->n = axis->size;
        p->a.down = axis->strides[0];
        p->out.down = axis->strides[2];
        axis->size = 1;
        hg_iterator_merge(&j->stack);
        return;
    }
}

static void multiply_part(void *context, int64_t task)
{
    job part = *(const job *)context;
    struct hg_axis *outer = &part.stack.axes[0];
    const hg_product *p = &part.product;
    const struct hg_axis rows = {.size = p->n, .strides = {p->a.down, 0, p->out.down}};
    const struct hg_axis cut = outer->size > 1 ? *outer : rows;
    const int64_t first = task * part.per_task;
    const int64_t size = hg_min(cut.size - first, part.per_task);
    for (int i = 0; i < 3; i++)
        part.stack.data[i] += first * cut.strides[i];
    if (outer->size > 1)
        outer->size = size;
    else
        part.product.n = size;
    hg_iterate(&part.stack, multiply_stack, &part);
}

/* Multiplies the whole stack, and shares it among our threads where that pays. BLAS has threads of
 * its own, and the tiles share out each product of a short stack. */
static void multiply_all(job *j, int64_t n_terms)
{
    const bool shares_stack = j->uses_tiles && j->stack.axes[0].size >= 2 * hg_thread_count();
    const int64_t n_tasks = j->own || shares_stack ? n_terms / TERMS_PER_TASK : 1;
    if (n_tasks < 2) {
        hg_iterate(&j->stack, multiply_stack, j);
        return;
    }
    const int64_t length = j->stack.axes[0].size > 1 ? j->stack.axes[0].size : j->product.n;
    j->per_task = hg_ceil_div(length, n_tasks);
    hg_parallel(hg_ceil_div(length, j->per_task), multiply_part, j);
}

static hg_matrix matrix_of(const hg_tensor *t)
{
    return (hg_matrix){t->data, t->strides[t->ndim - 2], t->strides[t->ndim - 1]};
}

/* BLAS would not share a stack of small results among threads, however long their sums are. */
static bool suits_own_kernel(const hg_product *p, const hg_tensor *out)
{
    const bool is_stack_of_small = out->size > p->n * p->m && p->n > 1 && p->m > 1 &&
                                   p->n <= MAX_OWN_ORDER && p->b.across == hg_itemsize(out->dtype);
    return p->m <= MAX_OWN_ORDER && p->k <= (is_stack_of_small ? LONGEST_OWN_SUM : MAX_OWN_ORDER);
}

/* Whether to use the tiles of dense.c. BLAS is as good at a product with a single result. */
static bool suits_tiles(const hg_product *p, int32_t dtype)
{
    const double n_terms = (double)p->n * (double)p->k * (double)p->m;
    return dtype >= HG_FLOAT32 && hg_dense_rivals_blas() && p->n * p->m > 1 &&
           n_terms <= MOST_IN_TILES && (hg_is_real(dtype) || n_terms >= LEAST_COMPLEX_IN_TILES);
}

/* Whether the product suits hg_multiply_long, for which this may transpose it. BLAS is as good at a
 * product with a single result. */
static bool make_long(hg_product *p, intptr_t item)
{
    if (p->k <= MAX_OWN_ORDER || p->n > MAX_OWN_ORDER || p->m > MAX_OWN_ORDER)
        return false;
    if (is_better_transposed(p, item))
        transpose_product(p);
    return p->m > 1 && (p->b.across == item || p->n >= LEAST_ROWS_TO_REPACK);
}

bool hg_multiply_matrices(const hg_kernel *kernel, const hg_tensor *a, const hg_tensor *b,
                          const hg_tensor *out)
{
    if (out->size == 0 || a->size == 0) {
        memset(out->data, 0, hg_bytes(out));
        return true;
    }
    job j;
    hg_product *p = &j.product;
    *p = (hg_product){.n = a->dims[a->ndim - 2], .k = a->dims[a->ndim - 1],
                      .m = b->dims[b->ndim - 1],
                      .a = matrix_of(a), .b = matrix_of(b), .out = matrix_of(out)};
    const hg_vector_kernels *kernels = hg_vector_kernels_for(out->dtype);
    j.kernel = kernel;
    j.own = kernels && suits_own_kernel(p, out) ? kernels->multiply : NULL;
    j.uses_tiles = !j.own && suits_tiles(p, out->dtype);
    j.item = hg_itemsize(out->dtype);
    hg_product turned = *p;
    if (kernels && out->size == p->n * p->m && make_long(&turned, j.item) &&
        (kernels->multiply || (suits_blas(a) && suits_blas(b))))
        return hg_multiply_long(kernel, &turned);
    /* A vector times a transposed matrix needs no repacking if the product is transposed. */
    const bool turns = j.own && p->n == 1 && p->b.across != j.item && p->b.down == j.item;
    const int64_t n_terms = out->size * p->k;
    if (turns)
        transpose_product(p);
    if (out->ndim == 2 && (j.own ? n_terms < 2 * TERMS_PER_TASK
                                 : j.uses_tiles && suits_blas(a) && suits_blas(b))) {
        multiply_one(&j, *p);
        return true;
    }
    const hg_tensor *operands[] = {turns ? b : a, turns ? a : b, out};
    hg_matrix *matrices[] = {&p->a, &p->b, &p->out};
    char *copies[3] = {0};
    bool ready = true;
    hg_iterator_init(&j.stack, out->ndim - 2, out->dims);
    for (int i = 0; i < 3 && ready; i++) {
        hg_local_tensor local;
        hg_tensor *t = hg_local_like(&local, operands[i]);
        if (!j.own && !suits_blas(t)) {
            copies[i] = copy_for_blas(t); /* never of the output, which is contiguous */
            ready = copies[i] != NULL;
            *matrices[i] = matrix_of(t);
        }
        t->ndim -= 2;
        hg_iterator_add(&j.stack, t);
    }
    if (ready) {
        hg_iterator_merge(&j.stack);
        fold_stack(&j);
        j.uses_tiles = j.uses_tiles && suits_tiles(p, out->dtype);
        multiply_all(&j, n_terms);
    }
    hg_free(copies[0]);
    hg_free(copies[1]);
    return ready;
}
