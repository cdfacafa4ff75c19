/* Inner loops for arithmetic and comparisons, which give NumPy's results to the bit. Plans call
 * them on very few elements, so a loop does little before its first vec, and finishes with pieces
 * of half a vec, a quarter and so on. */
#pragma once

#include "../base/alarms.h"
#include "simd.h"

/* Every function takes three operands, so that one loop serves all. A mask travels as a vec. */
typedef vec (*cheap_function)(vec x, vec y, vec z);
typedef struct {
    cheap_function function;
    int n_inputs;
    bool takes_bools; /* its first input is an array of bools */
    bool gives_bools;
    bool is_chain; /* it counts the products of its first two inputs that are not finite */
    bool seldom_repeats; /* an input with step 0 is not worth compiling code of its own for */
} cheap_op;

INLINE intptr_t item_of(cheap_op op, int operand)
{
    const bool is_bool = operand == op.n_inputs ? op.gives_bools : operand == 0 && op.takes_bools;
    return is_bool ? 1 : ITEM;
}

INLINE vec load_bools(const char *from, int lanes)
{
    uint64_t halves[2] = {0, 0};
    memcpy(halves, from, lanes);
    return (vec)from_bools((sixteen_bytes){halves[0], halves[1]});
}

INLINE void store_bools(char *to, mask where, int lanes)
{
#define BITS_OF(n) {n & 1, n >> 1 & 1, n >> 2 & 1, n >> 3 & 1}
    static const uint8_t bools[16][4] = {FOUR_LANES(BITS_OF, 0), FOUR_LANES(BITS_OF, 4),
                                         FOUR_LANES(BITS_OF, 8), FOUR_LANES(BITS_OF, 12)};
#undef BITS_OF
    const unsigned bits = lane_bits(where);
    for (int lane = 0; lane < lanes; lane += 4)
        memcpy(to + lane, bools[bits >> lane & 15], lanes < 4 ? lanes : 4);
}

/* The operands of one call. Bit i of `repeats` says that input i has step 0. */
typedef struct {
    const char *x, *y, *z;
    char *out;
    unsigned repeats;
    vec same_x, same_y, same_z;
} cheap_call;

/* An input that the op lacks repeats another, and is not read. */
INLINE cheap_call begin_call(cheap_op op, char **args, unsigned repeats)
{
    const char *x = args[0], *y = args[op.n_inputs > 1], *z = args[op.n_inputs - 1];
    const vec same_x = !(repeats & 1) ? ZERO
                       : op.takes_bools ? (vec)(NOWHERE - (real_bits)(*x != 0))
                                        : splat(*(const real *)x);
    return (cheap_call){.x = x, .y = y, .z = z, .out = args[op.n_inputs], .repeats = repeats,
                        .same_x = same_x,
                        .same_y = repeats & 2 ? splat(*(const real *)y) : ZERO,
                        .same_z = repeats & 4 ? splat(*(const real *)z) : ZERO};
}

/* Applies the op to `lanes` elements from element i on. Returns the lanes that raise the alarm. */
INLINE mask apply_to_piece(cheap_op op, cheap_call call, intptr_t i, int lanes)
{
    const vec x = call.repeats & 1 ? call.same_x
                  : op.takes_bools ? load_bools(call.x + i, lanes)
                                   : load_piece(call.x + i * ITEM, lanes);
    const vec y =
        op.n_inputs < 2 || call.repeats & 2 ? call.same_y : load_piece(call.y + i * ITEM, lanes);
    const vec z =
        op.n_inputs < 3 || call.repeats & 4 ? call.same_z : load_piece(call.z + i * ITEM, lanes);
    if (op.gives_bools)
        store_bools(call.out + i, (mask)op.function(x, y, z), lanes);
    else
        store_piece(call.out + i * ITEM, op.function(x, y, z), lanes);
    return op.is_chain ? is_not_finite(x * y) : NOWHERE;
}

/* `found` is a sum of masks, each of which is -1 where it is true. */
INLINE void raise_alarms(mask found)
{
    if (LIKELY(!any(found)))
        return;
    int64_t count = 0;
    for (int lane = 0; lane < LANES; lane++)
        count -= found[lane];
    hg_raise_alarm(HG_NOT_FINITE, count);
}

