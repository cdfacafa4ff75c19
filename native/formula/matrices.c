/* LU, solves, determinants and Cholesky as formulas. Each algorithm runs once, while a plan is
 * made, on nodes in place of numbers, and leaves straight-line arithmetic. So a choice that depends
 * on values becomes a WHERE, and an error becomes a precondition. */
#include "matrices.h"

#include "../batched_linalg/block.h"

#include <float.h>
#include <math.h>

enum { MAX_ORDER = 6, MAX_ORDER_BY_MINORS = 3 };

typedef struct {
    hg_formula *f;
    int32_t dtype;
    int n, options;
    /* The inputs, the outputs, their cotangents and the gradients, in the order of hg_block. */
    hg_node_matrix slots[HG_MAX_SLOTS];
} expansion;

typedef struct {
    hg_node *nodes;
    int down, across;
} matrix;

#define AT(m, i, j) ((m).nodes[(i) * (m).down + (j) * (m).across])
/* These build terms of the expansion `e`. */
#define SCRATCH(name) const matrix name = {(hg_node[MAX_ORDER * MAX_ORDER]){0}, MAX_ORDER, 1}
#define ONE(operation, x) hg_compute(e->f, HG_OP_##operation, x, 0, 0)
#define TWO(operation, x, y) hg_compute(e->f, HG_OP_##operation, x, y, 0)
#define WHERE(condition, x, y) hg_compute(e->f, HG_OP_WHERE, condition, x, y)
#define NUMBER(value) hg_number(e->f, e->dtype, value)
#define SYMBOLIC_ZERO hg_symbolic_zero(e->f, e->dtype)
#define EACH_ENTRY(rows, columns)                                                                 \
    for (int i = 0; i < (rows); i++)                                                              \
        for (int j = 0; j < (columns); j++)

static matrix slot(const expansion *e, int index)
{
    return (matrix){e->slots[index].nodes, e->slots[index].columns, 1};
}

static matrix transposed(matrix m) { return (matrix){m.nodes, m.across, m.down}; }

