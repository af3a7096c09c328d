/* A group of rows that share their keys, and the worker that runs its tasks. Private to this
 * folder. */
#pragma once

#include "decode/step.h"

enum {
    DYN_CHUNK = 256, /* keys in one step of online softmax */
    /* Scores of one row. An odd number of cache lines spreads the rows over the cache's sets. */
    DYN_SCORE_STRIDE = DYN_SEGMENT + DYN_STEP_LANES,
    DYN_SAMPLED_ATTEMPTS = 2 /* a group that fails its check this often runs exactly */
};

/* Fitted by benchmarks/fit_steps.py: the share of its tolerance that a step plans for. In prefill
 * most rows err far less than they may, since a tile keeps keys for its most demanding row. A
 * step's few rows do not, and this makes a tolerance cost a model about as much in both. */
#define DYN_STEP_SHARE 0.45F

/* Fitted: how much too high the stored weights are on average, from their coarse exponential and
 * from the values' distances. */
#define DYN_USUAL_BOOST 1.1F

/* Sums of errors are in fixed point, so that they do not depend on which thread added which. */
#define DYN_STEP_TALLY_ONE 0x1p26F

/* What estimating leaves for one segment, beside the weights. */
typedef struct dyn_segment_keys {
    uint64_t seen[DYN_SEGMENT_WORDS];    /* by some row of the group */
    uint64_t certain[DYN_SEGMENT_WORDS]; /* of those, the ones that the summary does not describe */
} dyn_segment_keys;

typedef struct dyn_row_estimate {
    dyn_weight_summary weights;
    float allowance; /* by which a usual key's score was raised */
} dyn_row_estimate;

/* What thresholding leaves for one row, beside its factors and its centre. */
typedef struct dyn_row_plan {
    float reference; /* its highest estimated score */
    /* The pilot's norm of its numerator, in units of exp(reference); or 0 if it samples nothing. */
    float norm;
    float threshold;       /* as a share of that norm */
    float centre_variance; /* of the segments' centres, about the row's */
} dyn_row_plan;

/* One row's softmax over some keys. The sums are relative to exp(maximum), as its output is. */
typedef struct dyn_partial {
    float maximum;
    dyn_sample_sums sums;
    int32_t kept;
} dyn_partial;

typedef struct dyn_progress {
    atomic_int rows_left, splits_left;
    int attempts;
    bool is_done;
} dyn_progress;

/* Segments count from the item's first. Row r is row (first_row + r) % item->rows of the key head's
 * query head (first_row + r) / item->rows. */
typedef struct dyn_group {
    const dyn_step_item *item;
    int64_t number, kv_index, first_row;
    int rows;

    dyn_progress *progress;
    dyn_partial *partials; /* [split][row] */
    float *outputs;        /* [split][row][value size] */
    /* Unless the item is exact: */
    dyn_segment_keys *keys;      /* [segment] */
    dyn_row_estimate *estimates; /* [segment][row] */
    uint32_t *weights;           /* [segment][row][DYN_WEIGHT_WORDS] */
    dyn_row_plan *plans;         /* [row] */
    float *unit_factors;         /* [row][segment]: the factors for a threshold of 1 */
    float *factors; /* [segment][row]: times a weight, the probability that the row asks for */
    float *centres; /* [row][value size]: the mean of the segments', by their light keys' weight */
} dyn_group;

/* Keys to attend to, in ascending order. Each array has DYN_STEP_LANES entries to spare. */
typedef struct dyn_sample {
    int32_t *keys;
    float *inverses, *complements, *distances; /* 1 / p, 1 - p and |value - centre|^2 */
    int count;
    bool is_exact; /* every p is 1, and only `keys` is filled in */
} dyn_sample;

typedef struct dyn_step_row {
    const dyn_head *head; /* its own, or another of the group that sees the keys as it does */
    int64_t head_index, row;
} dyn_step_row;

typedef struct dyn_step_worker {
    dyn_step *step;
    const dyn_step_kernels *kernels;
    int key_size, value_size; /* padded */

    dyn_group group; /* in hand */
    dyn_step_row rows[DYN_GROUP_ROWS];
    dyn_head *heads;
    int head_count;
    float *queries; /* [row][key size], scaled */

    dyn_sample sample;
    float *scores;     /* [row][DYN_SCORE_STRIDE] */
    float *copies;     /* of a block of keys or values that cannot be read in place */
    float *zeros;      /* a value, in any format */
    float *output;     /* room for two rows */
    float *by_segment; /* three numbers for each, and two more */
    int8_t *rounded;   /* [DYN_QUERY_ROWS][key size] */
    int32_t *products; /* [DYN_QUERY_ROWS][DYN_SEGMENT] */
    float *packing;
    char *fused_memory;

    dyn_stopwatch watch;
    int64_t *counts; /* [head][visible, kept] */
    int64_t tallied_rows, dropped, variance;
} dyn_step_worker;

/* ---- group.c ---- */

/* Divides the memory of a group of `rows` rows. */
void dyn_lay_out_group(const dyn_job *job, const dyn_step_item *item, int rows, dyn_group *group,
                       dyn_arena *arena);
