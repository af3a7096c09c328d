/* The workers of one call. Private to this folder. */
#pragma once

#include "run/call.h"

typedef struct dyn_team {
    dyn_call *call;
    dyn_plan plan;
    dynattn_stats *given, stats; /* the caller's, or NULL; and a copy in this release's form */
    int64_t units_per_head;
    int size;
    /* Each is NULL until its first task, which lays it out in its own `worker_bytes` of `room`. */
    dyn_worker **workers;
    char *room;
    size_t worker_bytes;
    void *shared;        /* the selector's */
    int64_t first_chain; /* of the wave in hand */
    int phase;           /* of the selector's preparation */
    double pack_seconds;
    size_t bytes;
} dyn_team;

/* Fills in the caller's statistics, if there are any. */
void dyn_report(dyn_team *team);
