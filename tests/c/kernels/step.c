/* The kernels of a decoding step, each against its contract in double precision. */
#include "check.h"

enum { ONE_IN_BF16 = 0x3F80 };

static int draw_padded(int usual, int most) {
    return DYN_STEP_LANES * draw_size(usual / DYN_STEP_LANES, 1, most / DYN_STEP_LANES);
}

/* Rows of a drawn type at odd addresses, which `stored` holds too. */
static dyn_row_list draw_rows(dynattn_tensor *stored) {
    int dtype = timing ? DYNATTN_F16
                       : PICK(DYNATTN_F32, DYNATTN_F16, DYNATTN_BF16, DYNATTN_Q8_0, DYNATTN_Q4_0);
    int count = draw_size(DYN_STEP_BLOCK, 1, DYN_STEP_BLOCK);
    int size = draw_padded(64, 144) * (has_blocks(dtype) ? 2 : 1);
    int bytes = (int)bytes_for(dtype, size);
    *stored = new_tensor(dtype, 1, 1, count, size);
    fill_normal(stored, 1);
    char *copy = (char *)guarded((size_t)count * (size_t)bytes + 1) + 1;
    memcpy(copy, stored->data, (size_t)count * (size_t)bytes);
    const char **rows = guarded(sizeof *rows * (size_t)(count + 1));
    for (int j = 0; j <= count; j++)
        rows[j] = copy + j % count * bytes;
    return (dyn_row_list){rows, count, dtype, size, bytes};
}

static void check_scores(const dyn_kernels *k) {
    dynattn_tensor stored, unused;
    dyn_row_list keys = draw_rows(&stored), ahead = draw_rows(&unused);
    int rows = draw_size(4, 1, 17), stride = keys.count + keys.count % 2;
    const float *queries = draw_floats(rows * keys.size, 1);
    freeze_fixtures();
    float *scores = draw_floats(rows * stride, 1), alone[DYN_STEP_BLOCK];
    CALL(k->step.scores(queries, rows, &keys, &ahead, scores, stride));
    for (int i = 0; i < rows * keys.count; i++) {
        int r = i / keys.count, j = i % keys.count;
        double sum = 0;
        for (int c = 0; c < keys.size; c++)
            sum += queries[r * keys.size + c] * get(&stored, 0, 0, j, c);
        assert_near(scores[r * stride + j], sum, sum_error(keys.size));
    }
    dyn_row_list last = {keys.rows + keys.count - 1, 1, keys.dtype, keys.size, 0};
    k->step.scores(queries + (rows - 1) * keys.size, 1, &last, &last, alone, 0);
    assert_true(alone[0] == scores[(rows - 1) * stride + keys.count - 1]);
}

static void check_values(const dyn_kernels *k) {
    dynattn_tensor stored, unused;
    dyn_row_list values = draw_rows(&stored), ahead = draw_rows(&unused);
    int rows = draw_size(4, 1, 17), size = values.size;
    const float *weights = draw_floats(rows * values.count, 1),
                *before = draw_floats(rows * size, 1);
    freeze_fixtures();
    float *outputs = copy_floats(before, rows * size);
    CALL(k->step.values(weights, values.count, rows, &values, &ahead, outputs));
    for (int i = 0; i < rows * size; i++) {
        double sum = before[i];
        for (int j = 0; j < values.count; j++)
            sum += weights[i / size * values.count + j] * get(&stored, 0, 0, j, i % size);
        assert_near(outputs[i], sum, sum_error(values.count));
    }
}

static float *draw_between(int count, float least, float most) {
    float *numbers = guarded(sizeof(float) * (size_t)count);
    for (int i = 0; i < count; i++)
        numbers[i] = least + (most - least) * (float)random_below(1001) / 1000;
    return numbers;
}

static void check_weigh(const dyn_kernels *k) {
    int size = draw_padded(256, 256);
    const float *given = draw_between(size, -8, 2), *inverses = draw_between(size, 1, 9);
    const float *complements = draw_between(size, 0, 1), *distances = draw_between(size, 0, 5);
    freeze_fixtures();
    float *scores = copy_floats(given, size);
    dyn_sample_sums sums = {0};
    CALL(sums = k->step.weigh(scores, size, timing ? 10 : 2, inverses, complements, distances));
    double expected[4] = {0};
    for (int j = 0; j < size; j++) {
        double u = exp(given[j] - 2.0) * inverses[j];
        assert_near(scores[j], u, 1e-5 * u);
        const double terms[4] = {u, u * complements[j], u * u * complements[j],
                                 u * u * complements[j] * distances[j]};
        for (int i = 0; i < 4; i++)
            expected[i] += terms[i];
    }
    const float found[4] = {sums.weight, sums.dropped, sums.squares, sums.distances};
    for (int i = 0; i < 4; i++)
        assert_near(found[i], expected[i], 1e-5 * expected[i]);
}

