/* A decoding step's packing, its estimated weights, and the sums and probabilities that its
 * sampler takes from them. */
#pragma once

#include "kernels/vector/row.h"
#include "kernels/vector/step_exact.h"

/* The bits of a bf16 number rise by BF16_OCTAVE each time that it doubles. Between powers of two
 * they rise linearly, so they are a logarithm that is within 0.09 of an octave. */
enum { BF16_OCTAVE = 128, BF16_ONE = 127 * BF16_OCTAVE, WEIGHT_OCTAVES = 60 };

typedef uint32_t four_words __attribute__((vector_size(16)));

DYN_INLINE vec magnitude_of(vec x) {
    return vec_of_bits(bits_of_vec(x) & 0x7FFFFFFF);
}

/* Shifts on both sides of the product, so that flipping signs does not cancel in a sum of these. */
DYN_INLINE lane_bits mix_bits(lane_bits x) {
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    return x ^ x >> 15;
}

DYN_INLINE uint32_t total_of_bits(lane_bits x) {
    four_words parts[(LANES + 3) / 4] = {0};
    memcpy(parts, &x, sizeof x);
    four_words a = parts[0];
    DYN_UNROLL for (int i = 1; i < LANES / 4; i++) a += parts[i];
    a += (four_words){a[2], a[3], a[0], a[1]};
    a += (four_words){a[1], a[0], a[3], a[2]};
    return a[0];
}

static void hash_rows(const dyn_row_list *list, const dyn_row_list *ahead, uint32_t seed,
                      uint32_t *hashes) {
    const int width = sizeof(lane_bits), bytes = list->bytes;
    uint32_t words[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++)
        words[lane] = dyn_scramble(seed * LANES + lane + 1);
    const lane_bits salts = load_lane_bits(words);
    for (int j = 0; j < list->count; j++) {
        const char *row = list->rows[j];
        uintptr_t next = (uintptr_t)(j < ahead->count ? ahead->rows[j] : row);
        lane_bits sum = {0}, salt = salts;
        int at = 0;
        for (; at + 2 * width <= bytes; at += 2 * width) {
            dyn_prefetch(next + (uintptr_t)at, 2 * width);
            sum += mix_bits(load_lane_bits(row + at) + salt);
            sum += mix_bits(load_lane_bits(row + at + width) - salt);
            salt += 0x9E3779B9U;
        }
        for (; at < bytes; at += width, salt += 0x9E3779B9U) {
            lane_bits last = {0};
            if (bytes >= width) /* which may overlap the one before */
                last = load_lane_bits(row + dyn_min(at, bytes - width));
            else
                memcpy(&last, row, (size_t)bytes);
            dyn_prefetch(next + (uintptr_t)at, 1);
            sum += mix_bits(last + salt);
        }
        hashes[j] += total_of_bits(sum);
    }
}

static float squared_distance(const float *a, const float *b, int size) {
    vec sum = vec_set(0);
    for (int c = 0; c < size; c += LANES) {
        vec difference = vec_load(a + c) - vec_load(b + c);
        sum = vec_fma(difference, difference, sum);
    }
    return vec_total(sum);
}

static void add_moments(const float *row, const float *origin, int size, float *sums,
                        float *squares) {
    for (int c = 0; c < size; c += LANES) {
        vec difference = vec_load(row + c) - vec_load(origin + c);
        vec_store(sums + c, vec_load(sums + c) + difference);
        vec_store(squares + c, vec_fma(difference, difference, vec_load(squares + c)));
    }
}

static float encode_key(float *row, const float *mean, const float *inverse_deviations, int size,
                        uint8_t *codes) {
    vec largest = vec_set(0x1p-20F);
    for (int c = 0; c < size; c += LANES) {
        vec z = (vec_load(row + c) - vec_load(mean + c)) * vec_load(inverse_deviations + c);
        vec_store(row + c, z);
        largest = vec_max(magnitude_of(z), largest);
    }
    /* Rounded up by at least one part in 512, so that every |z| / scale is below 8. */
    uint32_t bits = dyn_bits_of_float(highest_lane(largest) / 8);
    float scale = dyn_float_from_bits((bits + 0x18000) & 0xFFFF0000);
    const vec inverse = vec_set(1 / scale);
    for (int c = 0; c < size; c += LANES)
        vec_store(row + c,
                  vec_fma(vec_load(row + c), inverse, vec_set(7.5F)) + vec_set(DYN_ROUNDER));
    for (int c = 0; c < size; c += DYN_CODE_CHANNELS, codes += 4 * DYN_CODE_KEYS) {
        four_words low, high;
        memcpy(&low, row + c, sizeof low);
        memcpy(&high, row + c + 4, sizeof high);
        low = (low & 15) | (high & 15) << 4;
        uint32_t word = low[0] | low[1] << 8 | low[2] << 16 | low[3] << 24;
        memcpy(codes, &word, sizeof word);
    }
    return scale;
}

