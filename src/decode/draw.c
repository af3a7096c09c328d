/* Draws one sample of a KV split's keys for the whole group, and attends to it. A
 * key's inclusion probability is the highest that any row asks for. */
#include "decode/group.h"

#include <assert.h>

/* Fitted: beyond this share of a segment's keys, reading them all in order is as fast. */
#define FLAT_SHARE 0.8F

static void add_whole_segment(dyn_sample *sample, const uint64_t *seen, int64_t first_key) {
    int first = sample->count;
    sample->count += dyn_list_keys(seen, first_key, sample->keys + first);
    for (int j = first; !sample->is_exact && j < sample->count; j++) {
        sample->inverses[j] = 1;
        sample->complements[j] = sample->distances[j] = 0;
    }
}

void dyn_add_drawn_keys(dyn_step_worker *w, int index, const uint64_t *drawn,
                        const int32_t *probabilities, float chance) {
    dyn_sample *sample = &w->sample;
    const dyn_segment *segment = dyn_segment_of(&w->group, index);
    int64_t first_key = dyn_first_key(w->group.item, index);
    int first = sample->count;
    int end = sample->count += dyn_list_keys(drawn, first_key, sample->keys + first);
    float *restrict inverses = sample->inverses;
    float *restrict complements = sample->complements;
    float *restrict distances = sample->distances;
    for (int j = first; j < end; j++) {
        int64_t key = sample->keys[j] - first_key;
        inverses[j] = (float)probabilities[key];
        distances[j] = dyn_float_from_bits((uint32_t)segment->ratios[key] << 16);
    }
    float variance = segment->value_variance;
    for (int j = first; j < end; j++) {
        float probability = inverses[j] * (chance / DYN_CERTAIN);
        complements[j] = 1 - probability;
        inverses[j] = 1 / probability;
        distances[j] *= variance;
    }
}

static void draw_segment(dyn_step_worker *w, int index) {
    const dyn_group *g = &w->group;
    const dyn_segment_keys *keys = &g->keys[index];
    const dyn_segment *segment = dyn_segment_of(g, index);
    int64_t first_key = dyn_first_key(g->item, index);
    int seen = dyn_count_in(keys->seen, DYN_SEGMENT_WORDS);
    if (!segment || seen == 0) {
        add_whole_segment(&w->sample, keys->seen, first_key);
        return;
    }
    int32_t *probabilities = w->products;
    w->kernels->probabilities(g->weights + (int64_t)index * g->rows * DYN_WEIGHT_WORDS,
                              g->factors + (int64_t)index * g->rows, g->rows, probabilities);
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        for (uint64_t bits = keys->certain[word]; bits; bits &= bits - 1)
            probabilities[64 * word + dyn_lowest_bit(bits)] = DYN_CERTAIN;
    uint32_t seed =
        dyn_group_seed(g) + (uint32_t)first_key + (uint32_t)g->progress->attempts * DYN_STEP_LANES;
    uint64_t drawn[DYN_SEGMENT_WORDS];
    int expected = w->kernels->draw(probabilities, seed, drawn);
    if (w->step->settings.may_fall_back && (float)expected > FLAT_SHARE * (float)seen) {
        add_whole_segment(&w->sample, keys->seen, first_key);
        return;
    }
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        assert((keys->certain[word] & ~drawn[word]) == 0);
        drawn[word] &= keys->seen[word];
    }
    dyn_add_drawn_keys(w, index, drawn, probabilities, 1);
}

/* So that the first block is on its way while the later segments are drawn. Returns how many keys
 * have been asked for, those `done` included. */
static int prefetch_first_keys(const dyn_step_worker *w, int done) {
    for (; done < dyn_min(w->sample.count, DYN_STEP_BLOCK); done++)
        dyn_prefetch_row(&w->heads->k, w->sample.keys[done], w->heads->head_size);
    return done;
}

void dyn_attend_split(dyn_step_worker *w, int split) {
    const dyn_group *g = &w->group;
    dyn_range segments = dyn_split_segments(g->item, split);
    w->sample.count = 0;
    w->sample.is_exact = !g->item->sequence || g->progress->attempts >= DYN_SAMPLED_ATTEMPTS;
    int prefetched = 0;
    for (int index = (int)segments.begin; index < segments.end; index++) {
        if (w->sample.is_exact) {
            uint64_t seen[DYN_SEGMENT_WORDS];
            dyn_group_sees(w, index, seen);
            add_whole_segment(&w->sample, seen, dyn_first_key(g->item, index));
        } else {
            draw_segment(w, index);
            prefetched = prefetch_first_keys(w, prefetched);
        }
    }
    dyn_lap(&w->watch, DYN_SELECT);
    int64_t first = (int64_t)split * g->rows;
    dyn_attend_sample(w, 0, g->rows, g->partials + first, g->outputs + first * w->value_size);
    dyn_lap(&w->watch, DYN_EXECUTE);
}
