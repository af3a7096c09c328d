/* AVX-512 BF16: products of bf16 pairs, summed in f32. */
#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/bf16.h"

static inline __m512bh as_pairs(ivec words) {
    __m512bh pairs;
    memcpy(&pairs, &words, sizeof pairs);
    return pairs;
}

static void bf16_product(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, bool adds, float *product) {
    for (int first = 0; first < count; first += PATCH_COLUMNS) {
        float *out = product + first * DYN_PANEL;
        vec sum[PATCH_COLUMNS][PATCH_VECS];
        DYN_UNROLL for (int i = 0; i < PATCH_COLUMNS; i++)
            DYN_UNROLL for (int v = 0; v < PATCH_VECS; v++) sum[i][v] =
                adds ? vec_load(out + i * DYN_PANEL + v * LANES) : vec_set(0);
        for (int p = 0; p < pairs; p++) {
            DYN_UNROLL for (int i = 0; i < PATCH_COLUMNS; i++) {
                __m512bh pair = as_pairs(ivec_set((int32_t)left[(first + i) * left_stride + p]));
                DYN_UNROLL for (int v = 0; v < PATCH_VECS; v++) sum[i][v] = _mm512_dpbf16_ps(
                    sum[i][v], as_pairs(ivec_load(right + p * DYN_PANEL + v * LANES)), pair);
            }
        }
        DYN_UNROLL for (int i = 0; i < PATCH_COLUMNS; i++)
            DYN_UNROLL for (int v = 0; v < PATCH_VECS; v++)
                vec_store(out + i * DYN_PANEL + v * LANES, sum[i][v]);
    }
}

/* Compilers vectorise pair_rows() poorly for rows as short as a head. */
static bool pair_whole_rows(const char *const *rows, int pairs, int size, uint32_t *words,
                            int64_t stride) {
    if (size % LANES != 0)
        return pair_rows(rows, pairs, size, words, stride);
    typedef uint32_t word_vec __attribute__((vector_size(64)));
    word_vec carries = {0};
    for (int p = 0; p < pairs; p++, rows += 2, words += stride) {
        const char *low = rows[0], *high = rows[1];
        for (int c = 0; c < size; c += LANES) {
            word_vec both = (word_vec)ivec_load_halves(low + 2 * c) |
                            (word_vec)ivec_load_halves(high + 2 * c) << 16;
            carries |= (both & 0x7F807F80U) + 0x00800080U;
            memcpy(words + c, &both, sizeof both);
        }
    }
    uint32_t any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= carries[lane];
    return !(any & 0x80008000U);
}

static void fill(dyn_kernels *kernels) {
    kernels->execute.bf16_product = bf16_product;
    fill_pairing_kernels(kernels);
    kernels->convert.pair_rows = pair_whole_rows;
}

const dyn_isa dyn_avx512bf16_isa = {.name = "avx512bf16",
                                    .base = &dyn_avx512_isa,
                                    .fill = fill,
                                    .needs = {[DYN_CPUID_7_1_EAX] = 1U << 5}};
