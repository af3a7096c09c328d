/* Packs blocks for instructions that multiply pairs of bf16 numbers. As other bf16 attention
 * kernels do, it rounds the softmax weights to bf16 before they meet the values.
 *
 * Where those instructions are many times as fast as floats, a sampled block of another type may
 * use them too. Its values are rounded, but an error in a score is magnified, so each element of a
 * query or key is split into a pair that sums to it within 2^-16. */
#include "execute/block.h"

enum { BLOCK_PAIRS = DYN_BLOCK / 2 };

/* From here up, bf16 weights and values cost under a hundredth of the squared tolerance. Keys in
 * f32 never take this path, since their caller has chosen precision. */
#define SPLITTING_TOLERANCE 0.04F

bool dyn_runs_in_pairs(const dyn_head *head) {
    return head->kernels->execute.pair_product && dyn_holds_pairs(&head->q, 1) &&
           dyn_holds_pairs(&head->k, head->head_size);
}

/* The words that a query or key takes, or 0 if pairs cannot serve. */
static int64_t words_a_row(const dyn_head *head) {
    int size = dyn_padded_size(head->head_size);
    return dyn_runs_in_pairs(head) ? size / 2 : head->kernels->convert.split_rows ? size : 0;
}

/* Here and below, padding channels stay zero from now on. */
void dyn_pairs_reserve_queries(dyn_softmax *softmax, const dyn_head *head, int panels,
                               dyn_arena *arena) {
    int64_t words = words_a_row(head) * (dyn_runs_in_pairs(head) ? 1 : 2);
    softmax->query_pairs = dyn_take_zeros(arena, words * panels * DYN_PANEL, sizeof(uint32_t));
}

void dyn_pairs_reserve_block(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena) {
    if (words_a_row(head) == 0)
        return;
    int64_t channels = dyn_padded_size(head->value_size);
    softmax->key_pairs = dyn_take_zeros(arena, DYN_BLOCK * words_a_row(head), sizeof(uint32_t));
    softmax->value_pairs = dyn_take_zeros(arena, BLOCK_PAIRS * channels, sizeof(uint32_t));
    softmax->value_columns = dyn_take(arena, channels * BLOCK_PAIRS, sizeof(uint32_t));
    softmax->weight_pairs = dyn_take(arena, BLOCK_PAIRS * DYN_PANEL, sizeof(uint32_t));
}

void dyn_pairs_begin_panel(dyn_softmax *softmax, int panel, int rows) {
    const dyn_head *head = softmax->head;
    int size = head->head_size;
    /* Queries go in unscaled, since scaling would round them. */
    dyn_read_query_panel(softmax, panel * DYN_PANEL, rows, 1, softmax->queries);
    uint32_t *words = softmax->query_pairs + panel * dyn_padded_size(size) / 2 * DYN_PANEL;
    head->kernels->convert.pair_up(softmax->queries, size / 2, words);
    if (size % 2) {
        float last[2 * DYN_PANEL] = {0};
        memcpy(last, softmax->queries + (size - 1) * DYN_PANEL, sizeof(float) * DYN_PANEL);
        head->kernels->convert.pair_up(last, 1, words + size / 2 * DYN_PANEL);
    }
}

/* Each panel becomes two: its elements' large halves twice over, and then their small ones. */
static bool split_queries(dyn_softmax *softmax) {
    const dyn_head *head = softmax->head;
    int count = head->head_size * DYN_PANEL;
    int stride = dyn_padded_size(head->head_size) * DYN_PANEL;
    for (int panel = 0; panel * DYN_PANEL < softmax->rows; panel++) {
        const float *queries = softmax->queries + panel * count;
        uint32_t *restrict large = softmax->query_pairs + 2 * panel * stride;
        uint32_t *restrict small = large + stride;
        if (!head->kernels->convert.split_rows(&queries, 1, count, large, 0))
            return false;
        for (int i = 0; i < count; i++) {
            small[i] = large[i] >> 16 | (large[i] & 0xFFFF0000U);
            large[i] = large[i] << 16 | (large[i] & 0xFFFFU);
        }
    }
    return true;
}

