/* Tasks on several threads, and the time that their stages take. */
#pragma once

#include "core/system.h"

#include <dynattn/dynattn.h>

#include <stdbool.h>

/* How many workers to use when `requested` were asked for (0: no preference). A call asks this
 * once, on its own thread, before it runs any task: it also chooses whose threads those are. */
int dyn_worker_limit(const dynattn_hooks *hooks, int requested);

/* Runs every task in [0, tasks) once. No two tasks with the same `worker`, which is below
 * `workers`, run at once. Results must not depend on the worker.
 *
 * With a range for each worker, each mostly runs neighbouring tasks, and the same ones in every
 * call. That suits short tasks, for which fetching from another core's cache is a large cost. */
void dyn_run_ranges(const dynattn_hooks *hooks, int workers, int ranges, int64_t tasks,
                    void (*run)(void *argument, int worker, int64_t task), void *argument);

/* Hands the tasks out in order. */
static inline void dyn_run_tasks(const dynattn_hooks *hooks, int workers, int64_t tasks,
                                 void (*run)(void *argument, int worker, int64_t task),
                                 void *argument) {
    dyn_run_ranges(hooks, workers, 1, tasks, run, argument);
}

typedef enum dyn_stage { DYN_PACK, DYN_PREDICT, DYN_SELECT, DYN_EXECUTE, DYN_STAGES } dyn_stage;

typedef struct dyn_stopwatch {
    bool running;
    double last, seconds[DYN_STAGES];
} dyn_stopwatch;

/* Charges the time since the last lap to `stage`. */
static inline void dyn_lap(dyn_stopwatch *watch, dyn_stage stage) {
    if (!watch->running)
        return;
    double now = dyn_now();
    watch->seconds[stage] += now - watch->last;
    watch->last = now;
}
