/* DYN_SEGMENT keys of one head in low bits. Each segment has a centre, scales and a channel order
 * of its own, so keys that arrive later never make it stale. */
#pragma once

#include "head/head.h"

/* A decoding step checks one key in this many for a change. It reads little else of most keys. */
enum { DYN_CHECK_STRIDE = 64 };

/* Followed in memory by the arrays that dyn_segment_scales() and dyn_segment_levels() find. */
typedef struct dyn_segment {
    int quads; /* 0 while the segment is empty */
    float norm;
    uint64_t live[DYN_SEGMENT_WORDS]; /* keys that some query saw when it was packed */
    /* Keys that have no estimate and are kept wherever they are visible: outliers, which would
     * coarsen the others' scale, and those that were not live. */
    uint64_t unpacked[DYN_SEGMENT_WORDS];
    /* A hash of each packed key, if the segment is to be kept. A step's check reads one row. */
    _Alignas(64) uint32_t prints[DYN_CHECK_STRIDE][DYN_SEGMENT / DYN_CHECK_STRIDE];
} dyn_segment;

static inline int dyn_quads(int head_size) {
    return (head_size + 3) / 4;
}

size_t dyn_segment_bytes(int head_size);
size_t dyn_segment_scratch_bytes(int head_size);

dyn_key_scales dyn_segment_scales(const dyn_segment *segment);
const uint8_t *dyn_segment_levels(const dyn_segment *segment);

/* Fetches what an estimate reads first, and waits for none of it. */
void dyn_segment_prefetch(const dyn_segment *segment, int head_size);

/* Whether every `stride`th key from `offset` on, and the last, is still what was packed. */
bool dyn_segment_matches(const dyn_head *head, int64_t first_key, int offset, int stride,
                         void *scratch, const dyn_segment *segment);

/* Fetches what that reads with a stride of DYN_CHECK_STRIDE. The segment's keys must all exist. */
void dyn_segment_prefetch_check(const dyn_head *head, int64_t first_key, int offset,
                                const dyn_segment *segment);

/* Packs the `live` keys of `head` from `first_key` on. */
void dyn_pack_segment(const dyn_head *head, int64_t first_key, const uint64_t *live, bool is_kept,
                      void *scratch, dyn_segment *segment);

/* Where a key's level at one place of the channel order lies among the levels. */
static inline int64_t dyn_level_index(int quads, int interleave, int key, int place) {
    int64_t quad = (int64_t)key / DYN_BUNDLE * quads + place / 4;
    int pair = place % 4 / interleave; /* always 0 when all four channels lie side by side */
    return quad * DYN_QUAD_BYTES + (pair * DYN_BUNDLE + key % DYN_BUNDLE) * interleave +
           place % interleave;
}
