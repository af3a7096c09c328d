/* What must hold for any design and any pattern, on seeded random ones. */
#include "support.h"

enum { TRIALS = 150 };

static void vary(dynattn_sim_design *design, uint64_t *seed, const char *key, int64_t lowest,
                 int64_t highest) {
    double unused;
    if (dynattn_sim_design_get(design, key, &unused) == DYNATTN_OK) {
        set(design, key, (double)draw(seed, lowest, highest));
    }
}

/* Small, with few banks and short queues, so that everything gets to push back. */
static dynattn_sim_design *random_design(const char *preset, uint64_t *seed) {
    static const struct {
        const char *key;
        int64_t lowest, highest;
    } ranges[] = {{"dram_gb_per_s", 1, 30},
                  {"dram_latency", 0, 30},
                  {"buffer_kib", 3, 6},
                  {"window_rows", 1, 24},
                  {"query_banks", 2, 3},
                  {"output_banks", 1, 2},
                  {"block_queue", 1, 4},
                  {"arrays", 1, 4},
                  {"array_rows", 1, 8},
                  {"array_columns", 1, 6},
                  {"divide_lanes", 1, 8},
                  {"predict_rows", 1, 6},
                  {"predict_columns", 1, 9},
                  {"m", 2, 8},
                  {"strip_keys", 2, 8},
                  {"n", 2, 4},
                  {"block_scheduling", 0, 1},
                  {"block_span", 1, 3},
                  {"pairs_per_cycle", 1, 3},
                  {"global_columns", 1, 3},
                  {"rank", 1, 9},
                  {"reorder", 0, 1}};
    dynattn_sim_design *design = free_design(preset);
    do {
        for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
            vary(design, seed, ranges[i].key, ranges[i].lowest, ranges[i].highest);
        }
    } while (dynattn_sim_design_check(design) != DYNATTN_OK);
    return design;
}

static bool is_visible(const scene *heads, int64_t row, int64_t key) {
    return !heads->causal || key <= row % heads->rows + heads->keys - heads->rows;
}

static scene random_scene(uint64_t *seed) {
    const int64_t count = draw(seed, 1, 3), rows = draw(seed, 1, 40), keys = draw(seed, 1, 200);
    scene heads = scene_create(count, rows, keys, (int32_t)draw(seed, 1, 8));
    heads.causal = (int32_t)draw(seed, 0, 1);
    const int64_t sixteenths = draw(seed, 0, 4) * draw(seed, 0, 4);
    for (int64_t i = 0; i < count * rows * keys; i++) {
        heads.mask[i] = draw(seed, 0, 15) < sixteenths;
    }
    return heads;
}

static int64_t visible_kept(const scene *heads) {
    int64_t count = 0;
    for (int64_t i = 0; i < heads->heads * heads->rows * heads->keys; i++) {
        count += heads->mask[i] && is_visible(heads, i / heads->keys, i % heads->keys);
    }
    return count;
}

typedef struct audit {
    scene *heads;
    int64_t slots, width, strip, span;
    int64_t scores, blocks;
} audit;

/* Strikes each score from the mask, so that a second visit fails. */
static void strike(void *user, int64_t head, const dynattn_sim_slot *slots, int64_t count) {
    audit *self = user;
    assert_in_range(count, 1, self->slots);
    int64_t strips = 1;
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = head * self->heads->rows + slots[i].query;
        const int64_t strip = slots[i].keys[0] / self->strip;
        strips += i > 0 && strip != slots[i - 1].keys[0] / self->strip;
        assert_in_range(slots[i].count, 1, self->width);
        for (int64_t j = 0; j < slots[i].count; j++) {
            uint8_t *kept = &self->heads->mask[row * self->heads->keys + slots[i].keys[j]];
            assert_true(*kept && is_visible(self->heads, row, slots[i].keys[j]));
            assert_int_equal(slots[i].keys[j] / self->strip, strip);
            *kept = 0;
            self->scores++;
        }
    }
    assert_true(strips <= self->span);
    self->blocks++;
}

