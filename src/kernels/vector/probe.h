/* Quantising a panel of queries for one segment of low-bit keys. It has
 * no fused or reordered arithmetic, so that every instruction set gets the same integers. */
#pragma once

#include "core/sampler.h"
#include "kernels/vector/row.h"

enum { PANEL_VECS = DYN_PANEL / LANES, QUADS_AT_ONCE = 16 };

/* Up to this gain, a handicap can span 16 in scores. A finer estimate would be of no use. */
#define MOST_GAIN (DYN_ESTIMATE_LIMIT / 16.0F)

static void centre_rows(float *restrict rows, int count, int size, float scale,
                        float *restrict mean, float *restrict variance) {
    float reciprocal = 1 / (float)count;
    memset(mean, 0, sizeof(float) * (size_t)size);
    memset(variance, 0, sizeof(float) * (size_t)size);
    for (int r = 0; r < count; r++)
        for (int c = 0; c < size; c++)
            mean[c] += rows[r * size + c] * scale * reciprocal;
    for (int r = 0; r < count; r++) {
        for (int c = 0; c < size; c++) {
            float remainder = rows[r * size + c] * scale - mean[c];
            rows[r * size + c] = remainder;
            variance[c] += remainder * remainder * reciprocal;
        }
    }
}

/* Puts the mean, in steps, into the segment's channel order, and weighs each quad. Returns the
 * mean's product with the centre. */
static float arrange(const dyn_split_queries *queries, const dyn_key_scales *scales,
                     dyn_probe *probe) {
    float *restrict steps = probe->mean_steps;
    float *restrict weights = probe->weights;
    float offsets[4] = {0};
    for (int quad = 0; quad < probe->quads; quad++) {
        float mean[4];
        float weight[4];
        DYN_UNROLL for (int i = 0; i < 4; i++) {
            mean[i] = queries->mean[scales->order[4 * quad + i]];
            weight[i] = queries->variance[scales->order[4 * quad + i]];
        }
        DYN_UNROLL for (int i = 0; i < 4; i++) {
            steps[4 * quad + i] = mean[i] * scales->step[4 * quad + i];
            offsets[i] += mean[i] * scales->centre[4 * quad + i];
            weight[i] *= scales->variance[4 * quad + i];
        }
        weights[quad] = (weight[0] + weight[1]) + (weight[2] + weight[3]);
    }
    return (offsets[0] + offsets[1]) + (offsets[2] + offsets[3]);
}

/* A quad is left out if it and all the lighter ones weigh no more than `left_out`, or less where
 * all weigh little: a key that matches a row hides the same share of its lead in those quads. */
static void choose_quads(float left_out, dyn_probe *probe) {
    const float *weights = probe->weights;
    float total = 0;
    for (int quad = 0; quad < probe->quads; quad++)
        total += weights[quad];
    left_out *= total > 4 ? 1 : total > 2 ? total / 4 : 0.5F;
    int count = 0;
    for (int first = 0; first < probe->quads; first += QUADS_AT_ONCE) {
        float lighter[QUADS_AT_ONCE];
        for (int lane = 0; lane < QUADS_AT_ONCE; lane += LANES) {
            vec own = vec_load(weights + first + lane);
            vec sum = vec_set(0);
            for (int other = 0; other < probe->quads; other++) {
                vec weight = vec_set(weights[other]);
                sum += vec_zero_below(weight, own, weight);
            }
            vec_store(lighter + lane, sum);
        }
        for (int i = 0; i < QUADS_AT_ONCE && first + i < probe->quads; i++) {
            probe->chosen[count] = first + i;
            count += !(lighter[i] <= left_out);
        }
    }
    probe->chosen_count = count;
}

/* Each row's exact product with the centre, and the squared length of its chosen remainder. */
static void measure_rows(const dyn_split_queries *queries, const dyn_key_scales *scales,
                         float mean_offset, dyn_probe *probe, float *squares) {
    vec sum[PANEL_VECS];
    DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) sum[v] = vec_set(mean_offset);
    for (int place = 0; place < 4 * probe->quads; place++) {
        const float *remainder = queries->remainder + scales->order[place] * DYN_PANEL;
        vec centre = vec_set(scales->centre[place]);
        DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) {
            sum[v] += vec_load(remainder + v * LANES) * centre;
        }
    }
    DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) {
        vec_store(probe->offset + v * LANES, sum[v]);
        sum[v] = vec_set(0);
    }
    for (int i = 0; i < probe->chosen_count; i++) {
        int first = 4 * probe->chosen[i];
        for (int place = first; place < first + 4; place++) {
            const float *remainder = queries->remainder + scales->order[place] * DYN_PANEL;
            DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) {
                vec x = vec_load(remainder + v * LANES) * vec_set(scales->step[place]);
                sum[v] += x * x;
            }
        }
    }
    DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) vec_store(squares + v * LANES, sum[v]);
}

