/* Exact online softmax for one tile of rows, over any keys in any order. */
#ifndef DYN_SOFTMAX_H
#define DYN_SOFTMAX_H

#include "core/head.h"
#include "core/memory.h"

/* A tile of at most this many rows runs row by row, since it would waste most of a panel. */
enum { DYN_FEW_ROWS = 8 };

typedef struct dyn_softmax {
    const dyn_head *head;
    int64_t first_row;
    int rows;
    bool in_pairs; /* products run on bf16 instructions */
    int64_t kept;  /* visible scores computed since the worker began */
    /* Optional, for a tile of one row: its final scores by key, which then need no product. Only
     * visible keys may be added. */
    const float *known_scores;
    /* Optional, for a tile of one panel: by key, a bit for each row that sees it and keeps it. */
    const uint32_t *lanes;

    /* [panel][channel][DYN_PANEL], or [row][channel] for few rows. */
    float *queries, *outputs;
    float *maxima, *sums; /* [row] */

    /* The block in hand. */
    float *scores, *scratch;
    const float *keys[DYN_BLOCK + DYN_BLOCK_SLACK], *values[DYN_BLOCK + DYN_BLOCK_SLACK];
    float *key_rows, *value_rows, *zeros;
    uint32_t *query_pairs, *key_pairs, *value_pairs, *value_columns, *weight_pairs;
} dyn_softmax;

/* Takes the buffers for tiles of up to `rows` rows of heads shaped like `head`. */
void dyn_softmax_reserve(dyn_softmax *softmax, const dyn_head *head, int rows, dyn_arena *arena);

void dyn_softmax_begin(dyn_softmax *softmax, const dyn_head *head, int64_t first_row, int rows);

/* No key may come twice in one tile. Keys that a row cannot see have no effect on it. */
void dyn_softmax_add(dyn_softmax *softmax, const int32_t *keys, int64_t count);
void dyn_softmax_add_range(dyn_softmax *softmax, dyn_range keys);

/* Writes the tile's rows of `output`, which is cropped like the head. */
void dyn_softmax_finish(dyn_softmax *softmax, const dyn_matrix *output);

#endif
