#include "select/papers/rule.h"

#include "schedule/shared.h"

typedef struct scratch {
    int band_rows;
    int64_t stride;
    float *scores; /* [row of the band][stride] */
    float *ranks, *weights, *spare;
    dyn_own_keys keys;
} scratch;

static bool is_exact(const dyn_settings *settings) {
    return settings->prediction.predictor->exact && settings->prediction.query_pruning == 1;
}

/* Rows that select for themselves run a panel at a time, unless their scores are already known. */
static bool runs_panels(const dyn_job *job, const dyn_settings *settings) {
    return settings->tile_rows == 1 && job->attends && !is_exact(settings);
}

static int band_rows(const dyn_job *job, const dyn_settings *settings) {
    enum { MOST_SCORES = 1 << 19 }; /* 2 MiB a thread */
    enum { MOST_ROWS = 48 };        /* a multiple of every instruction set's patch */
    enum { FEWEST_ROWS = 16 }; /* every band reads all the keys, so fewer would wait on memory */
    int64_t rows = dyn_clamp(MOST_SCORES / dyn_score_stride(job), FEWEST_ROWS,
                             runs_panels(job, settings) ? (int)DYN_PANEL : MOST_ROWS);
    return dyn_whole_tiles((int)rows, settings->tile_rows);
}

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    if (runs_panels(job, settings))
        return (dyn_plan){.unit_rows = DYN_PANEL, .tallest_tile = DYN_PANEL, .predicts = true};
    return (dyn_plan){.unit_rows = band_rows(job, settings),
                      .tallest_tile = settings->tile_rows,
                      .predicts = true};
}

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    bool panels = runs_panels(selection->job, selection->settings);
    scratch s = {.band_rows = band_rows(selection->job, selection->settings),
                 .stride = dyn_score_stride(selection->job)};
    s.scores = dyn_take(arena, s.band_rows * s.stride, sizeof(float));
    s.ranks = dyn_take(arena, s.stride, sizeof(float));
    s.weights = dyn_take(arena, s.stride, sizeof(float));
    s.spare = dyn_take(arena, s.stride, sizeof(float));
    s.keys.words = s.stride / 64;
    s.keys.kept = dyn_take(arena, (panels ? DYN_PANEL : 1) * s.keys.words, sizeof(uint64_t));
    s.keys.shared = dyn_take(arena, s.keys.words, sizeof(uint64_t));
    s.keys.lanes = dyn_take(arena, panels ? s.stride : 0, sizeof(uint32_t));
    return dyn_place(arena, &s, sizeof s);
}

float dyn_exponentiate(const dyn_head *head, const float *scores, dyn_range keys, float *weights,
                       float *highest) {
    int64_t count = keys.end - keys.begin;
    *highest = fmaxf(head->kernels->execute.row_max(scores + keys.begin, count), head->sink);
    float sum =
        head->kernels->execute.row_exp(scores + keys.begin, count, *highest, weights + keys.begin);
    return sum + expf(head->sink - *highest);
}

static dyn_estimates pool(const dyn_rows *tile, const float *scores, const scratch *s) {
    const dyn_head *head = tile->head;
    dyn_estimates e = {head, dyn_reach(head, tile->first_row, tile->rows), scores, s->weights, 1};
    dyn_range keys = dyn_whole_strips(e.keys);
    float highest;
    if (tile->rows == 1) {
        e.total = dyn_exponentiate(head, scores, keys, s->weights, &highest);
        return e;
    }
    for (int64_t key = keys.begin; key < keys.end; key++) {
        s->weights[key] = 0;
        s->ranks[key] = -INFINITY;
    }
    for (int r = 0; r < tile->rows; r++, scores += s->stride) {
        float total = dyn_exponentiate(head, scores, keys, s->spare, &highest);
        float reciprocal = total == 0 ? 0 : 1 / (total * (float)tile->rows);
        for (int64_t key = keys.begin; key < keys.end; key++) {
            s->weights[key] += s->spare[key] * reciprocal;
            s->ranks[key] = scores[key] == -INFINITY ? s->ranks[key] : 0;
        }
    }
    for (int64_t key = keys.begin; key < keys.end; key++)
        s->ranks[key] += s->weights[key];
    e.ranks = s->ranks;
    return e;
}

/* Selects for the tile that starts at row `first` of the unit, and returns its estimates. Tiles
 * must come in order, since the first of a band estimates for them all. */
static const float *select_tile(const dyn_selection *selection, int first, uint64_t *kept) {
    const scratch *s = selection->scratch;
    const dyn_settings *settings = selection->settings;
    if (first % s->band_rows == 0) {
        dyn_lap(selection->estimator.watch, DYN_SELECT);
        dyn_rows band = dyn_part_of(&selection->unit, first, s->band_rows);
        dyn_range keys = dyn_reach(band.head, band.first_row, band.rows);
        keys.begin = dyn_whole_strips(keys).begin;
        dyn_estimate(&selection->estimator, &band, keys, s->scores + keys.begin, s->stride);
    }
    const float *scores = s->scores + first % s->band_rows * s->stride;
    dyn_rows tile = dyn_part_of(&selection->unit, first, settings->tile_rows);
    dyn_estimates estimates = pool(&tile, scores, s);
    memset(kept, 0, sizeof(uint64_t) * (size_t)s->keys.words);
    if (isnan(estimates.total)) { /* no rule can judge such a row, and its NaN must come out */
        for (int64_t key = estimates.keys.begin; key < estimates.keys.end; key++)
            if (estimates.ranks[key] != -INFINITY)
                dyn_set_bit(kept, key);
    } else if (estimates.keys.end > estimates.keys.begin) {
        settings->method->rule(settings, &estimates, kept);
    }
    return scores;
}

/* The unit's rows one by one, with their rarer keys, and then all of them with the rest. */
static bool begin_in_panel(dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_rows *panel = &selection->unit;
    const dyn_own_keys *keys = &((const scratch *)selection->scratch)->keys;
    if (index == 0) {
        for (int r = 0; r < panel->rows; r++)
            select_tile(selection, r, keys->kept + r * keys->words);
        dyn_separate_shared(panel, keys);
    }
    tile->unfinished = index < panel->rows;
    if (tile->unfinished) {
        tile->keys.bits = keys->kept + index * keys->words;
        return dyn_nth_tile(panel, index, 1, tile);
    }
    tile->keys.bits = keys->shared;
    tile->lanes = keys->lanes;
    return dyn_nth_tile(panel, index - panel->rows, panel->rows, tile);
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_settings *settings = selection->settings;
    if (runs_panels(selection->job, settings) && selection->unit.rows > DYN_FEW_ROWS)
        return begin_in_panel(selection, index, tile);
    if (!dyn_nth_tile(&selection->unit, index, settings->tile_rows, tile))
        return false;
    uint64_t *kept = ((const scratch *)selection->scratch)->keys.kept;
    const float *scores = select_tile(selection, index * settings->tile_rows, kept);
    tile->known_scores = is_exact(settings) && tile->rows.rows == 1 ? scores : NULL;
    tile->keys.bits = kept;
    return true;
}

const dyn_selector dyn_rule_selector = {.plan = plan, .reserve = reserve, .begin = begin};
