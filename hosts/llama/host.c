#include "host.h"

#include "settings.h"

#include <stdio.h>
#include <string.h>

ggml_host host;

enum { MOST_SLOTS = 48, FEWEST_SOURCES = 6, SCRATCH_BYTES = 1 << 14, ALL_THREADS = -1 };

typedef struct context_parameters {
    size_t bytes;
    void *memory;
    bool no_alloc;
} context_parameters;

/* The functions that only this file calls. */
static struct {
    void *(*init)(context_parameters parameters);
    void (*free)(void *context);
    ggml_tensor *(*new_tensor_3d)(void *context, int type, int64_t ne0, int64_t ne1, int64_t ne2);
    ggml_tensor *(*view_1d)(void *context, ggml_tensor *of, int64_t ne0, size_t offset);
    ggml_tensor *(*map_custom1)(void *context, ggml_tensor *source, custom_function *run, int tasks,
                                void *user);
    const char *(*get_name)(const ggml_tensor *tensor);
    void *(*get_data)(const ggml_tensor *tensor);
    const char *(*op_desc)(const ggml_tensor *tensor);
    const char *(*type_name)(int type);
    size_t (*row_size)(int type, int64_t count);
    function compute, free_backend;
} ggml;

/* Returns the name of a function that the host lacks, or NULL. */
static const char *find_functions(const void *address) {
    const struct {
        const char *name;
        void *pointer;
    } needed[] = {{"ggml_init", &ggml.init},
                  {"ggml_free", &ggml.free},
                  {"ggml_new_tensor_3d", &ggml.new_tensor_3d},
                  {"ggml_view_1d", &ggml.view_1d},
                  {"ggml_map_custom1", &ggml.map_custom1},
                  {"ggml_get_name", &ggml.get_name},
                  {"ggml_get_data", &ggml.get_data},
                  {"ggml_op_desc", &ggml.op_desc},
                  {"ggml_type_name", &ggml.type_name},
                  {"ggml_row_size", &ggml.row_size},
                  {"ggml_backend_graph_compute_async", &ggml.compute},
                  {"ggml_backend_free", &ggml.free_backend},
                  {"ggml_op_name", &host.op_name},
                  {"ggml_backend_name", &host.backend_name},
                  {"ggml_graph_n_nodes", &host.node_count},
                  {"ggml_graph_node", &host.node}};
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) {
        function found = find_function(address, needed[i].name);
        if (!found)
            return needed[i].name;
        memcpy(needed[i].pointer, &found, sizeof found);
    }
    return NULL;
}

/* ---- Tables ---- */

static bool was_hit;

static void *hit(void) {
    was_hit = true;
    return NULL;
}

static void *miss(void) {
    return NULL;
}

/* The place in a table of the function to which `dispatch(table, NULL)` passes its call, or -1. */
static int find_slot(function dispatch) {
    function table[MOST_SLOTS];
    for (int slot = 0; dispatch && slot < MOST_SLOTS; slot++) {
        for (int i = 0; i < MOST_SLOTS; i++)
            table[i] = (function)(i == slot ? hit : miss);
        was_hit = false;
        ((void (*)(ggml_table, void *))dispatch)(table, NULL);
        if (was_hit)
            return slot;
    }
    return -1;
}

/* ---- Tensors ---- */

static bool types_match(void) {
    static const struct {
        int type;
        const char *name;
        size_t bytes; /* of 32 numbers */
    } known[] = {{GGML_F32, "f32", 128},  {GGML_F16, "f16", 64},  {GGML_Q4_0, "q4_0", 18},
                 {GGML_Q8_0, "q8_0", 34}, {GGML_I32, "i32", 128}, {GGML_BF16, "bf16", 64}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        const char *name = ggml.type_name(known[i].type);
        if (!name || strcmp(name, known[i].name) != 0 ||
            ggml.row_size(known[i].type, 32) != known[i].bytes)
            return false;
    }
    return true;
}

static void do_nothing(ggml_tensor *node, const ggml_tensor *source, int thread, int threads,
                       void *user) {
    (void)node, (void)source, (void)thread, (void)threads, (void)user;
}