dyn_step_worker *dyn_lay_out_step_worker(dyn_step *step, dyn_arena *arena);
dyn_step_worker *dyn_step_worker_at(dyn_step *step, int index);

/* Makes this the worker's group, and loads its queries, unless it is so already. */
void dyn_take_up_group(dyn_step_worker *w, const dyn_step_item *item, int64_t number);

/* The keys of a segment that some row of the group sees, and how many they are. */
int dyn_group_sees(const dyn_step_worker *w, int segment, uint64_t seen[DYN_SEGMENT_WORDS]);

/* The last item whose tasks of this phase start at or before `task`. */
static inline dyn_step_item *dyn_item_of(const dyn_step *step, dyn_phase phase, int64_t task) {
    int64_t low = 0, high = step->count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(step->items[middle].first_task[phase] <= task ? &low : &high) = middle;
    }
    return &step->items[low];
}

static inline dyn_range dyn_split_segments(const dyn_step_item *item, int split) {
    int64_t first = (int64_t)split * item->split_segments;
    return (dyn_range){first, dyn_min(first + item->split_segments, item->segments)};
}

static inline int64_t dyn_first_key(const dyn_step_item *item, int64_t segment) {
    return (item->first_segment + segment) * DYN_SEGMENT;
}

static inline dyn_slot *dyn_slot_of(const dyn_step_item *item, int64_t segment) {
    return &item->sequence->slots[item->first_segment + segment];
}

/* NULL if it was never packed. */
static inline const dyn_segment *dyn_segment_of(const dyn_group *g, int64_t segment) {
    return dyn_segment_in(g->item->sequence, dyn_slot_of(g->item, segment), g->kv_index);
}

/* A key head's groups share their variates, and so tend to draw the same keys. */
static inline uint32_t dyn_group_seed(const dyn_group *g) {
    return dyn_scramble(g->item->seed + (uint32_t)g->kv_index);
}

static inline float dyn_row_tolerance(const dyn_step_worker *w, int r) {
    const dyn_step_settings *s = &w->step->settings;
    return s->tolerance * (s->head_factors ? s->head_factors[w->rows[r].head_index] : 1);
}

static inline float dyn_planned_tolerance(const dyn_step_worker *w, int r) {
    return DYN_STEP_SHARE * dyn_row_tolerance(w, r);
}

static inline float dyn_row_sink(const dyn_step_worker *w, int r) {
    const float *sinks = w->step->job.problem.sinks;
    return sinks ? sinks[w->rows[r].head_index] : -INFINITY;
}

/* Lists the keys of a segment whose bits are set, and returns how many they are. */
static inline int dyn_list_keys(const uint64_t *bits, int64_t first_key, int32_t *keys) {
    int count = 0;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++, first_key += 64) {
        if (bits[word] != ~UINT64_C(0)) {
            count += (int)dyn_list_bits(bits + word, 1, first_key, keys + count);
            continue;
        }
        for (int j = 0; j < 64; j++)
            keys[count + j] = (int32_t)first_key + j;
        count += 64;
    }
    return count;
}

/* The sums when every weight is multiplied by `scale`. */
static inline dyn_sample_sums dyn_scaled_sums(dyn_sample_sums sums, float scale) {
    return (dyn_sample_sums){sums.weight * scale, sums.dropped * scale,
                             sums.squares * scale * scale, sums.distances * scale * scale};
}

static inline void dyn_add_sums(dyn_sample_sums *sums, dyn_sample_sums more) {
    sums->weight += more.weight;
    sums->dropped += more.dropped;
    sums->squares += more.squares;
    sums->distances += more.distances;
}

/* ---- update.c ---- */

/* Packs the keys that the steps' sequences lack, where that pays, and sets each item's seed. */
dynattn_status dyn_update_sequences(dyn_step *step);

/* ---- The phases: estimate.c, pilot.c, threshold.c and draw.c ---- */

void dyn_estimate_split(dyn_step_worker *w, int split);
void dyn_run_pilot(dyn_step_worker *w, int r);
void dyn_set_thresholds(dyn_step_worker *w);
void dyn_attend_split(dyn_step_worker *w, int split);

/* Makes the factors follow the rows' thresholds. */
void dyn_set_factors(const dyn_group *g);

/* Adds a packed segment's `drawn` keys to the sample. Their inclusion probabilities are those
 * given, times the segment's own `chance` of being drawn from. */
void dyn_add_drawn_keys(dyn_step_worker *w, int index, const uint64_t *drawn,
                        const int32_t *probabilities, float chance);

/* ---- exact.c ---- */

/* Writes every row's scale * q.k to w->scores, for at most DYN_SEGMENT listed keys. */
void dyn_score_keys(dyn_step_worker *w, const int32_t *keys, int count);

/* Exact attention of `rows` rows, from `first_row` on, over w->sample. */
void dyn_attend_sample(dyn_step_worker *w, int first_row, int rows, dyn_partial *partials,
                       float *outputs);

/* ---- merge.c ---- */

/* Merges the group's splits and writes its rows. If some row's error may pass the tolerance, it
 * lowers that row's threshold instead and returns false: every split must then attend again. */
bool dyn_finish_group(dyn_step_worker *w);
