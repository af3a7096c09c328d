/* Sampled blocks of narrow keys run in bf16 on AMX, and in 16-bit integers with VNNI, but only
 * where the tolerance covers that. */
#include "../support/testing.h"

static double error_on_own_pattern(const char *isa, int dtype, double tolerance, double offset) {
    int size = strcmp(isa, "amx") == 0 ? 40 : 48;
    dynattn_problem p = peaked_problem(1, 40, 1500, size);
    dynattn_tensor k = new_tensor(dtype, 1, 1, 1500, size);
    FOR_EACH_ELEMENT(&k, b, h, key, c) {
        set(&k, b, h, key, c, get(&p.k, b, h, key, c) + (c == 1 ? offset : 0));
    }
    p.k = k;
    dynattn_options o = sparse_options("tile");
    o.isa = isa;
    o.tolerance = tolerance;
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(&p, &o, NULL, &pattern, NULL));
    dynattn_tensor output = attend(&p, &o, NULL);
    double error = judge(&p, &pattern, &output).error;
    dynattn_pattern_release(&pattern);
    return error;
}

TEST(only_narrow_keys_at_a_loose_tolerance_are_rounded) {
    assert_true(error_on_own_pattern("amx", DYNATTN_F32, 0.05, 0) < 6e-5);
    assert_true(error_on_own_pattern("amx", DYNATTN_F16, 0.02, 0) < 6e-5);
    assert_true(error_on_own_pattern("amx", DYNATTN_F16, 0.05, 0) > 1e-3);
}

TEST(a_large_offset_in_the_keys_costs_the_scores_nothing) {
    assert_true(error_on_own_pattern("amx", DYNATTN_F16, 0.05, 0) < 0.02);
    assert_true(error_on_own_pattern("amx", DYNATTN_F16, 0.05, 100) < 0.02);
}

TEST(integers_serve_only_narrow_keys_and_cost_little) {
    assert_true(error_on_own_pattern("avx512", DYNATTN_F32, 0.05, 0) < 2e-5);
    assert_true(error_on_own_pattern("avx512", DYNATTN_F16, 0.003, 0) < 2e-5);
    assert_near(error_on_own_pattern("avx512", DYNATTN_F16, 0.05, 0), 1e-3, 0.95e-3);
}

TEST(keys_too_long_for_integers_run_as_floats) {
    assert_true(error_on_own_pattern("avx512", DYNATTN_F16, 0.05, 1000) < 1e-3);
}
