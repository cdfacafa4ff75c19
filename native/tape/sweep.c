/* Sweeps: first derivatives along a tape, in reverse or in forward mode.
 *
 * Each slot has a derivative, which is "blank", or -0.0, until a term arrives. No sum of terms is
 * -0.0, so a record that nothing reaches is skipped, as an op of the graph would be. Derivatives
 * are allocated by chunks, when first needed. A reverse sweep frees the chunks behind it, and so
 * works in the cache. */
#include "records.h"

#include <math.h>

enum { RECORDS_BETWEEN_PAUSES = 1 << 14 };

struct hg_sweep {
    const hg_whole_tape *tape;
    bool is_forward;
    double **chunks; /* the derivatives of each chunk, or NULL if nothing has reached it */
    size_t n_chunks, n_in_use;
    double *scratch;
    size_t room_in_scratch;

    hg_reader ahead; /* the records that are left. A reverse sweep moves its `end`. */
    const hg_handle *inputs;
    hg_handle *derivatives;
    hg_form_run running;
    const uint32_t *waiting; /* the end of the record whose run the host is driving, or NULL */
};

hg_sweep *hg_sweep_new(const hg_tape *head, bool is_forward)
{
    const hg_whole_tape *tape = hg_whole(head);
    hg_sweep *sweep = hg_malloc(sizeof *sweep + tape->n_chunks * sizeof(double *));
    if (sweep) {
        *sweep = (hg_sweep){.tape = tape, .is_forward = is_forward, .n_chunks = tape->n_chunks,
                            .n_in_use = tape->n_chunks};
        sweep->chunks = memset(sweep + 1, 0, tape->n_chunks * sizeof(double *));
    }
    return sweep;
}

/* Frees the allocations that start after this chunk. */
static void free_after(hg_sweep *sweep, ptrdiff_t chunk)
{
    for (; (ptrdiff_t)sweep->n_in_use > chunk + 1; sweep->n_in_use--) {
        const size_t last = sweep->n_in_use - 1;
        if (sweep->chunks[last] && sweep->tape->spans[last] > 0)
            hg_scratch_free(sweep->chunks[last]);
    }
}

void hg_sweep_free(hg_sweep *sweep)
{
    if (sweep->running.run)
        hg_form_end(&sweep->running, false);
    free_after(sweep, -1);
    hg_scratch_free(sweep->scratch);
    hg_free(sweep->ahead.ends);
    hg_free(sweep);
}

static bool allocate(hg_sweep *sweep, size_t chunk)
{
    const int32_t *spans = sweep->tape->spans;
    const size_t first = spans[chunk] > 0 ? chunk : chunk - (size_t)-spans[chunk];
    const size_t count = (size_t)spans[first] * HG_CHUNK;
    double *memory = hg_scratch_new(count * sizeof *memory);
    for (size_t i = 0; memory && i < count; i++)
        memory[i] = -0.0;
    for (int32_t i = 0; memory && i < spans[first]; i++)
        sweep->chunks[first + (size_t)i] = memory + (size_t)i * HG_CHUNK;
    return memory != NULL;
}

static inline double *derivative_at(hg_sweep *sweep, hg_slot slot)
{
    const size_t chunk = slot >> HG_CHUNK_BITS;
    return sweep->chunks[chunk] || allocate(sweep, chunk) ? sweep->chunks[chunk] + slot % HG_CHUNK
                                                          : NULL;
}

double *hg_derivative_at(hg_sweep *sweep, hg_slot slot) { return derivative_at(sweep, slot); }

static inline bool is_blank(double derivative)
{
    uint64_t bits;
    memcpy(&bits, &derivative, sizeof bits);
    return bits == (uint64_t)1 << 63;
}

/* The derivatives in these slots, or NULL if no term has arrived in any. */
static inline double *arrived(const hg_sweep *sweep, hg_slot slot, size_t count)
{
    double *chunk = sweep->chunks[slot >> HG_CHUNK_BITS];
    for (size_t i = 0; chunk && i < count; i++)
        if (!is_blank(chunk[slot % HG_CHUNK + i]))
            return chunk + slot % HG_CHUNK;
    return NULL;
}

static inline bool add_term(hg_sweep *sweep, hg_slot slot, double term)
{
    double *total = derivative_at(sweep, slot);
    if (total)
        *total += term + 0.0;
    return total != NULL;
}

