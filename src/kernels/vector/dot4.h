/* Integer estimates on instructions that add four byte products to each 32-bit lane. Needs
 * `ivec`, its operations, and the patch: LANES, DOT_VECS and DOT_ROWS. */
#pragma once

#include "core/base.h"
#include "kernels/kernels.h"

/* Where a key's first quad lies. */
static inline const uint8_t *levels_of(const dyn_probe *probe, const uint8_t *keys, int key) {
    return keys + (int64_t)(key / DYN_BUNDLE) * probe->quads * DYN_QUAD_BYTES +
           key % DYN_BUNDLE * 4;
}

/* The remainders' sums for `rows` rows. */
DYN_INLINE void sum_rows(const dyn_probe *probe, int row, const int rows, const uint8_t *keys,
                         const int vecs, ivec sum[DOT_ROWS][DOT_VECS]) {
    DYN_UNROLL for (int r = 0; r < rows; r++) {
        DYN_UNROLL for (int v = 0; v < vecs; v++) sum[r][v] = ivec_set(probe->start[row + r]);
    }
    const uint32_t *words = probe->remainder + row;
    for (int64_t i = 0; i < probe->chosen_count; i++, words += DYN_PANEL) {
        int64_t quad = (int64_t)probe->chosen[i] * DYN_QUAD_BYTES;
        DYN_UNROLL for (int r = 0; r < rows; r++) {
            ivec factors = ivec_set((int32_t)words[r]);
            DYN_UNROLL for (int v = 0; v < vecs; v++) {
                ivec levels = ivec_load(levels_of(probe, keys, v * LANES) + quad);
                sum[r][v] = ivec_dot4(sum[r][v], levels, factors);
            }
        }
    }
}

/* Raises `best` to those sums, for DOT_ROWS rows. */
DYN_INLINE void dot_rows(const dyn_probe *probe, int row, const uint8_t *keys, const int vecs,
                         ivec best[DOT_VECS]) {
    ivec sum[DOT_ROWS][DOT_VECS];
    sum_rows(probe, row, DOT_ROWS, keys, vecs, sum);
    DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        DYN_UNROLL for (int v = 0; v < vecs; v++) best[v] = ivec_max(best[v], sum[r][v]);
    }
}

DYN_INLINE void add_sums(const ivec *sums, const int vecs, float factor, float *results) {
    DYN_UNROLL for (int v = 0; v < vecs; v++) vec_store(
        results + v * LANES, ivec_to_floats(sums[v]) * factor + vec_load(results + v * LANES));
}

static inline void mean_estimates_dot4(const dyn_probe *probe, const uint8_t *keys, int bundles,
                                       float *results) {
    enum { VECS = DYN_BUNDLE / LANES < 8 ? DYN_BUNDLE / LANES : 8 };
    const dyn_probe p = *probe;
    for (int key = 0; key < bundles * DYN_BUNDLE; key += VECS * LANES) {
        const uint8_t *levels = levels_of(&p, keys, key);
        for (int first = 0; first < p.quads; first += DYN_MEAN_QUADS) {
            ivec sum[VECS];
            DYN_UNROLL for (int v = 0; v < VECS; v++) sum[v] =
                ivec_set(p.mean_starts[first / DYN_MEAN_QUADS]);
            for (int64_t quad = first; quad < dyn_min(first + DYN_MEAN_QUADS, p.quads); quad++) {
                DYN_UNROLL for (int v = 0; v < VECS; v++) sum[v] =
                    ivec_dot4(sum[v], ivec_load(levels + quad * DYN_QUAD_BYTES + 4 * v * LANES),
                              ivec_set((int32_t)p.mean[quad]));
            }
            add_sums(sum, VECS, p.gain / p.mean_gain, results + key);
        }
    }
}

DYN_INLINE void dot_keys(const dyn_probe *probe, const uint8_t *keys, const int vecs,
                         float *results) {
    ivec best[DOT_VECS];
    DYN_UNROLL for (int v = 0; v < vecs; v++) best[v] = ivec_set(INT32_MIN);
    for (int row = 0; row < probe->rows; row += DOT_ROWS)
        dot_rows(probe, row, keys, vecs, best);
    add_sums(best, vecs, 1, results);
}

static void best_estimates_dot4(const dyn_probe *probe, const uint8_t *keys, int bundles,
                                float *results) {
    int key = 0;
    for (; key + DOT_VECS * LANES <= bundles * DYN_BUNDLE; key += DOT_VECS * LANES)
        dot_keys(probe, levels_of(probe, keys, key), DOT_VECS, results + key);
    for (; key < bundles * DYN_BUNDLE; key += LANES)
        dot_keys(probe, levels_of(probe, keys, key), 1, results + key);
}

/* DOT_ROWS queries against DOT_VECS vectors of a strip's keys. */
DYN_INLINE void dot_strip(const int32_t *const query[DOT_ROWS], int quads, const uint8_t *keys,
                          ivec sum[DOT_ROWS][DOT_VECS]) {
    DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        DYN_UNROLL for (int v = 0; v < DOT_VECS; v++) sum[r][v] = ivec_set(query[r][0]);
    }
    for (int64_t quad = 1; quad <= quads; quad++, keys += 4 * DYN_STRIP) {
        DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            ivec factors = ivec_set(query[r][quad]);
            DYN_UNROLL for (int v = 0; v < DOT_VECS; v++) {
                sum[r][v] = ivec_dot4(sum[r][v], ivec_load(keys + 4 * v * LANES), factors);
            }
        }
    }
}

static inline void strip_scores_dot4(const int32_t *queries, int rows, int quads,
                                     const uint8_t *strip, float factor, float *scores,
                                     int64_t stride) {
    for (int first = 0; first < rows; first += DOT_ROWS) {
        const int32_t *query[DOT_ROWS];
        float *result[DOT_ROWS];
        DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) { /* spare rows repeat the last */
            query[r] = queries + dyn_min(first + r, rows - 1) * (quads + 1);
            result[r] = scores + dyn_min(first + r, rows - 1) * stride;
        }
        for (int key = 0; key < DYN_STRIP; key += DOT_VECS * LANES) {
            ivec sum[DOT_ROWS][DOT_VECS];
            DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) {
                for (int at = 0; at < DOT_VECS * LANES; at += 16)
                    __builtin_prefetch(result[r] + key + at, 1);
            }
            dot_strip(query, quads, strip + 4 * key, sum);
            DYN_UNROLL for (int r = 0; r < DOT_ROWS; r++) {
                DYN_UNROLL for (int v = 0; v < DOT_VECS; v++) {
                    ivec_store_floats(result[r] + key + v * LANES, sum[r][v], factor);
                }
            }
        }
    }
}

/* For the products in bytes, each row has one 32-bit sum. */
typedef ivec bvec;

/* clang-format off */
static inline bvec bvec_set(uint32_t word) { return ivec_set((int32_t)word); }
static inline bvec bvec_load(const uint32_t *at) { return ivec_load((const uint8_t *)at); }
static inline bvec bvec_dot(bvec sum, bvec small, bvec any) { return ivec_dot4(sum, small, any); }
static inline bvec bvec_negate(bvec x) { return -x; }
static inline vec bvec_to_floats(bvec x) { return ivec_to_floats(x); }
/* clang-format on */

#include "kernels/vector/byte_products.h"
