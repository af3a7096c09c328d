#include "api/values.h"

#include "core/error.h"
#include "core/memory.h"

enum { CHANNELS = 32 }; /* the bits of one hash */

dynattn_status dyn_assume_values(dyn_job *job, void **memory) {
    const int64_t *shape = job->problem.k.shape;
    if (job->problem.page_table)
        return DYN_INVALID("with a page_table, \"tile\" needs v to weigh the keys by");
    uint16_t *values =
        dyn_allocate(&job->hooks, sizeof *values * CHANNELS * (size_t)(shape[0] * shape[2] + 1));
    if (!values)
        return DYN_NO_MEMORY("the values");
    /* Each element is 1 or -1 in bf16, by the key's place after its item's padding. */
    for (int64_t i = 0; i < shape[0] * shape[2]; i++) {
        int64_t key = i % shape[2] - dyn_extent_of(&job->problem, i / shape[2]).key_begin;
        uint32_t signs = dyn_scramble(dyn_scramble((uint32_t)key + 1));
        for (int c = 0; c < CHANNELS; c++)
            values[i * CHANNELS + c] = signs >> c & 1 ? 0xBF80 : 0x3F80;
    }
    *memory = values;
    job->problem.v = (dynattn_tensor){values,
                                      DYNATTN_BF16,
                                      {shape[0], shape[1], shape[2], CHANNELS},
                                      {shape[2] * CHANNELS, 0, CHANNELS, 1}};
    return DYNATTN_OK;
}
