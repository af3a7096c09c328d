#include "schedule/queue.h"

#include <assert.h>

void dyn_queue_open(dyn_queue *queue, const dyn_kernels *kernels, bool in_bytes,
                    void (*take)(void *user, const dyn_block *block), void *user) {
    queue->kernels = kernels;
    queue->take = take;
    queue->user = user;
    queue->in_bytes = in_bytes;
    queue->count = 0;
}

static void pass(dyn_queue *queue, int count) {
    assert(count >= 1 && count <= DYN_BLOCK && (queue->sampled || !queue->in_bytes));
    float *inverses = queue->inverse_probabilities;
    queue->take(queue->user, &(dyn_block){queue->keys, queue->sampled ? inverses : NULL, count,
                                          queue->in_bytes});
    queue->blocks++;
    queue->count -= count;
    memcpy(queue->keys, queue->keys + DYN_BLOCK, sizeof *queue->keys * (size_t)queue->count);
    if (queue->sampled)
        memcpy(inverses, inverses + DYN_BLOCK, sizeof *inverses * (size_t)queue->count);
}

/* Counts in `count` keys that were just written, and are kept for certain. */
static void accept_certain(dyn_queue *queue, int count) {
    for (int j = 0; queue->sampled && j < count; j++)
        queue->inverse_probabilities[queue->count + j] = 1;
    queue->count += count;
    if (queue->count >= DYN_BLOCK)
        pass(queue, DYN_BLOCK);
}

static void add_range(dyn_queue *queue, dyn_range range) {
    for (int64_t key = range.begin; key < range.end;) {
        int count = (int)dyn_min(DYN_BLOCK - queue->count, range.end - key);
        int32_t *list = queue->keys + queue->count;
        for (int j = 0; j < count; j++)
            list[j] = (int32_t)key + j;
        key += count;
        accept_certain(queue, count);
    }
}

static void add_bits(dyn_queue *queue, const dyn_keys *keys) {
    int64_t end = dyn_ceil_div(keys->range.end - keys->base, 64);
    for (int64_t word = (keys->range.begin - keys->base) / 64; word < end; word++)
        if (keys->bits[word])
            accept_certain(queue, queue->kernels->predict.list_bits(
                                      keys->bits[word], (int32_t)(keys->base + 64 * word),
                                      queue->keys + queue->count));
}

static void add_list(dyn_queue *queue, const dyn_keys *keys) {
    const dyn_keys k = *keys;
    int count = queue->count;
    for (int64_t i = 0; i < k.listed; i++) {
        int64_t key = k.base + k.list[i];
        queue->keys[count] = (int32_t)key;
        queue->inverse_probabilities[count] =
            k.inverse_probabilities ? k.inverse_probabilities[i] : 1;
        count += (key >= k.range.begin) & (key < k.range.end);
        if (count == DYN_BLOCK) {
            queue->count = count;
            pass(queue, DYN_BLOCK);
            count = 0;
        }
    }
    queue->count = count;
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
