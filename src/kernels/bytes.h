/* Kernels that run a block of light keys in 8-bit integers.
 *
 * AVX2 sums byte products in 16-bit lanes, two for each row. One lane takes the first two bytes of
 * every quad, and the other lane the last two. The limits here keep each of those half sums within
 * 16 bits, and every instruction set obeys them, so all of them round alike. */
#pragma once

#include "kernels/shapes.h"

enum {
    /* Rows of bytes are padded to whole vectors with zero levels. */
    DYN_BYTE_PADDING = 32,
    /* A key's or value's element is rounded to a whole number of steps, its level. A key's byte is
     * the level plus DYN_BYTE_OFFSET, because x86 multiplies an unsigned byte by a signed one. */
    DYN_TOP_LEVEL = 63,
    DYN_BYTE_OFFSET = 64,
    DYN_TOP_QUERY_LEVEL = 127,
    DYN_TOP_WEIGHT_LEVEL = 127,
    /* Scores are summed over this many channels at a time. By Cauchy-Schwarz, a half sum is at
     * most the product of two lengths in levels, of which rounding adds up to sqrt(32) / 2 to each:
     * (160 + 3) (198 + 3) < 2^15. */
    DYN_CHUNK_CHANNELS = 64,
    DYN_LONGEST_KEY = 160,
    DYN_LONGEST_QUERY_HALF = 198,
    /* The levels of a half of a block's weights sum to at most this, and dithering adds under one
     * to each: (472 + DYN_BLOCK / 2) DYN_TOP_LEVEL < 2^15. */
    DYN_WEIGHT_CAPACITY = 472
};

/* Steps and squared lengths stay between these, so that their products are normal floats. */
#define DYN_LEAST_STEP 1e-15F
#define DYN_LARGEST_SQUARES 1e24F

/* Adding this leaves the nearest integer in a float's low bits. */
#define DYN_ROUNDER 0x1.8p23F

/* What rounding must know of a row, less its centre. */
typedef struct dyn_row_size {
    float largest;       /* element, by magnitude */
    float squares;       /* of all elements, which is not finite if one of them is not */
    float chunk_squares; /* the largest such sum over one chunk */
} dyn_row_size;

/* A panel of queries. A score is offsets[row] + steps[row] * key's step * the levels' product. */
typedef struct dyn_byte_queries {
    int quads;
    uint32_t *words;  /* [quads][DYN_PANEL], of four signed levels */
    uint32_t *starts; /* [chunk][DYN_PANEL]: what cancels DYN_BYTE_OFFSET, as the set sums it */
    float steps[DYN_PANEL], offsets[DYN_PANEL];
} dyn_byte_queries;

/* A block's weights, each times its value's step, as steps[row] times a level. */
typedef struct dyn_byte_weights {
    uint32_t words[DYN_BLOCK / 4][DYN_PANEL]; /* of four keys */
    float steps[DYN_PANEL];
    float sums[DYN_PANEL]; /* of the weights themselves, which multiply the values' centre */
} dyn_byte_weights;

typedef struct dyn_byte_kernels {
    void (*measure_rows)(const float *const *rows, int count, int size, const float *centre,
                         dyn_row_size *sizes);
    /* levels[j * stride + c] = offset + (rows[j][c] - centre[c]) * gains[j], rounded. That must
     * be finite, and within DYN_TOP_LEVEL of the offset. */
    void (*round_rows)(const float *const *rows, int count, int size, const float *centre,
                       const float *gains, int offset, uint8_t *levels, int64_t stride);
    /* Rounds panel[channel][DYN_PANEL], and fills in all of `queries` but its starts. `squares`
     * takes each row's squared length. Returns false if one is not finite, or too large to round.
     */
    bool (*round_queries)(const float *panel, int size, const float *key_centre,
                          dyn_byte_queries *queries, float *squares);
    void (*start_queries)(dyn_byte_queries *queries);

    /* scores[key][DYN_PANEL]. `keys` and `steps` have DYN_BLOCK_SLACK more entries, and
     * `row_bytes` from each key on are prefetched. */
    void (*scores)(const dyn_byte_queries *queries, const uint8_t *const *keys, const float *steps,
                   int count, int row_bytes, float *scores);
    /* Rounds weights[key][DYN_PANEL], which must be finite, and have zeros up to a whole quad. Each
     * key is dithered, so that small weights are right on average. It leaves `sums` alone. */
    void (*round_weights)(const float *weights, int count, dyn_byte_weights *rounded);
    /* words[quad][c] = channel c of four values. `size` is padded. */
    void (*interleave_values)(const uint8_t *const *values, int quads, int size, uint32_t *words);
    /* outputs[c][row] = outputs[c][row] * shrink[row] + the weighted sum of the values. */
    void (*values)(const dyn_byte_weights *weights, const uint32_t *words, int quads, int size,
                   const float *centre, const float *shrink, float *outputs);
} dyn_byte_kernels;
