/* Reads and writes a plan's memory as terms of a formula. An element is identified by its storage,
 * its strides through the space and its offset. So a read through any view finds the term that was
 * written there, and the value never goes through memory. */
#include "unroll.h"

#include <string.h>

hg_usage *hg_usage_of(hg_unroller *u, const hg_storage *storage)
{
    hg_usage *usage = &u->usages[storage->number];
    if (usage->epoch != u->epoch)
        *usage = (hg_usage){.epoch = u->epoch, .reads_left = usage->reads_left};
    return usage;
}

/* Copies the entries of `numbers` that belong to long axes to the end of `packed`. */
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

bool hg_fits_space(const hg_unroller *u, const hg_extent *extent)
{
    int64_t space[HG_SPACE_RANK];
    return hg_space_of(u, extent, space) && memcmp(space, u->formula.dims, sizeof space) == 0;
}

int64_t hg_unrolled_size(const hg_unroller *u, const hg_extent *extent)
{
    int64_t count = 1;
    for (int axis = 0; axis < extent->ndim && count <= HG_MOST_ELEMENTS; axis++)
        if (!hg_is_long(u, extent, axis))
            count *= hg_min(extent->dims[axis], HG_MOST_ELEMENTS + 1);
    return count;
}

hg_node *hg_take_nodes(hg_unroller *u, int64_t count)
{
    if (u->n_nodes + count > HG_SCRATCH_NODES)
        return NULL;
    u->n_nodes += count;
    return u->nodes + u->n_nodes - count;
}

/* In a loop, all streams move with the steps except the streams of constants and carries. */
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
        if (!f->streams[s].has_box &&
            memcmp(f->streams[s].strides, strides, sizeof f->streams[s].strides) == 0)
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

void hg_find_elements(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                      const int64_t *strides, int64_t offset, hg_elements *elements)
{
    int64_t through_space[HG_SPACE_RANK];
    pack_long_axes(u, extent, strides, 0, through_space);
    elements->storage = value->storage;
    elements->dtype = value->tensor.dtype;
    elements->stream = find_stream(u, value->storage, through_space);
    elements->offset = value->offset + offset;
    elements->count = 1;
    elements->ndim = 0;
    for (int axis = 0; axis < extent->ndim; axis++) {
        if (!hg_is_long(u, extent, axis) && extent->dims[axis] > 1) {
            elements->count *= extent->dims[axis];
            elements->dims[elements->ndim] = extent->dims[axis];
            elements->strides[elements->ndim++] = strides[axis];
        }
    }
}

uint32_t hg_stream_within(hg_unroller *u, const hg_elements *elements, const hg_box *box)
{
    hg_usage *usage = hg_usage_of(u, elements->storage);
    hg_stream stream = u->formula.streams[elements->stream];
    stream.next = usage->streams;
    stream.box = *box;
    stream.has_box = stream.varies = true;
    return usage->streams = hg_new_stream(&u->formula, stream);
}

int64_t hg_offset_of(const hg_elements *elements, int64_t index)
{
    int64_t offset = elements->offset;
    for (int axis = elements->ndim - 1; axis >= 0; axis--) {
        offset += index % elements->dims[axis] * elements->strides[axis];
        index /= elements->dims[axis];
    }
    return offset;
}

/* Whether each point reads only its own elements at this offset. The stream must have the strides
 * of a contiguous storage. */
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

/* Each access takes the one before as an argument, which keeps them in order. */
static hg_node access_part(hg_unroller *u, const hg_elements *elements, hg_node index_offset,
                           int64_t offset, hg_node value)
{
    hg_node *latest = &hg_usage_of(u, elements->storage)->latest_access;
    const hg_term read = {.operation = HG_OP_GATHER, .n_args = 2, .args = {index_offset, *latest}};
    const hg_term write = {
        .operation = HG_OP_SCATTER, .n_args = 3, .args = {value, index_offset, *latest}};
    hg_term access = value ? write : read;
    access.dtype = (uint8_t)hg_part_dtype(elements->dtype);
    access.stream = elements->stream;
    access.access.offset = offset;
    return *latest = hg_intern(&u->formula, &access);
}

hg_node hg_access_carry(hg_unroller *u, const hg_elements *elements, hg_node index_offset,
                        int64_t offset, hg_node value)
{
    hg_formula *f = &u->formula;
    if (!hg_is_complex(elements->dtype))
        return access_part(u, elements, index_offset, offset, value);
    hg_node parts[2];
    for (int part = 0; part < 2; part++)
        parts[part] =
            access_part(u, elements, index_offset, offset + part * hg_itemsize(elements->dtype) / 2,
                        value ? hg_part(f, value, part == 1) : 0);
    return hg_pair(f, parts[0], parts[1]);
}

