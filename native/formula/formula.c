/* Builds the terms of a formula. A new term is simplified algebraically, then folded if its
 * arguments are constants, and last looked up in a hash table, so that equal terms are shared. */
#include "formula.h"

#include <math.h>
#include <string.h>

/* The names of the ops, which are also those of their vector loops. */
static const struct {
    const char *name;
    int n_args;
} arithmetic[HG_OP_COUNT] = {
    [HG_OP_ADD] = {"add", 2},
    [HG_OP_SUBTRACT] = {"subtract", 2},
    [HG_OP_MULTIPLY] = {"multiply", 2},
    [HG_OP_DIVIDE] = {"divide", 2},
    [HG_OP_NEGATIVE] = {"negative", 1},
    [HG_OP_CHAIN] = {"chain", 2},
    [HG_OP_CHAIN_BOTH] = {"chain_both", 2},
    [HG_OP_MULTIPLY_ADD] = {"multiply_add", 3},
    [HG_OP_CHAIN_ADD] = {"chain_add", 3},
    [HG_OP_ABSOLUTE] = {"absolute", 1},
    [HG_OP_MAXIMUM] = {"maximum", 2},
    [HG_OP_SQRT] = {"sqrt", 1},
    [HG_OP_LOG] = {"log", 1},
    [HG_OP_GREATER] = {"greater", 2},
    [HG_OP_EQUAL] = {"equal", 2},
    [HG_OP_WHERE] = {"where", 3},
};

/* ---- Terms ---- */

enum { FIRST_TABLE_SIZE = 64, KEY_BYTES = offsetof(hg_term, now) };

/* The entry of an equal term, or the empty one where it belongs. The table is at most half full. */
static hg_node *entry_for(const hg_formula *f, const hg_term *term)
{
    uint64_t words[sizeof *term / 8] = {0}, hash = 0;
    memcpy(words, term, KEY_BYTES);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ hash >> 29 ^ words[i]) * 0x9E3779B97F4A7C15u;
    for (size_t index = hash >> 36 ^ hash >> 58;; index++) {
        hg_node *entry = &f->table[index & (f->table_size - 1)];
        if (!*entry || memcmp(&f->terms[*entry], term, KEY_BYTES) == 0)
            return entry;
    }
}

static bool resize_table(hg_formula *f, size_t size)
{
    hg_node *table = hg_malloc(size * sizeof *table);
    if (!table)
        return false;
    hg_free(f->table);
    f->table = memset(table, 0, size * sizeof *table);
    f->table_size = size;
    for (hg_node node = 1; node < f->n_terms; node++)
        *entry_for(f, &f->terms[node]) = node;
    return true;
}

static hg_node append(hg_formula *f, const hg_term *term)
{
    if (f->failed || !hg_make_room(&f->terms, &f->term_room, f->n_terms + 1, sizeof *term)) {
        f->failed = true;
        return 0;
    }
    f->terms[f->n_terms] = *term;
    return (hg_node)f->n_terms++;
}

hg_node hg_intern(hg_formula *f, const hg_term *term)
{
    if (2 * f->n_terms >= f->table_size && !f->failed)
        f->failed = !resize_table(f, 4 * f->table_size);
    if (f->failed)
        return 0;
    hg_node *entry = entry_for(f, term);
    if (!*entry)
        *entry = append(f, term);
    return *entry;
}

void hg_add_sink(hg_formula *f, const hg_term *term)
{
    hg_node sink = append(f, term);
    if (sink && hg_make_room(&f->sinks, &f->sink_room, f->n_sinks + 1, sizeof sink))
        f->sinks[f->n_sinks++] = sink;
    else
        f->failed = true;
}

uint32_t hg_new_stream(hg_formula *f, hg_stream stream)
{
    if (!hg_make_room(&f->streams, &f->stream_room, f->n_streams + 1, sizeof stream)) {
        f->failed = true;
        return 0;
    }
    f->streams[f->n_streams] = stream;
    return (uint32_t)f->n_streams++;
}

bool hg_formula_begin(hg_formula *f)
{
    f->n_terms = f->n_sinks = f->n_streams = 0;
    f->is_loop = f->may_reorder = false;
    f->reach = f->goes_on = 0;
    for (int axis = 0; axis < HG_SPACE_RANK; axis++)
        f->dims[axis] = 1;
    f->failed = !resize_table(f, FIRST_TABLE_SIZE);
    /* Node 0 and stream 0 stand for none, and can be read like any other. */
    append(f, &(hg_term){.operation = HG_OP_CONSTANT, .dtype = HG_FLOAT64});
    hg_new_stream(f, (hg_stream){0});
    return !f->failed;
}

