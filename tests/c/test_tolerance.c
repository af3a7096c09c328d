/* The default holds its error to the tolerance, whatever the shape of the scores. */
#include "support/testing.h"

#include <stdlib.h>

enum { QUERIES = 128, SIZE = 32, VALUE_SIZE = 64 };

static double uniform(double least, double most) {
    return least + (most - least) * (double)random_below(1 << 20) / (1 << 20);
}

static float *row_of(const dynattn_tensor *t, int64_t row) {
    return (float *)t->data + row * t->shape[3];
}

static int64_t keys_of(const dynattn_problem *p) {
    return p->k.shape[2];
}

static void scale_row(const dynattn_tensor *t, int64_t row, double factor) {
    for (int c = 0; c < t->shape[3]; c++)
        row_of(t, row)[c] *= (float)factor;
}

/* Queries that are alike, with scores of this standard deviation. */
static void spread_queries(const dynattn_problem *p, double deviation) {
    double own = uniform(0.05, 0.5);
    for (int c = 0; c < SIZE; c++) {
        double shared = sqrt(1 - own * own) * random_normal();
        for (int r = 0; r < QUERIES; r++)
            row_of(&p->q, r)[c] = (float)(deviation * (shared + own * random_normal()));
    }
}

/* Makes channel 0 of a key add itself to every score. */
static void listen_to_channel_0(const dynattn_problem *p) {
    for (int r = 0; r < QUERIES; r++)
        row_of(&p->q, r)[0] = sqrtf(SIZE);
}

static void flat(dynattn_problem *p) {
    spread_queries(p, uniform(0, 1));
}

static void heavy_tailed(dynattn_problem *p) {
    spread_queries(p, uniform(0.5, 2));
    listen_to_channel_0(p);
    double scale = uniform(0.7, 2);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[0] = (float)(-scale * log(uniform(1e-6, 1)));
}

static void peak_over_a_light_tail(dynattn_problem *p) {
    spread_queries(p, uniform(0, 0.5));
    listen_to_channel_0(p);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[0] = 0;
    row_of(&p->k, one_in(2) ? 0 : random_below(keys_of(p)))[0] = (float)uniform(6, 12);
}

/* The tail shows itself only after the sample has found the near keys empty. */
static void late_tail(dynattn_problem *p) {
    peak_over_a_light_tail(p);
    for (int64_t key = 1024; key < keys_of(p); key++)
        row_of(&p->k, key)[0] -= 12;
}

static void clusters(dynattn_problem *p) {
    int64_t count = 4 + random_below(60);
    dynattn_tensor centres = new_tensor(DYNATTN_F32, 1, 1, count, SIZE);
    fill_normal(&centres, 1);
    for (int64_t i = 0; i < keys_of(p) + QUERIES; i++) {
        float *row = i < QUERIES ? row_of(&p->q, i) : row_of(&p->k, i - QUERIES);
        const float *centre = row_of(&centres, i < QUERIES ? i / 16 % count : random_below(count));
        for (int c = 0; c < SIZE; c++)
            row[c] = (i < QUERIES ? 1.5F : 1) * centre[c] + 0.3F * row[c];
    }
}

static void repeats(dynattn_problem *p) {
    spread_queries(p, uniform(2, 4));
    int64_t period = PICK(2, 32, 64, 377, 512);
    for (int64_t key = period; key < keys_of(p); key++)
        memcpy(row_of(&p->k, key), row_of(&p->k, key - period), sizeof(float) * SIZE);
}

static void outlying_keys(dynattn_problem *p) {
    spread_queries(p, uniform(3, 5));
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[3] += 100;
    for (int64_t key = 100; key < keys_of(p); key += 512)
        scale_row(&p->k, key, 8);
    for (int r = 0; r < QUERIES; r++) /* or those keys would take every row's whole weight */
        row_of(&p->q, r)[3] = -fabsf(row_of(&p->q, r)[3]);
}

static void outlying_queries(dynattn_problem *p) {
    spread_queries(p, uniform(3, 5));
    for (int r = 0; r < QUERIES; r += 32)
        scale_row(&p->q, r, 30);
}

/* One row wants one key, for a channel that is quiet in all the others. */
static void needle_in_a_quiet_channel(dynattn_problem *p) {
    spread_queries(p, 3);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[5] *= 0.01F;
    for (int r = 7; r < QUERIES; r += 32)
        row_of(&p->q, r)[5] = 40;
    row_of(&p->k, 200 + random_below(1000))[5] = 4;
}

static void huge_scores(dynattn_problem *p) {
    fill_normal(&p->q, uniform(30, 300));
}

