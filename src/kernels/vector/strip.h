/* Estimating and ranking one row's scores for a strip of keys that lie across the lanes. */
#pragma once

#include "kernels/vector/panel.h"

enum { STRIP_VECS = DYN_STRIP / LANES < 8 ? DYN_STRIP / LANES : 8 };

static void strip_scores(const float *elements, const int32_t *places, int count,
                         const float *strip, float factor, float *scores) {
    for (int key = 0; key < DYN_STRIP; key += STRIP_VECS * LANES) {
        vec sum[STRIP_VECS];
        DYN_UNROLL for (int v = 0; v < STRIP_VECS; v++) sum[v] = vec_set(0);
        _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) {
            vec element = vec_set(elements[i]);
            const float *channel = strip + places[i] + key;
            DYN_UNROLL for (int v = 0; v < STRIP_VECS; v++) {
                sum[v] = vec_fma(element, vec_load(channel + v * LANES), sum[v]);
            }
        }
        DYN_UNROLL for (int v = 0; v < STRIP_VECS; v++) {
            vec_store(scores + key + v * LANES, sum[v] * vec_set(factor));
        }
    }
}

static void strip_scores_whole(const float *queries, int rows, int size, const float *strip,
                               const float *next, float factor, float *scores, int64_t stride) {
    unsigned fetched = 0;
    for (int first = 0; first < rows; first += PATCH_COLUMNS) {
        const float *query[PATCH_COLUMNS];
        for (int r = 0; r < PATCH_COLUMNS; r++)
            query[r] = queries + dyn_min(first + r, rows - 1) * size;
        for (int key = 0; key < DYN_STRIP; key += PATCH_LANES) {
            vec sum[PATCH_COLUMNS][PATCH_VECS];
            const float *ahead[PATCH_COLUMNS];
            DYN_UNROLL for (int r = 0; r < PATCH_COLUMNS; r++) {
                ahead[r] = next + (fetched + r) % DYN_STRIP * size;
                __builtin_prefetch(scores + dyn_min(first + r, rows - 1) * stride + key, 1);
            }
            fetched += PATCH_COLUMNS;
            multiply_patch(strip + key, DYN_STRIP, size, query, ahead, sum);
            DYN_UNROLL for (int r = 0; r < PATCH_COLUMNS; r++) {
                DYN_UNROLL for (int v = 0; v < PATCH_VECS; v++) {
                    if (first + r < rows)
                        vec_store(scores + (first + r) * stride + key + v * LANES,
                                  sum[r][v] * vec_set(factor));
                }
            }
        }
    }
}

static inline uint64_t above(const float *scores, float threshold) {
    uint64_t bits = 0;
    DYN_UNROLL for (int key = 0; key < DYN_STRIP; key += LANES) {
        bits |= (uint64_t)vec_bits_above(vec_load(scores + key), vec_set(threshold)) << key;
    }
    return bits;
}

/* Quickselect on bitmaps. The pivot is the lowest index left, so it wins its ties. */
static uint64_t top(const float *scores, uint64_t candidates, int keep) {
    uint64_t kept = 0;
    while (keep > 0 && dyn_count_bits(candidates) > keep) {
        uint64_t higher = above(scores, scores[dyn_lowest_bit(candidates)]) & candidates;
        uint64_t enough = dyn_count_bits(higher) >= keep ? ~UINT64_C(0) : 0;
        uint64_t taken = (higher | (candidates & -candidates)) & ~enough;
        kept |= taken;
        keep -= dyn_count_bits(taken);
        candidates &= (higher | ~enough) & ~taken;
    }
    return keep > 0 ? kept | candidates : kept;
}
