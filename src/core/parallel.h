/* The only place that knows about threads. */
#ifndef DYN_PARALLEL_H
#define DYN_PARALLEL_H

#include <dynattn/dynattn.h>

/* How many workers to use when `requested` were asked for (0: no preference). */
int dyn_worker_limit(const dynattn_hooks *hooks, int requested);

/* Runs every task in [0, tasks) once, handing them out in order. No two tasks with the same
 * `worker`, which is below `workers`, run at once. Results must not depend on the worker. */
void dyn_run_tasks(const dynattn_hooks *hooks, int workers, int64_t tasks,
                   void (*run)(void *argument, int worker, int64_t task), void *argument);

/* Seconds on a monotonic clock. */
double dyn_now(void);

#endif
