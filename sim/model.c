/* The parts that several models share. */
#include "model.h"

#include <stdlib.h>

void plan_add(plan *out, block next) {
    if (out->count == out->capacity) {
        block *grown = realloc(out->blocks, (size_t)(2 * out->capacity + 64) * sizeof *grown);
        if (!grown) {
            out->out_of_memory = true;
            return;
        }
        out->blocks = grown;
        out->capacity = 2 * out->capacity + 64;
    }
    out->blocks[out->count++] = next;
}

void read_strip(const context *run, plan *out, block *next, int64_t strip) {
    const int64_t begin = strip * run->design->strip;
    const int64_t end = min64(begin + run->design->strip, run->work.keys);
    if (end <= run->buffer.full_keys) {
        next->resident_keys = end;
    } else if (strip == out->staged_strip) {
        next->reused_rows += 2 * (end - begin);
    } else {
        next->fetched_rows += 2 * (end - begin);
        out->staged_strip = strip;
    }
    count_key_reads(run, end - begin);
}

void count_key_reads(const context *run, int64_t keys) {
    report_add(run->report, "traffic.key_reads", keys);
    count_sram(run->report, "buffer", keys * 2 * run->buffer.row_bytes * 8,
               buffer_bank_bytes(run->design));
}

void count_scores(const context *run, int64_t scores) {
    report_add(run->report, "executed", scores);
    count_macs(run->report, "execute", scores * 2 * run->work.head_size, DATA_BITS);
    count_exponentials(run->report, "execute", scores);
}

/* Any row of any array may want any query in the same cycle, so each query is a bank. */
void count_row_visits(const context *run, int64_t rows) {
    const int64_t elements = run->work.head_size + 1;
    count_sram(run->report, "buffer", rows * run->buffer.row_bytes * 8, run->buffer.row_bytes);
    count_adds(run->report, "merge", rows * elements, ACCUMULATOR_BITS);
    count_sram(run->report, "merge", 2 * rows * elements * ACCUMULATOR_BITS,
               elements * ACCUMULATOR_BITS / 8);
}

void count_index_buffer(const context *run, int64_t bits) {
    count_sram(run->report, "select", 2 * bits, min64(8192, buffer_bank_bytes(run->design)));
}

band_timing time_dense_band(const context *run, int64_t rows, int64_t keys, int64_t depth) {
    const dynattn_sim_design *design = run->design;
    count_macs(run->report, "predict", rows * keys * depth, design->predict_bits);
    count_sram(run->report, "predict",
               rows * ceil_div(keys, design->predict_columns) * depth * design->predict_bits,
               run->buffer.row_bytes);
    return (band_timing){.step_keys = design->predict_columns, .step_cycles = depth, .select = 1};
}

typedef struct scan {
    const context *run;
    const window *rows;
    int64_t cycles;
    plan *out;
    int64_t pairs; /* in the window */
    int64_t pair;  /* the last that the scheduler has read, counting down each strip in turn */
} scan;

static int64_t strip_of(const scan *state, const dynattn_sim_slot *slot) {
    return slot->keys[0] / state->run->design->strip;
}

static int64_t pair_of(const scan *state, const dynattn_sim_slot *slot) {
    return strip_of(state, slot) * state->rows->rows + slot->query - state->rows->first_row;
}

/* The pair on reading which the scheduler knows that a block of `strips` strips is complete. */
static int64_t closing_pair(const scan *state, const dynattn_sim_slot *last, int64_t count,
                            int64_t strips) {
    const dynattn_sim_design *design = state->run->design;
    const int64_t rows = state->rows->rows, strip_start = strip_of(state, last) * rows;
    if (!design->block_scheduling) {
        const int64_t band = (last->query - state->rows->first_row) / design->array_rows;
        return strip_start + min64((band + 1) * design->array_rows, rows) - 1;
    }
    if (count == design->array_rows) {
        return pair_of(state, last);
    }
    return strips == design->block_span ? strip_start + rows - 1 : state->pairs - 1;
}

static int64_t cycles_to_reach(const scan *state, int64_t pair) {
    const int64_t rate = state->run->design->pairs_per_cycle;
    return ceil_div(pair + 1, rate) - ceil_div(state->pair + 1, rate);
}

static void plan_block(void *user, int64_t head, const dynattn_sim_slot *slots, int64_t count) {
    (void)head;
    scan *state = user;
    const context *run = state->run;
    block next = {.cycles = state->cycles};
    int64_t scores = 0, queries = 0, strips = 0;
    for (int64_t i = 0; i < count; i++) {
        scores += slots[i].count;
        queries += i == 0 || slots[i].query != slots[i - 1].query;
        if (i == 0 || strip_of(state, &slots[i]) != strip_of(state, &slots[i - 1])) {
            read_strip(run, state->out, &next, strip_of(state, &slots[i]));
            strips++;
        }
    }
    /* A pair whose slots fall in two blocks takes a cycle in each. */
    const bool straddles = pair_of(state, slots) == state->pair;
    const int64_t pair = closing_pair(state, &slots[count - 1], count, strips);
    next.prepare = max64(1, cycles_to_reach(state, pair) + straddles);
    state->pair = pair;
    count_scores(run, scores);
    count_row_visits(run, queries);
    plan_add(state->out, next);
}

dynattn_status plan_scheduled(const context *run, const window *rows, int64_t cycles, plan *out) {
    const dynattn_sim_design *design = run->design;
    scan state = {run, rows, cycles, out, ceil_div(rows->keys, design->strip) * rows->rows, -1};
    const dynattn_status status = window_schedule(rows, design, plan_block, &state);
    out->tail = cycles_to_reach(&state, state.pairs - 1);
    count_index_buffer(run, state.pairs * design->strip);
    const int64_t places = design->array_rows * design->array_columns;
    report_add(run->report, "places.offered", out->count * places);
    report_add(run->report, "places.fewest", ceil_div(rows->offsets[rows->rows], places) * places);
    return status;
}
