/* A CPU that has every x86 set. AVX2 is not emulated: scalar code keeps its slots. */
#include "kernels/kernels.h"

#include "tiles.h"

#include <stdlib.h>

_Thread_local emulated_tiles tile_state;

bool dyn_cpu_has(const uint32_t needs[DYN_CPU_WORDS]) {
    (void)needs;
    return true;
}

bool dyn_amx_permitted(void) {
    return getenv("REFUSE_AMX") == NULL;
}

static void fill_nothing(dyn_kernels *kernels) {
    (void)kernels;
}

const dyn_isa dyn_avx2_isa = {.name = "avx2", .base = &dyn_scalar_isa, .fill = fill_nothing};
