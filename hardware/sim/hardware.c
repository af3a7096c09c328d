/* Adds up each unit's parts. Control logic and the bus, 1% of the RTL, are left out. */
#include <stdio.h>

#include "pipeline.h"

enum { SCORE_BITS = 30, WEIGHT_BITS = 11, PARTIAL_BITS = 20, ROW_FLIP_FLOPS = 83 };

/* The 2:1 multiplexers that pick one of `count` words. */
static double choice(double count, double bits) {
    return fmax(count - 1, 0) * bits;
}

/* Those of a barrel rotator, each of which is larger by half. */
static double rotator(double count, double bits) {
    return 1.5 * count * log2(fmax(count, 1)) * bits;
}

static parts times(parts one, double count) {
    return (parts){one.gates * count,
                   one.multiplexer_bits * count,
                   one.flip_flops * count,
                   one.memory_bits * count,
                   one.moving_flip_flops * count,
                   one.moving_multiplexer_bits * count};
}

static parts plus(parts a, parts b) {
    return (parts){a.gates + b.gates,
                   a.multiplexer_bits + b.multiplexer_bits,
                   a.flip_flops + b.flip_flops,
                   a.memory_bits + b.memory_bits,
                   a.moving_flip_flops + b.moving_flip_flops,
                   a.moving_multiplexer_bits + b.moving_multiplexer_bits};
}

static parts predictor(const context *run, const wiring *wires) {
    const dynattn_sim_design *design = run->design;
    const double bits = (double)design->predict_bits, sum = (double)wires->estimate_bits;
    const double rows = (double)design->predict_rows, columns = (double)design->predict_columns;
    const double run_length = (double)max64(design->query_pruning, 1);
    const double multiplier = design->coupled ? 0 : PRODUCT_GATES * bits * bits;
    /* A pruned query stands still, a run of key elements passes, and the row's tree sums the
     * products. Otherwise operands are broadcast, and each PE keeps a sum. */
    const parts pe = design->query_pruning > 0
                         ? (parts){.gates = multiplier + SUM_GATES * (2 * bits - 1),
                                   .multiplexer_bits = choice(run_length, bits),
                                   .flip_flops = (run_length + 1) * bits + log2(run_length) + 1,
                                   .moving_flip_flops = run_length * bits + 1,
                                   .moving_multiplexer_bits = choice(run_length, bits)}
                         : (parts){.gates = multiplier + SUM_GATES * sum,
                                   .flip_flops = sum,
                                   .moving_flip_flops = sum};
    parts all = times(pe, rows * columns);
    const int64_t narrow_rows = buffer_keys(run) + design->query_banks * design->window_rows;
    all.memory_bits = (double)narrow_rows * (double)run->buffer.narrow_bits;
    if (design->kind != DSA) { /* whose projections arrive narrow */
        all.gates += NARROW_GATES * (double)run->buffer.width / run_length;
        all.flip_flops += (double)run->buffer.width * WORD_BITS * (1 + 1 / run_length);
    }
    return all;
}

/* The queries among which one row of an array chooses. */
static double query_choices(const dynattn_sim_design *design, const wiring *wires) {
    return (double)(wires->regroups ? design->window_rows
                                    : ceil_div(design->window_rows, design->array_rows));
}

/* Queries move for half of a block. An idle PE is not clocked, so `fill` scales what moves. */
static parts execution_array(const context *run, const wiring *wires, double fill) {
    const dynattn_sim_design *design = run->design;
    const double rows = (double)design->array_rows;
    const double pes =
        (double)(design->array_rows * design->array_columns + design->global_columns);
    const double slot_bits = (double)index_bits(wires->column_keys) + 1;
    const double queued = (double)design->block_queue / (double)design->arrays;
    const double keys = pes * choice(wires->key_choices, DATA_BITS);
    const double queries = rows * choice(query_choices(design, wires), DATA_BITS);
    /* Each PE has an accumulator, and an adder of its row's tree. */
    const double pe_gates = PRODUCT_GATES * DATA_BITS * DATA_BITS + 2.4 * SUM_GATES * SCORE_BITS;
    return (parts){.gates = pes * pe_gates + rows * WEIGHT_GATES,
                   .multiplexer_bits = keys + queries,
                   .flip_flops = pes * (SCORE_BITS + DATA_BITS + WEIGHT_BITS) +
                                 pes * slot_bits * (1 + queued) + rows * ROW_FLIP_FLOPS,
                   .moving_flip_flops = fill * pes * (SCORE_BITS + DATA_BITS) +
                                        rows * (DATA_BITS + PARTIAL_BITS) / 2,
                   .moving_multiplexer_bits = keys + queries / 2};
}

/* One array's share. Regrouping needs a lane for each query of the window, behind a crossbar, and
 * arrays in lock step share those lanes. Partial sums move for half of a block. */
