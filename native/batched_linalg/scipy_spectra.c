/* Kernels of eigh and svd that call the LAPACK drivers of scipy.linalg, with the arguments that
 * SciPy gives them. The signs of the vectors depend on the driver and on its rounding, so nothing
 * else is sure to give SciPy's. Unlike NumPy, SciPy keeps to single precision if it is given. */
#include "libraries.h"

#include <limits.h>
#include <math.h>

enum { MOST_OPERANDS = 4, ALIGNMENT = 64 };

/* The arguments of one call of a driver. */
typedef struct {
    hg_function routine;
    bool is_complex;
    int options, rows, columns;
    void *operands[MOST_OPERANDS]; /* the block's slots for one member, in Fortran's order */
    void *work, *real_work;        /* only the complex drivers take `real_work` */
    int *integer_work, *supports;  /* only evr takes `supports` */
    int work_size; /* -1 asks the driver to put the best size into `work` */
} arguments;

/* Calls a driver, and returns its `info`, which is 0 for success. */
typedef int (*driver)(const arguments *call);

/* Fortran takes everything by address. */
typedef const int *size;
typedef const char *letter;

/* syevr, or heevr */
static int call_evr(const arguments *call)
{
    enum { A, VALUES, VECTORS };
    const int n = call->rows, n_reals = 24 * n, n_integers = 10 * n;
    const double zero = 0; /* the tolerance, and two unused bounds; its first half is a float's 0 */
    int n_found, info;
#define TYPES                                                                                      \
    letter, letter, letter, size, void *, size, const void *, const void *, size, size,            \
        const void *, int *, void *, void *, size, int *, void *, size
#define SHARED                                                                                     \
    "V", "A", call->options & HG_LOWER ? "L" : "U", &n, call->operands[A], &n, &zero, &zero,       \
        &(int){1}, &n, &zero, &n_found, call->operands[VALUES], call->operands[VECTORS], &n,       \
        call->supports, call->work, &call->work_size
    if (call->is_complex)
        ((void (*)(TYPES, void *, size, int *, size, int *))call->routine)(
            SHARED, call->real_work, &n_reals, call->integer_work, &n_integers, &info);
    else
        ((void (*)(TYPES, int *, size, int *))call->routine)(SHARED, call->integer_work,
                                                             &n_integers, &info);
#undef TYPES
#undef SHARED
    return info;
}

/* gesdd, or gesvd */
static int call_svd(const arguments *call)
{
    enum { A, U, S, VH };
    const int m = call->rows, n = call->columns;
    const int vh_rows = call->options & HG_FULL ? n : (int)hg_min(m, n);
    const letter job = call->options & HG_FULL ? "A" : "S";
    int info;
#define TYPES size, size, void *, size, void *, void *, size, void *, size, void *, size
#define SHARED                                                                                     \
    &m, &n, call->operands[A], &m, call->operands[S], call->operands[U], &m, call->operands[VH],   \
        &vh_rows, call->work, &call->work_size
    if (call->options & HG_BY_GESVD && call->is_complex)
        ((void (*)(letter, letter, TYPES, void *, int *))call->routine)(job, job, SHARED,
                                                                        call->real_work, &info);
    else if (call->options & HG_BY_GESVD)
        ((void (*)(letter, letter, TYPES, int *))call->routine)(job, job, SHARED, &info);
    else if (call->is_complex)
        ((void (*)(letter, TYPES, void *, int *, int *))call->routine)(
            job, SHARED, call->real_work, call->integer_work, &info);
    else
        ((void (*)(letter, TYPES, int *, int *))call->routine)(job, SHARED, call->integer_work,
                                                               &info);
#undef TYPES
#undef SHARED
    return info;
}

static int64_t bytes_of(const hg_members *members)
{
    return members->rows * members->columns * hg_itemsize(members->dtype);
}

