/* Drawing a sample of the light keys, and weighing it. */
#pragma once

#include "kernels/vector/strip.h"

static void raise_margins(const float *restrict scores, int count, float threshold, float factor,
                          float *restrict margins) {
    for (int j = 0; j < count; j++) {
        float margin = (scores[j] - threshold) * factor;
        margin = isnan(margin) ? INFINITY : margin;
        margin = scores[j] == -INFINITY ? -INFINITY : margin;
        margins[j] = margin > margins[j] ? margin : margins[j];
    }
}

/* Neighbours are visited in this shuffled order, so that no period of the input can keep step with
 * the draws. */
static const uint8_t visiting_order[DYN_STRIP] = {
    3,  6,  0,  5,  7,  2,  1,  4,  13, 8,  15, 10, 12, 11, 14, 9,  18, 17, 20, 23, 16, 22,
    19, 21, 30, 27, 25, 28, 24, 29, 26, 31, 33, 36, 39, 34, 37, 32, 38, 35, 44, 47, 42, 41,
    46, 43, 40, 45, 55, 50, 53, 48, 51, 54, 52, 49, 56, 61, 59, 62, 58, 57, 63, 60};

/* A float's bits, read as a number, are nearly 2^23 (log2 + 127). */
static inline vec as_float_bits(vec logarithm) {
    vec negated = vec_max(vec_set(0) - logarithm, vec_set(-40)); /* NaN gives the -40 */
    return vec_fma(vec_max(vec_set(0) - negated, vec_set(-40)), vec_set(0x1p23F / 0.693147F),
                   vec_set(127 * 0x1p23F));
}

static void draw(const float *restrict margins, const float *restrict log_distances,
                 const uint64_t *candidates, uint32_t seed, dyn_drawn *restrict drawn) {
    for (int j = 0; j < DYN_SEGMENT; j += LANES)
        vec_store(drawn->ratios + j,
                  as_float_bits(vec_load(margins + j) + vec_load(log_distances + j)));
    for (int j = 0; j < DYN_SEGMENT; j++) {
        uint32_t ratio = (uint32_t)(int32_t)drawn->ratios[j];
        drawn->ratios[j] = dyn_float_from_bits(ratio);
        uint32_t capped = ratio < 0x3F7FFFFFU ? ratio : 0x3F7FFFFFU; /* the last float below 1 */
        drawn->units[j] = (int32_t)(dyn_float_from_bits(capped) * DYN_CERTAIN) + 1;
    }
    uint32_t count = 0;
    for (uint32_t first = 0; first < DYN_SEGMENT; first += DYN_STRIP) {
        int32_t *units = drawn->units + first;
        if (!candidates[first / DYN_STRIP])
            continue;
        for (uint64_t absent = ~candidates[first / DYN_STRIP]; absent; absent &= absent - 1)
            units[dyn_lowest_bit(absent)] = 0;
        /* The last key to be written to a place is the one that carried the sum on to the next. */
        uint32_t sum =
            count * DYN_CERTAIN + dyn_scramble(seed + first) / (UINT32_MAX / DYN_CERTAIN + 1);
        _Pragma("GCC unroll 64") for (int i = 0; i < DYN_STRIP; i++) {
            drawn->keys[sum / DYN_CERTAIN] = (uint16_t)(first + visiting_order[i]);
            sum += (uint32_t)units[visiting_order[i]];
        }
        count = sum / DYN_CERTAIN;
    }
    drawn->count = (int)count;
}

static int list_bits(uint64_t bits, int32_t first_key, int32_t *keys) {
    return (int)dyn_list_bits(&bits, 1, first_key, keys);
}

/* Sums of squares start from this, which keeps slow subnormal numbers out of them. */
#define LEAST_SQUARES 1e-36F

enum { WEIGHED_VECS = 2 };

/* Raises the rows' maxima, and shrinks their sums to match. */
static void raise_maxima(const float *scores, int count, const dyn_row_sums *rows, float *shrinks) {
    enum { VECS = DYN_PANEL / LANES < 4 ? DYN_PANEL / LANES : 4 };
    for (int lane = 0; lane < DYN_PANEL; lane += VECS * LANES) {
        vec highest[VECS];
        DYN_UNROLL for (int v = 0; v < VECS; v++) highest[v] =
            vec_load(rows->maxima + lane + v * LANES);
        for (int j = 0; j < count; j++) {
            DYN_UNROLL for (int v = 0; v < VECS; v++) highest[v] =
                vec_max(vec_load(scores + j * DYN_PANEL + lane + v * LANES), highest[v]);
        }
        DYN_UNROLL for (int v = 0; v < VECS; v++) {
            int at = lane + v * LANES;
            vec shrink = vec_exp(vec_load(rows->maxima + at) - highest[v]);
            vec squared = vec_zero_below(shrink, shrink, vec_set(1e-9F)) * shrink;
            vec_store(shrinks + at, shrink);
            vec_store(rows->maxima + at, highest[v]);
            vec_store(rows->sums + at, vec_load(rows->sums + at) * shrink);
            vec_store(rows->dropped + at, vec_load(rows->dropped + at) * shrink);
            vec_store(rows->key_variances + at,
                      vec_fma(vec_load(rows->key_variances + at), squared, vec_set(LEAST_SQUARES)));
            vec_store(rows->row_variances + at,
                      vec_fma(vec_load(rows->row_variances + at), squared, vec_set(LEAST_SQUARES)));
        }
    }
}

