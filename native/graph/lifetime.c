/* Reference counting for the graph: decides when nodes, buffers and history are freed (see hg_var
 * in graph.h). A change to a var marks the ops beside it dirty, and hg_settle works through those.
 * So freeing needs no recursion, and no allocation that could fail. */
#include "graph.h"

#include <stdatomic.h>

static hg_op *dirty_ops;

static void mark_dirty(hg_op *op)
{
    if (!op->dirty) {
        op->dirty = true;
        op->next_dirty = dirty_ops;
        dirty_ops = op;
    }
}

/* ---- Vars ---- */

/* Where this thread inserts new vars, if not at the end of the list; see hg_build_before. */
static _Thread_local struct {
    hg_var *before;
    uint64_t serial;
} insertion;

void hg_build_before(hg_var *var, uint64_t serial)
{
    insertion.before = var;
    insertion.serial = serial;
}

uint64_t hg_new_serial(void)
{
    return insertion.before ? ++insertion.serial : ++hg_engine.last_serial;
}

void hg_var_enlist(hg_var *var)
{
    var->serial = hg_new_serial();
    var->newer = insertion.before;
    hg_var **from_newer = var->newer ? &var->newer->older : &hg_engine.newest;
    var->older = *from_newer;
    *(var->older ? &var->older->newer : &hg_engine.oldest) = *from_newer = var;
    hg_counters.vars++;
}

void hg_drop_buffer(hg_var *var)
{
    if (var->buffer)
        hg_buffer_release(var->buffer);
    var->buffer = NULL;
}

static void free_var(hg_var *var)
{
    *(var->older ? &var->older->newer : &hg_engine.oldest) = var->newer;
    *(var->newer ? &var->newer->older : &hg_engine.newest) = var->older;
    hg_counters.vars--;
    if (var->fed_families)
        hg_leave_families(var);
    if (var->is_noted) {
        hg_forget_factor(var);
        hg_forget_snapshot(var);
    }
    if (var->is_counted || var->stays || var->resident_link)
        hg_forget_eviction(var);
    hg_drop_buffer(var);
    if (var->name)
        hg_free(var->name);
    hg_free_var_node(var);
}

static void untrack_edge(hg_edge *edge)
{
    *(edge->previous ? &edge->previous->next : &edge->var->tracked_edges) = edge->next;
    if (edge->next)
        edge->next->previous = edge->previous;
    edge->tracked = false;
    edge->op->tracked_inputs[hg_input_class(edge - edge->op->inputs)]--;
}

static inline void count_backlog(hg_var *var)
{
    bool in_backlog = var->buffer && var->pending_readers > 0 && var->handles + var->pins == 0 &&
                      (var->rule_pins == 0 || hg_is_evictable(var));
    if (!in_backlog && !var->in_backlog)
        return;
    if (in_backlog != var->in_backlog)
        hg_engine.backlog_bytes += in_backlog ? hg_bytes(&var->tensor) : -hg_bytes(&var->tensor);
    var->in_backlog = in_backlog;
    if (in_backlog && var->pending_edges && hg_present_readers(var) == var->pending_readers)
        hg_note_stragglers(var);
}

void hg_review_value(hg_var *var)
{
    if (hg_present_readers(var) == 0 && hg_has(var, HG_COMPUTED))
        hg_drop_buffer(var);
    if (var->is_counted && var->readers == var->handles + var->pins)
        hg_stop_counting(var);
    if (var->segment && !hg_may_need_replay(var))
        mark_dirty(var->producer);
    count_backlog(var);
}

/* Untracks the var, frees its buffer or frees the var itself, as its counts now require. */
static void review_var(hg_var *var)
{
    bool fed = var->handles > 0 || (var->producer && var->producer->tracked);
    if (var->tracked && (!fed || hg_has(var, HG_STOPPED))) {
        var->tracked = false;
        while (var->tracked_edges) {
            mark_dirty(var->tracked_edges->op);
            untrack_edge(var->tracked_edges);
        }
    }
    hg_review_value(var);
    if (var->refs == 0 && !var->producer)
        free_var(var);
}

static void add_ref(hg_var *var)
{
    if (var->refs++ == 0 && var->producer)
        var->producer->live_outputs++;
}

static void drop_ref(hg_var *var)
{
    if (--var->refs == 0 && var->producer && --var->producer->live_outputs == 0)
        mark_dirty(var->producer);
    review_var(var);
}

hg_handle hg_hold(hg_var *var)
{
    var->handles++;
    var->readers++;
    hg_counters.handles++;
    add_ref(var);
    return (hg_handle)var;
}

hg_handle hg_hold_again(hg_var *var)
{
    hg_hold(var);
    if (hg_is_evicted(var))
        hg_revive(var);
    count_backlog(var);
    return (hg_handle)var;
}

