/* `hg_mode` as an inline function, for the code that asks at every op of a loop on scalars. */
#ifndef HG_MODES_H
#define HG_MODES_H

#include <stdatomic.h>

#include "hatchgrad.h"

/* With hidden visibility, a function finds all its thread-locals by one call into the dynamic
 * linker. */
#define HG_THREAD_LOCAL __attribute__((visibility("hidden"))) _Thread_local

extern _Atomic uint32_t hg_default_mode;
extern HG_THREAD_LOCAL hg_override hg_own_override;

static inline uint32_t hg_current_mode(void)
{
    const hg_override own = hg_own_override;
    return (atomic_load_explicit(&hg_default_mode, memory_order_relaxed) & ~own.mask) | own.bits;
}

#endif
