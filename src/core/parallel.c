#include "core/parallel.h"

#include "core/dealer.h"
#include "core/threads.h"

enum { MAX_WORKERS = 1024 };

int dyn_worker_limit(const dynattn_hooks *hooks, int requested) {
    bool as_asked = requested == 1 || (requested && hooks->parallel_for);
    return (int)dyn_clamp(as_asked ? requested : dyn_thread_limit(requested), 1, MAX_WORKERS);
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

void dyn_run_shares(const dynattn_hooks *hooks, int workers, int shares, int64_t tasks,
                    void (*run)(void *argument, int worker, int64_t task), void *argument) {
    workers = (int)dyn_min(workers, tasks);
    queue q;
    q.run = run;
    q.argument = argument;
    dyn_deal(&q.dealer, tasks, (int)dyn_min(shares, workers));
    if (workers <= 1)
        drain(&q, 0);
    else if (hooks->parallel_for)
        hooks->parallel_for(hooks->user, workers, drain, &q);
    else
        dyn_share_work(workers, drain, &q);
}
