/* Translates gathers and scatters into terms of a formula. There are three kinds of base:
 *   memory that the formula does not change, from which any number of points can load at once;
 *   a loop's carry that stays in memory, which its steps read and write in order;
 *   any other short array in a loop, whose elements are terms that the index chooses among.
 * An index that is a constant is applied here, and leaves nothing to compute or to choose. */
#include "unroll.h"

enum { MOST_CHOICES = 1024 };

/* The elements that a step picks. Each lies at its `offset`, which includes the constant indices,
 * plus the byte offset that the other indices give. */
typedef struct {
    hg_elements block;                 /* the picks if all indices were 0 */
    int64_t offsets[HG_MOST_ELEMENTS]; /* for each element of the block */
    hg_node *index_offsets;            /* likewise */
    bool is_constant;                  /* all indices are constants */
    int64_t spacing;                   /* a common divisor of all the index offsets */
    int64_t lowest, highest;           /* their range */
    int64_t n_choices;                 /* the most values that one of them can take */
} picks;

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static void find_block(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent,
                       const hg_value *base, hg_elements *elements)
{
    const int64_t *pattern = step->action.params;
    const int n_block_axes = (int)pattern[0], lead = extent->ndim - n_block_axes;
    hg_strides strides = {0};
    hg_tensor block = {.dims = (int64_t *)extent->dims + lead, .strides = strides + lead,
                       .size = 1, .ndim = n_block_axes};
    hg_apply_map(&base->tensor, pattern + 1, &block);
    hg_find_elements(u, extent, base, strides, block.data - base->tensor.data, elements);
}

/* Adds one index to the offsets of the picks, if it is constant and in bounds for all of them. */
static bool add_constant_index(const hg_formula *f, const hg_node *index,
                               const hg_indexed_axis *along, picks *p)
{
    for (int64_t k = 0; k < p->block.count; k++) {
        const hg_term *term = &f->terms[index[k]];
        const int64_t given = (int64_t)term->constant.bits[0];
        if (term->operation != HG_OP_CONSTANT ||
            !hg_is_in_bounds(along, given, given < 0 ? given + along->size : given))
            return false;
    }
    for (int64_t k = 0; k < p->block.count; k++) {
        const int64_t given = (int64_t)f->terms[index[k]].constant.bits[0];
        p->offsets[k] += (given < 0 ? given + along->size : given) * along->stride;
    }
    return true;
}

static void add_computed_index(hg_formula *f, const hg_node *index, const hg_indexed_axis *along,
                               picks *p)
{
    const int64_t reach = (along->size - 1) * along->stride;
    p->is_constant = false;
    p->spacing = common_divisor(p->spacing, along->stride);
    p->lowest += hg_min(reach, 0);
    p->highest += hg_max(reach, 0);
    p->n_choices = hg_min(p->n_choices * along->size, MOST_CHOICES + 1);
    for (int64_t k = 0; k < p->block.count; k++)
        p->index_offsets[k] = hg_index_offset(f, p->index_offsets[k], index[k], *along);
}

/* Computes the offsets of the picks. The step's indices are its inputs from `first_index`
 * on. */
static bool read_indices(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent,
                         const hg_value *base, uint32_t first_index, picks *p)
{
    hg_formula *f = &u->formula;
    const int64_t *shifted = step->action.params + 1 + 3 * base->tensor.ndim;
    const int lead = extent->ndim - (int)step->action.params[0];
    if (p->block.count > HG_MOST_ELEMENTS ||
        !(p->index_offsets = hg_take_nodes(u, p->block.count)) || !hg_allow_declining(u))
        return false;
    p->is_constant = true;
    p->spacing = p->lowest = p->highest = 0;
    p->n_choices = 1;
    for (int64_t k = 0; k < p->block.count; k++) {
        p->offsets[k] = hg_offset_of(&p->block, k);
        p->index_offsets[k] = hg_number(f, HG_INT64, 0);
    }
    const hg_node *indices[HG_MAX_RANK + 1];
    const uint32_t n_indices = step->action.n_inputs - first_index;
    if (n_indices > HG_MAX_RANK + 1)
        return false;
    for (uint32_t i = 0; i < n_indices; i++) {
        hg_elements of_index;
        hg_strides strides = {0};
        hg_broadcast_strides(hg_operand_type(step, first_index + i), lead, strides);
        hg_find_elements(u, extent, step->operands[first_index + i], strides, 0, &of_index);
        if (!(indices[i] = hg_read_elements(u, &of_index)))
            return false;
    }
    /* Index terms are built only once nothing can fail, since they are checked even if unused. */
    for (uint32_t i = 0; i < n_indices; i++) {
        const hg_indexed_axis along = hg_indexed_axis_of(&base->tensor, shifted + 2 * i);
        if (!add_constant_index(f, indices[i], &along, p))
            add_computed_index(f, indices[i], &along, p);
    }
    return true;
}

/* ---- Choosing among terms ---- */

static hg_node *read_choices(hg_unroller *u, const hg_value *base, const picks *p, hg_elements *all)
{
    hg_extent whole;
    hg_set_extent(&whole, &base->tensor, 0);
    if (!hg_is_real(base->tensor.dtype) || !hg_fits_space(u, &whole) ||
        base->tensor.size > u->most_elements || p->n_choices * p->block.count > MOST_CHOICES)
        return NULL;
    hg_find_broadcast(u, &whole, base, all);
    return hg_read_elements(u, all);
}

