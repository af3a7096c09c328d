/* step_codes.h, for an instruction set that has a dot product of four bytes. */
#pragma once

#include "kernels/shapes.h"

typedef int32_t code_sums __attribute__((vector_size(4 * LANES)));

DYN_INLINE code_sums code_sums_add(code_sums sums, code_sums codes, code_sums factors) {
    return (code_sums)ivec_dot4((ivec)sums, (ivec)codes, (ivec)factors);
}

DYN_INLINE code_sums code_sums_total(code_sums sums) {
    return sums;
}

#include "kernels/vector/step_codes.h"
