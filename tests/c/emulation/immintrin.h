/* Stands in for the compiler's header, so that the AVX-VNNI, AVX-512 and AMX kernels run on any
 * CPU. It has only the operations that they use, each as Intel's manual defines it. */
#ifndef TEST_IMMINTRIN_H
#define TEST_IMMINTRIN_H

#include "kernels/floats.h"
#include "tiles.h"

#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
typedef int32_t __m128i __attribute__((vector_size(16)));
typedef float __m256 __attribute__((vector_size(32)));
typedef int32_t __m256i __attribute__((vector_size(32)));
typedef float __m512 __attribute__((vector_size(64)));
typedef double __m512d __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef uint32_t __m512bh __attribute__((vector_size(64)));

enum { _CMP_NLT_UQ = 5, _CMP_GT_OQ = 30 };

static inline int32_t dot_bytes(uint32_t a, int a_is_signed, uint32_t b) {
    int32_t sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a_is_signed ? (int8_t)(a >> shift) : (uint8_t)(a >> shift)) * (int8_t)(b >> shift);
    return sum;
}

static inline int32_t two_shorts(int32_t low, int32_t high) {
    return (int32_t)((uint16_t)low | (uint32_t)high << 16);
}

static inline int32_t short_at(int32_t word, size_t half) {
    return (int16_t)((uint32_t)word >> 16 * half);
}

static inline int32_t larger_short(int32_t a, int32_t b, size_t half) {
    return short_at(short_at(a, half) > short_at(b, half) ? a : b, half);
}

static inline int32_t saturated_pair(uint32_t a, uint32_t b, uint32_t half_mask) {
    int32_t sum = dot_bytes(a & half_mask, 0, b);
    return sum > INT16_MAX ? INT16_MAX : sum < INT16_MIN ? INT16_MIN : sum;
}

static inline float add_bf16_products(float sum, uint32_t a, uint32_t b) {
    sum += dyn_from_bf16((uint16_t)(a >> 16)) * dyn_from_bf16((uint16_t)(b >> 16));
    return sum + dyn_from_bf16((uint16_t)a) * dyn_from_bf16((uint16_t)b);
}

/* Kept out of line, since the kernels unroll around them. */
#define LANEWISE(type, name, parameters, lane)                                                     \
    __attribute__((noinline, unused)) static type name parameters {                                \
        type result = {0};                                                                         \
        for (size_t i = 0; i < sizeof result / 4; i++)                                             \
            result[i] = (lane);                                                                    \
        return result;                                                                             \
    }
#define LOAD(type, name)                                                                           \
    static inline type name(const void *at) {                                                      \
        type result;                                                                               \
        memcpy(&result, at, sizeof result);                                                        \
        return result;                                                                             \
    }

/* clang-format off */
LOAD(__m128i, _mm_loadu_si128)
LOAD(__m256i, _mm256_loadu_si256)
LOAD(__m256, _mm256_loadu_ps)
LOAD(__m512i, _mm512_loadu_si512)
LOAD(__m512, _mm512_loadu_ps)
static inline void _mm256_storeu_ps(float *at, __m256 x) { memcpy(at, &x, sizeof x); }
static inline void _mm512_storeu_ps(float *at, __m512 x) { memcpy(at, &x, sizeof x); }
static inline __m512i _mm512_castps_si512(__m512 x) { return (__m512i)x; }
static inline __m512 _mm512_castpd_ps(__m512d x) { return (__m512)x; }
static inline __m512d _mm512_set1_pd(double x) { return (__m512d){x, x, x, x, x, x, x, x}; }
static inline __m512 _mm512_castsi512_ps(__m512i x) { return (__m512)x; }

LANEWISE(__m256i, _mm256_set1_epi32, (int32_t x), x)
LANEWISE(__m256i, _mm256_max_epi32, (__m256i a, __m256i b), a[i] > b[i] ? a[i] : b[i])
LANEWISE(__m256, _mm256_set1_ps, (float x), x)
LANEWISE(__m256, _mm256_fmadd_ps, (__m256 a, __m256 b, __m256 c), (float)((double)a[i] * b[i] + c[i]))
LANEWISE(__m256, _mm256_cvtepi32_ps, (__m256i a), (float)a[i])
LANEWISE(__m256i, _mm256_dpbusd_avx_epi32, (__m256i s, __m256i a, __m256i b), s[i] + dot_bytes(a[i], 0, b[i]))

