/* AVX-512 with VNNI. */
#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/body.h"
#include "kernels/vector/dot4.h"
#include "kernels/x86/avx512_panel.h"

void dyn_fill_avx512(dyn_kernels *kernels) {
    fill_shared_kernels(kernels);
    kernels->panel_scores = spread_scores;
    kernels->panel_values = spread_values;
    kernels->interleave = 4;
    kernels->best_estimates = best_estimates_dot4;
    kernels->strip_scores_bytes = strip_scores_dot4;
}
