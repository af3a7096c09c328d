// The twin is one device of compute capability 9.0, whose memory is the host's.
#include "kernels/launch.h"

const char *gpu_enter(int32_t device, int32_t *previous, int32_t *capability) {
    *previous = 0;
    *capability = 90;
    return device == 0 ? nullptr : "invalid device ordinal";
}

void gpu_leave(int32_t /*device*/, int32_t /*previous*/) {}

const char *gpu_zero(void *memory, size_t bytes, void * /*stream*/) {
    memset(memory, 0, bytes);
    return nullptr;
}
