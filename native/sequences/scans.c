/* A ufunc accumulated along an axis, and the linear recurrence that is its derivative. Both see an
 * array as blocks of `length` rows of `width` elements, and go from each row to the next. */
#include "../base/alarms.h"
#include "sequences.h"

#include <complex.h>

typedef struct {
    int64_t n_blocks, length, width;
    int64_t first, step; /* in elements: a block's first row, and the step to the next row */
} layout;

static layout layout_of(const hg_tensor *out, int64_t axis, bool is_reversed)
{
    const int64_t length = out->dims[axis], width = hg_size_of_axes(out, (int)axis + 1, out->ndim);
    return (layout){hg_size_of_axes(out, 0, (int)axis), length, width,
                    is_reversed ? (length - 1) * width : 0, is_reversed ? -width : width};
}

/* ---- Accumulations ---- */

/* Rows up to this width are not worth a call of an inner loop, so their columns go one by one. */
enum { NARROW = 4 };

#define ACCUMULATE_COLUMNS(Type, next)                                                             \
    for (int64_t block = 0; block < c.n_blocks; block++)                                           \
        for (int64_t column = 0; column < c.width; column++) {                                     \
            int64_t at = block * c.length * c.width + c.first + column;                            \
            Type total = ((Type *)out)[at] = ((const Type *)in)[at];                               \
            for (int64_t i = 1; i < c.length; i++) {                                               \
                const Type x = ((const Type *)in)[at += c.step];                                   \
                ((Type *)out)[at] = total = (next);                                                \
            }                                                                                      \
        }

/* For a tie or a NaN, maximum and minimum call NumPy's loop, which knows the sign that a zero
 * gets. */
