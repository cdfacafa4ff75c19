/* Tridiagonal systems, by Gaussian elimination with partial pivoting. An exchange of rows fills in
 * a second diagonal above the main one. A singular matrix is declined. */
#include "sequences.h"

#include <complex.h>
#include <math.h>

enum { BELOW, MAIN, ABOVE, SIDES }; /* the inputs: three diagonals, and the right-hand sides */

typedef struct {
    const char *data;
    int64_t step;
} diagonal;

static double size_of_complex(double complex z) { return fabs(creal(z)) + fabs(cimag(z)); }

/* `x` holds the right-hand sides, as `n` rows of `width`, and gets the solutions. `memory` has room
 * for the three diagonals of the triangular factor. */
#define DEFINE_SOLVE(name, Type, size_of)                                                          \
    INLINE bool solve_##name(const diagonal *given, int64_t n, int64_t width, Type *restrict x,    \
                             Type(*restrict rows)[3])                                              \
    {                                                                                              \
        const diagonal below = given[BELOW], middle = given[MAIN], above = given[ABOVE];           \
        /* The two entries of the row that is left from the last elimination. */                   \
        Type head = AT(Type, middle.data, 0, 0), tail = n > 1 ? AT(Type, above.data, 0, 0) : 0;    \
        for (int64_t i = 0; i + 1 < n; i++) {                                                      \
            const Type left = AT(Type, below.data, i, below.step);                                 \
            const Type centre = AT(Type, middle.data, i + 1, middle.step);                         \
            const Type right = i + 2 < n ? AT(Type, above.data, i + 1, above.step) : 0;            \
            Type *upper = x + i * width, *lower = upper + width;                                   \
            if (size_of(head) >= size_of(left)) {                                                  \
                if (head == 0)                                                                     \
                    return false;                                                                  \
                const Type factor = left / head;                                                   \
                rows[i][0] = head, rows[i][1] = tail, rows[i][2] = 0;                              \
                head = centre - factor * tail, tail = right;                                       \
                for (int64_t j = 0; j < width; j++)                                                \
                    lower[j] -= factor * upper[j];                                                 \
            } else {                                                                               \
                const Type factor = head / left;                                                   \
                rows[i][0] = left, rows[i][1] = centre, rows[i][2] = right;                        \
                head = tail - factor * centre, tail = -factor * right;                             \
                for (int64_t j = 0; j < width; j++) {                                              \
                    const Type pivotal = lower[j];                                                 \
                    lower[j] = upper[j] - factor * pivotal;                                        \
                    upper[j] = pivotal;                                                            \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        if (head == 0)                                                                             \
            return false;                                                                          \
        rows[n - 1][0] = head;                                                                     \
        for (int64_t i = n - 1; i >= 0; i--)                                                       \
            for (int64_t j = i * width; j < (i + 1) * width; j++) {                                \
                Type rest = x[j];                                                                  \
                if (i + 2 < n)                                                                     \
                    rest -= rows[i][2] * x[j + 2 * width];                                         \
                if (i + 1 < n)                                                                     \
                    rest -= rows[i][1] * x[j + width];                                             \
                x[j] = rest / rows[i][0];                                                          \
            }                                                                                      \
        return true;                                                                               \
    }                                                                                              \
    static bool name(const diagonal *given, int64_t n, int64_t width, void *x, void *memory)       \
    {                                                                                              \
        return width == 1 ? solve_##name(given, n, 1, x, memory)                                   \
                          : solve_##name(given, n, width, x, memory);                              \
    }

DEFINE_SOLVE(for_float32, float, fabsf)
DEFINE_SOLVE(for_float64, double, fabs)
DEFINE_SOLVE(for_complex64, float complex, size_of_complex)
DEFINE_SOLVE(for_complex128, double complex, size_of_complex)

bool hg_solve_tridiagonal(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                          const int64_t *params __attribute__((unused)))
{
    static bool (*const solves[HG_DTYPE_COUNT])(const diagonal *, int64_t, int64_t, void *,
                                                void *) = {
        [HG_FLOAT32] = for_float32, [HG_FLOAT64] = for_float64,
        [HG_COMPLEX64] = for_complex64, [HG_COMPLEX128] = for_complex128};
    const hg_tensor *out = outputs[0];
    if (out->size == 0 || !solves[out->dtype])
        return out->size == 0;
    const int n_stacked = out->ndim - 2;
    const int64_t n = out->dims[n_stacked], width = hg_last_dim(out);
    const int64_t item = hg_itemsize(out->dtype);
    hg_workspace space;
    void *memory = hg_workspace_open(&space, 3 * n * item);
    bool done = memory != NULL;
    hg_copy(inputs[SIDES], out);
    for (int64_t member = 0; done && member * n * width < out->size; member++) {
        diagonal given[SIDES];
        for (int i = 0; i < SIDES; i++)
            given[i] = (diagonal){hg_member(inputs[i], n_stacked, member),
                                  hg_last_stride(inputs[i])};
        done = solves[out->dtype](given, n, width, out->data + member * n * width * item, memory);
    }
    hg_workspace_close(&space);
    return done;
}
