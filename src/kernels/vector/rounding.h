/* Rounding keys, values, queries and weights to bytes. */
#pragma once

#include "kernels/vector/row.h"

static inline vec vec_abs(vec x) {
    return vec_max(x, vec_set(0) - x);
}

static void measure_row_sizes(const float *const *rows, int count, int size, const float *centre,
                              dyn_row_size *sizes) {
    for (int j = 0; j < count; j++) {
        const float *row = rows[j];
        dyn_row_size found = {0};
        vec largest = vec_set(0);
        for (int c = 0; c < size;) {
            int end = (int)dyn_min(c + DYN_CHUNK_CHANNELS, size);
            vec sum = vec_set(0);
            for (; c + LANES <= end; c += LANES) {
                vec x = vec_load(row + c) - vec_load(centre + c);
                largest = vec_max(vec_abs(x), largest);
                sum = vec_fma(x, x, sum);
            }
            float squares = vec_total(sum);
            for (; c < end; c++) {
                float x = row[c] - centre[c];
                largest = vec_max(vec_set(fabsf(x)), largest);
                squares += x * x;
            }
            found.squares += squares;
            found.chunk_squares = squares > found.chunk_squares ? squares : found.chunk_squares;
        }
        found.largest = highest_lane(largest);
        sizes[j] = found;
    }
}

static void round_rows(const float *const *rows, int count, int size, const float *restrict centre,
                       const float *gains, int offset, uint8_t *restrict levels, int64_t stride) {
    for (int j = 0; j < count; j++, levels += stride) {
        const float *restrict row = rows[j];
        float gain = gains[j];
        for (int c = 0; c < size; c++)
            levels[c] = (uint8_t)dyn_bits_of_float((row[c] - centre[c]) * gain +
                                                   (DYN_ROUNDER + (float)offset));
    }
}

/* Each row's squared length, its product with the centre, and the step that it can be rounded to.
 */
static void measure_queries(const float *panel, int size, const float *centre,
                            dyn_byte_queries *queries, float *squares) {
    for (int lane = 0; lane < DYN_PANEL; lane += LANES) {
        vec largest = vec_set(0), longest = vec_set(0), total = vec_set(0), offset = vec_set(0);
        for (int first = 0; first < size; first += DYN_CHUNK_CHANNELS) {
            vec halves[2] = {vec_set(0), vec_set(0)};
            for (int c = first; c < dyn_min(first + DYN_CHUNK_CHANNELS, size); c++) {
                vec x = vec_load(panel + c * DYN_PANEL + lane);
                largest = vec_max(vec_abs(x), largest);
                offset = vec_fma(x, vec_set(centre[c]), offset);
                if (c % 4 < 2)
                    halves[0] = vec_fma(x, x, halves[0]);
                else
                    halves[1] = vec_fma(x, x, halves[1]);
            }
            longest = vec_max(vec_max(halves[0], halves[1]), longest);
            total += halves[0] + halves[1];
        }
        vec by_element = largest * vec_set(1.0F / DYN_TOP_QUERY_LEVEL);
        vec by_length = longest * vec_set(1.0F / (DYN_LONGEST_QUERY_HALF * DYN_LONGEST_QUERY_HALF));
        vec_store(queries->steps + lane, vec_max(by_element * by_element, by_length));
        vec_store(queries->offsets + lane, offset);
        vec_store(squares + lane, total);
    }
    for (int r = 0; r < DYN_PANEL; r++)
        queries->steps[r] = sqrtf(queries->steps[r] + DYN_LEAST_STEP * DYN_LEAST_STEP);
}

static bool round_queries(const float *restrict panel, int size, const float *key_centre,
                          dyn_byte_queries *queries, float *squares) {
    measure_queries(panel, size, key_centre, queries, squares);
    float gains[DYN_PANEL];
    int finite = 1;
    for (int r = 0; r < DYN_PANEL; r++) {
        finite &= squares[r] + fabsf(queries->offsets[r]) < DYN_LARGEST_SQUARES;
        gains[r] = 1 / queries->steps[r];
    }
    queries->quads = (size + 3) / 4;
    memset(queries->words, 0, sizeof(uint32_t) * DYN_PANEL * (size_t)queries->quads);
    for (int c = 0; finite && c < size; c++) {
        uint32_t *restrict words = queries->words + c / 4 * DYN_PANEL;
        for (int r = 0; r < DYN_PANEL; r++)
            words[r] |=
                (dyn_bits_of_float(panel[c * DYN_PANEL + r] * gains[r] + DYN_ROUNDER) & 0xFF)
                << c % 4 * 8;
    }
    return finite;
}

static void round_weights(const float *restrict weights, int count,
                          dyn_byte_weights *restrict rounded) {
    for (int lane = 0; lane < DYN_PANEL; lane += LANES) {
        vec low = vec_set(0), high = vec_set(0), largest = vec_set(0);
        for (int j = 0; j < count; j += 4) {
            vec w[4];
            DYN_UNROLL for (int i = 0; i < 4; i++) w[i] =
                vec_load(weights + (j + i) * DYN_PANEL + lane);
            low += w[0] + w[1];
            high += w[2] + w[3];
            largest = vec_max(vec_max(vec_max(w[0], w[1]), vec_max(w[2], w[3])), largest);
        }
        vec by_sum = vec_max(low, high) * vec_set(1.0F / DYN_WEIGHT_CAPACITY);
        vec by_element = largest * vec_set(1.0F / (DYN_TOP_WEIGHT_LEVEL - 1));
        vec_store(rounded->steps + lane, vec_max(vec_max(by_sum, by_element), vec_set(FLT_MIN)));
    }
    float gains[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++)
        gains[r] = 1 / rounded->steps[r];
    for (int j = 0; j < count; j += 4, weights += 4 * DYN_PANEL) {
        /* Multiples of the golden ratio spread evenly between 0 and 1. */
        float dither[4];
        DYN_UNROLL for (int i = 0; i < 4; i++) dither[i] =
            (float)(int32_t)((uint32_t)(j + i + 1) * 0x9E3779B9U >> 16) * 0x1p-16F;
        for (int r = 0; r < DYN_PANEL; r++) {
            int32_t word = 0;
            DYN_UNROLL for (int i = 0; i < 4; i++) word |=
                (int32_t)(weights[i * DYN_PANEL + r] * gains[r] + dither[i]) << 8 * i;
            rounded->words[j / 4][r] = (uint32_t)word;
        }
    }
}

static void interleave_values(const uint8_t *const *values, int quads, int size, uint32_t *words) {
    for (int quad = 0; quad < quads; quad++, values += 4) {
        const uint8_t *restrict a = values[0], *restrict b = values[1];
        const uint8_t *restrict c = values[2], *restrict d = values[3];
        uint8_t *restrict bytes = (uint8_t *)(words + quad * size);
        for (int first = 0; first < size; first += DYN_BYTE_PADDING) {
            for (int64_t i = first; i < first + DYN_BYTE_PADDING; i++) {
                bytes[4 * i] = a[i];
                bytes[4 * i + 1] = b[i];
                bytes[4 * i + 2] = c[i];
                bytes[4 * i + 3] = d[i];
            }
        }
    }
}
