/* Runs scalar instructions: what is the same at every point, and a loop's recurrences. */
#include "code.h"

#include <math.h>
#include <string.h>

enum { BATCH = 32 };

#define CELL(Type, name) (*(Type *)(cells + it->name))
#define EACH for (; it < end; it++)

/* With a constant size, a copy is one load and one store. */
#define COPY_EACH(to, from)                                                                       \
    if (run->item == 8)                                                                           \
        EACH memcpy(to, from, 8);                                                                 \
    else if (run->item == 4)                                                                      \
        EACH memcpy(to, from, 4);                                                                 \
    else                                                                                          \
        EACH memcpy(to, from, run->item)

#define FOR_REALS(statement)                                                                      \
    if (run->item == 8) {                                                                         \
        typedef double Real;                                                                      \
        EACH statement;                                                                           \
    } else {                                                                                      \
        typedef float Real;                                                                       \
        EACH statement;                                                                           \
    }

/* A run's instructions share one call of their loop, on operands that are laid side by side. */
static void call(const hg_scalar_run *run, const hg_scalar_instruction *it, char *cells)
{
    _Alignas(64) char staged[HG_MAX_OPERANDS][BATCH * HG_MAX_ITEMSIZE];
    const int n_args = run->call.n_args;
    const uint8_t *items = run->call.items;
    const intptr_t steps[] = {items[0], items[1], items[2], items[3]};
    for (intptr_t left = run->count, count; left > 0; left -= count, it += count) {
        char *args[HG_MAX_OPERANDS] = {cells + it->a, cells + it->b, cells + it->c};
        count = hg_min(left, BATCH);
        for (intptr_t k = 0; count > 1 && k < count; k++) {
            const uint32_t operands[] = {it[k].a, it[k].b, it[k].c};
            for (int i = 0; i < n_args; i++) {
                args[i] = staged[i];
                hg_copy_item(staged[i] + k * items[i], cells + operands[i], items[i]);
            }
        }
        args[n_args] = staged[n_args];
        run->call.loop(args, &count, steps, run->call.data);
        for (intptr_t k = 0; k < count; k++)
            hg_copy_item(cells + it[k].cell, staged[n_args] + k * items[n_args], items[n_args]);
    }
}

/* Each rounding has a statement of its own, so that no compiler fuses the two. */
#define MULTIPLY_ADD(product)                                                                     \
    {                                                                                             \
        const Real a = CELL(Real, a), rounded = a * CELL(Real, b);                                \
        CELL(Real, cell) = (product) + CELL(Real, c);                                             \
    }

/* As vectors, the choice compiles to a mask rather than to a branch. */
#define UNLESS_ZERO(a, value)                                                                     \
    __extension__({                                                                               \
        typedef Real Pair __attribute__((vector_size(16)));                                       \
        typedef uint8_t Bytes __attribute__((vector_size(16)));                                   \
        ((Pair)((Bytes)((Pair){a} != 0) & (Bytes)(Pair){value}))[0];                              \
    })

/* Without a branch, which pivots would mispredict. */
static inline uint32_t either(bool condition, uint32_t yes, uint32_t no)
{
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

static inline bool run_step(const hg_scalar_code *code, const hg_chunk_run *state, intptr_t step)
{
    char *const cells = state->cells, *const *const places = state->places;
    char *const *const bases = state->bases;
    const hg_scalar_instruction *it = code->instructions;
    bool holds = true;
    for (const hg_scalar_run *run = code->runs, *last = run + code->n_runs; run < last; run++) {
        const hg_scalar_instruction *const end = it + run->count;
        const intptr_t lane = step * run->item;
        switch (run->kind) {
        case HG_DO_MULTIPLY_ADD:
            FOR_REALS(MULTIPLY_ADD(rounded))
            break;
        case HG_DO_CHAIN_ADD:
            FOR_REALS(MULTIPLY_ADD(UNLESS_ZERO(a, rounded)))
            break;
        case HG_DO_CHAIN_BOTH:
            FOR_REALS(CELL(Real, cell) = UNLESS_ZERO(
                          CELL(Real, a), UNLESS_ZERO(CELL(Real, b), CELL(Real, a) * CELL(Real, b))))
            break;
        case HG_DO_DIVIDE:
            FOR_REALS(CELL(Real, cell) = CELL(Real, a) / CELL(Real, b))
            break;
        case HG_DO_ABSOLUTE:
            FOR_REALS(CELL(Real, cell) = (Real)fabs(CELL(Real, a)))
            break;
        case HG_DO_GREATER:
            FOR_REALS(CELL(uint8_t, cell) = CELL(Real, a) > CELL(Real, b))
            break;
        case HG_DO_EQUAL:
            FOR_REALS(CELL(uint8_t, cell) = CELL(Real, a) == CELL(Real, b))
            break;
        case HG_DO_WHERE:
            FOR_REALS(CELL(Real, cell) = *(Real *)(cells + either(CELL(uint8_t, a), it->b, it->c)))
            break;
        case HG_DO_GUARD:
            FOR_REALS(holds &= CELL(Real, a) > 0)
            if (!holds)
                return false;
            break;
        case HG_DO_COPY:
            COPY_EACH(cells + it->cell, cells + it->a);
            break;
        case HG_DO_CALL:
            call(run, it, cells);
            break;
        case HG_DO_SHIFT: {
            int64_t shift, index;
            memcpy(&shift, cells + it->a, sizeof shift);
            memcpy(&index, cells + it->b, sizeof index);
            if (!hg_shift_by(&run->axis, index, &shift))
                return false;
            memcpy(cells + it->cell, &shift, sizeof shift);
            break;
        }
        case HG_DO_TAKE:
            COPY_EACH(cells + it->cell, places[it->a] + lane);
            break;
        case HG_DO_PUT:
            COPY_EACH(places[it->a] + lane, cells + it->cell);
            break;
        case HG_DO_LOAD:
            COPY_EACH(cells + it->cell, bases[it->a] + it->offset);
            break;
        case HG_DO_GATHER: {
            int64_t shift;
            memcpy(&shift, cells + run->shift, sizeof shift);
            hg_copy_item(cells + it->cell, bases[it->a] + it->offset + shift, (int)run->item);
            break;
        }
        default: /* HG_DO_STORE */
            COPY_EACH(bases[it->a] + it->offset, cells + it->cell);
            break;
        }
        it = end;
    }
    return true;
}

bool hg_run_scalars(const hg_scalar_code *code, const hg_chunk_run *run, intptr_t n_steps)
{
    for (intptr_t step = 0; step < n_steps; step++)
        if (!run_step(code, run, step))
            return false;
    return true;
}
