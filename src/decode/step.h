/* The decoding steps of one call: its batch items of at most DYNATTN_MAX_STEP_ROWS rows.
 * docs/decoding.md describes the method. */
#pragma once

#include "core/parallel.h"
#include "decode/sequence.h"

typedef struct dyn_step_settings {
    /* [item], or NULL. An item with no sequence is exact. The steps' must have been entered. */
    dynattn_sequence *const *sequences;
    bool reports_changes;
    float tolerance;
    const float *head_factors; /* optional, [head] */
    bool may_fall_back;        /* to exact attention, where that is faster */
    bool counts, times;        /* the statistics are wanted; and with the stages' times */
} dyn_step_settings;

/* Each phase needs all of the one before. */
typedef enum dyn_phase {
    DYN_CHECKING,     /* a task for each segment, unless the caller reports its changes */
    DYN_ESTIMATING,   /* one for each of a group's KV splits */
    DYN_THRESHOLDING, /* one for each row */
    DYN_ATTENDING,    /* one for each KV split */
    DYN_STEP_PHASES
} dyn_phase;

/* One batch item. The rows of all the query heads that share a key head form a group, which reads
 * each key once; but if those are very many, they form several. Only the item's own shape decides
 * anything that can change a result. */
typedef struct dyn_step_item {
    int64_t index;
    dynattn_sequence *sequence; /* NULL if it is exact */
    int rows;                   /* of each query head */
    dyn_range keys;             /* that hold all which its rows see */
    bool has_few_keys;          /* too few to repay an estimate */
    int64_t first_segment;
    int segments, splits, split_segments;
    int64_t head_groups, groups; /* for each key head, and in all */
    int group_rows;              /* the last group of a key head may have fewer */
    uint32_t seed;
    atomic_bool found_changes;

    /* A small part of the call runs each group as one task, in its worker's own memory. */
    bool is_fused;
    int64_t first_task[DYN_STEP_PHASES];
    size_t group_bytes;
    char *memory; /* [group][group_bytes], unless it is fused */
} dyn_step_item;

typedef struct dyn_step {
    dyn_job job;
    dyn_step_settings settings;
    const dynattn_tensor *output;
    dyn_step_item *items;
    int64_t count;
    int64_t tasks[DYN_STEP_PHASES];
    struct dyn_step_worker **workers; /* each is NULL until its first task */
    char *room;                       /* [worker][worker_bytes] */
    size_t worker_bytes, fused_bytes;
    int most_rows, most_segments, most_split_segments;
    bool heads_interleave; /* a token's keys for all the heads lie together */
    dyn_phase phase;
    atomic_bool must_repeat; /* some group failed its check, and is to attend again */
    dyn_shelf shelves[2];
    void *memory[2]; /* for the plan, and for the work */
    size_t bytes;
    double pack_seconds;
} dyn_step;

/* Plans the steps of `step->job`, takes their memory and brings their sequences up to date. It
 * writes no output. Set the job, the settings and the output first, and close the step afterwards
 * whatever the result. */
dynattn_status dyn_step_open(dyn_step *step);
void dyn_step_close(dyn_step *step);

/* Writes the steps' rows of the output and of log_sum_exp. It cannot fail. */
void dyn_step_run(dyn_step *step);

/* Adds the steps to the statistics of the call's other items, which have `other_rows` rows. */
void dyn_step_report(const dyn_step *step, int64_t other_rows, dynattn_stats *stats);

/* For those statistics: why every key was kept, or that some had changed; or else "". */
const char *dyn_step_note(const dyn_step *step, const dynattn_stats *stats);
