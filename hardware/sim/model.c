/* The parts that several models share. */
#include "model.h"

#include <stdlib.h>

enum { SCHEDULER_STAGES = 5 }; /* from reading a pair to placing its slots */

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

/* Each query of a window has a memory of its own. */
void count_query_buffer(const context *run, int64_t rows) {
    count_sram(run->report, "buffer", rows * run->work.head_size * DATA_BITS,
               ceil_div(run->design->query_banks * run->buffer.width * DATA_BITS, 8));
}

void count_key_buffer(const context *run, int64_t rows) {
    count_sram(run->report, "buffer", rows * run->work.head_size * DATA_BITS,
               buffer_bank_bytes(run->design));
}

void count_narrow_rows(const context *run, int64_t rows) {
    const int64_t bits = run->buffer.narrow_bits;
    count_sram(run->report, "predict", rows * bits, ceil_div(buffer_keys(run) * bits, 8));
}

void count_key_reads(const context *run, int64_t keys) {
    report_add(run->report, "traffic.key_reads", keys);
    count_key_buffer(run, 2 * keys);
}

void count_scores(const context *run, int64_t scores) {
    report_add(run->report, "executed", scores);
    count_macs(run->report, "execute", scores * 2 * run->work.head_size, DATA_BITS);
    count_exponentials(run->report, "execute", scores);
}

/* Each query's accumulators are a memory of their own. */
void count_merges(const context *run, int64_t partials, int64_t rows) {
    const int64_t elements = run->work.head_size + 1;
    count_adds(run->report, "merge", (partials + rows) * elements, ACCUMULATOR_BITS);
    count_sram(run->report, "merge", 2 * rows * elements * ACCUMULATOR_BITS,
               elements * ACCUMULATOR_BITS / 8);
}

void count_index_buffer(const context *run, int64_t bits) {
    count_sram(run->report, "select", 2 * bits, 32768);
}

band_timing time_dense_band(const context *run, int64_t rows, int64_t keys, int64_t depth) {
    const dynattn_sim_design *design = run->design;
    count_macs(run->report, "predict", rows * keys * depth, design->predict_bits);
    const int64_t steps = max64(1, ceil_div(keys, design->predict_columns));
    count_sram(run->report, "predict", rows * steps * depth * design->predict_bits, row_bytes(run));
    return (band_timing){.keys = max64(1, keys),
                         .step_keys = design->predict_columns,
                         .step_cycles = depth,
                         .select = 1};
}

typedef struct scan {
    const context *run;
    const window *rows;
    int64_t cycles;
    plan *out;
    int64_t pairs;   /* in the window */
    int64_t pair;    /* the last that the scheduler has read, counting down each strip in turn */
    int64_t *rounds; /* for each row, one more than the number of the last round that it was in */
} scan;

static int64_t strip_of(const scan *state, const dynattn_sim_slot *slot) {
    return (slot->keys[0] - state->rows->first_key) / state->run->design->strip;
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
    const int64_t round = state->out->count / run->design->arrays + 1, strip = run->design->strip;
    int64_t scores = 0, queries = 0, strips = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t *last_round = &state->rounds[slots[i].query - state->rows->first_row];
        scores += slots[i].count;
        queries += *last_round != round;
        *last_round = round;
        if (i == 0 || strip_of(state, &slots[i]) != strip_of(state, &slots[i - 1])) {
            count_key_reads(run, min64(strip, run->work.keys - slots[i].keys[0] / strip * strip));
            strips++;
        }
    }
    /* A pair whose slots fall in two blocks takes a cycle in each. */
    const bool straddles = pair_of(state, slots) == state->pair;
    const int64_t pair = closing_pair(state, &slots[count - 1], count, strips);
    next.prepare = max64(1, cycles_to_reach(state, pair) + straddles);
    state->pair = pair;
    count_scores(run, scores);
    count_merges(run, count, queries);
    plan_add(state->out, next);
}

dynattn_status plan_scheduled(const context *run, const window *rows, int64_t cycles, plan *out) {
    const dynattn_sim_design *design = run->design;
    const int64_t pairs = ceil_div(rows->end_key - rows->first_key, design->strip) * rows->rows;
    scan state = {
        run, rows, cycles, out, pairs, -1, calloc((size_t)rows->rows + 1, sizeof(int64_t))};
    const dynattn_status status =
        state.rounds ? window_schedule(rows, design, plan_block, &state) : SIM_NO_MEMORY();
    free(state.rounds);
    out->lead = SCHEDULER_STAGES;
    out->tail = cycles_to_reach(&state, pairs - 1);
    /* A round reads every query of the window, whichever it needs. */
    count_query_buffer(run, ceil_div(out->count, design->arrays) * design->window_rows);
    const int64_t places = design->array_rows * design->array_columns;
    report_add(run->report, "places.offered", out->count * places);
    report_add(run->report, "places.fewest", ceil_div(rows->offsets[rows->rows], places) * places);
    return status;
}
