/* DynaX's fixed point, against float64 and against patterns worked out by hand. */
#include "support.h"

enum { ROWS = 21, KEYS = 37, SIZE = 8 };

typedef struct bench {
    float q[ROWS * SIZE], k[KEYS * SIZE], v[KEYS * SIZE];
    int16_t q16[ROWS * SIZE], k16[KEYS * SIZE], v16[KEYS * SIZE], output[ROWS * SIZE];
    uint8_t mask[ROWS * KEYS];
    dynattn_sim_head head;
} bench;

static dynattn_status quantize(const dynattn_sim_design *design, bench *b, int64_t rows,
                               int64_t keys, bool causal) {
    b->head = (dynattn_sim_head){.size = sizeof b->head,
                                 .rows = rows,
                                 .keys = keys,
                                 .head_size = SIZE,
                                 .causal = causal,
                                 .q = b->q16,
                                 .k = b->k16,
                                 .v = b->v16};
    return dynattn_sim_quantize(design, b->q, b->k, b->v, 1, &b->head);
}

static void run_chip(const dynattn_sim_design *design, bench *b, int64_t rows, int64_t keys,
                     bool causal) {
    assert_ok(quantize(design, b, rows, keys, causal));
    assert_ok(dynattn_sim_select(design, &b->head, b->mask));
    assert_ok(dynattn_sim_execute(design, &b->head, b->mask, b->output));
}

static double exact_output(const bench *b, int64_t row, int64_t column) {
    double numerator = 0, denominator = 0;
    for (int64_t key = 0; key < b->head.keys; key++) {
        double score = 0;
        for (int64_t i = 0; i < SIZE; i++) {
            score += (double)b->q[row * SIZE + i] * b->k[key * SIZE + i];
        }
        const double weight = b->mask[row * b->head.keys + key] ? exp(score) : 0;
        numerator += weight * b->v[key * SIZE + column];
        denominator += weight;
    }
    return denominator > 0 ? numerator / denominator : 0;
}

static void fill(float *values, int64_t count, double peak, uint64_t *seed) {
    for (int64_t i = 0; i < count; i++) {
        values[i] = (float)(peak * (double)draw(seed, -1000, 1000) / 1000);
    }
}

/* Scores reach about 40, where 12-bit elements move a weight by 1%. Values are within 1 of zero. */
TEST(output_is_close_to_float64) {
    uint64_t seed = 3;
    for (int trial = 0; trial < 100; trial++) {
        dynattn_sim_design *design = free_design("dynax-tiny");
        set(design, "block_scheduling", trial % 3 != 0);
        bench b;
        fill(b.q, ROWS * SIZE, ldexp(1, (int)draw(&seed, -20, 4)), &seed);
        fill(b.k, KEYS * SIZE, 1, &seed);
        fill(b.v, KEYS * SIZE, 1, &seed);
        const int64_t rows = draw(&seed, 1, ROWS), keys = draw(&seed, 1, KEYS);
        run_chip(design, &b, rows, keys, trial % 2);
        for (int64_t i = 0; i < rows * SIZE; i++) {
            const double error =
                b.output[i] * b.head.output_scale - exact_output(&b, i / SIZE, i % SIZE);
            assert_true(fabs(error) < 0.01);
        }
        for (int64_t i = 0; trial % 2 && i < rows * keys; i++) {
            assert_false(b.mask[i] && i % keys > i / keys + keys - rows);
        }
        dynattn_sim_design_destroy(design);
    }
}

static void assert_mask(const bench *b, const char *expected) {
    char found[KEYS + 1] = {0};
    for (int64_t key = 0; key < b->head.keys; key++) {
        found[key] = b->mask[key] ? 'x' : '.';
    }
    assert_string_equal(found, expected);
}

