#include "consume/record.h"

#include "core/error.h"
#include "schedule/pattern.h"

dynattn_status dyn_recorder_open(dyn_recorder *recorder, const dyn_job *job, int tile_rows) {
    const int64_t *shape = job->problem.q.shape;
    *recorder = (dyn_recorder){.pattern = {.size = sizeof(dynattn_pattern),
                                           .batch = shape[0],
                                           .heads = shape[1],
                                           .rows = shape[2],
                                           .keys = job->problem.k.shape[2],
                                           .tile_rows = tile_rows}};
    recorder->tiles = shape[0] * shape[1] * dyn_tiles_per_head(&recorder->pattern);
    size_t bytes = (size_t)recorder->tiles * sizeof *recorder->lists;
    recorder->lists = dyn_allocate(&job->hooks, bytes);
    if (!recorder->lists)
        return DYN_NO_MEMORY("the pattern");
    memset(recorder->lists, 0, bytes);
    return DYNATTN_OK;
}

static void finish(dyn_receiver *receiver) {
    dyn_recorder *recorder = receiver->target;
    const dyn_rows *tile = &receiver->tile->rows;
    struct dyn_key_list list = {.count = dyn_collect_finish(receiver)};
    if (list.count == 0)
        return;
    size_t entry_bytes = sizeof(int32_t) + (receiver->tile->sampled ? sizeof(float) : 0);
    list.keys = dyn_allocate(&receiver->job->hooks, (size_t)list.count * entry_bytes);
    if (!list.keys) {
        atomic_store(&recorder->out_of_memory, true);
        return;
    }
    dyn_list_bits(receiver->kept, dyn_ceil_div(tile->head->keys, 64), tile->head->key_begin,
                  list.keys);
    if (receiver->tile->sampled)
        list.multipliers = (float *)(list.keys + list.count);
    for (int64_t i = 0; list.multipliers && i < list.count; i++)
        list.multipliers[i] = receiver->inverse_probabilities[list.keys[i] - tile->head->key_begin];
    recorder->lists[dyn_tile_number(&recorder->pattern, tile)] = list;
}

const dyn_consumer dyn_record_consumer = {dyn_collect_reserve, dyn_collect_begin, dyn_collect_add,
                                          finish, NULL};

static dynattn_status build(dyn_recorder *recorder, const dynattn_hooks *hooks) {
    int64_t total = 0;
    bool sampled = false;
    for (int64_t tile = 0; tile < recorder->tiles; tile++) {
        total += recorder->lists[tile].count;
        sampled |= recorder->lists[tile].multipliers != NULL;
    }
    size_t bytes = sizeof(dyn_pattern_owner) + (size_t)(recorder->tiles + 1) * sizeof(int64_t) +
                   (size_t)total * (sizeof(int32_t) + (sampled ? sizeof(float) : 0));
    dyn_pattern_owner *owner = recorder->out_of_memory ? NULL : dyn_allocate(hooks, bytes);
    if (!owner)
        return DYN_NO_MEMORY("the pattern");
    int64_t *offsets = (int64_t *)(owner + 1);
    int32_t *indices = (int32_t *)(offsets + recorder->tiles + 1);
    float *multipliers = sampled ? (float *)(indices + total) : NULL;
    offsets[0] = 0;
    for (int64_t tile = 0; tile < recorder->tiles; tile++) {
        struct dyn_key_list list = recorder->lists[tile];
        if (list.keys)
            memcpy(indices + offsets[tile], list.keys, (size_t)list.count * sizeof *indices);
        for (int64_t i = 0; multipliers && i < list.count; i++)
            multipliers[offsets[tile] + i] = list.multipliers ? list.multipliers[i] : 1;
        offsets[tile + 1] = offsets[tile] + list.count;
    }
    *owner = (dyn_pattern_owner){indices, multipliers};
    recorder->pattern.offsets = offsets;
    recorder->pattern.indices = indices;
    recorder->pattern.multipliers = multipliers;
    recorder->pattern.owner = owner;
    return DYNATTN_OK;
}

dynattn_status dyn_recorder_close(dyn_recorder *recorder, const dyn_job *job,
                                  dynattn_status status) {
    if (status == DYNATTN_OK)
        status = build(recorder, &job->hooks);
    for (int64_t tile = 0; tile < recorder->tiles; tile++)
        dyn_free(recorder->lists[tile].keys);
    dyn_free(recorder->lists);
    return status;
}
