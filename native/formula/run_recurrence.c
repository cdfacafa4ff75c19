/* Runs a simple recurrence (see schedule.h) through a chunk, with its value in a CPU register. */
#include "instructions.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define ANY HG_OP_COUNT

/* An hg_recurrence_op with the addresses that its operands have in this chunk. */
typedef struct {
    const char *operand;
    char *result; /* or NULL */
    intptr_t step;
    bool is_second;
} bound_op;

INLINE char *address_of(const hg_chunk_run *run, int32_t operand)
{
    return operand == HG_NO_OPERAND ? NULL : run->operands[operand];
}

INLINE bound_op bound(const hg_chunk_run *run, const hg_recurrence_op *op)
{
    return (bound_op){.operand = run->operands[op->operand], .result = address_of(run, op->result),
                      .step = op->step, .is_second = op->is_second};
}

#define RECUR_ON(Real)                                                                             \
    INLINE Real next_##Real(const bound_op *op, hg_operation operation, Real value, intptr_t k)    \
    {                                                                                              \
        const Real other = *(const Real *)(op->operand + k * op->step);                            \
        if (operation == HG_OP_ADD) {                                                              \
            value += other;                                                                        \
        } else if (operation == HG_OP_SUBTRACT) {                                                  \
            value = op->is_second ? other - value : value - other;                                 \
        } else if (operation == HG_OP_CHAIN &&                                                     \
                   __builtin_expect((op->is_second ? other : value) == 0, 0)) {                    \
            hg_raise_alarm(HG_NOT_FINITE, isnan(value * other) != 0);                              \
            value = 0;                                                                             \
        } else {                                                                                   \
            value *= other;                                                                        \
        }                                                                                          \
        if (op->result)                                                                            \
            ((Real *)op->result)[k] = value;                                                       \
        return value;                                                                              \
    }                                                                                              \
                                                                                                   \
    /* `first` and `second` are the recurrence's only operations, unless they are ANY. */          \
    INLINE void recur_on_##Real##s(const hg_chunk_run *run, const hg_vector_instruction *it,       \
                                   hg_operation first, hg_operation second)                        \
    {                                                                                              \
        const hg_recurrence_op *ops = it->as.recurrence.ops, *end = ops + it->as.recurrence.n_ops; \
        const bound_op head = bound(run, ops), tail = bound(run, end - 1);                         \
        Real *before = (Real *)address_of(run, it->operands[0]);                                   \
        Real value = *(Real *)(run->registers + it->as.recurrence.reg);                            \
        for (intptr_t k = 0, count = run->count; k < count; k++) {                                 \
            if (before)                                                                            \
                before[k] = value;                                                                 \
            if (first != ANY) {                                                                    \
                value = next_##Real(&head, first, value, k);                                       \
                value = second == ANY ? value : next_##Real(&tail, second, value, k);              \
                continue;                                                                          \
            }                                                                                      \
            for (const hg_recurrence_op *op = ops; op < end; op++) {                               \
                const bound_op own = bound(run, op);                                               \
                value = next_##Real(&own, op->operation, value, k);                                \
            }                                                                                      \
        }                                                                                          \
        *(Real *)(run->registers + it->as.recurrence.reg) = value;                                 \
    }

RECUR_ON(float)
RECUR_ON(double)

INLINE void recur(const hg_chunk_run *run, const hg_vector_instruction *it, hg_operation first,
                  hg_operation second)
{
    if (it->dtype == HG_FLOAT64)
        recur_on_doubles(run, it, first, second);
    else
        recur_on_floats(run, it, first, second);
}

/* Running sums, linear filters and their gradients get loops of their own, which test nothing. */
void hg_run_recurrence(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    const uint32_t n_ops = it->as.recurrence.n_ops;
    const hg_operation first = n_ops <= 2 ? it->as.recurrence.ops[0].operation : ANY;
    const hg_operation second = n_ops == 2 ? it->as.recurrence.ops[1].operation : ANY;
#define IF_IT_IS(one, other)                                                                       \
    if (first == one && second == other)                                                           \
        recur(run, it, one, other);                                                                \
    else
    IF_IT_IS(HG_OP_ADD, ANY)
    IF_IT_IS(HG_OP_ADD, HG_OP_ADD)
    IF_IT_IS(HG_OP_MULTIPLY, HG_OP_ADD)
    IF_IT_IS(HG_OP_ADD, HG_OP_MULTIPLY)
    IF_IT_IS(HG_OP_CHAIN, HG_OP_ADD)
    IF_IT_IS(HG_OP_ADD, HG_OP_CHAIN)
        recur(run, it, ANY, ANY);
#undef IF_IT_IS
}
