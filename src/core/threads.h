/* The threads of a call whose caller brings none: those of an OpenMP runtime that the process has
 * already loaded (openmp.c), or else the library's own (pool.c). */
#pragma once

#include <stdint.h>

typedef void dyn_work(void *argument, int32_t index);

/* Each *_size() gives the number of threads to use when `requested` were asked for (0: no
 * preference).
 *
 * Each *_run() calls work(argument, 0) on this thread, and work(argument, i) for any of the other i
 * below `count` on other threads. It returns when all have ended. Some indices may never run, so
 * any one of them must be able to do all the work. */

/* The size is 0 if there is no runtime that can be used. A requested size is trusted, because a
 * host that pins its threads leaves the calling one a single core. The whole `team` always starts,
 * even for a smaller `count`: libgomp ends the threads that a region leaves out, and has to create
 * them again for the host's next region. */
int dyn_openmp_size(int requested);
void dyn_openmp_run(int team, int count, dyn_work *work, void *argument);

/* The size is at most the cores that this thread may use, since new threads inherit that limit. */
int dyn_pool_size(int requested);
void dyn_pool_run(int count, dyn_work *work, void *argument);
