/* kernels/bytes.h. The products are drawn at the very limits that keep their sums in 16 bits. */
#include "check.h"

#include <float.h>

static const float *const *draw_rows(int count, int size) {
    const float **rows = guarded(sizeof *rows * (size_t)count);
    for (int j = 0; j < count; j++)
        rows[j] = draw_floats(size, 1);
    return rows;
}

static int level_at(const uint32_t *words, int stride, int place) {
    return (int8_t)(words[place / 4 * stride] >> place % 4 * 8);
}

static void put_level(uint32_t *words, int stride, int place, int level) {
    words[place / 4 * stride] |= (uint32_t)(level & 0xFF) << place % 4 * 8;
}

static void plain_measure_rows(const float *const *rows, int count, int size, const float *centre,
                               dyn_row_size *sizes) {
    for (int j = 0; j < count; j++) {
        double largest = 0, squares = 0, chunk = 0, longest = 0;
        for (int c = 0; c < size; c++) {
            double x = rows[j][c] - centre[c];
            largest = fmax(largest, fabs(x));
            squares += x * x;
            chunk = (c % DYN_CHUNK_CHANNELS ? chunk : 0) + x * x;
            longest = fmax(longest, chunk);
        }
        sizes[j] = (dyn_row_size){(float)largest, (float)squares, (float)longest};
    }
}

static void check_measure_rows(const dyn_kernels *k) {
    int count = draw_size(DYN_STRIP, 1, 6), size = draw_size(64, 1, 200);
    const float *const *rows = draw_rows(count, size), *centre = draw_floats(size, 1);
    if (!timing && one_in(3))
        ((float *)rows[0])[random_below(size)] = one_in(2) ? NAN : -INFINITY;
    freeze_fixtures();
    dyn_row_size *own = guarded(sizeof *own * (size_t)count), plain[DYN_STRIP];
    CALL(k->bytes.measure_rows(rows, count, size, centre, own));
    plain_measure_rows(rows, count, size, centre, plain);
    for (int j = 0; j < count; j++) {
        assert_floats(&own[j].squares, &plain[j].squares, 1, 0, isfinite(own[j].squares) * 1e-5);
        if (!isfinite(plain[j].squares))
            continue;
        assert_near(own[j].largest, plain[j].largest, 0);
        assert_near(own[j].chunk_squares, plain[j].chunk_squares, 1e-5 * plain[j].squares);
    }
}

static void plain_round_rows(const float *const *rows, int count, int size, const float *centre,
                             const float *gains, int offset, uint8_t *levels, int64_t stride) {
    for (int j = 0; j < count; j++)
        for (int c = 0; c < size; c++)
            levels[j * stride + c] =
                (uint8_t)(offset + (int)nearbyintf((rows[j][c] - centre[c]) * gains[j]));
}

static void check_round_rows(const dyn_kernels *k) {
    int count = draw_size(DYN_STRIP, 1, 6), size = draw_size(64, 1, 200);
    int stride = size + draw_size(64, 0, 9), offset = PICK(0, DYN_BYTE_OFFSET);
    const float *const *rows = draw_rows(count, size), *centre = draw_floats(size, 1);
    const float *gains = draw_floats(count, 2);
    freeze_fixtures();
    size_t bytes = (size_t)(count - 1) * (size_t)stride + (size_t)size;
    uint8_t *own = guarded(bytes), *plain = guarded(bytes);
    CALL(k->bytes.round_rows(rows, count, size, centre, gains, offset, own, stride));
    plain_round_rows(rows, count, size, centre, gains, offset, plain, stride);
    assert_true(memcmp(own, plain, bytes) == 0);
}

static dyn_byte_queries *new_queries(int size) {
    dyn_byte_queries *queries = guarded(sizeof *queries);
    int chunks = (size + DYN_CHUNK_CHANNELS - 1) / DYN_CHUNK_CHANNELS;
    queries->quads = (size + 3) / 4;
    queries->words = guarded(sizeof(uint32_t) * DYN_PANEL * (size_t)queries->quads);
    queries->starts = guarded(sizeof(uint32_t) * DYN_PANEL * (size_t)chunks);
    return queries;
}

