/* NEON's int8 matrix instruction, for the estimate. */
#include "kernels/arm/neon_ops.h"

typedef ivec matrix_sums;

static inline matrix_sums multiply_add(matrix_sums sum, ivec factors, ivec keys) {
    return vmmlaq_s32(sum, vreinterpretq_s8_s32(factors), vreinterpretq_s8_s32(keys));
}

#include "kernels/arm/matrices.h"
#include "kernels/vector/dot4.h"

/* Raises `best` to the sums of SIDE rows, for SIDE keys. */
DYN_INLINE void raise_best(const int32_t *start, const matrix_step *factors,
                           const matrix_step *keys, int steps, ivec best[SIDE / LANES]) {
    matrix_sums sum[COUPLES][COUPLES];
    DYN_UNROLL for (int r = 0; r < COUPLES; r++) {
        ivec starts = vcombine_s32(vdup_n_s32(start[2 * r]), vdup_n_s32(start[2 * r + 1]));
        DYN_UNROLL for (int c = 0; c < COUPLES; c++) sum[r][c] = starts;
    }
    multiply_steps(factors, keys, steps, sum);
    DYN_UNROLL for (int c = 0; c < COUPLES; c++) {
        DYN_UNROLL for (int r = 1; r < COUPLES; r++) sum[0][c] = ivec_max(sum[0][c], sum[r][c]);
    }
    DYN_UNROLL for (int v = 0; v < SIDE / LANES; v++) {
        ivec a = sum[0][2 * v], b = sum[0][2 * v + 1];
        best[v] = ivec_max(best[v], ivec_max(low_halves(a, b), high_halves(a, b)));
    }
}

static void best_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles,
                           float *results) {
    int last = probe->chosen_count - 1;
    int steps = (probe->chosen_count + 1) / 2;
    if (steps > MOST_STEPS || probe->rows <= SIDE) { /* too few rows to repay the interleaving */
        best_estimates_dot4(probe, keys, bundles, results);
        return;
    }
    /* A step takes two quads. An odd one out is taken twice, once with zero factors. */
    static const uint32_t zeros[SIDE];
    matrix_step factors[DYN_PANEL / SIDE][MOST_STEPS], levels[MOST_STEPS];
    for (int row = 0; row < probe->rows; row += SIDE) {
        for (int s = 0; s < steps; s++) {
            const uint32_t *words = probe->remainder + 2 * s * DYN_PANEL + row;
            factors[row / SIDE][s] =
                interleave_words(words, 2 * s < last ? words + DYN_PANEL : zeros);
        }
    }
    for (int key = 0; key < bundles * DYN_BUNDLE; key += SIDE) {
        const uint8_t *first = levels_of(probe, keys, key);
        for (int s = 0; s < steps; s++)
            levels[s] =
                interleave_words(first + probe->chosen[2 * s] * DYN_QUAD_BYTES,
                                 first + probe->chosen[dyn_min(2 * s + 1, last)] * DYN_QUAD_BYTES);
        ivec best[SIDE / LANES] = {ivec_set(INT32_MIN), ivec_set(INT32_MIN)};
        for (int row = 0; row < probe->rows; row += SIDE)
            raise_best(probe->start + row, factors[row / SIDE], levels, steps, best);
        add_sums(best, SIDE / LANES, 1, results + key);
    }
}

static void fill(dyn_kernels *kernels) {
    kernels->predict.best_estimates = best_estimates;
}

const dyn_isa dyn_neoni8mm_isa = {.name = "neoni8mm",
                                  .base = &dyn_neon_isa,
                                  .fill = fill,
                                  .needs = {[DYN_HWCAP2] = DYN_HWCAP2_I8MM}};
