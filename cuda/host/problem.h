/* Checks shared by the entry points, and the translation of a problem for the kernels. */
#ifndef DYNATTN_CUDA_PROBLEM_H
#define DYNATTN_CUDA_PROBLEM_H

#include "kernels/launch.h"

#include <dynattn/cuda.h>

#include <stdbool.h>

/* Checks the problem, and `output` if the call writes one. Fills all of `gpu` but its rows. */
dynattn_status gpu_read_problem(const dynattn_problem *problem, const dynattn_tensor *output,
                                bool writes_output, gpu_problem *gpu);

/* Whether the kernels can use a tensor in place. */
bool gpu_is_aligned(const dynattn_tensor *tensor);
gpu_rows gpu_rows_of(const dynattn_tensor *aligned);

/* Makes the launch's device current, and refuses one that is too old. Pair with gpu_end(), which
 * turns a launcher's `error` into a status. */
dynattn_status gpu_begin(const dynattn_cuda_launch *launch, int32_t *previous, int32_t *capability);
dynattn_status gpu_end(const dynattn_cuda_launch *launch, int32_t previous, const char *error);

#endif
