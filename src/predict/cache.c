#include "predict/cache.h"

#include "core/error.h"
#include "head/visibility.h"

#include <inttypes.h>
#include <stdatomic.h>

/* A decoding step scores this many new keys of a segment exactly, before it packs that again. */
enum { MOST_NEWCOMERS = 64 };

typedef struct item {
    int64_t key_begin;
    int64_t packed; /* segments that the call in hand may use */
    int64_t held, capacity;
    char **segments; /* [held][key head]; apart, so that growing copies nothing */
} item;

struct dynattn_cache {
    dynattn_hooks hooks;
    int64_t batch, kv_heads;
    int head_size, interleave;
    item *items;
    int64_t calls;
    atomic_bool busy;
    _Atomic(void *) spare;
};

/* The layers of a model share one workspace, which thus stays in the processor's caches, unless
 * their memory is the caller's own. */
static _Atomic(void *) common_spare;

dyn_shelf dyn_shelf_for(dynattn_cache *cache, const dyn_job *job) {
    if (!cache || job->problem.q.shape[2] > DYN_FEW_ROWS)
        return (dyn_shelf){&job->hooks, NULL};
    if (cache->hooks.allocate)
        return (dyn_shelf){&cache->hooks, &cache->spare};
    return (dyn_shelf){&job->hooks, job->hooks.allocate ? NULL : &common_spare};
}

dynattn_status dyn_cache_enter(dynattn_cache *cache) {
    if (atomic_exchange(&cache->busy, true))
        return DYN_INVALID("cache is in use by a call on another thread; give each its own");
    return DYNATTN_OK;
}

void dyn_cache_leave(dynattn_cache *cache) {
    atomic_store(&cache->busy, false);
}

static size_t segment_row_bytes(const dynattn_cache *cache) {
    return (size_t)cache->kv_heads * dyn_segment_bytes(cache->head_size);
}

static dyn_segment *segment_at(const dynattn_cache *cache, const item *it, int64_t index,
                               int64_t kv_index) {
    return (dyn_segment *)(it->segments[index] +
                           (size_t)kv_index * dyn_segment_bytes(cache->head_size));
}

const dyn_segment *dyn_cached_segment(const dynattn_cache *cache, const dyn_head *head,
                                      int64_t index) {
    const item *it = &cache->items[head->item];
    const dyn_segment *segment =
        index < it->packed ? segment_at(cache, it, index, head->kv_index) : NULL;
    return segment && segment->quads ? segment : NULL;
}

void dyn_cache_prefetch(const dynattn_cache *cache, const dyn_head *head, int64_t index) {
    const item *it = &cache->items[head->item];
    if (index < it->packed)
        dyn_segment_prefetch(segment_at(cache, it, index, head->kv_index), head->head_size);
}

static void forget_from(const dynattn_cache *cache, const item *it, int64_t first) {
    for (int64_t index = first; index < it->held; index++)
        for (int64_t kv_index = 0; kv_index < cache->kv_heads; kv_index++)
            segment_at(cache, it, index, kv_index)->quads = 0;
}

static item *new_items(const dynattn_cache *cache, int64_t count) {
    item *items = dyn_allocate(&cache->hooks, (size_t)count * sizeof *items);
    if (items)
        memset(items, 0, (size_t)count * sizeof *items);
    return items;
}

static void free_items(item *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        for (int64_t index = 0; index < items[i].held; index++)
            dyn_free(items[i].segments[index]);
        dyn_free(items[i].segments);
    }
    dyn_free(items);
}

/* Gives `it` at least `count` segments, of which the new ones are empty. */
static bool hold(const dynattn_cache *cache, item *it, int64_t count) {
    if (count > it->capacity) {
        char **segments = dyn_allocate(&cache->hooks, 2 * (size_t)count * sizeof *segments);
        if (!segments)
            return false;
        for (int64_t index = 0; index < it->held; index++)
            segments[index] = it->segments[index];
        dyn_free(it->segments);
        it->segments = segments;
        it->capacity = 2 * count;
    }
    while (it->held < count) {
        it->segments[it->held] = dyn_allocate(&cache->hooks, segment_row_bytes(cache));
        if (!it->segments[it->held])
            return false;
        it->held++;
        forget_from(cache, it, it->held - 1);
    }
    return true;
}

dynattn_status dyn_cache_create(const dynattn_hooks *hooks, dynattn_cache **cache) {
    if (!cache)
        return DYN_INVALID("cache is NULL");
    dynattn_cache empty = {.batch = 0};
    DYN_TRY(dyn_read_hooks(hooks, &empty.hooks));
    *cache = dyn_allocate(&empty.hooks, sizeof empty);
    if (!*cache)
        return DYN_NO_MEMORY("the cache");
    **cache = empty;
    return DYNATTN_OK;
}

void dyn_cache_destroy(dynattn_cache *cache) {
    if (!cache)
        return;
    free_items(cache->items, cache->batch);
    dyn_free(cache->spare);
    dyn_free(atomic_exchange(&common_spare, NULL));
    dyn_free(cache);
}

