/* Products of rounded queries and 4-bit keys. The including file defines `code_sums`, a vector of
 * LANES sums in whatever form suits it, and these:
 *   code_sums_add(sums, codes, factors)  adds each lane's dot product of four bytes with four
 *   code_sums_total(sums)                gives the sums as 32-bit integers
 * A lane takes at most 16 such additions before its total. */
#pragma once

#include "core/base.h"
#include "kernels/step.h"

enum { CODE_VECS = 2, OCTETS_A_TOTAL = 8 };

typedef uint32_t code_words __attribute__((vector_size(4 * LANES)));

DYN_INLINE void code_patch(const int rows, const int8_t *rounded, int size, const uint8_t *codes,
                           uintptr_t ahead, int rate, int key, int first_octet, int32_t *products) {
    const int octets = size / DYN_CODE_CHANNELS;
    const int64_t start = dyn_code_index(octets, key, 0);
    const int64_t apart = dyn_code_index(octets, LANES, 0);
    code_sums sums[DYN_QUERY_ROWS][CODE_VECS];
    DYN_UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (code_sums){0};
    const int end = (int)dyn_min(first_octet + OCTETS_A_TOTAL, octets);
    ahead += (uintptr_t)((start / 64 + first_octet) * rate);
    for (int64_t octet = first_octet; octet < end; octet++, ahead += (uintptr_t)rate) {
        code_words words[CODE_VECS];
        DYN_UNROLL for (int v = 0; v < CODE_VECS; v++) {
            int64_t at = start + v * apart + octet * 4 * DYN_CODE_KEYS;
            memcpy(&words[v], codes + at, sizeof *words);
            if (v * LANES % DYN_CODE_KEYS == 0)
                dyn_prefetch(ahead + (uintptr_t)(v * apart / 64 * rate), 1);
        }
        DYN_UNROLL for (int half = 0; half < 2; half++) {
            const code_words nibbles[] = {words[0] >> 4 * half & 0x0F0F0F0F,
                                          words[1] >> 4 * half & 0x0F0F0F0F};
            DYN_UNROLL for (int r = 0; r < rows; r++) {
                uint32_t four;
                memcpy(&four, rounded + r * (int64_t)size + 8 * octet + 4 * half, sizeof four);
                code_words factors = (code_words){0} + four;
                DYN_UNROLL for (int v = 0; v < CODE_VECS; v++) {
                    sums[r][v] =
                        code_sums_add(sums[r][v], (code_sums)nibbles[v], (code_sums)factors);
                }
            }
        }
    }
    DYN_UNROLL for (int i = 0; i < rows * CODE_VECS; i++) {
        int32_t *at = products + i / CODE_VECS * DYN_SEGMENT + key + i % CODE_VECS * LANES;
        code_words total = (code_words)code_sums_total(sums[i / CODE_VECS][i % CODE_VECS]);
        code_words earlier = {0};
        if (first_octet > 0)
            memcpy(&earlier, at, sizeof earlier);
        total += earlier;
        memcpy(at, &total, sizeof total);
    }
}

DYN_INLINE void code_rows(const int rows, const int8_t *rounded, int size, const uint8_t *codes,
                          uintptr_t ahead, int rate, int32_t *products) {
    for (int key = 0; key < DYN_SEGMENT; key += CODE_VECS * LANES) {
        code_patch(rows, rounded, size, codes, ahead, rate, key, 0, products);
        for (int octet = OCTETS_A_TOTAL; octet < size / DYN_CODE_CHANNELS; octet += OCTETS_A_TOTAL)
            code_patch(rows, rounded, size, codes, ahead, rate, key, octet, products);
    }
}

static void code_products(const int8_t *rounded, int rows, int size, const uint8_t *codes,
                          uintptr_t ahead, int rate, int32_t *products) {
    if (rows == 1)
        code_rows(1, rounded, size, codes, ahead, rate, products);
    else if (rows == 2)
        code_rows(2, rounded, size, codes, ahead, rate, products);
    else if (rows == 3)
        code_rows(3, rounded, size, codes, ahead, rate, products);
    else
        code_rows(DYN_QUERY_ROWS, rounded, size, codes, ahead, rate, products);
}
