/* The consumer that builds a pattern. */
#pragma once

#include "consume/consumer.h"

#include <stdatomic.h>

typedef struct dyn_recorder {
    dynattn_pattern pattern;
    int64_t tiles;
    struct dyn_key_list {
        int64_t count;
        int32_t *keys;
        float *multipliers; /* NULL, or in the same allocation */
    } * lists;
    atomic_bool out_of_memory;
} dyn_recorder;

/* Its target is an open recorder. */
extern const dyn_consumer dyn_record_consumer;

dynattn_status dyn_recorder_open(dyn_recorder *recorder, const dyn_job *job, int tile_rows);

/* Frees the lists, after building recorder->pattern from them if `status` is DYNATTN_OK. */
dynattn_status dyn_recorder_close(dyn_recorder *recorder, const dyn_job *job,
                                  dynattn_status status);
