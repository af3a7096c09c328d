/* kernels/execute.h. */
#include "sample.h"

/* The kernels' exponential is zero below -60, and its argument is rounded. */
#define EXP_ABSOLUTE 1e-26
#define EXP_RELATIVE 1e-5

static int draw_count(void) {
    return draw_size(DYN_BLOCK, 1, DYN_BLOCK);
}

/* Pointers to scattered rows, with their slack. One is the last row before the guard page. */
static const float *const *draw_rows(int count, int size) {
    const float *matrix = draw_floats(count * size, 1);
    const float **rows = guarded(sizeof *rows * (size_t)(count + DYN_BLOCK_SLACK));
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++)
        rows[j] = j < count ? matrix + random_below(count) * size : rows[count - 1];
    rows[random_below(count)] = matrix + (count - 1) * size;
    return rows;
}

/* Compares the first `rows` lanes of two arrays of [count][DYN_PANEL]. */
static void assert_lanes(const float *x, const float *expected, int count, int rows,
                         double absolute, double relative) {
    for (int j = 0; j < count; j++)
        assert_floats(x + j * DYN_PANEL, expected + j * DYN_PANEL, rows, absolute, relative);
}

static void plain_scale(float *numbers, int64_t count, float factor) {
    for (; count > 0; count--, numbers++)
        *numbers = (float)((double)*numbers * factor);
}

static void check_scale(const dyn_kernels *k) {
    int count = draw_size(2048, 0, 300);
    float factor = timing ? -1 : (float)random_normal();
    float *own = draw_floats(count, 1), *plain = copy_floats(own, count);
    CALL(k->execute.scale(own, count, factor));
    plain_scale(plain, count, factor);
    assert_floats(own, plain, count, 0, 0);
}

static void plain_softcap(float *scores, int64_t count, float cap) {
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)(cap * tanh((double)scores[i] / cap));
}

static void check_softcap(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK * DYN_PANEL, 0, 400);
    float cap = (float)draw_size(50, 1, 10000);
    float *own = draw_scores(count), *plain = copy_floats(own, count);
    CALL(k->execute.softcap(own, count, cap));
    plain_softcap(plain, count, cap);
    assert_floats(own, plain, count, 0, 2e-6);
}

static void plain_panel_scores(const float *queries, int rows, int size, const float *const *keys,
                               const float *const *values, int count, float *scores) {
    (void)values;
    for (int j = 0; j < count; j++)
        for (int r = 0; r < rows; r++) {
            double sum = 0;
            for (int c = 0; c < size; c++)
                sum += (double)queries[c * DYN_PANEL + r] * keys[j][c];
            scores[j * DYN_PANEL + r] = (float)sum;
        }
}

static void check_panel_scores(const dyn_kernels *k) {
    int rows = draw_size(DYN_PANEL, 1, DYN_PANEL), size = draw_size(64, 1, 140),
        count = draw_count();
    const float *queries = draw_floats(size * DYN_PANEL, 1);
    const float *const *keys = draw_rows(count, size), *const *values = draw_rows(count, size);
    freeze_fixtures();
    float *own = draw_floats((count + DYN_BLOCK_SLACK) * DYN_PANEL, 1);
    float *plain = draw_floats(count * DYN_PANEL, 1);
    CALL(k->execute.panel_scores(queries, rows, size, keys, values, count, own));
    plain_panel_scores(queries, rows, size, keys, values, count, plain);
    assert_lanes(own, plain, count, rows, sum_error(size), 0);
}

static void plain_panel_hide(float *scores, uint32_t shown) {
    for (int lane = 0; lane < DYN_PANEL; lane++, shown /= 2)
        if (shown % 2 == 0)
            scores[lane] = -INFINITY;
}

static void check_panel_hide(const dyn_kernels *k) {
    uint32_t shown = (uint32_t)random_below(INT64_C(1) << 32);
    float *own = draw_floats(DYN_PANEL, 1);
    own[random_below(DYN_PANEL)] = NAN;
    float *plain = copy_floats(own, DYN_PANEL);
    CALL(k->execute.panel_hide(own, shown));
    plain_panel_hide(plain, shown);
    assert_floats(own, plain, DYN_PANEL, 0, 0);
}

