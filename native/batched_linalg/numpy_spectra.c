/* Kernels of eigh, svd and qr that call NumPy's own inner loops. The signs of LAPACK's vectors
 * depend on its rounding, so nothing else is sure to give NumPy's. Like np.linalg, they compute in
 * double precision. */
#include "libraries.h"

#include <math.h>
#include <string.h>

enum { MAX_OPERANDS = 4 };

static int32_t in_double(int32_t dtype)
{
    return hg_is_complex(dtype) ? HG_COMPLEX128 : HG_FLOAT64;
}

/* Casts the members to a contiguous copy in double precision or, if it `stores`, back from that. */
static void convert(const hg_members *members, int count, char *copy, bool stores)
{
    const int32_t wide = in_double(members->dtype);
    const int32_t from = stores ? wide : members->dtype, to = stores ? members->dtype : wide;
    const hg_loop cast = hg_cast_kernel(from, to)->loop;
    const bool is_one_line = members->down == members->columns * members->across;
    const intptr_t length = members->columns * (is_one_line ? members->rows : 1);
    const intptr_t item = hg_itemsize(wide);
    const intptr_t steps[] = {stores ? item : members->across, stores ? members->across : item};
    for (int member = 0; member < count; member++) {
        for (int64_t row = 0; row < (is_one_line ? 1 : members->rows); row++) {
            char *line = (char *)members->at[member] + row * members->down;
            char *source_and_target[] = {stores ? copy : line, stores ? line : copy};
            cast(source_and_target, &length, steps, NULL);
            copy += length * item;
        }
    }
}

static bool are_finite(const char *start, const char *end)
{
    return hg_are_finite(start, end, HG_FLOAT64);
}

static bool breaks_sign_rule(const double *vector, int64_t length, int64_t step)
{
    double largest = 0;
    for (int64_t i = 0; i < length; i++)
        largest = fabs(vector[i * step]) > largest ? fabs(vector[i * step]) : largest;
    while (fabs(*vector) < largest * HG_NEARLY_LARGEST)
        vector += step;
    return *vector < 0;
}

static void negate(double *vector, int64_t length, int64_t step)
{
    for (int64_t i = 0; i < length; i++)
        vector[i * step] = 0 - vector[i * step]; /* unlike -x, this gives no -0 */
}

/* Gives the real vectors of jt.linalg their signs. `data` has the slots' contiguous copies. */
static void fix_signs(const hg_block *block, char *const *data, bool is_svd)
{
    enum { U = 1, VECTORS = 2, VH = 3 };
    const hg_members *left = &block->slots[is_svd ? U : VECTORS];
    const int64_t rows = block->rows, columns = block->columns;
    for (int member = 0; member < block->count; member++) {
        double *u = (double *)data[is_svd ? U : VECTORS] + member * rows * left->columns;
        double *vh = is_svd ? (double *)data[VH] + member * block->slots[VH].rows * columns : NULL;
        for (int64_t j = 0; j < rows && j < columns; j++) {
            const bool flips = is_svd ? breaks_sign_rule(vh + j * columns, columns, 1)
                                      : breaks_sign_rule(u + j, rows, left->columns);
            if (flips)
                negate(u + j, rows, left->columns);
            if (flips && is_svd)
                negate(vh + j * columns, columns, 1);
        }
    }
}

/* Calls a loop of NumPy's on a block. The operands are the matrix and the results, and operand
 * number `values` gets the real eigenvalues or singular values. */
