/* dynattn on NVIDIA GPUs, sm_80 and later: libdynattn_cuda. It has run only under emulation, never
 * on a GPU. docs/cuda.md says how it was checked, and what it supports.
 *
 * Problems, options and tensors are those of dynattn.h. The structs themselves, and the arrays in
 * the options, are in host memory. The tensors' data, problem.extents and problem.sinks are in
 * device memory. The host cannot check those without waiting, so extents and offsets are clamped to
 * their tensors, and a sink that is NaN or plus infinity gives NaN.
 *
 * A call checks its arguments, queues kernels on the caller's stream and returns. It neither waits
 * for the device nor allocates, so a graph can capture it. Calls that may run at the same time need
 * a workspace each. What this back end cannot do is DYNATTN_UNSUPPORTED, before anything is queued.
 */
#ifndef DYNATTN_CUDA_H
#define DYNATTN_CUDA_H

#include "dynattn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last dynattn_cuda_*() call failed. Valid until its next failure. */
DYNATTN_API const char *dynattn_cuda_last_error(void);

/* Where a call runs. Its pointers are to device memory. */
typedef struct dynattn_cuda_launch {
    size_t size;
    int32_t device;  /* the thread's current device is left as it was */
    void *stream;    /* a cudaStream_t of that device */
    void *workspace; /* aligned to 16 bytes; need not be cleared or kept */
    size_t workspace_bytes;
    /* Optional, [H][2]. Each head's visible and kept scores are added to it. */
    int64_t *counts;
    /* Optional, [B][H][ceil(Lq / plan.tile_rows)][ceil(Lk / 32)]. Receives the pattern: a tile
     * kept key j if bit j % 32 of its word j / 32 is set. Tiles start at query_begin. */
    uint32_t *kept;
    /* Optional, [B][H][ceil(Lq / plan.tile_rows)][Lk]. Receives n for a key that was kept with the
     * inclusion probability 2^-n, so that its multiplier in a dynattn_pattern is 2^n. It receives 0
     * for the keys that were left out. */
    uint8_t *doublings;
    /* Optional, [2]. Each row that sees a key adds its expected squared error, relative to its
     * squared output, to the first, and 1 to the second. So sqrt(errors[0] / errors[1]) is the
     * `error` of dynattn_stats. The first becomes NaN if keys were dropped with no sample. */
    double *errors;
} dynattn_cuda_launch;

static inline dynattn_cuda_launch dynattn_cuda_default_launch(void) {
    dynattn_cuda_launch launch;
    memset(&launch, 0, sizeof launch);
    launch.size = sizeof launch;
    return launch;
}

/* ---- The fused call: methods "tile", "xm" and "dense" ---- */

/* What a call will do. It follows from the options and the tensors' shapes, strides and alignment,
 * never from their values. */
typedef struct dynattn_cuda_plan {
    size_t size; /* set by the caller */
    size_t workspace_bytes;
    int32_t tile_rows; /* rows that share one selection */
    const char *path;  /* "sparse" or "dense" */
    const char *note;  /* why "tile" falls back to dense, or "" */
} dynattn_cuda_plan;

/* Makes every check of these arguments that dynattn_cuda_attention() makes. Needs no device. */
DYNATTN_API dynattn_status dynattn_cuda_plan_attention(const dynattn_problem *problem,
                                                       const dynattn_options *options,
                                                       const dynattn_tensor *output,
                                                       dynattn_cuda_plan *plan);

/* Writes `output`, [B, H, Lq, Dv] of the type of q, k and v: bf16 or f16. `options` may be NULL. */
DYNATTN_API dynattn_status dynattn_cuda_attention(const dynattn_problem *problem,
                                                  const dynattn_options *options,
                                                  const dynattn_tensor *output,
                                                  const dynattn_cuda_launch *launch);

/* ---- DSA's three kernels ---- */

/* A pattern whose tiles have 4 or 8 rows, and values on it, all in device memory. Entry e holds
 * one key's values for its tile's rows. */
typedef struct dynattn_cuda_vectors {
    size_t size;
    int32_t tile_rows;
    int64_t count;          /* entries */
    const int64_t *offsets; /* as in dynattn_pattern */
    const int32_t *indices; /* [count]; a key out of range counts as hidden */
    float *scores;          /* [count][tile_rows], aligned to 16 bytes */
    void *probabilities;    /* [count][tile_rows] of q's type, aligned to 16 bytes */
} dynattn_cuda_vectors;

/* All three take the same problem, whose rows must be contiguous, aligned to 16 bytes and a
 * multiple of 16 bytes long. They use only the launch's device and stream. */

/* Writes the scores, with minus infinity where a row does not see the key. */
DYNATTN_API dynattn_status dynattn_cuda_sddmm(const dynattn_problem *problem,
                                              const dynattn_cuda_vectors *vectors,
                                              const dynattn_cuda_launch *launch);

/* Reads the scores and writes the probabilities. */
DYNATTN_API dynattn_status dynattn_cuda_softmax(const dynattn_problem *problem,
                                                const dynattn_cuda_vectors *vectors,
                                                const dynattn_cuda_launch *launch);

/* Reads the probabilities and writes `output`. */
DYNATTN_API dynattn_status dynattn_cuda_spmm(const dynattn_problem *problem,
                                             const dynattn_cuda_vectors *vectors,
                                             const dynattn_tensor *output,
                                             const dynattn_cuda_launch *launch);

#ifdef __cplusplus
}
#endif

#endif
