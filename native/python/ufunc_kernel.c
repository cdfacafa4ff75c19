/* A native kernel that runs the inner loop of a ufunc of SciPy's.
 *
 * Such a loop takes the GIL to warn or raise, under `scipy.special.errstate` and at some of Boost's
 * errors. So it cannot run under the engine's lock or in a worker thread, as an elementwise op may.
 * A native kernel runs as NumPy would run the loop: on the caller's thread, with no lock held. If
 * the loop has raised, the kernel declines, and the ufunc itself then raises the same error. */
#include "ufunc_kernel.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { MOST_OPERANDS = 8 };
enum { UFUNC, LOOP, RESULT }; /* the params */

/* A fork holds the GIL while it waits for running kernels, and this kernel may need the GIL. So a
 * fork first pauses this kernel, which then declines. */
static _Atomic int n_running, n_pauses;

/* Only the thread itself writes its error indicator, so it may read that without the GIL. */
static bool has_raised(void)
{
    const PyThreadState *thread = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030C0000
    return thread && thread->current_exception;
#else
    return thread && thread->curexc_type;
#endif
}

static void forget_error(void)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) /* it came while a warning was shown */
        PyErr_SetInterrupt();
    PyErr_Clear();
    PyGILState_Release(state);
}

/* The stride of an input along an axis of the output, which it is broadcast to. */
static npy_intp stride_along(const hg_tensor *input, const hg_tensor *out, int axis)
{
    axis -= out->ndim - input->ndim;
    return axis < 0 || input->dims[axis] == 1 ? 0 : input->strides[axis];
}

static void run_loop(const PyUFuncObject *ufunc, const hg_tensor *const *inputs,
                     const hg_tensor *out, const int64_t *params)
{
    /* One call of the loop covers the axes from `n_outer` on, along which all steps are even. */
    npy_intp steps[MOST_OPERANDS] = {0}, count = 1;
    const int result = ufunc->nin + (int)params[RESULT];
    int n_outer = out->ndim;
    for (; n_outer > 0; count *= out->dims[--n_outer]) {
        bool is_even = true;
        for (int i = 0; i < ufunc->nin; i++) {
            const npy_intp stride = stride_along(inputs[i], out, n_outer - 1);
            steps[i] = count == 1 ? stride : steps[i];
            is_even &= stride == steps[i] * count;
        }
        if (!is_even && out->dims[n_outer - 1] > 1)
            break;
        steps[result] = count == 1 ? out->strides[n_outer - 1] : steps[result];
    }
    _Alignas(16) char unwanted[MOST_OPERANDS][16]; /* for the ufunc's other results */
    for (int64_t row = 0; row < out->size / count; row++) {
        char *args[MOST_OPERANDS];
        for (int i = 0; i < ufunc->nargs; i++)
            args[i] = i < ufunc->nin ? inputs[i]->data : unwanted[i];
        args[result] = out->data + row * count * steps[result];
        for (int64_t axis = n_outer - 1, rest = row; rest > 0; rest /= out->dims[axis--])
            for (int i = 0; i < ufunc->nin; i++)
                args[i] += rest % out->dims[axis] * stride_along(inputs[i], out, (int)axis);
        ufunc->functions[params[LOOP]](args, &count, steps,
                                       ufunc->data ? ufunc->data[params[LOOP]] : NULL);
    }
}

static bool kernel(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                   const int64_t *params)
{
    if (outputs[0]->size == 0)
        return true;
    n_running++;
    bool is_done = n_pauses == 0 && !has_raised();
    if (is_done) {
        /* The loop would report older floating-point flags as its own errors. */
        if (fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT))
            feclearexcept(FE_ALL_EXCEPT);
        run_loop((const PyUFuncObject *)(intptr_t)params[UFUNC], inputs, outputs[0], params);
        if (!(is_done = !has_raised()))
            forget_error();
    }
    n_running--;
    return is_done;
}

/* ufunc_kernel(ufunc, index, position) -> the kernel's address and params, or None */
GLUE_FUNCTION(glue_ufunc_kernel)
{
    const PyUFuncObject *ufunc = (const PyUFuncObject *)args[0];
    const Py_ssize_t index = PyLong_AsSsize_t(args[1]);
    if (index < 0 || index >= ufunc->ntypes || !ufunc->functions || !ufunc->functions[index] ||
        ufunc->core_enabled || ufunc->nargs > MOST_OPERANDS)
        Py_RETURN_NONE;
    return Py_BuildValue("nnnO", (Py_ssize_t)kernel, (Py_ssize_t)ufunc, index, args[2]);
}

GLUE_FUNCTION(glue_pause_ufunc_kernel)
{
    n_pauses++;
    if (n_running > 0) {
        Py_BEGIN_ALLOW_THREADS
        while (n_running > 0)
            sched_yield();
        Py_END_ALLOW_THREADS
    }
    Py_RETURN_NONE;
}

GLUE_FUNCTION(glue_resume_ufunc_kernel)
{
    n_pauses--;
    Py_RETURN_NONE;
}

static void start_afresh(void) { n_running = n_pauses = 0; }

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}
