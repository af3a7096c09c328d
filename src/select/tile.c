/* The "tile" method. The keys near a tile run first, exactly, and give each row a reference: its
 * weight so far. The other keys are then estimated a segment at a time, against a bar for each row.
 * A key that passes in any row stays. Of the others a sample stays, the heavier ones more often,
 * and stands in for the rest. Keys run as soon as they fill a block, which moves the bars for the
 * segments still to come. */
#include "head/visibility.h"
#include "select/budget.h"
#include "select/methods.h"

enum {
    MOST_TRACKS = 8, /* tiles that search in step, and so find each other's keys in the caches */
    UNITS_A_WORKER = 16,
    FLAT_STREAK = 2,   /* segments in a row that keep nearly all, after which a tile runs dense */
    FEWEST_KEYS = 256, /* a unit that sees no more than this runs dense */
    FEWEST_ROWS = 48   /* rows for each key head that repay packing, when there is no cache */
};

/* Below this share of a segment's keys, the estimate costs more than they do. */
#define USUAL_DENSITY 0.04F
#define MOST_ROUGHNESS 4

/* The search for one tile's keys. */
typedef struct search {
    dyn_rows tile;
    dyn_range reach, near;
    dyn_range inner; /* the reach less the first and last keys, which act as attention sinks */
    int64_t next;    /* the first key of the next segment */
    float share;     /* of a row's denominator, that a key must pass if there is no sample */
    dyn_budget budget;
    uint32_t seed;
    int flat_streak;
    float density; /* of the latest segments */
    /* The references after this many blocks: the logarithms of the rows' denominators, their mean,
     * and the mean moments. */
    int64_t blocks;
    float levels[DYNATTN_MAX_TILE_ROWS], level, moments[DYN_MOMENTS];
    float *room; /* for dyn_filter() */
    uint64_t passed[DYN_SEGMENT_WORDS];
    float multipliers[DYN_SEGMENT];
    int32_t first_keys[DYNATTN_MAX_TILE_ROWS + 2 * DYN_NEAR_KEYS + 2];
} search;

/* Why sparsity cannot pay for this head, or NULL. Only its shape decides. */
static const char *why_dense(const dyn_job *job, const dyn_settings *settings,
                             const dyn_head *head) {
    if (!settings->may_fall_back)
        return NULL;
    dyn_range reach = dyn_reach(head, 0, head->rows);
    if (dyn_min(reach.end - reach.begin, head->before + head->after) <= FEWEST_KEYS)
        return "too few visible keys to repay an estimate";
    if (head->rows <= DYNATTN_MAX_STEP_ROWS || head->rows * dyn_sharing(job) < FEWEST_ROWS)
        return "too few rows to repay packing the keys; pass a cache";
    return NULL;
}

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    const char *reason = "";
    for (int64_t item = 0; reason && item < job->problem.q.shape[0]; item++) {
        dyn_head head = dyn_head_of(job, item, 0);
        reason = why_dense(job, settings, &head);
    }
    bool is_step = job->problem.q.shape[2] == 1 && settings->samples &&
                   settings->prediction.predictor->estimate_step;
    if (reason || is_step) {
        const dyn_selector *instead = reason ? &dyn_dense_selector : &dyn_step_selector;
        dyn_plan result = instead->plan(job, settings);
        result.unit_rows = result.tallest_tile =
            dyn_whole_tiles(result.unit_rows, settings->tile_rows);
        result.why_dense = reason;
        result.instead = instead;
        return result;
    }
    /* Tiles owe nothing to their unit, so it can shrink until every thread has several. */
    int rows = job->attends ? MOST_TRACKS * DYN_PANEL : DYN_DENSE_ROWS;
    int tiles = dyn_whole_tiles(rows, settings->tile_rows) / settings->tile_rows;
    const int64_t *shape = job->problem.q.shape;
    int64_t all_tiles = shape[0] * shape[1] * dyn_ceil_div(shape[2], settings->tile_rows);
    if (job->attends && job->workers > 1)
        tiles = (int)dyn_clamp(all_tiles / (UNITS_A_WORKER * job->workers), 1, tiles);
    return (dyn_plan){.unit_rows = tiles * settings->tile_rows,
                      .tallest_tile = settings->tile_rows,
                      .predicts = true,
                      .samples = settings->samples,
                      .tracks = job->attends ? (int)dyn_min(tiles, MOST_TRACKS) : 1};
}

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    const dyn_settings *settings = selection->settings;
    int rows = settings->prediction.predictor->filter ? 0 : settings->tile_rows;
    search s = {.room = dyn_take(arena, rows * DYN_SEGMENT, sizeof(float))};
    return dyn_place(arena, &s, sizeof s);
}

