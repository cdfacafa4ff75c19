/* The interpreter of scalar instructions for a short space, which is one axis of up to 32 points.
 * Each scalar register then holds all the points, padded to whole SIMD vectors by repeating the
 * last, so that one dispatch still serves a whole bundle. */
#include "instructions.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* `result` may use a, b, c and the product of the first two. A product of the chain rule that is
 * NaN raises the alarm, once for the bundle. */
#define ARITHMETIC(Real, result, is_chain)                                                         \
    {                                                                                              \
        typedef Real Vector __attribute__((vector_size(HG_VECTOR_BYTES), aligned(8)));             \
        typedef uint64_t Words __attribute__((vector_size(HG_VECTOR_BYTES)));                      \
        Words is_nan = {0};                                                                        \
        for (; it < end; it++) {                                                                   \
            const char *as = registers + it->a, *bs = registers + it->b, *cs = registers + it->c;  \
            char *out = registers + it->reg;                                                       \
            intptr_t at = 0;                                                                       \
            do {                                                                                   \
                const Vector a = *(const Vector *)(as + at), b = *(const Vector *)(bs + at);       \
                const Vector c __attribute__((unused)) = *(const Vector *)(cs + at);               \
                const Vector product = a * b;                                                      \
                *(Vector *)(out + at) = result;                                                    \
                is_nan |= (Words)(product != product);                                             \
            } while ((at += HG_VECTOR_BYTES) < width * (intptr_t)sizeof(Real));                    \
        }                                                                                          \
        uint64_t found = 0;                                                                        \
        for (size_t word = 0; is_chain && word < sizeof is_nan / sizeof found; word++)             \
            found |= is_nan[word];                                                                 \
        hg_raise_alarm(HG_NOT_FINITE, found != 0);                                                 \
    }
#define WHERE(condition, x) (Vector)((Words)(condition) & (Words)(x))

#define FOR_REALS(result, is_chain)                                                                \
    if (bundle->item == 8)                                                                         \
        ARITHMETIC(double, result, is_chain)                                                       \
    else                                                                                           \
        ARITHMETIC(float, result, is_chain)                                                        \
    return

INLINE void compute(const hg_bundle *bundle, const hg_scalar_instruction *it, char *registers,
                    intptr_t width)
{
    const hg_scalar_instruction *const end = it + bundle->count;
    switch (bundle->kind) {
    case HG_SCALAR_MULTIPLY_ADD:
        FOR_REALS(product + c, false);
    case HG_SCALAR_CHAIN_ADD:
        FOR_REALS(WHERE(a != 0, product) + c, true);
    case HG_SCALAR_CHAIN_BOTH:
        FOR_REALS(WHERE((a != 0) & (b != 0), product), true);
    default: /* HG_SCALAR_DIVIDE */
        FOR_REALS(a / b, false);
    }
}

#define LOAD(item)                                                                                \
    _Pragma("GCC unroll 16") for (intptr_t k = 0; k < width; k++)                                 \
        memcpy(reg + k * (item), memory + offsets[k], item)
#define STORE(item)                                                                               \
    _Pragma("GCC unroll 16") for (intptr_t k = 0; k < width; k++)                                 \
        memcpy(memory + offsets[k], reg + k * (item), item)
#define BY_ITEM(move)                                                                              \
    if (bundle->item == 8)                                                                         \
        move(8);                                                                                   \
    else if (bundle->item == 4)                                                                    \
        move(4);                                                                                   \
    else                                                                                           \
        move(bundle->item)

/* Loads, stores or reduces one register. `offsets` has each point's offset in memory, padded by
 * repeating the last. */
INLINE void move(const hg_bundle *bundle, char *restrict reg, char *restrict memory,
                 const intptr_t *restrict offsets, intptr_t count, intptr_t width)
{
    const intptr_t stride = bundle->memory.stride;
    const hg_reduction *how = &bundle->memory.reduction;
    if (bundle->kind == HG_SCALAR_LOAD) {
        BY_ITEM(LOAD);
    } else if (bundle->kind == HG_SCALAR_STORE) {
        BY_ITEM(STORE);
    } else if (bundle->kind == HG_SCALAR_STORE_ADD) {
        how->loop((char *[]){memory, reg, memory}, &count,
                  (intptr_t[]){stride, bundle->item, stride}, NULL);
    } else {
        hg_fold(how, memory, true, reg, bundle->item, count);
    }
}

INLINE bool run_at_width(const hg_machine *machine, char *const *bases, char *registers,
                         const intptr_t width)
{
    const intptr_t count = machine->dims[HG_COLUMNS];
    const hg_scalar_code *code = &machine->prologue;
    const hg_bundle *bundle = code->bundles, *const last = bundle + code->n_bundles;
    for (const hg_scalar_instruction *it = code->instructions; bundle < last; bundle++) {
        const hg_scalar_instruction *const end = it + bundle->count;
        if (bundle->kind <= HG_SCALAR_DIVIDE) {
            compute(bundle, it, registers, width);
        } else if (bundle->kind == HG_SCALAR_CALL) {
            const uint8_t *items = bundle->call.items;
            const intptr_t steps[] = {items[0], items[1], items[2], items[3]};
            for (; it < end; it++) {
                char *args[HG_MAX_OPERANDS] = {registers + it->a, registers + it->b,
                                               registers + it->c};
                args[bundle->call.n_args] = registers + it->reg;
                bundle->call.loop(args, &(intptr_t){width}, steps, bundle->call.data);
            }
        } else if (bundle->kind == HG_SCALAR_PRECONDITION) {
            for (; it < end; it++)
                if (!hg_are_positive(registers + it->a, bundle->item, count))
                    return false;
        } else {
            intptr_t offsets[HG_LONGEST_SHORT_SPACE];
            for (intptr_t k = 0; k < width; k++)
                offsets[k] = (k < count ? k : count - 1) * bundle->memory.stride;
            for (; it < end; it++)
                move(bundle, registers + it->reg, bases[it->a] + it->offset, offsets, count, width);
        }
        it = end;
    }
    return true;
}

/* With a constant width, the loops over a register unroll. */
INLINE bool run_all(const hg_machine *machine, char *const *bases, char *registers)
{
    switch (machine->width) {
    case 8:
        return run_at_width(machine, bases, registers, 8);
    case 12:
        return run_at_width(machine, bases, registers, 12);
    case 16:
        return run_at_width(machine, bases, registers, 16);
    default:
        return run_at_width(machine, bases, registers, machine->width);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool run_with_avx2(const hg_machine *machine,
                                                          char *const *bases, char *registers)
{
    return run_all(machine, bases, registers);
}
#endif

bool hg_run_short(const hg_machine *machine, char *const *bases, char *registers)
{
#ifdef __x86_64__
    if (hg_instruction_set() >= HG_AVX2)
        return run_with_avx2(machine, bases, registers);
#endif
    return run_all(machine, bases, registers);
}
