/* Integer estimates on instructions that add two byte products to each 16-bit lane. Sums may wrap
 * on the way, because of the keys' offset, but each result fits: see DYN_ESTIMATE_LIMIT. Needs
 * `svec`, its operations, and the patch: PAIR_VECS vectors of INT16_LANES lanes by PAIR_ROWS rows.
 */
#pragma once

#include "core/base.h"
#include "kernels/kernels.h"

enum { PAIR_BYTES = DYN_QUAD_BYTES / 2 };

/* A 16-bit number in both halves of a word. */
static inline uint32_t twice(int32_t x) {
    return ((uint32_t)x & 0xFFFF) * 0x10001;
}

/* Where the first pair of channels of a vector's keys lies. */
static inline const uint8_t *pairs_of(const dyn_probe *probe, const uint8_t *keys, int key) {
    return keys + (int64_t)(key / DYN_BUNDLE) * probe->quads * DYN_QUAD_BYTES +
           key % DYN_BUNDLE * 2;
}

/* Adds one quad's products with `rows` rows, whose two words lie `stride` apart. */
DYN_INLINE void add_quad(const dyn_probe *probe, const uint8_t *quad, const uint32_t *words,
                         const int stride, const int rows, const int vecs, svec sum[][PAIR_VECS]) {
    DYN_UNROLL for (int pair = 0; pair < 2; pair++) {
        svec levels[PAIR_VECS];
        DYN_UNROLL for (int v = 0; v < vecs; v++) {
            levels[v] = svec_load(pairs_of(probe, quad, v * INT16_LANES) + pair * PAIR_BYTES);
        }
        DYN_UNROLL for (int r = 0; r < rows; r++) {
            svec factors = svec_set_pairs(words[pair * stride + r]);
            DYN_UNROLL for (int v = 0; v < vecs; v++) {
                sum[r][v] = svec_dot2(sum[r][v], levels[v], factors);
            }
        }
    }
}

DYN_INLINE void pair_keys(const dyn_probe *probe, const uint32_t *starts, const uint8_t *keys,
                          const int vecs, float *results) {
    svec best[PAIR_VECS];
    DYN_UNROLL for (int v = 0; v < vecs; v++) best[v] = svec_set_pairs(0x80008000);
    for (int row = 0; row < probe->rows; row += PAIR_ROWS) {
        svec sum[PAIR_ROWS][PAIR_VECS];
        DYN_UNROLL for (int r = 0; r < PAIR_ROWS; r++) {
            DYN_UNROLL for (int v = 0; v < vecs; v++) sum[r][v] = svec_set_pairs(starts[row + r]);
        }
        const uint32_t *words = probe->remainder + row;
        for (int64_t i = 0; i < probe->chosen_count; i++, words += 2 * DYN_PANEL)
            add_quad(probe, keys + (int64_t)probe->chosen[i] * DYN_QUAD_BYTES, words, DYN_PANEL,
                     PAIR_ROWS, vecs, sum);
        DYN_UNROLL for (int r = 0; r < PAIR_ROWS; r++) {
            DYN_UNROLL for (int v = 0; v < vecs; v++) best[v] = svec_max(best[v], sum[r][v]);
        }
    }
    DYN_UNROLL for (int v = 0; v < vecs; v++)
        svec_add_floats(results + v * INT16_LANES, best[v], 1);
}

static void best_estimates_dot2(const dyn_probe *probe, const uint8_t *keys, int bundles,
                                float *results) {
    uint32_t starts[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++)
        starts[r] = twice(probe->start[r]);
    int key = 0;
    for (; key + PAIR_VECS * INT16_LANES <= bundles * DYN_BUNDLE; key += PAIR_VECS * INT16_LANES)
        pair_keys(probe, starts, pairs_of(probe, keys, key), PAIR_VECS, results + key);
    if (key < bundles * DYN_BUNDLE)
        pair_keys(probe, starts, pairs_of(probe, keys, key), 1, results + key);
}

static void mean_estimates_dot2(const dyn_probe *probe, const uint8_t *keys, int bundles,
                                float *results) {
    enum { VECS = DYN_BUNDLE / INT16_LANES };
    const dyn_probe p = *probe;
    float factor = p.gain / p.mean_gain;
    for (int bundle = 0; bundle < bundles; bundle++, results += DYN_BUNDLE) {
        for (int first = 0; first < p.quads; first += DYN_MEAN_QUADS) {
            svec sum[1][PAIR_VECS];
            DYN_UNROLL for (int v = 0; v < VECS; v++) sum[0][v] =
                svec_set_pairs(twice(p.mean_starts[first / DYN_MEAN_QUADS]));
            int64_t end = dyn_min(first + DYN_MEAN_QUADS, p.quads);
            _Pragma("GCC unroll 4") for (int64_t quad = first; quad < end;
                                         quad++, keys += DYN_QUAD_BYTES)
                add_quad(&p, keys, p.mean + 2 * quad, 1, 1, VECS, sum);
            DYN_UNROLL for (int v = 0; v < VECS; v++)
                svec_add_floats(results + v * INT16_LANES, sum[0][v], factor);
        }
    }
}

/* For the products in bytes, each row has two 16-bit sums. */
typedef svec bvec;

/* clang-format off */
static inline bvec bvec_set(uint32_t word) { return svec_set_pairs(word); }
static inline bvec bvec_load(const uint32_t *at) { return svec_load((const uint8_t *)at); }
static inline bvec bvec_dot(bvec sum, bvec small, bvec any) { return svec_dot2(sum, small, any); }
static inline bvec bvec_negate(bvec x) { return svec_add(~x, svec_set_pairs(twice(1))); }
static inline vec bvec_to_floats(bvec x) { return svec_add_pairs(x); }
/* clang-format on */

#include "kernels/vector/byte_products.h"
