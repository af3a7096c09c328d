/* A pilot estimate of one row's numerator, to which its promise is
 * relative. The terms are those of core/sampler.h.
 *
 * The few heaviest keys run exactly. The light ones stand in with their estimated weight, times
 * their mean value. The segments' centres give a first guess of that mean, which a small sample
 * then corrects, since a row may favour values that lie to one side of the centre. */
#include "core/sampler.h"
#include "decode/group.h"

#include <assert.h>
#include <float.h>

/* Derived: exp(-60), below which the exponential gives 0. */
#define LOWEST_SCALE 8.8e-27F
/* Fitted: light keys whose guessed sum has under this share of the heavy keys' squared norm cannot
 * mislead by much, and are not sampled. */
#define NEGLIGIBLE_SHARE 0.2F

/* Fitted, for the fewest keys read in all, and few groups that have to attend twice. */
enum { HEAVY_KEYS = 12, HEAVY_ROUNDS = 3, SAMPLED_KEYS = 24, SAMPLED_SEGMENTS = 8 };

/* Weights are in units of exp(plan->reference). */
typedef struct pilot {
    dyn_step_worker *w;
    int r, segments;
    dyn_row_plan *plan;
    float *scales; /* [segment]: from its stored weights to the row's */
    float *light;  /* [segment]: the weight of its light keys */
    float level;   /* above which a key is heavy */
    float light_weight;
    float *centre; /* the mean of the segments' centres, by that weight */
} pilot;

static const dyn_row_estimate *estimate_of(const pilot *p, int segment) {
    return &p->w->group.estimates[(int64_t)segment * p->w->group.rows + p->r];
}

static const uint32_t *weights_of(const pilot *p, int segment) {
    const dyn_group *g = &p->w->group;
    return g->weights + ((int64_t)segment * g->rows + p->r) * DYN_WEIGHT_WORDS;
}

static const float *centre_of(const pilot *p, const dyn_segment *segment) {
    return dyn_arrays_of(segment, &p->w->group.item->sequence->shape).centre;
}

static float squared_distance(const pilot *p, const float *a, const float *b) {
    return p->w->kernels->squared_distance(a, b, p->w->value_size);
}

/* The highest score: minus infinity if the row sees no key, and NaN if a score is not finite. */
static float find_reference(const pilot *p) {
    float reference = -INFINITY;
    for (int segment = 0; segment < p->segments; segment++) {
        float top = p->scales[segment] = estimate_of(p, segment)->weights.top;
        if (isnan(top))
            return NAN;
        reference = top > reference ? top : reference;
    }
    return reference;
}

static bool has_heavy_keys(const pilot *p, int segment) {
    return p->scales[segment] * estimate_of(p, segment)->weights.largest > p->level;
}

/* Marks a segment's heavy keys, and returns the weight of the others. */
static float split_segment(const pilot *p, int segment, uint64_t *heavy) {
    float scale = p->scales[segment];
    if (has_heavy_keys(p, segment))
        return scale *
               p->w->kernels->split_weights(weights_of(p, segment), p->level / scale, heavy);
    memset(heavy, 0, sizeof *heavy * DYN_SEGMENT_WORDS);
    return scale * estimate_of(p, segment)->weights.total;
}

/* Lists the keys that outweigh 1 / HEAVY_KEYS of all the light ones. An attention sink can outweigh
 * all the keys that make the output, so this repeats while it halves the light weight. */
static void list_heavy_keys(pilot *p) {
    dyn_sample *sample = &p->w->sample;
    float total = 0, before = INFINITY;
    for (int segment = 0; segment < p->segments; segment++) {
        p->scales[segment] = p->scales[segment] > LOWEST_SCALE ? p->scales[segment] : LOWEST_SCALE;
        total += p->light[segment] = p->scales[segment] * estimate_of(p, segment)->weights.total;
    }
    sample->is_exact = true;
    for (int round = 0; round < HEAVY_ROUNDS && total < before / 2; round++) {
        p->level = total / HEAVY_KEYS;
        before = total;
        total = 0;
        sample->count = 0;
        for (int segment = 0; segment < p->segments; segment++) {
            if (!has_heavy_keys(p, segment)) {
                total += p->light[segment];
                continue;
            }
            uint64_t heavy[DYN_SEGMENT_WORDS];
            total += p->light[segment] = split_segment(p, segment, heavy);
            for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
                heavy[word] &= p->w->group.keys[segment].seen[word];
            if (sample->count < DYN_SEGMENT) /* the list has room for two segments */
                sample->count += dyn_list_keys(heavy, dyn_first_key(p->w->group.item, segment),
                                               sample->keys + sample->count);
        }
    }
}

