/* Elementwise work whose last axis is short. Inputs that are broadcast along or across the rows are
 * expanded into a staging buffer, so that one call of the inner loop covers many rows. */
#include "kernels.h"

#include <string.h>

enum { STAGE_BYTES = 4096, SPLAT_BYTES = 32, LONGEST_ROW = 48, FEWEST_ELEMENTS = 128 };

typedef struct {
    hg_loop loop;
    const hg_kernel *kernel;
    struct hg_axis row;
    intptr_t items[HG_MAX_OPERANDS], rows_at_once;
} job;

/* Fills each row with one value. A store may run on into the next row, or the stage's margin. */
#define SPREAD(Word)                                                                               \
    for (intptr_t i = 0; i < rows; i++) {                                                          \
        typedef Word sixteen __attribute__((vector_size(16)));                                     \
        Word value;                                                                                \
        memcpy(&value, from + i * step, sizeof value);                                             \
        const sixteen values = (sixteen){0} + value;                                               \
        intptr_t done = 0;                                                                         \
        do {                                                                                       \
            memcpy(stage + i * row_bytes + done, &values, 16);                                     \
            memcpy(stage + i * row_bytes + done + 16, &values, 16);                                \
        } while ((done += SPLAT_BYTES) < row_bytes);                                               \
    }

static void spread(char *stage, const char *from, intptr_t step, intptr_t rows, intptr_t row_bytes,
                   intptr_t item)
{
    if (item == 8)
        SPREAD(uint64_t)
    else if (item == 4)
        SPREAD(uint32_t)
    else
        SPREAD(uint8_t)
}

/* Fills the stage with copies of one row, by doubling. */
static void repeat(char *stage, const char *row, intptr_t rows, intptr_t row_bytes)
{
    memcpy(stage, row, row_bytes);
    for (intptr_t done = row_bytes, all = rows * row_bytes; done < all; done *= 2)
        memcpy(stage + done, stage, all - done < done ? all - done : done);
}

static void map_rows(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    const job *j = data;
    _Alignas(64) char stages[HG_MAX_KERNEL_INPUTS][STAGE_BYTES + 2 * SPLAT_BYTES];
    for (intptr_t first = 0; first < *count; first += j->rows_at_once) {
        const intptr_t rows = *count - first < j->rows_at_once ? *count - first : j->rows_at_once;
        char *flat[HG_MAX_OPERANDS];
        intptr_t flat_steps[HG_MAX_OPERANDS], size = rows * j->row.size;
        for (int i = 0; i <= j->kernel->n_inputs; i++) {
            const intptr_t across = j->row.strides[i], row_bytes = j->row.size * j->items[i];
            flat[i] = args[i] + first * steps[i];
            flat_steps[i] = across;
            if (steps[i] == across * j->row.size)
                continue;
            if (across == 0)
                spread(stages[i], flat[i], steps[i], rows, row_bytes, j->items[i]);
            else if (first == 0)
                repeat(stages[i], flat[i], rows, row_bytes);
            flat[i] = stages[i];
            flat_steps[i] = j->items[i];
        }
        j->loop(flat, &size, flat_steps, j->kernel->data);
    }
}

bool hg_map_short_rows(const hg_kernel *kernel, hg_loop loop, hg_iterator *it)
{
    if (it->ndim < 2)
        return false;
    const struct hg_axis *row = &it->axes[it->ndim - 1], *rows = row - 1;
    if (row->size > LONGEST_ROW || rows->size < HG_SHORT_AXIS ||
        rows->size * row->size < FEWEST_ELEMENTS)
        return false;
    job j = {.loop = loop, .kernel = kernel, .row = *row};
    intptr_t widest = 1;
    for (int i = 0; i <= kernel->n_inputs; i++) {
        const bool is_input = i < kernel->n_inputs;
        const int32_t dtype = is_input ? kernel->input_dtypes[i] : kernel->output_dtype;
        const intptr_t item = hg_itemsize(dtype);
        const intptr_t across = row->strides[i], down = rows->strides[i];
        const bool runs_on = across == item && down == item * row->size;
        const bool repeats = down == 0 && (across == item || across == 0);
        const bool spreads = across == 0 && (item == 1 || item == 4 || item == 8);
        if (!runs_on && !(is_input && (repeats || spreads)))
            return false;
        j.items[i] = item;
        widest = hg_max(item, widest);
    }
    j.rows_at_once = STAGE_BYTES / (widest * row->size);
    /* The last axis that is left is not short, and so stays the innermost. */
    it->ndim--;
    hg_iterate(it, map_rows, &j);
    return true;
}
