/* NEON's bf16 matrix instruction: products of bf16 pairs, summed in f32. */
#include "kernels/vector/bf16.h"

#include <arm_neon.h>

typedef int32x4_t matrix_sums; /* the bits of floats */

static inline matrix_sums multiply_add(matrix_sums sum, int32x4_t left, int32x4_t right) {
    return vreinterpretq_s32_f32(vbfmmlaq_f32(
        vreinterpretq_f32_s32(sum), vreinterpretq_bf16_s32(left), vreinterpretq_bf16_s32(right)));
}

#include "kernels/arm/matrices.h"

static inline matrix_sums earlier_sums(bool adds, const float *at) {
    return adds ? vreinterpretq_s32_f32(vld1q_f32(at)) : vdupq_n_s32(0);
}

/* SIDE lanes of SIDE rows of a panel. */
static inline void multiply_patch(const matrix_step *left, const matrix_step *right, int steps,
                                  bool adds, float *product) {
    matrix_sums sum[COUPLES][COUPLES];
    DYN_UNROLL for (int r = 0; r < COUPLES; r++) {
        DYN_UNROLL for (int c = 0; c < COUPLES; c += 2) {
            const float *at = product + 2 * r * DYN_PANEL + 2 * c;
            matrix_sums upper = earlier_sums(adds, at), lower = earlier_sums(adds, at + DYN_PANEL);
            sum[r][c] = low_halves(upper, lower);
            sum[r][c + 1] = high_halves(upper, lower);
        }
    }
    multiply_steps(left, right, steps, sum);
    DYN_UNROLL for (int r = 0; r < COUPLES; r++) {
        DYN_UNROLL for (int c = 0; c < COUPLES; c += 2) {
            float *at = product + 2 * r * DYN_PANEL + 2 * c;
            vst1q_f32(at, vreinterpretq_f32_s32(low_halves(sum[r][c], sum[r][c + 1])));
            vst1q_f32(at + DYN_PANEL, vreinterpretq_f32_s32(high_halves(sum[r][c], sum[r][c + 1])));
        }
    }
}

/* From SIDE rows, in which a step's two words are neighbours already. */
static inline matrix_step couple_rows(const uint32_t *words, int64_t stride) {
    matrix_step s;
    DYN_UNROLL for (int r = 0; r < COUPLES; r++, words += 2 * stride) {
        s.couple[r] =
            vreinterpretq_s32_u32(vcombine_u32(vld1_u32(words), vld1_u32(words + stride)));
    }
    return s;
}

static void bf16_product(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, bool adds, float *product) {
    matrix_step rows[MOST_STEPS], columns[DYN_PANEL / SIDE][MOST_STEPS];
    for (int pair = 0; pair < pairs; pair += 2 * MOST_STEPS) {
        int steps = (int)dyn_min((pairs - pair) / 2, MOST_STEPS);
        for (int s = 0; s < steps; s++) {
            const uint32_t *words = right + (pair + 2 * s) * DYN_PANEL;
            for (int lane = 0; lane < DYN_PANEL; lane += SIDE)
                columns[lane / SIDE][s] = interleave_words(words + lane, words + DYN_PANEL + lane);
        }
        for (int first = 0; first < count; first += SIDE) {
            for (int s = 0; s < steps; s++)
                rows[s] = couple_rows(left + first * left_stride + pair + 2 * s, left_stride);
            for (int lane = 0; lane < DYN_PANEL; lane += SIDE)
                multiply_patch(rows, columns[lane / SIDE], steps, adds || pair > 0,
                               product + first * DYN_PANEL + lane);
        }
    }
}

static void fill(dyn_kernels *kernels) {
    kernels->execute.bf16_product = bf16_product;
    fill_pairing_kernels(kernels);
}

const dyn_isa dyn_neonbf16_isa = {.name = "neonbf16",
                                  .base = &dyn_neoni8mm_isa,
                                  .fill = fill,
                                  .needs = {[DYN_HWCAP2] = DYN_HWCAP2_BF16}};
