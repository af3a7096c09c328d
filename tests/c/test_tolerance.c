/* The promise: each row's expected error, relative to its output, is within the tolerance. */
#include "support/elements.h"
#include "support/hard_inputs.h"
#include "support/steps.h"

#include <stdlib.h>

/* Writes 32 numbers as a block of q8_0, and leaves them as it holds them. */
static void store_block(float *numbers, char *block) {
    float largest = 1e-3F;
    for (int i = 0; i < 32; i++)
        largest = fmaxf(largest, fabsf(numbers[i]));
    uint16_t scale = to_half(DYNATTN_F16, largest / 126);
    memcpy(block, &scale, sizeof scale);
    for (int i = 0; i < 32; i++) {
        double level = nearbyint(numbers[i] / from_half(DYNATTN_F16, scale));
        ((int8_t *)block)[sizeof scale + i] = (int8_t)level;
        numbers[i] = (float)(level * from_half(DYNATTN_F16, scale));
    }
}

/* A copy of the keys in another type. The originals are rounded to equal it. */
static dynattn_tensor stored_as(const dynattn_tensor *k, int dtype) {
    dynattn_tensor copy = new_tensor(dtype, 1, 1, k->shape[2], k->shape[3]);
    for (int64_t i = 0; dtype == DYNATTN_Q8_0 && i < k->shape[2] * k->shape[3] / 32; i++)
        store_block((float *)k->data + 32 * i, (char *)copy.data + 34 * i);
    if (dtype == DYNATTN_Q8_0)
        return copy;
    FOR_EACH_ELEMENT(k, b, h, r, c) {
        set(&copy, b, h, r, c, get(k, b, h, r, c));
        set(k, b, h, r, c, get(&copy, b, h, r, c));
    }
    return copy;
}

/* Of each row's error over the heads, which are its seeds: the root mean square, and the worst. */
static row_errors expected_errors(const dynattn_problem *p, const dynattn_tensor *output) {
    double total = 0, worst = 0;
    for (int64_t r = 0; r < p->q.shape[2]; r++) {
        const double *exact = exact_output(p, exact_weights(p, r));
        double error = 0, size = 0;
        for (int64_t h = 0; h < output->shape[1]; h++) {
            for (int64_t c = 0; c < output->shape[3]; c++) {
                error += pow(get(output, 0, h, r, c) - exact[c], 2);
                size += exact[c] * exact[c];
            }
        }
        total += error / size;
        worst = fmax(worst, error / size);
    }
    return (row_errors){sqrt(total / (double)p->q.shape[2]), sqrt(worst)};
}

/* Returns the density. Seeds in turn meet every pair of scores and values. */
static double check_hard_input(int seed) {
    int scores = seed % HARD_SCORES, values = (seed + seed / HARD_SCORES) % HARD_VALUES;
    int size = one_in(8) ? PICK(256, 576) : PICK(64, 64, 128), rows = one_in(4) ? 4 : 40;
    dynattn_problem p =
        normal_problem(rows, 1500 + random_below(size > 128 ? 200 : 2500), size, 32);
    hard_scores[scores](&p);
    hard_values[values](&p);
    dynattn_problem stored = with_equal_heads(p, HARD_HEADS);
    stored.k = stored_as(&p.k, PICK(DYNATTN_F32, DYNATTN_F16, DYNATTN_Q8_0));
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, one_in(2));
    o.isa = one_in(8) ? "scalar" : NULL;
    o.tolerance = PICK(1, 5, 15, 15) / 100.0;
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = attend(&stored, &o, &stats);
    dynattn_sequence_destroy(sequence);
    row_errors found = expected_errors(&p, &output);
    name_case("seed %d, scores %d, values %d, %d rows of %d: error %.4f, worst row %.4f, reported "
              "%.4f, tolerance %g, density %.2f",
              seed, scores, values, rows, size, found.root_mean_square, found.worst, stats.error,
              o.tolerance, density_of(&stats));
    /* A dozen seeds measure a row's expected error only to about a quarter. */
    assert_true(found.worst <= 1.25 * o.tolerance);
    assert_true(found.root_mean_square <= o.tolerance && stats.error <= o.tolerance);
    assert_true(found.root_mean_square <= 2 * stats.error + o.tolerance / 4);
    return density_of(&stats);
}

TEST(every_row_is_within_the_tolerance) {
    const char *rounds = getenv("TOLERANCE_ROUNDS"); /* for a longer search */
    int cases = HARD_SCORES * (rounds ? (int)strtol(rounds, NULL, 10) : HARD_VALUES);
    int sparse_cases = 0;
    for (int seed = 0; seed < cases; seed++) {
        free_fixtures();
        seed_random(seed);
        sparse_cases += check_hard_input(seed) < 0.5;
    }
    assert_true(3 * sparse_cases > cases);
}

