/* What tells one accelerator from another. Every design runs on the pipeline of pipeline.c; its
 * model says how long each unit takes over each piece of work, and counts the events.
 *
 * To add a design, write a `model` (sanger.c is the shortest), and give it a kind, a preset and
 * keys in design.c, an entry in run.c, and a rule in python/dynattn/sim/_design.py. */
#ifndef DYNATTN_SIM_MODEL_H
#define DYNATTN_SIM_MODEL_H

#include "hardware.h"
#include "report.h"
#include "window.h"

enum { ACCUMULATOR_BITS = 31 };

typedef struct context {
    const dynattn_sim_design *design;
    workload work;
    layout buffer;
    dynattn_sim_report *report;
} context;

/* A band is the rows that the predictor holds at once. */
typedef struct band_timing {
    int64_t load;                   /* cycles before the first key enters */
    int64_t keys;                   /* that enter, with any padding; at least 1 */
    int64_t step_keys, step_cycles; /* so many enter every so many cycles */
    int64_t drain;                  /* cycles after the last, before the next band may start */
    int64_t select;                 /* cycles from there until the band can be scheduled */
} band_timing;

/* One load of an execution array. */
typedef struct block {
    int64_t prepare, cycles; /* in the scheduler, and in the array; at least 1 */
} block;

/* The blocks of one job. */
typedef struct plan {
    block *blocks;
    int64_t count, capacity;
    int64_t lead, tail; /* the scheduler's cycles before it starts on them, and after the last */
    bool out_of_memory;
} plan;

typedef struct model {
    /* NULL for a design that does not predict. */
    band_timing (*time_band)(const context *run, int64_t rows, int64_t keys);
    dynattn_status (*plan_window)(const context *run, const window *rows, plan *out);
    wiring (*wire)(const context *run);
    /* Optional: adds the counters that only this design has. */
    void (*describe)(const context *run);
} model;

extern const model dynax_model, sanger_model, salo_model, dsa_model, dense_model;

static inline int64_t row_bytes(const context *run) {
    return run->work.head_size * WORD_BITS / 8;
}

static inline int64_t buffer_keys(const context *run) {
    return run->buffer.strips * run->design->strip;
}

/* The bits of an index buffer that holds `group_bits` for each (row, strip) pair of two jobs. */
static inline double index_buffer_bits(const context *run, int64_t group_bits) {
    return 2 * (double)run->design->window_rows * (double)run->buffer.strips * (double)group_bits;
}

void plan_add(plan *out, block next);

/* Count moving `rows` into or out of a buffer: queries; keys or values; and the predictor's narrow
 * copies of queries or keys. */
void count_query_buffer(const context *run, int64_t rows);
void count_key_buffer(const context *run, int64_t rows);
void count_narrow_rows(const context *run, int64_t rows);

/* Counts `keys` reads of a key and its value from the buffer. */
void count_key_reads(const context *run, int64_t keys);

/* Counts `scores` taken through an array: both products and the exponent. */
void count_scores(const context *run, int64_t scores);

/* Counts adding `partials` partial outputs to the accumulators of `rows` queries. */
void count_merges(const context *run, int64_t partials, int64_t rows);

/* Counts writing `bits` of indices or estimates, and reading them back. */
void count_index_buffer(const context *run, int64_t bits);

static inline int64_t dense_estimate_bits(const context *run) {
    const int64_t depth = run->design->kind == DSA ? run->design->rank : run->work.head_size;
    return 2 * run->design->predict_bits + index_bits(depth);
}

/* A dense predictor whose PEs each build one estimate, over `depth` cycles. Counts its events. */
band_timing time_dense_band(const context *run, int64_t rows, int64_t keys, int64_t depth);

/* Plans the blocks of window_schedule(), each of `cycles`, for a scheduler that reads
 * pairs_per_cycle (query, strip) pairs a cycle. */
dynattn_status plan_scheduled(const context *run, const window *rows, int64_t cycles, plan *out);

static inline int64_t buffer_bank_bytes(const dynattn_sim_design *design) {
    return min64(design->bank_kib, design->buffer_kib) * 1024;
}

#endif