bool dyn_pairs_split_keys(dyn_softmax *softmax, int count) {
    const dyn_head *head = softmax->head;
    if (softmax->tolerance < SPLITTING_TOLERANCE || !dyn_is_narrow(&head->k) ||
        !head->kernels->convert.split_rows)
        return false;
    if (!softmax->tried_split)
        softmax->has_split = split_queries(softmax);
    softmax->tried_split = true;
    return softmax->has_split &&
           head->kernels->convert.split_rows(softmax->keys, count, head->head_size,
                                             softmax->key_pairs, dyn_padded_size(head->head_size));
}

void dyn_pairs_gather_keys(dyn_softmax *softmax, const int32_t *keys, int count) {
    enum { AHEAD = 8 };
    const dyn_head *head = softmax->head;
    int pairs = dyn_padded_size(head->head_size) / 2;
    for (int j = -AHEAD; j < count; j++) {
        if (j + AHEAD < count)
            dyn_prefetch_row(&head->k, keys[j + AHEAD], head->head_size);
        if (j >= 0)
            memcpy(softmax->key_pairs + j * pairs, dyn_row_at(&head->k, keys[j]),
                   2 * (size_t)head->head_size);
    }
    for (int j = 0; head->value_size > 0 && j < count; j++)
        dyn_prefetch_row(&head->v, keys[j], head->value_size);
}

bool dyn_pairs_gather_values(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    int size = head->value_size;
    bool floats = !dyn_holds_pairs(&head->v, size);
    if (size == 0 || (floats && softmax->in_pairs))
        return false;
    if (floats)
        dyn_gather_values(softmax, keys, count);
    const char *rows[DYN_BLOCK];
    int pairs = (int)dyn_round_up(count, 32) / 2;
    for (int j = 0; j < 2 * pairs; j++) {
        rows[j] = j >= count ? (const char *)softmax->zeros
                  : floats   ? (const char *)softmax->values[j]
                             : dyn_row_at(&head->v, keys[j]);
    }
    int channels = dyn_padded_size(size);
    if (!head->kernels->convert.pair_rows(floats, rows, pairs, size, softmax->value_pairs,
                                          channels))
        return false;
    head->kernels->convert.transpose(softmax->value_pairs, channels, pairs, channels,
                                     softmax->value_columns, BLOCK_PAIRS);
    return true;
}

void dyn_pairs_scores(dyn_softmax *softmax, int panel, int count) {
    const dyn_head *head = softmax->head;
    int halves = softmax->in_pairs ? 1 : 2;
    int pairs = dyn_padded_size(head->head_size) / 2 * halves;
    const uint32_t *queries = softmax->query_pairs + halves * panel * pairs * DYN_PANEL;
    for (int half = 0; half < halves; half++)
        head->kernels->execute.pair_product(softmax->key_pairs, pairs, (int)dyn_round_up(count, 16),
                                            pairs, queries + half * pairs * DYN_PANEL, half > 0,
                                            softmax->scores);
    if (softmax->in_pairs)
        head->kernels->execute.scale(softmax->scores, count * DYN_PANEL, head->scale);
}

void dyn_pairs_values(dyn_softmax *softmax, int count, const float *shrink, float *outputs) {
    const dyn_head *head = softmax->head;
    int padded = (int)dyn_round_up(count, 32);
    int channels = dyn_padded_size(head->value_size);
    memset(softmax->scores + count * DYN_PANEL, 0,
           sizeof(float) * DYN_PANEL * (size_t)(padded - count));
    head->kernels->convert.pair_up(softmax->scores, padded / 2, softmax->weight_pairs);
    int shrinks = 0;
    for (int r = 0; r < DYN_PANEL; r++)
        shrinks |= shrink[r] != 1;
    if (shrinks) /* with no keys, this only shrinks */
        head->kernels->execute.panel_values(softmax->scores, DYN_PANEL, head->value_size,
                                            softmax->values, 0, shrink, outputs);
    head->kernels->execute.pair_product(softmax->value_columns, BLOCK_PAIRS, channels, padded / 2,
                                        softmax->weight_pairs, true, outputs);
}
