/* One query head of one batch item, cropped to its extent: rows and keys count from 0 here. */
#pragma once

#include "tensor/pages.h"

/* A strip of keys, as some rows see it. A clear bit of `seen` is a key that they all have hidden,
 * and a set bit of `plain` is one whose scores they all leave as they are. */
typedef struct dyn_view {
    uint64_t seen, plain;
} dyn_view;

/* See outline.h. One head or one panel stands for all, where they cannot differ. */
typedef struct dyn_outline {
    dyn_view *views; /* [item][heads][panels][strips], or NULL */
    int64_t heads, panels, strips;
    bool causal; /* each row sees a key that those just before it do not */
} dyn_outline;

/* The batch items that a job runs. To it, the others have no rows and no keys. */
typedef enum dyn_items { DYN_TILED_ITEMS, DYN_STEP_ITEMS } dyn_items;

/* What every stage of one call works on, and with. */
typedef struct dyn_job {
    dynattn_problem problem; /* k and v have their shapes as if they lay in no pages */
    dyn_pools pools;
    bool attends;    /* the call writes attention's output */
    bool has_values; /* if not, heads have none, and problem.v is not looked at */
    dyn_kernels kernels;
    dynattn_hooks hooks;
    int workers;
    dyn_outline outline;
    dyn_items items;
    const bool *is_step; /* [item], or NULL if all the items are of its kind */
} dyn_job;

typedef struct dyn_head {
    const dyn_kernels *kernels;
    int64_t item, index, kv_index;
    int64_t query_begin, key_begin; /* where the crop starts in the caller's tensors */
    int64_t rows, keys;
    int head_size, value_size;
    int64_t shift;         /* row r stands at key r + shift */
    int64_t before, after; /* how far it sees from there */
    dyn_matrix q, k, v, mask, bias;
    dyn_matrix log_sum_exp; /* an output, which may be absent */
    const dyn_view *views;  /* its part of the job's outline, or NULL */
    int64_t view_stride;    /* from one panel to the next */
    float scale, softcap, slope, sink;
    const struct dyn_packed_head *packed; /* its key head's, while its tiles run; or NULL */
} dyn_head;

/* Neighbouring rows of one head: a unit, a tile or a panel. */
typedef struct dyn_rows {
    const dyn_head *head;
    int64_t first_row;
    int rows;
} dyn_rows;

/* At most `most` of the rows of `whole`, from its row `first` on. */
static inline dyn_rows dyn_part_of(const dyn_rows *whole, int first, int most) {
    return (dyn_rows){whole->head, whole->first_row + first,
                      (int)dyn_min(most, whole->rows - first)};
}

/* Query heads for each key head. */
static inline int64_t dyn_group_size(const dyn_job *job) {
    return job->problem.q.shape[1] / job->problem.k.shape[1];
}

static inline int64_t dyn_head_number(const dyn_job *job, const dyn_head *head) {
    return head->item * job->problem.q.shape[1] + head->index;
}

/* From 1 to DYN_BLOCK keys, which run together. */
typedef struct dyn_block {
    const int32_t *keys;
    const float *inverse_probabilities; /* of their inclusion; NULL unless the tile is sampled */
    int count;
    bool in_bytes;
} dyn_block;

dynattn_extent dyn_extent_of(const dynattn_problem *problem, int64_t item);
dyn_head dyn_head_of(const dyn_job *job, int64_t item, int64_t index);

/* The head's rows of a tensor that has a row for each query, from `column` on. */
static inline dyn_matrix dyn_by_query(const dyn_head *head, const dynattn_tensor *tensor,
                                      int64_t column) {
    return dyn_matrix_of(head->kernels, tensor, head->item, head->index, head->query_begin, column);
}

/* The keys that causality and the window leave to at least one of these rows. */
static inline dyn_range dyn_reach(const dyn_head *head, int64_t first_row, int64_t rows) {
    int64_t position = first_row + head->shift;
    return (dyn_range){dyn_clamp(position - head->before, 0, head->keys),
                       dyn_clamp(position + rows + head->after, 0, head->keys)};
}

/* Those that they leave to every one. The last row's start latest, and the first's end soonest. */
static inline dyn_range dyn_common_reach(const dyn_rows *rows) {
    return (dyn_range){dyn_reach(rows->head, rows->first_row + rows->rows - 1, 1).begin,
                       dyn_reach(rows->head, rows->first_row, 1).end};
}

/* Writes `value` to the rows of `tensor` that lie outside the extents, and with `by_key` to such
 * columns too. */
void dyn_fill_padding(const dyn_job *job, const dynattn_tensor *tensor, bool by_key, float value);
