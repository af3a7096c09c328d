// The matrix instructions, each called by all 32 lanes with their own fragments.
#pragma once

#include "kernels/types.cuh"

namespace dynattn::twin {

enum class Element { bf16, f16, int8 };

float from_16_bits(Element type, uint16_t bits);
uint16_t to_16_bits(Element type, float value); // to nearest, ties to even

Chunk ldmatrix(const void *row, bool transposed);
void mma(Element type, void *d, const Chunk &a, uint32_t b0, uint32_t b1);

// `d` and `a` are used at the wait, and must live until then.
void wgmma(Element type, int columns, void *d, const Chunk *a, uint64_t b, bool transposed,
           bool add);

} // namespace dynattn::twin