/* A view has the tensor that it views both as its first source and, later, as its base. The name
 * comes after both, and so bounds the search. */
static bool find_sources(const ggml_tensor *view, const ggml_tensor *base, size_t offset) {
    ptrdiff_t words = (ggml.get_name(view) - (const char *)view->rest) / (ptrdiff_t)sizeof(void *);
    if (words < FEWEST_SOURCES + 3)
        return false;
    host.first_source = view->rest[0] != base; /* ik_llama.cpp has a gradient first */
    host.sources = (int)words - 3 - host.first_source;
    return source_of(view, 0) == base && viewed_by(view) == base &&
           (uintptr_t)view->rest[words - 2] == offset && data_of(view) == ggml.get_data(view);
}

/* Whether copying an `operation` makes one tensor compute what another does. */
static bool operations_move(void *context, ggml_tensor *plain) {
    custom_function *run = do_nothing;
    const ggml_tensor *custom = ggml.map_custom1(context, plain, run, ALL_THREADS, &host);
    if (plain->operation.op != GGML_NO_OPERATOR ||
        memcmp(custom->operation.parameters, &run, sizeof run) != 0)
        return false;
    plain->operation = custom->operation;
    return strcmp(ggml.op_desc(plain), "MAP_CUSTOM1") == 0;
}

static bool tensors_match(void) {
    enum { OFFSET = 192 };
    void *context = ggml.init((context_parameters){SCRATCH_BYTES, NULL, false});
    if (!context)
        return false;
    ggml_tensor *t = ggml.new_tensor_3d(context, GGML_F16, 32, 3, 5);
    const ggml_tensor expected = {.ne = {32, 3, 5, 1}, .nb = {2, 64, 192, 960}};
    bool matches = t->type == GGML_F16 && memcmp(t->ne, expected.ne, sizeof t->ne) == 0 &&
                   memcmp(t->nb, expected.nb, sizeof t->nb) == 0 &&
                   find_sources(ggml.view_1d(context, t, 8, OFFSET), t, OFFSET) &&
                   operations_move(context, t);
    ggml.free(context);
    return matches;
}

bool make_custom_operation(custom_function *run, void *user, operation *made) {
    void *context = ggml.init((context_parameters){SCRATCH_BYTES, NULL, true});
    if (!context)
        return false;
    ggml_tensor *source = ggml.new_tensor_3d(context, GGML_F32, 1, 1, 1);
    *made = ggml.map_custom1(context, source, run, ALL_THREADS, user)->operation;
    ggml.free(context);
    return true;
}

/* ---- Opening ---- */

static bool examine(const void *address) {
    const char *(*version)(void) = (const char *(*)(void))find_function(address, "ggml_version");
    host.is_ik = find_function(address, "iqk_mul_mat");
    host.lists_cells = find_function(address, "ggml_flash_attn_ext_rows");
    snprintf(host.name, sizeof host.name, "%s%s",
             host.is_ik ? "ik_llama.cpp"
             : version  ? "ggml "
                        : "an older ggml",
             version && !host.is_ik ? version() : "");
    const char *missing = find_functions(address);
    if (missing) {
        say("not loaded: this program does not export %s, so its ggml is linked in or very old. "
            "Use a build with shared libraries, or an Ollama that starts llama-server.",
            missing);
        return false;
    }
    const char *different = !tensors_match() ? "tensors" : !types_match() ? "types" : NULL;
    if (!different) {
        host.compute_slot = find_slot(ggml.compute);
        host.free_slot = find_slot(ggml.free_backend);
        host.open_slot = find_slot(find_function(address, "ggml_backend_dev_init"));
        different = host.compute_slot < 0 || host.free_slot < 0 ? "back ends" : NULL;
    }
    if (different)
        say("not loaded: the %s of %s are laid out in a way that this release does not know. "
            "Upgrade dynattn.",
            different, host.name);
    return !different;
}

bool open_host(const void *address) {
    static bool was_examined, is_usable;
    if (!was_examined)
        is_usable = examine(address);
    was_examined = true;
    return is_usable && find_function(address, "ggml_init") == (function)ggml.init;
}
