/* Computes and records elementwise ops on arrays, copies, sums and roots. */
#include "records.h"

hg_slot hg_tape_arrays(hg_tape *tape, const hg_rule *rule, uint32_t active, uint32_t single,
                       hg_slot x, hg_slot y, int32_t size)
{
    const hg_slot out = hg_new_slots(tape, (size_t)size);
    uint32_t *record = out ? hg_new_record(tape, 5) : NULL;
    if (!record)
        return 0;
    const uint32_t tag = HG_ON_ARRAYS | active << HG_ACTIVE_SHIFT | single << HG_SINGLE_SHIFT |
                         (uint32_t)rule->on_tape << HG_RULE_SHIFT;
    memcpy(record, (uint32_t[]){out, x, y, (uint32_t)size, tag}, 5 * sizeof *record);

    const hg_kernel *kernel = hg_taped_rules[rule->on_tape]->kernel;
    char *data[3] = {(char *)hg_value_at(tape, x), (char *)hg_value_at(tape, y)};
    intptr_t count = size,
             steps[3] = {single & 1 ? 0 : sizeof(double), single & 2 ? 0 : sizeof(double)};
    data[kernel->n_inputs] = (char *)hg_value_at(tape, out);
    steps[kernel->n_inputs] = sizeof(double);
    (kernel->strided_loop ? kernel->strided_loop : kernel->loop)(data, &count, steps, kernel->data);
    return out;
}

/* The longest run at the start of `slots` that stays within one chunk. */
static hg_run_of_slots first_run(const int64_t *slots, size_t count)
{
    const int64_t first = slots[0], step = count > 1 ? slots[1] - first : 0;
    size_t length = 1;
    while (length < count && slots[length] == first + (int64_t)length * step &&
           (slots[length] ^ first) < HG_CHUNK)
        length++;
    /* A lone number before a long run must not take that run's first slot. */
    if (length == 2 && count > 2 && step != 1 && slots[2] == slots[1] + 1)
        length = 1;
    return (hg_run_of_slots){(hg_slot)first, length > 1 ? (int32_t)step : 0, (uint32_t)length};
}

static hg_slot copy_number(hg_tape *tape, hg_slot from)
{
    const hg_slot out = hg_new_slots(tape, 1);
    uint32_t *record = out ? hg_new_record(tape, 3) : NULL;
    if (!record)
        return 0;
    *hg_value_at(tape, out) = *hg_value_at(tape, from);
    record[0] = out;
    record[1] = from;
    record[2] = HG_NUMBER_COPY;
    return out;
}

hg_slot hg_tape_copy(hg_tape *tape, const int64_t *slots, size_t count)
{
    if (count == 1)
        return copy_number(tape, (hg_slot)slots[0]);
    hg_run_of_slots few[HG_SHORT];
    hg_run_of_slots *runs = count <= HG_SHORT ? few : hg_malloc(count * sizeof *runs);
    size_t n_runs = 0;
    for (size_t done = 0; runs && done < count; done += runs[n_runs++].count)
        runs[n_runs] = first_run(slots + done, count - done);
    const hg_slot out = runs ? hg_new_slots(tape, count) : 0;
    const size_t n_words = HG_WORDS_OF_RUN * n_runs;
    uint32_t *record = out ? hg_new_record(tape, 4 + n_words) : NULL;
    if (record) {
        record[0] = out;
        record[1] = (uint32_t)count;
        memcpy(record + 2, runs, n_runs * sizeof *runs);
        record[2 + n_words] = (uint32_t)n_runs;
        record[3 + n_words] = HG_COPY;
        double *restrict to = hg_value_at(tape, out);
        for (const hg_run_of_slots *run = runs; run < runs + n_runs; to += run++->count) {
            const double *restrict from = hg_value_at(tape, run->first);
            for (ptrdiff_t i = 0; i < run->count; i++)
                to[i] = from[i * run->step];
        }
    }
    if (runs != few)
        hg_free(runs);
    return record ? out : 0;
}

hg_slot hg_tape_sum(hg_tape *tape, const hg_rule *add, hg_slot x, int32_t size)
{
    const hg_slot out = hg_new_slots(tape, 1);
    uint32_t *record = out ? hg_new_record(tape, 4) : NULL;
    if (!record)
        return 0;
    memcpy(record, (uint32_t[]){out, x, (uint32_t)size, HG_SUM}, 4 * sizeof *record);
    /* As in a reduction of NumPy's, the loop adds the elements pairwise to a total with a step of
     * 0. */
    const hg_kernel *kernel = add->by_dtype[HG_FLOAT64];
    double *total = hg_value_at(tape, out);
    *total = 0;
    char *data[] = {(char *)total, (char *)hg_value_at(tape, x), (char *)total};
    kernel->loop(data, &(intptr_t){size}, (intptr_t[]){0, sizeof(double), 0}, kernel->data);
    return out;
}

hg_slot hg_tape_root(hg_tape *tape, hg_position start, hg_slot unknown, hg_slot residual,
                     double slope)
{
    const hg_slot of_slope = hg_new_slots(tape, 2), out = of_slope + 1;
    uint32_t *record = of_slope ? hg_new_record(tape, 7) : NULL;
    if (!record)
        return 0;
    *hg_value_at(tape, of_slope) = slope;
    *hg_value_at(tape, out) = *hg_value_at(tape, unknown);
    memcpy(record, (uint32_t[]){out, unknown, residual, of_slope}, 4 * sizeof *record);
    memcpy(record + 4, &start, sizeof start);
    record[6] = HG_ROOT;
    return out;
}
