/* Bounds the memory that a history takes, by evicting values and computing them again.
 *
 * Derivative rules keep large values alive. Once those come near the budget, new ops are built to
 * be replayable, and are grouped into segments in their order. A replayable op keeps the inputs
 * that come from outside its segment, and for its other inputs needs only the ops behind them. When
 * its segment is full, a value that only rules still want loses its buffer. Whatever asks for it
 * revives it: the ops behind it become pending again, back to the start of the segment, and run as
 * any others do. So a reverse pass costs one more forward pass, and holds about two segments.
 *
 * No op of the user's is replayable, and no random draw. Their results are kept. */
#include "graph.h"

#include <stdatomic.h>

/* In eighths of the budget: the values that are kept before any op is replayable, and a segment. */
enum { EIGHTHS_KEPT = 5, EIGHTHS_IN_SEGMENT = 1 };
enum { BYTES_OF_NODE = 300 }; /* of a var or an op, roughly */

static _Atomic int64_t default_budget = INT64_MAX, limit = INT64_MAX;
static _Thread_local int64_t thread_budget;

static uint32_t segment;         /* the number of the newest segment */
static int64_t bytes_in_segment; /* what that segment's rules read and its ops keep as inputs */
static int64_t kept_bytes; /* what histories read and cannot evict, and what tapes hold */
static int64_t checkpoint_bytes; /* the total size of the vars that have `stays` set */

/* Residents keep their buffers for now. They are the vars of the newest and of the revived
 * segment. */
static hg_var *newest_residents, *revived_residents;
static uint32_t revived_segment;

int64_t hg_memory_budget(void) { return thread_budget ? thread_budget : default_budget; }
int64_t hg_thread_budget(void) { return thread_budget; }
void hg_set_thread_budget(int64_t bytes) { thread_budget = bytes; }
void hg_set_default_budget(int64_t bytes) { default_budget = bytes; }
void hg_set_memory_limit(int64_t bytes) { limit = bytes; }

/* ---- The limit ---- */

bool hg_refuse_memory(void)
{
    return hg_fail(
        HG_PAST_LIMIT,
        "the gradient would need more than the %.1f GB that this process can spare; write "
        "the loop with jt.scan and give it checkpoints, or take fewer steps at a time",
        (double)limit / 1e9);
}

static int64_t room_for_values(void)
{
    return limit - BYTES_OF_NODE * (hg_counters.vars + hg_counters.ops);
}

bool hg_is_near_limit(void) { return kept_bytes > room_for_values(); }

bool hg_is_past_limit(void)
{
    return hg_is_near_limit() && hg_counters.active_bytes > room_for_values();
}

void hg_count_kept_bytes(int64_t bytes) { kept_bytes += bytes; }

/* ---- Residents ---- */

static void leave_residents(hg_var *var)
{
    if (var->resident_link && (*var->resident_link = var->next_resident))
        var->next_resident->resident_link = var->resident_link;
    var->resident_link = NULL;
}

static void join_residents(hg_var *var, hg_var **list)
{
    leave_residents(var);
    var->resident_link = list;
    if ((var->next_resident = *list))
        var->next_resident->resident_link = &var->next_resident;
    *list = var;
}

static void evict(hg_var **list)
{
    while (*list) {
        hg_var *var = *list;
        leave_residents(var);
        hg_review_value(var);
    }
}

/* ---- Replayable ops ---- */

static bool is_large(const hg_var *var) { return hg_bytes(&var->tensor) >= HG_LARGE_BYTES; }

static bool is_held(const hg_var *var) { return var->handles + var->pins > 0; }

void hg_stop_counting(hg_var *var)
{
    if (var->is_counted && !var->segment)
        kept_bytes -= hg_bytes(&var->tensor);
    var->is_counted = false;
}

static void count_as_read(hg_var *var)
{
    if (var->is_counted || var->shares_snapshot)
        return;
    var->is_counted = true;
    kept_bytes += var->segment ? 0 : hg_bytes(&var->tensor);
    bytes_in_segment += hg_bytes(&var->tensor);
}

