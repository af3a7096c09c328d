#include "host/problem.h"

#include "core/base.h"
#include "core/error.h"
#include "tensor/check.h"

#include <float.h>
#include <inttypes.h>

const char *dynattn_cuda_last_error(void) {
    return dynattn_last_error(); /* this library's own copy */
}

static const char *unsupported_modifier(const dynattn_problem *problem) {
    if (problem->mask.data)
        return "mask";
    if (problem->bias.data)
        return "bias";
    if (problem->alibi_slopes)
        return "alibi_slopes";
    if (problem->log_sum_exp.data)
        return "log_sum_exp";
    if (problem->page_table || problem->pages_per_item)
        return "page_table";
    if (problem->packed_items)
        return "packed_items";
    if (problem->softcap != 0)
        return "softcap";
    if (problem->window_before >= 0)
        return "window_before";
    return problem->window_after >= 0 ? "window_after" : NULL;
}

static dynattn_status check_operand(const dynattn_tensor *tensor, int32_t dtype, const char *name) {
    if (tensor->dtype != DYNATTN_BF16 && tensor->dtype != DYNATTN_F16)
        return DYN_UNSUPPORTED("%s.dtype must be bf16 or f16 on CUDA", name);
    if (tensor->dtype != dtype)
        return DYN_UNSUPPORTED("%s.dtype must be that of q on CUDA", name);
    if (tensor->shape[3] > GPU_MAX_WIDTH)
        return DYN_UNSUPPORTED("%s has head size %" PRId64 ", over the limit of %d on CUDA", name,
                               tensor->shape[3], GPU_MAX_WIDTH);
    if ((uintptr_t)tensor->data % sizeof(uint16_t) != 0)
        return DYN_UNSUPPORTED("%s.data must be aligned to its elements on CUDA", name);
    return DYNATTN_OK;
}

static dynattn_status check_problem(const dynattn_problem *problem) {
    const char *modifier = unsupported_modifier(problem);
    if (modifier)
        return DYN_UNSUPPORTED("%s is not supported on CUDA", modifier);
    dynattn_problem on_host = *problem;
    on_host.extents = NULL;
    on_host.sinks = NULL;
    DYN_TRY(dyn_check_problem(&on_host, true));
    DYN_TRY(check_operand(&problem->q, problem->q.dtype, "q"));
    DYN_TRY(check_operand(&problem->k, problem->q.dtype, "k"));
    DYN_TRY(check_operand(&problem->v, problem->q.dtype, "v"));
    if (problem->scale < FLT_MIN || problem->scale > FLT_MAX / 2)
        return DYN_UNSUPPORTED("scale must be positive, and within f32's range, on CUDA");
    if ((uintptr_t)problem->extents % sizeof(int64_t) != 0)
        return DYN_INVALID("extents is not aligned");
    if ((uintptr_t)problem->sinks % sizeof(float) != 0)
        return DYN_INVALID("sinks is not aligned");
    return DYNATTN_OK;
}

dynattn_status gpu_read_launch(const dynattn_cuda_launch *given, dynattn_cuda_launch *launch) {
    *launch = dynattn_cuda_default_launch();
    return DYN_READ_STRUCT(given, launch, kept, "launch");
}

dynattn_status gpu_read_problem(const dynattn_problem *given, const dynattn_tensor *output,
                                bool writes_output, dynattn_problem *problem, gpu_problem *gpu) {
    DYN_TRY(dyn_read_problem(given, problem));
    DYN_TRY(check_problem(problem));
    if (writes_output) {
        DYN_TRY(dyn_check_output(problem, output, problem->v.shape[3], "output"));
        DYN_TRY(check_operand(output, problem->q.dtype, "output"));
    }
    const int64_t *shape = problem->q.shape;
    double scale = isnan(problem->scale) ? 1 / sqrt((double)shape[3]) : problem->scale;
    *gpu = (gpu_problem){
        .extents = problem->extents,
        .sinks = problem->sinks,
        .batch = (int32_t)shape[0],
        .heads = (int32_t)shape[1],
        .key_heads = (int32_t)problem->k.shape[1],
        .rows = (int32_t)shape[2],
        .keys = (int32_t)problem->k.shape[2],
        .width = dyn_max(shape[3], problem->v.shape[3]) <= 64 ? 64 : GPU_MAX_WIDTH,
        .dtype = problem->q.dtype,
        .causal = problem->causal != 0,
        .top_left = problem->alignment == DYNATTN_TOP_LEFT,
        .scale = (float)(scale / log(2)),
    };
    return DYNATTN_OK;
}

static int64_t stride_in_bytes(const dynattn_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 ? 2 * tensor->stride[axis] : 0;
}

bool gpu_is_aligned(const dynattn_tensor *tensor) {
    for (int axis = 0; axis < 3; axis++)
        if (stride_in_bytes(tensor, axis) % 16 != 0)
            return false;
    int64_t row_stride = stride_in_bytes(tensor, 2);
    return (uintptr_t)tensor->data % 16 == 0 && tensor->shape[3] % 8 == 0 &&
           tensor->stride[3] == 1 && row_stride >= 0 && row_stride <= INT32_MAX;
}

gpu_rows gpu_rows_of(const dynattn_tensor *aligned) {
    return (gpu_rows){aligned->data, stride_in_bytes(aligned, 0), stride_in_bytes(aligned, 1),
                      (uint32_t)stride_in_bytes(aligned, 2), (int32_t)(aligned->shape[3] / 8)};
}

dynattn_status gpu_begin(const dynattn_cuda_launch *launch, int32_t *previous,
                         int32_t *capability) {
    const char *error = gpu_enter(launch->device, previous, capability);
    if (error)
        return DYN_UNSUPPORTED("CUDA device %d cannot be used: %s", launch->device, error);
    if (*capability >= 80)
        return DYNATTN_OK;
    gpu_leave(launch->device, *previous);
    return DYN_UNSUPPORTED("CUDA device %d is sm_%d, older than sm_80", launch->device,
                           *capability);
}

dynattn_status gpu_end(const dynattn_cuda_launch *launch, int32_t previous, const char *error) {
    gpu_leave(launch->device, previous);
    return error ? DYN_UNSUPPORTED("CUDA refused a launch: %s", error) : DYNATTN_OK;
}
