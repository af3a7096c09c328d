/* The C interface, on the host twin. Every buffer has its exact size, so under AddressSanitizer
 * these are also the kernels' bounds checks. */
#include <dynattn/cuda.h>

#include <stdbool.h>
#include <stdlib.h>

#include "runner.h"

enum { HEADS = 2, ROWS = 133, KEYS = 301 };

typedef struct call {
    dynattn_problem problem;
    dynattn_options options;
    dynattn_tensor output;
    dynattn_cuda_launch launch;
} call;

static double at(const dynattn_tensor *tensor, int64_t head, int64_t row, int64_t column) {
    int64_t index = head * tensor->stride[1] + row * tensor->stride[2] + column;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses track of draw()'s result */
    uint32_t bits = (uint32_t)((const uint16_t *)tensor->data)[index] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Seeded bf16 numbers of either sign, from 1/4 to 4. */
static dynattn_tensor draw(int heads, int rows, int columns, uint32_t seed) {
    size_t count = (size_t)heads * rows * columns;
    uint16_t *data = malloc(count * sizeof *data);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        data[i] = (uint16_t)((seed >> 31 << 15) + 0x3e80 + (seed >> 16 & 0x1ff));
    }
    return dynattn_contiguous(data, DYNATTN_BF16, 1, heads, rows, columns);
}

static call make_call(int head_size) {
    call c = {dynattn_default_problem(), dynattn_default_options(), draw(HEADS, ROWS, head_size, 4),
              dynattn_cuda_default_launch()};
    c.problem.q = draw(HEADS, ROWS, head_size, 1);
    c.problem.k = draw(1, KEYS, head_size, 2);
    c.problem.v = draw(1, KEYS, head_size, 3);
    c.problem.causal = 1;
    return c;
}

static void release(call *c) {
    free(c->problem.q.data);
    free(c->problem.k.data);
    free(c->problem.v.data);
    free(c->output.data);
    free(c->launch.workspace);
    free(c->launch.kept);
    free(c->launch.doublings);
}

enum { WORDS = (KEYS + 31) / 32 };

/* Compares one row with float64 attention over its kept keys, and returns how many it saw. */
static int check_row(const call *c, int head, int row, int tile) {
    const uint32_t *kept = c->launch.kept + tile * WORDS;
    const int64_t size = c->output.shape[3];
    double sums[128] = {0}, total = 0;
    int count = 0;
    for (int key = 0; key <= row + KEYS - ROWS; key++) {
        if (!(kept[key / 32] >> key % 32 & 1))
            continue;
        double score = 0;
        for (int i = 0; i < size; i++)
            score += at(&c->problem.q, head, row, i) * at(&c->problem.k, 0, key, i);
        double weight =
            ldexp(exp(score / sqrt((double)size)), c->launch.doublings[tile * KEYS + key]);
        for (int i = 0; i < size; i++)
            sums[i] += weight * at(&c->problem.v, 0, key, i);
        total += weight;
        count++;
    }
    for (int i = 0; i < size; i++)
        assert_true(fabs(at(&c->output, head, row, i) - sums[i] / total) < 0.02);
    return count;
}

static void run_against_oracle(call *c, bool sparse) {
    dynattn_cuda_plan plan = {.size = sizeof plan};
    assert_int_equal(dynattn_cuda_plan_attention(&c->problem, &c->options, &c->output, &plan), 0);
    assert_string_equal(plan.path, sparse ? "sparse" : "dense");
    const int tiles = (ROWS + plan.tile_rows - 1) / plan.tile_rows;
    int64_t counts[HEADS][2] = {{0}};
    c->launch.workspace_bytes = plan.workspace_bytes;
    c->launch.workspace = malloc(plan.workspace_bytes);
    c->launch.kept = malloc(sizeof(uint32_t) * HEADS * tiles * WORDS);
    c->launch.doublings = malloc((size_t)HEADS * tiles * KEYS);
    double errors[2] = {0};
    c->launch.counts = counts[0];
    c->launch.errors = errors;
    assert_int_equal(dynattn_cuda_attention(&c->problem, &c->options, &c->output, &c->launch), 0);
    c->launch.counts = NULL;
    c->launch.errors = NULL;
    assert_true((errors[0] != 0) == sparse);
    assert_true(isnan(errors[0]) || errors[1] == HEADS * ROWS);
    for (int head = 0; head < HEADS; head++) {
        int kept = 0;
        for (int row = 0; row < ROWS; row++)
            kept += check_row(c, head, row, head * tiles + row / plan.tile_rows);
        assert_int_equal(counts[head][0], ROWS * (KEYS - ROWS) + ROWS * (ROWS + 1) / 2);
        assert_int_equal(counts[head][1], kept);
        assert_true((kept < counts[head][0]) == sparse);
    }
    release(c);
}

