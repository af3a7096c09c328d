/* The ways in. Each ends with take_over() being told of every CPU back end that the host opens.
 *
 * dynattn adds no device of its own. The host's scheduler, its choice of buffers and its use of
 * GPUs therefore stay as they are, and attention that the host keeps on the CPU always reaches us.
 */
#include "backend.h"
#include "settings.h"

#include <dynattn/dynattn.h>
#include <stdlib.h>
#include <string.h>

#define CALLER __builtin_return_address(0)

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

typedef ggml_table open_function(ggml_table device, const char *parameters);
typedef ggml_table lookup_function(const char *device_name);

/* ---- Through GGML_BACKEND_PATH or ggml_backend_load() ---- */

static open_function *open_cpu;

static ggml_table open_and_take_over(ggml_table device, const char *parameters) {
    return take_over(open_cpu(device, parameters));
}

static bool watch_device(ggml_table cpu) {
    if (!cpu || host.open_slot < 0) {
        say("not loaded: the host has no CPU back end yet. Load dynattn after it.");
        return false;
    }
    if (!open_cpu) {
        open_cpu = (open_function *)cpu[host.open_slot];
        cpu[host.open_slot] = (function)open_and_take_over;
    }
    return true;
}

/* What the loader expects in return: a registry, here of no devices. */
typedef struct registry {
    int api_version;
    const char *(*get_name)(void *registry);
    /* The count of devices, a device and a named function; then room for later additions. */
    void *(*others[15])(void);
} registry;

static const char *registry_name(void *unused) {
    (void)unused;
    return "dynattn";
}

static void *nothing(void) {
    return NULL;
}

EXPORTED registry *ggml_backend_init(void);

/* On NULL the host goes on without us. */
registry *ggml_backend_init(void) {
    static registry own = {.get_name = registry_name};
    if (!start_serving(CALLER))
        return NULL;
    lookup_function *device_named =
        (lookup_function *)find_function(CALLER, "ggml_backend_dev_by_name");
    registry *(*registry_of)(ggml_table) =
        (registry * (*)(ggml_table)) find_function(CALLER, "ggml_backend_dev_backend_reg");
    ggml_table cpu = device_named && registry_of ? device_named("CPU") : NULL;
    if (!watch_device(cpu))
        return NULL;
    /* The number only tells layouts apart, and those have been examined directly. */
    registry *hosts = registry_of(cpu);
    own.api_version = hosts->api_version;
    for (size_t i = 0; i < sizeof own.others / sizeof *own.others; i++)
        own.others[i] = nothing;
    return &own;
}

/* ---- Through preloading, for hosts that never call ggml's loader ---- */

#if defined(__linux__)
/* These stand in for the host's functions. Their signatures are public, and the same in every
 * release. llama.cpp opens its back ends through the first, and ik_llama.cpp through the second. */
EXPORTED ggml_table ggml_backend_dev_init(ggml_table device, const char *parameters);
EXPORTED ggml_table ggml_backend_cpu_init(void);

static ggml_table take_over_from(function opener, ggml_table backend) {
    bool is_cpu = backend && start_serving(address_of(opener)) &&
                  strcmp(host.backend_name(backend), "CPU") == 0;
    return is_cpu ? take_over(backend) : backend;
}

/* After a tail call the return address lies in some other library, from which a privately loaded
 * one cannot be reached. The registered CPU device then leads to it: the host may also have loaded
 * variants for other CPUs, with the same names in them. */
static function find_replaced(const void *caller, const char *name) {
    function found = find_function(caller, name);
    if (found)
        return found;
    lookup_function *device_named = (lookup_function *)find_anywhere("ggml_backend_dev_by_name");
    ggml_table cpu = device_named ? device_named("CPU") : NULL;
    return cpu ? find_function(address_of(cpu[0]), name) : find_anywhere(name);
}

ggml_table ggml_backend_dev_init(ggml_table device, const char *parameters) {
    function hosts = find_replaced(CALLER, "ggml_backend_dev_init");
    return hosts ? take_over_from(hosts, ((open_function *)hosts)(device, parameters)) : NULL;
}

ggml_table ggml_backend_cpu_init(void) {
    function hosts = find_replaced(CALLER, "ggml_backend_cpu_init");
    return hosts ? take_over_from(hosts, ((ggml_table(*)(void))hosts)()) : NULL;
}
#elif defined(__APPLE__)
/* An inserted library replaces no functions here, but it can find a CPU back end that is linked
 * to the program. */
__attribute__((constructor)) static void watch_linked_device(void) {
    const void *here = address_of(watch_linked_device);
    function cpu_registry = find_function(here, "ggml_backend_cpu_reg");
    function device_at = find_function(here, "ggml_backend_reg_dev_get");
    if (cpu_registry && device_at && start_serving(address_of(cpu_registry)))
        watch_device(
            ((ggml_table(*)(void *, size_t))device_at)(((void *(*)(void))cpu_registry)(), 0));
}
#endif
