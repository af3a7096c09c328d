/* On every instruction set, light keys run in bytes, but only where the tolerance covers that. */
#include "../support/steps.h"

/* The worst row's distance from exact attention over the same keys, in tolerances. */
static double rounding_error(const char *isa, double tolerance, double offset, double spread) {
    seed_random(1);
    dynattn_problem p = peaked_problem(1, 40, 1500, 72);
    fill_normal(&p.q, spread);
    for (int key = 0; key < 1500; key++)
        set(&p.k, 0, 0, key, 1, get(&p.k, 0, 0, key, 1) + offset);
    dynattn_options o = sparse_options("tile"), running = dynattn_default_options();
    o.isa = isa;
    o.tolerance = tolerance;
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(&p, &o, NULL, &pattern, NULL));
    dynattn_tensor output = attend(&p, &o, NULL), exact = output_for(&p);
    running.isa = "scalar";
    assert_ok(dynattn_execute(&p, &running, &pattern, &exact, NULL));
    dynattn_pattern_release(&pattern);
    return compare_rows(&output, &exact).worst / tolerance;
}

TEST(rounding_takes_a_small_part_of_the_tolerance_whatever_the_keys_offset) {
    for (int32_t i = 0; dynattn_isa_name(i); i++) {
        name_case("on %s", dynattn_isa_name(i));
        assert_near(rounding_error(dynattn_isa_name(i), 0.15, i % 2 ? 1000 : 0, 3), 0.16, 0.15);
    }
}

TEST(nothing_is_rounded_if_a_score_could_move_by_much_more_than_the_tolerance) {
    assert_true(rounding_error(NULL, 0.005, 0, 3) < 2e-3);
    assert_true(rounding_error(NULL, 0.05, 0, 20) < 1e-3);
}