TEST(a_light_tail_keeps_its_weight) {
    dynattn_problem p = dynattn_default_problem();
    p.q = new_tensor(DYNATTN_F32, 1, 1, 64, 64);
    p.k = new_tensor(DYNATTN_F32, 1, 1, 32768, 64);
    p.v = new_tensor(DYNATTN_F32, 1, 1, 32768, 1);
    for (int r = 0; r < 64; r++)
        set(&p.q, 0, 0, r, 0, 8);
    set(&p.k, 0, 0, 0, 0, 9);
    for (int key = 1; key < 32768; key++)
        set(&p.v, 0, 0, key, 0, 1);
    dynattn_options o = dynattn_default_options();
    dynattn_stats stats = dynattn_default_stats();
    for (int loose = 0; loose < 2; loose++) {
        o.tolerance = loose ? 0.2 : NAN;
        dynattn_tensor output = attend(&p, &o, &stats);
        for (int r = 0; r < 64; r++)
            assert_near(get(&output, 0, 0, r, 0), 0.8017, loose ? 0.05 : 0.008);
    }
    double left_out = 1 - (double)stats.kept / (double)stats.visible;
    assert_true(left_out > 0.5);
    assert_near(stats.dropped_weight, 0.8017 * left_out, 0.02);
}

TEST(flat_scores_over_unrelated_values_give_the_dense_result) {
    for (int i = 0; i < 9; i++) {
        free_fixtures();
        dynattn_problem p = normal_problem(64, (const int[]){600, 1024, 2048}[i % 3], 32, 64);
        p.causal = 0;
        fill_normal(&p.q, 0.5);
        FOR_EACH_ELEMENT(&p.k, b, h, key, c) {
            if (i < 6) /* all zero, or all equal */
                set(&p.k, b, h, key, c, i < 3 ? 0 : get(&p.k, b, h, 0, c));
        }
        dynattn_stats stats = dynattn_default_stats();
        dynattn_tensor output = attend(&p, NULL, &stats);
        assert_true(expected_errors(&p, &output).worst < 1e-4);
        assert_true(stats.dropped_weight == 0 && stats.error == 0);
        assert_string_equal(stats.path, "dense");
    }
}

TEST(equal_values_come_out_equal) {
    dynattn_problem p = normal_problem(64, 3000, 64, 40);
    fill_normal(&p.q, 3);
    FOR_EACH_ELEMENT(&p.v, b, h, key, c) {
        set(&p.v, b, h, key, c, 0.37 * (double)c - 5);
    }
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = attend(&p, NULL, &stats);
    assert_true(density_of(&stats) < 0.6 && expected_errors(&p, &output).worst < 1e-5);
}

TEST(a_value_that_is_not_finite_reaches_the_rows_that_it_would_in_dense) {
    for (int i = 0; i < 4; i++) {
        dynattn_problem p = normal_problem(96, 3000, 64, 32);
        fill_normal(&p.q, 4);
        int64_t key = i < 2 ? 700 : 2950; /* every row sees the first, and only some the second */
        set(&p.v, 0, 0, key, 5, i % 2 ? NAN : INFINITY);
        dynattn_options o = dynattn_default_options();
        o.tolerance = 0.15;
        assert_within_tolerance(&p, &o);
        dynattn_tensor output = attend(&p, &o, NULL);
        assert_true(!isfinite(get(&output, 0, 0, 95, 5)) && isfinite(get(&output, 0, 0, 95, 4)));
    }
}

TEST(a_call_that_is_not_causal_has_a_lower_default) {
    dynattn_problem p = normal_problem(64, 1500, 32, 32);
    fill_normal(&p.q, 4);
    for (p.causal = 0; p.causal < 2; p.causal++) {
        dynattn_options o = dynattn_default_options();
        dynattn_tensor by_default = attend(&p, &o, NULL);
        o.tolerance = p.causal ? 0.15 : 0.02;
        dynattn_tensor given = attend(&p, &o, NULL);
        assert_true(same_bits(&by_default, &given));
    }
}

TEST(factors_multiply_the_tolerance_and_only_a_threshold_drops_keys_outright) {
    dynattn_problem p = peaked_problem(1, 64, 1500, 32);
    p.causal = 1;
    const float half = 0.5F;
    dynattn_options o = dynattn_default_options();
    dynattn_stats stats = dynattn_default_stats();
    o.head_factors = &half;
    dynattn_tensor halved = attend(&p, &o, &stats);
    assert_true(stats.error > 0 && stats.dropped_weight > 0);
    o.head_factors = NULL;
    o.tolerance = 0.075;
    dynattn_tensor plain = attend(&p, &o, NULL);
    assert_true(same_bits(&halved, &plain));

    o.threshold = 0.1;
    assert_refused(dynattn_attention(&p, &o, &plain, NULL), DYNATTN_INVALID, "only one");
    o.tolerance = NAN;
    attend(&p, &o, &stats);
    assert_true(isnan(stats.error) && isnan(stats.dropped_weight));
    o.threshold = NAN;
    o.tolerance = 5;
    assert_refused(dynattn_attention(&p, &o, &plain, NULL), DYNATTN_INVALID, "tolerance");
    o.tolerance = 0;
    plain = attend(&p, &o, &stats);
    assert_int_equal(stats.kept, stats.visible);
    assert_true(judge(&p, NULL, &plain).error < 1e-5);
}
