/* The arithmetic of strides: contiguity, broadcasting, views and reshapes. */
#include "kernels.h"

#include <string.h>

hg_tensor *hg_local_like(hg_local_tensor *local, const hg_tensor *model)
{
    local->tensor = *model;
    local->tensor.dims = memcpy(local->dims, model->dims, model->ndim * sizeof(int64_t));
    local->tensor.strides = memcpy(local->strides, model->strides, model->ndim * sizeof(int64_t));
    return &local->tensor;
}

void hg_make_contiguous(hg_tensor *t, char *data)
{
    int64_t stride = hg_itemsize(t->dtype);
    for (int axis = t->ndim - 1; axis >= 0; axis--) {
        t->strides[axis] = stride;
        if (t->dims[axis] > 1)
            stride *= t->dims[axis];
    }
    t->data = data;
}

bool hg_has_step(int64_t step, int ndim, const int64_t *dims, const int64_t *strides)
{
    for (int axis = ndim - 1; axis >= 0; step *= dims[axis--])
        if (dims[axis] != 1 && strides[axis] != step)
            return false;
    return true;
}

bool hg_is_contiguous(const hg_tensor *t)
{
    return hg_has_step(hg_itemsize(t->dtype), t->ndim, t->dims, t->strides);
}

static bool is_one_value(const hg_tensor *t)
{
    for (int axis = 0; axis < t->ndim; axis++)
        if (t->dims[axis] != 1 && t->strides[axis] != 0)
            return false;
    return true;
}

intptr_t hg_flat_step(const hg_tensor *t, int64_t size)
{
    if (t->size == size && hg_is_contiguous(t))
        return hg_itemsize(t->dtype);
    return is_one_value(t) ? 0 : -1;
}

bool hg_same_dims(const hg_tensor *a, const hg_tensor *b)
{
    if (a->ndim != b->ndim)
        return false;
    for (int axis = 0; axis < a->ndim; axis++)
        if (a->dims[axis] != b->dims[axis])
            return false;
    return true;
}

void hg_broadcast_strides(const hg_tensor *t, int ndim, int64_t *strides)
{
    for (int axis = 0, own = t->ndim - ndim; axis < ndim; axis++, own++)
        strides[axis] = own < 0 || t->dims[own] == 1 ? 0 : t->strides[own];
}

void hg_apply_map(const hg_tensor *base, const int64_t *map, hg_tensor *view)
{
    view->data = base->data;
    memset(view->strides, 0, view->ndim * sizeof(int64_t));
    if (view->size == 0)
        return;
    for (int axis = 0; axis < base->ndim; axis++, map += 3) {
        const int64_t view_axis = map[0], start = map[1], step = map[2];
        view->data += start * base->strides[axis];
        if (view_axis >= 0 && view->dims[view_axis] > 1)
            view->strides[view_axis] += step * base->strides[axis];
    }
}

/* Works from the last axis. `left` elements, `stride` apart, remain of the base's current run of
 * evenly spaced axes; a view axis must divide that run exactly. */
bool hg_try_reshape(const hg_tensor *base, hg_tensor *view)
{
    if (view->size == 0 || hg_is_contiguous(base)) {
        hg_make_contiguous(view, base->data);
        return true;
    }
    int next = base->ndim - 1;
    int64_t left = 1, stride = hg_itemsize(base->dtype);
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        for (; left % view->dims[axis] != 0; next--) {
            if (base->dims[next] == 1)
                continue;
            if (left == 1)
                stride = base->strides[next];
            else if (base->strides[next] != stride * left)
                return false;
            left *= base->dims[next];
        }
        view->strides[axis] = stride;
        stride *= view->dims[axis];
        left /= view->dims[axis];
    }
    view->data = base->data;
    return true;
}
