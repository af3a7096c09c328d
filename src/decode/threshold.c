/* The second phase: one row's threshold, in the terms of core/sampler.h.
 *
 * The promise is relative to the row's numerator, which is not known yet. So the few heaviest keys
 * run exactly, and each segment's other keys stand in with their estimated weight times the
 * segment's centre. merge.c checks the result against the true numerator. */
#include "core/sampler.h"
#include "decode/group.h"

#include <assert.h>
#include <float.h>

/* Derived: a weight is at least 2^-60, so the highest factor keeps every key. With the lowest, no
 * product is a slow subnormal number. */
#define HIGHEST_FACTOR 0x1p61F
#define LOWEST_FACTOR 0x1p-40F
/* Derived: exp(-60), below which the exponential gives 0. */
#define LOWEST_SCALE 8.8e-27F
/* Fitted: how much too high the stored weights are on average, from their coarse exponential and
 * from the values' distances. */
#define USUAL_BOOST 1.1F

enum {
    HEAVY_KEYS = 16, /* fitted: see list_heavy_keys() */
    HEAVY_ROUNDS = 3,
    MOST_ITERATIONS = 6,
    /* Derived: no key adds over a quarter of the squared threshold, so hundreds share the variance.
     * A quarter of them then give it within a tenth. */
    SAMPLED_LINES = 4,
    FEWEST_SAMPLED_SEGMENTS = 4
};

/* One row. Weights are in units of exp(plan->reference). */
typedef struct row_state {
    dyn_step_worker *w;
    int r, segments;
    dyn_row_plan *plan;
    float *scales; /* [segment]: from its stored weights to the row's */
    float *light;  /* [segment]: the weight of its keys that are not heavy */
    float *factors;
} row_state;

static const dyn_row_estimate *estimate_of(const row_state *s, int segment) {
    return &s->w->group.estimates[(int64_t)segment * s->w->group.rows + s->r];
}

static const uint32_t *weights_of(const row_state *s, int segment) {
    const dyn_group *g = &s->w->group;
    return g->weights + ((int64_t)segment * g->rows + s->r) * DYN_WEIGHT_WORDS;
}

static const float *centre_of(const row_state *s, const dyn_segment *segment) {
    return dyn_arrays_of(segment, &s->w->group.item->sequence->shape).centre;
}

/* Returns the highest score: minus infinity if the row sees no key, and NaN if one is not finite.
 */
static float find_reference(const row_state *s) {
    float reference = -INFINITY;
    for (int segment = 0; segment < s->segments; segment++) {
        float top = s->scales[segment] = estimate_of(s, segment)->weights.top;
        if (isnan(top))
            return NAN;
        reference = top > reference ? top : reference;
    }
    return reference;
}

/* Lists the keys that outweigh 1 / HEAVY_KEYS of all the light ones. An attention sink can
 * outweigh all the keys that make the output, so this repeats while it halves the light weight. */
static void list_heavy_keys(const row_state *s) {
    dyn_step_worker *w = s->w;
    float total = 0;
    for (int segment = 0; segment < s->segments; segment++) {
        s->scales[segment] = s->scales[segment] > LOWEST_SCALE ? s->scales[segment] : LOWEST_SCALE;
        total += s->light[segment] = s->scales[segment] * estimate_of(s, segment)->weights.total;
    }
    w->sample.is_exact = true;
    float before = INFINITY;
    for (int round = 0; round < HEAVY_ROUNDS && total < before / 2; round++) {
        float level = total / HEAVY_KEYS;
        before = total;
        total = 0;
        w->sample.count = 0;
        for (int segment = 0; segment < s->segments; total += s->light[segment++]) {
            float scale = s->scales[segment];
            if (!(scale * estimate_of(s, segment)->weights.largest > level))
                continue;
            uint64_t heavy[DYN_SEGMENT_WORDS];
            s->light[segment] =
                scale * w->kernels->split_weights(weights_of(s, segment), level / scale, heavy);
            for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
                heavy[word] &= w->group.keys[segment].seen[word];
            if (w->sample.count + dyn_count_in(heavy, DYN_SEGMENT_WORDS) <= DYN_SEGMENT)
                w->sample.count += dyn_list_keys(heavy, dyn_first_key(w->group.item, segment),
                                                 w->sample.keys + w->sample.count);
        }
    }
}

/* Leaves the light keys' mean value in `centre`, and returns their weight. */
static float sum_light_keys(const row_state *s, float *centre) {
    const dyn_step_worker *w = s->w;
    float *deflations = s->factors;
    for (int segment = 0; segment < s->segments; segment++)
        deflations[segment] = -estimate_of(s, segment)->allowance;
    w->heads->kernels->execute.row_exp(deflations, s->segments, 0, deflations);
    memset(centre, 0, sizeof(float) * (size_t)w->value_size);
    const char *centres[DYN_STEP_BLOCK];
    float total = 0;
    for (int first = 0; first < s->segments; first += DYN_STEP_BLOCK) {
        dyn_row_list list = dyn_list_floats(
            centres, (int)dyn_min(DYN_STEP_BLOCK, s->segments - first), w->value_size);
        for (int i = 0, segment = first; i < list.count; i++, segment++) {
            const dyn_segment *packed = dyn_segment_of(&w->group, segment);
            centres[i] = (const char *)(packed ? centre_of(s, packed) : w->zeros);
            total += s->light[segment] *= packed ? deflations[segment] / USUAL_BOOST : 0;
        }
        w->kernels->values(s->light + first, 0, 1, &list, &(dyn_row_list){0}, centre);
    }
    w->heads->kernels->execute.scale(centre, w->value_size, total > FLT_MIN ? 1 / total : 0);
    return total;
}

