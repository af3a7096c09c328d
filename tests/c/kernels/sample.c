/* kernels/vector/sample.h. */
#include "sample.h"

void plain_raise_margins(const float *scores, int count, float threshold, float factor,
                         float *margins) {
    for (int j = 0; j < count; j++) {
        float margin = (scores[j] - threshold) * factor;
        if (scores[j] != -INFINITY)
            margins[j] = isnan(margin) ? INFINITY : fmaxf(margins[j], margin);
    }
}

void check_raise_margins(const dyn_kernels *k) {
    int count = draw_size(DYN_SEGMENT, 1, DYN_SEGMENT);
    float *scores = draw_scores(count);
    scores[random_below(count)] = NAN;
    freeze_fixtures();
    float threshold = one_in(4) ? -INFINITY : (float)random_normal();
    float *own = draw_scores(count), *plain = copy_floats(own, count);
    CALL(k->predict.raise_margins(scores, count, threshold, 0.7F, own));
    plain_raise_margins(scores, count, threshold, 0.7F, plain);
    assert_floats(own, plain, count, 0, 0);
}

static double ratio_of(float margin, float log_distance) {
    double x = (double)margin + log_distance;
    return exp(isnan(x) ? 40 : fmax(fmin(x, 40), -40));
}

/* Only the probabilities are a kernel's contract, so this has variates and an order of its own. */
void plain_draw(const float *margins, const float *log_distances, const uint64_t *candidates,
                uint32_t seed, dyn_drawn *drawn) {
    double sum = fmod(seed * 0.6180339887, 1);
    drawn->count = 0;
    for (int j = 0; j < DYN_SEGMENT; j++) {
        drawn->ratios[j] = (float)ratio_of(margins[j], log_distances[j]);
        drawn->units[j] = (int32_t)ceil(fmin(drawn->ratios[j], 1) * DYN_CERTAIN);
        sum += candidates[j / 64] >> j % 64 & 1 ? (double)drawn->units[j] / DYN_CERTAIN : 0;
        if (sum >= drawn->count + 1)
            drawn->keys[drawn->count++] = (uint16_t)j;
    }
}

/* A systematic draw keeps the expected number of each strip's keys, to within one. */
static void tally_draw(const dyn_drawn *drawn, const uint64_t *candidates, int *times) {
    double surplus[DYN_SEGMENT_WORDS] = {0};
    bool kept[DYN_SEGMENT] = {false};
    for (int i = 0; i < drawn->count; i++) {
        assert_false(kept[drawn->keys[i]]);
        kept[drawn->keys[i]] = true;
        times[drawn->keys[i]]++;
    }
    for (int j = 0; j < DYN_SEGMENT; j++)
        if (candidates[j / 64] >> j % 64 & 1)
            surplus[j / 64] += kept[j] - (double)drawn->units[j] / DYN_CERTAIN;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        assert_true(fabs(surplus[word]) < 1);
}

void check_draw(const dyn_kernels *k) {
    enum { DRAWS = 100 };
    float *margins = draw_floats(DYN_SEGMENT, 2), *log_distances = draw_floats(DYN_SEGMENT, 0.3);
    margins[1] = margins[4] = -INFINITY;
    margins[2] = log_distances[3] = log_distances[4] = INFINITY;
    uint64_t *candidates = guarded(sizeof(uint64_t) * DYN_SEGMENT_WORDS);
    for (int j = 0, of_eight = draw_size(8, 0, 8); j < DYN_SEGMENT; j++)
        candidates[j / 64] |= (uint64_t)(random_below(8) < of_eight) << j % 64;
    freeze_fixtures();
    dyn_drawn *own = guarded(sizeof *own), plain;
    uint32_t seed = (uint32_t)random_below(INT64_C(1) << 32);
    CALL(k->predict.draw(margins, log_distances, candidates, seed, own));
    plain_draw(margins, log_distances, candidates, seed, &plain);
    assert_floats(own->ratios, plain.ratios, DYN_SEGMENT, 0, 0.07);
    int times[DYN_SEGMENT] = {0};
    for (uint32_t draw = 0; draw < DRAWS; draw++) {
        k->predict.draw(margins, log_distances, candidates, seed + draw * DYN_SEGMENT, own);
        tally_draw(own, candidates, times);
    }
    for (int j = 0; j < DYN_SEGMENT; j++) {
        if (!(candidates[j / 64] >> j % 64 & 1)) {
            assert_int_equal(times[j], 0);
            continue;
        }
        assert_near(own->units[j], plain.units[j], 0.07 * plain.units[j] + 1);
        double p = (double)own->units[j] / DYN_CERTAIN, deviation = sqrt(DRAWS * p * (1 - p));
        assert_near(times[j], DRAWS * p, plain.ratios[j] > 1.001 ? 0 : 5 * deviation + 4);
    }
}

int plain_list_bits(uint64_t bits, int32_t first_key, int32_t *keys) {
    int count = 0;
    for (int j = 0; j < DYN_STRIP; j++)
        if (bits >> j & 1)
            keys[count++] = first_key + j;
    return count;
}