static dyn_rounded_query round_query(const float *restrict query, const float *restrict mean,
                                     const float *restrict deviations, int size,
                                     int8_t *restrict rounded) {
    /* Derived: codes spread evenly over 16 values have this variance, and real ones have less. */
    const float code_variance = 21.25F;
    vec largest = vec_set(0x1p-40F), offset = vec_set(0), squares = vec_set(0);
    for (int c = 0; c < size; c += LANES) {
        vec factor = vec_load(query + c) * vec_load(deviations + c);
        largest = vec_max(magnitude_of(factor), largest);
        squares = vec_fma(factor, factor, squares);
        offset = vec_fma(vec_load(query + c), vec_load(mean + c), offset);
    }
    float gain = highest_lane(largest) / DYN_QUERY_LIMIT;
    float inverse = 1 / gain;
    int32_t total = 0;
    for (int c = 0; c < size; c++) {
        int8_t whole = (int8_t)dyn_bits_of_float(query[c] * deviations[c] * inverse + DYN_ROUNDER);
        rounded[c] = whole;
        total += whole;
    }
    /* Rounding to a whole number has a variance of 1/12, for the codes and for the query. */
    float variance = (vec_total(squares) + gain * gain * (float)size * code_variance) / 12;
    return (dyn_rounded_query){vec_total(offset), gain, 7.5F * gain * (float)total, variance};
}

static void unpack_keys(const uint16_t *restrict packed_scales, const uint16_t *restrict ratios,
                        float *restrict scales, uint32_t *restrict boosts) {
    for (int key = 0; key < DYN_SEGMENT; key++) {
        int32_t above_one = ratios[key] - BF16_ONE;
        boosts[key] = (uint32_t)(above_one > 0 ? above_one : 0) / 2;
    }
    for (int key = 0; key < DYN_SEGMENT; key += LANES) {
        vec_store(scales + key, vec_load_bf16((const char *)(packed_scales + key)));
    }
}

static void estimate_scores(const int32_t *restrict products, const float *restrict scales,
                            const dyn_rounded_query *query, float slope, float limit,
                            float *restrict scores) {
    typedef int32_t lane_ints __attribute__((vector_size(sizeof(vec))));
    typedef float lane_floats __attribute__((vector_size(sizeof(vec))));
    const dyn_rounded_query q = *query;
    _Pragma("GCC unroll 4") for (int key = 0; key < DYN_SEGMENT; key += LANES) {
        lane_ints whole = (lane_ints)load_lane_bits(products + key);
        vec product = vec_of_bits((lane_bits) __builtin_convertvector(whole, lane_floats));
        vec scale = vec_load(scales + key);
        vec lowered =
            vec_max(vec_fma(scale, vec_set(-slope), vec_set(q.bias)), vec_set(q.bias - limit));
        vec_store(scores + key,
                  vec_fma(vec_fma(product, vec_set(q.gain), -lowered), scale, vec_set(q.offset)));
    }
}

/* A weight's bf16 bits, in the low half of each lane. */
DYN_INLINE lane_bits weight_bits(vec below_top, const uint32_t *boosts) {
    const float per_unit = BF16_OCTAVE * 1.44269504F;
    vec bits = vec_fma(below_top, vec_set(per_unit), vec_set(DYN_ROUNDER + BF16_ONE));
    bits = vec_max(bits, vec_set(DYN_ROUNDER + BF16_ONE - WEIGHT_OCTAVES * BF16_OCTAVE));
    return bits_of_vec(bits) + load_lane_bits(boosts);
}

DYN_INLINE vec low_weights(lane_bits words) {
    return vec_of_bits(words << 16);
}

/* The low half stays, as further digits. It adds less than 1%. */
DYN_INLINE vec high_weights(lane_bits words) {
    return vec_of_bits(words);
}

