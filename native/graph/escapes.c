/* Notes escapes: conversions of a var to a plain value, through which no gradient can flow. A
 * gradient asks for them, so that it can tell the user of a path that it misses.
 *
 * An escape is noted on everything upstream at once, since the var that escaped may be gone by the
 * time that a gradient asks. A var keeps its first two escapes. The first is forgiven if it turns
 * out to have only logged a loss, and the second never is. So each var is marked twice at most. */
#include "graph.h"

/* Returns whether to go on to the var's inputs. */
typedef bool (*visitor)(hg_var *var, const hg_escape *escape);

/* The vars that wait their turn are linked through `slot`, so this cannot run out of memory. */
static void walk_upstream(hg_var *start, visitor visit, const hg_escape *escape)
{
    start->mark = ++hg_engine.last_mark;
    start->slot = 0;
    for (hg_var *waiting = start; waiting;) {
        hg_var *var = waiting;
        waiting = (hg_var *)var->slot;
        const hg_op *op = visit(var, escape) ? var->producer : NULL;
        for (uint32_t i = 0; op && i < op->n_inputs; i++) {
            hg_var *input = op->inputs[i].var;
            if (op->inputs[i].tracked && input->mark != hg_engine.last_mark) {
                input->mark = hg_engine.last_mark;
                input->slot = (int64_t)waiting;
                waiting = input;
            }
        }
    }
}

static bool note(hg_var *var, const hg_escape *escape)
{
    if (var->second_escape.serial)
        return false;
    if (var->first_escape.serial)
        var->second_escape = *escape;
    else
        var->first_escape = *escape;
    return true;
}

static bool forgive(hg_var *var, const hg_escape *escape)
{
    if (var->first_escape.serial != escape->serial)
        return false;
    var->first_escape = (hg_escape){0};
    return true;
}

void hg_note_escape(hg_handle x, int32_t site, bool may_be_logging)
{
    hg_var *var = hg_var_of(x);
    hg_lock();
    if (var->tracked &&
        !(may_be_logging && (var->is_loss || var->first_escape.may_log_this_loss))) {
        hg_escape escape = {.serial = ++hg_engine.last_serial, .site = site};
        walk_upstream(var, note, &escape);
        if (var->first_escape.serial == escape.serial)
            var->first_escape.may_log_this_loss = may_be_logging;
    }
    hg_unlock();
}

void hg_declare_loss(hg_handle x)
{
    hg_var *loss = hg_var_of(x);
    hg_lock();
    hg_escape logging = loss->first_escape;
    loss->is_loss = true;
    if (logging.may_log_this_loss)
        walk_upstream(loss, forgive, &logging);
    hg_unlock();
}

int32_t hg_escape_before(hg_handle source, hg_handle root)
{
    hg_lock();
    const hg_var *var = hg_var_of(source);
    hg_escape earliest = var->first_escape.serial ? var->first_escape : var->second_escape;
    hg_unlock();
    return earliest.serial && earliest.serial < hg_var_of(root)->serial ? earliest.site : -1;
}