static void large_offsets(dynattn_problem *p) {
    spread_queries(p, uniform(2, 4));
    for (int64_t key = 0; key < keys_of(p); key++) { /* one turns, as under rotary positions */
        row_of(&p->k, key)[1] += 300;
        row_of(&p->k, key)[2] += 20 * cosf(0.003F * (float)key);
    }
}

static void capped(dynattn_problem *p) {
    spread_queries(p, uniform(3, 12));
    p->softcap = uniform(3, 8);
}

static void values_by_position(dynattn_problem *p) {
    spread_queries(p, uniform(2, 4));
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, sqrt(2) * cos((double)(key * (c + 1)) * 3 / (double)keys_of(p)));
    }
}

static void (*const shapes[])(dynattn_problem *) = {flat,
                                                    heavy_tailed,
                                                    peak_over_a_light_tail,
                                                    late_tail,
                                                    clusters,
                                                    repeats,
                                                    outlying_keys,
                                                    outlying_queries,
                                                    needle_in_a_quiet_channel,
                                                    huge_scores,
                                                    large_offsets,
                                                    capped,
                                                    values_by_position};
enum { SHAPES = sizeof shapes / sizeof *shapes };

/* The output's error over the size that it would have for unrelated values of variance 1. */
static double relative_error(const dynattn_problem *p, const dynattn_tensor *output) {
    double *weights = calloc((size_t)keys_of(p) + 1, sizeof *weights);
    double error = 0, size = 0;
    for (int r = 0; r < QUERIES; r++) {
        int64_t seen = p->causal ? keys_of(p) - p->q.shape[2] + 1 + r % p->q.shape[2] : keys_of(p);
        double highest = -INFINITY, total = 0, squares = 0, sums[VALUE_SIZE] = {0};
        for (int64_t key = 0; key < seen; key++) {
            const float *q = row_of(&p->q, r), *k = row_of(&p->k, key);
            double score = 0;
            for (int c = 0; c < SIZE; c++)
                score += (double)q[c] * k[c] / sqrt(SIZE);
            weights[key] = p->softcap != 0 ? p->softcap * tanh(score / p->softcap) : score;
            highest = fmax(highest, weights[key]);
        }
        for (int64_t key = 0; key < seen; key++) {
            double weight = exp(weights[key] - highest);
            const float *value = row_of(&p->v, key);
            total += weight;
            squares += weight * weight;
            for (int c = 0; c < VALUE_SIZE; c++)
                sums[c] += weight * value[c];
        }
        size += VALUE_SIZE * squares / (total * total);
        for (int c = 0; c < VALUE_SIZE; c++)
            error += pow(row_of(output, r)[c] - sums[c] / total, 2);
    }
    free(weights);
    return sqrt(error / size);
}

/* A prompt, or a decoding step of as many heads. */
static dynattn_problem normal_problem(int64_t keys, bool decodes) {
    dynattn_problem p = dynattn_default_problem();
    p.q = new_tensor(DYNATTN_F32, 1, decodes ? QUERIES : 1, decodes ? 1 : QUERIES, SIZE);
    p.k = new_tensor(DYNATTN_F32, 1, 1, keys, SIZE);
    p.v = new_tensor(DYNATTN_F32, 1, 1, keys, VALUE_SIZE);
    fill_normal(&p.q, 1);
    fill_normal(&p.k, 1);
    fill_normal(&p.v, 1);
    p.causal = 1;
    return p;
}

TEST(every_shape_is_within_the_tolerance) {
    const char *rounds = getenv("TOLERANCE_ROUNDS"); /* for a longer search */
    int cases = SHAPES * (rounds ? (int)strtol(rounds, NULL, 10) : 3), sparse_cases = 0;
    for (int seed = 0; seed < cases; seed++) {
        free_fixtures();
        seed_random(seed);
        dynattn_problem p = normal_problem(1500 + random_below(5000), seed % 3 == 2);
        shapes[seed % SHAPES](&p);
        dynattn_options o = dynattn_default_options();
        o.isa = dynattn_isa_name((int32_t)random_below(2) % isa_count());
        o.tolerance = one_in(2) ? NAN : PICK(1, 2, 10) / 100.0;
        dynattn_stats stats = dynattn_default_stats();
        assert_ok(dynattn_cache_create(NULL, &o.cache));
        dynattn_tensor output = attend(&p, &o, &stats);
        dynattn_cache_destroy(o.cache);
        double error = relative_error(&p, &output), bound = isnan(o.tolerance) ? 0.05 : o.tolerance;
        double density = (double)stats.kept / (double)stats.visible;
        name_case("seed %d, shape %d: error %.4f, estimated %.4f, tolerance %g, density %.2f", seed,
                  seed % SHAPES, error, stats.error, bound, density);
        /* The bound is on the mean square, and four tiles may be unlucky together. */
        assert_true(error <= (isnan(o.tolerance) ? 1 : 1.25) * bound &&
                    stats.error <= 1.25 * bound);
        assert_true(error <= 2 * stats.error + bound / 5);
        sparse_cases += density < 0.5;
    }
    assert_true(2 * sparse_cases > cases);
}

