/* The backward pass. It selects again, and takes each tile's keys where a pattern would be
 * recorded. */
#ifndef DYN_BACKWARD_H
#define DYN_BACKWARD_H

#include "call.h"

/* The units of one key head are dealt into `chains`, a number that only the shapes decide. A chain
 * runs in order and sums into rows of its own, so the threads cannot change a rounding. */
struct dyn_backward {
    const dynattn_gradients *gradients;
    int64_t chains;
    int64_t stride;  /* of a row below: a key's channels, then its value's */
    float *operands; /* [item][key head][key][stride] */
    float *sums;     /* [item][key head][chain][key][stride] */
};

/* Takes worker->backward_scratch. */
void dyn_backward_reserve(dyn_worker *worker, dyn_arena *arena);

/* Writes the tile's rows of the gradient of q, and adds to the sums of worker->chain. */
void dyn_backward_tile(dyn_worker *worker, const dyn_unit *tile, const uint64_t *kept);

#endif
