/* Online softmax for one tile of rows, over any keys in any order. */
#pragma once

#include "core/memory.h"
#include "head/head.h"

typedef struct dyn_softmax {
    const dyn_head *head;
    int64_t first_row;
    int rows;
    bool in_pairs;               /* products run on bf16 instructions */
    bool tried_split, has_split; /* its queries, for pairs.c */
    bool has_shorts;             /* and for shorts.c */
    float tolerance; /* the error allowed, of which rounding may take a little; 0 at first */
    int64_t kept;    /* visible scores computed so far */
    /* Optional, for a tile of one row: its final scores by key, which then need no product. Only
     * visible keys may be added. */
    const float *known_scores;
    /* Optional, for a tile of one panel: by key, a bit for each row that sees it and keeps it. */
    const uint32_t *lanes;
    /* Optional, for a tile of one panel: takes its products of q and k, as [key][DYN_PANEL]. */
    float *products;

    /* [panel][channel][DYN_PANEL], or [row][channel] for few rows. */
    float *queries, *outputs;
    float *maxima, *sums; /* [row] */
    float *moments;       /* [row][DYN_MOMENTS], if every block has multipliers */

    float held_maxima[DYN_PANEL], held_sums[DYN_PANEL], *held_outputs;

    /* The block in hand. */
    const float *multipliers;
    float *scores, *scratch;
    const float *keys[DYN_BLOCK + DYN_BLOCK_SLACK], *values[DYN_BLOCK + DYN_BLOCK_SLACK];
    float *key_rows, *value_rows, *zeros;
    uint32_t *query_pairs, *key_pairs, *value_pairs, *value_columns, *weight_pairs;
    dyn_shorts shorts;
} dyn_softmax;

/* Takes the buffers for tiles of up to `rows` rows of heads shaped like `head`. With a `sibling`
 * of the same thread, it shares those that hold nothing between blocks. */
void dyn_softmax_reserve(dyn_softmax *softmax, const dyn_head *head, int rows,
                         const dyn_softmax *sibling, dyn_arena *arena);

void dyn_softmax_begin(dyn_softmax *softmax, const dyn_head *head, int64_t first_row, int rows);

/* Runs one block. No key may come twice in a tile. Keys that a row cannot see do not affect it.
 * `multipliers` may be NULL. */
void dyn_softmax_add(dyn_softmax *softmax, const int32_t *keys, const float *multipliers,
                     int count);

/* For a tile of few rows that runs in parts. Clearing forgets every weight, a sink's too. */
static inline int64_t dyn_softmax_saved_floats(int rows, int value_size) {
    return dyn_round_up((int64_t)rows * (value_size + 2 + DYN_MOMENTS), 16);
}
void dyn_softmax_clear(dyn_softmax *softmax);
void dyn_softmax_save(const dyn_softmax *softmax, float *saved);
void dyn_softmax_merge(dyn_softmax *softmax, const float *saved);

/* Sets a tile of one row aside unfinished; and, just after beginning the panel of such rows, takes
 * up their sums. */
void dyn_softmax_hold(dyn_softmax *softmax);
void dyn_softmax_resume(dyn_softmax *softmax);

/* Writes the tile's rows of `output`, which is cropped like the head, and of log_sum_exp. */
void dyn_softmax_finish(dyn_softmax *softmax, const dyn_matrix *output);
