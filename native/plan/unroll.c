/* Translates each kind of plan step into terms of a formula. A step reads the elements of its
 * inputs as terms, adds its arithmetic, and writes terms to the elements of its outputs. It returns
 * false if the formula cannot express it. unroll.h explains short and long axes. */
#include "unroll.h"

#include "../formula/matrices.h"

#include <string.h>

/* Points that add to the same address cannot run in parallel. Only work up to this size may give up
 * its threads for that. */
enum { MOST_SERIAL_POINTS = 1 << 17 };
/* A row's chunks are added up in turn and by one thread, which limits the length of a row. */
enum { LONGEST_ROW = 1 << 14 };

static const hg_tensor *type_of(const hg_plan_step *step, size_t operand)
{
    return &step->operands[operand]->tensor;
}

static void set_extent(hg_extent *extent, const hg_tensor *t, int n_core)
{
    extent->ndim = t->ndim;
    extent->n_core = n_core;
    memcpy(extent->dims, t->dims, t->ndim * sizeof *t->dims);
}

bool hg_extent_of(const hg_plan_step *step, hg_extent *extent)
{
    const hg_action *action = &step->action;
    for (size_t i = 0; i < hg_operand_count(step); i++)
        if (type_of(step, i)->size == 0)
            return false;
    switch (action->kind) {
    case HG_ELEMENTWISE:
    case HG_GATHER:
        set_extent(extent, type_of(step, action->n_inputs), 0);
        return true;
    case HG_REDUCE:
    case HG_RESHAPE:
        set_extent(extent, type_of(step, 0), 0);
        return true;
    case HG_WRITE:
        set_extent(extent, type_of(step, action->n_inputs - 1), 0);
        return step->is_in_place && action->n_inputs == 2;
    case HG_MATMUL: /* the result's axes, then the one that is summed over */
        set_extent(extent, type_of(step, 2), 0);
        extent->dims[extent->ndim++] = type_of(step, 0)->dims[type_of(step, 0)->ndim - 1];
        return hg_is_real(type_of(step, 0)->dtype) || hg_is_complex(type_of(step, 0)->dtype);
    case HG_CALLBACK:
        if (!hg_has_matrix_formula(action->params, action->n_params) || type_of(step, 0)->ndim < 2)
            return false;
        set_extent(extent, type_of(step, 0), 2);
        return true;
    default:
        return false;
    }
}

/* ---- Operands ---- */

static void find_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                           hg_elements *elements)
{
    hg_strides strides;
    hg_broadcast_strides(&value->tensor, extent->ndim, strides);
    hg_find_elements(u, extent, value, strides, 0, elements);
}

static hg_node *read_broadcast(hg_unroller *u, const hg_extent *extent, const hg_value *value)
{
    hg_elements elements;
    find_broadcast(u, extent, value, &elements);
    return hg_read_elements(u, &elements);
}

static void contiguous_strides(const hg_extent *extent, int32_t dtype, int64_t *strides)
{
    hg_tensor layout = {
        .dims = (int64_t *)extent->dims, .strides = strides, .ndim = extent->ndim, .dtype = dtype};
    hg_make_contiguous(&layout, NULL);
}

/* The output gets the nodes in C order, in the shape of `extent`. */
static bool write_result(hg_unroller *u, const hg_extent *extent, const hg_value *out,
                         const hg_node *nodes)
{
    hg_strides strides;
    hg_elements elements;
    contiguous_strides(extent, out->tensor.dtype, strides);
    hg_find_elements(u, extent, out, strides, 0, &elements);
    hg_write_elements(u, &elements, nodes, true);
    return true;
}

static bool has_space(const hg_formula *f) { return f->dims[HG_COLUMNS] > 1; }

/* If a formula declines, the original steps run, and need their inputs intact. So a formula may
 * have guards or may overwrite inputs, and whichever comes first rules out the other. */
static bool allow_declining(hg_unroller *u)
{
    if (u->mutates)
        return false;
    u->may_decline = true;
    return true;
}

static bool allow_mutating(hg_unroller *u)
{
    if (!has_space(&u->formula)) /* at a single point, the stores come after all guards */
        return true;
    if (u->may_decline)
        return false;
    u->mutates = true;
    return true;
}

/* Whether the formula has its own sums and products for this dtype. */
static bool has_arithmetic(const hg_unroller *u, int32_t dtype)
{
    return hg_is_real(dtype) || (u->splits_complex && hg_is_complex(dtype));
}

