/* The signs of LAPACK's vectors hang on its rounding, so only NumPy's own loops are sure to give
 * NumPy's. Like np.linalg, these kernels call them in double precision. */
#include "libraries.h"

#include <math.h>

enum { MAX_OPERANDS = 4 };

static int32_t in_double(int32_t dtype)
{
    return dtype >= HG_COMPLEX64 ? HG_COMPLEX128 : HG_FLOAT64;
}

/* Between the members and their contiguous copies. */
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

/* LAPACK's iterations may never end on anything else. */
static bool are_finite(const char *start, const char *end)
{
    bool finite = true;
    for (const double *x = (const double *)start; x < (const double *)end; x++)
        finite &= isfinite(*x);
    return finite;
}

/* The operands are the matrix and the results, of which one holds the real values. */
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
    const hg_routine routine = block->options & HG_FULL ? HG_SVD_FULL : HG_SVD_THIN;
    return call_loop(routine, block, N_OPERANDS, S, scratch);
}
