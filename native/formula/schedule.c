/* The scheduler of formulas. It orders the terms that the sinks need, finds the recurrences among
 * them, and gives each term the earliest phase that suits it. schedule.h defines those words. */
#include "schedule.h"

#include <stdlib.h>
#include <string.h>

/* ---- The space ---- */

static bool continues(const hg_formula *f, int outer, int inner)
{
    for (const hg_stream *s = f->streams + 1; s < f->streams + f->n_streams; s++) {
        const bool is_cut = s->has_box && s->box.end[inner] - s->box.first[inner] < f->dims[inner];
        if (is_cut || s->strides[outer] != s->strides[inner] * f->dims[inner])
            return false;
    }
    return true;
}

/* Removes the entry of the axis before `inner`, and puts `padding` in front. */
static void drop_outer(int64_t *entries, int inner, int64_t padding)
{
    memmove(entries + 1, entries, (inner - 1) * sizeof *entries);
    entries[0] = padding;
}

/* Joins the neighbouring axes that every stream steps through evenly. */
static void merge_axes(hg_formula *f)
{
    for (int inner = HG_COLUMNS; inner > 0 && f->dims[inner - 1] > 1;) {
        if (!continues(f, inner - 1, inner)) {
            inner--;
            continue;
        }
        for (hg_stream *s = f->streams + 1; s < f->streams + f->n_streams; s++) {
            s->box.first[inner] = s->box.first[inner - 1] * f->dims[inner];
            s->box.end[inner] = s->box.end[inner - 1] * f->dims[inner];
            drop_outer(s->box.first, inner, 0);
            drop_outer(s->box.end, inner, 1);
            drop_outer(s->strides, inner, 0);
        }
        f->dims[inner] *= f->dims[inner - 1];
        drop_outer(f->dims, inner, 1);
    }
}

/* The points of a short space, padded to whole vectors; or 1 if the space is not short. */
static int64_t width_for(const hg_formula *f)
{
    const int64_t points = f->dims[HG_COLUMNS];
    int64_t per_vector = HG_VECTOR_BYTES / sizeof(double);
    if (points == 1 || points > HG_LONGEST_SHORT_SPACE || f->dims[HG_ROWS] > 1)
        return 1;
    for (const hg_term *term = f->terms; term < f->terms + f->n_terms; term++) {
        if (term->operation == HG_OP_INDEX || term->operation == HG_OP_PATCH)
            return 1;
        if (term->dtype == HG_FLOAT32 && term->operation != HG_OP_CONSTANT)
            per_vector = HG_VECTOR_BYTES / sizeof(float);
    }
    return hg_round_up(points, per_vector);
}

/* ---- Carries that need not be carried ---- */

static void note_uses_by(const hg_formula *f, hg_node user, uint32_t *uses, hg_node *users)
{
    const hg_term *term = &f->terms[user];
    for (int i = 0; i < term->n_args; i++) {
        uses[term->args[i]]++;
        users[term->args[i]] = user;
    }
}

/* Counts the uses of each term, and notes one of its users. Going from the newest term to the
 * oldest meets users first, except for carries, whose arguments are newer. */
static void find_users(const hg_formula *f, uint32_t *uses, hg_node *users)
{
    for (size_t i = 0; i < f->n_sinks; i++)
        uses[f->sinks[i]]++;
    const hg_node newest = (hg_node)f->n_terms - 1;
    for (hg_node node = newest; node > 0; node--)
        if (f->terms[node].operation == HG_OP_CARRY)
            note_uses_by(f, node, uses, users);
    for (hg_node node = newest; node > 0; node--)
        if (f->terms[node].operation != HG_OP_CARRY && uses[node])
            note_uses_by(f, node, uses, users);
}

/* Whether the carry only ever has terms added to it, and nothing reads it on the way. */
static bool is_running_sum(const hg_formula *f, hg_node carry, const uint32_t *uses,
                           const hg_node *users)
{
    for (hg_node node = carry; uses[node] == 1; node = users[node]) {
        const hg_term *user = &f->terms[users[node]];
        if (users[node] == carry)
            return true;
        if (user->operation != HG_OP_ADD &&
            !(user->operation == HG_OP_SUBTRACT && user->args[0] == node))
            return false;
    }
    return false;
}

/* A carry that never changes becomes a load. A running sum becomes a reduction of its terms. */
static bool simplify_carries(hg_formula *f, hg_region **scratch)
{
    const size_t count = f->n_terms;
    uint32_t *uses = hg_region_alloc(scratch, count, sizeof *uses);
    hg_node *users = hg_region_alloc(scratch, count, sizeof *users);
    if (!uses || !users)
        return false;
    find_users(f, uses, users);
    for (hg_node node = 1; node < count && !f->failed; node++) {
        const hg_term carry = f->terms[node];
        if (carry.operation != HG_OP_CARRY)
            continue;
        if (carry.args[0] == node) {
            f->terms[node].operation = HG_OP_LOAD;
            f->terms[node].n_args = 0;
        } else if (f->may_reorder && is_running_sum(f, node, uses, users)) {
            f->terms[node] = (hg_term){.operation = HG_OP_CONSTANT, .dtype = carry.dtype};
            hg_add_sink(f, &(hg_term){.operation = HG_OP_REDUCE, .dtype = carry.dtype, .n_args = 1,
                                      .args = {carry.args[0]}, .stream = carry.stream,
                                      .access = {.offset = carry.access.offset, .adds = true}});
        }
    }
    return !f->failed;
}

