/* Integer and bitmap helpers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct dyn_range {
    int64_t begin, end;
} dyn_range;

static inline int64_t dyn_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t dyn_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t dyn_clamp(int64_t x, int64_t low, int64_t high) {
    return dyn_min(dyn_max(x, low), high);
}

static inline dyn_range dyn_overlap(dyn_range a, dyn_range b) {
    int64_t begin = dyn_max(a.begin, b.begin);
    return (dyn_range){begin, dyn_max(dyn_min(a.end, b.end), begin)};
}

static inline int64_t dyn_ceil_div(int64_t x, int64_t divisor) {
    return (x + divisor - 1) / divisor;
}

static inline int64_t dyn_round_up(int64_t x, int64_t multiple) {
    return dyn_ceil_div(x, multiple) * multiple;
}

static inline float dyn_float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint32_t dyn_bits_of_float(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* Turns neighbouring numbers into unrelated ones. */
static inline uint32_t dyn_scramble(uint32_t x) {
    x *= 0x9E3779B1U;
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    return (x ^ x >> 13) * 0xC2B2AE35U;
}

/* A uniform variate: evenly spread between 0 and 1, and never either. */
static inline float dyn_uniform(uint32_t seed) {
    return (float)(int32_t)(dyn_scramble(seed) >> 8 | 1) * 0x1p-24F;
}

/* The natural logarithm within 0.006, from a float's own exponent and digits. */
static inline float dyn_rough_log(float x) {
    uint32_t bits = dyn_bits_of_float(x);
    float digits = (float)(int32_t)(bits & 0x7FFFFF) * 0x1p-23F;
    float octaves = (float)((int32_t)(bits >> 23) - 127) + digits + 0.3466F * digits * (1 - digits);
    return 0.693147F * octaves;
}

static inline int dyn_count_bits(uint64_t bits) {
    return __builtin_popcountll(bits);
}

/* Most words of a bitmap are empty or full, and a portable count of one is slow. */
static inline int dyn_count_in(const uint64_t *bitmap, int words) {
    int count = 0;
    for (int word = 0; word < words; word++)
        count += bitmap[word] == ~UINT64_C(0) ? 64
                 : bitmap[word]               ? dyn_count_bits(bitmap[word])
                                              : 0;
    return count;
}

/* `bits` must not be zero. */
static inline int dyn_lowest_bit(uint64_t bits) {
    return __builtin_ctzll(bits);
}

static inline int dyn_highest_bit(uint64_t bits) {
    return 63 - __builtin_clzll(bits);
}

/* Bits [begin, end) of a word; either bound may lie outside it. */
static inline uint64_t dyn_bit_range(int64_t begin, int64_t end) {
    begin = dyn_max(begin, 0);
    end = dyn_min(end, 64);
    return begin < end ? (~UINT64_C(0) >> (64 - (end - begin))) << begin : 0;
}

static inline bool dyn_test_bit(const uint64_t *bitmap, int64_t index) {
    return (bitmap[index >> 6] >> (index & 63)) & 1;
}

static inline void dyn_set_bit(uint64_t *bitmap, int64_t index) {
    bitmap[index >> 6] |= UINT64_C(1) << (index & 63);
}

static inline void dyn_clear_bit(uint64_t *bitmap, int64_t index) {
    bitmap[index >> 6] &= ~(UINT64_C(1) << (index & 63));
}

/* Writes base + the index of each set bit, ascending, and returns how many. */
static inline int64_t dyn_list_bits(const uint64_t *bitmap, int64_t words, int64_t base,
                                    int32_t *list) {
    int64_t count = 0;
    for (int64_t word = 0; word < words; word++)
        for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1)
            list[count++] = (int32_t)(base + word * 64 + dyn_lowest_bit(bits));
    return count;
}