#define DEFINE_REAL_COLUMNS(Real)                                                                  \
    static Real apply_##Real(const hg_kernel *kernel, Real x, Real y)                              \
    {                                                                                              \
        Real result;                                                                               \
        kernel->loop((char *[]){(char *)&x, (char *)&y, (char *)&result}, &(intptr_t){1},          \
                     (intptr_t[]){sizeof x, sizeof x, sizeof x}, kernel->data);                    \
        return result;                                                                             \
    }                                                                                              \
    static void accumulate_##Real(int64_t kind, const hg_kernel *kernel, layout c, const char *in, \
                                  char *out)                                                       \
    {                                                                                              \
        if (kind == HG_RUNNING_SUM)                                                                \
            ACCUMULATE_COLUMNS(Real, total + x)                                                    \
        else if (kind == HG_RUNNING_PRODUCT)                                                       \
            ACCUMULATE_COLUMNS(Real, total * x)                                                    \
        else if (kind == HG_RUNNING_MAXIMUM)                                                       \
            ACCUMULATE_COLUMNS(Real, total > x ? total : total < x ? x                             \
                                                       : apply_##Real(kernel, total, x))           \
        else                                                                                       \
            ACCUMULATE_COLUMNS(Real, total < x ? total : total > x ? x                             \
                                                       : apply_##Real(kernel, total, x))           \
    }

DEFINE_REAL_COLUMNS(float)
DEFINE_REAL_COLUMNS(double)

static void accumulate_rows(const hg_kernel *kernel, layout c, const char *in, char *out)
{
    const intptr_t item = hg_itemsize(kernel->output_dtype), width = c.width;
    const intptr_t steps[] = {item, item, item}, step = c.step * item;
    /* NumPy's own `accumulate` gives a loop a whole line, whose output overlaps its first input. */
    const bool is_line = c.step == 1;
    const intptr_t count = is_line ? c.length - 1 : width;
    const int64_t n_calls = is_line ? c.length > 1 : c.length - 1;
    for (int64_t block = 0; block < c.n_blocks; block++) {
        int64_t at = (block * c.length * width + c.first) * item;
        memcpy(out + at, in + at, width * item);
        for (int64_t i = 0; i < n_calls; i++, at += step)
            kernel->loop((char *[]){out + at, (char *)in + at + step, out + at + step}, &count,
                         steps, kernel->data);
    }
}

static void accumulate(const hg_kernel *kernel, int64_t kind, layout c, const char *in, char *out)
{
    int32_t dtype = kernel->output_dtype;
    const bool has_own_loop = kind != HG_RUNNING_OTHER && c.width <= NARROW;
    if (has_own_loop && kind == HG_RUNNING_SUM && hg_is_complex(dtype)) {
        c = (layout){c.n_blocks, c.length, 2 * c.width, 2 * c.first, 2 * c.step};
        dtype = hg_part_dtype(dtype);
    }
    if (has_own_loop && dtype == HG_FLOAT64)
        accumulate_double(kind, kernel, c, in, out);
    else if (has_own_loop && dtype == HG_FLOAT32)
        accumulate_float(kind, kernel, c, in, out);
    else if (has_own_loop && dtype == HG_INT64 && kind == HG_RUNNING_SUM)
        ACCUMULATE_COLUMNS(uint64_t, total + x)
    else
        accumulate_rows(kernel, c, in, out);
}

bool hg_accumulate(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                   const int64_t *params)
{
    const hg_tensor *out = outputs[0];
    if (out->size == 0)
        return true;
    hg_workspace space;
    const char *in = hg_contiguous_data(&space, inputs[0]);
    if (in)
        accumulate((const hg_kernel *)params[0], params[1], layout_of(out, params[2], params[3]),
                   in, out->data);
    hg_workspace_close(&space);
    return in != NULL;
}

/* ---- Linear recurrences ---- */

/* The running values are kept in double precision, since they would drift in single. As in `chain`,
 * a running value of zero wins over a factor that is not finite, and such products raise an alarm.
 * Only those products are tested further, which keeps the tests out of the chain of dependencies.
 * With `selects`, a factor of zero wins too. */
#define DEFINE_RECURRENCE(name, Type, Wide)                                                        \
    INLINE Wide carry_##name(Wide y, Wide factor, bool selects, int64_t *n_not_finite)             \
    {                                                                                              \
        const Wide product = y * factor;                                                           \
        if (__builtin_expect(product - product == 0, 1))                                           \
            return product;                                                                        \
        ++*n_not_finite;                                                                           \
        return y == 0 || (selects && factor == 0) ? 0 : product;                                   \
    }                                                                                              \
    static void name(layout c, bool selects, const Type *links, const Type *terms, Type *out,      \
                     Wide *row)                                                                    \
    {                                                                                              \
        int64_t n_not_finite = 0;                                                                  \
        for (int64_t block = 0; block < c.n_blocks; block++) {                                     \
            int64_t at = block * c.length * c.width + c.first;                                     \
            /* A block has one link fewer than rows. Each lies at the earlier of its two rows. */  \
            const int64_t to_link = -block * c.width - (c.step > 0 ? c.step : 0);                  \
            for (int64_t j = 0; j < c.width; j++)                                                  \
                row[j] = out[at + j] = terms[at + j];                                              \
            Wide y = row[0];                                                                       \
            for (int64_t i = 1; i < c.length; i++) {                                               \
                at += c.step;                                                                      \
                y = carry_##name(y, links[at + to_link], selects, &n_not_finite) + terms[at];      \
                out[at] = (Type)y;                                                                 \
                for (int64_t j = 1; j < c.width; j++) {                                            \
                    row[j] = carry_##name(row[j], links[at + to_link + j], selects,                \
                                          &n_not_finite) + terms[at + j];                          \
                    out[at + j] = (Type)row[j];                                                    \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        hg_raise_alarm(HG_NOT_FINITE, n_not_finite);                                               \
    }

DEFINE_RECURRENCE(recur_float32, float, double)
DEFINE_RECURRENCE(recur_float64, double, double)
DEFINE_RECURRENCE(recur_complex64, float complex, double complex)
DEFINE_RECURRENCE(recur_complex128, double complex, double complex)

bool hg_recur(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
              const int64_t *params)
{
    const hg_tensor *out = outputs[0];
    if (out->size == 0)
        return true;
    const layout c = layout_of(out, params[0], params[1]);
    const bool selects = params[2];
    hg_workspace spaces[3];
    const void *links = hg_contiguous_data(&spaces[0], inputs[0]);
    const void *terms = hg_contiguous_data(&spaces[1], inputs[1]);
    void *row = hg_workspace_open(&spaces[2], c.width * sizeof(double complex)), *to = out->data;
    const int32_t dtype = links && terms && row ? out->dtype : -1;
    if (dtype == HG_FLOAT32)
        recur_float32(c, selects, links, terms, to, row);
    else if (dtype == HG_FLOAT64)
        recur_float64(c, selects, links, terms, to, row);
    else if (dtype == HG_COMPLEX64)
        recur_complex64(c, selects, links, terms, to, row);
    else if (dtype == HG_COMPLEX128)
        recur_complex128(c, selects, links, terms, to, row);
    for (int i = 0; i < 3; i++)
        hg_workspace_close(&spaces[i]);
    return dtype >= HG_FLOAT32;
}
