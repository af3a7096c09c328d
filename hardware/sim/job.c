#include "job.h"

#include <inttypes.h>

static dynattn_status check_indices(const dynattn_pattern *pattern) {
    const int64_t tiles =
        pattern->batch * pattern->heads * ceil_div(pattern->rows, pattern->tile_rows);
    if (!pattern->offsets || pattern->offsets[0] != 0) {
        return SIM_FAIL(DYNATTN_INVALID, "pattern.offsets must start with 0");
    }
    for (int64_t tile = 0; tile < tiles; tile++) {
        const int64_t begin = pattern->offsets[tile], end = pattern->offsets[tile + 1];
        if (end < begin || end - begin > pattern->keys || (end > 0 && !pattern->indices)) {
            return SIM_FAIL(DYNATTN_INVALID, "pattern.offsets is wrong at tile %" PRId64, tile);
        }
        int64_t previous = -1;
        for (int64_t i = begin; i < end; previous = pattern->indices[i++]) {
            if (pattern->indices[i] <= previous || pattern->indices[i] >= pattern->keys) {
                return SIM_FAIL(DYNATTN_INVALID,
                                "the keys of tile %" PRId64 " must ascend and be below %" PRId64,
                                tile, pattern->keys);
            }
        }
    }
    return DYNATTN_OK;
}

static bool within(int64_t value, int64_t highest) {
    return value >= 1 && value <= highest;
}

dynattn_status workload_open(const dynattn_sim_design *design, const dynattn_sim_workload *given,
                             workload *work) {
    const dynattn_status status = dynattn_sim_design_check(design);
    if (status != DYNATTN_OK) {
        return status;
    }
    if (!given || given->size < SIM_SIZE_THROUGH(dynattn_sim_workload, causal) || !given->pattern ||
        given->pattern->size < SIM_SIZE_THROUGH(dynattn_pattern, owner)) {
        return SIM_FAIL(DYNATTN_INVALID, "the workload and its pattern must be given, with sizes");
    }
    const dynattn_pattern *pattern = given->pattern;
    if (!within(given->head_size, DYNATTN_MAX_HEAD_SIZE)) {
        return SIM_FAIL(DYNATTN_INVALID, "head_size must be from 1 to %d, not %d",
                        DYNATTN_MAX_HEAD_SIZE, given->head_size);
    }
    if (!within(pattern->batch, DYNATTN_MAX_HEADS) ||
        !within(pattern->heads, DYNATTN_MAX_HEADS / pattern->batch) ||
        !within(pattern->rows, DYNATTN_MAX_LENGTH) || !within(pattern->keys, DYNATTN_MAX_LENGTH) ||
        !within(pattern->tile_rows, DYNATTN_MAX_LENGTH)) {
        return SIM_FAIL(DYNATTN_INVALID, "a pattern needs from 1 to %d heads, rows and keys",
                        DYNATTN_MAX_LENGTH);
    }
    const bool grouped = given->size >= SIM_SIZE_THROUGH(dynattn_sim_workload, group);
    const int64_t group = grouped && given->group != 0 ? given->group : 1;
    if (group < 1 || pattern->heads % group != 0) {
        return SIM_FAIL(DYNATTN_INVALID, "group (%" PRId64 ") must divide the pattern's heads",
                        group);
    }
    *work = (workload){.pattern = pattern,
                       .heads = pattern->batch * pattern->heads,
                       .group = group,
                       .rows = pattern->rows,
                       .keys = pattern->keys,
                       .head_size = given->head_size,
                       .causal = given->causal != 0};
    return check_indices(pattern);
}

dynattn_status layout_plan(const dynattn_sim_design *design, const workload *work, layout *buffer) {
    /* DynaX's buffers are as wide as its predictor, and a smaller head wastes the rest. */
    const int64_t width = max64(work->head_size, design->predict_columns * design->query_pruning);
    const int64_t narrow_bits = (design->kind == DSA ? design->rank : width) * design->predict_bits;
    const int64_t strip_bits = design->strip * (2 * width * DATA_BITS + narrow_bits);
    const int64_t fit = design->buffer_kib * 8192 / strip_bits,
                  strips = fit > 1 ? fit / 2 * 2 : fit;
    const bool resident = work->keys <= strips * design->strip;
    *buffer =
        (layout){.width = width,
                 .narrow_bits = narrow_bits,
                 .strips = strips,
                 .page_strips = resident ? ceil_div(work->keys, design->strip) : strips / 2,
                 .resident = resident,
                 .two_sweeps = !resident && (design->kind == DYNAX || design->kind == SANGER)};
    if (buffer->page_strips == 0) {
        return SIM_FAIL(DYNATTN_INVALID,
                        "buffer_kib (%" PRId64 ") must hold two strips of keys, or %" PRId64 " KiB",
                        design->buffer_kib, ceil_div(2 * strip_bits, 8192));
    }
    if (buffer->two_sweeps && design->query_banks < 2) {
        return SIM_FAIL(DYNATTN_INVALID,
                        "query_banks must be at least 2 for a head of %" PRId64
                        " keys, since buffer_kib holds only %" PRId64,
                        work->keys, strips * design->strip);
    }
    return DYNATTN_OK;
}

static pass window_at(const dynattn_sim_design *design, const workload *work, int64_t first_row) {
    const int64_t rows = min64(design->window_rows, work->rows - first_row);
    return first_row < 0 || rows <= 0 ? (pass){0} : (pass){first_row, rows};
}

job next_job(const dynattn_sim_design *design, const workload *work, const layout *buffer,
             walk *place) {
    const pass current = window_at(design, work, place->row);
    const int64_t end_row = place->row + design->window_rows;
    const int64_t page = buffer->page_strips * design->strip, first_key = place->first_key;
    /* A sweep that sees no key still loads one. */
    const int64_t keys = buffer->resident
                             ? work->keys
                             : max64(1, keys_seen_by(work, min64(end_row, work->rows) - 1));
    const bool last_sweep = buffer->two_sweeps ? current.rows == 0 : end_row >= work->rows;
    const bool new_head = place->row == 0 && first_key == 0;
    const bool ends_group = last_sweep && (place->head + 1) % work->group == 0;
    const job task = {.head = place->head,
                      .select = buffer->two_sweeps
                                    ? window_at(design, work, place->row - design->window_rows)
                                    : current,
                      .sum = buffer->two_sweeps ? current : (pass){0},
                      .first_key = first_key,
                      .keys = min64(page, keys - first_key),
                      .new_rows = first_key == 0 ? current.rows : 0,
                      .new_head = new_head,
                      .new_page = !buffer->resident || (new_head && place->head % work->group == 0),
                      .frees_page = !buffer->resident || ends_group,
                      .last_page = first_key + page >= keys};
    place->first_key = task.last_page ? 0 : first_key + page;
    if (task.last_page) {
        place->row = last_sweep ? 0 : end_row;
        place->head += last_sweep;
    }
    return task;
}
