#include "decode/cache.h"

#include "core/error.h"
#include "core/memory.h"

#include <inttypes.h>
#include <stdatomic.h>

/* A cache counts keys from the start of k, and its sequences from the start of their extents. */
typedef struct batch {
    int64_t count;
    dynattn_sequence **sequences; /* which starts the allocation */
    int64_t *key_begins;
} batch;

struct dynattn_cache {
    dynattn_hooks hooks;
    atomic_bool busy;
    batch items;
};

static dynattn_status enter(dynattn_cache *cache) {
    if (atomic_exchange(&cache->busy, true))
        return DYN_INVALID("cache is in use by a call on another thread; give each its own");
    return DYNATTN_OK;
}

void dyn_cache_close(dynattn_cache *cache) {
    atomic_store(&cache->busy, false);
}

static void destroy_batch(batch *items) {
    for (int64_t i = 0; i < items->count; i++)
        dynattn_sequence_destroy(items->sequences[i]);
    dyn_free(items->sequences);
    *items = (batch){0};
}

/* Makes the batch `count` items. Item i continues sources[i], or with no sources item i, if the
 * cache has it. A failure changes nothing. */
static dynattn_status rebuild(dynattn_cache *cache, const int64_t *sources, int64_t count) {
    size_t bytes = (size_t)count * (sizeof(dynattn_sequence *) + sizeof(int64_t));
    batch items = {.sequences = dyn_allocate(&cache->hooks, bytes + sizeof(int64_t))};
    if (!items.sequences)
        return DYN_NO_MEMORY("the cache's batch");
    items.key_begins = (int64_t *)(items.sequences + dyn_round_up(count, 2));
    for (; items.count < count; items.count++) {
        int64_t source = sources ? sources[items.count] : items.count;
        bool is_new = source >= cache->items.count;
        dynattn_sequence **made = &items.sequences[items.count];
        items.key_begins[items.count] = is_new ? 0 : cache->items.key_begins[source];
        dynattn_status status = is_new
                                    ? dynattn_sequence_create(&cache->hooks, made)
                                    : dynattn_sequence_fork(cache->items.sequences[source], made);
        if (status != DYNATTN_OK) {
            destroy_batch(&items);
            return status;
        }
    }
    destroy_batch(&cache->items);
    cache->items = items;
    return DYNATTN_OK;
}

static dynattn_status follow(dynattn_cache *cache, const dynattn_problem *problem) {
    if (cache->items.count != problem->q.shape[0])
        DYN_TRY(rebuild(cache, NULL, problem->q.shape[0]));
    for (int64_t i = 0; i < cache->items.count; i++) {
        int64_t key_begin = dyn_extent_of(problem, i).key_begin;
        if (cache->items.key_begins[i] != key_begin)
            DYN_TRY(dynattn_sequence_crop(cache->items.sequences[i], 0));
        cache->items.key_begins[i] = key_begin;
    }
    return DYNATTN_OK;
}

dynattn_status dyn_cache_open(dynattn_cache *cache, const dynattn_problem *problem,
                              dynattn_sequence *const **sequences) {
    DYN_TRY(enter(cache));
    dynattn_status status = follow(cache, problem);
    if (status != DYNATTN_OK)
        dyn_cache_close(cache);
    *sequences = cache->items.sequences;
    return status;
}

dynattn_status dynattn_cache_create(const dynattn_hooks *hooks, dynattn_cache **cache) {
    if (!cache)
        return DYN_INVALID("cache is NULL");
    dynattn_cache empty = {.items = {0}};
    DYN_TRY(dyn_read_hooks(hooks, &empty.hooks));
    *cache = dyn_allocate(&empty.hooks, sizeof empty);
    if (!*cache)
        return DYN_NO_MEMORY("the cache");
    memcpy(*cache, &empty, sizeof empty);
    return DYNATTN_OK;
}

void dynattn_cache_destroy(dynattn_cache *cache) {
    if (cache)
        destroy_batch(&cache->items);
    dyn_free(cache);
}

dynattn_status dynattn_cache_crop(dynattn_cache *cache, int64_t length) {
    if (!cache)
        return DYN_INVALID("cache is NULL");
    if (length < 0)
        return DYN_INVALID("length is negative");
    DYN_TRY(enter(cache));
    batch *items = &cache->items;
    if (length == 0)
        destroy_batch(items);
    for (int64_t i = 0; i < items->count; i++) /* which cannot fail, as only the cache has them */
        dynattn_sequence_crop(items->sequences[i], dyn_max(length - items->key_begins[i], 0));
    dyn_cache_close(cache);
    return DYNATTN_OK;
}

static dynattn_status reorder(dynattn_cache *cache, const int64_t *sources, int64_t count) {
    int64_t held = cache->items.count;
    for (int64_t i = 0; i < count; i++)
        if (sources[i] < 0 || (held > 0 && sources[i] >= held))
            return DYN_INVALID("sources[%" PRId64 "] is not an item of the cache's batch", i);
    return held > 0 ? rebuild(cache, sources, count) : DYNATTN_OK;
}

dynattn_status dynattn_cache_reorder(dynattn_cache *cache, const int64_t *sources, int64_t count) {
    if (!cache || !sources)
        return DYN_INVALID("%s is NULL", cache ? "sources" : "cache");
    if (count < 1 || count > DYNATTN_MAX_HEADS)
        return DYN_INVALID("count must be from 1 to %d", DYNATTN_MAX_HEADS);
    DYN_TRY(enter(cache));
    dynattn_status status = reorder(cache, sources, count);
    dyn_cache_close(cache);
    return status;
}