static double epsilon(const expansion *e)
{
    return e->dtype == HG_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

static void require_above(expansion *e, hg_node x, hg_node bound)
{
    hg_require_positive(e->f, TWO(SUBTRACT, x, bound));
}

/* x y, where a constant zero wins. That is exact, as preconditions require all results to be
 * finite. */
static hg_node times(expansion *e, hg_node x, hg_node y)
{
    bool vanishes = hg_is_number(e->f, x, 0) || hg_is_number(e->f, y, 0);
    return vanishes ? SYMBOLIC_ZERO : TWO(MULTIPLY, x, y);
}

static hg_node over(expansion *e, hg_node x, hg_node divisor)
{
    return hg_is_number(e->f, x, 0) ? x : TWO(DIVIDE, x, divisor);
}

/* sum - x y, in the form that becomes one instruction. The negation is shared. */
static hg_node less_product(expansion *e, hg_node sum, hg_node x, hg_node y)
{
    return TWO(ADD, sum, times(e, ONE(NEGATIVE, x), y));
}

static void multiply(expansion *e, matrix c, matrix a, matrix b, int inner)
{
    EACH_ENTRY(e->n, e->n) {
        AT(c, i, j) = SYMBOLIC_ZERO;
        for (int k = 0; k < inner; k++)
            AT(c, i, j) = TWO(ADD, AT(c, i, j), times(e, AT(a, i, k), AT(b, k, j)));
    }
}

/* Solves t x = x in place. `shape` has HG_LOWER and HG_UNIT. */
static void substitute(expansion *e, matrix t, int shape, matrix x, int columns)
{
    const int n = e->n;
    for (int step = 0; step < n; step++) {
        const int i = shape & HG_LOWER ? step : n - 1 - step;
        if (!(shape & HG_UNIT))
            hg_require_positive(e->f, ONE(ABSOLUTE, AT(t, i, i)));
        for (int j = 0; j < columns; j++) {
            for (int done = 0; done < step; done++) {
                const int k = shape & HG_LOWER ? done : n - 1 - done;
                AT(x, i, j) = less_product(e, AT(x, i, j), AT(t, i, k), AT(x, k, j));
            }
            if (!(shape & HG_UNIT))
                AT(x, i, j) = over(e, AT(x, i, j), AT(t, i, i));
        }
    }
}

/* ---- LU factors. The ops that read them have the inputs a, lu and pivots. ---- */

static void swap_with_pivot(expansion *e, matrix m, int k, hg_node pivot, int columns)
{
    for (int i = k + 1; i < e->n; i++) {
        const hg_node is_pivot = TWO(EQUAL, pivot, NUMBER(i));
        for (int j = 0; j < columns; j++) {
            const hg_node upper = AT(m, k, j);
            AT(m, k, j) = WHERE(is_pivot, AT(m, i, j), upper);
            AT(m, i, j) = WHERE(is_pivot, upper, AT(m, i, j));
        }
    }
}

/* Pivot k as a real number, since formulas compare only reals. */
static hg_node pivot_of(expansion *e, int pivots, int k)
{
    return hg_cast_exactly(e->f, e->slots[pivots].nodes[k], e->dtype);
}

static void lu_factor(expansion *e)
{
    enum { A, TRANSPOSED_LU, PIVOTS };
    const matrix lu = transposed(slot(e, TRANSPOSED_LU));
    const int n = e->n;
    EACH_ENTRY(n, n)
        AT(lu, i, j) = AT(slot(e, A), i, j);
    for (int k = 0; k < n; k++) {
        hg_node size = ONE(ABSOLUTE, AT(lu, k, k)), pivot = NUMBER(k), above = NUMBER(0);
        for (int i = k + 1; i < n; i++) {
            const hg_node other = ONE(ABSOLUTE, AT(lu, i, k)), wins = TWO(GREATER, other, size);
            pivot = WHERE(wins, NUMBER(i), pivot);
            size = WHERE(wins, other, size);
        }
        e->slots[PIVOTS].nodes[k] = hg_cast_exactly(e->f, pivot, HG_INT32);
        swap_with_pivot(e, lu, k, pivot, n);
        /* A pivot near the size of rounding errors declines, for the kernel and LAPACK to judge. */
        for (int i = 0; i < k; i++)
            above = TWO(ADD, above, ONE(ABSOLUTE, AT(lu, i, k)));
        require_above(e, size, times(e, above, NUMBER(32 * n * epsilon(e))));
        for (int i = k + 1; i < n; i++) {
            AT(lu, i, k) = over(e, AT(lu, i, k), AT(lu, k, k));
            for (int j = k + 1; j < n; j++)
                AT(lu, i, j) = less_product(e, AT(lu, i, j), AT(lu, i, k), AT(lu, k, j));
        }
    }
}

/* Solves in place in x, with the LU factors in the slot `factors` and the pivots in the next. */
static void solve_by_lu(expansion *e, int factors, bool is_adjoint, matrix x, int columns)
{
    const matrix lu = slot(e, factors);
    for (int k = 0; !is_adjoint && k < e->n - 1; k++)
        swap_with_pivot(e, x, k, pivot_of(e, factors + 1, k), columns);
    substitute(e, is_adjoint ? transposed(lu) : lu, HG_LOWER | (is_adjoint ? 0 : HG_UNIT), x,
               columns);
    substitute(e, is_adjoint ? transposed(lu) : lu, is_adjoint ? HG_UNIT : 0, x, columns);
    for (int k = e->n - 2; is_adjoint && k >= 0; k--)
        swap_with_pivot(e, x, k, pivot_of(e, factors + 1, k), columns);
}

enum { LU_INPUT = 1, PIVOTS_INPUT, AFTER_LU_INPUTS };

static void invert(expansion *e, matrix inverse)
{
    const matrix lu = slot(e, LU_INPUT);
    EACH_ENTRY(e->n, e->n)
        AT(inverse, i, j) = NUMBER(i == j);
    substitute(e, lu, HG_LOWER | HG_UNIT, inverse, e->n);
    substitute(e, lu, 0, inverse, e->n);
    for (int k = e->n - 2; k >= 0; k--)
        swap_with_pivot(e, transposed(inverse), k, pivot_of(e, PIVOTS_INPUT, k), e->n);
}

static void inv(expansion *e) { invert(e, slot(e, AFTER_LU_INPUTS)); }

static void inv_gradient(expansion *e)
{
    enum { INVERSE = AFTER_LU_INPUTS, TO_INVERSE, TO_A };
    const matrix adjoint = transposed(slot(e, INVERSE));
    SCRATCH(negated);
    SCRATCH(half);
    EACH_ENTRY(e->n, e->n)
        AT(negated, i, j) = ONE(NEGATIVE, AT(adjoint, i, j));
    multiply(e, half, negated, slot(e, TO_INVERSE), e->n);
    multiply(e, slot(e, TO_A), half, adjoint, e->n);
}

/* ---- Systems. The inputs are the right-hand sides, a and, unless triangular, its factors. ---- */

enum { RHS_INPUT, OPERATOR_INPUT, FACTORS_INPUT };

static int solution_slot(bool is_general) { return is_general ? FACTORS_INPUT + 2 : FACTORS_INPUT; }

static void solve_system(expansion *e, bool is_general, int options, matrix x, matrix rhs)
{
    const matrix a = slot(e, OPERATOR_INPUT);
    const int columns = e->slots[RHS_INPUT].columns;
    const bool flips = options & HG_ADJOINT;
    EACH_ENTRY(e->n, columns)
        AT(x, i, j) = AT(rhs, i, j);
    if (is_general)
        solve_by_lu(e, FACTORS_INPUT, flips, x, columns);
    else if (flips)
        substitute(e, transposed(a), options ^ HG_LOWER, x, columns);
    else
        substitute(e, a, options, x, columns);
}

static void solve(expansion *e, bool is_general)
{
    solve_system(e, is_general, e->options, slot(e, solution_slot(is_general)), slot(e, RHS_INPUT));
}

static void pull_back_system(expansion *e, bool is_general)
{
    const int solution = solution_slot(is_general), columns = e->slots[RHS_INPUT].columns;
    const matrix x = slot(e, solution), to_x = slot(e, solution + 1);
    const matrix wanted_rhs = slot(e, solution + 2), to_a = slot(e, solution + 3);
    /* If it is not wanted, the gradient of the right-hand sides replaces the cotangent. */
    const matrix to_rhs = wanted_rhs.nodes ? wanted_rhs : to_x;
    solve_system(e, is_general, e->options ^ HG_ADJOINT, to_rhs, to_x);
    if (!to_a.nodes)
        return;
    const matrix to_operator = e->options & HG_ADJOINT ? transposed(to_a) : to_a;
    EACH_ENTRY(e->n, e->n) {
        AT(to_operator, i, j) = SYMBOLIC_ZERO;
        for (int k = 0; k < columns; k++)
            AT(to_operator, i, j) =
                less_product(e, AT(to_operator, i, j), AT(x, j, k), AT(to_rhs, i, k));
    }
    const bool is_lower = e->options & HG_LOWER, is_unit = e->options & HG_UNIT;
    EACH_ENTRY(e->n, e->n) {
        const bool is_read = i == j ? !is_unit : (i > j) == is_lower;
        if (!is_general && !is_read)
            AT(to_a, i, j) = SYMBOLIC_ZERO;
    }
}

static void general(expansion *e) { solve(e, true); }
static void general_gradient(expansion *e) { pull_back_system(e, true); }
static void triangular(expansion *e) { solve(e, false); }
static void triangular_gradient(expansion *e) { pull_back_system(e, false); }

/* ---- Determinants ---- */

static hg_node multiply_pivots(expansion *e)
{
    hg_node product = NUMBER(1);
    for (int k = 0; k < e->n; k++) {
        hg_node factor = AT(slot(e, LU_INPUT), k, k);
        if (k < e->n - 1)
            factor = WHERE(TWO(EQUAL, pivot_of(e, PIVOTS_INPUT, k), NUMBER(k)), factor,
                           ONE(NEGATIVE, factor));
        product = TWO(MULTIPLY, product, factor);
        require_above(e, ONE(ABSOLUTE, product),
                      NUMBER(e->dtype == HG_FLOAT32 ? FLT_MIN : DBL_MIN));
    }
    return product;
}

static void det(expansion *e) { e->slots[AFTER_LU_INPUTS].nodes[0] = multiply_pivots(e); }

static void slogdet(expansion *e)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM };
    const hg_node value = multiply_pivots(e);
    e->slots[SIGN].nodes[0] = WHERE(TWO(GREATER, value, NUMBER(0)), NUMBER(1), NUMBER(-1));
    e->slots[LOGARITHM].nodes[0] = ONE(LOG, ONE(ABSOLUTE, value));
}