/* ---- Elementwise steps, reductions and products ---- */

static bool unroll_elementwise(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const hg_action *action = &step->action;
    const int64_t count = hg_unrolled_size(u, extent);
    const char *name = action->rule ? action->rule->name : NULL;
    hg_node *inputs[HG_MAX_KERNEL_INPUTS], *results = hg_take_nodes(u, count);
    if (!results)
        return false;
    for (uint32_t i = 0; i < action->n_inputs; i++)
        if (!(inputs[i] = read_broadcast(u, extent, step->operands[i])))
            return false;
    for (int64_t k = 0; k < count; k++) {
        hg_node args[HG_MAX_KERNEL_INPUTS];
        for (uint32_t i = 0; i < action->n_inputs; i++)
            args[i] = inputs[i][k];
        if (action->kind == HG_RESHAPE)
            results[k] = args[0];
        else if (u->splits_complex)
            results[k] = hg_call_by_parts(&u->formula, name, action->kernel, args);
        else
            results[k] = hg_call(&u->formula, name, action->kernel, args);
    }
    return write_result(u, extent, step->operands[action->n_inputs], results);
}

static void add_sink(hg_formula *f, hg_term sink, hg_node value, bool by_parts)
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

typedef struct {
    uint64_t axes;
    const hg_kernel *kernel; /* NULL for a sum by the formula's own arithmetic */
    int32_t identity;
    hg_node start; /* the initial value, or 0 to start from the first term */
} reduction;

static hg_node add_term(hg_formula *f, const reduction *how, hg_node total, hg_node term)
{
    if (!total)
        return term;
    if (how->kernel)
        return hg_call(f, NULL, how->kernel, (hg_node[]){total, term});
    return hg_combine(f, HG_OP_ADD, total, term);
}

/* Reduces the short axes by terms, to one total for each element of the result. Sinks then reduce
 * those over all the long axes, or over the last one. */
static bool reduce(hg_unroller *u, const hg_extent *extent, const hg_node *terms, reduction how,
                   const hg_value *out)
{
    hg_formula *f = &u->formula;
    hg_extent kept = *extent;
    hg_elements totals_of_terms = {.count = 1}; /* an offset into the totals, for each term */
    int n_long = 0, n_long_reduced = 0;
    int64_t row_length = 0; /* of the last long axis, if that is reduced */
    for (int axis = 0; axis < extent->ndim; axis++) {
        const bool is_reduced = how.axes >> axis & 1;
        kept.dims[axis] = is_reduced ? 1 : extent->dims[axis];
        if (hg_is_long(u, extent, axis))
            row_length = is_reduced ? extent->dims[axis] : 0;
        n_long += hg_is_long(u, extent, axis);
        n_long_reduced += hg_is_long(u, extent, axis) && is_reduced;
    }
    int64_t n_totals = 1;
    totals_of_terms.ndim = extent->ndim;
    for (int axis = extent->ndim - 1; axis >= 0; axis--) {
        const bool is_long = hg_is_long(u, extent, axis);
        totals_of_terms.dims[axis] = is_long ? 1 : extent->dims[axis];
        totals_of_terms.strides[axis] = how.axes >> axis & 1 ? 0 : n_totals;
        n_totals *= is_long ? 1 : kept.dims[axis];
    }
    /* As in reduce.c, a product is left in order, in which it may avoid an overflow. */
    const bool keeps_order =
        n_long_reduced == 0 || (n_long_reduced < n_long && n_totals == hg_unrolled_size(u, extent));
    if (how.identity == 1 && hg_is_inexact(out->tensor.dtype) && !keeps_order)
        return false;
    hg_node *totals = hg_take_nodes(u, n_totals);
    const bool reduces_rows = n_long_reduced == 1 && row_length > 0 && row_length <= LONGEST_ROW;
    if (!totals || (n_long_reduced > 0 && n_long_reduced < n_long && !reduces_rows))
        return false;
    for (int64_t k = 0; k < n_totals; k++)
        totals[k] = n_long_reduced ? 0 : how.start;
    for (int64_t k = 0, count = hg_unrolled_size(u, extent); k < count; k++) {
        hg_node *total = &totals[hg_offset_of(&totals_of_terms, k)];
        *total = add_term(f, &how, *total, terms[k]);
    }
    if (n_long_reduced == 0)
        return write_result(u, &kept, out, totals);
    hg_strides strides;
    hg_elements elements;
    contiguous_strides(&kept, out->tensor.dtype, strides);
    for (int axis = 0; axis < extent->ndim; axis++) {
        strides[axis] = kept.dims[axis] > 1 ? strides[axis] : 0;
        kept.dims[axis] = hg_is_long(u, extent, axis) ? extent->dims[axis] : kept.dims[axis];
    }
    hg_find_elements(u, &kept, out, strides, 0, &elements);
    hg_term sink = {.kernel = how.kernel, .operation = HG_OP_REDUCE, .stream = elements.stream,
                    .access.identity = how.identity};
    for (int64_t k = 0; k < n_totals; k++) {
        sink.access.offset = hg_offset_of(&elements, k);
        add_sink(f, sink, totals[k], !how.kernel);
    }
    hg_usage *usage = hg_usage_of(u, out->storage);
    usage->content = HG_IN_MEMORY;
    usage->is_fresh = true;
    return true;
}

