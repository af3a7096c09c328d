/* The units that every design has, which are those of the RTL:
 *
 *     DRAM -> fetch -> predict -> select -> schedule -> execute (arrays) -> divide -> DRAM
 *
 * job.h says how the work is cut into jobs. A band is the rows that the predictor holds at once, a
 * block is one load of an array, and a round is the blocks that start together. Each unit starts a
 * job when:
 *
 *     fetch     its queries have one of query_banks, and its page has room in the buffer; both are
 *               held until the last job that uses them is executed
 *     predict   its queries are in and one of two index banks is free; keys are taken as they come
 *     select    its last key has entered the predictor; this is only a latency
 *     schedule  it is selected and wholly fetched; the scheduler waits while block_queue is full
 *     execute   a round starts when it is first in the queue, its arrays are free, and its window
 *               has one of output_banks
 *     divide    the window's last job is executed; divide_lanes rows are divided together
 *
 * Jobs, rounds and windows pass each unit in order, so a queue is the difference of two counts. As
 * in hardware, a unit sees the counts as they stood at the start of the cycle. */
#ifndef DYNATTN_SIM_PIPELINE_H
#define DYNATTN_SIM_PIPELINE_H

#include "memory.h"
#include "model.h"

enum {
    INDEX_BANKS = 2,
    PLAN_CYCLES = 2,     /* in which the fetch unit sizes a job */
    DIVIDE_LATENCY = 19, /* for each divide_lanes rows, beside a cycle a column */
    OUTPUT_QUEUE_ROWS = 8
};

/* What a unit did in a cycle: worked, waited for input, or waited for room. */
typedef enum activity { BUSY, STARVED, BLOCKED, ACTIVITY_COUNT } activity;

typedef enum unit_name { PREDICT, SELECT, SCHEDULE, DIVIDE, UNIT_COUNT } unit_name;
extern const char *const unit_names[UNIT_COUNT];

/* Why an execution array was idle in a cycle. */
typedef enum stall {
    STALL_MEMORY,
    STALL_BUFFER,
    STALL_PREDICT,
    STALL_SELECT,
    STALL_SCHEDULE,
    STALL_OUTPUT,
    STALL_DRAIN,
    STALL_COUNT
} stall;

typedef struct counts {
    int64_t issued, fetched, streamed, predicted, scheduled, executed; /* jobs */
    int64_t pushed, started, popped;                                   /* rounds */
    int64_t loaded, opened, closed, divided;                           /* windows */
    int64_t filled, sent;                                              /* parts of the output */
    int64_t used_strips;
} counts;

typedef struct job_in_flight {
    job task;
    int64_t streamed_at, predicted_at; /* cycles */
    int64_t executed_at;               /* of its rounds so far */
    bool begun, launched;              /* its first round has started, and its last */
} job_in_flight;

typedef struct round_in_flight {
    int64_t job, blocks, cycles;
    bool ends_job;
    int64_t began;
} round_in_flight;

typedef enum tensor_name { SCALES, QUERIES, KEYS, VALUES } tensor_name;

typedef struct fetcher {
    enum { PLANNING, WAITING, READING, LEAVING, FINISHED } state;
    int64_t planned; /* cycles */
    walk place;
    job task;
    tensor_name tensor;
    int64_t first; /* the port's count of rows when the request began */
} fetcher;

typedef struct unit {
    bool active;
    int64_t began;     /* the cycle in which it took the present job or window */
    int64_t remaining; /* cycles of the present step */
    int64_t position;  /* keys, blocks or rows that it has dealt with */
    int64_t cycles[ACTIVITY_COUNT];
} unit;

/* The band in the predictor. */
typedef struct band {
    bool selecting; /* it belongs to the job's `select` window */
    int64_t row;    /* in that window */
    int64_t keys;   /* that it sees in the page */
    band_timing timing;
} band;

/* The divided rows on their way to the output port, through two registers. */
typedef struct sender {
    int64_t part_rows[2], row;
    bool read, offered;
} sender;

typedef struct pipeline {
    context run;
    const model *model;
    dynattn_sim_span_visitor visit;
    void *user;
    dynattn_status status;
    int64_t now;
    counts was, is; /* at the start of this cycle, and so far in it */

    dram memory;
    fetcher fetch;
    unit units[UNIT_COUNT];
    job_in_flight *jobs; /* a ring of job_room */
    int64_t job_room;

    band band;
    bool lacks_keys; /* the predictor, in this cycle */

    window rows;
    plan blocks;
    round_in_flight open_round;
    round_in_flight *queue; /* a ring of queue_room */
    int64_t queue_room;

    round_in_flight running[MAX_ARRAYS]; /* on each set of arrays; idle when `cycles` is 0 */
    int64_t busy, stalls[STALL_COUNT];
    sender output;
} pipeline;

static inline job_in_flight *job_at(const pipeline *chip, int64_t number) {
    return &chip->jobs[number % chip->job_room];
}

/* Reports a span that ends with this cycle. */
void trace(const pipeline *chip, const char *name, int64_t instance, const job *task,
           int64_t began);

/* The units of front_end.c. The fetch unit asks before DRAM's tick, and receives after it. */
void tick_fetch(pipeline *chip);
void receive_rows(pipeline *chip);
activity tick_predict(pipeline *chip);
activity tick_select(pipeline *chip);

/* Steps the clock until the last output row is in DRAM. */
dynattn_status pipeline_run(pipeline *chip);

/* Adds the counters hardware.UNIT.* and switched.UNIT.* of a finished run. */
void report_hardware(const pipeline *chip);

#endif
