/* Panel products that broadcast two channels at once. A panel is only two vectors wide, so single
 * channels would cost a load for every two multiply-adds. Pairs spread it over four. */
#pragma once

#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/panel.h"

enum { SPREAD = 4, MOST_PAIRS = 6, WIDEST_SPREAD_HEAD = 128 };

DYN_INLINE void add_bf16_product(const vec lanes[SPREAD], const float *at, vec sum[SPREAD]) {
    double pair;
    memcpy(&pair, at, sizeof pair);
    vec elements = _mm512_castpd_ps(_mm512_set1_pd(pair));
    DYN_UNROLL for (int v = 0; v < SPREAD; v++) sum[v] = vec_fma(lanes[v], elements, sum[v]);
}

/* The scores of MOST_PAIRS keys. Each query's lane pair holds an even channel and an odd one. */
DYN_INLINE void score_keys(const vec *spread, int size, const float *const *keys,
                           const float *const *values, float *scores) {
    vec sum[MOST_PAIRS][SPREAD];
    const float *key[MOST_PAIRS];
    DYN_UNROLL for (int j = 0; j < MOST_PAIRS; j++) {
        key[j] = keys[j];
        DYN_UNROLL for (int v = 0; v < SPREAD; v++) sum[j][v] = vec_set(0);
    }
    for (int64_t line = 0; line < size; line += LINE_FLOATS) {
        DYN_UNROLL for (int j = 0; j < MOST_PAIRS; j++) {
            __builtin_prefetch(keys[MOST_PAIRS + j] + line);
            __builtin_prefetch(values[j] + line, 0, 2);
        }
        DYN_UNROLL for (int c = 0; c < LINE_FLOATS; c += 2) {
            DYN_UNROLL for (int j = 0; j < MOST_PAIRS; j++) {
                add_bf16_product(spread + (line + c) / 2 * SPREAD, key[j] + line + c, sum[j]);
            }
        }
    }
    DYN_UNROLL for (int j = 0; j < MOST_PAIRS; j++) {
        DYN_UNROLL for (int v = 0; v < SPREAD; v += 2) {
            vec even = _mm512_shuffle_ps(sum[j][v], sum[j][v + 1], 0x88);
            vec odd = _mm512_shuffle_ps(sum[j][v], sum[j][v + 1], 0xDD);
            vec_store(scores + j * DYN_PANEL + v / 2 * LANES, even + odd);
        }
    }
}

static void spread_scores(const float *queries, int rows, int size, const float *const *keys,
                          const float *const *values, int count, float *scores) {
    if (size % LINE_FLOATS || size > WIDEST_SPREAD_HEAD) {
        panel_scores(queries, rows, size, keys, values, count, scores);
        return;
    }
    vec spread[WIDEST_SPREAD_HEAD / 2 * SPREAD];
    for (int pair = 0; pair < size / 2; pair++, queries += 2 * DYN_PANEL) {
        DYN_UNROLL for (int v = 0; v < SPREAD; v += 2) {
            vec even = vec_load(queries + v / 2 * LANES);
            vec odd = vec_load(queries + DYN_PANEL + v / 2 * LANES);
            spread[pair * SPREAD + v] = _mm512_unpacklo_ps(even, odd);
            spread[pair * SPREAD + v + 1] = _mm512_unpackhi_ps(even, odd);
        }
    }
    for (int first = 0; first < count; first += MOST_PAIRS)
        score_keys(spread, size, keys + first, values + first, scores + first * DYN_PANEL);
}

/* Channels [first, first + 2 * pairs) of the output. Even rows and odd rows have a vector each. */
DYN_INLINE void mix_values(const float *weights, int64_t first, const int pairs,
                           const float *const *values, int count, const float *shrink,
                           float *outputs) {
    vec sum[MOST_PAIRS][SPREAD];
    DYN_UNROLL for (int p = 0; p < pairs; p++) {
        DYN_UNROLL for (int v = 0; v < SPREAD; v++) sum[p][v] = vec_set(0);
    }
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < count; j++, weights += DYN_PANEL) {
        const float *value = values[j] + first;
        const float *again = weights;
        /* Two loads that duplicate lanes are cheaper than one load and two shuffles. */
        __asm__("" : "+r"(again), "+r"(value));
        const vec lanes[SPREAD] = {_mm512_moveldup_ps(vec_load(weights)),
                                   _mm512_movehdup_ps(vec_load(again)),
                                   _mm512_moveldup_ps(vec_load(weights + LANES)),
                                   _mm512_movehdup_ps(vec_load(again + LANES))};
        DYN_UNROLL for (int p = 0; p < pairs; p++) add_bf16_product(lanes, value + 2 * p, sum[p]);
    }
    DYN_UNROLL for (int p = 0; p < pairs; p++) {
        DYN_UNROLL for (int v = 0; v < SPREAD; v += 2) {
            vec factor = vec_load(shrink + v / 2 * LANES);
            float *at = outputs + (first + 2 * p) * DYN_PANEL + v / 2 * LANES;
            vec even = _mm512_mask_moveldup_ps(sum[p][v], 0xAAAA, sum[p][v + 1]);
            vec odd = _mm512_mask_movehdup_ps(sum[p][v + 1], 0x5555, sum[p][v]);
            vec_store(at, vec_fma(vec_load(at), factor, even));
            vec_store(at + DYN_PANEL, vec_fma(vec_load(at + DYN_PANEL), factor, odd));
        }
    }
}

static void spread_values(const float *weights, int rows, int size, const float *const *values,
                          int count, const float *shrink, float *outputs) {
    if (size % 8) {
        panel_values(weights, rows, size, values, count, shrink, outputs);
        return;
    }
    int c = 0;
    for (; c < size / 24 * 24; c += 2 * MOST_PAIRS)
        mix_values(weights, c, MOST_PAIRS, values, count, shrink, outputs);
    for (; c < size; c += 8)
        mix_values(weights, c, 4, values, count, shrink, outputs);
}
