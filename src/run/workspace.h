/* One call's plan, workers and memory. Private to this folder. */
#pragma once

#include "run/call.h"

typedef struct dyn_workspace {
    dyn_call *call;
    dyn_plan plan;
    dynattn_stats *given, stats;  /* the caller's, or NULL; and a copy in this release's form */
    int64_t most_rows, most_keys; /* of the items that have rows */
    int64_t units_per_head;

    /* Key heads, numbered through the batch, are packed and run in waves of `wave_size`. */
    int64_t wave_size;
    dyn_range wave;
    dyn_packed_head *packed; /* [wave_size], if the plan packs */
    int64_t first_chain;     /* of those in hand */

    int size;
    /* Each is NULL until its first task, which lays it out in its own `worker_bytes` of `room`. */
    dyn_worker **workers;
    char *room;
    size_t worker_bytes;

    double pack_seconds;
    size_t bytes;
} dyn_workspace;

/* Settles the waves and units from the plan, and allocates. The result is for dyn_free(), or NULL
 * if there was no memory. */
void *dyn_workspace_allocate(dyn_workspace *workspace);

dyn_worker *dyn_worker_at(const dyn_workspace *workspace, int index);

/* Fills in the caller's statistics, if there are any. */
void dyn_report(dyn_workspace *workspace);