TEST(groups_keep_n_half_or_none_and_ties_go_low) {
    dynattn_sim_design *design = free_design("dynax-tiny");
    /* Pruning drops the second element, which would favour the last group. */
    bench b = {.q = {1, 0.9F}};
    for (int64_t key = 0; key < 24; key++) {
        b.k[key * SIZE] = key < 8 ? 6 : key < 16 ? 5 : -7;
    }
    b.k[6 * SIZE] = b.k[13 * SIZE] = b.k[23 * SIZE + 1] = 7;
    run_chip(design, &b, 1, 24, false); /* weights of 1.94, 1.06 and 0.00 */
    assert_mask(&b, "xxx...x.xxx..x..........");
    set(design, "threshold_high", 1.1);
    run_chip(design, &b, 1, 24, false);
    assert_mask(&b, "xxx...x.x....x..........");
    dynattn_sim_design_destroy(design);

    design = free_design("nm");
    set(design, "m", 8);
    set(design, "n", 3);
    run_chip(design, &b, 1, 18, false);
    assert_mask(&b, "xx....x.xx...x..xx");
    dynattn_sim_design_destroy(design);
}

TEST(one_key_gives_its_value) {
    dynattn_sim_design *design = free_design("dynax-s");
    bench b = {.q = {-30, 0, 0, 0, 0, 0, 0, 0, -30}, .k = {30}, .v = {-1, 1, 0.25F}};
    run_chip(design, &b, 2, 1, true); /* the first row sees nothing */
    for (int64_t i = 0; i < SIZE; i++) {
        assert_int_equal(b.output[i], 0);
        assert_true(abs(b.output[SIZE + i] - b.v16[i]) <= 16); /* one unit of 12 bits */
    }
    dynattn_sim_design_destroy(design);
}

/* A sink takes half of the weight and has no value, and each other key has 2^-13 of it. */
TEST(many_light_keys_beside_a_sink_are_not_lost) {
    enum { LONG = 8193 };
    static float k[LONG], v[LONG];
    static int16_t k16[LONG], v16[LONG];
    static uint8_t mask[LONG];
    for (int key = 0; key < LONG; key++) {
        k[key] = key == 0 ? 13 * logf(2) : 0;
        v[key] = key == 0 ? 0 : 1;
        mask[key] = key == 0 || key >= 4; /* those in the sink's own slot would vanish */
    }
    const float q = 1;
    int16_t q16, output;
    dynattn_sim_design *design = free_design("dynax-s");
    dynattn_sim_head head = {sizeof head, 1, LONG, 1, .q = &q16, .k = k16, .v = v16};
    assert_ok(dynattn_sim_quantize(design, &q, k, v, 1, &head));
    assert_ok(dynattn_sim_execute(design, &head, mask, &output));
    assert_true(fabs(output * head.output_scale - 0.5) < 0.01);
    dynattn_sim_design_destroy(design);
}

TEST(inputs_out_of_range_are_refused) {
    dynattn_sim_design *design = free_design("dynax-s"), *other = free_design("sanger");
    bench b = {.q = {1e4F}, .k = {1e4F}};
    assert_int_equal(quantize(design, &b, 1, 1, false), DYNATTN_UNSUPPORTED);
    b.q[0] = b.k[0] = b.q[1] = b.k[1] = 30; /* each product fits, but their sum would saturate */
    assert_int_equal(quantize(design, &b, 1, 1, false), DYNATTN_UNSUPPORTED);
    b.k[1] = -30;
    assert_ok(quantize(design, &b, 1, 1, false));
    b.q[0] = NAN;
    assert_int_equal(quantize(design, &b, 1, 1, false), DYNATTN_INVALID);
    b.q[0] = b.k[0] = 0;
    assert_int_equal(quantize(other, &b, 1, 1, false), DYNATTN_UNSUPPORTED);
    assert_ok(quantize(design, &b, 1, 1, false));
    b.head.score_shift = -1;
    assert_int_equal(dynattn_sim_select(design, &b.head, b.mask), DYNATTN_INVALID);
    dynattn_sim_design_destroy(design);
    dynattn_sim_design_destroy(other);
}
