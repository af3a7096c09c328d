/* The output that DynaX computes from a pattern.
 *
 * Schedule. For each job, strip of m keys and row, in that order, the kept keys ascend and are cut
 * into slots of array_columns. Slots fill blocks of array_rows, and a strip's last may be short. A
 * job's blocks make rounds of one for each array.
 *
 * Output. Elements are rounded to 12 bits. A slot shifts its scores' exponentials down to the
 * largest exponent among them, and sums weights x values exactly. Each row's exponent then rises to
 * the largest of its slots in the round, and its sums are shifted down to that, and so is each
 * slot's sum, which is rounded and added. The denominator is the sum for a value that is always
 * ONE. The quotient has V's scale, and a row that keeps nothing gives zeros. */
#include <stdlib.h>

#include "dynax_number.h"
#include "window.h"

typedef struct merger {
    const dynattn_sim_design *design;
    const dynattn_sim_head *head;
    int16_t *q, *k, *v; /* rounded; each row of v ends in ONE */
    int64_t *exponents; /* [rows] */
    int64_t *sums;      /* [rows, head_size + 1] */
    /* The round so far: its slots, and for each its exponent and its weights. */
    dynattn_sim_slot *slots;
    int64_t *slot_exponents;
    int16_t *weights;
    int64_t slot_count, block_count;
    int64_t *partial; /* [head_size + 1] */
} merger;

static scaled weight_of(const merger *state, int64_t query, int64_t key) {
    const int64_t size = state->head->head_size;
    const int16_t *q = state->q + query * size, *k = state->k + key * size;
    int64_t sum = 0;
    for (int64_t i = 0; i < size; i++) {
        sum += (int32_t)q[i] * k[i];
    }
    return exponential(sum >> state->head->score_shift, WEIGHT_BITS);
}

static void take_slot(merger *state, const dynattn_sim_slot *slot) {
    scaled weights[MAX_GROUP];
    int64_t highest = LOWEST_EXPONENT;
    for (int64_t i = 0; i < slot->count; i++) {
        weights[i] = weight_of(state, slot->query, slot->keys[i]);
        highest = max64(highest, weights[i].exponent);
    }
    int16_t *kept = state->weights + state->slot_count * state->design->array_columns;
    for (int64_t i = 0; i < slot->count; i++) {
        kept[i] = (int16_t)aligned(weights[i], highest);
    }
    state->slot_exponents[state->slot_count] = highest;
    state->slots[state->slot_count++] = *slot;
}

/* Shifts a row's sums down to `exponent`, if that is higher than its own. */
static void raise_row(const merger *state, int64_t row, int64_t exponent) {
    const int64_t width = state->head->head_size + 1;
    if (exponent > state->exponents[row]) {
        const int64_t shift = distance(state->exponents[row], exponent);
        for (int64_t i = row * width; i < (row + 1) * width; i++) {
            state->sums[i] >>= shift;
        }
        state->exponents[row] = exponent;
    }
}

static void add_slot(const merger *state, int64_t number) {
    const dynattn_sim_slot *slot = &state->slots[number];
    const int16_t *weights = state->weights + number * state->design->array_columns;
    const int64_t width = state->head->head_size + 1;
    const int64_t shift =
        DROPPED_BITS + distance(state->slot_exponents[number], state->exponents[slot->query]);
    memset(state->partial, 0, (size_t)width * sizeof *state->partial);
    for (int64_t i = 0; i < slot->count; i++) {
        const int16_t *value = state->v + slot->keys[i] * width;
        for (int64_t column = 0; column < width; column++) {
            state->partial[column] += (int32_t)weights[i] * value[column];
        }
    }
    for (int64_t column = 0; column < width; column++) {
        state->sums[slot->query * width + column] += shift_rounding(state->partial[column], shift);
    }
}

/* A row may rise in several steps here, where the chip takes one. A sum has at most LONGEST_SHIFT
 * bits beside its sign, so the result is the same. */
static void end_round(void *user) {
    merger *state = user;
    for (int64_t i = 0; i < state->slot_count; i++) {
        raise_row(state, state->slots[i].query, state->slot_exponents[i]);
    }
    for (int64_t i = 0; i < state->slot_count; i++) {
        add_slot(state, i);
    }
    state->slot_count = state->block_count = 0;
}

