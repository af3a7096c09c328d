/* Borrows the threads of the host's OpenMP runtime, such as PyTorch's. Those poll between the
 * host's own regions, so threads of ours would compete with them for the cores.
 *
 * The library links to no runtime. It looks for GOMP_parallel, the function that GCC calls for
 * `#pragma omp parallel`, which LLVM's and Intel's runtimes also export. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "core/threads.h"

#ifdef DYN_OPENMP
#include "core/base.h"
#include "core/system.h"

#include <dlfcn.h>
#include <stdatomic.h>

typedef void start_region(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
typedef int query(void);

static _Atomic(start_region *) parallel;
static _Atomic(query *) thread_number, default_size;

/* libgomp hangs in a forked child once the parent has run a parallel region, ours or anyone
 * else's, so a child uses the pool. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    dyn_on_fork(note_fork);
}

/* Looks again on each call until it succeeds, because a program may load PyTorch at any time. */
static bool find_runtime(void) {
    if (parallel)
        return true;
    union {
        void *address;
        start_region *start;
        query *ask;
    } start, number, size;
    if (!(start.address = dlsym(RTLD_DEFAULT, "GOMP_parallel")) ||
        !(number.address = dlsym(RTLD_DEFAULT, "omp_get_thread_num")) ||
        !(size.address = dlsym(RTLD_DEFAULT, "omp_get_max_threads"))) {
        dlerror(); /* the failure is not the caller's to find */
        return false;
    }
    thread_number = number.ask;
    default_size = size.ask;
    parallel = start.start;
    return true;
}

int dyn_openmp_size(int requested) {
    if (forked || !find_runtime())
        return 0;
    return requested ? requested : default_size();
}

typedef struct region {
    int count;
    dyn_work *work;
    void *argument;
} region;

static void take_part(void *argument) {
    const region *r = argument;
    int index = thread_number();
    if (index < r->count)
        r->work(r->argument, index);
}

void dyn_openmp_run(int team, int count, dyn_work *work, void *argument) {
    parallel(take_part, &(region){count, work, argument}, (unsigned)team, 0);
}
#else
int dyn_openmp_size(int requested) {
    (void)requested;
    return 0;
}

void dyn_openmp_run(int team, int count, dyn_work *work, void *argument) {
    (void)team, (void)count;
    work(argument, 0);
}
#endif