/* Row 0 has a copy, and then copies with a bit flipped, two words swapped and two signs flipped. */
static void check_hash(const dyn_kernels *k) {
    int bytes = draw_size(128, 2, 300);
    const uint8_t *original = (const uint8_t *)draw_floats(bytes, 1);
    uint8_t *rows[DYN_STEP_BLOCK + 1];
    for (int j = 0; j <= DYN_STEP_BLOCK; j++)
        rows[j] = copy_of(original, (size_t)bytes);
    for (int j = 2; j < DYN_STEP_BLOCK; j++) {
        int64_t first = random_below(bytes / 4 + (bytes < 4)) * 4,
                second = (first + 32) % (bytes / 4 * 4 + (bytes < 4));
        if (j % 3 == 0 || first == second) {
            rows[j][random_below(bytes)] ^= (uint8_t)(1 << random_below(8));
        } else if (j % 3 == 1) {
            memcpy(rows[j] + first, original + second, 4);
            memcpy(rows[j] + second, original + first, 4);
        } else {
            rows[j][first + 3] ^= 0x80;
            rows[j][second + 3] ^= 0x80;
        }
    }
    dyn_row_list list = {(const char **)rows, DYN_STEP_BLOCK, DYNATTN_F32, 0, bytes};
    freeze_fixtures();
    uint32_t hashes[DYN_STEP_BLOCK] = {0, 7};
    CALL(k->step.hash(&list, &list, 3, hashes));
    assert_true(hashes[1] == hashes[0] + 7);
    for (int j = 2; j < DYN_STEP_BLOCK; j++)
        assert_true(hashes[j] != hashes[0]);
}

static void check_squared_distance(const dyn_kernels *k) {
    int size = draw_padded(64, 576);
    const float *a = draw_floats(size, 1), *b = draw_floats(size, 1);
    double found = 0, sum = 0;
    CALL(found = k->step.squared_distance(a, b, size));
    for (int c = 0; c < size; c++)
        sum += pow((double)a[c] - b[c], 2);
    assert_near(found, sum, 1e-5 * sum);
}

static void check_add_moments(const dyn_kernels *k) {
    int size = draw_padded(64, 576);
    const float *row = draw_floats(size, 1), *origin = draw_floats(size, 1);
    freeze_fixtures();
    float *sums = copy_floats(origin, size), *squares = copy_floats(row, size);
    CALL(k->step.add_moments(row, origin, size, sums, squares));
    for (int c = 0; c < size; c++) {
        assert_near(sums[c], row[c], 1e-5);
        assert_near(squares[c], row[c] + pow((double)row[c] - origin[c], 2), 1e-5);
    }
}

static int code_of(const uint8_t *codes, int size, int key, int c) {
    int bundle = key / 16, octet = c / 8;
    return codes[(bundle * size / 8 + octet) * 64 + key % 16 * 4 + c % 4] >> c % 8 / 4 * 4 & 15;
}

static void check_encode_key(const dyn_kernels *k) {
    int size = draw_padded(64, 576), key = (int)random_below(DYN_CODE_KEYS);
    const float *given = draw_floats(size, PICK(1, 1, 1000)), *mean = draw_floats(size, 1);
    const float *inverses = draw_between(size, 0.5F, 2);
    freeze_fixtures();
    float *row = copy_floats(given, size), scale = 0, largest = 0;
    uint8_t *codes = guarded((size_t)size * DYN_CODE_KEYS / 2);
    CALL(scale = k->step.encode_key(row, mean, inverses, size, codes + 4 * key));
    for (int c = 0; c < size; c++) {
        float z = (given[c] - mean[c]) * inverses[c];
        assert_near(scale * (code_of(codes, size, key, c) - 7.5), z, 0.501 * scale);
        assert_int_equal(code_of(codes, size, key ^ 1, c), 0);
        largest = fmaxf(largest, fabsf(z));
    }
    assert_near(8 * scale / largest, 1.01, 0.01);
    assert_true(from_half(DYNATTN_BF16, to_half(DYNATTN_BF16, scale)) == scale);
}