static bool call_loop(hg_routine routine, const hg_block *block, int n_operands, int values,
                      char *scratch)
{
    const hg_loop loop = (hg_loop)hg_routine_for(routine, in_double(block->slots[0].dtype));
    const intptr_t dims[] = {block->count, block->rows, block->columns,
                             block->slots[values].columns};
    char *data[MAX_OPERANDS], *args[MAX_OPERANDS];
    intptr_t steps[3 * MAX_OPERANDS], *inner = steps + n_operands;
    for (int i = 0; i < n_operands; i++) {
        const hg_members *members = &block->slots[i];
        const intptr_t item = hg_itemsize(in_double(members->dtype));
        args[i] = data[i] = scratch;
        steps[i] = members->rows * members->columns * item;
        if (i != values)
            *inner++ = members->columns * item;
        *inner++ = item;
        scratch += block->count * steps[i];
    }
    convert(&block->slots[0], block->count, data[0], false);
    if (!loop || !are_finite(data[0], data[1]))
        return false;
    /* A loop that fails gives NaN, or without memory writes nothing. */
    *(double *)data[values] = NAN;
    loop(args, dims, steps, NULL);
    if (!are_finite(data[values], data[values] + block->count * steps[values]))
        return false;
    if (block->picks_signs)
        fix_signs(block, data, routine == HG_SVD_FULL || routine == HG_SVD_THIN);
    for (int i = 1; i < n_operands; i++)
        convert(&block->slots[i], block->count, data[i], true);
    return true;
}

bool hg_eigh_by_numpy(const hg_block *block, void *scratch)
{
    enum { A, VALUES, VECTORS, N_OPERANDS };
    const hg_routine routine = block->options & HG_LOWER ? HG_EIGH_LOWER : HG_EIGH_UPPER;
    return call_loop(routine, block, N_OPERANDS, VALUES, scratch);
}

bool hg_svd_by_numpy(const hg_block *block, void *scratch)
{
    enum { A, U, S, VH, N_OPERANDS };
    if (block->options & HG_VALUES_ONLY) {
        hg_block values = *block;
        values.slots[1] = block->slots[S];
        return call_loop(HG_SVD_VALUES, &values, 2, 1, scratch);
    }
    const hg_routine routine = block->options & HG_FULL ? HG_SVD_FULL : HG_SVD_THIN;
    return call_loop(routine, block, N_OPERANDS, S, scratch);
}

/* The first loop leaves r and the reflectors in place of the matrix, and the second forms q. */
bool hg_qr_by_numpy(const hg_block *block, void *scratch)
{
    enum { A, Q, R };
    const int32_t dtype = in_double(block->slots[A].dtype);
    const hg_loop reflect = (hg_loop)hg_routine_for(HG_QR_REFLECTORS, dtype);
    const hg_loop form_basis = (hg_loop)hg_routine_for(HG_QR_BASIS, dtype);
    const intptr_t count = block->count, rows = block->rows, columns = block->columns;
    const intptr_t k = rows < columns ? rows : columns, item = hg_itemsize(dtype);
    if (!reflect || !form_basis || block->slots[Q].columns != k)
        return false;
    const intptr_t dims[] = {count, rows, columns, k};
    const intptr_t a_row = columns * item, a_size = rows * a_row, q_row = k * item;
    char *a = scratch, *taus = a + count * a_size, *q = taus + count * q_row;
    char *end = q + count * rows * q_row;
    convert(&block->slots[A], block->count, a, false);
    if (!are_finite(a, taus))
        return false;
    *(double *)taus = *(double *)q = NAN; /* as in call_loop */
    reflect((char *[]){a, taus}, dims, (intptr_t[]){a_size, q_row, a_row, item, item}, NULL);
    form_basis((char *[]){a, taus, q}, dims,
               (intptr_t[]){a_size, q_row, rows * q_row, a_row, item, item, q_row, item}, NULL);
    if (!are_finite(a, end))
        return false;
    for (intptr_t member = 0; member < count; member++) {
        char *r = memmove(a + member * k * a_row, a + member * a_size, (size_t)(k * a_row));
        for (intptr_t i = 1; i < k; i++)
            memset(r + i * a_row, 0, (size_t)(i * item));
    }
    convert(&block->slots[Q], block->count, q, true);
    convert(&block->slots[R], block->count, a, true);
    return true;
}