hg_handle hg_hold_pin(hg_var *var)
{
    var->pins++;
    var->readers++;
    add_ref(var);
    if (hg_is_evicted(var))
        hg_revive(var);
    count_backlog(var);
    return (hg_handle)var;
}

hg_handle hg_hold_rule_pin(hg_var *var)
{
    var->rule_pins++;
    var->readers++;
    add_ref(var);
    count_backlog(var);
    return (hg_handle)var;
}

void hg_drop_rule_pin(hg_var *var)
{
    var->rule_pins--;
    var->readers--;
    drop_ref(var);
}

void hg_drop_pin(hg_var *var)
{
    var->pins--;
    var->readers--;
    drop_ref(var);
}

hg_handle hg_hold_history(hg_var *var)
{
    var->history_refs++;
    add_ref(var);
    return (hg_handle)var;
}

void hg_drop_history(hg_var *var)
{
    var->history_refs--;
    drop_ref(var);
}

void hg_drop_handle(hg_var *var)
{
    var->handles--;
    var->readers--;
    hg_counters.handles--;
    drop_ref(var);
}

/* ---- Ops ---- */

enum { READS_INPUTS = HG_READS_FIRST | HG_READS_SECOND | HG_READS_REST };

uint8_t hg_rule_reads(const hg_op *op)
{
    if (op->traced)
        return READS_INPUTS | HG_READS_OUTPUTS;
    uint8_t reads = 0;
    for (int input_class = 0; input_class < 3; input_class++)
        if (op->tracked_inputs[input_class] > 0)
            reads |= op->rule->reads[input_class];
    return reads;
}

static uint8_t current_reads(const hg_op *op)
{
    return hg_rule_reads(op) | (op->state == HG_DONE ? 0 : READS_INPUTS);
}

static bool has_tracked_input(const hg_op *op)
{
    return op->tracked_inputs[0] || op->tracked_inputs[1] || op->tracked_inputs[2];
}

static void track_edge(hg_edge *edge)
{
    edge->tracked = true;
    edge->previous = NULL;
    edge->next = edge->var->tracked_edges;
    if (edge->next)
        edge->next->previous = edge;
    edge->var->tracked_edges = edge;
    edge->op->tracked_inputs[hg_input_class(edge - edge->op->inputs)]++;
}

void hg_op_connect(hg_op *op)
{
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        hg_edge *edge = &op->inputs[i];
        hg_var *var = edge->var;
        add_ref(var);
        var->readers++;
        var->pending_readers++;
        if (hg_lists_reader(edge))
            hg_list_reader(edge);
        if (i < op->n_differentiable && var->tracked)
            track_edge(edge);
    }
    op->tracked = has_tracked_input(op);
    op->reads = current_reads(op);
    if (op->reads & HG_READS_OUTPUTS)
        for (uint32_t i = 0; i < op->n_outputs; i++)
            op->outputs[i]->readers++;
    hg_counters.ops++;
    hg_engine.pending_ops += !op->traced;
    if (op->tracked && !op->traced)
        hg_plan_eviction(op);
}

void hg_op_reopen(hg_op *op)
{
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        hg_edge *edge = &op->inputs[i];
        edge->var->readers += !(op->reads >> hg_input_class(i) & 1);
        edge->var->pending_readers++;
        edge->previous_pending = NULL;
        if (hg_lists_reader(edge))
            hg_list_reader(edge);
        count_backlog(edge->var);
    }
    op->reads |= READS_INPUTS;
    op->state = HG_PENDING;
    hg_engine.pending_ops++;
}

/* Releases the operands that an op no longer reads. That set only ever shrinks. */
static void narrow_reads(hg_op *op, uint8_t reads)
{
    uint8_t dropped = op->reads & ~reads;
    if (!dropped)
        return;
    op->reads = reads;
    for (uint32_t i = 0; (dropped & READS_INPUTS) && i < op->n_inputs; i++) {
        if (dropped >> hg_input_class(i) & 1) {
            op->inputs[i].var->readers--;
            review_var(op->inputs[i].var);
        }
    }
    for (uint32_t i = 0; (dropped & HG_READS_OUTPUTS) && i < op->n_outputs; i++) {
        op->outputs[i]->readers--;
        review_var(op->outputs[i]);
    }
}

static void stop_pending(hg_op *op)
{
    op->state = HG_DONE;
    hg_engine.pending_ops -= !op->traced;
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        op->inputs[i].var->pending_readers--;
        if (hg_lists_reader(&op->inputs[i]))
            hg_unlist_reader(&op->inputs[i]);
        if (op->inputs[i].var->segment)
            hg_review_value(op->inputs[i].var);
        else
            count_backlog(op->inputs[i].var);
    }
}

void hg_op_complete(hg_op *op)
{
    stop_pending(op);
    if (op->task && !op->traced)
        hg_retire_payload(&op->task);
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        _Atomic uint32_t *flags = &op->outputs[i]->flags; /* the lock makes the update atomic */
        atomic_store_explicit(flags, *flags | HG_COMPUTED, memory_order_release);
        review_var(op->outputs[i]);
    }
    mark_dirty(op);
}