/* The variance that the quads left out add to each row's estimates. */
static void measure_left_out(const dyn_split_queries *queries, const dyn_key_scales *scales,
                             dyn_probe *probe) {
    vec sum[PANEL_VECS];
    DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) sum[v] = vec_set(0);
    for (int quad = 0, i = 0; quad < probe->quads; quad++) {
        bool chosen = i < probe->chosen_count && probe->chosen[i] == quad;
        i += chosen;
        for (int place = 4 * quad; !chosen && place < 4 * quad + 4; place++) {
            const float *remainder = queries->remainder + scales->order[place] * DYN_PANEL;
            DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) {
                vec x = vec_load(remainder + v * LANES);
                sum[v] += x * x * vec_set(scales->variance[place]);
            }
        }
    }
    DYN_UNROLL for (int v = 0; v < PANEL_VECS; v++) vec_store(probe->variance + v * LANES, sum[v]);
}

/* The mean's squared length in steps. It also sets the gain at which every chunk's is 127. */
static float measure_mean(dyn_probe *probe) {
    float total = 0, longest = 0;
    for (int first = 0; first < probe->quads; first += DYN_MEAN_QUADS) {
        float sums[4] = {0};
        for (int quad = first; quad < dyn_min(first + DYN_MEAN_QUADS, probe->quads); quad++)
            for (int i = 0; i < 4; i++)
                sums[i] += probe->mean_steps[4 * quad + i] * probe->mean_steps[4 * quad + i];
        float squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        total += squares;
        longest = squares > longest ? squares : longest;
    }
    probe->mean_gain = 127 / (sqrtf(longest) + 1e-6F);
    return total;
}

/* The largest gain at which every factor fits int8 and, by Cauchy-Schwarz, no sum can pass
 * DYN_ESTIMATE_LIMIT. Only the chosen channels count, so a wide head loses nothing by its width. It
 * is 0 if anything is not finite. */
static float choose_gain(const dyn_key_scales *scales, const dyn_probe *probe, float mean_squares,
                         const float *squares) {
    int finite = mean_squares < 1e30F;
    for (int r = 0; r < DYN_PANEL; r++)
        finite &= fabsf(probe->offset[r]) + squares[r] < 1e30F;
    if (!finite)
        return 0;
    float longest = sqrtf(row_max(squares, DYN_PANEL));
    float root = sqrtf(4.0F * (float)probe->chosen_count);
    float norm = scales->top * root < scales->norm ? scales->top * root : scales->norm;
    /* Rounding adds at most half a level a channel to a row, and at most doubles it, so it never
     * needs over half of the room. MARGIN covers the floats' own rounding. */
    enum { MARGIN = 64, HALF_OF_ROOM = (DYN_ESTIMATE_LIMIT - MARGIN + 1) / 2 };
    float slack = norm * root / 2;
    float room = (DYN_ESTIMATE_LIMIT - MARGIN) - (slack < HALF_OF_ROOM ? slack : HALF_OF_ROOM);
    float by_sum = room / (norm * longest + 1e-6F);
    float by_factor = 127 / (longest + 1e-6F);
    float gain = by_sum < by_factor ? by_sum : by_factor;
    return gain < MOST_GAIN ? gain : MOST_GAIN;
}

/* Writes one quad's words, `stride` apart, and returns what they would add to a key of zeros. */
DYN_INLINE int32_t write_quad(const float factors[4], const int interleave, uint32_t *words,
                              int stride) {
    uint32_t a = dyn_bits_of_float(factors[0] + DYN_ROUNDER);
    uint32_t b = dyn_bits_of_float(factors[1] + DYN_ROUNDER);
    uint32_t c = dyn_bits_of_float(factors[2] + DYN_ROUNDER);
    uint32_t d = dyn_bits_of_float(factors[3] + DYN_ROUNDER);
    uint32_t first = (a & 0xFF) | (b & 0xFF) << 8;
    uint32_t second = (c & 0xFF) | (d & 0xFF) << 8;
    if (interleave == 4) {
        words[0] = first | second << 16;
    } else {
        words[0] = first | first << 16;
        words[stride] = second | second << 16;
    }
    return (int32_t)(a + b + c + d - 4 * dyn_bits_of_float(DYN_ROUNDER)) * DYN_KEY_OFFSET;
}

