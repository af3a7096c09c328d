/* The host's part of DynaX's arithmetic: it rounds each head's Q, K and V to 16-bit words, and
 * works out the scales that the chip needs to read them. The driver and the simulator share this
 * file, so that they give the chip the same bits. */
#ifndef DYNAX_SCALES_H
#define DYNAX_SCALES_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    DYNAX_FULL_SCALE = 2047 * 16, /* the largest word that rounds to 12 bits */
    DYNAX_FACTOR_FRACTION = 24,   /* bits of query_factor */
    DYNAX_SHARE_FRACTION = 24,    /* bits of a threshold's share */
    DYNAX_OCTAVE = 128,           /* the chip counts a score in 128ths of a factor of 2 */
    DYNAX_MAX_OCTAVES = 2000      /* and holds 2,048 octaves, less a margin for rounding */
};

typedef struct dynax_scales {
    uint32_t query_factor;    /* a query's word narrows to word * factor / 2^24 */
    uint16_t estimate_factor; /* an estimate is dot * factor >> shift */
    uint8_t estimate_shift;
    uint8_t score_shift; /* a score is dot >> shift */
    double query_step;   /* what one unit of a query's word is worth */
} dynax_scales;

/* The largest magnitude, 1 when all are zero, or NaN when any is not finite. */
static inline double dynax_peak(const float *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) {
            return NAN;
        }
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    }
    return largest > 0 ? largest : 1;
}

/* The largest key becomes the largest narrow one, shifted left, so that a shift narrows a key. */
static inline double dynax_key_step(double key_peak, int predict_bits) {
    return key_peak / (((1 << (predict_bits - 1)) - 1) << (16 - predict_bits));
}

static inline double dynax_value_step(double value_peak) {
    return value_peak / DYNAX_FULL_SCALE;
}

static inline int16_t dynax_word(float value, double step) {
    return (int16_t)lrint(value / step);
}

/* X:M's threshold on a group's weight, as a share of the row's sum. A weight is that share times
 * keys / m, and one short group counts as whole. */
static inline uint32_t dynax_share(double threshold, int64_t m, int64_t keys) {
    const double share = threshold * (double)m / (double)(keys > m ? keys : m);
    return (uint32_t)lrint(
        fmin(ldexp(share, DYNAX_SHARE_FRACTION), (2 << DYNAX_SHARE_FRACTION) - 1));
}

static inline double dynax_dot(const float *a, const float *b, int64_t size) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

/* Whether every |q . k| is within `limit`. The rows' lengths nearly always settle that. */
static inline bool dynax_scores_within(const float *q, int64_t rows, const float *k, int64_t keys,
                                       int64_t size, double limit) {
    double longest_key = 0; /* squared */
    for (const float *key = k; key < k + keys * size; key += size) {
        longest_key = fmax(longest_key, dynax_dot(key, key, size));
    }
    for (const float *query = q; query < q + rows * size; query += size) {
        const bool in_doubt = dynax_dot(query, query, size) * longest_key > limit * limit;
        for (const float *key = k; in_doubt && key < k + keys * size; key += size) {
            if (fabs(dynax_dot(query, key, size)) > limit) {
                return false;
            }
        }
    }
    return true;
}

/* The scales of one head whose q and k are finite. False if the chip cannot hold its scores. */
static inline bool dynax_fit_scales(const float *q, int64_t rows, const float *k, int64_t keys,
                                    int64_t size, double scale, int predict_bits,
                                    dynax_scales *scales) {
    const double levels = (1 << (predict_bits - 1)) - 1, units = scale / log(2) * DYNAX_OCTAVE;
    const double q_peak = dynax_peak(q, rows * size), k_peak = dynax_peak(k, keys * size);
    const double estimate_unit = q_peak * k_peak * units / (levels * levels);
    /* What one unit of a dot product of 12-bit elements would be worth, were q at full scale. */
    const double score_unit =
        16 * q_peak / DYNAX_FULL_SCALE * 16 * dynax_key_step(k_peak, predict_bits) * units;
    if (!(estimate_unit < 65535 && score_unit < 1 && score_unit > 1e-200) ||
        !dynax_scores_within(q, rows, k, keys, size, DYNAX_MAX_OCTAVES * log(2) / scale)) {
        return false;
    }
    /* Queries give up as much as one bit, so that a shift alone scales a score. */
    int exponent;
    const double q_full = DYNAX_FULL_SCALE * frexp(score_unit, &exponent);
    scales->score_shift = (uint8_t)(exponent < -31 ? 31 : -exponent);
    scales->query_step = q_peak / q_full;
    scales->query_factor = (uint32_t)lrint(ldexp(levels / q_full, DYNAX_FACTOR_FRACTION));
    scales->estimate_factor = (uint16_t)ldexp(frexp(estimate_unit, &exponent), 16);
    scales->estimate_shift = (uint8_t)(exponent < -47 ? 63 : 16 - exponent);
    return true;
}

#endif
