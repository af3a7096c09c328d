/* Vector operations of AVX-512. Only ivec_dot4() needs VNNI. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

enum { LANES = 16, PATCH_VECS = 2, PATCH_COLUMNS = 8, DOT_VECS = 4, DOT_ROWS = 4 };
enum { BYTE_VECS = 2, BYTE_COLUMNS = 8 };
typedef __m512 vec;
/* Not __m512i, whose lanes are 64 bits wide: GCC then copies every sum around each dot product. */
typedef int32_t ivec __attribute__((vector_size(64)));

/* clang-format off */
static inline vec vec_set(float x) { return _mm512_set1_ps(x); }
static inline vec vec_load(const float *at) { return _mm512_loadu_ps(at); }
static inline vec vec_load_f16(const char *at) { return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)at)); }
static inline vec vec_load_i8(const char *at) { return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)at))); }
static inline vec vec_load_bf16(const char *at) { return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)at)), 16); }
static inline vec vec_load_nibbles(const char *at, int shift) { return _mm512_cvtepi32_ps((__m512i)((ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)at)) >> shift & 15)); }
static inline vec vec_in_register(vec x) { return x; }
static inline void vec_store(float *at, vec x) { _mm512_storeu_ps(at, x); }
static inline vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
static inline vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
static inline float vec_total(vec x) { return _mm512_reduce_add_ps(x); }
static inline ivec ivec_set(int32_t x) { return (ivec)_mm512_set1_epi32(x); }
static inline ivec ivec_load(const void *at) { return (ivec)_mm512_loadu_si512(at); }
static inline ivec ivec_load_halves(const char *at) { return (ivec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)at)); }
static inline vec ivec_to_floats(ivec x) { return _mm512_cvtepi32_ps((__m512i)x); }
static inline ivec ivec_max(ivec a, ivec b) { return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b); }
/* clang-format on */

static inline void ivec_store_floats(float *at, ivec x, float factor) {
    vec_store(at, _mm512_cvtepi32_ps((__m512i)x) * factor);
}

static inline ivec ivec_dot4(ivec sum, ivec keys, ivec factors) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)keys, (__m512i)factors);
}

static inline uint32_t vec_bits_above(vec x, vec threshold) {
    return _mm512_cmp_ps_mask(x, threshold, _CMP_GT_OQ);
}

static inline vec vec_zero_below(vec x, vec test, vec threshold) {
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(test, threshold, _CMP_NLT_UQ), x);
}
