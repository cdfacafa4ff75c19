/* The interpreter of scalar instructions. It computes what is the same at every point of a
 * formula's space, and runs a loop's recurrences step by step. */
#include "instructions.h"

#include <math.h>
#include <string.h>

enum { BATCH = 32 };

#define REG(Type, name) (*(Type *)(registers + it->name))
#define EACH for (; it < end; it++)

/* With a constant size, a copy is one load and one store. */
#define COPY_EACH(to, from)                                                                        \
    if (bundle->item == 8)                                                                         \
        EACH memcpy(to, from, 8);                                                                  \
    else if (bundle->item == 4)                                                                    \
        EACH memcpy(to, from, 4);                                                                  \
    else                                                                                           \
        EACH memcpy(to, from, bundle->item)

#define FOR_REALS(statement)                                                                       \
    if (bundle->item == 8) {                                                                       \
        typedef double Real;                                                                       \
        EACH statement;                                                                            \
    } else {                                                                                       \
        typedef float Real;                                                                        \
        EACH statement;                                                                            \
    }

/* Runs a bundle of calls as one call of their inner loop, on arguments copied side by side. */
static void call(const hg_bundle *bundle, const hg_scalar_instruction *it, char *registers)
{
    _Alignas(64) char staged[HG_MAX_OPERANDS][BATCH * HG_MAX_ITEMSIZE];
    const int n_args = bundle->call.n_args;
    const uint8_t *items = bundle->call.items;
    const intptr_t steps[] = {items[0], items[1], items[2], items[3]};
    for (intptr_t left = bundle->count, count; left > 0; left -= count, it += count) {
        char *args[HG_MAX_OPERANDS] = {registers + it->a, registers + it->b, registers + it->c};
        count = hg_min(left, BATCH);
        for (intptr_t k = 0; count > 1 && k < count; k++) {
            const uint32_t sources[] = {it[k].a, it[k].b, it[k].c};
            for (int i = 0; i < n_args; i++) {
                args[i] = staged[i];
                hg_copy_item(staged[i] + k * items[i], registers + sources[i], items[i]);
            }
        }
        args[n_args] = staged[n_args];
        bundle->call.loop(args, &count, steps, bundle->call.data);
        for (intptr_t k = 0; k < count; k++)
            hg_copy_item(registers + it[k].reg, staged[n_args] + k * items[n_args], items[n_args]);
    }
}

/* Each rounding has a statement of its own, so that no compiler fuses the two. */
#define MULTIPLY_ADD(product)                                                                      \
    {                                                                                              \
        const Real a = REG(Real, a), rounded = a * REG(Real, b);                                   \
        REG(Real, reg) = (product) + REG(Real, c);                                                 \
    }

/* `value`, or 0 if `a` is 0. Written with vectors, it compiles to a mask rather than to a
 * branch. */
#define UNLESS_ZERO(a, value)                                                                     \
    __extension__({                                                                               \
        typedef Real Pair __attribute__((vector_size(16)));                                       \
        typedef uint8_t Bytes __attribute__((vector_size(16)));                                   \
        ((Pair)((Bytes)((Pair){a} != 0) & (Bytes)(Pair){value}))[0];                              \
    })

/* Raises the alarm if the product is NaN. An infinite product shows in the result, so this cheaper
 * test is enough. */
#define NOTING_NAN(product)                                                                       \
    __extension__({                                                                               \
        const Real noted = (product);                                                             \
        hg_raise_alarm(HG_NOT_FINITE, noted != noted);                                            \
        noted;                                                                                    \
    })