/* Short loops let the processor overlap many keys, so the exponential has one of its own. */
DYN_INLINE void exponentiate(float *scores, int count, const float *maxima, const bool rough) {
    for (int j = 0; j < count; j++, scores += DYN_PANEL) {
        DYN_UNROLL for (int lane = 0; lane < DYN_PANEL; lane += LANES) {
            vec x = vec_load(scores + lane) - vec_load(maxima + lane);
            if (rough)
                vec_store(scores + lane, vec_rough_exp(x));
            else
                vec_store(scores + lane, vec_exp(x));
        }
    }
}

DYN_INLINE void add_weights(float *weights, int count, const dyn_key_factors *factors,
                            const bool in_bytes, int lane, const dyn_row_sums *rows, float *sums) {
    vec sum[WEIGHED_VECS], present[WEIGHED_VECS], by_key[WEIGHED_VECS], by_row[WEIGHED_VECS];
    DYN_UNROLL for (int v = 0; v < WEIGHED_VECS; v++) {
        sum[v] = present[v] = vec_set(0);
        by_key[v] = vec_load(rows->key_variances + lane + v * LANES);
        by_row[v] = vec_load(rows->row_variances + lane + v * LANES);
    }
    for (int64_t j = 0; j < count; j++) {
        DYN_UNROLL for (int v = 0; v < WEIGHED_VECS; v++) {
            float *at = weights + j * DYN_PANEL + lane + v * LANES;
            vec weight = vec_load(at);
            vec whole = weight * vec_set(factors->inverse_probabilities[j]);
            vec_store(at, whole * vec_set(in_bytes ? factors->value_steps[j] : 1));
            present[v] += weight;
            sum[v] += whole;
            vec square = vec_fma(whole, whole, vec_set(LEAST_SQUARES));
            by_key[v] = vec_fma(square, vec_set(factors->key_variances[j]), by_key[v]);
            by_row[v] = vec_fma(square, vec_set(factors->row_variances[j]), by_row[v]);
        }
    }
    DYN_UNROLL for (int v = 0; v < WEIGHED_VECS; v++) {
        int at = lane + v * LANES;
        vec_store(sums + at, sum[v]);
        vec_store(rows->sums + at, vec_load(rows->sums + at) + sum[v]);
        vec_store(rows->dropped + at, vec_load(rows->dropped + at) + (sum[v] - present[v]));
        vec_store(rows->key_variances + at, by_key[v]);
        vec_store(rows->row_variances + at, by_row[v]);
    }
}

DYN_INLINE void weigh_as(float *scores, int count, const dyn_key_factors *factors,
                         const bool in_bytes, const dyn_row_sums *rows, float *sums) {
    float maxima[DYN_PANEL];
    memcpy(maxima, rows->maxima, sizeof maxima);
    exponentiate(scores, count, maxima, in_bytes);
    for (int lane = 0; lane < DYN_PANEL; lane += WEIGHED_VECS * LANES)
        add_weights(scores, count, factors, in_bytes, lane, rows, sums);
}

static void weigh_sample(float *scores, int count, const dyn_key_factors *factors, bool in_bytes,
                         const dyn_row_sums *rows, dyn_block_sums *block) {
    raise_maxima(scores, count, rows, block->shrink);
    if (in_bytes)
        weigh_as(scores, count, factors, true, rows, block->sums);
    else
        weigh_as(scores, count, factors, false, rows, block->sums);
}

static void measure_outputs(const float *outputs, int size, const float *sums, const float *centre,
                            float *squares, float *offset_squares) {
    float reciprocals[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++)
        reciprocals[r] = sums[r] == 0 ? 0 : 1 / sums[r];
    for (int lane = 0; lane < DYN_PANEL; lane += 2 * LANES) {
        vec length[2] = {vec_set(0), vec_set(0)}, offset[2] = {vec_set(0), vec_set(0)};
        for (int c = 0; c < size; c++) {
            DYN_UNROLL for (int v = 0; v < 2; v++) {
                vec x = vec_load(outputs + c * DYN_PANEL + lane + v * LANES) *
                        vec_load(reciprocals + lane + v * LANES);
                length[v] = vec_fma(x, x, length[v]);
                x -= vec_set(centre[c]);
                offset[v] = vec_fma(x, x, offset[v]);
            }
        }
        DYN_UNROLL for (int v = 0; v < 2; v++) {
            vec_store(squares + lane + v * LANES, length[v]);
            vec_store(offset_squares + lane + v * LANES, offset[v]);
        }
    }
}
