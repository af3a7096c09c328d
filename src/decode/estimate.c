/* The first phase: every row's weight for every key, estimated from the keys' codes, or computed
 * from the keys themselves where those have to be read anyway. */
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
    const int32_t *scored; /* the keys whose exact scores are in the worker's `scores` */
    int scored_count;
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

/* Scores the keys in `bits` exactly, and with `checks` finds their checksums too. */
static void score_exactly(dyn_step_worker *w, estimating *e, const uint64_t *bits, bool checks) {
    int32_t *keys = w->sample.keys;
    int count = dyn_list_keys(bits, e->first_key, keys);
    int following = 0;
    if (checks && count > 0) {
        int64_t next = e->first_key + DYN_SEGMENT;
        following = (int)dyn_clamp(w->group.item->keys.end - next, 0, DYN_STEP_BLOCK);
        for (int j = 0; j < following; j++)
            keys[count + j] = (int32_t)next + j;
    }
    dyn_score_keys(w, 0, w->group.rows + checks, keys, count, following);
    e->scored = keys;
    e->scored_count = count;
}

/* Makes certain each key that is not what was packed. The next step may pack it again. */
static void find_changed_keys(dyn_step_worker *w, const estimating *e, uint64_t *certain) {
    const float *found = w->scores + w->group.rows * DYN_SCORE_STRIDE;
    const float *packed = e->arrays.checksums;
    if (e->scored_count == DYN_SEGMENT &&
        memcmp((const void *)found, (const void *)packed, sizeof(float) * DYN_SEGMENT) == 0)
        return;
    int changed = 0;
    for (int j = 0; j < e->scored_count; j++) {
        int64_t key = e->scored[j] - e->first_key;
        if (found[j] != packed[key] && !dyn_test_bit(certain, key)) {
            dyn_set_bit(certain, key);
            changed++;
        }
    }
    if (changed == 0)
        return;
    if (w->group.first_row == 0)
        atomic_fetch_add(&dyn_slot_of(w->group.item, e->index)->changed, changed);
    atomic_store(&w->group.item->sequence->found_changes, true);
    atomic_store(&w->step->found_changes, true);
}

/* Completes row r's scores with the exact ones and the modifiers, and stores them as weights. */
static void store_weights(dyn_step_worker *w, estimating *e, int r, float allowance) {
    const dyn_group *g = &w->group;
    const dyn_step_row *row = &w->rows[r];
    float *exact = w->scores + r * DYN_SCORE_STRIDE;
    float *scores = e->scored_count == DYN_SEGMENT ? exact : e->scores;
    for (int j = 0; scores != exact && j < e->scored_count; j++)
        scores[e->scored[j] - e->first_key] = exact[j];
    int64_t end = dyn_min(e->first_key + DYN_SEGMENT, row->head->keys);
    dyn_modify_span(row->head, row->row, (dyn_range){e->first_key, end}, scores);
    for (int64_t key = end - e->first_key; key < DYN_SEGMENT; key++)
        scores[key] = -INFINITY;
    int64_t at = (int64_t)e->index * g->rows + r;
    g->estimates[at] = (dyn_row_estimate){
        w->kernels->encode_weights(scores, e->boosts, g->weights + at * DYN_WEIGHT_WORDS),
        allowance};
}

static void estimate_from_codes(dyn_step_worker *w, estimating *e, const dyn_segment *following) {
    /* The allowance is the lower of a multiple of the variance and a multiple of its root. */
    const float per_variance = dyn_estimate_allowance(0x1p-20F) * 0x1p20F;
    const float per_deviation = dyn_estimate_allowance(0x1p20F) * 0x1p-10F;
    const dyn_group *g = &w->group;
    const uint8_t *codes = e->arrays.codes;
    const uint8_t *ahead =
        following ? dyn_arrays_of(following, &g->item->sequence->shape).codes : codes;
    for (int first = 0; first < g->rows; first += DYN_QUERY_ROWS) {
        int rows = (int)dyn_min(DYN_QUERY_ROWS, g->rows - first);
        dyn_rounded_query queries[DYN_QUERY_ROWS];
        for (int r = 0; r < rows; r++)
            queries[r] = w->kernels->round_query(w->queries + (first + r) * w->key_size,
                                                 e->arrays.mean, e->arrays.deviations, w->key_size,
                                                 w->rounded + r * w->key_size);
        w->kernels->code_products(w->rounded, rows, w->key_size, codes, first ? codes : ahead,
                                  w->products);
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
    const dyn_segment *following = following_segment(w, index);
    if (following)
        dyn_prefetch((uintptr_t)following, (int64_t)dyn_segment_size_before_codes(shape));
    estimating e;
    e.index = index;
    e.first_key = dyn_first_key(g->item, index);
    e.segment = dyn_segment_of(g, index);
    const uint64_t *packed = dyn_slot_of(g->item, index)->packed;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        keys->certain[word] =
            keys->seen[word] & (~packed[word] | (e.segment ? e.segment->outliers[word] : 0));
    if (e.segment) {
        e.arrays = dyn_arrays_of(e.segment, shape);
        w->kernels->unpack_keys(e.segment->scales, e.segment->ratios, e.scales, e.boosts);
    } else {
        memset(e.boosts, 0, sizeof e.boosts);
    }
    if (e.segment && shape->has_codes) {
        score_exactly(w, &e, keys->certain, false);
        estimate_from_codes(w, &e, following);
        return;
    }
    score_exactly(w, &e, keys->seen, e.segment != NULL);
    if (e.segment)
        find_changed_keys(w, &e, keys->certain);
    for (int r = 0; r < g->rows; r++) {
        if (e.scored_count < DYN_SEGMENT) /* the others are hidden, but must be numbers */
            memset(e.scores, 0, sizeof e.scores);
        store_weights(w, &e, r, 0);
    }
}

void dyn_estimate_split(dyn_step_worker *w, int split) {
    dyn_range segments = dyn_split_segments(w->group.item, split);
    for (int64_t index = segments.begin; index < segments.end; index++)
        estimate_segment(w, (int)index);
    dyn_lap(&w->watch, DYN_PREDICT);
}
