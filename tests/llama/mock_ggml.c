/* As much of a ggml as the back end examines, with a layout that the compiler's options change. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#ifndef BEFORE_SIZES
#define BEFORE_SIZES
#endif
#ifndef BEFORE_SOURCES
#define BEFORE_SOURCES
#endif
#ifndef BEFORE_NAME
#define BEFORE_NAME
#endif
#ifndef SOURCES
#define SOURCES 10
#endif
#ifndef Q8_0_BYTES
#define Q8_0_BYTES 34
#endif

/* clang-format off */
typedef struct tensor {
    int type;
    void *buffer;
    BEFORE_SIZES
    int64_t sizes[4], strides[4];
    int op, parameters[16], flags;
    BEFORE_SOURCES
    struct tensor *sources[SOURCES], *base;
    size_t offset;
    void *data;
    BEFORE_NAME
    char name[64];
} tensor;

typedef struct table { void *unused[3], (*release)(void *), *more[5], (*compute)(void *, void *); } table;

static tensor plain, view, custom;
static char memory[1024];

const char *ggml_version(void) { return "9.9"; }
void *ggml_init(void) { return memory; }
void ggml_free(void) {}
const char *ggml_get_name(const tensor *t) { return t->name; }
void *ggml_get_data(const tensor *t) { return t->data; }
const char *ggml_op_name(int op) { return op == 7 ? "MAP_CUSTOM1" : "NONE"; }
const char *ggml_op_desc(const tensor *t) { return ggml_op_name(t->op); }
void ggml_backend_free(table *backend) { backend->release(backend); }
void ggml_backend_graph_compute_async(table *backend, void *graph) { backend->compute(backend, graph); }
void ggml_backend_name(void) {}
void ggml_graph_n_nodes(void) {}
void ggml_graph_node(void) {}
/* clang-format on */

const char *ggml_type_name(int type) {
    const char *names[] = {"f32", "f16", "q4_0", [8] = "q8_0", [26] = "i32", [30] = "bf16"};
    return names[type];
}

size_t ggml_row_size(int type) {
    const size_t bytes[] = {128, 64, 18, [8] = Q8_0_BYTES, [26] = 128, [30] = 64};
    return bytes[type];
}

tensor *ggml_new_tensor_3d(void *context, int type, int64_t a, int64_t b, int64_t c) {
    plain = (tensor){.type = type,
                     .sizes = {a, b, c, 1},
                     .strides = {2, 2 * a, 2 * a * b, 2 * a * b * c},
                     .data = context};
    return &plain;
}

tensor *ggml_view_1d(char *context, tensor *base, int64_t count, size_t offset) {
    view = (tensor){.sizes = {count}, .sources = {base}, .base = base, .offset = offset};
    view.data = context + offset;
    return &view;
}

tensor *ggml_map_custom1(void *context, tensor *source, void *function) {
    custom = (tensor){.op = 7, .sources = {source}, .data = context};
    memcpy(custom.parameters, &function, sizeof function);
    return &custom;
}

/* Whether the back end at this path agrees to serve. */
int load(const char *path) {
    void *(*start)(void);
    *(void **)&start = dlsym(dlopen(path, RTLD_NOW), "ggml_backend_init");
    return start() != NULL;
}
