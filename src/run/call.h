/* A call: a selector and a sink, run over every unit of a job. */
#pragma once

#include "run/parts.h"
#include "select/selector.h"
#include "sink/sink.h"

typedef struct dyn_call {
    dyn_job job;
    dyn_settings settings;
    const dyn_selector *selector;
    const dyn_sink *sink;
    void *target;
    /* If not 0, each key head's units are dealt into this many chains, and a chain runs in order on
     * one thread. They run in waves of `chains_at_once`. */
    int64_t chains, chains_at_once;
    dyn_parts parts;
    const char *note;
} dyn_call;

#define DYN_TALLY_ONE 0x1p26F

/* What one tile needs while it runs. */
typedef struct dyn_track {
    dyn_selection selection;
    dyn_receiver receiver;
    dyn_tile tile;
    dyn_queue queue;
    bool running;
} dyn_track;

typedef struct dyn_worker {
    dyn_rows unit;
    dyn_range part;
    dyn_track *tracks;
    int track_count;
    dyn_stopwatch watch;
    int64_t *counts; /* [head][visible, kept] */
    int64_t rows, dropped,
        variance; /* sums over rows; the last two in units of 1 / DYN_TALLY_ONE */
} dyn_worker;

/* Runs the worker's unit. Tiles on different tracks take turns, and so meet each segment while it
 * is still in the processor's cache. */
void dyn_run_tiles(const dyn_call *call, dyn_worker *worker);

/* `stats` may be NULL. Everything that can fail happens before any output is written. */
dynattn_status dyn_run(dyn_call *call, dynattn_stats *stats);