static void untrack_inputs(hg_op *op)
{
    for (uint32_t i = 0; i < op->n_inputs; i++)
        if (op->inputs[i].tracked)
            untrack_edge(&op->inputs[i]);
}

void hg_op_untrack(hg_op *op)
{
    untrack_inputs(op);
    mark_dirty(op);
}

/* Tells a tape that its op is leaving the graph; see hg_add_finished_op. */
static void clear_back_pointer(const hg_op *op)
{
    if (op->rule->is_of_tape)
        *(hg_op **)op->params[0] = NULL;
}

void hg_make_alias(hg_op *op, const hg_rule *identity, hg_var *input)
{
    hg_var *old = op->inputs[0].var;
    hg_op_untrack(op);
    clear_back_pointer(op);
    hg_retire_payload(&op->payload);
    op->kind = HG_ALIAS;
    op->rule = identity;
    op->params[0] = 0;
    op->inputs[0].var = input;
    add_ref(input);
    if (input->tracked)
        track_edge(op->inputs);
    drop_ref(old);
}

void hg_op_unschedule(hg_op *op)
{
    if (--op->holds == 0 && op->dismantled)
        hg_free_op_node(op);
}

/* Takes an op out of the graph. Its outputs that are still in use become leaves. */
static void dismantle(hg_op *op)
{
    if (op->state != HG_DONE)
        stop_pending(op);
    untrack_inputs(op);
    for (uint32_t i = 0; i < op->n_inputs; i++) {
        op->inputs[i].var->readers -= op->reads >> hg_input_class(i) & 1;
        drop_ref(op->inputs[i].var);
    }
    for (uint32_t i = 0; i < op->n_outputs; i++) {
        op->outputs[i]->readers -= (op->reads & HG_READS_OUTPUTS) != 0;
        op->outputs[i]->producer = NULL;
        review_var(op->outputs[i]);
    }
    if (op->payload) {
        clear_back_pointer(op);
        hg_retire_payload(&op->payload);
        hg_retire_payload(&op->task);
    }
    if (op->site)
        hg_free(op->site);
    hg_counters.ops--;
    op->dismantled = true;
    if (op->holds == 0)
        hg_free_op_node(op);
}

/* An op stays marked dirty while it is dismantled, so that nothing queues it again. */
static void review_op(hg_op *op)
{
    bool tracked = has_tracked_input(op);
    if (op->outputs[0]->segment) {
        op->tracked = tracked;
        review_var(op->outputs[0]);
        if (op->live_outputs == 0 || !hg_may_need_replay(op->outputs[0]))
            hg_end_replay(op);
    }
    const bool has_use = tracked || op->traced || op->outputs[0]->segment;
    if (op->live_outputs == 0 || (op->state == HG_DONE && !has_use)) {
        dismantle(op);
        return;
    }
    if (op->tracked && !tracked) {
        op->tracked = false;
        for (uint32_t i = 0; i < op->n_outputs; i++)
            review_var(op->outputs[i]);
    }
    op->dirty = false;
    narrow_reads(op, current_reads(op));
}

void hg_settle(void)
{
    while (dirty_ops) {
        hg_op *op = dirty_ops;
        dirty_ops = op->next_dirty;
        review_op(op);
    }
}

/* ---- The host's references ---- */

static inline hg_handle hold_with_lock(hg_handle (*hold)(hg_var *), hg_handle x)
{
    hg_lock();
    hold(hg_var_of(x));
    hg_settle(); /* reviving x may have evicted other vars */
    hg_unlock();
    return x;
}

static inline void drop_with_lock(void (*drop)(hg_var *), hg_handle x)
{
    hg_lock();
    drop(hg_var_of(x));
    hg_settle();
    hg_unlock();
}

hg_handle hg_retain(hg_handle x) { return hold_with_lock(hg_hold_again, x); }
void hg_release(hg_handle x) { drop_with_lock(hg_drop_handle, x); }

hg_handle hg_pin(hg_handle x) { return hold_with_lock(hg_hold_pin, x); }
void hg_unpin(hg_handle x) { drop_with_lock(hg_drop_pin, x); }

hg_handle hg_pin_for_rule(hg_handle x) { return hold_with_lock(hg_hold_rule_pin, x); }
void hg_unpin_for_rule(hg_handle x) { drop_with_lock(hg_drop_rule_pin, x); }

hg_handle hg_remember(hg_handle x) { return hold_with_lock(hg_hold_history, x); }
void hg_forget(hg_handle x) { drop_with_lock(hg_drop_history, x); }

void hg_stop_grad(hg_handle x)
{
    hg_lock();
    hg_var_of(x)->flags |= HG_STOPPED;
    review_var(hg_var_of(x));
    hg_settle();
    hg_unlock();
}
