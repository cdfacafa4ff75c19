/* One constructor per kind of op: each checks its operands and infers the result's shape. */
#include "graph.h"

#include <string.h>

static const hg_tensor *tensor_of(hg_handle x) { return &hg_var_of(x)->tensor; }

static hg_type type_of(const hg_tensor *t) { return (hg_type){t->dtype, t->ndim, t->dims}; }

static hg_type unpack(const int64_t *spec)
{
    return (hg_type){(int32_t)spec[0], (int32_t)spec[1], spec + 2};
}

static hg_blueprint blueprint_of(hg_kind kind, const hg_rule *rule, const hg_handle *inputs,
                                 size_t n_inputs, const hg_type *output)
{
    return (hg_blueprint){.kind = kind, .rule = rule, .inputs = inputs, .n_inputs = n_inputs,
                          .n_differentiable = n_inputs, .outputs = output, .n_outputs = 1};
}

static hg_handle add(const hg_blueprint *blueprint)
{
    hg_handle output;
    return hg_add_op(blueprint, &output) ? output : 0;
}

hg_rule *hg_rule_new(const char *name, int32_t host_id)
{
    size_t name_bytes = strlen(name) + 1;
    hg_rule *rule = hg_malloc(sizeof *rule + name_bytes);
    if (rule)
        *rule = (hg_rule){.name = memcpy(rule + 1, name, name_bytes), .host_id = host_id};
    return rule;
}

const hg_kernel *hg_kernel_new(const char *name, uintptr_t loop, uintptr_t data, int32_t n_inputs,
                               const int32_t *dtypes)
{
    hg_kernel *kernel = hg_malloc(sizeof *kernel);
    if (!kernel)
        return NULL;
    *kernel = (hg_kernel){.loop = (hg_loop)loop, .data = (void *)data, .n_inputs = n_inputs,
                          .output_dtype = dtypes[n_inputs]};
    memcpy(kernel->input_dtypes, dtypes, n_inputs * sizeof *dtypes);
    hg_choose_loops(kernel, name);
    return kernel;
}

/* ---- Leaves ---- */

hg_handle hg_leaf(const int64_t *spec, hg_loan *loan) { return hg_add_leaf(unpack(spec), loan); }

hg_handle hg_scalar(int32_t dtype, double value)
{
    hg_handle scalar = hg_add_leaf((hg_type){.dtype = dtype}, NULL);
    if (scalar)
        hg_store_double(tensor_of(scalar)->data, dtype, value);
    return scalar;
}

/* ---- Elementwise ops ---- */

static bool check_dtypes(const hg_rule *rule, const hg_kernel *kernel, const hg_handle *inputs,
                         int count)
{
    for (int i = 0; i < count; i++)
        if (tensor_of(inputs[i])->dtype != kernel->input_dtypes[i])
            return hg_fail(HG_BAD_TYPE, "%s: input %d is %s but its kernel takes %s; cast it first",
                           rule->name, i, hg_dtype_name(tensor_of(inputs[i])->dtype),
                           hg_dtype_name(kernel->input_dtypes[i]));
    return true;
}

/* Broadcasts all but the last `core` axes of the inputs into `dims`. Returns the rank, or -1. */
static int broadcast(const hg_rule *rule, const hg_handle *inputs, int count, int core,
                     int64_t *dims)
{
    int ndim = 0;
    for (int i = 0; i < count; i++)
        if (tensor_of(inputs[i])->ndim > ndim)
            ndim = tensor_of(inputs[i])->ndim;
    for (int axis = 0; axis < ndim - core; axis++) {
        const hg_tensor *decider = NULL;
        dims[axis] = 1;
        for (int i = 0; i < count; i++) {
            const hg_tensor *t = tensor_of(inputs[i]);
            int own = axis - (ndim - t->ndim);
            if (own < 0 || t->dims[own] == 1 || t->dims[own] == dims[axis])
                continue;
            if (decider) {
                hg_fail(HG_BAD_VALUE, "%s: shapes %s and %s do not broadcast; counting from the "
                        "last axis, sizes must be equal or 1", rule->name, HG_SHAPE(decider),
                        HG_SHAPE(t));
                return -1;
            }
            decider = t;
            dims[axis] = t->dims[own];
        }
    }
    return ndim;
}

