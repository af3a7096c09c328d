/* Holds the sampler to the equations of docs/sampler.md, which are written out here in float64. */
#include "support/hard_inputs.h"
#include "support/steps.h"

enum { ROWS = 32, NEAR = 31, VALUE_SIZE = 32 };

static dynattn_pattern select_keys(const dynattn_problem *p, const dynattn_options *o) {
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(p, o, NULL, &pattern, NULL));
    assert_non_null(pattern.multipliers);
    return pattern;
}

static double squared_distance(const dynattn_tensor *v, int64_t key, const double *from) {
    double sum = 0;
    for (int c = 0; c < VALUE_SIZE; c++)
        sum += pow(get(v, 0, 0, key, c) - from[c], 2);
    return sum;
}

/* Each key's largest ratio to a row's threshold, when only the near keys have run. The values'
 * centre is near zero, and their spread near VALUE_SIZE. */
static double *first_ratios(const dynattn_problem *p, double tolerance) {
    const double centre[VALUE_SIZE] = {0};
    int64_t keys = p->k.shape[2];
    double *ratios = guarded(sizeof *ratios * (size_t)keys);
    for (int r = 0; r < ROWS; r++) {
        double *weights = exact_weights(p, r), denominator = 0, length = 0;
        double *near = guarded(sizeof *near * (size_t)keys);
        for (int64_t key = 0; key < keys; key++)
            denominator += near[key] = key == 0 || key >= keys - ROWS - NEAR ? weights[key] : 0;
        const double *numerator = exact_output(p, near);
        for (int c = 0; c < VALUE_SIZE; c++)
            length += numerator[c] * numerator[c];
        double distance = sqrt(VALUE_SIZE + 1.25 * length / (denominator * denominator));
        for (int64_t key = 0; key < keys; key++) {
            double own = sqrt(0.5 + 0.5 * squared_distance(&p->v, key, centre) / VALUE_SIZE);
            double threshold = 0.08 * tolerance * sqrt(length);
            ratios[key] = fmax(ratios[key], weights[key] * distance * own / threshold);
        }
    }
    return ratios;
}

/* With one segment to search and exact estimates, every inclusion probability can be written down.
 * The library's exponential is up to 6% high, and its centre and spread come from a sample. */
TEST(inclusion_probabilities_follow_the_equations) {
    dynattn_problem p = normal_problem(ROWS, 512, 16, VALUE_SIZE);
    for (int64_t key = 1; key < 512 - ROWS - NEAR; key++)
        set(&p.k, 0, 0, key, 0, -4 * fabs(random_normal()) - 4);
    for (int r = 0; r < ROWS; r++)
        set(&p.q, 0, 0, r, 0, 3);
    for (int c = 0; c < VALUE_SIZE; c++)
        set(&p.v, 0, 0, 200, c, 30 * get(&p.v, 0, 0, 200, c));
    dynattn_options o = sparse_options("tile");
    o.predictor = "exact";
    o.tolerance = 0.1;
    const double *ratios = first_ratios(&p, o.tolerance);
    dynattn_problem seeds = with_equal_heads(p, 64);
    dynattn_pattern pattern = select_keys(&seeds, &o);
    double expected = 0;
    for (int64_t key = 1; key < 512 - ROWS - NEAR; key++)
        expected += 64 * fmin(ratios[key], 1);
    int64_t drawn = 0, sampled = 0;
    for (int64_t i = 0; i < pattern.offsets[64]; i++) {
        int32_t key = pattern.indices[i];
        bool near = key == 0 || key >= 512 - ROWS - NEAR;
        double probability = near ? 1 : fmin(ratios[key], 1);
        assert_near(1 / pattern.multipliers[i], probability, near ? 0 : 0.12 * probability);
        drawn += !near;
        sampled += probability < 0.5;
    }
    assert_near((double)drawn, expected, 0.08 * expected);
    assert_true(sampled > 1000);
    dynattn_pattern_release(&pattern);
}

/* Over seeds, the mean of a Horvitz-Thompson sum is the true sum, within its own standard error. */
static void assert_unbiased(const double *samples, int count, double truth, double slack) {
    double mean = 0, variance = 0;
    for (int i = 0; i < count; i++)
        mean += samples[i] / count;
    for (int i = 0; i < count; i++)
        variance += pow(samples[i] - mean, 2) / (count - 1);
    assert_true(variance > 0);
    assert_near(mean, truth, 4.5 * sqrt(variance / count) + slack);
}