static bool holds(dyn_range range, int64_t key) {
    return key >= range.begin && key < range.end;
}

/* Where the tile's first row stands. A mask that hides that place, as the empty end of an engine's
 * cache is hidden, puts the tile at the end of what it shows. */
static int64_t position_of(const search *s) {
    int64_t position = s->tile.first_row + s->tile.head->shift;
    return s->tile.head->views ? dyn_min(position, s->reach.end - s->tile.rows) : position;
}

/* Lists the keys that run first, and returns how many. */
static int list_near_keys(search *s) {
    const dyn_head *head = s->tile.head;
    int64_t position = position_of(s);
    s->near.begin = dyn_clamp(position - DYN_NEAR_KEYS, s->reach.begin, s->reach.end);
    s->near.end = dyn_clamp(position + s->tile.rows + DYN_NEAR_KEYS, s->reach.begin, s->reach.end);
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

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_settings *settings = selection->settings;
    const dyn_rows *unit = &selection->unit;
    if (!dyn_nth_tile(unit, index, settings->tile_rows, tile))
        return false;
    tile->keys.range = dyn_seen_range(&tile->rows);
    if (why_dense(selection->job, settings, unit->head) || sees_few_keys(settings, &tile->rows))
        return true;
    search *s = selection->scratch;
    s->tile = tile->rows;
    s->reach = tile->keys.range;
    tile->keys.list = s->first_keys;
    tile->keys.listed = list_near_keys(s);
    tile->adaptive = true;
    s->next = s->near.begin - s->near.begin % DYN_SEGMENT;
    tile->sampled = settings->samples;
    float factor = dyn_head_factor(settings, unit->head);
    tile->tolerance = settings->samples ? settings->tolerance * factor : 0;
    float reach_keys = (float)dyn_max(s->reach.end - s->reach.begin, 1);
    dyn_budget_begin(&s->budget, settings->tolerance * factor, s->reach.end - s->reach.begin,
                     tile->keys.listed);
    /* A row gains every key that its neighbours keep, so a lower tile has a lower bar. */
    s->share =
        settings->threshold * factor * sqrtf(sqrtf((float)s->tile.rows / DYN_PANEL) / reach_keys);
    /* By position, so that neither padding nor the place in a batch changes a result. */
    s->seed =
        dyn_scramble(dyn_scramble((uint32_t)unit->head->index + 1) ^ (uint32_t)position_of(s));
    s->flat_streak = 0;
    s->blocks = -1;
    s->density = USUAL_DENSITY;
    if (settings->prediction.predictor->begin)
        settings->prediction.predictor->begin(&selection->estimator, &s->tile);
    return true;
}

/* The first key of the next segment, or -1. The tile's own comes first, then the earlier ones, then
 * the later ones, each nearest first, since those are the likeliest to raise a reference. */
static int64_t take_segment(search *s) {
    int64_t own = s->near.begin - s->near.begin % DYN_SEGMENT;
    int64_t first_key = s->next;
    if (first_key > own)
        s->next += DYN_SEGMENT;
    else
        s->next = first_key > s->reach.begin ? first_key - DYN_SEGMENT : own + DYN_SEGMENT;
    return first_key < s->reach.end ? first_key : -1;
}

/* Within 0.006, from a float's own exponent and digits. */
static inline float rough_log(float x) {
    uint32_t bits = dyn_bits_of_float(x);
    float digits = (float)(int32_t)(bits & 0x7FFFFF) * 0x1p-23F;
    float octaves = (float)((int32_t)(bits >> 23) - 127) + digits + 0.3466F * digits * (1 - digits);
    return 0.693147F * octaves;
}

/* How many times the usual variance the next estimates may have. A rougher estimate is quicker but
 * keeps more keys, which costs little while few are kept. */
static float roughness(const search *s) {
    return fminf(fmaxf(USUAL_DENSITY / (s->density + 1e-6F), 1), MOST_ROUGHNESS);
}