/* The term of one element, or 0 if the formula cannot read it. */
static hg_node read_element(hg_unroller *u, const hg_elements *elements, int64_t offset,
                            int32_t dtype)
{
    hg_formula *f = &u->formula;
    if (is_split(u, dtype)) {
        const int32_t part = hg_part_dtype(dtype);
        const hg_node real = read_element(u, elements, offset, part);
        const hg_node imaginary = read_element(u, elements, offset + hg_itemsize(part), part);
        return real && imaginary ? hg_pair(f, real, imaginary) : 0;
    }
    hg_usage *usage = hg_usage_of(u, elements->storage);
    const hg_variable *constant = elements->storage->constant;
    if (constant && !f->streams[elements->stream].varies)
        return hg_constant(f, dtype, constant->tensor.data + offset);
    const hg_node load = hg_load(f, elements->stream, offset, dtype), now = f->terms[load].now;
    const bool is_own = now || is_own_part(f, elements->stream, offset);
    if (usage->content == HG_IN_TERMS && !now && (usage->is_fresh || !is_own))
        return 0;
    const bool has_other_streams = f->streams[usage->streams].next != 0;
    usage->is_read_across |= !is_own || has_other_streams;
    return now ? now : load;
}

static void write_element(hg_unroller *u, uint32_t stream, int64_t offset, hg_node value)
{
    hg_formula *f = &u->formula;
    const int32_t dtype = hg_dtype_of(f, value);
    if (is_split(u, dtype)) {
        write_element(u, stream, offset, hg_part(f, value, false));
        write_element(u, stream, offset + hg_itemsize(dtype) / 2, hg_part(f, value, true));
        return;
    }
    const hg_node load = hg_load(f, stream, offset, dtype);
    if (load)
        f->terms[load].now = value;
}

hg_node *hg_read_elements(hg_unroller *u, const hg_elements *elements)
{
    hg_usage *usage = hg_usage_of(u, elements->storage);
    const bool is_written = usage->content >= HG_IN_TERMS;
    hg_node *nodes = hg_take_nodes(u, elements->count);
    if (!nodes ||
        (is_written && (usage->content != HG_IN_TERMS || elements->stream != usage->written)))
        return NULL;
    if (!is_written)
        usage->content = HG_READ;
    for (int64_t k = 0; k < elements->count; k++) {
        const int64_t offset = hg_offset_of(elements, k);
        nodes[k] =
            usage->latest_access
                ? hg_access_carry(u, elements, hg_number(&u->formula, HG_INT64, 0), offset, 0)
                : read_element(u, elements, offset, elements->dtype);
        if (!nodes[k])
            return NULL;
    }
    return nodes;
}

void hg_write_elements(hg_unroller *u, const hg_elements *elements, const hg_node *nodes,
                       bool is_fresh)
{
    hg_formula *f = &u->formula;
    hg_usage *usage = hg_usage_of(u, elements->storage);
    usage->content = HG_IN_TERMS;
    usage->written = elements->stream;
    usage->is_fresh |= is_fresh;
    f->streams[elements->stream].is_overwritten = !usage->is_fresh;
    for (int64_t k = 0; k < elements->count; k++) {
        const int64_t offset = hg_offset_of(elements, k);
        if (usage->latest_access)
            hg_access_carry(u, elements, hg_number(f, HG_INT64, 0), offset, nodes[k]);
        else
            write_element(u, elements->stream, offset, nodes[k]);
    }
}

void hg_store_elements(hg_unroller *u,
                       bool (*is_dropped)(hg_unroller *u, const hg_storage *storage))
{
    hg_formula *f = &u->formula;
    for (hg_node node = 1, count = (hg_node)f->n_terms; node < count; node++) {
        const hg_term load = f->terms[node];
        if (load.now && load.now != node && !is_dropped(u, f->streams[load.stream].owner))
            hg_add_sink(f, &(hg_term){.operation = HG_OP_STORE, .dtype = load.dtype, .n_args = 1,
                                      .args = {load.now}, .stream = load.stream,
                                      .access.offset = load.access.offset});
    }
}

/* ---- Whole operands ---- */

void hg_find_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                       hg_elements *elements)
{
    hg_strides strides;
    hg_broadcast_strides(&value->tensor, extent->ndim, strides);
    hg_find_elements(u, extent, value, strides, 0, elements);
}

hg_node *hg_read_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value)
{
    hg_elements elements;
    hg_find_broadcast(u, extent, value, &elements);
    return hg_read_elements(u, &elements);
}

void hg_contiguous_strides(const hg_extent *extent, int32_t dtype, int64_t *strides)
{
    hg_tensor layout = {
        .dims = (int64_t *)extent->dims, .strides = strides, .ndim = extent->ndim, .dtype = dtype};
    hg_make_contiguous(&layout, NULL);
}

bool hg_write_result(hg_unroller *u, const hg_extent *extent, const hg_value *out,
                     const hg_node *nodes)
{
    hg_strides strides;
    hg_elements elements;
    hg_contiguous_strides(extent, out->tensor.dtype, strides);
    hg_find_elements(u, extent, out, strides, 0, &elements);
    hg_write_elements(u, &elements, nodes, true);
    return true;
}

void hg_sink_value(hg_formula *f, hg_term sink, hg_node value, bool by_parts)
{
    const bool splits = by_parts && hg_is_complex(hg_dtype_of(f, value));
    for (int part = 0; part < (splits ? 2 : 1); part++) {
        sink.args[0] = splits ? hg_part(f, value, part == 1) : value;
        sink.n_args = 1;
        sink.dtype = (uint8_t)hg_dtype_of(f, sink.args[0]);
        hg_add_sink(f, &sink);
        sink.access.offset += hg_itemsize(sink.dtype);
    }
}
