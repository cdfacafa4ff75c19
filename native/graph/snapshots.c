/* Lets equal leaves share a buffer. A loop that multiplies by a real array copies it into a leaf at
 * each step, and the history would keep all those copies. */
#include "graph.h"

enum { N_RECENT = 16, N_SAMPLES = 16 };

static hg_var *recent[N_RECENT]; /* weak references */
static unsigned n_noted;

void hg_forget_snapshot(const hg_var *var)
{
    for (size_t i = 0; i < N_RECENT; i++)
        if (recent[i] == var)
            recent[i] = NULL;
}

void hg_note_snapshot(hg_handle leaf)
{
    hg_lock();
    hg_var_of(leaf)->is_noted = true;
    recent[n_noted++ % N_RECENT] = hg_var_of(leaf);
    hg_unlock();
}

/* The last op to read a var may write over it. */
static bool is_being_read(const hg_var *var)
{
    return var->readers == 1 && var->pending_edges && var->pending_edges->op->state == HG_RUNNING;
}

/* Compares a few samples of a snapshot with `t`. A snapshot that no history reads is passed over,
 * since it would not be kept anyway. */
static bool may_be_equal(const hg_var *var, const hg_tensor *t)
{
    bool may = var && var->is_counted && var->buffer && !is_being_read(var) &&
               var->tensor.dtype == t->dtype && hg_same_dims(&var->tensor, t);
    const size_t itemsize = (size_t)hg_itemsize(t->dtype);
    for (int64_t i = 0; may && i < N_SAMPLES; i++) {
        const size_t offset = (size_t)(t->size * (2 * i + 1) / (2 * N_SAMPLES)) * itemsize;
        may = memcmp(var->tensor.data + offset, t->data + offset, itemsize) == 0;
    }
    return may;
}

hg_handle hg_share_snapshot(const hg_tensor *t)
{
    hg_handle leaf = 0;
    for (unsigned age = 1; !leaf && age <= N_RECENT && hg_is_contiguous(t); age++) {
        hg_lock();
        const hg_var *var = recent[(n_noted - age) % N_RECENT];
        hg_buffer *buffer = may_be_equal(var, t) ? var->buffer : NULL;
        hg_tensor copy = *t;
        if (buffer) {
            buffer->refs++;
            copy.data = var->tensor.data;
        }
        hg_unlock();
        if (buffer && memcmp(copy.data, t->data, (size_t)hg_bytes(t)) == 0 &&
            (leaf = hg_add_view_of(&copy, buffer)))
            hg_var_of(leaf)->is_given = hg_var_of(leaf)->shares_snapshot = true;
        if (buffer)
            hg_return_buffer(buffer);
    }
    return leaf;
}
