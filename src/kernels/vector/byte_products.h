/* A block's two products in bytes. Needs `vec`, and `bvec` with its operations: a vector of LANES
 * rows' sums, in whatever form the instruction set adds byte products fastest. The patch is
 * BYTE_VECS vectors by BYTE_COLUMNS keys or channels. */
#pragma once

#include "core/base.h"
#include "kernels/kernels.h"

enum { BYTE_LANES = BYTE_VECS * LANES, CHUNK_QUADS = DYN_CHUNK_CHANNELS / 4 };

static inline uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static inline void start_queries(dyn_byte_queries *queries) {
    for (int first = 0; first < queries->quads; first += CHUNK_QUADS) {
        for (int lane = 0; lane < DYN_PANEL; lane += LANES) {
            bvec sum = bvec_set(0);
            for (int quad = first; quad < dyn_min(first + CHUNK_QUADS, queries->quads); quad++)
                sum = bvec_dot(sum, bvec_set(DYN_BYTE_OFFSET * 0x01010101U),
                               bvec_load(queries->words + quad * DYN_PANEL + lane));
            sum = bvec_negate(sum);
            memcpy(queries->starts + first / CHUNK_QUADS * DYN_PANEL + lane, &sum, sizeof sum);
        }
    }
}

/* Adds `quads` quads, from `first` on, to a patch of scores. */
DYN_INLINE void score_chunk(const dyn_byte_queries *queries, int lane, int first, const int quads,
                            const uint8_t *const *keys, const float *steps, float *scores) {
    const uint32_t *words = queries->words + first * DYN_PANEL + lane;
    bvec sum[BYTE_COLUMNS][BYTE_VECS];
    const uint8_t *key[BYTE_COLUMNS];
    DYN_UNROLL for (int j = 0; j < BYTE_COLUMNS; j++) {
        key[j] = keys[j] + 4 * first;
        DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) sum[j][v] =
            bvec_load(queries->starts + first / CHUNK_QUADS * DYN_PANEL + lane + v * LANES);
    }
    _Pragma("GCC unroll 4") for (int64_t quad = 0; quad < quads; quad++) {
        bvec rows[BYTE_VECS];
        DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) rows[v] =
            bvec_load(words + quad * DYN_PANEL + v * LANES);
        DYN_UNROLL for (int j = 0; j < BYTE_COLUMNS; j++) {
            bvec levels = bvec_set(word_at(key[j] + 4 * quad));
            DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) sum[j][v] =
                bvec_dot(sum[j][v], levels, rows[v]);
        }
    }
    DYN_UNROLL for (int j = 0; j < BYTE_COLUMNS; j++) {
        DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) {
            int at = lane + v * LANES;
            float *score = scores + j * DYN_PANEL + at;
            vec_store(score, vec_fma(bvec_to_floats(sum[j][v]),
                                     vec_load(queries->steps + at) * vec_set(steps[j]),
                                     vec_load(first ? score : queries->offsets + at)));
        }
    }
}

static inline void byte_scores(const dyn_byte_queries *queries, const uint8_t *const *keys,
                               const float *steps, int count, int row_bytes, float *scores) {
    for (int j = 0; j < 12; j++)
        dyn_prefetch((uintptr_t)keys[j], row_bytes);
    for (int j = 0; j < count; j += BYTE_COLUMNS, scores += BYTE_COLUMNS * DYN_PANEL) {
        DYN_UNROLL for (int i = 0; i < BYTE_COLUMNS; i++)
            dyn_prefetch((uintptr_t)keys[j + i + 12], row_bytes);
        for (int lane = 0; lane < DYN_PANEL; lane += BYTE_LANES) {
            int first = 0;
            for (; first + CHUNK_QUADS <= queries->quads; first += CHUNK_QUADS)
                score_chunk(queries, lane, first, CHUNK_QUADS, keys + j, steps + j, scores);
            if (first < queries->quads)
                score_chunk(queries, lane, first, queries->quads - first, keys + j, steps + j,
                            scores);
        }
    }
}

DYN_INLINE void byte_value_patch(const dyn_byte_weights *weights, int lane, const uint32_t *words,
                                 int quads, int64_t size, const float *centre, const float *shrink,
                                 float *outputs) {
    bvec sum[BYTE_COLUMNS][BYTE_VECS];
    DYN_UNROLL for (int c = 0; c < BYTE_COLUMNS; c++) {
        DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) sum[c][v] = bvec_set(0);
    }
    _Pragma("GCC unroll 4") for (int64_t quad = 0; quad < quads; quad++, words += size) {
        bvec rows[BYTE_VECS];
        DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) rows[v] =
            bvec_load(weights->words[quad] + lane + v * LANES);
        DYN_UNROLL for (int c = 0; c < BYTE_COLUMNS; c++) {
            bvec levels = bvec_set(words[c]);
            DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) sum[c][v] =
                bvec_dot(sum[c][v], rows[v], levels);
        }
    }
    DYN_UNROLL for (int v = 0; v < BYTE_VECS; v++) {
        int at = lane + v * LANES;
        vec step = vec_load(weights->steps + at);
        vec total = vec_load(weights->sums + at);
        vec factor = vec_load(shrink + at);
        DYN_UNROLL for (int c = 0; c < BYTE_COLUMNS; c++) {
            float *output = outputs + c * DYN_PANEL + at;
            vec earlier = vec_fma(vec_load(output), factor, total * vec_set(centre[c]));
            vec_store(output, vec_fma(bvec_to_floats(sum[c][v]), step, earlier));
        }
    }
}

static inline void byte_values(const dyn_byte_weights *weights, const uint32_t *words, int quads,
                               int size, const float *centre, const float *shrink, float *outputs) {
    for (int c = 0; c < size; c += BYTE_COLUMNS)
        for (int lane = 0; lane < DYN_PANEL; lane += BYTE_LANES)
            byte_value_patch(weights, lane, words + c, quads, size, centre + c, shrink,
                             outputs + c * DYN_PANEL);
}

static inline void fill_byte_products(dyn_kernels *kernels) {
    kernels->bytes.start_queries = start_queries;
    kernels->bytes.scores = byte_scores;
    kernels->bytes.values = byte_values;
}
