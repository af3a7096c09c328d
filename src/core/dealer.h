/* Decides which task a worker runs next. The tasks lie in ranges of neighbours. A worker empties
 * its own range in order, and then helps with the others. */
#pragma once

#include "core/base.h"

#include <stdatomic.h>

/* Each worker ends by looking at every range, so with more workers than this, several share one. */
enum { DYN_MOST_RANGES = 16 };

typedef struct dyn_dealer {
    int count;
    struct {
        _Alignas(128) atomic_int_fast64_t next; /* processors fetch cache lines in pairs */
        int64_t end;
    } ranges[DYN_MOST_RANGES];
} dyn_dealer;

static inline void dyn_deal(dyn_dealer *dealer, int64_t tasks, int ranges) {
    dealer->count = (int)dyn_clamp(ranges, 1, DYN_MOST_RANGES);
    for (int i = 0; i < dealer->count; i++) {
        atomic_init(&dealer->ranges[i].next, tasks * i / dealer->count);
        dealer->ranges[i].end = tasks * (i + 1) / dealer->count;
    }
}

/* Negative once none is left. `emptied` starts at 0, and counts the ranges that the worker left. */
static inline int64_t dyn_next_task(dyn_dealer *dealer, int worker, int *emptied) {
    for (; *emptied < dealer->count; ++*emptied) {
        int range = (worker + *emptied) % dealer->count;
        if (*emptied && atomic_load(&dealer->ranges[range].next) >= dealer->ranges[range].end)
            continue;
        int64_t task = atomic_fetch_add(&dealer->ranges[range].next, 1);
        if (task < dealer->ranges[range].end)
            return task;
    }
    return -1;
}