/* Estimates `keys`, and clears the bits of `passed` for those that go. */
static void thin_out(const dyn_selection *selection, const dyn_references *references,
                     dyn_range keys, uint64_t *passed) {
    search *s = selection->scratch;
    bool samples = selection->settings->samples;
    int rows = s->tile.rows;
    if (*references->blocks != s->blocks) { /* the references have moved */
        s->blocks = *references->blocks;
        float level = 0;
        for (int r = 0; r < rows; r++)
            s->levels[r] = references->maxima[r] + rough_log(references->sums[r]);
        for (int r = 0; r < rows; r++)
            level += s->levels[r];
        s->level = level / (float)rows;
        if (samples)
            dyn_mean_moments(references, rows, s->moments);
    }
    if (samples)
        dyn_budget_plan(&s->budget, s->moments, *references->waiting, s->level);
    float log_share = logf(samples ? s->budget.bar : s->share);
    float bars[DYNATTN_MAX_TILE_ROWS];
    for (int r = 0; r < rows; r++)
        bars[r] = s->levels[r] + log_share;
    float margins[DYN_SEGMENT];
    dyn_filter(&selection->estimator, &s->tile, keys, bars, samples ? roughness(s) : 1, s->room,
               margins);
    const dyn_predict_kernels *kernels = &s->tile.head->kernels->predict;
    uint32_t seed = s->seed + (uint32_t)(keys.begin - keys.begin % DYN_SEGMENT);
    if (samples)
        dyn_budget_draw(&s->budget, kernels, seed, margins, passed, s->multipliers);
    for (int word = 0; !samples && word < DYN_SEGMENT_WORDS; word++)
        passed[word] &= kernels->above(margins + 64 * word, 0);
}

/* Narrows a segment's `keys` to the strips that still hold any, and returns how many are left. */
static int strike_near_keys(const search *s, uint64_t *far, dyn_range *keys) {
    int64_t first_key = keys->begin;
    *keys = (dyn_range){0, 0};
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        int64_t base = first_key + word * 64;
        far[word] &= ~dyn_bit_range(s->near.begin - base, s->near.end - base);
        if (far[word])
            *keys = (dyn_range){keys->end ? keys->begin : base, dyn_min(base + 64, s->reach.end)};
    }
    return dyn_count_in(far, DYN_SEGMENT_WORDS);
}

/* Leaves the segment's kept keys in s->passed. Returns whether they have multipliers. */
static bool search_segment(const dyn_selection *selection, const dyn_references *references,
                           int64_t first_key) {
    search *s = selection->scratch;
    uint64_t far[DYN_SEGMENT_WORDS];
    int candidates = dyn_find_seen(&s->tile, s->inner, first_key, far);
    dyn_range keys = {first_key, first_key + DYN_SEGMENT};
    if (candidates < DYN_SEGMENT || (s->near.begin < keys.end && keys.begin < s->near.end))
        candidates = strike_near_keys(s, far, &keys);
    memcpy(s->passed, far, sizeof far);
    if (candidates == 0 || s->flat_streak >= FLAT_STREAK)
        return false;
    uint64_t passed[DYN_SEGMENT_WORDS];
    memcpy(passed, far, sizeof far);
    thin_out(selection, references, keys, passed);
    int survivors = dyn_count_in(passed, DYN_SEGMENT_WORDS);
    /* Flat scores spread their weight over keys that are each too light to pass once the
     * reference has grown, and estimating them would be a waste besides. */
    bool flat = dyn_is_flat(selection->settings, survivors, candidates);
    s->flat_streak = flat ? s->flat_streak + (candidates > DYN_SEGMENT / 2) : 0;
    if (!flat)
        memcpy(s->passed, passed, sizeof passed);
    s->density += ((float)survivors - s->density * (float)candidates) / (2 * DYN_SEGMENT);
    s->budget.searched += (float)candidates;
    s->budget.kept = flat ? candidates : survivors;
    s->budget.latest = flat ? 0 : s->budget.latest;
    return !flat && selection->settings->samples;
}

static bool next(dyn_selection *selection, const dyn_references *references, dyn_keys *keys) {
    search *s = selection->scratch;
    int64_t first_key = take_segment(s);
    if (first_key < 0)
        return false;
    bool sampled = search_segment(selection, references, first_key);
    *keys = (dyn_keys){.range = {first_key, first_key + DYN_SEGMENT},
                       .bits = s->passed,
                       .base = first_key,
                       .multipliers = sampled ? s->multipliers : NULL};
    return true;
}

static const dyn_selector selector = {
    .plan = plan, .reserve = reserve, .begin = begin, .next = next};
const dyn_method dyn_tile_method = {"tile",
                                    &selector,
                                    NULL,
                                    DYN_READS_ESTIMATES | DYN_READS_THRESHOLD | DYN_READS_FACTORS |
                                        DYN_READS_CACHE | DYN_READS_TOLERANCE | DYN_FALLS_BACK,
                                    {.prediction = {.predictor = &dyn_centered_predictor},
                                     .tile_rows = 32,
                                     .threshold = 0.1F,
                                     .tolerance = 0.05F}};
