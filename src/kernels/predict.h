/* Kernels that estimate scores and compare them. */
#pragma once

#include "kernels/shapes.h"

enum {
    /* Low-bit keys are stored as [bundle of DYN_BUNDLE keys][quad of 4 channels][DYN_QUAD_BYTES].
     * Those bytes are [4 / interleave][key][interleave], each a level plus DYN_KEY_OFFSET. */
    DYN_BUNDLE = 32,
    DYN_QUAD_BYTES = 4 * DYN_BUNDLE,
    DYN_KEY_OFFSET = 64,
    DYN_COLUMN_STRIDE =
        DYN_SEGMENT + 16,       /* an odd number of cache lines, to spread over the sets */
    DYN_ESTIMATE_LIMIT = 16383, /* bounds a remainder's sum, so that 16 bits hold a margin */
    /* The mean query is summed over this many quads at a time. Those channels of a key are no
     * longer than DYN_LONGEST_CHUNK, so that a sum fits 16 bits: 250 (127 + 4) < 2^15. */
    DYN_MEAN_QUADS = 16,
    DYN_LONGEST_CHUNK = 250
};

/* One segment's statistics, by place in its channel order. `step` is 0 in the padding. */
typedef struct dyn_key_scales {
    const int32_t *order; /* the channel at each place */
    const float *centre, *step, *variance;
    float norm, top; /* the longest key's length and the highest level */
} dyn_key_scales;

/* One channel of a segment's keys. */
typedef struct dyn_channel {
    float centre, variance;
    float deviation; /* the largest, from the centre */
} dyn_channel;

/* The four channels of a quad. A level is (element - centre) * gain, rounded, and within `top`. */
typedef struct dyn_quad_source {
    const float *columns[4];
    float centres[4], gains[4], top;
} dyn_quad_source;

/* A draw from one segment. */
typedef struct dyn_drawn {
    /* By place: each key's weight times its distance, over the threshold, or up to 7% more; and its
     * inclusion probability, which is that ratio within [1, DYN_CERTAIN] units. */
    float ratios[DYN_SEGMENT];
    int32_t units[DYN_SEGMENT];
    int count;
    uint16_t keys[DYN_SEGMENT + 1]; /* the places of those that stay */
} dyn_drawn;

/* A panel of queries as its mean and each row's remainder, by channel. */
typedef struct dyn_split_queries {
    int rows;
    float *mean, *variance;
    float *remainder; /* [channel][DYN_PANEL] */
} dyn_split_queries;

/* Those queries in integers, for one segment. A row's estimate of a key is
 *     offset[row] + mean . key / mean_gain + remainder[row] . key / gain,
 * with the remainder taken on the chosen quads only. A quad's four int8 factors make one word
 * when interleave is 4; when it is 2 they make two, each holding one pair twice. */
typedef struct dyn_probe {
    int rows, quads, chosen_count;
    int32_t *chosen;
    float *weights;      /* scratch, [quads] and zeros up to a multiple of 16 */
    float *mean_steps;   /* scratch, [quads][4] */
    uint32_t *mean;      /* [quads][words] */
    uint32_t *remainder; /* [chosen_count][words][DYN_PANEL] */
    /* What each sum starts from. These cancel DYN_KEY_OFFSET, and may then take a handicap. */
    int32_t *mean_starts; /* for each DYN_MEAN_QUADS quads */
    int32_t start[DYN_PANEL];
    float mean_gain, gain, offset[DYN_PANEL];
    float variance[DYN_PANEL]; /* the variance of a row's estimates about its true scores */
} dyn_probe;

typedef struct dyn_predict_kernels {
    int interleave; /* channels of one key that lie side by side: 2 or 4 */

    /* Strips. scores[key] = factor * sum over i of elements[i] * strip[places[i] + key]. */
    void (*strip_scores)(const float *elements, const int32_t *places, int count,
                         const float *strip, float factor, float *scores);
    /* The same for several whole queries, which then share each load of the strip. `next` is
     * only prefetched. */
    void (*strip_scores_whole)(const float *queries, int rows, int size, const float *strip,
                               const float *next, float factor, float *scores, int64_t stride);
    /* Optional: the same in integers. A query is its start, then a word of four int8 for each
     * quad. The strip is [quad][DYN_STRIP][4], each byte a level plus DYN_KEY_OFFSET. */
    void (*strip_scores_bytes)(const int32_t *queries, int rows, int quads, const uint8_t *strip,
                               float factor, float *scores, int64_t stride);
    uint64_t (*above)(const float *scores, float threshold);
    /* The `keep` highest of the `candidates`, or all of them; the lower index wins a tie. */
    uint64_t (*top)(const float *scores, uint64_t candidates, int keep);

    /* Raises each margin to (score - threshold) * factor, for a positive factor. NaN counts as
     * infinity, and a score of minus infinity raises nothing. */
    void (*raise_margins)(const float *scores, int count, float threshold, float factor,
                          float *margins);
    /* Draws systematically from a segment's `candidates`, whose ratios are exp(margin +
     * log_distance), with NaN as infinity. In each strip it adds up their probabilities from a
     * fresh uniform variate, and keeps a key each time that the sum passes a whole number. */
    void (*draw)(const float *margins, const float *log_distances, const uint64_t *candidates,
                 uint32_t seed, dyn_drawn *drawn);

    /* Appends first_key + j for each set bit j of a strip. It may write as far as DYN_STRIP
     * entries, and returns how many count. */
    int (*list_bits)(uint64_t bits, int32_t first_key, int32_t *keys);

    /* Packing a segment from columns[channel][DYN_COLUMN_STRIDE]. The first gives the biased
     * exponent of each key's largest element. */
    void (*find_exponents)(const float *columns, int size, int32_t *exponents);
    /* Of `count` keys. All the others must equal `origin`. */
    dyn_channel (*measure_channel)(const float *column, float origin, int count);
    /* Each key's squared distance from the centre, in the channels' standard deviations. */
    void (*find_distances)(const float *columns, int size, const dyn_channel *channels,
                           float *distances);
    /* Writes a quad of every bundle, and adds each key's squared levels to `squares`. */
    void (*write_levels)(const dyn_quad_source *source, int interleave, int64_t bundle_bytes,
                         uint8_t *levels, float *squares);

    /* The centred estimate. This scales [count][size] rows, and leaves them less their mean. */
    void (*centre_rows)(float *rows, int count, int size, float scale, float *mean,
                        float *variance);
    /* Quads are left out while the variance they add stays below `left_out`, times a quarter of all
     * the quads' but from 0.5 to 1. Returns false if the queries are too large or not finite. */
    bool (*make_probe)(const dyn_split_queries *queries, const dyn_key_scales *scales,
                       float left_out, int interleave, dyn_probe *probe);
    /* Takes from each row's start how far its threshold, less its allowance, lies above the lowest
     * such, and returns that lowest, all in the sums' units. Rounding and the limit favour keeping.
     */
    float (*handicap)(dyn_probe *probe, const float *thresholds);
    /* Each adds to `results`, for every key of `bundles` bundles: the mean's sum times gain /
     * mean_gain; and the largest of the rows' sums. Sums include their starts. The first reads the
     * levels in order, and so brings them near for the second. */
    void (*mean_estimates)(const dyn_probe *probe, const uint8_t *keys, int bundles,
                           float *results);
    void (*best_estimates)(const dyn_probe *probe, const uint8_t *keys, int bundles,
                           float *results);
} dyn_predict_kernels;
