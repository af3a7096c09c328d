/* The ways to run one block of at most DYN_BLOCK keys. Private to this folder. */
#pragma once

#include "execute/softmax.h"

/* Channels are padded to this many, for the kernels in bf16 and in bytes. */
static inline int dyn_padded_size(int size) {
    return (int)dyn_round_up(size, DYN_BYTE_PADDING);
}

/* A block on its way through a tile's panels. */
typedef struct dyn_panel_block {
    const int32_t *keys;
    int count;
    /* Of the panel in hand: its first row in the tile, its rows, the leading keys that it can
     * reach, and whether any of their scores is hidden. */
    int first, rows, reached;
    bool hides;
    dyn_block_sums sums;

    /* In floats and bf16. Keys whose values hold NaN or infinity are looked for only once a score
     * is hidden. They are then added row by row, so that they reach no row that does not see them.
     */
    bool values_in_bf16;
    int wild_count; /* -1 until looked for */
    int wild[DYN_BLOCK];
    const float *wild_values[DYN_BLOCK];

    /* In bytes. */
    const uint8_t *byte_rows[DYN_BLOCK + DYN_BLOCK_SLACK];
    float key_steps[DYN_BLOCK + DYN_BLOCK_SLACK];
} dyn_panel_block;

/* The number format in which a panel's two products run. */
typedef struct dyn_precision {
    /* Takes up a tile's queries, and then each block's keys and values. */
    void (*begin)(dyn_softmax *softmax);
    void (*load)(dyn_softmax *softmax, dyn_panel_block *block);
    /* Writes softmax->scores, as [key][DYN_PANEL]. */
    void (*scores)(dyn_softmax *softmax, const dyn_panel_block *block);
    /* Shrinks the panel's `outputs`, and adds the values by the weights in softmax->scores. */
    void (*values)(dyn_softmax *softmax, dyn_panel_block *block, float *outputs);
} dyn_precision;

/* Bytes need the queries of one of the others first. */
extern const dyn_precision dyn_f32_precision, dyn_bf16_precision, dyn_byte_precision;

bool dyn_runs_in_bf16(const dyn_head *head);

/* Each takes the buffers for a tile's queries, and with `for_blocks` those for a block too. */
void dyn_bf16_reserve(dyn_softmax *softmax, const dyn_head *head, int panels, bool for_blocks,
                      dyn_arena *arena);
void dyn_bytes_reserve(dyn_softmax *softmax, const dyn_head *head, int panels, bool for_blocks,
                       dyn_arena *arena);

/* Reads a panel's rows of q, times `factor`, as panel[channel][DYN_PANEL], with zeros in the lanes
 * left over. `first` counts from the tile's first row. */
void dyn_read_query_panel(dyn_softmax *softmax, int first, float factor, float *panel);

/* Fill softmax->keys and softmax->values. */
void dyn_gather_keys(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_gather_values(dyn_softmax *softmax, const int32_t *keys, int count);

void dyn_run_block_by_rows(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_run_block_of_known_scores(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_run_block_by_panels(dyn_softmax *softmax, const dyn_block *block);
