/* Cases small enough to count by hand, and other people's formulas. */
#include "support.h"

static int64_t events(const dynattn_sim_report *report, const char *unit, const char *kind,
                      int64_t width) {
    const dynattn_sim_event *event;
    for (int32_t i = 0; (event = dynattn_sim_report_event(report, i)); i++) {
        if (!strcmp(event->unit, unit) && !strcmp(event->kind, kind) && event->width == width) {
            return event->count;
        }
    }
    return 0;
}

static void assert_within(double value, double expected, double share) {
    if (fabs(value / expected - 1) > share) {
        fail_test("%.0f is not within %g of %.0f", value, share, expected);
    }
}

TEST(one_dynax_block) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    scene head = scene_create(1, 4, 8, 8);
    keep_everywhere(&head, 0, 2);
    dynattn_sim_report *report = simulate(design, &head);
    /* Three cycles to size and admit the job, its scales, and its queries. */
    const int64_t load = 3 + 1 + 4, predict = 1 + 1 + 8, select = 4 + 4 + 5, schedule = 1 + 5 + 4;
    const int64_t execute = 1 + 8 + 7 + 1 + 8, merge = 8, divide = 19 + 8, send = 2 + 4;
    const int64_t cycles = load + predict + select + schedule + execute + merge + divide + send;
    assert_int_equal(dynattn_sim_counter(report, "cycles"), cycles);
    assert_int_equal(dynattn_sim_counter(report, "busy"), execute);
    assert_int_equal(dynattn_sim_counter(report, "stalls.select"), 2 * select);
    assert_int_equal(dynattn_sim_counter(report, "units.predict.busy"), predict);
    assert_int_equal(dynattn_sim_counter(report, "stalls.schedule"), 2 * schedule + execute);
    assert_int_equal(dynattn_sim_counter(report, "stalls.drain"), 2 * (merge + divide + send));
    assert_int_equal(dynattn_sim_counter(report, "traffic.dram_read_bytes"), (1 + 4 + 8 + 8) * 16);
    assert_int_equal(dynattn_sim_counter(report, "traffic.dram_write_bytes"), 4 * 16);
    assert_int_equal(events(report, "dram", "dram", 0), 25 * 16 * 8);
    assert_int_equal(events(report, "predict", "multiply", 4 * 4), 4 * 8 * 4);
    assert_int_equal(events(report, "execute", "multiply", 12 * 12), 8 * 2 * 8);
    /* A window's rows hold one group: 4 indices of 3 bits and a 30-bit sum, or 8 estimates of 10.
     */
    assert_int_equal(dynattn_sim_counter(report, "predictor_bits.two_step"), 8 * (4 * 3 + 30));
    assert_int_equal(dynattn_sim_counter(report, "predictor_bits.one_step"), 8 * 8 * 10);
    dynattn_sim_report_destroy(report);

    /* Each of four requests waits, and so does the output. The values had 6 cycles to spare. */
    set(design, "dram_latency", 7);
    assert_int_equal(measure(design, &head, "cycles"), cycles + 5 * 7 - 6);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}

TEST(scheduling_packs_rows_of_different_bands) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    scene head = scene_create(1, 8, 16, 8);
    keep(&head, 0, 0, 4); /* two slots, so two passes when pinned to its row */
    keep(&head, 5, 2, 6);
    assert_int_equal(measure(design, &head, "blocks"), 1);
    set(design, "block_scheduling", 0);
    assert_int_equal(measure(design, &head, "blocks"), 4);
    assert_int_equal(measure(design, &head, "overfull_groups"), 0);
    keep(&head, 7, 1, 14);
    assert_int_equal(measure(design, &head, "overfull_groups"), 2);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}

TEST(a_block_may_span_strips) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    scene head = scene_create(1, 6, 16, 8);
    keep_everywhere(&head, 6, 10); /* six slots in each strip, for blocks of four */
    assert_int_equal(measure(design, &head, "blocks"), 4);
    set(design, "block_span", 2);
    assert_int_equal(measure(design, &head, "blocks"), 3);
    assert_int_equal(measure(design, &head, "traffic.key_reads"), 4 * 8);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}

