/* Quantising a panel of queries for one segment of low-bit keys. Plain loops over the lanes, with
 * no fused or reordered arithmetic, so that every instruction set gets the same integers. */
#ifndef DYN_VECTOR_PROBE_H
#define DYN_VECTOR_PROBE_H

#include "kernels/vector/exp.h"

static void choose_quads(const dyn_split_queries *queries, const dyn_key_scales *scales,
                         float tolerance, dyn_probe *probe) {
    float *weights = probe->weights;
    for (int quad = 0; quad < probe->quads; quad++) {
        float weight = 0;
        for (int place = 4 * quad; place < 4 * quad + 4; place++)
            weight += queries->variance[scales->order[place]] * scales->variance[place];
        weights[quad] = weight;
    }
    int count = 0;
    for (int first = 0; first < probe->quads; first += 16) { /* weights are padded to 16 */
        float lighter[16] = {0};
        for (int other = 0; other < probe->quads; other++)
            for (int i = 0; i < 16; i++)
                lighter[i] += weights[other] > weights[first + i] ? 0 : weights[other];
        for (int i = 0; i < 16 && first + i < probe->quads; i++) {
            probe->chosen[count] = first + i;
            count += !(lighter[i] <= tolerance);
        }
    }
    probe->chosen_count = count;
}

/* The largest unit at which every factor fits int8 and, by Cauchy-Schwarz, no sum can pass
 * DYN_ESTIMATE_LIMIT. Also gives each row's exact product with the centre. */
static float choose_unit(const dyn_split_queries *queries, const dyn_key_scales *scales,
                         dyn_probe *probe) {
    float offset[DYN_PANEL] = {0};
    float mean_offset = 0;
    float mean_square = 0;
    float peak = 0;
    for (int place = 0; place < 4 * probe->quads; place++) {
        int channel = scales->order[place];
        float centre = scales->centre[place];
        float mean = fabsf(queries->mean[channel] * scales->step[place]);
        mean_offset += queries->mean[channel] * centre;
        mean_square += mean * mean;
        peak = mean > peak ? mean : peak;
        for (int r = 0; r < DYN_PANEL; r++)
            offset[r] += queries->remainder[channel * DYN_PANEL + r] * centre;
    }
    float squares[DYN_PANEL] = {0};
    for (int i = 0; i < 4 * probe->chosen_count; i++) {
        int place = 4 * probe->chosen[i / 4] + i % 4;
        const float *remainder = queries->remainder + scales->order[place] * DYN_PANEL;
        for (int r = 0; r < DYN_PANEL; r++) {
            float x = remainder[r] * scales->step[place];
            squares[r] += x * x;
        }
    }
    float longest = 0;
    int finite = 1;
    for (int r = 0; r < DYN_PANEL; r++) {
        probe->offset[r] = offset[r] + mean_offset;
        finite &= fabsf(probe->offset[r]) + squares[r] + mean_square < 1e30F;
        longest = squares[r] > longest ? squares[r] : longest;
    }
    if (!finite)
        return 0;
    longest = sqrtf(longest);
    /* Rounding lengthens each vector by at most half a level a channel, and at most doubles it. */
    float slack = scales->norm * sqrtf(4.0F * (float)probe->quads);
    float room = (DYN_ESTIMATE_LIMIT - 64) - (slack < 8160 ? slack : 8160);
    float by_sum = room / (scales->norm * (longest + sqrtf(mean_square)) + 1e-6F);
    float by_factor = 127 / ((longest > peak ? longest : peak) + 1e-6F);
    return by_sum < by_factor ? by_sum : by_factor;
}

DYN_INLINE int32_t nearest_level(float x) {
    return (int32_t)(dyn_bits_of_float(x + 0x1.8p23F) - dyn_bits_of_float(0x1.8p23F));
}

DYN_INLINE uint32_t byte_pair(int32_t low, int32_t high) {
    return ((uint32_t)low & 0xFF) | ((uint32_t)high & 0xFF) << 8;
}

/* One quad of `lanes` rows, whose channels lie `lanes` apart in `source`. */
DYN_INLINE void quantise_quad(const float *restrict source, const int lanes,
                              const dyn_key_scales *scales, int quad, float unit,
                              const int interleave, uint32_t *restrict words,
                              int32_t *restrict start) {
    const float *channel[4];
    float factor[4];
    DYN_UNROLL for (int i = 0; i < 4; i++) {
        channel[i] = source + scales->order[4 * quad + i] * lanes;
        factor[i] = scales->step[4 * quad + i] * unit;
    }
    for (int r = 0; r < lanes; r++) {
        int32_t a = nearest_level(channel[0][r] * factor[0]);
        int32_t b = nearest_level(channel[1][r] * factor[1]);
        int32_t c = nearest_level(channel[2][r] * factor[2]);
        int32_t d = nearest_level(channel[3][r] * factor[3]);
        start[r] -= (a + b + c + d) * DYN_KEY_OFFSET;
        uint32_t first = byte_pair(a, b);
        uint32_t second = byte_pair(c, d);
        if (interleave == 4) {
            words[r] = first | second << 16;
        } else {
            words[r] = first | first << 16;
            words[lanes + r] = second | second << 16;
        }
    }
}

DYN_INLINE void quantise_queries(const dyn_split_queries *queries, const dyn_key_scales *scales,
                                 const int interleave, dyn_probe *probe) {
    const int words = 4 / interleave;
    probe->mean_start = 0;
    memset(probe->start, 0, sizeof probe->start);
    for (int quad = 0; quad < probe->quads; quad++)
        quantise_quad(queries->mean, 1, scales, quad, probe->unit, interleave,
                      probe->mean + quad * words, &probe->mean_start);
    for (int i = 0; i < probe->chosen_count; i++)
        quantise_quad(queries->remainder, DYN_PANEL, scales, probe->chosen[i], probe->unit,
                      interleave, probe->remainder + i * words * DYN_PANEL, probe->start);
}

static bool make_probe(const dyn_split_queries *queries, const dyn_key_scales *scales,
                       float tolerance, int interleave, dyn_probe *probe) {
    probe->rows = queries->rows;
    choose_quads(queries, scales, tolerance, probe);
    probe->unit = choose_unit(queries, scales, probe);
    if (!(probe->unit > 0))
        return false;
    if (interleave == 4)
        quantise_queries(queries, scales, 4, probe);
    else
        quantise_queries(queries, scales, 2, probe);
    return true;
}

#endif
