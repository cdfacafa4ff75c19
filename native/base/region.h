/* Memory for structures that are built piece by piece: regions, and arrays that grow. */
#pragma once

#include "base.h"

/* A region hands out blocks, and frees them all at once. NULL is an empty region. */
typedef struct hg_region hg_region;
void *hg_region_alloc(hg_region **region, size_t count, size_t size); /* zeroed */
size_t hg_region_bytes(const hg_region *region);
void hg_region_free(hg_region *region);

/* Grows `*array`, which comes from hg_realloc, until it holds `count` items. */
bool hg_make_room(void *array, size_t *capacity, size_t count, size_t size);
