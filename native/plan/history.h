/* What a gradient keeps of a loop's steps: a stack of equal records, and which steps to keep. */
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
/* Room for up to `*count` new records in a row, or NULL. It sets `*count`, to at least one. */
char *hg_history_push(hg_history *history, int64_t *count);
char *hg_history_top(const hg_history *history);
/* How many records lie in a row below the top, with it. So many can be popped at once. */
int64_t hg_history_run(const hg_history *history);
void hg_history_pop(hg_history *history, int64_t count);
void hg_history_clear(hg_history *history);

/* To reverse `steps` steps from a checkpoint with the fewest repeats, with room for `checkpoints`
 * of them in all: how far to go before taking the next. */
int64_t hg_steps_to_next_checkpoint(int64_t steps, int64_t checkpoints);