/* Leaves an estimate of the row's output in the worker's, and returns its denominator. */
static float estimate_output(const row_state *s, const float *centre, float light) {
    dyn_step_worker *w = s->w;
    dyn_partial heavy;
    dyn_attend_sample(w, s->r, 1, &heavy, w->output);
    float scale = expf(heavy.maximum - s->plan->reference);
    float sink = dyn_row_sink(w, s->r);
    float denominator = scale * heavy.sums.weight + light;
    denominator += sink > -INFINITY ? expf(sink - s->plan->reference) : 0;
    scale /= denominator;
    light /= denominator;
    for (int c = 0; c < w->value_size; c++)
        w->output[c] = scale * w->output[c] + light * centre[c];
    return denominator;
}

/* Makes each scale take a stored weight to the key's weight times its distance, over the
 * numerator's norm. Returns that norm. */
static float scale_by_distance(const row_state *s) {
    const dyn_step_worker *w = s->w;
    float *centre = w->group.centres + (int64_t)s->r * w->value_size;
    float light = sum_light_keys(s, centre);
    float denominator = estimate_output(s, centre, light);
    float output_squared = w->kernels->squared_distance(w->output, w->zeros, w->value_size);
    float norm = denominator * sqrtf(output_squared);
    float inverse = 1 / norm;
    float offsets = 0;
    for (int segment = 0; segment < s->segments; segment++) {
        const dyn_segment *packed = dyn_segment_of(&w->group, segment);
        if (!packed) { /* its keys are all certain */
            s->scales[segment] = 0;
            continue;
        }
        float offset = w->kernels->squared_distance(w->output, centre_of(s, packed), w->value_size);
        offsets += s->light[segment] * offset;
        s->scales[segment] *= inverse * sqrtf(packed->value_variance +
                                              dyn_row_distance_squared(offset, output_squared));
    }
    float own_offset = w->kernels->squared_distance(w->output, centre, w->value_size);
    s->plan->centre_variance = light > FLT_MIN ? fmaxf(offsets / light - own_offset, 0) : 0;
    return norm;
}

static void set_factors(const row_state *s, float threshold) {
    float inverse = 1 / threshold;
    for (int segment = 0; segment < s->segments; segment++) {
        float factor = s->scales[segment] * inverse;
        factor = factor < HIGHEST_FACTOR ? factor : HIGHEST_FACTOR;
        s->factors[segment] = factor > LOWEST_FACTOR ? factor : LOWEST_FACTOR;
    }
}

/* The highest threshold, for a numerator of norm 1, that keeps to the planned variance. That
 * variance is nearly a power of the threshold, so Newton's method runs on their logarithms. */
static float solve(const row_state *s, float tolerance) {
    const float planned = dyn_planned_variance(tolerance, 1);
    const float highest = dyn_highest_threshold(tolerance, 1);
    const int every = s->segments >= FEWEST_SAMPLED_SEGMENTS ? SAMPLED_LINES : 1;
    float threshold = highest;
    for (int i = 0; i < MOST_ITERATIONS; i++) {
        set_factors(s, threshold);
        float sums[2];
        s->w->kernels->light_sums(weights_of(s, 0), (int64_t)s->w->group.rows * DYN_WEIGHT_WORDS,
                                  s->factors, s->segments, every, sums);
        float excess = threshold * threshold * sums[0] * (float)every / planned;
        if (!(excess > (i == 0 ? 1 : 0)))
            break;
        threshold = fminf(threshold * powf(excess, -fmaxf(sums[0] / sums[1], 0.5F)), highest);
        if (excess > 0.5F && excess < 2) /* the step's own error is then a few percent */
            break;
    }
    return threshold;
}

void dyn_set_threshold(dyn_step_worker *w, int r) {
    const dyn_group *g = &w->group;
    int segments = g->item->segments;
    assert(segments > 0 && segments <= w->step->most_segments);
    row_state s = {w,
                   r,
                   segments,
                   &g->plans[r],
                   w->by_segment,
                   w->by_segment + segments,
                   g->factors + (int64_t)r * segments};
    *s.plan = (dyn_row_plan){.reference = find_reference(&s)};
    float tolerance = dyn_row_tolerance(w, r);
    float norm = 0;
    if (isfinite(s.plan->reference) && tolerance > 0) {
        w->heads->kernels->execute.row_exp(s.scales, segments, s.plan->reference, s.scales);
        list_heavy_keys(&s);
        norm = scale_by_distance(&s);
    }
    if (norm > FLT_MIN && norm < INFINITY) {
        float threshold = solve(&s, tolerance);
        set_factors(&s, threshold);
        s.plan->threshold = threshold * norm;
    } else { /* a row that sees nothing asks for no key, and one with no estimate for all */
        memset(g->centres + (int64_t)r * w->value_size, 0, sizeof(float) * (size_t)w->value_size);
        for (int segment = 0; segment < segments; segment++)
            s.factors[segment] = s.plan->reference == -INFINITY ? LOWEST_FACTOR : HIGHEST_FACTOR;
    }
    dyn_lap(&w->watch, DYN_SELECT);
}
