/* Plain C, as vectors of one lane. It states what each vector operation means. */
#include "kernels/floats.h"

enum { LANES = 1, PATCH_VECS = 8, PATCH_COLUMNS = 4, DOT_VECS = 2, DOT_ROWS = 4 };
enum { BYTE_VECS = 2, BYTE_COLUMNS = 4 };
typedef float vec;
typedef int32_t ivec;

/* clang-format off */
static inline vec vec_set(float x) { return x; }
static inline vec vec_load(const float *at) { return *at; }
static inline vec vec_load_f16(const char *at) { return dyn_load(DYNATTN_F16, at); }
static inline vec vec_load_i8(const char *at) { return (float)(int8_t)*at; }
static inline vec vec_load_bf16(const char *at) { return dyn_load(DYNATTN_BF16, at); }
static inline vec vec_load_nibbles(const char *at, int shift) { return (float)((uint8_t)*at >> shift & 15); }
static inline vec vec_in_register(vec x) { return x; } /* so that several uses share one load */
static inline void vec_store(float *at, vec x) { *at = x; }
static inline vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
static inline vec vec_max(vec a, vec b) { return a > b ? a : b; } /* b if a is NaN */
static inline float vec_total(vec x) { return x; }
static inline uint32_t vec_bits_above(vec x, vec threshold) { return x > threshold; }
static inline vec vec_zero_below(vec x, vec test, vec threshold) { return test < threshold ? 0 : x; }
static inline ivec ivec_set(int32_t x) { return x; }
static inline vec ivec_to_floats(ivec x) { return (float)x; }
static inline ivec ivec_max(ivec a, ivec b) { return a > b ? a : b; }
static inline void ivec_store_floats(float *at, ivec x, float factor) { *at = (float)x * factor; }
/* clang-format on */

static inline ivec ivec_load(const uint8_t *at) {
    return (ivec)(at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24);
}

/* Key bytes are below 128, so they may be read as signed or unsigned; factors are signed. */
static inline ivec ivec_dot4(ivec sum, ivec keys, ivec factors) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (uint8_t)((uint32_t)keys >> shift) * (int8_t)((uint32_t)factors >> shift);
    return sum;
}

#include "kernels/vector/body.h"
#include "kernels/vector/dot4.h"

static void transpose(const void *source, int64_t source_stride, int rows, int columns,
                      void *destination, int64_t destination_stride) {
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++)
            memcpy((char *)destination + 4 * (c * destination_stride + r),
                   (const char *)source + 4 * (r * source_stride + c), 4);
}

#include "kernels/vector/step_dot4.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    fill_shared_kernels(kernels);
    kernels->predict.interleave = 4;
    kernels->convert.transpose = transpose;
    kernels->predict.mean_estimates = mean_estimates_dot4;
    kernels->predict.best_estimates = best_estimates_dot4;
    fill_byte_products(kernels);
}

const dyn_isa dyn_scalar_isa = {.name = "scalar", .fill = fill};
