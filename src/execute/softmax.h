/* Online softmax for one tile of rows, over any keys in any order. */
#pragma once

#include "pack/packed.h"

typedef struct dyn_softmax {
    const dyn_head *head;
    int64_t first_row;
    int rows;
    bool by_rows; /* the tile runs row by row, and not in panels */
    int64_t kept; /* visible scores computed so far */
    /* Optional, for a tile of one row: its final scores by key, which then need no product. Only
     * visible keys may be added. */
    const float *known_scores;
    /* Optional, for a tile of one panel: by key, a bit for each row that sees it and keeps it. */
    const uint32_t *lanes;

    /* [panel][channel][DYN_PANEL], or [row][channel] by rows. */
    float *queries, *outputs;
    dyn_row_sums sums;

    /* For a sampled tile. */
    bool is_inexact;             /* some key so far was sampled or rounded */
    dyn_query_rounding rounding; /* infinite if its keys cannot run in bytes */
    /* By row, as of dyn_softmax_measure(): |o|^2, and |o - the values' centre|^2. */
    float *output_squares, *offset_squares;

    float held_maxima[DYN_PANEL], held_sums[DYN_PANEL], *held_outputs;

    /* For the block in hand. */
    float *scores, *scratch;
    const float *keys[DYN_BLOCK + DYN_BLOCK_SLACK], *values[DYN_BLOCK + DYN_BLOCK_SLACK];
    float *key_rows, *value_rows, *zeros;

    /* Each precision's own buffers. */
    const struct dyn_precision *exact;
    struct dyn_bf16_buffers {
        uint32_t *queries, *keys, *values, *value_columns, *weights;
    } bf16;
    struct dyn_byte_buffers {
        dyn_byte_queries *queries; /* by panel */
        uint32_t *values;
    } bytes;
} dyn_softmax;

/* Takes the buffers for tiles of up to `rows` rows of heads shaped like `head`, and packed in the
 * forms `packs`. With a `sibling` of the same thread, it shares those that hold nothing between
 * blocks. */
void dyn_softmax_reserve(dyn_softmax *softmax, const dyn_head *head, int rows, unsigned packs,
                         const dyn_softmax *sibling, dyn_arena *arena);

/* A `sampled` tile's head must be packed with its distances. */
void dyn_softmax_begin(dyn_softmax *softmax, const dyn_rows *tile, bool sampled);

/* Runs one block. No key may come twice in a tile. Keys that a row cannot see do not affect it. */
void dyn_softmax_add(dyn_softmax *softmax, const dyn_block *block);

/* Brings a sampled tile's output_squares and offset_squares up to date. */
void dyn_softmax_measure(dyn_softmax *softmax);

/* Sets a tile of one row aside unfinished; and, just after beginning the panel of such rows, takes
 * up their sums. */
void dyn_softmax_hold(dyn_softmax *softmax);
void dyn_softmax_resume(dyn_softmax *softmax);

/* Writes the tile's rows of `output`, which is cropped like the head, and of log_sum_exp. */
void dyn_softmax_finish(dyn_softmax *softmax, const dyn_matrix *output);
