/* The workspace and the order of the kernels, for methods "tile" and "dense". */
#ifndef DYNATTN_CUDA_ROUNDS_H
#define DYNATTN_CUDA_ROUNDS_H

#include "core/memory.h"
#include "host/settings.h"

gpu_tile gpu_lay_out_sparse(const gpu_problem *problem, const gpu_settings *settings,
                            dyn_arena *arena);
gpu_tile gpu_lay_out_dense(const gpu_problem *problem, dyn_arena *arena);

/* Each returns NULL, or the runtime's reason for refusing a launch. */
const char *gpu_queue_sparse(const gpu_problem *problem, gpu_tile plan, void *stream);
const char *gpu_queue_dense(const gpu_problem *problem, gpu_tile plan, void *stream);

#endif
