/* Arm's matrix instructions multiply two rows by two columns, each of them two 32-bit words long,
 * and add to the four sums [row][column]. A word holds four int8 or two bf16 numbers. Needs
 * `matrix_sums`, the type of those four, and multiply_add(sums, rows, columns). */
#pragma once

#include "kernels/shapes.h"

#include <arm_neon.h>

enum { SIDE = 8, COUPLES = SIDE / 2, MOST_STEPS = 32 };

/* Two words from each of SIDE rows or columns. */
typedef struct matrix_step {
    int32x4_t couple[COUPLES];
} matrix_step;

/* From two lists of SIDE words. */
static inline matrix_step interleave_words(const void *first, const void *second) {
    matrix_step s;
    DYN_UNROLL for (int v = 0; v < COUPLES / 2; v++) {
        int32x4_t a = vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)first + 16 * v));
        int32x4_t b = vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)second + 16 * v));
        s.couple[2 * v] = vzip1q_s32(a, b);
        s.couple[2 * v + 1] = vzip2q_s32(a, b);
    }
    return s;
}

/* These turn four columns of two rows into two sets of sums, and back. */
static inline int32x4_t low_halves(int32x4_t a, int32x4_t b) {
    return vcombine_s32(vget_low_s32(a), vget_low_s32(b));
}

static inline int32x4_t high_halves(int32x4_t a, int32x4_t b) {
    return vcombine_s32(vget_high_s32(a), vget_high_s32(b));
}

DYN_INLINE void multiply_steps(const matrix_step *rows, const matrix_step *columns, int steps,
                               matrix_sums sum[COUPLES][COUPLES]) {
    for (int s = 0; s < steps; s++) {
        DYN_UNROLL for (int r = 0; r < COUPLES; r++) {
            DYN_UNROLL for (int c = 0; c < COUPLES; c++) {
                sum[r][c] = multiply_add(sum[r][c], rows[s].couple[r], columns[s].couple[c]);
            }
        }
    }
}
