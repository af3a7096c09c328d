/* The packed segments of every head. A call with no cache of the caller's makes one of its own. */
#pragma once

#include "predict/predictor.h"
#include "predict/segment.h"

/* Bracket every use of a caller's cache. Entering fails while another call is inside. */
dynattn_status dyn_cache_enter(dynattn_cache *cache);
void dyn_cache_leave(dynattn_cache *cache);

/* Where a call's workspace comes from. A decoding step with a cache reuses the last one's. */
dyn_shelf dyn_shelf_for(dynattn_cache *cache, const dyn_job *job);

/* The scratch that an update expects in prediction->shared. */
void *dyn_cache_reserve(const dyn_job *job, dyn_arena *arena);

/* Packs the segments that this call needs and the cache lacks, or holds for other keys. */
dynattn_status dyn_cache_update(dynattn_cache *cache, dyn_prediction *prediction);

/* NULL for a segment that no query sees, and for a last, partial one that was not worth packing. */
const dyn_segment *dyn_cached_segment(const dynattn_cache *cache, const dyn_head *head,
                                      int64_t index);
void dyn_cache_prefetch(const dynattn_cache *cache, const dyn_head *head, int64_t index);

dynattn_status dyn_cache_create(const dynattn_hooks *hooks, dynattn_cache **cache);
void dyn_cache_destroy(dynattn_cache *cache);
