/* Templates: the ops that the host's reverse rule built for one step, kept to be built again for
 * any step with the same signature. So the host states each rule, and is asked once.
 *
 * That is sound because the rule of a native op looks at nothing but its step's signature: it must
 * work on traced operands, which have no values. A template holds no var and no buffer. */
#include "graph.h"

#include <string.h>

enum {
    MAX_OPERANDS = HG_MAX_TEMPLATE_INPUTS + 2, /* with the output and its cotangent */
    MAX_KEY = 160,                             /* words */
    MAX_NODES = 48,
    N_BUCKETS = 1 << 13,
    MAX_TEMPLATES = 2 * N_BUCKETS,
    NO_TERM = -1
};

/* A node is an op or, if it has no rule, a constant of one element. Values are numbered with the
 * step's operands first, then the nodes. */
typedef struct {
    const hg_rule *rule;
    const hg_kernel *kernel;
    hg_type type;
    const int64_t *params; /* NULL for the params of the step */
    char constant[HG_MAX_ITEMSIZE];
    uint32_t n_params;
    uint8_t kind, n_inputs, n_differentiable;
    uint8_t inputs[MAX_OPERANDS];
} node;

typedef struct template {
    struct template *next;
    const int64_t *key;
    size_t key_length, n_nodes;
    int terms[HG_MAX_TEMPLATE_INPUTS];
    node nodes[]; /* then the key, and the nodes' dims and params */
} template;

typedef struct {
    const hg_step *step;
    size_t n_operands, key_length;
    hg_handle operands[MAX_OPERANDS];
    int64_t key[MAX_KEY];
} signature;

static template *buckets[N_BUCKETS];
static size_t n_templates;

void hg_forget_templates(void)
{
    for (size_t i = 0; n_templates > 0; i++) {
        for (; buckets[i]; n_templates--) {
            template *first = buckets[i];
            buckets[i] = first->next;
            hg_free(first);
        }
    }
}

/* ---- Signatures ---- */

/* The rule of a write passes its map on, so one template serves wherever the piece starts. */
static bool leaves_out_starts(const hg_step *step)
{
    return step->kind == HG_WRITE && step->n_inputs == 2;
}

static bool is_start_in_map(size_t index) { return index % 3 == 1; }

static bool is_eligible(const hg_step *step, uint32_t mode)
{
    bool needs_sites = step->site || mode & (HG_CHECK_FINITE | HG_PROFILED);
    return !needs_sites && !step->payload && step->n_outputs == 1 &&
           step->n_inputs <= HG_MAX_TEMPLATE_INPUTS && step->kind != HG_GATHER &&
           step->kind != HG_SCATTER;
}

static bool describe(signature *s, const hg_subgraph *subgraph, const hg_step *step,
                     hg_handle cotangent)
{
    uint32_t mode = hg_mode();
    if (!is_eligible(step, mode))
        return false;
    int64_t active = 0, *word = s->key, *end = s->key + MAX_KEY;
    for (size_t i = 0; i < step->n_inputs; i++)
        active = 2 * active + (step->active[i] != 0);
    *word++ = (intptr_t)step->rule;
    const bool is_recorded = hg_recording() != 0, is_without_gradient = mode & HG_NO_GRAD;
    *word++ = active << 16 | (int64_t)step->n_inputs << 8 | is_recorded << 1 | is_without_gradient;
    s->step = step;
    s->n_operands = step->n_inputs + 2;
    for (size_t i = 0; i < s->n_operands; i++) {
        s->operands[i] = i <= step->n_inputs ? subgraph->vars[step->slots[i]] : cotangent;
        const hg_tensor *t = &hg_var_of(s->operands[i])->tensor;
        if (end - word < 1 + t->ndim + (ptrdiff_t)step->n_params)
            return false;
        int64_t first_place = 0; /* a var may be several operands */
        while (s->operands[first_place] != s->operands[i])
            first_place++;
        *word++ = first_place << 16 | t->ndim << 8 | t->dtype;
        for (int axis = 0; axis < t->ndim; axis++)
            *word++ = t->dims[axis];
    }
    for (size_t i = 0; i < step->n_params; i++)
        if (!is_start_in_map(i) || !leaves_out_starts(step))
            *word++ = step->params[i];
    s->key_length = (size_t)(word - s->key);
    return true;
}