static void plain_panel_softmax(float *scores, int rows, int count, float *maxima, float *sums,
                                float *shrink) {
    for (int r = 0; r < rows; r++) {
        double highest = maxima[r];
        for (int j = 0; j < count; j++)
            highest = fmax(highest, scores[j * DYN_PANEL + r]);
        shrink[r] = (float)exp(maxima[r] - highest);
        double sum = (double)sums[r] * shrink[r];
        for (int j = 0; j < count; j++)
            sum += scores[j * DYN_PANEL + r] = (float)exp(scores[j * DYN_PANEL + r] - highest);
        maxima[r] = (float)highest;
        sums[r] = (float)sum;
    }
}

static void check_panel_softmax(const dyn_kernels *k) {
    int rows = draw_size(DYN_PANEL, 1, DYN_PANEL), count = draw_count();
    const int lines[] = {count, 1, 1, 1}; /* scores, maxima, sums and shrink */
    float *own[] = {draw_scores(count * DYN_PANEL), draw_floats(DYN_PANEL, 10),
                    draw_floats(DYN_PANEL, 3), draw_floats(DYN_PANEL, 1)};
    for (int r = 0; r < DYN_PANEL; r++) {
        bool is_first_block = one_in(4);
        own[1][r] = is_first_block ? -FLT_MAX : own[1][r];
        own[2][r] = is_first_block ? 0 : 1 + fabsf(own[2][r]);
    }
    float *plain[4];
    for (int i = 0; i < 4; i++)
        plain[i] = copy_floats(own[i], lines[i] * DYN_PANEL);
    CALL(k->execute.panel_softmax(own[0], rows, count, own[1], own[2], own[3]));
    plain_panel_softmax(plain[0], rows, count, plain[1], plain[2], plain[3]);
    for (int i = 0; i < 4; i++)
        assert_lanes(own[i], plain[i], lines[i], rows, EXP_ABSOLUTE, i == 1 ? 0 : EXP_RELATIVE);
}

static void plain_panel_values(const float *weights, int rows, int size, const float *const *values,
                               int count, const float *shrink, float *outputs) {
    for (int c = 0; c < size; c++)
        for (int r = 0; r < rows; r++) {
            double sum = (double)outputs[c * DYN_PANEL + r] * shrink[r];
            for (int j = 0; j < count; j++)
                sum += (double)weights[j * DYN_PANEL + r] * values[j][c];
            outputs[c * DYN_PANEL + r] = (float)sum;
        }
}

static void check_panel_values(const dyn_kernels *k) {
    int rows = draw_size(DYN_PANEL, 1, DYN_PANEL), size = draw_size(64, 0, 140),
        count = draw_count();
    const float *weights = draw_floats(count * DYN_PANEL, 1),
                *shrink = draw_floats(DYN_PANEL, 0.25);
    const float *const *values = draw_rows(count, size);
    freeze_fixtures();
    float *own = draw_floats(size * DYN_PANEL, 1), *plain = copy_floats(own, size * DYN_PANEL);
    CALL(k->execute.panel_values(weights, rows, size, values, count, shrink, own));
    plain_panel_values(weights, rows, size, values, count, shrink, plain);
    assert_lanes(own, plain, size, rows, sum_error(count), 0);
}

static void plain_panel_scatter(const float *weights, int rows, int size, const float *by_row,
                                float *const *sums, int count) {
    for (int j = 0; j < count; j++)
        for (int c = 0; c < size; c++) {
            double sum = sums[j][c];
            for (int r = 0; r < rows; r++)
                sum += (double)weights[j * DYN_PANEL + r] * by_row[r * size + c];
            sums[j][c] = (float)sum;
        }
}

/* The rows of `matrix`, last first. */
static float *const *reversed_rows(float *matrix, int count, int size) {
    float **rows = guarded(sizeof *rows * (size_t)count);
    for (int j = 0; j < count; j++)
        rows[j] = matrix + (count - 1 - j) * size;
    return rows;
}

static void check_panel_scatter(const dyn_kernels *k) {
    int rows = draw_size(DYN_PANEL, 1, DYN_PANEL), size = draw_size(64, 0, 140),
        count = draw_count();
    const float *weights = draw_floats(count * DYN_PANEL, 1), *by_row = draw_floats(rows * size, 1);
    freeze_fixtures();
    float *own = draw_floats(count * size, 1), *plain = copy_floats(own, count * size);
    float *const *sums = reversed_rows(own, count, size);
    CALL(k->execute.panel_scatter(weights, rows, size, by_row, sums, count));
    plain_panel_scatter(weights, rows, size, by_row, reversed_rows(plain, count, size), count);
    assert_floats(own, plain, count * size, sum_error(rows), 0);
}