LANEWISE(__m512, _mm512_set1_ps, (float x), x)
LANEWISE(__m512, _mm512_add_ps, (__m512 a, __m512 b), a[i] + b[i])
LANEWISE(__m512, _mm512_sub_ps, (__m512 a, __m512 b), a[i] - b[i])
LANEWISE(__m512, _mm512_mul_ps, (__m512 a, __m512 b), a[i] * b[i])
LANEWISE(__m512, _mm512_fmadd_ps, (__m512 a, __m512 b, __m512 c), (float)((double)a[i] * b[i] + c[i]))
LANEWISE(__m512, _mm512_max_ps, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
LANEWISE(__m512, _mm512_unpacklo_ps, (__m512 a, __m512 b), (i % 2 ? b : a)[i / 4 * 4 + i % 4 / 2])
LANEWISE(__m512, _mm512_unpackhi_ps, (__m512 a, __m512 b), (i % 2 ? b : a)[i / 4 * 4 + 2 + i % 4 / 2])
LANEWISE(__m512, _mm512_shuffle_ps, (__m512 a, __m512 b, int picks), (i % 4 < 2 ? a : b)[i / 4 * 4 + (picks >> i % 4 * 2 & 3)])
LANEWISE(__m512, _mm512_shuffle_f32x4, (__m512 a, __m512 b, int picks), (i < 8 ? a : b)[(picks >> i / 4 * 2 & 3) * 4 + i % 4])
LANEWISE(__m512, _mm512_moveldup_ps, (__m512 a), a[i / 2 * 2])
LANEWISE(__m512, _mm512_movehdup_ps, (__m512 a), a[i | 1])
LANEWISE(__m512, _mm512_mask_moveldup_ps, (__m512 s, uint16_t mask, __m512 a), mask >> i & 1 ? a[i / 2 * 2] : s[i])
LANEWISE(__m512, _mm512_mask_movehdup_ps, (__m512 s, uint16_t mask, __m512 a), mask >> i & 1 ? a[i | 1] : s[i])
LANEWISE(__m512, _mm512_maskz_mov_ps, (uint16_t mask, __m512 a), mask >> i & 1 ? a[i] : 0)
LANEWISE(__m512, _mm512_cvtepi32_ps, (__m512i a), (float)a[i])
LANEWISE(__m512, _mm512_cvtph_ps, (__m256i a), dyn_from_f16((uint16_t)((uint32_t)a[i / 2] >> i % 2 * 16)))
LANEWISE(__m512, _mm512_dpbf16_ps, (__m512 s, __m512bh a, __m512bh b), add_bf16_products(s[i], a[i], b[i]))
LANEWISE(__m512i, _mm512_set1_epi32, (int32_t x), x)
LANEWISE(__m512i, _mm512_max_epi32, (__m512i a, __m512i b), a[i] > b[i] ? a[i] : b[i])
LANEWISE(__m512i, _mm512_slli_epi32, (__m512i a, int count), (int32_t)((uint32_t)a[i] << count))
LANEWISE(__m512i, _mm512_dpbusd_epi32, (__m512i s, __m512i a, __m512i b), s[i] + dot_bytes(a[i], 0, b[i]))
LANEWISE(__m512i, _mm512_madd_epi16, (__m512i a, __m512i b), (int32_t)((int64_t)short_at(a[i], 0) * short_at(b[i], 0) + (int64_t)short_at(a[i], 1) * short_at(b[i], 1)))
LANEWISE(__m512i, _mm512_cvtepu16_epi32, (__m256i a), (uint16_t)short_at(a[i / 2], i % 2))
LANEWISE(__m512i, _mm512_add_epi16, (__m512i a, __m512i b), two_shorts(short_at(a[i], 0) + short_at(b[i], 0), short_at(a[i], 1) + short_at(b[i], 1)))
LANEWISE(__m512i, _mm512_max_epi16, (__m512i a, __m512i b), two_shorts(larger_short(a[i], b[i], 0), larger_short(a[i], b[i], 1)))
LANEWISE(__m512i, _mm512_maddubs_epi16, (__m512i a, __m512i b), two_shorts(saturated_pair(a[i], b[i], 0xFFFF), saturated_pair(a[i], b[i], 0xFFFF0000)))
LANEWISE(__m512i, _mm512_cvtepi8_epi32, (__m128i a), (int32_t)((uint32_t)a[i / 4] << (24 - i % 4 * 8)) >> 24)
LANEWISE(__m512i, _mm512_cvtepi16_epi32, (__m256i a), short_at(a[i / 2], i % 2))
LANEWISE(__m256i, _mm512_extracti64x4_epi64, (__m512i a, int half), a[8 * half + i])
/* clang-format on */

static inline float _mm512_reduce_add_ps(__m512 x) {
    float sum = 0;
    for (int i = 0; i < 16; i++)
        sum += x[i];
    return sum;
}

static inline __m512 _mm512_mask_compress_ps(__m512 s, uint16_t mask, __m512 a) {
    for (int i = 0, count = 0; i < 16; i++)
        if (mask >> i & 1)
            s[count++] = a[i];
    return s;
}

static inline uint16_t _mm512_cmp_ps_mask(__m512 a, __m512 b, int predicate) {
    unsigned mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (unsigned)(predicate == _CMP_GT_OQ ? a[i] > b[i] : !(a[i] < b[i])) << i;
    return (uint16_t)mask;
}

static inline void multiply_tiles(int sum, int a, int b, int in_bf16) {
    require_product_shapes(sum, a, b);
    for (int m = 0; m < tile_rows(sum); m++) {
        uint32_t *sums = tile_state.words[sum][m];
        for (int k = 0; k < tile_rows(b); k++) {
            uint32_t left = tile_state.words[a][m][k];
            const uint32_t *right = tile_state.words[b][k];
            for (int n = 0; n < tile_state.bytes[sum] / 4; n++)
                sums[n] = in_bf16 ? dyn_bits_of_float(add_bf16_products(
                                        dyn_float_from_bits(sums[n]), left, right[n]))
                                  : sums[n] + (uint32_t)dot_bytes(left, 1, right[n]);
        }
    }
}

#define _tile_dpbssd(sum, a, b) multiply_tiles(sum, a, b, 0)
#define _tile_dpbf16ps(sum, a, b) multiply_tiles(sum, a, b, 1)
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

#endif
