/* The pattern that DynaX keeps. For each row, over its visible keys alone:
 *
 * 1. Of every query_pruning neighbouring query elements, the one of largest 16-bit magnitude is
 *    kept (the first, on a tie) and narrowed. Its dot product with a narrowed key is the estimate.
 * 2. Each group ranks its n largest estimates, the lower key winning a tie, and sums the
 *    exponentials of all of them in key order. The row sums its groups in order.
 * 3. By its share of that sum, a group keeps its best n, its best n / 2 or none. */
#include <stdlib.h>

#include "dynax_number.h"

typedef struct selector {
    const dynattn_sim_design *design;
    const dynattn_sim_head *head;
    int16_t *keys, *query; /* narrowed; the query's pruned elements are zero */
    scaled *sums;          /* the N-index buffer: a sum and n ranked keys for each group */
    int32_t *ranked;
} selector;

static void prune_query(const selector *state, const int16_t *query) {
    const int64_t size = state->head->head_size, run = state->design->query_pruning;
    memset(state->query, 0, (size_t)size * sizeof *state->query);
    for (int64_t first = 0; first < size; first += run) {
        int64_t best = first;
        for (int64_t i = first + 1; i < min64(first + run, size); i++) {
            best = abs(query[i]) > abs(query[best]) ? i : best;
        }
        const int64_t product = (int64_t)query[best] * state->head->query_factor;
        state->query[best] = (int16_t)saturate(shift_rounding(product, DYNAX_FACTOR_FRACTION),
                                               state->design->predict_bits);
    }
}

static int32_t estimate(const selector *state, int64_t key) {
    const int32_t size = state->head->head_size;
    const int16_t *elements = state->keys + key * size;
    int32_t sum = 0;
    for (int32_t i = 0; i < size; i++) {
        sum += state->query[i] * elements[i];
    }
    return sum;
}

/* The first step: ranks the best n keys of [begin, end), and returns the group's sum. */
static scaled rank_group(const selector *state, int64_t begin, int64_t end, int32_t *ranked) {
    const int64_t n = state->design->n;
    int32_t best[MAX_GROUP + 1];
    scaled sum = empty_sum();
    for (int64_t key = begin; key < end; key++) {
        const int32_t score = estimate(state, key);
        const int64_t octaves =
            (int64_t)score * state->head->estimate_factor >> state->head->estimate_shift;
        sum = add_scaled(sum, exponential(octaves, TERM_BITS));
        int64_t place = min64(key - begin, n);
        for (; place > 0 && score > best[place - 1]; place--) {
            best[place] = best[place - 1];
            ranked[place] = ranked[place - 1];
        }
        best[place] = score;
        ranked[place] = (int32_t)key;
    }
    return sum;
}

/* The second step: X, from the group's share of the row, with no division. */
static int64_t keys_to_keep(const selector *state, scaled group, scaled row) {
    const int64_t part = aligned(group, row.exponent) << DYNAX_SHARE_FRACTION;
    if (state->design->kind == FIXED_NM || part > state->head->high_share * row.value) {
        return state->design->n;
    }
    return part < state->head->low_share * row.value ? 0 : state->design->n / 2;
}

static void select_row(const selector *state, int64_t row, uint8_t *mask) {
    const dynattn_sim_head *head = state->head;
    const int64_t m = state->design->strip, stride = state->design->n + 1;
    const int64_t keys = visible_keys(row, head->rows, head->keys, head->causal);
    prune_query(state, head->q + row * head->head_size);
    scaled total = empty_sum();
    for (int64_t group = 0; group * m < keys; group++) {
        state->sums[group] = rank_group(state, group * m, min64(group * m + m, keys),
                                        state->ranked + group * stride);
        total = add_scaled(total, state->sums[group]);
    }
    memset(mask, 0, (size_t)head->keys);
    for (int64_t group = 0; group * m < keys; group++) {
        const int64_t x = min64(keys_to_keep(state, state->sums[group], total), keys - group * m);
        for (int64_t place = 0; place < x; place++) {
            mask[state->ranked[group * stride + place]] = 1;
        }
    }
}

dynattn_status dynattn_sim_select(const dynattn_sim_design *design, const dynattn_sim_head *head,
                                  uint8_t *mask) {
    dynattn_status status = check_registers(design, head);
    if (status != DYNATTN_OK || !mask) {
        return status != DYNATTN_OK ? status : SIM_FAIL(DYNATTN_INVALID, "mask is NULL");
    }
    const size_t groups = (size_t)ceil_div(head->keys, design->strip);
    const int64_t elements = head->keys * head->head_size;
    const selector state = {design,
                            head,
                            calloc((size_t)elements, sizeof(int16_t)),
                            calloc((size_t)head->head_size, sizeof(int16_t)),
                            calloc(groups, sizeof(scaled)),
                            calloc(groups * (size_t)(design->n + 1), sizeof(int32_t))};
    if (state.keys && state.query && state.sums && state.ranked) {
        for (int64_t i = 0; i < elements; i++) {
            state.keys[i] = round_word(head->k[i], design->predict_bits);
        }
        for (int64_t row = 0; row < head->rows; row++) {
            select_row(&state, row, mask + row * head->keys);
        }
    } else {
        status = SIM_NO_MEMORY();
    }
    free(state.keys);
    free(state.query);
    free(state.sums);
    free(state.ranked);
    return status;
}
