// Floats as integers of the same order, for atomics and for sorting.
#pragma once

#include "kernels/head.cuh"

namespace dynattn {

// Zero is below every number.
DEVICE uint32_t ordered(float value) {
    const uint32_t bits = bits_of(value);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

DEVICE float from_ordered(uint32_t bits) {
    return float_of(bits >> 31 ? bits & ~(1u << 31) : ~bits);
}

} // namespace dynattn
