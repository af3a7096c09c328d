/* How a workload is cut into jobs. Every design has the same buffer of keys and values.
 *
 * A head that fits the buffer is resident: it is one page, which is loaded once for its whole group
 * of query heads, and each window of queries is one job. A longer head goes by in pages of half the
 * buffer, once for each window.
 *
 * DynaX and Sanger cannot prune before they know a row's total, so they predict a window of a
 * longer head in two sweeps over the pages: the first only sums, and the second selects. A window's
 * first sweep shares its pages with the second sweep of the window before it. */
#ifndef DYNATTN_SIM_JOB_H
#define DYNATTN_SIM_JOB_H

#include "design.h"

/* A workload, checked, with its sizes at hand. */
typedef struct workload {
    const dynattn_pattern *pattern;
    int64_t heads, group, rows, keys, head_size;
    bool causal;
} workload;

typedef struct layout {
    int64_t width;       /* elements in a row of the buffers */
    int64_t narrow_bits; /* a key as the predictor reads it */
    int64_t strips, page_strips;
    bool resident, two_sweeps;
} layout;

/* A window of queries. It has no rows if the job has no such window. */
typedef struct pass {
    int64_t first_row, rows;
} pass;

/* The work on one page of keys, which passes through every unit in turn. */
typedef struct job {
    int64_t head;
    pass select; /* is predicted, scheduled and executed */
    pass sum;    /* is only predicted, for its rows' totals */
    int64_t first_key, keys;
    int64_t new_rows; /* queries that are loaded for it */
    bool new_head, new_page, frees_page, last_page;
} job;

/* Where the next job starts. Start from zeros; the walk is over when `head` is past the last. */
typedef struct walk {
    int64_t head, row, first_key;
} walk;

dynattn_status workload_open(const dynattn_sim_design *design, const dynattn_sim_workload *given,
                             workload *work);
dynattn_status layout_plan(const dynattn_sim_design *design, const workload *work, layout *buffer);
job next_job(const dynattn_sim_design *design, const workload *work, const layout *buffer,
             walk *place);

static inline int64_t keys_seen_by(const workload *work, int64_t row) {
    return visible_keys(row, work->rows, work->keys, work->causal);
}

/* How many keys of the job's page a row sees. */
static inline int64_t page_seen_by(const workload *work, const job *task, int64_t row) {
    return max64(0, min64(keys_seen_by(work, row) - task->first_key, task->keys));
}

#endif
