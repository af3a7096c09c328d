/* The entry points of DSA's three kernels. */
#include "core/error.h"
#include "host/problem.h"

typedef enum stage { SDDMM, SOFTMAX, SPMM } stage;

static dynattn_status read_rows(const dynattn_tensor *tensor, const char *name, gpu_rows *rows) {
    if (!gpu_is_aligned(tensor))
        return DYN_UNSUPPORTED("%s must have contiguous rows, aligned to 16 bytes and a multiple "
                               "of 8 elements long, for DSA's kernels",
                               name);
    *rows = gpu_rows_of(tensor);
    return DYNATTN_OK;
}

static dynattn_status check_array(const void *array, bool needed, int alignment, const char *name) {
    if (needed && (!array || (uintptr_t)array % alignment != 0))
        return DYN_INVALID("vectors.%s is NULL or not aligned to %d bytes", name, alignment);
    return DYNATTN_OK;
}

static dynattn_status check_vectors(const dynattn_cuda_vectors *vectors, stage which) {
    if (vectors->tile_rows != 4 && vectors->tile_rows != 8)
        return DYN_UNSUPPORTED("vectors.tile_rows is %d, but must be 4 or 8", vectors->tile_rows);
    if (vectors->count < 0 || vectors->count > INT64_C(1) << 48)
        return DYN_INVALID("vectors.count is negative or larger than any memory");
    bool any = vectors->count > 0;
    DYN_TRY(check_array(vectors->offsets, true, 8, "offsets"));
    DYN_TRY(check_array(vectors->indices, any, 4, "indices"));
    DYN_TRY(check_array(vectors->scores, any && which != SPMM, 16, "scores"));
    return check_array(vectors->probabilities, any && which != SDDMM, 16, "probabilities");
}

static dynattn_status run(stage which, const dynattn_problem *given_problem,
                          const dynattn_cuda_vectors *given_vectors, const dynattn_tensor *output,
                          const dynattn_cuda_launch *given_launch) {
    dynattn_problem problem;
    gpu_problem gpu;
    DYN_TRY(gpu_read_problem(given_problem, output, which == SPMM, &problem, &gpu));
    if (problem.sinks)
        return DYN_UNSUPPORTED("sinks is not supported by DSA's kernels");
    DYN_TRY(read_rows(&problem.q, "q", &gpu.q));
    DYN_TRY(read_rows(&problem.k, "k", &gpu.k));
    DYN_TRY(read_rows(&problem.v, "v", &gpu.v));
    if (which == SPMM)
        DYN_TRY(read_rows(output, "output", &gpu.output));
    dynattn_cuda_vectors vectors = {0};
    DYN_TRY(DYN_READ_STRUCT(given_vectors, &vectors, probabilities, "vectors"));
    DYN_TRY(check_vectors(&vectors, which));
    dynattn_cuda_launch launch;
    DYN_TRY(gpu_read_launch(given_launch, &launch));
    if (launch.counts || launch.kept)
        return DYN_INVALID("launch.counts and launch.kept are only for dynattn_cuda_attention");

    const gpu_vectors on_device = {vectors.offsets,   vectors.indices, vectors.count,
                                   vectors.tile_rows, vectors.scores,  vectors.probabilities};
    int32_t previous, capability;
    DYN_TRY(gpu_begin(&launch, &previous, &capability));
    const char *error = (which == SDDMM     ? gpu_sddmm
                         : which == SOFTMAX ? gpu_softmax
                                            : gpu_spmm)(&gpu, &on_device, launch.stream);
    return gpu_end(&launch, previous, error);
}

dynattn_status dynattn_cuda_sddmm(const dynattn_problem *problem,
                                  const dynattn_cuda_vectors *vectors,
                                  const dynattn_cuda_launch *launch) {
    return run(SDDMM, problem, vectors, NULL, launch);
}

dynattn_status dynattn_cuda_softmax(const dynattn_problem *problem,
                                    const dynattn_cuda_vectors *vectors,
                                    const dynattn_cuda_launch *launch) {
    return run(SOFTMAX, problem, vectors, NULL, launch);
}

dynattn_status dynattn_cuda_spmm(const dynattn_problem *problem,
                                 const dynattn_cuda_vectors *vectors, const dynattn_tensor *output,
                                 const dynattn_cuda_launch *launch) {
    return run(SPMM, problem, vectors, output, launch);
}