/* A query's own cluster leads in every channel, even in those that an estimate leaves out. */
TEST(keys_that_match_their_rows_are_not_underrated) {
    double squares = 0;
    for (int seed = 0; seed < 12; seed++) {
        free_fixtures();
        seed_random(seed);
        dynattn_problem p = normal_problem(3000, false);
        clusters(&p);
        dynattn_options o = dynattn_default_options();
        o.tolerance = 0.1;
        dynattn_tensor output = attend(&p, &o, NULL);
        squares += pow(relative_error(&p, &output), 2) / 12;
    }
    assert_true(sqrt(squares) < 0.075);
}

TEST(a_light_tail_keeps_its_weight) {
    dynattn_problem p = dynattn_default_problem();
    p.q = new_tensor(DYNATTN_F32, 1, 1, 64, 64);
    p.k = new_tensor(DYNATTN_F32, 1, 1, 32768, 64);
    p.v = new_tensor(DYNATTN_F32, 1, 1, 32768, 1);
    for (int r = 0; r < 64; r++)
        row_of(&p.q, r)[0] = 8;
    row_of(&p.k, 0)[0] = 9;
    for (int key = 1; key < 32768; key++)
        row_of(&p.v, key)[0] = 1;
    dynattn_options o = dynattn_default_options();
    dynattn_stats stats = dynattn_default_stats();
    for (int loose = 0; loose < 2; loose++) {
        o.tolerance = loose ? 0.2 : NAN;
        dynattn_tensor output = attend(&p, &o, &stats);
        for (int r = 0; r < 64; r++)
            assert_near(row_of(&output, r)[0], 0.8017, 0.008);
    }
    double left_out = 1 - (double)stats.kept / (double)stats.visible;
    assert_true(left_out > 0.5);
    assert_near(stats.dropped_weight, 0.8017 * left_out, 0.02);
}

TEST(flat_scores_give_the_dense_result) {
    for (int i = 0; i < 9; i++) {
        dynattn_problem p = normal_problem((const int[]){600, 1024, 2048}[i % 3], false);
        p.causal = 0;
        fill_normal(&p.q, 0.5);
        FOR_EACH_ELEMENT(&p.k, b, h, key, c) {
            if (i < 6) /* all zero, or all equal */
                set(&p.k, b, h, key, c, i < 3 ? 0 : get(&p.k, b, h, 0, c));
        }
        dynattn_stats stats = dynattn_default_stats();
        dynattn_tensor output = attend(&p, NULL, &stats);
        assert_true(relative_error(&p, &output) < 1e-4);
        assert_true(stats.dropped_weight == 0 && stats.error == 0);
    }
}

TEST(a_threshold_or_factors_alone_drop_keys_with_no_sample) {
    dynattn_problem p = peaked_problem(1, 64, 1500, 32);
    const float factor = 1, half = 0.5F;
    dynattn_options o = dynattn_default_options();
    dynattn_stats stats = dynattn_default_stats();
    o.head_factors = &factor;
    dynattn_tensor by_factors = attend(&p, &o, &stats);
    assert_true(isnan(stats.error) && isnan(stats.dropped_weight));
    o.head_factors = NULL;
    o.threshold = 0.1;
    dynattn_tensor by_threshold = attend(&p, &o, NULL);
    assert_true(same_bits(&by_factors, &by_threshold));

    o.tolerance = 0.2;
    assert_refused(dynattn_attention(&p, &o, &by_factors, NULL), DYNATTN_INVALID, "only one");
    o.threshold = NAN;
    o.head_factors = &half;
    dynattn_tensor halved = attend(&p, &o, NULL);
    o.head_factors = NULL;
    o.tolerance = 0.1;
    dynattn_tensor plain = attend(&p, &o, NULL);
    assert_true(same_bits(&halved, &plain));
    o.tolerance = 5;
    assert_refused(dynattn_attention(&p, &o, &plain, NULL), DYNATTN_INVALID, "tolerance");
    o.tolerance = 0;
    attend(&p, &o, &stats);
    assert_int_equal(stats.kept, stats.visible);
}
