/* AVX-512 as Skylake has it, with no byte dot product. */
#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/body.h"
#include "kernels/x86/avx512_panel.h"

enum { INT16_LANES = 32, PAIR_VECS = 2, PAIR_ROWS = 8 };
typedef __m512i svec;

/* clang-format off */
static inline svec svec_set_pairs(uint32_t word) { return _mm512_set1_epi32((int32_t)word); }
static inline svec svec_load(const uint8_t *at) { return _mm512_loadu_si512(at); }
static inline svec svec_add(svec a, svec b) { return _mm512_add_epi16(a, b); }
static inline vec svec_add_pairs(svec x) { return _mm512_cvtepi32_ps(_mm512_madd_epi16(x, _mm512_set1_epi32(0x10001))); }
static inline svec svec_max(svec a, svec b) { return _mm512_max_epi16(a, b); }
/* clang-format on */

static inline svec svec_dot2(svec sum, svec keys, svec factors) {
    svec products = _mm512_maddubs_epi16(keys, factors);
#ifdef __AVX512BW__
    __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products)); /* see avx2.c */
#else
    sum = svec_add(sum, products);
#endif
    return sum;
}

static inline void svec_add_floats(float *at, svec x, float factor) {
    vec low = _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm512_extracti64x4_epi64(x, 0)));
    vec high = _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm512_extracti64x4_epi64(x, 1)));
    vec_store(at, low * factor + vec_load(at));
    vec_store(at + LANES, high * factor + vec_load(at + LANES));
}

#include "kernels/vector/dot2.h"

/* With no branch on the bits, which no processor can predict. */
static int compress_bits(uint64_t bits, int32_t first_key, int32_t *keys) {
    ivec numbers = (ivec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first_key;
    int count = 0;
    DYN_UNROLL for (int j = 0; j < DYN_STRIP; j += LANES, numbers += LANES) {
        uint16_t some = (uint16_t)(bits >> j);
        vec_store((float *)keys + count, _mm512_mask_compress_ps((vec)numbers, some, (vec)numbers));
        count += dyn_count_bits(some);
    }
    return count;
}

typedef svec code_sums; /* two 16-bit sums in each lane */
#define code_sums_add svec_dot2

static inline code_sums code_sums_total(code_sums sums) {
    return (code_sums)(((ivec)_mm512_slli_epi32(sums, 16) >> 16) + ((ivec)sums >> 16));
}

#include "kernels/vector/step_codes.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    fill_shared_kernels(kernels);
    kernels->execute.panel_scores = spread_scores;
    kernels->execute.panel_values = spread_values;
    kernels->predict.list_bits = compress_bits;
    kernels->predict.interleave = 2;
    kernels->predict.mean_estimates = mean_estimates_dot2;
    kernels->predict.best_estimates = best_estimates_dot2;
    fill_byte_products(kernels);
}

const dyn_isa dyn_avx512bw_isa = {
    .name = "avx512bw",
    .base = &dyn_avx2_isa,
    .fill = fill,
    .needs = {[DYN_CPUID_7_EBX] = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL,
              [DYN_SAVED_REGISTERS] = 0xE0}};
