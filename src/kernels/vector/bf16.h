/* Packing operands for instructions that multiply pairs of bf16 numbers. A word holds two, the
 * first in its low half. */
#pragma once

#include "kernels/floats.h"
#include "kernels/kernels.h"

static void pair_up(const float *restrict panel, int pairs, uint32_t *restrict words) {
    for (int p = 0; p < pairs; p++, panel += 2 * DYN_PANEL, words += DYN_PANEL)
        for (int lane = 0; lane < DYN_PANEL; lane++)
            words[lane] = dyn_to_bf16(panel[lane]) | (uint32_t)dyn_to_bf16(panel[DYN_PANEL + lane])
                                                         << 16;
}

static inline uint32_t half_at(const char *row, int c) {
    uint16_t half;
    memcpy(&half, row + sizeof half * (size_t)c, sizeof half);
    return half;
}

static bool pair_rows(const char *const *rows, int pairs, int size, uint32_t *restrict words,
                      int64_t stride) {
    uint32_t carries = 0; /* adding one to a full exponent carries into the sign */
    for (int p = 0; p < pairs; p++, rows += 2, words += stride) {
        const char *restrict low = rows[0];
        const char *restrict high = rows[1];
        for (int c = 0; c < size; c++) {
            words[c] = half_at(low, c) | half_at(high, c) << 16;
            carries |= (words[c] & 0x7F807F80U) + 0x00800080U;
        }
    }
    return !(carries & 0x80008000U);
}

static inline void fill_pairing_kernels(dyn_kernels *kernels) {
    kernels->convert.pair_up = pair_up;
    kernels->convert.pair_rows = pair_rows;
}
