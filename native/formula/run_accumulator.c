/* The interpreter of accumulator code, which accumulator.h describes.
 *
 * Each handler ends by calling the next, which the compiler turns into a jump. Where it does not,
 * the calls nest no deeper than one step is long. */
#include "accumulator.h"

#include <math.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 14 };

typedef hg_accumulator bits;
/* Only the first lane counts. Arithmetic on whole vectors needs no moves between kinds of register,
 * and its comparisons give masks. */
typedef float floats __attribute__((vector_size(sizeof(bits))));
typedef double doubles __attribute__((vector_size(sizeof(bits))));

#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define HANDLER(name)                                                                              \
    static bits name(const hg_accumulator_instruction *it UNUSED, char *record UNUSED,             \
                     hg_accumulator_run *state UNUSED, bits accumulator UNUSED)

INLINE bits read_slot(const char *slot) { return (bits){*(const uint64_t *)slot}; }

INLINE bits go_on(const hg_accumulator_instruction *it, char *record, hg_accumulator_run *state,
                  int n_args, bits result)
{
    *(uint64_t *)(record + it->slots[n_args]) = result[0];
    return it[1].handler(it + 1, record, state, result);
}

/* What a slot holds for the number at `from`. */
INLINE uint64_t widened(const char *from, intptr_t item, bool is_bool)
{
    uint64_t slot = 0;
    if (is_bool)
        return -(uint64_t)(*from != 0);
    hg_copy_item((char *)&slot, from, (int)item);
    return slot;
}

/* ---- Calls, copies and lookups ---- */