TEST(the_denominator_and_the_numerator_are_unbiased) {
    enum { SEEDS = 400 };
    dynattn_problem p = normal_problem(ROWS, 3000, 32, VALUE_SIZE);
    fill_normal(&p.q, 1.5);
    FOR_EACH_ELEMENT(&p.v, b, h, key, c) {
        set(&p.v, b, h, key, c, get(&p.v, b, h, key, c) + (key < 1500 ? 5 : 3));
    }
    dynattn_problem seeds = with_equal_heads(p, SEEDS);
    dynattn_pattern pattern = select_keys(&seeds, NULL);
    assert_true(pattern.offsets[SEEDS] < SEEDS * 2400);
    seeds.log_sum_exp = new_tensor(DYNATTN_F32, 1, SEEDS, ROWS, 1);
    dynattn_tensor output = attend(&seeds, NULL, NULL);
    p.log_sum_exp = new_tensor(DYNATTN_F32, 1, 1, ROWS, 1);
    attend_exactly(&p);
    for (int r = 0; r < ROWS; r++) {
        const double *weights = exact_weights(&p, r), *exact = exact_output(&p, weights);
        double sums[4][SEEDS] = {{0}}; /* of the pattern, and then as executed in bytes */
        for (int seed = 0; seed < SEEDS; seed++) {
            for (int64_t i = pattern.offsets[seed]; i < pattern.offsets[seed + 1]; i++) {
                double weight = weights[pattern.indices[i]] * pattern.multipliers[i];
                sums[0][seed] += weight;
                sums[1][seed] += weight * get(&p.v, 0, 0, pattern.indices[i], r);
            }
            sums[2][seed] =
                exp(get(&seeds.log_sum_exp, 0, seed, r, 0) - get(&p.log_sum_exp, 0, 0, r, 0));
            sums[3][seed] = sums[2][seed] * get(&output, 0, seed, r, r);
        }
        /* Every seed rounds a key alike, so that part of the error does not average out. */
        for (int i = 0; i < 4; i++)
            assert_unbiased(sums[i], SEEDS, i % 2 ? exact[r] : 1, i < 2 ? 0 : 0.01);
    }
    dynattn_pattern_release(&pattern);
}

/* The far keys undo nearly all of the near keys' output, so thresholds that were set from that are
 * far too high. Only the check at the tile's end can know. */
TEST(a_tile_whose_output_cancels_runs_again) {
    dynattn_problem p = normal_problem(ROWS, 4096, 16, VALUE_SIZE);
    fill_normal(&p.q, 0);
    FOR_EACH_ELEMENT(&p.v, b, h, key, c) {
        set(&p.v, b, h, key, c, get(&p.v, b, h, key, c) + (key < 2048 ? -3 : 3));
    }
    dynattn_options o = dynattn_default_options();
    o.tolerance = 0.15;
    dynattn_problem seeds = with_equal_heads(p, 8);
    assert_within_tolerance(&seeds, &o);
}

TEST(selecting_with_no_values_takes_them_to_be_unrelated) {
    dynattn_problem p = normal_problem(64, 3000, 32, 64), bare;
    fill_normal(&p.q, 6);
    bare = p;
    bare.v = (dynattn_tensor){0};
    dynattn_pattern weighed = select_keys(&p, NULL), assumed = select_keys(&bare, NULL);
    assert_near((double)assumed.offsets[2], (double)weighed.offsets[2], 0.1 * 2 * 3000);
    assert_true(assumed.offsets[2] < 0.7 * 2 * 3000);
    dynattn_tensor output = output_for(&p), exact = attend_exactly(&p);
    assert_ok(dynattn_execute(&p, NULL, &assumed, &output, NULL));
    assert_true(compare_rows(&output, &exact).worst < 0.15);
    dynattn_pattern_release(&weighed);
    dynattn_pattern_release(&assumed);
    p.v.shape[2] = 10;
    assert_refused(dynattn_select(&p, NULL, NULL, &weighed, NULL), DYNATTN_INVALID, "v");
}
