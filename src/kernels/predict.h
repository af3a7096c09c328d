/* Kernels that estimate scores and compare them. */
#pragma once

#include "kernels/shapes.h"

#include <math.h>

enum {
    /* Low-bit keys are stored as [bundle of DYN_BUNDLE keys][quad of 4 channels][DYN_QUAD_BYTES].
     * Those bytes are [4 / interleave][key][interleave], each a level plus DYN_KEY_OFFSET. */
    DYN_BUNDLE = 32,
    DYN_QUAD_BYTES = 4 * DYN_BUNDLE,
    DYN_KEY_OFFSET = 64,
    DYN_ESTIMATE_LIMIT = 16383 /* bounds an integer estimate, so that 16 bits hold a margin */
};

/* One segment's statistics, by place in its channel order. `step` is 0 in the padding. */
typedef struct dyn_key_scales {
    const int32_t *order; /* the channel at each place */
    const float *centre, *step, *variance;
    float norm; /* of the longest key, in levels */
} dyn_key_scales;

/* A panel of queries as its mean and each row's remainder, by channel. */
typedef struct dyn_split_queries {
    int rows;
    float *mean, *variance;
    float *remainder; /* [channel][DYN_PANEL] */
} dyn_split_queries;

/* Those queries in integers, for one segment. A row's estimate of a key is
 *     offset[row] + (mean . key + remainder[row] . key) / gain,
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
    int32_t mean_start, start[DYN_PANEL];
    float gain, offset[DYN_PANEL];
    float doubt[DYN_PANEL]; /* the variance of a row's estimates about its true scores */
} dyn_probe;

/* Kernels pass over a bundle many times, so the processor's own prefetcher would not run far enough
 * ahead. These bytes may lie past the keys, where no pointer can. */
static inline void dyn_prefetch_levels(const uint8_t *keys, int64_t first, int64_t bytes) {
    dyn_prefetch((uintptr_t)keys + (uintptr_t)first, bytes);
}

/* The same quad, this many bundles on. */
static inline void dyn_prefetch_quad(const dyn_probe *probe, const uint8_t *quad, int bundles) {
    dyn_prefetch_levels(quad, (int64_t)bundles * probe->quads * DYN_QUAD_BYTES, DYN_QUAD_BYTES);
}

/* While a patch of `rows` rows from `row` on meets `count` keys, it fetches its share of the next
 * as many. */
static inline void dyn_prefetch_next_keys(const dyn_probe *probe, const uint8_t *keys, int count,
                                          int row, int rows) {
    int64_t bytes = (int64_t)probe->quads * 4 * count;
    int64_t share = (bytes / (DYN_PANEL / rows) + 63) / 64 * 64;
    dyn_prefetch_levels(keys, bytes + row / rows * share, share);
}

/* How far to lower the bar of a row whose estimates have more than the usual variance. A normal
 * error of variance v multiplies the variance of a sample by exp(1.5 v), and hardly ever passes 4.5
 * standard deviations. */
static inline float dyn_allowance(float doubt, float usual) {
    float by_variance = 1.5F * (doubt - usual);
    float by_deviation = 4.5F * sqrtf(doubt);
    return by_variance < 0 ? 0 : by_variance < by_deviation ? by_variance : by_deviation;
}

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
    uint64_t (*above)(const float *scores, float bar);
    /* The `keep` highest of the `candidates`, or all of them; the lower index wins a tie. */
    uint64_t (*top)(const float *scores, uint64_t candidates, int keep);

    /* Raises each margin to (score - bar) * factor, for a positive factor. NaN counts as infinity,
     * and a score of minus infinity raises nothing. */
    void (*raise_margins)(const float *scores, int count, float bar, float factor, float *margins);
    /* Keeps each key of a strip with a chance of one in its multiplier, which is 1 for a margin of
     * 0 or more, and else exp(-margin) or up to 7% more, as far as exp(20). Key j's luck depends on
     * seed + j alone. `spread` gains about the sum of c (1 - c) over the chances c. */
    uint64_t (*draw)(const float *margins, uint32_t seed, float *multipliers, float *spread);

    /* Appends first_key + j, and multipliers[j] or else 1, for each set bit j of a strip. It may
     * read and write as far as DYN_STRIP entries, and returns how many count. */
    int (*list_kept)(uint64_t bits, int32_t first_key, const float *multipliers, int32_t *keys,
                     float *kept_multipliers);

    /* A segment's scores as depths: eighths of an octave of weight below the top, up to 255. A
     * depth takes 2^20 from the bits of a float. `sound` spoils the scores, sums the weights that
     * the depths give and their squares, and returns the top: at least -FLT_MAX, and NaN if a score
     * is NaN or infinity. */
    float (*sound)(float *scores, uint8_t *depths, float sums[2]);
    /* A key's chance is `top_chance` at its depth, and at most 1. This sums c (1 - c) over them. */
    float (*depth_spread)(const uint8_t *depths, float top_chance);
    void (*lucks)(uint32_t seed, float *numbers); /* dyn_luck(seed + j), for a segment */
    /* Clears the bits of `keys` whose chance is not above their luck. Gives the others their
     * multipliers, and returns how many they are. */
    int (*depth_draw)(const uint8_t *depths, float top_chance, const float *lucks, uint64_t *keys,
                      float *multipliers);

    /* The centred estimate. This scales [count][size] rows, and leaves them less their mean. */
    void (*centre_rows)(float *rows, int count, int size, float scale, float *mean,
                        float *variance);
    /* Quads are left out while the variance they add stays below `left_out`, times a quarter of all
     * the quads' but from 0.5 to 1. Returns false if the queries are too large or not finite. */
    bool (*make_probe)(const dyn_split_queries *queries, const dyn_key_scales *scales,
                       float left_out, int interleave, dyn_probe *probe);
    /* Takes from each row's start how far its bar, less its allowance, lies above the lowest such,
     * and returns that lowest, all in the sums' units. Rounding and the limit favour keeping. */
    float (*handicap)(dyn_probe *probe, const float *bars, float usual_doubt);
    /* For each key of `bundles` bundles, the largest of the rows' integer sums, starts included. */
    void (*best_estimates)(const dyn_probe *probe, const uint8_t *keys, int bundles, float *best);
    /* The estimates of a whole segment, as [row][DYN_SEGMENT], for a probe of at most DYN_FEW_ROWS
     * rows whose mean is zero. It may write any of DYN_FEW_ROWS rows, and reads only the chosen
     * quads. */
    void (*row_estimates)(const dyn_probe *probe, const uint8_t *keys, float *scores);
} dyn_predict_kernels;
