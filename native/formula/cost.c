/* The cost model: estimates a formula's run time in nanoseconds, so that a plan can tell whether a
 * group pays. The work inside a costly function such as exp is left out, as it is the same however
 * the function is called. */
#include "machine.h"
#include "schedule.h"

#include <math.h>

static const double PER_RUN = 25, PER_SCALAR = 0.8, PER_SCALAR_CALL = 4, PER_CALL = 5;
static const double PER_SCALAR_ACCESS = 2.5; /* a gather or a scatter */
static const double PER_LANE = 0.12, PER_ADJACENT_ITEM = 0.25, PER_STRIDED_ITEM = 0.7;
enum { TYPICAL_LANES = 128, LONG_BODY = 1024 /* terms */ };

/* The items that a stream has side by side, within the last axes of the space. */
static int64_t adjacent_items(const hg_formula *f, const hg_term *term)
{
    int64_t count = 1;
    for (int axis = HG_COLUMNS; axis >= 0 && !f->is_loop; axis--) {
        if (f->streams[term->stream].strides[axis] != count * hg_itemsize(term->dtype))
            break;
        count *= f->dims[axis];
    }
    return count;
}

/* The fraction of the points that lie in a stream's box. */
static double coverage(const hg_formula *f, const hg_stream *stream)
{
    double fraction = 1;
    for (int axis = 0; stream->has_box && axis < HG_SPACE_RANK; axis++)
        fraction *= (double)(stream->box.end[axis] - stream->box.first[axis]) / f->dims[axis];
    return fraction;
}

static double per_point(const hg_formula *f, const hg_term *term)
{
    if (!term->stream || term->operation == HG_OP_REDUCE)
        return PER_LANE;
    const double adjacent = (double)adjacent_items(f, term);
    if (adjacent > 1)
        return PER_ADJACENT_ITEM + PER_CALL / adjacent;
    return PER_STRIDED_ITEM + (f->is_loop ? 0 : PER_CALL / (double)f->dims[HG_COLUMNS]);
}

/* The cost at each point of conflicts in the cache. Rows of one array that lie whole pages apart
 * share their cache sets, and evict each other if they outnumber the ways of a set. */
static double cache_conflicts(const hg_formula *f, const hg_schedule *schedule)
{
    enum { PAGE_BYTES = 4096, WAYS = 12 };
    int64_t count = 0;
    for (size_t k = 0; k < schedule->count; k++) {
        const hg_term *term = &f->terms[schedule->order[k]];
        count += term->stream && adjacent_items(f, term) > 1 && term->access.offset != 0 &&
                 term->access.offset % PAGE_BYTES == 0;
    }
    return PER_ADJACENT_ITEM * (double)hg_max(count - WAYS, 0);
}

static double in_short_space(const hg_term *term, double points)
{
    const bool is_called = term->operation == HG_OP_CALL || term->operation >= HG_OP_ABSOLUTE;
    if (term->stream)
        return PER_SCALAR + points * PER_ADJACENT_ITEM * 2;
    return (is_called ? PER_CALL : PER_SCALAR) + points * PER_LANE / 2;
}

/* A term's level is the length of the longest chain of terms behind it in its phase. The scalar
 * calls of one kernel at one level are bundled into a single call. */
typedef struct {
    uint32_t level;      /* of the node with this index */
    hg_node other_call;  /* for a node that leads a bundle: the one before it at its level */
    hg_node latest_call; /* of the level with this index: the latest node that leads a bundle */
} bundling;

/* Notes a term, whose arguments have been noted. True if it joins the bundle of an earlier call. */
static bool joins_call(const hg_formula *f, const hg_schedule *schedule, bundling *seen,
                       hg_node node)
{
    const hg_term *term = &f->terms[node];
    const uint32_t phase = schedule->placements[node].phase;
    uint32_t level = 0;
    for (int i = 0; i < term->n_args && term->operation != HG_OP_CARRY; i++)
        if (schedule->placements[term->args[i]].phase == phase)
            level = (uint32_t)hg_max(level, seen[term->args[i]].level + 1);
    seen[node].level = level;
    if (term->operation != HG_OP_CALL)
        return false;
    for (hg_node other = seen[level].latest_call;
         other && schedule->placements[other].phase == phase; other = seen[other].other_call)
        if (f->terms[other].kernel == term->kernel)
            return true;
    seen[node].other_call = seen[level].latest_call;
    seen[level].latest_call = node;
    return false;
}

/* The cost of a term that runs as a scalar instruction or in a recurrence. A value that crosses
 * between a scalar phase and a vector phase is moved lane by lane. */
static double step_by_step(const hg_formula *f, const hg_schedule *schedule, bundling *seen,
                           hg_node node)
{
    const hg_term *term = &f->terms[node];
    const hg_placement *own = &schedule->placements[node];
    const bool is_bundled = joins_call(f, schedule, seen, node);
    double cost = term->operation == HG_OP_CALL && !is_bundled ? PER_SCALAR_CALL : PER_SCALAR;
    if (term->operation == HG_OP_GATHER || term->operation == HG_OP_SCATTER)
        cost = PER_SCALAR_ACCESS;
    if (own->phase == 0 || own->recurrence)
        return cost;
    for (int i = 0; i < term->n_args; i++) {
        const hg_placement *arg = &schedule->placements[term->args[i]];
        if (arg->phase != 0 && arg->phase != own->phase)
            cost += PER_SCALAR / arg->outer_uses;
    }
    return cost + (own->outer_uses ? PER_SCALAR : 0);
}

double hg_formula_cost(hg_formula *f)
{
    hg_region *scratch = NULL;
    hg_schedule schedule = {0};
    const double points = (double)hg_count_points(f->dims);
    double cost = f->is_loop ? 0 : PER_RUN;
    bundling *seen = NULL;
    f->failed = !hg_schedule_formula(f, &scratch, &schedule) ||
                !(seen = hg_region_alloc(&scratch, f->n_terms, sizeof *seen));
    /* A long body keeps so many values that they outgrow the nearest cache, even in few lanes. */
    const double per_step = (schedule.count > LONG_BODY ? 4.0 : 1.0) / TYPICAL_LANES;
    const double chunks = f->is_loop ? per_step : ceil(points / TYPICAL_LANES);
    for (size_t k = 0; !f->failed && k < schedule.count; k++) {
        const hg_term *term = &f->terms[schedule.order[k]];
        const hg_placement *placement = &schedule.placements[schedule.order[k]];
        if (term->operation == HG_OP_CONSTANT || (f->is_loop && placement->phase == 0))
            continue;
        if (schedule.width > 1)
            cost += in_short_space(term, points);
        else if (hg_is_vector_phase(placement->phase) && !placement->recurrence)
            cost += chunks * PER_CALL +
                    points * coverage(f, &f->streams[term->stream]) * per_point(f, term);
        else
            cost += step_by_step(f, &schedule, seen, schedule.order[k]);
    }
    if (!f->failed)
        cost += points * cache_conflicts(f, &schedule);
    hg_region_free(scratch);
    return cost;
}