static void slogdet_gradient(expansion *e)
{
    enum { SIGN = AFTER_LU_INPUTS, LOGARITHM, TO_SIGN, TO_LOGARITHM, TO_A };
    const hg_node weight =
        e->slots[TO_LOGARITHM].nodes ? e->slots[TO_LOGARITHM].nodes[0] : SYMBOLIC_ZERO;
    SCRATCH(inverse);
    invert(e, inverse);
    EACH_ENTRY(e->n, e->n)
        AT(slot(e, TO_A), i, j) = times(e, weight, AT(inverse, j, i));
}

/* At order 3, cofactor (i, j) is this bilinear form of a matrix with itself. A `turn` of 2 in place
 * of 1 gives the form of (b, a), but still negates entries of `a`, so that the negations are
 * shared. */
static hg_node crossed(expansion *e, matrix a, matrix b, int i, int j, int turn)
{
    const int i1 = (i + turn) % 3, i2 = (i + 2 * turn) % 3;
    const int j1 = (j + turn) % 3, j2 = (j + 2 * turn) % 3;
    return less_product(e, times(e, AT(a, i1, j1), AT(b, i2, j2)), AT(a, i1, j2), AT(b, i2, j1));
}

static hg_node cofactor_of_two(expansion *e, matrix a, int i, int j)
{
    return i == j ? AT(a, 1 - i, 1 - j) : ONE(NEGATIVE, AT(a, 1 - i, 1 - j));
}

