#include "select/survey.h"

#include "head/visibility.h"
#include "select/budget.h"

#include <float.h>

/* The share of the squared tolerance that is spent. The rest is for luck, and for the rounding of
 * the depths. */
#define SPENT_SHARE 0.65F
enum { SOUND, SET_BARS };

void *dyn_survey_reserve(const dyn_job *job, dyn_arena *arena) {
    int64_t heads = job->problem.q.shape[0] * job->problem.q.shape[1];
    dyn_survey s = {.segments = dyn_ceil_div(job->problem.k.shape[2], DYN_SEGMENT)};
    s.soundings = dyn_take(arena, heads * s.segments, sizeof *s.soundings);
    s.bars = dyn_take(arena, heads, sizeof *s.bars);
    return dyn_place(arena, &s, sizeof s);
}

int64_t dyn_survey_tasks(const dyn_job *job, int phase) {
    if (phase == SOUND)
        return dyn_count_crews(job) * dyn_ceil_div(job->problem.k.shape[2], DYN_PART);
    return phase == SET_BARS ? job->problem.q.shape[0] * job->problem.q.shape[1] : 0;
}

static dyn_sounding *soundings_of(const dyn_selection *selection, const dyn_head *head) {
    const dyn_survey *s = selection->shared;
    return s->soundings + dyn_head_number(selection->job, head) * s->segments;
}

/* Sets a bit for each key that one of the heads sees, and returns whether there is any. */
static bool find_seen(const dyn_head *heads, int count, int64_t first_key, uint64_t *seen) {
    dyn_range reach = dyn_reach(heads, 0, 1);
    int found = dyn_find_seen(&(dyn_rows){heads, 0, 1}, reach, first_key, seen);
    for (int i = 1; i < count && found < DYN_SEGMENT && heads[i].views != heads->views; i++) {
        uint64_t more[DYN_SEGMENT_WORDS];
        found = (int)dyn_max(found,
                             dyn_find_seen(&(dyn_rows){heads + i, 0, 1}, reach, first_key, more));
        for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
            seen[word] |= more[word];
    }
    return found > 0;
}

static void sound_segment(const dyn_selection *selection, const dyn_head *heads, int count,
                          int64_t first_key) {
    float *scores = selection->scratch;
    float raises[DYN_FEW_ROWS];
    uint64_t seen[DYN_SEGMENT_WORDS];
    for (int i = 0; i < count; i++) /* to be written once the estimates are ready */
        dyn_prefetch((uintptr_t)(soundings_of(selection, heads + i) + first_key / DYN_SEGMENT),
                     sizeof(dyn_sounding));
    bool any = find_seen(heads, count, first_key, seen);
    if (any)
        selection->settings->prediction.predictor->estimate_step(
            &selection->estimator, heads, count, first_key, seen, scores, raises);
    dyn_lap(selection->estimator.watch, DYN_PREDICT);
    dyn_range keys = {first_key, dyn_min(first_key + DYN_SEGMENT, heads->keys)};
    for (int i = 0; i < count; i++, scores += DYN_SEGMENT) {
        dyn_sounding *sounding = soundings_of(selection, heads + i) + first_key / DYN_SEGMENT;
        sounding->top = -FLT_MAX;
        if (!any)
            continue;
        dyn_modify_span(heads + i, 0, keys, scores);
        for (int64_t j = keys.end - first_key; j < DYN_SEGMENT; j++)
            scores[j] = -INFINITY;
        sounding->raise = raises[i];
        sounding->top = heads->kernels->predict.sound(scores, sounding->depths, sounding->sums);
    }
    dyn_lap(selection->estimator.watch, DYN_SELECT);
}

static void sound_part(const dyn_selection *selection, int64_t task) {
    const dyn_job *job = selection->job;
    int64_t parts = dyn_ceil_div(job->problem.k.shape[2], DYN_PART);
    bool is_new = dyn_find_crew(job, task / parts, selection->crew);
    const dyn_head *heads = selection->crew->heads;
    int count = selection->crew->count;
    if (heads->rows == 0)
        return;
    if (is_new)
        selection->settings->prediction.predictor->begin_step(&selection->estimator, heads, count);
    int64_t first = task % parts * DYN_PART;
    for (int64_t key = first; key < dyn_min(first + DYN_PART, heads->keys); key += DYN_SEGMENT)
        sound_segment(selection, heads, count, key);
}

/* One head's soundings, with weights that count from the highest of them. */
typedef struct row {
    const dyn_predict_kernels *kernels;
    const dyn_sounding *soundings, *end;
    float highest;
} row;

static bool is_drawn_from(const dyn_sounding *sounding) {
    return sounding->top > -FLT_MAX;
}

/* The variance that drawing at a bar of this weight adds to the row's output. */
static float variance_at(const row *r, float bar) {
    float level = r->highest + logf(bar);
    float spread = 0;
    for (const dyn_sounding *s = r->soundings; s < r->end; s++) {
        if (!is_drawn_from(s))
            continue;
        float chance = dyn_top_chance(s, level);
        spread += chance <= 1 ? chance * (s->sums[0] - chance * s->sums[1])
                              : r->kernels->depth_spread(s->depths, chance);
    }
    return bar * bar * spread;
}

/* The highest bar, or nearly, up to `most`, whose variance is within `allowed`. The variance over
 * the bar never falls as the bar rises, so a bar that is too high is always safe once it is
 * lowered in proportion. */
static float find_bar(const row *r, float most, float allowed) {
    float bar = most;
    float safe = 0;
    for (int tries = 0; tries < 3; tries++) {
        float room = allowed / (variance_at(r, bar) + 1e-30F);
        safe = fmaxf(safe, bar * fminf(room, 1));
        if (room >= 0.9F && (room < 1.2F || tries == 0))
            break;
        bar = fminf(bar * powf(fminf(room, 16), 0.6F), most);
    }
    return safe;
}

static void set_bar(const dyn_selection *selection, int64_t number) {
    const int64_t heads = selection->job->problem.q.shape[1];
    dyn_head head = dyn_head_of(selection->job, number / heads, number % heads);
    row r = {&head.kernels->predict, soundings_of(selection, &head), NULL, head.sink};
    r.end = r.soundings + (head.rows ? dyn_ceil_div(head.keys, DYN_SEGMENT) : 0);
    for (const dyn_sounding *s = r.soundings; s < r.end; s++)
        r.highest = is_drawn_from(s) ? fmaxf(r.highest, s->top - s->raise) : r.highest;
    float total = expf(head.sink - r.highest);
    float squares = total * total;
    for (const dyn_sounding *s = r.soundings; s < r.end; s++) {
        if (!is_drawn_from(s))
            continue;
        /* The allowance lowers the weights here, where it raises the chances: both keep more. */
        float weight = expf(fmaxf(s->top - s->raise - r.highest, -30));
        total += weight * s->sums[0];
        squares += weight * weight * s->sums[1];
    }
    float tolerance = selection->settings->tolerance * dyn_head_factor(selection->settings, &head);
    float most = DYN_HIGHEST_BAR * tolerance * total;
    float bar = most > 0 ? find_bar(&r, most, SPENT_SHARE * tolerance * tolerance * squares) : 0;
    ((dyn_survey *)selection->shared)->bars[number] = bar > 0 ? r.highest + logf(bar) : -INFINITY;
    dyn_lap(selection->estimator.watch, DYN_SELECT);
}

void dyn_survey_run(const dyn_selection *selection, int phase, int64_t task) {
    (phase == SOUND ? sound_part : set_bar)(selection, task);
}
