/* Attention for one row with keys of its own: channels lie across the lanes. */
#pragma once

#include "kernels/vector/exp.h"

enum { ROW_KEYS = 4, ROW_VECS = 8, ROW_LOOKAHEAD = 8 };

static void row_scores(const float *query, int size, const float *const *keys, int count,
                       float *scores) {
    int whole = size / LANES * LANES;
    for (int j = 0; j < count; j += ROW_KEYS) {
        vec sum[ROW_KEYS];
        DYN_UNROLL for (int i = 0; i < ROW_KEYS; i++) sum[i] = vec_set(0);
        for (int c = 0; c < whole; c += LANES) {
            vec q = vec_load(query + c);
            DYN_UNROLL for (int i = 0; i < ROW_KEYS; i++) {
                __builtin_prefetch(keys[j + i + ROW_LOOKAHEAD] + c);
                sum[i] = vec_fma(q, vec_load(keys[j + i] + c), sum[i]);
            }
        }
        DYN_UNROLL for (int i = 0; i < ROW_KEYS; i++) scores[j + i] = vec_total(sum[i]);
        for (int c = whole; c < size; c++)
            for (int i = 0; i < ROW_KEYS; i++)
                scores[j + i] += query[c] * keys[j + i][c];
    }
}

DYN_INLINE float highest_lane(vec x) {
    float lanes[LANES];
    vec_store(lanes, x);
    DYN_UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
        DYN_UNROLL for (int i = 0; i < half; i++) {
            lanes[i] = lanes[i + half] > lanes[i] ? lanes[i + half] : lanes[i];
        }
    }
    return lanes[0];
}

static float row_max(const float *scores, int64_t count) {
    float highest = -FLT_MAX;
    if (count < LANES) {
        for (int j = 0; j < count; j++)
            highest = scores[j] > highest ? scores[j] : highest;
        return highest;
    }
    vec even = vec_set(highest);
    vec odd = vec_max(vec_load(scores + count - LANES), even); /* covers the ragged end */
    int64_t j = 0;
    for (; j + 2 * LANES <= count; j += 2 * LANES) {
        even = vec_max(vec_load(scores + j), even);
        odd = vec_max(vec_load(scores + j + LANES), odd);
    }
    if (j + LANES <= count)
        even = vec_max(vec_load(scores + j), even);
    return highest_lane(vec_max(even, odd));
}

static float row_exp(const float *scores, int64_t count, float reference, float *weights) {
    vec sum = vec_set(0);
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES) {
        vec weight = vec_exp(vec_load(scores + j) - vec_set(reference));
        vec_store(weights + j, weight);
        sum += weight;
    }
    if (j < count) {
        float lanes[LANES];
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = j + lane < count ? scores[j + lane] : -INFINITY;
        vec weight = vec_exp(vec_load(lanes) - vec_set(reference));
        vec_store(lanes, weight);
        for (int lane = 0; j + lane < count; lane++)
            weights[j + lane] = lanes[lane];
        sum += weight;
    }
    return vec_total(sum);
}

static float row_sum(const float *weights, int64_t count) {
    vec sum = vec_set(0);
    int64_t j = 0;
    for (; j + DYN_STRIP <= count; j += DYN_STRIP) {
        DYN_UNROLL for (int i = 0; i < DYN_STRIP; i += LANES) {
            sum += vec_load(weights + j + i);
        }
    }
    for (; j + LANES <= count; j += LANES)
        sum += vec_load(weights + j);
    float total = vec_total(sum);
    for (int i = 0; i < (int)(count - j); i++)
        total += weights[j + i];
    return total;
}

DYN_INLINE void row_value_patch(const float *weights, int first, const int vecs,
                                const float *const *values, int count, float shrink,
                                float *output) {
    vec sum[ROW_VECS];
    DYN_UNROLL for (int v = 0; v < vecs; v++) {
        sum[v] = vec_load(output + first + v * LANES) * vec_set(shrink);
    }
    for (int j = 0; j < count; j++) {
        vec weight = vec_set(weights[j]);
        DYN_UNROLL for (int v = 0; v < vecs; v++) {
            if (v * LANES % 16 == 0)
                __builtin_prefetch(values[j + ROW_LOOKAHEAD] + first + v * LANES);
            sum[v] = vec_fma(weight, vec_load(values[j] + first + v * LANES), sum[v]);
        }
    }
    DYN_UNROLL for (int v = 0; v < vecs; v++) vec_store(output + first + v * LANES, sum[v]);
}

static void row_values(const float *weights, int size, const float *const *values, int count,
                       float shrink, float *output) {
    int c = 0;
    for (; c + ROW_VECS * LANES <= size; c += ROW_VECS * LANES)
        row_value_patch(weights, c, ROW_VECS, values, count, shrink, output);
    for (; c + 4 * LANES <= size; c += 4 * LANES)
        row_value_patch(weights, c, 4, values, count, shrink, output);
    for (; c + LANES <= size; c += LANES)
        row_value_patch(weights, c, 1, values, count, shrink, output);
    for (; c < size; c++) {
        float sum = output[c] * shrink;
        for (int j = 0; j < count; j++)
            sum += weights[j] * values[j][c];
        output[c] = sum;
    }
}
