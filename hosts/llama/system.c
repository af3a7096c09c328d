#define _GNU_SOURCE      /* NOLINT(bugprone-reserved-identifier) */
#define _DARWIN_C_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "system.h"

#include <stddef.h>

typedef union pointer {
    const void *address;
    function code;
} pointer;

static const char in_this_library;

const void *address_of(function known) {
    return (pointer){.code = known}.address;
}

#ifdef _WIN32
#include <windows.h>

static HMODULE module_at(const void *address, DWORD flags) {
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags, address, &module);
    return module;
}

/* Windows does not search a library's dependencies, so ggml's base library is named here. */
function find_function(const void *address, const char *name) {
    const HMODULE modules[] = {module_at(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT),
                               GetModuleHandleW(L"ggml-base.dll"),
                               GetModuleHandleW(L"libggml-base.dll")};
    function found = NULL;
    for (size_t i = 0; !found && i < sizeof modules / sizeof *modules; i++)
        found = modules[i] ? (function)GetProcAddress(modules[i], name) : NULL;
    return found;
}

void stay_loaded(void) {
    module_at(&in_this_library, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

double seconds_now(void) {
    LARGE_INTEGER ticks;
    LARGE_INTEGER per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

/* getenv() would miss what a host with another C runtime has set since it started. */
const char *read_variable(const char *name) {
    static char text[32768]; /* the longest that Windows allows */
    return GetEnvironmentVariableA(name, text, sizeof text) ? text : NULL;
}
#else
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const char *read_variable(const char *name) {
    return getenv(name);
}

static const void *unless_ours(const void *address) {
    Dl_info own;
    Dl_info other;
    if (address && dladdr(address, &other) && dladdr(&in_this_library, &own) &&
        own.dli_fbase == other.dli_fbase)
        return NULL;
    return address;
}

function find_function(const void *address, const char *name) {
    const void *found = NULL;
    Dl_info holder;
    void *library =
        dladdr(address, &holder) ? dlopen(holder.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library) {
        found = unless_ours(dlsym(library, name));
        dlclose(library);
    }
    /* The address may lie in the program itself, which dlopen() does not know by name. */
    found = found ? found : unless_ours(dlsym(RTLD_DEFAULT, name));
    found = found ? found : dlsym(RTLD_NEXT, name);
    dlerror(); /* a failure here is not the host's to find */
    return (pointer){found}.code;
}

void stay_loaded(void) {
    Dl_info own;
    if (dladdr(&in_this_library, &own))
        dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
#endif

#ifdef __linux__
#include <link.h>

typedef struct library_search {
    int to_skip;
    const void *address;
} library_search;

static int visit_library(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    library_search *search = argument;
    search->address = library->dlpi_phdr;
    return search->to_skip-- == 0;
}

/* The walk holds one of the loader's locks, so each library is opened only after it. */
function find_anywhere(const char *name) {
    for (int i = 0;; i++) {
        library_search search = {.to_skip = i};
        if (!dl_iterate_phdr(visit_library, &search))
            return NULL;
        function found = find_function(search.address, name);
        if (found)
            return found;
    }
}
#endif
