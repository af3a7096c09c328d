/* What a selector yields, and the queue that cuts it into blocks. */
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
    const float *inverse_probabilities; /* optional, for the list of a sampled tile; else all 1 */
} dyn_keys;

/* Rows that share one selection, with their latest keys. */
typedef struct dyn_tile {
    dyn_rows rows;
    dyn_keys keys;
    dyn_keys light_keys; /* these run in bytes, and are never among a tile's first keys */
    bool urgent;         /* `keys` should run now, and not wait to fill a block */
    bool adaptive;       /* more keys follow, which depend on the weight of those before them */
    bool settled;        /* but those still to come no longer depend on it */
    bool sampled;        /* its blocks have inverse probabilities */
    /* The rest are for consumers that attend. See dyn_softmax for the first two. */
    const float *known_scores;
    const uint32_t *lanes;
    bool unfinished; /* one row, which a tile with `lanes` will finish */
} dyn_tile;

typedef struct dyn_queue {
    const dyn_kernels *kernels;
    void (*take)(void *user, const dyn_block *block);
    void *user;
    bool in_bytes, sampled;
    int count;
    int64_t blocks; /* passed on so far */
    int32_t keys[DYN_BLOCK + 64];
    float inverse_probabilities[DYN_BLOCK + 64];
} dyn_queue;

void dyn_queue_open(dyn_queue *queue, const dyn_kernels *kernels, bool in_bytes,
                    void (*take)(void *user, const dyn_block *block), void *user);

/* Passes on every block that fills; and then what is left. */
void dyn_queue_add(dyn_queue *queue, const dyn_keys *keys);
void dyn_queue_flush(dyn_queue *queue);
