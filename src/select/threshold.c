/* "tile" with a `threshold`. A key stays if its estimated weight passes a fixed fraction of the
 * denominator so far, in any row. The others are dropped, so the error has no bound. */
#include "select/search.h"

typedef struct thresholding {
    dyn_search search;
    float log_fraction;
    uint64_t passed[DYN_SEGMENT_WORDS];
} thresholding;

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    thresholding t = {.search = dyn_search_reserve(selection, DYN_MOST_NEAR_KEYS, arena)};
    return dyn_place(arena, &t, sizeof t);
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    thresholding *t = selection->scratch;
    if (!dyn_search_begin(&t->search, selection, index, tile))
        return false;
    const dyn_settings *settings = selection->settings;
    float keys = (float)dyn_max(tile->keys.range.end - tile->keys.range.begin, 1);
    /* A row gains every key that its neighbours keep, so a lower tile has a lower threshold. */
    t->log_fraction = logf(settings->threshold * dyn_head_factor(settings, tile->rows.head) *
                           sqrtf(sqrtf((float)tile->rows.rows / DYN_PANEL) / keys));
    return true;
}

/* Leaves the candidates that pass in t->passed, and returns how many they are. */
static int find_passing(dyn_selection *selection, const dyn_row_sums *sums) {
    thresholding *t = selection->scratch;
    const dyn_search *s = &t->search;
    float thresholds[DYNATTN_MAX_TILE_ROWS];
    for (int r = 0; r < s->tile.rows; r++)
        thresholds[r] = sums->maxima[r] + dyn_rough_log(sums->sums[r]) + t->log_fraction;
    float margins[DYN_SEGMENT];
    dyn_filter(&selection->estimator, &s->tile, s->strips, thresholds, 1, s->room, margins);
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        t->passed[word] =
            s->candidates[word] & s->tile.head->kernels->predict.above(margins + 64 * word, 0);
    return dyn_count_in(t->passed, DYN_SEGMENT_WORDS);
}

static bool next(dyn_selection *selection, const dyn_references *references, dyn_tile *tile) {
    thresholding *t = selection->scratch;
    dyn_search *s = &t->search;
    if (!dyn_search_advance(s))
        return false;
    bool thinned =
        dyn_search_estimates(s) &&
        !dyn_search_is_flat(s, selection->settings, find_passing(selection, references->sums));
    tile->keys = dyn_search_keys(s, thinned ? t->passed : s->candidates);
    return true;
}

const dyn_selector dyn_threshold_selector = {
    .plan = dyn_search_plan, .reserve = reserve, .begin = begin, .next = next};