/* ---- The order ----
 * Tarjan's algorithm for strongly connected components finds the recurrences, each after all that
 * it reads. Any other term comes just before its first user, which keeps few values alive. */

typedef struct {
    uint32_t number, lowest; /* Tarjan's index and lowlink, counted from 1 */
    hg_node parent, below;   /* the term before it on the search's path, and on the stack */
    uint8_t next_arg;
    bool is_placed;
} visit;

typedef struct {
    hg_formula *f;
    hg_schedule *schedule;
    visit *visits;
    uint32_t n_visited;
    hg_node top; /* the top of the stack of terms that are not placed yet */
} search;

static int by_number(const void *a, const void *b)
{
    return (*(const hg_node *)a > *(const hg_node *)b) -
           (*(const hg_node *)a < *(const hg_node *)b);
}

/* Whether a recurrence is simple. Its own terms are the only arguments that are not placed yet. */
static bool is_simple_recurrence(const search *s, const hg_node *nodes, size_t count)
{
    for (size_t k = 1; k < count; k++) {
        const hg_term *term = &s->f->terms[nodes[k]];
        const hg_operation operation = term->operation;
        if (operation != HG_OP_ADD && operation != HG_OP_SUBTRACT && operation != HG_OP_MULTIPLY &&
            operation != HG_OP_CHAIN)
            return false;
        if (!s->visits[term->args[0]].is_placed && !s->visits[term->args[1]].is_placed)
            return false;
    }
    return count > 1;
}

/* Gives a phase to one term, or to all terms of one recurrence, whose oldest is a carry. */
static void place(search *s, hg_node *nodes, size_t count)
{
    qsort(nodes, count, sizeof *nodes, by_number);
    const hg_term *first = &s->f->terms[nodes[0]];
    const bool recurs = first->operation == HG_OP_CARRY;
    /* If any step may be the last, all that a step computes must be done before the next. */
    const bool is_stepped = s->f->goes_on && !hg_is_sink(first) && first->operation != HG_OP_LOAD;
    const bool is_simple = recurs && !is_stepped && is_simple_recurrence(s, nodes, count);
    const hg_node recurrence = is_simple ? nodes[0] : 0;
    const bool needs_the_space =
        recurs || first->operation == HG_OP_REDUCE || s->f->streams[first->stream].varies;
    uint32_t phase = needs_the_space ? 1 : 0;
    for (size_t k = 0; k < count; k++) {
        const hg_term *term = &s->f->terms[nodes[k]];
        for (int i = 0; i < term->n_args; i++)
            if (s->schedule->placements[term->args[i]].phase > phase)
                phase = s->schedule->placements[term->args[i]].phase;
    }
    const bool suits_vectors = !is_stepped && (!recurs || is_simple);
    if (phase > 0 && hg_is_vector_phase(phase) != suits_vectors)
        phase++;
    if (s->schedule->width > 1)
        phase = 0;
    for (size_t k = 0; k < count; k++) {
        s->schedule->placements[nodes[k]] =
            (hg_placement){.phase = phase, .recurrence = recurrence};
        s->visits[nodes[k]].is_placed = true;
    }
}

static void enter(search *s, hg_node node, hg_node parent)
{
    s->n_visited++;
    s->visits[node] =
        (visit){.number = s->n_visited, .lowest = s->n_visited, .parent = parent, .below = s->top};
    s->top = node;
}

static void leave(search *s, hg_node node)
{
    hg_node *nodes = s->schedule->order + s->schedule->count;
    size_t count = 0;
    do {
        nodes[count++] = s->top;
        s->top = s->visits[s->top].below;
    } while (nodes[count - 1] != node);
    s->schedule->count += count;
    place(s, nodes, count);
}

static void search_from(search *s, hg_node node)
{
    if (s->visits[node].number)
        return;
    enter(s, node, 0);
    while (node) {
        visit *own = &s->visits[node];
        const hg_term *term = &s->f->terms[node];
        if (own->next_arg == term->n_args) {
            if (own->lowest == own->number)
                leave(s, node);
            node = own->parent;
            continue;
        }
        const hg_node arg = term->args[own->next_arg];
        if (!s->visits[arg].number) {
            enter(s, arg, node);
            node = arg;
            continue;
        }
        if (!s->visits[arg].is_placed && s->visits[arg].lowest < own->lowest)
            own->lowest = s->visits[arg].lowest;
        own->next_arg++;
    }
}

