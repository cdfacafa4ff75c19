/* Translates each kind of plan step into terms of a formula. A step reads the elements of its
 * inputs as terms, adds its arithmetic, and writes terms to the elements of its outputs. It returns
 * false if the formula cannot express it. unroll.h explains short and long axes. */
#include "unroll.h"

#include "../formula/matrices.h"

#include <string.h>

/* A row's chunks are added up in turn and by one thread, which limits the length of a row. */
enum { LONGEST_ROW = 1 << 14 };
/* Fewer terms than this are added one after another, as NumPy does. */
enum { FEWEST_BY_HALVES = 8 };

/* Whether the step calls hg_integer_power, the only native kernel that `power` has. */
static bool is_integer_power(const hg_action *action)
{
    return action->kind == HG_CALLBACK && action->n_params > 0 &&
           strcmp(action->rule->name, "power") == 0;
}

bool hg_extent_of(const hg_plan_step *step, hg_extent *extent)
{
    const hg_action *action = &step->action;
    for (size_t i = 0; i < hg_operand_count(step); i++)
        if (hg_operand_type(step, i)->size == 0)
            return false;
    switch (is_integer_power(action) ? HG_ELEMENTWISE : action->kind) {
    case HG_ELEMENTWISE:
    case HG_GATHER:
        hg_set_extent(extent, hg_operand_type(step, action->n_inputs), 0);
        return true;
    case HG_REDUCE:
    case HG_RESHAPE:
        hg_set_extent(extent, hg_operand_type(step, 0), 0);
        return true;
    case HG_SCATTER:
        hg_set_extent(extent, hg_operand_type(step, 1), 0);
        return true;
    case HG_WRITE:
        hg_set_extent(extent, hg_operand_type(step, action->n_inputs - 1), 0);
        return step->is_in_place && action->n_inputs == 2;
    case HG_MATMUL: /* the result's axes, then the one that is summed over */
        hg_set_extent(extent, hg_operand_type(step, 2), 0);
        extent->dims[extent->ndim++] =
            hg_operand_type(step, 0)->dims[hg_operand_type(step, 0)->ndim - 1];
        return hg_is_real(hg_operand_type(step, 0)->dtype) ||
               hg_is_complex(hg_operand_type(step, 0)->dtype);
    case HG_CALLBACK:
        if (!hg_has_matrix_formula(action->params, action->n_params) ||
            hg_operand_type(step, 0)->ndim < 2)
            return false;
        hg_set_extent(extent, hg_operand_type(step, 0), 2);
        return true;
    default:
        return false;
    }
}

/* ---- Elementwise steps ---- */

static bool unroll_elementwise(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const hg_action *action = &step->action;
    const int64_t count = hg_unrolled_size(u, extent);
    const char *name = action->rule ? action->rule->name : NULL;
    hg_node *inputs[HG_MAX_KERNEL_INPUTS], *results = hg_take_nodes(u, count);
    if (!results)
        return false;
    for (uint32_t i = 0; i < action->n_inputs; i++)
        if (!(inputs[i] = hg_read_broadcast(u, extent, step->operands[i])))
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
    return hg_write_result(u, extent, step->operands[action->n_inputs], results);
}

/* A negative exponent makes the formula decline, and the step then raises. On a long array, the
 * step's own test of the exponents is quicker. */
static bool unroll_integer_power(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    hg_formula *f = &u->formula;
    const hg_kernel *power = (const hg_kernel *)step->action.params[1];
    const hg_kernel *to_real = hg_cast_kernel(power->output_dtype, HG_FLOAT64);
    if (hg_has_space(f))
        return false;
    hg_node *bases = hg_read_broadcast(u, extent, step->operands[0]);
    const hg_node *exponents = hg_read_broadcast(u, extent, step->operands[1]);
    if (!bases || !exponents || !hg_allow_declining(u))
        return false;
    for (int64_t k = 0, count = hg_unrolled_size(u, extent); k < count; k++) {
        const hg_node real = hg_call(f, NULL, to_real, &exponents[k]);
        hg_require_positive(f, hg_compute(f, HG_OP_ADD, real, hg_number(f, HG_FLOAT64, 1), 0));
        bases[k] = hg_call(f, NULL, power, (hg_node[]){bases[k], exponents[k]});
    }
    return hg_write_result(u, extent, step->operands[2], bases);
}

/* ---- Reductions ---- */

typedef struct {
    uint64_t axes;
    const hg_kernel *kernel; /* NULL for a sum by the formula's own arithmetic */
    int32_t identity;
    hg_node start; /* the initial value, or 0 to start from the first term */
    hg_node (*finish)(hg_formula *f, hg_node total); /* gives the result of a count, or is NULL */
} reduction;

