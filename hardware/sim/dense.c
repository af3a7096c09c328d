/* An output-stationary systolic array that computes every visible score, with SCALE-Sim's folds.
 * The exponent overlaps the products. */
#include "model.h"

/* Counts reading `columns` elements of each of `keys` keys or values. */
static void read_rows(const context *run, int64_t keys, int64_t columns) {
    count_sram(run->report, "buffer", keys * columns * DATA_BITS, buffer_bank_bytes(run->design));
}

/* Each row's weights wait in a memory of their own between the two products. */
static void count_weights(const context *run, int64_t weights) {
    const int64_t page_keys = run->buffer.page_strips * run->design->strip;
    count_sram(run->report, "merge", weights * DATA_BITS, ceil_div(page_keys * DATA_BITS, 8));
}

/* The cycles from an operand's entering one corner of the array to its reaching the other. */
static int64_t skew(const dynattn_sim_design *design) {
    return design->array_rows + design->array_columns - 2;
}

/* Q K^T: each fold builds the scores of `array_columns` keys. */
static void plan_scores(const context *run, int64_t rows, int64_t keys, plan *out) {
    const int64_t size = run->work.head_size, width = run->design->array_columns;
    for (int64_t key = 0; key < keys; key += width) {
        block next = {.prepare = 1, .cycles = size + skew(run->design)};
        read_rows(run, min64(width, keys - key), size);
        count_query_buffer(run, rows);
        plan_add(out, next);
    }
}

/* P V: each fold builds `array_columns` output columns, and takes its values a strip a block. */
static void plan_outputs(const context *run, int64_t rows, int64_t keys, plan *out) {
    const dynattn_sim_design *design = run->design;
    for (int64_t column = 0; column < run->work.head_size; column += design->array_columns) {
        const int64_t columns = min64(design->array_columns, run->work.head_size - column);
        for (int64_t key = 0; key < keys; key += design->strip) {
            const int64_t end = min64(key + design->strip, keys);
            block next = {.prepare = 1, .cycles = end - key + (end == keys ? skew(design) : 0)};
            read_rows(run, end - key, columns);
            plan_add(out, next);
        }
        count_weights(run, rows * keys);
    }
}

static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    for (int64_t row = 0; row < rows->rows; row += run->design->array_rows) {
        const int64_t height = min64(run->design->array_rows, rows->rows - row);
        const int64_t seen = keys_seen_by(&run->work, rows->first_row + row + height - 1);
        const int64_t keys = max64(0, min64(seen, rows->end_key) - rows->first_key);
        plan_scores(run, height, keys, out);
        plan_outputs(run, height, keys, out);
        report_add(run->report, "traffic.key_reads", keys);
        count_scores(run, height * keys);
        count_weights(run, height * keys);
        count_merges(run, 0, height);
    }
    return DYNATTN_OK;
}

/* Operands pass from neighbour to neighbour, so nothing is held or chosen. */
static wiring wire(const context *run) {
    (void)run;
    return (wiring){.key_choices = 1};
}

const model dense_model = {NULL, plan_window, wire, NULL};