static bool unroll_reduction(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const int32_t dtype = type_of(step, 0)->dtype, identity = (int32_t)step->action.params[2];
    const bool is_own_sum = identity == 0 && has_arithmetic(u, dtype);
    const reduction how = {
        .axes = (uint64_t)step->action.params[0],
        .kernel = is_own_sum ? NULL : step->action.kernel,
        .identity = identity,
        .start = identity == HG_NO_IDENTITY ? 0 : hg_number(&u->formula, dtype, identity),
    };
    /* NumPy's loop keeps a float16 total in higher precision. */
    const hg_node *terms =
        dtype == HG_FLOAT16 ? NULL : read_broadcast(u, extent, step->operands[0]);
    return terms && reduce(u, extent, terms, how, step->operands[1]);
}

/* Reads one factor of a matrix product, with its summed axis as the extent's last. */
static hg_node *read_factor(hg_unroller *u, const hg_extent *extent, const hg_value *value,
                            bool is_left)
{
    const int inner = extent->ndim - 1, summed = is_left ? inner - 1 : inner - 2;
    hg_strides strides;
    hg_elements elements;
    hg_broadcast_strides(&value->tensor, inner, strides);
    strides[inner] = strides[summed];
    strides[summed] = 0;
    hg_find_elements(u, extent, value, strides, 0, &elements);
    return hg_read_elements(u, &elements);
}

static bool unroll_product(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    hg_formula *f = &u->formula;
    const int64_t zeros_win = step->action.params[0];
    hg_extent matrices = {.ndim = 3};
    memcpy(matrices.dims, extent->dims + extent->ndim - 3, 3 * sizeof(int64_t));
    if (hg_unrolled_size(u, &matrices) > u->most_products ||
        !has_arithmetic(u, type_of(step, 2)->dtype))
        return false;
    hg_node *left = read_factor(u, extent, step->operands[0], true);
    hg_node *right = read_factor(u, extent, step->operands[1], false);
    if (!left || !right)
        return false;
    static const hg_operation products[] = {[0] = HG_OP_MULTIPLY,
                                            [HG_LEFT] = HG_OP_CHAIN,
                                            [HG_RIGHT] = HG_OP_CHAIN,
                                            [HG_LEFT | HG_RIGHT] = HG_OP_CHAIN_BOTH};
    const hg_operation product = products[zeros_win];
    for (int64_t k = 0, count = hg_unrolled_size(u, extent); k < count; k++)
        left[k] = zeros_win == HG_RIGHT ? hg_combine(f, product, right[k], left[k])
                                        : hg_combine(f, product, left[k], right[k]);
    const reduction sum = {.axes = (uint64_t)1 << (extent->ndim - 1),
                           .start = zeros_win ? 0 : hg_number(f, type_of(step, 2)->dtype, 0)};
    return reduce(u, extent, left, sum, step->operands[2]);
}

/* ---- Writes and gathers ---- */

/* Whether the piece has the base's long axes, whole and in order. */
static bool spans_base(hg_unroller *u, const hg_value *base, const hg_elements *target)
{
    hg_extent whole;
    int64_t space[HG_SPACE_RANK];
    hg_elements elements;
    set_extent(&whole, &base->tensor, 0);
    if (!hg_space_of(u, &whole, space) || memcmp(space, u->formula.dims, sizeof space) != 0)
        return false;
    find_broadcast(u, &whole, base, &elements);
    return elements.stream == target->stream;
}