static template **bucket_of(const signature *s)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < s->key_length; i++)
        hash = (hash + (uint64_t)s->key[i] + 1) * 0x9E3779B97F4A7C15u;
    return &buckets[(hash >> 48) % N_BUCKETS];
}

static const template *find(const signature *s)
{
    const template *t = *bucket_of(s);
    while (t && (t->key_length != s->key_length ||
                 memcmp(t->key, s->key, s->key_length * sizeof *s->key) != 0))
        t = t->next;
    return t;
}

/* ---- Building from a template ---- */

static hg_handle build_node(const node *n, const hg_step *step, const hg_handle *values)
{
    if (!n->rule)
        return hg_join_constant(n->type, n->constant);
    hg_handle inputs[MAX_OPERANDS], output;
    for (int i = 0; i < n->n_inputs; i++)
        inputs[i] = values[n->inputs[i]];
    hg_blueprint blueprint = {
        .kind = n->kind, .rule = n->rule, .kernel = n->kernel,
        .inputs = inputs, .n_inputs = n->n_inputs, .n_differentiable = n->n_differentiable,
        .outputs = &n->type, .n_outputs = 1,
        .params = n->params ? n->params : step->params, .n_params = n->n_params,
    };
    return hg_join_op(&blueprint, &output) ? output : 0;
}

static bool build(const template *t, const signature *s, hg_handle *terms)
{
    hg_handle values[MAX_OPERANDS + MAX_NODES], *built = values + s->n_operands;
    memcpy(values, s->operands, sizeof s->operands);
    size_t count = 0;
    while (count < t->n_nodes && (built[count] = build_node(&t->nodes[count], s->step, values)))
        count++;
    for (size_t i = 0; count == t->n_nodes && i < s->step->n_inputs; i++)
        terms[i] = t->terms[i] == NO_TERM ? 0 : hg_hold(hg_var_of(values[t->terms[i]]));
    for (size_t i = 0; i < count; i++)
        hg_drop_handle(hg_var_of(built[i]));
    hg_settle();
    return count == t->n_nodes;
}

hg_status hg_pull_by_template(const hg_subgraph *subgraph, const hg_step *step, hg_handle cotangent,
                              hg_handle *terms)
{
    signature s;
    if (!describe(&s, subgraph, step, cotangent))
        return HG_CALL;
    hg_lock();
    const template *t = find(&s);
    hg_status status = !t ? HG_CALL : build(t, &s, terms) ? HG_FINISHED : HG_FAILED;
    hg_unlock();
    return status;
}

/* ---- Learning a template ---- */

/* A template in the making: the vars that the rule built and its terms depend on, oldest first. */
typedef struct {
    const signature *signature;
    size_t count;
    const hg_var *vars[MAX_NODES];
} draft;

static int number_of(const draft *d, const hg_var *var)
{
    for (size_t i = 0; i < d->signature->n_operands; i++)
        if (hg_var_of(d->signature->operands[i]) == var)
            return (int)i;
    for (size_t i = 0; i < d->count; i++)
        if (d->vars[i] == var)
            return (int)(d->signature->n_operands + i);
    return NO_TERM;
}

static bool has_params_of(const hg_op *op, const hg_step *step)
{
    return op->n_params == step->n_params &&
           memcmp(op->params, step->params, op->n_params * sizeof *op->params) == 0;
}

/* An op that has run may have overwritten a constant, so only pending ones will do. */
static bool can_be_node(const hg_var *var, const hg_step *step, uint64_t since)
{
    const hg_op *op = var->producer;
    if (var->serial < since || hg_has(var, HG_STOPPED))
        return false;
    if (!op)
        return var->is_given && var->buffer && var->tensor.size == 1;
    return op->state == HG_PENDING && !op->payload && op->n_outputs == 1 &&
           op->n_inputs <= MAX_OPERANDS &&
           (!leaves_out_starts(step) || op->n_params == 0 || has_params_of(op, step));
}