hg_handle hg_elementwise(const hg_rule *rule, const hg_kernel *kernel, const hg_handle *inputs)
{
    int64_t dims[HG_MAX_RANK];
    if (!check_dtypes(rule, kernel, inputs, kernel->n_inputs))
        return 0;
    hg_type type = {kernel->output_dtype, broadcast(rule, inputs, kernel->n_inputs, 0, dims), dims};
    if (type.ndim < 0)
        return 0;
    hg_blueprint blueprint = blueprint_of(HG_ELEMENTWISE, rule, inputs, kernel->n_inputs, &type);
    blueprint.kernel = kernel;
    return add(&blueprint);
}

hg_handle hg_unary(const hg_rule *rule, hg_handle x)
{
    const hg_kernel *kernel = rule->by_dtype[tensor_of(x)->dtype];
    return kernel ? hg_elementwise(rule, kernel, &x) : 0;
}

hg_handle hg_binary(const hg_rule *rule, hg_handle x, hg_handle y)
{
    int32_t dtype = tensor_of(x)->dtype;
    if (dtype != tensor_of(y)->dtype || !rule->by_dtype[dtype])
        return 0;
    return hg_elementwise(rule, rule->by_dtype[dtype], (hg_handle[]){x, y});
}

/* Builds an op on x and a scalar. Returns 0 unless x is floating, since only then does the scalar
 * always take x's dtype. */
static hg_handle with_scalar(const hg_rule *rule, hg_handle x, size_t position, double value)
{
    hg_type type = type_of(tensor_of(x));
    int32_t dtype = type.dtype;
    const hg_kernel *kernel = rule->by_dtype[dtype];
    if (!kernel || !hg_is_inexact(dtype))
        return 0;
    type.dtype = kernel->output_dtype;
    hg_blueprint blueprint = blueprint_of(HG_ELEMENTWISE, rule, NULL, 2, &type);
    blueprint.kernel = kernel;
    return hg_add_op_with_scalar(&blueprint, (hg_handle[]){x, x}, position, dtype, value);
}

hg_handle hg_binary_scalar(const hg_rule *rule, hg_handle x, double y)
{
    return with_scalar(rule, x, 1, y);
}

hg_handle hg_scalar_binary(const hg_rule *rule, double x, hg_handle y)
{
    return with_scalar(rule, y, 0, x);
}

hg_handle hg_cast(const hg_rule *rule, hg_handle x, int32_t dtype)
{
    return hg_elementwise(rule, hg_cast_kernel(tensor_of(x)->dtype, dtype), &x);
}

/* ---- Reductions and products ---- */

hg_handle hg_reduce(const hg_rule *rule, const hg_kernel *kernel, hg_handle x, uint32_t axes,
                    bool keepdims, int32_t identity)
{
    const hg_tensor *t = tensor_of(x);
    int64_t dims[HG_MAX_RANK];
    hg_type type = {t->dtype, 0, dims};
    if (!check_dtypes(rule, kernel, &x, 1))
        return 0;
    for (int axis = 0; axis < t->ndim; axis++) {
        bool reduced = axes >> axis & 1;
        if (reduced && t->dims[axis] == 0 && identity == HG_NO_IDENTITY)
            return hg_fail(HG_BAD_VALUE, "%s: axis %d of shape %s is empty, so there is no value "
                           "to pick; reduce an axis that has elements", rule->name, axis,
                           HG_SHAPE(t));
        if (!reduced || keepdims)
            dims[type.ndim++] = reduced ? 1 : t->dims[axis];
    }
    hg_blueprint blueprint = blueprint_of(HG_REDUCE, rule, &x, 1, &type);
    blueprint.kernel = kernel;
    blueprint.params = (int64_t[]){axes, keepdims, identity};
    blueprint.n_params = 3;
    return add(&blueprint);
}