/* Takes the allowances and boosts back out of the light weights, and finds their centre. */
static void sum_light_keys(pilot *p) {
    const dyn_step_worker *w = p->w;
    float *deflations = w->by_segment + 2 * p->segments;
    for (int segment = 0; segment < p->segments; segment++)
        deflations[segment] = -estimate_of(p, segment)->allowance;
    w->heads->kernels->execute.row_exp(deflations, p->segments, 0, deflations);
    const char *centres[DYN_STEP_BLOCK];
    for (int first = 0; first < p->segments; first += DYN_STEP_BLOCK) {
        int count = (int)dyn_min(DYN_STEP_BLOCK, p->segments - first);
        for (int i = 0, segment = first; i < count; i++, segment++) {
            const dyn_segment *packed = dyn_segment_of(&w->group, segment);
            centres[i] = (const char *)(packed ? centre_of(p, packed) : w->zeros);
            p->light[segment] *= packed ? deflations[segment] / DYN_USUAL_BOOST : 0;
            p->light_weight += p->light[segment];
        }
        dyn_row_list list = dyn_list_floats(centres, count, w->value_size);
        w->kernels->values(p->light + first, 0, 1, &list, &(dyn_row_list){0}, p->centre);
    }
    p->light_weight = p->light_weight > FLT_MIN ? p->light_weight : 0;
    w->heads->kernels->execute.scale(p->centre, w->value_size,
                                     p->light_weight > 0 ? 1 / p->light_weight : 0);
}

/* In two stages, so as to read few weights: some segments by their light weight, and then some of
 * their light keys. */
static void sample_light_keys(const pilot *p) {
    dyn_step_worker *w = p->w;
    const dyn_group *g = &w->group;
    dyn_sample *sample = &w->sample;
    sample->count = 0;
    sample->is_exact = false;
    uint32_t seed = dyn_scramble(dyn_group_seed(g) - 1);
    float sum = (float)(seed >> 8) * 0x1p-24F;
    for (int segment = 0; segment < p->segments && sample->count < DYN_SEGMENT; segment++) {
        float chance = SAMPLED_SEGMENTS * p->light[segment] / p->light_weight;
        chance = chance < 1 ? chance : 1;
        sum += chance;
        if (!(sum >= 1))
            continue;
        sum -= 1;
        uint64_t heavy[DYN_SEGMENT_WORDS], drawn[DYN_SEGMENT_WORDS];
        float stored = split_segment(p, segment, heavy) / p->scales[segment];
        float factor = SAMPLED_KEYS * p->light[segment] / (p->light_weight * chance) / stored;
        w->kernels->probabilities(weights_of(p, segment), &factor, 1, w->products);
        w->kernels->draw(w->products, seed + (uint32_t)segment * DYN_STEP_LANES, drawn);
        for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
            drawn[word] &= g->keys[segment].seen[word] & ~heavy[word];
        dyn_add_drawn_keys(w, segment, drawn, w->products, chance);
    }
}

/* Leaves the light keys' mean value in `mean`, and returns the variance that the sample gave it.
 * This is James and Stein's estimator: the centre moves toward the sample's mean by the share of
 * their squared distance that the sample's own variance does not explain. */
static float correct_centre(const pilot *p, float *mean) {
    dyn_step_worker *w = p->w;
    sample_light_keys(p);
    dyn_partial partial;
    dyn_attend_sample(w, p->r, 1, &partial, mean);
    float inverse = 1 / partial.sums.weight;
    w->heads->kernels->execute.scale(mean, w->value_size, inverse);
    float shift = squared_distance(p, mean, p->centre);
    /* The distances are from the centre, and so they hold the shift as well as the noise. */
    float overlap = partial.sums.squares * inverse * inverse;
    float variance = (partial.sums.distances * inverse * inverse - overlap * shift) / (1 - overlap);
    if (!(overlap < 0.5F && variance < shift)) {
        memcpy(mean, p->centre, sizeof(float) * (size_t)w->value_size);
        return 0;
    }
    variance = variance > 0 ? variance : 0;
    float trust = 1 - variance / shift;
    for (int c = 0; c < w->value_size; c++)
        mean[c] = p->centre[c] + trust * (mean[c] - p->centre[c]);
    return trust * trust * variance;
}

