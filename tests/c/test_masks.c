/* Dense masks in the shapes that engines send. */
#include "support/testing.h"

/* Hides every key, with minus infinity in f16 or with false. */
static dynattn_tensor *add_mask(dynattn_problem *p) {
    bool as_bias = one_in(2);
    dynattn_tensor *mask = as_bias ? &p->bias : &p->mask;
    *mask = new_tensor(as_bias ? DYNATTN_F16 : DYNATTN_BOOL, 1, 1, p->q.shape[2], p->k.shape[2]);
    FOR_EACH_ELEMENT(mask, b, h, r, c) {
        set(mask, b, h, r, c, as_bias ? -INFINITY : 0);
    }
    return mask;
}

static void show(const dynattn_tensor *mask, int64_t row, int64_t key) {
    set(mask, 0, 0, row, key, mask->dtype == DYNATTN_BOOL);
}

static void check_causal_mask(const char *isa) {
    int64_t rows = PICK(1, 5, 64, 130), used = 1100 + random_below(1500);
    dynattn_problem masked = peaked_problem(2, rows, (used + 255) / 256 * 256, 16);
    masked.softcap = one_in(3) ? 30 : 0;
    dynattn_problem causal = masked;
    causal.causal = 1;
    causal.k.shape[2] = causal.v.shape[2] = used;
    const dynattn_tensor *mask = add_mask(&masked);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t key = 0; key <= used - rows + row; key++)
            show(mask, row, key);
    FOR_EACH_ELEMENT(&masked.k, b, h, key, c) {
        if (key >= used)
            set(one_in(2) ? &masked.k : &masked.v, b, h, key, c, NAN);
    }
    dynattn_options o = sparse_options("tile");
    o.isa = isa;
    dynattn_stats by_mask = dynattn_default_stats(), by_flag = by_mask;
    dynattn_tensor output = attend(&masked, &o, &by_mask);
    attend(&causal, &o, &by_flag);
    assert_int_equal(by_mask.visible, by_flag.visible);
    assert_true(by_flag.kept < 0.7 * by_flag.visible);
    assert_near(by_mask.kept, by_flag.kept, 0.1 * by_flag.kept);
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(&masked, &o, NULL, &pattern, NULL));
    verdict v = judge(&masked, &pattern, &output);
    dynattn_pattern_release(&pattern);
    assert_true(v.error <= allowed_fused_error(&masked, &o, DYNATTN_F32));
}

TEST(a_causal_mask_with_empty_slots_keeps_what_the_flag_keeps) {
    run_drawn_cases(16, check_causal_mask);
}

TEST(a_band_on_both_sides_has_the_tolerance_of_an_encoder) {
    dynattn_problem p = peaked_problem(1, 1200, 1200, 8);
    const dynattn_tensor *mask = add_mask(&p);
    FOR_EACH_ELEMENT(mask, b, h, row, key) {
        if (key >= row - 400 && key <= row + 400)
            show(mask, row, key);
    }
    dynattn_options o = dynattn_default_options();
    dynattn_tensor by_default = attend(&p, &o, NULL);
    for (int loose = 0; loose < 2; loose++) {
        o.tolerance = loose ? 0.15 : 0.02;
        dynattn_tensor output = attend(&p, &o, NULL);
        assert_int_equal(same_bits(&output, &by_default), !loose);
    }
}

TEST(sequences_that_share_their_slots_share_a_cache_and_stay_sparse) {
    dynattn_problem whole = peaked_problem(2, 1, 3072, 16);
    dynattn_options o = dynattn_default_options();
    assert_ok(dynattn_cache_create(NULL, &o.cache));
    for (int call = 0; call < 6; call++) {
        dynattn_problem p = whole;
        const dynattn_tensor *mask = add_mask(&p);
        for (int key = 0; key < 3072; key++)
            if (key / 100 % 3 == call % 3)
                show(mask, 0, key);
        dynattn_stats stats = dynattn_default_stats();
        dynattn_tensor output = attend(&p, &o, &stats);
        assert_true(stats.kept < 0.7 * stats.visible && !*stats.note);
        assert_true(judge(&p, NULL, &output).error < 0.2);
        /* Keys with no estimate would have their exact scores. */
        dynattn_tensor estimates = new_tensor(DYNATTN_F32, 1, 2, 1, 3072);
        assert_ok(dynattn_predict(&p, &o, &estimates));
        int exact = 0;
        for (int key = call % 3 * 100; key < 3072; key += 300)
            exact += fabs(get(&estimates, 0, 0, 0, key) - oracle_score(&p, 0, 0, 0, key)) < 1e-4;
        assert_true(exact <= 2);
    }
    dynattn_cache_destroy(o.cache);
}

/* Overlapping strides show each row the keys of its own parity, and the window leaves only one. */
TEST(a_mask_too_large_for_an_outline_still_applies) {
    enum { LENGTH = 400000 };
    dynattn_problem p = peaked_problem(1, LENGTH, LENGTH, 1);
    bool *shown = guarded(2 * LENGTH);
    for (int i = 0; i < 2 * LENGTH; i += 2)
        shown[i] = true;
    p.mask = (dynattn_tensor){shown, DYNATTN_BOOL, {1, 1, LENGTH, LENGTH}, {0, 0, 1, 1}};
    p.window_before = p.window_after = 1;
    dynattn_options o = sparse_options("tile");
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = attend(&p, &o, &stats);
    assert_true(same_bits(&output, &p.v));
    assert_int_equal(stats.visible, LENGTH);
    assert_true(stats.workspace_bytes < 200 * LENGTH);
}
