/* A window is the rows of one head that are scheduled together. */
#ifndef DYNATTN_SIM_WINDOW_H
#define DYNATTN_SIM_WINDOW_H

#include "design.h"

/* A workload, checked, with its sizes at hand. */
typedef struct workload {
    const dynattn_pattern *pattern;
    int64_t heads, rows, keys, head_size;
    bool causal;
} workload;

/* Row i keeps indices[offsets[i]] up to indices[offsets[i + 1]], all of them visible. Start from
 * zeros; one struct serves window after window. */
typedef struct window {
    int64_t head, first_row, rows;
    int64_t keys; /* those that its last row sees */
    int64_t *offsets;
    int32_t *indices;
    int64_t capacity; /* of `indices` */
} window;

dynattn_status workload_open(const dynattn_sim_design *design, const dynattn_sim_workload *given,
                             workload *work);

static inline int64_t keys_seen_by(const workload *work, int64_t row) {
    return visible_keys(row, work->rows, work->keys, work->causal);
}

dynattn_status window_load(window *rows, const dynattn_sim_design *design, const workload *work,
                           int64_t head, int64_t first_row);
void window_release(window *rows);

/* The kept keys of `row` (from the window's first) in [begin, end): their count, and the first. */
int64_t window_run(const window *rows, int64_t row, int64_t begin, int64_t end,
                   const int32_t **keys);

/* Visits the window's blocks in order: packed by dynattn_schedule(), or with block scheduling
 * off, with each query pinned to its own row of the array. */
dynattn_status window_schedule(const window *rows, const dynattn_sim_design *design,
                               dynattn_sim_block_visitor visit, void *user);

#endif