static bool add_terms(hg_sweep *sweep, hg_slot slot, const double *restrict terms, size_t count)
{
    double *restrict totals = derivative_at(sweep, slot);
    for (size_t i = 0; totals && i < count; i++)
        totals[i] += terms[i] + 0.0;
    return totals != NULL;
}

static double *scratch_for(hg_sweep *sweep, size_t count)
{
    if (count > sweep->room_in_scratch) {
        hg_scratch_free(sweep->scratch);
        sweep->scratch = hg_scratch_new(count * sizeof(double));
        sweep->room_in_scratch = sweep->scratch ? count : 0;
    }
    return sweep->scratch;
}

static inline const double *value_at(const hg_sweep *sweep, hg_slot slot)
{
    return hg_value_at(&sweep->tape->head, slot);
}

/* ---- Elementwise ops ---- */

static __attribute__((noinline)) double term_by_steps(const hg_sweep *sweep,
                                                      const hg_partial *partial,
                                                      const uint32_t *record, double derivative)
{
    double registers[HG_MOST_REGISTERS + HG_FIRST_CONSTANT];
    registers[HG_DERIVATIVE] = derivative;
    for (int i = HG_FIRST_OPERAND; i <= HG_RESULT; i++)
        registers[i] = *value_at(sweep, record[i % HG_RESULT]);
    return hg_apply_partial(partial, registers);
}

static inline __attribute__((always_inline)) double term_on_numbers(const hg_sweep *sweep,
                                                                    const hg_partial *partial,
                                                                    const uint32_t *record,
                                                                    double derivative)
{
    if (partial->kind == HG_ONE)
        return derivative;
    if (partial->kind == HG_MINUS_ONE)
        return -derivative;
    if (partial->kind == HG_FACTOR && partial->factor != HG_DERIVATIVE) {
        const double term = derivative * *value_at(sweep, record[partial->factor % HG_RESULT]);
        if (isfinite(term))
            return term;
    }
    return term_by_steps(sweep, partial, record, derivative);
}

static inline bool push_numbers(hg_sweep *sweep, const uint32_t *record)
{
    const hg_partial *partials = hg_taped_rules[record[3] >> HG_RULE_SHIFT]->partials;
    for (int i = 0; i < 2; i++) {
        const bool is_wanted = hg_is_active(record[3], i) && partials[i].kind != HG_ZERO;
        const double *given = is_wanted ? arrived(sweep, record[1 + i], 1) : NULL;
        if (given &&
            !add_term(sweep, record[0], term_on_numbers(sweep, &partials[i], record, *given)))
            return false;
    }
    return true;
}

static inline bool pull_number(hg_sweep *sweep, const uint32_t *record, int i, double cotangent)
{
    const hg_partial *partial = &hg_taped_rules[record[3] >> HG_RULE_SHIFT]->partials[i];
    return !hg_is_active(record[3], i) || partial->kind == HG_ZERO ||
           add_term(sweep, record[1 + i], term_on_numbers(sweep, partial, record, cotangent));
}

static inline bool pull_numbers(hg_sweep *sweep, const uint32_t *record)
{
    const double *given = arrived(sweep, record[0], 1), cotangent = given ? *given : 0;
    return !given ||
           (pull_number(sweep, record, 0, cotangent) && pull_number(sweep, record, 1, cotangent));
}