static bool include(draft *d, const hg_var *var, uint64_t since)
{
    if (number_of(d, var) != NO_TERM)
        return true;
    if (d->count == MAX_NODES || !can_be_node(var, d->signature->step, since))
        return false;
    size_t place = d->count++;
    for (; place > 0 && d->vars[place - 1]->serial > var->serial; place--)
        d->vars[place] = d->vars[place - 1];
    d->vars[place] = var;
    return true;
}

/* Inputs are older than their op, so they are inserted before the var that is being looked at. */
static bool gather(draft *d, const hg_handle *terms, uint64_t since)
{
    for (size_t i = 0; i < d->signature->step->n_inputs; i++)
        if (terms[i] && !include(d, hg_var_of(terms[i]), since))
            return false;
    for (size_t seen = 0; seen < d->count; seen++) {
        const hg_op *op = d->vars[d->count - 1 - seen]->producer;
        for (uint32_t i = 0; op && i < op->n_inputs; i++)
            if (!include(d, op->inputs[i].var, since))
                return false;
    }
    return true;
}

static const int64_t *copy_words(int64_t **room, const int64_t *words, size_t count)
{
    *room += count;
    return memcpy(*room - count, words, count * sizeof *words);
}

static void copy_node(node *n, const draft *d, const hg_var *var, int64_t **room)
{
    const hg_tensor *t = &var->tensor;
    const hg_op *op = var->producer;
    *n = (node){.type = {t->dtype, t->ndim, copy_words(room, t->dims, (size_t)t->ndim)}};
    if (!op) {
        memcpy(n->constant, t->data, (size_t)hg_itemsize(t->dtype));
        return;
    }
    n->rule = op->rule;
    n->kernel = op->kernel;
    n->kind = op->kind;
    n->n_inputs = (uint8_t)op->n_inputs;
    n->n_differentiable = (uint8_t)op->n_differentiable;
    n->n_params = op->n_params;
    if (!leaves_out_starts(d->signature->step))
        n->params = copy_words(room, op->params, op->n_params);
    for (uint32_t i = 0; i < op->n_inputs; i++)
        n->inputs[i] = (uint8_t)number_of(d, op->inputs[i].var);
}

static bool remember(const draft *d, const hg_handle *terms)
{
    const signature *s = d->signature;
    size_t n_words = s->key_length;
    for (size_t i = 0; i < d->count; i++) {
        const hg_op *op = d->vars[i]->producer;
        n_words += (size_t)d->vars[i]->tensor.ndim + (op ? op->n_params : 0);
    }
    template *t = hg_malloc(sizeof *t + d->count * sizeof(node) + n_words * sizeof(int64_t));
    if (!t)
        return false;
    int64_t *room = (int64_t *)(t->nodes + d->count);
    t->key = copy_words(&room, s->key, s->key_length);
    t->key_length = s->key_length;
    t->n_nodes = d->count;
    for (size_t i = 0; i < d->count; i++)
        copy_node(&t->nodes[i], d, d->vars[i], &room);
    for (size_t i = 0; i < s->step->n_inputs; i++)
        t->terms[i] = terms[i] ? number_of(d, hg_var_of(terms[i])) : NO_TERM;
    if (n_templates == MAX_TEMPLATES)
        hg_forget_templates();
    t->next = *bucket_of(s);
    *bucket_of(s) = t;
    n_templates++;
    return true;
}

bool hg_learn_template(const hg_subgraph *subgraph, const hg_step *step, hg_handle cotangent,
                       const hg_handle *terms, uint64_t since)
{
    signature s;
    if (!describe(&s, subgraph, step, cotangent))
        return true;
    draft d = {.signature = &s};
    hg_lock();
    bool done = find(&s) || !gather(&d, terms, since) || remember(&d, terms);
    hg_unlock();
    return done;
}
