/* The reverse walk of a subgraph. It orders the steps and sums the cotangents. Each step's terms
 * come from its op's reverse rule, or from the engine's template of that rule. See
 * runtime/_program/subgraph.py. */
#include "glue.h"

enum { STEPS_BETWEEN_SIGNALS = 1024 };
/* Pieces take memory until they are added. So a var's pieces are added once they have this many
 * times as many elements as the var. */
enum { MOST_COVERAGE = 8 };

/* The cotangent of a part of a var. Those of many parts are added to it in one write. */
typedef struct {
    hg_handle value;
    const int64_t *map;
    int64_t *own_map; /* NULL, or `map` if it was allocated for this piece */
    size_t earlier; /* the piece of the same var before it, counted from 1 */
} piece;

/* The terms of one var's cotangent so far. */
typedef struct {
    hg_handle dense;
    PyObject *parts;   /* NULL, or a list of the terms that rules have returned unfinished */
    size_t last_piece; /* its latest piece, counted from 1, or 0 for none */
    int64_t in_pieces; /* how many elements its pieces have together */
    bool is_source;
} cotangent;

typedef struct {
    glue_subgraph *owner;
    const hg_subgraph *subgraph;
    cotangent *of; /* by slot */
    piece *pieces; /* at most one for each step */
    size_t n_pieces;
} walk;

/* Runs or watches a new var, if its flags ask for that. `built` is 0 if building it failed. */
static bool announce(hg_handle built)
{
    if (!built)
        return glue_raise();
    if (!(hg_flags(built) & GLUE_ANNOUNCED))
        return true;
    PyObject *var = glue_new_var(hg_pin(built), GLUE_PINNED);
    bool done = var && glue_announce(var);
    Py_XDECREF(var);
    return done;
}

/* The old sum is let go first, so that a run which the new one sets off can overwrite it. */
static bool replace_sum(cotangent *sum, hg_handle built)
{
    glue_release(sum->dense);
    return announce(sum->dense = built);
}

/* Adds `term`, which has its var's type, to a cotangent, and takes it over. */
static bool add_term(cotangent *sum, hg_handle term)
{
    if (!sum->dense) {
        sum->dense = term;
        return true;
    }
    hg_handle total = hg_binary(glue.add, sum->dense, term);
    hg_release(term);
    return replace_sum(sum, total);
}

/* ---- Totals ---- */

static bool start_from_zeros(cotangent *sum, const hg_tensor *type)
{
    hg_handle zero = hg_scalar(type->dtype, 0);
    if (!zero)
        return glue_raise();
    sum->dense = zero;
    return type->ndim == 0 ||
           replace_sum(sum, hg_view(glue.view, zero, type->ndim, type->dims, NULL));
}

static bool add_pieces(walk *w, cotangent *sum, const hg_tensor *type)
{
    if (!sum->dense && !start_from_zeros(sum, type))
        return false;
    sum->in_pieces = 0;
    size_t count = 0, map_size = 3 * (size_t)type->ndim;
    for (size_t i = sum->last_piece; i; i = w->pieces[i - 1].earlier)
        count++;
    hg_handle *inputs = PyMem_Malloc((count + 1 + count * map_size) * sizeof(int64_t));
    if (!inputs)
        return PyErr_NoMemory();
    int64_t *maps = (int64_t *)(inputs + count + 1);
    inputs[0] = sum->dense;
    for (size_t place = count; place > 0; place--) {
        piece *last = &w->pieces[sum->last_piece - 1];
        inputs[place] = last->value;
        memcpy(maps + (place - 1) * map_size, last->map, map_size * sizeof *maps);
        last->value = 0;
        sum->last_piece = last->earlier;
    }
    const hg_kernel *add = glue.add->by_dtype[type->dtype];
    hg_handle total = hg_write(glue.add_pieces, add, inputs, count + 1, maps);
    for (size_t i = 1; i <= count; i++)
        hg_release(inputs[i]);
    PyMem_Free(inputs);
    return replace_sum(sum, total);
}

/* Adds `value`, the cotangent of the view that `step` took, to the base's. It takes it over. */
static bool add_piece(walk *w, const hg_step *step, hg_handle value)
{
    cotangent *sum = &w->of[step->slots[0]];
    const hg_tensor *type = hg_type_of(w->subgraph->vars[step->slots[0]]);
    w->pieces[w->n_pieces] = (piece){value, step->params, NULL, sum->last_piece};
    sum->last_piece = ++w->n_pieces;
    sum->in_pieces += hg_type_of(value)->size;
    return sum->in_pieces / MOST_COVERAGE < type->size || add_pieces(w, sum, type);
}

/* Makes the pieces of a view pieces of its base. Reading `a[i][j]` or `a.T[i, j]` in a loop then
 * costs an element each time, and not a row or all of `a`. */