/* A term that says whether pick `k` is the element at `offset`, or 0 if it never can be. */
static hg_node is_picked(hg_formula *f, const picks *p, int64_t k, int64_t offset)
{
    const int64_t distance = offset - p->offsets[k];
    if (distance < p->lowest || distance > p->highest || (distance && distance % p->spacing != 0))
        return 0;
    return hg_compute(f, HG_OP_EQUAL, hg_cast_exactly(f, p->index_offsets[k], HG_FLOAT64),
                      hg_number(f, HG_FLOAT64, (double)distance), 0);
}

static bool choose(hg_unroller *u, const hg_value *base, const picks *p, hg_node *results)
{
    hg_formula *f = &u->formula;
    hg_elements all;
    const hg_node *choices = read_choices(u, base, p, &all);
    for (int64_t k = 0; choices && k < p->block.count; k++) {
        results[k] = 0;
        for (int64_t j = 0; j < all.count; j++) {
            const hg_node is_it = is_picked(f, p, k, hg_offset_of(&all, j));
            if (is_it)
                results[k] = results[k] ? hg_compute(f, HG_OP_WHERE, is_it, choices[j], results[k])
                                        : choices[j];
        }
    }
    return choices != NULL;
}

static bool replace_chosen(hg_unroller *u, const hg_plan_step *step, const picks *p,
                           const hg_node *values)
{
    hg_formula *f = &u->formula;
    const hg_value *out = step->operands[step->action.n_inputs];
    hg_extent whole;
    hg_elements all;
    hg_node *nodes = read_choices(u, step->operands[0], p, &all);
    if (!nodes)
        return false;
    hg_set_extent(&whole, &out->tensor, 0);
    hg_find_broadcast(u, &whole, out, &all);
    for (int64_t k = 0; k < p->block.count; k++) {
        for (int64_t j = 0; j < all.count; j++) {
            const hg_node is_it = is_picked(f, p, k, hg_offset_of(&all, j));
            if (!is_it)
                continue;
            const hg_node new =
                step->action.kernel ? hg_compute(f, HG_OP_ADD, nodes[j], values[k], 0) : values[k];
            nodes[j] = hg_compute(f, HG_OP_WHERE, is_it, new, nodes[j]);
        }
    }
    hg_write_elements(u, &all, nodes, !step->is_in_place);
    return true;
}

/* ---- The steps ---- */

bool hg_unroll_gather(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    hg_formula *f = &u->formula;
    const hg_value *base = step->operands[0];
    picks p;
    find_block(u, step, extent, base, &p.block);
    hg_usage *usage = hg_usage_of(u, base->storage);
    const hg_stream *stream = &f->streams[p.block.stream];
    const bool is_fixed = !stream->varies && !stream->is_carry && usage->content <= HG_READ;
    hg_node *nodes = hg_take_nodes(u, p.block.count);
    if (!nodes || !(is_fixed || f->is_loop) || !read_indices(u, step, extent, base, 1, &p))
        return false;
    if (is_fixed) {
        usage->content = HG_READ;
        usage->is_read_across |= hg_has_space(f);
        for (int64_t k = 0; k < p.block.count; k++) {
            const hg_term gather = {.operation = HG_OP_GATHER, .dtype = p.block.dtype, .n_args = 1,
                                    .args = {p.index_offsets[k]}, .stream = p.block.stream,
                                    .access.offset = p.offsets[k]};
            nodes[k] = p.is_constant ? hg_load(f, p.block.stream, p.offsets[k], p.block.dtype)
                                     : hg_intern(f, &gather);
        }
    } else if (usage->latest_access) {
        for (int64_t k = 0; k < p.block.count; k++)
            nodes[k] = hg_access_carry(u, &p.block, p.index_offsets[k], p.offsets[k], 0);
    } else if (!choose(u, base, &p, nodes)) {
        return false;
    }
    return hg_write_result(u, extent, step->operands[step->action.n_inputs], nodes);
}

/* Outside a loop, a scatter does as well by its own kernel. */
bool hg_unroll_scatter(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    hg_formula *f = &u->formula;
    const hg_value *out = step->operands[step->action.n_inputs];
    if (!f->is_loop)
        return false;
    picks p;
    find_block(u, step, extent, out, &p.block);
    const hg_node *values = hg_read_broadcast(u, extent, step->operands[1]);
    if (!values || !read_indices(u, step, extent, out, 2, &p))
        return false;
    if (!hg_usage_of(u, out->storage)->latest_access)
        return replace_chosen(u, step, &p, values);
    const hg_kernel *add = step->action.kernel;
    if (!step->is_in_place || (add && p.block.dtype == HG_FLOAT16))
        return false;
    for (int64_t k = 0; k < p.block.count; k++) {
        const int64_t offset = p.offsets[k];
        hg_node value = values[k];
        if (add) {
            const hg_node old = hg_access_carry(u, &p.block, p.index_offsets[k], offset, 0);
            value = hg_has_arithmetic(u, p.block.dtype)
                        ? hg_combine(f, HG_OP_ADD, old, value)
                        : hg_call(f, NULL, add, (hg_node[]){old, value});
        }
        hg_access_carry(u, &p.block, p.index_offsets[k], offset, value);
    }
    return true;
}
