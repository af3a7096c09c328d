/* Holds "tile" with a threshold to its rule, which is written out here in float64 from
 * docs/methods.md.
 *
 * A kept key raises the threshold for later ones, so one near tie could part the library and the
 * reference for good. The reference therefore walks a tile in the rule's order, judges each of the
 * library's choices, and goes on from that choice. */
#include "support/testing.h"

#include <inttypes.h>

enum { NEAR = 63, SEGMENT = 512, BLOCK = 96, MOST_KEYS = 2600, MOST_ROWS = DYNATTN_MAX_TILE_ROWS };

/* How far from the threshold, in the logarithm of a weight, a key must be for its fate to be
 * certain. */
typedef struct margins {
    double above, below;
} margins;

typedef struct tile {
    const dynattn_problem *problem;
    const dynattn_options *options;
    margins margins;
    int64_t head, first_row, rows;
    bool kept[MOST_KEYS]; /* by the library */
    bool settled[MOST_KEYS];
    double denominators[MOST_ROWS];
    int64_t waiting[BLOCK + SEGMENT];
    int waiting_count, flat_in_a_row;
} tile;

/* What the drawn cases have met, so that none of the rule goes untried. */
static struct { int64_t kept, dropped, ties, few_keys, few_rows, flat_segments, flat_tiles; } met;

typedef struct span {
    int64_t begin, end;
} span;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static int64_t own_key(const dynattn_problem *p, int64_t row) {
    return p->alignment == DYNATTN_TOP_LEFT ? row : row + p->k.shape[2] - p->q.shape[2];
}

/* The keys that any of these rows sees. */
static span reach(const dynattn_problem *p, int64_t first_row, int64_t rows) {
    int64_t after = p->causal ? 0 : p->window_after;
    span s = {0, p->k.shape[2]};
    if (p->window_before >= 0)
        s.begin = most(0, own_key(p, first_row) - p->window_before);
    if (after >= 0)
        s.end = least(s.end, own_key(p, first_row + rows - 1) + after + 1);
    return s;
}

static double score(const tile *t, int64_t row, int64_t key) {
    return oracle_score(t->problem, 0, t->head, t->first_row + row, key);
}

static void run(tile *t, int64_t key) {
    for (int64_t row = 0; row < t->rows; row++)
        t->denominators[row] += exp(score(t, row, key));
}

static void require(const tile *t, int64_t key, bool kept, const char *why) {
    if (t->kept[key] != kept)
        fail_test("head %" PRId64 ", row %" PRId64 ": key %" PRId64 " was %s, but %s", t->head,
                  t->first_row, key, kept ? "dropped" : "kept", why);
}

static void require_the_rest(tile *t, span keys, const char *why) {
    for (int64_t key = keys.begin; key < keys.end; key++)
        if (!t->settled[key])
            require(t, key, true, why);
}

static void run_near_keys(tile *t, span keys) {
    int64_t own = own_key(t->problem, t->first_row);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        bool near = key >= own - NEAR && key <= own + t->rows - 1 + NEAR;
        t->settled[key] = near || key == 0 || key == t->problem->k.shape[2] - 1;
        if (t->settled[key]) {
            require(t, key, true, "it is near, first or last");
            run(t, key);
        }
    }
}

/* The logarithm of a key's weight over the threshold, in the row where that is largest. */
static double height(const tile *t, int64_t key, double share) {
    double highest = -INFINITY;
    for (int64_t row = 0; row < t->rows; row++)
        highest = fmax(highest, score(t, row, key) - log(share * t->denominators[row]));
    return highest;
}

static void run_full_blocks(tile *t) {
    int full = t->waiting_count / BLOCK * BLOCK;
    for (int i = 0; i < full; i++)
        run(t, t->waiting[i]);
    t->waiting_count -= full;
    memmove(t->waiting, t->waiting + full, sizeof *t->waiting * (size_t)t->waiting_count);
}

static void judge_segment(tile *t, int64_t index, span in_reach, double share) {
    span keys = {most(index * SEGMENT, in_reach.begin), least((index + 1) * SEGMENT, in_reach.end)};
    if (t->flat_in_a_row == 2) {
        met.flat_tiles += keys.begin < keys.end;
        require_the_rest(t, keys, "two segments in a row were flat");
        return;
    }
    double heights[SEGMENT];
    int count = 0, surely = 0, perhaps = 0, kept = 0;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        if (t->settled[key])
            continue;
        double h = heights[key - keys.begin] = height(t, key, share);
        count++;
        surely += h > t->margins.above;
        perhaps += h >= -t->margins.below;
        kept += t->kept[key];
    }
    bool may_fall_back = !t->options->never_dense;
    bool flat = may_fall_back && (surely > 0.9 * count || (perhaps > 0.9 * count && kept == count));
    met.flat_segments += flat;
    if (count > 0) /* a flat segment with few keys to judge neither counts nor ends a run */
        t->flat_in_a_row = flat ? t->flat_in_a_row + (count > SEGMENT / 2) : 0;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        if (t->settled[key])
            continue;
        double h = heights[key - keys.begin];
        if (flat || h > t->margins.above)
            require(t, key, true, flat ? "its segment is flat" : "it is above the threshold");
        else if (h < -t->margins.below)
            require(t, key, false, "it is below the threshold");
        else
            met.ties++;
        ++*(t->kept[key] ? &met.kept : &met.dropped);
        t->settled[key] = true;
        if (t->kept[key])
            t->waiting[t->waiting_count++] = key;
    }
    run_full_blocks(t);
}