INLINE void apply_to_run(cheap_op op, char **args, intptr_t n, unsigned repeats)
{
    const cheap_call call = begin_call(op, args, repeats);
    intptr_t i = 0;
    mask alarms = NOWHERE;
    for (const intptr_t end = n & -(2 * LANES); i != end; i += 2 * LANES) {
        alarms += apply_to_piece(op, call, i, LANES);
        alarms += apply_to_piece(op, call, i + LANES, LANES);
    }
#define PIECE(lanes)                                                                               \
    if (lanes <= LANES && LIKELY(n & lanes)) {                                                     \
        alarms += apply_to_piece(op, call, i, lanes);                                              \
        i += lanes;                                                                                \
    }
    PIECE(16) PIECE(8) PIECE(4) PIECE(2) PIECE(1)
#undef PIECE
    if (op.is_chain)
        raise_alarms(alarms);
}

/* Applies the op to one element after another, so the output may also be a running total. */
INLINE void apply_with_steps(cheap_op op, char **args, intptr_t n, const intptr_t *steps)
{
    cheap_call call = begin_call(op, args, 0);
    const intptr_t x_step = steps[0], y_step = steps[op.n_inputs > 1];
    const intptr_t z_step = steps[op.n_inputs - 1], out_step = steps[op.n_inputs];
    mask alarms = NOWHERE;
    for (; n > 0; n--, call.x += x_step, call.y += y_step, call.z += z_step, call.out += out_step)
        alarms += apply_to_piece(op, call, 0, 1);
    if (op.is_chain)
        raise_alarms(alarms);
}

/* Whether the inputs in `repeats` have step 0, and all other operands are contiguous. */
INLINE bool is_flat(cheap_op op, const intptr_t *steps, unsigned repeats)
{
    intptr_t mismatch = steps[op.n_inputs] ^ item_of(op, op.n_inputs);
    UNROLLED for (int i = 0; i < op.n_inputs; i++)
        mismatch |= steps[i] ^ (repeats >> i & 1 ? 0 : item_of(op, i));
    return repeats < (op.seldom_repeats ? 1 : 1u << op.n_inputs) && mismatch == 0;
}

/* Each set of repeating inputs gets code of its own, in which `repeats` is a constant. */
INLINE void apply_cheap(cheap_op op, char **args, intptr_t n, const intptr_t *steps)
{
#define FOR_REPEATS(repeats)                                                                       \
    else if (LIKELY(is_flat(op, steps, repeats))) apply_to_run(op, args, n, repeats);
    if (!LIKELY(n != 1))
        raise_alarms(apply_to_piece(op, begin_call(op, args, 0), 0, 1));
    FOR_REPEATS(0) FOR_REPEATS(1) FOR_REPEATS(2) FOR_REPEATS(3)
    FOR_REPEATS(4) FOR_REPEATS(5) FOR_REPEATS(6) FOR_REPEATS(7)
    else
        apply_with_steps(op, args, n, steps);
#undef FOR_REPEATS
}

#define UNUSED __attribute__((unused))
#define LOOP(name)                                                                                 \
    static void name##_loop(char **args, const intptr_t *count, const intptr_t *steps,             \
                            void *data UNUSED)
