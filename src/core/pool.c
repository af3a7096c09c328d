/* The library's own threads. Helper threads start on first need and last as long as the
 * process. A caller posts its job and sets to work at once, and idle helpers take the job's free
 * seats. So callers share the helpers, and none ever waits for a helper to come. */
#include "core/threads.h"

#include "core/base.h"
#include "core/system.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A thread polls for this long before it sleeps, since waking can take as long as a decoding step.
 */
#define POLLING_SECONDS 1e-4

typedef struct job {
    dyn_work *work;
    void *argument;
    int seats;          /* still free; each is also the index that its taker gets */
    atomic_int helping; /* helpers at work on it */
    struct job *next;
} job;

/* All of this changes under the lock only. The atomic counts are also polled without it. */
static job *jobs;
static atomic_int free_seats;
static int helpers;

static int default_threads;

static void forget_helpers(void) {
    jobs = NULL;
    free_seats = 0;
    helpers = 0;
}

__attribute__((constructor)) static void prepare(void) {
    dyn_on_fork(forget_helpers);
    const char *setting = getenv("OMP_NUM_THREADS"); /* as an OpenMP runtime would */
    default_threads = setting ? (int)dyn_clamp(strtoll(setting, NULL, 10), 0, INT32_MAX) : 0;
}

int dyn_pool_size(int requested) {
    int wanted = requested ? requested : default_threads;
    return (int)dyn_min(wanted ? wanted : dyn_preferred_cores(), dyn_allowed_cores());
}

/* Returns, with the lock taken, once `count` is above zero or, if not `positive`, zero. */
static void lock_when(atomic_int *count, bool positive, dyn_event event) {
    double deadline = dyn_now() + POLLING_SECONDS;
    while ((*count > 0) != positive && dyn_now() < deadline)
        dyn_pause();
    dyn_lock();
    while ((*count > 0) != positive)
        dyn_wait_for(event);
}

static void help(void) {
    for (;;) {
        lock_when(&free_seats, true, DYN_JOB_POSTED);
        job *taken = jobs;
        while (!taken->seats)
            taken = taken->next;
        int seat = taken->seats--;
        free_seats--;
        taken->helping++;
        dyn_unlock();

        taken->work(taken->argument, seat);

        dyn_lock();
        if (--taken->helping == 0)
            dyn_wake_all(DYN_JOB_ENDED);
        dyn_unlock();
    }
}

static void post(job *own) {
    static dyn_thread_body helper = {help};
    int seats = own->seats;
    dyn_lock();
    while (helpers < seats && dyn_start_thread(&helper))
        helpers++;
    own->next = jobs;
    jobs = own;
    free_seats += seats;
    dyn_unlock();
    for (int i = 0; i < seats; i++)
        dyn_wake_one(DYN_JOB_POSTED);
}

static void withdraw(const job *own) {
    dyn_lock();
    job **link = &jobs;
    while (*link != own)
        link = &(*link)->next;
    *link = own->next;
    free_seats -= own->seats;
    dyn_unlock();
}

void dyn_pool_run(int count, dyn_work *work, void *argument) {
    job own = {work, argument, count - 1, 0, NULL};
    post(&own);
    work(argument, 0);
    withdraw(&own);
    lock_when(&own.helping, false, DYN_JOB_ENDED);
    dyn_unlock();
}