static bool plain_round_queries(const float *panel, int size, const float *centre,
                                dyn_byte_queries *queries, float *squares) {
    memset(queries->words, 0, sizeof(uint32_t) * DYN_PANEL * (size_t)queries->quads);
    for (int r = 0; r < DYN_PANEL; r++) {
        double step = DYN_LEAST_STEP, total = 0, offset = 0, halves[2] = {0};
        for (int c = 0; c < size; c++) {
            double x = panel[c * DYN_PANEL + r];
            if (c % DYN_CHUNK_CHANNELS == 0)
                halves[0] = halves[1] = 0;
            halves[c % 4 / 2] += x * x;
            total += x * x;
            offset += x * centre[c];
            step = fmax(step, fmax(fabs(x) / DYN_TOP_QUERY_LEVEL,
                                   sqrt(halves[c % 4 / 2]) / DYN_LONGEST_QUERY_HALF));
        }
        if (!(total < DYN_LARGEST_SQUARES))
            return false;
        queries->steps[r] = (float)step;
        queries->offsets[r] = (float)offset;
        squares[r] = (float)total;
        for (int c = 0; c < size; c++)
            put_level(queries->words + r, DYN_PANEL, c,
                      (int)nearbyint(panel[c * DYN_PANEL + r] / step));
    }
    return true;
}

static void check_round_queries(const dyn_kernels *k) {
    int size = draw_size(64, 1, 200);
    float *panel = draw_floats(size * DYN_PANEL, 1);
    const float *centre = draw_floats(size, 1);
    if (!timing && one_in(4))
        panel[random_below(size * DYN_PANEL)] = one_in(2) ? NAN : 1e20F;
    freeze_fixtures();
    dyn_byte_queries *own = new_queries(size), *plain = new_queries(size);
    float *squares = draw_floats(DYN_PANEL, 1), expected[DYN_PANEL];
    bool finite = false;
    CALL(finite = k->bytes.round_queries(panel, size, centre, own, squares));
    assert_int_equal(finite, plain_round_queries(panel, size, centre, plain, expected));
    if (!finite)
        return;
    assert_floats(own->steps, plain->steps, DYN_PANEL, 0, 1e-5);
    assert_floats(own->offsets, plain->offsets, DYN_PANEL, sum_error(size), 0);
    assert_floats(squares, expected, DYN_PANEL, 0, 1e-5);
    for (int r = 0; r < DYN_PANEL; r++)
        for (int c = 0; c < 4 * own->quads; c++)
            assert_near(level_at(own->words + r, DYN_PANEL, c),
                        c < size ? panel[c * DYN_PANEL + r] / own->steps[r] : 0, 0.501);
}

/* Plain scores need no starts. */
static void plain_start_queries(dyn_byte_queries *queries) {
    (void)queries;
}

static void plain_scores(const dyn_byte_queries *queries, const uint8_t *const *keys,
                         const float *steps, int count, int row_bytes, float *scores) {
    (void)row_bytes;
    for (int j = 0; j < count; j++) {
        for (int r = 0; r < DYN_PANEL; r++) {
            int sum = 0;
            for (int c = 0; c < 4 * queries->quads; c++)
                sum += level_at(queries->words + r, DYN_PANEL, c) * (keys[j][c] - DYN_BYTE_OFFSET);
            scores[j * DYN_PANEL + r] =
                (float)(queries->offsets[r] + (double)queries->steps[r] * steps[j] * sum);
        }
    }
}

