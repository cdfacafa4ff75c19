/* A small cache from a matrix to its LU factors and pivots, so that its solves, inverses and
 * determinants share one factorisation. Its references are weak: an entry lasts only while some op
 * needs the factors. */
#include "graph.h"

enum { N_NOTES = 16 };

typedef struct {
    uint64_t matrix, recording; /* serials */
    int32_t dtype;
} key;

static struct {
    key of;
    hg_var *factors[2]; /* NULL once either has been freed */
} notes[N_NOTES];
static unsigned n_made;

/* Each np.linalg function casts a matrix for itself, so a cast has the key of its input. The key
 * includes the recording, since the vars that one recording has traced mean nothing in another. */
static key key_of(const hg_var *x)
{
    const hg_op *op = x->producer;
    const hg_var *from = op && op->kind == HG_ELEMENTWISE ? op->inputs[0].var : x;
    const int32_t dtype = x->tensor.dtype;
    const bool is_cast =
        from->tensor.dtype != dtype && op->kernel == hg_cast_kernel(from->tensor.dtype, dtype);
    return (key){(is_cast ? from : x)->serial, hg_recording(), dtype};
}

void hg_note_factors(hg_handle x, const hg_handle *factors)
{
    hg_lock();
    const unsigned slot = n_made++ % N_NOTES;
    notes[slot].of = key_of(hg_var_of(x));
    for (int i = 0; i < 2; i++)
        (notes[slot].factors[i] = hg_var_of(factors[i]))->is_noted = true;
    hg_unlock();
}

void hg_forget_factor(const hg_var *var)
{
    for (int slot = 0; slot < N_NOTES; slot++)
        if (notes[slot].factors[0] == var || notes[slot].factors[1] == var)
            notes[slot].factors[0] = notes[slot].factors[1] = NULL;
}

bool hg_find_factors(hg_handle x, hg_handle *factors)
{
    bool found = false;
    hg_lock();
    const key wanted = key_of(hg_var_of(x));
    for (int slot = 0; slot < N_NOTES && !found; slot++) {
        const key of = notes[slot].of;
        hg_var *const *noted = notes[slot].factors;
        found = noted[0] && of.matrix == wanted.matrix && of.recording == wanted.recording &&
                of.dtype == wanted.dtype && noted[0]->readers > 0 && noted[1]->readers > 0;
        for (int i = 0; found && i < 2; i++)
            factors[i] = hg_hold_again(noted[i]);
    }
    hg_unlock();
    return found;
}
