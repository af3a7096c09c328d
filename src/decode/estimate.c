/* Estimates every row's weight for every key, from the keys' codes. */
#include "core/sampler.h"
#include "decode/group.h"
#include "head/visibility.h"

/* Derived: a key's largest channel lies about 2.7 deviations out, and 8 steps of its code. */
#define USUAL_SCALE (2.7F / 8)

/* The segment in hand. */
typedef struct estimating {
    int index;
    int64_t first_key;
    const dyn_segment *segment; /* NULL if it was never packed */
    dyn_segment_arrays arrays;
    int scored; /* keys in the worker's sample, whose exact scores are in its `scores` */
    _Alignas(64) float scales[DYN_SEGMENT];
    uint32_t boosts[DYN_SEGMENT];
    float scores[DYN_SEGMENT]; /* one row's */
} estimating;

/* The segment that this worker will most likely read after `index`, or NULL. */
static const dyn_segment *following_segment(const dyn_step_worker *w, int index) {
    const dyn_group *g = &w->group;
    if (index + 1 < g->item->segments)
        return dyn_segment_of(g, index + 1);
    if (g->kv_index + 1 < w->step->job.problem.k.shape[1])
        return dyn_segment_in(g->item->sequence, dyn_slot_of(g->item, 0), g->kv_index + 1);
    return NULL;
}

/* Completes row r's scores with the exact ones and the modifiers, and stores them as weights. */
static void store_weights(dyn_step_worker *w, estimating *e, int r, float allowance) {
    const dyn_group *g = &w->group;
    const dyn_step_row *row = &w->rows[r];
    float *scores = e->scores;
    for (int j = 0; j < e->scored; j++)
        scores[w->sample.keys[j] - e->first_key] = w->scores[r * DYN_SCORE_STRIDE + j];
    int64_t end = dyn_min(e->first_key + DYN_SEGMENT, row->head->keys);
    dyn_modify_span(row->head, row->row, (dyn_range){e->first_key, end}, scores);
    for (int64_t key = end - e->first_key; key < DYN_SEGMENT; key++)
        scores[key] = -INFINITY;
    int64_t at = (int64_t)e->index * g->rows + r;
    g->estimates[at] = (dyn_row_estimate){
        w->kernels->encode_weights(scores, e->boosts, g->weights + at * DYN_WEIGHT_WORDS),
        allowance};
}

static void estimate_from_codes(dyn_step_worker *w, estimating *e) {
    /* The allowance is the lower of a multiple of the variance and a multiple of its root. */
    const float per_variance = dyn_estimate_allowance(0x1p-20F) * 0x1p20F;
    const float per_deviation = dyn_estimate_allowance(0x1p20F) * 0x1p-10F;
    const dyn_group *g = &w->group;
    /* The following segment is prefetched at an even rate, over all the rows' products. */
    const int64_t lines = DYN_SEGMENT / 2 * w->key_size / 64;
    const dyn_segment *following = following_segment(w, e->index);
    uintptr_t ahead = (uintptr_t)(following ? following : e->segment);
    int64_t bytes = (int64_t)dyn_segment_size(&g->item->sequence->shape);
    int rate = (int)dyn_min(bytes / (lines * dyn_ceil_div(g->rows, DYN_QUERY_ROWS)), 64);
    for (int first = 0; first < g->rows; first += DYN_QUERY_ROWS) {
        int rows = (int)dyn_min(DYN_QUERY_ROWS, g->rows - first);
        dyn_rounded_query queries[DYN_QUERY_ROWS];
        for (int r = 0; r < rows; r++)
            queries[r] = w->kernels->round_query(w->queries + (first + r) * w->key_size,
                                                 e->arrays.mean, e->arrays.deviations, w->key_size,
                                                 w->rounded + r * w->key_size);
        w->kernels->code_products(w->rounded, rows, w->key_size, e->arrays.codes, ahead, rate,
                                  w->products);
        ahead += (uintptr_t)(rate * lines);
        for (int r = 0; r < rows; r++) {
            float variance = queries[r].variance;
            w->kernels->estimate(w->products + r * DYN_SEGMENT, e->scales, &queries[r],
                                 per_variance * variance, per_deviation * sqrtf(variance),
                                 e->scores);
            float usual = per_variance * variance * USUAL_SCALE * USUAL_SCALE;
            store_weights(w, e, first + r, usual);
        }
    }
}

static void skip_segment(const dyn_group *g, int index) {
    int64_t at = (int64_t)index * g->rows;
    memset(g->weights + at * DYN_WEIGHT_WORDS, 0,
           sizeof *g->weights * DYN_WEIGHT_WORDS * (size_t)g->rows);
    for (int r = 0; r < g->rows; r++)
        g->estimates[at + r] = (dyn_row_estimate){.weights = {.top = -INFINITY}};
}

static void estimate_segment(dyn_step_worker *w, int index) {
    const dyn_group *g = &w->group;
    const dyn_segment_shape *shape = &g->item->sequence->shape;
    dyn_segment_keys *keys = &g->keys[index];
    if (dyn_group_sees(w, index, keys->seen) == 0) {
        skip_segment(g, index);
        return;
    }
    estimating e;
    e.index = index;
    e.first_key = dyn_first_key(g->item, index);
    e.segment = dyn_segment_of(g, index);
    const uint64_t *packed = dyn_slot_of(g->item, index)->packed;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        keys->certain[word] =
            keys->seen[word] & (~packed[word] | (e.segment ? e.segment->outliers[word] : 0));
    e.scored = dyn_list_keys(keys->certain, e.first_key, w->sample.keys);
    dyn_score_keys(w, w->sample.keys, e.scored);
    if (e.segment) {
        e.arrays = dyn_arrays_of(e.segment, shape);
        w->kernels->unpack_keys(e.segment->scales, e.segment->ratios, e.scales, e.boosts);
        estimate_from_codes(w, &e);
        return;
    }
    memset(e.boosts, 0, sizeof e.boosts);
    for (int r = 0; r < g->rows; r++) {
        memset(e.scores, 0, sizeof e.scores); /* for the hidden keys, which must be numbers */
        store_weights(w, &e, r, 0);
    }
}

void dyn_estimate_split(dyn_step_worker *w, int split) {
    dyn_range segments = dyn_split_segments(w->group.item, split);
    for (int64_t index = segments.begin; index < segments.end; index++)
        estimate_segment(w, (int)index);
    dyn_lap(&w->watch, DYN_PREDICT);
}
