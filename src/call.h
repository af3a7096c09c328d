/* What the stages share during one call. */
#ifndef DYN_CALL_H
#define DYN_CALL_H

#include "core/parallel.h"
#include "execute/softmax.h"

typedef struct dyn_backward dyn_backward;
typedef struct dyn_call dyn_call;
typedef struct dyn_worker dyn_worker;
typedef struct dyn_method dyn_method;
typedef struct dyn_predictor dyn_predictor;
typedef struct dyn_recorder dyn_recorder;

/* The caller's options, checked, with every default filled in. */
typedef struct dyn_settings {
    const dyn_method *method;
    const dyn_predictor *predictor; /* NULL if the method predicts nothing */
    int query_pruning, bits;
    const dynattn_tensor *learned_q, *learned_k;
    int tile_rows, m, n, top_k, near_keys, global_tokens;
    double density;
    float threshold;
    int level_count;
    float thresholds[DYNATTN_MAX_LEVELS];
    int levels[DYNATTN_MAX_LEVELS];
    const float *head_factors;
    bool never_dense;
    dynattn_cache *cache;
} dyn_settings;

/* A unit is a thread's share of work: whole tiles of one head. */
typedef struct dyn_unit {
    const dyn_head *head;
    int64_t first_row;
    int rows;
} dyn_unit;

/* A way to run units. */
typedef struct dyn_driver {
    /* Sets call->unit_rows and call->softmax_rows, and prepares the predictor if it is needed. */
    dynattn_status (*prepare)(dyn_call *call);
    /* Optional: takes a worker's buffers. Runs once to measure and once for each worker. */
    void (*reserve)(dyn_worker *worker, dyn_arena *arena);
    void (*run)(dyn_worker *worker, const dyn_unit *unit);
} dyn_driver;

struct dyn_call {
    const dynattn_problem *problem;
    dyn_settings settings;
    dyn_kernels kernels;
    dynattn_hooks hooks;
    const dyn_driver *driver;
    int workers;

    /* Each is NULL unless the entry point has it. */
    const dynattn_tensor *output, *estimates; /* written */
    const dynattn_tensor *given_estimates;
    const dynattn_pattern *pattern;
    dyn_recorder *recorder;
    dyn_backward *backward; /* takes the keys that would be recorded */

    bool counts, times; /* what the caller's statistics need */
    int unit_rows, softmax_rows;
    void *prepared; /* the predictor's packed keys, or NULL if no unit will predict */
    size_t prepared_bytes;
    const char *note;
};

typedef enum dyn_stage { DYN_PACK, DYN_PREDICT, DYN_SELECT, DYN_EXECUTE, DYN_STAGES } dyn_stage;

struct dyn_worker {
    dyn_call *call;
    dyn_softmax softmax;
    void *predictor_scratch, *driver_scratch, *backward_scratch;
    int64_t chain;       /* of the backward pass, which the unit in hand belongs to */
    uint64_t *kept_keys; /* a bitmap for dyn_record(), when recording */
    int64_t *head_visible, *head_kept;
    double clock, seconds[DYN_STAGES];
};

/* Charges the time since the last lap to `stage`. */
static inline void dyn_lap(dyn_worker *worker, dyn_stage stage) {
    if (!worker->call->times)
        return;
    double now = dyn_now();
    worker->seconds[stage] += now - worker->clock;
    worker->clock = now;
}

static inline dyn_head dyn_call_head(const dyn_call *call, int64_t item, int64_t index) {
    return dyn_head_of(call->problem, &call->kernels, call->output != NULL, item, index);
}

static inline float dyn_head_factor(const dyn_settings *settings, const dyn_head *head) {
    return settings->head_factors ? settings->head_factors[head->index] : 1;
}

/* The tile of `unit` that starts at its row `first`. */
static inline dyn_unit dyn_tile_of(const dyn_unit *unit, int first, int tile_rows) {
    return (dyn_unit){unit->head, unit->first_row + first,
                      (int)dyn_min(tile_rows, unit->rows - first)};
}

/* As many whole tiles as fit in `rows` rows, and at least one. */
static inline int dyn_whole_tiles(int rows, int tile_rows) {
    return (int)dyn_max(rows / tile_rows, 1) * tile_rows;
}

/* Ends the worker's softmax, writing its rows if the call has an output. */
static inline void dyn_finish_tile(dyn_worker *worker) {
    const dyn_head *head = worker->softmax.head;
    if (worker->call->output) {
        dyn_matrix output =
            dyn_matrix_of(worker->call->output, head->item, head->index, head->query_begin, 0);
        dyn_softmax_finish(&worker->softmax, &output);
    }
    dyn_lap(worker, DYN_EXECUTE);
}

#endif
