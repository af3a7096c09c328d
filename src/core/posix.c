/* core/system.h on Linux, macOS and their like. */
#define _GNU_SOURCE      /* NOLINT(bugprone-reserved-identifier) */
#define _DARWIN_C_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "core/system.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

double dyn_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int dyn_allowed_cores(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int dyn_preferred_cores(void) {
#ifdef __APPLE__
    /* A task left to an efficiency core would keep the others waiting. */
    int fast = 0;
    if (sysctlbyname("hw.perflevel0.logicalcpu", &fast, &(size_t){sizeof fast}, NULL, 0) == 0)
        return fast;
#endif
    return dyn_allowed_cores();
}

static void *run_body(void *body) {
    ((dyn_thread_body *)body)->run();
    return NULL;
}

bool dyn_start_thread(dyn_thread_body *body) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_body, body) != 0)
        return false;
    pthread_detach(thread);
    return true;
}

void dyn_yield(void) {
    sched_yield();
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t events[DYN_EVENTS] = {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* The child has none of the threads that held or awaited these. */
static void renew_lock(void) {
    pthread_mutex_init(&lock, NULL);
    for (int event = 0; event < DYN_EVENTS; event++)
        events[event] = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

void dyn_on_fork(void (*notify)(void)) {
    pthread_atfork(NULL, NULL, renew_lock);
    pthread_atfork(NULL, NULL, notify);
}

void dyn_lock(void) {
    pthread_mutex_lock(&lock);
}

void dyn_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void dyn_wait_for(dyn_event event) {
    pthread_cond_wait(&events[event], &lock);
}

void dyn_wake_one(dyn_event event) {
    pthread_cond_signal(&events[event]);
}

void dyn_wake_all(dyn_event event) {
    pthread_cond_broadcast(&events[event]);
}
#endif