static hg_node add_term(hg_formula *f, const reduction *how, hg_node total, hg_node term)
{
    if (!total)
        return term;
    if (how->kernel)
        return hg_call(f, NULL, how->kernel, (hg_node[]){total, term});
    return hg_combine(f, HG_OP_ADD, total, term);
}

/* Reduces `count` terms into the first. Adding one half to the other makes the chain of
 * dependent instructions short, and lets each round run in SIMD vectors. */
static void by_halves(hg_formula *f, const reduction *how, hg_node *terms, int64_t count)
{
    for (; count > 1; count -= count / 2)
        for (int64_t k = 0; k < count / 2; k++)
            terms[k] = add_term(f, how, terms[k], terms[count - count / 2 + k]);
}

/* Reduces the short axes by terms, to one total for each element of the result. Sinks then reduce
 * the totals over all the long axes, or over the last one. */
static bool reduce(hg_unroller *u, const hg_extent *extent, hg_node *terms, reduction how,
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
    int64_t count = hg_unrolled_size(u, extent);
    const bool may_reorder = !how.kernel || !hg_is_inexact(out->tensor.dtype);
    if (n_totals == 1 && may_reorder && count >= FEWEST_BY_HALVES && !hg_has_space(f)) {
        by_halves(f, &how, terms, count);
        count = 1;
    }
    for (int64_t k = 0; k < count; k++) {
        hg_node *total = &totals[hg_offset_of(&totals_of_terms, k)];
        *total = add_term(f, &how, *total, terms[k]);
    }
    for (int64_t k = 0; how.finish && k < n_totals; k++)
        totals[k] = how.finish(f, totals[k]);
    if (n_long_reduced == 0)
        return hg_write_result(u, &kept, out, totals);
    hg_strides strides;
    hg_elements elements;
    hg_contiguous_strides(&kept, out->tensor.dtype, strides);
    for (int axis = 0; axis < extent->ndim; axis++) {
        strides[axis] = kept.dims[axis] > 1 ? strides[axis] : 0;
        kept.dims[axis] = hg_is_long(u, extent, axis) ? extent->dims[axis] : kept.dims[axis];
    }
    hg_find_elements(u, &kept, out, strides, 0, &elements);
    hg_term sink = {.kernel = how.kernel, .operation = HG_OP_REDUCE, .stream = elements.stream,
                    .access.identity = how.identity};
    for (int64_t k = 0; k < n_totals; k++) {
        sink.access.offset = hg_offset_of(&elements, k);
        hg_sink_value(f, sink, totals[k], !how.kernel);
    }
    hg_usage *usage = hg_usage_of(u, out->storage);
    usage->content = HG_IN_MEMORY;
    usage->is_fresh = true;
    return true;
}

/* ---- Reductions of a few bools. These are counted in float64, for which the formula has its own
 * instructions, since a kernel's call would cost more than its work. ---- */

static bool is_cast_from(const hg_formula *f, hg_node x, int32_t dtype)
{
    return f->terms[x].operation == HG_OP_CALL &&
           f->terms[x].kernel == hg_cast_kernel(dtype, hg_dtype_of(f, x));
}

/* 1 where a bool equals `wanted`, and 0 elsewhere. */
static hg_node as_count(hg_formula *f, hg_node x, bool wanted)
{
    const hg_term term = f->terms[x];
    const int32_t dtype = hg_dtype_of(f, term.args[0]);
    if (term.operation == HG_OP_CALL && hg_is_real(dtype)) {
        const bool is_cast = is_cast_from(f, x, dtype);
        if (is_cast || term.kernel->vector_loop == hg_vector_loop("not_equal", dtype)) {
            const hg_node other = is_cast ? hg_number(f, dtype, 0) : term.args[1];
            return as_count(f, hg_compute(f, HG_OP_EQUAL, term.args[0], other, 0), !wanted);
        }
    }
    const hg_node yes = hg_number(f, HG_FLOAT64, wanted), no = hg_number(f, HG_FLOAT64, !wanted);
    return hg_compute(f, HG_OP_WHERE, x, yes, no);
}

static hg_node is_some(hg_formula *f, hg_node total)
{
    return hg_compute(f, HG_OP_GREATER, total, hg_number(f, HG_FLOAT64, 0), 0);
}

static hg_node is_none(hg_formula *f, hg_node total)
{
    return hg_compute(f, HG_OP_EQUAL, total, hg_number(f, HG_FLOAT64, 0), 0);
}

static hg_node as_integer(hg_formula *f, hg_node total)
{
    return hg_cast_exactly(f, total, HG_INT64);
}

