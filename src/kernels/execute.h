/* Kernels of exact attention. */
#pragma once

#include "kernels/shapes.h"

/* Running sums by row, with weights that count from exp(maxima[row]). A kept key of weight w and
 * inclusion probability p counts W = w / p. */
typedef struct dyn_row_sums {
    float *maxima; /* start at -FLT_MAX */
    float *sums;   /* of W: the denominator */
    /* For a sample: of W - w, which estimates the weight left out; and of W^2 times each of
     * dyn_key_factors' variances. */
    float *dropped, *key_variances, *row_variances;
} dyn_row_sums;

static inline dyn_row_sums dyn_row_sums_from(const dyn_row_sums *s, int row) {
    return (dyn_row_sums){s->maxima + row, s->sums + row, s->dropped + row, s->key_variances + row,
                          s->row_variances + row};
}

/* By key of a sampled block. Its variance is W^2 (key_variance + row_variance * the row's own
 * squared distance). */
typedef struct dyn_key_factors {
    float inverse_probabilities[DYN_BLOCK], key_variances[DYN_BLOCK], row_variances[DYN_BLOCK];
    float value_steps[DYN_BLOCK]; /* for a block in bytes */
} dyn_key_factors;

/* By row of a panel: the factor by which its earlier output shrinks, and the block's sum of W. */
typedef struct dyn_block_sums {
    float shrink[DYN_PANEL], sums[DYN_PANEL];
} dyn_block_sums;

typedef struct dyn_execute_kernels {
    void (*scale)(float *numbers, int64_t count, float factor);
    void (*softcap)(float *scores, int64_t count, float cap);

    /* Panels. Lanes from `rows` on may or may not be computed. `values` is only prefetched. */
    void (*panel_scores)(const float *queries, int rows, int size, const float *const *keys,
                         const float *const *values, int count, float *scores);
    /* Hides a key's score from every lane whose bit in `shown` is clear. */
    void (*panel_hide)(float *scores, uint32_t shown);
    /* Turns scores into weights, updates each row's maximum and sum, and gives the factor by which
     * its earlier output shrinks. Maxima start at -FLT_MAX. */
    void (*panel_softmax)(float *scores, int rows, int count, float *maxima, float *sums,
                          float *shrink);
    /* The same for a sample, in every lane. It leaves W, and updates all the sums. For a block
     * `in_bytes`, the exponential is within 1.1%, and W is left times the value's step. */
    void (*weigh_sample)(float *scores, int count, const dyn_key_factors *factors, bool in_bytes,
                         const dyn_row_sums *rows, dyn_block_sums *block);
    /* For each lane's o = outputs / sums, or 0 with no sum: |o|^2 and |o - centre|^2. */
    void (*measure_outputs)(const float *outputs, int size, const float *sums, const float *centre,
                            float *squares, float *offset_squares);
    void (*panel_values)(const float *weights, int rows, int size, const float *const *values,
                         int count, const float *shrink, float *outputs);

    /* The backward pass. sums[key] gains weights[key][r] * by_row[r] for each row r. No two
     * keys share their sums, and the pointers need no slack. */
    void (*panel_scatter)(const float *weights, int rows, int size, const float *by_row,
                          float *const *sums, int count);
    /* On [key][lanes], for 1 lane or DYN_PANEL. Each lane's reciprocal turns its weights into
     * probabilities, and is replaced by their sum. Their slopes become those of the scores. */
    void (*softmax_slopes)(float *weights, float *slopes, int count, int lanes, float *reciprocals);

    /* Optional. A word holds two bf16 numbers, the first in its low half.
     * product[i][lane] = sum over p of left[i][p] . right[p][lane], where `count`, the number of
     * i, and `pairs` are multiples of 16. With `adds`, the product gains that instead. */
    void (*bf16_product)(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, bool adds, float *product);

    /* Single rows. */
    void (*row_scores)(const float *query, int size, const float *const *keys, int count,
                       float *scores);
    float (*row_max)(const float *scores, int64_t count); /* at least -FLT_MAX */
    /* weights = exp(scores - reference), in place or not, and returns their sum. */
    float (*row_exp)(const float *scores, int64_t count, float reference, float *weights);
    float (*row_sum)(const float *weights, int64_t count);
    void (*row_values)(const float *weights, int size, const float *const *values, int count,
                       float shrink, float *output);
} dyn_execute_kernels;