/* A write in which each point has its own elements of the base. Later steps can read those. */
static bool write_terms(hg_unroller *u, const hg_elements *target, hg_node *piece, bool adds,
                        bool is_first)
{
    hg_formula *f = &u->formula;
    const hg_usage *usage = hg_usage_of(u, target->storage);
    if (usage->content > HG_IN_TERMS || usage->is_read_across ||
        (usage->content == HG_IN_TERMS && usage->written != target->stream) ||
        f->streams[usage->streams].next)
        return false;
    const hg_node *old = adds ? hg_read_elements(u, target) : piece;
    if (!old || (!usage->is_fresh && !is_first && !allow_mutating(u)))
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

/* Any other write, such as that of a stencil's gradient. It goes straight to memory. */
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
    if ((usage->content != HG_UNTOUCHED && !overlaps) || loses_threads || !allow_mutating(u))
        return false;
    f->reach = hg_max(reach, f->reach);
    usage->lowest = lowest;
    usage->highest = highest;
    usage->written = target->stream;
    usage->content = adds ? HG_ADDED_TO : HG_IN_MEMORY;
    for (int64_t k = 0; k < target->count; k++)
        add_sink(f, (hg_term){.operation = adds ? HG_OP_STORE_ADD : HG_OP_STORE,
                              .stream = target->stream, .access.offset = hg_offset_of(target, k)},
                 piece[k], u->splits_complex);
    return true;
}

static bool unroll_write(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const hg_value *base = step->operands[2];
    const bool adds = step->action.kernel != NULL;
    hg_local_tensor local;
    hg_tensor *view = hg_local_like(&local, type_of(step, 1));
    hg_apply_map(&base->tensor, step->action.params, view);
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->dims[axis] > 1 && view->strides[axis] == 0)
            return false;
    hg_elements target;
    hg_node *piece = read_broadcast(u, extent, step->operands[1]);
    if (!piece || (adds && !has_arithmetic(u, view->dtype)))
        return false;
    hg_find_elements(u, extent, base, view->strides, view->data - base->tensor.data, &target);
    return !has_space(&u->formula) || spans_base(u, base, &target)
               ? write_terms(u, &target, piece, adds, step->is_first_write)
               : write_memory(u, &target, piece, adds);
}

static bool unroll_gather(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    hg_formula *f = &u->formula;
    const hg_value *base = step->operands[0];
    const int64_t *pattern = step->action.params, *shifted = pattern + 1 + 3 * base->tensor.ndim;
    const int n_block_axes = (int)pattern[0], lead = extent->ndim - n_block_axes;
    hg_strides strides = {0};
    hg_tensor block = {.dims = (int64_t *)extent->dims + lead, .strides = strides + lead,
                       .size = 1, .ndim = n_block_axes};
    hg_apply_map(&base->tensor, pattern + 1, &block);
    hg_elements elements;
    hg_find_elements(u, extent, base, strides, block.data - base->tensor.data, &elements);
    hg_usage *usage = hg_usage_of(u, base->storage);
    const hg_stream *stream = &f->streams[elements.stream];
    hg_node *nodes = hg_take_nodes(u, elements.count);
    const uint32_t n_indices = step->action.n_inputs - 1;
    if (!nodes || n_indices > HG_MAX_RANK + 1)
        return false;
    if (stream->varies || stream->is_carry || usage->content > HG_READ || !allow_declining(u))
        return false;
    usage->content = HG_READ;
    usage->is_read_across |= has_space(f);
    hg_node *indices[HG_MAX_RANK + 1];
    for (uint32_t i = 0; i < n_indices; i++) {
        hg_elements of_index;
        memset(strides, 0, sizeof strides);
        hg_broadcast_strides(type_of(step, 1 + i), lead, strides);
        hg_find_elements(u, extent, step->operands[1 + i], strides, 0, &of_index);
        if (!(indices[i] = hg_read_elements(u, &of_index)))
            return false;
    }
    for (int64_t k = 0; k < elements.count; k++) {
        hg_node index_offset = hg_number(f, HG_INT64, 0);
        for (uint32_t i = 0; i < n_indices; i++) {
            const hg_indexed_axis along = hg_indexed_axis_of(&base->tensor, shifted + 2 * i);
            index_offset = hg_index_offset(f, index_offset, indices[i][k], along);
        }
        nodes[k] = hg_intern(f, &(hg_term){.operation = HG_OP_GATHER, .dtype = elements.dtype,
                                           .n_args = 1, .args = {index_offset},
                                           .stream = elements.stream,
                                           .access.offset = hg_offset_of(&elements, k)});
    }
    return write_result(u, extent, step->operands[1 + n_indices], nodes);
}

