#include "tensor/packed.h"

#include "core/error.h"

static void repeat(dynattn_tensor *tensor, int64_t items) {
    if (tensor->shape[0] == 1) {
        tensor->shape[0] = items;
        tensor->stride[0] = 0;
    }
}

dynattn_status dyn_unpack_queries(dynattn_problem *problem) {
    int64_t items = problem->packed_items;
    if (items == 0)
        return DYNATTN_OK;
    if (items < 0 || items > DYNATTN_MAX_HEADS)
        return DYN_INVALID("packed_items must be from 0 to %d", DYNATTN_MAX_HEADS);
    if (!problem->extents)
        return DYN_INVALID("packed queries need extents, which give each item's rows");
    if (problem->q.shape[0] != 1)
        return DYN_INVALID("q.shape[0] (batch) must be 1 when the queries are packed");
    repeat(&problem->q, items);
    if (!problem->page_table) {
        repeat(&problem->k, items);
        repeat(&problem->v, items);
    }
    return DYNATTN_OK;
}
