/* Native kernels for ops in which an element depends on others along an axis: scans, sorts,
 * searches, correlations, recursive filters and tridiagonal solves. hatchgrad.h declares them. Each
 * belongs to a HostOp, whose NumPy code is its reference and does whatever the kernel declines. */
#pragma once

#include "../kernels/kernels.h"

#define INLINE static inline __attribute__((always_inline))

/* The element of a given type that lies `index` steps of `step` bytes from `data`. */
#define AT(Type, data, index, step) (*(const Type *)((data) + (index) * (step)))

static inline int64_t hg_last_dim(const hg_tensor *t) { return t->dims[t->ndim - 1]; }
static inline int64_t hg_last_stride(const hg_tensor *t) { return t->strides[t->ndim - 1]; }

/* The product of the sizes of the axes from `first` up to `end`. */
static inline int64_t hg_size_of_axes(const hg_tensor *t, int first, int end)
{
    int64_t size = 1;
    for (int axis = first; axis < end; axis++)
        size *= t->dims[axis];
    return size;
}

/* The address of `t[i]`, where `i` is the position `index`, in C order, of its first `n_axes`. */
static inline char *hg_member(const hg_tensor *t, int n_axes, int64_t index)
{
    char *data = t->data;
    for (int axis = n_axes - 1; axis > 0 && index > 0; axis--) {
        data += index % t->dims[axis] * t->strides[axis];
        index /= t->dims[axis];
    }
    return n_axes > 0 ? data + index * t->strides[0] : data;
}

/* Temporary memory, which is on the stack if it is small. Each is used for one request, and is
 * closed even if that fails. A kernel that gets no memory declines. */
typedef struct {
    void *scratch;
    _Alignas(HG_MAX_ITEMSIZE) char few[1024];
} hg_workspace;

static inline void *hg_workspace_open(hg_workspace *space, size_t bytes)
{
    space->scratch = NULL;
    return bytes <= sizeof space->few ? space->few : (space->scratch = hg_scratch_new(bytes));
}

static inline void hg_workspace_close(hg_workspace *space)
{
    if (space->scratch)
        hg_scratch_free(space->scratch);
}

/* Opens a workspace, and returns the elements of `t` in C order: its own, or else a copy. */
static inline const char *hg_contiguous_data(hg_workspace *space, const hg_tensor *t)
{
    const bool is_contiguous = hg_is_contiguous(t);
    char *copy = hg_workspace_open(space, is_contiguous ? 0 : hg_bytes(t));
    if (is_contiguous || !copy)
        return copy ? t->data : NULL;
    if (t->ndim == 1) {
        hg_convert(t->dtype, t->data, t->strides[0], t->dtype, copy, hg_itemsize(t->dtype),
                   t->size);
    } else {
        hg_local_tensor local;
        hg_make_contiguous(hg_local_like(&local, t), copy);
        hg_copy(t, &local.tensor);
    }
    return copy;
}
