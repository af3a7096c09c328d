/* Sanger: a dense low-bit predictor, a threshold on its softmax, then pack and split. */
#include "model.h"

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const int64_t size = run->work.head_size, scores = rows * keys;
    const int64_t estimate_bits = 2 * run->design->predict_bits + index_bits(size);
    band_timing timing = time_dense_band(run, rows, keys, size);
    /* Every estimate waits for its row's total, then meets the threshold: one a row a cycle. */
    count_multiplies(run->report, "select", scores, estimate_bits, 16);
    count_exponentials(run->report, "select", scores);
    count_index_buffer(run, scores * estimate_bits);
    count_adds(run->report, "select", scores, estimate_bits);
    timing.select = 1 + keys;
    return timing;
}

/* Pack and split is the library's schedule: empty pieces vanish, and long ones take more rows. */
static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    return plan_scheduled(run, rows, 2 * run->work.head_size + 3, out);
}

const model sanger_model = {time_band, plan_window, NULL};