static dyn_weight_summary encode_weights(const float *restrict scores,
                                         const uint32_t *restrict boosts,
                                         uint32_t *restrict weights) {
    vec tops[4];
    DYN_UNROLL for (int i = 0; i < 4; i++) tops[i] = vec_set(-FLT_MAX);
    for (int key = 0; key < DYN_SEGMENT; key += 4 * LANES) {
        DYN_UNROLL for (int i = 0; i < 4; i++) {
            tops[i] = vec_max(vec_load(scores + key + i * LANES), tops[i]);
        }
    }
    float top = highest_lane(vec_max(vec_max(tops[0], tops[1]), vec_max(tops[2], tops[3])));
    vec check = vec_set(0), total = check, largest = check;
    _Pragma("GCC unroll 2") for (int i = 0; i < DYN_WEIGHT_WORDS; i += LANES) {
        vec first = vec_load(scores + i) - vec_set(top);
        vec second = vec_load(scores + i + DYN_WEIGHT_WORDS) - vec_set(top);
        check += first + second; /* none is above 0, so only a NaN makes this NaN */
        lane_bits low = weight_bits(first, boosts + i) << 16;
        lane_bits words = weight_bits(second, boosts + i + DYN_WEIGHT_WORDS) << 16 | low >> 16;
        memcpy(weights + i, &words, sizeof words);
        total += vec_of_bits(low) + high_weights(words);
        largest = vec_max(vec_max(vec_of_bits(low), high_weights(words)), largest);
    }
    top = isnan(vec_total(check)) ? NAN : top > -FLT_MAX ? top : -INFINITY;
    return (dyn_weight_summary){top, highest_lane(largest), vec_total(total)};
}

static float split_weights(const uint32_t *weights, float level, uint64_t *heavy) {
    const vec levels = vec_set(level);
    vec light = vec_set(0);
    for (int word = 0; word < DYN_WEIGHT_WORDS / 64; word++) {
        uint64_t first = 0, second = 0;
        _Pragma("GCC unroll 8") for (int i = 0; i < 64; i += LANES) {
            lane_bits words = load_lane_bits(weights + 64 * word + i);
            vec low = low_weights(words), high = high_weights(words);
            first |= (uint64_t)vec_bits_above(low, levels) << i;
            second |= (uint64_t)vec_bits_above(high, levels) << i;
            light += vec_zero_below(low, levels, low) + vec_zero_below(high, levels, high);
        }
        heavy[word] = first;
        heavy[word + DYN_WEIGHT_WORDS / 64] = second;
    }
    return vec_total(light);
}

/* LANES words of each row's weights. The floor keeps squares from being slow subnormal numbers. */
DYN_INLINE void add_variances(const uint32_t *weights, const float *factors, int rows, vec *sums) {
    const vec one = vec_set(1), least = vec_set(0x1p-30F);
    vec low[DYN_GROUP_ROWS], high[DYN_GROUP_ROWS];
    vec low_chance = least, high_chance = least;
    for (int r = 0; r < rows; r++) {
        lane_bits words = load_lane_bits(weights + r * DYN_WEIGHT_WORDS);
        low[r] = vec_max(low_weights(words) * vec_set(factors[r]), least);
        high[r] = vec_max(high_weights(words) * vec_set(factors[r]), least);
        low_chance = vec_max(low[r], low_chance);
        high_chance = vec_max(high[r], high_chance);
    }
    vec low_odds = vec_max(one / low_chance - one, vec_set(0));
    vec high_odds = vec_max(one / high_chance - one, vec_set(0));
    for (int r = 0; r < rows; r++)
        sums[r] += vec_fma(low[r] * low_odds, low[r], high[r] * high_odds * high[r]);
}

static void group_variances(const uint32_t *weights, const float *factors, int rows, int segments,
                            int every, float *totals) {
    vec sums[DYN_GROUP_ROWS];
    for (int r = 0; r < rows; r++)
        sums[r] = vec_set(0);
    for (int segment = 0; segment < segments; segment++) {
        /* The first line differs between segments, so that no period in the keys hides from it. */
        for (int line = segment & (every - 1); line < DYN_WEIGHT_WORDS / 16; line += every)
            for (int i = 0; i < 16; i += LANES)
                add_variances(weights + 16 * line + i, factors, rows, sums);
        weights += rows * DYN_WEIGHT_WORDS;
        factors += rows;
    }
    for (int r = 0; r < rows; r++)
        totals[r] = vec_total(sums[r]);
}