void hg_formula_free(hg_formula *f)
{
    hg_free(f->terms);
    hg_free(f->sinks);
    hg_free(f->streams);
    hg_free(f->table);
}

/* ---- Loops ---- */

/* The matrix formulas need two loops that the portable instruction set lacks. */
#define PLAIN_LOOP(name, Real, n_args, result)                                                    \
    static void name(char **args, const intptr_t *count, const intptr_t *steps,                   \
                     void *data __attribute__((unused)))                                          \
    {                                                                                             \
        for (intptr_t i = 0; i < *count; i++) {                                                   \
            Real x[n_args];                                                                       \
            for (int k = 0; k < n_args; k++)                                                      \
                x[k] = *(const Real *)(args[k] + i * steps[k]);                                   \
            *(Real *)(args[n_args] + i * steps[n_args]) = result;                                 \
        }                                                                                         \
    }
PLAIN_LOOP(log_of_floats, float, 1, logf(x[0]))
PLAIN_LOOP(log_of_doubles, double, 1, log(x[0]))
PLAIN_LOOP(maximum_of_floats, float, 2, x[0] > x[1] || isnan(x[0]) ? x[0] : x[1])
PLAIN_LOOP(maximum_of_doubles, double, 2, x[0] > x[1] || isnan(x[0]) ? x[0] : x[1])

static const hg_loop plain_loops[HG_OP_COUNT][2] = {
    [HG_OP_LOG] = {log_of_floats, log_of_doubles},
    [HG_OP_MAXIMUM] = {maximum_of_floats, maximum_of_doubles},
};

hg_loop hg_loop_of(hg_formula *f, const hg_term *term)
{
    if (term->operation == HG_OP_CALL)
        return hg_fast_loop(term->kernel);
    if (term->operation == HG_OP_COPY)
        return hg_cast_kernel(term->dtype, term->dtype)->loop;
    const int32_t dtype = hg_dtype_of(f, term->args[term->n_args - 1]);
    hg_loop *known = &f->loops[dtype == HG_FLOAT64][term->operation];
    if (!*known)
        *known = hg_vector_loop(arithmetic[term->operation].name, dtype);
    if (!*known)
        *known = plain_loops[term->operation][dtype == HG_FLOAT64];
    return *known;
}

/* ---- Leaves ---- */

hg_node hg_constant(hg_formula *f, int32_t dtype, const void *item)
{
    hg_term term = {.operation = HG_OP_CONSTANT, .dtype = dtype};
    memcpy(term.constant.bits, item, hg_itemsize(dtype));
    return hg_intern(f, &term);
}

hg_node hg_number(hg_formula *f, int32_t dtype, double value)
{
    double item[2];
    hg_store_double((char *)item, dtype, value);
    return hg_constant(f, dtype, item);
}

hg_node hg_symbolic_zero(hg_formula *f, int32_t dtype)
{
    return hg_intern(f, &(hg_term){.operation = HG_OP_CONSTANT, .dtype = dtype,
                                   .constant.is_symbolic_zero = true});
}

static bool is_constant(const hg_formula *f, hg_node x)
{
    return f->terms[x].operation == HG_OP_CONSTANT;
}

static bool is_symbolic_zero(const hg_formula *f, hg_node x)
{
    return is_constant(f, x) && f->terms[x].constant.is_symbolic_zero;
}

/* The value of a real constant, or NaN for any other term. */
static double value_of(const hg_formula *f, hg_node x)
{
    union {
        float single;
        double twice;
    } item;
    memcpy(&item, f->terms[x].constant.bits, sizeof item);
    if (!is_constant(f, x) || !hg_is_real(hg_dtype_of(f, x)))
        return NAN;
    return hg_dtype_of(f, x) == HG_FLOAT64 ? item.twice : item.single;
}

bool hg_is_number(const hg_formula *f, hg_node x, double value) { return value_of(f, x) == value; }

hg_node hg_load(hg_formula *f, uint32_t stream, int64_t offset, int32_t dtype)
{
    return hg_intern(f, &(hg_term){.operation = HG_OP_LOAD, .dtype = dtype, .stream = stream,
                                   .access.offset = offset});
}

void hg_require_positive(hg_formula *f, hg_node x)
{
    if (!(value_of(f, x) > 0))
        hg_add_sink(f, &(hg_term){.operation = HG_OP_PRECONDITION, .dtype = hg_dtype_of(f, x),
                                  .n_args = 1, .args = {x}});
}

/* ---- Arithmetic ---- */

