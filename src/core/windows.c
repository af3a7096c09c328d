/* core/system.h on Windows. */
#include "core/system.h"

#ifdef _WIN32
#include "core/base.h"

#include <process.h>
#include <windows.h>

double dyn_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

/* The masks cover 64 cores, and are empty for a process that spans more. */
int dyn_allowed_cores(void) {
    DWORD_PTR allowed = 0, present = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    return allowed ? dyn_count_bits(allowed) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int dyn_preferred_cores(void) {
    return dyn_allowed_cores();
}

static void run_body(void *body) {
    ((dyn_thread_body *)body)->run();
}

bool dyn_start_thread(dyn_thread_body *body) {
    /* The thread's code must outlast FreeLibrary(). */
    static const WCHAR inside_this_module[1];
    HMODULE module;
    return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                  GET_MODULE_HANDLE_EX_FLAG_PIN,
                              inside_this_module, &module) &&
           _beginthread(run_body, 0, body) != (uintptr_t)-1;
}

void dyn_yield(void) {
    SwitchToThread();
}

void dyn_on_fork(void (*notify)(void)) {
    (void)notify;
}

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE events[DYN_EVENTS] = {CONDITION_VARIABLE_INIT, CONDITION_VARIABLE_INIT};

void dyn_lock(void) {
    AcquireSRWLockExclusive(&lock);
}

void dyn_unlock(void) {
    ReleaseSRWLockExclusive(&lock);
}

void dyn_wait_for(dyn_event event) {
    SleepConditionVariableSRW(&events[event], &lock, INFINITE, 0);
}

void dyn_wake_one(dyn_event event) {
    WakeConditionVariable(&events[event]);
}

void dyn_wake_all(dyn_event event) {
    WakeAllConditionVariable(&events[event]);
}
#endif
