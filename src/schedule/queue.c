#include "schedule/queue.h"

static void pass(dyn_queue *queue, int count) {
    queue->take(queue->user,
                &(dyn_block){queue->keys, queue->sampled ? queue->multipliers : NULL, count});
    queue->blocks++;
    queue->count -= count;
    memcpy(queue->keys, queue->keys + DYN_BLOCK, sizeof *queue->keys * (size_t)queue->count);
    if (queue->sampled)
        memcpy(queue->multipliers, queue->multipliers + DYN_BLOCK,
               sizeof(float) * (size_t)queue->count);
}

static void pass_full_block(dyn_queue *queue) {
    if (queue->count >= DYN_BLOCK)
        pass(queue, DYN_BLOCK);
}

static void add_range(dyn_queue *queue, dyn_range range) {
    for (int64_t key = range.begin; key < range.end; pass_full_block(queue)) {
        int count = (int)dyn_min(DYN_BLOCK - queue->count, range.end - key);
        int32_t *list = queue->keys + queue->count;
        for (int j = 0; j < count; j++)
            list[j] = (int32_t)key + j;
        queue->count += count;
        key += count;
    }
}

static void add_bits(dyn_queue *queue, const dyn_keys *keys) {
    int64_t end = dyn_ceil_div(keys->range.end - keys->base, 64);
    for (int64_t word = (keys->range.begin - keys->base) / 64; word < end; word++) {
        if (!keys->bits[word])
            continue;
        queue->count += queue->kernels->predict.list_kept(
            keys->bits[word], (int32_t)(keys->base + 64 * word),
            keys->multipliers ? keys->multipliers + 64 * word : NULL, queue->keys + queue->count,
            queue->multipliers + queue->count);
        pass_full_block(queue);
    }
}

static void add_list(dyn_queue *queue, const dyn_keys *keys) {
    for (int64_t i = 0; i < keys->listed; i++) {
        int64_t key = keys->base + keys->list[i];
        queue->keys[queue->count] = (int32_t)key;
        queue->multipliers[queue->count] = keys->multipliers ? keys->multipliers[i] : 1;
        queue->count += key >= keys->range.begin && key < keys->range.end;
        pass_full_block(queue);
    }
}

void dyn_queue_add(dyn_queue *queue, const dyn_keys *keys) {
    if (keys->list)
        add_list(queue, keys);
    else if (keys->bits)
        add_bits(queue, keys);
    else
        add_range(queue, keys->range);
}

void dyn_queue_flush(dyn_queue *queue) {
    if (queue->count > 0)
        pass(queue, queue->count);
}