TEST(a_slow_channel_sets_the_pace) {
    dynattn_sim_design *design = free_design("dynax-s");
    scene heads = scene_create(6, 128, 128, 64);
    keep_everywhere(&heads, 0, 4);
    set(design, "dram_gb_per_s", 1); /* two bytes a cycle */
    const int64_t bound = 6 * (1 + 4 * 128) * 128 / 2;
    assert_int_equal(measure(design, &heads, "bounds.bandwidth"), bound);
    assert_in_range(measure(design, &heads, "cycles"), bound, bound + bound / 50);
    scene_destroy(&heads);
    dynattn_sim_design_destroy(design);
}

TEST(a_long_head_goes_by_in_pages) {
    dynattn_sim_design *design = free_design("dynax-s"), *salo = free_design("salo2");
    scene head = scene_create(1, 256, 512, 64);
    keep_everywhere(&head, 0, 512);
    const int64_t row = 128, once = (1 + 256) * row, sweep = 2 * 512 * row;
    assert_int_equal(measure(design, &head, "traffic.dram_read_bytes"), once + sweep);
    assert_int_equal(measure(design, &head, "units.predict.busy"), 2 * (1 + 4 * (1 + 512)));
    /* With room for 256 keys, two windows take three sweeps of four pages, and each is predicted
     * twice. SALO2 needs no totals, so it takes two sweeps. */
    set(design, "buffer_kib", 56);
    set(salo, "buffer_kib", 56);
    assert_int_equal(measure(design, &head, "traffic.dram_read_bytes"), once + 3 * sweep);
    assert_int_equal(measure(design, &head, "units.predict.busy"), 12 + 2 * 2 * 4 * 4 * (1 + 128));
    assert_int_equal(measure(salo, &head, "traffic.dram_read_bytes"), once + 2 * sweep);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
    dynattn_sim_design_destroy(salo);
}

TEST(grouped_heads_load_their_keys_once) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    scene heads = scene_create(6, 4, 40, 8);
    heads.group = 3;
    assert_int_equal(measure(design, &heads, "traffic.dram_read_bytes"), (6 * 5 + 2 * 80) * 16);
    scene_destroy(&heads);
    dynattn_sim_design_destroy(design);
}

TEST(reordering_shares_reads) {
    dynattn_sim_design *design = free_design("dsa");
    scene head = scene_create(1, 4, 8, 64);
    for (int64_t row = 0; row < 4; row++) {
        keep(&head, row, row, row + 3);
    }
    /* Rounds of {2, 3}, {1, 4} and {3, 0, 5}, against three diagonals of four. */
    assert_int_equal(measure(design, &head, "traffic.key_reads"), 7);
    assert_int_equal(measure(design, &head, "traffic.fewest_key_reads"), 6);
    assert_int_equal(measure(design, &head, "busy"), 3 * 2 * 64 / 32);
    set(design, "reorder", 0);
    assert_int_equal(measure(design, &head, "traffic.key_reads"), 12);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}

TEST(a_coupled_array_does_one_thing_at_a_time) {
    dynattn_sim_design *design = free_design("dsa-coupled");
    scene heads = scene_create(4, 256, 256, 64);
    keep_everywhere(&heads, 0, 32);
    const int64_t predict = 4 * 2 * (1 + 4 * 192), execute = 4 * 256 * 32 * 2 * 64 / 512;
    assert_int_equal(measure(design, &heads, "units.predict.busy"), predict);
    assert_true(measure(design, &heads, "cycles") >= predict + execute);
    set(design, "coupled", 0);
    assert_true(measure(design, &heads, "cycles") < predict + execute);
    scene_destroy(&heads);
    dynattn_sim_design_destroy(design);
}

