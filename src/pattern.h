/* Checking patterns, and building them from what the workers select. */
#ifndef DYN_PATTERN_H
#define DYN_PATTERN_H

#include "call.h"

#include <stdatomic.h>

/* Checks everything, indices included. */
dynattn_status dyn_check_pattern(const dynattn_pattern *pattern);

static inline int64_t dyn_tiles_per_head(const dynattn_pattern *pattern) {
    return dyn_ceil_div(pattern->rows, pattern->tile_rows);
}

static inline int64_t dyn_tile_number(const dynattn_pattern *pattern, const dyn_unit *tile) {
    int64_t head = tile->head->item * pattern->heads + tile->head->index;
    return head * dyn_tiles_per_head(pattern) + tile->first_row / pattern->tile_rows;
}

/* The length of a bitmap over all keys, in whole segments. */
static inline int64_t dyn_key_words(const dynattn_problem *problem) {
    return dyn_ceil_div(problem->k.shape[2], DYN_SEGMENT) * DYN_SEGMENT_WORDS;
}

struct dyn_recorder {
    dynattn_pattern shape;
    int64_t tiles;
    struct dyn_key_list {
        int64_t count;
        int32_t *keys;
    } * lists;
    atomic_bool out_of_memory;
};

dynattn_status dyn_recorder_open(dyn_recorder *recorder, const dyn_call *call);

/* Notes a tile's keys, less those that none of its rows sees. It may clear bits of `bitmap`. */
void dyn_record(dyn_worker *worker, const dyn_unit *tile, uint64_t *bitmap);

/* Frees the recorder, and builds the pattern if `status` is DYNATTN_OK. */
dynattn_status dyn_recorder_close(dyn_recorder *recorder, const dyn_call *call,
                                  dynattn_status status, dynattn_pattern *pattern);

#endif