static parts merger(const context *run, const wiring *wires) {
    const dynattn_sim_design *design = run->design;
    const double rows = (double)design->array_rows, window_rows = (double)design->window_rows;
    const double sharers = (double)round_blocks(design);
    const double lanes = wires->regroups ? window_rows : rows;
    const double crossbar = wires->regroups ? lanes * choice(rows, PARTIAL_BITS) : 0;
    const double sums = (double)(design->output_banks * (run->buffer.width + 1)) * window_rows;
    return (parts){.gates = lanes *
                            (MERGE_GATES / sharers + (wires->regroups ? 2 : 1) * MERGE_INPUT_GATES),
                   .multiplexer_bits = crossbar,
                   .flip_flops = lanes * 45 / sharers,
                   .memory_bits = sums * ACCUMULATOR_BITS / (double)design->arrays,
                   .moving_flip_flops = rows * PARTIAL_BITS / 2,
                   .moving_multiplexer_bits = crossbar / 2};
}

/* One array's share. Buffers are written by rows and read by columns, through rotators, and each
 * array of a round delays its keys by another cycle. */
static parts buffers(const context *run, const wiring *wires) {
    const dynattn_sim_design *design = run->design;
    const double width = (double)run->buffer.width, arrays = (double)design->arrays;
    const double sharers = (double)round_blocks(design), keys = (double)wires->column_keys;
    const double queries = (double)(wires->regroups ? design->window_rows : design->array_rows);
    const double key_muxes = rotator(keys, DATA_BITS) + keys * choice(arrays, DATA_BITS);
    const double key_flip_flops = keys * DATA_BITS * (sharers + 1) / 2;
    const double query_muxes = rotator(queries, DATA_BITS) / sharers;
    const double query_flip_flops = queries * DATA_BITS / sharers;
    const int64_t rows = 2 * buffer_keys(run) + design->query_banks * design->window_rows;
    return (parts){.multiplexer_bits =
                       key_muxes + query_muxes + 2 * rotator(width, DATA_BITS) / arrays,
                   .flip_flops = key_flip_flops + query_flip_flops,
                   .memory_bits = (double)rows * width * DATA_BITS / arrays,
                   .moving_flip_flops = key_flip_flops + query_flip_flops / 2,
                   .moving_multiplexer_bits = key_muxes + query_muxes / 2};
}

static parts divider(const context *run) {
    const double lanes = (double)run->design->divide_lanes, width = (double)run->buffer.width;
    const double rotators = rotator(lanes, WORD_BITS) + rotator(width, WORD_BITS);
    return (parts){.gates = lanes * DIVIDE_GATES,
                   .multiplexer_bits = rotators,
                   .flip_flops = lanes * 111 + width * WORD_BITS,
                   .memory_bits = 2 * lanes * width * WORD_BITS,
                   .moving_flip_flops = lanes * 65,
                   .moving_multiplexer_bits = rotators / 2};
}

static void report_figure(const context *run, const char *group, const char *owner,
                          const char *figure, double value) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s.%s", group, owner, figure);
    report_add(run->report, name, (int64_t)fmin(round(value), 9e18));
}

/* `busy` is summed over the copies. */
static void report_unit(const context *run, const char *name, parts one, int64_t copies,
                        int64_t busy) {
    const parts all = times(one, (double)copies), switched = times(one, (double)busy);
    report_figure(run, "hardware", name, "gates",
                  all.gates + all.multiplexer_bits * MULTIPLEXER_GATES);
    report_figure(run, "hardware", name, "flip_flops", all.flip_flops);
    report_figure(run, "hardware", name, "memory_bits", all.memory_bits);
    report_figure(run, "switched", name, "register_bits", switched.moving_flip_flops);
    report_figure(run, "switched", name, "multiplexer_bits", switched.moving_multiplexer_bits);
}

void report_hardware(const pipeline *chip) {
    const context *run = &chip->run;
    const dynattn_sim_design *design = run->design;
    const wiring wires = chip->model->wire(run);
    const int64_t arrays = design->arrays, predicting = chip->units[PREDICT].cycles[BUSY];
    const int64_t pes = design->array_rows * design->array_columns + design->global_columns;
    const double fill = (double)dynattn_sim_counter(run->report, "products") /
                        fmax((double)chip->busy * (double)pes, 1);
    if (chip->model->time_band) {
        const parts rows = times(wires.row_selector, (double)design->predict_rows);
        report_unit(run, "predict", predictor(run, &wires), 1, predicting);
        report_unit(run, "select", plus(rows, wires.shared_selector), 1, predicting);
    }
    report_unit(run, "execute", execution_array(run, &wires, fill), arrays, chip->busy);
    report_unit(run, "merge", merger(run, &wires), arrays, chip->busy);
    report_unit(run, "buffer", buffers(run, &wires), arrays, chip->busy);
    report_unit(run, "divide", divider(run), 1, chip->units[DIVIDE].cycles[BUSY]);
}
