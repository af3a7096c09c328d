/* A panel's two products in 16-bit integers, of which VNNI multiplies twice as many as of floats.
 * Each query, key and value is scaled to a length of just under 2^15, and each row's weights to
 * such a sum, so no total can pass 31 bits. A word holds two numbers. */
#pragma once

#include "core/base.h"
#include "kernels/kernels.h"
#include "kernels/x86/avx512_ops.h"

#define SHORT_RANGE 32000.0F
/* Within these, no square or product on the way overflows or is subnormal. */
#define LEAST_GAIN 1e-8F
#define MOST_GAIN 1e12F
#define LEAST_TOTAL 1e-30F

enum {
    SHORT_COLUMNS = 8,
    MEASURED_AHEAD = 6, /* rows; with two groups of keys, within DYN_BLOCK_SLACK */
    FETCHED_AHEAD = 16,
    WORD_CHANNELS = 2 * LANES,             /* that a vector of words holds */
    KEY_WORDS = DYN_WIDEST_SHORTS / 2 + 16 /* an odd number of cache lines */
};
typedef uint32_t word_vec __attribute__((vector_size(sizeof(vec))));

DYN_INLINE void store_pair(uint32_t *words, vec low, vec low_gain, vec high, vec high_gain) {
    const vec rounder = vec_set(0x1.8p23F); /* leaves the nearest integer in the low bits */
    word_vec pair = ((word_vec)vec_fma(low, low_gain, rounder) & 0xFFFF) |
                    (word_vec)vec_fma(high, high_gain, rounder) << 16;
    memcpy(words, &pair, sizeof pair);
}

/* From 0.84 to 0.98 times 2^15 / sqrt(squares), since a float's bits are nearly its logarithm. For
 * 0, infinity or NaN it is far out of range. */
DYN_INLINE vec gain_for(vec squares) {
    return (vec)(0x66A759DFU - ((word_vec)squares >> 1));
}

/* The total of x[i] lands in lane i. */
DYN_INLINE vec four_totals(const vec x[4]) {
    vec a = _mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]);
    vec b = _mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]);
    vec all = _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xEE);
    all += _mm512_shuffle_f32x4(all, all, 0x4E);
    return all + _mm512_shuffle_f32x4(all, all, 0xB1);
}

/* What the loops over a block must know as constants. */
typedef struct form {
    int dtype, key_size, value_size;
} form;

DYN_INLINE vec load(form f, const char *row, int c) {
    if (f.dtype == DYNATTN_F32)
        return vec_load((const float *)row + c);
    return f.dtype == DYNATTN_F16 ? vec_load_f16(row + 2 * c)
                                  : (vec)((word_vec)ivec_load_halves(row + 2 * c) << 16);
}

DYN_INLINE vec squares_of(form f, const char *row, int size) {
    vec squares = vec_set(0);
    for (int c = 0; c < size; c += LANES)
        squares = vec_fma(load(f, row, c), load(f, row, c), squares);
    return squares;
}

/* The gains of two keys and two values. */
DYN_INLINE void measure(form f, const char *const *keys, const char *const *values,
                        float *key_gains, float *value_gains) {
    const vec squares[4] = {squares_of(f, keys[0], f.key_size), squares_of(f, keys[1], f.key_size),
                            squares_of(f, values[0], f.value_size),
                            squares_of(f, values[1], f.value_size)};
    vec gains = gain_for(four_totals(squares));
    memcpy(key_gains, &gains, 2 * sizeof(float));
    memcpy(value_gains, (float *)&gains + 2, 2 * sizeof(float));
}

DYN_INLINE bool all_within(const float *gains, int count, float least) {
    int within = 1;
    for (int j = 0; j < count; j++)
        within &= (gains[j] >= least) & (gains[j] <= MOST_GAIN);
    return within;
}