void check_list_bits(const dyn_kernels *k) {
    uint64_t bits = 0;
    for (int j = 0, of_eight = draw_size(1, 0, 8); j < DYN_STRIP; j++)
        bits |= (uint64_t)(random_below(8) < of_eight) << j;
    int32_t first_key = (int32_t)random_below(1 << 24), plain[DYN_STRIP];
    int32_t *keys = guarded(sizeof plain);
    int count = 0;
    CALL(count = k->predict.list_bits(bits, first_key, keys));
    assert_int_equal(count, plain_list_bits(bits, first_key, plain));
    for (int j = 0; j < count; j++)
        assert_int_equal(keys[j], plain[j]);
}

void plain_weigh_sample(float *scores, int count, const dyn_key_factors *factors, bool in_bytes,
                        const dyn_row_sums *rows, dyn_block_sums *block) {
    for (int r = 0; r < DYN_PANEL; r++) {
        double highest = rows->maxima[r];
        for (int j = 0; j < count; j++)
            highest = fmax(highest, scores[j * DYN_PANEL + r]);
        double shrink = exp(rows->maxima[r] - highest), sum = 0, dropped = 0, by_key = 0,
               by_row = 0;
        for (int j = 0; j < count; j++) {
            double weight = exp(scores[j * DYN_PANEL + r] - highest);
            double whole = weight * factors->inverse_probabilities[j];
            scores[j * DYN_PANEL + r] = (float)(whole * (in_bytes ? factors->value_steps[j] : 1));
            sum += whole;
            dropped += whole - weight;
            by_key += whole * whole * factors->key_variances[j];
            by_row += whole * whole * factors->row_variances[j];
        }
        block->shrink[r] = (float)shrink;
        block->sums[r] = (float)sum;
        rows->maxima[r] = (float)highest;
        rows->sums[r] = (float)(rows->sums[r] * shrink + sum);
        rows->dropped[r] = (float)(rows->dropped[r] * shrink + dropped);
        rows->key_variances[r] = (float)(rows->key_variances[r] * shrink * shrink + by_key);
        rows->row_variances[r] = (float)(rows->row_variances[r] * shrink * shrink + by_row);
    }
}

static dyn_row_sums row_sums_in(float *room) {
    return (dyn_row_sums){room, room + DYN_PANEL, room + 2 * DYN_PANEL, room + 3 * DYN_PANEL,
                          room + 4 * DYN_PANEL};
}

void check_weigh_sample(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK, 1, DYN_BLOCK);
    bool in_bytes = timing || one_in(2);
    dyn_key_factors *factors = guarded(sizeof *factors);
    for (int j = 0; j < count; j++) {
        factors->inverse_probabilities[j] = timing || one_in(2) ? 1 : (float)PICK(2, 7, 500);
        factors->key_variances[j] = (float)fabs(random_normal());
        factors->row_variances[j] = (float)fabs(random_normal());
        factors->value_steps[j] = timing ? 1 : (float)fabs(random_normal());
    }
    freeze_fixtures();
    float *own = draw_scores(count * DYN_PANEL), *plain = copy_floats(own, count * DYN_PANEL);
    float *sums = draw_floats(5 * DYN_PANEL, 3);
    for (int i = DYN_PANEL; i < 5 * DYN_PANEL; i++)
        sums[i] = fabsf(sums[i]);
    float *expected = copy_floats(sums, 5 * DYN_PANEL);
    dyn_row_sums own_rows = row_sums_in(sums), plain_rows = row_sums_in(expected);
    dyn_block_sums block, plain_block;
    CALL(k->execute.weigh_sample(own, count, factors, in_bytes, &own_rows, &block));
    plain_weigh_sample(plain, count, factors, in_bytes, &plain_rows, &plain_block);
    double error = in_bytes ? 1.1e-2 : 2e-5;
    assert_floats(own, plain, count * DYN_PANEL, 1e-20, error);
    assert_floats(sums, expected, 5 * DYN_PANEL, 1e-5, 2 * error);
    assert_floats(block.shrink, plain_block.shrink, DYN_PANEL, 1e-20, 2e-5);
    assert_floats(block.sums, plain_block.sums, DYN_PANEL, 1e-20, error);
}

void plain_measure_outputs(const float *outputs, int size, const float *sums, const float *centre,
                           float *squares, float *offset_squares) {
    for (int r = 0; r < DYN_PANEL; r++) {
        double length = 0, offset = 0;
        for (int c = 0; c < size; c++) {
            double x = sums[r] == 0 ? 0 : outputs[c * DYN_PANEL + r] / sums[r];
            length += x * x;
            offset += (x - centre[c]) * (x - centre[c]);
        }
        squares[r] = (float)length;
        offset_squares[r] = (float)offset;
    }
}

void check_measure_outputs(const dyn_kernels *k) {
    int size = draw_size(64, 0, 150);
    const float *outputs = draw_floats(size * DYN_PANEL, 1), *centre = draw_floats(size, 1);
    float *sums = draw_floats(DYN_PANEL, 1);
    sums[random_below(DYN_PANEL)] = 0;
    freeze_fixtures();
    float *own = draw_floats(2 * DYN_PANEL, 1), plain[2 * DYN_PANEL];
    CALL(k->execute.measure_outputs(outputs, size, sums, centre, own, own + DYN_PANEL));
    plain_measure_outputs(outputs, size, sums, centre, plain, plain + DYN_PANEL);
    assert_floats(own, plain, 2 * DYN_PANEL, 1e-6, 1e-5);
}