static void take_block(void *user, int64_t head, const dynattn_sim_slot *slots, int64_t count) {
    (void)head;
    merger *state = user;
    for (int64_t i = 0; i < count; i++) {
        take_slot(state, &slots[i]);
    }
    if (++state->block_count == state->design->arrays) {
        end_round(state);
    }
}

static dynattn_status merge_mask(const uint8_t *mask, merger *state) {
    const dynattn_sim_head *head = state->head;
    size_t kept = 0;
    for (int64_t i = 0; i < head->rows * head->keys; i++) {
        kept += mask[i] != 0;
    }
    int64_t *offsets = calloc((size_t)head->rows + 1, sizeof *offsets);
    int32_t *indices = calloc(kept + 1, sizeof *indices);
    dynattn_status status = offsets && indices ? DYNATTN_OK : SIM_NO_MEMORY();
    if (status == DYNATTN_OK) {
        for (int64_t row = 0, count = 0; row < head->rows; offsets[++row] = count) {
            for (int32_t key = 0; key < head->keys; key++) {
                indices[count] = key;
                count += mask[row * head->keys + key] != 0;
            }
        }
        const dynattn_pattern pattern = {.size = sizeof pattern,
                                         .batch = 1,
                                         .heads = 1,
                                         .rows = head->rows,
                                         .keys = head->keys,
                                         .tile_rows = 1,
                                         .offsets = offsets,
                                         .indices = indices};
        const dynattn_sim_workload work = {sizeof work, &pattern, head->head_size, head->causal, 1};
        status = schedule_workload(state->design, &work, take_block, end_round, state);
    }
    free(offsets);
    free(indices);
    return status;
}

static void round_operands(const merger *state) {
    const dynattn_sim_head *head = state->head;
    const int64_t size = head->head_size;
    for (int64_t i = 0; i < head->rows * size; i++) {
        state->q[i] = round_word(head->q[i], DATA_BITS);
        state->exponents[i / size] = LOWEST_EXPONENT;
    }
    for (int64_t i = 0; i < head->keys * size; i++) {
        state->k[i] = round_word(head->k[i], DATA_BITS);
        state->v[i + i / size] = round_word(head->v[i], DATA_BITS);
        state->v[(i / size + 1) * (size + 1) - 1] = ONE;
    }
}

dynattn_status dynattn_sim_execute(const dynattn_sim_design *design, const dynattn_sim_head *head,
                                   const uint8_t *mask, int16_t *output) {
    dynattn_status status = check_registers(design, head);
    if (status != DYNATTN_OK || !mask || !output) {
        return status != DYNATTN_OK ? status : SIM_FAIL(DYNATTN_INVALID, "mask or output is NULL");
    }
    const int64_t size = head->head_size, slots = design->arrays * design->array_rows;
    const int64_t rows = head->rows, keys = head->keys;
    int16_t *elements =
        calloc((size_t)((rows + 2 * keys) * size + keys + slots * design->array_columns), 2);
    int64_t *wide = calloc((size_t)(rows + slots + (rows + 1) * (size + 1)), sizeof *wide);
    merger state = {design, head, .slots = calloc((size_t)slots, sizeof *state.slots)};
    if (elements && wide && state.slots) {
        state.q = elements;
        state.k = state.q + rows * size;
        state.v = state.k + keys * size;
        state.weights = state.v + keys * (size + 1);
        state.exponents = wide;
        state.slot_exponents = state.exponents + rows;
        state.partial = state.slot_exponents + slots;
        state.sums = state.partial + size + 1;
        round_operands(&state);
        status = merge_mask(mask, &state);
    } else {
        status = SIM_NO_MEMORY();
    }
    for (int64_t i = 0; status == DYNATTN_OK && i < rows * size; i++) {
        const int64_t *sums = state.sums + i / size * (size + 1);
        output[i] = divide(sums[i % size], sums[size]);
    }
    free(elements);
    free(wide);
    free(state.slots);
    return status;
}