/* In queries and keys, channel c pairs with c + LANES. */
static void short_queries(const float *queries, float scale, dyn_shorts *s) {
    const int size = s->head_size;
    for (int lane = 0; lane < DYN_PANEL; lane += LANES) {
        const float *column = queries + lane;
        vec squares[2] = {vec_set(1e-16F), vec_set(0)};
        for (int c = 0; c < size; c += 2) {
            DYN_UNROLL for (int i = 0; i < 2; i++) {
                vec x = vec_load(column + (c + i) * DYN_PANEL);
                squares[i] = vec_fma(x, x, squares[i]);
            }
        }
        vec gain = gain_for(squares[0] + squares[1]);
        vec_store(s->query_steps + lane, vec_set(1) / gain);
        uint32_t *words = s->queries + lane;
        for (int first = 0; first < size; first += WORD_CHANNELS) {
            for (int c = first; c < first + LANES; c++, words += DYN_PANEL) {
                vec high =
                    c + LANES < size ? vec_load(column + (c + LANES) * DYN_PANEL) : vec_set(0);
                store_pair(words, vec_load(column + c * DYN_PANEL), gain, high, gain);
            }
        }
    }
    s->longest_query = 0;
    for (int r = 0; r < DYN_PANEL; r++) {
        float step = s->query_steps[r];
        float length =
            step > 0 && step < 1 / LEAST_GAIN ? step * SHORT_RANGE * fabsf(scale) : INFINITY;
        s->query_steps[r] = step * scale;
        s->longest_query = length > s->longest_query ? length : s->longest_query;
    }
}

DYN_INLINE void round_key(form f, const char *key, float gain, uint32_t *words) {
    for (int c = 0; c < f.key_size; c += WORD_CHANNELS) {
        vec high = c + LANES < f.key_size ? load(f, key, c + LANES) : vec_set(0);
        store_pair(words + c / 2, load(f, key, c), vec_set(gain), high, vec_set(gain));
    }
}

/* Values and weights pair with those of the next key. */
DYN_INLINE void round_two_values(form f, const char *const *values, const float *gains,
                                 uint32_t *words) {
    const char *low = values[0], *high = values[1];
    const vec low_gain = vec_set(gains[0]), high_gain = vec_set(gains[1]);
    for (int c = 0; c < f.value_size; c += LANES)
        store_pair(words + c, load(f, low, c), low_gain, load(f, high, c), high_gain);
}

/* Adds the products of a word from each of SHORT_COLUMNS columns with the panel's lanes. */
DYN_INLINE void add_words(const uint32_t *lanes, const uint32_t *columns, const int stride,
                          ivec sum[SHORT_COLUMNS][2]) {
    const ivec across[2] = {ivec_load(lanes), ivec_load(lanes + LANES)};
    DYN_UNROLL for (int j = 0; j < SHORT_COLUMNS; j++) {
        ivec word = ivec_set((int32_t)columns[j * stride]);
        DYN_UNROLL for (int v = 0; v < 2; v++) sum[j][v] =
            (ivec)_mm512_dpwssd_epi32((__m512i)sum[j][v], (__m512i)across[v], (__m512i)word);
    }
}

/* A block's rows on their way to the multipliers. */
typedef struct pipeline {
    const char *const *keys, *const *values;
    int count;
    float key_gains[DYN_BLOCK + DYN_BLOCK_SLACK];
    _Alignas(64) uint32_t groups[2][SHORT_COLUMNS * KEY_WORDS]; /* of rounded keys, in turn */
} pipeline;

DYN_INLINE uint32_t *words_of_key(pipeline *p, unsigned j) {
    return p->groups[j / SHORT_COLUMNS % 2] + j % SHORT_COLUMNS * KEY_WORDS;
}

DYN_INLINE void fetch(form f, const char *const *rows, int j, int count, int size) {
    const char *row = rows[j < count ? j : count];
    for (int at = 0; at < size * (f.dtype == DYNATTN_F32 ? 4 : 2); at += 64)
        __builtin_prefetch(row + at);
}

/* Measuring a row is one long chain, which would leave the multipliers idle. So between the steps
 * of one group of keys, later rows are rounded, later ones measured, and still later ones fetched.
 * Keys run a group ahead of values. */
