/* Detects a callback that left an output unwritten. Floating outputs start as a NaN that arithmetic
 * does not produce. Its bits vary with a nonce, so that copying the unwritten part of another op's
 * output counts as writing. */
#include "kernels.h"

#include <string.h>

typedef union {
    uint16_t half;
    uint32_t single[2];
    uint64_t twice[2];
} item;

static item marker(int32_t dtype, uint64_t nonce)
{
    item mark = {.twice = {0, 0}};
    if (dtype == HG_FLOAT16)
        mark.half = (uint16_t)(0x7F00 | (nonce & 0x7F));
    else if (dtype == HG_FLOAT32 || dtype == HG_COMPLEX64)
        mark.single[0] = mark.single[1] = (uint32_t)(0x7FD00000 | (nonce & 0xFFFFF));
    else if (hg_is_inexact(dtype))
        mark.twice[0] = mark.twice[1] = 0x7FFA000000000000 | (nonce & 0xFFFFFFFFFFFF);
    return mark;
}

void hg_blank_output(const hg_rule *rule, const hg_tensor *t, uint64_t nonce)
{
    item mark = marker(t->dtype, nonce);
    if (rule->outputs_start_as_zeros)
        memset(t->data, 0, hg_bytes(t));
    else
        hg_fill(t, &mark);
}

bool hg_is_unwritten(const hg_rule *rule, const hg_tensor *t, uint64_t nonce)
{
    if (rule->outputs_start_as_zeros || !hg_is_inexact(t->dtype) || t->size == 0)
        return false;
    item mark = marker(t->dtype, nonce);
    int64_t step = hg_itemsize(t->dtype);
    return memcmp(t->data, &mark, step) == 0 &&
           memcmp(t->data, t->data + step, hg_bytes(t) - step) == 0;
}