#define CHEAP(name, result, ...)                                                                   \
    static inline vec name##_of(vec x, vec y UNUSED, vec z UNUSED) { return (vec)(result); }       \
    LOOP(name) { apply_cheap((cheap_op){name##_of, __VA_ARGS__}, args, *count, steps); }

CHEAP(add, x + y, .n_inputs = 2)
CHEAP(subtract, x - y, .n_inputs = 2)
CHEAP(multiply, x * y, .n_inputs = 2)
CHEAP(quotient, x / y, .n_inputs = 2)
CHEAP(chain, zeroed_where(x == 0, x * y), .n_inputs = 2, .is_chain = true)
CHEAP(chain_both, zeroed_where((x == 0) | (y == 0), x * y), .n_inputs = 2, .is_chain = true)
CHEAP(multiply_add, x * y + z, .n_inputs = 3)
CHEAP(chain_add, zeroed_where(x == 0, x * y) + z, .n_inputs = 3, .is_chain = true)
CHEAP(negative, -x, .n_inputs = 1)
CHEAP(square, x * x, .n_inputs = 1)
CHEAP(sqrt, root(x), .n_inputs = 1)
CHEAP(reciprocal, 1 / x, .n_inputs = 1)
CHEAP(absolute, magnitude(x), .n_inputs = 1)
CHEAP(sign, choose(magnitude(x) > 0, negated_where((mask)x, splat(1)), zeroed_where(x == 0, x)),
      .n_inputs = 1)
CHEAP(equal, x == y, .n_inputs = 2, .gives_bools = true)
CHEAP(not_equal, x != y, .n_inputs = 2, .gives_bools = true)
CHEAP(less, x < y, .n_inputs = 2, .gives_bools = true)
CHEAP(less_equal, x <= y, .n_inputs = 2, .gives_bools = true)
CHEAP(greater, x > y, .n_inputs = 2, .gives_bools = true)
CHEAP(greater_equal, x >= y, .n_inputs = 2, .gives_bools = true)
CHEAP(logical_and, (x != 0) & (y != 0), .n_inputs = 2, .gives_bools = true, .seldom_repeats = true)
CHEAP(logical_or, (x != 0) | (y != 0), .n_inputs = 2, .gives_bools = true, .seldom_repeats = true)
CHEAP(logical_xor, (x != 0) ^ (y != 0), .n_inputs = 2, .gives_bools = true, .seldom_repeats = true)
CHEAP(isinf, magnitude(x) == INFINITY, .n_inputs = 1, .gives_bools = true, .seldom_repeats = true)
CHEAP(isfinite, magnitude(x) < INFINITY, .n_inputs = 1, .gives_bools = true, .seldom_repeats = true)
CHEAP(isnan, x != x, .n_inputs = 1, .gives_bools = true, .seldom_repeats = true)
CHEAP(copysign, (mask)magnitude(x) | sign_bit(y), .n_inputs = 2)
CHEAP(where, choose((mask)x, y, z), .n_inputs = 3, .takes_bools = true)
/* NumPy leaves a tie of 0 and -0 to the processor. ARM takes -0 as the lesser, and x86 gives the
 * second operand. The portable code cannot know, and so uses NumPy's loops. */
#ifdef USES_NEON
CHEAP(maximum, ON_VECS(max, x, y), .n_inputs = 2)
CHEAP(minimum, ON_VECS(min, x, y), .n_inputs = 2)
#elif !IS_PORTABLE
CHEAP(maximum, choose(x != x, x, larger(x, y)), .n_inputs = 2)
CHEAP(minimum, choose(x != x, x, smaller(x, y)), .n_inputs = 2)
#endif

/* Dividing by a power of two gives the same bits as multiplying by its reciprocal, which takes a
 * quarter of the time. */
OUTLINED void divide_many_by_one(char **args, const intptr_t *count, const intptr_t *steps)
{
    const mask sign_and_exponent = (mask)splat(-INFINITY);
    const vec y = splat(*(const real *)args[1]), power = only_where(sign_and_exponent, y);
    real inverse = 1 / y[0];
    if (y[0] == power[0] && isnormal(inverse))
        multiply_loop((char *[]){args[0], (char *)&inverse, args[2]}, count, steps, NULL);
    else
        quotient_loop(args, count, steps, NULL);
}

LOOP(divide)
{
    if (LIKELY(*count < 16 * LANES) || steps[1] != 0)
        quotient_loop(args, count, steps, NULL);
    else
        divide_many_by_one(args, count, steps);
}

#define NAMED(name) {#name, name##_loop}
static const hg_named_loop exact_loops[] = {
    NAMED(add), NAMED(subtract), NAMED(multiply), NAMED(divide), NAMED(chain), NAMED(chain_both),
    NAMED(multiply_add), NAMED(chain_add), NAMED(negative), NAMED(square), NAMED(sqrt),
    NAMED(reciprocal), NAMED(absolute), NAMED(sign), NAMED(equal), NAMED(not_equal), NAMED(less),
    NAMED(less_equal), NAMED(greater), NAMED(greater_equal), NAMED(logical_and),
    NAMED(logical_or), NAMED(logical_xor), NAMED(isinf), NAMED(isfinite), NAMED(isnan),
    NAMED(copysign), NAMED(where), {"fabs", absolute_loop},
#if !IS_PORTABLE
    NAMED(maximum), NAMED(minimum),
#endif
    {NULL, NULL},
};