DYN_INLINE void score_group(dyn_shorts *s, pipeline *p, form f, int first,
                            ivec sum[SHORT_COLUMNS][2]) {
    const int steps = (f.key_size + WORD_CHANNELS - 1) / WORD_CHANNELS * (LANES / SHORT_COLUMNS);
    const uint32_t *queries = s->queries;
    const uint32_t *words = words_of_key(p, first);
    uint32_t *next = words_of_key(p, first + SHORT_COLUMNS);
    uint32_t *value_words = s->values + first / 2 * f.value_size;
    const char *const *keys = p->keys + SHORT_COLUMNS, *const *values = p->values;
    float *key_gains = p->key_gains + SHORT_COLUMNS;
    for (int two = first; two < first + SHORT_COLUMNS; two += 2, value_words += f.value_size) {
        DYN_UNROLL for (int i = 0; i < 2; i++, next += KEY_WORDS) {
            int j = two + i;
            round_key(f, keys[j], key_gains[j], next);
            fetch(f, keys, j + FETCHED_AHEAD, p->count, f.key_size);
            fetch(f, values, j + FETCHED_AHEAD, p->count, f.value_size);
            if (i == 0)
                measure(f, keys + j + MEASURED_AHEAD, values + j + MEASURED_AHEAD,
                        key_gains + j + MEASURED_AHEAD, s->value_gains + j + MEASURED_AHEAD);
            else
                round_two_values(f, values + two, s->value_gains + two, value_words);
            _Pragma("GCC unroll 4") for (int step = 0; step < steps; step++, queries += DYN_PANEL)
                add_words(queries, words++, KEY_WORDS, sum);
        }
    }
}

DYN_INLINE bool score_shorts(dyn_shorts *s, pipeline *p, form f, float *scores) {
    for (int j = 0; j < SHORT_COLUMNS + FETCHED_AHEAD; j++)
        fetch(f, p->keys, j, p->count, f.key_size);
    for (int j = 0; j < FETCHED_AHEAD; j++)
        fetch(f, p->values, j, p->count, f.value_size);
    for (int j = 0; j < SHORT_COLUMNS + MEASURED_AHEAD; j += 2)
        measure(f, p->keys + j, p->values + j, p->key_gains + j, s->value_gains + j);
    for (int j = 0; j < SHORT_COLUMNS; j++)
        round_key(f, p->keys[j], p->key_gains[j], words_of_key(p, j));
    float steps[DYN_BLOCK];
    for (int first = 0; first < p->count; first += SHORT_COLUMNS) {
        for (int j = 0; j < SHORT_COLUMNS; j++)
            steps[j] = 1 / p->key_gains[first + j];
        ivec sum[SHORT_COLUMNS][2];
        DYN_UNROLL for (int j = 0; j < SHORT_COLUMNS; j++) sum[j][0] = sum[j][1] = ivec_set(0);
        score_group(s, p, f, first, sum);
        DYN_UNROLL for (int i = 0; i < 2 * SHORT_COLUMNS; i++) {
            int at = i % 2 * LANES;
            vec step = vec_load(s->query_steps + at) * vec_set(steps[i / 2]);
            vec_store(scores + (first + i / 2) * DYN_PANEL + at,
                      __builtin_convertvector(sum[i / 2][i % 2], vec) * step);
        }
    }
    float least = fmaxf(SHORT_RANGE * s->longest_query / s->largest_product, LEAST_GAIN);
    return all_within(p->key_gains, p->count, least);
}

/* The commonest sizes get loops of their own. */
DYN_INLINE bool score_sizes(dyn_shorts *s, pipeline *p, const int dtype, float *scores) {
    if (s->head_size == 64 && s->value_size == 64)
        return score_shorts(s, p, (form){dtype, 64, 64}, scores);
    if (s->head_size == 128 && s->value_size == 128)
        return score_shorts(s, p, (form){dtype, 128, 128}, scores);
    return score_shorts(s, p, (form){dtype, s->head_size, s->value_size}, scores);
}

