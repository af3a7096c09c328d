/* DynaX's fixed-point operators. With their order in dynax_select.c and dynax_execute.c, they are
 * the specification that the RTL matches bit for bit. No maximum is subtracted from a score: an
 * exponential carries its own exponent. Since shifts drop bits, the order of addition is part of
 * the specification. */
#ifndef DYNATTN_SIM_DYNAX_NUMBER_H
#define DYNATTN_SIM_DYNAX_NUMBER_H

#include "../rtl/driver/dynax_scales.h"
#include "design.h"

enum {
    EXPONENT_BITS = 12,
    FRACTION_BITS = 7, /* a score is counted in 128ths of an octave */
    TERM_BITS = 15,    /* the exponential of an estimate */
    WEIGHT_BITS = 11,  /* the exponential of a score */
    DROPPED_BITS = 5,  /* rounded off a slot's partial sum */
    LONGEST_SHIFT = 31,
    LOWEST_EXPONENT = -(1 << (EXPONENT_BITS - 1)),
    ONE = 1 << (DATA_BITS - 2) /* the value whose weighted sum is the denominator */
};

/* value x 2^exponent. Sums keep the largest exponent seen and are never normalised. */
typedef struct scaled {
    int64_t exponent, value;
} scaled;

/* Checks the design, and the head's sizes and registers. */
dynattn_status check_registers(const dynattn_sim_design *design, const dynattn_sim_head *head);

/* value / 2^shift, with halves going up. */
static inline int64_t shift_rounding(int64_t value, int64_t shift) {
    return ((value >> (shift - 1)) + 1) >> 1;
}

static inline int64_t saturate(int64_t value, int64_t bits) {
    const int64_t highest = ((int64_t)1 << (bits - 1)) - 1;
    return max64(-highest - 1, min64(value, highest));
}

/* A word from memory, rounded to its top `bits`. */
static inline int16_t round_word(int16_t word, int64_t bits) {
    return (int16_t)saturate(shift_rounding(word, WORD_BITS - bits), bits);
}

/* 2^(octaves / 128) x 2^(bits - 1), from a cubic that is within 0.03%. */
static inline scaled exponential(int64_t octaves, int64_t bits) {
    const int64_t clamped = saturate(octaves, EXPONENT_BITS + FRACTION_BITS);
    const int64_t fraction = clamped & ((1 << FRACTION_BITS) - 1);
    const int64_t quadratic = 3729 + (1263 * fraction >> FRACTION_BITS);
    const int64_t linear = 11389 + (quadratic * fraction >> FRACTION_BITS);
    const int64_t value = 16384 + (linear * fraction >> FRACTION_BITS);
    return (scaled){clamped >> FRACTION_BITS, shift_rounding(2 * value, 16 - bits)};
}

static inline scaled empty_sum(void) {
    return (scaled){LOWEST_EXPONENT, 0};
}

/* The shift that takes a value from its own exponent up to a target. */
static inline int64_t distance(int64_t own, int64_t target) {
    return min64(target - own, LONGEST_SHIFT);
}

static inline int64_t aligned(scaled number, int64_t exponent) {
    return number.value >> distance(number.exponent, exponent);
}

static inline scaled add_scaled(scaled a, scaled b) {
    const int64_t exponent = max64(a.exponent, b.exponent);
    return (scaled){exponent, aligned(a, exponent) + aligned(b, exponent)};
}

/* 2^14 x numerator / denominator, through a 14-bit reciprocal. The denominator is 0 or at least
 * 2^15. */
static inline int16_t divide(int64_t numerator, int64_t denominator) {
    if (denominator == 0) {
        return 0;
    }
    const int64_t excess = index_bits((denominator >> 15) + 1);
    const int64_t reciprocal = ((int64_t)1 << 25) / (denominator >> (excess + 2));
    return (int16_t)saturate(shift_rounding((numerator >> excess) * reciprocal, 13), WORD_BITS);
}

#endif