hg_handle hg_matmul(const hg_rule *rule, const hg_kernel *kernel, hg_handle a, hg_handle b,
                    uint32_t zeros_win)
{
    const hg_handle inputs[] = {a, b};
    const hg_tensor *left = tensor_of(a), *right = tensor_of(b);
    if (left->ndim < 2 || right->ndim < 2 ||
        left->dims[left->ndim - 1] != right->dims[right->ndim - 2])
        return hg_fail(HG_BAD_VALUE, "%s: cannot multiply shapes %s and %s; the left operand "
                       "needs as many columns as the right one has rows", rule->name,
                       HG_SHAPE(left), HG_SHAPE(right));
    int64_t dims[HG_MAX_RANK];
    hg_type type = {kernel->output_dtype, broadcast(rule, inputs, 2, 2, dims), dims};
    if (type.ndim < 0 || !check_dtypes(rule, kernel, inputs, 2))
        return 0;
    dims[type.ndim - 2] = left->dims[left->ndim - 2];
    dims[type.ndim - 1] = right->dims[right->ndim - 1];
    hg_blueprint blueprint = blueprint_of(HG_MATMUL, rule, inputs, 2, &type);
    blueprint.kernel = kernel;
    blueprint.params = (int64_t[]){zeros_win};
    blueprint.n_params = 1;
    return add(&blueprint);
}

/* ---- Views ---- */

static bool check_map(const hg_rule *rule, const hg_tensor *base, const int64_t *map, hg_type view)
{
    for (int axis = 0; axis < view.ndim; axis++)
        if (view.dims[axis] <= 0)
            return true; /* nothing is read, or the size is refused later */
    for (int axis = 0; axis < base->ndim; axis++, map += 3) {
        int64_t view_axis = map[0], first = map[1], step = map[2], last = first, span;
        bool valid = view_axis >= -1 && view_axis < view.ndim;
        if (valid && view_axis >= 0)
            valid = !__builtin_mul_overflow(view.dims[view_axis] - 1, step, &span) &&
                    !__builtin_add_overflow(first, span, &last);
        if (!valid || first < 0 || last < 0 || first >= base->dims[axis] ||
            last >= base->dims[axis])
            return hg_fail(HG_BAD_VALUE, "%s: a view of shape %s leaves axis %d of shape %s",
                           rule->name, hg_format_dims(view.ndim, view.dims).text, axis,
                           HG_SHAPE(base));
    }
    return true;
}

hg_handle hg_view(const hg_rule *rule, hg_handle x, int32_t ndim, const int64_t *dims,
                  const int64_t *map)
{
    const hg_tensor *base = tensor_of(x);
    hg_type type = {base->dtype, ndim, dims};
    if (!hg_check_rank(rule->name, ndim) || !check_map(rule, base, map, type))
        return 0;
    hg_blueprint blueprint = blueprint_of(HG_VIEW, rule, &x, 1, &type);
    blueprint.params = map;
    blueprint.n_params = 3 * (size_t)base->ndim;
    return add(&blueprint);
}

hg_handle hg_reshape(const hg_rule *rule, hg_handle x, int32_t ndim, const int64_t *dims)
{
    const hg_tensor *base = tensor_of(x);
    int64_t resolved[HG_MAX_RANK], known = 1, *unknown = NULL;
    bool valid = true;
    if (!hg_check_rank(rule->name, ndim))
        return 0;
    for (int axis = 0; axis < ndim; axis++) {
        resolved[axis] = dims[axis];
        if (dims[axis] == -1 && !unknown)
            unknown = &resolved[axis];
        else
            valid &= dims[axis] >= 0 && !__builtin_mul_overflow(known, dims[axis], &known);
    }
    if (!valid || (unknown ? known == 0 || base->size % known != 0 : known != base->size))
        return hg_fail(HG_BAD_VALUE, "%s: cannot reshape %s into %s; the sizes must multiply to "
                       "%lld, and only one may be -1", rule->name, HG_SHAPE(base),
                       hg_format_dims(ndim, dims).text, (long long)base->size);
    if (unknown)
        *unknown = base->size / known;
    hg_type type = {base->dtype, ndim, resolved};
    hg_blueprint blueprint = blueprint_of(HG_RESHAPE, rule, &x, 1, &type);
    return add(&blueprint);
}

