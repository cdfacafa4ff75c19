/* Runs a patch (see HG_OP_PATCH) on one chunk. Most chunks lie wholly inside the patch's box or
 * wholly outside it, and then a pointer is all that changes. */
#include "instructions.h"

enum { NARROW = 4, MOST_SAVED_BYTES = 2048 };

/* The part of a chunk that lies in the box. Distances are in bytes. */
typedef struct {
    intptr_t rows, columns;
    intptr_t first_lane;
    const char *from; /* its first element in memory */
    intptr_t down, across;
} overlap;

static bool find_overlap(const hg_chunk_run *run, const hg_vector_instruction *it, overlap *part)
{
    const hg_box *box = it->as.patch.box;
    const int64_t *at = run->position;
    int64_t first[HG_SPACE_RANK], offset = it->offset;
    for (int axis = 0; axis < HG_SPACE_RANK; axis++) {
        const int64_t length = axis == HG_COLUMNS ? run->columns : axis == HG_ROWS ? run->rows : 1;
        first[axis] = hg_max(at[axis], box->first[axis]);
        part->rows = part->columns;
        part->columns = hg_min(at[axis] + length, box->end[axis]) - first[axis];
        if (part->columns <= 0)
            return false;
        offset += first[axis] * it->strides[axis];
    }
    part->first_lane =
        (first[HG_ROWS] - at[HG_ROWS]) * run->pitch + first[HG_COLUMNS] - at[HG_COLUMNS];
    part->from = run->bases[it->base] + offset;
    part->down = it->strides[HG_ROWS];
    part->across = it->strides[HG_COLUMNS];
    return true;
}

/* Copies the few elements at an edge, where a call would cost more than the copy. */
static inline void copy_few(char *to, intptr_t to_step, const char *from, intptr_t from_step,
                            intptr_t count, intptr_t item)
{
    if (item == 8)
        for (intptr_t k = 0; k < count; k++)
            memcpy(to + k * to_step, from + k * from_step, 8);
    else
        for (intptr_t k = 0; k < count; k++)
            hg_copy_item(to + k * to_step, from + k * from_step, (int)item);
}

/* Stores or adds one line of elements. */
static inline void apply(const hg_vector_instruction *it, char *to, intptr_t to_step,
                         const char *from, intptr_t from_step, intptr_t count)
{
    const intptr_t item = it->steps[it->n_args];
    if (it->loop)
        it->loop((char *[]){to, (char *)from, to}, &count,
                 (intptr_t[]){to_step, from_step, to_step}, it->data);
    else if (to_step == item && from_step == item)
        memcpy(to, from, count * item);
    else
        copy_few(to, to_step, from, from_step, count, item);
}

static void apply_to_lanes(const hg_chunk_run *run, const hg_vector_instruction *it,
                           const overlap *part, char *lanes)
{
    const intptr_t item = it->steps[it->n_args], down = run->pitch * item, rows = part->rows;
    const intptr_t gap = run->pitch - part->columns;
    char *to = lanes + part->first_lane * item;
    if (rows > 1 && part->across == item && part->down == down && gap <= NARROW &&
        gap * rows * item <= MOST_SAVED_BYTES) {
        /* One long line is quicker than many rows. The lanes between the rows are put back. */
        char saved[MOST_SAVED_BYTES], *gaps = to + part->columns * item;
        for (intptr_t k = 0; k < gap; k++)
            copy_few(saved + k * rows * item, item, gaps + k * item, down, rows - 1, item);
        apply(it, to, item, part->from, item, rows * run->pitch - gap);
        for (intptr_t k = 0; k < gap; k++)
            copy_few(gaps + k * item, down, saved + k * rows * item, item, rows - 1, item);
    } else if (part->columns <= NARROW && part->columns < rows) {
        for (intptr_t k = 0; k < part->columns; k++)
            apply(it, to + k * item, down, part->from + k * part->across, part->down, rows);
    } else {
        for (intptr_t row = 0; row < rows; row++)
            apply(it, to + row * down, item, part->from + row * part->down, part->across,
                  part->columns);
    }
}

void hg_run_patch(const hg_chunk_run *run, const hg_vector_instruction *it)
{
    const int32_t operand = it->operands[it->n_args];
    const intptr_t item = it->steps[it->n_args];
    char *const own = run->registers + run->machine->operand_offsets[operand];
    char *const old = it->n_args ? run->operands[it->operands[0]] : own;
    char **const result = &run->operands[operand];
    overlap part = {0};
    const bool touches = find_overlap(run, it, &part);
    *result = !touches && it->as.patch.takes_over ? old : own;
    const bool covers = touches && part.rows == run->rows && part.columns == run->columns;
    if (covers && part.across == item && (part.rows == 1 || part.down == run->pitch * item)) {
        if (it->loop)
            it->loop((char *[]){old, (char *)part.from, own}, &run->count,
                     (intptr_t[]){it->steps[0], item, item}, it->data);
        else
            *result = (char *)part.from;
        return;
    }
    const bool needs_old = *result != old && (it->loop || !covers);
    if (needs_old && it->steps[0] == item)
        memcpy(own, old, run->count * item);
    else if (needs_old)
        hg_convert(it->dtype, old, 0, it->dtype, own, item, run->count);
    if (touches)
        apply_to_lanes(run, it, &part, own);
}
