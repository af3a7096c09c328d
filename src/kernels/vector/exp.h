/* The exponential that every softmax here uses.
 *
 * The headers in this folder are bodies, compiled once for each instruction set after a header
 * that defines `vec` as a type with + - and *, its other operations and the patch: LANES,
 * PATCH_VECS and PATCH_COLUMNS. */
#pragma once

#include "core/base.h"
#include "kernels/floats.h"
#include "kernels/kernels.h"

DYN_INLINE vec low_bits_as_exponent(vec x) {
    uint32_t __attribute__((vector_size(sizeof x))) bits;
    memcpy(&bits, &x, sizeof x);
    bits <<= 23;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* For x <= 0, within 3e-7 near 0. Exactly 0 below -60, which keeps slow subnormal numbers out of
 * the sums, and NaN for NaN. */
DYN_INLINE vec vec_exp(vec x) {
    const vec log2e = vec_set(1.44269504F);
    const vec rounder = vec_set(0x1.8p23F + 127); /* leaves the biased exponent in the low bits */
    vec exponent = vec_fma(x, log2e, rounder);
    vec f = vec_fma(x, log2e, rounder - exponent);
    vec power = vec_fma(f, vec_set(1.32647272e-3F), vec_set(9.67151264e-3F));
    power = vec_fma(f, power, vec_set(5.55073374e-2F));
    power = vec_fma(f, power, vec_set(2.40222421e-1F));
    power = vec_fma(f, power, vec_set(6.93146978e-1F));
    power = vec_fma(f, power, vec_set(1));
    return vec_zero_below(power * low_bits_as_exponent(exponent), x, vec_set(-60));
}

/* Within 1.1%, and right on average, for weights that will be rounded to bytes. Below -60, and for
 * NaN, it gives about 1e-26.
 *
 * A float whose bits are 2^23 (y + 127) is 2^y with straight lines between the whole y. The sum of
 * two such curves, half an octave apart, has a quarter of the error, and averages 2^1.0575 times
 * 2^y. */
DYN_INLINE vec vec_rough_exp(vec x) {
    const float origin =
        512 + 127 - 1.0575F; /* from 512 up, a float's digits hold 2^14 (y + 127) */
    vec lower = vec_max(vec_fma(x, vec_set(1.44269504F), vec_set(origin)), vec_set(origin - 86));
    uint32_t __attribute__((vector_size(sizeof x))) bits;
    memcpy(&bits, &lower, sizeof x);
    bits <<= 9;
    memcpy(&lower, &bits, sizeof x);
    bits += 1 << 22;
    memcpy(&x, &bits, sizeof x);
    return vec_fma(x, vec_set(0.70710678F), lower);
}
