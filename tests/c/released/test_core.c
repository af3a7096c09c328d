/* Every entry point of dynattn.h, with each struct right against a guard page. */
#include "support.h"

#include <stdlib.h>

enum { ROWS = 64, KEYS = 1100, SIZE = 16 };

static int live_blocks;

static void *allocate(void *user, size_t bytes) {
    ++*(int *)user;
    return malloc(bytes);
}

static void release(void *user, void *memory) {
    --*(int *)user;
    free(memory);
}

static const dynattn_hooks *old_hooks(void) {
    dynattn_hooks hooks = {sizeof hooks, &live_blocks, NULL, allocate, release};
    return READ_ONLY(hooks);
}

static const dynattn_problem *old_problem(void) {
    dynattn_problem problem = dynattn_default_problem();
    problem.q = matrix(ROWS, SIZE, 16);
    problem.k = matrix(KEYS, SIZE, 1);
    problem.v = matrix(KEYS, SIZE, 1);
    problem.causal = 1;
    return READ_ONLY(problem);
}

static const dynattn_options *old_options(const char *method, dynattn_cache *cache) {
    dynattn_options options = dynattn_default_options();
    options.method = method;
    options.threads = 1;
    options.cache = cache;
    options.hooks = old_hooks();
    return READ_ONLY(options);
}

static dynattn_stats *old_stats(void) {
    dynattn_stats stats = dynattn_default_stats();
    stats.time_stages = 1;
    return WRITABLE(stats);
}

static double at(const dynattn_tensor *t, int64_t row, int64_t column) {
    return ((const float *)t->data)[row * t->shape[3] + column];
}

static double score(const dynattn_problem *p, int row, int key) {
    double sum = 0;
    for (int c = 0; c < SIZE; c++)
        sum += at(&p->q, row, c) * at(&p->k, key, c);
    return key > row + KEYS - ROWS ? -INFINITY : sum / sqrt(SIZE);
}

static void assert_attention(const dynattn_problem *p, const dynattn_tensor *output, double bound) {
    for (int row = 0; row < ROWS; row++) {
        double total = 0, sum = 0;
        for (int key = 0; key < KEYS; key++) {
            total += exp(score(p, row, key));
            sum += exp(score(p, row, key)) * at(&p->v, key, row % SIZE);
        }
        assert_near(at(output, row, row % SIZE), sum / total, bound);
    }
}

static void assert_stats(const dynattn_stats *stats) {
    assert_int_equal(stats->size, sizeof *stats);
    assert_int_equal(stats->visible, ROWS * KEYS - ROWS * (ROWS - 1) / 2);
    assert_in_range(stats->kept, 1, stats->visible);
    assert_string_equal(stats->isa, dynattn_isa_name(0));
}

TEST(names) {
    assert_true(strcmp(dynattn_version(), DYNATTN_VERSION) >= 0);
    assert_string_equal(dynattn_method_name(0), "tile");
    dynattn_tensor output = matrix(ROWS, SIZE, 0);
    assert_int_equal(dynattn_attention(old_problem(), old_options("quick", NULL), &output, NULL),
                     DYNATTN_INVALID);
    assert_non_null(strstr(dynattn_last_error(), "quick"));
}

TEST(attention) {
    const dynattn_problem *p = old_problem();
    for (int dense = 0; dense < 2; dense++) {
        dynattn_tensor output = matrix(ROWS, SIZE, 0);
        dynattn_stats *stats = old_stats();
        assert_ok(dynattn_attention(p, old_options(dense ? "dense" : NULL, NULL), READ_ONLY(output),
                                    stats));
        assert_stats(stats);
        assert_string_equal(stats->path, dense ? "dense" : "sparse");
        assert_true(stats->execute_seconds > 0);
        assert_attention(p, &output, dense ? 1e-4 : 0.2);
    }
    assert_int_equal(live_blocks, 0);
}

