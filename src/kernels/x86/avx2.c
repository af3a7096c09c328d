/* AVX2 with FMA and F16C. */
#include "kernels/floats.h"

#include <immintrin.h>

enum { LANES = 8, PATCH_VECS = 2, PATCH_COLUMNS = 6 };
typedef __m256 vec;

/* clang-format off */
static inline vec vec_set(float x) { return _mm256_set1_ps(x); }
static inline vec vec_load(const float *at) { return _mm256_loadu_ps(at); }
static inline vec vec_load_f16(const char *at) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)at)); }
static inline vec vec_load_i8(const char *at) { return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)at))); }
static inline vec vec_load_bf16(const char *at) { return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)at)), 16); }
static inline vec vec_load_nibbles(const char *at, int shift) { return _mm256_cvtepi32_ps(_mm256_srli_epi32(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)at)), shift) & _mm256_set1_epi32(15)); }
static inline vec vec_in_register(vec x) { __asm__("" : "+x"(x)); return x; }
static inline void vec_store(float *at, vec x) { _mm256_storeu_ps(at, x); }
static inline vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
static inline vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
/* clang-format on */

static inline float vec_total(vec x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

static inline uint32_t vec_bits_above(vec x, vec threshold) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(x, threshold, _CMP_GT_OQ));
}

static inline vec vec_zero_below(vec x, vec test, vec threshold) {
    return _mm256_and_ps(x, _mm256_cmp_ps(test, threshold, _CMP_NLT_UQ));
}

#include "kernels/vector/body.h"

/* Eight rows by four columns. */
static inline void transpose_patch(const float *source, int64_t source_stride, float *destination,
                                   int64_t destination_stride) {
    vec row[4];
    DYN_UNROLL for (int r = 0; r < 4; r++) {
        row[r] = _mm256_set_m128(_mm_loadu_ps(source + (r + 4) * source_stride),
                                 _mm_loadu_ps(source + r * source_stride));
    }
    vec low01 = _mm256_unpacklo_ps(row[0], row[1]);
    vec high01 = _mm256_unpackhi_ps(row[0], row[1]);
    vec low23 = _mm256_unpacklo_ps(row[2], row[3]);
    vec high23 = _mm256_unpackhi_ps(row[2], row[3]);
    vec_store(destination, _mm256_shuffle_ps(low01, low23, 0x44));
    vec_store(destination + destination_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
    vec_store(destination + 2 * destination_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    vec_store(destination + 3 * destination_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
}

static void transpose(const void *source, int64_t source_stride, int rows, int columns,
                      void *destination, int64_t destination_stride) {
    const float *from = source;
    float *to = destination;
    int whole_rows = rows / 8 * 8;
    int whole_columns = columns / 4 * 4;
    for (int64_t r = 0; r < whole_rows; r += 8)
        for (int64_t c = 0; c < whole_columns; c += 4)
            transpose_patch(from + r * source_stride + c, source_stride,
                            to + c * destination_stride + r, destination_stride);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; c++)
            memcpy(to + c * destination_stride + r, from + r * source_stride + c, sizeof *to);
}

enum { INT16_LANES = 16, PAIR_VECS = 2, PAIR_ROWS = 4, BYTE_VECS = 4, BYTE_COLUMNS = 2 };
typedef __m256i svec;

/* clang-format off */
static inline svec svec_set_pairs(uint32_t word) { return _mm256_set1_epi32((int32_t)word); }
static inline svec svec_load(const uint8_t *at) { return _mm256_loadu_si256((const void *)at); }
static inline svec svec_add(svec a, svec b) { return _mm256_add_epi16(a, b); }
static inline vec svec_add_pairs(svec x) { return _mm256_cvtepi32_ps(_mm256_madd_epi16(x, _mm256_set1_epi32(0x10001))); }
static inline svec svec_max(svec a, svec b) { return _mm256_max_epi16(a, b); }
/* clang-format on */

static inline svec svec_dot2(svec sum, svec keys, svec factors) {
    /* Left to itself, GCC regroups the additions and copies or spills the sums. */
    __asm__("vpaddw %1, %0, %0" : "+x"(sum) : "x"(_mm256_maddubs_epi16(keys, factors)));
    return sum;
}

static inline void svec_add_floats(float *at, svec x, float factor) {
    vec low = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm256_castsi256_si128(x)));
    vec high = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm256_extracti128_si256(x, 1)));
    vec_store(at, low * factor + vec_load(at));
    vec_store(at + LANES, high * factor + vec_load(at + LANES));
}

#include "kernels/vector/dot2.h"

/* Two 16-bit sums in each lane. As __m256i, GCC would copy them in every turn of the loop. */
typedef int16_t code_sums __attribute__((vector_size(32)));

static inline code_sums code_sums_add(code_sums sums, code_sums codes, code_sums factors) {
    __m256i products = _mm256_maddubs_epi16((__m256i)codes, (__m256i)factors);
    __asm__("vpaddw %1, %0, %0" : "+x"(sums) : "x"(products)); /* see svec_dot2() */
    return sums;
}

static inline __m256i code_sums_total(code_sums sums) {
    return _mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

#include "kernels/vector/step_codes.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    fill_shared_kernels(kernels);
    kernels->predict.interleave = 2;
    kernels->convert.transpose = transpose;
    kernels->predict.mean_estimates = mean_estimates_dot2;
    kernels->predict.best_estimates = best_estimates_dot2;
    fill_byte_products(kernels);
}

const dyn_isa dyn_avx2_isa = {
    .name = "avx2",
    .base = &dyn_scalar_isa,
    .fill = fill,
    .needs = {[DYN_CPUID_1_ECX] = bit_AVX | bit_FMA | bit_F16C | bit_POPCNT,
              [DYN_CPUID_7_EBX] = bit_AVX2 | bit_BMI,
              [DYN_SAVED_REGISTERS] = 0x6}};
