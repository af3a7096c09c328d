/* SALO2: every tile of scores is matched to a pattern, and executed in one pass of the array. The
 * arrays, 2d + 3 cycles a tile and d + 2 to match it are its authors'. What a foreign mask costs is
 * ours, and flatters SALO2, since it ignores the mask's shape. */
#include "model.h"

enum { MATCH_LATENCY = 129 }; /* from a band's last estimate to its last pattern */

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const int64_t size = run->work.head_size, scores = rows * keys;
    band_timing timing = time_dense_band(run, rows, keys, size);
    /* Each estimate joins a row, a column and a diagonal sum, and meets its row's best three. */
    count_adds(run->report, "select", 6 * scores, dense_estimate_bits(run));
    timing.step_cycles += 2;
    timing.select = MATCH_LATENCY;
    return timing;
}

typedef struct tile {
    int64_t queries;
    int64_t fullest, next_fullest; /* keys kept by one row */
} tile;

static tile survey(const window *rows, int64_t first_row, int64_t end_row, int64_t first_key,
                   int64_t end_key) {
    tile found = {0};
    for (int64_t row = first_row; row < end_row; row++) {
        const int32_t *keys;
        const int64_t kept = window_run(rows, row, first_key, end_key, &keys);
        found.queries += kept > 0;
        found.next_fullest = max64(found.next_fullest, min64(kept, found.fullest));
        found.fullest = max64(found.fullest, kept);
    }
    return found;
}

static void add_passes(const context *run, plan *out, int64_t key, int64_t passes) {
    for (int64_t i = 0; i < passes; i++) {
        count_key_reads(run, min64(run->design->strip, run->work.keys - key));
        plan_add(out, (block){.prepare = 1, .cycles = 2 * run->work.head_size + 3});
    }
}

/* A tile's fullest row goes to the global row, and the next fullest sets the number of passes: one,
 * for SALO2's own patterns, as in its authors' model. But a whole row is more than the global PEs
 * can take in a pass, so the window gets further passes if its scores outnumber its places. */
static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    const dynattn_sim_design *design = run->design;
    for (int64_t key = rows->first_key; key < rows->end_key; key += design->strip) {
        for (int64_t row = 0; row < rows->rows; row += design->array_rows) {
            const int64_t end_row = min64(row + design->array_rows, rows->rows);
            if (key >= keys_seen_by(&run->work, rows->first_row + end_row - 1)) {
                continue;
            }
            const tile found = survey(rows, row, end_row, key, key + design->strip);
            const int64_t passes = max64(1, ceil_div(found.next_fullest, design->array_columns));
            add_passes(run, out, key, passes);
            count_query_buffer(run, passes * found.queries);
            count_merges(run, passes * found.queries, passes * found.queries);
        }
    }
    const int64_t kept = rows->offsets[rows->rows];
    const int64_t places = design->array_rows * design->array_columns + design->global_columns;
    add_passes(run, out, rows->first_key, ceil_div(kept, places) - out->count);
    count_scores(run, kept);
    count_index_buffer(run, kept * index_bits(design->strip));
    return DYNATTN_OK;
}

/* Two thirds of a row's PEs hold the window, and take their keys from a neighbour. */
static wiring wire(const context *run) {
    const double bits = (double)dense_estimate_bits(run);
    const parts row = {.gates = 3 * (SUM_GATES * bits + RANK_GATES),
                       .flip_flops = 6 * bits,
                       .moving_flip_flops = 6 * bits};
    /* A row's window and global keys follow from the tile's, so only its three extras are held. */
    const parts shared = {.memory_bits =
                              index_buffer_bits(run, 3 * index_bits(run->design->strip))};
    return (wiring){.estimate_bits = dense_estimate_bits(run),
                    .row_selector = row,
                    .shared_selector = shared,
                    .column_keys = run->design->strip,
                    .key_choices = (2 + (double)run->design->strip) / 3};
}

const model salo_model = {time_band, plan_window, wire, NULL};
