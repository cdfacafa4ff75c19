/* Runs scalar instructions on a short space. Each cell then holds all its points, padded to whole
 * vectors by repeating the last, and one dispatch still serves a whole run. */
#include "code.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* `result` may use a, b, c and the product of the first two. */
#define ARITHMETIC(Real, result)                                                                  \
    for (; it < end; it++) {                                                                      \
        typedef Real Vector __attribute__((vector_size(HG_VECTOR_BYTES), aligned(8)));            \
        typedef uint8_t Bytes __attribute__((vector_size(HG_VECTOR_BYTES), unused));              \
        const char *as = cells + it->a, *bs = cells + it->b, *cs = cells + it->c;                 \
        char *out = cells + it->cell;                                                             \
        intptr_t at = 0;                                                                          \
        do {                                                                                      \
            const Vector a = *(const Vector *)(as + at), b = *(const Vector *)(bs + at);          \
            const Vector c __attribute__((unused)) = *(const Vector *)(cs + at);                  \
            const Vector product __attribute__((unused)) = a * b;                                 \
            *(Vector *)(out + at) = result;                                                       \
        } while ((at += HG_VECTOR_BYTES) < width * (intptr_t)sizeof(Real));                       \
    }
#define WHERE(condition, x) (Vector)((Bytes)(condition) & (Bytes)(x))

#define FOR_REALS(result)                                                                         \
    if (run->item == 8)                                                                           \
        ARITHMETIC(double, result)                                                                \
    else                                                                                          \
        ARITHMETIC(float, result)                                                                 \
    return

INLINE void compute(const hg_scalar_run *run, const hg_scalar_instruction *it, char *cells,
                    intptr_t width)
{
    const hg_scalar_instruction *const end = it + run->count;
    switch (run->kind) {
    case HG_DO_MULTIPLY_ADD:
        FOR_REALS(product + c);
    case HG_DO_CHAIN_ADD:
        FOR_REALS(WHERE(a != 0, product) + c);
    case HG_DO_CHAIN_BOTH:
        FOR_REALS(WHERE((a != 0) & (b != 0), product));
    default: /* HG_DO_DIVIDE */
        FOR_REALS(a / b);
    }
}

#define LOAD(item)                                                                                \
    _Pragma("GCC unroll 16") for (intptr_t k = 0; k < width; k++)                                 \
        memcpy(cell + k * (item), memory + offsets[k], item)
#define STORE(item)                                                                               \
    _Pragma("GCC unroll 16") for (intptr_t k = 0; k < width; k++)                                 \
        memcpy(memory + offsets[k], cell + k * (item), item)
#define BY_ITEM(move)                                                                             \
    if (run->item == 8)                                                                           \
        move(8);                                                                                  \
    else if (run->item == 4)                                                                      \
        move(4);                                                                                  \
    else                                                                                          \
        move(run->item)

/* `offsets` has that of each point in memory, and repeats the last. */
INLINE void move(const hg_scalar_run *run, char *restrict cell, char *restrict memory,
                 const intptr_t *restrict offsets, intptr_t count, intptr_t width)
{
    const intptr_t stride = run->memory.stride;
    const hg_reduction *how = &run->memory.reduction;
    if (run->kind == HG_DO_LOAD) {
        BY_ITEM(LOAD);
    } else if (run->kind == HG_DO_STORE) {
        BY_ITEM(STORE);
    } else if (run->kind == HG_DO_STORE_ADD) {
        how->loop((char *[]){memory, cell, memory}, &count,
                  (intptr_t[]){stride, run->item, stride}, NULL);
    } else {
        hg_fold(how, memory, true, cell, run->item, count);
    }
}

INLINE bool run_at_width(const hg_machine *machine, char *const *bases, char *cells,
                         const intptr_t width)
{
    const intptr_t count = machine->dims[HG_COLUMNS];
    const hg_scalar_run *run = machine->first.runs, *const last = run + machine->first.n_runs;
    for (const hg_scalar_instruction *it = machine->first.instructions; run < last; run++) {
        const hg_scalar_instruction *const end = it + run->count;
        if (run->kind <= HG_DO_DIVIDE) {
            compute(run, it, cells, width);
        } else if (run->kind == HG_DO_CALL) {
            const uint8_t *items = run->call.items;
            const intptr_t steps[] = {items[0], items[1], items[2], items[3]};
            for (; it < end; it++) {
                char *args[HG_MAX_OPERANDS] = {cells + it->a, cells + it->b, cells + it->c};
                args[run->call.n_args] = cells + it->cell;
                run->call.loop(args, &(intptr_t){width}, steps, run->call.data);
            }
        } else if (run->kind == HG_DO_GUARD) {
            for (; it < end; it++)
                if (!hg_are_positive(cells + it->a, run->item, count))
                    return false;
        } else {
            intptr_t offsets[HG_LONGEST_SHORT_SPACE];
            for (intptr_t k = 0; k < width; k++)
                offsets[k] = (k < count ? k : count - 1) * run->memory.stride;
            for (; it < end; it++)
                move(run, cells + it->cell, bases[it->a] + it->offset, offsets, count, width);
        }
        it = end;
    }
    return true;
}

/* With a constant width, the loops over a cell unroll. */
INLINE bool run_all(const hg_machine *machine, char *const *bases, char *cells)
{
    switch (machine->width) {
    case 8:
        return run_at_width(machine, bases, cells, 8);
    case 12:
        return run_at_width(machine, bases, cells, 12);
    case 16:
        return run_at_width(machine, bases, cells, 16);
    default:
        return run_at_width(machine, bases, cells, machine->width);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool run_with_avx2(const hg_machine *machine,
                                                          char *const *bases, char *cells)
{
    return run_all(machine, bases, cells);
}
#endif

bool hg_run_short(const hg_machine *machine, char *const *bases, char *cells)
{
#ifdef __x86_64__
    if (hg_instruction_set() >= HG_AVX2)
        return run_with_avx2(machine, bases, cells);
#endif
    return run_all(machine, bases, cells);
}
