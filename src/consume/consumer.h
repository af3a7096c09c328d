/* Where a tile's blocks go: into attention, a pattern, or gradients. */
#pragma once

#include "execute/softmax.h"
#include "schedule/queue.h"

/* One worker's end of a consumer. */
typedef struct dyn_receiver {
    const dyn_job *job;
    void *target; /* what the consumer writes, which all workers share */
    void *scratch;
    bool counts;   /* softmax.kept is wanted */
    int64_t chain; /* of the unit in hand, among those that run at once: see dyn_call */
    const dyn_tile *tile;
    dyn_softmax softmax; /* every consumer runs it for an adaptive tile */
    uint64_t *kept;      /* a bit for each of the tile's keys, if the consumer collects them */
    float *inverse_probabilities; /* by key: theirs, if the tile is sampled */
} dyn_receiver;

typedef struct dyn_consumer {
    /* Optional: takes a worker's buffers. Runs once to measure and once for each worker. */
    void (*reserve)(dyn_receiver *receiver, dyn_arena *arena);
    void (*begin)(dyn_receiver *receiver);
    void (*add)(void *receiver, const dyn_block *block);
    void (*finish)(dyn_receiver *receiver);
    /* For a call with chains: these, numbered through all key heads, have just run. */
    void (*after_chains)(void *target, dyn_range chains);
} dyn_consumer;

/* Its target is the output tensor. */
extern const dyn_consumer dyn_attend_consumer;

/* The steps of a consumer that wants a tile's keys all at once. The last leaves them in `kept`,
 * less those that no row sees, and returns how many there are. */
void dyn_collect_reserve(dyn_receiver *receiver, dyn_arena *arena);
void dyn_collect_begin(dyn_receiver *receiver);
void dyn_collect_add(void *argument, const dyn_block *block);
int64_t dyn_collect_finish(dyn_receiver *receiver);
