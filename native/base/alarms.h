/* Adds to the counters of `hg_alarm_counts`, by which kernels report special points of a
 * derivative. */
#pragma once

#include "../hatchgrad.h"

extern int64_t hg_alarms[HG_ALARM_COUNT];

/* A loop counts in a register and calls this once, since threads would contend for the counter. */
static inline void hg_raise_alarm(int64_t counter, int64_t count)
{
    if (__builtin_expect(count != 0, 0))
        __atomic_fetch_add(&hg_alarms[counter], count, __ATOMIC_RELAXED);
}
