/* The timing and events of DynaX, and of fixed N:M on the same hardware. The arrays' sizes and
 * dataflow are the authors'. The number formats, exponent unit, buffers, scheduler and divider were
 * not released, and are our reconstruction. */
#include "dynax_number.h"
#include "model.h"

static int64_t pruned_size(const context *run) {
    return ceil_div(run->work.head_size, run->design->query_pruning);
}

static int64_t estimate_bits(const context *run) {
    return 2 * run->design->predict_bits + index_bits(pruned_size(run));
}

/* One entry of the N-index buffer: a group's ranked indices and, for X:M, its sum. */
static int64_t group_bits(const dynattn_sim_design *design) {
    const int64_t sum = EXPONENT_BITS + TERM_BITS + index_bits(design->strip);
    return design->n * index_bits(design->strip) + (design->kind == DYNAX ? sum : 0);
}

static void count_band(const context *run, int64_t rows, int64_t keys) {
    const dynattn_sim_design *design = run->design;
    const int64_t scores = rows * keys, groups = rows * ceil_div(keys, design->strip);
    count_narrow_rows(run, rows);
    count_macs(run->report, "predict", scores * pruned_size(run), design->predict_bits);
    count_adds(run->report, "select", scores * design->n, estimate_bits(run));
    count_index_buffer(run, groups * group_bits(design));
    if (design->kind == DYNAX) {
        count_multiplies(run->report, "select", scores, estimate_bits(run), 16);
        count_exponentials(run->report, "select", scores);
        count_multiplies(run->report, "select", 2 * groups, DYNAX_SHARE_FRACTION + 1, 30);
        count_adds(run->report, "select", 3 * groups, 32);
    }
}

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const dynattn_sim_design *design = run->design;
    count_band(run, rows, keys);
    return (band_timing){
        .load = 1,
        .keys = round_up(max64(1, keys), design->strip),
        .step_keys = 1,
        .step_cycles = ceil_div(pruned_size(run), design->predict_columns),
        /* The last key goes down the rows, through a top-N chain, and into the N-index buffer. */
        .select = design->predict_rows + design->n + 5};
}

/* The groups that hold more than the top-N chain could have kept, as a user's own mask may. */
static int64_t overfull_groups(const dynattn_sim_design *design, const window *rows) {
    int64_t count = 0;
    for (int64_t row = 0; row < rows->rows; row++) {
        int64_t counted = -1;
        for (int64_t i = rows->offsets[row]; i + design->n < rows->offsets[row + 1]; i++) {
            const int32_t group = rows->indices[i] / (int32_t)design->strip;
            if (group != counted && rows->indices[i + design->n] < (group + 1) * design->strip) {
                counted = group;
                count++;
            }
        }
    }
    return count;
}

static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    report_add(run->report, "overfull_groups", overfull_groups(run->design, rows));
    /* A cycle to load, the scores, a gap in which each row's exponent unit passes twice over them
     * and hears back from the merge, the denominator, and the values. Each array reads another
     * bank of the key buffer, so the columns are a multiple of the arrays. */
    const int64_t pes = run->design->array_columns, gap = max64(2 * pes + 1, pes + 5);
    const int64_t columns = round_up(run->work.head_size, run->design->arrays);
    return plan_scheduled(run, rows, 1 + columns + gap + 1 + columns, out);
}

/* What a window holds of a page until its rows' totals are known. */
static void describe(const context *run) {
    const dynattn_sim_design *design = run->design;
    const int64_t keys = min64(run->work.keys, run->buffer.page_strips * design->strip);
    if (design->kind == DYNAX) {
        report_add(run->report, "predictor_bits.two_step",
                   design->window_rows * run->buffer.page_strips * group_bits(design));
        report_add(run->report, "predictor_bits.one_step",
                   design->window_rows * keys * estimate_bits(run));
    }
}

static wiring wire(const context *run) {
    const dynattn_sim_design *design = run->design;
    const int64_t index = index_bits(design->strip), keys = design->strip * design->block_span;
    /* A stage of the top-N chain holds a key, passes one on, and keeps its place of the ranking. */
    const double n = (double)design->n, entry = (double)(1 + estimate_bits(run) + index);
    parts row = {.gates = n * RANK_GATES,
                 .flip_flops = n * (2 * entry + (double)index),
                 .moving_flip_flops = n * entry};
    parts shared = {.memory_bits = index_buffer_bits(run, group_bits(design))};
    if (design->kind == DYNAX) {
        row.gates += SUMS_GATES;
        row.flip_flops += SUMS_FLIP_FLOPS;
        row.moving_flip_flops += SUMS_FLIP_FLOPS;
        shared.gates = 2 * LIMIT_GATES;
    }
    return (wiring){.estimate_bits = estimate_bits(run),
                    .row_selector = row,
                    .shared_selector = shared,
                    .column_keys = keys,
                    .key_choices = (double)keys,
                    .regroups = design->block_scheduling};
}

const model dynax_model = {time_band, plan_window, wire, describe};
