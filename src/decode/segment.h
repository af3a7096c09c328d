/* The summary of DYN_SEGMENT keys and values of one key head. Each segment has means and scales of
 * its own, so keys that arrive later never make it stale. */
#pragma once

#include "core/memory.h"
#include "head/head.h"
#include "tensor/lists.h"

/* What decides a segment's layout. */
typedef struct dyn_segment_shape {
    int key_size, value_size; /* padded */
    /* With codes, a step estimates its scores and trusts that no key has changed. Without them, it
     * reads every key to compare its checksum, and so may as well score it exactly. */
    bool has_codes;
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
    float *mean, *deviations; /* of the keys, by channel, if there are codes */
    uint8_t *codes;
    float *checksums; /* by key, if there are none: its product with dyn_checksum_query() */
} dyn_segment_arrays;

static inline size_t dyn_segment_size_before_codes(const dyn_segment_shape *shape) {
    int floats = shape->value_size + (shape->has_codes ? 2 * shape->key_size : DYN_SEGMENT);
    return sizeof(dyn_segment) + sizeof(float) * (size_t)floats;
}

static inline size_t dyn_segment_size(const dyn_segment_shape *shape) {
    size_t codes = shape->has_codes ? DYN_SEGMENT / 2 * (size_t)shape->key_size : 0;
    return dyn_segment_size_before_codes(shape) + codes;
}

static inline dyn_segment_arrays dyn_arrays_of(const dyn_segment *segment,
                                               const dyn_segment_shape *shape) {
    float *centre = (float *)(segment + 1);
    float *rest = centre + shape->value_size;
    if (!shape->has_codes)
        return (dyn_segment_arrays){.centre = centre, .checksums = rest};
    return (dyn_segment_arrays){.centre = centre,
                                .mean = rest,
                                .deviations = rest + shape->key_size,
                                .codes = (uint8_t *)(rest + 2 * shape->key_size)};
}

/* A fixed query of unrelated numbers. Any change to a key that is larger than rounding changes
 * their product, but for a chance of about one in ten million. */
void dyn_checksum_query(int size, float *query);

/* Packing takes scratch for this many keys or values, whichever are wider. */
enum { DYN_PACKING_ROWS = 5 };

/* Summarises the `live` keys of the segment that starts at `first_key`, and reads no others. */
void dyn_pack_keys(const dyn_head *head, int64_t first_key, const uint64_t *live,
                   const dyn_segment_shape *shape, float *scratch, dyn_segment *segment);