static bool falls_back_at_once(const tile *t) {
    const dynattn_problem *p = t->problem;
    if (t->options->never_dense)
        return false;
    int64_t together = most(128 / t->options->tile_rows, 1) * t->options->tile_rows;
    int64_t first = t->first_row / together * together;
    span seen = reach(p, first, least(together, p->q.shape[2] - first));
    int64_t after = p->causal ? 0 : p->window_after;
    bool narrow = p->window_before >= 0 && after >= 0 && p->window_before + after <= 256;
    bool few_keys = seen.end - seen.begin <= 256 || narrow;
    bool few_rows = p->q.shape[2] <= DYNATTN_MAX_STEP_ROWS ||
                    p->q.shape[2] * p->q.shape[1] / p->k.shape[1] < 48;
    met.few_keys += few_keys && !few_rows;
    met.few_rows += few_rows && !few_keys;
    return few_keys || few_rows;
}

static void judge_tile(tile *t) {
    const dynattn_options *o = t->options;
    span keys = reach(t->problem, t->first_row, t->rows);
    if (falls_back_at_once(t)) {
        require_the_rest(t, keys, "these rows fall back");
        return;
    }
    for (int64_t row = 0; row < t->rows && t->problem->sinks; row++)
        t->denominators[row] = exp((double)t->problem->sinks[t->head]);
    run_near_keys(t, keys);
    double share = o->threshold * (o->head_factors ? o->head_factors[t->head] : 1) *
                   pow((double)t->rows / 32, 0.25) / sqrt((double)(keys.end - keys.begin));
    /* Back from the segment of the first near key, then on from the one after it. */
    int64_t first_near = most(own_key(t->problem, t->first_row) - NEAR, 0);
    int64_t start = most(first_near, keys.begin) / SEGMENT;
    for (int64_t i = start; i >= 0; i--)
        judge_segment(t, i, keys, share);
    for (int64_t i = start + 1; i * SEGMENT < keys.end; i++)
        judge_segment(t, i, keys, share);
}

static void judge_pattern(const dynattn_problem *p, const dynattn_options *o, margins m) {
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(p, o, NULL, &pattern, NULL));
    assert_int_equal(pattern.tile_rows, o->tile_rows);
    const int64_t *offset = pattern.offsets;
    for (int64_t head = 0; head < pattern.heads; head++)
        for (int64_t row = 0; row < pattern.rows; row += o->tile_rows, offset++) {
            tile t = {.problem = p, .options = o, .margins = m, .head = head, .first_row = row};
            t.rows = least(o->tile_rows, pattern.rows - row);
            for (int64_t i = offset[0]; i < offset[1]; i++)
                t.kept[pattern.indices[i]] = true;
            judge_tile(&t);
        }
    dynattn_pattern_release(&pattern);
}

static void judge_drawn_case(const char *isa, const char *predictor, margins m) {
    static const float factors[] = {0.25F, 3}, sinks[] = {9, -1};
    int64_t heads = PICK(1, 1, 2);
    int64_t rows = PICK(1, 7, 23, 24, 47, 48, 70, 150);
    int64_t keys = one_in(5) ? PICK(200, 256, 257, 278, 279) : 300 + random_below(MOST_KEYS - 300);
    dynattn_problem p = peaked_problem(heads, rows, keys, PICK(4, 8, 13));
    p.scale = PICK(2, 10, 20, 30) / (20 * sqrt((double)p.q.shape[3]));
    p.causal = one_in(2);
    p.alignment = !p.causal && one_in(2) ? DYNATTN_TOP_LEFT : DYNATTN_BOTTOM_RIGHT;
    p.window_before = one_in(3) ? random_below(1200) : -1;
    p.window_after = one_in(3) ? random_below(1200) : -1;
    p.sinks = one_in(5) ? sinks : NULL;
    dynattn_options o = dynattn_default_options();
    o.predictor = predictor;
    o.threshold = PICK(1, 10, 100, 100, 1000) / 1000.0;
    o.tile_rows = PICK(1, 4, 8, 9, 32, 32, 32, 50, 128, 256);
    o.head_factors = one_in(3) ? factors : NULL;
    o.never_dense = one_in(2);
    o.isa = isa;
    judge_pattern(&p, &o, m);
}

static void judge_drawn_cases(void (*check)(const char *isa)) {
    memset(&met, 0, sizeof met);
    run_drawn_cases(150, check);
    assert_true(met.kept > 1000 && met.dropped > 1000);
    assert_true(met.few_keys > 0 && met.few_rows > 0);
    assert_true(met.flat_segments > 0 && met.flat_tiles > 0);
}

/* The library takes the logarithm of a denominator to within 0.006. */
static void judge_exact(const char *isa) {
    judge_drawn_case(isa, "exact", (margins){0.007, 0.007});
}

/* The channels left out add a variance of at most 0.2, so 2.5 is over five deviations. */
static void judge_centered(const char *isa) {
    judge_drawn_case(isa, "centered", (margins){2.5, INFINITY});
}

TEST(exact_estimates_follow_the_rule) {
    judge_drawn_cases(judge_exact);
    assert_true(met.ties * 100 < met.kept);
}

TEST(centered_estimates_keep_what_is_clearly_above_the_bar) {
    judge_drawn_cases(judge_centered);
}