static void find_cofactors(expansion *e, matrix cofactors)
{
    const matrix a = slot(e, 0);
    if (e->n > MAX_ORDER_BY_MINORS) {
        const hg_node value = multiply_pivots(e);
        invert(e, transposed(cofactors));
        EACH_ENTRY(e->n, e->n)
            AT(cofactors, i, j) = times(e, value, AT(cofactors, i, j));
        return;
    }
    EACH_ENTRY(e->n, e->n)
        AT(cofactors, i, j) = e->n == 3   ? crossed(e, a, a, i, j, 1)
                              : e->n == 2 ? cofactor_of_two(e, a, i, j)
                                          : NUMBER(1);
}

static void cofactors(expansion *e) { find_cofactors(e, slot(e, AFTER_LU_INPUTS)); }

static void det_gradient(expansion *e)
{
    enum { DET = AFTER_LU_INPUTS, TO_DET, TO_A };
    const matrix to_a = slot(e, TO_A);
    find_cofactors(e, to_a);
    EACH_ENTRY(e->n, e->n)
        AT(to_a, i, j) = times(e, e->slots[TO_DET].nodes[0], AT(to_a, i, j));
}

/* The derivative of the cofactors in one direction. */
static void find_slope(expansion *e, matrix slope, matrix direction)
{
    const matrix a = slot(e, 0);
    EACH_ENTRY(e->n, e->n) {
        if (e->n == 3)
            AT(slope, i, j) =
                TWO(ADD, crossed(e, a, direction, i, j, 1), crossed(e, a, direction, i, j, 2));
        else
            AT(slope, i, j) = e->n == 2 ? cofactor_of_two(e, direction, i, j) : SYMBOLIC_ZERO;
    }
}

static void cofactors_gradient(expansion *e)
{
    enum { COFACTORS = AFTER_LU_INPUTS, TO_COFACTORS, TO_A };
    find_slope(e, slot(e, TO_A), slot(e, TO_COFACTORS));
}