/* ---- Matrix ops, which are expanded once for each matrix along the short stack axes ---- */

static bool open_matrix(hg_unroller *u, const hg_extent *stack, const hg_value *value,
                        bool is_input, hg_extent *extent, hg_node_matrix *matrix)
{
    const hg_tensor *t = &value->tensor;
    const int rank = t->ndim - stack->ndim;
    if (rank < 0 || rank > 2 || memcmp(t->dims, stack->dims, stack->ndim * sizeof *t->dims) != 0)
        return false;
    set_extent(extent, t, rank);
    const int64_t count = hg_unrolled_size(u, extent);
    if (count > u->most_elements)
        return false;
    matrix->nodes = is_input ? read_broadcast(u, extent, value) : hg_take_nodes(u, count);
    matrix->rows = rank > 1 ? (int)t->dims[t->ndim - 2] : 1;
    matrix->columns = rank > 0 ? (int)t->dims[t->ndim - 1] : 1;
    return matrix->nodes != NULL;
}

static bool unroll_matrix_op(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const size_t n_inputs = step->action.n_inputs, count = hg_operand_count(step);
    hg_extent stack = *extent, extents[HG_MAX_NATIVE_OPERANDS];
    hg_node_matrix stacks[HG_MAX_NATIVE_OPERANDS], members[HG_MAX_NATIVE_OPERANDS];
    stack.ndim -= stack.n_core;
    stack.n_core = 0;
    for (size_t i = 0; i < count; i++)
        if (!open_matrix(u, &stack, step->operands[i], i < n_inputs, &extents[i], &stacks[i]) ||
            (int64_t)stacks[i].rows * stacks[i].rows * stacks[i].columns > u->most_products)
            return false;
    if (!allow_declining(u))
        return false;
    for (int64_t k = 0, n_members = hg_unrolled_size(u, &stack); k < n_members; k++) {
        for (size_t i = 0; i < count; i++) {
            members[i] = stacks[i];
            members[i].nodes += k * stacks[i].rows * stacks[i].columns;
        }
        if (!hg_expand_matrix_op(&u->formula, step->action.params, members, members + n_inputs))
            return false;
    }
    for (size_t i = n_inputs; i < count; i++)
        write_result(u, &extents[i], step->operands[i], stacks[i].nodes);
    return true;
}

/* ---- Any step ---- */

bool hg_unroll_begin(hg_unroller *u, const hg_plan_step *first, int64_t longest)
{
    hg_extent extent;
    u->epoch++;
    u->longest = longest;
    u->mutates = u->may_decline = false;
    if (!hg_formula_begin(&u->formula))
        return false;
    u->formula.is_loop = !first;
    if (first && !(hg_extent_of(first, &extent) && hg_space_of(u, &extent, u->formula.dims)))
        return false;
    /* Beyond these, a kernel of its own is quicker for the step. A loop is judged as a whole. */
    u->most_elements = !first ? 512 : has_space(&u->formula) ? 256 : 36;
    u->most_products = first ? 64 : 256;
    /* NumPy's loops do well on complex numbers that lie side by side. */
    u->splits_complex = !has_space(&u->formula) || hg_unrolled_size(u, &extent) > 1;
    return true;
}

static bool unroll_by_kind(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    switch (step->action.kind) {
    case HG_REDUCE:
        return unroll_reduction(u, step, extent);
    case HG_MATMUL:
        return unroll_product(u, step, extent);
    case HG_WRITE:
        return unroll_write(u, step, extent);
    case HG_GATHER:
        return unroll_gather(u, step, extent);
    case HG_CALLBACK:
        return unroll_matrix_op(u, step, extent);
    default: /* or a reshape */
        return unroll_elementwise(u, step, extent);
    }
}

bool hg_unroll(hg_unroller *u, const hg_plan_step *step)
{
    hg_extent extent;
    int64_t space[HG_SPACE_RANK];
    if (!hg_extent_of(step, &extent) || !hg_space_of(u, &extent, space) ||
        memcmp(space, u->formula.dims, sizeof space) != 0)
        return false;
    if (hg_unrolled_size(u, &extent) > u->most_elements * (step->action.kind == HG_MATMUL ? 4 : 1))
        return false;
    u->n_nodes = 0;
    const bool done = unroll_by_kind(u, step, &extent);
    for (uint32_t i = 0; done && i < step->action.n_inputs; i++)
        hg_usage_of(u, step->operands[i]->storage)->n_reads++;
    return done && !u->formula.failed;
}