TEST(every_kept_score_is_executed_once) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 4 * TRIALS; trial++) {
        const bool sanger = trial % 4 == 0;
        dynattn_sim_design *design = random_design(sanger ? "sanger" : "dynax-s", &seed);
        scene heads = random_scene(&seed);
        const int64_t kept = visible_kept(&heads), blocks = measure(design, &heads, "blocks");
        audit seen = {.heads = &heads,
                      .slots = get(design, "array_rows"),
                      .width = get(design, "array_columns"),
                      .strip = get(design, sanger ? "strip_keys" : "m"),
                      .span = sanger ? 1 : get(design, "block_span")};
        const dynattn_sim_workload work = scene_workload(&heads);
        assert_ok(dynattn_sim_schedule(design, &work, strike, &seen));
        assert_int_equal(seen.scores, kept);
        assert_int_equal(seen.blocks, blocks);
        scene_destroy(&heads);
        dynattn_sim_design_destroy(design);
    }
}

typedef struct timeline {
    int64_t array_free_at[4], array_cycles, last_end;
} timeline;

static void follow(void *user, const dynattn_sim_span *span) {
    timeline *self = user;
    assert_true(span->begin < span->end && span->end >= self->last_end);
    self->last_end = span->end;
    if (strcmp(span->unit, "execute") == 0) {
        assert_true(span->begin >= self->array_free_at[span->instance]);
        self->array_free_at[span->instance] = span->end;
        self->array_cycles += span->end - span->begin;
    }
}

static int64_t sum_of(const dynattn_sim_report *report, const char *prefix) {
    int64_t sum = 0;
    const char *name;
    for (int32_t i = 0; (name = dynattn_sim_counter_name(report, i)); i++) {
        assert_true(dynattn_sim_counter(report, name) >= 0);
        sum += strncmp(name, prefix, strlen(prefix)) == 0 ? dynattn_sim_counter(report, name) : 0;
    }
    return sum;
}

static void check_run(const dynattn_sim_design *design, scene *heads) {
    const bool dense = strcmp(dynattn_sim_design_kind(design), "dense") == 0;
    const dynattn_sim_workload work = scene_workload(heads);
    timeline spans = {0};
    dynattn_sim_report *report;
    assert_ok(dynattn_sim_run(design, &work, follow, &spans, &report));
    const int64_t cycles = sum_of(report, "cycles"), kept = visible_kept(heads);
    const int64_t executed = sum_of(report, "executed");

    assert_int_equal(sum_of(report, "busy") + sum_of(report, "stalls."),
                     cycles * (dense ? 1 : get(design, "arrays")));
    assert_int_equal(sum_of(report, "units."), cycles * (dense ? 2 : 4));
    assert_int_equal(sum_of(report, "busy"), spans.array_cycles);
    assert_true(spans.last_end <= cycles);
    assert_int_equal(sum_of(report, "kept"), kept);
    assert_true(dense ? executed >= sum_of(report, "visible") : executed == kept);

    const int64_t bytes = sum_of(report, "traffic.dram_");
    assert_true(cycles * sum_of(report, "multipliers.execute") >= executed * 2 * heads->head_size);
    assert_true(cycles * get(design, "dram_gb_per_s") * 1000 >= bytes * get(design, "clock_mhz"));
    assert_true(bytes >= heads->heads * (2 * heads->rows + heads->keys) * heads->head_size * 2);
    assert_true(sum_of(report, "places.offered") >= sum_of(report, "places.fewest"));
    dynattn_sim_report_destroy(report);
}

TEST(cycles_add_up_and_respect_the_bounds) {
    uint64_t seed = 2;
    const char *preset;
    for (int32_t i = 0; (preset = dynattn_sim_preset_name(i)); i++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            dynattn_sim_design *design = random_design(preset, &seed);
            scene heads = random_scene(&seed);
            check_run(design, &heads);
            scene_destroy(&heads);
            dynattn_sim_design_destroy(design);
        }
    }
}

TEST(a_tile_runs_as_its_rows) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    scene head = scene_create(1, 10, 10, 8);
    head.causal = 1;
    keep_everywhere(&head, 3, 6);
    const int64_t offsets[] = {0, 3, 6, 9};
    const int32_t indices[] = {3, 4, 5, 3, 4, 5, 3, 4, 5};
    const dynattn_pattern tiles = {sizeof tiles, 1, 1, 10, 10, 4, offsets, indices, NULL, NULL};
    const dynattn_sim_workload work = {sizeof work, &tiles, 8, 1, 1};
    dynattn_sim_report *report;
    assert_ok(dynattn_sim_run(design, &work, NULL, NULL, &report));
    assert_int_equal(dynattn_sim_counter(report, "kept"), 1 + 2 + 5 * 3);
    assert_int_equal(dynattn_sim_counter(report, "cycles"), measure(design, &head, "cycles"));
    dynattn_sim_report_destroy(report);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}
