/* The recursive filter along the last axis, in the transposed direct form II as SciPy has it. */
#include "sequences.h"

#include <complex.h>

enum { A, B, SIGNAL, STATE };

/* Copies one line of `t` to `count` elements, and pads a shorter line with zeros. */
static void load_line(const hg_tensor *t, int64_t line, char *to, int64_t count)
{
    const int64_t item = hg_itemsize(t->dtype), length = hg_min(hg_last_dim(t), count);
    const char *from = hg_member(t, t->ndim - 1, line);
    for (int64_t i = 0; i < length; i++)
        hg_copy_item(to + i * item, from + i * hg_last_stride(t), (int)item);
    memset(to + length * item, 0, (count - length) * item);
}

/* `memory` has a, b and the state, each of `order + 1` elements. The state of a low order is
 * copied, so that it stays in registers. */
#define DEFINE_FILTER(name, Type)                                                                  \
    INLINE void run_##name(int64_t order, const Type *restrict a, const Type *restrict b,          \
                           Type *restrict state, const char *signal, int64_t step, int64_t length, \
                           Type *restrict out)                                                     \
    {                                                                                              \
        for (int64_t i = 0; i < length; i++) {                                                     \
            const Type x = AT(Type, signal, i, step), y = out[i] = state[0] + b[0] * x;            \
            for (int64_t k = 1; k < order; k++)                                                    \
                state[k - 1] = state[k] + x * b[k] - y * a[k];                                     \
            state[order - 1] = x * b[order] - y * a[order];                                        \
        }                                                                                          \
    }                                                                                              \
    static void name(int64_t order, void *memory, const char *signal, int64_t step,                \
                     int64_t length, void *out)                                                    \
    {                                                                                              \
        Type *a = memory, *b = a + order + 1, *z = b + order + 1;                                  \
        if (order == 1)                                                                            \
            run_##name(1, a, b, (Type[]){z[0]}, signal, step, length, out);                        \
        else if (order == 2)                                                                       \
            run_##name(2, a, b, (Type[]){z[0], z[1]}, signal, step, length, out);                  \
        else                                                                                       \
            run_##name(order, a, b, z, signal, step, length, out);                                 \
    }

DEFINE_FILTER(filter_float32, float)
DEFINE_FILTER(filter_float64, double)
DEFINE_FILTER(filter_complex64, float complex)
DEFINE_FILTER(filter_complex128, double complex)

bool hg_filter(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
               const int64_t *params)
{
    static void (*const filters[HG_DTYPE_COUNT])(int64_t, void *, const char *, int64_t, int64_t,
                                                 void *) = {
        [HG_FLOAT32] = filter_float32, [HG_FLOAT64] = filter_float64,
        [HG_COMPLEX64] = filter_complex64, [HG_COMPLEX128] = filter_complex128};
    const hg_tensor *x = inputs[SIGNAL], *out = outputs[0];
    const bool has_state = params[0];
    if (out->size == 0 || !filters[out->dtype])
        return out->size == 0;
    const int64_t count = hg_max(hg_last_dim(inputs[A]), hg_last_dim(inputs[B]));
    const int64_t item = hg_itemsize(out->dtype), length = hg_last_dim(x), bytes = count * item;
    const int n_stacked = inputs[A]->ndim - 1;
    const int64_t n_filters = hg_size_of_axes(x, 0, n_stacked);
    const int64_t lines_per_filter = hg_size_of_axes(x, n_stacked, x->ndim - 1);
    hg_workspace space;
    char *memory = hg_workspace_open(&space, 3 * bytes);
    for (int64_t filter = 0, line = 0; memory && filter < n_filters; filter++) {
        load_line(inputs[A], filter, memory, count);
        load_line(inputs[B], filter, memory + bytes, count);
        for (int64_t i = 0; i < lines_per_filter; i++, line++) {
            if (has_state)
                load_line(inputs[STATE], line, memory + 2 * bytes, count);
            else
                memset(memory + 2 * bytes, 0, bytes);
            filters[out->dtype](count - 1, memory, hg_member(x, x->ndim - 1, line),
                                hg_last_stride(x), length, out->data + line * length * item);
        }
    }
    hg_workspace_close(&space);
    return memory != NULL;
}
