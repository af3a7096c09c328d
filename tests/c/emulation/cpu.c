/* A CPU that has every x86 set. AVX2 is not emulated: scalar code keeps its slots. */
#include "kernels/cpu.h"
#include "kernels/kernels.h"

#include <stdlib.h>

unsigned dyn_cpu_features(void) {
    return DYN_CPU_AVXVNNI | DYN_CPU_AVX512 | DYN_CPU_AVX512BF16 | DYN_CPU_AMX;
}

bool dyn_amx_permitted(void) {
    return getenv("REFUSE_AMX") == NULL;
}

void dyn_fill_avx2(dyn_kernels *kernels) {
    (void)kernels;
}
