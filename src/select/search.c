#include "select/search.h"

#include "head/visibility.h"

/* Each of these is a break-even in time, and none bears on the error. */
enum {
    MOST_TRACKS = 8,   /* tiles that search in step, and so find each other's keys in the caches */
    FLAT_STREAK = 2,   /* segments in a row that keep nearly all, after which a tile runs dense */
    FEWEST_KEYS = 256, /* a unit that sees no more than this runs dense */
    FEWEST_ROWS = 48   /* rows for each key head that repay packing */
};

/* The keys that a whole head must see. A sample to a low tolerance keeps more of them. */
static int64_t fewest_for_head(const dyn_settings *settings) {
    return !settings->samples ? FEWEST_KEYS : FEWEST_KEYS * (settings->tolerance < 0.04F ? 4 : 2);
}

/* Why sparsity cannot pay for this head, or NULL. Only its shape decides. */
static const char *why_dense(const dyn_job *job, const dyn_settings *settings,
                             const dyn_head *head) {
    if (!settings->may_fall_back)
        return NULL;
    dyn_range reach = dyn_reach(head, 0, head->rows);
    if (dyn_min(reach.end - reach.begin, head->before + head->after) <= fewest_for_head(settings))
        return "too few visible keys to repay an estimate";
    if (head->rows <= DYNATTN_MAX_STEP_ROWS || head->rows * dyn_group_size(job) < FEWEST_ROWS)
        return "too few rows to repay packing the keys";
    return NULL;
}

dyn_plan dyn_search_plan(const dyn_job *job, const dyn_settings *settings) {
    const char *reason = "";
    for (int64_t item = 0; reason && item < job->problem.q.shape[0]; item++) {
        dyn_head head = dyn_head_of(job, item, 0);
        reason = why_dense(job, settings, &head);
    }
    if (reason) {
        dyn_plan dense = dyn_dense_selector.plan(job, settings);
        dense.unit_rows = dense.tallest_tile =
            dyn_whole_tiles(dense.unit_rows, settings->tile_rows);
        dense.why_dense = reason;
        return dense;
    }
    int rows = job->attends ? MOST_TRACKS * DYN_PANEL : DYN_DENSE_ROWS;
    int tiles = dyn_whole_tiles(rows, settings->tile_rows) / settings->tile_rows;
    return (dyn_plan){.unit_rows = tiles * settings->tile_rows,
                      .tallest_tile = settings->tile_rows,
                      .predicts = true,
                      .unit_may_shrink = job->attends,
                      .tracks = job->attends ? (int)dyn_min(tiles, MOST_TRACKS) : 1};
}

dyn_search dyn_search_reserve(const dyn_selection *selection, int near_keys, dyn_arena *arena) {
    const dyn_settings *settings = selection->settings;
    int rows = settings->prediction.predictor->filter ? 0 : settings->tile_rows;
    return (dyn_search){.near_keys = near_keys,
                        .room = dyn_take(arena, rows * DYN_SEGMENT, sizeof(float))};
}

static bool holds(dyn_range range, int64_t key) {
    return key >= range.begin && key < range.end;
}

/* A mask that hides the tile's own place, as the empty end of an engine's cache is hidden, puts the
 * tile at the end of what it shows. */
int64_t dyn_search_position(const dyn_search *s) {
    int64_t position = s->tile.first_row + s->tile.head->shift;
    return s->tile.head->views ? dyn_min(position, s->reach.end - s->tile.rows) : position;
}

/* Lists the keys that run first, and returns how many. */
static int list_near_keys(dyn_search *s) {
    const dyn_head *head = s->tile.head;
    int64_t position = dyn_search_position(s);
    s->near.begin = dyn_clamp(position - s->near_keys, s->reach.begin, s->reach.end);
    s->near.end = dyn_clamp(position + s->tile.rows + s->near_keys, s->reach.begin, s->reach.end);
    int64_t first = head->views ? s->reach.begin : 0;
    int64_t last = (head->views ? s->reach.end : head->keys) - 1;
    s->inner = (dyn_range){dyn_max(s->reach.begin, first + 1), dyn_min(s->reach.end, last)};
    int count = 0;
    if (holds(s->reach, first) && !holds(s->near, first))
        s->first_keys[count++] = (int32_t)first;
    for (int64_t key = s->near.begin; key < s->near.end; key++)
        s->first_keys[count++] = (int32_t)key;
    if (last > first && holds(s->reach, last) && !holds(s->near, last))
        s->first_keys[count++] = (int32_t)last;
    return count;
}