static bool pass_pieces(walk *w, const hg_step *step)
{
    cotangent *of_view = &w->of[step->slots[1]], *of_base = &w->of[step->slots[0]];
    const hg_tensor *base = hg_type_of(w->subgraph->vars[step->slots[0]]);
    while (of_view->last_piece) {
        size_t number = of_view->last_piece;
        piece *moved = &w->pieces[number - 1];
        int64_t *map = PyMem_New(int64_t, 3 * (size_t)base->ndim);
        if (!map)
            return PyErr_NoMemory();
        for (int axis = 0; axis < base->ndim; axis++) {
            const int64_t *outer = step->params + 3 * axis;
            const int64_t *inner = outer[0] < 0 ? (int64_t[]){-1, 0, 0} : moved->map + 3 * outer[0];
            map[3 * axis] = inner[0];
            map[3 * axis + 1] = outer[1] + outer[2] * inner[1];
            map[3 * axis + 2] = outer[2] * inner[2];
        }
        PyMem_Free(moved->own_map);
        moved->map = moved->own_map = map;
        of_view->last_piece = moved->earlier;
        moved->earlier = of_base->last_piece;
        of_base->last_piece = number;
    }
    of_base->in_pieces += of_view->in_pieces;
    of_view->in_pieces = 0;
    return of_base->in_pieces / MOST_COVERAGE < base->size || add_pieces(w, of_base, base);
}

static bool add_parts(walk *w, int64_t slot)
{
    cotangent *sum = &w->of[slot];
    PyObject *before = glue_var_or_none(sum->dense);
    sum->dense = 0;
    PyObject *like = before ? glue_var_in_subgraph(w->owner, slot) : NULL;
    PyObject *total =
        like ? PyObject_CallFunctionObjArgs(glue.add_parts, before, sum->parts, like, NULL) : NULL;
    hg_handle var = total ? glue_handle_of(total) : 0;
    sum->dense = var ? hg_retain(var) : 0;
    Py_XDECREF(before);
    Py_XDECREF(like);
    Py_XDECREF(total);
    Py_CLEAR(sum->parts);
    return var != 0;
}

/* Takes out the whole cotangent of a var, or 0 if no term has reached it. A source also keeps a
 * reference to its cotangent. */
static bool take(walk *w, int64_t slot, hg_handle *total)
{
    cotangent *sum = &w->of[slot];
    if (sum->last_piece && !add_pieces(w, sum, hg_type_of(w->subgraph->vars[slot])))
        return false;
    if (sum->parts && !add_parts(w, slot))
        return false;
    *total = sum->dense;
    sum->dense = sum->is_source && *total ? hg_retain(*total) : 0;
    return true;
}

/* A list with the cotangent in each slot, and None for none. */
static PyObject *take_all(walk *w, const int64_t *slots, size_t count)
{
    PyObject *totals = PyList_New(0);
    for (size_t i = 0; totals && i < count; i++) {
        hg_handle total = 0;
        PyObject *item = slots[i] < 0 || take(w, slots[i], &total) ? glue_var_or_none(total) : NULL;
        if (!item || PyList_Append(totals, item) < 0)
            Py_CLEAR(totals);
        Py_XDECREF(item);
    }
    return totals;
}

/* ---- Terms from Python ---- */

/* A reference to `term` in the shape and dtype of the var in `slot`, or 0 after an error. */
static hg_handle conformed(walk *w, PyObject *term, int64_t slot)
{
    hg_handle var = glue_handle_of(term);
    if (!var || glue_same_type(hg_type_of(var), hg_type_of(w->subgraph->vars[slot])))
        return var ? hg_retain(var) : 0;
    PyObject *like = glue_var_in_subgraph(w->owner, slot);
    PyObject *fitting = like ? PyObject_CallFunctionObjArgs(glue.conform, term, like, NULL) : NULL;
    var = fitting ? glue_handle_of(fitting) : 0;
    if (var)
        hg_retain(var);
    Py_XDECREF(like);
    Py_XDECREF(fitting);
    return var;
}

static bool keep_part(cotangent *sum, PyObject *part)
{
    return (sum->parts || (sum->parts = PyList_New(0))) && PyList_Append(sum->parts, part) == 0;
}

/* A sequence with what the rule gives for each input. */
static PyObject *call_rule(walk *w, const hg_step *step, PyObject *arrived)
{
    PyObject *args[] = {glue_op_of(step->rule, step->payload), glue_new_step(w->owner, step),
                        arrived};
    PyObject *terms = !args[1]     ? NULL
                      : step->site ? PyObject_Vectorcall(glue.pull_at_site, args + 1, 2, NULL)
                                   : PyObject_VectorcallMethod(glue.vjp_name, args, 3, NULL);
    Py_XDECREF(args[1]);
    if (terms)
        Py_SETREF(terms, PySequence_Tuple(terms));
    return terms;
}