/* Chooses without a branch, which would be mispredicted in the choice of pivots. */
static inline uint32_t either(bool condition, uint32_t yes, uint32_t no)
{
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

static inline __attribute__((always_inline)) bool run_step(const hg_scalar_code *code,
                                                           const hg_chunk_run *state, intptr_t step)
{
    char *const registers = state->registers, *const *const operands = state->operands;
    char *const *const bases = state->bases;
    const hg_scalar_instruction *it = code->instructions;
    bool holds = true;
    for (const hg_bundle *bundle = code->bundles, *last = bundle + code->n_bundles; bundle < last;
         bundle++) {
        const hg_scalar_instruction *const end = it + bundle->count;
        const intptr_t lane = step * bundle->item;
        switch (bundle->kind) {
        case HG_SCALAR_MULTIPLY_ADD:
            FOR_REALS(MULTIPLY_ADD(rounded))
            break;
        case HG_SCALAR_CHAIN_ADD:
            FOR_REALS(MULTIPLY_ADD(UNLESS_ZERO(a, NOTING_NAN(rounded))))
            break;
        case HG_SCALAR_CHAIN_BOTH:
            FOR_REALS(REG(Real, reg) = UNLESS_ZERO(
                          REG(Real, a),
                          UNLESS_ZERO(REG(Real, b), NOTING_NAN(REG(Real, a) * REG(Real, b)))))
            break;
        case HG_SCALAR_DIVIDE:
            FOR_REALS(REG(Real, reg) = REG(Real, a) / REG(Real, b))
            break;
        case HG_SCALAR_ABSOLUTE:
            FOR_REALS(REG(Real, reg) = (Real)fabs(REG(Real, a)))
            break;
        case HG_SCALAR_GREATER:
            FOR_REALS(REG(uint8_t, reg) = REG(Real, a) > REG(Real, b))
            break;
        case HG_SCALAR_EQUAL:
            FOR_REALS(REG(uint8_t, reg) = REG(Real, a) == REG(Real, b))
            break;
        case HG_SCALAR_WHERE:
            FOR_REALS(REG(Real, reg) = *(Real *)(registers + either(REG(uint8_t, a), it->b, it->c)))
            break;
        case HG_SCALAR_PRECONDITION:
            FOR_REALS(holds &= REG(Real, a) > 0)
            if (!holds)
                return false;
            break;
        case HG_SCALAR_COPY:
            COPY_EACH(registers + it->reg, registers + it->a);
            break;
        case HG_SCALAR_CALL:
            call(bundle, it, registers);
            break;
        case HG_SCALAR_PACKED_RUN: {
            const uint8_t *items = bundle->call.items;
            char *args[HG_MAX_OPERANDS] = {registers + it->a, registers + it->b, registers + it->c};
            args[bundle->call.n_args] = registers + it->reg;
            bundle->call.loop(args, &(intptr_t){bundle->count},
                              (intptr_t[]){items[0], items[1], items[2], items[3]},
                              bundle->call.data);
            break;
        }
        case HG_SCALAR_INDEX: {
            int64_t index_offset, index;
            memcpy(&index_offset, registers + it->a, sizeof index_offset);
            memcpy(&index, registers + it->b, sizeof index);
            if (!hg_add_index(&bundle->axis, index, &index_offset))
                return false;
            memcpy(registers + it->reg, &index_offset, sizeof index_offset);
            break;
        }
        case HG_SCALAR_EXTRACT:
            COPY_EACH(registers + it->reg, operands[it->a] + lane);
            break;
        case HG_SCALAR_INSERT:
            COPY_EACH(operands[it->a] + lane, registers + it->reg);
            break;
        case HG_SCALAR_LOAD:
            COPY_EACH(registers + it->reg, bases[it->a] + it->offset);
            break;
        case HG_SCALAR_GATHER: {
            int64_t index_offset;
            memcpy(&index_offset, registers + bundle->index_offset, sizeof index_offset);
            hg_copy_item(registers + it->reg, bases[it->a] + it->offset + index_offset,
                         (int)bundle->item);
            break;
        }
        case HG_SCALAR_SCATTER: {
            int64_t index_offset;
            memcpy(&index_offset, registers + bundle->index_offset, sizeof index_offset);
            hg_overwritten *old = &state->undo->entries[state->undo->count++];
            old->address = bases[it->a] + it->offset + index_offset;
            old->item = bundle->item;
            hg_copy_item((char *)&old->bits, old->address, (int)bundle->item);
            hg_copy_item(old->address, registers + it->reg, (int)bundle->item);
            break;
        }
        default: /* HG_SCALAR_STORE */
            COPY_EACH(bases[it->a] + it->offset, registers + it->reg);
            break;
        }
        it = end;
    }
    return true;
}

bool hg_run_scalars(const hg_scalar_code *code, const hg_chunk_run *run)
{
    return run_step(code, run, 0);
}

bool hg_run_steps(const hg_scalar_code *code, hg_chunk_run *run)
{
    const char *goes_on = run->stops ? run->registers + run->machine->goes_on : NULL;
    for (intptr_t step = 0; step < run->count; step++) {
        if (!run_step(code, run, step))
            return false;
        if (goes_on && !*goes_on)
            hg_stop_after(run, step + 1);
    }
    return true;
}
