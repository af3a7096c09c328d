/* kernels/predict.h. */
#include "centered.h"
#include "sample.h"
#include "segment.h"

/* Room for `rows` strips of scores that lie `stride` apart. */
typedef struct results {
    int stride, span;
    float *own, *plain;
} results;

static results draw_results(int rows) {
    results r = {.stride = DYN_STRIP + draw_size(0, 0, 70)};
    r.span = (rows - 1) * r.stride + DYN_STRIP;
    r.own = draw_floats(r.span, 1);
    r.plain = copy_floats(r.own, r.span);
    return r;
}

static void plain_strip_scores(const float *elements, const int32_t *places, int count,
                               const float *strip, float factor, float *scores) {
    for (int key = 0; key < DYN_STRIP; key++) {
        double sum = 0;
        for (int i = 0; i < count; i++)
            sum += (double)elements[i] * strip[places[i] + key];
        scores[key] = (float)(factor * sum);
    }
}

static void check_strip_scores(const dyn_kernels *k) {
    int size = draw_size(64, 1, 140), count = draw_size(timing ? 16 : size, 1, size);
    const float *elements = draw_floats(count, 1), *strip = draw_floats(size * DYN_STRIP, 1);
    int32_t *places = guarded(sizeof *places * (size_t)count);
    for (int i = 0; i < count; i++)
        places[i] = DYN_STRIP * (i == count - 1 ? size - 1 : (int32_t)random_below(size));
    freeze_fixtures();
    results r = draw_results(1);
    CALL(k->predict.strip_scores(elements, places, count, strip, -0.7F, r.own));
    plain_strip_scores(elements, places, count, strip, -0.7F, r.plain);
    assert_floats(r.own, r.plain, r.span, sum_error(count), 0);
}

static void plain_strip_scores_whole(const float *queries, int rows, int size, const float *strip,
                                     const float *next, float factor, float *scores,
                                     int64_t stride) {
    (void)next;
    for (int r = 0; r < rows; r++)
        for (int key = 0; key < DYN_STRIP; key++) {
            double sum = 0;
            for (int c = 0; c < size; c++)
                sum += (double)queries[r * size + c] * strip[c * DYN_STRIP + key];
            scores[r * stride + key] = (float)(factor * sum);
        }
}

static void check_strip_scores_whole(const dyn_kernels *k) {
    int rows = draw_size(32, 1, 40), size = draw_size(64, 1, 140);
    const float *queries = draw_floats(rows * size, 1), *strip = draw_floats(size * DYN_STRIP, 1);
    const float *next = draw_floats(size * DYN_STRIP, 1);
    freeze_fixtures();
    results r = draw_results(rows);
    CALL(k->predict.strip_scores_whole(queries, rows, size, strip, next, 0.3F, r.own, r.stride));
    plain_strip_scores_whole(queries, rows, size, strip, next, 0.3F, r.plain, r.stride);
    assert_floats(r.own, r.plain, r.span, sum_error(size), 0);
}

static void plain_strip_scores_bytes(const int32_t *queries, int rows, int quads,
                                     const uint8_t *strip, float factor, float *scores,
                                     int64_t stride) {
    for (int r = 0; r < rows; r++, queries += 1 + quads)
        for (int key = 0; key < DYN_STRIP; key++) {
            const int8_t *levels = (const int8_t *)(queries + 1);
            int32_t sum = queries[0];
            for (int c = 0; c < 4 * quads; c++)
                sum += levels[c] * strip[(c / 4 * DYN_STRIP + key) * 4 + c % 4];
            scores[r * stride + key] = factor * (float)sum;
        }
}

static int draw_level(void) {
    int most = DYN_KEY_OFFSET - 1;
    return one_in(4) ? most : (int)random_below(2 * most + 1) - most;
}

static void check_strip_scores_bytes(const dyn_kernels *k) {
    int rows = draw_size(32, 1, 40), quads = draw_size(16, 1, 70);
    int32_t *queries = guarded(sizeof *queries * (size_t)rows * (1 + quads));
    for (int32_t *query = queries; query < queries + rows * (1 + quads); query += 1 + quads)
        for (int c = 0; c < 4 * quads; c++) {
            int level = draw_level();
            ((int8_t *)(query + 1))[c] = (int8_t)level;
            query[0] -= level * DYN_KEY_OFFSET;
        }
    uint8_t *strip = guarded((size_t)quads * DYN_STRIP * 4);
    for (int i = 0; i < quads * DYN_STRIP * 4; i++)
        strip[i] = (uint8_t)(draw_level() + DYN_KEY_OFFSET);
    freeze_fixtures();
    results r = draw_results(rows);
    CALL(k->predict.strip_scores_bytes(queries, rows, quads, strip, 0.3F, r.own, r.stride));
    plain_strip_scores_bytes(queries, rows, quads, strip, 0.3F, r.plain, r.stride);
    assert_floats(r.own, r.plain, r.span, 0, 0);
}

