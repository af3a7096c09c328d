/* The options, as far as this back end serves them. */
#ifndef DYNATTN_CUDA_SETTINGS_H
#define DYNATTN_CUDA_SETTINGS_H

#include "kernels/launch.h"

#include <stdbool.h>

typedef enum gpu_method { GPU_DENSE, GPU_TILE, GPU_XM } gpu_method;
typedef enum gpu_isa { GPU_BEST_ISA, GPU_SM_80, GPU_SM_90A } gpu_isa;

typedef struct gpu_settings {
    gpu_method method;
    gpu_isa isa;
    float threshold, tolerance;
    bool samples, never_dense;
    gpu_xm xm; /* all but its buffers */
} gpu_settings;

/* `problem` must have passed its checks; `options` may be NULL. */
dynattn_status gpu_read_settings(const dynattn_problem *problem, const dynattn_options *options,
                                 gpu_settings *settings, float factors[GPU_MAX_FACTORS]);

#endif