static void check_round_query(const dyn_kernels *k) {
    int size = draw_padded(64, 576);
    const float *query = draw_floats(size, 1), *mean = draw_floats(size, 1);
    const float *deviations = draw_between(size, 0, 3);
    freeze_fixtures();
    int8_t *rounded = guarded((size_t)size);
    dyn_rounded_query q = {0};
    CALL(q = k->step.round_query(query, mean, deviations, size, rounded));
    double offset = 0, total = 0, squares = 0, largest = 0;
    for (int c = 0; c < size; c++) {
        assert_near(q.gain * (float)rounded[c], query[c] * deviations[c], 0.501 * q.gain);
        offset += (double)query[c] * mean[c];
        total += rounded[c];
        squares += pow(query[c] * deviations[c], 2);
        largest = fmax(largest, fabs((double)rounded[c]));
    }
    assert_near(largest, DYN_QUERY_LIMIT, 0);
    assert_near(q.offset, offset, sum_error(size));
    assert_near(q.bias, 7.5 * q.gain * total, 1e-3);
    assert_near(q.variance / (squares / 12), 1.2, 0.2);
}

static void check_code_products(const dyn_kernels *k) {
    int size = draw_padded(64, 160), rows = draw_size(4, 1, DYN_QUERY_ROWS);
    int extreme = timing ? 0 : PICK(0, 0, DYN_QUERY_LIMIT, -DYN_QUERY_LIMIT);
    int8_t *rounded = guarded((size_t)rows * (size_t)size);
    uint8_t *codes = guarded((size_t)size * DYN_SEGMENT / 2);
    for (int i = 0; i < rows * size; i++)
        rounded[i] = (int8_t)(extreme ? extreme : random_below(127) - DYN_QUERY_LIMIT);
    for (int i = 0; i < size * DYN_SEGMENT / 2; i++)
        codes[i] = (uint8_t)(extreme ? 255 : random_below(256));
    freeze_fixtures();
    int32_t *products = (int32_t *)draw_floats(rows * DYN_SEGMENT, 1);
    CALL(k->step.code_products(rounded, rows, size, codes, (uintptr_t)codes, 40, products));
    for (int i = 0; i < rows * DYN_SEGMENT; i++) {
        int sum = 0;
        for (int c = 0; c < size; c++)
            sum += rounded[i / DYN_SEGMENT * size + c] * code_of(codes, size, i % DYN_SEGMENT, c);
        assert_int_equal(products[i], sum);
    }
}

static uint16_t *draw_bf16(double spread) {
    uint16_t *numbers = guarded(sizeof *numbers * DYN_SEGMENT);
    for (int key = 0; key < DYN_SEGMENT; key++)
        numbers[key] = to_half(DYNATTN_BF16, (float)exp(spread * random_normal()));
    return numbers;
}

static void check_unpack_keys(const dyn_kernels *k) {
    const uint16_t *packed = draw_bf16(1), *ratios = draw_bf16(2);
    freeze_fixtures();
    float *scales = guarded(sizeof(float) * DYN_SEGMENT);
    uint32_t *boosts = guarded(sizeof(uint32_t) * DYN_SEGMENT);
    CALL(k->step.unpack_keys(packed, ratios, scales, boosts));
    for (int key = 0; key < DYN_SEGMENT; key++) {
        assert_near(scales[key], from_half(DYNATTN_BF16, packed[key]), 0);
        double factor = from_half(DYNATTN_BF16, (uint16_t)(ONE_IN_BF16 + boosts[key]));
        assert_near(factor / sqrt(fmax(from_half(DYNATTN_BF16, ratios[key]), 1)), 1.02, 0.05);
    }
}

