/* What a call of many rows learns from one key head before its tiles run. Every call packs afresh,
 * so nothing here can be stale. */
#pragma once

#include "core/memory.h"
#include "pack/segment.h"

/* The forms that a call needs. */
enum {
    DYN_PACKS_SEGMENTS = 1,  /* low-bit keys, for the estimate */
    DYN_PACKS_DISTANCES = 2, /* how far each value lies from the centre, for the error model */
    DYN_PACKS_BYTES = 4      /* with the distances: keys and values in bytes, for light keys */
};

/* One key and its value, each less its centre. */
typedef struct dyn_key_summary {
    float key_step, value_step;
    float key_squares;   /* infinity unless both are in bytes */
    float value_squares; /* 0 if it is not finite, since such a key is never left to chance */
} dyn_key_summary;

typedef struct dyn_packed_head {
    char *segments;
    size_t segment_bytes;

    /* Means of some early keys and values, with zeros up to a multiple of DYN_BYTE_PADDING. */
    float *key_centre, *value_centre;
    float spread; /* the mean of those values' value_squares */
    dyn_key_summary *summaries;
    /* By key, for whole segments: log sqrt((value_squares + spread) / (2 spread)), by which its
     * distance exceeds a usual value's. It is infinity if the value is not finite. */
    float *log_distances;

    /* By key: key_bytes for its levels, and then its value's. NULL if they are not packed. */
    uint8_t *rows;
    int key_bytes, row_bytes;
} dyn_packed_head;

static inline const dyn_level_segment *dyn_segment_at(const dyn_packed_head *packed, int64_t key) {
    return (const dyn_level_segment *)(packed->segments +
                                       (size_t)(key / DYN_SEGMENT) * packed->segment_bytes);
}

/* The largest squared length and squared step among a tile's queries, once they are in bytes. */
typedef struct dyn_query_rounding {
    float squares, step_squared;
} dyn_query_rounding;

/* The variance that bytes add to a score. Rounding adds step^2 / 12 to each element, and the rough
 * exponential counts as an error of up to 0.011. */
static inline float dyn_score_variance(dyn_query_rounding queries, float key_step,
                                       float key_squares) {
    return (queries.step_squared * key_squares + queries.squares * key_step * key_step) *
               (1 / 12.0F) +
           0.011F * 0.011F;
}

/* Derived: a bound on the variance that rounding adds to a block's weights, as a share of their
 * squares. Dithering adds step^2 / 6 to each of n weights, and by Cauchy-Schwarz the step is at
 * most sqrt(n / 2 * sum of squares) / DYN_WEIGHT_CAPACITY. */
#define DYN_WEIGHT_VARIANCE                                                                        \
    (DYN_BLOCK * DYN_BLOCK / (12.0F * DYN_WEIGHT_CAPACITY * DYN_WEIGHT_CAPACITY))

/* One thread's room for packing. */
typedef struct dyn_pack_scratch {
    float *copies, *zeros, *columns;
    dyn_channel *channels;
} dyn_pack_scratch;

/* Both take buffers for heads shaped like `head`, the first for up to `keys` keys. */
dyn_packed_head dyn_packed_reserve(const dyn_head *head, int64_t keys, unsigned forms,
                                   dyn_arena *arena);
dyn_pack_scratch dyn_pack_scratch_reserve(const dyn_head *head, unsigned forms, dyn_arena *arena);

/* `head` is the first query head of its key head. With distances, its centres must be found before
 * any of its segments is packed. */
void dyn_find_centres(const dyn_job *job, const dyn_head *head, const dyn_pack_scratch *scratch,
                      dyn_packed_head *packed);
void dyn_pack_forms(const dyn_job *job, const dyn_head *head, int64_t first_key,
                    const dyn_pack_scratch *scratch, const dyn_packed_head *packed);