/* Copies a member to Fortran's order or, if it `stores`, back from there. */
static void transfer(const hg_members *members, int member, char *copy, bool stores)
{
    const int32_t dtype = members->dtype;
    const intptr_t item = hg_itemsize(dtype), copy_step = members->rows * item;
    for (int64_t row = 0; row < members->rows; row++, copy += item) {
        char *line = (char *)members->at[member] + row * members->down;
        if (stores)
            hg_convert(dtype, copy, copy_step, dtype, line, members->across, members->columns);
        else
            hg_convert(dtype, line, members->across, dtype, copy, copy_step, members->columns);
    }
}

/* The size of `work` that the driver asks for, or 0. The size decides how the driver blocks its
 * work, and so how it rounds. */
static int best_work_size(driver run, arguments call, int32_t dtype)
{
    union {
        float single[2];
        double twice[2];
    } answer = {.twice = {0}}, unused;
    for (int i = 0; i < MOST_OPERANDS; i++)
        call.operands[i] = &unused;
    call.work = &answer;
    call.real_work = &unused;
    call.integer_work = call.supports = &(int){0};
    call.work_size = -1;
    if (run(&call) != 0)
        return 0;
    /* A float may have rounded the size down. */
    const double wanted = hg_part_dtype(dtype) == HG_FLOAT32
                              ? nextafterf(answer.single[0], INFINITY)
                              : answer.twice[0];
    return wanted < INT_MAX ? (int)wanted : 0;
}

/* Runs a driver on each member of a block. The operands are the matrix and then the results, and
 * `n_reals` is the size of `real_work`. */
static bool run_on_members(driver run, hg_routine routine, const hg_block *block, int n_operands,
                           int64_t n_reals)
{
    const int32_t dtype = block->slots[0].dtype;
    arguments call = {.routine = hg_routine_for(routine, dtype), .is_complex = hg_is_complex(dtype),
                      .options = block->options, .rows = block->rows, .columns = block->columns};
    if (!call.routine || !(call.work_size = best_work_size(run, call, dtype)))
        return false;
    enum { WORK = MOST_OPERANDS, REAL_WORK, INTEGER_WORK, SUPPORTS, N_PARTS };
    const int64_t item = hg_itemsize(dtype), k = hg_min(block->rows, block->columns);
    int64_t starts[N_PARTS + 1] = {0}, bytes[N_PARTS] = {
        [WORK] = call.work_size * item,
        [REAL_WORK] = call.is_complex ? n_reals * item / 2 : 0,
        [INTEGER_WORK] = 10 * k * (int64_t)sizeof(int),
        [SUPPORTS] = 2 * k * (int64_t)sizeof(int),
    };
    for (int i = 0; i < n_operands; i++)
        bytes[i] = bytes_of(&block->slots[i]);
    for (int i = 0; i < N_PARTS; i++)
        starts[i + 1] = starts[i] + hg_round_up(bytes[i], ALIGNMENT);
    char *memory = hg_scratch_new((size_t)starts[N_PARTS]);
    if (!memory)
        return false;
    for (int i = 0; i < n_operands; i++)
        call.operands[i] = memory + starts[i];
    call.work = memory + starts[WORK];
    call.real_work = memory + starts[REAL_WORK];
    call.integer_work = (int *)(memory + starts[INTEGER_WORK]);
    call.supports = (int *)(memory + starts[SUPPORTS]);
    bool done = true;
    for (int member = 0; done && member < block->count; member++) {
        transfer(&block->slots[0], member, memory, false);
        done = hg_are_finite(memory, memory + bytes[0], dtype) && run(&call) == 0;
        for (int i = 1; done && i < n_operands; i++)
            transfer(&block->slots[i], member, call.operands[i], true);
    }
    hg_scratch_free(memory);
    return done;
}

bool hg_eigh_by_scipy(const hg_block *block, void *scratch __attribute__((unused)))
{
    return run_on_members(call_evr, HG_EVR, block, 3, 24 * (int64_t)block->rows);
}

bool hg_svd_by_scipy(const hg_block *block, void *scratch __attribute__((unused)))
{
    const int64_t k = hg_min(block->rows, block->columns), n = hg_max(block->rows, block->columns);
    const hg_routine routine = block->options & HG_BY_GESVD ? HG_GESVD : HG_GESDD;
    return run_on_members(call_svd, routine, block, 4, k * hg_max(5 * k + 7, 2 * (n + k) + 1));
}
