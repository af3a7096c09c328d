/* Kernels of exact attention. */
#pragma once

#include "kernels/shapes.h"

/* Sums over a row's keys, where w is a key's weight and m the number of keys that it stands for.
 * They estimate, without bias, what they are named for. */
enum {
    DYN_DROPPED,  /* w (m - 1): the weight of the keys left out */
    DYN_SQUARES,  /* w w m: the squared weights of all keys */
    DYN_VARIANCE, /* w w m (m - 1): the variance that sampling adds */
    DYN_MOMENTS
};

/* A panel in 16-bit integers. A score's error is about DYN_SHORT_ERROR times the product of its
 * query's and its key's lengths. */
#define DYN_SHORT_ERROR 1.4e-5F
enum { DYN_WIDEST_SHORTS = 256 };
typedef struct dyn_shorts {
    int head_size, value_size; /* multiples of 16, up to DYN_WIDEST_SHORTS */
    float largest_product;
    uint32_t *queries; /* [half of head_size, rounded up to 16][DYN_PANEL] */
    uint32_t *values;  /* [DYN_BLOCK / 2][value_size] */
    float longest_query, query_steps[DYN_PANEL], value_gains[DYN_BLOCK + DYN_BLOCK_SLACK];
} dyn_shorts;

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
    /* Multiplies each key's weights, and gives the moments as [moment][lane]. */
    void (*panel_multiply)(float *weights, int count, const float *multipliers,
                           float moments[DYN_MOMENTS * DYN_PANEL]);
    void (*panel_values)(const float *weights, int rows, int size, const float *const *values,
                         int count, const float *shrink, float *outputs);

    /* Optional, as a set: a panel's products in 16-bit integers. The first rounds its queries,
     * times `scale`. The second takes rows of f32, f16 or bf16, and rounds the values too, for the
     * third. Those two return false, with `weights` and `outputs` unchanged, if a row is zero,
     * extreme or too long for `largest_product`. `weights` needs room for one more key. */
    void (*short_queries)(const float *queries, float scale, dyn_shorts *shorts);
    bool (*short_scores)(dyn_shorts *shorts, int dtype, const char *const *keys,
                         const char *const *values, int count, float *scores);
    bool (*short_values)(const dyn_shorts *shorts, float *weights, int count, const float *shrink,
                         float *outputs);

    /* The backward pass. sums[key] gains weights[key][r] * by_row[r] for each row r. No two
     * keys share their sums, and the pointers need no slack. */
    void (*panel_scatter)(const float *weights, int rows, int size, const float *by_row,
                          float *const *sums, int count);
    /* On [key][lanes], for 1 lane or DYN_PANEL. Each lane's share turns its weights into
     * probabilities, and is replaced by their sum. Their slopes become those of the scores. */
    void (*softmax_slopes)(float *weights, float *slopes, int count, int lanes, float *shares);

    /* Optional. A word holds two bf16 numbers, the first in its low half.
     * product[i][lane] = sum over p of left[i][p] . right[p][lane], where `count`, the number of
     * i, and `pairs` are multiples of 16. With `adds`, the product gains that instead. */
    void (*pair_product)(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, bool adds, float *product);

    /* Single rows. */
    void (*row_scores)(const float *query, int size, const float *const *keys, int count,
                       float *scores);
    float (*row_max)(const float *scores, int64_t count); /* at least -FLT_MAX */
    /* weights = exp(scores - reference), in place or not, and returns their sum. */
    float (*row_exp)(const float *scores, int64_t count, float reference, float *weights);
    float (*row_sum)(const float *weights, int64_t count);
    void (*row_multiply)(float *weights, int count, const float *multipliers,
                         float moments[DYN_MOMENTS]);
    void (*row_values)(const float *weights, int size, const float *const *values, int count,
                       float shrink, float *output);
} dyn_execute_kernels;