static void cofactor_slope(expansion *e)
{
    enum { A, DIRECTION, SLOPE };
    find_slope(e, slot(e, SLOPE), slot(e, DIRECTION));
}

/* ---- Cholesky factors ---- */

static void cholesky(expansion *e)
{
    const matrix a = slot(e, 0), factor = slot(e, 1);
    EACH_ENTRY(e->n, e->n) {
        if (j > i) {
            AT(factor, i, j) = NUMBER(0);
            continue;
        }
        hg_node rest = AT(a, i, j);
        for (int k = 0; k < j; k++)
            rest = less_product(e, rest, AT(factor, j, k), AT(factor, i, k));
        if (i == j)
            require_above(e, rest,
                          times(e, ONE(ABSOLUTE, AT(a, i, i)), NUMBER(32 * e->n * epsilon(e))));
        AT(factor, i, j) = i == j ? ONE(SQRT, rest) : over(e, rest, AT(factor, j, j));
    }
}

/* Whether a is not symmetric, by the tolerance of linalg/_triangle.py. */
static hg_node is_asymmetric(expansion *e, matrix a)
{
    const double unit = e->options & HG_WIDENED ? FLT_EPSILON : epsilon(e);
    hg_node on_diagonal = NUMBER(0), beside = NUMBER(0), excess = NUMBER(0);
    bool is_mirrored = true; /* by the way that it was built */
    EACH_ENTRY(e->n, e->n) {
        hg_node *most = i == j ? &on_diagonal : &beside;
        *most = TWO(MAXIMUM, *most, ONE(ABSOLUTE, AT(a, i, j)));
        is_mirrored &= AT(a, i, j) == AT(a, j, i);
    }
    const hg_node largest = TWO(MAXIMUM, on_diagonal, beside);
    require_above(e, NUMBER(INFINITY), largest);
    EACH_ENTRY(e->n, i) {
        const hg_node scale = TWO(MULTIPLY, ONE(SQRT, ONE(ABSOLUTE, AT(a, i, i))),
                                  ONE(SQRT, ONE(ABSOLUTE, AT(a, j, j))));
        const hg_node allowed = TWO(ADD, TWO(MULTIPLY, scale, NUMBER(cbrt(unit * unit))),
                                    TWO(MULTIPLY, largest, NUMBER(32 * unit)));
        const hg_node gap = ONE(ABSOLUTE, TWO(SUBTRACT, AT(a, i, j), AT(a, j, i)));
        excess = TWO(MAXIMUM, excess, TWO(SUBTRACT, gap, allowed));
    }
    const hg_node verdict = TWO(GREATER, excess, NUMBER(0));
    /* A diagonal matrix counts as symmetric, though its program may fill only one triangle. */
    const hg_node counter = hg_constant(e->f, HG_INT64, &(int64_t){HG_DIAGONAL});
    const hg_node args[] = {verdict, TWO(EQUAL, beside, NUMBER(0)), counter};
    return is_mirrored ? verdict : hg_call(e->f, NULL, &hg_count_ties, args);
}

/* The gradient is l^-T s l^-1 / 2, where s mirrors the lower triangle of l^T g. */
static void cholesky_gradient(expansion *e)
{
    enum { A, FACTOR, TO_FACTOR, TO_A };
    const matrix factor = slot(e, FACTOR), to_a = slot(e, TO_A);
    const hg_node folds = is_asymmetric(e, slot(e, A));
    SCRATCH(s);
    EACH_ENTRY(e->n, i + 1) {
        hg_node sum = SYMBOLIC_ZERO;
        for (int k = i; k < e->n; k++)
            sum = TWO(ADD, sum, times(e, AT(factor, k, i), AT(slot(e, TO_FACTOR), k, j)));
        AT(s, i, j) = AT(s, j, i) = sum;
    }
    substitute(e, transposed(factor), 0, s, e->n);
    substitute(e, transposed(factor), 0, transposed(s), e->n);
    EACH_ENTRY(e->n, i + 1) {
        const hg_node half = times(e, AT(s, j, i), NUMBER(0.5));
        AT(to_a, j, i) = i == j ? half : WHERE(folds, NUMBER(0), half);
        AT(to_a, i, j) = i == j ? half : WHERE(folds, AT(s, j, i), half);
    }
}

