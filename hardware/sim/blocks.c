/* Turns windows into the blocks that an execution array loads. */
#include <stdlib.h>

#include "window.h"

static dynattn_status visit_packed(const window *rows, const dynattn_sim_design *design,
                                   dynattn_sim_slot *slots, dynattn_sim_block_visitor visit,
                                   void *user) {
    const dynattn_pattern pattern = {.size = sizeof pattern,
                                     .batch = 1,
                                     .heads = 1,
                                     .rows = rows->rows,
                                     .keys = rows->end_key,
                                     .tile_rows = 1,
                                     .offsets = rows->offsets,
                                     .indices = rows->indices};
    const dynattn_block_shape shape = {.size = sizeof shape,
                                       .slots = (int32_t)design->array_rows,
                                       .width = (int32_t)design->array_columns,
                                       .strip = (int32_t)design->strip,
                                       .span = (int32_t)design->block_span};
    dynattn_blocks blocks = {.size = sizeof blocks};
    const dynattn_status status = dynattn_schedule(&pattern, &shape, NULL, &blocks);
    if (status != DYNATTN_OK) {
        return SIM_FAIL(status, "%s", dynattn_last_error());
    }
    for (int64_t block = 0; block < blocks.count; block++) {
        const dynattn_slot *packed = blocks.slots + blocks.offsets[block];
        const int64_t count = blocks.offsets[block + 1] - blocks.offsets[block];
        for (int64_t i = 0; i < count; i++) {
            slots[i] = (dynattn_sim_slot){rows->first_row + packed[i].tile, packed[i].count,
                                          rows->indices + packed[i].first};
        }
        visit(user, rows->head, slots, count);
    }
    dynattn_blocks_release(&blocks);
    return DYNATTN_OK;
}

/* The slots of the pass that starts `skipped` keys into each row's part of a strip. */
static int64_t pinned_slots(const window *rows, const dynattn_sim_design *design, int64_t first_row,
                            int64_t first_key, int64_t skipped, dynattn_sim_slot *slots) {
    int64_t count = 0;
    for (int64_t row = first_row; row < min64(first_row + design->array_rows, rows->rows); row++) {
        const int32_t *keys;
        const int64_t kept = window_run(rows, row, first_key, first_key + design->strip, &keys);
        if (kept > skipped) {
            slots[count++] =
                (dynattn_sim_slot){rows->first_row + row,
                                   min64(kept - skipped, design->array_columns), keys + skipped};
        }
    }
    return count;
}

static void visit_pinned(const window *rows, const dynattn_sim_design *design,
                         dynattn_sim_slot *slots, dynattn_sim_block_visitor visit, void *user) {
    for (int64_t key = rows->first_key; key < rows->end_key; key += design->strip) {
        for (int64_t row = 0; row < rows->rows; row += design->array_rows) {
            for (int64_t skipped = 0;; skipped += design->array_columns) {
                const int64_t count = pinned_slots(rows, design, row, key, skipped, slots);
                if (count == 0) {
                    break;
                }
                visit(user, rows->head, slots, count);
            }
        }
    }
}

dynattn_status window_schedule(const window *rows, const dynattn_sim_design *design,
                               dynattn_sim_block_visitor visit, void *user) {
    if (rows->offsets[rows->rows] == 0) {
        return DYNATTN_OK;
    }
    dynattn_sim_slot *slots = malloc((size_t)design->array_rows * sizeof *slots);
    if (!slots) {
        return SIM_NO_MEMORY();
    }
    dynattn_status status = DYNATTN_OK;
    if (design->block_scheduling) {
        status = visit_packed(rows, design, slots, visit, user);
    } else {
        visit_pinned(rows, design, slots, visit, user);
    }
    free(slots);
    return status;
}

dynattn_status schedule_workload(const dynattn_sim_design *design,
                                 const dynattn_sim_workload *given, dynattn_sim_block_visitor visit,
                                 void (*job_ended)(void *user), void *user) {
    workload work;
    layout buffer;
    dynattn_status status = workload_open(design, given, &work);
    if (status != DYNATTN_OK || (status = layout_plan(design, &work, &buffer)) != DYNATTN_OK) {
        return status;
    }
    if (!runs_in_rounds(design)) {
        return SIM_FAIL(DYNATTN_UNSUPPORTED, "a %s design has no block scheduler",
                        dynattn_sim_design_kind(design));
    }
    window rows = {0};
    for (walk place = {0}; status == DYNATTN_OK && place.head < work.heads;) {
        const job task = next_job(design, &work, &buffer, &place);
        status = window_load(&rows, design, &work, &task);
        if (status == DYNATTN_OK) {
            status = window_schedule(&rows, design, visit, user);
        }
        if (job_ended) {
            job_ended(user);
        }
    }
    window_release(&rows);
    return status;
}

dynattn_status dynattn_sim_schedule(const dynattn_sim_design *design,
                                    const dynattn_sim_workload *given,
                                    dynattn_sim_block_visitor visit, void *user) {
    return visit ? schedule_workload(design, given, visit, NULL, user)
                 : SIM_FAIL(DYNATTN_INVALID, "visit is NULL");
}
