/* Checks shared by the entry points, and the translation of a problem for the kernels. */
#ifndef DYNATTN_CUDA_PROBLEM_H
#define DYNATTN_CUDA_PROBLEM_H

#include "kernels/launch.h"

#include <dynattn/cuda.h>

#include <stdbool.h>

/* Copies a problem of any release and checks it, and `output` if the call writes one. Fills all of
 * `gpu` but its rows. */
dynattn_status gpu_read_problem(const dynattn_problem *given, const dynattn_tensor *output,
                                bool writes_output, dynattn_problem *problem, gpu_problem *gpu);

/* Copies a launch of any release. */
dynattn_status gpu_read_launch(const dynattn_cuda_launch *given, dynattn_cuda_launch *launch);

/* Whether the kernels can use a tensor in place. */
bool gpu_is_aligned(const dynattn_tensor *tensor);
gpu_rows gpu_rows_of(const dynattn_tensor *aligned);

/* Makes the launch's device current, and refuses one that is too old. Pair with gpu_end(), which
 * turns a launcher's `error` into a status. */
dynattn_status gpu_begin(const dynattn_cuda_launch *launch, int32_t *previous, int32_t *capability);
dynattn_status gpu_end(const dynattn_cuda_launch *launch, int32_t previous, const char *error);

#endif
