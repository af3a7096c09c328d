/* One block for a tile whose rows lie across the vector lanes. */
#include "execute/block.h"

#include "head/visibility.h"

/* Both return how many scores they hide. softmax->lanes covers every other reason to hide one. */
static int hide_unkept(const dyn_softmax *softmax, int rows, const int32_t *keys, int count) {
    int hidden = 0;
    for (int j = 0; j < count; j++) {
        uint32_t shown = softmax->lanes[keys[j]];
        softmax->head->kernels->execute.panel_hide(softmax->scores + j * DYN_PANEL, shown);
        hidden += rows - dyn_count_bits(shown);
    }
    return hidden;
}

static int hide_out_of_reach(const dyn_rows *panel, const int32_t *keys, int count, float *scores) {
    const dyn_head *head = panel->head;
    int32_t begin = (int32_t)dyn_common_reach(panel).begin;
    int32_t end = (int32_t)dyn_common_reach(panel).end;
    int outside = 0;
    for (int j = 0; j < count; j++)
        outside += (keys[j] < begin) | (keys[j] >= end);
    int hidden = 0;
    for (int j = 0; j < count && outside; j++) {
        if (keys[j] >= begin && keys[j] < end)
            continue;
        int64_t own = keys[j] - head->shift - panel->first_row;
        uint64_t shown =
            dyn_bit_range(own - head->after, dyn_min(own + head->before + 1, panel->rows));
        head->kernels->execute.panel_hide(scores + j * DYN_PANEL, (uint32_t)shown);
        hidden += panel->rows - dyn_count_bits(shown);
    }
    return hidden;
}

/* Applies the mask, the bias and ALiBi to the keys at these places of the block. Returns how many
 * of their scores are hidden. */
static int modify_scores(dyn_softmax *softmax, const dyn_rows *panel, const int32_t *block_keys,
                         const int32_t *places, int count) {
    const dyn_head *head = softmax->head;
    if (count <= 0)
        return 0;
    int32_t keys[DYN_BLOCK];
    float by_key[DYN_BLOCK * DYN_PANEL];
    float by_row[DYN_PANEL * DYN_BLOCK];
    for (int j = 0; j < count; j++) {
        keys[j] = block_keys[places[j]];
        memcpy(by_key + j * DYN_PANEL, softmax->scores + places[j] * DYN_PANEL,
               sizeof(float) * DYN_PANEL);
    }
    head->kernels->convert.transpose(by_key, DYN_PANEL, count, panel->rows, by_row, DYN_BLOCK);
    int hidden = 0;
    for (int r = 0; r < panel->rows; r++)
        hidden +=
            dyn_modify_scores(head, panel->first_row + r, keys, count, by_row + r * DYN_BLOCK, 1);
    head->kernels->convert.transpose(by_row, DYN_BLOCK, panel->rows, count, by_key, DYN_PANEL);
    for (int j = 0; j < count; j++)
        memcpy(softmax->scores + places[j] * DYN_PANEL, by_key + j * DYN_PANEL,
               sizeof(float) * DYN_PANEL);
    return hidden;
}

/* Returns how many scores are hidden. */
static int finish_scores(dyn_softmax *softmax, const dyn_rows *panel, const int32_t *keys,
                         int count) {
    const dyn_head *head = softmax->head;
    if (head->softcap != 0)
        head->kernels->execute.softcap(softmax->scores, (int64_t)count * DYN_PANEL, head->softcap);
    int32_t places[DYN_BLOCK + 1];
    int modified = dyn_find_modified(panel, keys, count, places);
    int hidden = modify_scores(softmax, panel, keys, places, modified);
    if (softmax->lanes)
        return hide_unkept(softmax, panel->rows, keys, count);
    places[modified] = count;
    for (int i = 0, first = 0; i <= modified; first = places[i++] + 1)
        hidden += hide_out_of_reach(panel, keys + first, places[i] - first,
                                    softmax->scores + first * DYN_PANEL);
    return hidden;
}

static bool sees_any(const dyn_rows *panel, const int32_t *keys, int count) {
    for (int j = 0; j < count; j++)
        if (dyn_view_of(panel, keys[j] / DYN_STRIP).seen >> keys[j] % DYN_STRIP & 1)
            return true;
    return false;
}