static double sum_of(const double *terms, size_t count)
{
    enum { LANES = 8 };
    double sums[LANES] = {0}, total = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += terms[i + lane];
    for (; i < count; i++)
        total += terms[i];
    return total + ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
           ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

static bool sweep_arrays(hg_sweep *sweep, const uint32_t *record)
{
    const uint32_t size = record[3], tag = record[4];
    const hg_partial *partials = hg_taped_rules[tag >> HG_RULE_SHIFT]->partials;
    const bool is_forward = sweep->is_forward;
    hg_register registers[HG_MOST_REGISTERS + HG_FIRST_CONSTANT];
    for (int i = HG_FIRST_OPERAND; i <= HG_RESULT; i++)
        registers[i] = (hg_register){value_at(sweep, record[i % HG_RESULT]),
                                     i != HG_RESULT && hg_is_single(tag, i - HG_FIRST_OPERAND)};
    for (int i = 0; i < 2; i++) {
        const hg_slot from = record[is_forward ? 1 + i : 0], to = record[is_forward ? 0 : 1 + i];
        const bool is_spread = is_forward && hg_is_single(tag, i);
        const bool is_wanted = hg_is_active(tag, i) && partials[i].kind != HG_ZERO;
        const double *given = is_wanted ? arrived(sweep, from, is_spread ? 1 : size) : NULL;
        if (!given)
            continue;
        double *scratch = scratch_for(sweep, ((size_t)partials[i].n_steps + 1) * size);
        if (!scratch)
            return false;
        registers[HG_DERIVATIVE] = (hg_register){given, is_spread};
        hg_register term =
            hg_apply_partial_to_arrays(&partials[i], registers, (int32_t)size, scratch + size);
        if (term.is_single) {
            for (size_t k = 0; k < size; k++)
                scratch[k] = *term.data;
            term.data = scratch;
        }
        const bool is_summed = !is_forward && hg_is_single(tag, i);
        if (!(is_summed ? add_term(sweep, to, sum_of(term.data, size))
                        : add_terms(sweep, to, term.data, size)))
            return false;
    }
    return true;
}

/* ---- Copies, sums and roots ---- */

/* Adds the derivative in one slot, times a factor, to the derivative in another. */
static inline bool pass_on(hg_sweep *sweep, hg_slot from, hg_slot to, double factor)
{
    const double *given = arrived(sweep, from, 1);
    return !given || add_term(sweep, to, *given * factor);
}

/* Blank elements stay blank, so that using one element does not make the sweep visit the records
 * behind the others. */
static bool sweep_copy(hg_sweep *sweep, const uint32_t *record, const uint32_t *end)
{
    if (!sweep->is_forward && !arrived(sweep, record[0], record[1]))
        return true;
    double *restrict whole = derivative_at(sweep, record[0]);
    const hg_run_of_slots *run = (const hg_run_of_slots *)(record + 2), *last = run + end[-2];
    for (; whole && run < last; whole += run++->count) {
        double *restrict part = derivative_at(sweep, run->first);
        if (!part)
            return false;
        for (ptrdiff_t i = 0; sweep->is_forward && i < run->count; i++)
            whole[i] = part[i * run->step];
        for (ptrdiff_t i = 0; !sweep->is_forward && i < run->count; i++)
            part[i * run->step] += whole[i];
    }
    return whole != NULL;
}

static bool sweep_sum(hg_sweep *sweep, const uint32_t *record)
{
    const uint32_t size = record[2];
    const double *given =
        sweep->is_forward ? arrived(sweep, record[1], size) : arrived(sweep, record[0], 1);
    if (!given || sweep->is_forward)
        return !given || add_term(sweep, record[0], sum_of(given, size));
    double *totals = derivative_at(sweep, record[1]);
    const double term = *given + 0.0;
    for (size_t i = 0; totals && i < size; i++)
        totals[i] += term;
    return totals != NULL;
}

/* By the implicit function theorem, the root changes so that the residual does not. */
static bool sweep_root(hg_sweep *sweep, const uint32_t *record)
{
    const double factor = -1 / *value_at(sweep, record[3]);
    return sweep->is_forward ? pass_on(sweep, record[2], record[0], factor)
                             : pass_on(sweep, record[0], record[2], factor);
}

/* ---- Forms ---- */

/* The slots of the form's operands, and the range of the operands that a derivative comes from. */
typedef struct {
    hg_form *form;
    hg_slot slots[HG_MOST_FORM_OPERANDS];
    int32_t count, first_given, end_of_given;
} form_call;

static void read_call(const hg_sweep *sweep, const uint32_t *end, form_call *call)
{
    const hg_form *form = call->form = hg_form_before(end);
    const uint32_t *record = end - hg_record_length(end);
    call->count = form->n_inputs + form->n_outputs;
    hg_slot out = record[0];
    for (int32_t i = 0; i < call->count; i++) {
        call->slots[i] = i < form->n_inputs ? record[1 + i] : out;
        out += i < form->n_inputs ? 0 : (hg_slot)form->operands[i].n_slots;
    }
    call->first_given = sweep->is_forward ? 0 : form->n_inputs;
    call->end_of_given = sweep->is_forward ? form->n_inputs : call->count;
}

static bool is_given(const form_call *call, int32_t i)
{
    return i >= call->first_given && i < call->end_of_given;
}

static bool add_terms_of_call(hg_sweep *sweep, const form_call *call)
{
    const double *terms = sweep->scratch;
    for (int32_t i = 0; i < call->count; i++) {
        const hg_form_operand *operand = &call->form->operands[i];
        if (!operand->is_active || is_given(call, i))
            continue;
        if (!add_terms(sweep, call->slots[i], terms, (size_t)operand->n_slots))
            return false;
        terms += operand->n_slots;
    }
    return true;
}

static hg_status sweep_form(hg_sweep *sweep, const uint32_t *end)
{
    form_call call;
    read_call(sweep, end, &call);
    const hg_form_operand *operands = call.form->operands;
    bool is_reached = false;
    size_t n_terms = 0;
    for (int32_t i = 0; i < call.count; i++) {
        if (operands[i].is_active && is_given(&call, i))
            is_reached = is_reached || arrived(sweep, call.slots[i], (size_t)operands[i].n_slots);
        else if (operands[i].is_active)
            n_terms += (size_t)operands[i].n_slots;
    }
    if (!is_reached)
        return HG_FINISHED;
    double *inputs[2 * HG_MOST_FORM_OPERANDS], *outputs[HG_MOST_FORM_OPERANDS];
    double **input = inputs, **output = outputs, *terms = scratch_for(sweep, n_terms);
    for (int32_t i = 0; i < call.form->n_inputs; i++)
        *input++ = (double *)value_at(sweep, call.slots[i]);
    for (int32_t i = 0; terms && i < call.count; i++) {
        if (operands[i].is_active && !is_given(&call, i)) {
            *output++ = terms;
            terms += operands[i].n_slots;
        } else if (operands[i].is_active && !(*input++ = derivative_at(sweep, call.slots[i]))) {
            return HG_FAILED;
        }
    }
    struct hg_form_body *body = &call.form->bodies[sweep->is_forward ? HG_PUSH_BODY : HG_PULL_BODY];
    const hg_status status =
        terms ? hg_begin_body(body, inputs, outputs, &sweep->running) : HG_FAILED;
    sweep->waiting = status == HG_CALL ? end : NULL;
    return status != HG_FINISHED || add_terms_of_call(sweep, &call) ? status : HG_FAILED;
}

static bool finish_form(hg_sweep *sweep)
{
    form_call call;
    read_call(sweep, sweep->waiting, &call);
    sweep->waiting = NULL;
    hg_form_end(&sweep->running, true);
    return add_terms_of_call(sweep, &call);
}

/* ---- Derivatives that come from the graph, or go to it ---- */

static bool add_var(hg_sweep *sweep, hg_slot slot, hg_handle computed)
{
    hg_loan loan;
    if (!hg_borrow(computed, &loan))
        return hg_fail(HG_BAD_STATE, "this value was freed");
    const size_t count = (size_t)hg_bytes(&loan.tensor) / sizeof(double);
    double *terms = scratch_for(sweep, count);
    if (terms) {
        hg_local_tensor local;
        hg_make_contiguous(hg_local_like(&local, &loan.tensor), (char *)terms);
        hg_copy(&loan.tensor, &local.tensor);
    }
    hg_return_buffer(loan.buffer);
    return terms && add_terms(sweep, slot, terms, count);
}

static bool read_var(const hg_sweep *sweep, hg_slot slot, const hg_tensor *type, hg_handle *leaf)
{
    const size_t count = (size_t)hg_bytes(type) / sizeof(double);
    const double *totals = arrived(sweep, slot, count);
    hg_loan loan;
    if (!(*leaf = totals ? hg_add_leaf((hg_type){type->dtype, type->ndim, type->dims}, &loan) : 0))
        return !totals;
    for (size_t i = 0; i < count; i++)
        ((double *)loan.tensor.data)[i] = totals[i] + 0.0;
    hg_return_buffer(loan.buffer);
    return true;
}

static bool sweep_import(hg_sweep *sweep, const uint32_t *record)
{
    hg_handle *derivative = &sweep->derivatives[record[2]];
    if (sweep->is_forward)
        return !*derivative || add_var(sweep, record[0], *derivative);
    return read_var(sweep, record[0], hg_type_of(sweep->inputs[record[2]]), derivative);
}

bool hg_sweep_seed(hg_sweep *sweep, const hg_tape_node *export, hg_handle cotangent)
{
    return add_var(sweep, export->slot, cotangent);
}

bool hg_sweep_read(hg_sweep *sweep, const hg_tape_node *export, hg_handle *tangent)
{
    hg_local_tensor local;
    return read_var(sweep, export->slot, hg_tensor_of_shape(&local, &export->shape, NULL), tangent);
}

/* ---- The sweep ---- */

void hg_sweep_aim(hg_sweep *sweep, const hg_tape_node *stretch, const hg_handle *inputs,
                  hg_handle *derivatives)
{
    sweep->ahead.next = stretch->start;
    sweep->ahead.end = stretch->end;
    sweep->inputs = inputs;
    sweep->derivatives = derivatives;
}

void hg_sweep_aim_at_end(hg_sweep *sweep, hg_position start)
{
    sweep->ahead.next = start;
    sweep->ahead.end = hg_tape_position(&sweep->tape->head);
}

static inline hg_status sweep_record(hg_sweep *sweep, const uint32_t *record, const uint32_t *end,
                                     bool is_forward)
{
    bool done;
    switch (end[-1] & HG_KIND_MASK) {
    case HG_ON_NUMBERS: done = push_numbers(sweep, record); break; /* go_back does the reverse */
    case HG_NUMBER_COPY: done = pass_on(sweep, record[is_forward], record[!is_forward], 1); break;
    case HG_ON_ARRAYS: done = sweep_arrays(sweep, record); break;
    case HG_COPY: done = sweep_copy(sweep, record, end); break;
    case HG_SUM: done = sweep_sum(sweep, record); break;
    case HG_IMPORT: done = sweep_import(sweep, record); break;
    case HG_ROOT: done = sweep_root(sweep, record); break;
    default: return sweep_form(sweep, end);
    }
    return done ? HG_FINISHED : HG_FAILED;
}

static hg_status go_forward(hg_sweep *sweep)
{
    for (int count = 0; count < RECORDS_BETWEEN_PAUSES; count++) {
        const uint32_t *end;
        if (!hg_read_record(sweep->tape, &sweep->ahead, &end))
            return HG_FAILED;
        const hg_status status =
            end ? sweep_record(sweep, end - hg_record_length(end), end, true) : HG_FINISHED;
        if (!end || status != HG_FINISHED)
            return status;
    }
    return HG_PAUSED;
}

/* Sweeps one block of records in reverse, and then pauses. */
static hg_status go_back(hg_sweep *sweep)
{
    hg_reader *ahead = &sweep->ahead;
    if (ahead->end == ahead->next)
        return HG_FINISHED;
    const size_t block = hg_block_of(ahead->end);
    const bool is_last = block == hg_block_of(ahead->next);
    const uint32_t *words = sweep->tape->blocks[block].words, *end = words + hg_word_of(ahead->end);
    const uint32_t *first = words + (is_last ? hg_word_of(ahead->next) : 0);
    hg_status status = HG_FINISHED;
    while (end > first && status == HG_FINISHED) {
        const bool is_on_numbers = (end[-1] & HG_KIND_MASK) == HG_ON_NUMBERS; /* the usual kind */
        const uint32_t *record = end - (is_on_numbers ? 4 : hg_record_length(end));
        if ((record[0] >> HG_CHUNK_BITS) + 1 < sweep->n_in_use) {
            const size_t chunk = record[0] >> HG_CHUNK_BITS;
            const int32_t *spans = sweep->tape->spans + chunk, offset = *spans > 0 ? 0 : *spans;
            free_after(sweep, (ptrdiff_t)chunk + offset + spans[offset] - 1);
        }
        if (is_on_numbers)
            status = pull_numbers(sweep, record) ? HG_FINISHED : HG_FAILED;
        else
            status = sweep_record(sweep, record, end, false);
        end = record;
    }
    ahead->end = (hg_position)block << 32 | (hg_position)(end - words);
    if (status != HG_FINISHED || is_last)
        return status;
    ahead->end = (hg_position)(block - 1) << 32 | sweep->tape->blocks[block - 1].length;
    return HG_PAUSED;
}

hg_status hg_sweep_resume(hg_sweep *sweep, hg_form_run **running)
{
    *running = &sweep->running;
    if (sweep->waiting && !finish_form(sweep))
        return HG_FAILED;
    return sweep->is_forward ? go_forward(sweep) : go_back(sweep);
}
