/* The cost model: estimates a formula's run time in nanoseconds, so that a plan can tell whether a
 * group pays. The work inside a costly function such as exp is left out, as it is the same however
 * the function is called. */
#include "machine.h"
#include "schedule.h"

#include <math.h>

static const double PER_RUN = 25, PER_SCALAR = 0.8, PER_SCALAR_CALL = 4, PER_CALL = 5;
static const double PER_SCALAR_ACCESS = 2.5; /* a gather or a scatter */
static const double PER_LANE = 0.12, PER_ADJACENT_ITEM = 0.25, PER_STRIDED_ITEM = 0.7;
enum { TYPICAL_LANES = 128 };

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

static double in_short_space(const hg_term *term, double points)
{
    const bool is_called = term->operation == HG_OP_CALL || term->operation >= HG_OP_ABSOLUTE;
    if (term->stream)
        return PER_SCALAR + points * PER_ADJACENT_ITEM * 2;
    return (is_called ? PER_CALL : PER_SCALAR) + points * PER_LANE / 2;
}

double hg_formula_cost(hg_formula *f)
{
    hg_region *scratch = NULL;
    hg_schedule schedule;
    double points = 1, cost = f->is_loop ? 0 : PER_RUN;
    for (int axis = 0; axis < HG_SPACE_RANK; axis++)
        points *= (double)f->dims[axis];
    const double chunks = f->is_loop ? 1.0 / TYPICAL_LANES : ceil(points / TYPICAL_LANES);
    f->failed = !hg_schedule_formula(f, &scratch, &schedule);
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
            cost += term->operation == HG_OP_CALL ? PER_SCALAR_CALL
                    : term->operation == HG_OP_GATHER || term->operation == HG_OP_SCATTER
                        ? PER_SCALAR_ACCESS
                        : PER_SCALAR;
    }
    hg_region_free(scratch);
    return cost;
}