#define CALL_ON_REALS(Real)                                                                        \
    HANDLER(call_on_##Real##s)                                                                     \
    {                                                                                              \
        char *result = record + it->slots[it->n_args];                                             \
        {                                                                                          \
            char *args[] = {record + it->slots[0], record + it->slots[1], record + it->slots[2],   \
                            record + it->slots[3]};                                                \
            it->loop(args, &(intptr_t){1}, it->items, it->data);                                   \
        }                                                                                          \
        return go_on(it, record, state, it->n_args, (bits)(Real##s){*(Real *)result});             \
    }

CALL_ON_REALS(float)
CALL_ON_REALS(double)

static __attribute__((noinline)) uint64_t called(const hg_accumulator_instruction *it, char *record)
{
    uint64_t result;
    char bools[HG_MAX_OPERANDS], *args[HG_MAX_OPERANDS];
    for (int i = 0; i < it->n_args; i++) {
        bools[i] = record[it->slots[i]] & 1;
        args[i] = it->is_bool[i] ? &bools[i] : record + it->slots[i];
    }
    args[it->n_args] = (char *)&result;
    it->loop(args, &(intptr_t){1}, it->items, it->data);
    return widened((char *)&result, it->items[it->n_args], it->is_bool[it->n_args]);
}

HANDLER(call_on_any) { return go_on(it, record, state, it->n_args, (bits){called(it, record)}); }
HANDLER(copy_slot) { return go_on(it, record, state, 1, read_slot(record + it->slots[0])); }

/* count_ties(mask, tied, counter) only copies the mask, unless there is a tie to count. */
HANDLER(count_ties)
{
    if (__builtin_expect(record[it->slots[1]] & 1, 0))
        return call_on_any(it, record, state, accumulator);
    return go_on(it, record, state, 3, read_slot(record + it->slots[0]));
}

HANDLER(end_of_step) { return accumulator; }

HANDLER(index_slot)
{
    int64_t offset = *(int64_t *)(record + it->slots[0]);
    if (hg_add_index(&it->axis, *(int64_t *)(record + it->slots[1]), &offset))
        return go_on(it, record, state, 2, (bits){(uint64_t)offset});
    state->has_declined = true;
    return accumulator;
}

HANDLER(gather_slot)
{
    const int n_args = it->n_args;
    const int64_t offset = it->table.offset + *(int64_t *)(record + it->slots[0]);
    const char *from = state->bases[it->table.base] + offset;
    const uint64_t value = it->items[n_args] == HG_SLOT_BYTES
                               ? widened(from, HG_SLOT_BYTES, false)
                               : widened(from, it->items[n_args], it->is_bool[n_args]);
    return go_on(it, record, state, n_args, (bits){value});
}

const hg_handler hg_call_on_floats = call_on_floats, hg_call_on_doubles = call_on_doubles;
const hg_handler hg_call_on_any = call_on_any, hg_copy_slot = copy_slot;
const hg_handler hg_index_slot = index_slot, hg_gather_slot = gather_slot;
const hg_handler hg_count_ties_in_slots = count_ties, hg_end_of_step = end_of_step;

/* ---- Operations that need no call ---- */

/* A comparison of floats fills only half of a slot, so its lane is repeated. */
INLINE bits mask_of_floats(bits mask)
{
    typedef uint32_t halves __attribute__((vector_size(sizeof(bits))));
    const uint32_t first = ((halves)mask)[0];
    return (bits)(halves){first, first, first, first};
}

INLINE bits mask_of_doubles(bits mask) { return mask; }

#define ARGUMENT(Real, i, held)                                                                    \
    (Real##s)(i == held ? accumulator : read_slot(record + it->slots[i]))

/* `result` is made of x, y and z. Where `is_special` holds, the inner loop is called instead. */
#define VARIANT(name, Real, held, n_args, is_special, result)                                      \
    HANDLER(name##_##Real##_##held)                                                                \
    {                                                                                              \
        typedef Real real UNUSED;                                                                  \
        typedef Real##s vector UNUSED;                                                             \
        bits (*const as_mask)(bits) UNUSED = mask_of_##Real##s;                                    \
        const vector x = ARGUMENT(Real, 0, held), y UNUSED = ARGUMENT(Real, 1, held);              \
        const vector z UNUSED = ARGUMENT(Real, 2, held);                                           \
        if (__builtin_expect(is_special, 0))                                                       \
            return call_on_any(it, record, state, accumulator);                                    \
        return go_on(it, record, state, n_args, (bits)(result));                                   \
    }

#define VARIANTS(name, Real, ...)                                                                  \
    VARIANT(name, Real, 0, __VA_ARGS__) VARIANT(name, Real, 1, __VA_ARGS__)                        \
    VARIANT(name, Real, 2, __VA_ARGS__) VARIANT(name, Real, 3, __VA_ARGS__)
#define DEFINE(name, ...) VARIANTS(name, float, __VA_ARGS__) VARIANTS(name, double, __VA_ARGS__)
#define HANDLERS(name) {name##_0, name##_1, name##_2, name##_3}
#define LIST(name, ...) {#name, {HANDLERS(name##_float), HANDLERS(name##_double)}},

#define UNLESS_ZERO(factor, value) (vector)((bits)(factor != 0) & (bits)(value))
#define CHOOSE(mask, yes, no) ((bits)(mask) & (bits)yes) | (~(bits)(mask) & (bits)no)
/* The inner loops deal with a product of the chain rule that is NaN, and raise its alarm. */
#define IS_NAN_PRODUCT isnan((x * y)[0])
/* Which of two numbers wins depends on the processor if one is NaN, or they are 0 and -0. */
#define IS_UNORDERED                                                                               \
    (isunordered(x[0], y[0]) | ((x[0] == y[0]) & (signbit(x[0]) != signbit(y[0]))))

#define EACH_OPERATION(DO)                                                                         \
    DO(add, 2, false, x + y)                                                                       \
    DO(subtract, 2, false, x - y)                                                                  \
    DO(multiply, 2, false, x * y)                                                                  \
    DO(divide, 2, false, x / y)                                                                    \
    DO(multiply_add, 3, false, x * y + z)                                                          \
    DO(chain, 2, IS_NAN_PRODUCT, UNLESS_ZERO(x, x * y))                                            \
    DO(chain_add, 3, IS_NAN_PRODUCT, UNLESS_ZERO(x, x * y) + z)                                    \
    DO(chain_both, 2, IS_NAN_PRODUCT, UNLESS_ZERO(y, UNLESS_ZERO(x, x * y)))                       \
    DO(negative, 1, false, -x)                                                                     \
    DO(absolute, 1, false, (bits)x & ~(bits)(vector){-0.0f})                                       \
    DO(sqrt, 1, false, (vector){(real)sqrt(x[0])})                                                 \
    DO(maximum, 2, IS_UNORDERED, CHOOSE(x > y, x, y))                                              \
    DO(minimum, 2, IS_UNORDERED, CHOOSE(x < y, x, y))                                              \
    DO(equal, 2, false, as_mask((bits)(x == y)))                                                   \
    DO(not_equal, 2, false, as_mask((bits)(x != y)))                                               \
    DO(less, 2, false, as_mask((bits)(x < y)))                                                     \
    DO(less_equal, 2, false, as_mask((bits)(x <= y)))                                              \
    DO(greater, 2, false, as_mask((bits)(x > y)))                                                  \
    DO(greater_equal, 2, false, as_mask((bits)(x >= y)))                                           \
    DO(where, 3, false, CHOOSE(x, y, z))

EACH_OPERATION(DEFINE)
const hg_inline_operation hg_inline_operations[] = {EACH_OPERATION(LIST)};

/* ---- Blocks of steps ---- */

/* Some successive records. What takes them is inlined, or they would pass through the stack. */
typedef struct {
    char *first;
    intptr_t count, bytes;
} records;

#define EACH_RECORD(statement)                                                                     \
    _Pragma("GCC unroll 4") for (intptr_t k = 0; k < block.count; k++) {                           \
        uint64_t *slot = (uint64_t *)(block.first + k * block.bytes + value->slot);                \
        statement;                                                                                 \
    }

/* `step` is the bytes between the numbers at `from`. */
INLINE void fill_slots(records block, const hg_transfer *value, const char *from, intptr_t step)
{
    const intptr_t item = hg_itemsize(value->dtype);
    if (item == 8)
        EACH_RECORD(*slot = widened(from + k * step, 8, false))
    else if (item == 4)
        EACH_RECORD(*slot = widened(from + k * step, 4, false))
    else
        EACH_RECORD(*slot = widened(from + k * step, item, value->dtype == HG_BOOL))
}

INLINE void empty_slots(records block, const hg_transfer *value, char *to)
{
    const intptr_t item = hg_itemsize(value->dtype);
    if (item == 8)
        EACH_RECORD(memcpy(to + k * 8, slot, 8))
    else if (item == 4)
        EACH_RECORD(memcpy(to + k * 4, slot, 4))
    else if (value->dtype == HG_BOOL)
        EACH_RECORD(to[k] = *slot & 1)
    else
        EACH_RECORD(memcpy(to + k * item, slot, item))
}

#define EACH_VALUE(list)                                                                           \
    for (const hg_transfer *value = list.entries; value < list.entries + list.count; value++)

bool hg_run_accumulator_code(const hg_accumulator_code *code, hg_chunk_run *run)
{
    enum { LONGEST_BLOCK = 64 }; /* each record of the block needs the uniform values */
    _Alignas(64) uint64_t memory[BLOCK_BYTES / HG_SLOT_BYTES];
    const hg_accumulator_instruction *const first = code->instructions;
    const intptr_t bytes = code->record_bytes;
    const bool stops = run->stops;
    hg_accumulator_run state = {.bases = run->bases};
    const records before = {memset(memory, 0, bytes), 1, bytes};
    const intptr_t room = hg_min(BLOCK_BYTES / bytes - 1, LONGEST_BLOCK);
    records block = {before.first + bytes, hg_min(room, run->count), bytes};
    EACH_VALUE(code->uniforms)
        fill_slots(block, value, run->registers + value->source, 0);
    EACH_VALUE(code->carries)
        fill_slots(before, value, run->registers + value->source, 0);
    bits accumulator = read_slot(before.first + code->last_slot);
    for (intptr_t done = 0; done < run->count; done += block.count) {
        block.count = hg_min(room, run->count - done);
        EACH_VALUE(code->inputs) {
            const intptr_t item = hg_itemsize(value->dtype);
            fill_slots(block, value, run->operands[value->source] + done * item, item);
        }
        char *last = before.first; /* the record of the latest step */
        for (intptr_t step = 0; step < block.count; step++) {
            accumulator = first->handler(first, last += bytes, &state, accumulator);
            if (state.has_declined)
                return false;
            if (stops && !last[code->goes_on]) {
                block.count = step + 1;
                hg_stop_after(run, done + block.count);
            }
        }
        EACH_VALUE(code->outputs)
            empty_slots(block, value,
                        run->operands[value->source] + done * hg_itemsize(value->dtype));
        EACH_VALUE(code->carries)
            memcpy(before.first + value->slot, last + value->slot, HG_SLOT_BYTES);
    }
    EACH_VALUE(code->carries)
        empty_slots(before, value, run->registers + value->source);
    return true;
}
