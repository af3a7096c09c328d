#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "core/parallel.h"

#include "core/base.h"

#include <stdatomic.h>
#include <time.h>

enum { MAX_WORKERS = 1024 };

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

/* libgomp hangs in a forked child once the parent has run a parallel region, ours or anyone
 * else's, so a child stays on one thread. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

/* More threads than allowed cores would only spin against each other. */
static int own_worker_limit(int requested) {
    if (forked || requested == 1)
        return 1;
    return (int)dyn_min(requested ? requested : omp_get_max_threads(), omp_get_num_procs());
}
#else
static int own_worker_limit(int requested) {
    (void)requested;
    return 1;
}
#endif

int dyn_worker_limit(const dynattn_hooks *hooks, int requested) {
    int limit = hooks->parallel_for && requested ? requested : own_worker_limit(requested);
    return (int)dyn_clamp(limit, 1, MAX_WORKERS);
}

typedef struct queue {
    atomic_int_fast64_t next;
    int64_t tasks;
    void (*run)(void *argument, int worker, int64_t task);
    void *argument;
} queue;

static void drain(void *argument, int32_t worker) {
    queue *q = argument;
    for (int64_t task; (task = atomic_fetch_add(&q->next, 1)) < q->tasks;)
        q->run(q->argument, worker, task);
}

void dyn_run_tasks(const dynattn_hooks *hooks, int workers, int64_t tasks,
                   void (*run)(void *argument, int worker, int64_t task), void *argument) {
    queue q = {0, tasks, run, argument};
    workers = (int)dyn_min(workers, tasks);
    if (workers <= 1) {
        drain(&q, 0);
    } else if (hooks->parallel_for) {
        hooks->parallel_for(hooks->user, workers, drain, &q);
    } else {
#ifdef _OPENMP
#pragma omp parallel num_threads(workers)
        drain(&q, omp_get_thread_num());
#endif
    }
}

double dyn_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
