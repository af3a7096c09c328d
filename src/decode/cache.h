/* A cache is a sequence for each place in a batch. */
#pragma once

#include "head/head.h"

/* Gives the cache the job's batch, and lends out its sequences until dyn_cache_close(). Fails while
 * another call has them. */
dynattn_status dyn_cache_open(dynattn_cache *cache, const dynattn_problem *problem,
                              dynattn_sequence *const **sequences);
void dyn_cache_close(dynattn_cache *cache);
