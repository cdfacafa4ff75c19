/* A history is what a loop's gradient saves on the way forward, to read on the way back: a stack of
 * records of one size, each with the residuals of a step or with a checkpoint. */
#pragma once

#include "../base/base.h"

typedef struct hg_page hg_page;

typedef struct {
    int64_t record_bytes, count;
    int64_t expected; /* how many records there will be, or -1 */
    hg_page *top, *spare;
} hg_history;

/* False, with the error, if that many records would not fit in memory. */
bool hg_history_fits(const hg_history *history, int64_t count);
/* Pushes up to `*count` adjacent records, and sets `*count` to their number, which is at least 1.
 * Returns the first, or NULL if memory ran out. */
char *hg_history_push(hg_history *history, int64_t *count);
char *hg_history_top(const hg_history *history);
/* The number of adjacent records that end at the top. That many can be popped at once. */
int64_t hg_history_adjacent(const hg_history *history);
void hg_history_pop(hg_history *history, int64_t count);
void hg_history_clear(hg_history *history);

/* How many steps to go before the next checkpoint, so that `steps` steps are reversed with the
 * least recomputation. `checkpoints` is how many there is room for, the current one included. */
int64_t hg_steps_to_next_checkpoint(int64_t steps, int64_t checkpoints);
