/* Computes a host's attention nodes with dynattn_attention(). */
#pragma once

#include "sequences.h"
#include "settings.h"

/* Totals for the log. A call is one sequence's rows in one layer. */
typedef struct tally {
    int64_t calls, steps, summarised_steps;
    int64_t visible, kept; /* scores */
    double skipped_operations;
    double seconds, planning_seconds;
} tally;

/* What one of the host's contexts keeps. */
typedef struct engine {
    settings settings;
    workers workers;
    sequences known;
    struct plan *plans; /* one for each mask of the current graph */
    int64_t resumes;    /* after memory ran out, the first graph to keep summaries again */
    tally tally;
} engine;

/* False if memory ran out. */
bool open_engine(engine *e, const settings *set);
void close_engine(engine *e);

/* For the leader of the engine's team of `threads`. If memory runs out, it frees all summaries and
 * computes exact attention, which needs little. */
dynattn_status attend(engine *e, const attention *a, int threads);

/* After this, masks and the KV cache may change. */
void end_graph(engine *e);
