/* All that the back end knows of ggml. It includes none of ggml's headers and asks for no version.
 * It finds public functions by name, and has those functions show where the fields that it reads
 * are. A host that answers otherwise than expected is refused. */
#pragma once

#include "system.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The GGUF format fixes these numbers. Operators have no fixed numbers, and are known by name. */
enum { GGML_F32 = 0, GGML_F16 = 1, GGML_Q4_0 = 2, GGML_Q8_0 = 8, GGML_I32 = 26, GGML_BF16 = 30 };
enum { GGML_NO_OPERATOR = 0, GGML_OUTPUT_FLAG = 2, GGML_FAILED = -1, GGML_ALLOC_FAILED = -2 };

/* What a node computes. */
typedef struct operation {
    int32_t op;
    int32_t parameters[16];
} operation;

/* The start of a ggml_tensor, which llama.cpp and ik_llama.cpp share. */
typedef struct ggml_tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4]; /* sizes, innermost first */
    size_t nb[4];  /* strides in bytes */
    operation operation;
    int32_t flags;
    void *rest[]; /* the sources, the tensor that it views, the offset into that, and the data */
} ggml_tensor;

/* A back end or a device is a table of functions, whose places differ between releases. */
typedef function *ggml_table;

typedef struct ggml_host {
    char name[48];                          /* for messages */
    int first_source, sources;              /* in a tensor's `rest` */
    int compute_slot, free_slot, open_slot; /* in a back end, and in a device if there are any */
    bool lists_cells;                       /* attention's sixth source lists rows of k and v */
    bool is_ik;                             /* ik_llama.cpp */
    const char *(*op_name)(int32_t op);
    const char *(*backend_name)(ggml_table backend);
    int (*node_count)(void *graph);
    ggml_tensor *(*node)(void *graph, int index);
} ggml_host;

/* Set once by open_host(). */
extern ggml_host host;

/* Binds `host` to the ggml that the code at `address` uses. Returns false, having said why, if
 * that ggml cannot be served. A process with several copies of ggml gets the first served. Calls
 * must not overlap. */
bool open_host(const void *address);

/* Fills in an operation by which each of the host's threads calls `run`. */
typedef void custom_function(ggml_tensor *node, const ggml_tensor *source, int thread, int threads,
                             void *user);
bool make_custom_operation(custom_function *run, void *user, operation *made);

static inline ggml_tensor *source_of(const ggml_tensor *t, int index) {
    return t->rest[host.first_source + index];
}

static inline ggml_tensor *viewed_by(const ggml_tensor *t) {
    return t->rest[host.first_source + host.sources];
}

static inline void *data_of(const ggml_tensor *t) {
    return t->rest[host.first_source + host.sources + 2];
}
