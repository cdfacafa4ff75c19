/* A formula's view of a plan's memory. A cell is found by its storage, its strides through the
 * space, and its offset, so any view of what was written leads to the same nodes. */
#include "unroll.h"

#include <string.h>

hg_usage *hg_usage_of(hg_unroller *u, const hg_storage *storage)
{
    hg_usage *usage = &u->usages[storage->number];
    if (usage->epoch != u->epoch)
        *usage = (hg_usage){.epoch = u->epoch, .reads_left = usage->reads_left};
    return usage;
}

/* Packs the numbers of the long axes at the end of `packed`. */
static bool pack_long_axes(const hg_unroller *u, const hg_extent *extent, const int64_t *numbers,
                           int64_t padding, int64_t *packed)
{
    int next = HG_SPACE_RANK;
    for (int axis = extent->ndim - 1; axis >= 0; axis--) {
        if (!hg_is_long(u, extent, axis))
            continue;
        if (next == 0)
            return false;
        packed[--next] = numbers[axis];
    }
    while (next > 0)
        packed[--next] = padding;
    return true;
}

bool hg_space_of(const hg_unroller *u, const hg_extent *extent, int64_t *dims)
{
    return pack_long_axes(u, extent, extent->dims, 1, dims);
}

int64_t hg_count_cells(const hg_unroller *u, const hg_extent *extent)
{
    int64_t count = 1;
    for (int axis = 0; axis < extent->ndim && count <= HG_MOST_CELLS; axis++)
        if (!hg_is_long(u, extent, axis))
            count *= extent->dims[axis] > HG_MOST_CELLS ? HG_MOST_CELLS + 1 : extent->dims[axis];
    return count;
}

hg_node *hg_take_nodes(hg_unroller *u, int64_t count)
{
    if (u->n_nodes + count > HG_SCRATCH_NODES)
        return NULL;
    u->n_nodes += count;
    return u->nodes + u->n_nodes - count;
}

/* In a loop, the rows and the new rows move with the steps. */
static void set_role_in_loop(const hg_unroller *u, const hg_storage *storage, hg_stream *stream)
{
    bool is_constant = false;
    for (size_t i = 0; storage->is_input && i < u->plan->first_carry; i++)
        is_constant |= u->plan->inputs[i]->storage == storage;
    stream->is_carry = storage->is_carry;
    stream->varies = !is_constant && !storage->is_carry && !storage->constant;
}

static uint32_t find_stream(hg_unroller *u, hg_storage *storage, const int64_t *strides)
{
    hg_formula *f = &u->formula;
    hg_usage *usage = hg_usage_of(u, storage);
    for (uint32_t s = usage->streams; s; s = f->streams[s].next)
        if (memcmp(f->streams[s].strides, strides, sizeof f->streams[s].strides) == 0)
            return s;
    hg_stream stream = {.owner = storage, .next = usage->streams};
    for (int axis = 0; axis < HG_SPACE_RANK; axis++) {
        stream.strides[axis] = strides[axis];
        stream.varies |= strides[axis] != 0;
    }
    if (f->is_loop)
        set_role_in_loop(u, storage, &stream);
    return usage->streams = hg_new_stream(f, stream);
}

void hg_find_cells(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                   const int64_t *strides, int64_t offset, hg_cells *cells)
{
    int64_t through_space[HG_SPACE_RANK];
    pack_long_axes(u, extent, strides, 0, through_space);
    cells->storage = value->storage;
    cells->dtype = value->tensor.dtype;
    cells->stream = find_stream(u, value->storage, through_space);
    cells->offset = value->offset + offset;
    cells->count = 1;
    cells->ndim = 0;
    for (int axis = 0; axis < extent->ndim; axis++) {
        if (!hg_is_long(u, extent, axis) && extent->dims[axis] > 1) {
            cells->count *= extent->dims[axis];
            cells->dims[cells->ndim] = extent->dims[axis];
            cells->strides[cells->ndim++] = strides[axis];
        }
    }
}

int64_t hg_offset_of(const hg_cells *cells, int64_t index)
{
    int64_t offset = cells->offset;
    for (int axis = cells->ndim - 1; axis >= 0; axis--) {
        offset += index % cells->dims[axis] * cells->strides[axis];
        index /= cells->dims[axis];
    }
    return offset;
}