static bool short_scores(dyn_shorts *s, int dtype, const char *const *keys,
                         const char *const *values, int count, float *scores) {
    pipeline p;
    p.keys = keys;
    p.values = values;
    p.count = count;
    return dtype == DYNATTN_F16    ? score_sizes(s, &p, DYNATTN_F16, scores)
           : dtype == DYNATTN_BF16 ? score_sizes(s, &p, DYNATTN_BF16, scores)
                                   : score_sizes(s, &p, DYNATTN_F32, scores);
}

/* In place. Each weight first takes on its value's step. */
DYN_INLINE void round_weights(float *weights, int count, const float *value_steps, float *steps) {
    enum { VECS = DYN_PANEL / LANES };
    memset(weights + count * DYN_PANEL, 0, sizeof(float) * DYN_PANEL);
    vec totals[2 * VECS];
    DYN_UNROLL for (int i = 0; i < 2 * VECS; i++) totals[i] = vec_set(LEAST_TOTAL);
    for (int j = 0; j < count; j += 2) {
        DYN_UNROLL for (int i = 0; i < 2 * VECS; i++) {
            totals[i] = vec_fma(vec_load(weights + j * DYN_PANEL + i * LANES),
                                vec_set(value_steps[j + i / VECS]), totals[i]);
        }
    }
    vec gains[VECS];
    DYN_UNROLL for (int v = 0; v < VECS; v++) {
        gains[v] = vec_set(SHORT_RANGE) / (totals[v] + totals[VECS + v]);
        vec_store(steps + v * LANES, (totals[v] + totals[VECS + v]) * vec_set(1 / SHORT_RANGE));
    }
    for (int j = 0; j < count; j += 2) {
        DYN_UNROLL for (int v = 0; v < VECS; v++) {
            const float *low = weights + j * DYN_PANEL + v * LANES;
            store_pair((uint32_t *)weights + j / 2 * DYN_PANEL + v * LANES, vec_load(low),
                       gains[v] * vec_set(value_steps[j]), vec_load(low + DYN_PANEL),
                       gains[v] * vec_set(value_steps[j + 1]));
        }
    }
}

DYN_INLINE void mix_columns(const uint32_t *weights, const float *steps, const uint32_t *values,
                            int size, int count, const float *shrink, float *outputs) {
    ivec sum[SHORT_COLUMNS][2];
    DYN_UNROLL for (int c = 0; c < SHORT_COLUMNS; c++) sum[c][0] = sum[c][1] = ivec_set(0);
    _Pragma("GCC unroll 2") for (int j = 0; j < count; j += 2, weights += DYN_PANEL, values += size)
        add_words(weights, values, 1, sum);
    DYN_UNROLL for (int i = 0; i < 2 * SHORT_COLUMNS; i++) {
        int lane = i % 2 * LANES;
        float *at = outputs + i / 2 * DYN_PANEL + lane;
        vec_store(at, vec_fma(__builtin_convertvector(sum[i / 2][i % 2], vec),
                              vec_load(steps + lane), vec_load(at) * vec_load(shrink + lane)));
    }
}

static bool short_values(const dyn_shorts *s, float *weights, int count, const float *shrink,
                         float *outputs) {
    float value_steps[DYN_BLOCK];
    float steps[DYN_PANEL];
    if (!all_within(s->value_gains, count + count % 2, LEAST_GAIN))
        return false;
    for (int j = 0; j < count + count % 2; j++)
        value_steps[j] = 1 / s->value_gains[j];
    round_weights(weights, count, value_steps, steps);
    for (int c = 0; c < s->value_size; c += SHORT_COLUMNS)
        mix_columns((const uint32_t *)weights, steps, s->values + c, s->value_size, count, shrink,
                    outputs + c * DYN_PANEL);
    return true;
}

static inline void fill_short_kernels(dyn_kernels *kernels) {
    kernels->execute.short_queries = short_queries;
    kernels->execute.short_scores = short_scores;
    kernels->execute.short_values = short_values;
}
