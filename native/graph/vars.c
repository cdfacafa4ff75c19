/* The public functions that read or label one var. */
#include "graph.h"

const hg_tensor *hg_type_of(hg_handle x) { return &hg_var_of(x)->tensor; }

uint32_t hg_flags(hg_handle x) { return hg_var_of(x)->flags; }

uint64_t hg_serial_of(hg_handle x) { return hg_var_of(x)->serial; }

void hg_mark_source(hg_handle x) { hg_var_of(x)->newest_source = hg_var_of(x)->serial; }

uint64_t hg_newest_source(hg_handle x) { return hg_var_of(x)->newest_source; }

void hg_set_flag(hg_handle x, uint32_t flag, bool on)
{
    hg_var_of(x)->flags = on ? hg_var_of(x)->flags | flag : hg_var_of(x)->flags & ~flag;
}

bool hg_borrow(hg_handle x, hg_loan *loan)
{
    hg_var *var = hg_var_of(x);
    hg_lock();
    bool available = hg_has(var, HG_COMPUTED) && var->buffer;
    if (available) {
        *loan = (hg_loan){var->tensor, var->buffer};
        var->buffer->refs++;
    }
    hg_unlock();
    return available;
}

bool hg_set_name(hg_handle x, const char *name)
{
    char *copy = hg_copy_text(name);
    if (!copy)
        return false;
    hg_lock();
    hg_free(hg_var_of(x)->name);
    hg_var_of(x)->name = copy;
    hg_unlock();
    return true;
}

char *hg_get_name(hg_handle x)
{
    hg_lock();
    char *copy = hg_var_of(x)->name ? hg_copy_text(hg_var_of(x)->name) : NULL;
    hg_unlock();
    return copy;
}

/* The first site stays, since a request may be pointing at it. */
bool hg_set_site(hg_handle x, const char *site)
{
    hg_lock();
    hg_op *op = hg_var_of(x)->producer;
    bool done = !op || op->site || (op->site = hg_copy_text(site));
    hg_unlock();
    return done;
}