/* Leaves an estimate of the row's output in the worker's, and its squared norm, less the part that
 * is noise, in `output_squared`. Returns its denominator. */
static float estimate_output(const pilot *p, float *output_squared) {
    dyn_step_worker *w = p->w;
    dyn_partial heavy;
    dyn_attend_sample(w, p->r, 1, &heavy, w->output);
    float scale = expf(heavy.maximum - p->plan->reference);
    float sink = dyn_row_sink(w, p->r);
    float denominator = scale * heavy.sums.weight + p->light_weight;
    denominator += sink > -INFINITY ? expf(sink - p->plan->reference) : 0;
    w->heads->kernels->execute.scale(w->output, w->value_size, scale / denominator);

    float share = p->light_weight / denominator, noise = 0;
    const float *mean = p->centre;
    if (share * share * squared_distance(p, mean, w->zeros) >
        NEGLIGIBLE_SHARE * squared_distance(p, w->output, w->zeros)) {
        mean = w->output + w->value_size;
        noise = share * share * correct_centre(p, w->output + w->value_size);
    }
    for (int c = 0; c < w->value_size; c++)
        w->output[c] += share * mean[c];
    float squared = squared_distance(p, w->output, w->zeros);
    *output_squared = squared - noise > squared / 4 ? squared - noise : squared / 4;
    return denominator;
}

/* Sets the row's plan->norm, and the factors that it would have with a threshold of that norm. */
static void scale_by_distance(const pilot *p, float *factors) {
    const dyn_step_worker *w = p->w;
    float output_squared;
    float denominator = estimate_output(p, &output_squared);
    p->plan->norm = denominator * sqrtf(output_squared);
    float inverse = 1 / p->plan->norm;
    float offsets = 0;
    for (int segment = 0; segment < p->segments; segment++) {
        const dyn_segment *packed = dyn_segment_of(&w->group, segment);
        if (!packed) { /* its keys are all certain */
            factors[segment] = 0;
            continue;
        }
        float offset = squared_distance(p, w->output, centre_of(p, packed));
        offsets += p->light[segment] * offset;
        float distance =
            sqrtf(packed->value_variance + dyn_row_distance_squared(offset, output_squared));
        factors[segment] = p->scales[segment] * distance * inverse;
    }
    float variance = offsets / p->light_weight - squared_distance(p, w->output, p->centre);
    p->plan->centre_variance = variance > 0 ? variance : 0;
}

void dyn_run_pilot(dyn_step_worker *w, int r) {
    const dyn_group *g = &w->group;
    int segments = g->item->segments;
    assert(segments > 0 && segments <= w->step->most_segments);
    pilot p = {.w = w,
               .r = r,
               .segments = segments,
               .plan = &g->plans[r],
               .scales = w->by_segment,
               .light = w->by_segment + segments,
               .centre = g->centres + (int64_t)r * w->value_size};
    memset(p.centre, 0, sizeof(float) * (size_t)w->value_size);
    *p.plan = (dyn_row_plan){.reference = find_reference(&p)};
    float *factors = g->unit_factors + (int64_t)r * segments;
    if (isfinite(p.plan->reference) && dyn_row_tolerance(w, r) > 0) {
        w->heads->kernels->execute.row_exp(p.scales, segments, p.plan->reference, p.scales);
        list_heavy_keys(&p);
        sum_light_keys(&p);
        scale_by_distance(&p, factors);
    }
    if (!(p.plan->norm > FLT_MIN && p.plan->norm < INFINITY)) {
        /* A row that sees nothing asks for no key, and one with no estimate asks for them all. */
        p.plan->norm = 0;
        for (int segment = 0; segment < segments; segment++)
            factors[segment] = p.plan->reference == -INFINITY ? 0 : INFINITY;
    }
    dyn_lap(&w->watch, DYN_SELECT);
}
