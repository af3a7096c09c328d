/* A decoding step keeps each row within the tolerance, whatever the values. */
#include "support/steps.h"

enum { HEADS = 6 };

static void scale_row(const dynattn_tensor *t, int64_t head, int64_t row, double factor) {
    for (int64_t c = 0; c < t->shape[3]; c++)
        set(t, 0, head, row, c, factor * get(t, 0, head, row, c));
}

/* Makes one key score `score` for every row, by a channel that no other key uses. */
static void plant_key(const dynattn_problem *p, int64_t key, double score) {
    scale_row(&p->k, 0, key, 0);
    for (int64_t j = 0; j < p->k.shape[2]; j++)
        set(&p->k, 0, 0, j, 0, j == key ? score : 0);
    FOR_EACH_ELEMENT(&p->q, b, h, r, c) {
        if (c == 0)
            set(&p->q, b, h, r, c, sqrt((double)p->q.shape[3]));
    }
}

static void ordinary(dynattn_problem *p) {
    (void)p;
}

static void heavy_sinks(dynattn_problem *p) {
    static const float sinks[HEADS] = {16, 18, 20, 30, 0, -INFINITY};
    p->sinks = sinks;
}

static void a_sink_key_with_a_tiny_value(dynattn_problem *p) {
    plant_key(p, 0, 20);
    scale_row(&p->v, 0, 0, 1e-3);
}

static void a_huge_value_under_a_light_key(dynattn_problem *p) {
    plant_key(p, 700, 4);
    scale_row(&p->v, 0, 700, 1e4);
}

static void values_of_many_sizes(dynattn_problem *p) {
    for (int64_t key = 0; key < p->v.shape[2]; key++)
        scale_row(&p->v, 0, key, exp(1.5 * random_normal()));
}

static void tiny_values(dynattn_problem *p) {
    fill_normal(&p->v, 1e-4);
}

static void offset_keys_and_values(dynattn_problem *p) {
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, get(&p->v, b, h, key, c) + (key < 1000 ? 30 : -20));
        set(&p->k, b, h, key, c, get(&p->k, b, h, key, c) + (c % 8 ? 0 : 50));
    }
}

static void a_broad_row(dynattn_problem *p) {
    scale_row(&p->q, 2, 0, 0.4);
}

static void values_that_are_not_finite(dynattn_problem *p) {
    set(&p->v, 0, 0, 33, 1, NAN);
    set(&p->v, 0, 0, 1200, 5, INFINITY);
}

static void a_key_that_is_not_finite(dynattn_problem *p) {
    set(&p->k, 0, 0, 900, 1, NAN);
}

static void an_outlier_key(dynattn_problem *p) {
    scale_row(&p->k, 0, 77, 40);
}

/* The two heaviest keys cancel, so an estimate of the numerator from their weights is too high. */
static void cancelling_values(dynattn_problem *p) {
    plant_key(p, 10, 18);
    for (int64_t c = 0; c < p->k.shape[3]; c++) {
        set(&p->k, 0, 0, 1500, c, get(&p->k, 0, 0, 10, c));
        set(&p->v, 0, 0, 1500, c, -get(&p->v, 0, 0, 10, c));
    }
}

/* Equal weights and values with a period, which an unshuffled systematic sample would fall into. */
static void periodic_values(dynattn_problem *p) {
    fill_normal(&p->q, 0);
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, 2 + (key >> c % 8 & 1 ? 1 : -1));
    }
}

/* The heavier half of the keys has values that cancel those of the lighter half, so the output is
 * far smaller than the values' mean. Only the check of the final numerator can find that. */
static void values_that_follow_the_weights(dynattn_problem *p) {
    fill_normal(&p->q, 0);
    plant_key(p, 0, 0);
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        bool is_heavy = key * key / 7 % 2;
        set(&p->k, b, h, key, 0, is_heavy ? log(4) : 0);
        set(&p->v, b, h, key, c, is_heavy ? -0.8 : 4);
    }
}

/* All but the first SHAPES_FOR_BLOCKS set single numbers, which q8_0 and q4_0 do not allow. */
static void (*const shapes[])(dynattn_problem *) = {ordinary,
                                                    heavy_sinks,
                                                    a_broad_row,
                                                    tiny_values,
                                                    a_sink_key_with_a_tiny_value,
                                                    a_huge_value_under_a_light_key,
                                                    values_of_many_sizes,
                                                    offset_keys_and_values,
                                                    values_that_are_not_finite,
                                                    a_key_that_is_not_finite,
                                                    an_outlier_key,
                                                    cancelling_values,
                                                    periodic_values,
                                                    values_that_follow_the_weights};
enum { SHAPES = sizeof shapes / sizeof *shapes, SHAPES_FOR_BLOCKS = 3 };

static dynattn_problem peaked_step(int dtype, int64_t rows, int64_t keys, int64_t size) {
    dynattn_problem p = dynattn_default_problem();
    p.q = new_tensor(DYNATTN_F32, 1, HEADS, rows, size);
    p.k = new_tensor(dtype, 1, 1, keys, size);
    p.v = new_tensor(dtype, 1, 1, keys, size);
    fill_normal(&p.q, 4);
    fill_normal(&p.k, 1);
    fill_normal(&p.v, 1);
    p.causal = 1;
    return p;
}

