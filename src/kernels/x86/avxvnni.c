/* AVX-VNNI adds only the byte dot product to AVX2. */
#include <immintrin.h>
#include <stdint.h>

enum { LANES = 8, DOT_VECS = 2, DOT_ROWS = 4, BYTE_VECS = 2, BYTE_COLUMNS = 4 };
typedef __m256 vec;
typedef int32_t ivec __attribute__((vector_size(32))); /* not __m256i: see avx512_ops.h */

/* clang-format off */
static inline vec vec_set(float x) { return _mm256_set1_ps(x); }
static inline vec vec_load(const float *at) { return _mm256_loadu_ps(at); }
static inline void vec_store(float *at, vec x) { _mm256_storeu_ps(at, x); }
static inline vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
static inline vec ivec_to_floats(ivec x) { return _mm256_cvtepi32_ps((__m256i)x); }
static inline ivec ivec_set(int32_t x) { return (ivec)_mm256_set1_epi32(x); }
static inline ivec ivec_load(const uint8_t *at) { return (ivec)_mm256_loadu_si256((const void *)at); }
static inline ivec ivec_max(ivec a, ivec b) { return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b); }
/* clang-format on */

static inline ivec ivec_dot4(ivec sum, ivec keys, ivec factors) {
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)keys, (__m256i)factors);
}

static inline void ivec_store_floats(float *at, ivec x, float factor) {
    _mm256_storeu_ps(at, _mm256_cvtepi32_ps((__m256i)x) * factor);
}

#include "kernels/vector/dot4.h"

#include "kernels/vector/step_dot4.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    kernels->predict.interleave = 4;
    kernels->predict.mean_estimates = mean_estimates_dot4;
    kernels->predict.best_estimates = best_estimates_dot4;
    fill_byte_products(kernels);
    kernels->predict.strip_scores_bytes = strip_scores_dot4;
}

const dyn_isa dyn_avxvnni_isa = {.name = "avxvnni",
                                 .base = &dyn_avx2_isa,
                                 .fill = fill,
                                 .needs = {[DYN_CPUID_7_1_EAX] = 1U << 4}};
