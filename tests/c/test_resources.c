/* Memory that runs out, threads and forks. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "support/testing.h"

#include <pthread.h>
#include <stdlib.h>

#ifdef __linux__
#include <dirent.h>
#include <sched.h>

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    int count = 0;
    while (tasks && readdir(tasks))
        count++;
    return tasks && closedir(tasks) == 0 ? count : -1;
}

/* This comes first, before any call has started threads. */
TEST(eight_threads_on_one_core_start_no_others) {
    cpu_set_t allowed;
    cpu_set_t one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    dynattn_problem p = peaked_problem(8, 300, 300, 16);
    dynattn_options options = dynattn_default_options();
    options.threads = 8;
    int before = count_threads();
    attend(&p, &options, NULL);
    assert_int_equal(count_threads(), before);
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#endif

typedef struct budget {
    int calls, failing_call, live;
} budget;

static void *allocate(void *user, size_t bytes) {
    budget *b = user;
    if (b->calls++ == b->failing_call)
        return NULL;
    b->live++;
    /* Whatever reads memory before writing it gets NaN. */
    return memset(malloc(bytes), 0xFF, bytes);
}

static void release(void *user, void *memory) {
    ((budget *)user)->live--;
    free(memory);
}

/* Every entry point that allocates, until the first failure. */
static dynattn_status use_everything(const dynattn_problem *p, dynattn_options options,
                                     const dynattn_tensor *output) {
    dynattn_options running = dynattn_default_options();
    running.hooks = options.hooks;
    running.threads = 1;
    dynattn_pattern pattern = {.size = sizeof pattern};
    dynattn_blocks blocks = {.size = sizeof blocks};
    const dynattn_block_shape shape = {.size = sizeof shape, .slots = 4, .width = 8, .strip = 64};
    const int64_t source = 0;
    dynattn_cache *cache = NULL;
    dynattn_status status = dynattn_cache_create(options.hooks, &cache);
    status = status ? status : dynattn_select(p, &options, NULL, &pattern, NULL);
    status = status ? status : dynattn_schedule(&pattern, &shape, options.hooks, &blocks);
    status = status ? status : dynattn_execute(p, &running, &pattern, output, NULL);
    options.cache = options.never_dense ? cache : NULL;
    status = status ? status : dynattn_attention(p, &options, output, NULL);
    status = status ? status : dynattn_cache_reorder(cache, &source, 1);
    dynattn_cache_destroy(cache);
    dynattn_blocks_release(&blocks);
    dynattn_pattern_release(&pattern);
    return status;
}

TEST(every_allocation_can_fail) {
    dynattn_problem p = peaked_problem(1, 20, 600, 8);
    dynattn_tensor output = output_for(&p);
    for (int32_t method = 0; dynattn_method_name(method); method++) {
        dynattn_options options = sparse_options(dynattn_method_name(method));
        if (strcmp(options.method, "dsa") == 0) {
            options.learned_q = &p.q;
            options.learned_k = &p.k;
        }
        dynattn_tensor expected = attend(&p, &options, NULL);
        budget b = {0};
        dynattn_hooks hooks = {sizeof hooks, &b, NULL, allocate, release};
        options.hooks = &hooks;
        options.threads = 1;
        for (dynattn_status status; (status = use_everything(&p, options, &output));) {
            assert_refused(status, DYNATTN_NO_MEMORY, "out of memory");
            assert_int_equal(b.live, 0);
            b = (budget){.failing_call = b.failing_call + 1};
        }
        assert_true(b.failing_call > 5 && b.calls == b.failing_call && b.live == 0);
        assert_true(same_bits(&expected, &output));

        b = (budget){0};
        assert_int_equal(dynattn_attention(&p, &options, &output, NULL), DYNATTN_NO_MEMORY);
        assert_true(same_bits(&expected, &output));
    }
}

typedef struct meter {
    size_t live, peak;
} meter;

static void *allocate_metered(void *user, size_t bytes) {
    meter *m = user;
    char *memory = malloc(sizeof(max_align_t) + bytes);
    memcpy(memory, &bytes, sizeof bytes);
    m->live += bytes;
    m->peak = m->live > m->peak ? m->live : m->peak;
    return memory + sizeof(max_align_t);
}

static void release_metered(void *user, void *memory) {
    size_t bytes;
    memory = (char *)memory - sizeof(max_align_t);
    memcpy(&bytes, memory, sizeof bytes);
    ((meter *)user)->live -= bytes;
    free(memory);
}

/* The most bytes that a call holds at once. Its own report must be about the same. */
static double peak_bytes(const char *method, int64_t length) {
    dynattn_problem p = peaked_problem(1, length, length, 8);
    p.window_before = p.window_after = 100;
    meter m = {0};
    dynattn_options options = sparse_options(method);
    options.hooks =
        &(dynattn_hooks){sizeof(dynattn_hooks), &m, NULL, allocate_metered, release_metered};
    options.threads = 1;
    dynattn_stats stats = dynattn_default_stats();
    attend(&p, &options, &stats);
    assert_true(m.peak > 0 && m.live == 0);
    assert_in_range(stats.workspace_bytes, m.peak / 2, 2 * m.peak);
    return (double)m.peak;
}

/* Differences cancel the fixed part, which would hide a small square. */
TEST(workspace_is_linear_in_the_length) {
    const char *const methods[] = {"tile", "xm", "dense"};
    for (int i = 0; i < 3; i++) {
        name_case("%s", methods[i]);
        double bytes[3];
        for (int doublings = 0; doublings < 3; doublings++)
            bytes[doublings] = peak_bytes(methods[i], 1024 << doublings);
        assert_true(bytes[2] - bytes[1] <= 2 * (bytes[1] - bytes[0]) + 1024);
    }
}

typedef struct caller {
    const dynattn_problem *problem;
    dynattn_tensor output;
    dynattn_status status;
} caller;

static void *call_once(void *argument) {
    caller *c = argument;
    c->status = dynattn_attention(c->problem, NULL, &c->output, NULL);
    return NULL;
}

TEST(calls_from_several_threads) {
    dynattn_problem p = peaked_problem(2, 300, 900, 16);
    dynattn_tensor expected = attend(&p, NULL, NULL);
    caller callers[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        callers[i] = (caller){&p, output_for(&p), DYNATTN_INVALID};
        assert_int_equal(pthread_create(&threads[i], NULL, call_once, &callers[i]), 0);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        assert_ok(callers[i].status);
        assert_true(same_bits(&expected, &callers[i].output));
    }
}

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>

TEST(a_forked_child_finishes) {
    dynattn_problem p = peaked_problem(2, 300, 900, 16);
    dynattn_options options = dynattn_default_options();
    options.threads = 2;
    dynattn_tensor expected = attend(&p, &options, NULL);
    dynattn_tensor output = output_for(&p);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(dynattn_attention(&p, &options, &output, NULL) || !same_bits(&expected, &output));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}
#endif