static void plain_softmax_slopes(float *weights, float *slopes, int count, int lanes,
                                 float *shares) {
    for (int r = 0; r < lanes; r++) {
        double mean = 0, mass = 0;
        for (int i = r; i < count * lanes; i += lanes) {
            mass += weights[i] *= shares[r];
            mean += weights[i] == 0 ? 0 : (double)weights[i] * slopes[i];
        }
        for (int i = r; i < count * lanes; i += lanes)
            slopes[i] = weights[i] == 0 ? 0 : (float)(weights[i] * (slopes[i] - mean));
        shares[r] = (float)mass;
    }
}

static void check_softmax_slopes(const dyn_kernels *k) {
    int lanes = !timing && one_in(2) ? 1 : DYN_PANEL, count = draw_count();
    const int floats[] = {count * lanes, count * lanes, lanes}; /* weights, slopes and shares */
    float *own[3], *plain[3];
    for (int i = 0; i < 3; i++)
        own[i] = draw_floats(floats[i], 0.5);
    int64_t hidden = random_below(floats[0]);
    own[0][hidden] = 0;
    own[1][hidden] = NAN;
    for (int i = 0; i < 3; i++)
        plain[i] = copy_floats(own[i], floats[i]);
    CALL(k->execute.softmax_slopes(own[0], own[1], count, lanes, own[2]));
    plain_softmax_slopes(plain[0], plain[1], count, lanes, plain[2]);
    for (int i = 0; i < 3; i++)
        assert_floats(own[i], plain[i], floats[i], sum_error(count), 1e-5);
}

static uint32_t *draw_pairs(int64_t count) {
    uint32_t *words = guarded(sizeof *words * (size_t)count);
    for (int64_t i = 0; i < 2 * count; i++)
        store_element(DYNATTN_BF16, (char *)words + 2 * i, (float)random_normal());
    return words;
}

static void plain_bf16_product(const uint32_t *left, int64_t left_stride, int count, int pairs,
                               const uint32_t *right, bool adds, float *product) {
    for (int i = 0; i < count * DYN_PANEL; i++) {
        double sum = adds ? product[i] : 0;
        for (int p = 0; p < pairs; p++) {
            uint32_t a = left[i / DYN_PANEL * left_stride + p],
                     b = right[p * DYN_PANEL + i % DYN_PANEL];
            for (int shift = 0; shift < 32; shift += 16)
                sum += from_half(DYNATTN_BF16, (uint16_t)(a >> shift)) *
                       from_half(DYNATTN_BF16, (uint16_t)(b >> shift));
        }
        product[i] = (float)sum;
    }
}

static void check_bf16_product(const dyn_kernels *k) {
    int count = 16 * draw_size(6, 1, 6), pairs = 16 * draw_size(2, 1, 5);
    int stride = pairs + draw_size(0, 0, 5);
    const uint32_t *left = draw_pairs((count - 1) * stride + pairs);
    const uint32_t *right = draw_pairs(pairs * DYN_PANEL);
    freeze_fixtures();
    float *own = draw_floats(count * DYN_PANEL, 1), *plain = copy_floats(own, count * DYN_PANEL);
    bool adds = one_in(2);
    CALL(k->execute.bf16_product(left, stride, count, pairs, right, adds, own));
    plain_bf16_product(left, stride, count, pairs, right, adds, plain);
    assert_lanes(own, plain, count, DYN_PANEL, sum_error(2 * pairs), 0);
}

static void plain_row_scores(const float *query, int size, const float *const *keys, int count,
                             float *scores) {
    for (int j = 0; j < count; j++) {
        double sum = 0;
        for (int c = 0; c < size; c++)
            sum += (double)query[c] * keys[j][c];
        scores[j] = (float)sum;
    }
}

static void check_row_scores(const dyn_kernels *k) {
    int size = draw_size(64, 1, 140), count = draw_count();
    const float *query = draw_floats(size, 1), *const *keys = draw_rows(count, size);
    freeze_fixtures();
    float *own = draw_floats(count + DYN_BLOCK_SLACK, 1), *plain = draw_floats(count, 1);
    CALL(k->execute.row_scores(query, size, keys, count, own));
    plain_row_scores(query, size, keys, count, plain);
    assert_floats(own, plain, count, sum_error(size), 0);
}

static float plain_row_max(const float *scores, int64_t count) {
    float highest = -FLT_MAX;
    while (count-- > 0)
        if (scores[count] > highest)
            highest = scores[count];
    return highest;
}

