/* The backward pass and DSA's projection, against float64 on drawn problems. */
#include "support/draw.h"
#include "support/testing.h"

#include <stdlib.h>

static bool same_gradients(const dynattn_gradients *a, const dynattn_gradients *b) {
    return same_bits(&a->q, &b->q) && same_bits(&a->k, &b->k) && same_bits(&a->v, &b->v);
}

static double dot(const dynattn_tensor *a, const dynattn_tensor *b, int64_t item, int64_t a_head,
                  int64_t a_row, int64_t b_head, int64_t b_row) {
    double sum = 0;
    for (int64_t c = 0; c < a->shape[3]; c++)
        sum += get(a, item, a_head, a_row, c) * get(b, item, b_head, b_row, c);
    return sum;
}

/* a[a_row] -= factor * b[b_row] */
static void subtract(const dynattn_tensor *a, const dynattn_tensor *b, int64_t item, int64_t a_head,
                     int64_t a_row, int64_t b_head, int64_t b_row, double factor) {
    for (int64_t c = 0; c < a->shape[3]; c++)
        set(a, item, a_head, a_row, c,
            get(a, item, a_head, a_row, c) - factor * get(b, item, b_head, b_row, c));
}

/* Takes one row's true contribution away from the gradients. */
static void subtract_row(const dynattn_problem *p, const dynattn_gradients *g, int64_t b, int64_t h,
                         int64_t row, const int32_t *keys, const float *multipliers,
                         int64_t count) {
    int64_t kv = h / (p->q.shape[1] / p->k.shape[1]);
    double scale = isnan(p->scale) ? 1 / sqrt((double)p->q.shape[3]) : p->scale;
    double *weights = calloc(2 * (size_t)count + 1, sizeof *weights);
    double *slopes = weights + count;
    double total = p->sinks ? exp((double)p->sinks[h]) : 0;
    double mean = 0;
    for (int64_t i = 0; i < count; i++) {
        total += weights[i] =
            (multipliers ? multipliers[i] : 1) * exp(oracle_score(p, b, h, row, keys[i]));
        slopes[i] = dot(&g->output, &p->v, b, h, row, kv, keys[i]);
        mean += weights[i] * slopes[i];
    }
    for (int64_t i = 0; i < count; i++) {
        if (weights[i] == 0)
            continue;
        double slope = scale * weights[i] / total * (slopes[i] - mean / total);
        if (p->softcap != 0)
            slope /= pow(cosh(scale * dot(&p->q, &p->k, b, h, row, kv, keys[i]) / p->softcap), 2);
        subtract(&g->q, &p->k, b, h, row, kv, keys[i], slope);
        subtract(&g->k, &p->q, b, kv, keys[i], h, row, slope);
        subtract(&g->v, &g->output, b, kv, keys[i], h, row, weights[i] / total);
    }
    free(weights);
}

static double largest_element(const dynattn_gradients *g) {
    const dynattn_tensor *const all[] = {&g->q, &g->k, &g->v};
    double largest = 0;
    for (int i = 0; i < 3; i++)
        FOR_EACH_ELEMENT(all[i], b, h, r, c) {
            double x = get(all[i], b, h, r, c);
            largest = isnan(x) ? INFINITY : fmax(largest, fabs(x));
        }
    return largest;
}

static void assert_true_gradients(const dynattn_problem *p, const dynattn_pattern *pattern,
                                  const dynattn_gradients *g) {
    double size = largest_element(g);
    int64_t tiles = (pattern->rows + pattern->tile_rows - 1) / pattern->tile_rows;
    for (int64_t head = 0; head < pattern->batch * pattern->heads; head++) {
        int64_t b = head / pattern->heads;
        int64_t first = p->extents ? p->extents[b].query_begin : 0;
        for (int64_t row = first; row < pattern->rows; row++) {
            const int64_t *at =
                pattern->offsets + head * tiles + (row - first) / pattern->tile_rows;
            subtract_row(p, g, b, head % pattern->heads, row, pattern->indices + at[0],
                         pattern->multipliers ? pattern->multipliers + at[0] : NULL, at[1] - at[0]);
        }
    }
    assert_true(size < INFINITY && largest_element(g) <= 5e-5 * (size + 1));
}

static void run_last_first(void *user, int32_t count, void (*work)(void *, int32_t),
                           void *argument) {
    (void)user;
    while (count-- > 0)
        work(argument, count);
}

static void check_gradients(const char *isa) {
    dynattn_problem p = draw_problem(25);
    dynattn_options o = draw_options(&p);
    o.isa = isa;
    o.threads = 1;
    dynattn_tensor output = odd_like(&p.q, p.v.shape[3]);
    freeze_fixtures();
    dynattn_gradients alone = gradients_for(&p, &output);
    dynattn_gradients shared = gradients_for(&p, &output);
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(&p, &o, NULL, &pattern, NULL));
    assert_ok(dynattn_backward(&p, &o, &alone));
    o.hooks = &(dynattn_hooks){.size = sizeof(dynattn_hooks), .parallel_for = run_last_first};
    o.threads = 5;
    assert_ok(dynattn_backward(&p, &o, &shared));
    assert_true(same_gradients(&alone, &shared));
    assert_true_gradients(&p, &pattern, &alone);
    dynattn_pattern_release(&pattern);
}

