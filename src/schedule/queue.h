/* What a selector yields, and the one queue that cuts it into blocks. */
#pragma once

#include "head/head.h"

/* Every key of `range`; or only those whose bit is set, of which none lies outside it; or only
 * those of `list` that lie in it. */
typedef struct dyn_keys {
    dyn_range range;
    const uint64_t *bits;
    const int32_t *list;
    int64_t listed;
    int64_t base; /* the key that the first bit, or an entry of 0, stands for */
    /* Optional, by bit (in whole words) or by entry: how many keys each stands for. Only for a
     * sampled tile, which gives bits or a list. */
    const float *multipliers;
} dyn_keys;

/* Rows that share one selection, with the first of their keys. */
typedef struct dyn_tile {
    dyn_rows rows;
    dyn_keys keys;
    bool adaptive;   /* more keys follow, which depend on the weight of those before them */
    bool sampled;    /* its blocks have multipliers */
    float tolerance; /* if sampled: the error allowed, of which rounding may take a little */
    /* The rest are for sinks that attend. See dyn_softmax for the first two. */
    const float *known_scores;
    const uint32_t *lanes;
    bool unfinished; /* one row, which a tile with `lanes` will finish */
} dyn_tile;

/* From 1 to DYN_BLOCK keys. */
typedef struct dyn_block {
    const int32_t *keys;
    const float *multipliers; /* NULL unless the tile is sampled */
    int count;
} dyn_block;

typedef struct dyn_queue {
    const dyn_kernels *kernels;
    void (*take)(void *user, const dyn_block *block);
    void *user;
    bool sampled;
    int count;
    int64_t blocks; /* passed on so far */
    int32_t keys[DYN_BLOCK + 64];
    float multipliers[DYN_BLOCK + 64];
} dyn_queue;

/* Passes on every block that fills; and then what is left. */
void dyn_queue_add(dyn_queue *queue, const dyn_keys *keys);
void dyn_queue_flush(dyn_queue *queue);
