/* The engine's global state: its modes, its counters, and its handlers for fork. */
#include "../modes.h"
#include "../plan/cache.h"
#include "graph.h"

hg_engine_state hg_engine = {.progress = PTHREAD_COND_INITIALIZER};

_Atomic uint32_t hg_default_mode;
HG_THREAD_LOCAL hg_override hg_own_override;

uint32_t hg_mode(void) { return hg_current_mode(); }

void hg_set_default_mode(uint32_t mask, uint32_t bits)
{
    hg_lock();
    hg_default_mode = (hg_default_mode & ~mask) | (bits & mask);
    hg_unlock();
}

hg_override hg_thread_override(void) { return hg_own_override; }

void hg_set_thread_override(uint32_t mask, uint32_t bits)
{
    hg_own_override = (hg_override){mask, bits & mask};
}

static _Thread_local uint64_t recording;

uint64_t hg_recording(void) { return recording; }

void hg_set_recording(uint64_t start) { recording = start; }

hg_saved_modes hg_suspend_modes(void)
{
    const hg_saved_modes outer = {hg_own_override, recording};
    hg_own_override = (hg_override){.mask = UINT32_MAX};
    recording = 0;
    return outer;
}

void hg_restore_modes(hg_saved_modes outer)
{
    hg_own_override = outer.modes;
    recording = outer.recording;
}

uint64_t hg_next_serial(void)
{
    hg_lock();
    uint64_t serial = ++hg_engine.last_serial;
    hg_unlock();
    return serial;
}

hg_stats hg_get_stats(void)
{
    hg_lock();
    hg_stats stats = hg_counters;
    hg_unlock();
    return stats;
}

void hg_empty_cache(void)
{
    hg_lock();
    hg_free_cached_buffers();
    hg_free_empty_slabs();
    hg_forget_templates();
    hg_forget_cached_plans();
    hg_shrink_payloads();
    hg_counters.peak_bytes = hg_counters.active_bytes;
    hg_unlock();
}

static _Thread_local uint64_t thread_number;
static uint64_t last_thread_number, last_before_fork, forking_thread;

uint64_t hg_thread_number(void)
{
    return thread_number ? thread_number : (thread_number = ++last_thread_number);
}

bool hg_was_left_by_fork(uint64_t thread)
{
    return thread <= last_before_fork && thread != forking_thread;
}

/* A kernel may be overwriting its input, so the child could not run it again: let it finish. */
static void before_fork(void)
{
    hg_lock();
    hg_engine.forks_waiting++;
    hg_engine.waiters++;
    while (hg_engine.kernels_running > 0)
        pthread_cond_wait(&hg_engine.progress, &hg_mutex);
    hg_engine.waiters--;
    hg_engine.forks_waiting--;
}

static void after_fork_in_child(void)
{
    forking_thread = hg_thread_number();
    last_before_fork = last_thread_number;
    hg_engine.waiters = hg_engine.forks_waiting = 0;
    pthread_cond_init(&hg_engine.progress, NULL);
    hg_unlock();
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
    pthread_atfork(before_fork, hg_unlock, after_fork_in_child);
}