/* A strip of whole numbers, so that there are ties. */
static float *draw_tied_scores(void) {
    float *scores = draw_scores(DYN_STRIP);
    for (int key = 0; key < DYN_STRIP && !timing; key++)
        scores[key] = rintf(scores[key]);
    return scores;
}

static uint64_t plain_above(const float *scores, float threshold) {
    uint64_t bits = 0;
    for (int key = DYN_STRIP - 1; key >= 0; key--)
        bits = 2 * bits + (scores[key] > threshold);
    return bits;
}

static void check_above(const dyn_kernels *k) {
    float *scores = draw_tied_scores();
    scores[random_below(DYN_STRIP)] = NAN;
    freeze_fixtures();
    float threshold = one_in(8) ? -INFINITY : scores[random_below(DYN_STRIP)];
    uint64_t own = 0;
    CALL(own = k->predict.above(scores, threshold));
    assert_true(own == plain_above(scores, threshold));
}

static uint64_t plain_top(const float *scores, uint64_t candidates, int keep) {
    uint64_t kept = 0;
    for (; keep > 0 && kept != candidates; keep--) {
        int best = -1;
        for (int key = 0; key < DYN_STRIP; key++)
            if ((candidates & ~kept) >> key & 1 && (best < 0 || scores[key] > scores[best]))
                best = key;
        kept |= UINT64_C(1) << (best & 63);
    }
    return kept;
}

static void check_top(const dyn_kernels *k) {
    const float *scores = draw_tied_scores();
    freeze_fixtures();
    uint64_t candidates = 0, own = 0;
    for (int key = 0, of_four = draw_size(4, 0, 4); key < DYN_STRIP; key++)
        candidates = 2 * candidates + (random_below(4) < of_four);
    int keep = draw_size(16, 0, DYN_STRIP + 1);
    CALL(own = k->predict.top(scores, candidates, keep));
    assert_true(own == plain_top(scores, candidates, keep));
}

const dyn_predict_kernels plain_predict = {
    .interleave = 4,
    .strip_scores = plain_strip_scores,
    .strip_scores_whole = plain_strip_scores_whole,
    .strip_scores_bytes = plain_strip_scores_bytes,
    .above = plain_above,
    .top = plain_top,
    .raise_margins = plain_raise_margins,
    .draw = plain_draw,
    .list_bits = plain_list_bits,
    .find_exponents = plain_find_exponents,
    .measure_channel = plain_measure_channel,
    .find_distances = plain_find_distances,
    .write_levels = plain_write_levels,
    .centre_rows = plain_centre_rows,
    .make_probe = plain_make_probe,
    .handicap = plain_handicap,
    .mean_estimates = plain_mean_estimates,
    .best_estimates = plain_best_estimates,
};

const slot predict_slots[] = {
    SLOT(predict.strip_scores, check_strip_scores),
    SLOT(predict.strip_scores_whole, check_strip_scores_whole),
    OPTIONAL_SLOT(predict.strip_scores_bytes, check_strip_scores_bytes),
    SLOT(predict.above, check_above),
    SLOT(predict.top, check_top),
    SLOT(predict.raise_margins, check_raise_margins),
    SLOT(predict.draw, check_draw),
    SLOT(predict.list_bits, check_list_bits),
    SLOT(predict.find_exponents, check_find_exponents),
    SLOT(predict.measure_channel, check_measure_channel),
    SLOT(predict.find_distances, check_find_distances),
    SLOT(predict.write_levels, check_write_levels),
    SLOT(predict.centre_rows, check_centre_rows),
    SLOT(predict.make_probe, check_make_probe),
    SLOT(predict.handicap, check_handicap),
    SLOT(predict.mean_estimates, check_mean_estimates),
    SLOT(predict.best_estimates, check_best_estimates),
    {0},
};
