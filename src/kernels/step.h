/* Kernels of a decoding step. docs/decoding.md says how they fit together. */
#pragma once

#include "kernels/shapes.h"

enum {
    /* Fitted: stored rows in one call of `scores` or `values`. Two blocks must fit in the nearest
     * cache, even where their stride crowds them into a few of its sets. */
    DYN_STEP_BLOCK = 16,
    DYN_STEP_LANES = 16, /* sizes and counts are padded to this, the widest vector's floats */
    /* A key's code is 4 bits a channel. A cache line holds 8 channels of 16 keys: see
     * dyn_code_index(). */
    DYN_CODE_KEYS = 16,
    DYN_CODE_CHANNELS = 8,
    /* Derived: a 16-bit sum holds 32 products of a code and a query of up to this magnitude. */
    DYN_QUERY_LIMIT = 63,
    /* Fitted: the most rows that share a sample. More would keep so many keys, for one row or
     * another, that their products would cost more than sharing their loads saves. */
    DYN_GROUP_ROWS = 16,
    DYN_QUERY_ROWS = 4, /* the most that `code_products` takes */
    /* A row's estimated weights for a segment are bf16 numbers. Word i has key i's in its low half,
     * and key (i + DYN_WEIGHT_WORDS)'s in its high half. */
    DYN_WEIGHT_WORDS = DYN_SEGMENT / 2
};

/* Where the four bytes lie that hold a key's channels from 8 * octet on. The low halves of the
 * bytes have the first four of those. */
static inline int64_t dyn_code_index(int octets, int key, int octet) {
    return ((int64_t)(key / DYN_CODE_KEYS * octets + octet) * DYN_CODE_KEYS + key % DYN_CODE_KEYS) *
           4;
}

/* Keys or values where they are stored. For `scores`, `rows` has one valid entry more. */
typedef struct dyn_row_list {
    const char **rows;
    int count;
    int dtype, size;
    int bytes; /* of each row, or 0 if its numbers are not adjacent, or it need not be prefetched */
} dyn_row_list;

/* One query, rounded for one segment. A key whose code has the scale s, and the product x with the
 * rounded query, scores about offset + s (gain x - bias), with an error of variance s^2 variance.
 */
typedef struct dyn_rounded_query {
    float offset, gain, bias, variance;
} dyn_rounded_query;

/* One row's weights for one segment are relative to exp(top). `top` is minus infinity if the row
 * sees no key there, and NaN if a score is NaN or plus infinity. */
typedef struct dyn_weight_summary {
    float top, largest, total;
} dyn_weight_summary;

/* Sums over the kept keys of one row, where u is a key's weight divided by its inclusion
 * probability p, and d is its value's distance from its centre. */
typedef struct dyn_sample_sums {
    float weight;    /* u */
    float dropped;   /* u (1 - p), which estimates the weight of the keys that were left out */
    float squares;   /* u^2 (1 - p) */
    float distances; /* u^2 (1 - p) d^2 */
} dyn_sample_sums;

/* Every `size` is a multiple of DYN_STEP_LANES. */
typedef struct dyn_step_kernels {
    /* ---- Exact attention. Each of the first two prefetches `ahead` as it goes. ---- */

    /* scores[r * stride + j] = queries[r] . keys[j]. With an odd count, it writes one score more.
     * A score's bits depend on nothing but its own query and key. */
    void (*scores)(const float *queries, int rows, const dyn_row_list *keys,
                   const dyn_row_list *ahead, float *scores, int64_t stride);
    /* outputs[r] += the sum of weights[r * stride + j] * values[j] */
    void (*values)(const float *weights, int64_t stride, int rows, const dyn_row_list *values,
                   const dyn_row_list *ahead, float *outputs);
    /* Turns scores into exp(score - reference) / p, given each 1 / p, 1 - p and d^2. */
    dyn_sample_sums (*weigh)(float *scores, int size, float reference, const float *inverses,
                             const float *complements, const float *distances);

    /* ---- Packing ---- */

    /* Adds a hash of each row's bytes to its entry of `hashes`, and prefetches `ahead`. A change
     * to a row escapes it about once in 2^32 times. */
    void (*hash)(const dyn_row_list *list, const dyn_row_list *ahead, uint32_t seed,
                 uint32_t *hashes);
    float (*squared_distance)(const float *a, const float *b, int size);
    /* sums += row - origin, and squares += (row - origin)^2 */
    void (*add_moments)(const float *row, const float *origin, int size, float *sums,
                        float *squares);
    /* Writes the code of (row - mean) * inverse_deviations, which is about scale * (code - 7.5).
     * `codes` points at the key's first bytes. Returns the scale, which is a bf16 number. */
    float (*encode_key)(float *row, const float *mean, const float *inverse_deviations, int size,
                        uint8_t *codes);

    /* ---- Estimating. Arrays by key have DYN_SEGMENT entries. ---- */

    dyn_rounded_query (*round_query)(const float *query, const float *mean, const float *deviations,
                                     int size, int8_t *rounded);
    /* products[r][key] = rounded[r] . codes[key]. For each cache line of codes that it reads,
     * it prefetches `rate` bytes, of at most 64, from `ahead` on. */
    void (*code_products)(const int8_t *rounded, int rows, int size, const uint8_t *codes,
                          uintptr_t ahead, int rate, int32_t *products);
    /* Widens the keys' bf16 scales. From each bf16 ratio r, gives what must be added to the bits of
     * a bf16 weight to multiply it by about sqrt(max(r, 1)). */
    void (*unpack_keys)(const uint16_t *packed_scales, const uint16_t *ratios, float *scales,
                        uint32_t *boosts);
    /* Each key's estimate, raised by s * min(s * slope, limit) to allow for its error. */
    void (*estimate)(const int32_t *products, const float *scales, const dyn_rounded_query *query,
                     float slope, float limit, float *scores);
    /* Each weight is exp(score - top) with its boost, at most 7% too high, and at least 2^-60. */
    dyn_weight_summary (*encode_weights)(const float *scores, const uint32_t *boosts,
                                         uint32_t *weights);

    /* ---- Sampling ---- */

    /* Sets a bit for each weight above `level`, clears the others, and returns their total. */
    float (*split_weights)(const uint32_t *weights, float level, uint64_t *heavy);
    /* For each row, the sum over the keys of x^2 (1 / p - 1). Here x is the row's weight times its
     * factor for the segment, and p is the highest x of any row, or 1 if that is less. Weights and
     * factors are [segment][row]. It reads one cache line in `every`, which divides 16. */
    void (*variances)(const uint32_t *weights, const float *factors, int rows, int segments,
                      int every, float *sums);
    /* The highest of each key's weights[r] * factors[r], rounded up to a probability from 1 to
     * DYN_CERTAIN. The rows' weights are adjacent. */
    void (*probabilities)(const uint32_t *weights, const float *factors, int rows,
                          int32_t *probabilities);
    /* Systematic sampling: sets each key's bit with its probability, and returns how many it would
     * set on average. Keys whose indices are equal modulo DYN_STEP_LANES form a stratum, whose
     * probabilities are summed from a uniform variate. A key is drawn when the sum passes a whole
     * number. The order is shuffled, so that no period in the input can match the sample's. */
    int (*draw)(const int32_t *probabilities, uint32_t seed, uint64_t *drawn);
} dyn_step_kernels;