DYN_INLINE void store_probabilities(vec chances, int32_t *at) {
    /* Adding 2^23 leaves a whole number in a float's digits. Negated, a maximum is a minimum. */
    vec whole = vec_fma(chances, vec_set(-(float)DYN_CERTAIN), vec_set(-0x1p23F - 1));
    lane_bits bits = bits_of_vec(vec_max(whole, vec_set(-0x1p23F - DYN_CERTAIN))) & 0x7FFFFF;
    memcpy(at, &bits, sizeof bits);
}

static void inclusion_probabilities(const uint32_t *weights, const float *factors, int rows,
                                    int32_t *probabilities) {
    enum { VECS = 4 };
    for (int i = 0; i < DYN_WEIGHT_WORDS; i += VECS * LANES) {
        vec low[VECS], high[VECS];
        DYN_UNROLL for (int v = 0; v < VECS; v++) low[v] = high[v] = vec_set(0);
        for (int r = 0; r < rows; r++) {
            const vec factor = vec_set(factors[r]);
            DYN_UNROLL for (int v = 0; v < VECS; v++) {
                lane_bits words = load_lane_bits(weights + r * DYN_WEIGHT_WORDS + i + v * LANES);
                low[v] = vec_max(low_weights(words) * factor, low[v]);
                high[v] = vec_max(high_weights(words) * factor, high[v]);
            }
        }
        DYN_UNROLL for (int v = 0; v < VECS; v++) {
            store_probabilities(low[v], probabilities + i + v * LANES);
            store_probabilities(high[v], probabilities + DYN_WEIGHT_WORDS + i + v * LANES);
        }
    }
}

static int draw_strata(const int32_t *probabilities, uint32_t seed, uint64_t *drawn) {
    enum { STRATUM = DYN_SEGMENT / DYN_STEP_LANES, VECS = DYN_STEP_LANES / LANES };
    static const uint8_t order[STRATUM] = {19, 4,  27, 9,  0,  22, 14, 31, 7,  12, 25,
                                           2,  17, 29, 10, 21, 5,  30, 16, 1,  11, 24,
                                           8,  20, 28, 3,  15, 26, 6,  18, 13, 23};
    uint32_t variates[DYN_STEP_LANES], ends[DYN_STEP_LANES];
    for (uint32_t i = 0; i < DYN_STEP_LANES; i++)
        variates[i] = dyn_scramble(seed + i) >> (32 - DYN_CERTAIN_BITS);
    lane_bits sums[VECS];
    memcpy(sums, variates, sizeof sums);
    uint16_t bits[STRATUM];
    for (int i = 0; i < STRATUM; i++) {
        uint32_t passed = 0;
        DYN_UNROLL for (int v = 0; v < VECS; v++) {
            lane_bits next =
                sums[v] + load_lane_bits(probabilities + order[i] * DYN_STEP_LANES + v * LANES);
            lane_bits two_if_passed = ((next ^ sums[v]) & DYN_CERTAIN) << (30 - DYN_CERTAIN_BITS);
            passed |= vec_bits_above(vec_of_bits(two_if_passed), vec_set(0)) << v * LANES;
            sums[v] = next;
        }
        bits[order[i]] = (uint16_t)passed;
    }
    memcpy(drawn, bits, sizeof bits);
    memcpy(ends, sums, sizeof ends);
    uint32_t total = 0;
    for (int i = 0; i < DYN_STEP_LANES; i++)
        total += ends[i] - variates[i];
    return (int)(total >> DYN_CERTAIN_BITS);
}

/* All but code_products, which each instruction set takes from step_codes.h. */
static void fill_step_kernels(dyn_step_kernels *kernels) {
    kernels->scores = step_scores;
    kernels->values = step_values;
    kernels->weigh = step_weigh;
    kernels->hash = hash_rows;
    kernels->squared_distance = squared_distance;
    kernels->add_moments = add_moments;
    kernels->encode_key = encode_key;
    kernels->round_query = round_query;
    kernels->unpack_keys = unpack_keys;
    kernels->estimate = estimate_scores;
    kernels->encode_weights = encode_weights;
    kernels->split_weights = split_weights;
    kernels->variances = group_variances;
    kernels->probabilities = inclusion_probabilities;
    kernels->draw = draw_strata;
}