/* Turns `any`, `all` or a sum of bools into a count, and leaves any other reduction as it is. */
static void count_bools(hg_formula *f, hg_node *terms, int64_t count, reduction *how)
{
    const int32_t dtype = hg_dtype_of(f, terms[0]);
    bool is_sum = dtype == HG_INT64 && how->identity == 0;
    for (int64_t k = 0; is_sum && k < count; k++)
        is_sum = is_cast_from(f, terms[k], HG_BOOL);
    if (!is_sum && (dtype != HG_BOOL || how->identity == HG_NO_IDENTITY))
        return;
    const bool is_all = how->identity == 1; /* which counts the false ones */
    for (int64_t k = 0; k < count; k++)
        terms[k] = as_count(f, is_sum ? f->terms[terms[k]].args[0] : terms[k], !is_all);
    *how = (reduction){.axes = how->axes};
    how->finish = is_sum ? as_integer : is_all ? is_none : is_some;
}

/* ---- Reductions and products as steps ---- */

static bool unroll_reduction(hg_unroller *u, const hg_plan_step *step, const hg_extent *extent)
{
    const int32_t dtype = hg_operand_type(step, 0)->dtype,
                  identity = (int32_t)step->action.params[2];
    const bool is_own_sum = identity == 0 && hg_has_arithmetic(u, dtype);
    reduction how = {
        .axes = (uint64_t)step->action.params[0],
        .kernel = is_own_sum ? NULL : step->action.kernel,
        .identity = identity,
        .start = identity == HG_NO_IDENTITY ? 0 : hg_number(&u->formula, dtype, identity),
    };
    /* NumPy's loop keeps a float16 total in higher precision. */
    hg_node *terms =
        dtype == HG_FLOAT16 ? NULL : hg_read_broadcast(u, extent, step->operands[0]);
    if (terms && !hg_has_space(&u->formula))
        count_bools(&u->formula, terms, hg_unrolled_size(u, extent), &how);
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
        !hg_has_arithmetic(u, hg_operand_type(step, 2)->dtype))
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
                           .start =
                               zeros_win ? 0 : hg_number(f, hg_operand_type(step, 2)->dtype, 0)};
    return reduce(u, extent, left, sum, step->operands[2]);
}

/* ---- Matrix ops, which are expanded once for each matrix along the short stack axes ---- */

static bool open_matrix(hg_unroller *u, const hg_extent *stack, const hg_value *value,
                        bool is_input, hg_extent *extent, hg_node_matrix *matrix)
{
    const hg_tensor *t = &value->tensor;
    const int rank = t->ndim - stack->ndim;
    if (rank < 0 || rank > 2 || memcmp(t->dims, stack->dims, stack->ndim * sizeof *t->dims) != 0)
        return false;
    hg_set_extent(extent, t, rank);
    const int64_t count = hg_unrolled_size(u, extent);
    if (count > u->most_elements)
        return false;
    matrix->nodes = is_input ? hg_read_broadcast(u, extent, value) : hg_take_nodes(u, count);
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
    if (!hg_allow_declining(u))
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
        hg_write_result(u, &extents[i], step->operands[i], stacks[i].nodes);
    return true;
}

/* ---- Any step ---- */

bool hg_unroll_begin(hg_unroller *u, const hg_extent *extent, int64_t longest)
{
    u->epoch++;
    u->longest = longest;
    u->mutates = u->may_decline = false;
    if (!hg_formula_begin(&u->formula))
        return false;
    u->formula.is_loop = !extent;
    if (extent && !hg_space_of(u, extent, u->formula.dims))
        return false;
    /* Beyond these sizes, a kernel of its own is quicker for the step. A loop is judged as a
     * whole. */
    u->most_elements = !extent ? 512 : hg_has_space(&u->formula) ? 256 : 36;
    u->most_products = extent ? 64 : 256;
    /* NumPy's loops do well on complex numbers that lie side by side. */
    u->splits_complex = !hg_has_space(&u->formula) || hg_unrolled_size(u, extent) > 1;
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
        return hg_unroll_write(u, step, extent);
    case HG_GATHER:
        return hg_unroll_gather(u, step, extent);
    case HG_SCATTER:
        return hg_unroll_scatter(u, step, extent);
    case HG_CALLBACK:
        return is_integer_power(&step->action) ? unroll_integer_power(u, step, extent)
                                               : unroll_matrix_op(u, step, extent);
    default: /* or a reshape */
        return unroll_elementwise(u, step, extent);
    }
}

bool hg_unroll(hg_unroller *u, const hg_plan_step *step)
{
    hg_extent extent;
    if (!hg_extent_of(step, &extent))
        return false;
    u->n_nodes = 0;
    const int64_t most = u->most_elements * (step->action.kind == HG_MATMUL ? 4 : 1);
    const bool done =
        hg_fits_space(u, &extent)
            ? hg_unrolled_size(u, &extent) <= most && unroll_by_kind(u, step, &extent)
            : step->action.kind == HG_WRITE && hg_unroll_patch(u, step);
    for (uint32_t i = 0; done && i < step->action.n_inputs; i++)
        hg_usage_of(u, step->operands[i]->storage)->n_reads++;
    return done && !u->formula.failed;
}