/* Makes a checkpoint of a var that the user's code has carried from one segment into another. */
static void let_stay(hg_var *var)
{
    checkpoint_bytes += var->stays ? 0 : hg_bytes(&var->tensor);
    var->stays = true;
}

void hg_forget_eviction(hg_var *var)
{
    hg_stop_counting(var);
    leave_residents(var);
    checkpoint_bytes -= var->stays ? hg_bytes(&var->tensor) : 0;
}

static bool can_replay(const hg_op *op)
{
    const bool is_pure =
        op->kind != HG_LOOP && !op->task && !op->rule->is_impure && !op->rule->is_of_tape;
    return is_pure && op->n_outputs == 1 && !op->traced && !op->watched && is_large(op->outputs[0]);
}

/* Segments grow with the checkpoints, so that both take about the square root of the whole. */
static void choose_segment(hg_op *op)
{
    const int64_t eighth = hg_memory_budget() / 8;
    if (!can_replay(op) || kept_bytes <= EIGHTHS_KEPT * eighth)
        return;
    if (!segment || bytes_in_segment > hg_max(EIGHTHS_IN_SEGMENT * eighth, checkpoint_bytes / 2)) {
        segment += segment == UINT32_MAX ? 2 : 1;
        bytes_in_segment = 0;
        evict(&newest_residents);
    }
    op->outputs[0]->segment = segment;
    join_residents(op->outputs[0], &newest_residents);
}

void hg_plan_eviction(hg_op *op)
{
    choose_segment(op);
    const uint8_t reads = hg_rule_reads(op);
    const bool is_replayable = op->outputs[0]->segment != 0;
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        hg_edge *edge = &op->inputs[i];
        hg_var *input = edge->var;
        const bool is_carried = input->segment && input->segment != segment && is_held(input);
        if (is_carried)
            let_stay(input);
        if (is_replayable && (edge->anchors = is_carried || !input->segment)) {
            input->anchors++;
            input->readers++;
        } else if (is_replayable) {
            input->replay_readers++;
        }
        if (edge->anchors || reads >> hg_input_class(i) & 1)
            count_as_read(input);
    }
    for (uint32_t i = 0; reads & HG_READS_OUTPUTS && i < op->n_outputs; i++)
        count_as_read(op->outputs[i]);
}

bool hg_may_need_replay(const hg_var *var)
{
    /* While the var is tracked, an op may yet be built whose rule reads it. */
    const uint32_t others =
        var->producer->tracked ? 0 : var->handles + var->pins + var->pending_readers;
    return var->replay_readers > 0 || var->readers > var->anchors + others;
}

void hg_end_replay(hg_op *op)
{
    hg_var *output = op->outputs[0];
    leave_residents(output);
    output->segment = 0;
    kept_bytes += output->is_counted ? hg_bytes(&output->tensor) : 0;
    for (hg_edge *edge = op->inputs; edge < op->inputs + op->n_inputs; edge++) {
        edge->var->anchors -= edge->anchors;
        edge->var->readers -= edge->anchors;
        edge->var->replay_readers -= !edge->anchors;
        edge->anchors = false;
        hg_review_value(edge->var);
    }
}

/* ---- Reviving ---- */

bool hg_revive(hg_var *var)
{
    const bool is_new_segment = var->segment != revived_segment;
    if (is_new_segment) {
        evict(&revived_residents);
        evict(&newest_residents);
        revived_segment = var->segment;
    }
    hg_var *waiting = NULL;
    var->flags &= ~(uint32_t)HG_COMPUTED;
    join_residents(var, &waiting);
    while (waiting) {
        hg_op *op = waiting->producer;
        waiting->depth = 1;
        join_residents(waiting, &revived_residents);
        hg_op_reopen(op);
        for (uint32_t i = 0; i < op->n_inputs; i++) {
            hg_var *input = op->inputs[i].var;
            if (hg_is_evicted(input)) {
                input->flags &= ~(uint32_t)HG_COMPUTED;
                join_residents(input, &waiting);
            }
        }
    }
    return is_new_segment;
}
