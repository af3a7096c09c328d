/* DYN_SEGMENT keys of one head in low bits, for the estimate. Each segment has a centre, scales and
 * a channel order of its own. */
#pragma once

#include "head/head.h"

/* Followed in memory by the arrays that dyn_segment_scales() and dyn_segment_levels() find. */
typedef struct dyn_level_segment {
    int quads;
    float norm, top; /* the longest key's length and the highest level */
    /* Keys that have no estimate and are kept wherever they are visible: outliers, which would
     * coarsen the others' scale, and those that no query sees. */
    uint64_t unpacked[DYN_SEGMENT_WORDS];
} dyn_level_segment;

static inline int dyn_quads(int head_size) {
    return (head_size + 3) / 4;
}

size_t dyn_segment_bytes(int head_size);
dyn_key_scales dyn_segment_scales(const dyn_level_segment *segment);
const uint8_t *dyn_segment_levels(const dyn_level_segment *segment);

/* Packs the `live` ones among a segment's keys, which are given as
 * columns[channel][DYN_COLUMN_STRIDE] and are overwritten. The others may hold anything. `channels`
 * is scratch, with an entry for each channel. */
void dyn_pack_levels(const dyn_kernels *kernels, float *columns, int head_size,
                     const uint64_t *live, dyn_channel *channels, dyn_level_segment *segment);

/* Where a key's level at one place of the channel order lies among the levels. */
static inline int64_t dyn_level_index(int quads, int interleave, int key, int place) {
    int64_t quad = (int64_t)key / DYN_BUNDLE * quads + place / 4;
    int pair = place % 4 / interleave; /* always 0 when all four channels lie side by side */
    return quad * DYN_QUAD_BYTES + (pair * DYN_BUNDLE + key % DYN_BUNDLE) * interleave +
           place % interleave;
}