/* SCALE-Sim 3.0.0's output-stationary cycles for Q K^T plus P V, from studies/scale_sim.py. It
 * reports the number of each product's last cycle, counting from 0. */
TEST(dense_agrees_with_scale_sim) {
    static const struct {
        int64_t array_rows, array_columns, rows, keys, head_size, cycles;
    } cases[] = {
        {16, 32, 128, 128, 64, 6302}, {32, 32, 100, 200, 40, 4950}, {8, 4, 24, 50, 16, 1732}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        dynattn_sim_design *design = free_design("dense");
        set(design, "array_rows", (double)cases[i].array_rows);
        set(design, "array_columns", (double)cases[i].array_columns);
        scene head = scene_create(1, cases[i].rows, cases[i].keys, (int32_t)cases[i].head_size);
        assert_int_equal(measure(design, &head, "busy"), cases[i].cycles + 2);
        scene_destroy(&head);
        dynattn_sim_design_destroy(design);
    }
}

TEST(salo2_agrees_with_its_authors) {
    static const int64_t cases[][2] = {{384, 56602}, {512, 100618}};
    for (size_t i = 0; i < 2; i++) {
        dynattn_sim_design *design = free_design("salo2");
        scene heads = scene_create(12, cases[i][0], cases[i][0], 64);
        keep_everywhere(&heads, 0, 12);
        assert_within((double)measure(design, &heads, "cycles"), (double)cases[i][1], 0.05);
        assert_within((double)measure(design, &heads, "busy"), (double)cases[i][1], 0.001);
        scene_destroy(&heads);
        dynattn_sim_design_destroy(design);
    }
}

TEST(salo2_takes_more_passes_only_when_it_must) {
    dynattn_sim_design *design = free_design("salo2");
    scene head = scene_create(1, 64, 128, 64);
    keep_everywhere(&head, 0, 12);
    keep(&head, 5, 0, 64); /* 820 scores for 776 PEs, beside an empty tile */
    assert_int_equal(measure(design, &head, "blocks"), 2);
    keep_everywhere(&head, 64, 76);
    assert_int_equal(measure(design, &head, "blocks"), 3);
    keep(&head, 6, 0, 25); /* a second long row */
    assert_int_equal(measure(design, &head, "blocks"), 3 + 1);
    scene_destroy(&head);
    dynattn_sim_design_destroy(design);
}

/* Their example: density 0.15 at a utilisation of 0.6, which is 9.6 keys of every 64. */
TEST(sanger_agrees_with_its_authors) {
    dynattn_sim_design *design = free_design("sanger");
    scene heads = scene_create(12, 512, 512, 64);
    for (int64_t row = 0; row < 12 * 512; row++) {
        for (int64_t key = 0; key < 512; key += 64) {
            keep(&heads, row, key, key + (row % 5 < 3 ? 10 : 9));
        }
    }
    assert_within((double)measure(design, &heads, "cycles"), 98304, 0.05);
    scene_destroy(&heads);
    dynattn_sim_design_destroy(design);
}

/* The predictor sets the pace at 1% density, and the arrays at 12.5% and 25%. */
TEST(dynax_agrees_with_the_closed_form) {
    dynattn_sim_design *design = free_design("dynax-s");
    scene heads = scene_create(12, 512, 512, 64);
    keep_everywhere(&heads, 0, 4);
    assert_within((double)measure(design, &heads, "cycles"), 12 * 16 * 513, 0.05);
    for (int64_t key = 0; key < 512; key += 32) {
        keep_everywhere(&heads, key, key + 4);
    }
    assert_within((double)measure(design, &heads, "cycles"), 12 * 256 * 139 / 4.0, 0.05);
    for (int64_t key = 0; key < 512; key += 32) {
        keep_everywhere(&heads, key, key + 8);
    }
    assert_within((double)measure(design, &heads, "cycles"), 12 * 512 * 139 / 4.0, 0.05);
    scene_destroy(&heads);
    dynattn_sim_design_destroy(design);
}
