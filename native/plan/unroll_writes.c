/* Translates a write of one piece into terms of a formula, in one of two ways.
 *
 * If the formula iterates over the piece, each point computes its elements and stores them in the
 * base. If it iterates over the base, the write is a patch: the points that the piece covers load
 * their elements from it. So a roll, a pad or a concatenation joins the group that reads it, and
 * so do the sums of shifted slices that are their gradients. */
#include "unroll.h"

/* Points that add to the same address cannot run in parallel. Only work up to this size may give up
 * its threads for that. */
enum { MOST_SERIAL_POINTS = 1 << 17 };

/* ---- Over the piece ---- */

/* Whether the piece has the base's long axes, whole and in order. */
static bool spans_base(hg_unroller *u, const hg_value *base, const hg_elements *target)
{
    hg_extent whole;
    hg_elements elements;
    hg_set_extent(&whole, &base->tensor, 0);
    if (!hg_fits_space(u, &whole))
        return false;
    hg_find_broadcast(u, &whole, base, &elements);
    return elements.stream == target->stream;
}

static bool may_write_terms(hg_unroller *u, const hg_elements *target, bool is_first)
{
    const hg_usage *usage = hg_usage_of(u, target->storage);
    if (usage->content > HG_IN_TERMS || usage->is_read_across ||
        (usage->content == HG_IN_TERMS && usage->written != target->stream) ||
        u->formula.streams[usage->streams].next)
        return false;
    return usage->is_fresh || is_first || hg_allow_mutating(u);
}

/* A write in which each point has its own elements of the base. Later steps can read those
 * elements. */
static bool write_terms(hg_unroller *u, const hg_elements *target, hg_node *piece, bool adds,
                        bool is_first)
{
    hg_formula *f = &u->formula;
    if (!may_write_terms(u, target, is_first))
        return false;
    const hg_node *old = adds ? hg_read_elements(u, target) : piece;
    if (!old)
        return false;
    /* What is added to is a derivative, in which the sign of a zero means nothing. */
    for (int64_t k = 0; adds && k < target->count; k++)
        if (!hg_is_number(f, old[k], 0))
            piece[k] = hg_combine(f, HG_OP_ADD, old[k], piece[k]);
    hg_write_elements(u, target, piece, is_first);
    return true;
}

/* The greatest distance between points that add to one address, if their offsets span `bytes`. */
static int64_t reach_of(const hg_formula *f, uint32_t stream, int64_t bytes)
{
    const int64_t *strides = f->streams[stream].strides, last = HG_COLUMNS;
    bool rises = strides[last] > 0;
    for (int axis = 0; axis < last; axis++)
        rises &= f->dims[axis] == 1 || strides[axis] >= strides[axis + 1] * f->dims[axis + 1];
    return rises ? bytes / strides[last] : hg_count_points(f->dims);
}

/* A write that goes straight to memory, such as in a stencil's gradient, where write_terms does not
 * apply. */
static bool write_memory(hg_unroller *u, const hg_elements *target, const hg_node *piece, bool adds)
{
    hg_formula *f = &u->formula;
    hg_usage *usage = hg_usage_of(u, target->storage);
    const bool overlaps = adds && usage->content == HG_ADDED_TO && usage->written == target->stream;
    int64_t lowest = overlaps ? usage->lowest : INT64_MAX, highest = overlaps ? usage->highest : 0;
    for (int64_t k = 0; k < target->count; k++) {
        const int64_t offset = hg_offset_of(target, k);
        lowest = hg_min(offset, lowest);
        highest = hg_max(offset, highest);
    }
    const int64_t reach = overlaps ? reach_of(f, target->stream, highest - lowest) : 0;
    const int64_t points = hg_count_points(f->dims);
    const bool loses_threads = points > MOST_SERIAL_POINTS && 8 * reach > points;
    if ((usage->content != HG_UNTOUCHED && !overlaps) || loses_threads || !hg_allow_mutating(u))
        return false;
    f->reach = hg_max(reach, f->reach);
    usage->lowest = lowest;
    usage->highest = highest;
    usage->written = target->stream;
    usage->content = adds ? HG_ADDED_TO : HG_IN_MEMORY;
    for (int64_t k = 0; k < target->count; k++)
        hg_sink_value(f, (hg_term){.operation = adds ? HG_OP_STORE_ADD : HG_OP_STORE,
                                   .stream = target->stream,
                                   .access.offset = hg_offset_of(target, k)},
                      piece[k], u->splits_complex);
    return true;
}

