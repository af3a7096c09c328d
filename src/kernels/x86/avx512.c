/* VNNI adds only the byte dot product to AVX-512. */
#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/dot4.h"

#include "kernels/vector/step_dot4.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    kernels->predict.interleave = 4;
    kernels->predict.mean_estimates = mean_estimates_dot4;
    kernels->predict.best_estimates = best_estimates_dot4;
    fill_byte_products(kernels);
    kernels->predict.strip_scores_bytes = strip_scores_dot4;
}

const dyn_isa dyn_avx512_isa = {.name = "avx512",
                                .base = &dyn_avx512bw_isa,
                                .fill = fill,
                                .needs = {[DYN_CPUID_7_ECX] = bit_AVX512VNNI}};