TEST(stages) {
    const dynattn_problem *p = old_problem();
    dynattn_options options = *old_options("topk", NULL);
    options.top_k = 40;
    dynattn_tensor estimates = matrix(ROWS, KEYS, 0);
    assert_ok(dynattn_predict(p, READ_ONLY(options), READ_ONLY(estimates)));
    assert_near(at(&estimates, 3, 700), score(p, 3, 700), 1e-4);

    dynattn_pattern *pattern = WRITABLE((dynattn_pattern){.size = sizeof *pattern});
    dynattn_stats *stats = old_stats();
    assert_ok(dynattn_select(p, READ_ONLY(options), READ_ONLY(estimates), pattern, stats));
    assert_stats(stats);
    assert_int_equal(pattern->size, sizeof *pattern);
    assert_int_equal(pattern->offsets[ROWS], 40 * ROWS);

    dynattn_block_shape shape = {sizeof shape, 4, 8, 0, 0};
    dynattn_blocks *blocks = WRITABLE((dynattn_blocks){.size = sizeof *blocks});
    assert_ok(dynattn_schedule(READ_ONLY(*pattern), READ_ONLY(shape), old_hooks(), blocks));
    assert_int_equal(blocks->size, sizeof *blocks);
    assert_int_equal(blocks->offsets[blocks->count], 5 * ROWS);

    dynattn_tensor output = matrix(ROWS, SIZE, 0);
    stats = old_stats();
    assert_ok(
        dynattn_execute(p, old_options(NULL, NULL), READ_ONLY(*pattern), READ_ONLY(output), stats));
    assert_stats(stats);
    assert_attention(p, &output, 0.1);

    assert_true(live_blocks > 0);
    dynattn_blocks_release(blocks);
    dynattn_pattern_release(pattern);
    assert_int_equal(live_blocks, 0);
    assert_true(pattern->size == sizeof *pattern && blocks->size == sizeof *blocks);
}

/* The old pattern has no field for the multipliers of the default's sample. The fused call
 * also rounds its light keys. */
TEST(the_default_executes_the_pattern_that_it_selects) {
    const dynattn_problem *p = old_problem();
    dynattn_pattern *pattern = WRITABLE((dynattn_pattern){.size = sizeof *pattern});
    dynattn_tensor fused = matrix(ROWS, SIZE, 0), staged = matrix(ROWS, SIZE, 0);
    assert_ok(dynattn_attention(p, NULL, &fused, NULL));
    assert_ok(dynattn_select(p, NULL, NULL, pattern, NULL));
    assert_ok(dynattn_execute(p, NULL, pattern, &staged, NULL));
    for (int i = 0; i < ROWS * SIZE; i++)
        assert_near(at(&staged, i / SIZE, i % SIZE), at(&fused, i / SIZE, i % SIZE), 0.02);
    dynattn_pattern_release(pattern);
}

TEST(cache) {
    const dynattn_problem *p = old_problem();
    dynattn_cache *cache;
    assert_ok(dynattn_cache_create(old_hooks(), &cache));
    for (int call = 0; call < 2; call++) {
        dynattn_tensor output = matrix(ROWS, SIZE, 0);
        assert_ok(dynattn_attention(p, old_options(NULL, cache), READ_ONLY(output), NULL));
        assert_attention(p, &output, 0.2);
        assert_ok(dynattn_cache_crop(cache, 600));
        assert_ok(dynattn_cache_reorder(cache, &(int64_t){0}, 1));
    }
    assert_true(live_blocks > 0);
    dynattn_cache_destroy(cache);
    assert_int_equal(live_blocks, 0);
}

/* Each row's weights add up to one, so the gradients of v add up to those of the output. */
TEST(backward) {
    dynattn_gradients g = {sizeof g, matrix(ROWS, SIZE, 1), matrix(ROWS, SIZE, 0),
                           matrix(KEYS, SIZE, 0), matrix(KEYS, SIZE, 0)};
    assert_ok(dynattn_backward(old_problem(), old_options(NULL, NULL), READ_ONLY(g)));
    double of_output = 0, of_v = 0;
    for (int i = 0; i < KEYS; i++) {
        of_output += i < ROWS ? at(&g.output, i, 0) : 0;
        of_v += at(&g.v, i, 0);
    }
    assert_near(of_v, of_output, 1e-3);
}

TEST(project) {
    dynattn_projection g = {.size = sizeof g};
    g.input = matrix(5, 1, 1);
    g.reduction = matrix(1, 1, 1);
    g.weights = matrix(1, 2, 1);
    dynattn_tensor output = matrix(5, 1, 0);
    assert_ok(dynattn_project(READ_ONLY(g), old_options(NULL, NULL), READ_ONLY(output)));
    double reduced = at(&g.input, 4, 0) * at(&g.reduction, 0, 0);
    assert_near(at(&output, 4, 0), reduced * at(&g.weights, 0, 0) + at(&g.weights, 0, 1), 1e-6);
}
