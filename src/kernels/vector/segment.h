/* Passes over a segment's keys while they are packed for the estimate. The keys lie across the
 * lanes, as columns[channel][DYN_COLUMN_STRIDE]. Sums are taken in a fixed order, so that every
 * instruction set gets the same integers. */
#pragma once

#include "kernels/kernels.h"

enum { PARTIAL_SUMS = 16 };

static void find_exponents(const float *restrict columns, int size, int32_t *restrict exponents) {
    for (int first = 0; first < DYN_SEGMENT; first += DYN_STRIP) {
        int32_t largest[DYN_STRIP] = {0};
        for (int c = 0; c < size; c++) {
            const float *column = columns + c * DYN_COLUMN_STRIDE + first;
            for (int j = 0; j < DYN_STRIP; j++) {
                int32_t bits = (int32_t)(dyn_bits_of_float(column[j]) & 0x7FFFFFFF);
                largest[j] = bits > largest[j] ? bits : largest[j];
            }
        }
        for (int j = 0; j < DYN_STRIP; j++)
            exponents[first + j] = largest[j] >> 23;
    }
}

static dyn_channel measure_channel(const float *restrict column, float origin, int count) {
    enum { VECS = PARTIAL_SUMS / LANES };
    vec sum[VECS], squares[VECS], above[VECS], below[VECS];
    DYN_UNROLL for (int v = 0; v < VECS; v++) sum[v] = squares[v] = above[v] = below[v] =
        vec_set(0);
    for (int j = 0; j < DYN_SEGMENT; j += PARTIAL_SUMS) {
        DYN_UNROLL for (int v = 0; v < VECS; v++) {
            vec x = vec_load(column + j + v * LANES) - vec_set(origin);
            sum[v] += x;
            squares[v] += x * x;
            above[v] = vec_max(x, above[v]);
            below[v] = vec_max(vec_set(0) - x, below[v]);
        }
    }
    float parts[4][PARTIAL_SUMS];
    DYN_UNROLL for (int v = 0; v < VECS; v++) {
        vec_store(parts[0] + v * LANES, sum[v]);
        vec_store(parts[1] + v * LANES, squares[v]);
        vec_store(parts[2] + v * LANES, above[v]);
        vec_store(parts[3] + v * LANES, below[v]);
    }
    DYN_UNROLL for (int half = PARTIAL_SUMS / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++) {
            parts[0][i] += parts[0][i + half];
            parts[1][i] += parts[1][i + half];
            parts[2][i] = parts[2][i + half] > parts[2][i] ? parts[2][i + half] : parts[2][i];
            parts[3][i] = parts[3][i + half] > parts[3][i] ? parts[3][i + half] : parts[3][i];
        }
    }
    float mean = parts[0][0] / (float)count;
    float variance = parts[1][0] / (float)count - mean * mean;
    float over = parts[2][0] - mean, under = parts[3][0] + mean;
    return (dyn_channel){origin + mean, variance > 0 ? variance : 0, over > under ? over : under};
}

static void find_distances(const float *restrict columns, int size,
                           const dyn_channel *restrict channels, float *restrict distances) {
    memset(distances, 0, sizeof(float) * DYN_SEGMENT);
    for (int c = 0; c < size; c++, columns += DYN_COLUMN_STRIDE) {
        float precision = channels[c].variance > 1e-30F ? 1 / channels[c].variance : 0;
        float centre = channels[c].centre;
        for (int j = 0; j < DYN_SEGMENT; j++)
            distances[j] += (columns[j] - centre) * (columns[j] - centre) * precision;
    }
}

DYN_INLINE void write_levels_as(const dyn_quad_source *source, const int interleave,
                                int64_t bundle_bytes, uint8_t *restrict levels,
                                float *restrict squares) {
    const dyn_quad_source s = *source;
    for (int first = 0; first < DYN_SEGMENT; first += DYN_BUNDLE, levels += bundle_bytes) {
        uint32_t words[DYN_BUNDLE];
        for (int j = 0; j < DYN_BUNDLE; j++) {
            uint32_t word = 0;
            float sum = squares[first + j];
            DYN_UNROLL for (int i = 0; i < 4; i++) {
                float x = (s.columns[i][first + j] - s.centres[i]) * s.gains[i];
                x = x < s.top ? x : s.top; /* the centre's own rounding can push a key past it */
                x = x > -s.top ? x : -s.top;
                x += DYN_ROUNDER + DYN_KEY_OFFSET;
                word |= (dyn_bits_of_float(x) & 0xFF) << 8 * i;
                x -= DYN_ROUNDER + DYN_KEY_OFFSET;
                sum += x * x;
            }
            words[j] = word;
            squares[first + j] = sum;
        }
        uint16_t halves[2][DYN_BUNDLE];
        for (int j = 0; interleave == 2 && j < DYN_BUNDLE; j++) {
            halves[0][j] = (uint16_t)words[j];
            halves[1][j] = (uint16_t)(words[j] >> 16);
        }
        memcpy(levels, interleave == 2 ? (const void *)halves : words, DYN_QUAD_BYTES);
    }
}

static void write_levels(const dyn_quad_source *source, int interleave, int64_t bundle_bytes,
                         uint8_t *levels, float *squares) {
    if (interleave == 2)
        write_levels_as(source, 2, bundle_bytes, levels, squares);
    else
        write_levels_as(source, 4, bundle_bytes, levels, squares);
}