/* A store into memory that may be read comes after all else. */
static void search_all(search *s)
{
    const hg_formula *f = s->f;
    for (size_t i = 0; i < f->n_sinks; i++) {
        const hg_term *sink = &f->terms[f->sinks[i]];
        search_from(s, f->streams[sink->stream].is_overwritten ? sink->args[0] : f->sinks[i]);
    }
    /* An index that is out of range is an error even if nothing reads what it picks. */
    for (hg_node node = 1; node < f->n_terms; node++)
        if (f->terms[node].operation == HG_OP_CARRY || f->terms[node].operation == HG_OP_INDEX)
            search_from(s, node);
    for (size_t i = 0; i < f->n_sinks; i++)
        search_from(s, f->sinks[i]);
}

static bool sort_by_phase(hg_schedule *schedule, hg_region **scratch)
{
    /* A counting sort. The first term is in phase 2 at most, and each other one adds at most 1. */
    const size_t n_starts = schedule->count + 4;
    size_t *starts = hg_region_alloc(scratch, n_starts, sizeof *starts);
    hg_node *sorted = hg_region_alloc(scratch, schedule->count, sizeof *sorted);
    if (!starts || !sorted)
        return false;
    for (size_t k = 0; k < schedule->count; k++)
        starts[schedule->placements[schedule->order[k]].phase + 1]++;
    for (size_t phase = 1; phase < n_starts; phase++)
        starts[phase] += starts[phase - 1];
    for (size_t k = 0; k < schedule->count; k++)
        sorted[starts[schedule->placements[schedule->order[k]].phase]++] = schedule->order[k];
    schedule->order = sorted;
    return true;
}

/* ---- Uses ---- */

static void count_uses(const hg_formula *f, hg_schedule *schedule)
{
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_term *term = &f->terms[schedule->order[k]];
        for (int i = 0; i < term->n_args; i++) {
            hg_placement *value = &schedule->placements[term->args[i]];
            if (hg_is_inner_use(value, &schedule->placements[schedule->order[k]]))
                value->inner_uses++;
            else
                value->outer_uses++;
        }
    }
}

/* Turns x * y + z into one term if nothing else reads the product. It still rounds twice. */
static void join_products_to_sums(hg_formula *f, hg_schedule *schedule)
{
    for (size_t k = 0; k < schedule->count; k++) {
        hg_term *sum = &f->terms[schedule->order[k]];
        const hg_placement *own = &schedule->placements[schedule->order[k]];
        for (int i = 1; i >= 0 && sum->operation == HG_OP_ADD && !own->recurrence; i--) {
            const hg_term *product = &f->terms[sum->args[i]];
            hg_placement *other = &schedule->placements[sum->args[i]];
            if ((product->operation != HG_OP_MULTIPLY && product->operation != HG_OP_CHAIN) ||
                other->inner_uses + other->outer_uses > 1 || other->phase != own->phase ||
                other->recurrence)
                continue;
            other->inner_uses = other->outer_uses = 0;
            *sum = (hg_term){.operation = product->operation == HG_OP_CHAIN ? HG_OP_CHAIN_ADD
                                                                            : HG_OP_MULTIPLY_ADD,
                             .dtype = sum->dtype,
                             .n_args = 3,
                             .args = {product->args[0], product->args[1], sum->args[1 - i]}};
        }
    }
}

static void drop_unused(const hg_formula *f, hg_schedule *schedule)
{
    size_t kept = 0;
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_node node = schedule->order[k];
        const hg_term *term = &f->terms[node];
        if (schedule->placements[node].inner_uses || schedule->placements[node].outer_uses ||
            hg_is_sink(term) || term->operation == HG_OP_CARRY || term->operation == HG_OP_INDEX)
            schedule->order[kept++] = node;
    }
    schedule->count = kept;
}

bool hg_schedule_formula(hg_formula *f, hg_region **scratch, hg_schedule *schedule)
{
    if (f->failed || (f->is_loop && !simplify_carries(f, scratch)))
        return false;
    if (f->may_reorder && !hg_shorten_linear_carries(f, scratch))
        return false;
    f->may_reorder = false; /* a formula is scheduled for its cost, and then again */
    merge_axes(f);
    search s = {.f = f, .schedule = schedule};
    s.visits = hg_region_alloc(scratch, f->n_terms, sizeof(visit));
    *schedule = (hg_schedule){.width = width_for(f)};
    schedule->placements = hg_region_alloc(scratch, f->n_terms, sizeof(hg_placement));
    schedule->order = hg_region_alloc(scratch, f->n_terms, sizeof(hg_node));
    if (!s.visits || !schedule->placements || !schedule->order)
        return false;
    search_all(&s);
    count_uses(f, schedule);
    join_products_to_sums(f, schedule);
    drop_unused(f, schedule);
    return sort_by_phase(schedule, scratch);
}
