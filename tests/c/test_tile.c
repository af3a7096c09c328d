/* What "tile" keeps, and when it falls back. */
#include "support/testing.h"

static double density(const dynattn_stats *stats) {
    return (double)stats->kept / (double)stats->visible;
}

/* No key that any row scores near its best is dropped, whatever modifies the scores. */
TEST(keeps_every_key_that_matters) {
    const float slope = 0.004F;
    const float sink = 12;
    for (int modifier = 0; modifier < 6; modifier++) {
        dynattn_problem p = peaked_problem(1, 64, 1500, 64);
        p.softcap = modifier == 1 ? 15 : 0;
        p.alibi_slopes = modifier == 2 ? &slope : NULL;
        p.sinks = modifier == 3 ? &sink : NULL;
        if (modifier == 4) {
            p.bias = new_tensor(DYNATTN_F32, 1, 1, 1, 1500);
            for (int key = 0; key < 1500; key++)
                set(&p.bias, 0, 0, 0, key, 3 * random_normal() - 500);
        }
        if (modifier == 5) {
            p.mask = new_tensor(DYNATTN_BOOL, 1, 1, 64, 1500);
            FOR_EACH_ELEMENT(&p.mask, b, h, r, c) {
                set(&p.mask, b, h, r, c, one_in(2));
            }
        }
        for (int32_t i = 0; dynattn_isa_name(i); i++) {
            dynattn_options options = sparse_options("tile");
            options.isa = dynattn_isa_name(i);
            dynattn_stats stats = dynattn_default_stats();
            dynattn_tensor output = attend(&p, &options, &stats);
            assert_true(density(&stats) < 0.6);
            assert_true(judge(&p, NULL, &output).error < 0.1);
        }
    }
}

TEST(finds_one_rows_far_key) {
    dynattn_problem p = peaked_problem(1, 32, 2000, 64);
    for (int c = 0; c < 64; c++) {
        set(&p.k, 0, 0, 300, c, c % 2 ? 1 : -1);
        set(&p.q, 0, 0, 17, c, c % 2 ? 2 : -2);
    }
    dynattn_options options = sparse_options("tile");
    dynattn_tensor output = attend(&p, &options, NULL);
    assert_true(fabs(get(&output, 0, 0, 17, 0) - get(&p.v, 0, 0, 300, 0)) < 0.02);
}

TEST(a_constant_channel_barely_moves_it) {
    dynattn_problem p = peaked_problem(1, 64, 1500, 64);
    dynattn_options options = sparse_options("tile");
    dynattn_stats before = dynattn_default_stats();
    dynattn_stats after = before;
    dynattn_tensor plain = attend(&p, &options, &before);
    for (int key = 0; key < 1500; key++)
        set(&p.k, 0, 0, key, 7, get(&p.k, 0, 0, key, 7) + 500);
    dynattn_tensor shifted = attend(&p, &options, &after);
    assert_true(fabs(density(&after) / density(&before) - 1) < 0.02);
    FOR_EACH_ELEMENT(&plain, b, h, r, c) {
        assert_true(fabs(get(&plain, b, h, r, c) - get(&shifted, b, h, r, c)) < 0.01);
    }
}

TEST(falls_back_and_says_why) {
    const int64_t shapes[3][2] = {{100, 100}, {1, 2000}, {64, 6000}};
    const char *const reasons[3] = {"few visible keys", "few rows", "flat"};
    for (int i = 0; i < 3; i++) {
        dynattn_problem p = peaked_problem(1, shapes[i][0], shapes[i][1], 32);
        fill_normal(&p.q, 1);
        dynattn_stats stats = dynattn_default_stats();
        dynattn_tensor output = attend(&p, NULL, &stats);
        assert_string_equal(stats.path, "dense");
        assert_non_null(strstr(stats.note, reasons[i]));
        assert_true(judge(&p, NULL, &output).error < 1e-5);

        dynattn_options options = sparse_options("xm");
        attend(&p, &options, &stats);
        assert_string_equal(stats.path, "sparse");
        assert_true(density(&stats) < 0.4);
    }
}

TEST(a_dense_step_counts_each_head_and_ignores_the_thread_count) {
    dynattn_problem p = peaked_problem(6, 1, 900, 16);
    p.causal = 1;
    int64_t kept[6];
    dynattn_stats stats = dynattn_default_stats();
    stats.head_kept = kept;
    dynattn_options options = dynattn_default_options();
    options.threads = 1;
    dynattn_tensor output = attend(&p, &options, &stats);
    assert_true(judge(&p, NULL, &output).error < 1e-5);
    assert_true(kept[0] == 900 && kept[5] == 900 && stats.visible == 5400);
    assert_non_null(strstr(stats.note, "few rows"));
    options.threads = 2;
    dynattn_tensor again = attend(&p, &options, NULL);
    assert_true(same_bits(&output, &again));
}
