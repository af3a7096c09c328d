/* The centred estimate on instructions that add four byte products to each 32-bit lane. Needs
 * `ivec`, its operations, LANES and DOT_ROWS. */
#ifndef DYN_VECTOR_DOT4_H
#define DYN_VECTOR_DOT4_H

#include "kernels/kernels.h"

enum { DOT_VECS = 2, DOT_KEYS = DOT_VECS * LANES };

/* Raises `best` to the remainders' sums for DOT_ROWS rows. */
static inline void dot_rows(const dyn_probe *probe, int row, const uint8_t *keys,
                            ivec best[DOT_VECS]) {
    ivec sum[DOT_ROWS][DOT_VECS];
    for (int r = 0; r < DOT_ROWS; r++)
        for (int v = 0; v < DOT_VECS; v++)
            sum[r][v] = ivec_set(probe->start[row + r]);
    for (int i = 0; i < probe->chosen_count; i++) {
        const uint8_t *quad = keys + probe->chosen[i] * DYN_QUAD_BYTES;
        for (int r = 0; r < DOT_ROWS; r++) {
            ivec factors = ivec_set((int32_t)probe->remainder[i * DYN_PANEL + row + r]);
            for (int v = 0; v < DOT_VECS; v++)
                sum[r][v] = ivec_dot4(sum[r][v], ivec_load(quad + v * 4 * LANES), factors);
        }
    }
    for (int r = 0; r < DOT_ROWS; r++)
        for (int v = 0; v < DOT_VECS; v++)
            best[v] = ivec_max(best[v], sum[r][v]);
}

/* Adds the mean's sums to `best`, and stores the result. */
static inline void dot_mean(const dyn_probe *probe, const uint8_t *keys, ivec best[DOT_VECS],
                            float *results) {
    for (int quad = 0; quad < probe->quads; quad++) {
        ivec factors = ivec_set((int32_t)probe->mean[quad]);
        for (int v = 0; v < DOT_VECS; v++)
            best[v] = ivec_dot4(best[v], ivec_load(keys + quad * DYN_QUAD_BYTES + v * 4 * LANES),
                                factors);
    }
    for (int v = 0; v < DOT_VECS; v++)
        ivec_store_floats(results + v * LANES, ivec_add(best[v], ivec_set(probe->mean_start)));
}

static void best_estimates_dot4(const dyn_probe *probe, const uint8_t *keys, int runs,
                                float *results) {
    for (int key = 0; key < runs * DYN_RUN; key += DOT_KEYS) {
        const uint8_t *at =
            keys + key / DYN_RUN * probe->quads * DYN_QUAD_BYTES + key % DYN_RUN * 4;
        ivec best[DOT_VECS];
        for (int v = 0; v < DOT_VECS; v++)
            best[v] = ivec_set(INT32_MIN);
        for (int row = 0; row < probe->rows; row += DOT_ROWS)
            dot_rows(probe, row, at, best);
        dot_mean(probe, at, best, results + key);
    }
}

#endif
