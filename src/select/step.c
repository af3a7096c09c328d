/* "tile" for a decoding step: each head draws its keys against the bar that the survey set. The
 * heads of a crew have the same luck, so that they mostly read the same keys and values. */
#include "head/visibility.h"
#include "select/budget.h"
#include "select/survey.h"

#include <float.h>

typedef struct drawing {
    float multipliers[DYN_SOUNDED_FLOATS];
    uint64_t kept[DYN_SEGMENT_WORDS];
    dyn_range keys, near;
    int64_t next; /* the first key of the next segment */
    uint32_t seed;
    /* For each segment of a part, kept for the crew's other heads. */
    float lucks[DYN_PART / DYN_SEGMENT][DYN_SEGMENT];
    int64_t lucky_seeds[DYN_PART / DYN_SEGMENT];
} drawing;

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    (void)job, (void)settings;
    return (dyn_plan){
        .unit_rows = 1, .tallest_tile = 1, .predicts = true, .samples = true, .splits = true};
}

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    (void)selection;
    drawing *d = dyn_take(arena, 1, sizeof *d);
    if (d)
        memset(d->lucky_seeds, 0xFF, sizeof d->lucky_seeds);
    return d;
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    if (!dyn_nth_tile(&selection->unit, index, 1, tile))
        return false;
    drawing *d = selection->scratch;
    d->keys = dyn_overlap(tile->keys.range, selection->part);
    int64_t own = dyn_min(tile->rows.head->shift, dyn_seen_range(&tile->rows).end - 1);
    d->near = (dyn_range){own - DYN_NEAR_KEYS, own + DYN_NEAR_KEYS + 1};
    d->next = d->keys.begin - d->keys.begin % DYN_SEGMENT;
    /* By position, so that neither padding nor the place in a batch changes a result. */
    const dyn_head *head = tile->rows.head;
    int64_t leader =
        head->index - (uint32_t)head->index % (uint32_t)dyn_sharing(selection->job) % DYN_FEW_ROWS;
    d->seed = dyn_scramble(dyn_scramble((uint32_t)leader + 1) ^ (uint32_t)own);
    tile->keys = (dyn_keys){0};
    tile->adaptive = tile->sampled = true;
    return true;
}

static const float *lucks_for(const dyn_selection *selection, int64_t first_key) {
    drawing *d = selection->scratch;
    int place = (int)(first_key % DYN_PART / DYN_SEGMENT);
    uint32_t seed = d->seed + (uint32_t)first_key;
    if (d->lucky_seeds[place] != seed)
        selection->job->kernels.predict.lucks(seed, d->lucks[place]);
    d->lucky_seeds[place] = seed;
    return d->lucks[place];
}

/* Leaves the segment's kept keys in d->kept. Returns whether they have multipliers. */
static bool draw_segment(const dyn_selection *selection, int64_t first_key) {
    drawing *d = selection->scratch;
    const dyn_survey *survey = selection->shared;
    const dyn_head *head = selection->unit.head;
    int64_t number = dyn_head_number(selection->job, head);
    const dyn_sounding *s = survey->soundings + number * survey->segments + first_key / DYN_SEGMENT;
    if (first_key >= DYN_PART) /* the parts run from last to first */
        dyn_prefetch((uintptr_t)(s - DYN_PART / DYN_SEGMENT), sizeof *s);
    int candidates = dyn_find_seen(&selection->unit, d->keys, first_key, d->kept);
    if (!(s->top > -FLT_MAX) || survey->bars[number] == -INFINITY)
        return false;
    uint64_t drawn[DYN_SEGMENT_WORDS];
    memcpy(drawn, d->kept, sizeof drawn);
    int survivors =
        head->kernels->predict.depth_draw(s->depths, dyn_top_chance(s, survey->bars[number]),
                                          lucks_for(selection, first_key), drawn, d->multipliers);
    if (dyn_is_flat(selection->settings, survivors, candidates))
        return false;
    dyn_range near = dyn_overlap(d->near, (dyn_range){first_key, first_key + DYN_SEGMENT});
    for (int64_t key = near.begin; key < near.end; key++) {
        dyn_set_bit(drawn, key - first_key);
        d->multipliers[key - first_key] = 1;
    }
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        d->kept[word] &= drawn[word];
    return true;
}

static bool next(dyn_selection *selection, const dyn_references *references, dyn_keys *keys) {
    (void)references;
    drawing *d = selection->scratch;
    int64_t first_key = d->next;
    if (first_key >= d->keys.end)
        return false;
    d->next += DYN_SEGMENT;
    bool sampled = draw_segment(selection, first_key);
    *keys = (dyn_keys){.range = {first_key, first_key + DYN_SEGMENT},
                       .bits = d->kept,
                       .base = first_key,
                       .multipliers = sampled ? d->multipliers : NULL};
    return true;
}

const dyn_selector dyn_step_selector = {.plan = plan,
                                        .reserve_shared = dyn_survey_reserve,
                                        .count_tasks = dyn_survey_tasks,
                                        .prepare = dyn_survey_run,
                                        .reserve = reserve,
                                        .begin = begin,
                                        .next = next};
