/* Shortens the recurrence of a loop's gradient, which is linear in its carries.
 *
 * With few carries, each new one is rewritten as a constant term plus a coefficient times each old
 * one. The constant and the coefficients do not depend on the carries, so they run on many steps at
 * once, and only the last few products and sums go step by step. */
#include "schedule.h"

enum { MOST_CARRIES = 4 };

/* A term as `parts[n] + sum(carry[k] * parts[k])`, for n carries. A part of 0 is absent. */
typedef struct {
    hg_node parts[MOST_CARRIES + 1];
    bool depends; /* it depends on a carry; otherwise it has no parts */
    bool is_needed;
} affine;

typedef struct {
    hg_formula *f;
    affine *forms; /* for each term that there was at first */
    hg_node carries[MOST_CARRIES];
    int count;
} linearising;

static hg_node part_of(const linearising *l, hg_node x, int k)
{
    return l->forms[x].depends ? l->forms[x].parts[k] : k == l->count ? x : 0;
}

static bool is_linear(const linearising *l, const hg_term *term)
{
    const bool first = l->forms[term->args[0]].depends, second = l->forms[term->args[1]].depends;
    switch (term->operation) {
    case HG_OP_ADD:
    case HG_OP_SUBTRACT:
    case HG_OP_NEGATIVE:
    case HG_OP_COPY:
        return true;
    case HG_OP_MULTIPLY:
    case HG_OP_CHAIN_BOTH:
        return first != second;
    case HG_OP_CHAIN:
    case HG_OP_DIVIDE:
        return !second;
    case HG_OP_WHERE:
        return !first;
    default:
        return false;
    }
}

/* The same operation on part `k` of the arguments that the term is linear in. */
static hg_node on_part(const linearising *l, hg_term term, int k)
{
    hg_formula *f = l->f;
    const hg_node zero = hg_symbolic_zero(f, term.dtype);
    const bool is_sum = term.operation == HG_OP_ADD || term.operation == HG_OP_SUBTRACT;
    bool has_part = false;
    for (int i = 0; i < term.n_args; i++) {
        if (l->forms[term.args[i]].depends || is_sum || (term.operation == HG_OP_WHERE && i > 0)) {
            const hg_node part = part_of(l, term.args[i], k);
            has_part |= part != 0;
            term.args[i] = part ? part : zero;
        }
    }
    if (!has_part || term.operation == HG_OP_COPY)
        return has_part ? term.args[0] : 0;
    return hg_compute(f, term.operation, term.args[0], term.args[1], term.args[2]);
}

/* Counts the terms between the old carries and the new, or returns 0 if one is not linear. */
static size_t mark_recurrence(const linearising *l, hg_node n_terms)
{
    const hg_term *terms = l->f->terms;
    size_t count = 0;
    for (hg_node node = 1; node < n_terms; node++) {
        l->forms[node].depends = terms[node].operation == HG_OP_CARRY;
        for (int i = 0; i < terms[node].n_args; i++)
            l->forms[node].depends |= l->forms[terms[node].args[i]].depends;
    }
    for (int k = 0; k < l->count; k++)
        l->forms[terms[l->carries[k]].args[0]].is_needed = true;
    for (hg_node node = n_terms - 1; node > 0; node--) {
        affine *own = &l->forms[node];
        own->is_needed &= own->depends && terms[node].operation != HG_OP_CARRY;
        if (own->is_needed && !is_linear(l, &terms[node]))
            return 0;
        count += own->is_needed;
        for (int i = 0; own->is_needed && i < terms[node].n_args; i++)
            l->forms[terms[node].args[i]].is_needed = true;
    }
    return count;
}

static void replace_next(const linearising *l, hg_node carry)
{
    hg_formula *f = l->f;
    const hg_node old = f->terms[carry].args[0];
    const int32_t dtype = hg_dtype_of(f, carry);
    hg_node next = part_of(l, old, l->count);
    next = next ? next : hg_symbolic_zero(f, dtype);
    for (int k = 0; k < l->count; k++)
        if (part_of(l, old, k))
            next = hg_compute(f, HG_OP_ADD, next,
                              hg_compute(f, HG_OP_CHAIN, l->carries[k], part_of(l, old, k), 0), 0);
    if (f->terms[next].operation == HG_OP_CARRY) /* all carries change at once */
        next = hg_intern(
            f, &(hg_term){.operation = HG_OP_COPY, .dtype = dtype, .n_args = 1, .args = {next}});
    f->terms[carry].args[0] = next;
}

bool hg_shorten_linear_carries(hg_formula *f, hg_region **scratch)
{
    const hg_node n_terms = (hg_node)f->n_terms;
    linearising l = {.f = f};
    for (hg_node node = 1; node < n_terms; node++) {
        if (f->terms[node].operation != HG_OP_CARRY)
            continue;
        if (l.count == MOST_CARRIES || !hg_is_real(hg_dtype_of(f, node)))
            return true;
        l.carries[l.count++] = node;
    }
    if (!(l.forms = hg_region_alloc(scratch, n_terms, sizeof *l.forms)))
        return false;
    /* Each coefficient costs a product, a sum and a move from its vector. */
    if (mark_recurrence(&l, n_terms) <= (size_t)(2 * l.count * l.count + l.count))
        return true;
    for (int k = 0; k < l.count; k++)
        l.forms[l.carries[k]].parts[k] = hg_number(f, hg_dtype_of(f, l.carries[k]), 1);
    for (hg_node node = 1; node < n_terms; node++)
        for (int k = 0; l.forms[node].is_needed && k <= l.count; k++)
            l.forms[node].parts[k] = on_part(&l, f->terms[node], k);
    for (int k = 0; k < l.count; k++)
        replace_next(&l, l.carries[k]);
    return !f->failed;
}