/* Fills `terms`, which start as zeros. `arrived` has the cotangent of each output. */
static bool apply_rule(walk *w, const hg_step *step, PyObject *arrived, hg_handle *terms)
{
    bool may_be_template = !step->payload;
    uint64_t since = may_be_template ? hg_next_serial() : 0;
    PyObject *given = call_rule(w, step, arrived);
    bool done = given != NULL;
    for (size_t i = 0; done && i < step->n_inputs && i < (size_t)PyTuple_GET_SIZE(given); i++) {
        PyObject *term = PyTuple_GET_ITEM(given, i);
        if (term == Py_None || !step->active[i])
            continue;
        bool is_part = PyTuple_Check(term); /* a Part of runtime/_program/parts.py, not a Var */
        may_be_template &= !is_part;
        done = is_part ? keep_part(&w->of[step->slots[i]], term)
                       : (terms[i] = conformed(w, term, step->slots[i])) != 0;
    }
    Py_XDECREF(given);
    if (!done || !may_be_template)
        return done;
    hg_handle only = glue_handle_of(PyList_GET_ITEM(arrived, 0));
    return only && (hg_learn_template(w->subgraph, step, only, terms, since) || glue_raise());
}

/* ---- Steps ---- */

/* Adds a step's terms to its inputs' cotangents. It takes them over, even if `done` is false. */
static bool add_terms(walk *w, const hg_step *step, const hg_handle *terms, bool done)
{
    for (size_t i = 0; i < step->n_inputs; i++) {
        if (terms[i] && done)
            done = add_term(&w->of[step->slots[i]], terms[i]);
        else
            glue_release(terms[i]);
    }
    return done;
}

/* Pulls a step back by its Python rule. It takes over `arrived`, which is NULL after an error. */
static bool pull_in_python(walk *w, const hg_step *step, PyObject *arrived)
{
    hg_handle *terms = arrived ? PyMem_Calloc(step->n_inputs, sizeof *terms) : NULL;
    if (arrived && !terms)
        PyErr_NoMemory();
    bool done = terms && apply_rule(w, step, arrived, terms);
    Py_XDECREF(arrived);
    done = terms && add_terms(w, step, terms, done);
    PyMem_Free(terms);
    return done;
}

/* Passes some unfinished parts on through a transpose, so that they are added together with the
 * other parts of its base. */
static bool transpose_parts(walk *w, const hg_step *step)
{
    cotangent *sum = &w->of[step->slots[1]];
    if (!sum->parts || sum->is_source || !step->active[0])
        return true;
    PyObject *passed = PyObject_CallOneArg(glue.transpose_parts, sum->parts);
    bool done = passed != NULL;
    for (Py_ssize_t i = 0; done && i < PyList_GET_SIZE(passed); i++)
        done = keep_part(&w->of[step->slots[0]], PyList_GET_ITEM(passed, i));
    if (PyList_GET_SIZE(sum->parts) == 0)
        Py_CLEAR(sum->parts);
    Py_XDECREF(passed);
    return done;
}

static bool pull_one_output(walk *w, const hg_step *step)
{
    hg_handle arrived, terms[HG_MAX_TEMPLATE_INPUTS];
    if (!take(w, step->slots[step->n_inputs], &arrived))
        return false;
    if (step->is_selection && step->active[0] &&
        hg_type_of(arrived)->size < hg_type_of(w->subgraph->vars[step->slots[0]])->size)
        return add_piece(w, step, arrived);
    hg_status status = hg_pull_by_template(w->subgraph, step, arrived, terms);
    if (status == HG_CALL)
        return pull_in_python(w, step, glue_new_var_list(&arrived, 1, GLUE_HELD));
    hg_release(arrived);
    if (status == HG_FAILED)
        return glue_raise();
    bool done = true;
    for (size_t i = 0; done && i < step->n_inputs; i++)
        if (terms[i] && terms[i] != arrived && !(hg_flags(terms[i]) & HG_COMPUTED))
            done = announce(terms[i]);
    return add_terms(w, step, terms, done);
}

/* ---- Steps of plain numpy_code ops ---- */

static bool pull_by_list(walk *w, const hg_step *step, const hg_handle *arrived)
{
    for (size_t input = 0; input < step->n_inputs; input++) {
        for (size_t output = 0; step->active[input] && output < step->n_outputs; output++) {
            hg_handle term = 0;
            if (arrived[output] &&
                !glue_build_backward(w->subgraph, step, input, output, arrived[output], &term))
                return false;
            if (term && !announce(term)) {
                hg_release(term);
                return false;
            }
            if (term && !add_term(&w->of[step->slots[input]], term))
                return false;
        }
    }
    return true;
}

