/* A call: a selector and a consumer, run over every unit of a job. */
#pragma once

#include "consume/consumer.h"
#include "select/selector.h"

typedef struct dyn_call {
    dyn_job job;
    dyn_settings settings;
    const dyn_selector *selector;
    const dyn_consumer *consumer;
    void *target;
    /* If not 0, each key head's units are dealt into this many chains, and a chain runs in order on
     * one thread. They run `chains_at_once` at a time. */
    int64_t chains, chains_at_once;
    const char *note;
} dyn_call;

/* Sums over rows are kept in fixed point, so that they do not depend on which thread ran which
 * tile. */
#define DYN_TALLY_ONE 0x1p26F

/* What one tile needs while it runs. */
typedef struct dyn_track {
    dyn_selection selection;
    dyn_receiver receiver;
    int index; /* of the tile in its unit */
    dyn_tile tile;
    dyn_queue exact, light;
    int64_t measured_blocks;
    bool running;
} dyn_track;

typedef struct dyn_worker {
    dyn_rows unit;
    dyn_track *tracks;
    int track_count;
    dyn_pack_scratch packing;
    dyn_stopwatch watch;
    int64_t *counts; /* [head][visible, kept] */
    int64_t rows;
    int64_t dropped, variance; /* sums over rows, in units of 1 / DYN_TALLY_ONE */
    bool is_inexact;           /* some key was sampled or rounded */
} dyn_worker;

/* Runs the worker's unit. Tiles on different tracks take turns, and so meet each segment while it
 * is still in the processor's cache. */
void dyn_run_tiles(const dyn_call *call, dyn_worker *worker);

/* `stats` may be NULL. Everything that can fail happens before any output is written. */
dynattn_status dyn_run(dyn_call *call, dynattn_stats *stats);
