/* The counters of special points. runtime/_graph/alarms.py reads them. */
#include "alarms.h"

int64_t hg_alarms[HG_ALARM_COUNT];

int64_t *hg_alarm_counts(void) { return hg_alarms; }
