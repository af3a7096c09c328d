/* kernels/vector/segment.h. */
#include "segment.h"

static float *draw_columns(int size) {
    return draw_floats((size - 1) * DYN_COLUMN_STRIDE + DYN_SEGMENT, 3);
}

void plain_find_exponents(const float *columns, int size, int32_t *exponents) {
    for (int j = 0; j < DYN_SEGMENT; j++) {
        exponents[j] = 0;
        for (int c = 0; c < size; c++) {
            float x = columns[c * DYN_COLUMN_STRIDE + j];
            int exponent = !isfinite(x) ? 255 : x == 0 ? 0 : ilogbf(x) + 127;
            exponents[j] = exponent > exponents[j] ? exponent : exponents[j];
        }
    }
}

void check_find_exponents(const dyn_kernels *k) {
    int size = draw_size(64, 1, 9);
    float *columns = draw_columns(size);
    columns[random_below(DYN_SEGMENT)] = one_in(2) ? NAN : -INFINITY;
    freeze_fixtures();
    int32_t plain[DYN_SEGMENT], *own = guarded(sizeof plain);
    CALL(k->predict.find_exponents(columns, size, own));
    plain_find_exponents(columns, size, plain);
    assert_true(memcmp(own, plain, sizeof plain) == 0);
}

dyn_channel plain_measure_channel(const float *column, float origin, int count) {
    double sum = 0, squares = 0, deviation = 0;
    for (int j = 0; j < DYN_SEGMENT; j++) {
        sum += (double)column[j] - origin;
        squares += pow((double)column[j] - origin, 2);
    }
    double mean = sum / count;
    for (int j = 0; j < DYN_SEGMENT; j++) { /* fmax() here crashes GCC 12 for Arm */
        double distance = fabs((double)column[j] - origin - mean);
        deviation = distance > deviation ? distance : deviation;
    }
    return (dyn_channel){(float)(origin + mean), (float)(squares / count - mean * mean),
                         (float)deviation};
}

void check_measure_channel(const dyn_kernels *k) {
    int count = draw_size(DYN_SEGMENT, 1, DYN_SEGMENT), offset = PICK(0, 1000);
    float *column = draw_columns(1);
    for (int j = 0; j < DYN_SEGMENT; j++)
        column[j] = j < count ? column[j] + (float)offset : column[0];
    freeze_fixtures();
    dyn_channel own = {0};
    CALL(own = k->predict.measure_channel(column, column[0], count));
    dyn_channel plain = plain_measure_channel(column, column[0], count);
    assert_near(own.centre, plain.centre, 2e-4);
    assert_near(own.variance, plain.variance, 2e-4);
    assert_near(own.deviation, plain.deviation, 2e-4);
}

void plain_find_distances(const float *columns, int size, const dyn_channel *channels,
                          float *distances) {
    for (int j = 0; j < DYN_SEGMENT; j++) {
        double sum = 0;
        for (int c = 0; c < size; c++)
            if (channels[c].variance > 0)
                sum += pow(columns[c * DYN_COLUMN_STRIDE + j] - channels[c].centre, 2) /
                       channels[c].variance;
        distances[j] = (float)sum;
    }
}

void check_find_distances(const dyn_kernels *k) {
    int size = draw_size(64, 1, 9);
    const float *columns = draw_columns(size);
    dyn_channel *channels = guarded(sizeof *channels * (size_t)size);
    for (int c = 0; c < size; c++)
        channels[c] = (dyn_channel){(float)random_normal(), (float)PICK(0, 1, 9), 0};
    freeze_fixtures();
    float *own = draw_floats(DYN_SEGMENT, 1), plain[DYN_SEGMENT];
    CALL(k->predict.find_distances(columns, size, channels, own));
    plain_find_distances(columns, size, channels, plain);
    assert_floats(own, plain, DYN_SEGMENT, 0, 1e-5);
}

void plain_write_levels(const dyn_quad_source *source, int interleave, int64_t bundle_bytes,
                        uint8_t *levels, float *squares) {
    for (int j = 0; j < DYN_SEGMENT; j++) {
        for (int i = 0; i < 4; i++) {
            float x = (source->columns[i][j] - source->centres[i]) * source->gains[i];
            float level = nearbyintf(fmaxf(fminf(x, source->top), -source->top));
            int place =
                (i / interleave * DYN_BUNDLE + j % DYN_BUNDLE) * interleave + i % interleave;
            levels[j / DYN_BUNDLE * bundle_bytes + place] = (uint8_t)(level + DYN_KEY_OFFSET);
            squares[j] += level * level;
        }
    }
}

void check_write_levels(const dyn_kernels *k) {
    dyn_quad_source source = {.top = (float)draw_size(31, 3, 63)};
    for (int i = 0; i < 4; i++) {
        source.columns[i] = draw_columns(1);
        source.centres[i] = (float)random_normal();
        source.gains[i] = (float)PICK(0, 3, 10);
    }
    freeze_fixtures();
    int interleave = timing ? k->predict.interleave : PICK(2, 4);
    int64_t bundle_bytes = draw_size(16, 1, 3) * DYN_QUAD_BYTES;
    size_t bytes = (size_t)((DYN_SEGMENT / DYN_BUNDLE - 1) * bundle_bytes + DYN_QUAD_BYTES);
    uint8_t *own = guarded(bytes), *plain = guarded(bytes);
    float *squares = guarded(sizeof(float) * DYN_SEGMENT), expected[DYN_SEGMENT] = {0};
    squares[5] = expected[5] = 7;
    CALL(k->predict.write_levels(&source, interleave, bundle_bytes, own, squares));
    plain_write_levels(&source, interleave, bundle_bytes, plain, expected);
    assert_true(memcmp(own, plain, bytes) == 0);
    assert_floats(squares, expected, DYN_SEGMENT, 0, 0);
}
