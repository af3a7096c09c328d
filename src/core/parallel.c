#include "core/parallel.h"

#include "core/dealer.h"
#include "core/threads.h"

/* The size of the OpenMP team for the call that this thread is making, or 0 for the pool. A stage
 * with few tasks has fewer workers than this. */
static _Thread_local int openmp_team;

int dyn_worker_limit(const dynattn_hooks *hooks, int requested) {
    requested = (int)dyn_min(requested, DYNATTN_MAX_THREADS);
    if (requested == 1 || (requested && hooks->parallel_for))
        return requested;
    openmp_team = dyn_openmp_size(requested);
    return (int)dyn_clamp(openmp_team ? openmp_team : dyn_pool_size(requested), 1,
                          DYNATTN_MAX_THREADS);
}

typedef struct queue {
    dyn_dealer dealer;
    void (*run)(void *argument, int worker, int64_t task);
    void *argument;
} queue;

static void drain(void *argument, int32_t worker) {
    queue *q = argument;
    int emptied = 0;
    for (int64_t task; (task = dyn_next_task(&q->dealer, worker, &emptied)) >= 0;)
        q->run(q->argument, worker, task);
}

void dyn_run_ranges(const dynattn_hooks *hooks, int workers, int ranges, int64_t tasks,
                    void (*run)(void *argument, int worker, int64_t task), void *argument) {
    workers = (int)dyn_min(workers, tasks);
    queue q;
    q.run = run;
    q.argument = argument;
    dyn_deal(&q.dealer, tasks, (int)dyn_min(ranges, workers));
    if (workers <= 1)
        drain(&q, 0);
    else if (hooks->parallel_for)
        hooks->parallel_for(hooks->user, workers, drain, &q);
    else if (openmp_team)
        dyn_openmp_run(openmp_team, workers, drain, &q);
    else
        dyn_pool_run(workers, drain, &q);
}
