/* The consumer of the backward pass, which selects again and turns each tile's keys into gradients.
 */
#pragma once

#include "consume/consumer.h"

/* Each chain sums into rows of its own, and a key head's chains are added in order, so the threads
 * cannot change a rounding. Only the chains that run at once need such rows. */
typedef struct dyn_backward {
    const dyn_job *job;
    dynattn_gradients gradients;
    int tile_rows;
    int64_t chains;  /* of each key head */
    int64_t at_once; /* of all the chains */
    int64_t stride;  /* of a row below: a key's channels, then its value's */
    float *totals;   /* [item][key head][key][stride] */
    float *sums;     /* [at_once][key][stride]; the totals themselves if there is one chain each */
} dyn_backward;

/* Its target is an open dyn_backward. It writes the gradient of q, and adds to the sums. */
extern const dyn_consumer dyn_backward_consumer;

/* Given the first three fields, sets the rest. */
dynattn_status dyn_backward_open(dyn_backward *b);

/* The consumer's `after_chains`. */
void dyn_backward_gather(void *target, dyn_range chains);

/* Frees the totals, after writing them as the gradients of k and v if `status` is DYNATTN_OK. */
dynattn_status dyn_backward_close(dyn_backward *b, dynattn_status status);
