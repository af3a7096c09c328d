/* NEON with the dot product extension. */
#include "kernels/arm/neon_ops.h"

#include "kernels/vector/body.h"
#include "kernels/vector/dot4.h"

#include "kernels/vector/step_dot4.h"

static void fill(dyn_kernels *kernels) {
    kernels->step.code_products = code_products;
    fill_shared_kernels(kernels);
    kernels->predict.interleave = 4;
    kernels->predict.mean_estimates = mean_estimates_dot4;
    kernels->predict.best_estimates = best_estimates_dot4;
    fill_byte_products(kernels);
    kernels->predict.strip_scores_bytes = strip_scores_dot4;
}

const dyn_isa dyn_neon_isa = {
    .name = "neon", .base = &dyn_scalar_isa, .fill = fill, .needs = {[DYN_HWCAP] = DYN_HWCAP_DOT}};