/* Whether the DYN_DENSE_ROWS rows that hold this tile see too few keys for a search. */
static bool sees_few_keys(const dyn_settings *settings, const dyn_rows *tile) {
    int rows = dyn_whole_tiles(DYN_DENSE_ROWS, settings->tile_rows);
    int64_t first = tile->first_row - tile->first_row % rows;
    dyn_range keys = dyn_seen_range(
        &(dyn_rows){tile->head, first, (int)dyn_min(rows, tile->head->rows - first)});
    return settings->may_fall_back && keys.end - keys.begin <= FEWEST_KEYS;
}

bool dyn_search_begin(dyn_search *s, dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_settings *settings = selection->settings;
    const dyn_rows *unit = &selection->unit;
    if (selection->plan->why_dense)
        return dyn_dense_selector.begin(selection, index, tile);
    if (!dyn_nth_tile(unit, index, settings->tile_rows, tile))
        return false;
    tile->keys.range = dyn_seen_range(&tile->rows);
    if (why_dense(selection->job, settings, unit->head) || sees_few_keys(settings, &tile->rows))
        return true;
    s->tile = tile->rows;
    s->reach = tile->keys.range;
    tile->keys.list = s->first_keys;
    tile->keys.listed = list_near_keys(s);
    tile->adaptive = true;
    s->next = s->near.begin - s->near.begin % DYN_SEGMENT;
    s->flat_streak = 0;
    if (settings->prediction.predictor->begin)
        settings->prediction.predictor->begin(&selection->estimator, &s->tile);
    return true;
}

/* Narrows the segment to the strips that still hold candidates. */
static void strike_near_keys(dyn_search *s) {
    s->strips = (dyn_range){0, 0};
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        int64_t base = s->first_key + word * 64;
        s->candidates[word] &= ~dyn_bit_range(s->near.begin - base, s->near.end - base);
        if (s->candidates[word])
            s->strips = (dyn_range){s->strips.end ? s->strips.begin : base,
                                    dyn_min(base + 64, s->reach.end)};
    }
    s->candidate_count = dyn_count_in(s->candidates, DYN_SEGMENT_WORDS);
}

/* The tile's own segment comes first, then the earlier ones, then the later ones, each nearest
 * first, since those are the likeliest to raise a reference. */
bool dyn_search_advance(dyn_search *s) {
    int64_t own = s->near.begin - s->near.begin % DYN_SEGMENT;
    int64_t first_key = s->first_key = s->next;
    if (first_key > own)
        s->next += DYN_SEGMENT;
    else
        s->next = first_key > s->reach.begin ? first_key - DYN_SEGMENT : own + DYN_SEGMENT;
    if (first_key >= s->reach.end)
        return false;
    s->candidate_count = dyn_find_seen(&s->tile, s->inner, first_key, s->candidates);
    s->strips = (dyn_range){first_key, first_key + DYN_SEGMENT};
    if (s->candidate_count < DYN_SEGMENT ||
        (s->near.begin < s->strips.end && s->strips.begin < s->near.end))
        strike_near_keys(s);
    return true;
}

bool dyn_search_gave_up(const dyn_search *s) {
    return s->flat_streak >= FLAT_STREAK;
}

bool dyn_search_estimates(const dyn_search *s) {
    return s->candidate_count > 0 && !dyn_search_gave_up(s);
}

bool dyn_search_is_flat(dyn_search *s, const dyn_settings *settings, int needed) {
    bool flat = settings->may_fall_back && 10 * needed > 9 * s->candidate_count;
    s->flat_streak = flat ? s->flat_streak + (s->candidate_count > DYN_SEGMENT / 2) : 0;
    return flat;
}