static hg_node folded_or_new(hg_formula *f, const hg_term *term)
{
    _Alignas(16) uint64_t items[HG_MAX_OPERANDS][2] = {{0}};
    char *args[HG_MAX_OPERANDS];
    intptr_t steps[HG_MAX_OPERANDS], count = 1;
    if (f->failed)
        return 0;
    for (int i = 0; i <= term->n_args; i++) {
        const hg_term *operand = i < term->n_args ? &f->terms[term->args[i]] : term;
        if (operand != term && operand->operation != HG_OP_CONSTANT)
            return hg_intern(f, term);
        args[i] = memcpy(items[i], operand->constant.bits, sizeof items[i]);
        steps[i] = hg_itemsize(operand->dtype);
    }
    hg_loop_of(f, term)(args, &count, steps, term->kernel ? term->kernel->data : NULL);
    return hg_constant(f, term->dtype, items[term->n_args]);
}

static hg_node negated(hg_formula *f, hg_node x) { return hg_compute(f, HG_OP_NEGATIVE, x, 0, 0); }

/* What `x` is the negative of, or 0. */
static hg_node without_sign(const hg_formula *f, hg_node x)
{
    return f->terms[x].operation == HG_OP_NEGATIVE ? f->terms[x].args[0] : 0;
}

/* The negative of a product with a constant, as another such product; or 0 for any other term. */
static hg_node with_opposite_factor(hg_formula *f, hg_node x)
{
    const hg_term product = f->terms[x];
    for (int i = 0; i < 2 && product.operation == HG_OP_MULTIPLY; i++)
        if (is_constant(f, product.args[i]))
            return hg_compute(f, HG_OP_MULTIPLY, negated(f, product.args[i]), product.args[1 - i],
                              0);
    return 0;
}

/* An equal term with fewer negations, or 0. Derivatives are full of negations, which move outward
 * until a sum or a constant absorbs them. */
static hg_node with_fewer_signs(hg_formula *f, hg_operation operation, hg_node x, hg_node y)
{
    const hg_node plain_x = without_sign(f, x), plain_y = without_sign(f, y);
    switch (operation) {
    case HG_OP_ADD:
        if (plain_y)
            return hg_compute(f, HG_OP_SUBTRACT, x, plain_y, 0);
        return plain_x ? hg_compute(f, HG_OP_SUBTRACT, y, plain_x, 0) : 0;
    case HG_OP_SUBTRACT: { /* a sum can be joined to its product, and a difference cannot */
        const hg_node opposite = plain_y ? plain_y : with_opposite_factor(f, y);
        return opposite ? hg_compute(f, HG_OP_ADD, x, opposite, 0) : 0;
    }
    case HG_OP_NEGATIVE:
        return with_opposite_factor(f, x);
    case HG_OP_MULTIPLY:
    case HG_OP_CHAIN:
        if (!plain_x && !plain_y)
            return 0;
        const hg_node product =
            hg_compute(f, operation, plain_x ? plain_x : x, plain_y ? plain_y : y, 0);
        return plain_x && plain_y ? product : negated(f, product);
    default:
        return 0;
    }
}

/* The value of `x` where `condition` is known to be true, or known to be false. */
static hg_node given_that(const hg_formula *f, hg_node x, hg_node condition, bool is_true)
{
    const hg_term *term = &f->terms[x];
    const bool is_decided = term->operation == HG_OP_WHERE && term->args[0] == condition;
    return is_decided ? term->args[is_true ? 1 : 2] : x;
}

/* The branches of a `cond` and their derivatives select by one condition many times over. */
static hg_node simplified_where(hg_formula *f, hg_node condition, hg_node yes, hg_node no)
{
    if (is_constant(f, condition))
        return f->terms[condition].constant.bits[0] ? yes : no;
    if (yes == no)
        return yes;
    if (f->terms[condition].call_kind == HG_LOGICAL_NOT)
        return hg_compute(f, HG_OP_WHERE, f->terms[condition].args[0], no, yes);
    const hg_node if_true = given_that(f, yes, condition, true);
    const hg_node if_false = given_that(f, no, condition, false);
    if (if_true == yes && if_false == no)
        return 0;
    return hg_compute(f, HG_OP_WHERE, condition, if_true, if_false);
}

