/* Compiles the kernel of the Fourier transforms. Each file in variants/ defines its name VARIANT,
 * and REAL_BITS and VECTOR_BITS, and then includes this. */
#include "../kernels/kernels.h"
#include "fft.h"

#include "transfer.h"
#include "transforms.h"

/* ---- The three kinds of transform. Each returns false if an input was not finite. ---- */

/* The first result of a complex transform depends on all of its inputs. */
INLINE bool starts_finite(sequence x)
{
    const number z = get(x, 0);
    return !any(is_not_finite(z.re) | is_not_finite(z.im));
}

static bool complex_to_complex(const hg_fft_job *job, const workspace *w, const lines *from,
                               const lines *to)
{
    load(from, &w->data, w->plan->points, w->spare_memory);
    transform(w, job->is_inverse);
    store(&w->data, to, w->plan->points, (real)job->scale, w->spare_memory);
    return starts_finite(w->data);
}

static bool real_to_complex(const hg_fft_job *job, const workspace *w, const lines *from,
                            const lines *to)
{
    const int64_t n = w->plan->key.n, points = w->plan->points;
    const real unweighted = (real)(1 / job->weight), scale = (real)(job->scale * job->weight);
    const sequence x = w->data;
    load(from, &x, points, w->spare_memory);
    if (n % 2) {
        clear((sequence){x.im, x.im, x.step}, 0, n);
        transform(w, false);
        keep_real_part(x, 0, unweighted);
        store(&x, to, n / 2 + 1, scale, w->spare_memory);
        return starts_finite(x);
    }
    transform(w, false);
    const bool is_finite = starts_finite(x);
    put(x, points, get(x, 0));
    unpack(w->plan, x, w->spare, false);
    keep_real_part(w->spare, 0, unweighted);
    keep_real_part(w->spare, points, unweighted);
    store(&w->spare, to, points + 1, scale / 2, x.re);
    return is_finite;
}

static bool complex_to_real(const hg_fft_job *job, const workspace *w, const lines *from,
                            const lines *to)
{
    const int64_t n = w->plan->key.n, points = w->plan->points;
    const real unweighted = (real)(1 / job->weight), scale = (real)(job->scale * job->weight);
    if (n % 2) { /* the mirror images would only double the real part */
        load(from, &w->data, n / 2 + 1, w->spare_memory);
        clear(w->data, n / 2 + 1, n);
        keep_real_part(w->data, 0, unweighted / 2);
    } else {
        load(from, &w->spare, points + 1, w->data.re);
        keep_real_part(w->spare, 0, unweighted);
        keep_real_part(w->spare, points, unweighted);
        unpack(w->plan, w->spare, w->data, true);
    }
    transform(w, true);
    store(&w->data, to, points, n % 2 ? 2 * scale : scale, w->spare_memory);
    return starts_finite(w->data);
}

/* ---- The walk over the lines ---- */

/* Returns the scratch memory that the workspace lies in, or NULL. */
static real *open_workspace(const hg_fft_plan *plan, workspace *w)
{
    const int64_t height = plan->columns.length, width = plan->rows.length;
    const bool is_split = plan->key.is_split;
    /* The extra vectors also keep the buffers from sharing their sets in the cache. */
    const int64_t plane = is_split ? (hg_ceil_div(height, LANES) * hg_round_up(width, LANES) + 5)
                                   : plan->padded + 5;
    const int64_t large = 2 * plane * LANES;
    const int64_t small = is_split ? 2 * (hg_max(height, width) + 3) * LANES : 0;
    real *memory = hg_scratch_new((size_t)(2 * (large + small)) * sizeof(real));
    if (!memory)
        return NULL;
    real *spare = memory + large, *for_passes = spare + large;
    *w = (workspace){
        .plan = plan,
        .data = is_split ? (sequence){memory, memory + large / 2, 1} : in_lanes(memory),
        .spare = is_split ? (sequence){spare, spare + large / 2, 1} : in_lanes(spare),
        .spare_memory = spare,
        .for_passes = {in_lanes(for_passes), in_lanes(for_passes + small)},
    };
    return memory;
}

static lines lines_of(const hg_tensor *t, int axis)
{
    const int64_t stride = t->strides[axis];
    if (hg_is_complex(t->dtype))
        return (lines){.step = stride, .gap = ITEM};
    return t->dims[axis] % 2 ? (lines){.step = stride} : (lines){.step = 2 * stride, .gap = stride};
}

/* A line, by its indices along the other axes and its offsets in the two tensors. */
typedef struct {
    int64_t indices[HG_MAX_RANK];
    int64_t from, to;
} position;

static void go_to(const hg_fft_job *job, position *p, int64_t line)
{
    p->from = p->to = 0;
    for (int axis = job->to->ndim - 1; axis >= 0; axis--) {
        p->indices[axis] = 0;
        if (axis != job->axis && line > 0) {
            p->indices[axis] = line % job->to->dims[axis];
            line /= job->to->dims[axis];
            p->from += p->indices[axis] * job->from->strides[axis];
            p->to += p->indices[axis] * job->to->strides[axis];
        }
    }
}

INLINE void advance(const hg_fft_job *job, position *p)
{
    for (int axis = job->to->ndim - 1; axis >= 0; axis--) {
        if (axis == job->axis)
            continue;
        const int64_t change = p->indices[axis] + 1 < job->to->dims[axis] ? 1 : -p->indices[axis];
        p->indices[axis] += change;
        p->from += change * job->from->strides[axis];
        p->to += change * job->to->strides[axis];
        if (change == 1)
            return;
    }
}

static bool transform_lines(const hg_fft_job *job, int64_t line, int64_t end)
{
    workspace w;
    real *memory = open_workspace(job->plan, &w);
    lines from = lines_of(job->from, job->axis), to = lines_of(job->to, job->axis);
    const int at_once = job->plan->key.is_split ? 1 : LANES;
    position p;
    go_to(job, &p, line);
    bool is_ok = memory != NULL;
    while (is_ok && line < end) {
        for (int lane = 0; lane < at_once; lane++) {
            from.starts[lane] = job->from->data + p.from;
            to.starts[lane] = job->to->data + p.to;
            if (++line < end)
                advance(job, &p);
        }
        is_ok = !job->plan->key.is_real ? complex_to_complex(job, &w, &from, &to)
                : job->is_inverse       ? complex_to_real(job, &w, &from, &to)
                                        : real_to_complex(job, &w, &from, &to);
    }
    hg_scratch_free(memory);
    return is_ok;
}

const hg_fft_variant VARIANT = {LANES, transform_lines};

END_OF_INSTRUCTION_SET
