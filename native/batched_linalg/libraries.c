/* Keeps the addresses of the LAPACK routines that the host lends, and limits those
 * libraries to one thread while our threads call them. */
#include "libraries.h"

#include <math.h>
#include <stdatomic.h>

enum { N_DTYPES = HG_DTYPE_COUNT - HG_FLOAT32 };

static _Atomic uintptr_t routines[HG_ROUTINE_COUNT][N_DTYPES];

void hg_lend_routine(hg_routine routine, int32_t dtype, uintptr_t address)
{
    routines[routine][dtype - HG_FLOAT32] = address;
}

hg_function hg_routine_for(hg_routine routine, int32_t dtype)
{
    return (hg_function)routines[routine][dtype - HG_FLOAT32];
}

bool hg_are_finite(const char *start, const char *end, int32_t dtype)
{
    bool finite = true;
    if (hg_part_dtype(dtype) == HG_FLOAT32) {
        for (const float *x = (const float *)start; x < (const float *)end; x++)
            finite &= isfinite(*x) != 0;
    } else {
        for (const double *x = (const double *)start; x < (const double *)end; x++)
            finite &= isfinite(*x) != 0;
    }
    return finite;
}

/* ---- The libraries' threads. The engine's lock guards all of this. ---- */

typedef struct {
    int (*get_threads)(void);
    void (*set_threads)(int count);
    int threads_before; /* the count to restore, or 0 if it is not being limited */
} library;

static library libraries[HG_NO_BLAS];
static int n_holders;

void hg_lend_blas_threads(hg_blas blas, uintptr_t get, uintptr_t set)
{
    hg_lock();
    libraries[blas].get_threads = (int (*)(void))get;
    libraries[blas].set_threads = (void (*)(int))set;
    hg_unlock();
}

bool hg_limit_blas(hg_blas blas)
{
    hg_lock();
    n_holders++;
    for (library *each = libraries; each < libraries + HG_NO_BLAS; each++) {
        if (each->set_threads && !each->threads_before) {
            each->threads_before = each->get_threads();
            each->set_threads(1);
        }
    }
    const bool is_held = libraries[blas].set_threads != NULL;
    hg_unlock();
    return is_held;
}

/* Restores the thread counts in reverse order, since NumPy's and SciPy's BLAS may be the same
 * library. */
void hg_release_blas(void)
{
    hg_lock();
    if (--n_holders == 0) {
        for (int number = HG_NO_BLAS - 1; number >= 0; number--) {
            if (libraries[number].threads_before > 1)
                libraries[number].set_threads(libraries[number].threads_before);
            libraries[number].threads_before = 0;
        }
    }
    hg_unlock();
}