TEST(drawn_gradients_are_true_for_any_thread_count) {
    run_drawn_cases(250, check_gradients);
}

static double unturned(const dynattn_projection *g, int64_t b, int64_t h, int64_t token,
                       int64_t c) {
    int64_t reduced = g->reduction.shape[2];
    double sum = get(&g->weights, 0, h, c, reduced);
    for (int64_t i = 0; i < reduced; i++)
        sum += get(&g->weights, 0, h, c, i) * dot(&g->input, &g->reduction, b, 0, token, 0, i);
    return sum;
}

static void check_projection(const char *isa) {
    dynattn_projection g = draw_projection();
    freeze_fixtures();
    dynattn_tensor output = projected_like(&g);
    dynattn_options options = dynattn_default_options();
    options.isa = isa;
    assert_ok(dynattn_project(&g, &options, &output));
    int64_t turned = g.cos.shape[3];
    FOR_EACH_ELEMENT(&output, b, h, r, c) {
        if (!one_in(8))
            continue;
        double x = unturned(&g, b, h, r, c);
        if (c < 2 * turned) {
            double y =
                c < turned ? -unturned(&g, b, h, r, c + turned) : unturned(&g, b, h, r, c - turned);
            x = x * get(&g.cos, b, 0, r, c % turned) + y * get(&g.sin, b, 0, r, c % turned);
        }
        assert_true(fabs(get(&output, b, h, r, c) - x) < 1e-4);
    }
}

TEST(drawn_projections_are_true) {
    run_drawn_cases(48, check_projection);
}

static void *allocate_until_zero(void *user, size_t bytes) {
    int *left = user;
    return (*left)-- > 0 ? memset(malloc(bytes), 0xFF, bytes) : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

TEST(running_out_of_memory_writes_nothing) {
    dynattn_problem p = peaked_problem(1, 600, 600, 8); /* long enough for two chains */
    dynattn_tensor output = odd_like(&p.q, 8);
    dynattn_options options = sparse_options("tile");
    dynattn_gradients expected = gradients_for(&p, &output);
    assert_ok(dynattn_backward(&p, &options, &expected));
    dynattn_gradients g = gradients_for(&p, &output);
    double untouched = largest_element(&g);
    int left;
    options.hooks =
        &(dynattn_hooks){sizeof(dynattn_hooks), &left, NULL, allocate_until_zero, release};
    options.threads = 1;
    int allowed = 0;
    for (dynattn_status status; left = allowed, (status = dynattn_backward(&p, &options, &g));) {
        assert_refused(status, DYNATTN_NO_MEMORY, "out of memory");
        assert_true(largest_element(&g) == untouched && ++allowed < 100);
    }
    assert_true(allowed >= 2 && same_gradients(&expected, &g));

    dynattn_projection projection = draw_projection();
    dynattn_tensor projected = projected_like(&projection);
    dynattn_options running = dynattn_default_options();
    running.hooks = options.hooks;
    left = 0;
    assert_refused(dynattn_project(&projection, &running, &projected), DYNATTN_NO_MEMORY, "memory");
}

TEST(wrong_arguments_are_named) {
    dynattn_problem p = peaked_problem(1, 5, 9, 8);
    dynattn_tensor output = output_for(&p);
    dynattn_gradients g = gradients_for(&p, &output);
    assert_refused(dynattn_backward(&p, NULL, NULL), DYNATTN_INVALID, "gradients");
    g.v = g.k;
    assert_refused(dynattn_backward(&p, NULL, &g), DYNATTN_INVALID, "overlaps");
    g.k = g.q;
    assert_refused(dynattn_backward(&p, NULL, &g), DYNATTN_INVALID, "overlaps");
    g.k = odd_like(&p.q, 8);
    assert_refused(dynattn_backward(&p, NULL, &g), DYNATTN_INVALID, "gradients.k.shape[2]");

    dynattn_options options = sparse_options("dsa");
    options.learned_q = options.learned_k = &p.q;
    assert_refused(dynattn_attention(&p, &options, &output, NULL), DYNATTN_INVALID, "learned_k");

    dynattn_projection projection = draw_projection();
    dynattn_tensor projected = projected_like(&projection);
    assert_refused(dynattn_project(&projection, &options, &projected), DYNATTN_INVALID, "method");
    assert_refused(dynattn_project(&projection, NULL, NULL), DYNATTN_INVALID, "output");
    projection.weights.shape[3]--;
    assert_refused(dynattn_project(&projection, NULL, &projected), DYNATTN_INVALID, "weights");
}
