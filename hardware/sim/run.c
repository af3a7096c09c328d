/* Sets a pipeline up, runs it, and gathers its counters. */
#include <stdio.h>
#include <stdlib.h>

#include "pipeline.h"

static const model *model_of(design_kind kind) {
    static const model *const models[] = {
        [DYNAX] = &dynax_model, [FIXED_NM] = &dynax_model, [SANGER] = &sanger_model,
        [SALO] = &salo_model,   [DSA] = &dsa_model,        [DENSE] = &dense_model};
    return models[kind];
}

static void report_activity(const pipeline *chip) {
    static const char *const stalls[STALL_COUNT] = {"memory",   "buffer", "predict", "select",
                                                    "schedule", "output", "drain"};
    static const char *const activities[ACTIVITY_COUNT] = {"busy", "starved", "blocked"};
    char name[NAME_BYTES];
    report_add(chip->run.report, "busy", chip->busy);
    for (int cause = 0; cause < STALL_COUNT; cause++) {
        snprintf(name, sizeof name, "stalls.%s", stalls[cause]);
        report_add(chip->run.report, name, chip->stalls[cause]);
    }
    for (int i = chip->model->time_band ? PREDICT : SCHEDULE; i < UNIT_COUNT; i++) {
        for (int state = 0; state < ACTIVITY_COUNT; state++) {
            snprintf(name, sizeof name, "units.%s.%s", unit_names[i], activities[state]);
            report_add(chip->run.report, name, chip->units[i].cycles[state]);
        }
    }
}

static void report_traffic(const pipeline *chip) {
    const context *run = &chip->run;
    const int64_t read = chip->memory.ports[PORT_IN].bytes;
    const int64_t written = chip->memory.ports[PORT_OUT].bytes;
    report_add(run->report, "traffic.dram_read_bytes", read);
    report_add(run->report, "traffic.dram_write_bytes", written);
    report_add(run->report, "bounds.bandwidth",
               (int64_t)((double)(read + written) / chip->memory.bytes_per_cycle));
    count_dram(run->report, 8 * (read + written));
}

static void report_totals(const pipeline *chip) {
    const context *run = &chip->run;
    const dynattn_sim_design *design = run->design;
    const workload *work = &run->work;
    int64_t visible = 0;
    for (int64_t row = 0; row < work->rows; row++) {
        visible += keys_seen_by(work, row);
    }
    const int64_t multipliers =
        design->arrays * (design->array_rows * design->array_columns + design->global_columns);
    report_add(run->report, "cycles", chip->now);
    report_add(run->report, "heads", work->heads);
    report_add(run->report, "visible", work->heads * visible);
    report_add(run->report, "multipliers.execute", multipliers);
    report_add(run->report, "multipliers.predict",
               design->coupled ? 0 : design->predict_rows * design->predict_columns);
    const int64_t products = 2 * work->head_size * dynattn_sim_counter(run->report, "executed");
    report_add(run->report, "products", products);
    report_add(run->report, "bounds.compute", ceil_div(products, multipliers));
    count_multiplies(run->report, "divide", work->heads * work->rows * work->head_size, 18, 14);
    count_adds(run->report, "divide", work->heads * work->rows * 14, 14);
    if (chip->model->describe) {
        chip->model->describe(run);
    }
}

static dynattn_status open_pipeline(pipeline *chip, const dynattn_sim_workload *given) {
    context *run = &chip->run;
    const dynattn_sim_design *design = run->design;
    dynattn_status status = workload_open(design, given, &run->work);
    if (status != DYNATTN_OK ||
        (status = layout_plan(design, &run->work, &run->buffer)) != DYNATTN_OK ||
        (status = dram_open(&chip->memory, design)) != DYNATTN_OK) {
        return status;
    }
    chip->model = model_of(design->kind);
    /* Each job in flight holds a bank of queries, or one of two pages. */
    chip->job_room = design->query_banks + 2;
    chip->queue_room = ceil_div(design->block_queue, round_blocks(design));
    chip->jobs = calloc((size_t)chip->job_room, sizeof *chip->jobs);
    chip->queue = calloc((size_t)chip->queue_room, sizeof *chip->queue);
    run->report = calloc(1, sizeof *run->report);
    if (!chip->jobs || !chip->queue || !run->report) {
        return SIM_NO_MEMORY();
    }
    /* These lead the report, and are there even when nothing is kept. */
    static const char *const leading[] = {"cycles", "heads",    "visible",
                                          "kept",   "executed", "traffic.key_reads"};
    for (size_t i = 0; i < sizeof leading / sizeof *leading; i++) {
        report_add(run->report, leading[i], 0);
    }
    return DYNATTN_OK;
}

dynattn_status dynattn_sim_run(const dynattn_sim_design *design, const dynattn_sim_workload *given,
                               dynattn_sim_span_visitor visit, void *user,
                               dynattn_sim_report **report) {
    if (!report) {
        return SIM_FAIL(DYNATTN_INVALID, "report is NULL");
    }
    pipeline chip = {.run.design = design, .visit = visit, .user = user};
    dynattn_status status = open_pipeline(&chip, given);
    if (status == DYNATTN_OK && (status = pipeline_run(&chip)) == DYNATTN_OK) {
        report_totals(&chip);
        report_activity(&chip);
        report_traffic(&chip);
        report_hardware(&chip);
        *report = chip.run.report;
    } else {
        free(chip.run.report);
    }
    dram_close(&chip.memory);
    window_release(&chip.rows);
    free(chip.blocks.blocks);
    free(chip.jobs);
    free(chip.queue);
    return status;
}
