/* Hands payloads, the Python objects that ops own, back to the host. The engine never calls Python,
 * so the payloads of freed ops wait in a list for hg_take_dead. Room in it is reserved when an op
 * is built, so that freeing an op cannot fail. */
#include "graph.h"

static void **dead;
static _Atomic size_t n_dead;
static size_t n_owned, capacity;

bool hg_reserve_payloads(size_t count)
{
    if (!hg_make_room(&dead, &capacity, n_owned + count, sizeof *dead))
        return false;
    n_owned += count;
    return true;
}

void hg_retire_payload(void **payload)
{
    if (*payload)
        dead[n_dead++] = *payload;
    *payload = NULL;
}

bool hg_has_payloads(void) { return n_owned > 0; }

bool hg_has_hosts(void)
{
    hg_lock();
    bool has_any = hg_has_payloads();
    hg_unlock();
    return has_any;
}

void hg_shrink_payloads(void)
{
    if (n_owned == 0) {
        hg_free(dead);
        dead = NULL;
        capacity = 0;
    }
}

size_t hg_take_dead(void **payloads, size_t most)
{
    if (n_dead == 0)
        return 0;
    size_t count = 0;
    hg_lock();
    for (; count < most && n_dead > 0; n_owned--)
        payloads[count++] = dead[--n_dead];
    hg_unlock();
    return count;
}