/* If the stream has the strides of a contiguous storage: whether each point is in its own part. */
static bool is_own_part(const hg_formula *f, uint32_t stream, int64_t offset)
{
    for (int axis = 0; axis < HG_SPACE_RANK; axis++) {
        const int64_t stride = f->streams[stream].strides[axis];
        if (f->dims[axis] > 1 && (stride <= 0 || offset / stride % f->dims[axis] != 0))
            return false;
    }
    return true;
}

static bool is_split(const hg_unroller *u, int32_t dtype)
{
    return u->splits_complex && hg_is_complex(dtype);
}

/* 0 if the formula cannot know it. */
static hg_node read_cell(hg_unroller *u, const hg_cells *cells, int64_t offset, int32_t dtype)
{
    hg_formula *f = &u->formula;
    if (is_split(u, dtype)) {
        const int32_t part = hg_part_dtype(dtype);
        const hg_node real = read_cell(u, cells, offset, part);
        const hg_node imaginary = read_cell(u, cells, offset + hg_itemsize(part), part);
        return real && imaginary ? hg_pair(f, real, imaginary) : 0;
    }
    hg_usage *usage = hg_usage_of(u, cells->storage);
    const hg_variable *constant = cells->storage->constant;
    if (constant && !f->streams[cells->stream].varies)
        return hg_constant(f, dtype, constant->tensor.data + offset);
    const hg_node cell = hg_load(f, cells->stream, offset, dtype), now = f->terms[cell].now;
    const bool is_own = now || is_own_part(f, cells->stream, offset);
    if (usage->content == HG_IN_CELLS && !now && (usage->is_fresh || !is_own))
        return 0;
    const bool has_other_streams = f->streams[usage->streams].next != 0;
    usage->is_read_across |= !is_own || has_other_streams;
    return now ? now : cell;
}

static void write_cell(hg_unroller *u, uint32_t stream, int64_t offset, hg_node value)
{
    hg_formula *f = &u->formula;
    const int32_t dtype = hg_dtype_of(f, value);
    if (is_split(u, dtype)) {
        write_cell(u, stream, offset, hg_part(f, value, false));
        write_cell(u, stream, offset + hg_itemsize(dtype) / 2, hg_part(f, value, true));
        return;
    }
    const hg_node cell = hg_load(f, stream, offset, dtype);
    if (cell)
        f->terms[cell].now = value;
}

hg_node *hg_read_cells(hg_unroller *u, const hg_cells *cells)
{
    hg_usage *usage = hg_usage_of(u, cells->storage);
    const bool is_written = usage->content >= HG_IN_CELLS;
    hg_node *nodes = hg_take_nodes(u, cells->count);
    if (!nodes ||
        (is_written && (usage->content != HG_IN_CELLS || cells->stream != usage->written)))
        return NULL;
    if (!is_written)
        usage->content = HG_READ;
    for (int64_t k = 0; k < cells->count; k++)
        if (!(nodes[k] = read_cell(u, cells, hg_offset_of(cells, k), cells->dtype)))
            return NULL;
    return nodes;
}

void hg_write_cells(hg_unroller *u, const hg_cells *cells, const hg_node *nodes, bool is_fresh)
{
    hg_formula *f = &u->formula;
    hg_usage *usage = hg_usage_of(u, cells->storage);
    usage->content = HG_IN_CELLS;
    usage->written = cells->stream;
    usage->is_fresh |= is_fresh;
    f->streams[cells->stream].is_overwritten = !usage->is_fresh;
    for (int64_t k = 0; k < cells->count; k++)
        write_cell(u, cells->stream, hg_offset_of(cells, k), nodes[k]);
}

void hg_store_cells(hg_unroller *u, bool (*is_dropped)(hg_unroller *u, const hg_storage *storage))
{
    hg_formula *f = &u->formula;
    for (hg_node node = 1, count = (hg_node)f->n_terms; node < count; node++) {
        const hg_term cell = f->terms[node];
        if (cell.now && cell.now != node && !is_dropped(u, f->streams[cell.stream].owner))
            hg_add_sink(f, &(hg_term){.operation = HG_OP_STORE, .dtype = cell.dtype, .n_args = 1,
                                      .args = {cell.now}, .stream = cell.stream,
                                      .cell.offset = cell.cell.offset});
    }
}
