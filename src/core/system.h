/* What differs between operating systems: the clock, cores, threads and locks. */
#pragma once

#include <stdbool.h>

/* Seconds on a monotonic clock. */
double dyn_now(void);

/* How many cores this thread may run on, and how many of those are worth using by default. */
int dyn_allowed_cores(void);
int dyn_preferred_cores(void);

/* Starts a thread that nobody joins. False if the system has none to give. */
typedef struct dyn_thread_body {
    void (*run)(void);
} dyn_thread_body;
bool dyn_start_thread(dyn_thread_body *body);

/* For a thread that polls: a hint to the processor, and an offer of the core to other threads. */
static inline void dyn_pause(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
void dyn_yield(void);

/* Has `notify` called in the child of every fork, where the lock below starts out free. */
void dyn_on_fork(void (*notify)(void));

/* The library's one lock. Its holder may wait for an event, which frees the lock meanwhile. A wait
 * can end without cause. */
typedef enum dyn_event { DYN_JOB_POSTED, DYN_JOB_ENDED, DYN_EVENTS } dyn_event;
void dyn_lock(void);
void dyn_unlock(void);
void dyn_wait_for(dyn_event event);
void dyn_wake_one(dyn_event event);
void dyn_wake_all(dyn_event event);
