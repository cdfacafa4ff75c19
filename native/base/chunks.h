/* Memory for what is built piece by piece. */
#pragma once

#include "base.h"

/* Memory that is given out in pieces and freed at once. */
typedef struct hg_chunk hg_chunk;
void *hg_chunk_allocate(hg_chunk **chunks, size_t count, size_t size); /* zeroed */
void hg_chunk_free(hg_chunk *chunks);

/* Grows `*array`, which comes from hg_realloc, until it holds `count` items. */
bool hg_make_room(void *array, size_t *capacity, size_t count, size_t size);