static void check_estimate(const dyn_kernels *k) {
    int32_t *products = guarded(sizeof(int32_t) * DYN_SEGMENT);
    for (int key = 0; key < DYN_SEGMENT; key++)
        products[key] = (int32_t)random_below(4000) - 2000;
    const float *scales = draw_between(DYN_SEGMENT, 0, 2), *n = draw_between(5, 0.1F, 2);
    const dyn_rounded_query q = {n[0], n[1] / 100, n[2], 0};
    freeze_fixtures();
    float *scores = guarded(sizeof(float) * DYN_SEGMENT);
    CALL(k->step.estimate(products, scales, &q, n[3], n[4], scores));
    for (int key = 0; key < DYN_SEGMENT; key++) {
        double s = scales[key];
        double estimate = q.offset + s * (q.gain * (double)products[key] - q.bias);
        assert_near(scores[key], estimate + s * fmin(s * n[3], n[4]), 1e-4);
    }
}

static double weight_of(const uint32_t *weights, int key) {
    uint32_t word = weights[key % DYN_WEIGHT_WORDS];
    return from_half(DYNATTN_BF16, (uint16_t)(key < DYN_WEIGHT_WORDS ? word : word >> 16));
}

static void check_encode_weights(const dyn_kernels *k) {
    float *scores = draw_scores(DYN_SEGMENT), top = -INFINITY;
    uint32_t *boosts = guarded(sizeof(uint32_t) * DYN_SEGMENT);
    for (int key = 0; key < DYN_SEGMENT; key++) {
        boosts[key] = 128 * (uint32_t)random_below(3);
        top = fmaxf(top, scores[key]);
    }
    bool is_spoilt = !timing && one_in(5);
    if (is_spoilt)
        scores[random_below(DYN_SEGMENT)] = one_in(2) ? NAN : INFINITY;
    freeze_fixtures();
    uint32_t *weights = guarded(sizeof(uint32_t) * DYN_WEIGHT_WORDS);
    dyn_weight_summary summary = {0};
    CALL(summary = k->step.encode_weights(scores, boosts, weights));
    assert_true(is_spoilt ? isnan(summary.top) : summary.top == top);
    double total = 0, largest = 0;
    for (int key = 0; key < DYN_SEGMENT; key++) {
        double weight = weight_of(weights, key);
        double expected = fmax(exp((double)scores[key] - top), 0x1p-60) * exp2(boosts[key] / 128.0);
        assert_true(weight >= 0x1p-60);
        if (!is_spoilt)
            assert_near(weight / expected, 1.03, 0.04);
        total += weight;
        largest = fmax(largest, weight);
    }
    assert_near(summary.total / total, 1.004, 0.005);
    assert_near(summary.largest / largest, 1.004, 0.005);
}

/* Powers of 2, so that their halves of a word leave no doubt on which side of a level they lie. */
static uint32_t *draw_weights(int rows) {
    uint32_t *weights = guarded(sizeof(uint32_t) * DYN_WEIGHT_WORDS * (size_t)rows);
    for (int i = 0; i < rows * DYN_WEIGHT_WORDS; i++)
        weights[i] = 0x3F803F80 - (uint32_t)(random_below(30) << 23 | random_below(30) << 7);
    return weights;
}

static void check_split_weights(const dyn_kernels *k) {
    const uint32_t *weights = draw_weights(1);
    float level = ldexpf(0.75F, -(int)random_below(12)), found = 0;
    freeze_fixtures();
    uint64_t *heavy = (uint64_t *)draw_floats(2 * DYN_SEGMENT_WORDS, 1);
    CALL(found = k->step.split_weights(weights, level, heavy));
    double light = 0;
    for (int key = 0; key < DYN_SEGMENT; key++) {
        assert_int_equal(heavy[key / 64] >> key % 64 & 1, weight_of(weights, key) > level);
        light += weight_of(weights, key) > level ? 0 : weight_of(weights, key);
    }
    assert_near(found, light, 0.005 * light);
}

static void check_variances(const dyn_kernels *k) {
    int rows = draw_size(4, 1, DYN_GROUP_ROWS), segments = draw_size(8, 1, 4);
    int every = timing ? 4 : PICK(2, 4, 8);
    const uint32_t *weights = draw_weights(segments * rows);
    const float *factors = draw_between(segments * rows, 0.1F, 3);
    freeze_fixtures();
    float *sums = draw_floats(rows, 1);
    CALL(k->step.variances(weights, factors, rows, segments, every, sums));
    double expected[DYN_GROUP_ROWS] = {0}, slack[DYN_GROUP_ROWS] = {0};
    for (int i = 0; i < segments * DYN_SEGMENT; i++) {
        int s = i / DYN_SEGMENT, key = i % DYN_SEGMENT;
        double x[DYN_GROUP_ROWS], p = 0;
        for (int r = 0; r < rows; r++) {
            x[r] =
                weight_of(weights + (s * rows + r) * DYN_WEIGHT_WORDS, key) * factors[s * rows + r];
            p = fmax(p, x[r]);
        }
        for (int r = 0; r < rows && key / 16 % every == s % every; r++) {
            expected[r] += p < 1 ? x[r] * x[r] * (1 / p - 1) : 0;
            slack[r] += 0.006 * x[r] * x[r] / p;
        }
    }
    for (int r = 0; r < rows; r++)
        assert_near(sums[r], expected[r], slack[r] + 1e-6);
}

