/* Drawing a sample of the light keys, and weighing it. */
#pragma once

#include "kernels/vector/strip.h"

static void raise_margins(const float *restrict scores, int count, float bar, float factor,
                          float *restrict margins) {
    for (int j = 0; j < count; j++) {
        float margin = (scores[j] - bar) * factor;
        margin = isnan(margin) ? INFINITY : margin;
        margin = scores[j] == -INFINITY ? -INFINITY : margin;
        margins[j] = margin > margins[j] ? margin : margins[j];
    }
}

static uint64_t draw(const float *restrict margins, uint32_t seed, float *restrict multipliers,
                     float *spread) {
    float tests[DYN_STRIP];
    float spreads[DYN_STRIP];
    for (uint32_t j = 0; j < DYN_STRIP; j++) {
        /* A float's bits, read as a number, are nearly its logarithm. */
        float depth = margins[j] < 0 ? -margins[j] : 0;
        int32_t bits = (int32_t)((depth < 20 ? depth : 20) * (0x1p23F / 0.693147F));
        multipliers[j] = dyn_float_from_bits((uint32_t)bits + dyn_bits_of_float(1));
        float chance = dyn_float_from_bits(dyn_bits_of_float(1) - (uint32_t)bits);
        spreads[j] = chance * (1 - chance);
        tests[j] = -dyn_luck(seed + j) * multipliers[j];
    }
    *spread += row_sum(spreads, DYN_STRIP);
    return above(tests, -1);
}

static int list_kept(uint64_t bits, int32_t first_key, const float *multipliers, int32_t *keys,
                     float *kept_multipliers) {
    int count = 0;
    for (; bits; bits &= bits - 1, count++) {
        keys[count] = first_key + dyn_lowest_bit(bits);
        kept_multipliers[count] = multipliers ? multipliers[dyn_lowest_bit(bits)] : 1;
    }
    return count;
}

/* Sums of squares start from this, which keeps slow subnormal numbers out of them. */
#define LEAST_SQUARES 1e-36F

DYN_INLINE void multiply_weight(float *at, vec multiplier, vec sums[DYN_MOMENTS]) {
    vec weight = vec_load(at);
    vec whole = weight * multiplier;
    vec_store(at, whole);
    sums[DYN_DROPPED] += whole - weight;
    sums[DYN_SQUARES] = vec_fma(whole, weight, sums[DYN_SQUARES]);
    sums[DYN_VARIANCE] = vec_fma(whole, whole - weight, sums[DYN_VARIANCE]);
}

static void panel_multiply(float *weights, int count, const float *multipliers,
                           float moments[DYN_MOMENTS * DYN_PANEL]) {
    for (int lane = 0; lane < DYN_PANEL; lane += 2 * LANES) {
        vec low[DYN_MOMENTS] = {vec_set(0), vec_set(LEAST_SQUARES), vec_set(LEAST_SQUARES)};
        vec high[DYN_MOMENTS] = {low[0], low[1], low[2]};
        for (int j = 0; j < count; j++) {
            multiply_weight(weights + j * DYN_PANEL + lane, vec_set(multipliers[j]), low);
            multiply_weight(weights + j * DYN_PANEL + lane + LANES, vec_set(multipliers[j]), high);
        }
        DYN_UNROLL for (int i = 0; i < DYN_MOMENTS; i++) {
            vec_store(moments + i * DYN_PANEL + lane, low[i]);
            vec_store(moments + i * DYN_PANEL + lane + LANES, high[i]);
        }
    }
}

static void row_multiply(float *weights, int count, const float *multipliers,
                         float moments[DYN_MOMENTS]) {
    vec sums[DYN_MOMENTS] = {vec_set(0), vec_set(LEAST_SQUARES), vec_set(LEAST_SQUARES)};
    int j = 0;
    for (; j + LANES <= count; j += LANES)
        multiply_weight(weights + j, vec_load(multipliers + j), sums);
    if (j < count) {
        float rest[2][LANES] = {{0}};
        memcpy(rest[0], weights + j, sizeof(float) * (size_t)(count - j));
        memcpy(rest[1], multipliers + j, sizeof(float) * (size_t)(count - j));
        multiply_weight(rest[0], vec_load(rest[1]), sums);
        memcpy(weights + j, rest[0], sizeof(float) * (size_t)(count - j));
    }
    DYN_UNROLL for (int i = 0; i < DYN_MOMENTS; i++) moments[i] = vec_total(sums[i]);
}
