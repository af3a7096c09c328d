/* Stands between the back end's engine and what it calls. It can make an allocation fail, and it
 * holds the engine to its promise to report every key that changed under a summary. */
#pragma once

#include <stdint.h>

typedef struct spy_record {
    int64_t allocations, failing_allocation; /* counted from 1, so 0 fails none */
    int64_t summaries;                       /* that exist now */
    int64_t forks;
    int64_t stale_keys;      /* that differed from what a summary had been shown */
    int64_t summarised_keys; /* that a summary was shown for the first time */
} spy_record;

extern spy_record spy;

/* From 0 up to `end`, the same on every system. */
int64_t draw(uint64_t *state, int64_t end);
