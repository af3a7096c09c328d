/* One sequence's segments in one layer, and which of its keys they still describe. */
#pragma once

#include "decode/segment.h"

#include <stdatomic.h>

/* Each is over all the key heads. */
typedef struct dyn_hashes {
    uint32_t keys[DYN_SEGMENT], values[DYN_SEGMENT_WORDS];
} dyn_hashes;

/* A segment for every key head, in one allocation that forks share. It is written only while it
 * has one owner. */
typedef struct dyn_shared_segments {
    _Alignas(64) atomic_int owners;
    dyn_hashes hashes;
} dyn_shared_segments;

/* One sequence's view of DYN_SEGMENT of its keys. A key whose bit is clear in `packed` is missing
 * from the summary, and a step keeps it for certain. */
typedef struct dyn_slot {
    uint64_t packed[DYN_SEGMENT_WORDS];
    dyn_shared_segments *segments; /* NULL until it is first packed */
    int32_t missed;                /* missing keys, summed over the steps since it was packed */
    bool is_due;                   /* the step in hand is to pack the keys in `packed` */
} dyn_slot;

struct dynattn_sequence {
    dynattn_hooks hooks;
    atomic_bool busy;
    int64_t kv_heads; /* 0 while it has no shape */
    int head_size;
    dyn_segment_shape shape;
    dyn_slot *slots;
    int64_t count, capacity;
    uint32_t changes; /* how often keys were overwritten, which varies the draws of a ring buffer */
    uint32_t seed;    /* of the last step */
    _Atomic(void *) spares[2]; /* workspaces, kept between calls if the hooks allocate */
};

/* Bracket every use of a sequence. Entering fails while anything else is inside. */
dynattn_status dyn_sequence_enter(dynattn_sequence *sequence);
void dyn_sequence_leave(dynattn_sequence *sequence);

/* Makes the sequence fit a step of this problem over `keys`, and forgets the keys outside those. */
dynattn_status dyn_sequence_adopt(dynattn_sequence *sequence, const dynattn_problem *problem,
                                  dyn_range keys);

/* Forgets the keys from `length` on, and with 0 its shape as well. */
void dyn_sequence_crop(dynattn_sequence *sequence, int64_t length);

/* Makes a slot due to pack the `live` keys, in memory that no fork reads. */
dynattn_status dyn_sequence_renew(dynattn_sequence *sequence, dyn_slot *slot, const uint64_t *live);

static inline dyn_segment *dyn_segment_in(const dynattn_sequence *sequence, const dyn_slot *slot,
                                          int64_t kv_index) {
    if (!slot->segments)
        return NULL;
    char *first = (char *)(slot->segments + 1);
    return (dyn_segment *)(first + (size_t)kv_index * dyn_segment_size(&sequence->shape));
}

/* The bytes of the segments that it holds, shared or not. */
size_t dyn_sequence_bytes(const dynattn_sequence *sequence);