/* A key of 28 in one half of every quad and a query of 35 are as long as they may be. */
static void run_scores(const dyn_kernels *k, bool times_starts) {
    int count = draw_size(DYN_BLOCK, 1, 20), size = 4 * draw_size(16, 1, 40);
    bool aligned = !timing && one_in(2);
    dyn_byte_queries *queries = new_queries(size);
    for (int r = 0; r < DYN_PANEL; r++) {
        queries->steps[r] = (float)fabs(0.02 * random_normal());
        queries->offsets[r] = (float)random_normal();
        for (int c = 0; c < size; c++)
            put_level(queries->words + r, DYN_PANEL, c, (aligned ? r % 2 : one_in(2)) ? 35 : -35);
    }
    const uint8_t **keys = guarded(sizeof *keys * (size_t)(count + DYN_BLOCK_SLACK));
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++) {
        uint8_t *key = j < count ? guarded((size_t)size) : NULL;
        for (int c = 0; key && c < size; c++)
            key[c] = (uint8_t)(DYN_BYTE_OFFSET +
                               (aligned ? 28 * (c % 4 / 2 == j % 2) : random_below(41) - 20));
        keys[j] = key ? key : keys[count - 1];
    }
    const float *steps = draw_floats(count + DYN_BLOCK_SLACK, 0.02);
    if (times_starts)
        CALL(k->bytes.start_queries(queries));
    k->bytes.start_queries(queries);
    freeze_fixtures();
    float *own = draw_floats((count + DYN_BLOCK_SLACK) * DYN_PANEL, 1);
    float *plain = draw_floats(count * DYN_PANEL, 1);
    CALL(k->bytes.scores(queries, keys, steps, count, size, own));
    plain_scores(queries, keys, steps, count, size, plain);
    assert_floats(own, plain, count * DYN_PANEL, 1e-5, 1e-5);
}

static void check_start_queries(const dyn_kernels *k) {
    run_scores(k, true);
}

static void check_scores(const dyn_kernels *k) {
    run_scores(k, false);
}

static void plain_round_weights(const float *weights, int count, dyn_byte_weights *rounded) {
    memset(rounded->words, 0, sizeof rounded->words);
    for (int r = 0; r < DYN_PANEL; r++) {
        double step = FLT_MIN, halves[2] = {0};
        for (int j = 0; j < count; j++) {
            halves[j % 4 / 2] += weights[j * DYN_PANEL + r];
            step = fmax(step, fmax(weights[j * DYN_PANEL + r] / (DYN_TOP_WEIGHT_LEVEL - 1.0),
                                   halves[j % 4 / 2] / DYN_WEIGHT_CAPACITY));
        }
        rounded->steps[r] = (float)step;
        for (int j = 0; j < count; j++)
            put_level(rounded->words[0] + r, DYN_PANEL, j,
                      (int)nearbyint(weights[j * DYN_PANEL + r] / step));
    }
}

static void check_round_weights(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK, 1, DYN_BLOCK), padded = (count + 3) / 4 * 4;
    float *weights = draw_floats(padded * DYN_PANEL, PICK(0, 1, 4));
    for (int i = 0; i < padded * DYN_PANEL; i++)
        weights[i] = i < count * DYN_PANEL && i % DYN_PANEL != 3 ? expf(weights[i]) : 0;
    for (int j = 0; j < count; j++) /* each of these is a third of a step */
        weights[j * DYN_PANEL] = j ? 1 : 3 * (DYN_TOP_WEIGHT_LEVEL - 1);
    freeze_fixtures();
    dyn_byte_weights *own = guarded(sizeof *own), plain;
    CALL(k->bytes.round_weights(weights, count, own));
    plain_round_weights(weights, count, &plain);
    assert_floats(own->steps, plain.steps, DYN_PANEL, 0, 1e-5);
    for (int r = 0; r < DYN_PANEL; r++) {
        int halves[2] = {0};
        for (int j = 0; j < padded; j++) {
            int level = level_at(own->words[j / 4] + r, 0, j % 4);
            assert_in_range(level, 0, j < count ? DYN_TOP_WEIGHT_LEVEL : 0);
            assert_near(level, weights[j * DYN_PANEL + r] / own->steps[r], 1);
            halves[j % 4 / 2] += level;
        }
        assert_true(fmax(halves[0], halves[1]) * DYN_TOP_LEVEL <= INT16_MAX);
        if (r == 0)
            assert_near(halves[0] + halves[1], DYN_TOP_WEIGHT_LEVEL - 1 + (count - 1) / 3.0, 3);
    }
}

static void plain_interleave_values(const uint8_t *const *values, int quads, int size,
                                    uint32_t *words) {
    memset(words, 0, sizeof *words * (size_t)quads * (size_t)size);
    for (int j = 0; j < 4 * quads; j++)
        for (int c = 0; c < size; c++)
            put_level(words + c, size, j, values[j][c]);
}