/* A cheaper node that gives the same bits, or 0. Only the sign of a zero derivative may differ. */
static hg_node simplified(hg_formula *f, hg_operation operation, hg_node x, hg_node y, hg_node z)
{
    const int32_t dtype = hg_dtype_of(f, x);
    switch (operation) {
    case HG_OP_ADD:
        if (is_symbolic_zero(f, x))
            return y;
        return is_symbolic_zero(f, y) ? x : 0;
    case HG_OP_SUBTRACT:
        if (is_symbolic_zero(f, y))
            return x;
        return is_symbolic_zero(f, x) ? negated(f, y) : 0;
    case HG_OP_NEGATIVE:
        if (is_symbolic_zero(f, x))
            return x;
        return without_sign(f, x);
    case HG_OP_MULTIPLY:
        if (hg_is_number(f, x, 1))
            return y;
        return hg_is_number(f, y, 1) ? x : 0;
    case HG_OP_DIVIDE:
        return hg_is_number(f, y, 1) ? x : 0;
    case HG_OP_CHAIN:
        if (hg_is_number(f, x, 0))
            return hg_symbolic_zero(f, dtype);
        if (is_constant(f, x) || isfinite(value_of(f, y)))
            return hg_compute(f, HG_OP_MULTIPLY, x, y, 0);
        return 0;
    case HG_OP_CHAIN_BOTH:
        if (hg_is_number(f, x, 0) || hg_is_number(f, y, 0))
            return hg_symbolic_zero(f, dtype);
        if (is_constant(f, x))
            return hg_compute(f, HG_OP_CHAIN, y, x, 0);
        return is_constant(f, y) ? hg_compute(f, HG_OP_CHAIN, x, y, 0) : 0;
    case HG_OP_WHERE:
        return simplified_where(f, x, y, z);
    default:
        return 0;
    }
}

hg_node hg_compute(hg_formula *f, hg_operation operation, hg_node x, hg_node y, hg_node z)
{
    hg_node simpler = f->failed ? 0 : simplified(f, operation, x, y, z);
    if (simpler || (!f->failed && (simpler = with_fewer_signs(f, operation, x, y))))
        return simpler;
    /* So that x + y and y + x are one term. */
    const bool swaps = (operation == HG_OP_ADD || operation == HG_OP_MULTIPLY) && x > y;
    const bool compares = operation == HG_OP_GREATER || operation == HG_OP_EQUAL;
    hg_term term = {.operation = operation, .n_args = arithmetic[operation].n_args,
                    .args = {swaps ? y : x, swaps ? x : y, z}};
    term.dtype = compares ? HG_BOOL : hg_dtype_of(f, term.args[term.n_args - 1]);
    return folded_or_new(f, &term);
}

hg_node hg_call(hg_formula *f, const char *name, const hg_kernel *kernel, const hg_node *args)
{
    const int count = kernel->n_inputs;
    const int32_t dtype = kernel->input_dtypes[count - 1];
    hg_term term = {.kernel = kernel, .operation = HG_OP_CALL, .dtype = kernel->output_dtype,
                    .n_args = count};
    memcpy(term.args, args, count * sizeof *args);
    if (kernel == hg_cast_kernel(dtype, dtype))
        return args[0];
    if (hg_is_real(term.dtype) && kernel == hg_cast_kernel(HG_BOOL, term.dtype))
        return hg_compute(f, HG_OP_WHERE, args[0], hg_number(f, term.dtype, 1),
                          hg_number(f, term.dtype, 0));
    if (name && dtype == HG_BOOL && (!strcmp(name, "invert") || !strcmp(name, "logical_not")))
        term.call_kind = HG_LOGICAL_NOT;
    /* An operation of ours may replace the kernel only if it gives NumPy's bits. */
    if (!name || !hg_is_real(dtype) || !kernel->strided_loop)
        return folded_or_new(f, &term);
    if (strcmp(name, "square") == 0)
        return hg_compute(f, HG_OP_MULTIPLY, args[0], args[0], 0);
    for (int operation = 0; operation < HG_OP_COUNT; operation++)
        if (arithmetic[operation].n_args == count && strcmp(arithmetic[operation].name, name) == 0)
            return hg_compute(f, operation, term.args[0], term.args[1], term.args[2]);
    return folded_or_new(f, &term);
}

hg_node hg_cast_exactly(hg_formula *f, hg_node x, int32_t dtype)
{
    const hg_term *given = &f->terms[x];
    if (given->call_kind == HG_EXACT_CAST && hg_dtype_of(f, given->args[0]) == dtype)
        return given->args[0];
    return folded_or_new(f, &(hg_term){.kernel = hg_cast_kernel(given->dtype, dtype),
                                       .dtype = dtype, .operation = HG_OP_CALL, .n_args = 1,
                                       .args = {x}, .call_kind = HG_EXACT_CAST});
}

hg_node hg_index_offset(hg_formula *f, hg_node index_offset, hg_node index, hg_indexed_axis axis)
{
    return hg_intern(f, &(hg_term){.operation = HG_OP_INDEX, .dtype = HG_INT64, .n_args = 2,
                                   .args = {index_offset, index}, .axis = axis});
}

void hg_close_carries(hg_formula *f)
{
    for (hg_term *term = f->terms; term < f->terms + f->n_terms; term++)
        if (term->next)
            *term = (hg_term){.operation = HG_OP_CARRY, .dtype = term->dtype, .n_args = 1,
                              .args = {term->next}, .stream = term->stream, .access = term->access};
}