TEST(tile_matches_the_oracle) {
    for (int variant = 0; variant < 4; variant++) {
        call c = make_call(variant % 2 ? 72 : 35);
        c.options.isa = variant % 2 ? "sm_90a" : "sm_80";
        c.options.threshold = variant < 2 ? 10 : NAN;
        c.options.tolerance = variant < 2 ? NAN : 1;
        c.options.never_dense = 1;
        run_against_oracle(&c, true);
    }
}

TEST(short_input_runs_dense) {
    call c = make_call(64);
    run_against_oracle(&c, false);
}

/* Runs a call of one head and one tile, with buffers of exactly the right size. */
static void run_one_tile(int rows, int keys, const dynattn_options *options) {
    call c = {dynattn_default_problem(), *options, draw(1, rows, 64, 4),
              dynattn_cuda_default_launch()};
    c.problem.q = draw(1, rows, 64, 1);
    c.problem.k = draw(1, keys, 64, 2);
    c.problem.v = draw(1, keys, 64, 3);
    dynattn_cuda_plan plan = {.size = sizeof plan};
    assert_int_equal(dynattn_cuda_plan_attention(&c.problem, &c.options, &c.output, &plan), 0);
    c.launch.workspace_bytes = plan.workspace_bytes;
    c.launch.workspace = malloc(plan.workspace_bytes);
    assert_int_equal(dynattn_cuda_attention(&c.problem, &c.options, &c.output, &c.launch), 0);
    assert_true(fabs(at(&c.output, 0, rows - 1, 63)) < 4);
    release(&c);
}

TEST(later_rounds_and_splits_stay_within_their_buffers) {
    dynattn_options options = dynattn_default_options();
    run_one_tile(3, 1100, &options);
    options.never_dense = 1;
    run_one_tile(3, 1400, &options);
}

/* The twin's memory is as slow as can be: copies land only when no warp can go on without them. Its
 * element n counts the landings at which a thread had n groups of copies in flight. */
int64_t *twin_landings(void);

TEST(every_stage_of_copies_is_in_flight) {
    enum { STAGES = 3, LOADERS = 128 };
    for (int hopper = 0; hopper < 2; hopper++) {
        dynattn_options options = dynattn_default_options();
        options.method = "dense";
        options.isa = hopper ? "sm_90a" : "sm_80";
        int64_t *landings = twin_landings();
        memset(landings, 0, (STAGES + 1) * sizeof *landings);
        run_one_tile(20, 1024, &options);
        assert_true(landings[STAGES] > INT64_C(5) * LOADERS);
        for (int fewer = 1; fewer < STAGES; fewer++) /* once each, after the last keys have left */
            assert_int_equal(landings[fewer], LOADERS);
    }
}

TEST(xm_matches_the_oracle) {
    call c = make_call(40);
    c.options.method = "xm";
    c.options.predictor = "quantized";
    run_against_oracle(&c, true);
}

TEST(dsa_survives_a_hostile_pattern) {
    enum { TILES = (ROWS + 7) / 8, COUNT = 5 };
    call c = make_call(72);
    int64_t offsets[HEADS * TILES + 1] = {INT64_MIN, COUNT, INT64_MAX, 9};
    for (int i = 4; i <= HEADS * TILES; i++)
        offsets[i] = COUNT;
    const int32_t indices[COUNT] = {INT32_MIN, -1, 170, KEYS, INT32_MAX};
    dynattn_cuda_vectors vectors = {sizeof vectors,
                                    8,
                                    COUNT,
                                    offsets,
                                    indices,
                                    malloc(sizeof(float) * COUNT * 8),
                                    malloc(sizeof(uint16_t) * COUNT * 8)};
    assert_int_equal(dynattn_cuda_sddmm(&c.problem, &vectors, &c.launch), DYNATTN_OK);
    assert_int_equal(dynattn_cuda_softmax(&c.problem, &vectors, &c.launch), DYNATTN_OK);
    assert_int_equal(dynattn_cuda_spmm(&c.problem, &vectors, &c.output, &c.launch), DYNATTN_OK);
    for (int row = 0; row < ROWS; row++) /* row 2 is the first that sees key 170 */
        assert_true(at(&c.output, 0, row, 71) ==
                    (row >= 2 && row < 8 ? at(&c.problem.v, 0, 170, 71) : 0));
    c.problem.sinks = (const float[HEADS]){0};
    assert_int_equal(dynattn_cuda_softmax(&c.problem, &vectors, &c.launch), DYNATTN_UNSUPPORTED);
    c.problem.sinks = NULL;
    vectors.tile_rows = 16;
    assert_int_equal(dynattn_cuda_sddmm(&c.problem, &vectors, &c.launch), DYNATTN_UNSUPPORTED);
    free(vectors.scores);
    free(vectors.probabilities);
    release(&c);
}

