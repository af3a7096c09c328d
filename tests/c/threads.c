/* The library's own threads, below the limit that the cores set. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "core/dealer.h"
#include "core/parallel.h"
#include "runner.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { WORKERS = 4, TASKS = 24, CALLERS = 3, ROUNDS = 100 };
static const dynattn_hooks no_hooks;

static atomic_int threads_seen;

/* Ends only if every worker is there at once, or after a minute. */
static void meet(void *arrived, int worker, int64_t task) {
    (void)worker, (void)task;
    static _Thread_local bool seen;
    threads_seen += !seen;
    seen = true;
    atomic_int *count = arrived;
    ++*count;
    for (double deadline = dyn_now() + 60; *count < WORKERS; sched_yield())
        if (dyn_now() > deadline)
            *count = 2 * WORKERS;
}

static bool workers_meet(void) {
    atomic_int arrived = 0;
    dyn_run_tasks(&no_hooks, WORKERS, WORKERS, meet, &arrived);
    return arrived == WORKERS;
}

TEST(the_same_threads_serve_every_call_and_run_at_once) {
    for (int round = 0; round < 10; round++) {
        assert_true(workers_meet());
        /* Every other time, long enough for them to fall asleep. */
        for (double until = dyn_now() + 0.002 * (round % 2); dyn_now() < until;)
            sched_yield();
    }
    assert_int_equal(threads_seen, WORKERS);
}

typedef struct tally {
    int workers, runs[TASKS];
    atomic_int busy[WORKERS], faults;
} tally;

static void count_run(void *argument, int worker, int64_t task) {
    tally *t = argument;
    if (worker < 0 || worker >= t->workers || t->busy[worker]++) {
        t->faults++;
        return;
    }
    if (task % 8 == 0)
        sched_yield();
    t->runs[task]++;
    t->busy[worker]--;
}

static void *call_repeatedly(void *faults) {
    for (int round = 0; round < ROUNDS; round++) {
        tally t = {.workers = 2 + round % (WORKERS - 1)};
        dyn_run_ranges(&no_hooks, t.workers, 1 + round % WORKERS, TASKS, count_run, &t);
        for (int task = 0; task < TASKS; task++)
            t.faults += t.runs[task] != 1;
        *(atomic_int *)faults += t.faults;
    }
    return NULL;
}

static void beside_other_callers(void (*act)(atomic_int *faults)) {
    atomic_int faults = 0;
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_repeatedly, &faults), 0);
    act(&faults);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(faults, 0);
}

static void call_too(atomic_int *faults) {
    call_repeatedly(faults);
}

TEST(each_task_of_each_caller_runs_once_on_a_worker_of_its_own) {
    beside_other_callers(call_too);
}

TEST(a_worker_runs_its_own_range_in_order_and_then_all_that_is_left) {
    dyn_dealer dealer;
    dyn_deal(&dealer, 8, 3);
    int emptied[2] = {0};
    assert_int_equal(dyn_next_task(&dealer, 0, &emptied[0]), 0);
    const int64_t expected[] = {2, 3, 4, 5, 6, 7, 1, -1};
    for (int i = 0; i < 8; i++)
        assert_int_equal(dyn_next_task(&dealer, 1, &emptied[1]), expected[i]);
    assert_int_equal(dyn_next_task(&dealer, 0, &emptied[0]), -1);
}

TEST(any_one_worker_can_run_every_task) {
    for (int workers = 1; workers <= 3 * DYN_MOST_RANGES; workers++) {
        dyn_dealer dealer;
        dyn_deal(&dealer, TASKS, workers);
        int emptied = 0;
        int64_t sum = 0; /* of a bit for each task */
        for (int64_t task; (task = dyn_next_task(&dealer, workers - 1, &emptied)) >= 0;)
            sum += INT64_C(1) << task;
        assert_int_equal(sum, (1 << TASKS) - 1);
    }
}

#if !defined(_WIN32) && defined(TEST_FORKS)
#include <sys/wait.h>
#include <unistd.h>

static void fork_repeatedly(atomic_int *faults) {
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(120);
            _exit(!workers_meet());
        }
        int status = -1;
        waitpid(child, &status, 0);
        *faults += status != 0;
    }
}

TEST(a_child_forked_during_calls_gets_threads_of_its_own) {
    beside_other_callers(fork_repeatedly);
}
#endif
