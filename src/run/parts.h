/* A tile of few rows over many keys runs in parts, on any threads. Each leaves its sums here, and
 * the last to end merges them in their order, so that the bits do not depend on which that is. */
#pragma once

#include "execute/softmax.h"

#include <stdatomic.h>

typedef struct dyn_parts {
    int64_t most;      /* for any one head; 1 if the call is not split */
    int64_t floats;    /* that each part leaves */
    float *sums;       /* [item][head][part][floats] */
    atomic_int *ended; /* [item][head], spaced out: how many parts have */
} dyn_parts;

void dyn_parts_reserve(dyn_parts *parts, const dyn_job *job, bool splits, dyn_arena *arena);

static inline int64_t dyn_count_parts(const dyn_parts *parts, const dyn_head *head) {
    return dyn_clamp(dyn_ceil_div(head->keys, DYN_PART), 1, parts->most);
}

/* Takes over one part's sums. If it was the head's last, returns true, with `softmax` holding the
 * sums of them all. */
bool dyn_parts_merge(const dyn_parts *parts, const dyn_job *job, int64_t part,
                     dyn_softmax *softmax);
