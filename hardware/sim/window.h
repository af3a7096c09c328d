/* The part of a pattern that one job executes: a window of rows, against a page of keys. */
#ifndef DYNATTN_SIM_WINDOW_H
#define DYNATTN_SIM_WINDOW_H

#include "job.h"

/* Row i keeps indices[offsets[i]] up to indices[offsets[i + 1]], all of them visible and in the
 * page. Start from zeros; one struct serves job after job. */
typedef struct window {
    int64_t head, first_row, rows;
    int64_t first_key, end_key; /* of the page, up to what its last row sees */
    int64_t *offsets;
    int32_t *indices;
    int64_t capacity; /* of `indices` */
} window;

dynattn_status window_load(window *rows, const dynattn_sim_design *design, const workload *work,
                           const job *task);
void window_release(window *rows);

/* The kept keys of `row` (from the window's first) in [begin, end): their count, and the first. */
int64_t window_run(const window *rows, int64_t row, int64_t begin, int64_t end,
                   const int32_t **keys);

/* Visits the window's blocks in order: packed by dynattn_schedule(), or with block scheduling
 * off, with each query pinned to its own row of the array. */
dynattn_status window_schedule(const window *rows, const dynattn_sim_design *design,
                               dynattn_sim_block_visitor visit, void *user);

/* Visits the blocks of every job in order. `job_ended` may be NULL. */
dynattn_status schedule_workload(const dynattn_sim_design *design,
                                 const dynattn_sim_workload *given, dynattn_sim_block_visitor visit,
                                 void (*job_ended)(void *user), void *user);

#endif