static void check_row_max(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK, 0, 100);
    float *scores = draw_scores(count), own = 0;
    CALL(own = k->execute.row_max(scores, count));
    assert_near(own, plain_row_max(scores, count), 0);
    for (int j = 0; j < count; j++) { /* only the highest shows, so each place takes a turn */
        scores[j] = (float)(1000 + j);
        assert_near(k->execute.row_max(scores, count), scores[j], 0);
    }
}

static float plain_row_exp(const float *scores, int64_t count, float reference, float *weights) {
    double sum = 0;
    for (int64_t j = 0; j < count; j++)
        sum += weights[j] = (float)exp((double)scores[j] - reference);
    return (float)sum;
}

static void check_row_exp(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK, 0, 300);
    const float *scores = draw_scores(count);
    freeze_fixtures();
    float reference = plain_row_max(scores, count), sum = 0;
    float *own = copy_floats(scores, count), *plain = copy_floats(scores, count);
    bool in_place = !timing && one_in(2);
    CALL(sum = k->execute.row_exp(in_place ? own : scores, count, reference, own));
    assert_near(sum, plain_row_exp(scores, count, reference, plain), EXP_RELATIVE * sum);
    assert_floats(own, plain, count, EXP_ABSOLUTE, EXP_RELATIVE);
}

static float plain_row_sum(const float *weights, int64_t count) {
    double sum = 0;
    while (count-- > 0)
        sum += weights[count];
    return (float)sum;
}

static void check_row_sum(const dyn_kernels *k) {
    int count = draw_size(64, 0, 300);
    const float *weights = draw_floats(count, 1);
    freeze_fixtures();
    float own = 0;
    CALL(own = k->execute.row_sum(weights, count));
    assert_near(own, plain_row_sum(weights, count), sum_error(count));
}

static void plain_row_values(const float *weights, int size, const float *const *values, int count,
                             float shrink, float *output) {
    for (int c = 0; c < size; c++) {
        double sum = (double)shrink * output[c];
        for (int j = 0; j < count; j++)
            sum += (double)weights[j] * values[j][c];
        output[c] = (float)sum;
    }
}

static void check_row_values(const dyn_kernels *k) {
    int size = draw_size(64, 0, 300), count = draw_count();
    const float *weights = draw_floats(count, 1), *const *values = draw_rows(count, size);
    freeze_fixtures();
    float *own = draw_floats(size, 1), *plain = copy_floats(own, size);
    CALL(k->execute.row_values(weights, size, values, count, 0.3F, own));
    plain_row_values(weights, size, values, count, 0.3F, plain);
    assert_floats(own, plain, size, sum_error(count), 0);
}

const dyn_execute_kernels plain_execute = {
    .scale = plain_scale,
    .softcap = plain_softcap,
    .panel_scores = plain_panel_scores,
    .panel_hide = plain_panel_hide,
    .panel_softmax = plain_panel_softmax,
    .weigh_sample = plain_weigh_sample,
    .measure_outputs = plain_measure_outputs,
    .panel_values = plain_panel_values,
    .panel_scatter = plain_panel_scatter,
    .softmax_slopes = plain_softmax_slopes,
    .bf16_product = plain_bf16_product,
    .row_scores = plain_row_scores,
    .row_max = plain_row_max,
    .row_exp = plain_row_exp,
    .row_sum = plain_row_sum,
    .row_values = plain_row_values,
};

const slot execute_slots[] = {
    SLOT(execute.scale, check_scale),
    SLOT(execute.softcap, check_softcap),
    SLOT(execute.panel_scores, check_panel_scores),
    SLOT(execute.panel_hide, check_panel_hide),
    SLOT(execute.panel_softmax, check_panel_softmax),
    SLOT(execute.weigh_sample, check_weigh_sample),
    SLOT(execute.measure_outputs, check_measure_outputs),
    SLOT(execute.panel_values, check_panel_values),
    SLOT(execute.panel_scatter, check_panel_scatter),
    SLOT(execute.softmax_slopes, check_softmax_slopes),
    OPTIONAL_SLOT(execute.bf16_product, check_bf16_product),
    SLOT(execute.row_scores, check_row_scores),
    SLOT(execute.row_max, check_row_max),
    SLOT(execute.row_exp, check_row_exp),
    SLOT(execute.row_sum, check_row_sum),
    SLOT(execute.row_values, check_row_values),
    {0},
};
