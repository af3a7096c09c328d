/* kernels/vector/sample.h. */
#include "sample.h"

void plain_raise_margins(const float *scores, int count, float bar, float factor, float *margins) {
    for (int j = 0; j < count; j++) {
        float margin = (scores[j] - bar) * factor;
        if (scores[j] != -INFINITY)
            margins[j] = isnan(margin) ? INFINITY : fmaxf(margins[j], margin);
    }
}

void check_raise_margins(const dyn_kernels *k) {
    int count = draw_size(DYN_SEGMENT, 1, DYN_SEGMENT);
    float *scores = draw_scores(count);
    scores[random_below(count)] = NAN;
    freeze_fixtures();
    float bar = one_in(4) ? -INFINITY : (float)random_normal();
    float *own = draw_scores(count), *plain = copy_floats(own, count);
    CALL(k->predict.raise_margins(scores, count, bar, 0.7F, own));
    plain_raise_margins(scores, count, bar, 0.7F, plain);
    assert_floats(own, plain, count, 0, 0);
}

/* Only the chances are a kernel's contract, so this has luck of its own. */
uint64_t plain_draw(const float *margins, uint32_t seed, float *multipliers, float *spread) {
    uint64_t kept = 0;
    for (int j = 0; j < DYN_STRIP; j++) {
        uint64_t luck = (seed + (uint32_t)j + UINT64_C(1)) * UINT64_C(0x9E3779B97F4A7C15);
        luck = (luck ^ luck >> 31) * UINT64_C(0xBF58476D1CE4E5B9);
        double chance = exp(fmax(fmin(margins[j], 0), -20));
        multipliers[j] = (float)(1 / chance);
        *spread += (float)(chance * (1 - chance));
        kept |= (uint64_t)((double)luck * 0x1p-64 <= chance) << j;
    }
    return kept;
}

int plain_list_kept(uint64_t bits, int32_t first_key, const float *multipliers, int32_t *keys,
                    float *kept) {
    int count = 0;
    for (int j = 0; j < DYN_STRIP; j++) {
        if (bits >> j & 1) {
            keys[count] = first_key + j;
            kept[count++] = multipliers ? multipliers[j] : 1;
        }
    }
    return count;
}

void check_list_kept(const dyn_kernels *k) {
    uint64_t bits = 0;
    for (int j = 0, of_eight = draw_size(1, 0, 8); j < DYN_STRIP; j++)
        bits |= (uint64_t)(random_below(8) < of_eight) << j;
    const float *multipliers = !timing && one_in(3) ? NULL : draw_floats(DYN_STRIP, 1);
    int32_t first_key = (int32_t)random_below(1 << 24), plain_keys[DYN_STRIP];
    freeze_fixtures();
    int32_t *keys = guarded(sizeof plain_keys);
    float *own = draw_floats(DYN_STRIP, 1), plain[DYN_STRIP];
    int count = 0;
    CALL(count = k->predict.list_kept(bits, first_key, multipliers, keys, own));
    assert_int_equal(count, plain_list_kept(bits, first_key, multipliers, plain_keys, plain));
    assert_floats(own, plain, count, 0, 0);
    for (int j = 0; j < count; j++)
        assert_int_equal(keys[j], plain_keys[j]);
}

void check_draw(const dyn_kernels *k) {
    enum { DRAWS = 400 };
    float *margins = draw_floats(DYN_STRIP, 2);
    margins[1] = -INFINITY;
    margins[2] = INFINITY;
    margins[10] = margins[11] = -1;
    freeze_fixtures();
    float *own = draw_floats(DYN_STRIP, 1), *plain = draw_floats(DYN_STRIP, 1);
    float spread = 0, plain_spread = 0;
    uint32_t seed = (uint32_t)random_below(INT64_C(1) << 32);
    uint64_t first = 0;
    CALL(first = k->predict.draw(margins, seed, own, &spread));
    plain_draw(margins, seed, plain, &plain_spread);
    assert_floats(own, plain, DYN_STRIP, 0, 0.07);
    assert_near(spread, plain_spread, 0.1 * plain_spread);
    assert_int_equal(first >> 11 & 1, k->predict.draw(margins, seed + 1, own, &spread) >> 10 & 1);
    int times[DYN_STRIP] = {0};
    for (uint32_t draw = 0; draw < DRAWS; draw++) {
        uint64_t kept = k->predict.draw(margins, seed + draw * DYN_STRIP, own, &spread);
        for (int j = 0; j < DYN_STRIP; j++)
            times[j] += (int)(kept >> j & 1);
    }
    for (int j = 0; j < DYN_STRIP; j++) {
        double chance = 1 / own[j], deviation = sqrt(DRAWS * chance * (1 - chance));
        assert_near(times[j], DRAWS * chance, margins[j] >= 0 ? 0 : 5 * deviation + 3);
    }
}

static void multiply_lane(float *weights, int count, const float *multipliers, float *moments,
                          int stride) {
    double sums[DYN_MOMENTS] = {0};
    for (int j = 0; j < count; j++, weights += stride) {
        double w = *weights, m = multipliers[j];
        sums[DYN_DROPPED] += w * (m - 1);
        sums[DYN_SQUARES] += w * w * m;
        sums[DYN_VARIANCE] += w * w * m * (m - 1);
        *weights = (float)(w * m);
    }
    for (int i = 0; i < DYN_MOMENTS; i++)
        moments[i * stride] = (float)sums[i];
}

void plain_panel_multiply(float *weights, int count, const float *multipliers, float *moments) {
    for (int lane = 0; lane < DYN_PANEL; lane++)
        multiply_lane(weights + lane, count, multipliers, moments + lane, DYN_PANEL);
}

void plain_row_multiply(float *weights, int count, const float *multipliers, float *moments) {
    multiply_lane(weights, count, multipliers, moments, 1);
}

typedef void multiply(float *weights, int count, const float *multipliers, float *moments);

static void check_multiply(multiply *kernel, multiply *reference, int lanes) {
    int count = draw_size(DYN_BLOCK, 1, DYN_BLOCK);
    float *multipliers = draw_floats(count, 1);
    for (int j = 0; j < count; j++)
        multipliers[j] = timing || one_in(2) ? 1 : 2 + 10 * fabsf(multipliers[j]);
    freeze_fixtures();
    float *own = draw_floats(count * lanes, 1);
    for (int i = 0; i < count * lanes; i++)
        own[i] = fabsf(own[i]);
    float *plain = copy_floats(own, count * lanes);
    float *moments = draw_floats(DYN_MOMENTS * lanes, 1),
          *expected = draw_floats(DYN_MOMENTS * lanes, 1);
    CALL(kernel(own, count, multipliers, moments));
    reference(plain, count, multipliers, expected);
    assert_floats(own, plain, count * lanes, 0, 0);
    assert_floats(moments, expected, DYN_MOMENTS * lanes, 1e-30, 1e-5);
}

void check_panel_multiply(const dyn_kernels *k) {
    check_multiply(k->execute.panel_multiply, plain_panel_multiply, DYN_PANEL);
}

void check_row_multiply(const dyn_kernels *k) {
    check_multiply(k->execute.row_multiply, plain_row_multiply, 1);
}
