/* Selectors cut a unit into tiles and yield the keys of each. They never execute. */
#pragma once

#include "core/sampler.h"
#include "predict/predictor.h"
#include "schedule/queue.h"

typedef struct dyn_method dyn_method;

/* The caller's options, checked, with every default filled in. */
typedef struct dyn_settings {
    const dyn_method *method;
    dyn_prediction prediction;
    int tile_rows, m, n, top_k, near_keys, global_tokens;
    double density;
    float threshold, tolerance;
    bool is_default; /* the tolerance was not given, and so depends on whether the call is causal */
    bool samples;    /* tolerance decides, and not threshold */
    int level_count;
    float thresholds[DYNATTN_MAX_LEVELS];
    int levels[DYNATTN_MAX_LEVELS];
    const float *head_factors;
    bool may_fall_back;
    const void *argument; /* of a selector that serves no method */
} dyn_settings;

/* How a call is to run. Only its shapes and settings decide. */
typedef struct dyn_plan {
    int unit_rows, tallest_tile;
    bool predicts;
    unsigned packs;        /* the forms of dyn_packed_head that it needs, beside its predictor's */
    const char *why_dense; /* NULL unless every key is bound to be kept; may be "" */
    int tracks; /* tiles of a unit that may run by turns, each with its own scratch; 0 means 1 */
    bool unit_may_shrink; /* to fewer tracks, of one tile each, without changing a result */
} dyn_plan;

/* One worker's selection. */
typedef struct dyn_selection {
    const dyn_job *job;
    const dyn_settings *settings;
    const dyn_plan *plan;
    dyn_estimator estimator;
    void *scratch;
    uint64_t *seen; /* scratch of a bit for each key */
    dyn_rows unit;
    int attempt; /* how often the tile in hand has been rejected */
} dyn_selection;

/* What the keys of a tile that have run so far add up to, by row. */
typedef struct dyn_references {
    const dyn_row_sums *sums;
    /* For a sampled tile: |o|^2, and |o - the values' centre|^2, where o is the output so far. */
    const float *output_squares, *offset_squares;
    dyn_query_rounding rounding;
    int waiting;    /* keys that were yielded and have not run yet */
    int64_t blocks; /* that have run */
} dyn_references;

/* Whether an output of this squared length can have a relative error: it is finite, and far above
 * DYN_LEAST_STEP. Any other row must be exact. */
static inline bool dyn_is_measurable(float output_squared) {
    return (output_squared > 1e-20F) & (output_squared < 1e30F);
}

/* Each row's expected squared error so far, relative to its output. */
static inline void dyn_find_relative_variances(const dyn_references *references, int rows,
                                               float *restrict variances) {
    const dyn_row_sums s = *references->sums;
    const float *outputs = references->output_squares, *offsets = references->offset_squares;
    for (int r = 0; r < rows; r++) {
        float variance = s.key_variances[r] +
                         s.row_variances[r] * dyn_row_distance_squared(offsets[r], outputs[r]);
        float relative = dyn_relative_variance(variance, s.sums[r] * s.sums[r] * outputs[r]);
        relative = dyn_is_measurable(outputs[r]) ? relative : INFINITY;
        variances[r] = s.row_variances[r] == 0 ? 0 : relative;
    }
}

typedef struct dyn_selector {
    dyn_plan (*plan)(const dyn_job *job, const dyn_settings *settings);
    /* Optional: gives a worker's scratch. Runs once to measure and once for each worker. */
    void *(*reserve)(const dyn_selection *selection, dyn_arena *arena);
    /* Fills in tile `index` of the unit, which starts clear, or returns false past the last. */
    bool (*begin)(dyn_selection *selection, int index, dyn_tile *tile);
    /* For an adaptive tile: gives it further keys, or returns false. */
    bool (*next)(dyn_selection *selection, const dyn_references *references, dyn_tile *tile);
    /* Optional, once all of an adaptive tile's keys have run. If it returns false, the tile begins
     * again. */
    bool (*accepts)(dyn_selection *selection, const dyn_references *references);
    bool keeps_all;
} dyn_selector;

/* The second runs the dynattn_pattern in settings.argument. The third yields nothing, and writes
 * the estimates to the dynattn_tensor there. */
extern const dyn_selector dyn_dense_selector, dyn_pattern_selector, dyn_estimates_selector;
/* What "tile" runs when it is given a threshold. */
extern const dyn_selector dyn_threshold_selector;

/* Fitted: a sample makes up for a rougher estimate, which is quicker. The estimate may leave out a
 * variance of this many tolerances, up to the most. */
#define DYN_LEFT_OUT_RATE 4.0F
#define DYN_MOST_LEFT_OUT 0.3F

/* Rows that share each block of keys in dense attention. */
enum { DYN_DENSE_ROWS = 128 };

/* Completes the settings, once the job has its outline. */
static inline void dyn_settle(const dyn_job *job, dyn_settings *settings) {
    if (settings->is_default && !job->problem.causal && !job->outline.causal)
        settings->tolerance = DYN_ENCODER_TOLERANCE;
    if (settings->samples)
        settings->prediction.left_out =
            fminf(DYN_LEFT_OUT_RATE * settings->tolerance, DYN_MOST_LEFT_OUT);
}

static inline float dyn_head_factor(const dyn_settings *settings, const dyn_head *head) {
    return settings->head_factors ? settings->head_factors[head->index] : 1;
}

/* As many whole tiles as fit in `rows` rows, and at least one. */
static inline int dyn_whole_tiles(int rows, int tile_rows) {
    return (int)dyn_max(rows / tile_rows, 1) * tile_rows;
}

/* For a selector that predicts nothing. */
static inline dyn_plan dyn_plain_plan(const dyn_job *job, const dyn_settings *settings) {
    (void)job;
    int rows = settings->tile_rows;
    return (dyn_plan){.unit_rows = dyn_whole_tiles(DYN_PANEL, rows), .tallest_tile = rows};
}

/* Makes `tile` number `index` of the unit's tiles of `rows` rows, with every key in its reach. */
static inline bool dyn_nth_tile(const dyn_rows *unit, int index, int rows, dyn_tile *tile) {
    tile->rows = dyn_part_of(unit, index * rows, rows);
    tile->keys.range = dyn_reach(unit->head, tile->rows.first_row, tile->rows.rows);
    return tile->rows.rows > 0;
}
