/* Threads that a host has started drive the library through a dynattn_team. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "support/testing.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { MOST = 64, LOOP = 100 };

typedef struct host {
    dynattn_team *team;
    int threads, runs;
    void (*lead)(void *host);
    atomic_int started, led, faults, arrived;
    int hits[LOOP];
    dynattn_problem problem;
    dynattn_tensor output;
} host;

static void lead_and_count(void *argument) {
    host *h = argument;
    h->lead(h);
    h->led++;
}

/* There is no barrier between the runs, and every other one has fewer threads. */
static void *run_thread(void *argument) {
    host *h = argument;
    int index = h->started++;
    for (int run = 0; run < h->runs; run++) {
        int threads = run % 2 ? h->threads / 2 : h->threads;
        if (index >= threads)
            continue;
        h->faults += dynattn_team_run(h->team, index, threads, lead_and_count, h) != DYNATTN_OK;
        h->faults += h->led <= run;
    }
    return NULL;
}

static void run_host(host *h) {
    pthread_t threads[MOST];
    assert_ok(dynattn_team_create(NULL, &h->team));
    for (int i = 0; i < h->threads; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_thread, h), 0);
    for (int i = 0; i < h->threads; i++)
        pthread_join(threads[i], NULL);
    dynattn_team_destroy(h->team);
    assert_int_equal(h->faults, 0);
    assert_int_equal(h->led, h->runs);
}

static const int sizes[] = {3, 8, MOST};

static void hit(void *argument, int32_t index) {
    ((host *)argument)->hits[index]++;
    if (index % 16 == 0)
        sched_yield();
}

static void run_loops(void *argument) {
    host *h = argument;
    for (int count = 0; count <= LOOP; count += 1 + count / 2) {
        memset(h->hits, 0, sizeof h->hits);
        dynattn_team_for(h->team, count, hit, h);
        for (int i = 0; i < LOOP; i++)
            h->faults += h->hits[i] != (i < count);
    }
}

TEST(every_index_runs_once_and_no_thread_leaves_early) {
    for (int i = 0; i < 3; i++)
        run_host(&(host){.threads = sizes[i], .runs = 6, .lead = run_loops});
}

/* Ends only once every thread is inside the loop. */
static void meet(void *argument, int32_t index) {
    (void)index;
    host *h = argument;
    for (h->arrived++; h->arrived < h->threads;)
        sched_yield();
}

static void run_meeting(void *argument) {
    host *h = argument;
    dynattn_team_for(h->team, h->threads, meet, h);
}

TEST(all_of_the_hosts_threads_work_at_once) {
    for (int i = 0; i < 3; i++)
        run_host(&(host){.threads = sizes[i], .runs = 1, .lead = run_meeting});
}

static void run_attention(void *argument) {
    host *h = argument;
    dynattn_hooks hooks = {.size = sizeof hooks, .user = h->team, .parallel_for = dynattn_team_for};
    dynattn_options options = sparse_options("tile");
    options.hooks = &hooks;
    options.threads = h->threads;
    h->faults += dynattn_attention(&h->problem, &options, &h->output, NULL) != DYNATTN_OK;
}

TEST(attention_gives_the_same_bits_on_any_team) {
    dynattn_problem p = peaked_problem(4, 70, 700, 16);
    dynattn_options options = sparse_options("tile");
    dynattn_tensor expected = attend(&p, &options, NULL);
    for (int i = 0; i < 3; i++) {
        host h = {.threads = sizes[i], .runs = 1, .lead = run_attention, .problem = p};
        h.output = output_for(&p);
        run_host(&h);
        assert_true(same_bits(&expected, &h.output));
    }
}

TEST(bad_arguments_are_named) {
    dynattn_team *team;
    assert_refused(dynattn_team_create(NULL, NULL), DYNATTN_INVALID, "team");
    assert_ok(dynattn_team_create(NULL, &team));
    assert_refused(dynattn_team_run(team, 2, 2, run_loops, NULL), DYNATTN_INVALID, "index");
    assert_refused(dynattn_team_run(team, 0, 1, NULL, NULL), DYNATTN_INVALID, "lead");
    assert_refused(dynattn_team_run(team, 0, 2000, run_loops, NULL), DYNATTN_UNSUPPORTED, "1024");
    dynattn_team_destroy(team);
}