static void check_interleave_values(const dyn_kernels *k) {
    int quads = draw_size(DYN_BLOCK / 4, 1, 4), size = DYN_BYTE_PADDING * draw_size(2, 1, 5);
    const uint8_t **values = guarded(sizeof *values * 4 * (size_t)quads);
    for (int j = 0; j < 4 * quads; j++)
        values[j] = (const uint8_t *)draw_floats(size / 4, 1);
    freeze_fixtures();
    size_t bytes = sizeof(uint32_t) * (size_t)quads * (size_t)size;
    uint32_t *own = guarded(bytes), *plain = guarded(bytes);
    CALL(k->bytes.interleave_values(values, quads, size, own));
    plain_interleave_values(values, quads, size, plain);
    assert_true(memcmp(own, plain, bytes) == 0);
}

static void plain_values(const dyn_byte_weights *weights, const uint32_t *words, int quads,
                         int size, const float *centre, const float *shrink, float *outputs) {
    for (int c = 0; c < size; c++) {
        for (int r = 0; r < DYN_PANEL; r++, outputs++) {
            int sum = 0;
            for (int j = 0; j < 4 * quads; j++)
                sum += level_at(weights->words[j / 4] + r, 0, j % 4) * level_at(words + c, size, j);
            *outputs = (float)((double)*outputs * shrink[r] + (double)weights->sums[r] * centre[c] +
                               (double)weights->steps[r] * sum);
        }
    }
}

static void check_values(const dyn_kernels *k) {
    int quads = draw_size(DYN_BLOCK / 4, 1, DYN_BLOCK / 4);
    int size = DYN_BYTE_PADDING * draw_size(2, 1, 3);
    dyn_byte_weights *weights = guarded(sizeof *weights);
    for (int r = 0; r < DYN_PANEL; r++) {
        weights->steps[r] = (float)fabs(1e-4 * random_normal());
        weights->sums[r] = (float)random_normal();
        int left[2] = {INT16_MAX / DYN_TOP_LEVEL, INT16_MAX / DYN_TOP_LEVEL};
        for (int j = 0; j < 4 * quads; j++) {
            int pair = j % 4 / 2;
            int level = (int)fmin(left[pair], (double)random_below(4 << r % 6));
            left[pair] -= level;
            put_level(weights->words[j / 4] + r, 0, j % 4, level);
        }
    }
    uint32_t *words = guarded(sizeof *words * (size_t)quads * (size_t)size);
    for (int c = 0; c < size; c++)
        for (int j = 0; j < 4 * quads; j++)
            put_level(words + c, size, j,
                      (c < 2 ? 2 * DYN_TOP_LEVEL * c : (int)random_below(127)) - DYN_TOP_LEVEL);
    const float *centre = draw_floats(size, 1), *shrink = draw_floats(DYN_PANEL, 0.25);
    freeze_fixtures();
    float *own = draw_floats(size * DYN_PANEL, 1), *plain = copy_floats(own, size * DYN_PANEL);
    CALL(k->bytes.values(weights, words, quads, size, centre, shrink, own));
    plain_values(weights, words, quads, size, centre, shrink, plain);
    assert_floats(own, plain, size * DYN_PANEL, 1e-5, 1e-5);
}

const dyn_byte_kernels plain_bytes = {
    .measure_rows = plain_measure_rows,
    .round_rows = plain_round_rows,
    .round_queries = plain_round_queries,
    .start_queries = plain_start_queries,
    .scores = plain_scores,
    .round_weights = plain_round_weights,
    .interleave_values = plain_interleave_values,
    .values = plain_values,
};

const slot byte_slots[] = {
    SLOT(bytes.measure_rows, check_measure_rows),
    SLOT(bytes.round_rows, check_round_rows),
    SLOT(bytes.round_queries, check_round_queries),
    SLOT(bytes.start_queries, check_start_queries),
    SLOT(bytes.scores, check_scores),
    SLOT(bytes.round_weights, check_round_weights),
    SLOT(bytes.interleave_values, check_interleave_values),
    SLOT(bytes.values, check_values),
    {0},
};
