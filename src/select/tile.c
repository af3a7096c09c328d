/* The "tile" method. A key that passes the threshold of any row stays. Of the others a sample
 * stays, the heavier ones more often, and stands in for the rest. Light keys run in bytes. When the
 * tile ends, each row's measured variance is checked, and a tile that fails runs again. */
#include "core/sampler.h"
#include "pack/packed.h"
#include "select/budget.h"
#include "select/methods.h"
#include "select/search.h"

#include <assert.h>

/* Fitted: a key at x thresholds gains x^2 thresholds^2 times its relative variance from rounding.
 * It runs in bytes while that is within this many thresholds^2. Sampling a key adds up to 1/4. */
#define MOST_ROUNDING 1.0F
/* Derived: the rounding of a query is common to all keys, and need not average out. It is about
 * half of a score's error, and moves an output by at most about that. So a score's error may be up
 * to this many tolerances, and a tolerance under 0.005 rounds nothing. */
#define MOST_SCORE_ERROR 2.0F
/* Fitted: below this density the estimate costs more than the kept keys, so its
 * variance may grow in proportion, up to MOST_ROUGHNESS times. */
#define USUAL_DENSITY 0.15F
#define MOST_ROUGHNESS 5.0F
/* Derived: a key at this many thresholds is a third of some row's numerator at the default
 * tolerance. It runs at once, since it will raise that row's threshold. */
#define URGENT_RATIO 30.0F

enum {
    NEAR_KEYS = 31,      /* with the first key, those of a causal tile of 32 rows make 64 */
    SAMPLED_ATTEMPTS = 2 /* after which a tile runs dense */
};

typedef struct key_list {
    int count;
    int32_t keys[DYN_SEGMENT];
    float inverse_probabilities[DYN_SEGMENT];
} key_list;

typedef struct sampling {
    dyn_search search;
    dyn_budget budget;
    float tolerance;
    uint32_t seed;
    float density; /* of the latest segments */
    key_list exact, light;
} sampling;

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    dyn_plan result = dyn_search_plan(job, settings);
    if (!result.why_dense)
        result.packs = DYN_PACKS_DISTANCES | DYN_PACKS_BYTES;
    return result;
}

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    dyn_search search = dyn_search_reserve(selection, NEAR_KEYS, arena);
    sampling *s = dyn_take(arena, 1, sizeof *s);
    if (s)
        s->search = search;
    return s;
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    sampling *s = selection->scratch;
    const dyn_search *search = &s->search;
    if (!dyn_search_begin(&s->search, selection, index, tile))
        return false;
    if (tile->adaptive && selection->attempt >= SAMPLED_ATTEMPTS) {
        tile->keys = (dyn_keys){.range = search->reach};
        tile->adaptive = false;
    }
    if (!tile->adaptive)
        return true;
    const dyn_head *head = tile->rows.head;
    tile->sampled = true;
    s->tolerance = selection->settings->tolerance * dyn_head_factor(selection->settings, head);
    int64_t reach = search->reach.end - search->reach.begin;
    dyn_budget_begin(&s->budget, &tile->rows, s->tolerance, selection->attempt > 0, reach,
                     reach - tile->keys.listed);
    /* By position, so that neither padding nor the place in a batch changes a result. A call with
     * no alignment has the same positions at every length, so the last key counts too. */
    s->seed = dyn_scramble((uint32_t)(head->index * SAMPLED_ATTEMPTS + selection->attempt) + 1);
    s->seed = dyn_scramble(s->seed ^ (uint32_t)dyn_search_position(search));
    s->seed = dyn_scramble(s->seed ^ (uint32_t)search->reach.end);
    s->density = USUAL_DENSITY;
    return true;
}