hg_handle hg_write(const hg_rule *rule, const hg_kernel *kernel, const hg_handle *inputs,
                   size_t n_inputs, const int64_t *maps)
{
    const hg_tensor *base = tensor_of(inputs[0]);
    size_t map_size = 3 * (size_t)base->ndim;
    for (size_t i = 1; i < n_inputs; i++) {
        const hg_tensor *piece = tensor_of(inputs[i]);
        if (piece->dtype != base->dtype)
            return hg_fail(HG_BAD_TYPE, "%s: cannot store %s in %s; cast it first", rule->name,
                           hg_dtype_name(piece->dtype), hg_dtype_name(base->dtype));
        if (!check_map(rule, base, maps + (i - 1) * map_size, type_of(piece)))
            return 0;
    }
    hg_type type = type_of(base);
    hg_blueprint blueprint = blueprint_of(HG_WRITE, rule, inputs, n_inputs, &type);
    blueprint.kernel = kernel;
    blueprint.params = maps;
    blueprint.n_params = (n_inputs - 1) * map_size;
    return add(&blueprint);
}

/* Adds a gather or a scatter, whose last inputs are its indices. */
static hg_handle add_with_pattern(hg_blueprint *blueprint, size_t n_indices, const int64_t *pattern)
{
    blueprint->n_differentiable -= n_indices;
    blueprint->params = pattern;
    blueprint->n_params = 1 + 3 * (size_t)tensor_of(blueprint->inputs[0])->ndim + 2 * n_indices;
    return add(blueprint);
}

hg_handle hg_gather(const hg_rule *rule, const hg_handle *base_and_indices, size_t n_inputs,
                    int32_t ndim, const int64_t *dims, const int64_t *pattern)
{
    hg_type type = {tensor_of(base_and_indices[0])->dtype, ndim, dims};
    hg_blueprint blueprint = blueprint_of(HG_GATHER, rule, base_and_indices, n_inputs, &type);
    return add_with_pattern(&blueprint, n_inputs - 1, pattern);
}

hg_handle hg_scatter(const hg_rule *rule, const hg_kernel *add, const hg_handle *inputs,
                     size_t n_inputs, const int64_t *pattern)
{
    hg_type type = type_of(tensor_of(inputs[0]));
    hg_blueprint blueprint = blueprint_of(HG_SCATTER, rule, inputs, n_inputs, &type);
    blueprint.kernel = add;
    return add_with_pattern(&blueprint, n_inputs - 2, pattern);
}

hg_handle hg_identity(const hg_rule *rule, hg_handle x, uint32_t options)
{
    hg_type type = type_of(tensor_of(x));
    hg_blueprint blueprint = blueprint_of(HG_ALIAS, rule, &x, 1, &type);
    blueprint.n_differentiable = options & HG_DETACH ? 0 : 1;
    blueprint.traced = options & HG_TRACE;
    return add(&blueprint);
}

/* ---- Ops that the host defines ---- */

bool hg_build_host_op(const hg_host_op *request, hg_handle *outputs)
{
    size_t count = request->n_outputs;
    hg_type only, *types = count == 1 ? &only : hg_malloc(count * sizeof *types);
    if (!types)
        return false;
    for (size_t i = 0; i < count; i++)
        types[i] = request->specs
                       ? unpack(request->specs[i])
                       : type_of(tensor_of(request->inputs[request->n_inputs - count + i]));
    hg_kind kind = !request->specs ? HG_ALIAS : request->rule->is_loop ? HG_LOOP : HG_CALLBACK;
    hg_blueprint blueprint =
        blueprint_of(kind, request->rule, request->inputs, request->n_inputs, types);
    blueprint.n_outputs = count;
    blueprint.n_differentiable = request->n_differentiable;
    blueprint.payload = request->payload;
    blueprint.task = request->task;
    if (kind == HG_LOOP || request->n_inputs + count <= HG_MAX_NATIVE_OPERANDS) {
        blueprint.params = request->params;
        blueprint.n_params = request->n_params;
    }
    bool built = hg_add_op(&blueprint, outputs);
    if (types != &only)
        hg_free(types);
    return built;
}