static const char *path_for(int rows, int keys, int causal, dynattn_alignment alignment) {
    static _Alignas(16) uint16_t never_read[2][8];
    dynattn_problem problem = dynattn_default_problem();
    problem.q = dynattn_contiguous(never_read[0], DYNATTN_F16, 1, 1, rows, 64);
    problem.k = problem.v = dynattn_contiguous(never_read[0], DYNATTN_F16, 1, 1, keys, 64);
    problem.causal = causal;
    problem.alignment = alignment;
    dynattn_tensor output = dynattn_contiguous(never_read[1], DYNATTN_F16, 1, 1, rows, 64);
    dynattn_cuda_plan plan = {.size = sizeof plan};
    assert_int_equal(dynattn_cuda_plan_attention(&problem, NULL, &output, &plan), DYNATTN_OK);
    assert_true((plan.note[0] != '\0') == (strcmp(plan.path, "dense") == 0));
    return plan.path;
}

TEST(the_shape_decides_the_fallback) {
    assert_string_equal(path_for(8192, 8192, 1, DYNATTN_TOP_LEFT), "sparse");
    assert_string_equal(path_for(8000, 8000, 1, DYNATTN_TOP_LEFT), "dense");
    assert_string_equal(path_for(4096, 4096, 0, DYNATTN_TOP_LEFT), "sparse");
    assert_string_equal(path_for(1, 131072, 1, DYNATTN_BOTTOM_RIGHT), "dense");
    assert_string_equal(path_for(1024, 32768, 1, DYNATTN_BOTTOM_RIGHT), "sparse");
    assert_string_equal(path_for(1024, 32768, 1, DYNATTN_TOP_LEFT), "dense");
}

static void expect_refusal(const call *c, dynattn_status status, const char *word) {
    assert_int_equal(dynattn_cuda_attention(&c->problem, &c->options, &c->output, &c->launch),
                     status);
    assert_non_null(strstr(dynattn_cuda_last_error(), word));
}

#define REFUSED(change, status, word)                                                              \
    do {                                                                                           \
        call c = good;                                                                             \
        (change);                                                                                  \
        expect_refusal(&c, DYNATTN_##status, word);                                                \
    } while (0)

TEST(refusals_name_the_argument) {
    static const float each_head[HEADS] = {1, 1};
    call good = make_call(64);
    const double before = at(&good.output, 1, 7, 7);
    REFUSED(c.problem.mask = c.problem.q, UNSUPPORTED, "mask");
    REFUSED(c.problem.bias = c.problem.q, UNSUPPORTED, "bias");
    REFUSED(c.problem.alibi_slopes = each_head, UNSUPPORTED, "alibi_slopes");
    REFUSED(c.problem.log_sum_exp = c.problem.q, UNSUPPORTED, "log_sum_exp");
    REFUSED(c.problem.page_table = &(const int32_t){0}, UNSUPPORTED, "page_table");
    REFUSED(c.problem.softcap = 30, UNSUPPORTED, "softcap");
    REFUSED(c.problem.window_before = 8, UNSUPPORTED, "window_before");
    REFUSED(c.problem.window_after = 0, UNSUPPORTED, "window_after");
    REFUSED(c.problem.scale = -1, UNSUPPORTED, "scale");
    REFUSED(c.problem.q.dtype = DYNATTN_F32, UNSUPPORTED, "q.dtype");
    REFUSED(c.problem.v.dtype = DYNATTN_F16, UNSUPPORTED, "v.dtype");
    REFUSED(c.problem.v.shape[3] = 256, UNSUPPORTED, "head size 256");
    REFUSED(c.problem.v.shape[2] = 1, INVALID, "v.shape[2]");
    REFUSED(c.output.dtype = DYNATTN_F32, UNSUPPORTED, "output.dtype");
    REFUSED(c.options.method = "nm", UNSUPPORTED, "nm");
    REFUSED(c.options.method = "nonesuch", INVALID, "nonesuch");
    REFUSED(c.options.threshold = -1, INVALID, "threshold");
    REFUSED(c.options.tile_rows = 32, UNSUPPORTED, "tile_rows");
    REFUSED(c.options.predictor = "exact", UNSUPPORTED, "predictor");
    REFUSED(c.options.threads = 2, UNSUPPORTED, "threads");
    REFUSED(c.options.isa = "avx2", UNSUPPORTED, "avx2");
    REFUSED((c.options.method = "xm", c.options.m = 128), UNSUPPORTED, "m is 128");
    REFUSED(c.options.never_dense = 1, INVALID, "launch.workspace");
    REFUSED(c.launch.size = 8, INVALID, "launch.size");
    REFUSED(c.launch.device = 3, UNSUPPORTED, "device 3");
    assert_true(at(&good.output, 1, 7, 7) == before);
    release(&good);
}