/* Sorts the drawn keys into the two lists. Returns whether one of them is urgent. */
static bool sort_by_precision(sampling *s, dyn_query_rounding queries, const dyn_drawn *drawn) {
    int32_t first_key = (int32_t)s->search.first_key;
    const dyn_key_summary *summaries = s->search.tile.head->packed->summaries + first_key;
    const int count = drawn->count;
    float ratios[DYN_SEGMENT], inverses[DYN_SEGMENT], steps[DYN_SEGMENT], squares[DYN_SEGMENT];
    int32_t units[DYN_SEGMENT];
    for (int i = 0; i < count; i++) {
        int j = drawn->keys[i];
        assert(dyn_test_bit(s->search.candidates, j));
        assert(drawn->units[j] >= 1 && drawn->units[j] <= DYN_CERTAIN);
        ratios[i] = drawn->ratios[j];
        units[i] = drawn->units[j];
        steps[i] = summaries[j].key_step;
        squares[i] = summaries[j].key_squares;
    }
    const float most_error = MOST_SCORE_ERROR * s->tolerance;
    int32_t is_light[DYN_SEGMENT];
    int urgent = 0;
    for (int i = 0; i < count; i++) {
        float variance = dyn_score_variance(queries, steps[i], squares[i]);
        is_light[i] = (variance < most_error * most_error) &
                      (ratios[i] * ratios[i] * (variance + DYN_WEIGHT_VARIANCE) < MOST_ROUNDING);
        inverses[i] = DYN_CERTAIN / (float)units[i];
        urgent |= ratios[i] > URGENT_RATIO;
    }
    int exact = 0, light = 0;
    for (int i = 0; i < count; i++) {
        s->exact.keys[exact] = s->light.keys[light] = first_key + drawn->keys[i];
        s->exact.inverse_probabilities[exact] = s->light.inverse_probabilities[light] = inverses[i];
        light += is_light[i];
        exact += 1 - is_light[i];
    }
    s->exact.count = exact;
    s->light.count = light;
    return urgent;
}

static dyn_keys keys_of(const dyn_search *search, const key_list *list) {
    return (dyn_keys){.range = search->strips,
                      .list = list->keys,
                      .listed = list->count,
                      .inverse_probabilities = list->inverse_probabilities};
}

/* Returns false if the segment should be kept whole. */
static bool sample_segment(dyn_selection *selection, const dyn_references *references,
                           dyn_tile *tile) {
    sampling *s = selection->scratch;
    dyn_search *search = &s->search;
    dyn_budget_plan(&s->budget, references);
    float roughness = fminf(fmaxf(USUAL_DENSITY / (s->density + 1e-6F), 1), MOST_ROUGHNESS);
    float margins[DYN_SEGMENT];
    dyn_filter(&selection->estimator, &search->tile, search->strips, s->budget.scores, roughness,
               search->room, margins);
    const dyn_head *head = search->tile.head;
    dyn_drawn drawn;
    head->kernels->predict.draw(margins, head->packed->log_distances + search->first_key,
                                search->candidates, s->seed + (uint32_t)search->first_key, &drawn);
    bool urgent = sort_by_precision(s, references->rounding, &drawn);
    int kept = s->exact.count + s->light.count;
    s->density += ((float)kept - s->density * (float)search->candidate_count) / (2 * DYN_SEGMENT);
    /* A key in bytes, with its estimate, costs about half of an exact one. */
    if (dyn_search_is_flat(search, selection->settings, s->exact.count + s->light.count / 2))
        return false;
    dyn_budget_spend(&s->budget, search->candidate_count, kept);
    tile->keys = keys_of(search, &s->exact);
    tile->light_keys = keys_of(search, &s->light);
    tile->urgent = urgent;
    return true;
}

static bool next(dyn_selection *selection, const dyn_references *references, dyn_tile *tile) {
    sampling *s = selection->scratch;
    if (!dyn_search_advance(&s->search))
        return false;
    if (!dyn_search_estimates(&s->search) || !sample_segment(selection, references, tile)) {
        s->budget.remaining -= (float)s->search.candidate_count;
        tile->keys = dyn_search_keys(&s->search, s->search.candidates);
        tile->light_keys = (dyn_keys){0};
        tile->urgent = false;
        tile->settled = dyn_search_gave_up(&s->search);
    }
    return true;
}

static bool accepts(dyn_selection *selection, const dyn_references *references) {
    sampling *s = selection->scratch;
    return dyn_budget_holds(&s->budget, references, s->tolerance);
}

static const dyn_selector selector = {
    .plan = plan, .reserve = reserve, .begin = begin, .next = next, .accepts = accepts};
const dyn_method dyn_tile_method = {"tile",
                                    &selector,
                                    NULL,
                                    DYN_READS_ESTIMATES | DYN_READS_THRESHOLD | DYN_READS_FACTORS |
                                        DYN_READS_CACHE | DYN_READS_TOLERANCE | DYN_FALLS_BACK,
                                    {.prediction = {.predictor = &dyn_centered_predictor},
                                     .tile_rows = 32,
                                     .tolerance = DYN_DEFAULT_TOLERANCE}};