static bool pull_by_vjp(walk *w, const hg_step *step, const hg_handle *arrived)
{
    hg_handle terms[GLUE_FEW];
    size_t first = 0;
    while (first < step->n_inputs && !step->active[first])
        first++;
    if (first == step->n_inputs)
        return true;
    return glue_build_vjp(w->subgraph, step, arrived, terms) &&
           add_terms(w, step, terms, announce(terms[first]));
}

static bool pull_plain(walk *w, const hg_step *step, glue_reverse_rule rule)
{
    hg_handle arrived[GLUE_FEW] = {0};
    bool done = true;
    for (size_t i = 0; done && i < step->n_outputs; i++)
        done = take(w, step->slots[step->n_inputs + i], &arrived[i]);
    done = done && (rule == GLUE_VJP ? pull_by_vjp : pull_by_list)(w, step, arrived);
    for (size_t i = 0; i < step->n_outputs; i++)
        glue_release(arrived[i]);
    return done;
}

/* ---- The walk ---- */

static bool is_reached(const walk *w, const hg_step *step)
{
    for (size_t i = 0; i < step->n_outputs; i++) {
        const cotangent *sum = &w->of[step->slots[step->n_inputs + i]];
        if (sum->dense || sum->parts || sum->last_piece)
            return true;
    }
    return false;
}

static bool pull(walk *w, const hg_step *step)
{
    const cotangent *of_view = step->is_selection ? &w->of[step->slots[1]] : NULL;
    bool has_only_pieces = of_view && of_view->last_piece && !of_view->dense && !of_view->is_source;
    if (has_only_pieces && step->active[0] && !pass_pieces(w, step))
        return false;
    if (step->is_transpose && !transpose_parts(w, step))
        return false;
    if (!is_reached(w, step))
        return true;
    glue_reverse_rule rule = step->payload ? glue_reverse_rule_of(step) : GLUE_IN_PYTHON;
    if (rule != GLUE_IN_PYTHON)
        return pull_plain(w, step, rule);
    if (step->n_outputs == 1)
        return pull_one_output(w, step);
    return pull_in_python(w, step, take_all(w, step->slots + step->n_inputs, step->n_outputs));
}

static bool add_seeds(walk *w, PyObject *seeds, const int64_t *slots, size_t count)
{
    PyObject *given = PySequence_Tuple(seeds);
    bool done = given != NULL;
    for (size_t i = 0; done && i < count && i < (size_t)PyTuple_GET_SIZE(given); i++) {
        if (slots[i] < 0 || PyTuple_GET_ITEM(given, i) == Py_None)
            continue;
        hg_handle seed = conformed(w, PyTuple_GET_ITEM(given, i), slots[i]);
        done = seed && add_term(&w->of[slots[i]], seed);
    }
    Py_XDECREF(given);
    return done;
}

static PyObject *walk_back(walk *w, PyObject *seeds, PyObject *so_far)
{
    size_t n_roots = w->owner->n_roots, n_sources = w->owner->n_sources;
    const int64_t *sources = w->subgraph->ends + n_roots;
    for (size_t i = 0; i < n_sources; i++)
        if (sources[i] >= 0)
            w->of[sources[i]].is_source = true;
    bool done =
        add_seeds(w, seeds, w->subgraph->ends, n_roots) && add_seeds(w, so_far, sources, n_sources);
    for (size_t left = w->subgraph->n_steps; done && left > 0; left--)
        done = pull(w, &w->subgraph->steps[left - 1]) &&
               (left % STEPS_BETWEEN_SIGNALS != 0 || PyErr_CheckSignals() == 0);
    return done ? take_all(w, sources, n_sources) : NULL;
}

PyObject *glue_pull_back(glue_subgraph *owner, PyObject *args)
{
    PyObject *seeds, *so_far;
    if (!PyArg_ParseTuple(args, "OO", &seeds, &so_far))
        return NULL;
    const hg_subgraph *subgraph = owner->subgraph;
    walk w = {.owner = owner, .subgraph = subgraph,
              .of = PyMem_Calloc(subgraph->n_vars, sizeof(cotangent)),
              .pieces = PyMem_New(piece, subgraph->n_steps)};
    PyObject *results = w.of && w.pieces ? walk_back(&w, seeds, so_far) : PyErr_NoMemory();
    for (size_t i = 0; i < w.n_pieces; i++) {
        glue_release(w.pieces[i].value);
        PyMem_Free(w.pieces[i].own_map);
    }
    for (size_t i = 0; w.of && i < subgraph->n_vars; i++) {
        glue_release(w.of[i].dense);
        Py_XDECREF(w.of[i].parts);
    }
    PyMem_Free(w.of);
    PyMem_Free(w.pieces);
    glue_drain();
    return results;
}
