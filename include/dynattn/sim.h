/* dynattn_sim: a cycle-level simulator of sparse attention accelerators.
 *
 * A design and a pattern go in; cycles, stalls, traffic and counted events come out. For DynaX
 * the chip's own fixed-point arithmetic gives the pattern and the output as well.
 * docs/simulator.md describes the models.
 *
 * Functions never print or abort, and may run on several threads at once while nobody changes
 * the design that they read. Structs that may grow lead with their size.
 */
#ifndef DYNATTN_SIM_H
#define DYNATTN_SIM_H

#include "dynattn/dynattn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last dynattn_sim call failed. Valid until its next failure. */
DYNATTN_API const char *dynattn_sim_last_error(void);

/* ---- Designs ---- */

/* A kind of accelerator and its named parameters. */
typedef struct dynattn_sim_design dynattn_sim_design;

/* Preset names by index from 0, then NULL. */
DYNATTN_API const char *dynattn_sim_preset_name(int32_t index);

DYNATTN_API dynattn_status dynattn_sim_design_create(const char *preset,
                                                     dynattn_sim_design **design);
DYNATTN_API void dynattn_sim_design_destroy(dynattn_sim_design *design);

/* "dynax", "nm", "sanger", "salo", "dsa" or "dense". */
DYNATTN_API const char *dynattn_sim_design_kind(const dynattn_sim_design *design);

/* The keys of this kind of design by index from 0, then NULL. */
DYNATTN_API const char *dynattn_sim_design_key(const dynattn_sim_design *design, int32_t index);

/* A key that the design does not have, or a value out of its range, is an error. */
DYNATTN_API dynattn_status dynattn_sim_design_set(dynattn_sim_design *design, const char *key,
                                                  double value);
DYNATTN_API dynattn_status dynattn_sim_design_get(const dynattn_sim_design *design, const char *key,
                                                  double *value);

/* Fails when parameters contradict each other. Every function below checks this too. */
DYNATTN_API dynattn_status dynattn_sim_design_check(const dynattn_sim_design *design);

/* ---- Timing ---- */

/* The heads of `pattern` run one after another, and overlap in the pipeline. */
typedef struct dynattn_sim_workload {
    size_t size;
    const dynattn_pattern *pattern;
    int32_t head_size;
    int32_t causal; /* the last query stands at the last key */
    int64_t group;  /* consecutive heads that share their keys and values (GQA); 0 means 1 */
} dynattn_sim_workload;

/* A stretch of cycles [begin, end) that a unit spent on one piece of work. */
typedef struct dynattn_sim_span {
    const char *unit; /* "predict", "select", "schedule", "execute" or "divide" */
    int64_t instance; /* which execution array */
    int64_t head, first_row;
    int64_t begin, end;
} dynattn_sim_span;

typedef void (*dynattn_sim_span_visitor)(void *user, const dynattn_sim_span *span);

typedef struct dynattn_sim_report dynattn_sim_report;

/* Runs a workload cycle by cycle. `visit` may be NULL; it sees each span as it ends. */
DYNATTN_API dynattn_status dynattn_sim_run(const dynattn_sim_design *design,
                                           const dynattn_sim_workload *given,
                                           dynattn_sim_span_visitor visit, void *user,
                                           dynattn_sim_report **report);
DYNATTN_API void dynattn_sim_report_destroy(dynattn_sim_report *report);

/* Counter names by index from 0, then NULL, such as "cycles" and "stalls.memory". */
DYNATTN_API const char *dynattn_sim_counter_name(const dynattn_sim_report *report, int32_t index);

/* A counter's value, or -1 when the report has none of that name. */
DYNATTN_API int64_t dynattn_sim_counter(const dynattn_sim_report *report, const char *name);

/* Something that costs energy, and how often it happened. Leakage, clocks, registers and
 * multiplexers are not events: they follow from the counters "hardware.*" and "switched.*". */
typedef struct dynattn_sim_event {
    const char *unit;
    const char *kind; /* "multiply", "add", "sram" or "dram" */
    int64_t width;    /* multiply: the product of both widths; add: bits; sram: the bank's bytes */
    int64_t count;    /* operations, or bits moved */
} dynattn_sim_event;

/* Events by index from 0, then NULL. They live as long as the report. */
DYNATTN_API const dynattn_sim_event *dynattn_sim_report_event(const dynattn_sim_report *report,
                                                              int32_t index);

/* ---- Schedules ---- */

/* What one row of an execution array works on. */
typedef struct dynattn_sim_slot {
    int64_t query;
    int64_t count;
    const int32_t *keys; /* ascending */
} dynattn_sim_slot;

typedef void (*dynattn_sim_block_visitor)(void *user, int64_t head, const dynattn_sim_slot *slots,
                                          int64_t count);

/* Visits the blocks of a "dynax", "nm" or "sanger" design, in the order of issue. */
DYNATTN_API dynattn_status dynattn_sim_schedule(const dynattn_sim_design *design,
                                                const dynattn_sim_workload *given,
                                                dynattn_sim_block_visitor visit, void *user);

/* ---- The arithmetic of "dynax" and "nm" designs ---- */

/* One head as the chip sees it. */
typedef struct dynattn_sim_head {
    size_t size;
    /* Set by the caller. */
    int64_t rows, keys;
    int32_t head_size, causal;
    int16_t *q, *k, *v; /* [rows, head_size] and twice [keys, head_size] */
    /* The chip's registers, set by dynattn_sim_quantize(). */
    /* An element narrows to x * factor / 2^24. key_factor is fixed by the design. */
    int32_t query_factor, key_factor;
    /* 16 and 6 bits: an estimate, in 128ths of an octave, is dot * factor >> shift. */
    int32_t estimate_factor, estimate_shift;
    /* 5 bits: a score, in the same unit, is dot >> shift, on elements rounded to 12 bits. */
    int32_t score_shift;
    int32_t high_share, low_share; /* 25 bits: threshold * m / max(keys, m) * 2^24 */
    double output_scale;           /* what one unit of the output is worth */
} dynattn_sim_head;

/* The host's part: rounds contiguous q, k and v into `head`, each with one symmetric scale, and
 * sets its registers. `scale` multiplies the scores; NaN means 1 / sqrt(head_size). */
DYNATTN_API dynattn_status dynattn_sim_quantize(const dynattn_sim_design *design, const float *q,
                                                const float *k, const float *v, double scale,
                                                dynattn_sim_head *head);

/* Predicts and prunes. Writes 1 for a kept score and 0 for the others to `mask`, [rows, keys]. */
DYNATTN_API dynattn_status dynattn_sim_select(const dynattn_sim_design *design,
                                              const dynattn_sim_head *head, uint8_t *mask);

/* Schedules `mask`, executes it, merges and divides. Writes `output`, [rows, head_size]. */
DYNATTN_API dynattn_status dynattn_sim_execute(const dynattn_sim_design *design,
                                               const dynattn_sim_head *head, const uint8_t *mask,
                                               int16_t *output);

#ifdef __cplusplus
}
#endif

#endif
