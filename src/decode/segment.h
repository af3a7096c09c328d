/* The summary of DYN_SEGMENT keys and values of one key head. Each segment has means and scales of
 * its own, so keys that arrive later never make it stale. */
#pragma once

#include "core/memory.h"
#include "head/head.h"
#include "tensor/lists.h"

/* What decides a segment's layout. */
typedef struct dyn_segment_shape {
    int key_size, value_size; /* padded */
} dyn_segment_shape;

/* Followed in memory by the arrays of dyn_segment_arrays. */
typedef struct dyn_segment {
    /* Keys that the summary cannot describe, and which a step always keeps: those with a number
     * that is not finite or is huge, and those whose value lies far from all the others. */
    _Alignas(64) uint64_t outliers[DYN_SEGMENT_WORDS];
    float value_variance; /* the mean of |value - centre|^2 */
    /* bf16 numbers, by key: |value - centre|^2 / value_variance, and the scale of its code. */
    _Alignas(64) uint16_t ratios[DYN_SEGMENT];
    uint16_t scales[DYN_SEGMENT];
} dyn_segment;

typedef struct dyn_segment_arrays {
    float *centre;            /* the mean value */
    float *mean, *deviations; /* of the keys, by channel */
    uint8_t *codes;
} dyn_segment_arrays;

static inline size_t dyn_segment_size(const dyn_segment_shape *shape) {
    size_t floats = (size_t)shape->value_size + 2 * (size_t)shape->key_size;
    return sizeof(dyn_segment) + sizeof(float) * floats + DYN_SEGMENT / 2 * (size_t)shape->key_size;
}

static inline dyn_segment_arrays dyn_arrays_of(const dyn_segment *segment,
                                               const dyn_segment_shape *shape) {
    float *centre = (float *)(segment + 1), *mean = centre + shape->value_size;
    return (dyn_segment_arrays){centre, mean, mean + shape->key_size,
                                (uint8_t *)(mean + 2 * shape->key_size)};
}

/* Packing takes scratch for this many keys or values, whichever are wider. */
enum { DYN_PACKING_ROWS = 5 };

/* Summarises the `live` keys of the segment that starts at `first_key`, and reads no others. */
void dyn_pack_keys(const dyn_head *head, int64_t first_key, const uint64_t *live, float *scratch,
                   dyn_segment *segment);
