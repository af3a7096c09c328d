/* Exact attention for a few rows, on keys and values as they are stored. Channels lie across the
 * lanes, and each stored number is widened in a register, once for up to EXACT_ROWS rows. */
#pragma once

#include "kernels/vector/exp.h"

enum { EXACT_ROWS = 4, EXACT_KEYS = 2, EXACT_SUMS = 8 };

typedef uint32_t lane_bits __attribute__((vector_size(sizeof(vec))));
typedef float four_floats __attribute__((vector_size(16)));

DYN_INLINE vec vec_of_bits(lane_bits bits) {
    vec x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

DYN_INLINE lane_bits bits_of_vec(vec x) {
    lane_bits bits;
    memcpy(&bits, &x, sizeof x);
    return bits;
}

DYN_INLINE lane_bits load_lane_bits(const void *at) {
    lane_bits bits;
    memcpy(&bits, at, sizeof bits);
    return bits;
}

DYN_INLINE bool has_blocks(const int dtype) {
    return dtype == DYNATTN_Q8_0 || dtype == DYNATTN_Q4_0;
}

/* The start of the block that holds `channel`. */
DYN_INLINE const char *block_at(const int dtype, const char *row, int64_t channel) {
    return row + (uint64_t)channel / DYN_QUANTS *
                     (dtype == DYNATTN_Q8_0 ? DYN_Q8_0_BYTES : DYN_Q4_0_BYTES);
}

DYN_INLINE vec block_scale(const int dtype, const char *row, int64_t channel) {
    if (!has_blocks(dtype))
        return vec_set(1);
    uint16_t halves[LANES];
    for (int lane = 0; lane < LANES; lane++)
        memcpy(&halves[lane], block_at(dtype, row, channel), sizeof *halves);
    return vec_load_f16((const char *)halves);
}

/* LANES channels, from channel + step on. Both of those lie in the block whose scale is given. */
DYN_INLINE vec load_stored(const int dtype, const char *row, int64_t channel, int64_t step,
                           vec scale) {
    if (dtype == DYNATTN_F32)
        return vec_of_bits(load_lane_bits(row + 4 * (channel + step)));
    if (dtype == DYNATTN_F16)
        return vec_load_f16(row + 2 * (channel + step));
    if (dtype == DYNATTN_BF16)
        return vec_load_bf16(row + 2 * (channel + step));
    const char *numbers = block_at(dtype, row, channel) + 2;
    uint64_t place = (uint64_t)channel % DYN_QUANTS + (uint64_t)step;
    if (dtype == DYNATTN_Q8_0)
        return vec_load_i8(numbers + place) * scale;
    vec nibbles = vec_load_nibbles(numbers + place % 16, (int)(place / 16 * 4));
    return vec_fma(nibbles, scale, scale * vec_set(-8));
}

/* Spreads the prefetches of a list's rows evenly over some turns of a loop. */
typedef struct prefetcher {
    const char **rows;
    int count, bytes, turns, credit;
} prefetcher;

DYN_INLINE prefetcher start_prefetching(const dyn_row_list *list, int turns) {
    return (prefetcher){list->rows, list->bytes ? list->count : 0, list->bytes, turns, turns - 1};
}

DYN_INLINE void prefetch_turn(prefetcher *p) {
    for (p->credit += p->count; p->credit >= p->turns; p->credit -= p->turns) {
        uintptr_t start = (uintptr_t)*p->rows++;
        dyn_prefetch(start - start % 64, p->bytes + (int64_t)(start % 64));
    }
}

DYN_INLINE four_floats fold_to_four(vec x) {
    four_floats parts[(LANES + 3) / 4] = {0};
    memcpy(parts, &x, sizeof x);
    DYN_UNROLL for (int half = LANES / 8; half > 0; half /= 2) {
        DYN_UNROLL for (int i = 0; i < half; i++) parts[i] += parts[i + half];
    }
    return parts[0];
}

/* The totals of four vectors' lanes. */
DYN_INLINE four_floats four_totals(vec w, vec x, vec y, vec z) {
    four_floats a = fold_to_four(w), b = fold_to_four(x), c = fold_to_four(y), d = fold_to_four(z);
    four_floats ab = (four_floats){a[0], b[0], a[1], b[1]} + (four_floats){a[2], b[2], a[3], b[3]};
    four_floats cd = (four_floats){c[0], d[0], c[1], d[1]} + (four_floats){c[2], d[2], c[3], d[3]};
    return (four_floats){ab[0], ab[1], cd[0], cd[1]} + (four_floats){ab[2], ab[3], cd[2], cd[3]};
}

DYN_INLINE void step_score_patch(const int dtype, const int rows, const float *queries,
                                 int64_t size, const char *const *keys, float *scores,
                                 int64_t stride) {
    const int span = has_blocks(dtype) ? DYN_QUANTS : LANES > 1 ? DYN_STEP_LANES : 1;
    vec sum[EXACT_ROWS][EXACT_KEYS];
    DYN_UNROLL for (int r = 0; r < EXACT_ROWS; r++) sum[r][0] = sum[r][1] = vec_set(0);
    for (int64_t c = 0; c < size; c += span) {
        const vec scales[] = {block_scale(dtype, keys[0], c), block_scale(dtype, keys[1], c)};
        _Pragma("GCC unroll 4") for (int step = 0; step < span; step += LANES) {
            vec first = load_stored(dtype, keys[0], c & -span, step, scales[0]);
            vec second = load_stored(dtype, keys[1], c & -span, step, scales[1]);
            DYN_UNROLL for (int r = 0; r < rows; r++) {
                vec query = vec_in_register(vec_load(queries + r * size + c + step));
                sum[r][0] = vec_fma(query, first, sum[r][0]);
                sum[r][1] = vec_fma(query, second, sum[r][1]);
            }
        }
    }
    DYN_UNROLL for (int r = 0; r < rows; r += 2) {
        four_floats totals = four_totals(sum[r][0], sum[r][1], sum[r + 1][0], sum[r + 1][1]);
        memcpy(scores + r * stride, &totals, sizeof totals / 2);
        if (r + 1 < rows)
            memcpy(scores + (r + 1) * stride, (char *)&totals + sizeof totals / 2,
                   sizeof totals / 2);
    }
}

DYN_INLINE void score_rows(const int dtype, const int rows, const float *queries,
                           const dyn_row_list *keys, prefetcher *ahead, float *scores,
                           int64_t stride) {
    const dyn_row_list list = *keys;
    for (int j = 0; j < list.count; j += EXACT_KEYS) {
        prefetch_turn(ahead);
        step_score_patch(dtype, rows, queries, list.size, list.rows + j, scores + j, stride);
    }
}

/* Runs STATEMENT(n) for each patch of n rows from a row `r` on, with n a constant. Plain C takes
 * one row at a time, since it gains nothing from more. */
#define FOR_EACH_PATCH(rows, STATEMENT)                                                            \
    for (int r = 0; r<(rows); r += LANES> 1 ? EXACT_ROWS : 1) {                                    \
        int left = LANES > 1 ? (rows)-r : 1;                                                       \
        if (left == 1)                                                                             \
            STATEMENT(1);                                                                          \
        else if (left == 2)                                                                        \
            STATEMENT(2);                                                                          \
        else if (left == 3)                                                                        \
            STATEMENT(3);                                                                          \
        else                                                                                       \
            STATEMENT(4);                                                                          \
    }

/* Calls function(dtype, ...) with a constant dtype. */
#define WITH_CONSTANT_DTYPE(dtype, function, ...)                                                  \
    ((dtype) == DYNATTN_F16    ? function(DYNATTN_F16, __VA_ARGS__)                                \
     : (dtype) == DYNATTN_BF16 ? function(DYNATTN_BF16, __VA_ARGS__)                               \
     : (dtype) == DYNATTN_Q8_0 ? function(DYNATTN_Q8_0, __VA_ARGS__)                               \
     : (dtype) == DYNATTN_Q4_0 ? function(DYNATTN_Q4_0, __VA_ARGS__)                               \
                               : function(DYNATTN_F32, __VA_ARGS__))

DYN_INLINE int count_patches(int rows) {
    return LANES > 1 ? (rows + EXACT_ROWS - 1) / EXACT_ROWS : rows;
}

DYN_INLINE void step_scores_as(const int dtype, const float *queries, int rows,
                               const dyn_row_list *keys, const dyn_row_list *ahead, float *scores,
                               int64_t stride) {
    int turns = count_patches(rows) * ((keys->count + EXACT_KEYS - 1) / EXACT_KEYS);
    prefetcher p = start_prefetching(ahead, turns);
#define SCORE(n)                                                                                   \
    score_rows(dtype, n, queries + (int64_t)r * keys->size, keys, &p, scores + r * stride, stride)
    FOR_EACH_PATCH(rows, SCORE)
#undef SCORE
}

static void step_scores(const float *queries, int rows, const dyn_row_list *keys,
                        const dyn_row_list *ahead, float *scores, int64_t stride) {
    WITH_CONSTANT_DTYPE(keys->dtype, step_scores_as, queries, rows, keys, ahead, scores, stride);
}

/* Adds `vecs` vectors of channels, from `channel` on, which is a multiple of their width. */
DYN_INLINE void step_value_patch(const int dtype, const int rows, const int vecs,
                                 const float *weights, int64_t stride, const dyn_row_list *values,
                                 int64_t channel, float *outputs) {
    const int in_block = DYN_QUANTS / LANES;
    vec sum[EXACT_SUMS];
    channel &= -(int64_t)(vecs * LANES); /* which tells the compiler so */
    DYN_UNROLL for (int i = 0; i < rows * vecs; i++) sum[i] = vec_set(0);
    for (int j = 0; j < values->count; j++) {
        const char *row = values->rows[j];
        vec value[EXACT_SUMS];
        DYN_UNROLL for (int v = 0; v < vecs; v++) {
            int64_t first = channel + v / in_block * DYN_QUANTS;
            value[v] = load_stored(dtype, row, first, v % in_block * LANES,
                                   block_scale(dtype, row, first));
        }
        DYN_UNROLL for (int r = 0; r < rows; r++) {
            vec weight = vec_set(weights[r * stride + j]);
            DYN_UNROLL for (int v = 0; v < vecs; v++) {
                sum[r * vecs + v] = vec_fma(weight, value[v], sum[r * vecs + v]);
            }
        }
    }
    DYN_UNROLL for (int i = 0; i < rows * vecs; i++) {
        float *at = outputs + i / vecs * (int64_t)values->size + channel + i % vecs * LANES;
        vec_store(at, vec_load(at) + sum[i]);
    }
}

DYN_INLINE void value_rows(const int dtype, const int rows, const float *weights, int64_t stride,
                           const dyn_row_list *values, prefetcher *ahead, float *outputs) {
    const int vecs = rows > 2 ? 2 : 4;
    int channel = 0;
    for (; channel + vecs * LANES <= values->size; channel += vecs * LANES) {
        DYN_UNROLL for (int v = 0; v < vecs; v++) prefetch_turn(ahead);
        step_value_patch(dtype, rows, vecs, weights, stride, values, channel, outputs);
    }
    for (; vecs * LANES > DYN_STEP_LANES && channel < values->size; channel += LANES) {
        prefetch_turn(ahead);
        step_value_patch(dtype, rows, 1, weights, stride, values, channel, outputs);
    }
}

DYN_INLINE void step_values_as(const int dtype, const float *weights, int64_t stride, int rows,
                               const dyn_row_list *values, const dyn_row_list *ahead,
                               float *outputs) {
    prefetcher p = start_prefetching(ahead, count_patches(rows) * (values->size / LANES));
#define ADD(n)                                                                                     \
    value_rows(dtype, n, weights + r * stride, stride, values, &p,                                 \
               outputs + (int64_t)r * values->size)
    FOR_EACH_PATCH(rows, ADD)
#undef ADD
}

static void step_values(const float *weights, int64_t stride, int rows, const dyn_row_list *values,
                        const dyn_row_list *ahead, float *outputs) {
    WITH_CONSTANT_DTYPE(values->dtype, step_values_as, weights, stride, rows, values, ahead,
                        outputs);
}

static dyn_sample_sums step_weigh(float *scores, int size, float reference, const float *inverses,
                                  const float *complements, const float *distances) {
    vec weight = vec_set(0), dropped = weight, squares = weight, spread = weight;
    for (int j = 0; j < size; j += LANES) {
        vec u = vec_exp(vec_load(scores + j) - vec_set(reference)) * vec_load(inverses + j);
        vec_store(scores + j, u);
        vec left = u * vec_load(complements + j);
        vec square = left * vec_max(u, vec_set(0x1p-20F)); /* never a slow subnormal number */
        weight += u;
        dropped += left;
        squares += square;
        spread = vec_fma(square, vec_load(distances + j), spread);
    }
    four_floats totals = four_totals(weight, dropped, squares, spread);
    return (dyn_sample_sums){totals[0], totals[1], totals[2], totals[3]};
}
