/* NEON's vector operations. scalar/scalar.c says what each means. */
#pragma once

#include <arm_neon.h>
#include <stdint.h>

enum { LANES = 4, PATCH_VECS = 4, PATCH_COLUMNS = 6, DOT_VECS = 2, DOT_ROWS = 8 };
enum { BYTE_VECS = 4, BYTE_COLUMNS = 4 };
typedef float32x4_t vec;
typedef int32x4_t ivec;

/* clang-format off */
static inline vec vec_set(float x) { return vdupq_n_f32(x); }
static inline vec vec_load(const float *at) { return vld1q_f32(at); }
static inline vec vec_load_f16(const char *at) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const void *)at))); }
static inline void vec_store(float *at, vec x) { vst1q_f32(at, x); }
static inline vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
static inline vec vec_max(vec a, vec b) { return vmaxnmq_f32(a, b); }
static inline float vec_total(vec x) { return vaddvq_f32(x); }
static inline ivec ivec_set(int32_t x) { return vdupq_n_s32(x); }
static inline ivec ivec_load(const uint8_t *at) { return vreinterpretq_s32_u8(vld1q_u8(at)); }
static inline vec ivec_to_floats(ivec x) { return vcvtq_f32_s32(x); }
static inline ivec ivec_max(ivec a, ivec b) { return vmaxq_s32(a, b); }
static inline void ivec_store_floats(float *at, ivec x, float factor) { vec_store(at, vcvtq_f32_s32(x) * factor); }
/* clang-format on */

static inline ivec ivec_load_i8(const char *at) {
    uint32_t four;
    __builtin_memcpy(&four, at, sizeof four);
    int16x8_t halves = vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(four)));
    return vmovl_s16(vget_low_s16(halves));
}

/* clang-format off */
static inline vec vec_load_i8(const char *at) { return vcvtq_f32_s32(ivec_load_i8(at)); }
static inline vec vec_load_nibbles(const char *at, int shift) { return vcvtq_f32_s32(ivec_load_i8(at) >> shift & 15); }
static inline vec vec_load_bf16(const char *at) { return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8((const void *)at)), 16)); }
static inline vec vec_in_register(vec x) { return x; }
/* clang-format on */

static inline ivec ivec_dot4(ivec sum, ivec keys, ivec factors) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(keys), vreinterpretq_s8_s32(factors));
}

static inline uint32_t vec_bits_above(vec x, vec threshold) {
    const uint32_t bits[LANES] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(vcgtq_f32(x, threshold), vld1q_u32(bits)));
}

static inline vec vec_zero_below(vec x, vec test, vec threshold) {
    return vreinterpretq_f32_u32(vbicq_u32(vreinterpretq_u32_f32(x), vcltq_f32(test, threshold)));
}
