#include "shorts.h"

/* The plain forms keep floats instead of rounding them, and never decline. */
static float plain_queries[DYN_WIDEST_SHORTS * DYN_PANEL];
static struct widened {
    float elements[DYN_BLOCK][DYN_WIDEST_SHORTS];
    const float *rows[DYN_BLOCK];
} plain_keys, plain_values;

static size_t bytes_of(int dtype) {
    return dtype == DYNATTN_F32 ? 4 : 2;
}

static void widen_all(int dtype, const char *const *rows, int count, int size, struct widened *w) {
    for (int j = 0; j < count; j++) {
        w->rows[j] = w->elements[j];
        for (int c = 0; c < size; c++)
            w->elements[j][c] = (float)load_element(dtype, rows[j] + bytes_of(dtype) * (size_t)c);
    }
}

void plain_short_queries(const float *queries, float scale, dyn_shorts *s) {
    s->longest_query = 0;
    for (int r = 0; r < DYN_PANEL; r++) {
        double squares = 0;
        for (int i = r; i < s->head_size * DYN_PANEL; i += DYN_PANEL) {
            plain_queries[i] = queries[i] * scale;
            squares += pow(plain_queries[i], 2);
        }
        s->longest_query = fmaxf(s->longest_query, (float)sqrt(squares));
    }
}

bool plain_short_scores(dyn_shorts *s, int dtype, const char *const *keys,
                        const char *const *values, int count, float *scores) {
    widen_all(dtype, keys, count, s->head_size, &plain_keys);
    widen_all(dtype, values, count, s->value_size, &plain_values);
    plain_panel_scores(plain_queries, DYN_PANEL, s->head_size, plain_keys.rows, NULL, count,
                       scores);
    return true;
}

bool plain_short_values(const dyn_shorts *s, float *weights, int count, const float *shrink,
                        float *outputs) {
    plain_panel_values(weights, DYN_PANEL, s->value_size, plain_values.rows, count, shrink,
                       outputs);
    return true;
}

typedef struct short_case {
    dyn_shorts own, plain;
    int count, dtype;
    const float *queries;
    const char *const *keys, *const *values;
    bool bad_key, bad_value;
    float *scores;
} short_case;

#define SCALE (-0.75F)

/* Scattered rows with their slack. One may get an element that must be declined. */
static const char *const *draw_stored_rows(int dtype, int count, int size, bool is_bad) {
    size_t row_bytes = bytes_of(dtype) * (size_t)size;
    char *matrix = guarded(row_bytes * (size_t)count);
    for (size_t at = 0; at < row_bytes * (size_t)count; at += bytes_of(dtype))
        store_element(dtype, matrix + at, (float)random_normal());
    const char **rows = guarded(sizeof *rows * (size_t)(count + DYN_BLOCK_SLACK));
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++)
        rows[j] = j < count ? matrix + row_bytes * (size_t)(count - 1 - j) : matrix;
    const float extremes[] = {NAN, -NAN, INFINITY, -1e20F};
    if (is_bad)
        store_element(dtype, matrix + bytes_of(dtype) * (size_t)random_below((int64_t)count * size),
                      extremes[random_below(4)]);
    return rows;
}

static short_case draw_short_case(void) {
    int size = 16 * draw_size(4, 1, DYN_WIDEST_SHORTS / 16);
    int value_size = timing || one_in(2) ? size : 16 * draw_size(4, 1, DYN_WIDEST_SHORTS / 16);
    short_case c = {.count = draw_count(), .queries = draw_floats(size * DYN_PANEL, 1)};
    c.dtype =
        timing ? DYNATTN_F16 : (int[]){DYNATTN_F32, DYNATTN_F16, DYNATTN_BF16}[random_below(3)];
    c.bad_key = !timing && one_in(5);
    c.bad_value = !timing && one_in(5);
    c.keys = draw_stored_rows(c.dtype, c.count, size, c.bad_key);
    c.values = draw_stored_rows(c.dtype, c.count, value_size, c.bad_value);
    freeze_fixtures();
    c.plain = c.own = (dyn_shorts){
        .head_size = size,
        .value_size = value_size,
        .largest_product = 10 * (float)size, /* lengths are near sqrt(size) */
        .queries = guarded(sizeof(uint32_t) * DYN_PANEL * (size_t)((size + 31) / 32 * 16)),
        .values = guarded(sizeof(uint32_t) * DYN_BLOCK / 2 * (size_t)value_size)};
    c.scores = draw_floats((c.count + DYN_BLOCK_SLACK) * DYN_PANEL, 1);
    plain_short_queries(c.queries, SCALE, &c.plain);
    return c;
}

void check_short_queries(const dyn_kernels *k) {
    short_case c = draw_short_case();
    CALL(k->execute.short_queries(c.queries, SCALE, &c.own));
    assert_near(c.own.longest_query, 1.08 * c.plain.longest_query, 0.09 * c.plain.longest_query);
}

void check_short_scores(const dyn_kernels *k) {
    short_case c = draw_short_case();
    bool strict = !timing && one_in(8), ran = false;
    c.own.largest_product /= strict ? 100 : 1;
    k->execute.short_queries(c.queries, SCALE, &c.own);
    CALL(ran = k->execute.short_scores(&c.own, c.dtype, c.keys, c.values, c.count, c.scores));
    assert_true(ran == !(c.bad_key || strict));
    float *plain = draw_floats(c.count * DYN_PANEL, 1);
    plain_short_scores(&c.plain, c.dtype, c.keys, c.values, c.count, plain);
    assert_lanes(c.scores, plain, ran ? c.count : 0, DYN_PANEL,
                 7 * DYN_SHORT_ERROR * (double)c.own.head_size, 0);
}

void check_short_values(const dyn_kernels *k) {
    short_case c = draw_short_case();
    k->execute.short_queries(c.queries, SCALE, &c.own);
    if (!k->execute.short_scores(&c.own, c.dtype, c.keys, c.values, c.count, c.scores))
        return;
    plain_short_scores(&c.plain, c.dtype, c.keys, c.values, c.count, c.scores);
    int floats = c.count * DYN_PANEL, size = c.own.value_size;
    float *weights = draw_floats(floats + DYN_PANEL, 1);
    for (int i = 0; i < floats; i++)
        weights[i] = i % DYN_PANEL == 3 ? 0 : fabsf(weights[i]) / (float)c.count;
    float *before = copy_floats(weights, floats), *shrink = draw_floats(DYN_PANEL, 0.25);
    float *own = draw_floats(size * DYN_PANEL, 1), *plain = copy_floats(own, size * DYN_PANEL);
    bool ran = false;
    CALL((memcpy(weights, before, sizeof(float) * (size_t)floats),
          ran = k->execute.short_values(&c.own, weights, c.count, shrink, own)));
    assert_true(ran == !c.bad_value);
    if (ran)
        plain_short_values(&c.plain, before, c.count, shrink, plain);
    else
        assert_floats(weights, before, floats, 0, 0);
    assert_lanes(own, plain, size, DYN_PANEL, 8e-4, 0);
}
