/* The ways to run one block of at most DYN_BLOCK keys. Private to this folder. */
#pragma once

#include "execute/softmax.h"

/* Channels are padded to this many, for the bf16 kernels. */
static inline int dyn_padded_size(int size) {
    return (int)dyn_round_up(size, 32);
}

static inline float dyn_shrink_moment(int which, float moment, float shrink) {
    return moment * (which == DYN_DROPPED ? shrink : shrink < 1e-9F ? 0 : shrink * shrink);
}

/* Adds a block's moments, which lie `stride` apart, to those of a row whose sums have shrunk. */
static inline void dyn_add_moments(dyn_softmax *softmax, int r, float shrink, const float *block,
                                   int stride) {
    float *moments = softmax->moments + r * DYN_MOMENTS;
    softmax->sums[r] += block[DYN_DROPPED * stride];
    for (int i = 0; i < DYN_MOMENTS; i++)
        moments[i] = dyn_shrink_moment(i, moments[i], shrink) + block[i * stride];
}

/* Reads up to DYN_PANEL rows of q, times `factor`, as panel[channel][DYN_PANEL], with zeros in the
 * lanes left over. */
void dyn_read_query_panel(dyn_softmax *softmax, int first, int rows, float factor, float *panel);

/* Fill softmax->keys and softmax->values. */
void dyn_gather_keys(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_gather_values(dyn_softmax *softmax, const int32_t *keys, int count);

void dyn_run_block_by_rows(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_run_block_of_known_scores(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_run_block_by_panels(dyn_softmax *softmax, const int32_t *keys, int count);

/* The panel products in 16-bit integers. The last two say whether the tile, and the block, can use
 * them. */
void dyn_shorts_reserve_block(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena);
void dyn_shorts_reserve_queries(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena);
bool dyn_shorts_begin(dyn_softmax *softmax);
bool dyn_shorts_scores(dyn_softmax *softmax, const int32_t *keys, int count);

/* The panel products on bf16 instructions. */
bool dyn_runs_in_pairs(const dyn_head *head);
void dyn_pairs_reserve_block(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena);
void dyn_pairs_reserve_queries(dyn_softmax *softmax, const dyn_head *head, int panels,
                               dyn_arena *arena);
void dyn_pairs_begin_panel(dyn_softmax *softmax, int panel, int rows);
/* For a tile in pairs; and for another, from the gathered keys, if this block may and can be. */
void dyn_pairs_gather_keys(dyn_softmax *softmax, const int32_t *keys, int count);
bool dyn_pairs_split_keys(dyn_softmax *softmax, int count);
/* Returns false if the values must run as floats, as when one is not finite. */
bool dyn_pairs_gather_values(dyn_softmax *softmax, const int32_t *keys, int count);
void dyn_pairs_scores(dyn_softmax *softmax, int panel, int count);
void dyn_pairs_values(dyn_softmax *softmax, int count, const float *shrink, float *outputs);