bool hg_unroll_write(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const hg_value *base = step->operands[2];
    const bool adds = step->action.kernel != NULL;
    hg_local_tensor local;
    hg_tensor *view = hg_local_like(&local, hg_operand_type(step, 1));
    hg_apply_map(&base->tensor, step->action.params, view);
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->dims[axis] > 1 && view->strides[axis] == 0)
            return false;
    hg_elements target;
    hg_node *piece = hg_read_broadcast(u, extent, step->operands[1]);
    if (!piece || (adds && !hg_has_arithmetic(u, view->dtype)))
        return false;
    hg_find_elements(u, extent, base, view->strides, view->data - base->tensor.data, &target);
    return !hg_has_space(&u->formula) || spans_base(u, base, &target)
               ? write_terms(u, &target, piece, adds, step->is_first_write)
               : write_memory(u, &target, piece, adds);
}

/* ---- Over the base ---- */

/* A piece as a block of its base, along the base's axes. */
typedef struct {
    int64_t first[HG_MAX_RANK], lengths[HG_MAX_RANK];
    hg_strides strides; /* of the piece's memory */
    int64_t offset;     /* in that memory, of the element that goes to `first` */
} block;

/* Finds the block that a piece covers. False if the piece skips elements or lies along a
 * diagonal. */
static bool find_block(const hg_tensor *base, const hg_tensor *piece, const int64_t *map, block *b)
{
    int64_t size = 1;
    b->offset = 0;
    for (int axis = 0; axis < base->ndim; axis++, map += 3) {
        const int64_t own = map[0], length = own < 0 ? 1 : piece->dims[own], step = map[2];
        if (length > 1 && step != 1 && step != -1)
            return false;
        const bool is_reversed = length > 1 && step < 0;
        b->lengths[axis] = length;
        b->first[axis] = is_reversed ? map[1] - (length - 1) : map[1];
        b->strides[axis] = length > 1 ? step * piece->strides[own] : 0;
        b->offset += is_reversed ? (length - 1) * piece->strides[own] : 0;
        size *= length;
        for (int before = 1; length > 1 && before <= axis; before++)
            if (map[-3 * before] == own)
                return false;
    }
    return size == piece->size;
}

static hg_node patched(hg_unroller *u, hg_node old, const hg_kernel *add, hg_term patch)
{
    hg_formula *f = &u->formula;
    /* What is added to is a derivative, in which the sign of a zero means nothing. */
    patch.kernel = old && hg_is_number(f, old, 0) ? NULL : add;
    patch.n_args = old != 0;
    patch.args[0] = old;
    return hg_intern(f, &patch);
}

bool hg_unroll_patch(hg_unroller *u, const hg_plan_step *step)
{
    const hg_value *piece = step->operands[1], *base = step->operands[2];
    hg_extent extent;
    block b;
    hg_set_extent(&extent, &base->tensor, 0);
    hg_usage *source = hg_usage_of(u, piece->storage), *usage = hg_usage_of(u, base->storage);
    /* Otherwise a pass over the whole base would be spent on a small piece. */
    const bool pays = step->is_first_write || usage->content == HG_IN_TERMS ||
                      2 * piece->tensor.size >= base->tensor.size;
    if (!pays || !hg_has_space(&u->formula) || !hg_fits_space(u, &extent) ||
        hg_unrolled_size(u, &extent) > u->most_elements || source->content > HG_READ ||
        source == usage || (u->splits_complex && hg_is_complex(base->tensor.dtype)) ||
        !find_block(&base->tensor, &piece->tensor, step->action.params, &b))
        return false;
    /* Long axes keep the base's lengths, and the box says which of their points are covered. */
    hg_box box = {.end = {1, 1, 1, 1}};
    hg_extent covered = extent;
    int64_t in_base = 0, in_piece = b.offset;
    for (int axis = extent.ndim - 1, next = HG_COLUMNS; axis >= 0; axis--) {
        if (hg_is_long(u, &extent, axis)) {
            box.first[next] = b.first[axis];
            box.end[next--] = b.first[axis] + b.lengths[axis];
            in_piece -= b.first[axis] * b.strides[axis];
        } else {
            covered.dims[axis] = b.lengths[axis];
            in_base += b.first[axis] * base->tensor.strides[axis];
        }
    }
    hg_elements from, target;
    hg_find_elements(u, &covered, base, base->tensor.strides, in_base, &target);
    hg_find_elements(u, &covered, piece, b.strides, in_piece, &from);
    if (!may_write_terms(u, &target, step->is_first_write))
        return false;
    hg_node *nodes = hg_take_nodes(u, target.count);
    const hg_node *old = step->is_first_write ? NULL : hg_read_elements(u, &target);
    if (!nodes || (!old && !step->is_first_write))
        return false;
    source->content = HG_READ;
    source->is_read_across = true;
    hg_term patch = {.operation = HG_OP_PATCH, .dtype = target.dtype,
                     .stream = hg_stream_within(u, &from, &box)};
    for (int64_t k = 0; k < target.count; k++) {
        patch.access.offset = hg_offset_of(&from, k);
        nodes[k] = patched(u, old ? old[k] : 0, step->action.kernel, patch);
    }
    hg_write_elements(u, &target, nodes, step->is_first_write);
    return true;
}