DYN_INLINE void quantise_rows(const float *restrict remainder, const int32_t *channels,
                              const float *steps, float gain, const int interleave,
                              uint32_t *restrict words, int32_t *restrict start) {
    const float *channel[4];
    float scale[4];
    DYN_UNROLL for (int i = 0; i < 4; i++) {
        channel[i] = remainder + channels[i] * DYN_PANEL;
        scale[i] = steps[i] * gain;
    }
    for (int r = 0; r < DYN_PANEL; r++) {
        const float factors[4] = {channel[0][r] * scale[0], channel[1][r] * scale[1],
                                  channel[2][r] * scale[2], channel[3][r] * scale[3]};
        start[r] -= write_quad(factors, interleave, words + r, DYN_PANEL);
    }
}

DYN_INLINE void quantise_queries(const dyn_split_queries *queries, const dyn_key_scales *scales,
                                 const int interleave, dyn_probe *probe) {
    const int words = 4 / interleave;
    const int quads = probe->quads;
    const float gain = probe->gain, mean_gain = probe->mean_gain;
    const float *restrict steps = probe->mean_steps;
    uint32_t *restrict mean = probe->mean;
    for (int first = 0; first < quads; first += DYN_MEAN_QUADS) {
        int32_t mean_start = 0;
        for (int quad = first; quad < dyn_min(first + DYN_MEAN_QUADS, quads); quad++) {
            const float factors[4] = {steps[4 * quad] * mean_gain, steps[4 * quad + 1] * mean_gain,
                                      steps[4 * quad + 2] * mean_gain,
                                      steps[4 * quad + 3] * mean_gain};
            mean_start -= write_quad(factors, interleave, mean + quad * words, 1);
        }
        probe->mean_starts[first / DYN_MEAN_QUADS] = mean_start;
    }
    int32_t start[DYN_PANEL] = {0};
    for (int i = 0; i < probe->chosen_count; i++) {
        int first = 4 * probe->chosen[i];
        quantise_rows(queries->remainder, scales->order + first, scales->step + first, gain,
                      interleave, probe->remainder + i * words * DYN_PANEL, start);
    }
    memcpy(probe->start, start, sizeof start);
}

static bool make_probe(const dyn_split_queries *queries, const dyn_key_scales *scales,
                       float left_out, int interleave, dyn_probe *probe) {
    float squares[DYN_PANEL];
    probe->rows = queries->rows;
    float mean_offset = arrange(queries, scales, probe);
    choose_quads(left_out, probe);
    measure_rows(queries, scales, mean_offset, probe, squares);
    float mean_squares = measure_mean(probe);
    probe->gain = choose_gain(scales, probe, mean_squares, squares);
    if (!(probe->gain > 0))
        return false;
    /* Rounding to a whole number adds a variance of 1/12: to each level of a key, and to each
     * factor of the mean and of the remainder. */
    measure_left_out(queries, scales, probe);
    float of_mean = scales->norm / probe->mean_gain, of_rows = scales->norm / probe->gain;
    float common = mean_squares + of_mean * of_mean +
                   of_rows * of_rows * (float)probe->chosen_count / (float)probe->quads;
    for (int r = 0; r < DYN_PANEL; r++)
        probe->variance[r] += (squares[r] + common) * (1 / 12.0F);
    if (interleave == 4)
        quantise_queries(queries, scales, 4, probe);
    else
        quantise_queries(queries, scales, 2, probe);
    return true;
}

static float handicap(dyn_probe *restrict probe, const float *restrict thresholds) {
    float depths[DYN_PANEL]; /* negated heights, since there is a kernel for the largest */
    float padded[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++)
        padded[r] = INFINITY;
    memcpy(padded, thresholds, sizeof(float) * (size_t)probe->rows);
    for (int r = 0; r < DYN_PANEL; r++) {
        float depth = (dyn_estimate_allowance(probe->variance[r]) + probe->offset[r] - padded[r]) *
                      probe->gain;
        depths[r] =
            isnan(depth) ? INFINITY : depth; /* a row whose threshold is NaN keeps everything */
    }
    float deepest = row_max(depths, DYN_PANEL);
    for (int r = 0; r < DYN_PANEL; r++) {
        float gap = deepest - depths[r];
        probe->start[r] -= (int32_t)(gap < DYN_ESTIMATE_LIMIT ? gap : DYN_ESTIMATE_LIMIT);
    }
    return -deepest;
}
