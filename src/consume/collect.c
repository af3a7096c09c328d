#include "consume/consumer.h"
#include "head/visibility.h"

void dyn_collect_reserve(dyn_receiver *receiver, dyn_arena *arena) {
    int64_t keys = receiver->job->problem.k.shape[2];
    receiver->kept = dyn_take(arena, dyn_ceil_div(keys, 64), sizeof(uint64_t));
    receiver->inverse_probabilities = dyn_take(arena, keys, sizeof(float));
}

void dyn_collect_begin(dyn_receiver *receiver) {
    const dyn_rows *tile = &receiver->tile->rows;
    memset(receiver->kept, 0, sizeof(uint64_t) * (size_t)dyn_ceil_div(tile->head->keys, 64));
    if (receiver->tile->adaptive)
        dyn_softmax_begin(&receiver->softmax, tile, receiver->tile->sampled);
}

void dyn_collect_add(void *argument, const dyn_block *block) {
    const int32_t *keys = block->keys;
    int count = block->count;
    dyn_receiver *receiver = argument;
    const dyn_rows *tile = &receiver->tile->rows;
    for (int j = 0; j < count; j++)
        dyn_set_bit(receiver->kept, keys[j]);
    for (int j = 0; block->inverse_probabilities && j < count; j++)
        receiver->inverse_probabilities[keys[j]] = block->inverse_probabilities[j];
    if (receiver->tile->adaptive) {
        dyn_softmax_add(&receiver->softmax, block);
        return;
    }
    for (int r = 0; r < tile->rows && receiver->counts; r++) {
        float scores[DYN_BLOCK] = {0};
        receiver->softmax.kept +=
            count - dyn_modify_scores(tile->head, tile->first_row + r, keys, count, scores, 1);
    }
}

static uint64_t seen_keys(const dyn_rows *tile, int64_t first_key) {
    dyn_range keys = {first_key, dyn_min(first_key + 64, tile->head->keys)};
    float bounds[64] = {0};
    dyn_bound_modifiers(tile, keys, bounds);
    return tile->head->kernels->predict.above(bounds, -INFINITY);
}

int64_t dyn_collect_finish(dyn_receiver *receiver) {
    const dyn_rows *tile = &receiver->tile->rows;
    int64_t count = 0;
    for (int64_t word = 0; 64 * word < tile->head->keys; word++) {
        if (receiver->kept[word] && dyn_has_tensor_modifiers(tile->head))
            receiver->kept[word] &= seen_keys(tile, word * 64);
        count += dyn_count_bits(receiver->kept[word]);
    }
    return count;
}
