/* One flash attention node of the host's, in terms that no longer depend on which host it is. */
#pragma once

#include <dynattn/dynattn.h>
#include <stdbool.h>

/* [column, row, head, slice], as ggml orders them. Absent if `data` is NULL. */
typedef struct operand {
    char *data;
    dynattn_dtype dtype;
    int64_t size[4];
    int64_t stride[4]; /* in bytes; the columns lie side by side */
} operand;

/* A slice is ggml's batch item. Its rows may belong to several of the host's sequences, which only
 * the mask tells apart. A cell is a row of k and v. */
typedef struct attention {
    operand q, k, v, output;
    operand mask; /* f16, added to the scores */
    /* If not NULL, [slice][mask column]: the cell for each column. Negative entries are padding. */
    const int32_t *cells;
    const float *sinks;
    float scale, softcap;
    bool is_cached;       /* k and v lie in a KV cache, and so outlast the graph */
    const void *mask_key; /* equal for the nodes of a graph that have the same mask */
} attention;

/* The bytes of `count` neighbouring numbers. */
static inline int64_t bytes_of(dynattn_dtype dtype, int64_t count) {
    return dtype == DYNATTN_Q8_0   ? count / 32 * 34
           : dtype == DYNATTN_Q4_0 ? count / 32 * 18
                                   : count * (dtype == DYNATTN_F32 ? 4 : 2);
}

/* Where q, k, v or the output starts for one slice of the queries. Slices may share keys. */
static inline char *slice_of(const attention *a, const operand *x, int64_t slice) {
    return x->data + slice / (a->q.size[3] / x->size[3]) * x->stride[3];
}

static inline char *mask_row(const attention *a, int64_t slice, int64_t row) {
    return a->mask.data + slice % a->mask.size[3] * a->mask.stride[3] + row * a->mask.stride[1];
}

static inline int64_t count_columns(const attention *a) {
    return a->cells ? a->mask.size[0] : a->k.size[1];
}

/* The host's threads, while they are in one of our nodes. */
typedef struct workers {
    dynattn_team *team;
    int count;
} workers;

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}