/* A kept key of weight w and inclusion probability p counts W = w / p. Its share of the
 * Horvitz-Thompson estimate of the variance is W^2 (1 - p) distance^2, and rounding adds to the
 * 1 - p. Returns whether any key has a share. */
static bool find_factors(const dyn_softmax *softmax, const dyn_block *block,
                         dyn_key_factors *restrict factors) {
    const dyn_key_summary *summaries = softmax->head->packed->summaries;
    const float *restrict inverses = block->inverse_probabilities;
    const int count = block->count;
    dyn_key_summary keys[DYN_BLOCK];
    for (int j = 0; j < count; j++)
        keys[j] = summaries[block->keys[j]];
    int inexact = block->in_bytes;
    for (int j = 0; j < count; j++) {
        factors->inverse_probabilities[j] = inverses[j];
        factors->row_variances[j] = 1 - 1 / inverses[j];
        inexact |= inverses[j] != 1;
    }
    if (!block->in_bytes) {
        for (int j = 0; j < count; j++)
            factors->key_variances[j] = factors->row_variances[j] * keys[j].value_squares;
        return inexact;
    }
    const dyn_query_rounding queries = softmax->rounding;
    const float of_step = (float)softmax->head->value_size / 12;
    for (int j = 0; j < count; j++) {
        float relative = factors->row_variances[j] +=
            dyn_score_variance(queries, keys[j].key_step, keys[j].key_squares);
        factors->key_variances[j] = (relative + DYN_WEIGHT_VARIANCE) * keys[j].value_squares +
                                    of_step * keys[j].value_step * keys[j].value_step;
        factors->value_steps[j] = keys[j].value_step;
    }
    return inexact;
}

/* Turns the panel's scores into weights. */
static void weigh(dyn_softmax *softmax, dyn_panel_block *b, const dyn_key_factors *factors,
                  bool in_bytes) {
    const dyn_execute_kernels *kernels = &softmax->head->kernels->execute;
    dyn_row_sums rows = dyn_row_sums_from(&softmax->sums, b->first);
    if (softmax->is_inexact) {
        kernels->weigh_sample(softmax->scores, b->reached, factors, in_bytes, &rows, &b->sums);
        return;
    }
    memset(b->sums.shrink, 0, sizeof b->sums.shrink); /* for the lanes that the kernel skips */
    kernels->panel_softmax(softmax->scores, b->rows, b->reached, rows.maxima, rows.sums,
                           b->sums.shrink);
}

/* Takes up the panel that starts at this row of the tile. Returns whether it sees any key. */
static bool reach_keys(const dyn_rows *panel, int first, dyn_panel_block *b) {
    dyn_range reach = dyn_reach(panel->head, panel->first_row, panel->rows);
    int count = b->count;
    while (count > 0 && (b->keys[count - 1] >= reach.end || b->keys[count - 1] < reach.begin))
        count--;
    b->first = first;
    b->rows = panel->rows;
    b->reached = count;
    return sees_any(panel, b->keys, count);
}

void dyn_run_block_by_panels(dyn_softmax *softmax, const dyn_block *block) {
    const dyn_precision *precision = block->in_bytes ? &dyn_byte_precision : softmax->exact;
    const dyn_rows tile = {softmax->head, softmax->first_row, softmax->rows};
    int value_size = softmax->head->value_size;
    dyn_key_factors factors;
    if (block->inverse_probabilities)
        softmax->is_inexact |= find_factors(softmax, block, &factors);
    dyn_panel_block b;
    b.keys = block->keys;
    b.count = block->count;
    bool loaded = false;
    for (int first = 0; first < softmax->rows; first += DYN_PANEL) {
        const dyn_rows panel = dyn_part_of(&tile, first, DYN_PANEL);
        if (!reach_keys(&panel, first, &b))
            continue;
        if (!loaded)
            precision->load(softmax, &b);
        loaded = true;
        precision->scores(softmax, &b);
        int hidden = finish_scores(softmax, &panel, b.keys, b.reached);
        b.hides = hidden > 0;
        softmax->kept += panel.rows * b.reached - hidden;
        weigh(softmax, &b, &factors, block->in_bytes);
        if (value_size > 0)
            precision->values(softmax, &b, softmax->outputs + first * dyn_padded_size(value_size));
    }
}