static void check_probabilities(const dyn_kernels *k) {
    int rows = draw_size(4, 1, 16);
    const uint32_t *weights = draw_weights(rows);
    float *factors = draw_between(rows, 0, 20);
    factors[0] = !timing && one_in(10) ? INFINITY : factors[0];
    freeze_fixtures();
    int32_t *found = guarded(sizeof(int32_t) * DYN_SEGMENT);
    CALL(k->step.probabilities(weights, factors, rows, found));
    for (int key = 0; key < DYN_SEGMENT; key++) {
        double highest = 0;
        for (int r = 0; r < rows; r++)
            highest = fmax(highest, weight_of(weights + r * DYN_WEIGHT_WORDS, key) * factors[r]);
        highest = fmin(highest, 1) * DYN_CERTAIN;
        assert_in_range(found[key], (int)ceil(highest),
                        (int)fmin(1.005 * highest + 2, DYN_CERTAIN));
        assert_true(found[key] > 0);
    }
}

static void check_draw(const dyn_kernels *k) {
    enum { DRAWS = 200 };
    int32_t *p = guarded(sizeof(int32_t) * DYN_SEGMENT);
    double strata[DYN_STEP_LANES] = {0}, total = 0;
    for (int key = 0; key < DYN_SEGMENT; key++) {
        p[key] = one_in(9) ? DYN_CERTAIN : 1 + (int32_t)random_below(DYN_CERTAIN / PICK(1, 10));
        strata[key % DYN_STEP_LANES] += (double)p[key] / DYN_CERTAIN;
        total += (double)p[key] / DYN_CERTAIN;
    }
    freeze_fixtures();
    uint64_t *drawn = guarded(sizeof(uint64_t) * DYN_SEGMENT_WORDS);
    int times[DYN_SEGMENT] = {0}, expected = 0;
    for (uint32_t draw = 0; draw < DRAWS; draw++) {
        CALL(expected = k->step.draw(p, (uint32_t)p[0] + DYN_SEGMENT * draw, drawn));
        int counts[DYN_STEP_LANES] = {0};
        for (int key = 0; key < DYN_SEGMENT; key++) {
            times[key] += (int)(drawn[key / 64] >> key % 64 & 1);
            counts[key % DYN_STEP_LANES] += (int)(drawn[key / 64] >> key % 64 & 1);
        }
        for (int i = 0; i < DYN_STEP_LANES; i++)
            assert_near(counts[i], strata[i], 1);
    }
    assert_int_equal(expected, (int)total);
    for (int key = 0; key < DYN_SEGMENT; key++) {
        double chance = (double)p[key] / DYN_CERTAIN;
        double deviation = sqrt(DRAWS * chance * (1 - chance));
        assert_near(times[key], DRAWS * chance, chance < 1 ? 5 * deviation + 3 : 0);
    }
}

const slot step_slots[] = {SLOT(step.scores, check_scores),
                           SLOT(step.values, check_values),
                           SLOT(step.weigh, check_weigh),
                           SLOT(step.hash, check_hash),
                           SLOT(step.squared_distance, check_squared_distance),
                           SLOT(step.add_moments, check_add_moments),
                           SLOT(step.encode_key, check_encode_key),
                           SLOT(step.round_query, check_round_query),
                           SLOT(step.code_products, check_code_products),
                           SLOT(step.unpack_keys, check_unpack_keys),
                           SLOT(step.estimate, check_estimate),
                           SLOT(step.encode_weights, check_encode_weights),
                           SLOT(step.split_weights, check_split_weights),
                           SLOT(step.variances, check_variances),
                           SLOT(step.probabilities, check_probabilities),
                           SLOT(step.draw, check_draw),
                           {0}};
