/* A host with an OpenMP team of its own. Linux numbers its threads, which shows any new one. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "support/testing.h"

#include <dirent.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

/* Runs a region of the host's, and sums the numbers of the threads that ran it. */
static long run_hosts_region(int threads) {
    long sum = 0;
#pragma omp parallel num_threads(threads) reduction(+ : sum)
    sum += gettid();
    return sum;
}

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -2; /* for . and .. */
    while (tasks && readdir(tasks))
        count++;
    return tasks && closedir(tasks) == 0 ? count : -1;
}

TEST(calls_of_any_shape_neither_end_nor_create_threads) {
    const int sizes[] = {3, 8, 64};
    for (int i = 0; i < 3; i++) {
        name_case("%d threads", sizes[i]);
        long team = run_hosts_region(sizes[i]);
        int threads = count_threads();
        dynattn_options options = sparse_options("tile");
        options.threads = sizes[i];
        for (int64_t rows = 1; rows < 100; rows *= 9) {
            dynattn_problem p = peaked_problem(2, rows, 700, 16);
            attend(&p, &options, NULL);
            assert_int_equal(run_hosts_region(sizes[i]), team);
            assert_int_equal(count_threads(), threads);
        }
    }
}

static int64_t workspace_of(const dynattn_problem *p, int threads) {
    dynattn_options options = sparse_options("tile");
    options.threads = threads;
    dynattn_stats stats = dynattn_default_stats();
    attend(p, &options, &stats);
    return stats.workspace_bytes;
}

/* Each worker has a workspace, so its size counts them. */
TEST(a_pinned_caller_still_gets_the_hosts_team) {
    dynattn_problem p = peaked_problem(8, 100, 700, 16);
    int64_t unpinned = workspace_of(&p, 8);
    cpu_set_t allowed;
    cpu_set_t one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    assert_int_equal(workspace_of(&p, 8), unpinned);
    assert_true(workspace_of(&p, 2) < unpinned);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* libgomp itself would hang here. */
TEST(a_forked_child_finishes) {
    dynattn_problem p = peaked_problem(2, 100, 700, 16);
    dynattn_options options = sparse_options("tile");
    options.threads = 3;
    assert_true(run_hosts_region(options.threads) > 0);
    dynattn_tensor expected = attend(&p, &options, NULL);
    dynattn_tensor output = output_for(&p);
    int status = -1;
    if (fork() == 0) {
        alarm(60);
        _exit(dynattn_attention(&p, &options, &output, NULL) || !same_bits(&expected, &output));
    }
    wait(&status);
    assert_int_equal(status, 0);
}