/* ---- The table ---- */

typedef struct {
    void (*expand)(expansion *e);
    int max_order;
} recipe;

/* For each op: the recipe of its forward, then that of its gradient. */
static const recipe recipes[HG_SMALL_OP_COUNT][2] = {
    [HG_SMALL_LU] = {{lu_factor, MAX_ORDER}},
    [HG_SMALL_INV] = {{inv, MAX_ORDER}, {inv_gradient, MAX_ORDER}},
    [HG_SMALL_GENERAL] = {{general, MAX_ORDER}, {general_gradient, MAX_ORDER}},
    [HG_SMALL_TRIANGULAR] = {{triangular, MAX_ORDER}, {triangular_gradient, MAX_ORDER}},
    [HG_SMALL_DET] = {{det, MAX_ORDER}, {det_gradient, MAX_ORDER}},
    [HG_SMALL_SLOGDET] = {{slogdet, MAX_ORDER}, {slogdet_gradient, MAX_ORDER}},
    [HG_SMALL_CHOLESKY] = {{cholesky, MAX_ORDER}, {cholesky_gradient, MAX_ORDER}},
    [HG_SMALL_COFACTORS] = {{cofactors, MAX_ORDER}, {cofactors_gradient, MAX_ORDER_BY_MINORS}},
    [HG_SMALL_COFACTOR_SLOPE] = {{cofactor_slope, MAX_ORDER_BY_MINORS}},
};

bool hg_has_matrix_formula(const int64_t *params, size_t n_params)
{
    hg_small_call call;
    return n_params > 0 && hg_describe_small_call(params, &call) &&
           recipes[call.op][call.is_gradient].expand;
}

enum { ALL_PRESENT = -1 };

/* Takes the next of the given matrices for each slot whose bit is set. */
static void fill_slots(hg_node_matrix *slots, int count, const hg_node_matrix **given,
                       int64_t present)
{
    for (int i = 0; i < count; i++)
        slots[i] = present >> i & 1 ? *(*given)++ : (hg_node_matrix){0};
}

/* Adds the precondition that all entries are finite. It uses that 0 * x is NaN for any other x. */
static void require_finite(expansion *e, const hg_node_matrix *matrices, const hg_node_matrix *end)
{
    hg_node check = NUMBER(1);
    for (const hg_node_matrix *m = matrices; m < end; m++)
        for (int i = 0; i < m->rows * m->columns; i++)
            if (hg_dtype_of(e->f, m->nodes[i]) == e->dtype)
                check = TWO(ADD, check, TWO(MULTIPLY, m->nodes[i], NUMBER(0)));
    hg_require_positive(e->f, check);
}

bool hg_expand_matrix_op(hg_formula *f, const int64_t *params, const hg_node_matrix *inputs,
                         const hg_node_matrix *outputs)
{
    hg_small_call call;
    hg_describe_small_call(params, &call);
    const recipe *chosen = &recipes[call.op][call.is_gradient];
    const hg_node_matrix *a = &inputs[call.matrix], *next_input = inputs, *next_output = outputs;
    expansion e = {
        .f = f, .dtype = hg_dtype_of(f, inputs[0].nodes[0]), .n = a->rows, .options = call.options};
    if (!hg_is_real(e.dtype) || a->rows != a->columns || a->rows > chosen->max_order ||
        call.wanted >> call.n_differentiable)
        return false;
    hg_node_matrix *results = e.slots + call.n_inputs, *cotangents = results + call.n_outputs;
    fill_slots(e.slots, call.n_inputs, &next_input, ALL_PRESENT);
    fill_slots(results, call.n_outputs, call.is_gradient ? &next_input : &next_output, ALL_PRESENT);
    if (call.is_gradient) {
        fill_slots(cotangents, call.n_outputs, &next_input, call.given);
        fill_slots(cotangents + call.n_outputs, call.n_differentiable, &next_output, call.wanted);
    }
    chosen->expand(&e);
    require_finite(&e, outputs, next_output);
    return true;
}
