/* Kernels that move numbers between storage types and layouts. */
#pragma once

#include "kernels/shapes.h"

/* A block of q8_0 or q4_0: its elements, and its bytes, of which the first two are the scale. */
enum { DYN_QUANTS = 32, DYN_Q8_0_BYTES = 2 + DYN_QUANTS, DYN_Q4_0_BYTES = 2 + DYN_QUANTS / 2 };

typedef struct dyn_convert_kernels {
    /* Between floats and adjacent elements of a storage type, at any alignment. Only the two
     * that widen take q8_0 and q4_0, in whole blocks. */
    void (*widen)(int dtype, const char *source, int64_t count, float *destination);
    /* Widens the listed rows of `source` to destination + j * stride, prefetching as it goes. */
    void (*widen_rows)(int dtype, const char *source, int64_t row_bytes, const int32_t *rows,
                       int count, int size, float *destination, int64_t stride);
    /* Points at the listed rows of `source`, and then DYN_BLOCK_SLACK times at the last. */
    void (*find_rows)(const char *source, int64_t row_bytes, const int32_t *rows, int count,
                      const float **found);
    void (*narrow)(int dtype, const float *source, int64_t count, char *destination);
    /* Of 32-bit elements, whatever they hold. Strides count elements. */
    void (*transpose)(const void *source, int64_t source_stride, int rows, int columns,
                      void *destination, int64_t destination_stride);
    /* Optional, with bf16_product: words[p][lane] = (panel[2p][lane], panel[2p + 1][lane]) */
    void (*pair_up)(const float *panel, int pairs, uint32_t *words);
    /* With it too: words[p][c] = (rows[2p][c], rows[2p + 1][c]), from rows of bf16. Returns false
     * if one is not finite. */
    bool (*pair_rows)(const char *const *rows, int pairs, int size, uint32_t *words,
                      int64_t stride);
} dyn_convert_kernels;
