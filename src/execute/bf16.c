/* A panel's products on instructions that multiply pairs of bf16 numbers, for queries and keys that
 * are stored so. As other bf16 attention kernels do, it rounds the softmax weights to bf16 before
 * they meet the values. */
#include "execute/block.h"

enum { BLOCK_PAIRS = DYN_BLOCK / 2 };

bool dyn_runs_in_bf16(const dyn_head *head) {
    return head->kernels->execute.bf16_product && dyn_holds_bf16(&head->q, 1) &&
           dyn_holds_bf16(&head->k, head->head_size);
}

static int pairs_a_row(const dyn_head *head) {
    return dyn_padded_size(head->head_size) / 2;
}

/* Padding channels stay zero from now on. */
void dyn_bf16_reserve(dyn_softmax *softmax, const dyn_head *head, int panels, bool for_blocks,
                      dyn_arena *arena) {
    if (!dyn_runs_in_bf16(head))
        return;
    struct dyn_bf16_buffers *b = &softmax->bf16;
    b->queries = dyn_take_zeros(arena, pairs_a_row(head) * panels * DYN_PANEL, sizeof(uint32_t));
    if (!for_blocks)
        return;
    int64_t channels = dyn_padded_size(head->value_size);
    b->keys = dyn_take_zeros(arena, DYN_BLOCK * pairs_a_row(head), sizeof(uint32_t));
    b->values = dyn_take_zeros(arena, BLOCK_PAIRS * channels, sizeof(uint32_t));
    b->value_columns = dyn_take(arena, channels * BLOCK_PAIRS, sizeof(uint32_t));
    b->weights = dyn_take(arena, BLOCK_PAIRS * DYN_PANEL, sizeof(uint32_t));
}

/* The queries are paired unscaled, since scaling would round them. */
static void begin(dyn_softmax *softmax) {
    const dyn_head *head = softmax->head;
    int size = head->head_size;
    for (int first = 0; first < softmax->rows; first += DYN_PANEL) {
        float *panel = softmax->queries + first * size;
        uint32_t *words = softmax->bf16.queries + first * pairs_a_row(head);
        dyn_read_query_panel(softmax, first, 1, panel);
        head->kernels->convert.pair_up(panel, size / 2, words);
        if (size % 2) {
            float last[2 * DYN_PANEL] = {0};
            memcpy(last, panel + (size - 1) * DYN_PANEL, sizeof(float) * DYN_PANEL);
            head->kernels->convert.pair_up(last, 1, words + size / 2 * DYN_PANEL);
        }
        head->kernels->execute.scale(panel, size * DYN_PANEL, head->scale);
    }
}

static void load_keys(dyn_softmax *softmax, const int32_t *keys, int count) {
    enum { AHEAD = 8 };
    const dyn_head *head = softmax->head;
    for (int j = -AHEAD; j < count; j++) {
        if (j + AHEAD < count)
            dyn_prefetch_row(&head->k, keys[j + AHEAD], head->head_size);
        if (j >= 0)
            memcpy(softmax->bf16.keys + j * pairs_a_row(head), dyn_row_at(&head->k, keys[j]),
                   2 * (size_t)head->head_size);
    }
    for (int j = 0; head->value_size > 0 && j < count; j++)
        dyn_prefetch_row(&head->v, keys[j], head->value_size);
}

/* Returns false if the values must run as floats, as when one is not finite. */
static bool load_values(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    int size = head->value_size;
    if (size == 0 || !dyn_holds_bf16(&head->v, size))
        return false;
    const char *rows[DYN_BLOCK];
    int pairs = (int)dyn_round_up(count, 32) / 2;
    for (int j = 0; j < 2 * pairs; j++)
        rows[j] = j < count ? dyn_row_at(&head->v, keys[j]) : (const char *)softmax->zeros;
    int channels = dyn_padded_size(size);
    if (!head->kernels->convert.pair_rows(rows, pairs, size, softmax->bf16.values, channels))
        return false;
    head->kernels->convert.transpose(softmax->bf16.values, channels, pairs, channels,
                                     softmax->bf16.value_columns, BLOCK_PAIRS);
    return true;
}

static void load(dyn_softmax *softmax, dyn_panel_block *b) {
    load_keys(softmax, b->keys, b->count);
    b->values_in_bf16 = load_values(softmax, b->keys, b->count);
    if (!b->values_in_bf16)
        dyn_gather_values(softmax, b->keys, b->count);
    b->wild_count = -1;
}

static void scores(dyn_softmax *softmax, const dyn_panel_block *b) {
    const dyn_head *head = softmax->head;
    int pairs = pairs_a_row(head);
    head->kernels->execute.bf16_product(
        softmax->bf16.keys, pairs, (int)dyn_round_up(b->reached, 16), pairs,
        softmax->bf16.queries + b->first * pairs, false, softmax->scores);
    head->kernels->execute.scale(softmax->scores, b->reached * DYN_PANEL, head->scale);
}

static void values(dyn_softmax *softmax, dyn_panel_block *b, float *outputs) {
    if (!b->values_in_bf16) {
        dyn_f32_precision.values(softmax, b, outputs);
        return;
    }
    const dyn_head *head = softmax->head;
    int padded = (int)dyn_round_up(b->reached, 32);
    memset(softmax->scores + b->reached * DYN_PANEL, 0,
           sizeof(float) * DYN_PANEL * (size_t)(padded - b->reached));
    head->kernels->convert.pair_up(softmax->scores, padded / 2, softmax->bf16.weights);
    int shrinks = 0;
    for (int r = 0; r < DYN_PANEL; r++)
        shrinks |= b->sums.shrink[r] != 1;
    if (shrinks) /* with no keys, this only shrinks */
        head->kernels->execute.panel_values(softmax->scores, DYN_PANEL, head->value_size,
                                            softmax->values, 0, b->sums.shrink, outputs);
    head->kernels->execute.bf16_product(softmax->bf16.value_columns, BLOCK_PAIRS,
                                        dyn_padded_size(head->value_size), padded / 2,
                                        softmax->bf16.weights, true, outputs);
}

const dyn_precision dyn_bf16_precision = {begin, load, scores, values};
