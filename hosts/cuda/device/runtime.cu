// The calls to the CUDA runtime that launch no kernel. None waits for the device.
#include "kernels/launch.h"
#include "primitives.cuh"

using dynattn::reason;

const char *gpu_enter(int32_t device, int32_t *previous, int32_t *capability) {
    int major = 0, minor = 0;
    cudaError_t error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    if (error == cudaSuccess)
        error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    if (error == cudaSuccess)
        error = cudaGetDevice(previous);
    if (error == cudaSuccess && *previous != device)
        error = cudaSetDevice(device);
    *capability = 10 * major + minor;
    return reason(error);
}

void gpu_leave(int32_t device, int32_t previous) {
    if (previous != device)
        cudaSetDevice(previous);
}

const char *gpu_zero(void *memory, size_t bytes, void *stream) {
    return reason(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)));
}
