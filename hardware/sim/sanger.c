/* Sanger: a dense low-bit predictor, a threshold on its softmax, then pack and split. The array
 * and the packing are its authors'. A block's 2d + 3 cycles and the predictor are ours. It is
 * given DynaX's shared exponent unit without the cycles that DynaX pays for that.
 *
 * Its authors' formula counts sub-rows, as if every block were full, and the tests agree with it
 * where they are. But a block reads one strip, so on real patterns each strip of each window ends
 * in a partly filled block. */
#include "model.h"

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const int64_t size = run->work.head_size, scores = rows * keys;
    const int64_t estimate_bits = dense_estimate_bits(run);
    band_timing timing = time_dense_band(run, rows, keys, size);
    /* Every estimate waits for its row's total, then meets the threshold: one a row a cycle. */
    count_multiplies(run->report, "select", scores, estimate_bits, 16);
    count_exponentials(run->report, "select", scores);
    count_index_buffer(run, scores * estimate_bits);
    count_adds(run->report, "select", scores, estimate_bits);
    timing.select = 1 + keys;
    timing.drain = max64(0, keys - ceil_div(keys, timing.step_keys) * timing.step_cycles);
    return timing;
}

/* Pack and split is the library's schedule: empty pieces vanish, and long ones take more rows. */
static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    count_index_buffer(run, rows->rows * (rows->end_key - rows->first_key));
    return plan_scheduled(run, rows, 2 * run->work.head_size + 3, out);
}

static wiring wire(const context *run) {
    const double bits = (double)dense_estimate_bits(run);
    const parts row = {.gates = SUMS_GATES + SUM_GATES * bits,
                       .flip_flops = SUMS_FLIP_FLOPS + bits,
                       .memory_bits = (double)buffer_keys(run) * bits,
                       .moving_flip_flops = SUMS_FLIP_FLOPS};
    return (wiring){.estimate_bits = dense_estimate_bits(run),
                    .row_selector = row,
                    .shared_selector = {.gates = LIMIT_GATES,
                                        .memory_bits = index_buffer_bits(run, run->design->strip)},
                    .column_keys = run->design->strip,
                    .key_choices = (double)run->design->strip,
                    .regroups = run->design->block_scheduling};
}

const model sanger_model = {time_band, plan_window, wire, NULL};