static double check_once(const dynattn_problem *p, bool reports, double tolerance) {
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, reports);
    o.tolerance = tolerance;
    double density = assert_within_tolerance(p, &o);
    dynattn_sequence_destroy(sequence);
    return density;
}

TEST(every_shape_of_values_is_within_the_tolerance) {
    int sparse = 0;
    for (int seed = 0; seed < 4 * SHAPES; seed++) {
        free_fixtures();
        seed_random(seed);
        name_case("seed %d, shape %d", seed, seed % SHAPES);
        dynattn_problem p = peaked_step(PICK(DYNATTN_F32, DYNATTN_F16, DYNATTN_BF16), PICK(1, 1, 3),
                                        2000 + random_below(3000), 64);
        shapes[seed % SHAPES](&p);
        sparse += check_once(&p, seed / SHAPES % 2, PICK(5, 10, 15, 15) / 100.0) < 0.5;
    }
    assert_true(sparse > 2 * SHAPES);
}

TEST(wide_heads_and_quantised_keys_are_too) {
    static const int sizes[] = {64, 96, 128, 256, 512, 576};
    for (int seed = 0; seed < 12; seed++) {
        free_fixtures();
        seed_random(seed);
        name_case("seed %d", seed);
        int dtype = seed % 4 == 0 ? DYNATTN_F16 : seed % 4 == 1 ? DYNATTN_Q4_0 : DYNATTN_Q8_0;
        dynattn_problem p = peaked_step(dtype, 1, 2100, sizes[seed / 2]);
        if (p.k.shape[3] == 576) { /* latent attention */
            p.v = p.k;
            p.v.shape[3] = 512;
        }
        shapes[seed % SHAPES_FOR_BLOCKS](&p);
        assert_true(check_once(&p, seed % 3 > 0, 0.1) < 0.7 || seed % SHAPES_FOR_BLOCKS == 2);
    }
}

TEST(equal_values_come_out_equal_with_a_true_denominator) {
    dynattn_problem p = peaked_step(DYNATTN_F32, 2, 4000, 32);
    FOR_EACH_ELEMENT(&p.v, b, h, key, c) {
        set(&p.v, b, h, key, c, 3);
    }
    dynattn_tensor exact = p.log_sum_exp = new_tensor(DYNATTN_F32, 1, HEADS, 2, 1);
    attend_exactly(&p);
    p.log_sum_exp = new_tensor(DYNATTN_F32, 1, HEADS, 2, 1);
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, true);
    dynattn_tensor output = attend(&p, &o, NULL);
    FOR_EACH_ELEMENT(&output, b, h, r, c) {
        assert_near(get(&output, b, h, r, c), 3, 1e-5);
        assert_near(get(&p.log_sum_exp, b, h, r, 0), get(&exact, b, h, r, 0), 4 * o.tolerance);
    }
    dynattn_sequence_destroy(sequence);
}

/* Each step has one more key, which weighs nothing, so only the draw differs. With no alignment
 * and no causality, as PyTorch's callers have it. */
TEST(draws_differ_and_their_sums_are_unbiased_and_their_error_is_stated) {
    enum { KEYS = 3000, STEPS = 200, SIZE = 16 };
    for (int reports = 0; reports < 2; reports++) {
        dynattn_problem p = peaked_step(DYNATTN_F32, 1, KEYS + STEPS, SIZE);
        p.causal = 0;
        p.alignment = DYNATTN_TOP_LEFT;
        plant_key(&p, KEYS, 0);
        for (int key = KEYS; key < KEYS + STEPS; key++)
            set(&p.k, 0, 0, key, 0, -100);
        dynattn_tensor exact_lse = p.log_sum_exp = new_tensor(DYNATTN_F32, 1, HEADS, 1, 1);
        dynattn_tensor exact = attend_exactly(&p), mean = output_for(&p), output = output_for(&p);
        fill_normal(&mean, 0);
        p.log_sum_exp = new_tensor(DYNATTN_F32, 1, HEADS, 1, 1);
        dynattn_sequence *sequence = new_sequence();
        dynattn_options o = step_options(&sequence, reports);
        o.tolerance = 0.2;
        double squares = 0, stated = 0;
        for (int step = 0; step < STEPS; step++) {
            p.k.shape[2] = p.v.shape[2] = KEYS + step;
            dynattn_stats stats = dynattn_default_stats();
            assert_ok(dynattn_attention(&p, &o, &output, &stats));
            squares += pow(compare_rows(&output, &exact).root_mean_square, 2) / STEPS;
            stated += stats.error * stats.error / STEPS;
            FOR_EACH_ELEMENT(&output, b, h, r, c) {
                double sum = exp(get(&p.log_sum_exp, b, h, r, 0) - get(&exact_lse, b, h, r, 0));
                set(&mean, b, h, r, c,
                    get(&mean, b, h, r, c) + sum * get(&output, b, h, r, c) / STEPS);
            }
        }
        assert_true(squares > 1e-5);
        assert_near(compare_rows(&mean, &exact).root_mean_square, 0, 1.5 * sqrt(squares / STEPS));
        assert_near(log(sqrt(stated / squares)), 0.15, 0.25);
        dynattn_sequence_destroy(sequence);
    }
}
