/* The steps of the backward pass that the forward pass lacks. */
#pragma once

#include "kernels/vector/panel.h"

DYN_INLINE void slopes_of_lanes(float *restrict weights, float *restrict slopes, int count,
                                const int lanes, float *restrict reciprocals) {
    float means[DYN_PANEL] = {0};
    float masses[DYN_PANEL] = {0};
    for (int64_t i = 0; i < (int64_t)count * lanes; i += lanes) {
        for (int r = 0; r < lanes; r++) {
            float weight = weights[i + r] *= reciprocals[r];
            float term = weight * slopes[i + r];
            means[r] += weight == 0 ? 0 : term;
            masses[r] += weight;
        }
    }
    for (int64_t i = 0; i < (int64_t)count * lanes; i += lanes) {
        for (int r = 0; r < lanes; r++) {
            float slope = weights[i + r] * (slopes[i + r] - means[r]);
            slopes[i + r] = weights[i + r] == 0 ? 0 : slope;
        }
    }
    memcpy(reciprocals, masses, sizeof(float) * (size_t)lanes);
}

static void softmax_slopes(float *weights, float *slopes, int count, int lanes,
                           float *reciprocals) {
    if (lanes == 1)
        slopes_of_lanes(weights, slopes, count, 1, reciprocals);
    else
        slopes_of_lanes(weights, slopes, count, DYN_PANEL, reciprocals);
}

/* Rows of sums have no panel's width to keep to, so the widest registers take a squarer patch. */
enum {
    SCATTER_VECS = LANES == 16 ? 4 : PATCH_VECS,
    SCATTER_KEYS = LANES == 16 ? 6 : PATCH_COLUMNS
};

/* `vecs` vectors of channels from `first` on, for `keys` keys. */
DYN_INLINE void scatter_patch(const float *weights, int rows, int size, const float *by_row,
                              float *const *sums, int first, const int vecs, const int keys) {
    vec sum[SCATTER_KEYS][SCATTER_VECS];
    DYN_UNROLL for (int j = 0; j < keys; j++) {
        DYN_UNROLL for (int v = 0; v < vecs; v++) {
            if (v * LANES % LINE_FLOATS == 0)
                __builtin_prefetch(sums[j] + first + v * LANES, 1);
            sum[j][v] = vec_set(0);
        }
    }
    by_row += first;
    _Pragma("GCC unroll 2") for (int64_t r = 0; r < rows; r++, by_row += size) {
        vec channels[SCATTER_VECS];
        DYN_UNROLL for (int v = 0; v < vecs; v++) channels[v] = vec_load(by_row + v * LANES);
        DYN_UNROLL for (int j = 0; j < keys; j++) {
            vec weight = vec_set(weights[j * DYN_PANEL + r]);
            DYN_UNROLL for (int v = 0; v < vecs; v++) {
                sum[j][v] = vec_fma(weight, channels[v], sum[j][v]);
            }
        }
    }
    DYN_UNROLL for (int j = 0; j < keys; j++) {
        float *at = sums[j] + first;
        DYN_UNROLL for (int v = 0; v < vecs; v++) {
            vec_store(at + v * LANES, vec_load(at + v * LANES) + sum[j][v]);
        }
    }
}

DYN_INLINE void scatter_keys(const float *weights, int rows, int size, const float *by_row,
                             float *const *sums, const int keys) {
    int c = 0;
    for (; c + SCATTER_VECS * LANES <= size; c += SCATTER_VECS * LANES)
        scatter_patch(weights, rows, size, by_row, sums, c, SCATTER_VECS, keys);
    for (; c + LANES <= size; c += LANES)
        scatter_patch(weights, rows, size, by_row, sums, c, 1, keys);
    for (; c < size; c++)
        for (int j = 0; j < keys; j++)
            for (int r = 0; r < rows; r++)
                sums[j][c] += weights[j * DYN_PANEL + r] * by_row[r * size + c];
}

static void panel_scatter(const float *weights, int rows, int size, const float *by_row,
                          float *const *sums, int count) {
    int j = 0;
    for (; j + SCATTER_KEYS <= count; j += SCATTER_KEYS)
        scatter_keys(weights + j * DYN_PANEL, rows, size, by_row, sums + j, SCATTER_KEYS);
    for (; j < count; j++)
        scatter_keys(weights + j * DYN_PANEL, rows, size, by_row, sums + j, 1);
}