static dynattn_status adopt_shape(dynattn_cache *cache, const dyn_job *job) {
    const int64_t *shape = job->problem.k.shape;
    if (cache->items) {
        if (cache->batch != shape[0] || cache->kv_heads != shape[1] || cache->head_size != shape[3])
            return DYN_INVALID("cache holds keys of another batch, head count or head size than "
                               "k; reorder it, or crop it to 0");
        return DYNATTN_OK;
    }
    cache->items = new_items(cache, shape[0]);
    if (!cache->items)
        return DYN_NO_MEMORY("the packed keys");
    cache->batch = shape[0];
    cache->kv_heads = shape[1];
    cache->head_size = (int)shape[3];
    return DYNATTN_OK;
}

/* Decides what to pack for one item, and makes room for it. */
static dynattn_status plan_item(dynattn_cache *cache, const dyn_prediction *prediction,
                                int64_t index) {
    const dyn_job *job = prediction->job;
    item *it = &cache->items[index];
    dyn_head head = dyn_head_of(job, index, 0);
    bool moved =
        it->key_begin != head.key_begin || cache->interleave != job->kernels.predict.interleave;
    it->key_begin = head.key_begin;
    /* A decoding step scores its last few keys exactly, which costs less than packing them. */
    bool with_partial = !prediction->cache || head.rows > DYN_FEW_ROWS || prediction->every_key;
    it->packed = (head.keys + (with_partial ? DYN_SEGMENT - 1 : 0)) / DYN_SEGMENT;
    forget_from(cache, it, moved ? 0 : head.keys / DYN_SEGMENT);
    return hold(cache, it, it->packed) ? DYNATTN_OK : DYN_NO_MEMORY("the packed keys");
}

void *dyn_cache_reserve(const dyn_job *job, dyn_arena *arena) {
    return dyn_take(arena, job->workers, dyn_segment_scratch_bytes((int)job->problem.k.shape[3]));
}

typedef struct packing {
    const dynattn_cache *cache;
    const dyn_prediction *prediction;
    int64_t most; /* segments, for any one item */
    atomic_bool stale;
} packing;

/* Whether a segment that an earlier call packed still serves. If it only lacks some `live` keys, as
 * when a mask shows other slots of an engine's cache, those that it has join them. */
static bool serves(packing *p, const dyn_head *head, int64_t first_key, void *scratch,
                   const dyn_segment *segment, uint64_t *live) {
    bool is_step = head->rows <= DYN_FEW_ROWS;
    int stride = is_step ? DYN_CHECK_STRIDE : 1;
    if (!dyn_segment_matches(head, first_key, (int)(p->cache->calls % stride), stride, scratch,
                             segment)) {
        atomic_store(&p->stale, true);
        return false;
    }
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        live[word] |= segment->live[word];
    int count = dyn_count_in(live, DYN_SEGMENT_WORDS);
    int newcomers = count - dyn_count_in(segment->live, DYN_SEGMENT_WORDS);
    return newcomers == 0 || (is_step && newcomers <= MOST_NEWCOMERS && count < DYN_SEGMENT);
}

static void pack_task(void *argument, int worker, int64_t task) {
    packing *p = argument;
    const dyn_job *job = p->prediction->job;
    int64_t kv_heads = p->cache->kv_heads;
    int64_t kv_index = task / p->most % kv_heads;
    int64_t number = task / kv_heads / p->most;
    const item *it = &p->cache->items[number];
    int64_t index = task % p->most;
    if (index >= it->packed)
        return;
    dyn_head head = dyn_head_of(job, number, kv_index * dyn_sharing(job));
    dyn_segment *segment = segment_at(p->cache, it, index, kv_index);
    void *scratch =
        (char *)p->prediction->shared + (size_t)worker * dyn_segment_scratch_bytes(head.head_size);
    if (head.rows <= DYN_FEW_ROWS) /* this worker will most likely check the next segment too */
        for (int64_t i = index; i < dyn_min(index + 2, head.keys / DYN_SEGMENT); i++)
            dyn_segment_prefetch_check(&head, i * DYN_SEGMENT,
                                       (int)(p->cache->calls % DYN_CHECK_STRIDE),
                                       segment_at(p->cache, it, i, kv_index));
    uint64_t live[DYN_SEGMENT_WORDS];
    dyn_find_live_keys(job, &head, index * DYN_SEGMENT, live);
    if (dyn_count_in(live, DYN_SEGMENT_WORDS) == 0 ||
        (segment->quads && serves(p, &head, index * DYN_SEGMENT, scratch, segment, live)))
        return;
    dyn_pack_segment(&head, index * DYN_SEGMENT, live, p->prediction->cache != NULL, scratch,
                     segment);
}

dynattn_status dyn_cache_update(dynattn_cache *cache, dyn_prediction *prediction) {
    const dyn_job *job = prediction->job;
    DYN_TRY(adopt_shape(cache, job));
    packing p = {.cache = cache, .prediction = prediction};
    for (int64_t i = 0; i < cache->batch; i++) {
        DYN_TRY(plan_item(cache, prediction, i));
        p.most = dyn_max(p.most, cache->items[i].packed);
        prediction->packed_bytes += (size_t)cache->items[i].held * segment_row_bytes(cache);
    }
    cache->interleave = job->kernels.predict.interleave;
    dyn_run_shares(&job->hooks, job->workers, job->workers, cache->batch * p.most * cache->kv_heads,
                   pack_task, &p);
    cache->calls++;
    if (p.stale)
        prediction->note = "keys had changed under the cache, and were packed again";
    return DYNATTN_OK;
}
