/* The innermost loops, in tables that each instruction set fills. Kernels never allocate,
 * thread or fail, and know nothing of masks or heads. */
#pragma once

#include "kernels/bytes.h"
#include "kernels/convert.h"
#include "kernels/cpu.h"
#include "kernels/execute.h"
#include "kernels/predict.h"
#include "kernels/step.h"

#include <dynattn/dynattn.h>

typedef struct dyn_kernels {
    const char *name;
    void (*enter)(void), (*leave)(void); /* optional: bracket a thread's use of the others */
    dyn_convert_kernels convert;
    dyn_predict_kernels predict;
    dyn_execute_kernels execute;
    dyn_byte_kernels bytes;
    dyn_step_kernels step;
} dyn_kernels;

/* An instruction set. Scalar C fills every required slot, and each set replaces what it does better
 * than its base. */
typedef struct dyn_isa {
    const char *name;
    const struct dyn_isa *base;
    void (*fill)(dyn_kernels *kernels);
    uint32_t needs[DYN_CPU_WORDS]; /* feature bits, beyond those of the base */
    bool uses_amx;
} dyn_isa;

#define ISA(set, file, flags) extern const dyn_isa set;
#include "kernels/sets.def"
#undef ISA

/* Fills the table for `name`, or for the best set that this CPU runs when it is NULL. `note` then
 * says why a better one was passed over, or is "". */
dynattn_status dyn_choose_kernels(const char *name, dyn_kernels *kernels, const char **note);
