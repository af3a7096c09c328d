/* Decides which task a worker runs next. The tasks lie in shares of neighbours. A worker empties
 * its own share in order, and then helps with the others. */
#pragma once

#include "core/base.h"

#include <stdatomic.h>

/* Each worker ends by looking at every share, so with more workers than this, several have one. */
enum { DYN_MOST_SHARES = 16 };

typedef struct dyn_dealer {
    int count;
    struct {
        _Alignas(128) atomic_int_fast64_t next; /* processors fetch cache lines in pairs */
        int64_t end;
    } shares[DYN_MOST_SHARES];
} dyn_dealer;

static inline void dyn_deal(dyn_dealer *dealer, int64_t tasks, int shares) {
    dealer->count = (int)dyn_clamp(shares, 1, DYN_MOST_SHARES);
    for (int i = 0; i < dealer->count; i++) {
        atomic_init(&dealer->shares[i].next, tasks * i / dealer->count);
        dealer->shares[i].end = tasks * (i + 1) / dealer->count;
    }
}

/* Negative once none is left. `emptied` starts at 0, and counts the shares that the worker left. */
static inline int64_t dyn_next_task(dyn_dealer *dealer, int worker, int *emptied) {
    for (; *emptied < dealer->count; ++*emptied) {
        int share = (worker + *emptied) % dealer->count;
        if (*emptied && atomic_load(&dealer->shares[share].next) >= dealer->shares[share].end)
            continue;
        int64_t task = atomic_fetch_add(&dealer->shares[share].next, 1);
        if (task < dealer->shares[share].end)
            return task;
    }
    return -1;
}
